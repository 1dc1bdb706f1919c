#include "plan/pattern.h"

#include "plan/refine.h"

/* What an axis does in one tiling, as a bit; none if it cuts alike in both. */
enum {
    CUTS = 1,
    HOLDS_TERMS = 2,
    REPLICATES = 4,
    IRREGULAR = 8
};

typedef struct roles {
    unsigned of_axis[TSRI_TILING_AXES];
    unsigned cut_dims;
} roles;

static roles roles_of(const tsri_tiling *tiling, const bool *unchanged)
{
    roles out = {0};
    for (int i = 0; i < tiling->axis_count; i++) {
        const tsri_axis *axis = &tiling->axes[i];
        if (unchanged[i])
            continue;
        if (axis->dim == TSRI_REPLICATED) {
            out.of_axis[i] = REPLICATES;
        } else if (axis->dim == tsri_term_dim(tiling)) {
            out.of_axis[i] = HOLDS_TERMS;
        } else if (axis->dim == tsri_kept_dim(tiling) || tsri_cut_repeats(&axis->cut) ||
                   (tiling->ranges && i == 0)) {
            out.of_axis[i] = IRREGULAR;
        } else {
            out.of_axis[i] = CUTS;
            out.cut_dims |= 1U << axis->dim;
        }
    }
    return out;
}

/* Marks the cuts with which both tilings begin each dimension. */
static void mark_common_cuts(const tsri_tiling *from, const tsri_tiling *to, bool *in_from,
                             bool *in_to)
{
    for (int dim = 0; dim <= tsri_kept_dim(from); dim++) {
        /* Of every cell so far; -1 if they may differ. */
        int64_t length = from->ranges && dim < from->ndim ? -1 : from->shape[dim];
        for (int i = 0, j = 0;; i++, j++) {
            while (i < from->axis_count && from->axes[i].dim != dim)
                i++;
            while (j < to->axis_count && to->axes[j].dim != dim)
                j++;
            if (i == from->axis_count || j == to->axis_count)
                break;
            const tsri_cut *a = &from->axes[i].cut;
            const tsri_cut *b = &to->axes[j].cut;
            bool even = length >= 0 && !a->fused && !b->fused && length % a->parts == 0;
            if (from->axes[i].stride != to->axes[j].stride || !(even || tsri_cut_equal(a, b)))
                break;
            in_from[i] = in_to[j] = true;
            length = even ? length / a->parts : -1;
        }
    }
}

static tsr_step_kind kind_of_change(unsigned before, unsigned after)
{
    if (before == CUTS && after == REPLICATES)
        return TSR_STEP_ALL_GATHER;
    if (before == CUTS && after == CUTS)
        return TSR_STEP_ALL_TO_ALL;
    if (before == HOLDS_TERMS && after == CUTS)
        return TSR_STEP_REDUCE_SCATTER;
    if (before == HOLDS_TERMS && after == REPLICATES)
        return TSR_STEP_ALL_REDUCE;
    return TSR_STEP_EXCHANGE;
}

tsri_pattern tsri_pattern_of(const tsri_tiling *from, const tsri_tiling *to)
{
    tsri_pattern pattern = {.kind = TSR_STEP_EXCHANGE};
    bool aligned = tsri_aligned(from, to);
    bool unchanged_from[TSRI_TILING_AXES] = {0};
    bool unchanged_to[TSRI_TILING_AXES] = {0};
    if (aligned)
        mark_common_cuts(from, to, unchanged_from, unchanged_to);
    else if (from->mesh->size != to->mesh->size || from->mesh->set_hash != to->mesh->set_hash)
        return pattern;
    roles before = roles_of(from, unchanged_from);
    roles after = roles_of(to, unchanged_to);

    /* If the meshes share only their ranks, every axis must change in the same way. */
    unsigned all_before = 0;
    unsigned all_after = 0;
    for (int i = 0; i < from->axis_count; i++) {
        for (int j = 0; j < to->axis_count; j++) {
            if (aligned && to->axes[j].stride != from->axes[i].stride)
                continue;
            if (aligned && before.of_axis[i] == REPLICATES && after.of_axis[j] != IRREGULAR) {
                pattern.sliced |= after.of_axis[j] == CUTS;
                before.of_axis[i] = 0;
            } else {
                all_after |= after.of_axis[j];
            }
        }
        if (before.of_axis[i]) {
            all_before |= before.of_axis[i];
            pattern.group.stride[pattern.group.count] = from->axes[i].stride;
            pattern.group.size[pattern.group.count++] = from->axes[i].cut.parts;
        }
    }
    if (!(before.cut_dims & after.cut_dims))
        pattern.kind = kind_of_change(all_before, all_after);
    return pattern;
}

int tsri_axis_set_size(const tsri_axis_set *set)
{
    int size = 1;
    for (int i = 0; i < set->count; i++)
        size *= set->size[i];
    return size;
}

int tsri_axis_set_member(const tsri_axis_set *set, int position, int index)
{
    for (int i = set->count - 1; i >= 0; i--) {
        position +=
            (index % set->size[i] - position / set->stride[i] % set->size[i]) * set->stride[i];
        index /= set->size[i];
    }
    return position;
}
