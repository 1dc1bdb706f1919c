#include "comm/shm/share.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"
#include "comm/shm/segment.h"

enum {
    SLOT_BYTES = 128 << 10,
    SMALLEST_SLOT_BYTES = 4096,
    MAILBOX_BYTES = 4 << 20, /* Slots shrink on a big node, to keep one FIFO a peer near this. */
    ADDRESS_SHARE = 4,       /* A node's segments take at most one part in this of `ulimit -v`. */
    SPARSE_FACTOR = 8 /* A heap has gaps, so it may be this many times the machine's memory. */
};

/* The sizes of every segment of a node. */
typedef struct sizes {
    size_t slot;
    size_t lane_slot;
    size_t ordered;   /* The state and the ordered FIFOs. */
    size_t mailboxes; /* Those, and the lanes' FIFOs. */
    size_t heap;      /* The most that it can grow to. */
} sizes;

/* What a rank can do with all its peers' memory. */
typedef struct peer_access {
    int32_t error; /* The errno of the first segment that it could not map, or 0. */
    int32_t owner; /* Of that segment. */
    int32_t attached;
} peer_access;

tsri_limits tsri_own_limits(void)
{
    return (tsri_limits){tsri_resource_limit(RLIMIT_FSIZE), tsri_resource_limit(RLIMIT_AS)};
}

static size_t physical_bytes(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static sizes choose_sizes(int count, tsri_limits limits)
{
    size_t budget =
        TSRI_MIN(limits.file_bytes, limits.address_bytes / ADDRESS_SHARE / (size_t)count);
    size_t for_slots = TSRI_MIN(MAILBOX_BYTES, budget / 2);
    sizes s = {.slot = SLOT_BYTES};
    while (s.slot > SMALLEST_SLOT_BYTES && s.slot * TSRI_SLOT_BUFFERS * (size_t)count > for_slots)
        s.slot /= 2;
    s.lane_slot = s.slot;
    while (s.lane_slot > TSRI_LEAST_SLOT_BYTES &&
           tsri_lane_fifos_bytes(count, s.lane_slot) > budget / 8)
        s.lane_slot /= 2;
    s.ordered = tsri_segment_bytes(count, s.slot);
    s.mailboxes = s.ordered + tsri_lane_fifos_bytes(count, s.lane_slot);
    s.heap = TSRI_MIN(budget - TSRI_MIN(budget, s.mailboxes), SPARSE_FACTOR * physical_bytes());
    s.heap -= s.heap % TSRI_GRANULE;
    return s;
}

static void unmap_peers(tsr_context *context, void *unused)
{
    (void)unused;
    int count = context->peer_count;
    for (tsri_peer *peer = context->peers; peer < context->peers + count; peer++)
        tsri_segment_unmap(peer, tsri_segment_bytes(count, peer->ordered.slot_bytes));
    context->peer_count = 0;
}

static tsr_status list_peers(tsr_context *context, int count, const int *ranks, sizes s)
{
    context->peers = tsri_calloc((size_t)count, sizeof *context->peers);
    context->bounce = tsri_calloc(1, TSRI_BOUNCE_BYTES);
    if (!context->peers || !context->bounce)
        return TSR_ERR_NOMEM;
    context->peer_count = count;
    context->mailboxes.destroy = unmap_peers;
    for (int i = 0; i < count; i++)
        context->peers[i] = (tsri_peer){
            .rank = ranks[i], .ordered.slot_bytes = s.slot, .lane_slot_bytes = s.lane_slot};
    return TSR_OK;
}

static const char *explain(int error, char *text, size_t size)
{
    if (error == EFBIG)
        return "the mailboxes are longer than `ulimit -f`";
    if (error == ENOENT || error == ESRCH)
        return "its process is not in this one's /proc, as happens between containers";
    return strerror_r(error, text, size);
}

/* Notes the first rank of the node that has no segment, or else the first that cannot map one. */
static bool find_failure(tsr_context *context, const tsri_segment_address *addresses,
                         const peer_access *all)
{
    char text[64];
    const tsri_peer *end = context->peers + context->peer_count;
    for (const tsri_peer *peer = context->peers; peer < end; peer++)
        if (addresses[peer->rank].fd < 0)
            return snprintf(context->sharing_failure, sizeof context->sharing_failure,
                            "rank %d cannot make its shared memory: %s", peer->rank,
                            explain(-addresses[peer->rank].fd, text, sizeof text));
    for (const tsri_peer *peer = context->peers; peer < end; peer++)
        if (all[peer->rank].error)
            return snprintf(context->sharing_failure, sizeof context->sharing_failure,
                            "rank %d cannot map the shared memory of rank %d: %s", peer->rank,
                            all[peer->rank].owner,
                            explain(all[peer->rank].error, text, sizeof text));
    return false;
}

static peer_access map_peers(tsr_context *context, const tsri_segment_address *addresses, sizes s)
{
    peer_access own = {.attached = true};
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        const tsri_segment_address *address = &addresses[peer->rank];
        if (address->fd >= 0 &&
            !tsri_segment_map(address, s.ordered, s.mailboxes, peer->rank == context->rank, peer))
            return (peer_access){.error = errno, .owner = peer->rank};
        own.attached &= peer->attachable;
    }
    return own;
}

static void adopt_peers(tsr_context *context, const peer_access *all, sizes s)
{
    bool attached = true;
    for (int i = 0; i < context->peer_count; i++)
        attached &= all[context->peers[i].rank].attached;
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        peer->attachable = attached;
        if (peer->rank != context->rank)
            continue;
        context->heap = (tsri_host_heap){.segment = peer->segment,
                                         .tail = peer->heap,
                                         .capacity = s.heap,
                                         .longest = physical_bytes()};
        peer->heap = NULL;
    }
}

static tsr_status connect_peers(const tsri_control *all_ranks,
                                const tsri_segment_address *addresses, sizes s)
{
    tsr_context *context = all_ranks->context;
    peer_access own = map_peers(context, addresses, s);
    peer_access *all;
    TSRI_TRY(tsri_vote_and_gather(all_ranks, TSR_OK, &own, sizeof own, (void **)&all));
    if (context->peer_count < 2 || find_failure(context, addresses, all))
        unmap_peers(context, NULL);
    else
        adopt_peers(context, all, s);
    free(all);
    return TSR_OK;
}

tsr_status tsri_share_memory(const tsri_control *all_ranks, int count, const int *ranks,
                             tsri_limits limits)
{
    sizes s = choose_sizes(count, limits);
    tsr_status status = list_peers(all_ranks->context, count, ranks, s);
    tsri_segment_address own = {.fd = -1};
    if (status == TSR_OK && count > 1)
        tsri_segment_create(s.mailboxes + s.heap, &own);
    tsri_segment_address *addresses;
    status = tsri_vote_and_gather(all_ranks, status, &own, sizeof own, (void **)&addresses);
    if (status == TSR_OK)
        status = connect_peers(all_ranks, addresses, s);
    free(addresses);
    if (own.fd >= 0)
        close(own.fd);
    return status;
}
