/* The life of a request, from its start to its release. */
#include "collective/started.h"

#include <string.h>

#include "comm/caller.h"
#include "comm/lock.h"

static bool is_on_device(const tsr_request *request)
{
    return request->compiled && request->compiled->key.noted->memory != TSR_MEMORY_HOST;
}

static tsr_status add_turn(tsr_request *request, tsri_lane *lane)
{
    tsri_job *job = &request->job;
    for (size_t i = 0; i < job->turn_count; i++)
        if (job->turns[i].lane == lane)
            return TSR_OK;
    tsri_turn *turns =
        tsri_grow(job->turns, &request->turn_capacity, job->turn_count + 1, sizeof *turns);
    if (!turns)
        return TSR_ERR_NOMEM;
    job->turns = turns;
    turns[job->turn_count++].lane = lane;
    return TSR_OK;
}

static tsr_status join_group_lane(tsr_request *request)
{
    tsr_group *group = request->group;
    tsri_group_lane *lane;
    TSRI_TRY(tsri_group_lane_open(group->context, group->registered, &lane));
    TSRI_TRY(tsri_lane_reduce_prepare(group->registered));
    if (!group->agreed_in_lane)
        group->agreed_in_lane = tsri_calloc(TSRI_AGREED_CALLS, sizeof *group->agreed_in_lane);
    return group->agreed_in_lane ? add_turn(request, &lane->lane) : TSR_ERR_NOMEM;
}

static tsr_status take_counts(tsr_request *request, const tsri_calls *calls)
{
    const tsri_call_key *key = &calls->key;
    int64_t *counts =
        tsri_grow(request->counts, &request->count_capacity, key->count_count, sizeof *counts);
    if (!counts)
        return TSR_ERR_NOMEM;
    request->counts = counts;
    tsri_discovery *discoveries = tsri_grow(request->discoveries, &request->discovery_capacity,
                                            key->noted_count, sizeof *discoveries);
    if (!discoveries)
        return TSR_ERR_NOMEM;
    request->discoveries = discoveries;
    for (size_t i = 0; i < key->count_count; i++)
        counts[i] = key->counts[i];
    for (size_t i = 0; i < key->noted_count; i++)
        if (key->noted[i].discovers)
            discoveries[i] = calls->discoveries[i];
    request->unchecked = calls->unchecked;
    return TSR_OK;
}

static tsr_status take_calls(tsr_request *request)
{
    const tsr_group *group = request->group;
    const tsri_call_key *key = &group->calls.key;
    size_t count = 2 * key->noted_count;
    char **buffers = tsri_grow(request->buffers, &request->buffer_capacity, count, sizeof *buffers);
    if (!buffers)
        return TSR_ERR_NOMEM;
    request->buffers = memcpy(buffers, group->calls.buffers, count * sizeof *buffers);
    if (request->compiled->dynamic)
        TSRI_TRY(take_counts(request, &group->calls));
    if (!tsri_noted_is_transfer(key->noted))
        return join_group_lane(request);
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++)
        TSRI_TRY(add_turn(request, tsri_lane_of_transfer(group, r)));
    return TSR_OK;
}

static tsr_request *take_spare(tsri_coll_state *state)
{
    tsr_request *request = state->spare_requests;
    if (request) {
        state->spare_requests = request->next_spare;
    } else if ((request = tsri_calloc(1, sizeof *request))) {
        request->next = state->requests;
        state->requests = request;
    }
    return request;
}

tsr_status tsri_started_new(tsr_group *group, tsri_compiled *compiled, tsr_request **out)
{
    tsr_request *request = take_spare(group->state);
    if (!request)
        return TSR_ERR_NOMEM;
    request->job = (tsri_job){.ops = &tsri_started_ops, .turns = request->job.turns};
    request->in_use = true;
    request->group = group;
    request->compiled = compiled;
    request->inner = NULL;
    request->voting = false;
    request->votes = 0;
    request->status = TSR_OK;
    if (compiled)
        compiled->requests++;
    tsr_status status = is_on_device(request) ? TSR_OK
                        : compiled            ? take_calls(request)
                                              : join_group_lane(request);
    if (status == TSR_OK)
        *out = request;
    else
        tsri_started_release(request);
    return status;
}

tsr_status tsri_started_submit(tsr_request *request)
{
    tsr_context *context = request->group->context;
    tsri_job_submit(context, &request->job);
    tsr_status status = tsri_job_poll(context);
    if (status != TSR_OK)
        tsri_started_release(request);
    return status;
}

void tsri_started_release(tsr_request *request)
{
    tsri_coll_state *state = request->group->state;
    tsri_compiled *compiled = request->compiled;
    if (compiled && !--compiled->requests && compiled->evicted)
        tsri_compiled_destroy(&compiled->cached);
    request->in_use = false;
    request->next_spare = state->spare_requests;
    state->spare_requests = request;
}

void tsri_started_finish(tsri_coll_state *state)
{
    for (tsr_request *request = state->requests, *next; request; request = next) {
        next = request->next;
        if (request->in_use)
            tsri_started_release(request);
        free(request->job.turns);
        free(request->buffers);
        free(request->counts);
        free(request->discoveries);
        free(request);
    }
}

static tsr_status check_caller(const tsr_request *request)
{
    tsr_context *context = request->group->context;
    TSRI_TRY(tsri_fork_check(context));
    if (!request->in_use)
        return tsri_fail(TSR_ERR_INVALID, "this request has already been waited for");
    return request->job.done ? TSR_OK : tsri_check_thread(context, 0, NULL);
}

static tsr_status outcome(const tsr_request *request)
{
    return request->status == TSR_OK ? TSR_OK : tsr_fail(request->status, "%s", request->refusal);
}

tsr_status tsr_request_test(tsr_request *request, bool *done)
{
    TSRI_REQUIRE(done);
    *done = !request;
    if (!request)
        return TSR_OK;
    TSRI_LOCK(request->group->context);
    TSRI_TRY(check_caller(request));
    if (is_on_device(request))
        return tsri_run_test(request->compiled->cached.run, done);
    TSRI_TRY(tsri_job_test(request->group->context, &request->job));
    *done = request->job.done;
    return outcome(request);
}

tsr_status tsr_request_wait(tsr_request *request)
{
    if (!request)
        return TSR_OK;
    tsr_context *context = request->group->context;
    TSRI_LOCK(context);
    TSRI_TRY(check_caller(request));
    tsr_status status = is_on_device(request) ? tsri_run_wait(request->compiled->cached.run)
                                              : tsri_job_wait(context, &request->job);
    if (status == TSR_OK && outcome(request) != TSR_OK)
        status = tsri_context_report(context, request->status, NULL);
    tsri_started_release(request);
    return status;
}

tsr_status tsr_barrier_start(tsr_group *group, tsr_request **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(group);
    tsr_context *context = group->context;
    TSRI_LOCK(context);
    TSRI_TRY(tsri_calls_refuse_barrier(&group->calls));
    TSRI_TRY(tsri_context_check(context));
    TSRI_TRY(tsri_check_thread_for(context, group->registered));
    tsr_request *request;
    TSRI_TRY(tsri_started_new(group, NULL, &request));
    request->block_sum = 0;
    request->ticket =
        tsri_record_collective(&context->recorder, &group->registered->lane->trace, 0, TSRI_NO_STEP,
                               (tsri_trace_collective){.op = TSRI_TRACE_BARRIER});
    TSRI_TRY(tsri_started_submit(request));
    *out = request;
    return TSR_OK;
}
