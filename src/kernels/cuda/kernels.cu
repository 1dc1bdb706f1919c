/* The kernels, which run one block of one record each, and their launch. */
#include <cuda_runtime.h>

#include "base/status.h"
#include "kernels/cuda/copy.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/error.h"
#include "kernels/cuda/means.cuh"
#include "kernels/cuda/vectors.cuh"

namespace tsri
{

/* A launch costs more the larger its parameters are, so the kernels come in two sizes. */
constexpr uint32_t small_table = 4080;
constexpr uint32_t large_table = TSRI_CUDA_TABLE_BYTES;

/* Blocks per multiprocessor. The H100 was timed with seven, at which sm_100 would spill. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
constexpr int compute_blocks = 7;
#else
[[maybe_unused]] constexpr int compute_blocks = 6;
#endif

template <uint32_t Bytes> struct Table {
    alignas(8) unsigned char bytes[Bytes];
    uint32_t box_count;
};

/* For batches with no arithmetic. It needs few registers, so more of its threads fit. */
template <uint32_t Bytes>
__global__ void __launch_bounds__(TSRI_CUDA_BLOCK_THREADS)
    copy_kernel(const Table<Bytes> __grid_constant__ table)
{
    const Box box = find_box(table.bytes, Bytes, table.box_count);
    if (box.header().path == TSRI_CUDA_COPY)
        copy(box);
    else
        fill(box);
}

template <uint32_t Bytes>
__global__ void __launch_bounds__(TSRI_CUDA_BLOCK_THREADS, compute_blocks)
    compute_kernel(const Table<Bytes> __grid_constant__ table)
{
    const Box box = find_box(table.bytes, Bytes, table.box_count);
    const uint32_t path = box.header().path;
    if (path == TSRI_CUDA_VECTORS)
        compute_vectors(box);
    else if (path == TSRI_CUDA_COPY)
        copy(box);
    else if (path == TSRI_CUDA_FILL)
        fill(box);
    else if (path == TSRI_CUDA_MEANS)
        compute_means(box);
    else
        compute_elements(box);
}

template <uint32_t Bytes> static auto kernel_for(bool computes)
{
    return computes ? &compute_kernel<Bytes> : &copy_kernel<Bytes>;
}

static size_t directory_bytes(const tsri_cuda_batch &batch)
{
    return batch.box_count * sizeof(tsri_cuda_entry);
}

template <uint32_t Bytes> static cudaError_t launch(const tsri_cuda_batch &batch)
{
    const size_t directory = directory_bytes(batch);
    const char *storage = reinterpret_cast<const char *>(batch.storage);
    Table<Bytes> table = {};
    memcpy(table.bytes, storage, batch.record_bytes);
    memcpy(table.bytes + Bytes - directory, storage + sizeof batch.storage - directory, directory);
    table.box_count = batch.box_count;

    cudaLaunchConfig_t config = {};
    config.gridDim.x = batch.block_count;
    config.gridDim.y = config.gridDim.z = 1;
    config.blockDim.x = TSRI_CUDA_BLOCK_THREADS;
    config.blockDim.y = config.blockDim.z = 1;
    config.stream = batch.stream;
    return cudaLaunchKernelEx(&config, kernel_for<Bytes>(batch.computes), table);
}

} // namespace tsri

tsr_status tsri_cuda_launch(const tsri_cuda_batch *batch)
{
    using namespace tsri;
    const bool small = batch->record_bytes + directory_bytes(*batch) <= small_table;
    return tsri_cuda_status(small ? launch<small_table>(*batch) : launch<large_table>(*batch),
                            "launch a GPU kernel");
}

tsr_status tsri_cuda_preload_kernels(void)
{
    using namespace tsri;
    const void *const kernels[] = {reinterpret_cast<const void *>(kernel_for<small_table>(false)),
                                   reinterpret_cast<const void *>(kernel_for<small_table>(true)),
                                   reinterpret_cast<const void *>(kernel_for<large_table>(false)),
                                   reinterpret_cast<const void *>(kernel_for<large_table>(true))};
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        TSRI_TRY(
            tsri_cuda_status(cudaFuncGetAttributes(&attributes, kernel), "load the GPU kernels"));
    return tsri_cuda_preload_block_kernel();
}
