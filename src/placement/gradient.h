/* The layouts of gradients. */
#ifndef TSRI_PLACEMENT_GRADIENT_H
#define TSRI_PLACEMENT_GRADIENT_H

#include "placement/layout.h"

/* Each rank has the same cell as in `layout`, and Partial becomes Replicate. With `as_terms`, the
 * ranks that held copies hold terms of a sum. */
tsr_status tsri_layout_gradient(const tsr_layout *layout, bool as_terms, tsr_layout **out);

/* The same cells, but the ranks that share a repeated block hold terms of a sum. Each such axis is
 * factored in two. TSR_ERR_UNSUPPORTED if no layout says that. */
tsr_status tsri_layout_repeats_as_terms(const tsr_layout *layout, tsr_layout **out);

#endif
