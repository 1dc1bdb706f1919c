/* Reductions and casts of contiguous f16, bf16 and f32, sixteen bytes of each input at a time. */
#ifndef TSRI_KERNELS_CUDA_VECTORS_CUH
#define TSRI_KERNELS_CUDA_VECTORS_CUH

#include "kernels/cuda/box.cuh"

namespace tsri
{

constexpr int vector_count = TSRI_CUDA_VECTORS_PER_THREAD;
constexpr int inputs_in_flight = 2;

/* A thread's share of one input, as loaded. */
struct Term {
    uint4 vectors[vector_count];
};

TSRI_DEVICE Term load_term(const Box &box, Units<vector_count> &units, uint32_t input)
{
    const tsri_cuda_operand &operand = box.operand(input + 1);
    Term term;
    units.locate(box, operand);
    TSRI_UNROLL
    for (int i = 0; i < vector_count; i++)
        term.vectors[i] = *global<uint4>(operand.data + units.offset[i]);
    return term;
}

/* The same share as f32, with `Lanes` values to a vector. */
template <int Lanes> struct Values {
    static constexpr int count = vector_count * Lanes;
    float at[count];

    template <tsr_dtype Type> TSRI_DEVICE void widen(const Term &term)
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i++) {
            const uint4 &vector = term.vectors[i / Lanes];
            const int k = i % Lanes * 4 / Lanes;
            const uint32_t word = k == 0   ? vector.x
                                  : k == 1 ? vector.y
                                  : k == 2 ? vector.z
                                           : vector.w;
            at[i] = Type == TSR_F32 ? tsri_f32_from_bits(word) : widen_half<Type>(word, i % 2);
        }
    }

    TSRI_DEVICE void widen(tsr_dtype dtype, const Term &term)
    {
        if constexpr (Lanes == 4)
            widen<TSR_F32>(term);
        else if (dtype == TSR_BF16)
            widen<TSR_BF16>(term);
        else
            widen<TSR_F16>(term);
    }

    template <tsr_op Op> TSRI_DEVICE void combine(const Values &other)
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i++)
            at[i] = combine_f32<Op>(at[i], other.at[i]);
    }

    TSRI_DEVICE void combine(uint32_t op, const Values &other)
    {
        if (op == TSR_SUM || op == TSR_AVG)
            combine<TSR_SUM>(other);
        else if (op == TSR_MAX)
            combine<TSR_MAX>(other);
        else if (op == TSR_MIN)
            combine<TSR_MIN>(other);
        else
            combine<TSR_PROD>(other);
    }

    /* The reciprocal of a power of two is exact, and a product is far cheaper than a quotient. */
    TSRI_DEVICE void finish(const tsri_cuda_level &level)
    {
        if (level.op != TSR_AVG)
            return;
        const float divisor = static_cast<float>(level.count);
        if ((level.count & (level.count - 1)) == 0) {
            const float reciprocal = tsri_f32_from_bits((254U << 23) - tsri_f32_bits(divisor));
            TSRI_UNROLL
            for (float &value : at)
                value = TSRI_F32_MUL(value, reciprocal);
        } else {
            TSRI_UNROLL
            for (float &value : at)
                value = TSRI_F32_DIV(value, divisor);
        }
    }

    template <tsr_dtype Type> TSRI_DEVICE void round()
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i += 2) {
            const uint32_t pair = round_pair<Type>(at[i], at[i + 1]);
            at[i] = widen_half<Type>(pair, 0);
            at[i + 1] = widen_half<Type>(pair, 1);
        }
    }
};

