/* A program's steps, prepared. A step of moves is an executor, and a step of tasks is a run that
 * computes. A sync starts them all at once, and their queue keeps them in order. */
#ifndef TSRI_SYNC_STEPS_H
#define TSRI_SYNC_STEPS_H

#include <tessera/sync.h>

#include "reshard/executor.h"
#include "sync/checker.h"

typedef struct tsri_step {
    tsr_sync *sync;
    tsri_sync_step kind;
    size_t first; /* In the program's moves or tasks. */
    size_t count;

    tsr_plan *plan; /* NULL in a step of tasks. */
    tsr_executor *executor;

    tsri_run *run;
    size_t done; /* The tasks that the device has been given in this run. */
} tsri_step;

struct tsr_sync {
    tsr_context *context;
    tsr_sync_opts opts;
    tsri_program program;
    size_t tensor_counts[2]; /* By tsr_side. */
    uint8_t *roles;          /* Of the sources, then the targets: a bit for each that it has. */

    tsri_step *steps;
    size_t step_count;
    /* If there are several steps, each plan ends with an empty move in this layout. All then have
     * the same ranks, so they fail together and share a queue. */
    tsr_layout *everyone;
    tsr_move *moves; /* These three have room for any step's. */
    tsr_strides *strides;
    tsr_buffers *buffers;

    /* NULL on a rank that takes no part. */
    tsri_group *group;
    const tsri_device *device;
    size_t workspace_bytes; /* Under a limit, the executors' scratch begins the sync's. */
    tsri_claim scratch;
    bool is_bound; /* The steps have the arrays' addresses, which have passed. */
    size_t waited; /* The steps of this run that are known to be complete. */
    tsri_checker checker;
};

/* Local. Lowers the tensors, plans each step and takes the scratch. */
tsr_status tsri_steps_plan(tsr_sync *sync, const tsr_named_tensor *sources,
                           const tsr_named_tensor *targets);

/* Of all that the ranks must have in common, apart from each step's plan. */
uint64_t tsri_steps_hash(const tsr_sync *sync);

/* Collective, after a vote that passed. */
tsr_status tsri_steps_prepare(tsr_sync *sync);

/* Gives a step its addresses from the program's arrays. A step of moves puts them in the sync's
 * `buffers`. */
void tsri_step_bind(const tsri_step *step);

#endif
