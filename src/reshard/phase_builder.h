/* Collects the parts of one phase of one rank's schedule. */
#ifndef TSRI_RESHARD_PHASE_BUILDER_H
#define TSRI_RESHARD_PHASE_BUILDER_H

#include "reshard/schedule.h"

typedef struct tsri_phase_builder {
    const tsr_plan *plan;
    int rank;
    tsri_schedule *schedule;
    tsri_arena scratch;
    tsri_phase phase;
    tsri_lane **lanes; /* Of this phase: 2 * first peer, plus 1 if outbound. */
} tsri_phase_builder;

/* Adds what this rank receives and sends in the first round of a hop, for one window, or in its
 * relay round. */
void tsri_phase_add_hop(tsri_phase_builder *builder, size_t move, int hop, int window, bool relay);

/* Adds the identities of a Partial target. */
void tsri_phase_add_fills(tsri_phase_builder *builder, size_t move);

/* Returns the phase, or NULL if it is empty, and begins the next. */
tsri_phase *tsri_phase_take(tsri_phase_builder *builder);

#endif
