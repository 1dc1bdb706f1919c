/* What a stage that communicates has beside its phases: trace items, a group and native calls. */
#include "comm/context.h"
#include "reshard/lowering.h"

enum {
    /* More native calls than this, if they are small, cost more than one message for each peer. */
    MOST_SMALL_CALLS = 32
};

static tsr_status find_group(const tsri_lowering *l, const tsri_hop *hop, tsri_group **out)
{
    int *members = l->context->member_buffer;
    int position = tsr_mesh_position(hop->from.mesh, l->rank);
    int size = tsri_axis_set_size(&hop->pattern.group);
    for (int i = 0; i < size; i++)
        members[i] =
            tsri_mesh_rank(hop->from.mesh, tsri_axis_set_member(&hop->pattern.group, position, i));
    qsort(members, (size_t)size, sizeof *members, tsri_compare_ranks);
    return tsri_group_find(l->context, size, members, out);
}

static int64_t cell_count(tsri_lowering *l, const tsri_tiling *tiling)
{
    tsri_arena_mark mark = l->scratch.top;
    tsri_region cell;
    tsri_tiling_cell(tiling, tsr_mesh_position(tiling->mesh, l->rank), &l->scratch, &cell);
    cell.ndim = tsri_term_dim(tiling);
    tsri_arena_rewind(&l->scratch, mark);
    return (int64_t)tsri_region_volume(&cell);
}

/* Sets the group, unless the moves are local or this rank has no part in them. */
static void trace_collective(tsri_lowering *l, tsri_set_step *step)
{
    static const tsri_trace_op ops[] = {[TSR_STEP_ALL_GATHER] = TSRI_TRACE_ALL_GATHER,
                                        [TSR_STEP_REDUCE_SCATTER] = TSRI_TRACE_REDUCE_SCATTER,
                                        [TSR_STEP_ALL_REDUCE] = TSRI_TRACE_ALL_REDUCE,
                                        [TSR_STEP_ALL_TO_ALL] = TSRI_TRACE_ALL_TO_ALL};
    const tsri_hop *in = step->first;
    while (in <= step->last && in->pattern.kind == TSR_STEP_LOCAL)
        in++;
    if (in > step->last || tsr_mesh_position(in->from.mesh, l->rank) < 0)
        return;
    tsri_builder_note(&l->builder, find_group(l, in, &step->group));
    tsri_trace_collective what = {ops[step->kind], in->from_dtype, step->last->to_dtype,
                                  cell_count(l, &in->from), cell_count(l, &step->last->to)};
    tsri_builder_trace_collectives(&l->builder, step->group, what, step->set->count);
}

static bool takes_part(const tsri_lowering *l, const tsri_set_step *step)
{
    bool found = false;
    for (const tsri_hop *hop = step->first; hop <= step->last; hop++)
        found |= tsr_mesh_position(hop->from.mesh, l->rank) >= 0 ||
                 tsr_mesh_position(hop->to.mesh, l->rank) >= 0;
    return found;
}

typedef struct call_totals {
    size_t count;
    size_t bytes;
} call_totals;

static bool add_calls(tsri_lowering *l, const tsri_wave *wave, const tsri_set_step *step,
                      call_totals *totals)
{
    tsri_native_call call;
    if (!tsri_describe_native_call(l, step, &call))
        return false;
    tsri_builder_add_calls(&l->builder, &call, step->set->count);
    if (step->first->from_store > TSRI_TARGET || step->last->to_store > TSRI_TARGET)
        l->builder.stage->native_scratch_bytes = wave->scratch_bytes;
    totals->count += step->set->count;
    totals->bytes += step->set->count * call.args.count * tsr_dtype_size(call.args.dtype);
    return true;
}

/* A plan's bound on scratch allows for staging all that the phases send and receive. An all-to-all
 * that packs and unpacks takes more, since it stages the rank's own block too. */
static uint64_t most_staging(const tsri_lowering *l, const call_totals *totals)
{
    const tsri_traffic *traffic = &l->builder.stage->traffic;
    uint64_t moved = tsri_saturating_add(traffic->recv_bytes, traffic->send_bytes);
    return TSRI_MIN(tsri_saturating_add(moved, totals->count * TSRI_PART_ALIGNMENT),
                    l->plan->staging_budget);
}

bool tsri_lower_step(tsri_lowering *l, const tsri_wave *wave, tsri_step_hops hops, bool wants_calls)
{
    tsri_stage *stage = l->builder.stage;
    bool is_exchange = hops.kind == TSR_STEP_EXCHANGE;
    bool native = wants_calls;
    bool one_group = true;
    call_totals totals = {0};
    for (const tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        const tsri_route *route = set->route;
        if (route->hop_count <= hops.first)
            continue;
        tsri_set_step step = {set, hops.kind, &route->hops[hops.first],
                              .last = &route->hops[TSRI_MIN(hops.end, route->hop_count) - 1]};
        if (!is_exchange)
            trace_collective(l, &step);
        one_group &= !step.group || !stage->send_group || step.group == stage->send_group;
        stage->send_group = step.group ? step.group : stage->send_group;
        if (native && takes_part(l, &step))
            native = add_calls(l, wave, &step, &totals);
    }
    if (is_exchange)
        tsri_builder_trace_transfers(&l->builder, l->group);
    /* With several groups, all the ranks of the plan fall back on the communicator of all ranks.
     * The others must hear of that even if this rank sends nothing, or they would connect without
     * it. */
    if (!one_group)
        l->builder.schedule->world_steps |= 1U << stage->step;
    stage->send_group = is_exchange ? l->group : one_group ? stage->send_group : NULL;
    if (stage->native_staging_bytes > most_staging(l, &totals))
        l->builder.schedule->costly_steps |= 1U << stage->step;
    return native && (totals.count <= MOST_SMALL_CALLS ||
                      totals.bytes / totals.count >= l->device->net->large_bytes);
}