/* Level 0 over the inputs from `first`. Several are loaded before any is used, to hide latency. */
template <int Lanes>
TSRI_DEVICE Values<Lanes> fold_inputs(const Box &box, Units<vector_count> &units, uint32_t first)
{
    const tsr_dtype dtype = static_cast<tsr_dtype>(box.header().in_dtype);
    const tsri_cuda_level &level = box.level(0);
    Values<Lanes> result = {};
    TSRI_NO_UNROLL
    for (uint32_t done = 0; done < level.count; done += inputs_in_flight) {
        Term terms[inputs_in_flight] = {};
        TSRI_UNROLL
        for (uint32_t i = 0; i < inputs_in_flight; i++)
            if (i == 0 || done + i < level.count)
                terms[i] = load_term(box, units, first + done + i);
        TSRI_UNROLL
        for (uint32_t i = 0; i < inputs_in_flight; i++) {
            if (i > 0 && done + i >= level.count)
                break;
            Values<Lanes> values;
            values.widen(dtype, terms[i]);
            if (i == 0 && done == 0)
                result = values;
            else
                result.combine(level.op, values);
        }
    }
    result.finish(level);
    return result;
}

/* Four bytes of output, from as many values as that takes. */
template <tsr_dtype Type> TSRI_DEVICE uint32_t round_word(const float *values)
{
    if constexpr (Type == TSR_F32) {
        return tsri_f32_canonical(values[0]);
    } else if constexpr (Type == TSR_F16 || Type == TSR_BF16) {
        return round_pair<Type>(values[0], values[1]);
    } else {
        uint32_t word = 0;
        TSRI_UNROLL
        for (int i = 0; i < 4; i++)
            word |= tsri_narrow_from_f32(Type, values[i]) << (8 * i);
        return word;
    }
}

template <tsr_dtype Type, int Lanes>
TSRI_DEVICE void store_values(char *out, const Units<vector_count> &units,
                              const Values<Lanes> &values)
{
    constexpr int per_word = Type == TSR_F32 ? 1 : Type == TSR_F16 || Type == TSR_BF16 ? 2 : 4;
    constexpr int word_count = Lanes / per_word;
    TSRI_UNROLL
    for (int i = 0; i < vector_count; i++) {
        if (!units.exists(i))
            break;
        uint32_t words[word_count];
        TSRI_UNROLL
        for (int k = 0; k < word_count; k++)
            words[k] = round_word<Type>(&values.at[i * Lanes + k * per_word]);
        char *address = out + units.offset[i];
        if constexpr (word_count == 1) {
            *global<uint32_t>(address) = words[0];
        } else if constexpr (word_count == 2) {
            *global<uint2>(address) = {words[0], words[1]};
        } else {
            TSRI_UNROLL
            for (int k = 0; k < word_count; k += 4)
                *global<uint4>(address + 4 * k) = {words[k], words[k + 1], words[k + 2],
                                                   words[k + 3]};
        }
    }
}

template <int Lanes> TSRI_DEVICE void compute_vectors(const Box &box)
{
    Units<vector_count> units(box);
    if (!units.exists(0))
        return;
    const tsri_cuda_record &header = box.header();
    Values<Lanes> result = {};
    TSRI_NO_UNROLL
    for (uint32_t first = 0; first < header.input_count; first += box.level(0).count) {
        const Values<Lanes> values = fold_inputs<Lanes>(box, units, first);
        if (first == 0)
            result = values;
        else
            result.combine(box.level(1).op, values);
    }
    result.finish(box.level(1));
    if (header.result_dtype != header.out_dtype && header.result_dtype == TSR_BF16)
        result.template round<TSR_BF16>();
    if (header.result_dtype != header.out_dtype && header.result_dtype == TSR_F16)
        result.template round<TSR_F16>();

    char *out = box.operand(0).data;
    units.locate(box, box.operand(0));
    if (header.out_dtype == TSR_F32)
        store_values<TSR_F32>(out, units, result);
    else if (header.out_dtype == TSR_BF16)
        store_values<TSR_BF16>(out, units, result);
    else if (header.out_dtype == TSR_F16)
        store_values<TSR_F16>(out, units, result);
    else if (header.out_dtype == TSR_F8E4M3)
        store_values<TSR_F8E4M3>(out, units, result);
    else
        store_values<TSR_F8E5M2>(out, units, result);
}

} // namespace tsri

#endif
