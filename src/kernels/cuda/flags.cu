#include "kernels/cuda/flags.h"

#include <cuda/atomic>

namespace
{

using shared_word = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;

constexpr unsigned spins_between_checks = 64; /* Reading pinned host memory is slow. */

__device__ int64_t now_ns()
{
#ifdef TESSERA_EMULATED
    return emu::now_ns();
#else
    int64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#endif
}

__device__ void await(const tsri_cuda_flags &flags, const tsri_cuda_flag &flag, uint64_t value)
{
    const int64_t start = now_ns();
    for (unsigned spins = 1; shared_word(*flag.counter).load(cuda::memory_order_acquire) < value;
         spins++) {
        if (spins % spins_between_checks == 0 &&
            (shared_word(flags.status->aborted).load(cuda::memory_order_relaxed) ||
             now_ns() - start > flags.timeout_ns)) {
            shared_word(*flags.gave_up).store(1, cuda::memory_order_relaxed);
            shared_word(flags.status->late_rank).store(flag.rank + 1, cuda::memory_order_release);
            return;
        }
        __nanosleep(64);
    }
}

/* One thread for each flag. */
__global__ void __launch_bounds__(TSRI_CUDA_MAX_FLAGS)
    raise_and_await(const tsri_cuda_flags __grid_constant__ flags)
{
    const tsri_cuda_flag &flag = flags.list[threadIdx.x];
    const bool live = !shared_word(*flags.gave_up).load(cuda::memory_order_relaxed);
    const uint64_t value = ++*flag.sequence;
    if (live && !flag.awaits)
        shared_word(*flag.counter).store(value, cuda::memory_order_release);
    __syncthreads();
    if (live && flag.awaits)
        await(flags, flag, value);
}

} // namespace

cudaError_t tsri_cuda_flags_launch(const tsri_cuda_flags *flags, cudaStream_t stream)
{
    const cudaLaunchConfig_t config = {dim3(1), dim3(flags->count), 0, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, raise_and_await, *flags);
}

cudaError_t tsri_cuda_flags_preload(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(raise_and_await));
}
