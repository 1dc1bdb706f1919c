/* The windows in which one route's tensor passes through scratch, when it moves in place.
 *
 * The edges of all cells cut each dimension into segments, and a window takes the same share of
 * every segment. So all ranks have work in each window, and each frees and fills its buffer at one
 * pace. What a rank fills too early, since shares are whole indices, is its spill in scratch. */
#ifndef TSRI_PLAN_WINDOWS_H
#define TSRI_PLAN_WINDOWS_H

#include "plan/plan.h"

typedef struct tsri_dim_windows {
    const int64_t *edges; /* Ascending; one more than the segments. */
    size_t segment_count;
    int64_t count;
} tsri_dim_windows;

typedef struct tsri_in_place_route {
    int window_count;
    int cut_dims;    /* Windows have all of every later dimension. */
    bool descending; /* A tensor that grows does so from its end, where there is room. */
    tsri_dim_windows dims[TSR_MAX_DIMS];
    uint64_t window_bytes; /* The most that a window's stores take on any rank. */
    uint64_t spill_bytes;
} tsri_in_place_route;

/* Cuts the route of a plan with `ranks` members into windows of about `budget` bytes. With
 * `separates_blocks`, each long block of a cyclic shard is a segment. `out` points into `arena`.
 * Returns the bytes that a single window would take, or 0 if an arena has failed. */
uint64_t tsri_windows_choose(const tsri_route *route, int ranks, uint64_t budget,
                             bool separates_blocks, tsri_arena *arena, tsri_arena *scratch,
                             tsri_in_place_route *out);

/* The window's intervals in one of its `cut_dims`, as far as they meet `hull`. */
tsri_interval *tsri_window_intervals(const tsri_in_place_route *route, int window, int dim,
                                     tsri_interval hull, tsri_arena *arena, size_t *count);

/* Cuts a region down to its part of a window, and returns whether any is left. */
bool tsri_window_clip(const tsri_in_place_route *route, int window, tsri_arena *arena,
                      tsri_region *region);

#endif
