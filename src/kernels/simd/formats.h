/* formats.h for vectors. One vector of a narrow type is two or four vectors of f32. */
#ifndef TSRI_KERNELS_SIMD_FORMATS_H
#define TSRI_KERNELS_SIMD_FORMATS_H

#include "kernels/scalar.h"
#include "kernels/simd/fp8.h"

/* Fills `count` vectors of accumulators from whole vectors of `dtype`. */
TSRI_INLINE void vec_widen(tsr_dtype dtype, value_hints hints, const char *in, int count, vec *x)
{
    if (dtype == TSR_F8E4M3 || dtype == TSR_F8E5M2) {
        vec_widen_fp8(dtype, in, x);
        return;
    }
    UNROLLED
    for (int k = 0; k < count; k++) {
        if (dtype == TSR_BF16) {
            const vec codes = vec_load(in + k / 2 * VECTOR_BYTES);
            x[k] = vec_interleave(2, k % 2, (vec){0},
                                  hints.round_trip ? codes : vec_zip_halves(codes));
        } else if (dtype == TSR_F16) {
            x[k] = vec_f32_from_f16(half_load(in + k * VECTOR_BYTES / 2));
        } else {
            x[k] = vec_load(in + k * VECTOR_BYTES);
        }
    }
}

TSRI_INLINE vec vec_round_to_16_bits(tsr_dtype dtype, value_hints hints, vec a, vec b)
{
    if (dtype == TSR_F16)
        return vec_join(vec_f16_from_f32(a, false), vec_f16_from_f32(b, false));
    const vec codes = vec_round_halves(2, a, b);
    return hints.round_trip ? codes : vec_unzip_halves(codes);
}

TSRI_INLINE void vec_make_nans_canonical(tsr_dtype accumulator, int count, vec *x)
{
    /* NaNs are rare, and one test finds them in several vectors. */
    if (accumulator == TSR_F32 &&
        __builtin_expect(!vec_any_nan(x, x + count / 2, (count + 1) / 2), 1))
        return;
    UNROLLED
    for (int k = 0; k < count; k++) {
        if (accumulator == TSR_F32)
            x[k] = vec_select((vec)((vec_u32)x[k] << 1 > TSRI_F32_INFINITY << 1),
                              vec_splat(4, TSRI_F32_NAN), x[k]);
        else
            x[k] = vec_select((vec)((vec_i64)(x[k] & INT64_MAX) > (int64_t)TSRI_F64_INFINITY),
                              vec_splat(8, TSRI_F64_NAN), x[k]);
    }
}

/* Turns `count` vectors of accumulators into whole vectors of `dtype`, at the start of `x`. */
TSRI_INLINE void vec_round(tsr_dtype dtype, value_hints hints, int count, vec *x)
{
    if (tsri_dtype_is_inexact(dtype))
        vec_make_nans_canonical(tsri_dtype_accumulator(dtype), count, x);
    if (!tsri_dtype_is_narrow(dtype))
        return;
    if (tsri_dtype_size(dtype) == 1) {
        x[0] = vec_round_to_fp8(dtype, hints, x);
        return;
    }
    UNROLLED
    for (int k = 0; k < count / 2; k++)
        x[k] = vec_round_to_16_bits(dtype, hints, x[2 * k], x[2 * k + 1]);
}

#endif
