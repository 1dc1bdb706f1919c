/* Runs a native stage: at most one launch that packs, the collectives, and one that unpacks. */
#include <string.h>

#include "reshard/run/executor.h"

static bool is_in(unsigned steps, const tsri_collective *collective)
{
    return (steps >> collective->stage->step & 1) != 0;
}

unsigned tsri_native_offer(const tsr_executor *executor)
{
    const tsri_wire *wire = executor->flow.device->wire;
    for (size_t i = 0; executor->native_candidates && i < executor->collective_count; i++)
        if (is_in(executor->native_candidates, &executor->collectives[i]) &&
            !wire->collectives->has_room(wire->transport->user, executor->collectives[i].group))
            return 0;
    return executor->native_candidates;
}

tsr_status tsri_native_connect(const tsr_executor *executor, unsigned steps)
{
    const tsri_wire *wire = executor->flow.device->wire;
    for (size_t i = 0; steps && i < executor->collective_count; i++) {
        const tsri_collective *collective = &executor->collectives[i];
        if (!is_in(steps, collective) || collective->group->communicator)
            continue;
        tsr_status status = wire->collectives->connect(wire->transport->user, collective->group);
        if (status != TSR_OK)
            return tsri_context_fail(executor->context, status, NULL);
    }
    return TSR_OK;
}

size_t tsri_native_staging(const tsr_executor *executor, const tsri_stage *stage)
{
    for (size_t i = executor->collective_count; i-- > 0;) {
        const tsri_collective *last = &executor->collectives[i];
        if (last->stage == stage)
            return last->native->staging_offset + last->native->staging_bytes;
    }
    return 0;
}

static size_t piece_bytes(const tsri_native_move *move)
{
    return (size_t)move->count * tsr_dtype_size(move->dtype);
}

static tsri_view piece_view(const tsr_executor *executor, const tsri_collective *collective,
                            const tsri_side *side, int piece)
{
    const tsri_view *tensor =
        &executor->flow.views[collective->move * TSRI_STORE_COUNT + side->store];
    tsri_view view;
    tsri_view_at(tensor->data, tensor->stride, collective->native->ndim, side->pieces[piece].start,
                 &view);
    return view;
}

/* Where the wire can use a side as it lies; NULL if it must be staged. */
static char *place_in_tensor(const tsr_executor *executor, const tsri_collective *collective,
                             const tsri_side *side)
{
    char *data = piece_view(executor, collective, side, 0).data;
    bool aligned = collective->trace.op == TSRI_TRACE_ALL_GATHER ||
                   (uintptr_t)data % tsr_dtype_size(side->dtype) == 0;
    return side->contiguous && aligned ? data : NULL;
}

/* If both sides are staged, the narrower lies at this rank's place in the wider. */
static char *place(const tsr_executor *executor, const tsri_collective *collective,
                   const tsri_side *side)
{
    const tsri_native_move *move = collective->native;
    const tsri_side *other = side == &move->input ? &move->output : &move->input;
    char *data = place_in_tensor(executor, collective, side);
    if (data)
        return data;
    data = executor->staging + move->staging_offset;
    if (other->piece_count <= side->piece_count || place_in_tensor(executor, collective, other))
        return data;
    const tsri_group *group = collective->group;
    return data + piece_bytes(move) * (size_t)tsri_member_index(group->size, group->members,
                                                                executor->context->rank);
}

tsr_status tsri_native_check(const tsr_executor *executor)
{
    for (size_t i = 0; executor->native_steps && i < 2 * executor->collective_count; i++) {
        const tsri_collective *collective = &executor->collectives[i / 2];
        if (!is_in(executor->native_steps, collective))
            continue;
        const tsri_native_move *move = collective->native;
        const tsri_side *side = i % 2 ? &move->output : &move->input;
        if (place_in_tensor(executor, collective, side) ||
            piece_bytes(move) * (size_t)side->piece_count <= move->staging_bytes)
            continue;
        const tsr_plan *plan = executor->plan;
        return tsri_move_blame(&executor->tensors.named[collective->move], collective->move,
                               plan->move_count,
                               tsr_fail(TSR_ERR_INVALID,
                                        "NCCL cannot reduce %s at %p in place; align the buffer to "
                                        "its elements, or set `reproducible`",
                                        tsr_dtype_name(side->dtype),
                                        (void *)piece_view(executor, collective, side, 0).data));
    }
    return TSR_OK;
}

