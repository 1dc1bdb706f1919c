/* Terms that share a node are reduced there first, so that one term a node crosses the network.
 * The sums stay in the accumulator type: narrow floats are still rounded only once. */
#include "base/dtype.h"
#include "plan/search.h"

static bool has_one_op(const tsri_hop *goal)
{
    for (int i = 1; i < goal->reduction.level_count; i++)
        if (goal->reduction.levels[i].op != goal->reduction.levels[0].op)
            return false;
    return true;
}

/* The largest factor of an axis that stays on a node, judged by the axis's first line. */
static int factor_within_node(const tsri_hop *goal, const tsri_axis *axis)
{
    const int *node_of = goal->topology->node_of;
    const tsr_mesh *mesh = goal->from.mesh;
    int run = 1;
    while (run < axis->cut.parts &&
           node_of[tsri_mesh_rank(mesh, run * axis->stride)] == node_of[tsri_mesh_rank(mesh, 0)])
        run++;
    while (axis->cut.parts % run != 0)
        run--;
    /* A node's average is exact only if it divides by a power of two. */
    return goal->reduction.levels[0].op == TSR_AVG ? run & -run : run;
}

static tsri_reduction one_level(tsr_op op, int64_t count)
{
    return (tsri_reduction){.level_count = 1, .levels = {{op, (int)count}}};
}

/* Makes the listed axes keep their terms, which leaves `inside` terms to reduce. */
static void keep_other_terms(tsri_tiling *tiling, const tsri_strides *others, int64_t inside)
{
    int term = tsri_term_dim(tiling);
    int kept = tsri_kept_dim(tiling);
    for (int i = 0; i < others->count; i++)
        tiling->shape[kept] *= tsri_tiling_assign(tiling, others->stride[i], kept)->cut.parts;
    tiling->shape[term] = inside;
}

void tsri_offer_reduce_in_nodes(tsri_search *search, const tsri_hop *goal)
{
    int term = tsri_term_dim(&goal->from);
    if (!has_one_op(goal) || !tsri_search_may_regroup(search) || goal->from.ndim == 0)
        return;
    tsri_hop rest = *goal;
    tsri_strides terms = {0};
    tsri_strides inner = {0};
    int64_t inside = 1;
    tsri_axes_on(&goal->from, term, &terms);
    for (int i = 0; i < terms.count; i++) {
        int factor = factor_within_node(goal, tsri_tiling_axis(&goal->from, terms.stride[i]));
        tsri_tiling_factor(&rest.from, terms.stride[i], factor);
        if (factor > 1)
            inner.stride[inner.count++] = terms.stride[i];
        inside *= factor;
    }
    int64_t outside = goal->from.shape[term] / inside;
    if (inside == 1 || outside == 1)
        return;

    tsri_hop *first = tsri_search_push(search, &rest);
    tsri_search_free_replicas(search, &rest.from, &inner);
    tsri_refine_towards(&rest.from, inner, &goal->to, 0);
    tsri_strides outer = {0};
    tsri_axes_on(&rest.from, term, &outer);
    tsr_op op = goal->reduction.levels[0].op;

    first->to = rest.from;
    keep_other_terms(&first->from, &outer, inside);
    keep_other_terms(&first->to, &outer, inside);
    first->to_store = rest.from_store = TSRI_NODE_SUMS;
    first->result_dtype = first->to_dtype = rest.from_dtype =
        tsri_dtype_accumulator(goal->from_dtype);
    first->reduction = one_level(op, inside);

    rest.from.shape[term] = rest.to.shape[term] = outside;
    rest.reduction = one_level(op, outside);
    tsri_search_goal(search, &rest);
    search->trial.hop_count--;
}
