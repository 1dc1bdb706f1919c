/* A context's NCCL communicators, and the net over them. */
#ifndef TSRI_COMM_CUDA_COMMUNICATORS_H
#define TSRI_COMM_CUDA_COMMUNICATORS_H

#include <nccl.h>

#include "comm/cuda/async_call.h"
#include "comm/cuda/gpu.h"

struct tsri_nccl {
    tsri_gpu *gpu;
    int version;          /* Of the loaded library, as NCCL_VERSION() gives it. */
    ncclComm_t world;     /* NULL after an abort. */
    ncclComm_t *borrowed; /* The caller's variable, if `world` is the caller's. */

    pthread_mutex_t lock; /* Held to change what follows, and to ask a communicator its state. */
    ncclComm_t *owned;    /* In the order of their making, which all their members share. */
    size_t owned_count;
    size_t owned_capacity;
    atomic_bool stopped;            /* No handle may be used in a new call. */
    ncclComm_t taken;               /* The borrowed one, if this context is to abort it. */
    tsri_async_call *abort;         /* Of all the above. */
    tsri_async_call *init_abort;    /* Aborts one that could not be made. */
    atomic_uint_least64_t launches; /* Odd while the context's thread is inside one. */

    tsr_transport transport;
    /* NULL if the loaded NCCL has none. */
    ncclResult_t (*all_to_all)(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclComm_t comm, cudaStream_t stream);
    cudaStream_t side;    /* For transfers that overlap packing. */
    cudaEvent_t ready;    /* The caller's stream has done all that a launch needs. */
    cudaEvent_t moved[2]; /* The ends of the last two launches on the side stream. */
    uintptr_t posted;     /* Launches on the side stream. */
    uintptr_t visible;    /* Of those, how many may test as done. */
    uintptr_t joined;     /* Of those, how many the caller's stream follows. */

    /* The NCCL group that is open. */
    cudaStream_t stream;
    const tsri_group *group; /* NULL for all ranks. */
    ncclComm_t comm;
    bool overlaps;
};

/* Turns a result into a status that says what could not be done. ncclInProgress is no failure. */
tsr_status tsri_nccl_status(ncclResult_t result, const char *action);

/* A communicator's asynchronous error, or ncclInProgress. */
ncclResult_t tsri_nccl_state(ncclComm_t comm);

/* Waits until the call that gave `result` has ended, which on a non-blocking communicator is
 * later. Gives up at the deadline, or if `nccl`, which may be NULL, is stopped or a peer fails. */
tsr_status tsri_nccl_wait(ncclResult_t result, ncclComm_t comm, const char *action,
                          int64_t timeout_ns, const tsri_nccl *nccl);

/* Fails unless the caller's variable still holds this communicator. */
tsr_status tsri_nccl_check_borrowed(ncclComm_t *variable, ncclComm_t comm);

/* Clears the variable if it still holds this communicator, which is then the caller's to abort. */
bool tsri_nccl_take_borrowed(ncclComm_t *variable, ncclComm_t comm);

/* These enclose an NCCL group. Between them every handle stays valid, and a call that blocks is
 * ended by the watchdog. Ending closes the group, and waits for `nccl->comm`. */
tsr_status tsri_nccl_begin_launch(tsri_nccl *nccl);
tsr_status tsri_nccl_end_launch(tsri_nccl *nccl);

/* Checks the loaded library and the caller's communicator, and gives its rank and size. */
tsr_status tsri_nccl_inspect(ncclComm_t comm, int *rank, int *size);

/* See tsri_native_ops. */
bool tsri_nccl_has_room(void *user, const tsri_group *group);
tsr_status tsri_nccl_connect(void *user, tsri_group *group);

/* Local. Finishing accepts a net that is half set up. */
tsr_status tsri_nccl_net_init(tsri_nccl *nccl);
void tsri_nccl_net_finish(tsri_nccl *nccl);

#endif
