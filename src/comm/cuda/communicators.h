/* A context's NCCL communicators, and the wire over them. */
#ifndef TSRI_COMM_CUDA_COMMUNICATORS_H
#define TSRI_COMM_CUDA_COMMUNICATORS_H

#include <pthread.h>

#include <nccl.h>

#include "comm/cuda/gpu.h"

struct tsri_nccl {
    tsri_gpu *gpu;
    ncclComm_t world;     /* NULL after an abort. */
    ncclComm_t *borrowed; /* The caller's variable, if `world` is the caller's. */
    ncclComm_t *owned;    /* In the order of their making, which all their members share. */
    size_t owned_count;
    size_t owned_capacity;
    pthread_t aborter;
    bool aborting; /* That thread has yet to be joined. */

    tsr_transport transport;
    cudaStream_t side;    /* For transfers that overlap packing. */
    cudaEvent_t ready;    /* The caller's stream has done all that a set needs. */
    cudaEvent_t moved[2]; /* The last two sets have ended. */
    cudaStream_t stream;  /* These three are the current set's. */
    ncclComm_t comm;
    bool overlaps;
    uintptr_t posted;  /* Sets on the side stream, */
    uintptr_t visible; /* those of them that may test as done, */
    uintptr_t joined;  /* and those that the caller's stream follows. */
};

/* Turns a result into a status that says what could not be done. ncclInProgress is no failure. */
tsr_status tsri_nccl_status(ncclResult_t result, const char *action);

/* Waits until the call that gave `result` has ended, which on a non-blocking communicator is
 * later. Gives up at the deadline, or if a peer of `context`, which may be NULL, has failed. */
tsr_status tsri_nccl_settle(ncclResult_t result, ncclComm_t comm, const char *action,
                            int64_t timeout_ns, const tsr_context *context);

/* Checks the caller's communicator, and gives its rank and size. */
tsr_status tsri_nccl_inspect(ncclComm_t comm, int *rank, int *size);

/* These two are tsri_collective_ops. */
bool tsri_nccl_has_room(void *user, const tsri_group *group);
tsr_status tsri_nccl_connect(void *user, tsri_group *group);

/* Local. Finishing accepts a wire that is half set up. */
tsr_status tsri_nccl_wire_init(tsri_nccl *nccl);
void tsri_nccl_wire_finish(tsri_nccl *nccl);

#endif
