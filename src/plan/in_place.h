/* How a plan runs when each source and its target are one buffer.
 *
 * A tensor passes through scratch in windows. All the hops run on one window, with the target's
 * part of it in scratch. The source's part is then free, and the target's is copied to the buffer.
 *
 * The edges of all cells cut each dimension into segments, and a window takes the same share of
 * every segment. So all ranks have work in each window, and each frees and fills its buffer at one
 * pace. What a rank fills too early, since shares are whole indices, is its spill in scratch. */
#ifndef TSRI_PLAN_IN_PLACE_H
#define TSRI_PLAN_IN_PLACE_H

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

/* It is the same on every rank. */
typedef struct tsri_in_place_plan {
    tsri_in_place_route *routes; /* As the plan's. */
    uint64_t wave_budget;
    uint64_t staging_budget;
    tsri_arena arena;
} tsri_in_place_plan;

/* Takes windows of about `preferred_bytes`, or shorter ones if the plan's scratch limit needs that.
 * If none fit, the message gives a limit that would do. Finish it even after a failure. */
tsr_status tsri_in_place_init(tsri_in_place_plan *out, const tsr_plan *plan,
                              uint64_t preferred_bytes);
void tsri_in_place_finish(tsri_in_place_plan *in_place);

/* Whether a move in place has nothing to do. */
bool tsri_in_place_is_idle(const tsr_move *move);

/* The end of the wave that begins with move `first`. A move with several windows is alone. */
size_t tsri_in_place_wave_end(const tsri_in_place_plan *in_place, const tsr_plan *plan,
                              size_t first);

/* The window's intervals in one of its `cut_dims`, as far as they meet `hull`. */
tsri_interval *tsri_window_intervals(const tsri_in_place_route *route, int window, int dim,
                                     tsri_interval hull, tsri_arena *arena, size_t *count);

/* Cuts a region down to its part of a window, and returns whether any is left. */
bool tsri_window_clip(const tsri_in_place_route *route, int window, tsri_arena *arena,
                      tsri_region *region);

#endif
