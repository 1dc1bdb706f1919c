/* Reductions and casts along contiguous rows, a vector of each input at a time. */
#ifndef TSRI_KERNELS_CUDA_VECTORS_CUH
#define TSRI_KERNELS_CUDA_VECTORS_CUH

#include <type_traits>

#include "kernels/cuda/lanes.cuh"

namespace tsri
{

/* Reads `Count` words for each vector, in pieces if it is misaligned. The cache joins those of
 * neighbouring threads. */
template <int Count> TSRI_DEVICE Term load_term(const Box &box, Vectors &units, uint32_t index)
{
    const tsri_cuda_operand &input = box.operand(index + 1);
    Term term = {};
    units.locate(box, input);
    if (input.alignment >= 4 * Count) {
        using Vector =
            std::conditional_t<Count == 4, uint4, std::conditional_t<Count == 2, uint2, uint32_t>>;
        TSRI_UNROLL
        for (int i = 0; i < vector_count; i++) {
            const Vector vector = *global<Vector>(input.data + units.offset[i]);
            memcpy(&term.words[Count * i], &vector, sizeof vector);
        }
    } else if (input.alignment >= 4) {
        TSRI_UNROLL
        for (int i = 0; i < vector_count * Count; i++)
            term.words[i] = global<uint32_t>(input.data + units.offset[i / Count])[i % Count];
    } else {
        TSRI_UNROLL
        for (int i = 0; i < vector_count * Count; i++) {
            const uint16_t *halves =
                global<uint16_t>(input.data + units.offset[i / Count]) + i % Count * 2;
            term.words[i] = halves[0] | uint32_t{halves[1]} << 16;
        }
    }
    return term;
}

template <class Lanes>
TSRI_DEVICE void combine(uint32_t op, tsr_dtype dtype, Lanes &result, const Lanes &term)
{
    if (op == TSR_SUM || op == TSR_AVG)
        result.template combine<TSR_SUM>(dtype, term);
    else if (op == TSR_MAX)
        result.template combine<TSR_MAX>(dtype, term);
    else if (op == TSR_MIN)
        result.template combine<TSR_MIN>(dtype, term);
    else
        result.template combine<TSR_PROD>(dtype, term);
}

/* Level 0 over the inputs from `first`. Two are loaded before either is used, to hide latency. */
template <class Lanes> TSRI_DEVICE Lanes fold_inputs(const Box &box, Vectors &units, uint32_t first)
{
    const tsr_dtype dtype = static_cast<tsr_dtype>(box.header().in_dtype);
    const tsri_cuda_level &level = box.level(0);
    Lanes result = {};
    TSRI_NO_UNROLL
    for (uint32_t done = 0; done < level.count; done += 2) {
        const bool paired = done + 1 < level.count;
        const Term left = load_term<Lanes::vector_words>(box, units, first + done);
        const Term right =
            paired ? load_term<Lanes::vector_words>(box, units, first + done + 1) : Term{};
        Lanes term;
        term.unpack(dtype, left);
        if (done == 0)
            result = term;
        else
            combine(level.op, dtype, result, term);
        if (paired) {
            term.unpack(dtype, right);
            combine(level.op, dtype, result, term);
        }
    }
    result.finish(level);
    return result;
}

template <class Lanes> TSRI_DEVICE void fold_levels(const Box &box, Vectors &units)
{
    const tsr_dtype dtype = static_cast<tsr_dtype>(box.header().in_dtype);
    Lanes result = {};
    TSRI_NO_UNROLL
    for (uint32_t first = 0; first < box.header().input_count; first += box.level(0).count) {
        const Lanes term = fold_inputs<Lanes>(box, units, first);
        if (first == 0)
            result = term;
        else
            combine(box.level(1).op, dtype, result, term);
    }
    result.finish(box.level(1));
    units.locate(box, box.operand(0));
    result.store(box, units);
}

/* Complex numbers come here only to be added or, in c128, averaged, which treats their parts alike.
 */
TSRI_DEVICE void compute_vectors(const Box &box)
{
    Vectors units(box);
    if (!units.exists(0))
        return;
    const uint32_t dtype = box.header().in_dtype;
    if (dtype == TSR_BF16 || dtype == TSR_F16)
        fold_levels<Floats<2>>(box, units);
    else if (dtype == TSR_F32 || dtype == TSR_C64)
        fold_levels<Floats<4>>(box, units);
    else if (dtype == TSR_F64 || dtype == TSR_C128)
        fold_levels<Words<TSR_F64>>(box, units);
    else if (dtype == TSR_I32 || dtype == TSR_U32)
        fold_levels<Words<TSR_I32, TSR_U32>>(box, units);
    else if (dtype == TSR_I64 || dtype == TSR_U64)
        fold_levels<Words<TSR_I64, TSR_U64>>(box, units);
    else if (dtype == TSR_F8E4M3 || dtype == TSR_F8E5M2)
        fold_levels<Floats<1>>(box, units);
    else if (dtype == TSR_I16 || dtype == TSR_U16)
        fold_levels<Words<TSR_I16, TSR_U16>>(box, units);
    else
        fold_levels<Words<TSR_I8, TSR_U8>>(box, units);
}

} // namespace tsri

#endif
