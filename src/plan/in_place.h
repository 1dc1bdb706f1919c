/* How a plan runs when each source and its target are one buffer.
 *
 * A tensor passes through scratch in windows. All the hops run on one window, with the target's
 * part of it in scratch. The source's part is then free, and the target's is copied to the buffer.
 */
#ifndef TSRI_PLAN_IN_PLACE_H
#define TSRI_PLAN_IN_PLACE_H

#include "plan/windows.h"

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

/* The end of the wave that begins with move `first`. A move with several windows is alone. */
size_t tsri_in_place_wave_end(const tsri_in_place_plan *in_place, const tsr_plan *plan,
                              size_t first);

#endif
