/* The arithmetic of one element, written once so that every device gives the same bits.
 * Compiles as C11, C++ and CUDA device code. docs/arithmetic.md states the rules.
 *
 * A reduction is: load, widen; begin, combine and finish at each level; round, cast, store. */
#ifndef TSRI_KERNELS_SCALAR_H
#define TSRI_KERNELS_SCALAR_H

#include "kernels/formats.h"

/* A fused multiply-add would round differently. Host compilers get -ffp-contract=off. */
#ifdef __CUDA_ARCH__
#define TSRI_F32_MUL(a, b) __fmul_rn((a), (b))
#define TSRI_F64_MUL(a, b) __dmul_rn((a), (b))
#else
#define TSRI_F32_MUL(a, b) ((a) * (b))
#define TSRI_F64_MUL(a, b) ((a) * (b))
#endif

/* An element of any type: its little-endian bytes, then zeros. Only c128 uses `high`. */
typedef struct tsri_scalar {
    uint64_t low;
    uint64_t high;
} tsri_scalar;

TSRI_INLINE tsri_scalar tsri_scalar_of(uint64_t low, uint64_t high)
{
    const tsri_scalar x = {low, high};
    return x;
}

/* Neither address need be aligned. */
TSRI_INLINE tsri_scalar tsri_scalar_load(tsr_dtype dtype, const void *address)
{
    tsri_scalar x = {0, 0};
    memcpy(&x, address, (size_t)tsri_dtype_size(dtype));
    return x;
}

TSRI_INLINE void tsri_scalar_store(tsr_dtype dtype, void *address, tsri_scalar x)
{
    memcpy(address, &x, (size_t)tsri_dtype_size(dtype));
}

/* Integers. */

TSRI_INLINE uint64_t tsri_integer_mask(tsr_dtype dtype)
{
    return UINT64_MAX >> (64 - 8 * tsri_dtype_size(dtype));
}

/* The bits of the smallest value. Flipping them orders any integer type as an unsigned one. */
TSRI_INLINE uint64_t tsri_integer_lowest(tsr_dtype dtype)
{
    return tsri_dtype_is_signed(dtype) ? (tsri_integer_mask(dtype) >> 1) + 1 : 0;
}

/* Sign- or zero-extends to 64 bits. */
TSRI_INLINE uint64_t tsri_integer_extend(tsr_dtype dtype, uint64_t bits)
{
    if (dtype == TSR_BOOL)
        return bits != 0 ? 1 : 0;
    return (bits ^ tsri_integer_lowest(dtype)) - tsri_integer_lowest(dtype);
}

/* Truncates and saturates; NaN gives 0. */
TSRI_INLINE uint64_t tsri_integer_from_f64(tsr_dtype dtype, double value)
{
    const uint64_t lowest = tsri_integer_lowest(dtype);
    const uint64_t highest = tsri_integer_mask(dtype) ^ lowest;
    if (tsri_f64_is_nan(value))
        return 0;
    if (value <= -(double)lowest)
        return lowest;
    if (value >= (double)highest)
        return highest;
    if (dtype == TSR_U64)
        return (uint64_t)value;
    return (uint64_t)(int64_t)value & tsri_integer_mask(dtype);
}

TSRI_INLINE uint64_t tsri_integer_combine(tsr_op op, tsr_dtype dtype, uint64_t a, uint64_t b)
{
    const uint64_t flip = tsri_integer_lowest(dtype);
    if (op == TSR_MAX)
        return (a ^ flip) > (b ^ flip) ? a : b;
    if (op == TSR_MIN)
        return (a ^ flip) < (b ^ flip) ? a : b;
    return (op == TSR_PROD ? a * b : a + b) & tsri_integer_mask(dtype);
}

/* Real and complex numbers. In max and min, NaN wins and -0 is less than +0. */

TSRI_INLINE float tsri_f32_combine(tsr_op op, float a, float b)
{
    if (op != TSR_MAX && op != TSR_MIN)
        return op == TSR_PROD ? TSRI_F32_MUL(a, b) : a + b;
    if (a == b)
        return tsri_f32_from_bits(op == TSR_MAX ? tsri_f32_bits(a) & tsri_f32_bits(b)
                                                : tsri_f32_bits(a) | tsri_f32_bits(b));
    return (op == TSR_MAX ? a > b : a < b) || tsri_f32_is_nan(a) ? a : b;
}

