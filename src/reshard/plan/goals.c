/* What Partial axes mean for a move: which terms are reduced, which move as they are, and which
 * coordinate of a Partial target carries each value. */
#include "base/dtype.h"
#include "reshard/plan/search.h"

/* The *holdings*: ways in which a Partial target can hold one value, each with terms of its own.
 * By default terms are kept where they can be, and values are carried where the source has them. */
enum {
    SPREADS = 1,
    KEEPS_NONE = 2,
    TERMS_IN_PLACE = 4
};

/* Partial axes of the source and of the target that correspond, outermost first. */
typedef struct kept_axes {
    tsri_strides from;
    tsri_strides to;
} kept_axes;

static tsr_op op_of(const tsr_layout *layout, const tsri_axis *axis)
{
    return layout->placements[axis->origin].op;
}

static bool listed(const tsri_strides *list, int stride)
{
    for (int i = 0; i < list->count; i++)
        if (list->stride[i] == stride)
            return true;
    return false;
}

/* How many terms each mesh axis of the source reduces; 0 if it does nothing. */
static int reduced_terms(const tsr_move *move, const tsri_tiling *from, const kept_axes *kept,
                         int origin)
{
    const tsr_placement *placement = &move->from->placements[origin];
    if (placement->kind != TSR_PARTIAL)
        return 0;
    int terms = 1;
    for (const tsri_axis *axis = from->axes; axis < from->axes + from->axis_count; axis++)
        if (axis->origin == origin && !listed(&kept->from, axis->stride))
            terms *= axis->cut.parts;
    /* Any or all of a lone term still turns it into 0 or 1. */
    bool normalises = move->from->mesh->shape[origin] == 1 && move->dtype != TSR_BOOL &&
                      (placement->op == TSR_ANY || placement->op == TSR_ALL);
    return terms > 1 || normalises ? terms : 0;
}

static bool commute(const tsri_search *search, tsr_op a, tsr_op b)
{
    bool linear = (a == TSR_SUM || a == TSR_AVG) && (b == TSR_SUM || b == TSR_AVG);
    return (a == b || linear) &&
           !(search->opts.reproducible && tsri_dtype_is_inexact(search->move->dtype));
}

/* Whether pair `i` can stay unreduced while the other source axes are reduced now and the other
 * target axes are filled with identities. */
static bool keeps_value(const tsri_search *search, const tsri_hop *goal, const kept_axes *kept,
                        int i)
{
    const tsr_move *move = search->move;
    const tsri_axis *from = tsri_tiling_axis(&goal->from, kept->from.stride[i]);
    const tsri_axis *to = tsri_tiling_axis(&goal->to, kept->to.stride[i]);
    tsr_op op = op_of(move->from, from);
    if (op != op_of(move->to, to) || from->cut.parts != to->cut.parts)
        return false;
    bool factored = from->cut.parts != move->from->mesh->shape[from->origin] ||
                    to->cut.parts != move->to->mesh->shape[to->origin];
    if (factored && !commute(search, op, op))
        return false;
    bool rounds_early = tsri_dtype_accumulator(move->dtype) != move->dtype;
    for (int origin = 0; origin < move->from->mesh->axis_count; origin++)
        if ((origin >= from->origin || (rounds_early && search->opts.reproducible)) &&
            reduced_terms(move, &goal->from, kept, origin) &&
            !commute(search, op, move->from->placements[origin].op))
            return false;
    for (const tsri_axis *a = goal->to.axes; a < goal->to.axes + goal->to.axis_count; a++)
        if (a->dim == tsri_term_dim(&goal->to) && !listed(&kept->to, a->stride) &&
            a->origin > to->origin && op_of(move->to, a) != op && op_of(move->to, a) != TSR_AVG)
            return false;
    return true;
}

