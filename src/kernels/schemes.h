/* The arithmetic of the quantisation schemes, written once so that every device gives the same
 * bits. Compiles as C11, C++ and CUDA device code. docs/arithmetic.md states the formulas. */
#ifndef TSRI_KERNELS_SCHEMES_H
#define TSRI_KERNELS_SCHEMES_H

#include <tessera/quantize.h>

#include "kernels/scalar.h"

/* The format of one quantised value. */
typedef enum tsri_code {
    TSRI_CODE_E4M3,
    TSRI_CODE_INT8,
    TSRI_CODE_E2M1,
    TSRI_CODE_INT4
} tsri_code;

TSRI_INLINE tsri_code tsri_code_of(tsr_scheme_kind kind)
{
    if (kind == TSR_SCHEME_INT8_CHANNEL)
        return TSRI_CODE_INT8;
    if (kind == TSR_SCHEME_MXFP4 || kind == TSR_SCHEME_NVFP4)
        return TSRI_CODE_E2M1;
    return kind >= TSR_SCHEME_INT4 ? TSRI_CODE_INT4 : TSRI_CODE_E4M3;
}

/* An entry of the values holds 2 to this power of rows, if `dim` is 0, or of columns. */
TSRI_INLINE int tsri_entry_shift(tsr_scheme_kind kind, int dim)
{
    if (tsri_code_of(kind) == TSRI_CODE_INT4)
        return (kind == TSR_SCHEME_AWQ) == (dim == 0) ? 3 : 0;
    return tsri_code_of(kind) == TSRI_CODE_E2M1 ? dim : 0;
}

/* Loads and stores. No address need be aligned, and `dtype` has at most four bytes. */

TSRI_INLINE uint32_t tsri_bits_load(tsr_dtype dtype, const void *address)
{
    uint32_t word;
    uint16_t half;
    if (tsri_dtype_size(dtype) == 1)
        return *(const uint8_t *)address;
    if (tsri_dtype_size(dtype) == 2) {
        memcpy(&half, address, sizeof half);
        return half;
    }
    memcpy(&word, address, sizeof word);
    return word;
}

TSRI_INLINE void tsri_bits_store(tsr_dtype dtype, void *address, uint32_t bits)
{
    const uint16_t half = (uint16_t)bits;
    if (tsri_dtype_size(dtype) == 1)
        *(uint8_t *)address = (uint8_t)bits;
    else if (tsri_dtype_size(dtype) == 2)
        memcpy(address, &half, sizeof half);
    else
        memcpy(address, &bits, sizeof bits);
}

/* Exact, for any type of a wide element or a scale. */
TSRI_INLINE float tsri_float_widen(tsr_dtype dtype, uint32_t bits)
{
    if (dtype == TSR_F32)
        return tsri_f32_from_bits(bits);
    if (dtype == TSR_F8E8M0)
        return tsri_f32_from_bits(bits == 255 ? TSRI_F32_NAN : bits == 0 ? 1U << 22 : bits << 23);
    if (dtype == TSR_BF16)
        return tsri_f32_from_narrow(TSR_BF16, bits);
    return dtype == TSR_F16 ? tsri_f32_from_narrow(TSR_F16, bits)
                            : tsri_f32_from_narrow(TSR_F8E4M3, bits);
}

/* Makes a NaN canonical. For f8e8m0, any other value is a normal power of two. */
TSRI_INLINE uint32_t tsri_float_round(tsr_dtype dtype, float value)
{
    if (dtype == TSR_F32)
        return tsri_f32_canonical(value);
    if (dtype == TSR_F8E8M0)
        return tsri_f32_bits(value) >> 23 & 255;
    if (dtype == TSR_BF16)
        return tsri_narrow_from_f32(TSR_BF16, value);
    return dtype == TSR_F16 ? tsri_narrow_from_f32(TSR_F16, value)
                            : tsri_narrow_from_f32(TSR_F8E4M3, value);
}

TSRI_INLINE float tsri_float_load(tsr_dtype dtype, const void *address)
{
    return tsri_float_widen(dtype, tsri_bits_load(dtype, address));
}

/* The maximum of one value. Every NaN gives the canonical one. */
TSRI_INLINE uint32_t tsri_maximum_of(float value)
{
    return tsri_f32_canonical(value) & ~TSRI_F32_SIGN;
}

TSRI_INLINE float tsri_clamp(float value, float low, float high)
{
    return value < low ? low : value > high ? high : value;
}

/* Scales. */

/* All that decides a block's scale, beside its maximum. */
typedef struct tsri_formula {
    tsr_scheme_kind kind;
    tsr_scale_rule rule;
    tsr_dtype scale_dtype;
    bool reciprocal;
    float global; /* The global scale of nvfp4, or 1. */
} tsri_formula;

typedef struct tsri_scale {
    uint32_t stored; /* In the type of the scales. */
    /* Divides the block's elements if tsri_formula_divides(), and otherwise multiplies them. It is
     * positive and finite, or NaN if the scale is. The block's codes are then zero. */
    float factor;
} tsri_scale;