TSRI_INLINE double tsri_f64_combine(tsr_op op, double a, double b)
{
    if (op != TSR_MAX && op != TSR_MIN)
        return op == TSR_PROD ? TSRI_F64_MUL(a, b) : a + b;
    if (a == b)
        return tsri_f64_from_bits(op == TSR_MAX ? tsri_f64_bits(a) & tsri_f64_bits(b)
                                                : tsri_f64_bits(a) | tsri_f64_bits(b));
    return (op == TSR_MAX ? a > b : a < b) || tsri_f64_is_nan(a) ? a : b;
}

/* The real and imaginary parts of an f32 or c64, and the reverse. */
TSRI_INLINE float tsri_re32(tsri_scalar x)
{
    return tsri_f32_from_bits((uint32_t)x.low);
}

TSRI_INLINE float tsri_im32(tsri_scalar x)
{
    return tsri_f32_from_bits((uint32_t)(x.low >> 32));
}

TSRI_INLINE tsri_scalar tsri_pair32(uint32_t re, uint32_t im)
{
    return tsri_scalar_of(re | (uint64_t)im << 32, 0);
}

/* The real and imaginary parts of an f64 or c128. */
TSRI_INLINE double tsri_re64(tsri_scalar x)
{
    return tsri_f64_from_bits(x.low);
}

TSRI_INLINE double tsri_im64(tsri_scalar x)
{
    return tsri_f64_from_bits(x.high);
}

/* A factor of exactly 1 + 0i is skipped: the formula would turn an infinity into NaN and lose the
 * sign of a zero, and an identity must keep every value. */
TSRI_INLINE tsri_scalar tsri_c64_combine(tsr_op op, tsri_scalar x, tsri_scalar y)
{
    const float a = tsri_re32(x);
    const float b = tsri_im32(x);
    const float c = tsri_re32(y);
    const float d = tsri_im32(y);
    if (op != TSR_PROD)
        return tsri_pair32(tsri_f32_bits(a + c), tsri_f32_bits(b + d));
    if (x.low == tsri_f32_bits(1))
        return y;
    if (y.low == tsri_f32_bits(1))
        return x;
    return tsri_pair32(tsri_f32_bits(TSRI_F32_MUL(a, c) - TSRI_F32_MUL(b, d)),
                       tsri_f32_bits(TSRI_F32_MUL(a, d) + TSRI_F32_MUL(b, c)));
}

TSRI_INLINE tsri_scalar tsri_c128_combine(tsr_op op, tsri_scalar x, tsri_scalar y)
{
    const double a = tsri_re64(x);
    const double b = tsri_im64(x);
    const double c = tsri_re64(y);
    const double d = tsri_im64(y);
    if (op != TSR_PROD)
        return tsri_scalar_of(tsri_f64_bits(a + c), tsri_f64_bits(b + d));
    if (x.low == tsri_f64_bits(1) && x.high == 0)
        return y;
    if (y.low == tsri_f64_bits(1) && y.high == 0)
        return x;
    return tsri_scalar_of(tsri_f64_bits(TSRI_F64_MUL(a, c) - TSRI_F64_MUL(b, d)),
                          tsri_f64_bits(TSRI_F64_MUL(a, d) + TSRI_F64_MUL(b, c)));
}

/* Any type. */

/* NaN is not zero. */
TSRI_INLINE bool tsri_scalar_is_nonzero(tsr_dtype dtype, tsri_scalar x)
{
    if (!tsri_dtype_is_inexact(dtype))
        return x.low != 0;
    if (dtype == TSR_C128)
        return ((x.low | x.high) & ~TSRI_F64_SIGN) != 0;
    if (dtype == TSR_C64)
        return (x.low & 0x7fffffff7fffffffU) != 0;
    return (x.low & tsri_integer_mask(dtype) >> 1) != 0;
}

