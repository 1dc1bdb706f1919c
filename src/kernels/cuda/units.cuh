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

/* The bits of elements of `Size` bytes. */
template <int Size> struct WideUnit {
    static constexpr int word_count = TSRI_CUDA_UNIT * Size / 4;
    uint32_t words[word_count] = {};

    TSRI_DEVICE void load_vector(const char *address)
    {
        TSRI_UNROLL
        for (int k = 0; k < word_count; k += 4) {
            const uint4 x = *global<uint4>(const_cast<char *>(address) + 4 * k);
            words[k] = x.x, words[k + 1] = x.y, words[k + 2] = x.z, words[k + 3] = x.w;
        }
    }

    /* Shifts elements into an empty unit, the last first, since registers cannot be indexed. */
    TSRI_DEVICE void load_elements(const char *address, int64_t stride, int count)
    {
        TSRI_NO_UNROLL
        for (int i = count - 1; i >= 0; i--) {
            const uint32_t bits =
                tsri_bits_load(Size == 2 ? TSR_U16 : TSR_U32, address + i * stride);
            TSRI_UNROLL
            for (int k = word_count - 1; k > 0; k--)
                words[k] = Size == 2 ? words[k] << 16 | words[k - 1] >> 16 : words[k - 1];
            words[0] = Size == 2 ? words[0] << 16 | bits : bits;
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

/* The greatest key among `lanes` neighbours, a power of two. The whole warp must call it. */
TSRI_DEVICE uint32_t greatest_in_warp(uint32_t key, uint32_t lanes)
{
    TSRI_NO_UNROLL
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        key = max(key, __shfl_xor_sync(0xffffffffU, key, static_cast<int>(distance)));
    return key;
}

/* Applies a block's factor to its units. */
struct Scaler {
    float factor;
    float divisor = 1;
    float reciprocal = 1;
    bool divides;

    TSRI_DEVICE Scaler(tsri_formula formula, tsri_scale scale)
        : factor(scale.factor), divides(tsri_formula_divides(formula))
    {
        if (!divides)
            return;
        factor = tsri_division_boost(scale.factor);
        divisor = TSRI_F32_MUL(scale.factor, factor);
        reciprocal = 1 / divisor;
    }

    TSRI_DEVICE void apply(Floats &x) const
    {
        TSRI_UNROLL
        for (float &value : x)
            value = TSRI_F32_MUL(value, factor);
        if (!divides)
            return;
        TSRI_UNROLL
        for (float &value : x)
            value = tsri_corrected_quotient(value, divisor, reciprocal);
    }
};

/* The code is the least of three lines through the values of E2M1. The adder rounds each. */
TSRI_DEVICE uint32_t round_to_e2m1(float value)
{
    const float x = fabsf(value);
    const float code = fminf(fminf(fmaf(x, 2, 0x1p23F), x + (0x1p23F + 2)),
                             fminf(fmaf(x, 0.5F, 0x1p23F + 4), 0x1p23F + 7));
    return (tsri_f32_bits(code) & 7) | (tsri_f32_bits(value) >> 28 & 8);
}

/* The codes, packed as in memory. */
TSRI_DEVICE uint64_t encode(tsri_code code, bool drops_zero_sign, const Floats &x)
{
    uint32_t words[2] = {};
    if (code == TSRI_CODE_E4M3) {
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i += 2)
            words[i / 4] |= round_e4m3_pair(x[i], x[i + 1]) << i % 4 * 8;
    } else if (code == TSRI_CODE_INT8) {
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++)
            words[i / 4] |= tsri_int8_from_f32(x[i]) << i % 4 * 8;
    } else {
        const float zero = drops_zero_sign ? 0.0F : -0.0F;
        TSRI_UNROLL
        for (int i = 0; i < TSRI_CUDA_UNIT; i++)
            words[0] |= round_to_e2m1(x[i] + zero) << 4 * i;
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

template <int Size>
TSRI_DEVICE uint64_t quantize_unit(const tsri_block_task &task, const Scaler &scaler,
                                   const WideUnit<Size> &unit)
{
    if (tsri_f32_is_nan(TSRI_F32_MUL(scaler.factor, scaler.reciprocal)))
        return 0;
    Floats x;
    unit.widen(task.wide_dtype, x);
    scaler.apply(x);
    return encode(tsri_code_of(task.scheme.kind), task.scheme.reciprocal != 0, x);
}

/* `shift` is 1 for two codes to a byte, else 0. */
TSRI_DEVICE void store_codes(char *address, int shift, uint64_t codes)
{
    if (shift == 0)
        *global<uint64_t>(address) = codes;
    else
        *global<uint32_t>(address) = static_cast<uint32_t>(codes);
}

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
