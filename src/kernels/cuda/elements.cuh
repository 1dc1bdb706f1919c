/* Any reduction and any cast, one element to a thread. Types and operators are read at run time,
 * alike in all threads, so that there is one copy of the code and no divergence. */
#ifndef TSRI_KERNELS_CUDA_ELEMENTS_CUH
#define TSRI_KERNELS_CUDA_ELEMENTS_CUH

#include "kernels/cuda/box.cuh"

namespace tsri
{

TSRI_DEVICE uint64_t load_piece(char *address, uint32_t width)
{
    if (width == 8)
        return *global<uint64_t>(address);
    if (width == 4)
        return *global<uint32_t>(address);
    return width == 2 ? *global<uint16_t>(address) : *global<uint8_t>(address);
}

/* The widest access, up to 8 bytes, that suits an element. */
TSRI_DEVICE uint32_t piece_width(uint32_t size, uint32_t alignment)
{
    const uint32_t bits = size | alignment | 8;
    return bits & (0 - bits);
}

TSRI_DEVICE tsri_scalar load_element(char *address, uint32_t size, uint32_t alignment)
{
    const uint32_t width = piece_width(size, alignment);
    tsri_scalar x = {0, 0};
    TSRI_NO_UNROLL
    for (uint32_t at = 0; at < size; at += width) {
        const uint64_t bits = load_piece(address + at, width) << (8 * (at & 7));
        x.low |= at < 8 ? bits : 0;
        x.high |= at < 8 ? 0 : bits;
    }
    return x;
}

TSRI_DEVICE void store_element(char *address, uint32_t size, uint32_t alignment, tsri_scalar x)
{
    const uint32_t width = piece_width(size, alignment);
    const uint64_t low = x.low;
    const uint64_t high = x.high;
    TSRI_NO_UNROLL
    for (uint32_t at = 0; at < size; at += width)
        store_piece(address + at, width, (at < 8 ? low : high) >> (8 * (at & 7)));
}

/* The running results of the open levels. Push and pop shift the entries, because an array indexed
 * at run time could not stay in registers. */
struct Stack {
    tsri_scalar entries[TSR_MAX_AXES] = {};

    TSRI_DEVICE void push(tsri_scalar x)
    {
        TSRI_UNROLL
        for (int i = TSR_MAX_AXES - 1; i > 0; i--)
            entries[i] = entries[i - 1];
        entries[0] = x;
    }

    TSRI_DEVICE tsri_scalar pop()
    {
        const tsri_scalar top = entries[0];
        TSRI_UNROLL
        for (int i = 0; i < TSR_MAX_AXES - 1; i++)
            entries[i] = entries[i + 1];
        return top;
    }
};

/* Folds a term into level 0, and each result that this completes into the next level. Returns the
 * last result completed, which after the last input is that of the whole reduction. */
TSRI_DEVICE tsri_scalar fold_term(const Box &box, const tsri_cuda_operand &input, Stack &stack,
                                  tsri_scalar x)
{
    const tsr_dtype in_dtype = static_cast<tsr_dtype>(box.header().in_dtype);
    const tsr_dtype dtype = tsri_dtype_accumulator(in_dtype);
    x = tsri_scalar_widen(in_dtype, x);
    TSRI_NO_UNROLL
    for (uint32_t level = 0; level < box.header().level_count; level++) {
        const tsr_op op = static_cast<tsr_op>(box.level(level).op);
        x = tsri_scalar_begin(op, dtype, x);
        if (input.opens >> level & 1)
            stack.push(x);
        else
            stack.entries[0] =
                tsri_scalar_combine(op, tsri_total_dtype(op, dtype), stack.entries[0], x);
        if (level == input.closes)
            break;
        x = tsri_scalar_finish(op, dtype, stack.pop(), static_cast<int>(box.level(level).count));
    }
    return x;
}

TSRI_DEVICE void compute_elements(const Box &box)
{
    Units<1> unit(box);
    if (!unit.exists(0))
        return;
    const tsri_cuda_record &header = box.header();
    const uint32_t in_size = tsri_dtype_size(static_cast<tsr_dtype>(header.in_dtype));
    Stack stack;
    tsri_scalar x = {0, 0};
    TSRI_NO_UNROLL
    for (uint32_t i = 1; i <= header.input_count; i++) {
        const tsri_cuda_operand &input = box.operand(i);
        unit.locate(box, input);
        x = load_element(input.data + unit.offset[0], in_size, input.alignment);
        if (header.level_count > 0)
            x = fold_term(box, input, stack, x);
    }
    const tsr_dtype result_dtype = static_cast<tsr_dtype>(header.result_dtype);
    const tsr_dtype out_dtype = static_cast<tsr_dtype>(header.out_dtype);
    if (header.level_count > 0)
        x = tsri_scalar_round(result_dtype, x);
    unit.locate(box, box.operand(0));
    store_element(box.operand(0).data + unit.offset[0], tsri_dtype_size(out_dtype),
                  box.operand(0).alignment, tsri_scalar_cast(out_dtype, result_dtype, x));
}

} // namespace tsri

#endif
