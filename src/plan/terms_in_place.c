/* A Partial target takes the source's terms where they lie, whatever the two meshes: it does not
 * matter which coordinate holds which term. Nothing is sent. */
#include "plan/search.h"

enum {
    NO_OP = -1,
    SEVERAL_OPS = -2
};

static int only_op(const tsr_layout *layout)
{
    int op = NO_OP;
    for (const tsr_placement *p = layout->placements;
         p < layout->placements + layout->mesh->axis_count; p++)
        if (p->kind == TSR_PARTIAL)
            op = op == NO_OP || op == (int)p->op ? (int)p->op : SEVERAL_OPS;
    return op;
}

static bool terms_are_interchangeable(const tsri_search *search, const tsri_hop *plain, int op)
{
    const tsr_move *move = search->move;
    int source_op = only_op(move->from);
    int term = tsri_term_dim(&plain->from);
    /* An average has no identity, so the number of terms cannot change. */
    if (op < 0 || (op == TSR_AVG && plain->from.shape[term] != plain->to.shape[term]))
        return false;
    return source_op == NO_OP ||
           (source_op == op && move->dtype == move->to_dtype && tsri_search_may_regroup(search));
}

/* The cell of `target` at the rank that has `position` in `carriers`; -1 if it has none. */
static int target_cell_at(const tsri_tiling *carriers, int position, const tsri_tiling *target)
{
    int there = tsr_mesh_position(target->mesh, tsri_mesh_rank(carriers->mesh, position));
    return there < 0 ? -1 : tsri_tiling_cell_id(target, there);
}

/* Whether a position's values lie within its rank's target, in the same cell as its replicas'. */
static bool has_room(const tsri_tiling *carriers, int position, const tsri_tiling *target,
                     tsri_arena *arena)
{
    tsri_region values;
    tsri_tiling_cell(carriers, position, arena, &values);
    if (!tsri_region_volume(&values))
        return true;
    int cell = target_cell_at(carriers, position, target);
    if (cell < 0 ||
        cell != target_cell_at(carriers, tsri_tiling_cell_id(carriers, position), target))
        return false;
    tsri_region room;
    tsri_tiling_cell(target, cell, arena, &room);
    values.ndim = carriers->ndim;
    return tsri_region_overlap(&values, &room) == tsri_region_volume(&values);
}

static bool all_have_room(const tsri_tiling *carriers, const tsri_tiling *target, tsri_arena *arena)
{
    bool fits = true;
    for (int position = 0; fits && position < carriers->mesh->size; position++) {
        tsri_arena_mark mark = arena->top;
        fits = has_room(carriers, position, target, arena);
        tsri_arena_rewind(arena, mark);
    }
    return fits;
}

void tsri_offer_terms_in_place(tsri_search *search, const tsri_hop *plain)
{
    int op = only_op(search->move->to);
    if (!terms_are_interchangeable(search, plain, op) || tsri_tiling_repeats(&plain->to))
        return;

    /* Replicas of the target must be replicas of the source. If it has none, the first replica of
     * the source carries each term. */
    tsri_tiling carriers = plain->from;
    tsri_tiling_drop_repeats(&carriers);
    int copies = tsri_tiling_replica_count(&plain->to);
    tsri_strides spare = {0};
    if (copies == 1)
        tsri_axes_on(&carriers, TSRI_REPLICATED, &spare);
    for (int i = 0; i < spare.count; i++)
        tsri_tiling_assign(&carriers, spare.stride[i], tsri_kept_dim(&carriers));
    if (tsri_tiling_replica_count(&carriers) != copies ||
        !all_have_room(&carriers, &plain->to, &search->arena))
        return;

    tsri_search_push(search, plain)->to = carriers;
    search->trial.whole.kind = TSR_STEP_EXCHANGE;
    search->trial.fills = (tsri_fills){op != TSR_AVG, {{carriers.axis_count, (tsr_op)op}}};
    tsri_search_offer(search, 1);
}
