#include "plan/refine.h"

#include <string.h>

enum {
    LONG_ROW = 64,    /* Elements. */
    NEARLY_EVEN = 16, /* With this many indices in a part, one more hardly matters. */
};

static bool same_axes(const tsri_tiling *a, const tsri_tiling *b)
{
    for (int i = 0; i < a->axis_count; i++) {
        const tsri_axis *twin = tsri_tiling_axis(b, a->axes[i].stride);
        if (!twin || twin->cut.parts != a->axes[i].cut.parts)
            return false;
    }
    return true;
}

bool tsri_aligned(const tsri_tiling *a, const tsri_tiling *b)
{
    return tsri_mesh_same_order(a->mesh, b->mesh) && same_axes(a, b);
}

/* Gives `tiling` an axis at each stride of `other`. */
static bool factor_like(tsri_tiling *tiling, const tsri_tiling *other)
{
    for (int i = 0; i < other->axis_count; i++) {
        int stride = other->axes[i].stride;
        for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++) {
            if (stride <= a->stride || stride >= a->stride * a->cut.parts)
                continue;
            if (stride % a->stride || !tsri_tiling_factor(tiling, a->stride, stride / a->stride))
                return false;
            break;
        }
    }
    return true;
}

void tsri_align(tsri_tiling *a, tsri_tiling *b)
{
    if (!tsri_mesh_same_order(a->mesh, b->mesh) || same_axes(a, b))
        return;
    tsri_tiling new_a = *a;
    tsri_tiling new_b = *b;
    if (factor_like(&new_a, b) && factor_like(&new_b, a)) {
        *a = new_a;
        *b = new_b;
    }
}

void tsri_axes_on(const tsri_tiling *tiling, int dim, tsri_strides *list)
{
    for (int i = 0; i < tiling->axis_count; i++)
        if (tiling->axes[i].dim == dim)
            list->stride[list->count++] = tiling->axes[i].stride;
}

int64_t tsri_refinement_ratio(const tsri_tiling *tiling, int dim, const tsri_tiling *guide)
{
    int64_t ratio = 1;
    for (int i = 0; i < guide->axis_count; i++)
        if (guide->axes[i].dim == dim)
            ratio *= guide->axes[i].cut.parts;
    for (int i = 0; i < tiling->axis_count; i++)
        if (tiling->axes[i].dim == dim)
            ratio /= tiling->axes[i].cut.parts;
    return TSRI_MAX(ratio, 1);
}

/* Higher is better; among equals the outermost dimension wins. */
static int cut_score(int64_t length, int64_t row, int parts, int64_t ratio)
{
    bool even = length % parts == 0;
    if (!even && length / parts < NEARLY_EVEN)
        return 0;
    if (ratio >= parts)
        return 4;
    if (length / parts * row < LONG_ROW)
        return 1;
    return even ? 3 : 2;
}

void tsri_refine_evenly(tsri_tiling *tiling, int stride, const tsri_tiling *guide, unsigned uncut)
{
    int parts = tsri_tiling_assign(tiling, stride, TSRI_REPLICATED)->cut.parts;
    int best = tsri_kept_dim(tiling); /* A scalar stays with coordinate 0. */
    int best_score = 0;
    int64_t longest = 0;
    int64_t row = 1;
    for (int d = tiling->ndim - 1; d >= 0; d--) {
        int64_t length = tsri_tiling_length(tiling, 0, d);
        int value =
            cut_score(length, row, parts, guide ? tsri_refinement_ratio(tiling, d, guide) : 1);
        bool better =
            value > best_score || (value == best_score && (value > 0 || length >= longest));
        if (better && !(uncut >> d & 1)) {
            best = d;
            best_score = value;
            longest = length;
        }
        row *= TSRI_MAX(length, 1);
    }
    /* With no dimension as long as the axis, a few parts would get all the work. */
    int outer = best_score == 0 && longest < parts && row / parts >= LONG_ROW
                    ? (int)tsri_gcd(parts, longest)
                    : 1;
    if (outer == 1 || outer == parts) {
        tsri_tiling_assign(tiling, stride, best);
        return;
    }
    tsri_tiling_factor(tiling, stride, parts / outer);
    tsri_tiling_assign(tiling, stride * (parts / outer), best);
    tsri_refine_evenly(tiling, stride, guide, uncut);
}

/* Whether the cuts that come before two axes, on their dimension, are the same. */
static bool same_outer_cuts(const tsri_tiling *a, const tsri_axis *a_axis, const tsri_tiling *b,
                            const tsri_axis *b_axis)
{
    if (a->ranges || b->ranges)
        return false;
    const tsri_axis *x = a->axes;
    const tsri_axis *y = b->axes;
    for (;; x++, y++) {
        while (x->dim != a_axis->dim)
            x++;
        while (y->dim != b_axis->dim)
            y++;
        if (x == a_axis || y == b_axis)
            return x == a_axis && y == b_axis;
        if (x->stride != y->stride || !tsri_cut_equal(&x->cut, &y->cut))
            return false;
    }
}

static bool take(tsri_strides *list, int stride)
{
    for (int i = 0; i < list->count; i++) {
        if (list->stride[i] == stride) {
            list->count--;
            memmove(&list->stride[i], &list->stride[i + 1],
                    (size_t)(list->count - i) * sizeof(int));
            return true;
        }
    }
    return false;
}

void tsri_refine_like(tsri_tiling *tiling, tsri_strides *list, const tsri_tiling *guide,
                      unsigned uncut)
{
    for (const tsri_axis *g = guide->axes; g < guide->axes + guide->axis_count; g++) {
        if (g->dim == TSRI_REPLICATED || g->dim >= guide->ndim || uncut >> g->dim & 1 ||
            !take(list, g->stride))
            continue;
        tsri_axis *axis = tsri_tiling_assign(tiling, g->stride, g->dim);
        axis->cut.split = g->cut.split;
        /* Sizes and sections fit only the lengths that they were checked against. */
        if (g->cut.fused && same_outer_cuts(tiling, axis, guide, g)) {
            axis->cut.fused = g->cut.fused;
            axis->cut.first_only = true;
        }
    }
}

void tsri_refine_towards(tsri_tiling *tiling, tsri_strides list, const tsri_tiling *guide,
                         unsigned uncut)
{
    if (tsri_aligned(tiling, guide))
        tsri_refine_like(tiling, &list, guide, uncut);
    for (int i = 0; i < list.count; i++)
        tsri_refine_evenly(tiling, list.stride[i], guide, uncut);
}
