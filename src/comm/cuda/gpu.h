/* A context's CUDA device, and the three ways in which it reaches other ranks. */
#ifndef TSRI_COMM_CUDA_GPU_H
#define TSRI_COMM_CUDA_GPU_H

#include <pthread.h>

#include <cuda_runtime_api.h>

#include <tessera/cuda.h>

#include "comm/context.h"
#include "kernels/cuda/batch.h"
#include "kernels/cuda/error.h"

typedef struct tsri_events tsri_events;
typedef struct tsri_ipc tsri_ipc;
typedef struct tsri_nccl tsri_nccl;
typedef struct tsri_watchdog tsri_watchdog;

typedef struct tsri_gpu {
    tsr_context *context;
    int ordinal;
    tsri_device device; /* Copied into the context once every rank is ready. */
    tsri_net net;
    /* A transport that is not in use is NULL. */
    tsri_events *events;
    tsri_ipc *ipc;
    tsri_nccl *nccl;
    tsri_watchdog *watchdog;  /* With IPC or NCCL. The others put no wait on a stream too early. */
    tsri_heap heap;           /* With IPC: the buffers that peers can read. */
    tsri_allocation *buffers; /* The others. */
    size_t buffer_count;
    size_t buffer_capacity;

    cudaEvent_t last_run; /* NULL if it is known to have finished. */
    const tsri_group *last_group;
    bool capturing;
    tsri_cuda_batch batch;
    char why_no_nccl[TSRI_MESSAGE_BYTES]; /* Empty if every rank can use it, or none asked. */
} tsri_gpu;

/* Refuses a libtessera of another version, since this library reads its private structs. */
tsr_status tsri_gpu_check_version(void);

/* Reports a failure that any peer has published. */
tsr_status tsri_gpu_check_peers(const tsr_context *context);

static inline tsri_control tsri_gpu_all_ranks(tsr_context *context)
{
    return tsri_control_over(context, context->world, "setting up CUDA");
}

/* Collective over all ranks: gives each its own failure, or else the lowest rank's. */
tsr_status tsri_gpu_agree(tsr_context *context, tsr_status status);

/* Sets up the parts of the device table that every transport shares. */
void tsri_gpu_init_device(tsri_gpu *gpu);

/* Each `_open` is collective over all ranks and fills in its part of the device table. Its result
 * has yet to be agreed on, and it leaves whatever it made for `_close`, which accepts NULL. */

/* Threads read each other's buffers, and order their streams by events. */
tsr_status tsri_events_open(tsri_gpu *gpu);
void tsri_events_close(tsri_events *events);
void tsri_events_abort(const tsri_gpu *gpu);

/* The processes of a node map each other's heap and slots, and order their streams by flags. */
tsr_status tsri_ipc_open(tsri_gpu *gpu, size_t heap_bytes);
void tsri_ipc_close(tsri_ipc *ipc);
/* Launches the signals that are held back; with `awaits_too`, the waits as well. */
tsr_status tsri_ipc_flush(tsri_ipc *ipc, bool awaits_too);
tsr_status tsri_ipc_check(const tsri_ipc *ipc);
void tsri_ipc_abort(tsri_ipc *ipc);

/* Local. Fails, with the reason, unless there is an NCCL that is new enough. */
tsr_status tsri_nccl_find(int *version);
/* The library, which is either linked or loaded. A symbol that it lacks is NULL. */
tsr_status tsri_nccl_load(void);
void *tsri_nccl_symbol(const char *name);

tsr_status tsri_nccl_open(tsri_gpu *gpu, struct ncclComm **borrowed);
void tsri_nccl_close(tsri_nccl *nccl);
/* Any thread. Only the context's may ask a borrowed communicator, which its owner can free at any
 * time between two calls. */
tsr_status tsri_nccl_check(tsri_nccl *nccl, bool borrowed_too);
/* Any thread: a number for the launch that the context's thread is inside, or 0. */
uint64_t tsri_nccl_current_launch(const tsri_nccl *nccl);
/* Any thread: ends the kernels and any blocked launch, and frees nothing. */
void tsri_nccl_stop(tsri_nccl *nccl);
/* Stops the communicators and frees them. */
void tsri_nccl_abort(tsri_nccl *nccl);
/* For a run that has failed halfway: makes its stream follow the transfers that run beside it, and
 * may still use the scratch. The host does not wait, since they may be behind the caller's work. */
void tsri_nccl_join_side_stream(tsri_nccl *nccl, void *stream);

/* Gives such a thread its device, and keeps its calls from spoiling another's capture. */
void tsri_gpu_init_thread(int device);

/* Where a run lies among those that the watchdog has been given. */
typedef struct tsri_run_mark {
    uint64_t count;    /* Once it has finished, so have this many. */
    cudaEvent_t event; /* NULL, or its end for as long as they have not been retired. */
} tsri_run_mark;

/* Local. A watchdog may be NULL, except where a mark has an event. */
tsr_status tsri_watchdog_open(tsri_gpu *gpu);
void tsri_watchdog_close(tsri_watchdog *watchdog);
/* These enclose the enqueueing of a run. */
tsr_status tsri_watchdog_begin(tsri_watchdog *watchdog, void *stream, bool captured,
                               const tsri_group *group, const char *name);
tsr_status tsri_watchdog_end(tsri_watchdog *watchdog, void *stream, tsri_run_mark *mark);
/* The first `count` runs have finished. Fails if one may have done so on garbage. */
tsr_status tsri_watchdog_retire(tsri_watchdog *watchdog, uint64_t count);
bool tsri_watchdog_has_retired(tsri_watchdog *watchdog, uint64_t count);
/* Counts the runs that have been captured and still exist. */
void tsri_watchdog_count_graphs(tsri_watchdog *watchdog, int change);

#endif
