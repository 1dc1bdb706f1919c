/* Handing calls to a wire's own collectives. */
#include "collective/program.h"

static const tsri_wire *wire_of(const tsr_group *group, tsr_memory memory)
{
    const tsri_wire *wire = group->context->devices[memory].wire;
    return wire && wire->collectives ? wire : NULL;
}

static void merge_rooms(void *earlier, const void *later)
{
    *(bool *)earlier &= *(const bool *)later;
}

tsr_status tsri_native_settle(tsr_group *group, tsr_memory memory)
{
    const tsri_wire *wire = wire_of(group, memory);
    if (!wire || group->native_settled)
        return TSR_OK;
    void *user = wire->transport->user;
    bool room = wire->collectives->has_room(user, group->registered);
    TSRI_TRY(tsri_control_reduce(group->context, "setting up a communicator", group->size,
                                 group->registered->members, &room, sizeof room, merge_rooms));
    group->native_settled = true;
    group->has_native = room;
    if (!room || group->registered->communicator)
        return TSR_OK;
    tsr_status status = wire->collectives->connect(user, group->registered);
    return status == TSR_OK ? TSR_OK : tsri_context_fail(group->context, status, NULL);
}

bool tsri_native_accepts(const tsr_group *group, const tsr_call *call)
{
    const tsri_wire *wire = wire_of(group, call->memory);
    return wire && group->has_native && !call->uneven &&
           (group->ascends || call->collective == TSR_ALL_REDUCE) &&
           (call->collective == TSR_ALL_GATHER ||
            wire->collectives->reduces(call->dtype, call->op));
}

static tsr_status post_calls(const tsr_group *group, const tsri_program *program,
                             const tsri_wire *wire)
{
    for (size_t i = 0; i < program->shape.request_count; i++) {
        const tsri_request *request = &program->shape.requests[i];
        tsri_collective_call call = {
            .kind = tsri_request_trace_op(request),
            .group = group->registered,
            .input = group->calls.buffers[tsri_buffer_index(i, TSR_AREA_INPUT)],
            .output = group->calls.buffers[tsri_buffer_index(i, TSR_AREA_OUTPUT)],
            .count = (size_t)request->count,
            .dtype = request->dtype,
            .op = request->op};
        if (call.count && tsri_recipe_is_native(program->recipes[i]))
            TSRI_TRY(wire->collectives->post(wire->transport->user, &call));
    }
    return TSR_OK;
}

tsr_status tsri_native_launch(const tsr_group *group, const tsri_program *program, bool captured)
{
    const tsri_device *device = program->executor->flow.device;
    const tsri_wire *wire = device->wire;
    void *stream = group->calls.stream;
    TSRI_TRY(device->enter(device->self, stream, captured));
    tsr_status status = wire->begin(wire->transport->user, stream, false);
    if (status == TSR_OK) {
        status = post_calls(group, program, wire);
        tsr_status closed = wire->end(wire->transport->user, false);
        status = status != TSR_OK ? status : closed;
    }
    tsr_status marked = device->leave(device->self, stream, program->executor->mark);
    return status != TSR_OK ? status : marked;
}
