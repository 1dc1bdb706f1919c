/* The floating-point formats, and conversions between them that round once, to nearest even.
 * Compiles as C11, C++ and CUDA device code. */
#ifndef TSRI_KERNELS_FORMATS_H
#define TSRI_KERNELS_FORMATS_H

#include <string.h>

#include "base/dtype.h"

#define TSRI_F32_SIGN 0x80000000U
#define TSRI_F32_INFINITY 0x7f800000U
#define TSRI_F32_NAN 0x7fc00000U
#define TSRI_F64_SIGN 0x8000000000000000U
#define TSRI_F64_INFINITY 0x7ff0000000000000U
#define TSRI_F64_NAN 0x7ff8000000000000U

TSRI_INLINE uint32_t tsri_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TSRI_INLINE float tsri_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TSRI_INLINE uint64_t tsri_f64_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TSRI_INLINE double tsri_f64_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TSRI_INLINE bool tsri_f32_is_nan(float value)
{
    return (tsri_f32_bits(value) & ~TSRI_F32_SIGN) > TSRI_F32_INFINITY;
}

TSRI_INLINE bool tsri_f64_is_nan(double value)
{
    return (tsri_f64_bits(value) & ~TSRI_F64_SIGN) > TSRI_F64_INFINITY;
}

/* The bits of a value, with every NaN replaced by the canonical one. */
TSRI_INLINE uint32_t tsri_f32_canonical(float value)
{
    return tsri_f32_is_nan(value) ? TSRI_F32_NAN : tsri_f32_bits(value);
}

TSRI_INLINE uint64_t tsri_f64_canonical(double value)
{
    return tsri_f64_is_nan(value) ? TSRI_F64_NAN : tsri_f64_bits(value);
}

/* A format narrower than f32. */
typedef struct tsri_narrow_format {
    uint32_t width;    /* In bits. */
    uint32_t fraction; /* Bits after the point. */
    uint32_t bias;
    uint32_t overflow; /* What too large a magnitude becomes. Every code above it is a NaN. */
    uint32_t nan;      /* The canonical NaN. */
} tsri_narrow_format;

TSRI_INLINE tsri_narrow_format tsri_narrow_format_of(tsr_dtype dtype)
{
    const tsri_narrow_format e4m3 = {8, 3, 7, 0x7e, 0x7f};
    const tsri_narrow_format e5m2 = {8, 2, 15, 0x7c, 0x7e};
    const tsri_narrow_format f16 = {16, 10, 15, 0x7c00, 0x7e00};
    const tsri_narrow_format bf16 = {16, 7, 127, 0x7f80, 0x7fc0};
    if (dtype == TSR_F8E4M3)
        return e4m3;
    if (dtype == TSR_F8E5M2)
        return e5m2;
    return dtype == TSR_F16 ? f16 : bf16;
}

/* The bits of an f32 whose last place equals the format's smallest subnormal. Adding it to a small
 * value rounds that value to a subnormal of the format. Not for bf16. */
TSRI_INLINE uint32_t tsri_subnormal_magic(tsri_narrow_format format)
{
    return (127 + 24 - format.bias - format.fraction) << 23;
}

/* Exact. A NaN gives some NaN. */
TSRI_INLINE float tsri_f32_from_narrow(tsr_dtype dtype, uint32_t code)
{
    if (dtype == TSR_BF16)
        return tsri_f32_from_bits(code << 16);
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const uint32_t sign = (code << (32 - format.width)) & TSRI_F32_SIGN;
    const uint32_t magnitude = code & ((1U << (format.width - 1)) - 1);
    const uint32_t magic = tsri_subnormal_magic(format);
    uint32_t bits = (magnitude << (23 - format.fraction)) + ((127 - format.bias) << 23);
    if (magnitude >> format.fraction == 0)
        bits = tsri_f32_bits(tsri_f32_from_bits(magic + magnitude) - tsri_f32_from_bits(magic));
    if (magnitude == format.overflow && dtype != TSR_F8E4M3)
        bits = TSRI_F32_INFINITY;
    if (magnitude > format.overflow)
        bits = TSRI_F32_NAN;
    return tsri_f32_from_bits(sign | bits);
}

/* Overflows to infinity, or to 448 in f8e4m3, which has none. A NaN gives the canonical NaN. */
TSRI_INLINE uint32_t tsri_narrow_from_f32(tsr_dtype dtype, float value)
{
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const uint32_t sign = (tsri_f32_bits(value) & TSRI_F32_SIGN) >> (32 - format.width);
    const uint32_t magnitude = tsri_f32_bits(value) & ~TSRI_F32_SIGN;
    const uint32_t dropped = 23 - format.fraction;
    const uint32_t to_even = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
    uint32_t code = (magnitude - ((127 - format.bias) << 23) + to_even) >> dropped;
    if (dtype != TSR_BF16 && magnitude < (128 - format.bias) << 23) {
        /* Subnormal: the adder does the rounding. */
        const uint32_t magic = tsri_subnormal_magic(format);
        code = tsri_f32_bits(tsri_f32_from_bits(magnitude) + tsri_f32_from_bits(magic)) - magic;
    }
    if (code > format.overflow)
        code = format.overflow;
    return magnitude > TSRI_F32_INFINITY ? format.nan : sign | code;
}

/* Rounds to odd: truncates, and sets the last bit if anything was lost. Rounding the result to a
 * narrower format gives the same value as rounding the original. */
TSRI_INLINE float tsri_odd_f32_from_f64(double value)
{
    const float nearest = (float)value;
    if ((double)nearest == value || tsri_f64_is_nan(value))
        return nearest;
    const bool grew = value < 0 ? (double)nearest < value : (double)nearest > value;
    return tsri_f32_from_bits((tsri_f32_bits(nearest) - (grew ? 1U : 0U)) | 1U);
}

/* Rounds to odd, dropping 11 bits, if the value does not fit in a double. */
TSRI_INLINE double tsri_odd_f64_from_u64(uint64_t value)
{
    const uint64_t excess = 0x7ff;
    if (value >> 53 != 0 && (value & excess) != 0)
        value = (value & ~excess) | (excess + 1);
    return (double)value;
}

#endif
