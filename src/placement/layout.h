/* The layout as the layers above see it. */
#ifndef TSRI_PLACEMENT_LAYOUT_H
#define TSRI_PLACEMENT_LAYOUT_H

#include <tessera/layout.h>

#include "base/text.h"
#include "mesh/mesh.h"
#include "placement/ranges.h"

struct tsr_layout {
    tsri_refcount references;
    tsr_mesh *mesh;
    int ndim;
    tsr_split split;
    int64_t shape[TSR_MAX_DIMS];
    int64_t element_count; /* The product of the nonzero extents fits too. */
    /* One per mesh axis, normalised: unused fields are zero, a Shard's `dim` is not negative and
     * its `block` and `split_factor` are at least 1. The layout owns the arrays. A TSR_SHARD's
     * `sizes` is followed in memory by its `size_count + 1` running totals, from 0. */
    tsr_placement placements[TSR_MAX_AXES];
    int order[TSR_MAX_AXES];
    tsri_range_table *ranges; /* Of the axis that has explicit ranges, or NULL. */
    /* By axis, if the split is flat: a cyclic Shard that goes round once and so cuts as the axis
     * does, or Replicate where the chunk rule gives the same. */
    tsr_placement *flat_cuts;
    int most_intervals[TSR_MAX_DIMS]; /* That sections give a rank. At least 1. */
    bool is_cyclic;                   /* Some placement is. */
    uint64_t hash; /* Agrees with tsr_layout_equal(); the same in every process. */
};

/* tsr_layout_retain(), inline. */
static inline tsr_layout *tsri_layout_share(const tsr_layout *layout)
{
    tsri_retain(&layout->references);
    return (tsr_layout *)layout;
}

/* Refuses too many dimensions, a negative length and a size that overflows. */
tsr_status tsri_shape_check(int ndim, const int64_t *shape);

/* Writes the mesh axes that split `dim`, outermost first, and returns their number. An axis
 * with explicit ranges is not among them. */
int tsri_layout_axes_of(const tsr_layout *layout, int dim, int *axes);

/* The rest of tsr_layout_equal(), for layouts whose meshes are known to be equal. */
bool tsri_layout_equal_but_for_mesh(const tsr_layout *a, const tsr_layout *b);

/* Whether `order` is other than 0, 1, 2, ... */
bool tsri_layout_is_reordered(const tsr_layout *layout);

/* Appends one short line without the shape, such as "[S0, P(max)] on 2x4", with the ranks,
 * order and split rule where they are not the defaults. Long lists are elided. */
void tsri_layout_describe(const tsr_layout *layout, tsri_text *text);

#endif
