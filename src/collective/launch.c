/* Running a batch: compiling it, recording it, checking the other ranks and starting it. */
#include "collective/dynamic.h"
#include "collective/repeat.h"
#include "collective/started.h"
#include "comm/caller.h"
#include "comm/lock.h"

static int64_t total_count(const tsr_group *group, const tsri_noted_call *noted, int list)
{
    if (!noted->uneven)
        return noted->count * group->size;
    const int64_t *counts = group->calls.key.counts + noted->first_count;
    int64_t total = 0;
    for (int rank = 0; rank < group->size; rank++)
        total += counts[list * group->size + rank];
    return total;
}

/* Every rank gives the length of a buffer that only the root has, so that their records can be
 * compared. */
static inline tsri_trace_collective trace_of(const tsr_group *group, const tsri_noted_call *noted)
{
    static const tsri_trace_op ops[] = {TSRI_TRACE_ALL_GATHER, TSRI_TRACE_REDUCE_SCATTER,
                                        TSRI_TRACE_ALL_REDUCE, TSRI_TRACE_ALL_TO_ALL,
                                        TSRI_TRACE_BROADCAST,  TSRI_TRACE_REDUCE,
                                        TSRI_TRACE_GATHER,     TSRI_TRACE_SCATTER};
    int64_t lengths[] = {noted->lengths[TSR_AREA_INPUT], noted->lengths[TSR_AREA_OUTPUT]};
    for (tsr_area area = TSR_AREA_INPUT; noted->kind >= TSR_BROADCAST && area <= TSR_AREA_OUTPUT;
         area++)
        if (tsri_area_is_rooted(noted->kind, area))
            lengths[area] =
                tsri_collective_is_whole(noted->kind) ? noted->count : total_count(group, noted, 0);
    if (tsri_noted_is_ragged(noted)) {
        lengths[TSR_AREA_INPUT] = total_count(group, noted, 0);
        lengths[TSR_AREA_OUTPUT] = total_count(group, noted, noted->discovers ? 0 : 1);
    }
    return (tsri_trace_collective){ops[noted->kind], noted->dtype, noted->dtype,
                                   lengths[TSR_AREA_INPUT], lengths[TSR_AREA_OUTPUT]};
}

static tsri_ticket record(const tsr_group *group)
{
    const tsri_call_key *key = &group->calls.key;
    tsri_recorder *recorder = &group->context->recorder;
    bool in_lane = key->independent && !tsri_noted_is_transfer(key->noted);
    tsri_trace_group *counters =
        in_lane ? &group->registered->lane->trace : &group->registered->trace;
    if (key->noted_count == 1 && !tsri_noted_is_transfer(key->noted))
        return tsri_record_collective(recorder, counters, 0, TSRI_NO_STEP,
                                      trace_of(group, key->noted));
    tsri_batch batch;
    tsri_batch_open(recorder, counters, 0, TSRI_NO_STEP, &batch);
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++) {
        if (!tsri_noted_is_transfer(r))
            tsri_batch_collective(&batch, trace_of(group, r));
        else
            (r->kind == TSRI_SEND ? tsri_batch_send : tsri_batch_receive)(
                &batch, group->ranks[r->peer], r->count, r->dtype);
    }
    return tsri_batch_close(&batch);
}

static tsr_status get_scratch(const tsr_group *group, tsri_run *run, bool captured)
{
    if (tsri_run_is_ready(run))
        return TSR_OK;
    if (captured && tsri_run_scratch_usage(run).shortfall) /* Allocating would spoil the capture. */
        return tsri_fail(TSR_ERR_INVALID,
                         "%s needs more scratch; make the call once before it is captured",
                         tsri_noted_name(group->calls.key.noted));
    return tsri_run_get_scratch(run);
}

static bool is_ragged(const tsri_call_key *key)
{
    bool ragged = false;
    for (size_t i = 0; i < key->noted_count; i++)
        ragged |= tsri_noted_is_ragged(&key->noted[i]);
    return ragged;
}

static bool has_fixed_ragged_counts(const tsri_call_key *key)
{
    bool found = false;
    for (size_t i = 0; i < key->noted_count; i++)
        found |= tsri_noted_is_ragged(&key->noted[i]) && !key->noted[i].dynamic;
    return found;
}

