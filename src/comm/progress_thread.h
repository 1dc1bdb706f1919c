/* The thread that advances a context's jobs between the caller's calls.
 *
 * It holds the context's lock while there are jobs, and gives it up to any caller that wants it.
 * A caller that waits thus advances the jobs itself, just as it does without the thread. */
#ifndef TSRI_COMM_PROGRESS_THREAD_H
#define TSRI_COMM_PROGRESS_THREAD_H

#include <tessera/context.h>

typedef struct tsri_progress_thread tsri_progress_thread;

/* Starts one if the options ask for it. Fails if the transport refuses that thread. */
tsr_status tsri_progress_thread_start(tsr_context *context);

/* Joins it, if there is one. The caller holds the lock. */
void tsri_progress_thread_stop(tsr_context *context);

/* Takes a lock that another thread holds. */
void tsri_wait_for_lock(tsr_context *context);

/* Releases the lock, and wakes the thread if there are jobs. */
void tsri_hand_over(tsr_context *context);

#endif
