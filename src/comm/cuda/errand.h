/* NCCL calls that can block for ever, each on a thread that its caller can walk away from.
 *
 * Nothing may free a communicator while another thread is in a call on it. But within a group,
 * ncclCommAbort() only sets the flag that ends its kernels and its blocked calls, and leaves the
 * freeing to ncclGroupEnd(). So an abort here stops at once, and frees when it is released. */
#ifndef TSRI_COMM_CUDA_ERRAND_H
#define TSRI_COMM_CUDA_ERRAND_H

#include <nccl.h>

#include "base/status.h"

typedef struct tsri_errand tsri_errand;

/* Each of these gives NULL if there is no memory or no thread. */

/* Makes a blocking communicator. Returns once the call has been checked, with its result and the
 * handle, which may be aborted from then on. The other ranks are awaited after that. */
tsri_errand *tsri_errand_make(int device, int size, const ncclUniqueId *id, int rank,
                              tsr_status *status, ncclComm_t *comm);

/* Aborts as one group, since an abort waits for its kernels, which may be queued behind another's.
 * It frees only after the end of `user`, an errand that may be NULL. Freeing lasts until the device
 * is idle and every graph that captured a communicator is destroyed. */
tsri_errand *tsri_errand_abort(int device, size_t count, const ncclComm_t *comms,
                               ncclComm_t another, tsri_errand *user);
void tsri_errand_release(tsri_errand *abort);

/* Finalises all, which lets their last sends leave, and then destroys them. */
tsri_errand *tsri_errand_close(int device, size_t count, const ncclComm_t *comms);

/* Whether that errand has yet to finalise them all, or has failed to. */
bool tsri_errand_is_finalising(const tsri_errand *close);

/* Returns whether that was still so. It then destroys none, and they are the caller's to abort. */
bool tsri_errand_cancel(tsri_errand *close);

/* Returns whether the errand has ended. Each communicator that it destroys renews the wait. */
bool tsri_errand_wait(const tsri_errand *errand, int64_t ns);

/* Of an errand that has ended, with its message. */
tsr_status tsri_errand_status(const tsri_errand *errand);

/* Joins the thread if the errand has ended, and otherwise leaves it to end alone. Accepts NULL. */
void tsri_errand_drop(tsri_errand *errand);

#endif
