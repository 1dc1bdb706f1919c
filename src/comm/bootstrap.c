/* Ranks as processes: finding the nodes, and sharing memory within each. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/table.h"
#include "comm/context.h"
#include "comm/control.h"
#include "comm/cores.h"
#include "comm/shm/segment.h"
#include "comm/timeout.h"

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

/* What a rank can do with all its peers' memory. */
typedef struct peer_access {
    bool mapped;
    bool attached;
} peer_access;

static tsri_control all_ranks(tsr_context *context)
{
    return tsri_control_over(context, context->world, "set-up");
}

static tsr_status gather(tsr_context *context, tsr_status status, const void *own, size_t bytes,
                         void *all)
{
    tsri_control voters = all_ranks(context);
    return tsri_vote_and_gather(&voters, status, own, bytes, all);
}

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
    const identity *first = all;
    for (int rank = 1; rank < context->size; rank++) {
        const identity *other = &all[rank];
        const char *option = other->max_message_bytes != first->max_message_bytes
                                 ? "max_message_bytes"
                             : other->ranks_per_node != first->ranks_per_node ? "ranks_per_node"
                             : other->no_peer_memory != first->no_peer_memory ? "no_peer_memory"
                                                                              : NULL;
        if (option)
            return tsri_fail(TSR_ERR_MISMATCH, "rank %d and rank 0 set %s differently", rank,
                             option);
    }
    return TSR_OK;
}

static uint64_t node_key(const identity *all, int rank)
{
    const identity *id = &all[rank];
    return tsri_hash(id->host, id->ranks_per_node ? (uint64_t)(rank / id->ranks_per_node) : 0);
}

/* Numbers the nodes in the order of their lowest ranks. `numbers` is empty, with room for all. */
static void find_nodes(tsr_context *context, const identity *all, tsri_table *numbers)
{
    for (int rank = 0; rank < context->size; rank++) {
        const int *node = tsri_table_find(numbers, node_key(all, rank), NULL, NULL);
        context->nodes[rank] = node ? *node : (int)numbers->count;
        if (!node)
            tsri_table_insert(numbers, node_key(all, rank), &context->nodes[rank]);
    }
}

static void survey_host(tsr_context *context, const identity *all)
{
    const identity *own = &all[context->rank];
    double demand = 0;
    for (int rank = 0; rank < context->size; rank++) {
        const identity *other = &all[rank];
        if (other->host != own->host)
            continue;
        context->host_rank += rank < context->rank;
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
    peer_access own = {true, true};
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        own.mapped &= tsri_segment_map(&addresses[peer->rank], segment_bytes(context),
                                       peer->rank == context->rank, peer);
        own.attached &= peer->attachable;
    }
    peer_access *all;
    TSRI_TRY(gather(context, TSR_OK, &own, sizeof own, &all));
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
    tsr_status status = list_peers(context, all);
    tsri_segment_address own = {.fd = -1};
    if (context->peer_count > 1)
        tsri_segment_create(segment_bytes(context), &own);
    tsri_segment_address *addresses;
    status = gather(context, status, &own, sizeof own, &addresses);
    if (status == TSR_OK)
        status = map_peers(context, addresses);
    free(addresses);
    if (own.fd >= 0)
        close(own.fd);
    return status;
}

/* Allocates nothing after its last vote, when there is no way left to tell the others. */
static tsr_status bootstrap(tsr_context *context)
{
    tsri_table nodes = {0};
    tsr_status status = tsri_table_reserve(&nodes, (size_t)context->size);
    identity own = {identify_host(),
                    (uint64_t)tsri_now_ns(),
                    context->opts.max_message_bytes,
                    context->opts.ranks_per_node,
                    context->opts.no_peer_memory != 0,
                    tsri_own_cores()};
    identity *all;
    status = gather(context, status, &own, sizeof own, &all);
    if (status == TSR_OK) {
        context->recorder.job = tsri_hash(all->host, all->time);
        survey_host(context, all);
        find_nodes(context, all, &nodes);
        status = check_same_options(context, all);
    }
    if (status == TSR_OK && !own.no_peer_memory)
        status = share_memory(context, all);
    free(all);
    tsri_table_free(&nodes, NULL);
    TSRI_TRY(status);
    free(context->setup_buffer);
    context->setup_buffer = NULL;
    tsri_context_connect(context);
    return TSR_OK;
}

/* A context that uses the transport but will not close it. Destroy it even after a failure. */
static tsr_status begin_context(const tsr_transport *transport, const tsr_context_opts *opts,
                                tsr_context **out)
{
    TSRI_TRY(tsri_context_new(transport->rank, transport->size, opts, out));
    tsr_context *context = *out;
    context->transport = *transport;
    context->transport.close = NULL;
    context->crowded = true; /* Until it is known not to be. */
    if (transport->send)
        return TSR_OK;
    context->setup_buffer = tsri_calloc((size_t)context->size, TSRI_CONTROL_MESSAGE_BYTES);
    return context->setup_buffer ? TSR_OK : TSR_ERR_NOMEM;
}

/* A rank that cannot make its context joins the first vote with the smallest one that there can
 * be. The others time out only if there is no memory even for that. */
static tsr_status report_failure(const tsr_transport *transport, const tsr_context_opts *given,
                                 tsr_status status)
{
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    const tsr_context_opts opts = {.struct_size = sizeof opts,
                                   .timeout_seconds = tsri_timeout_seconds(given),
                                   .trace_entries = 1};
    tsr_context *context;
    if (begin_context(transport, &opts, &context) == TSR_OK) {
        tsri_control voters = all_ranks(context);
        (void)tsri_vote(&voters, tsr_fail(status, "%s", message), NULL);
    }
    tsr_context_destroy(context);
    return tsri_fail(status, "%s", message);
}

static tsr_status join_ranks(const tsr_transport *transport, const tsr_context_opts *opts,
                             tsr_context **out)
{
    tsr_context *context = NULL;
    tsr_status status = out ? begin_context(transport, opts, &context)
                            : tsri_fail(TSR_ERR_INVALID, "tsr_context_create: out is NULL");
    if (status != TSR_OK) {
        tsr_context_destroy(context);
        return report_failure(transport, opts, status);
    }
    status = bootstrap(context);
    if (status != TSR_OK) {
        tsr_context_destroy(context);
        return status;
    }
    context->transport.close = transport->close;
    *out = context;
    return TSR_OK;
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
    tsr_status status = TSRI_READ_OPTIONS(tsr_transport, transport, &copy);
    if (status == TSR_OK)
        status = check_transport(&copy);
    if (status == TSR_OK)
        status = join_ranks(&copy, opts, out);
    if (status != TSR_OK && copy.close)
        copy.close(copy.user);
    return status;
}
