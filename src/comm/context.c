#include "comm/context.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "comm/control.h"
#include "comm/notice.h"
#include "comm/timeout.h"
#include "trace/dump.h"

enum {
    DEFAULT_CACHED_PLANS = 64,
    SHORTEST_MESSAGE_LIMIT = 16,
    LONGEST_MESSAGE = 1 << 30
};

static const tsri_services services = {
    sizeof(tsr_context), tsri_vote,       tsri_vote_and_gather,     tsri_control_broadcast,
    tsri_context_poll,   tsri_check_node, tsri_publish_device_wait, tsri_context_raise};

static tsr_status read_options(const tsr_context_opts *given, tsr_context_opts *opts)
{
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_context_opts, given, opts));
    if (!(opts->timeout_seconds >= 0))
        return tsri_fail(TSR_ERR_INVALID, "timeout_seconds is %g", opts->timeout_seconds);
    if (opts->max_message_bytes && opts->max_message_bytes < SHORTEST_MESSAGE_LIMIT)
        return tsri_fail(TSR_ERR_INVALID, "max_message_bytes is %zu; the minimum is %d",
                         opts->max_message_bytes, SHORTEST_MESSAGE_LIMIT);
    if (opts->plan_cache_size < 0)
        return tsri_fail(TSR_ERR_INVALID, "plan_cache_size is %d", opts->plan_cache_size);
    if (opts->ranks_per_node < 0)
        return tsri_fail(TSR_ERR_INVALID, "ranks_per_node is %d", opts->ranks_per_node);
    if (!opts->allocate != !opts->release)
        return tsri_fail(TSR_ERR_INVALID, "give both allocate and release, or neither");
    opts->timeout_seconds = tsri_timeout_seconds(opts);
    if (!opts->max_message_bytes || opts->max_message_bytes > LONGEST_MESSAGE)
        opts->max_message_bytes = LONGEST_MESSAGE;
    if (!opts->plan_cache_size)
        opts->plan_cache_size = DEFAULT_CACHED_PLANS;
    return TSR_OK;
}

static tsr_status populate(tsr_context *context, const tsr_context_opts *opts)
{
    size_t size = (size_t)context->size;
    TSRI_TRY(tsri_fork_guard_add(context));
    context->opts = *opts;
    context->opts.trace_dir = opts->trace_dir ? tsri_strdup(opts->trace_dir) : NULL;
    context->timeout_ns = (int64_t)(opts->timeout_seconds * 1e9);
    context->nodes = tsri_calloc(size, sizeof *context->nodes);
    context->peer_of = tsri_calloc(size, sizeof(tsri_peer *));
    context->member_buffer = tsri_calloc(size, sizeof *context->member_buffer);
    context->control_buffer = tsri_calloc(1, TSRI_CONTROL_BUFFER_BYTES);
    if (!context->nodes || !context->peer_of || !context->member_buffer ||
        !context->control_buffer || (opts->trace_dir && !context->opts.trace_dir))
        return TSR_ERR_NOMEM;
    TSRI_TRY(tsri_health_init(&context->health, context->size));
    TSRI_TRY(tsri_recorder_init(&context->recorder, context->rank, context->size,
                                opts->trace_entries, opts->timeout_seconds));
    for (int rank = 0; rank < context->size; rank++)
        context->member_buffer[rank] = rank;
    return tsri_group_find(context, context->size, context->member_buffer, &context->world);
}

tsr_status tsri_context_new(int rank, int size, const tsr_context_opts *given, tsr_context **out)
{
    *out = NULL;
    tsr_context_opts opts;
    TSRI_TRY(read_options(given, &opts));
    tsr_context *context = tsri_calloc(1, sizeof *context);
    if (!context)
        return TSR_ERR_NOMEM;
    context->services = &services;
    context->rank = rank;
    context->size = size;
    tsr_status status = populate(context, &opts);
    if (status == TSR_OK)
        *out = context;
    else
        tsr_context_destroy(context);
    return status;
}

void tsri_context_connect(tsr_context *context)
{
    int own = 0;
    while (own < context->peer_count && context->peers[own].rank != context->rank)
        own++;
    for (int i = 0; i < context->peer_count; i++) {
        context->segment = context->peers[own].segment;
        tsri_peer_connect(&context->peers[i], context->segment, own, i);
        if (i != own)
            context->peer_of[context->peers[i].rank] = &context->peers[i];
    }
    context->checks_caller = context->transport.check_thread && context->peer_count < context->size;
    tsri_host_device_init(context);
}

static void detach(tsr_context *context, tsri_attachment *attachment)
{
    if (attachment->destroy)
        attachment->destroy(context, attachment->data);
}

void tsr_context_destroy(tsr_context *context)
{
    if (!context || context->fork_guard.inherited)
        return;
    if (context->status == TSR_OK) /* A watchdog may have raised a failure. */
        (void)tsri_context_check(context);
    if (context->first_job)
        tsr_context_abort(context, "its context was destroyed during a run");
    tsri_announce_failure(context, NULL);
    tsri_audit_finish(context);
    detach(context, &context->plan_cache);
    detach(context, &context->collectives);
    tsri_scratch_finish(context);
    for (size_t i = 0; i < TSRI_COUNT(context->devices); i++)
        if (context->devices[i].close)
            context->devices[i].close(context->devices[i].self);
    tsri_peers_leave(context->segment, context->peer_count, context->peers, 0, NULL);
    tsri_host_heap_finish(&context->heap);
    detach(context, &context->mailboxes);
    if (context->transport.close)
        context->transport.close(context->transport.user);
    tsri_recorder_finish(&context->recorder);
    while (context->groups) {
        tsri_group *group = context->groups;
        context->groups = group->next;
        free(group);
    }
    free((char *)context->opts.trace_dir);
    free(context->nodes);
    free(context->health.failed);
    free(context->peers);
    free(context->peer_of);
    free(context->bounce);
    free(context->member_buffer);
    free(context->control_buffer);
    free(context->setup_buffer);
    tsri_fork_guard_remove(context);
    free(context);
}

void tsr_context_abort(tsr_context *context, const char *reason)
{
    if (!context || context->status != TSR_OK)
        return;
    tsr_fail(TSR_ERR_PEER, "%s", reason ? reason : "aborted");
    /* To the recorder, TSR_ERR_PEER would mean that the failure began elsewhere. */
    tsri_record_failure(&context->recorder, TSR_ERR_SYSTEM, tsr_last_error(), 0, NULL);
    (void)tsri_context_fail(context, TSR_ERR_PEER, NULL);
}

tsr_status tsr_context_status(const tsr_context *context)
{
    TSRI_REQUIRE(context);
    return tsri_context_check(context);
}

int tsr_context_rank(const tsr_context *context)
{
    return context ? context->rank : -1;
}

int tsr_context_size(const tsr_context *context)
{
    return context ? context->size : 0;
}

const int *tsr_context_nodes(const tsr_context *context)
{
    return context ? context->nodes : NULL;
}

tsr_status tsr_context_dump_trace(const tsr_context *context, const char *directory)
{
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_fork_check(context));
    if (!directory)
        directory = context->opts.trace_dir;
    TSRI_REQUIRE(directory);
    return tsri_recorder_dump(&context->recorder, directory);
}

tsr_status tsri_out_of_step(int peer)
{
    return tsri_fail(TSR_ERR_MISMATCH,
                     "rank %d is in another operation: one of the two skipped a "
                     "call, or they made their calls in different orders",
                     peer);
}

tsr_status tsri_unreachable(int peer)
{
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "rank %d shares no memory with this one, and the "
                     "context has no transport that reaches it",
                     peer);
}