/* 1 or 0 in `dtype`. */
TSRI_INLINE tsri_scalar tsri_scalar_truth(tsr_dtype dtype, bool truth)
{
    uint64_t one = 1;
    if (tsri_dtype_is_narrow(dtype))
        one = tsri_narrow_format_of(dtype).bias << tsri_narrow_format_of(dtype).fraction;
    else if (dtype == TSR_F32 || dtype == TSR_C64)
        one = tsri_f32_bits(1);
    else if (dtype == TSR_F64 || dtype == TSR_C128)
        one = tsri_f64_bits(1);
    return tsri_scalar_of(truth ? one : 0, 0);
}

/* From `dtype` to its accumulator type, exactly. */
TSRI_INLINE tsri_scalar tsri_scalar_widen(tsr_dtype dtype, tsri_scalar x)
{
    if (tsri_dtype_is_narrow(dtype))
        return tsri_pair32(tsri_f32_bits(tsri_f32_from_narrow(dtype, (uint32_t)x.low)), 0);
    return x;
}

/* The type of a level's running total, given the accumulator type. An average of f32 adds in f64,
 * where its sum cannot overflow, and is exact if the terms are equal. */
TSRI_INLINE tsr_dtype tsri_total_dtype(tsr_op op, tsr_dtype dtype)
{
    if (op == TSR_AVG && (dtype == TSR_F32 || dtype == TSR_C64))
        return dtype == TSR_F32 ? TSR_F64 : TSR_C128;
    return dtype;
}

/* A term, in the accumulator type `dtype`, as a running total. */
TSRI_INLINE tsri_scalar tsri_scalar_begin(tsr_op op, tsr_dtype dtype, tsri_scalar x)
{
    if (tsri_total_dtype(op, dtype) == dtype)
        return x;
    return tsri_scalar_of(tsri_f64_bits((double)tsri_re32(x)),
                          dtype == TSR_C64 ? tsri_f64_bits((double)tsri_im32(x)) : 0);
}

/* One step of a fold, on running totals of type `dtype`. An average adds. */
TSRI_INLINE tsri_scalar tsri_scalar_combine(tsr_op op, tsr_dtype dtype, tsri_scalar a,
                                            tsri_scalar b)
{
    if (op == TSR_ANY || op == TSR_ALL || dtype == TSR_BOOL) {
        const bool p = tsri_scalar_is_nonzero(dtype, a);
        const bool q = tsri_scalar_is_nonzero(dtype, b);
        const bool either = op == TSR_ANY || op == TSR_SUM || op == TSR_MAX;
        return tsri_scalar_truth(dtype, either ? p || q : p && q);
    }
    switch (dtype) {
    case TSR_F32:
        return tsri_pair32(tsri_f32_bits(tsri_f32_combine(op, tsri_re32(a), tsri_re32(b))), 0);
    case TSR_F64:
        return tsri_scalar_of(tsri_f64_bits(tsri_f64_combine(op, tsri_re64(a), tsri_re64(b))), 0);
    case TSR_C64:
        return tsri_c64_combine(op, a, b);
    case TSR_C128:
        return tsri_c128_combine(op, a, b);
    default:
        return tsri_scalar_of(tsri_integer_combine(op, dtype, a.low, b.low), 0);
    }
}

/* Turns the running total of `count` terms, even one, into the accumulator type `dtype`: an average
 * divides, and any and all give 0 or 1. */
TSRI_INLINE tsri_scalar tsri_scalar_finish(tsr_op op, tsr_dtype dtype, tsri_scalar x, int count)
{
    if (op == TSR_ANY || op == TSR_ALL || dtype == TSR_BOOL)
        return tsri_scalar_truth(dtype, tsri_scalar_is_nonzero(dtype, x));
    if (op != TSR_AVG || !tsri_dtype_is_inexact(dtype))
        return x;
    const double re = tsri_re64(x) / count;
    const double im = tsri_dtype_is_complex(dtype) ? tsri_im64(x) / count : 0;
    if (tsri_total_dtype(op, dtype) == dtype)
        return tsri_scalar_of(tsri_f64_bits(re), tsri_f64_bits(im));
    return tsri_pair32(tsri_f32_bits((float)re), tsri_f32_bits((float)im));
}

