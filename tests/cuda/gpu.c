#include "cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"

static _Thread_local cudaStream_t stream;

static void require(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "CUDA failed in the test itself: %s\n", cudaGetErrorString(error));
    abort();
}

int gpu_count(void)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess)
        printf("Skipped, for want of a GPU: %s\n", cudaGetErrorString(error));
    return count;
}

void gpu_share_among_processes(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    const char *size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!rank || !size || strtol(size, NULL, 10) <= gpu_count())
        return;
    setenv("NCCL_HOSTID", rank, true);
    setenv("NCCL_SOCKET_IFNAME", "lo", true);
    setenv("NCCL_IB_DISABLE", "1", true);
}

static void *allocate(size_t bytes)
{
    void *data;
    require(cudaMalloc(&data, bytes));
    return data;
}

static void release(void *data)
{
    require(cudaFree(data));
}

static void copy(void *to, const void *from, size_t bytes)
{
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    require(cudaStreamSynchronize(stream));
}

const trial_memory gpu_memory = {TSR_MEMORY_CUDA, allocate, release, copy};

tsr_status gpu_open(trial_rank *rank, tsr_cuda_opts opts)
{
    opts.struct_size = sizeof opts;
    TSRI_TRY(tsr_context_enable_cuda(rank->context, &opts));
    require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    rank->stream = stream;
    return TSR_OK;
}

void gpu_close(trial_rank *rank)
{
    require(cudaStreamSynchronize(rank->stream));
    require(cudaStreamDestroy(rank->stream));
    stream = NULL;
}
