/* The CUDA runtime's errors as statuses. */
#ifndef TSRI_KERNELS_CUDA_ERROR_H
#define TSRI_KERNELS_CUDA_ERROR_H

#include <cuda_runtime_api.h>

#include <tessera/base.h>

/* Turns a runtime error into a status that says what could not be done. */
static inline tsr_status tsri_cuda_status(cudaError_t error, const char *action)
{
    if (error == cudaSuccess)
        return TSR_OK;
    (void)cudaGetLastError(); /* Or the caller's next check would find it. */
    return tsr_fail(error == cudaErrorMemoryAllocation ? TSR_ERR_NOMEM : TSR_ERR_SYSTEM,
                    "CUDA cannot %s: %s", action, cudaGetErrorString(error));
}

#endif
