/* What tally.h sums, for cells or regions that have too many edges to list: those of cyclic shards
 * and explicit ranges. A region is compared with the distinct sets of each dimension, so the time
 * depends on the number of cells and not on their blocks. */
#ifndef TSRI_PLAN_PAIR_TALLY_H
#define TSRI_PLAN_PAIR_TALLY_H

#include "placement/tiling.h"

/* Dimensions that the same axes cut: one, or all of the tensor's under explicit ranges. */
typedef struct tsri_dim_group {
    int first_dim;
    int dim_count;
    int count;         /* Of the ways to choose a coordinate on each of those axes. */
    int *offsets;      /* Of each way, in positions. */
    tsri_spans *spans; /* By way, then dimension. */
    int met_count;     /* The ways that the latest region meets, and in how many elements. */
    int *met_offsets;
    uint64_t *met_volumes;
} tsri_dim_group;

typedef struct tsri_pair_tally {
    int group_count;
    tsri_dim_group groups[TSRI_REGION_DIMS];
    uint64_t *counters; /* By position. They saturate. */
} tsri_pair_tally;

/* It lives in the arena. Returns false if that fails. */
bool tsri_pair_tally_open(tsri_pair_tally *tally, const tsri_tiling *tiling, tsri_arena *arena);

/* Counts a region against the replica of each cell that is `offset` positions after its id. */
void tsri_pair_tally_add(tsri_pair_tally *tally, int offset, const tsri_region *region);

#endif
