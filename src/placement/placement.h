/* What layouts, the text form and JSON all need of a placement. */
#ifndef TSRI_PLACEMENT_PLACEMENT_H
#define TSRI_PLACEMENT_PLACEMENT_H

#include <tessera/placement.h>

#include "base/text.h"

/* Checks all that can be checked without a mesh or a shape. */
tsr_status tsri_placement_check(const tsr_placement *placement);

/* Zeroes the fields that the kind does not use, and writes a Shard's defaults out. */
tsr_placement tsri_placement_normalise(tsr_placement placement);

static inline bool tsri_placement_shards(const tsr_placement *placement)
{
    return placement->kind == TSR_SHARD ||
           (placement->kind >= TSR_SHARD_CYCLIC && placement->kind <= TSR_SHARD_RANGES);
}

/* Whether a placement is a Shard of the one dimension `dim`: any kind but explicit ranges. */
static inline bool tsri_placement_cuts(const tsr_placement *placement, int dim)
{
    return tsri_placement_shards(placement) && placement->kind != TSR_SHARD_RANGES &&
           placement->dim == dim;
}

/* Whether a normalised placement is a Shard with more to it than its dimension. */
static inline bool tsri_placement_is_fused_or_ragged(const tsr_placement *placement)
{
    return placement->kind >= TSR_SHARD_CYCLIC || placement->sizes || placement->sections ||
           placement->split_factor > 1 || placement->block > 1 || placement->repeat;
}

/* What text and JSON say of a Shard, in keys that may clash. */
typedef struct tsri_shard_keys {
    tsr_placement shard; /* Of the kind TSR_SHARD. */
    int64_t cyclic;      /* 0 if absent. */
    bool zigzag;
    int32_t block_count; /* Of a list under "block". */
    const int64_t *blocks;
} tsri_shard_keys;

/* Gives the placement that the keys mean, and checks it. */
tsr_status tsri_placement_from_keys(const tsri_shard_keys *keys, tsr_placement *out);

/* Appends a valid placement. Lists are cut short with "..." after `most_shown` entries. */
void tsri_placement_write(tsr_placement placement, tsr_spelling spelling, int most_shown,
                          tsri_text *text);

#endif
