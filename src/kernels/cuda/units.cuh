/* The units of block tasks: eight adjacent columns, wide or as codes, in a thread's registers. */
#ifndef TSRI_KERNELS_CUDA_UNITS_CUH
#define TSRI_KERNELS_CUDA_UNITS_CUH

#include "kernels/blocks.h"
#include "kernels/cuda/block_table.h"
#include "kernels/cuda/box.cuh"
#include "kernels/division.h"

namespace tsri
{

using Record = tsri_cuda_block_record;
using Floats = float[TSRI_CUDA_UNIT];

TSRI_DEVICE void multiply(Floats &x, float factor)
{
    TSRI_UNROLL
    for (int i = 0; i < TSRI_CUDA_UNIT; i++)
        x[i] = TSRI_F32_MUL(x[i], factor);
}

/* The bits of elements of `Size` bytes. */
template <int Size> struct WideUnit {
    static constexpr int word_count = TSRI_CUDA_UNIT * Size / 4;
    uint32_t words[word_count] = {};

    TSRI_DEVICE void load(const char *address)
    {
        TSRI_UNROLL
        for (int k = 0; k < word_count; k += 4) {
            const uint4 x = *global<uint4>(const_cast<char *>(address) + 4 * k);
            words[k] = x.x, words[k + 1] = x.y, words[k + 2] = x.z, words[k + 3] = x.w;
        }
    }

    /* The largest magnitude, at the top of a word with no sign. maximum_of_key() converts it. */
    TSRI_DEVICE uint32_t key() const
    {
        uint32_t most = 0;
        TSRI_UNROLL
        for (const uint32_t word : words)
            most = max(most, Size == 2 ? max(word << 1, word << 17) : word << 1);
        return most;
    }

    TSRI_DEVICE void widen(tsr_dtype dtype, Floats &x) const
    {
        if (Size == 2 && dtype == TSR_F16) {
            TSRI_UNROLL
            for (int i = 0; i < TSRI_CUDA_UNIT; i++)
                x[i] = widen_half<TSR_F16>(words[i / 2], i % 2);
            return;
        }
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++)
            x[i] = Size == 2 ? widen_half<TSR_BF16>(words[i / 2], i % 2)
                             : tsri_f32_from_bits(words[i % word_count]);
    }
};

TSRI_DEVICE uint32_t maximum_of_key(tsr_dtype dtype, uint32_t key)
{
    if (dtype == TSR_F16)
        return tsri_maximum_of(widen_half<TSR_F16>(key >> 17, 0));
    return tsri_maximum_of(tsri_f32_from_bits(dtype == TSR_F32 ? key >> 1 : key >> 17 << 16));
}

/* The greatest among `lanes` neighbours, a power of two. The whole warp must call it. */
TSRI_DEVICE uint32_t greatest_in_warp(uint32_t value, uint32_t lanes)
{
    TSRI_NO_UNROLL
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        value = max(value, __shfl_xor_sync(0xffffffffU, value, static_cast<int>(distance)));
    return value;
}

/* 2^23 plus the code of the magnitude, which is the least of three lines through the values of
 * E2M1. The adder rounds each. */
TSRI_DEVICE float round_to_e2m1(float value)
{
    const float x = fabsf(value);
    return fminf(fminf(fmaf(x, 2, 0x1p23F), x + (0x1p23F + 2)),
                 fminf(fmaf(x, 0.5F, 0x1p23F + 4), 0x1p23F + 7));
}

