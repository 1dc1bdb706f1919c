/* Conversions of fp8, for which the CPU has no instructions.
 *
 * Most go through f16, which the CPU does convert. f8e5m2 is the top byte of an f16. The fields of
 * f8e4m3 fit in an f16 too, but its bias is 8 less. */
#ifndef TSRI_KERNELS_SIMD_FP8_H
#define TSRI_KERNELS_SIMD_FP8_H

#include "kernels/scalar.h"
#include "kernels/simd/vector.h"

TSRI_INLINE vec vec_scale(vec x, float factor)
{
    return (vec)((vec_f32)x * factor);
}

#ifndef ISA_HAS_FP8

TSRI_INLINE void vec_widen_fp8(tsr_dtype dtype, const char *in, vec x[4])
{
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const vec_u16 codes = (vec_u16)vec_i16_from_i8(half_load(in + k * VECTOR_BYTES / 2));
        /* The bits are now sign, sign, exponent, fraction. The second is the top bit of the f16's
         * exponent, which must be set for a NaN and clear otherwise. */
        const vec_u16 fields = codes << 7;
        const vec_u16 f16 = dtype == TSR_F8E5M2 ? codes << 8 : fields ^ ((fields + 0x80) & 0x4000);
        vec_widen_f16((vec)f16, x + 2 * k);
    }
    UNROLLED
    for (int k = 0; k < 4; k++)
        if (dtype == TSR_F8E4M3)
            x[k] = vec_scale(x[k], 0x1p8F);
}

TSRI_INLINE void vec_bf16_from_fp8(tsr_dtype dtype, const char *in, vec bf16[2])
{
    vec x[4];
    vec_widen_fp8(dtype, in, x);
    UNROLLED
    for (int k = 0; k < 2; k++)
        bf16[k] = vec_unzip_halves(
            vec_pack_u16((vec)((vec_u32)x[2 * k] >> 16), (vec)((vec_u32)x[2 * k + 1] >> 16)));
}

TSRI_INLINE bool vec_add_fp8(tsr_dtype dtype, bool halve, vec a, vec b, vec *result)
{
    (void)dtype, (void)halve, (void)a, (void)b, (void)result;
    return false;
}

#endif

/* An f16 that rounds to the same fp8 as `x`: truncated, with a bit set if that loses anything. */
TSRI_INLINE half_vec vec_f16_for_fp8(tsr_dtype dtype, value_hints hints, vec x)
{
    /* This bit is below where either fp8 type rounds, and survives even in a subnormal f16. */
    const uint32_t sticky = 1U << 18;
    if (!hints.few_bits)
        x |= (vec)(-(vec_u32)x & sticky);
    if (dtype == TSR_F8E4M3 && !hints.round_trip)
        x = vec_scale(x, 0x1p-8F);
    return vec_f16_from_f32(x, true);
}

/* Rounds results of vec_f16_for_fp8(), in the order of vec_pack_i8(). The canonical NaN stays one,
 * though in f8e4m3 only if `nans`. */
TSRI_INLINE vec vec_fp8_from_f16(tsr_dtype dtype, bool nans, vec a, vec b)
{
    if (dtype == TSR_F8E5M2)
        return vec_round_halves(1, a, b);
    /* Doubling drops the sign. A NaN then rounds to 0xfc, and every other value to at most 0xf8. */
    const vec codes = vec_round_halves(1, vec_add_integers(2, a, a), vec_add_integers(2, b, b));
    vec saturated = vec_min_unsigned(1, codes, vec_splat(1, 0x7e));
    if (nans)
        saturated =
            vec_max_unsigned(1, saturated, vec_subtract_saturating(1, codes, vec_splat(1, 0x7d)));
    return saturated | (vec_pack_i8(a, b) & vec_splat(1, 0x80));
}

/* Any NaN in `x` must be the canonical one. */
TSRI_INLINE vec vec_round_to_fp8(tsr_dtype dtype, value_hints hints, const vec x[4])
{
    const vec a =
        vec_join(vec_f16_for_fp8(dtype, hints, x[0]), vec_f16_for_fp8(dtype, hints, x[1]));
    const vec b =
        vec_join(vec_f16_for_fp8(dtype, hints, x[2]), vec_f16_for_fp8(dtype, hints, x[3]));
    return vec_unzip_halves(vec_fp8_from_f16(dtype, true, a, b));
}

TSRI_INLINE vec vec_bf16_nans(vec bf16)
{
    return (vec)((vec_i16)(((vec_u16)bf16 & 0x7fff) + 0x7f) >> 15);
}

/* The magnitudes of bf16 values, with an fp8 code in the high byte and the rest in the low one. */
TSRI_INLINE vec vec_align_for_fp8(tsr_dtype dtype, vec bf16)
{
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const uint16_t shift = (uint16_t)(format.fraction + 1);
    const uint16_t rebias = (uint16_t)((127 - format.bias) << 7);
    const vec_u16 magnitude = (vec_u16)vec_min_unsigned(
        2, bf16 & vec_splat(2, 0x7fff), vec_splat(2, (format.overflow << (8 - shift)) + rebias));
    /* A subnormal result gets an explicit leading 1 and a smaller shift. If too small, it is 0. */
    const vec bits = vec_max_signed(2, (vec)(magnitude - rebias), (vec)((magnitude & 0x7f) | 0x80));
    const vec_u16 places = (magnitude >> 7) - (uint16_t)(128 - format.bias - shift);
    return vec_shift_left_16(bits, vec_min_signed(2, (vec)places, vec_splat(2, shift)));
}

TSRI_INLINE vec vec_fp8_from_bf16(tsr_dtype dtype, vec a, vec b)
{
    const vec codes =
        vec_round_halves(1, vec_align_for_fp8(dtype, a), vec_align_for_fp8(dtype, b)) |
        (vec_pack_i8(a, b) & vec_splat(1, 0x80));
    const vec nans = vec_pack_i8(vec_bf16_nans(a), vec_bf16_nans(b));
    return vec_unzip_halves(
        vec_select(nans, vec_splat(1, tsri_narrow_format_of(dtype).nan), codes));
}

/* Between bf16 and fp8 there is a faster way than through f32. */
TSRI_INLINE bool vec_casts_directly(tsr_dtype from, tsr_dtype to)
{
    return (from == TSR_BF16 || to == TSR_BF16) && tsri_dtype_size(from) + tsri_dtype_size(to) == 3;
}

/* One vector of fp8 to two of bf16, or the reverse. */
TSRI_INLINE void vec_cast_directly(tsr_dtype from, tsr_dtype to, const char *in, vec *x)
{
    if (from == TSR_BF16) {
        x[0] = vec_fp8_from_bf16(to, vec_load(in), vec_load(in + VECTOR_BYTES));
        return;
    }
    vec_bf16_from_fp8(from, in, x);
    UNROLLED
    for (int k = 0; k < 2; k++)
        x[k] = vec_select(vec_bf16_nans(x[k]), vec_splat(2, 0x7fc0), x[k]);
}

#endif