/* Once ranks have agreed on a call, the tags of its messages keep any other call from meeting it.
 * That does not hold on a net with no tags, or for blocks that one end of a pair takes as empty.
 * An uneven call that is dynamic has its own exchange of counts, which checks both. */
static inline bool needs_vote_each_time(const tsr_group *group)
{
    const tsri_call_key *key = &group->calls.key;
    const tsri_net *net = group->context->devices[key->noted->memory].net;
    return (key->count_count && is_ragged(key) ? has_fixed_ragged_counts(key)
                                               : tsri_net_is_stream_ordered(net)) &&
           !group->calls.unchecked;
}

static uint64_t signature_of(const tsr_group *group, const tsri_compiled *compiled)
{
    return compiled ? compiled->signature : tsri_call_key_signature(group, &group->calls.key);
}

static bool needs_vote(const tsr_group *group, uint64_t signature)
{
    return group->agreed[signature % TSRI_AGREED_CALLS].signature != signature ||
           needs_vote_each_time(group);
}

static tsr_status check_thread(const tsr_group *group, const tsri_compiled *compiled)
{
    tsr_context *context = group->context;
    const tsri_call_key *key = &group->calls.key;
    const tsri_device *device = &context->devices[key->noted->memory];
    if (tsri_noted_is_transfer(key->noted)) {
        for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++)
            TSRI_TRY(tsri_check_thread_for_run(context, device, 1, &group->ranks[r->peer]));
        return TSR_OK;
    }
    if (device->streams &&
        (needs_vote(group, signature_of(group, compiled)) ||
         (compiled && tsri_dynamic_exchanges_counts(compiled->dynamic, group->calls.unchecked))))
        TSRI_TRY(tsri_check_thread_for(context, group->registered));
    return tsri_check_thread_for_run(context, device, group->size, group->ranks);
}

/* A ragged call has one signature for any counts, so its tags are hashes of them. */
static tsr_status remember(tsr_group *group, tsri_agreed_call *agreed, uint64_t signature)
{
    tsr_context *context = group->context;
    const tsri_net *net = context->devices[group->calls.key.noted->memory].net;
    if (agreed->signature == signature)
        return TSR_OK;
    tsri_tag_release(context, agreed->tag);
    *agreed = (tsri_agreed_call){signature, TSRI_NO_TAG};
    if (!net || tsri_net_is_stream_ordered(net) || is_ragged(&group->calls.key))
        return TSR_OK;
    tsri_control members =
        tsri_control_over(context, group->registered, "agreement on a collective");
    return tsri_tag_acquire(&members, &agreed->tag);
}

/* Also gives the tag for the call's messages. */
static tsr_status join_collective(tsr_group *group, const tsri_compiled *compiled,
                                  tsr_status status, const tsri_ticket *ticket, int *tag)
{
    tsr_context *context = group->context;
    uint64_t signature = signature_of(group, compiled);
    tsri_agreed_call *agreed = &group->agreed[signature % TSRI_AGREED_CALLS];
    if (!needs_vote(group, signature)) {
        *tag = agreed->tag;
        /* The others have gone ahead. */
        return status == TSR_OK ? TSR_OK : tsri_context_fail(context, status, NULL);
    }
    *tag = TSRI_VOTED_TAG;
    status = tsri_agree_on_calls(group, status == TSR_OK ? compiled : NULL, status);
    if (status == TSR_OK)
        status = remember(group, agreed, signature);
    if (status == TSR_OK || context->status != TSR_OK)
        return status;
    tsri_record_completed(&context->recorder, ticket);
    return tsri_context_report(context, status, NULL);
}

/* A blocking transfer follows the requests that were started in its lanes. */
static tsr_status wait_for_lanes(const tsr_group *group)
{
    const tsri_call_key *key = &group->calls.key;
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++) {
        const tsri_lane *lane = tsri_lane_of_transfer(group, r);
        if (lane->first)
            TSRI_TRY(tsri_job_wait(group->context, lane->last->job));
    }
    return TSR_OK;
}

/* Until the request is submitted no other rank has heard of it, so a failure is this rank's alone.
 */
