/* Edits that the strategies make to tilings. */
#ifndef TSRI_PLAN_REFINE_H
#define TSRI_PLAN_REFINE_H

#include "placement/tiling.h"

/* Whether two tilings have the same ranks in the same order, along the same axes. */
bool tsri_aligned(const tsri_tiling *a, const tsri_tiling *b);

/* Factors axes until the two are aligned, if that can be done; else changes nothing. */
void tsri_align(tsri_tiling *a, tsri_tiling *b);

/* A list of axes, by stride. */
typedef struct tsri_strides {
    int count;
    int stride[TSRI_TILING_AXES];
} tsri_strides;

/* Appends the axes that cut `dim`, which may be TSRI_REPLICATED, in order. */
void tsri_axes_on(const tsri_tiling *tiling, int dim, tsri_strides *list);

/* The next three functions leave dimension d alone if bit d of `uncut` is set. */

/* Cuts with one axis, so that cells are even, have long rows and, if `guide` is not NULL, come
 * closer to its cells. An axis that is longer than every dimension may be factored over several. */
void tsri_refine_evenly(tsri_tiling *tiling, int stride, const tsri_tiling *guide, unsigned uncut);

/* Cuts with each listed axis that cuts a tensor dimension of the aligned `guide`, in the same way
 * and order, and takes it off the list. Cells stay disjoint along those axes. */
void tsri_refine_like(tsri_tiling *tiling, tsri_strides *list, const tsri_tiling *guide,
                      unsigned uncut);

/* Cuts with all the listed axes: like `guide` where the two are aligned, and else evenly. */
void tsri_refine_towards(tsri_tiling *tiling, tsri_strides list, const tsri_tiling *guide,
                         unsigned uncut);

/* How many times finer `guide` cuts a dimension; at least 1. */
int64_t tsri_refinement_ratio(const tsri_tiling *tiling, int dim, const tsri_tiling *guide);

#endif
