/* A run as a job of its context: stage after stage, phase after phase. */
#include <inttypes.h>
#include <stdio.h>

#include "reshard/run/executor.h"

/* Moves on to the next phase that this rank has, recording the stages on the way. */
static void next_phase(tsr_executor *executor)
{
    const tsri_phase *phase = executor->phase ? executor->phase->next : NULL;
    bool in_stage = executor->phase != NULL;
    while (!phase && executor->stage) {
        if (in_stage) {
            tsri_stage_record_end(executor);
            executor->stage = executor->stage->next;
        } else {
            tsri_stage_record_begin(executor);
            phase = executor->stage->phases;
        }
        in_stage = !in_stage;
    }
    executor->phase = phase;
    if (phase)
        tsri_phase_begin(executor);
}

static tsr_status advance(tsri_job *job, bool *progressed)
{
    tsr_executor *executor = (tsr_executor *)job;
    bool finished = false;
    executor->flow.progressed = false;
    if (!executor->phase)
        next_phase(executor);
    if (executor->phase)
        TSRI_TRY(tsri_phase_pass(executor, &finished));
    if (finished)
        next_phase(executor);
    job->done = !executor->phase;
    *progressed = executor->flow.progressed || finished;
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

tsr_status tsr_executor_start(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_REQUIRE(executor);
    TSRI_TRY(tsri_context_check(executor->context));
    if (!executor->group)
        return TSR_OK;
    if (executor->started && !executor->job.done)
        return tsri_fail(TSR_ERR_INVALID,
                         "this executor's last run is still in flight; wait for it first");
    TSRI_TRY(tsri_tensors_bind(&executor->tensors, buffers));
    return tsri_executor_launch(executor, stream);
}

tsr_status tsri_executor_launch(tsr_executor *executor, void *stream)
{
    executor->started = true;
    executor->stage = executor->schedule.stages;
    executor->phase = NULL;
    executor->next_collective = 0;
    executor->flow.stream = stream;
    executor->flow.traffic = (tsr_traffic){0};
    executor->links.unsettled = false;
    executor->job.ops = &run_ops;
    tsri_job_submit(executor->context, &executor->job);
    return executor->flow.device->flush ? tsri_job_wait(executor->context, &executor->job)
                                        : tsri_job_nudge(executor->context);
}

/* Waiting for a device to finish what a run has enqueued. */
typedef struct drain {
    tsri_job job;
    const tsr_executor *executor;
} drain;

static tsr_status advance_drain(tsri_job *job, bool *progressed)
{
    const tsri_flow *flow = &((drain *)job)->executor->flow;
    *progressed = false;
    return flow->device->idle(flow->device->self, flow->stream, &job->done);
}

static void list_device(const tsri_job *job, tsri_awaited *awaited)
{
    (void)job;
    awaited->polling = true;
}

static void describe_drain(const tsri_job *job, char *text, size_t size)
{
    const tsr_executor *executor = ((const drain *)job)->executor;
    if (executor->name)
        describe(&executor->job, text, size);
    else
        (void)snprintf(text, size, "plan %016" PRIx64, executor->hash);
}

static void abandon_drain(tsri_job *job)
{
    (void)job;
}

static const tsri_job_ops drain_ops = {advance_drain, list_device, describe_drain, abandon_drain};

tsr_status tsr_executor_test(tsr_executor *executor, bool *done)
{
    TSRI_REQUIRE(executor);
    TSRI_REQUIRE(done);
    *done = !executor->started;
    if (!executor->started)
        return TSR_OK;
    const tsri_device *device = executor->flow.device;
    TSRI_TRY(tsri_job_test(executor->context, &executor->job));
    if (!device->idle) {
        *done = executor->job.done;
        return TSR_OK;
    }
    TSRI_TRY(tsri_context_check(executor->context));
    tsr_status status = device->idle(device->self, executor->flow.stream, done);
    return status == TSR_OK ? TSR_OK : tsri_context_fail(executor->context, status, NULL);
}

tsr_status tsr_executor_wait(tsr_executor *executor)
{
    TSRI_REQUIRE(executor);
    if (!executor->started)
        return TSR_OK;
    TSRI_TRY(tsri_job_wait(executor->context, &executor->job));
    if (!executor->flow.device->idle)
        return TSR_OK;
    TSRI_TRY(tsri_context_check(executor->context));
    drain wait = {.job.ops = &drain_ops, .executor = executor};
    tsri_job_submit(executor->context, &wait.job);
    return tsri_job_wait(executor->context, &wait.job);
}

tsr_status tsr_executor_run(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_TRY(tsr_executor_start(executor, buffers, stream));
    return tsr_executor_wait(executor);
}

tsr_traffic tsr_executor_traffic(const tsr_executor *executor)
{
    return executor ? executor->flow.traffic : (tsr_traffic){0};
}
