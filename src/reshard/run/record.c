/* Tells the flight recorder about each stage: a collective for each move, or one batch of sends
 * and receives. */
#include "reshard/run/executor.h"

static tsri_trace_op trace_op(tsr_step_kind kind)
{
    return kind == TSR_STEP_ALL_GATHER       ? TSRI_TRACE_ALL_GATHER
           : kind == TSR_STEP_REDUCE_SCATTER ? TSRI_TRACE_REDUCE_SCATTER
           : kind == TSR_STEP_ALL_REDUCE     ? TSRI_TRACE_ALL_REDUCE
                                             : TSRI_TRACE_ALL_TO_ALL;
}

static bool is_collective(const tsri_stage *stage)
{
    return stage->kind != TSR_STEP_LOCAL && stage->kind != TSR_STEP_EXCHANGE;
}

static int64_t cell_count(const tsri_tiling *tiling, int rank, tsri_arena *arena)
{
    tsri_arena_mark mark = arena->top;
    tsri_region cell;
    tsri_tiling_cell(tiling, tsr_mesh_position(tiling->mesh, rank), arena, &cell);
    cell.ndim = tsri_term_dim(tiling);
    tsri_arena_rewind(arena, mark);
    return (int64_t)tsri_region_volume(&cell);
}

static tsr_status find_group(tsr_context *context, const tsri_hop *hop, int position,
                             tsri_group **out)
{
    int *members = context->member_buffer;
    int size = tsri_axis_set_size(&hop->pattern.group);
    for (int i = 0; i < size; i++)
        members[i] =
            tsri_mesh_rank(hop->from.mesh, tsri_axis_set_member(&hop->pattern.group, position, i));
    qsort(members, (size_t)size, sizeof *members, tsri_compare_ranks);
    return tsri_group_find(context, size, members, out);
}

static tsr_status list_move(tsr_executor *executor, const tsri_stage *stage, size_t move,
                            size_t *capacity, tsri_arena *arena)
{
    const tsri_route *route = tsri_plan_route(executor->plan, move);
    int rank = executor->context->rank;
    int first = stage->first_hop;
    int end = TSRI_MIN(stage->end_hop, route->hop_count);
    while (first < end && route->hops[first].pattern.kind == TSR_STEP_LOCAL)
        first++;
    int position = first < end ? tsr_mesh_position(route->hops[first].from.mesh, rank) : -1;
    if (position < 0)
        return TSR_OK;
    tsri_collective *list =
        tsri_grow(executor->collectives, capacity, executor->collective_count + 1, sizeof *list);
    if (!list)
        return TSR_ERR_NOMEM;
    executor->collectives = list;
    const tsri_hop *in = &route->hops[first];
    const tsri_hop *out = &route->hops[end - 1];
    tsri_collective *added = &list[executor->collective_count++];
    *added = (tsri_collective){.stage = stage,
                               .move = move,
                               .trace = {trace_op(stage->kind), in->from_dtype, out->to_dtype,
                                         cell_count(&in->from, rank, arena),
                                         cell_count(&out->to, rank, arena)}};
    return find_group(executor->context, in, position, &added->group);
}

tsr_status tsri_stages_list_collectives(tsr_executor *executor)
{
    tsri_arena arena = {0};
    size_t capacity = 0;
    tsr_status status = TSR_OK;
    for (const tsri_stage *stage = executor->schedule.stages; stage; stage = stage->next)
        for (size_t move = stage->first_move;
             is_collective(stage) && move < stage->end_move && status == TSR_OK; move++)
            status = list_move(executor, stage, move, &capacity, &arena);
    TSRI_TRY(tsri_arena_finish(&arena));
    return status;
}

size_t tsri_stage_collectives_end(const tsr_executor *executor)
{
    size_t end = executor->next_collective;
    while (end < executor->collective_count && executor->collectives[end].stage == executor->stage)
        end++;
    return end;
}

/* Consecutive moves on one group are coalesced. */
static void record_collectives(tsr_executor *executor)
{
    tsri_recorder *recorder = &executor->context->recorder;
    uint64_t hash = executor->plan->hash;
    int step = executor->stage->step;
    tsri_collective *end = executor->collectives + tsri_stage_collectives_end(executor);
    for (tsri_collective *c = executor->collectives + executor->next_collective; c < end;) {
        tsri_collective *first = c;
        if (c + 1 == end || c[1].group != c->group) {
            first->ticket =
                tsri_record_collective(recorder, &c->group->trace, hash, step, c->trace);
            c++;
        } else {
            tsri_batch batch;
            tsri_batch_open(recorder, &c->group->trace, hash, step, &batch);
            for (; c < end && c->group == first->group; c++)
                tsri_batch_collective(&batch, c->trace);
            first->ticket = tsri_batch_close(&batch);
        }
    }
}

/* A lane is one transfer: of elements if it has one part, else of bytes. */
static void record_lane(tsri_batch *batch, const tsri_lane *lane, int own_rank, bool outbound)
{
    bool single = lane->first == lane->last;
    int64_t count = single ? lane->first->count : (int64_t)lane->bytes;
    tsr_dtype dtype = single ? lane->first->wire_dtype : TSR_U8;
    for (int i = 0; i < lane->peer_count; i++)
        if (lane->peers[i] != own_rank)
            (outbound ? tsri_batch_send : tsri_batch_receive)(batch, lane->peers[i], count, dtype);
}

void tsri_stage_record_begin(tsr_executor *executor)
{
    tsr_context *context = executor->context;
    const tsri_stage *stage = executor->stage;
    if (is_collective(stage) && executor->collective_count)
        record_collectives(executor);
    if (stage->kind != TSR_STEP_EXCHANGE)
        return;
    tsri_batch batch;
    tsri_batch_open(&context->recorder, &executor->group->trace, executor->plan->hash, stage->step,
                    &batch);
    for (const tsri_phase *phase = stage->phases; phase; phase = phase->next) {
        for (const tsri_lane *lane = phase->outbound; lane; lane = lane->next)
            record_lane(&batch, lane, context->rank, true);
        for (const tsri_lane *lane = phase->inbound; lane; lane = lane->next)
            record_lane(&batch, lane, context->rank, false);
    }
    executor->ticket = tsri_batch_close(&batch);
}

void tsri_stage_record_end(tsr_executor *executor)
{
    tsri_recorder *recorder = &executor->context->recorder;
    if (executor->stage->kind == TSR_STEP_EXCHANGE)
        tsri_record_issued(recorder, &executor->ticket, executor->mark != NULL);
    for (size_t *i = &executor->next_collective;
         *i < executor->collective_count && executor->collectives[*i].stage == executor->stage;
         ++*i)
        if (executor->collectives[*i].ticket.group)
            tsri_record_issued(recorder, &executor->collectives[*i].ticket, executor->mark != NULL);
}
