/* What Partial axes mean for a move: which terms are reduced, which move as they are, and which
 * coordinate of a Partial target carries each value. */
#include "base/dtype.h"
#include "plan/search.h"

/* A Partial target can hold one value as different sets of terms. The *partial mode* chooses one.
 * By default, terms are kept where possible, and values are carried where the source has them. */
enum {
    SPREADS = 1,       /* Carriers are cut evenly, in place of following the source. */
    KEEPS_NONE = 2,    /* Every term is reduced. */
    KEEPS_FACTORS = 4, /* Axes of unequal sizes keep their common factor. */
    TERMS_IN_PLACE = 8,
    ON_ZERO = 16 /* Coordinate 0 carries every value. */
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
    return (a == b || linear) && tsri_search_may_regroup(search);
}

/* Whether reducing some of the terms rounds to fewer bits than the reduction works in. */
static bool rounds_early(const tsr_move *move)
{
    return tsri_dtype_accumulator(move->dtype) != move->dtype;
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
    if (factored && !tsri_search_may_regroup(search))
        return false;
    for (int origin = 0; origin < move->from->mesh->axis_count; origin++)
        if ((origin >= from->origin || (rounds_early(move) && search->opts.reproducible)) &&
            reduced_terms(move, &goal->from, kept, origin) &&
            !commute(search, op, move->from->placements[origin].op))
            return false;
    for (const tsri_axis *a = goal->to.axes; a < goal->to.axes + goal->to.axis_count; a++)
        if (a->dim == tsri_term_dim(&goal->to) && !listed(&kept->to, a->stride) &&
            a->origin > to->origin && op_of(move->to, a) != op && op_of(move->to, a) != TSR_AVG)
            return false;
    return true;
}

static kept_axes term_axes(const tsri_hop *goal)
{
    kept_axes all = {0};
    tsri_axes_on(&goal->from, tsri_term_dim(&goal->from), &all.from);
    tsri_axes_on(&goal->to, tsri_term_dim(&goal->to), &all.to);
    return all;
}

