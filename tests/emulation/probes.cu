#include "probes.h"

namespace
{

__global__ void copy(uint4 *to, const uint4 *from, int count)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        to[i] = from[i];
}

__global__ void increment(int *counter)
{
    ++*counter;
}

__global__ void reverse(int *values, bool barrier)
{
    __shared__ int tile[64];
    int *own = values + blockIdx.x * 64 + threadIdx.x;
    tile[threadIdx.x] = *own;
    if (barrier)
        __syncthreads();
    *own = tile[63 - threadIdx.x];
}

__global__ void handshake(int *mine, int *theirs, int rounds)
{
    for (int round = 1; round <= rounds; round++) {
        if (threadIdx.x == 0)
            __atomic_store_n(theirs, round, __ATOMIC_RELEASE);
        __syncthreads();
        while (threadIdx.x == 1 && __atomic_load_n(mine, __ATOMIC_ACQUIRE) < round)
            __nanosleep(100);
        __syncthreads();
    }
}

template <class Kernel, class... Arguments>
cudaError_t launch(Kernel kernel, int blocks, int threads, cudaStream_t stream, Arguments... values)
{
    cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), 0, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, values...);
}

} // namespace

cudaError_t probe_copy(void *to, const void *from, int count, int blocks, cudaStream_t stream)
{
    return launch(copy, blocks, 32, stream, (uint4 *)to, (const uint4 *)from, count);
}

cudaError_t probe_increment(int *counter, cudaStream_t stream)
{
    return launch(increment, 1, 1, stream, counter);
}

cudaError_t probe_reverse(int *values, int blocks, bool barrier, cudaStream_t stream)
{
    return launch(reverse, blocks, 64, stream, values, barrier);
}

cudaError_t probe_handshake(int *mine, int *theirs, int rounds, cudaStream_t stream)
{
    return launch(handshake, 1, 4, stream, mine, theirs, rounds);
}
