/* Sums, for every position of a tiling at once, how much of many regions lies in its cell.
 *
 * Visiting each region's cells would cost ranks squared for an all-to-all. Instead a long run of
 * cells is marked at its two ends, and prefix sums fill it in afterwards. The cells must
 * form a grid, and neither they nor the regions may have cycles. */
#ifndef TSRI_PLAN_TALLY_H
#define TSRI_PLAN_TALLY_H

#include "placement/tiling.h"

typedef struct tsri_tally_dim {
    int64_t *edges; /* Segment k, within one cell, is [edges[k], edges[k + 1]). */
    size_t segments;
    size_t width; /* One counter a segment; twice that if it marks runs. */
    size_t stride;
} tsri_tally_dim;

typedef struct tsri_tally {
    const tsri_tiling *tiling; /* Its cells are disjoint. */
    int ndim;
    tsri_tally_dim dims[TSRI_REGION_DIMS];
    size_t replica_stride;
    size_t size;
    uint64_t *counters;
    uint64_t added; /* No counter has overflowed unless this has saturated. */
} tsri_tally;

/* Call tsri_tally_close() even after a failure. */
tsr_status tsri_tally_open(tsri_tally *tally, const tsri_tiling *tiling, tsri_arena *arena);
void tsri_tally_close(tsri_tally *tally);

/* Counts a region against one replica of each cell. */
void tsri_tally_add(tsri_tally *tally, int replica, const tsri_region *region);

/* Call once, after the last addition and before the first reading. */
void tsri_tally_finish(tsri_tally *tally);

uint64_t tsri_tally_read(const tsri_tally *tally, int position, tsri_arena *arena);

#endif