static tsr_status start_in_lanes(tsr_group *group)
{
    const tsri_calls *calls = &group->calls;
    tsri_compiled *compiled;
    tsr_request *request;
    TSRI_TRY(tsri_compile_calls(group, &compiled));
    TSRI_TRY(get_scratch(group, compiled->cached.run, false));
    if (group->context->checks_caller)
        TSRI_TRY(check_thread(group, compiled));
    TSRI_TRY(tsri_started_new(group, compiled, &request));
    request->ticket = record(group);
    request->votes_each_time = needs_vote_each_time(group);
    request->block_sum = tsri_block_sum(group);
    if (!tsri_noted_is_transfer(calls->key.noted))
        group->last_algorithm = tsri_last_algorithm(compiled);
    TSRI_TRY(tsri_started_submit(request));
    *calls->started = request;
    return TSR_OK;
}

static tsr_status execute(const tsr_group *group, const tsri_compiled *compiled, tsri_run_id id,
                          bool captured)
{
    const tsri_calls *calls = &group->calls;
    tsri_run *run = compiled->cached.run;
    if (captured) /* The graph may outlive the cache's entry. */
        tsri_run_keep_scratch(run);
    if (group->context->independent.first && tsri_noted_is_transfer(calls->key.noted) &&
        calls->key.noted->memory == TSR_MEMORY_HOST)
        TSRI_TRY(wait_for_lanes(group));
    tsri_dynamic_arguments given = {calls->buffers, calls->key.counts, calls->discoveries,
                                    calls->unchecked};
    if (compiled->dynamic)
        TSRI_TRY(tsri_dynamic_bind(compiled->dynamic, given, id));
    tsri_run_bind(run, calls->buffers);
    TSRI_TRY(tsri_run_start(run, id, calls->stream, captured));
    return calls->key.noted->memory == TSR_MEMORY_HOST ? tsri_run_wait(run) : TSR_OK;
}

static tsr_status conclude_dynamic(tsr_group *group, const tsri_compiled *compiled)
{
    if (tsri_dynamic_replaced_native(compiled->dynamic, compiled->key.noted_count - 1))
        group->last_algorithm = "one_shot";
    tsr_status status = tsri_dynamic_outcome(compiled->dynamic);
    return status == TSR_OK ? TSR_OK : tsri_context_report(group->context, status, NULL);
}

/* `request` is for a call on a device. The caller releases it after a failure. */
static tsr_status run_in_order(tsr_group *group, tsr_request **request)
{
    tsr_context *context = group->context;
    const tsri_call_key *key = &group->calls.key;
    bool collective = !tsri_noted_is_transfer(key->noted);
    const tsri_device *device = &context->devices[key->noted->memory];
    bool captured = false;
    /* Before the others hear of the call, so that it may be repeated after a refusal. */
    if (device->streams)
        TSRI_TRY(device->streams->check_stream(device->self, group->calls.stream, group->size > 1,
                                               &captured));
    if (collective && device->streams)
        TSRI_TRY(tsri_native_settle(group, key->noted->memory));
    tsri_compiled *compiled;
    tsr_status status = tsri_compile_calls(group, &compiled);
    if (status == TSR_OK)
        status = get_scratch(group, compiled->cached.run, captured);
    if (status == TSR_OK && group->calls.started)
        status = tsri_started_new(group, compiled, request);
    if (status != TSR_OK && !collective)
        return status;
    if (context->checks_caller)
        TSRI_TRY(check_thread(group, compiled));
    tsri_ticket ticket = record(group);
    tsri_run_id id = {group->hash, TSRI_NO_TAG};
    if (collective)
        status = join_collective(group, compiled, status, &ticket, &id.tag);
    if (status != TSR_OK || !compiled)
        return status;

    if (collective) {
        id.hash = tsri_count_collective(group, compiled);
        if (tsri_is_plain_call(compiled))
            tsri_repeat_allow(group, compiled, trace_of(group, key->noted));
    }
    status = execute(group, compiled, id, captured);
    if (status != TSR_OK)
        return tsri_context_fail(context, status, NULL);
    tsri_record_issued(&context->recorder, &ticket, key->noted->memory != TSR_MEMORY_HOST);
    return compiled->dynamic ? conclude_dynamic(group, compiled) : TSR_OK;
}

tsr_status tsri_calls_run(tsr_group *group)
{
    TSRI_LOCK(group->context);
    TSRI_TRY(tsri_context_check(group->context));
    if (group->calls.key.independent)
        return start_in_lanes(group);
    tsr_request *request = NULL;
    tsr_status status = run_in_order(group, &request);
    if (request && status == TSR_OK)
        *group->calls.started = request;
    else if (request)
        tsri_started_release(request);
    return status;
}