/* The codes, packed as in memory. */
template <tsri_code Code> TSRI_DEVICE uint64_t encode(const Floats &x)
{
    uint32_t words[2] = {};
    if constexpr (Code == TSRI_CODE_E2M1) {
        uint32_t signs = 0;
        TSRI_UNROLL
        for (int i = TSRI_CUDA_UNIT - 1; i >= 0; i--) {
            words[0] = words[0] * 16 + (tsri_f32_bits(round_to_e2m1(x[i])) - 0x4b000000U);
            signs = signs << 4 | tsri_f32_bits(x[i]) >> 28;
        }
        words[0] |= signs & 0x88888888U;
    } else {
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i += 2) {
            const uint32_t pair = Code == TSRI_CODE_E4M3 ? round_e4m3_pair(x[i], x[i + 1])
                                                         : tsri_int8_from_f32(x[i]) |
                                                               tsri_int8_from_f32(x[i + 1]) << 8;
            words[i / 4] |= pair << i % 4 * 8;
        }
    }
    return words[0] | uint64_t{words[1]} << 32;
}

TSRI_DEVICE void decode(tsri_code code, uint64_t codes, Floats &x)
{
    if (code == TSRI_CODE_E4M3) {
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++)
            x[i] = widen_e4m3(static_cast<uint16_t>(codes >> i / 2 * 16), i % 2);
    } else if (code == TSRI_CODE_INT8) {
        /* The code, offset, as the low bits of a float. Converting an integer is slower. */
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++)
            x[i] = tsri_f32_from_bits(static_cast<uint8_t>(codes >> 8 * i) ^ 0x4b000080U) -
                   (0x1p23F + 128);
    } else {
        /* The fields of E2M1 are the least exponent bits and the top fraction bit of an f32. */
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++) {
            const uint32_t top = static_cast<uint32_t>(codes) << (28 - 4 * i);
            x[i] = TSRI_F32_MUL(tsri_f32_from_bits((top & TSRI_F32_SIGN) | (top >> 6 & 7U << 22)),
                                0x1p126F);
        }
    }
}

/* Quantises the units of one block. */
struct Quantizer {
    float factor;
    float divisor = 1;
    float reciprocal = 1;
    bool divides;
    bool is_nan;

    TSRI_DEVICE Quantizer(tsri_formula formula, tsri_scale scale)
        : factor(scale.factor), divides(tsri_formula_divides(formula)), is_nan(factor != factor)
    {
        if (!divides)
            return;
        factor = tsri_division_boost(scale.factor);
        divisor = TSRI_F32_MUL(scale.factor, factor);
        reciprocal = 1 / divisor;
    }

    template <tsri_code Code, int Size>
    TSRI_DEVICE uint64_t codes(tsr_dtype dtype, const WideUnit<Size> &unit) const
    {
        Floats x;
        unit.widen(dtype, x);
        multiply(x, factor);
        if (divides) {
            TSRI_UNROLL
            for (int i = 0; i < TSRI_CUDA_UNIT; i++) {
                const float quotient = tsri_corrected_quotient(x[i], divisor, reciprocal);
                x[i] = Code == TSRI_CODE_E2M1
                           ? copysignf(quotient, tsri_sign_unless_zero(x[i], divisor))
                           : quotient;
            }
        }
        return is_nan ? 0 : encode<Code>(x);
    }
};

TSRI_DEVICE void store_floats(char *address, tsr_dtype dtype, const Floats &x)
{
    if (dtype == TSR_F32) {
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i += 4)
            *global<uint4>(address +
                           4 * i) = {tsri_f32_canonical(x[i]), tsri_f32_canonical(x[i + 1]),
                                     tsri_f32_canonical(x[i + 2]), tsri_f32_canonical(x[i + 3])};
    } else if (dtype == TSR_F16) {
        *global<uint4>(address) = {round_pair<TSR_F16>(x[0], x[1]), round_pair<TSR_F16>(x[2], x[3]),
                                   round_pair<TSR_F16>(x[4], x[5]),
                                   round_pair<TSR_F16>(x[6], x[7])};
    } else {
        *global<uint4>(address) = {
            round_pair<TSR_BF16>(x[0], x[1]), round_pair<TSR_BF16>(x[2], x[3]),
            round_pair<TSR_BF16>(x[4], x[5]), round_pair<TSR_BF16>(x[6], x[7])};
    }
}

} // namespace tsri

#endif
