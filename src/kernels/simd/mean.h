/* The average of scalar.h, for vectors of f32. One of those is two vectors of f64. */
#ifndef TSRI_KERNELS_SIMD_MEAN_H
#define TSRI_KERNELS_SIMD_MEAN_H

#include "kernels/simd/vector.h"

typedef float half_f32 __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Starts the sums with `count` vectors of f32, or adds those to them. */
TSRI_INLINE void vec_add_in_f64(bool start, int count, const vec *terms, vec *sums)
{
    UNROLLED
    for (int k = 0; k < 2 * count; k++) {
        const vec term = vec_f64_from_f32(vec_half(terms[k / 2], k % 2));
        sums[k] = start ? term : (vec)((vec_f64)sums[k] + (vec_f64)term);
    }
}

/* Gives `count` vectors of f32. Dividing is slow, and a power of two has an exact reciprocal. */
TSRI_INLINE void vec_means_of_sums(int divisor, int count, vec *sums, vec *means)
{
    if ((divisor & (divisor - 1)) == 0) {
        const double reciprocal = 1.0 / divisor;
        UNROLLED
        for (int k = 0; k < 2 * count; k++)
            sums[k] = (vec)((vec_f64)sums[k] * reciprocal);
    } else {
        UNROLLED
        for (int k = 0; k < 2 * count; k++)
            sums[k] = (vec)((vec_f64)sums[k] / (double)divisor);
    }
    UNROLLED
    for (int k = 0; k < count; k++)
        means[k] = vec_join((half_vec) __builtin_convertvector((vec_f64)sums[2 * k], half_f32),
                            (half_vec) __builtin_convertvector((vec_f64)sums[2 * k + 1], half_f32));
}

/* The mean of two terms that were `dtype`. Working in f32 gives the same bits as in f64, unless the
 * sum overflows, and terms that large are halved exactly. */
TSRI_INLINE vec vec_mean_of_two(tsr_dtype dtype, vec a, vec b)
{
    const vec_f32 sum = (vec_f32)a + (vec_f32)b;
    if (dtype != TSR_F32 && dtype != TSR_BF16)
        return (vec)(sum * 0.5F);
    return vec_select((vec)((vec_u32)sum << 1 == TSRI_F32_INFINITY << 1),
                      (vec)((vec_f32)a * 0.5F + (vec_f32)b * 0.5F), (vec)(sum * 0.5F));
}

#endif