/* Drops the pairs that cannot stay unreduced. */
static kept_axes keepable(const tsri_search *search, const tsri_hop *goal, kept_axes kept)
{
    if (search->move->dtype != search->move->to_dtype) /* The cast follows the reduction. */
        return (kept_axes){0};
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

/* The Partial axes that aligned meshes share, or else all of them in turn. */
static kept_axes pair_axes(const tsri_hop *goal)
{
    kept_axes all = term_axes(goal);
    kept_axes shared = {0};
    if (all.to.count && tsri_aligned(&goal->from, &goal->to))
        for (int i = 0; i < all.from.count; i++)
            if (listed(&all.to, all.from.stride[i]))
                shared.from.stride[shared.from.count++] = all.from.stride[i];
    shared.to = shared.from;
    return !shared.from.count && all.from.count == all.to.count ? all : shared;
}

/* Pairs the Partial axes in turn, factoring out the size that each pair has in common. Gives no
 * pairs if that changes no axis. */
static kept_axes pair_factors(tsri_hop *goal)
{
    kept_axes all = term_axes(goal);
    int axes_before = goal->from.axis_count + goal->to.axis_count;
    for (int i = 0; all.from.count == all.to.count && i < all.from.count; i++) {
        int common = (int)tsri_gcd(tsri_tiling_axis(&goal->from, all.from.stride[i])->cut.parts,
                                   tsri_tiling_axis(&goal->to, all.to.stride[i])->cut.parts);
        tsri_tiling_factor(&goal->from, all.from.stride[i], common);
        tsri_tiling_factor(&goal->to, all.to.stride[i], common);
    }
    return goal->from.axis_count + goal->to.axis_count > axes_before ? all : (kept_axes){0};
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
static void carry_in_place(tsri_hop *goal, tsri_strides axes, unsigned uncut)
{
    bool aligned = tsri_aligned(&goal->from, &goal->to);
    if (aligned)
        tsri_refine_like(&goal->to, &axes, &goal->from, uncut);
    for (int i = 0; i < axes.count; i++) {
        if (aligned && tsri_tiling_axis(&goal->from, axes.stride[i])->dim != TSRI_REPLICATED)
            tsri_refine_evenly(&goal->to, axes.stride[i], NULL, uncut);
        else
            tsri_tiling_assign(&goal->to, axes.stride[i], tsri_kept_dim(&goal->to));
    }
}

static void carry_on_zero(tsri_hop *goal, const tsri_strides *axes)
{
    for (int i = 0; i < axes->count; i++)
        tsri_tiling_assign(&goal->to, axes->stride[i], tsri_kept_dim(&goal->to));
}

/* Gives the target's remaining Partial axes their carriers. An average holds copies; a position
 * of any other reduction holds the identity of the lowest axis on which it is not the carrier. */
static void choose_carriers(tsri_search *search, tsri_hop *goal, unsigned partial_mode)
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
    /* All copies of an element must have the same carrier. */
    unsigned uncut = tsri_tiling_overlapping_dims(&goal->to);
    for (int k = 0; k < fills->count; k++) {
        if (partial_mode & ON_ZERO)
            carry_on_zero(goal, &levels[k]);
        else if (partial_mode & SPREADS)
            tsri_refine_towards(&goal->to, levels[k], &goal->from, uncut);
        else
            carry_in_place(goal, levels[k], uncut);
        waiting -= levels[k].count;
        fills->levels[k].axis_count = goal->to.axis_count - waiting;
    }
}

/* Returns whether the mode keeps any terms. */
static bool search_partial_mode(tsri_search *search, const tsri_hop *plain, unsigned partial_mode)
{
    search->trial.partial_mode = partial_mode;
    if (partial_mode == TERMS_IN_PLACE) {
        tsri_offer_terms_in_place(search, plain);
        return true;
    }
    tsri_hop goal = *plain;
    kept_axes kept = {0};
    if (!(partial_mode & KEEPS_NONE))
        kept = keepable(search, &goal,
                        partial_mode & KEEPS_FACTORS ? pair_factors(&goal) : pair_axes(&goal));
    if (partial_mode & KEEPS_FACTORS && !kept.from.count)
        return false;
    keep(&goal, search->move, &kept);
    choose_carriers(search, &goal, partial_mode);
    tsri_search_goal(search, &goal);
    return kept.from.count > 0;
}

/* Tries both ways of choosing carriers. */
static bool search_carriers(tsri_search *search, const tsri_hop *plain, unsigned keeping)
{
    search->trial.fills.count = 0;
    bool keeps = search_partial_mode(search, plain, keeping);
    if (search->trial.fills.count)
        search_partial_mode(search, plain, keeping | SPREADS);
    return keeps;
}

static void search_holdings(tsri_search *search, const tsri_hop *plain)
{
    bool keeps = search_carriers(search, plain, 0);
    bool named = search->best.whole.kind != TSR_STEP_EXCHANGE;
    if (keeps && (!named || search->best.fills.count))
        search_carriers(search, plain, KEEPS_NONE);
    if (!named && !rounds_early(search->move) && plain->to.shape[tsri_term_dim(&plain->to)] > 1)
        search_carriers(search, plain, KEEPS_FACTORS);
    search_partial_mode(search, plain, TERMS_IN_PLACE);
}

/* The partial mode that is best with no topology and no cap. Leaves the search unchanged. */
static unsigned default_partial_mode(tsri_search *search, tsri_hop plain)
{
    tsri_route_opts given = search->opts;
    search->opts.topology = plain.topology = NULL;
    search->opts.scratch_budget = UINT64_MAX;
    search_holdings(search, &plain);
    search->opts = given;
    search->best.hop_count = 0;
    search->best_is_scored = false;
    return search->best.partial_mode;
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

    bool into_partial = plain.to.shape[tsri_term_dim(&plain.to)] > 1;
    if (into_partial && search->opts.partial_on_zero)
        search_partial_mode(search, &plain, ON_ZERO);
    else if (into_partial && search->opts.reproducible)
        search_partial_mode(search, &plain, default_partial_mode(search, plain));
    else
        search_holdings(search, &plain);
}
