/* Sums of fp8 that are rounded to the same type.
 *
 * They add in f32, as any sum does, but save steps on the way there and back. The even bytes of a
 * vector are widened apart from the odd ones, which needs no shuffle. f8e4m3 stays scaled by 2^-8,
 * and its NaNs are found among the bytes. */
#ifndef TSRI_KERNELS_SIMD_FP8_SUM_H
#define TSRI_KERNELS_SIMD_FP8_SUM_H

#include "kernels/simd/arithmetic.h"
#include "kernels/simd/fp8.h"

enum {
    FP8_SUM_VECTORS = VECTOR_BYTES == 64 ? 4 : 8 /* The most in one call. */
};

typedef struct fp8_terms {
    tsr_dtype dtype;
    bool pair;  /* Whether `count` is known to be 2. */
    bool halve; /* Only for a pair. */
    int count;
    const char *const *in;
} fp8_terms;

/* The totals of one vector, before they are rounded. */
typedef struct fp8_totals {
    vec f16[2];  /* Of the even bytes, and of the odd ones. */
    vec largest; /* For f8e4m3, the largest magnitude among the terms. */
} fp8_totals;

/* A NaN of f8e4m3 becomes a number. */
TSRI_INLINE void widen_even_and_odd(tsr_dtype dtype, vec codes, vec x[4])
{
    UNROLLED
    for (int odd = 0; odd < 2; odd++) {
        const vec_u16 e5m2 = odd ? (vec_u16)codes & 0xff00 : (vec_u16)codes << 8;
        const vec_u16 e4m3 = (vec_u16)vec_bytes_times_128(odd, codes) & 0xbf80;
        vec_widen_f16((vec)(dtype == TSR_F8E5M2 ? e5m2 : e4m3), x + 2 * odd);
    }
}

/* Widens term `i` into `x`, and returns the magnitudes of its codes. */
TSRI_INLINE vec load_term(const fp8_terms *terms, int i, int64_t offset, vec x[4])
{
    const vec codes = vec_load(terms->in[i] + offset);
    __builtin_prefetch(terms->in[i] + offset + PREFETCH_BYTES);
    widen_even_and_odd(terms->dtype, codes, x);
    return codes & vec_splat(1, 0x7f);
}

TSRI_INLINE void add_terms(const fp8_terms *terms, int64_t offset, fp8_totals *totals)
{
    vec sums[4];
    vec largest = load_term(terms, 0, offset, sums);
    for (int i = 1; i < terms->count; i++) {
        vec x[4];
        largest = vec_max_unsigned(1, largest, load_term(terms, i, offset, x));
        UNROLLED
        for (int k = 0; k < 4; k++)
            sums[k] = vec_add(TSR_F32, sums[k], x[k]);
    }
    const value_hints hints = {.round_trip = true, .few_bits = terms->pair};
    half_vec f16[4];
    UNROLLED
    for (int k = 0; k < 4; k++)
        f16[k] =
            vec_f16_for_fp8(terms->dtype, hints, terms->halve ? vec_scale(sums[k], 0.5F) : sums[k]);
    *totals = (fp8_totals){{vec_join(f16[0], f16[1]), vec_join(f16[2], f16[3])}, largest};
}

TSRI_INLINE vec round_totals(tsr_dtype dtype, const fp8_totals *totals)
{
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const vec evens_with_odds = vec_interleave(8, false, vec_splat(8, 0x0b030a0209010800),
                                               vec_splat(8, 0x0f070e060d050c04));
    const vec codes = vec_shuffle_bytes(
        vec_fp8_from_f16(dtype, false, totals->f16[0], totals->f16[1]), evens_with_odds);
    const vec own = codes & vec_splat(1, 0x7f);
    const vec magnitude = dtype == TSR_F8E4M3 ? totals->largest : own;
    return vec_select(vec_less(1, vec_splat(1, format.overflow), magnitude),
                      vec_splat(1, format.nan), codes);
}

/* Sums `vectors` from `offset` on. Adding and rounding are separate loops, because together they
 * make a chain of steps so long that the CPU cannot overlap one vector with the next. */
TSRI_INLINE void vec_sum_fp8(const fp8_terms *terms, int64_t offset, int vectors, vec *result)
{
    fp8_totals totals[FP8_SUM_VECTORS];
    NOT_UNROLLED
    for (int k = 0; k < vectors; k++)
        add_terms(terms, offset + k * VECTOR_BYTES, &totals[k]);
    NOT_UNROLLED
    for (int k = 0; k < vectors; k++)
        result[k] = round_totals(terms->dtype, &totals[k]);
}

#endif
