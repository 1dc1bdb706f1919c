/* Running a batch: finding its program, recording it, checking the other ranks and starting it. */
#include "collective/program.h"

static tsri_trace_collective trace_of(const tsri_request *request)
{
    tsr_area read = request->kind == TSR_BROADCAST ? TSR_AREA_OUTPUT : TSR_AREA_INPUT;
    return (tsri_trace_collective){tsri_request_trace_op(request), request->dtype, request->dtype,
                                   request->lengths[read], request->lengths[TSR_AREA_OUTPUT]};
}

static tsri_ticket record(const tsr_group *group)
{
    const tsri_shape *shape = &group->calls.shape;
    tsri_recorder *recorder = &group->context->recorder;
    tsri_trace_group *counters = &group->registered->trace;
    if (shape->request_count == 1 && !tsri_request_is_transfer(shape->requests))
        return tsri_record_collective(recorder, counters, 0, TSRI_NO_STEP,
                                      trace_of(shape->requests));
    tsri_batch batch;
    tsri_batch_open(recorder, counters, 0, TSRI_NO_STEP, &batch);
    for (const tsri_request *r = shape->requests; r < shape->requests + shape->request_count; r++) {
        if (!tsri_request_is_transfer(r))
            tsri_batch_collective(&batch, trace_of(r));
        else
            (r->kind == TSRI_SEND ? tsri_batch_send : tsri_batch_receive)(
                &batch, group->ranks[r->peer], r->count, r->dtype);
    }
    return tsri_batch_close(&batch);
}

/* An allocation would spoil a capture. */
static tsr_status reserve(const tsr_group *group, const tsri_device *device, tsr_memory memory,
                          size_t bytes, bool captured)
{
    if (captured && bytes > group->library->pools[memory].bytes)
        return tsri_fail(TSR_ERR_INVALID,
                         "%s needs more scratch; make the call once before it is captured",
                         tsri_request_name(group->calls.shape.requests));
    return tsri_pool_reserve(group, device, memory, bytes);
}

static tsr_status place_scratch(tsr_group *group, const tsri_program *program, bool captured)
{
    tsr_executor *executor = program->executor;
    const tsri_device *device = executor->flow.device;
    tsri_pool *pools = group->library->pools;
    tsr_memory wire_memory = device->wire ? device->wire->memory : device->memory;
    size_t before_staging = wire_memory == device->memory ? program->scratch_bytes : 0;
    if (executor->staging_bytes) {
        TSRI_TRY(reserve(group, device, wire_memory, before_staging + executor->staging_bytes,
                         captured));
        executor->staging = pools[wire_memory].data + before_staging;
    }
    if (program->scratch_bytes)
        TSRI_TRY(reserve(group, device, device->memory, program->scratch_bytes, captured));
    group->calls.buffers[TSRI_SCRATCH_BUFFER] = pools[device->memory].data;
    return TSR_OK;
}

/* Once ranks have agreed on a shape, the tags of its messages keep any other from meeting it.
 * That fails on a wire with no tags, and for blocks that one end of a pair takes to be empty. */
static bool needs_vote_each_time(const tsr_group *group)
{
    const tsri_shape *shape = &group->calls.shape;
    const tsri_wire *wire = group->context->devices[shape->requests->memory].wire;
    bool needs = wire && wire->begin;
    for (size_t i = 0; i < shape->request_count; i++)
        needs |= tsri_request_is_ragged(&shape->requests[i]);
    return needs && !group->calls.unchecked;
}

static tsr_status join_collective(tsr_group *group, const tsri_program *program, tsr_status status,
                                  const tsri_ticket *ticket)
{
    tsr_context *context = group->context;
    uint64_t signature =
        program ? program->signature : tsri_shape_signature(group, &group->calls.shape);
    uint64_t *agreed = &group->agreed[signature % TSRI_AGREED_SHAPES];
    if (*agreed == signature && !needs_vote_each_time(group)) {
        /* The others have gone ahead. */
        return status == TSR_OK ? TSR_OK : tsri_context_fail(context, status, NULL);
    }
    status = tsri_program_agree(group, status == TSR_OK ? program : NULL, status);
    if (status == TSR_OK)
        *agreed = signature;
    if (status == TSR_OK || context->status != TSR_OK)
        return status;
    tsri_record_completed(&context->recorder, ticket);
    return tsri_context_report(context, status, NULL);
}

static tsr_status execute(const tsr_group *group, const tsri_program *program, bool captured)
{
    const tsri_calls *calls = &group->calls;
    if (program->native_count)
        TSRI_TRY(tsri_native_launch(group, program, captured));
    if (program->native_count == calls->shape.request_count)
        return TSR_OK;
    for (size_t i = 0; i < program->binding_count; i++) {
        const tsri_binding *binding = &program->bindings[i];
        binding->view->data = calls->buffers[binding->operand.buffer] + binding->operand.at;
    }
    TSRI_TRY(tsri_executor_launch(program->executor, calls->stream));
    return tsri_job_wait(group->context, &program->executor->job);
}

tsr_status tsri_calls_run(tsr_group *group)
{
    tsr_context *context = group->context;
    const tsri_shape *shape = &group->calls.shape;
    bool collective = !tsri_request_is_transfer(shape->requests);
    const tsri_device *device = &context->devices[shape->requests->memory];
    bool captured = false;
    TSRI_TRY(tsri_context_check(context));
    /* Before the others hear of the call, so that it may be repeated after a refusal. */
    if (device->admit)
        TSRI_TRY(device->admit(device->self, group->calls.stream, group->size > 1, &captured));
    if (collective)
        TSRI_TRY(tsri_native_settle(group, shape->requests->memory));
    tsri_program *program;
    tsr_status status = tsri_program_get(group, &program);
    if (status == TSR_OK)
        status = place_scratch(group, program, captured);
    if (status != TSR_OK && !collective)
        return status;
    tsri_ticket ticket = record(group);
    if (collective)
        status = join_collective(group, program, status, &ticket);
    if (status != TSR_OK || !program)
        return status;

    program->executor->hash = group->hash;
    if (collective) {
        program->executor->hash =
            (program->signature ^ program->choices) + group->collectives_run++;
        group->last_algorithm = program->recipes[shape->request_count - 1]->algorithm.name;
    }
    status = execute(group, program, captured);
    if (status != TSR_OK)
        return tsri_context_fail(context, status, NULL);
    tsri_record_issued(&context->recorder, &ticket, shape->requests->memory != TSR_MEMORY_HOST);
    return TSR_OK;
}