static tsr_status stage_side(tsr_executor *executor, const tsri_collective *collective, bool packs)
{
    const tsri_native_move *move = collective->native;
    const tsri_side *side = packs ? &move->input : &move->output;
    if (place_in_tensor(executor, collective, side))
        return TSR_OK;
    char *staged = place(executor, collective, side);
    for (int i = 0; i < side->piece_count; i++, staged += piece_bytes(move)) {
        tsri_view tensor = piece_view(executor, collective, side, i);
        tsri_view packed;
        tsri_view_packed(staged, move->ndim, side->pieces[i].extent, tsr_dtype_size(move->dtype),
                         &packed);
        tsri_task task = {.ndim = move->ndim,
                          .input_count = 1,
                          .inputs = packs ? &tensor : &packed,
                          .out = packs ? packed : tensor,
                          .in_dtype = packs ? side->dtype : move->dtype,
                          .out_dtype = packs ? move->dtype : side->dtype};
        task.result_dtype = task.in_dtype;
        memcpy(task.extent, side->pieces[i].extent, sizeof task.extent);
        TSRI_TRY(tsri_flow_add(&executor->flow, &task));
    }
    return TSR_OK;
}

static tsr_status stage_sides(tsr_executor *executor, size_t end, bool packs)
{
    for (size_t i = executor->next_collective; i < end; i++)
        TSRI_TRY(stage_side(executor, &executor->collectives[i], packs));
    executor->flow.unflushed = false;
    return executor->flow.device->flush(executor->flow.device->self, executor->flow.stream);
}

/* Posts the consecutive collectives that share the group of the one at `*next`, as one set. */
static tsr_status post_set(tsr_executor *executor, size_t *next, size_t end)
{
    const tsri_wire *wire = executor->flow.device->wire;
    void *user = wire->transport->user;
    const tsri_group *group = executor->collectives[*next].group;
    TSRI_TRY(wire->begin(user, executor->flow.stream, false));
    tsr_status status = TSR_OK;
    for (; status == TSR_OK && *next < end && executor->collectives[*next].group == group;
         ++*next) {
        const tsri_collective *collective = &executor->collectives[*next];
        const tsri_native_move *move = collective->native;
        tsri_collective_call call = {.kind = collective->trace.op,
                                     .group = group,
                                     .input = place(executor, collective, &move->input),
                                     .output = place(executor, collective, &move->output),
                                     .count = (size_t)move->count,
                                     .dtype = move->dtype,
                                     .op = move->op};
        status = wire->collectives->post(user, &call);
    }
    tsr_status closed = wire->end(user, false);
    return status != TSR_OK ? status : closed;
}

/* The wire's algorithm is its own, so the stage is charged what its phases would have moved. */
static void charge(const tsri_lane *lanes, int own_rank, uint64_t *bytes, uint64_t *pieces)
{
    for (const tsri_lane *lane = lanes; lane; lane = lane->next) {
        uint64_t others = 0;
        for (int i = 0; i < lane->peer_count; i++)
            others += lane->peers[i] != own_rank;
        *bytes += others * lane->bytes;
        for (const tsri_part *part = lane->first; part; part = part->next)
            *pieces += others;
    }
}

tsr_status tsri_native_run(tsr_executor *executor)
{
    size_t end = tsri_stage_collectives_end(executor);
    TSRI_TRY(stage_sides(executor, end, true));
    for (size_t next = executor->next_collective; next < end;)
        TSRI_TRY(post_set(executor, &next, end));
    tsr_traffic *traffic = &executor->flow.traffic;
    for (const tsri_phase *phase = executor->stage->phases; phase; phase = phase->next) {
        charge(phase->inbound, executor->context->rank, &traffic->recv_bytes,
               &traffic->recv_pieces);
        charge(phase->outbound, executor->context->rank, &traffic->send_bytes,
               &traffic->send_pieces);
    }
    return stage_sides(executor, end, false);
}
