#include "plan/search.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"

/* An all-reduce this small is bound by latency, and takes one hop in place of two. */
enum {
    ONE_HOP_BYTES = 16 << 10,
    ONE_HOP_RANKS = 8
};

tsri_hop *tsri_search_push(tsri_search *search, const tsri_hop *hop)
{
    tsri_hop *copy = &search->trial.hops[search->trial.hop_count++];
    memcpy(copy, hop, offsetof(tsri_hop, pattern));
    copy->continues = false;
    return copy;
}

static void consider(tsri_search *search)
{
    tsri_chain *trial = &search->trial;
    if (search->arena.failed || !tsri_chain_fit_scratch(search, trial))
        return;
    if (search->best.hop_count) {
        if (!search->best_is_scored)
            search->best_score = tsri_chain_score(search, &search->best, INFINITY);
        search->best_is_scored = true;
        double value = tsri_chain_score(search, trial, search->best_score);
        if (value >= search->best_score)
            return;
        search->best_score = value;
    }
    memcpy(&search->best, trial,
           offsetof(tsri_chain, hops) + (size_t)trial->hop_count * sizeof(tsri_hop));
}

void tsri_search_offer(tsri_search *search, int hop_count)
{
    consider(search);
    search->trial.hop_count -= hop_count;
}

bool tsri_search_may_regroup(const tsri_search *search)
{
    return !search->opts.reproducible || !tsri_dtype_is_inexact(search->move->dtype);
}

void tsri_search_free_replicas(const tsri_search *search, const tsri_tiling *tiling,
                               tsri_strides *list)
{
    const tsri_pattern *whole = &search->trial.whole;
    bool confined =
        whole->kind != TSR_STEP_EXCHANGE && tsri_axis_set_size(&whole->group) < tiling->mesh->size;
    for (const tsri_axis *axis = tiling->axes; axis < tiling->axes + tiling->axis_count; axis++) {
        bool usable = !confined;
        for (int i = 0; i < whole->group.count; i++)
            usable |= axis->stride >= whole->group.stride[i] &&
                      axis->stride < whole->group.stride[i] * whole->group.size[i];
        if (usable && axis->dim == TSRI_REPLICATED)
            list->stride[list->count++] = axis->stride;
    }
}

void tsri_search_offer_owners(tsri_search *search, const tsri_hop *goal, const tsri_tiling *owners,
                              tsri_store store)
{
    tsri_hop *reduce = tsri_search_push(search, goal);
    reduce->to = *owners;
    reduce->to_store = store;
    if (store != TSRI_TARGET && tsr_dtype_size(goal->result_dtype) < tsr_dtype_size(goal->to_dtype))
        reduce->to_dtype = goal->result_dtype;

    tsri_hop *copy = tsri_search_push(search, goal);
    copy->from = *owners;
    copy->from_store = store;
    copy->from_dtype = copy->result_dtype = reduce->to_dtype;
    copy->reduction.level_count = 0;
    copy->from.shape[tsri_term_dim(owners)] = copy->to.shape[tsri_term_dim(owners)] = 1;
    tsri_align(&reduce->from, &reduce->to);
    if (!search->trial.fills.count) /* Fills count the axes of the last hop. */
        tsri_align(&copy->from, &copy->to);
    tsri_search_offer(search, 2);
}

static void offer_direct(tsri_search *search, const tsri_hop *goal)
{
    tsri_search_push(search, goal);
    tsri_search_offer(search, 1);
}

static bool all_reduce_in_one_hop(tsri_search *search, const tsri_hop *goal)
{
    uint64_t ranks = (uint64_t)tsri_axis_set_size(&search->trial.whole.group);
    uint64_t size = tsr_dtype_size(goal->from_dtype);
    if (goal->topology || ranks > ONE_HOP_RANKS)
        return false;
    return (ranks == 2 && size <= tsr_dtype_size(goal->to_dtype)) ||
           tsri_largest_cell(&goal->to, &search->arena) <= ONE_HOP_BYTES / ((ranks - 1) * size);
}

void tsri_search_goal(tsri_search *search, const tsri_hop *goal)
{
    tsri_pattern *whole = &search->trial.whole;
    bool first = search->trial.hop_count == 0;
    if (first) {
        *whole = tsri_pattern_of(&goal->from, &goal->to);
        if (whole->sliced)
            whole->kind = TSR_STEP_EXCHANGE;
    }
    if (goal->from.shape[tsri_term_dim(&goal->from)] == 1 ||
        (whole->kind == TSR_STEP_ALL_REDUCE && all_reduce_in_one_hop(search, goal))) {
        offer_direct(search, goal);
        return;
    }
    if (whole->kind != TSR_STEP_REDUCE_SCATTER) {
        tsri_offer_reduce_at_target(search, goal);
        /* Only a widening cast makes an all-reduce through scratch cheaper than one in place. */
        if (whole->kind != TSR_STEP_ALL_REDUCE ||
            tsr_dtype_size(goal->result_dtype) < tsr_dtype_size(goal->to_dtype))
            tsri_offer_reduce_at_source(search, goal);
    }
    if (whole->kind != TSR_STEP_ALL_REDUCE || goal->topology)
        offer_direct(search, goal);
    if (goal->topology && first)
        tsri_offer_reduce_in_nodes(search, goal);
}
