/* Orders the streams of different processes by counters in device memory.
 *
 * Each counter has one writer and only rises. The number of times that a rank has raised or
 * awaited one is kept on the device too, so a graph can be replayed. */
#ifndef TSRI_KERNELS_CUDA_FLAGS_H
#define TSRI_KERNELS_CUDA_FLAGS_H

#include <driver_types.h>

#include <tessera/base.h>

TSR_BEGIN_DECLS

enum {
    TSRI_CUDA_MAX_FLAGS = 64
};

typedef struct tsri_cuda_flag {
    uint64_t *counter;  /* On the peer's device if raised, on this device if awaited. */
    uint64_t *sequence; /* On this device: how often the counter has been raised or awaited. */
    int32_t rank;
    bool awaits;
} tsri_cuda_flag;

/* In pinned memory. */
typedef struct tsri_cuda_wait_status {
    uint64_t aborted;   /* Set by the host: every wait gives up. */
    uint64_t late_rank; /* Set by the device: 1 + the rank whose counter did not arrive. */
} tsri_cuda_wait_status;

typedef struct tsri_cuda_flags {
    tsri_cuda_wait_status *status;
    /* On the device. Once a wait has given up, the data that follows is garbage, so no counter is
     * raised again. */
    uint64_t *gave_up;
    int64_t timeout_ns;
    int count;
    tsri_cuda_flag list[TSRI_CUDA_MAX_FLAGS]; /* None appears twice. */
} tsri_cuda_flags;

/* Once the stream's earlier work is done, raises some counters and then awaits the others. */
cudaError_t tsri_cuda_flags_launch(const tsri_cuda_flags *flags, cudaStream_t stream);

cudaError_t tsri_cuda_flags_preload(void);

TSR_END_DECLS

#endif