TSRI_INLINE bool tsri_is_mx(tsr_scheme_kind kind)
{
    return kind == TSR_SCHEME_MXFP8 || kind == TSR_SCHEME_MXFP4;
}

/* A power of two has an exact reciprocal, so it can multiply instead. */
TSRI_INLINE bool tsri_formula_divides(tsri_formula formula)
{
    if (formula.kind == TSR_SCHEME_NVFP4)
        return formula.reciprocal;
    return !tsri_is_mx(formula.kind) && formula.rule != TSR_SCALE_POW2;
}

/* From the maximum of the whole tensor. It is 1 where the formula would overflow later. */
TSRI_INLINE float tsri_global_scale(bool reciprocal, uint32_t maximum)
{
    const float magnitude = tsri_f32_from_bits(maximum);
    if (maximum >= TSRI_F32_INFINITY)
        return reciprocal && maximum > TSRI_F32_INFINITY ? 1 : tsri_f32_from_bits(TSRI_F32_NAN);
    if (!reciprocal)
        return magnitude / 2688 <= 0x1p-122F ? 1 : magnitude / 2688;
    const float scale = TSRI_F32_MUL(1 / magnitude, 2688.0F);
    return tsri_f32_bits(scale) == TSRI_F32_INFINITY ? 1 : scale;
}

TSRI_INLINE tsri_scale tsri_scale_of(uint32_t stored, float factor)
{
    const tsri_scale scale = {stored, factor};
    return scale;
}

/* The biased exponent of the least power of two that is not below `value`. */
TSRI_INLINE uint32_t tsri_exponent_above(float value)
{
    const uint32_t bits = tsri_f32_bits(value);
    return bits <= 1U << 22 ? 0 : (bits + 0x7fffff) >> 23;
}

/* For a maximum that is not NaN. At the least exponent the factors are torchao's, not 2^127. */
TSRI_INLINE tsri_scale tsri_mx_scale(tsri_formula formula, uint32_t maximum)
{
    const bool fp4 = formula.kind == TSR_SCHEME_MXFP4;
    uint32_t exponent;
    if (formula.rule == TSR_SCALE_POW2) {
        exponent = tsri_exponent_above(tsri_f32_from_bits(maximum) / (fp4 ? 6.0F : 448.0F));
        if (exponent == 0 || exponent == 255)
            return exponent == 0 ? tsri_scale_of(0, 1) : tsri_scale_of(254, 0x1p-127F);
    } else {
        const uint32_t top = fp4 ? 2 : 8;
        const uint32_t half_step = fp4 ? 1U << 21 : 1U << 19;
        exponent = (maximum + (formula.rule == TSR_SCALE_EVEN ? half_step : 0)) >> 23;
        if (exponent <= top)
            return tsri_scale_of(0, 0x1p126F);
        exponent -= top;
    }
    return tsri_scale_of(exponent, tsri_f32_from_bits((254 - exponent) << 23));
}

/* The next two are for a finite magnitude and a finite global scale. */

TSRI_INLINE tsri_scale tsri_nvfp4_scale(tsri_formula formula, float magnitude)
{
    if (formula.reciprocal) {
        uint32_t code =
            tsri_narrow_from_f32(TSR_F8E4M3, TSRI_F32_MUL(formula.global, magnitude / 6));
        if (code == 0)
            code = 0x20; /* 1/8. */
        return tsri_scale_of(code, tsri_f32_from_narrow(TSR_F8E4M3, code) / formula.global);
    }
    const uint32_t code =
        tsri_narrow_from_f32(TSR_F8E4M3, tsri_clamp(magnitude / 6 / formula.global, 0x1p-6F, 448));
    return tsri_scale_of(code, 1 / formula.global / tsri_f32_from_narrow(TSR_F8E4M3, code));
}

TSRI_INLINE tsri_scale tsri_float_scale(tsri_formula formula, float magnitude)
{
    const tsr_dtype dtype = formula.scale_dtype;
    if (formula.rule == TSR_SCALE_POW2) {
        uint32_t exponent = tsri_exponent_above((magnitude < 1e-4F ? 1e-4F : magnitude) / 448);
        if (dtype == TSR_F16 && exponent > 127 + 15)
            exponent = 127 + 15;
        return tsri_scale_of(tsri_float_round(dtype, tsri_f32_from_bits(exponent << 23)),
                             tsri_f32_from_bits((254 - exponent) << 23));
    }
    const float scale = magnitude / (formula.kind == TSR_SCHEME_INT8_CHANNEL ? 127.5F : 448.0F);
    uint32_t stored = tsri_float_round(dtype, dtype == TSR_F16 && scale > 65504 ? 65504 : scale);
    if (stored == 0) /* The type's epsilon. */
        stored = dtype == TSR_F32 ? 0x34000000 : dtype == TSR_BF16 ? 0x3c00 : 0x1400;
    return tsri_scale_of(stored, tsri_float_widen(dtype, stored));
}

