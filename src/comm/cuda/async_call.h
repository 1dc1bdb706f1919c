/* NCCL calls that can block for ever. Each runs on a thread of its own, which its caller waits for
 * with a deadline and may then detach.
 *
 * Nothing may free a communicator while another thread is in a call on it. But within a group,
 * ncclCommAbort() only sets the flag that ends its kernels and its blocked calls, and leaves the
 * freeing to ncclGroupEnd(). So an abort here stops at once, and frees only when it is allowed. */
#ifndef TSRI_COMM_CUDA_ASYNC_CALL_H
#define TSRI_COMM_CUDA_ASYNC_CALL_H

#include <nccl.h>

#include "base/status.h"

typedef struct tsri_async_call tsri_async_call;

/* The three functions that start a call give NULL if there is no memory or no thread. */

/* Initialises a blocking communicator. Returns once NCCL has checked the arguments, with its result
 * and the handle, which may be aborted from then on. The thread then waits for the other ranks. */
tsri_async_call *tsri_async_init(int device, int size, const ncclUniqueId *id, int rank,
                                 tsr_status *status, ncclComm_t *comm);

/* Aborts as one group, since an abort waits for its kernels, which may be queued behind another's.
 * It frees only once that is allowed and `after`, which may be NULL, has ended. Freeing lasts until
 * the device is idle and every graph that captured a communicator is destroyed. */
tsri_async_call *tsri_async_abort(int device, size_t count, const ncclComm_t *comms,
                                  ncclComm_t another, tsri_async_call *after);
void tsri_async_allow_free(tsri_async_call *abort);

/* Finalises all, which lets their last sends leave, and then destroys them. */
tsri_async_call *tsri_async_destroy(int device, size_t count, const ncclComm_t *comms);

/* Whether that call has yet to finalise them all, or has failed to. */
bool tsri_async_is_finalising(const tsri_async_call *destroy);

/* Returns whether that was still so. It then destroys none, and they are the caller's to abort. */
bool tsri_async_cancel(tsri_async_call *destroy);

/* Returns whether the call has ended. Each communicator that it destroys renews the wait. */
bool tsri_async_wait(const tsri_async_call *call, int64_t ns);

/* Of a call that has ended, with its message. */
tsr_status tsri_async_status(const tsri_async_call *call);

/* Joins the thread if the call has ended, and otherwise detaches it. Accepts NULL. */
void tsri_async_release(tsri_async_call *call);

#endif
