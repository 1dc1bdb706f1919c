/* Which indices of a layout each mesh position holds. */
#ifndef TSRI_PLACEMENT_GEOMETRY_H
#define TSRI_PLACEMENT_GEOMETRY_H

#include "placement/layout.h"

/* Sections multiply the time and memory that a layout takes, so their boxes are limited. */
enum {
    TSRI_MAX_BOXES = 1 << 16,     /* Of one rank. */
    TSRI_MAX_MESH_BOXES = 1 << 26 /* Of one rank, times the number of ranks. */
};

/* Checks what depends on the lengths being split: that `sizes` and `sections` add up, that
 * repeated blocks divide their axis, and the limits above. The rest must already be valid. Sets
 * `most_intervals`. */
tsr_status tsri_geometry_finish(tsr_layout *layout);

typedef struct tsri_lengths {
    int64_t shortest;
    int64_t longest;
} tsri_lengths;

/* The shortest and longest that one dimension is in any local tensor. */
tsri_lengths tsri_layout_lengths(const tsr_layout *layout, int dim);

#endif
