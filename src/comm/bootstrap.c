/* Ranks as processes: finding the nodes, and sharing memory within each. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "comm/context.h"
#include "comm/control.h"
#include "comm/cores.h"
#include "comm/segment.h"

enum {
    SLOT_BYTES = 128 << 10,
    SMALLEST_SLOT_BYTES = 4096,
    MAILBOX_BYTES = 4 << 20 /* Slots shrink on a big node, to keep a rank's mailboxes near this. */
};

typedef struct identity {
    uint64_t host;
    uint64_t time;
    uint64_t max_message_bytes;
    int32_t ranks_per_node;
    int32_t no_peer_memory;
    cpu_set_t cores;
} identity;

/* What a rank made of its peers' segments. */
typedef struct outcome {
    bool mapped;
    bool attached;
} outcome;

static uint64_t identify_host(void)
{
    char text[320] = "";
    (void)gethostname(text, 255);
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        if (read(fd, text + 256, 63) < 0)
            text[256] = 0;
        close(fd);
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof text; i++)
        hash = tsri_hash(hash, (unsigned char)text[i]);
    return hash;
}

static tsr_status check_same_options(const tsr_context *context, const identity *all)
{
    for (int rank = 1; rank < context->size; rank++) {
        const char *option = all[rank].max_message_bytes != all->max_message_bytes
                                 ? "max_message_bytes"
                             : all[rank].ranks_per_node != all->ranks_per_node ? "ranks_per_node"
                             : all[rank].no_peer_memory != all->no_peer_memory ? "no_peer_memory"
                                                                               : NULL;
        if (option)
            return tsri_fail(TSR_ERR_MISMATCH, "rank %d and rank 0 set %s differently", rank,
                             option);
    }
    return TSR_OK;
}

static uint64_t node_key(const identity *all, int rank)
{
    return tsri_hash(all[rank].host,
                     all->ranks_per_node ? (uint64_t)(rank / all->ranks_per_node) : 0);
}

/* Numbers the nodes in the order of their lowest ranks. */
static tsr_status find_nodes(tsr_context *context, const identity *all)
{
    size_t table_size = 2 * (size_t)context->size;
    int *firsts = tsri_calloc(table_size, sizeof *firsts); /* One more than a node's lowest rank. */
    if (!firsts)
        return TSR_ERR_NOMEM;
    int node_count = 0;
    for (int rank = 0; rank < context->size; rank++) {
        size_t at = node_key(all, rank) % table_size;
        while (firsts[at] && node_key(all, firsts[at] - 1) != node_key(all, rank))
            at = (at + 1) % table_size;
        context->nodes[rank] = firsts[at] ? context->nodes[firsts[at] - 1] : node_count++;
        if (!firsts[at])
            firsts[at] = rank + 1;
    }
    free(firsts);
    return TSR_OK;
}

static void survey_host(tsr_context *context, const identity *all)
{
    const identity *own = &all[context->rank];
    double demand = 0;
    for (const identity *other = all; other < all + context->size; other++) {
        if (other->host != own->host)
            continue;
        context->host_rank += other < own;
        demand += tsri_core_demand(&own->cores, &other->cores);
    }
    context->crowded = tsri_cores_are_crowded(&own->cores, demand);
}

static size_t slot_bytes(int peer_count)
{
    size_t bytes = SLOT_BYTES;
    while (bytes > SMALLEST_SLOT_BYTES && bytes * TSRI_SLOTS * (size_t)peer_count > MAILBOX_BYTES)
        bytes /= 2;
    return bytes;
}

static size_t segment_bytes(const tsr_context *context)
{
    return tsri_segment_bytes(context->peer_count, slot_bytes(context->peer_count));
}

static void unmap_peers(tsr_context *context, void *unused)
{
    (void)unused;
    for (int i = 0; i < context->peer_count; i++) {
        if (context->peers[i].rank == context->rank && context->heap.abandoned)
            context->peers[i].heap = NULL;
        tsri_segment_unmap(&context->peers[i], segment_bytes(context));
    }
    context->peer_count = 0;
}

/* Peers are the ranks of this node; of this host, if there is no other way to reach those. */
static tsr_status list_peers(tsr_context *context, const identity *all)
{
    int count = 0;
    for (int rank = 0; rank < context->size; rank++)
        if (context->transport.send ? context->nodes[rank] == context->nodes[context->rank]
                                    : all[rank].host == all[context->rank].host)
            context->member_buffer[count++] = rank;
    context->peers = tsri_calloc((size_t)count, sizeof *context->peers);
    context->bounce = tsri_calloc(1, TSRI_BOUNCE_BYTES);
    if (!context->peers || !context->bounce)
        return TSR_ERR_NOMEM;
    context->peer_count = count;
    context->mailboxes.destroy = unmap_peers;
    for (int i = 0; i < count; i++)
        context->peers[i] =
            (tsri_peer){.rank = context->member_buffer[i], .slot_bytes = slot_bytes(count)};
    return TSR_OK;
}

