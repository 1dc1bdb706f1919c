/* What layouts, the text form and JSON all need of a placement. */
#ifndef TSRI_PLACEMENT_PLACEMENT_H
#define TSRI_PLACEMENT_PLACEMENT_H

#include <tessera/placement.h>

#include "base/text.h"

/* Checks all that can be checked without a mesh or a shape. */
tsr_status tsri_placement_check(const tsr_placement *placement);

/* Zeroes the fields that the kind does not use, and writes a Shard's defaults out. */
tsr_placement tsri_placement_normalise(tsr_placement placement);

/* Whether a normalised placement is a Shard with more to it than its dimension. */
static inline bool tsri_placement_is_fused_or_ragged(const tsr_placement *placement)
{
    return placement->sizes || placement->sections || placement->split_factor > 1 ||
           placement->block > 1 || placement->repeat;
}

/* Appends a valid placement. Lists are cut short with "..." after `most_shown` entries. */
void tsri_placement_write(tsr_placement placement, tsr_spelling spelling, int most_shown,
                          tsri_text *text);

#endif