/* From the accumulator type of `dtype` to `dtype`. Makes NaNs canonical. */
TSRI_INLINE tsri_scalar tsri_scalar_round(tsr_dtype dtype, tsri_scalar x)
{
    if (tsri_dtype_is_narrow(dtype))
        return tsri_scalar_of(tsri_narrow_from_f32(dtype, tsri_re32(x)), 0);
    if (dtype == TSR_F32 || dtype == TSR_C64)
        return tsri_pair32(tsri_f32_canonical(tsri_re32(x)),
                           dtype == TSR_C64 ? tsri_f32_canonical(tsri_im32(x)) : 0);
    if (dtype == TSR_F64 || dtype == TSR_C128)
        return tsri_scalar_of(tsri_f64_canonical(tsri_re64(x)),
                              dtype == TSR_C128 ? tsri_f64_canonical(tsri_im64(x)) : 0);
    return x;
}

/* The value nearest re + im i in any type but bool. A real type ignores `im`. */
TSRI_INLINE tsri_scalar tsri_scalar_from_f64(tsr_dtype to, double re, double im)
{
    if (!tsri_dtype_is_inexact(to))
        return tsri_scalar_of(tsri_integer_from_f64(to, re), 0);
    if (tsri_dtype_is_narrow(to))
        return tsri_scalar_of(tsri_narrow_from_f32(to, tsri_odd_f32_from_f64(re)), 0);
    if (to == TSR_F32 || to == TSR_C64)
        return tsri_scalar_round(to,
                                 tsri_pair32(tsri_f32_bits((float)re), tsri_f32_bits((float)im)));
    return tsri_scalar_round(to, tsri_scalar_of(tsri_f64_bits(re), tsri_f64_bits(im)));
}

/* Converts a 64-bit integer to any type but bool. An integer type wraps. */
TSRI_INLINE tsri_scalar tsri_scalar_from_integer(tsr_dtype to, uint64_t bits, bool is_signed)
{
    if (!tsri_dtype_is_inexact(to))
        return tsri_scalar_of(bits & tsri_integer_mask(to), 0);
    const bool negative = is_signed && bits >> 63 != 0;
    const uint64_t magnitude = negative ? 0 - bits : bits;
    const double value =
        to == TSR_F64 || to == TSR_C128 ? (double)magnitude : tsri_odd_f64_from_u64(magnitude);
    return tsri_scalar_from_f64(to, negative ? -value : value, 0);
}

/* Keeps the bits if the types are the same. Complex to real, which plans refuse, drops the
 * imaginary part. */
TSRI_INLINE tsri_scalar tsri_scalar_cast(tsr_dtype to, tsr_dtype from, tsri_scalar x)
{
    if (to == from)
        return x;
    if (to == TSR_BOOL)
        return tsri_scalar_truth(to, tsri_scalar_is_nonzero(from, x));
    if (!tsri_dtype_is_inexact(from))
        return tsri_scalar_from_integer(to, tsri_integer_extend(from, x.low),
                                        tsri_dtype_is_signed(from));
    if (from == TSR_F64 || from == TSR_C128)
        return tsri_scalar_from_f64(to, tsri_re64(x), tsri_im64(x));
    x = tsri_scalar_widen(from, x);
    if (tsri_dtype_accumulator(to) == TSR_F32 || to == TSR_C64)
        return tsri_scalar_round(to, x);
    return tsri_scalar_from_f64(to, (double)tsri_re32(x), (double)tsri_im32(x));
}

/* The term that changes no result of `op`, which is not an average. For a floating-point sum that
 * is -0, since +0 would turn -0 into +0. */
TSRI_INLINE tsri_scalar tsri_scalar_identity(tsr_op op, tsr_dtype dtype)
{
    if (op == TSR_PROD || op == TSR_ALL || op == TSR_ANY)
        return tsri_scalar_truth(dtype, op != TSR_ANY);
    if (dtype == TSR_BOOL)
        return tsri_scalar_truth(dtype, op == TSR_MIN);
    if (op == TSR_SUM)
        return tsri_scalar_from_f64(dtype, -0.0, -0.0);
    const double infinity = tsri_f64_from_bits(TSRI_F64_INFINITY);
    return tsri_scalar_from_f64(dtype, op == TSR_MAX ? -infinity : infinity, 0);
}

#endif
