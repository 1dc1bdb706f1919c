/* A run as a job of its context: stage after stage, phase after phase. */
#include <stdio.h>

#include "base/clock.h"
#include "exec/native.h"
#include "exec/state.h"

static inline void begin_phase(tsri_run *run)
{
    const tsri_short_phase *as_short = run->phase->as_short;
    run->short_phase = as_short && as_short->net_bytes <= run->config.chunk_bytes ? as_short : NULL;
    if (run->short_phase)
        tsri_short_begin(as_short);
    else
        tsri_phase_begin(run);
}

/* Moves on to the next phase that this rank has. Records the stages on the way, and enqueues those
 * that are native. */
static tsr_status next_phase(tsri_run *run)
{
    const tsri_phase *phase = run->phase ? run->phase->next : NULL;
    bool in_stage = run->phase != NULL;
    if (in_stage && run->stage->variable) {
        TSRI_TRY(tsri_variable_next(run));
        phase = run->phase;
    }
    while (!phase && run->stage) {
        if (in_stage) {
            if (run->stage->groups)
                tsri_stage_record_end(run);
            run->stage = run->stage->next;
        } else {
            run->buffers = run->schedule.buffers + run->stage->first_buffer;
            run->phase = NULL;
            if (run->stage->groups)
                tsri_stage_record_begin(run);
            if (tsri_stage_is_native(run, run->stage))
                TSRI_TRY(tsri_native_enqueue(run));
            else if (run->stage->variable)
                TSRI_TRY(tsri_variable_next(run));
            else
                run->phase = run->stage->phases;
            phase = run->phase;
        }
        in_stage = !in_stage;
    }
    run->phase = phase;
    if (phase)
        begin_phase(run);
    return TSR_OK;
}

static tsr_status advance(tsri_job *job, bool *progressed)
{
    tsri_run *run = (tsri_run *)job;
    bool finished = false;
    int64_t began_ns = run->tuner.timed ? tsri_now_ns() : 0;
    run->progressed = false;
    if (!run->phase)
        TSRI_TRY(next_phase(run));
    if (run->phase)
        TSRI_TRY((run->short_phase ? tsri_short_pass : tsri_phase_pass)(run, &finished));
    if (finished && run->beats.whole && tsri_beats_next(run))
        tsri_phase_begin(run);
    else if (finished)
        TSRI_TRY(next_phase(run));
    job->done = !run->phase;
    if (job->done && job->turn_count)
        tsri_record_completed(&run->context->recorder, &run->ticket);
    if (job->done && run->claim.in_use)
        tsri_scratch_end_use(run->context, &run->claim);
    *progressed = run->progressed || finished;
    if (began_ns && *progressed)
        tsri_attach_tuner_count(&run->tuner, began_ns, tsri_now_ns(),
                                job->done && !run->traffic.recv_bytes);
    return TSR_OK;
}

static tsr_status compute(tsri_job *job, bool *progressed)
{
    tsri_run *run = (tsri_run *)job;
    TSRI_TRY(run->spec.compute(run->spec.compute_user, run->stream, &job->done));
    if (job->done && job->turn_count)
        tsri_record_completed(&run->context->recorder, &run->ticket);
    *progressed = true;
    return TSR_OK;
}

static void list_awaited(const tsri_job *job, tsri_awaited *awaited)
{
    const tsri_run *run = (const tsri_run *)job;
    if (run->phase)
        (run->short_phase ? tsri_short_list_awaited : tsri_phase_list_awaited)(run, awaited);
}

static void describe(const tsri_job *job, char *text, size_t size)
{
    const tsri_run *run = (const tsri_run *)job;
    const tsri_stage *stage = run->stage;
    if (stage && stage->name)
        (void)snprintf(text, size, "%.20s (step %d of %.100s)", stage->name, stage->step,
                       run->name);
    else
        (void)snprintf(text, size, "%s", run->name);
}

static void abandon(tsri_job *job)
{
    tsri_run *run = (tsri_run *)job;
    if (!run->phase || (run->short_phase ? tsri_short_cancel(run) : tsri_phase_cancel(run)))
        return;
    if (run->claim.block)
        run->claim.block->lost = true;
    if (run->staging_claim.block)
        run->staging_claim.block->lost = true;
    run->context->heap.abandoned |= run->device->net->memory == TSR_MEMORY_HOST;
}

static inline void begin(tsri_run *run, tsri_run_id id, void *stream)
{
    static const tsri_job_ops ops = {advance, list_awaited, describe, abandon};
    static const tsri_job_ops computing_ops = {compute, list_awaited, describe, abandon};
    if (run->claim.link || run->staging_claim.link)
        tsri_run_place_scratch(run);
    run->started = true;
    run->id = id;
    run->stream = stream;
    run->stage = run->schedule.stages;
    run->phase = NULL;
    run->traffic = (tsri_traffic){0};
    run->unsettled = run->event != NULL; /* The run before may still be using the staging. */
    if (!run->is_short)
        tsri_attach_tuner_next(&run->tuner);
    run->job.ops = run->spec.compute ? &computing_ops : &ops;
}

