/* Runs tasks on a CUDA stream, many to a launch. Their description travels in the kernel's
 * parameters, so nothing here allocates or synchronises, and a graph can capture all of it. */
#ifndef TSRI_KERNELS_CUDA_BATCH_H
#define TSRI_KERNELS_CUDA_BATCH_H

#include <driver_types.h>

#include "kernels/cuda/block_table.h"

TSR_BEGIN_DECLS

enum {
    TSRI_CUDA_MAX_INPUTS = 1024,  /* Of one task, whatever their strides. */
    TSRI_CUDA_TABLE_BYTES = 32752 /* Nearly all the parameter space that a kernel may have. */
};

/* Tasks that wait for a launch. Owns nothing, so it may be dropped at any time. */
typedef struct tsri_cuda_batch {
    cudaStream_t stream;
    int64_t launch_count; /* Since tsri_cuda_batch_begin(). The other fields are private. */
    uint32_t box_count;
    uint32_t block_count;
    uint32_t record_bytes;
    bool computes;
    uint64_t storage[TSRI_CUDA_TABLE_BYTES / 8];
    tsri_cuda_block_table blocks; /* These take a launch of their own. */
} tsri_cuda_batch;

/* Empties the batch, in constant time. It launches on the device that is current at the time. */
void tsri_cuda_batch_begin(tsri_cuda_batch *batch, cudaStream_t stream);

/* Copies the task's description, and launches only if the table is full. The task gives the bits
 * of tsri_host_run(). Its memory may be the device's, a peer's or pinned host memory.
 *
 * The tasks between two flushes run in no order: none may read or write what another writes.
 * More than TSRI_CUDA_MAX_INPUTS inputs give TSR_ERR_UNSUPPORTED and change nothing. A failed
 * launch empties the batch. */
tsr_status tsri_cuda_batch_add(tsri_cuda_batch *batch, const tsri_task *task);

/* Likewise, with the bits of tsri_host_run_blocks(). Tasks may share the maxima that they raise. */
tsr_status tsri_cuda_batch_add_blocks(tsri_cuda_batch *batch, const tsri_block_task *task);

/* Launches what waits, if anything does, and leaves the batch empty and ready for more. */
tsr_status tsri_cuda_batch_flush(tsri_cuda_batch *batch);

/* Loads the kernels onto the current device. CUDA otherwise loads each at its first launch, which
 * can deadlock behind a kernel that spins on a peer. */
tsr_status tsri_cuda_preload_kernels(void);

TSR_END_DECLS

#endif