static kept_axes find_kept_axes(const tsri_search *search, const tsri_hop *goal)
{
    kept_axes kept = {0};
    if (search->move->dtype != search->move->to_dtype) /* The cast follows the reduction. */
        return kept;
    kept_axes all = {0};
    tsri_axes_on(&goal->from, tsri_term_dim(&goal->from), &all.from);
    tsri_axes_on(&goal->to, tsri_term_dim(&goal->to), &all.to);
    if (all.to.count && tsri_aligned(&goal->from, &goal->to))
        for (int i = 0; i < all.from.count; i++)
            if (listed(&all.to, all.from.stride[i]))
                kept.from.stride[kept.from.count++] = all.from.stride[i];
    kept.to = kept.from;
    if (!kept.from.count && all.from.count == all.to.count)
        kept = all;

    for (int i = 0; i < kept.from.count;) {
        if (keeps_value(search, goal, &kept, i++))
            continue;
        for (; i < kept.from.count; i++) {
            kept.from.stride[i - 1] = kept.from.stride[i];
            kept.to.stride[i - 1] = kept.to.stride[i];
        }
        kept.to.count = --kept.from.count;
        i = 0; /* That axis is now reduced, which may rule out others. */
    }
    return kept;
}

static void keep(tsri_hop *goal, const tsr_move *move, const kept_axes *kept)
{
    int kept_dim = tsri_kept_dim(&goal->from);
    int64_t terms = 1;
    goal->reduction.level_count = 0;
    for (int origin = 0; origin < move->from->mesh->axis_count; origin++) {
        int count = reduced_terms(move, &goal->from, kept, origin);
        if (!count)
            continue;
        goal->reduction.levels[goal->reduction.level_count].op = move->from->placements[origin].op;
        goal->reduction.levels[goal->reduction.level_count++].count = count;
        terms *= count;
    }
    for (int i = 0; i < kept->from.count; i++) {
        tsri_tiling_assign(&goal->from, kept->from.stride[i], kept_dim);
        goal->from.shape[kept_dim] *=
            tsri_tiling_assign(&goal->to, kept->to.stride[i], kept_dim)->cut.parts;
    }
    goal->to.shape[kept_dim] = goal->from.shape[kept_dim];
    goal->from.shape[kept_dim + 1] = goal->to.shape[kept_dim + 1] = terms;
    if (tsri_hop_reduces(goal)) /* Every term of a cell must then come in the same pieces. */
        tsri_tiling_drop_repeats(&goal->from);
}

/* Cuts with axes of one reduction, so that values are carried where the source has them. */
static void carry_in_place(tsri_hop *goal, tsri_strides axes)
{
    bool aligned = tsri_aligned(&goal->from, &goal->to);
    if (aligned)
        tsri_refine_like(&goal->to, &axes, &goal->from);
    for (int i = 0; i < axes.count; i++) {
        if (aligned && tsri_tiling_axis(&goal->from, axes.stride[i])->dim != TSRI_REPLICATED)
            tsri_refine_evenly(&goal->to, axes.stride[i], NULL);
        else
            tsri_tiling_assign(&goal->to, axes.stride[i], tsri_kept_dim(&goal->to));
    }
}

/* Gives the target's remaining Partial axes their carriers. An average holds copies; a position
 * of any other reduction holds the identity of the lowest axis on which it is not the carrier. */
static void choose_carriers(tsri_search *search, tsri_hop *goal, bool spread)
{
    const tsr_layout *layout = search->move->to;
    tsri_fills *fills = &search->trial.fills;
    tsri_strides terms = {0};
    tsri_axes_on(&goal->to, tsri_term_dim(&goal->to), &terms);
    tsri_strides levels[TSR_MAX_AXES] = {0};
    int waiting = 0; /* Axes that are still to move to the end of the tiling. */
    fills->count = 0;
    for (int i = terms.count - 1; i >= 0; i--) {
        tsr_op op = op_of(layout, tsri_tiling_axis(&goal->to, terms.stride[i]));
        if (op == TSR_AVG) {
            tsri_tiling_assign(&goal->to, terms.stride[i], TSRI_REPLICATED);
            continue;
        }
        if (!fills->count || fills->levels[fills->count - 1].op != op)
            fills->levels[fills->count++].op = op;
        tsri_strides *level = &levels[fills->count - 1];
        for (int j = level->count++; j > 0; j--)
            level->stride[j] = level->stride[j - 1];
        level->stride[0] = terms.stride[i];
        waiting++;
    }
    for (int k = 0; k < fills->count; k++) {
        if (spread)
            tsri_refine_towards(&goal->to, levels[k], &goal->from);
        else
            carry_in_place(goal, levels[k]);
        waiting -= levels[k].count;
        fills->levels[k].axis_count = goal->to.axis_count - waiting;
    }
}

