/* One rank's steps for one call, as its algorithm lists them. */
#ifndef TSRI_COLLECTIVE_STEPS_H
#define TSRI_COLLECTIVE_STEPS_H

#include "collective/call.h"

typedef struct tsri_step {
    tsr_place to;
    int64_t count;
    size_t first_term; /* An index into the list's terms. A copy has one. */
    int term_count;
    int round;
    bool reduces;
} tsri_step;

struct tsr_steps {
    const tsr_call *call;
    bool on_wire;     /* The group's ranks share no memory, even if they are on one node. */
    tsri_step *items; /* In the order of their rounds. */
    size_t count;
    size_t capacity;
    tsr_place *terms;
    size_t term_count;
    size_t term_capacity;
    int64_t scratch_length;
    int round;
    tsr_status status; /* Of the first bad step; later ones are ignored. */
};

/* Runs the algorithm's callback. Every step is within its buffers and names ranks of the group.
 * Finish the list even after a failure. */
tsr_status tsri_steps_list(const tsr_algorithm *algorithm, const tsr_call *call, bool on_wire,
                           tsr_steps *steps);
void tsri_steps_finish(tsr_steps *steps);

static inline const tsr_place *tsri_step_terms(const tsr_steps *steps, const tsri_step *step)
{
    return steps->terms + step->first_term;
}

static inline bool tsri_ranges_overlap(int64_t a, int64_t a_count, int64_t b, int64_t b_count)
{
    return a < b + b_count && b < a + a_count;
}

/* Whether, in a call in place, the step copies elements onto themselves. */
bool tsri_step_is_idle_in_place(const tsr_steps *steps, const tsri_step *step);

/* Whether, in a call in place, all input is read before it is overwritten. */
bool tsri_steps_work_in_place(const tsr_steps *steps);

#endif
