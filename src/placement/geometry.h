/* Which indices of a layout each mesh position holds. */
#ifndef TSRI_PLACEMENT_GEOMETRY_H
#define TSRI_PLACEMENT_GEOMETRY_H

#include "placement/layout.h"

/* Most boxes that one rank may hold. */
#define TSRI_MAX_BOXES (1 << 16)

/* Checks what depends on the lengths being split: that `sizes` and `sections` add up, that
 * repeated blocks divide their axis, and the limit above. The rest must already be valid. */
tsr_status tsri_geometry_check(const tsr_layout *layout);

typedef struct tsri_lengths {
    int64_t shortest;
    int64_t longest;
} tsri_lengths;

/* Of one dimension, over all the local tensors. */
tsri_lengths tsri_layout_lengths(const tsr_layout *layout, int dim);

#endif
