/* Tensors on a GPU, each with a copy on the host for the verifier. Runs use the default stream. */
#include <stdlib.h>
#include <string.h>

#include <cuda_runtime_api.h>

#include <tessera/cuda.h>

#include "ranks/storage.h"

static tsr_status open_device(tsr_context *context, const char *backend, bool ipc)
{
    tsr_cuda_opts opts = TSR_CUDA_OPTS_INIT;
    opts.transport = !strcmp(backend, "nccl")  ? TSR_CUDA_NCCL
                     : !strcmp(backend, "mpi") ? TSR_CUDA_STAGED
                                               : TSR_CUDA_AUTO;
    opts.ipc = ipc;
    opts.choose_device = true;
    return tsr_context_enable_cuda(context, &opts);
}

static tsr_status allocate_copy(tsr_context *context, buffer *out)
{
    out->host = malloc(out->bytes);
    if (!out->host)
        return tsr_fail(TSR_ERR_NOMEM, "rank %d cannot allocate %zu bytes",
                        tsr_context_rank(context), out->bytes);
    return TSR_OK;
}

static tsr_status allocate_user(tsr_context *context, buffer *out)
{
    const cudaError_t error = cudaMalloc(&out->data, out->bytes);
    if (error != cudaSuccess)
        return tsr_fail(TSR_ERR_NOMEM, "rank %d cannot allocate %zu bytes on its GPU: %s",
                        tsr_context_rank(context), out->bytes, cudaGetErrorString(error));
    return allocate_copy(context, out);
}

static void release_user(tsr_context *context, buffer *owned)
{
    (void)context;
    if (owned->data)
        cudaFree(owned->data);
    free(owned->host);
}

static tsr_status allocate_shared(tsr_context *context, buffer *out)
{
    const tsr_status status = tsr_buffer_alloc(context, TSR_MEMORY_CUDA, out->bytes, &out->data);
    return status == TSR_OK ? allocate_copy(context, out) : status;
}

static void release_shared(tsr_context *context, buffer *owned)
{
    tsr_buffer_free(context, TSR_MEMORY_CUDA, owned->data);
    free(owned->host);
}

static tsr_status copy(void *to, const void *from, size_t bytes)
{
    cudaError_t error = cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(NULL); /* Keeps the copy out of a timed run. */
    if (error != cudaSuccess)
        return tsr_fail(TSR_ERR_SYSTEM, "cannot copy %zu bytes to or from the GPU: %s", bytes,
                        cudaGetErrorString(error));
    return TSR_OK;
}

static tsr_status upload(const buffer *both)
{
    return copy(both->data, both->host, both->bytes);
}

static tsr_status download(const buffer *both)
{
    return copy(both->host, both->data, both->bytes);
}

const storage cuda_user_storage = {"cuda",       "user", TSR_MEMORY_CUDA, allocate_user,
                                   release_user, upload, download,        open_device};
const storage cuda_shared_storage = {"cuda",         "shared", TSR_MEMORY_CUDA, allocate_shared,
                                     release_shared, upload,   download,        open_device};
