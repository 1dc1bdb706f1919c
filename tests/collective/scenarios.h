/* The collectives' part of the conformance suite. */
#ifndef TESTS_COLLECTIVE_SCENARIOS_H
#define TESTS_COLLECTIVE_SCENARIOS_H

#include "reshard/trial.h"

typedef struct collective_trial {
    tsr_collective collective;
    const char *algorithm;
    tsr_dtype dtype;
    tsr_op op;
    int64_t count;
    bool uneven; /* Blocks have up to twice `count` elements, and some have none. */
    bool in_place;
} collective_trial;

/* Collective over the group. Runs the trials, coalesced if there are several, and checks every
 * element, the bytes around the outputs, and the inputs. */
tsr_status collective_trials_run(const trial_rank *rank, tsr_group *group, int count,
                                 const collective_trial *trials);

/* The last `size` ranks; the first two of them are swapped in a group of 3 or 7. `*out` is NULL on
 * the other ranks. */
tsr_status collective_group_of_last(tsr_context *context, int size, tsr_group **out);

/* On groups of 1, 2, 3, 7 and 8 ranks, as far as there are that many, and on all of them. */
tsr_status try_every_algorithm(const trial_rank *rank);
tsr_status try_every_type(const trial_rank *rank);
tsr_status try_coalescing_and_transfers(const trial_rank *rank);

#endif
