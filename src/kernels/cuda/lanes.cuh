/* A thread's share of a reduction, as numbers. Floats and Words have the same four steps:
 * unpack a term, combine, finish a level, and store. means.cuh averages Floats. */
#ifndef TSRI_KERNELS_CUDA_LANES_CUH
#define TSRI_KERNELS_CUDA_LANES_CUH

#include "kernels/cuda/box.cuh"

namespace tsri
{

constexpr int vector_count = TSRI_CUDA_VECTORS_PER_THREAD;
using Vectors = Units<vector_count>;

/* A thread's share of one input, as loaded. Short vectors fill only the front. */
struct Term {
    uint32_t words[vector_count * 4];
};

/* Writes `Count` words for each of the thread's vectors, as widely as the alignment allows. */
template <int Count>
TSRI_DEVICE void store_words(const Box &box, const Vectors &units,
                             const uint32_t (&all)[vector_count * Count])
{
    const uint32_t alignment = box.operand(0).alignment;
    TSRI_UNROLL
    for (int i = 0; i < vector_count; i++) {
        if (!units.exists(i))
            break;
        const uint32_t *words = all + i * Count;
        char *out = box.operand(0).data + units.offset[i];
        if (Count >= 4 && alignment == 16) {
            TSRI_UNROLL
            for (int k = 0; k + 4 <= Count; k += 4)
                global<uint4>(out)[k / 4] = {words[k], words[k + 1], words[k + 2], words[k + 3]};
        } else if (Count == 2 && alignment >= 8) {
            *global<uint2>(out) = {words[0], words[Count - 1]};
        } else if (alignment >= 4) {
            TSRI_UNROLL
            for (int k = 0; k < Count; k++)
                global<uint32_t>(out)[k] = words[k];
        } else {
            TSRI_UNROLL
            for (int k = 0; k < 2 * Count; k++)
                global<uint16_t>(out)[k] = static_cast<uint16_t>(words[k / 2] >> (k % 2 * 16));
        }
    }
}

/* Types of `Size` bytes that accumulate in f32. */
template <int Size, int Lanes = TSRI_CUDA_LANES(Size, true)> struct Floats {
    static constexpr int lanes = Lanes;
    static constexpr int vector_words = lanes * Size / 4;
    static constexpr int count = vector_count * lanes;
    float at[count];

    template <tsr_dtype Type> TSRI_DEVICE void widen(const uint32_t *words)
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i++) {
            if constexpr (Type == TSR_F16 || Type == TSR_BF16)
                at[i] = widen_half<Type>(words[i / 2], i % 2);
            else
                at[i] = tsri_f32_from_narrow(Type, words[i / 4] >> (i % 4 * 8) & 0xff);
        }
    }

    TSRI_DEVICE void unpack(tsr_dtype dtype, const Term &term)
    {
        if constexpr (Size == 4) {
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                at[i] = tsri_f32_from_bits(term.words[i]);
        } else if constexpr (Size == 1) {
            if (dtype == TSR_F8E4M3)
                widen<TSR_F8E4M3>(term.words);
            else
                widen<TSR_F8E5M2>(term.words);
        } else if (dtype == TSR_BF16) {
            widen<TSR_BF16>(term.words);
        } else {
            widen<TSR_F16>(term.words);
        }
    }

    template <tsr_op Op> TSRI_DEVICE void combine(tsr_dtype, const Floats &other)
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i++)
            at[i] = combine_f32<Op>(at[i], other.at[i]);
    }

    TSRI_DEVICE void finish(const tsri_cuda_level &)
    {
    }

    template <tsr_dtype Type> TSRI_DEVICE void to_pairs(uint32_t *pairs) const
    {
        TSRI_UNROLL
        for (int i = 0; i < count / 2; i++)
            pairs[i] = round_pair<Type>(at[2 * i], at[2 * i + 1]);
    }

    template <tsr_dtype Type> TSRI_DEVICE void round()
    {
        uint32_t pairs[count / 2];
        to_pairs<Type>(pairs);
        widen<Type>(pairs);
    }

    TSRI_DEVICE void store(const Box &box, const Vectors &units)
    {
        const tsri_cuda_record &header = box.header();
        if (header.result_dtype != header.out_dtype && header.result_dtype == TSR_BF16)
            round<TSR_BF16>();
        if (header.result_dtype != header.out_dtype && header.result_dtype == TSR_F16)
            round<TSR_F16>();

        if (header.out_dtype == TSR_BF16 || header.out_dtype == TSR_F16) {
            uint32_t pairs[count / 2];
            if (header.out_dtype == TSR_BF16)
                to_pairs<TSR_BF16>(pairs);
            else
                to_pairs<TSR_F16>(pairs);
            store_words<lanes / 2>(box, units, pairs);
        } else if (header.out_dtype == TSR_F8E4M3 || header.out_dtype == TSR_F8E5M2) {
            const tsr_dtype dtype = header.out_dtype == TSR_F8E4M3 ? TSR_F8E4M3 : TSR_F8E5M2;
            uint32_t quads[count / 4] = {};
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                quads[i / 4] |= tsri_narrow_from_f32(dtype, at[i]) << (i % 4 * 8);
            store_words<lanes / 4>(box, units, quads);
        } else {
            uint32_t words[count];
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                words[i] = tsri_f32_canonical(at[i]);
            store_words<lanes>(box, units, words);
        }
    }
};