/* The one reduction of all the Partial axes; TSRI_OP_END if there are several, -1 if none. */
static int only_op(const tsr_layout *layout)
{
    int op = -1;
    for (const tsr_placement *p = layout->placements;
         p < layout->placements + layout->mesh->axis_count; p++)
        if (p->kind == TSR_PARTIAL)
            op = op < 0 || op == (int)p->op ? (int)p->op : TSRI_OP_END;
    return op;
}

/* A target that is nothing but terms of one reduction takes the source's cells where they lie,
 * whatever the two meshes. */
static void offer_terms_in_place(tsri_search *search, const tsri_hop *plain)
{
    const tsr_move *move = search->move;
    int op = only_op(move->to);
    int source_op = only_op(move->from);
    if (op < 0 || op == TSRI_OP_END || op == TSR_AVG ||
        plain->to.shape[tsri_term_dim(&plain->to)] != move->to->mesh->size)
        return;
    if (source_op >= 0 && (source_op != op || move->dtype != move->to_dtype ||
                           !commute(search, (tsr_op)op, (tsr_op)op)))
        return;
    if (!tsri_mesh_within(move->from->mesh, move->to->mesh))
        return;
    tsri_hop *hop = tsri_search_push(search, plain);
    hop->to = hop->from;
    tsri_tiling_drop_repeats(&hop->to);
    tsri_strides replicas = {0};
    tsri_axes_on(&hop->to, TSRI_REPLICATED, &replicas);
    for (int i = 0; i < replicas.count; i++)
        tsri_tiling_assign(&hop->to, replicas.stride[i], tsri_kept_dim(&hop->to));
    search->trial.whole.kind = TSR_STEP_EXCHANGE;
    search->trial.fills = (tsri_fills){1, {{hop->to.axis_count, (tsr_op)op}}};
    tsri_search_offer(search, 1);
}

static void search_holding(tsri_search *search, const tsri_hop *plain, const kept_axes *kept,
                           unsigned holding)
{
    search->trial.holding = holding;
    if (holding == TERMS_IN_PLACE) {
        offer_terms_in_place(search, plain);
        return;
    }
    tsri_hop goal = *plain;
    keep(&goal, search->move, holding & KEEPS_NONE ? &(kept_axes){0} : kept);
    choose_carriers(search, &goal, holding & SPREADS);
    tsri_search_goal(search, &goal);
}

static void search_holdings(tsri_search *search, const tsri_hop *plain, const kept_axes *kept)
{
    for (unsigned holding = 0; holding <= KEEPS_NONE; holding += KEEPS_NONE) {
        search_holding(search, plain, kept, holding);
        if (search->trial.fills.count)
            search_holding(search, plain, kept, holding | SPREADS);
        bool is_one_collective =
            search->best.whole.kind != TSR_STEP_EXCHANGE && !search->best.fills.count;
        if (!kept->from.count || is_one_collective)
            break;
    }
    search_holding(search, plain, kept, TERMS_IN_PLACE);
}

/* The holding that is best with no topology and no cap. Leaves the search as it found it. */
static unsigned neutral_holding(tsri_search *search, tsri_hop plain, const kept_axes *kept)
{
    tsri_route_opts given = search->opts;
    search->opts.topology = plain.topology = NULL;
    search->opts.scratch_budget = UINT64_MAX;
    search_holdings(search, &plain, kept);
    search->opts = given;
    search->best.hop_count = 0;
    search->best_is_scored = false;
    return search->best.holding;
}

void tsri_search_move(tsri_search *search)
{
    const tsr_move *move = search->move;
    tsri_hop plain = {.from_store = TSRI_SOURCE,
                      .to_store = TSRI_TARGET,
                      .from_dtype = move->dtype,
                      .result_dtype = move->dtype,
                      .to_dtype = move->to_dtype,
                      .topology = search->opts.topology};
    tsri_tiling_of_layout(move->from, &plain.from);
    tsri_tiling_of_layout(move->to, &plain.to);
    tsri_align(&plain.from, &plain.to);

    kept_axes kept = find_kept_axes(search, &plain);
    if (search->opts.reproducible && plain.to.shape[tsri_term_dim(&plain.to)] > 1)
        search_holding(search, &plain, &kept, neutral_holding(search, plain, &kept));
    else
        search_holdings(search, &plain, &kept);
}
