/* The kernel for block tasks, in which each CTA runs a part of one record, and its launch. */
#include <cuda_runtime.h>

#include "kernels/cuda/error.h"
#include "kernels/cuda/strips.cuh"
#include "kernels/cuda/tiles.cuh"

namespace tsri
{

/* CTAs on a multiprocessor, so that one loads while another computes. sm_100 would spill at three.
 */
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900)
constexpr int resident_ctas = 3;
#else
[[maybe_unused]] constexpr int resident_ctas = 2;
#endif

__global__ void __launch_bounds__(TSRI_CUDA_CTA_THREADS, resident_ctas)
    block_kernel(const tsri_cuda_block_table __grid_constant__ table)
{
    uint32_t index = 0;
    TSRI_NO_UNROLL
    for (uint32_t step = TSRI_CUDA_BLOCK_TASKS / 2; step > 0; step /= 2)
        if (index + step < table.count && table.end_cta[index + step - 1] <= blockIdx.x)
            index += step;
    const Record &record = table.records[index];
    const uint32_t cta = blockIdx.x - (index > 0 ? table.end_cta[index - 1] : 0);
    const int64_t thread = int64_t{cta} * TSRI_CUDA_CTA_THREADS + threadIdx.x;

    if (thread == 0)
        tsri_write_global_scale(&record.task);
    if (!record.tiled)
        run_strip(record, thread);
    else if (record.task.wide_dtype == TSR_F32)
        run_tile<4>(record, thread);
    else
        run_tile<2>(record, thread);
}

} // namespace tsri

tsr_status tsri_cuda_launch_blocks(const tsri_cuda_block_table *table, cudaStream_t stream)
{
    cudaLaunchConfig_t config = {};
    config.gridDim.x = table->end_cta[table->count - 1];
    config.gridDim.y = config.gridDim.z = 1;
    config.blockDim.x = TSRI_CUDA_CTA_THREADS;
    config.blockDim.y = config.blockDim.z = 1;
    config.stream = stream;
    return tsri_cuda_status(cudaLaunchKernelEx(&config, tsri::block_kernel, *table),
                            "launch a GPU kernel");
}

tsr_status tsri_cuda_preload_block_kernel(void)
{
    cudaFuncAttributes attributes;
    return tsri_cuda_status(
        cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(tsri::block_kernel)),
        "load the GPU kernels");
}
