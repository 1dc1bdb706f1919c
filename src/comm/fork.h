/* A forked child shares its parent's buffers and mailboxes, and may not call MPI or CUDA. So its
 * copy of each context fails at the fork, and is never released. A run checks nothing more than
 * the context's status. */
#ifndef TSRI_COMM_FORK_H
#define TSRI_COMM_FORK_H

#include <tessera/context.h>

/* A context's place in the list of those that this process has made. */
typedef struct tsri_fork_guard {
    tsr_context *next;
    tsr_context **link; /* What points to the context; NULL if it is not listed. */
    bool inherited;     /* This process is a child of the one that made the context. */
} tsri_fork_guard;

tsr_status tsri_fork_guard_add(tsr_context *context);

/* Accepts a context that was never added. */
void tsri_fork_guard_remove(tsr_context *context);

/* Refuses an inherited context, for the calls that accept a failed one. */
tsr_status tsri_fork_check(const tsr_context *context);

#endif
