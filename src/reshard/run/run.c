/* A run as a job of its context: stage after stage, phase after phase. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/options.h"
#include "reshard/run/executor.h"

/* Moves on to the next phase that this rank has, recording the stages on the way. */
static tsr_status next_phase(tsr_executor *executor)
{
    const tsri_phase *phase = executor->phase ? executor->phase->next : NULL;
    bool in_stage = executor->phase != NULL;
    while (!phase && executor->stage) {
        if (in_stage) {
            tsri_stage_record_end(executor);
            executor->stage = executor->stage->next;
        } else {
            tsri_stage_record_begin(executor);
            if (tsri_stage_is_native(executor, executor->stage)) {
                executor->phase = NULL;
                TSRI_TRY(tsri_native_run(executor));
            } else {
                phase = executor->stage->phases;
            }
        }
        in_stage = !in_stage;
    }
    executor->phase = phase;
    if (phase)
        tsri_phase_begin(executor);
    return TSR_OK;
}

static tsr_status advance(tsri_job *job, bool *progressed)
{
    tsr_executor *executor = (tsr_executor *)job;
    bool finished = false;
    int64_t began_ns = executor->flow.method.timed ? tsri_now_ns() : 0;
    executor->flow.progressed = false;
    if (!executor->phase)
        TSRI_TRY(next_phase(executor));
    if (executor->phase)
        TSRI_TRY(tsri_phase_pass(executor, &finished));
    if (finished)
        TSRI_TRY(next_phase(executor));
    job->done = !executor->phase;
    *progressed = executor->flow.progressed || finished;
    if (began_ns && *progressed)
        executor->flow.method.busy_ns += tsri_now_ns() - began_ns;
    return TSR_OK;
}

static void list_awaited(const tsri_job *job, tsri_awaited *awaited)
{
    const tsr_executor *executor = (const tsr_executor *)job;
    if (executor->phase)
        tsri_phase_list_awaited(executor, awaited);
}

static void describe(const tsri_job *job, char *text, size_t size)
{
    const tsr_executor *executor = (const tsr_executor *)job;
    const tsri_stage *stage = executor->stage;
    if (executor->name)
        (void)snprintf(text, size, "%s", executor->name);
    else
        (void)snprintf(text, size, "%s (step %d of plan %016" PRIx64 ")",
                       tsr_step_kind_name(stage ? stage->kind : TSR_STEP_LOCAL),
                       stage ? stage->step : 0, executor->hash);
}

static void abandon(tsri_job *job)
{
    tsr_executor *executor = (tsr_executor *)job;
    if (executor->phase)
        tsri_phase_abandon(executor);
}

static const tsri_job_ops run_ops = {advance, list_awaited, describe, abandon};

static void submit(tsr_executor *executor, void *stream)
{
    executor->started = true;
    executor->stage = executor->schedule.stages;
    executor->phase = NULL;
    executor->next_collective = 0;
    executor->flow.stream = stream;
    executor->flow.traffic = (tsr_traffic){0};
    tsri_method_next(&executor->flow.method);
    executor->links.unsettled = executor->mark != NULL; /* By the run before. */
    executor->job.ops = &run_ops;
    tsri_job_submit(executor->context, &executor->job);
}

tsr_status tsri_executor_admit(const tsr_executor *executor, void *stream, bool *captured)
{
    const tsri_device *device = executor->flow.device;
    *captured = false;
    if (!executor->mark)
        return TSR_OK;
    TSRI_TRY(tsri_native_check(executor));
    return device->admit(device->self, stream, executor->group->size > 1, captured);
}

/* Puts the whole run on a device's stream. */
static tsr_status enqueue(tsr_executor *executor, void *stream)
{
    const tsri_device *device = executor->flow.device;
    bool captured;
    TSRI_TRY(tsri_executor_admit(executor, stream, &captured));
    tsr_status status = device->enter(device->self, stream, captured);
    if (status == TSR_OK) {
        submit(executor, stream);
        status = tsri_job_wait(executor->context, &executor->job);
        /* Even after a failure, since what was enqueued may still use the scratch. */
        tsr_status marked = device->leave(device->self, stream, executor->mark);
        status = status != TSR_OK ? status : marked;
    }
    return status == TSR_OK ? TSR_OK : tsri_context_fail(executor->context, status, NULL);
}

tsr_status tsr_executor_start(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_REQUIRE(executor);
    TSRI_TRY(tsri_context_check(executor->context));
    if (!executor->group)
        return TSR_OK;
    if (executor->started && !executor->job.done)
        return tsri_fail(TSR_ERR_INVALID,
                         "this executor's last run is still in flight; wait for it first");
    TSRI_TRY(tsri_tensors_bind(&executor->tensors, executor->flow.device, buffers));
    return tsri_executor_launch(executor, stream);
}

tsr_status tsri_executor_launch(tsr_executor *executor, void *stream)
{
    if (executor->mark)
        return enqueue(executor, stream);
    submit(executor, stream);
    return tsri_job_nudge(executor->context);
}

/* Whether the device has finished the run. A rank that has failed may hold it up, or may have let
 * it finish on garbage: an aborted NCCL kernel signals its peers without copying. */
static tsr_status probe_device(void *user, bool *done)
{
    const tsr_executor *executor = user;
    const tsri_device *device = executor->flow.device;
    TSRI_TRY(device->reached(device->self, executor->mark, done));
    for (int i = 0; i < executor->group->size; i++) {
        const tsri_peer *peer = tsri_context_peer(executor->context, executor->group->members[i]);
        if (peer)
            TSRI_TRY(tsri_peer_check_failure(peer));
    }
    return TSR_OK;
}

tsr_status tsr_executor_test(tsr_executor *executor, bool *done)
{
    TSRI_REQUIRE(executor);
    TSRI_REQUIRE(done);
    *done = !executor->started;
    if (!executor->started)
        return TSR_OK;
    TSRI_TRY(tsri_job_test(executor->context, &executor->job));
    if (!executor->mark) {
        *done = executor->job.done;
        return TSR_OK;
    }
    TSRI_TRY(tsri_context_check(executor->context));
    tsr_status status = probe_device(executor, done);
    *done &= status == TSR_OK;
    return status == TSR_OK ? TSR_OK : tsri_context_fail(executor->context, status, NULL);
}

tsr_status tsr_executor_wait(tsr_executor *executor)
{
    TSRI_REQUIRE(executor);
    if (!executor->started)
        return TSR_OK;
    TSRI_TRY(tsri_job_wait(executor->context, &executor->job));
    if (!executor->mark)
        return TSR_OK;
    char purpose[32];
    (void)snprintf(purpose, sizeof purpose, "plan %016" PRIx64, executor->hash);
    return tsri_context_poll(executor->context, executor->name ? executor->name : purpose,
                             probe_device, executor);
}

tsr_status tsr_executor_run(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_TRY(tsr_executor_start(executor, buffers, stream));
    return tsr_executor_wait(executor);
}

tsr_status tsr_executor_traffic(const tsr_executor *executor, tsr_traffic *traffic)
{
    TSRI_REQUIRE(executor);
    TSRI_REQUIRE(traffic);
    return TSRI_WRITE_RESULT(tsr_traffic, &executor->flow.traffic, traffic);
}
