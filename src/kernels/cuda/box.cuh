/* A thread's view of its record: which units are its own, and where they lie. */
#ifndef TSRI_KERNELS_CUDA_BOX_CUH
#define TSRI_KERNELS_CUDA_BOX_CUH

#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/table.h"

namespace tsri
{

/* Only plain loads and stores go through this: a peer may have written the memory just now. */
template <class T> TSRI_DEVICE T *global(char *address)
{
    return reinterpret_cast<T *>(address);
}

struct Box {
    const unsigned char *record;
    uint32_t block; /* Counted from the record's first. */

    template <class T> TSRI_DEVICE const T &item(uint32_t at, uint32_t index = 0) const
    {
        return *reinterpret_cast<const T *>(record + (at + index * uint32_t{sizeof(T)}));
    }

    TSRI_DEVICE const tsri_cuda_record &header() const
    {
        return item<tsri_cuda_record>(0);
    }

    TSRI_DEVICE const tsri_cuda_loop &loop(uint32_t index) const
    {
        return item<tsri_cuda_loop>(sizeof(tsri_cuda_record), index);
    }

    /* 0 is the output. */
    TSRI_DEVICE const tsri_cuda_operand &operand(uint32_t index) const
    {
        return item<tsri_cuda_operand>(
            sizeof(tsri_cuda_record) + header().depth * sizeof(tsri_cuda_loop), index);
    }

    TSRI_DEVICE const tsri_cuda_level &level(uint32_t index) const
    {
        return item<tsri_cuda_level>(header().extra_at, index);
    }
};

/* The box of this block, by bisection of the directory. */
TSRI_DEVICE Box find_box(const unsigned char *table, uint32_t table_bytes, uint32_t box_count)
{
    const Box whole = {table, 0};
    const uint32_t last = table_bytes / sizeof(tsri_cuda_entry) - 1;
    uint32_t found = 0;
    TSRI_NO_UNROLL
    for (uint32_t left = box_count; left > 1; left -= left / 2)
        if (whole.item<tsri_cuda_entry>(0, last - found - left / 2).first_block <= blockIdx.x)
            found += left / 2;
    const tsri_cuda_entry &entry = whole.item<tsri_cuda_entry>(0, last - found);
    return {table + entry.record_at, blockIdx.x - entry.first_block};
}

/* The N units of this thread, and their offsets in the operand last located. */
template <int N> struct Units {
    uint32_t first;
    uint32_t count; /* In the whole box. */
    uint32_t strides_at = 0;
    int64_t offset[N] = {};

    TSRI_DEVICE explicit Units(const Box &box)
        : first(box.block * (N * TSRI_CUDA_BLOCK_THREADS) + threadIdx.x),
          count(box.header().unit_count)
    {
    }

    TSRI_DEVICE bool exists(int i) const
    {
        return first + i * TSRI_CUDA_BLOCK_THREADS < count;
    }

    /* A unit past the end takes the place of the first, so that loads need no test. */
    TSRI_DEVICE void locate(const Box &box, const tsri_cuda_operand &operand)
    {
        if (operand.strides_at == strides_at)
            return;
        strides_at = operand.strides_at;
        const tsri_cuda_record &header = box.header();
        if (N > 1 && header.unit_step == 0)
            return walk<N>(box);
        walk<1>(box);
        const int64_t unit_step =
            header.unit_step * box.item<int64_t>(strides_at, header.unit_step_loop);
        TSRI_UNROLL
        for (int i = 1; i < N; i++)
            offset[i] = exists(i) ? offset[i - 1] + unit_step : offset[0];
    }

    /* Turns the numbers of the first `Count` units into indices, and those into offsets. */
    template <int Count> TSRI_DEVICE void walk(const Box &box)
    {
        const uint32_t outer = box.header().depth - 1U;
        uint32_t index[Count];
        TSRI_UNROLL
        for (int i = 0; i < Count; i++) {
            index[i] = first + (exists(i) ? i * TSRI_CUDA_BLOCK_THREADS : 0);
            offset[i] = 0;
        }
        TSRI_NO_UNROLL
        for (uint32_t k = 0; k < outer; k++) {
            const tsri_cuda_loop &loop = box.loop(k);
            const int64_t stride = box.item<int64_t>(strides_at, k);
            TSRI_UNROLL
            for (int i = 0; i < Count; i++) {
                const uint32_t high = uint64_t{index[i]} * loop.multiplier >> 32;
                const uint32_t quotient = (high + index[i]) >> loop.shift;
                offset[i] += (index[i] - quotient * loop.extent) * stride;
                index[i] = quotient;
            }
        }
        TSRI_UNROLL
        for (int i = 0; i < Count; i++)
            offset[i] += index[i] * box.item<int64_t>(strides_at, outer);
    }
};

/* Writes the low `width` bytes of `bits`, up to 8, at an address aligned to that. */
TSRI_DEVICE void store_piece(char *address, uint32_t width, uint64_t bits)
{
    if (width == 8)
        *global<uint64_t>(address) = bits;
    else if (width == 4)
        *global<uint32_t>(address) = static_cast<uint32_t>(bits);
    else if (width == 2)
        *global<uint16_t>(address) = static_cast<uint16_t>(bits);
    else
        *global<uint8_t>(address) = static_cast<uint8_t>(bits);
}

} // namespace tsri

#endif
