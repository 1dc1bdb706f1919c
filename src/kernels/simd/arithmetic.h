/* The reductions of scalar.h, for vectors. */
#ifndef TSRI_KERNELS_SIMD_ARITHMETIC_H
#define TSRI_KERNELS_SIMD_ARITHMETIC_H

#include "kernels/scalar.h"
#include "kernels/simd/vector.h"

/* A mask of the items that are zero. */
TSRI_INLINE vec vec_is_zero(tsr_dtype dtype, vec x)
{
    if (dtype == TSR_F32)
        return (vec)((vec_u32)x << 1 == 0);
    if (dtype == TSR_F64)
        return (vec)((vec_u64)x << 1 == 0);
    const int size = tsri_dtype_size(dtype);
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)x == 0) : (vec)((vec_u16)x == 0);
    return size == 4 ? (vec)((vec_u32)x == 0) : (vec)((vec_u64)x == 0);
}

/* 0 where the mask `is_false` is set, and 1 elsewhere. */
TSRI_INLINE vec vec_truth(tsr_dtype dtype, vec is_false)
{
    return ~is_false & vec_splat(tsri_dtype_size(dtype), tsri_scalar_truth(dtype, true).low);
}

TSRI_INLINE vec vec_add(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)((vec_f32)a + (vec_f32)b);
    if (dtype == TSR_F64)
        return (vec)((vec_f64)a + (vec_f64)b);
    return vec_add_integers(tsri_dtype_size(dtype), a, b);
}

TSRI_INLINE vec vec_multiply(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)((vec_f32)a * (vec_f32)b);
    if (dtype == TSR_F64)
        return (vec)((vec_f64)a * (vec_f64)b);
    const int size = tsri_dtype_size(dtype);
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)a * (vec_u8)b) : (vec)((vec_u16)a * (vec_u16)b);
    return size == 4 ? (vec)((vec_u32)a * (vec_u32)b) : (vec)((vec_u64)a * (vec_u64)b);
}

/* Compares every integer type as unsigned. */
TSRI_INLINE vec vec_min(tsr_dtype dtype, vec a, vec b)
{
    if (tsri_dtype_is_inexact(dtype))
        return vec_min_float(dtype, a, b);
    const int size = tsri_dtype_size(dtype);
    return size <= 4 ? vec_min_unsigned(size, a, b)
                     : vec_select((vec)((vec_u64)a < (vec_u64)b), a, b);
}

/* The bits to flip, before and after vec_min(), to get `op` in `dtype`. */
TSRI_INLINE uint64_t order_flip(tsr_op op, tsr_dtype dtype)
{
    if (tsri_dtype_is_inexact(dtype))
        return op == TSR_MAX ? (tsri_integer_mask(dtype) >> 1) + 1 : 0;
    return tsri_integer_lowest(dtype) ^ (op == TSR_MAX ? tsri_integer_mask(dtype) : 0);
}

/* Max and min choose one of their terms, so a narrow type need not be widened for them. Codes with
 * a sign and a magnitude are in order as integers if positive, and in reverse order if negative. */
typedef struct vec_min_max {
    vec least;
    vec greatest;
    vec greatest_unsigned;
} vec_min_max;

TSRI_INLINE vec_min_max vec_min_max_update(tsr_dtype dtype, vec_min_max so_far, vec codes)
{
    const int size = tsri_dtype_size(dtype);
    return (vec_min_max){vec_min_signed(size, so_far.least, codes),
                         vec_max_signed(size, so_far.greatest, codes),
                         vec_max_unsigned(size, so_far.greatest_unsigned, codes)};
}

/* A mask of the items where `a` is less than `b`, as signed integers of 1 or 2 bytes. */
TSRI_INLINE vec vec_less(int size, vec a, vec b)
{
    return size == 1 ? (vec)((vec_i8)a < (vec_i8)b) : (vec)((vec_i16)a < (vec_i16)b);
}

TSRI_INLINE vec vec_min_max_result(tsr_op op, tsr_dtype dtype, vec_min_max all)
{
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const int size = tsri_dtype_size(dtype);
    const vec sign = vec_splat(size, 1U << (format.width - 1));
    const vec largest = vec_max_signed(size, all.greatest, all.greatest_unsigned & ~sign);
    const vec wanted = op == TSR_MAX ? all.greatest : all.greatest_unsigned;
    const vec other_sign = vec_less(size, op == TSR_MAX ? wanted : ~wanted, (vec){0});
    return vec_select(vec_less(size, vec_splat(size, format.overflow), largest),
                      vec_splat(size, format.nan), vec_select(other_sign, all.least, wanted));
}

#endif
