/* Which indices of a layout each mesh position holds. */
#ifndef TSRI_PLACEMENT_GEOMETRY_H
#define TSRI_PLACEMENT_GEOMETRY_H

#include "placement/layout.h"

/* Sections multiply the time and memory that a layout takes, so their boxes are limited. */
enum {
    TSRI_MAX_BOXES = 1 << 16,        /* Of one rank. */
    TSRI_MAX_MESH_BOXES = 1 << 26,   /* Of one rank, times the number of ranks. */
    TSRI_MAX_PERIOD_BLOCKS = 1 << 20 /* Before the cyclic cuts of a dimension repeat together. */
};

/* Checks what depends on the lengths being split: that `sizes` and `sections` add up, that
 * repeated blocks divide their axis, and the limits above. The rest must already be valid. Sets
 * `most_intervals` and `flat_cuts`. */
tsr_status tsri_geometry_finish(tsr_layout *layout);

/* Refuses cyclic cuts that pass TSRI_MAX_PERIOD_BLOCKS, in one layout or in two of one shape. */
tsr_status tsri_check_periods(int count, const tsr_layout *const *layouts);

typedef struct tsri_lengths {
    int64_t shortest;
    int64_t longest;
} tsri_lengths;

/* The shortest and longest that one dimension is in any local tensor. */
tsri_lengths tsri_layout_lengths(const tsr_layout *layout, int dim);

#endif