TSRI_INLINE tsri_scale tsri_block_scale(tsri_formula formula, uint32_t maximum)
{
    const float nan = tsri_f32_from_bits(TSRI_F32_NAN);
    if (tsri_is_mx(formula.kind) && maximum <= TSRI_F32_INFINITY)
        return tsri_mx_scale(formula, maximum);
    if (maximum >= TSRI_F32_INFINITY || tsri_f32_is_nan(formula.global))
        return tsri_scale_of(tsri_float_round(formula.scale_dtype, nan), nan);
    if (formula.kind == TSR_SCHEME_NVFP4)
        return tsri_nvfp4_scale(formula, tsri_f32_from_bits(maximum));
    return tsri_float_scale(formula, tsri_f32_from_bits(maximum));
}

/* What multiplies a block's decoded values, given its stored scale. */
TSRI_INLINE float tsri_multiplier(tsri_formula formula, uint32_t stored)
{
    const float scale = tsri_float_widen(formula.scale_dtype, stored);
    return formula.reciprocal ? scale / formula.global : TSRI_F32_MUL(scale, formula.global);
}

/* Codes. Encoding clamps, rounds to nearest even, and takes no NaN. */

TSRI_INLINE uint32_t tsri_int8_from_f32(float value)
{
    return tsri_f32_bits(tsri_clamp(value, -128, 127) + 0x1.8p23F) & 0xff; /* The adder rounds. */
}

TSRI_INLINE uint32_t tsri_e2m1_from_f32(float value)
{
    const float x = tsri_f32_from_bits(tsri_f32_bits(value) & ~TSRI_F32_SIGN);
    const int code = (x > 0.25F) + (x >= 0.75F) + (x > 1.25F) + (x >= 1.75F) + (x > 2.5F) +
                     (x >= 3.5F) + (x > 5.0F);
    return (uint32_t)code | tsri_f32_bits(value) >> 31 << 3;
}

TSRI_INLINE float tsri_f32_from_e2m1(uint32_t code)
{
    const uint32_t magnitude = code & 7;
    const uint32_t bits = magnitude < 2 ? magnitude * (126U << 23) : (magnitude + 2 * 126) << 22;
    return tsri_f32_from_bits(bits | (code & 8) << 28);
}

TSRI_INLINE uint32_t tsri_encode(tsri_formula formula, float factor, float value)
{
    if (tsri_f32_is_nan(factor))
        return 0;
    const float x = tsri_formula_divides(formula) ? value / factor : TSRI_F32_MUL(value, factor);
    if (tsri_code_of(formula.kind) == TSRI_CODE_E4M3)
        return tsri_narrow_from_f32(TSR_F8E4M3, x);
    if (tsri_code_of(formula.kind) == TSRI_CODE_INT8)
        return tsri_int8_from_f32(x);
    return formula.reciprocal && x == 0 ? 0 : tsri_e2m1_from_f32(x); /* That formula drops -0. */
}

/* Value `index`, modulo 8, of a word of int4 values or zero points. */
TSRI_INLINE int tsri_nibble(tsr_scheme_kind kind, uint32_t word, uint32_t index)
{
    const uint32_t place = kind == TSR_SCHEME_AWQ ? (index & 7) / 2 + (index & 1) * 4 : index & 7;
    return (int)(word >> 4 * place & 15);
}

/* `entry` is NULL if the scheme is symmetric. */
TSRI_INLINE int tsri_zero_point(tsr_scheme_kind kind, const char *entry, uint32_t row)
{
    if (!entry)
        return 8;
    return tsri_nibble(kind, tsri_bits_load(TSR_U32, entry), row) + (kind == TSR_SCHEME_GPTQ);
}

/* The value at a row and a column of the weight, from the entries that cover it. Only the low three
 * bits of each index matter. */
TSRI_INLINE float tsri_decode(tsr_scheme_kind kind, const char *values, const char *zero_points,
                              uint32_t row, uint32_t column)
{
    if (tsri_code_of(kind) == TSRI_CODE_E4M3)
        return tsri_float_load(TSR_F8E4M3, values);
    if (tsri_code_of(kind) == TSRI_CODE_INT8)
        return (float)*(const int8_t *)values;
    if (tsri_code_of(kind) == TSRI_CODE_E2M1)
        return tsri_f32_from_e2m1(tsri_bits_load(TSR_U8, values) >> 4 * (column & 1));
    const int zero = tsri_zero_point(kind, zero_points, row);
    const uint32_t index = kind == TSR_SCHEME_AWQ ? row : column;
    return (float)(tsri_nibble(kind, tsri_bits_load(TSR_U32, values), index) - zero);
}

TSRI_INLINE uint32_t tsri_rescale(uint32_t code, float ratio)
{
    return tsri_narrow_from_f32(TSR_F8E4M3,
                                TSRI_F32_MUL(tsri_f32_from_narrow(TSR_F8E4M3, code), ratio));
}

#endif