/* A node shares memory only if all its ranks can; otherwise they use the transport. */
static tsr_status map_peers(tsr_context *context, const tsri_segment_address *addresses)
{
    outcome own = {true, true};
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        own.mapped &= tsri_segment_map(&addresses[peer->rank], segment_bytes(context),
                                       peer->rank == context->rank, peer);
        own.attached &= peer->attachable;
    }
    outcome *all;
    TSRI_TRY(tsri_control_all_gather(context, &own, sizeof own, (void **)&all));
    for (int i = 0; i < context->peer_count; i++) {
        own.mapped &= all[context->peers[i].rank].mapped;
        own.attached &= all[context->peers[i].rank].attached;
    }
    free(all);
    if (!own.mapped)
        unmap_peers(context, NULL);
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        peer->attachable = own.attached;
        if (peer->rank == context->rank)
            context->heap = (tsri_heap){.base = (char *)peer->heap, .bytes = peer->heap_bytes};
    }
    return TSR_OK;
}

static tsr_status share_memory(tsr_context *context, const identity *all)
{
    TSRI_TRY(list_peers(context, all));
    tsri_segment_address own = {.fd = -1};
    if (context->peer_count > 1)
        tsri_segment_create(segment_bytes(context), &own);
    tsri_segment_address *addresses;
    tsr_status status = tsri_control_all_gather(context, &own, sizeof own, (void **)&addresses);
    if (status == TSR_OK)
        status = map_peers(context, addresses);
    free(addresses);
    if (own.fd >= 0)
        close(own.fd);
    return status;
}

static tsr_status bootstrap(tsr_context *context)
{
    identity own = {identify_host(),
                    (uint64_t)tsri_now_ns(),
                    context->opts.max_message_bytes,
                    context->opts.ranks_per_node,
                    context->opts.no_peer_memory != 0,
                    tsri_own_cores()};
    identity *all;
    context->crowded = true; /* Until it is known not to be. */
    TSRI_TRY(tsri_control_all_gather(context, &own, sizeof own, (void **)&all));
    context->recorder.job = tsri_hash(all->host, all->time);
    survey_host(context, all);
    tsr_status status = check_same_options(context, all);
    if (status == TSR_OK)
        status = find_nodes(context, all);
    if (status == TSR_OK && !own.no_peer_memory)
        status = share_memory(context, all);
    free(all);
    if (status == TSR_OK)
        tsri_context_connect(context);
    return status;
}

static tsr_status check_transport(const tsr_transport *transport)
{
    if (transport->size < 1 || transport->size > TSR_MAX_RANKS)
        return tsri_fail(TSR_ERR_INVALID, "the transport has %d ranks; the range is 1 to %d",
                         transport->size, TSR_MAX_RANKS);
    if (transport->rank < 0 || transport->rank >= transport->size)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not one of the transport's %d",
                         transport->rank, transport->size);
    if (!transport->send != !transport->receive || !transport->send != !transport->test)
        return tsri_fail(TSR_ERR_INVALID, "give all of send, receive and test, or none");
    if (!transport->send && !transport->all_gather)
        return tsri_fail(TSR_ERR_INVALID, "the transport has neither send nor all_gather");
    return TSR_OK;
}

tsr_status tsr_context_create(const tsr_transport *transport, const tsr_context_opts *opts,
                              tsr_context **out)
{
    if (out)
        *out = NULL;
    TSRI_REQUIRE(transport);
    tsr_transport copy;
    tsr_context *context = NULL;
    tsr_status status = TSRI_READ_OPTIONS(tsr_transport, transport, &copy);
    if (status == TSR_OK)
        status =
            out ? check_transport(&copy) : tsri_fail(TSR_ERR_INVALID, "%s: out is NULL", __func__);
    if (status == TSR_OK)
        status = tsri_context_new(copy.rank, copy.size, opts, &context);
    if (status != TSR_OK) {
        if (copy.close)
            copy.close(copy.user);
        return status;
    }
    context->transport = copy;
    status = bootstrap(context);
    if (status == TSR_OK)
        *out = context;
    else
        tsr_context_destroy(context);
    return status;
}
