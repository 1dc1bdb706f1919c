/* All that the program calls of libtessera_cuda, the CUDA runtime and NCCL. Each function passes
 * its call to the real one, loaded on first use, so the program starts where none is installed. */
#include <dlfcn.h>

#include <cuda_runtime_api.h>
#ifdef CLI_HAVE_NCCL
#include <nccl.h>
#endif

#include <tessera/cuda.h>

#include "base/forward.h"

/* Looks in the library and in those that it links. NULL, with dlerror() set, on failure. */
static void *find(const char *name)
{
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

#define FORWARD(...) TSRI_FORWARD(find, __VA_ARGS__)

static tsr_status absent(void)
{
    return tsr_fail(TSR_ERR_UNSUPPORTED, "cannot load CUDA: %s", dlerror());
}

tsr_status tsr_context_enable_cuda(tsr_context *context, const tsr_cuda_opts *opts)
{
    FORWARD(tsr_context_enable_cuda, absent(), context, opts);
}

tsr_status tsr_context_wait_stream(tsr_context *context, void *stream)
{
    FORWARD(tsr_context_wait_stream, absent(), context, stream);
}

/* The parameters have the names that the headers give them. */

#ifndef CLI_LINKS_CUDART
const char *cudaGetErrorString(cudaError_t error)
{
    FORWARD(cudaGetErrorString, "CUDA is not loaded", error);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    FORWARD(cudaMalloc, cudaErrorSymbolNotFound, devPtr, size);
}

cudaError_t cudaFree(void *devPtr)
{
    FORWARD(cudaFree, cudaErrorSymbolNotFound, devPtr);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    FORWARD(cudaMemcpy, cudaErrorSymbolNotFound, dst, src, count, kind);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    FORWARD(cudaStreamSynchronize, cudaErrorSymbolNotFound, stream);
}
#endif

#ifdef CLI_HAVE_NCCL
#include "comm/cuda/loaded/forwards.h"

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    FORWARD(ncclCommInitRank, ncclSystemError, comm, nranks, commId, rank);
}
#endif