/* Types that are their own accumulator and are not cast: f64, or an integer of either sign. Bool
 * is u8, made 0 or 1 at the end. */
template <tsr_dtype Type, tsr_dtype Unsigned = Type> struct Words : Term {
    static constexpr int bits = 8 * tsri_dtype_size(Type);
    static constexpr int vector_words = 4;
    static constexpr int count = vector_count * vector_words * 32 / bits;
    static constexpr uint32_t mask = static_cast<uint32_t>(UINT64_MAX >> (64 - bits));

    TSRI_DEVICE uint64_t get(int i) const
    {
        const uint32_t *word = words + i * bits / 32;
        if constexpr (bits == 64)
            return word[0] | uint64_t{word[1]} << 32;
        else
            return *word >> (i * bits % 32) & mask;
    }

    TSRI_DEVICE void set(int i, uint64_t x)
    {
        uint32_t *word = words + i * bits / 32;
        const int shift = i * bits % 32;
        *word = (*word & ~(mask << shift)) | static_cast<uint32_t>(x) << shift;
        if constexpr (bits == 64)
            word[1] = static_cast<uint32_t>(x >> 32);
    }

    TSRI_DEVICE void unpack(tsr_dtype, const Term &term)
    {
        static_cast<Term &>(*this) = term;
    }

    template <tsr_op Op> TSRI_DEVICE void combine(tsr_dtype dtype, const Words &other)
    {
        TSRI_UNROLL
        for (int i = 0; i < count; i++) {
            const uint64_t a = get(i);
            const uint64_t b = other.get(i);
            if constexpr (Type == TSR_F64)
                set(i, tsri_f64_bits(
                           tsri_f64_combine(Op, tsri_f64_from_bits(a), tsri_f64_from_bits(b))));
            else if ((Op == TSR_MAX || Op == TSR_MIN) && dtype == Type)
                set(i, tsri_integer_combine(Op, Type, a, b));
            else
                set(i, tsri_integer_combine(Op, Unsigned, a, b));
        }
    }

    /* Integers have no average. */
    TSRI_DEVICE void finish([[maybe_unused]] const tsri_cuda_level &level)
    {
        if constexpr (Type == TSR_F64) {
            if (level.op != TSR_AVG)
                return;
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                set(i, tsri_scalar_finish(TSR_AVG, Type, tsri_scalar_of(get(i), 0),
                                          static_cast<int>(level.count))
                           .low);
        }
    }

    TSRI_DEVICE void store(const Box &box, const Vectors &units)
    {
        if constexpr (Type == TSR_F64) {
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                set(i, tsri_f64_canonical(tsri_f64_from_bits(get(i))));
        } else if (Type == TSR_I8 && box.header().in_dtype == TSR_BOOL) {
            TSRI_UNROLL
            for (int i = 0; i < count; i++)
                set(i, get(i) != 0);
        }
        store_words<vector_words>(box, units, words);
    }
};

} // namespace tsri

#endif
