/* Ranks as processes: making their contexts, and finding their hosts and nodes. */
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
#include "comm/quota.h"
#include "comm/shm/share.h"
#include "comm/timeout.h"

typedef struct identity {
    uint64_t host;
    uint64_t boot;
    uint64_t time;
    uint64_t max_message_bytes;
    int32_t ranks_per_node;
    int32_t no_peer_memory;
    tsri_limits limits;
    cpu_set_t cores;
    tsri_quotas quotas;
} identity;

static tsri_control all_ranks(tsr_context *context)
{
    return tsri_control_over(context, context->world, "set-up");
}

static uint64_t hash_text(const char *text)
{
    uint64_t hash = 0;
    for (; *text; text++)
        hash = tsri_hash(hash, (unsigned char)*text);
    return hash;
}

static uint64_t host_name(void)
{
    char text[256] = "";
    (void)gethostname(text, sizeof text - 1);
    return hash_text(text);
}

/* 0 if it cannot be read. */
static uint64_t boot_id(void)
{
    char text[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    return length > 0 ? hash_text(text) : 0;
}

/* Boot ids tell hosts of one name apart. They count only if every rank has read its own, since a
 * rank without one would pass for another host, and nothing would say why it shares no memory. */
static void identify_hosts(int size, identity *all)
{
    for (int rank = 0; rank < size; rank++)
        if (!all[rank].boot)
            return;
    for (int rank = 0; rank < size; rank++)
        all[rank].host = tsri_hash(all[rank].host, all[rank].boot);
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
    int sharing[TSRI_QUOTA_LEVELS] = {0};
    for (int rank = 0; rank < context->size; rank++) {
        const identity *other = &all[rank];
        if (other->host != own->host)
            continue;
        context->host_rank += rank < context->rank;
        demand += tsri_core_demand(&own->cores, &other->cores);
        tsri_quotas_count(&own->quotas, &other->quotas, 1, sharing);
    }
    context->crowded = tsri_cores_are_crowded(&own->cores, demand);
    context->over_quota = tsri_quotas_are_exceeded(&own->quotas, sharing);
}

/* Peers are the ranks of this node; of this host, if there is no other way to reach those. */
static tsr_status share_memory(tsr_context *context, const identity *all)
{
    int count = 0;
    tsri_limits least = {UINT64_MAX, UINT64_MAX};
    for (int rank = 0; rank < context->size; rank++) {
        if (context->transport.send ? context->nodes[rank] != context->nodes[context->rank]
                                    : all[rank].host != all[context->rank].host)
            continue;
        context->member_buffer[count++] = rank;
        least.file_bytes = TSRI_MIN(least.file_bytes, all[rank].limits.file_bytes);
        least.address_bytes = TSRI_MIN(least.address_bytes, all[rank].limits.address_bytes);
    }
    tsri_control voters = all_ranks(context);
    return tsri_share_memory(&voters, count, context->member_buffer, least);
}

/* Allocates nothing after its last vote, when there is no way left to tell the others. */
static tsr_status bootstrap(tsr_context *context)
{
    tsri_table nodes = {0};
    tsr_status status = tsri_table_reserve(&nodes, (size_t)context->size);
    identity own = {host_name(),
                    boot_id(),
                    (uint64_t)tsri_now_ns(),
                    context->opts.max_message_bytes,
                    context->opts.ranks_per_node,
                    context->opts.no_peer_memory != 0,
                    tsri_own_limits(),
                    tsri_own_cores(),
                    tsri_own_quotas("")};
    identity *all;
    tsri_control voters = all_ranks(context);
    status = tsri_vote_and_gather(&voters, status, &own, sizeof own, (void **)&all);
    if (status == TSR_OK) {
        identify_hosts(context->size, all);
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
    TSRI_TRY(tsri_progress_thread_start(context));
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