/* Puts the whole run on a device's stream. */
static tsr_status enqueue(tsri_run *run, tsri_run_id id, void *stream, bool captured)
{
    const tsri_device *device = run->device;
    tsr_status status =
        device->streams->begin_run(device->self, stream, captured, run->spec.group, run->name);
    if (status != TSR_OK)
        return tsri_context_fail_on_device(run->context, status, run->spec.group);
    begin(run, id, stream);
    tsri_job_submit(run->context, &run->job);
    status = tsri_job_wait(run->context, &run->job);
    /* Even after a failure, since what was enqueued may still use the scratch. */
    tsr_status ended = device->streams->end_run(device->self, stream, run->event);
    status = status != TSR_OK ? status : ended;
    if (captured) {
        tsri_scratch_freeze(&run->claim);
        tsri_scratch_freeze(&run->staging_claim);
    }
    return status == TSR_OK ? TSR_OK : tsri_context_fail(run->context, status, NULL);
}

void tsri_run_bind(tsri_run *run, char *const *arguments)
{
    tsri_buffer *buffers = run->schedule.buffers;
    for (size_t i = 0; i < run->schedule.buffer_count; i++)
        if (buffers[i].argument != TSRI_IN_SCRATCH)
            buffers[i].view.data =
                (char *)((uintptr_t)arguments[buffers[i].argument] + buffers[i].offset);
}

inline tsri_job *tsri_run_begin(tsri_run *run, tsri_run_id id)
{
    begin(run, id, NULL);
    run->job.done = false;
    run->claim.in_use = run->claim.link != NULL;
    return &run->job;
}

static inline tsri_job *begin_on_host(tsri_run *run, tsri_run_id id)
{
    tsri_job *job = tsri_run_begin(run, id);
    if (run->spec.lane) {
        run->turn.lane = &run->spec.lane->lane;
        job->turns = &run->turn;
        job->turn_count = 1;
        tsri_run_record_whole(run);
    }
    return job;
}

tsr_status tsri_run_start(tsri_run *run, tsri_run_id id, void *stream, bool captured)
{
    if (run->event)
        return enqueue(run, id, stream, captured);
    tsri_job_submit(run->context, begin_on_host(run, id));
    return tsri_job_poll(run->context);
}

/* Makes the first pass of a run that has a lone phase, and returns whether that was the last. The
 * only failure is a wrong message. That stays in its mailbox, so the next pass meets it again, and
 * the queue reports it. */
static inline bool finish_at_once(tsri_run *run)
{
    bool finished = false;
    run->phase = run->stage->phases;
    run->short_phase = run->phase->as_short;
    tsri_short_begin(run->short_phase);
    (void)tsri_short_pass(run, &finished);
    return run->job.done = finished;
}

tsr_status tsri_run_complete(tsri_run *run, tsri_run_id id, bool *at_once)
{
    tsri_job *job = begin_on_host(run, id);
    *at_once = run->has_lone_phase && !tsri_has_jobs(run->context) && finish_at_once(run);
    if (*at_once)
        return TSR_OK;
    tsri_job_submit(run->context, job);
    return tsri_job_wait(run->context, job);
}

bool tsri_run_in_flight(const tsri_run *run)
{
    return run->started && !run->job.done;
}

static tsr_status probe_device(void *user, bool *done)
{
    const tsri_run *run = user;
    return run->device->streams->event_query(run->device->self, run->event, done);
}

tsr_status tsri_run_test(tsri_run *run, bool *done)
{
    *done = !run->started;
    if (!run->started)
        return TSR_OK;
    TSRI_TRY(tsri_job_test(run->context, &run->job));
    if (!run->event) {
        *done = run->job.done;
        return TSR_OK;
    }
    TSRI_TRY(tsri_context_check(run->context));
    tsr_status status = probe_device(run, done);
    if (status == TSR_OK) /* As in tsri_context_poll(). */
        status = tsri_check_members(run->context, run->spec.group);
    *done &= status == TSR_OK;
    return status == TSR_OK ? TSR_OK
                            : tsri_context_fail_on_device(run->context, status, run->spec.group);
}

tsr_status tsri_run_wait(tsri_run *run)
{
    if (!run->started)
        return TSR_OK;
    TSRI_TRY(tsri_job_wait(run->context, &run->job));
    return run->event
               ? tsri_context_poll(run->context, run->spec.group, run->name, probe_device, run)
               : TSR_OK;
}

const tsri_traffic *tsri_run_traffic(const tsri_run *run)
{
    return &run->traffic;
}
