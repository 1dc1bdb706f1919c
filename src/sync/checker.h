/* The checks that an executor makes of its buffers, for all the caller's arrays of a sync. Kernel
 * tasks bypass the executors, and each executor sees only its own step. */
#ifndef TSRI_SYNC_CHECKER_H
#define TSRI_SYNC_CHECKER_H

#include "reshard/tensors.h"
#include "sync/program.h"

/* All zeros may be finished. */
typedef struct tsri_checker {
    size_t count;
    tsr_plan *plan; /* Moves each array onto itself. It never runs. */
    tsri_tensors tensors;
    tsr_buffers *buffers;
} tsri_checker;

/* The caller's arrays end at `end`, and are written from `first_target` on. */
tsr_status tsri_checker_init(tsri_checker *checker, const tsri_program *program,
                             size_t first_target, size_t end);
void tsri_checker_finish(tsri_checker *checker);

/* As tsri_tensors_bind(), with the addresses in the program's arrays. */
tsr_status tsri_checker_check(tsri_checker *checker, const tsri_program *program,
                              const tsri_device *device);

#endif
