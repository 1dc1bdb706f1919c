/* Conversions of fp8, for which the CPU has no instructions.
 *
 * Most go by way of f16, for which it has. f8e5m2 is the top byte of an f16. The fields of f8e4m3
 * fit too, but its bias is 8 less. AVX-512 widens faster by looking each code up in a table. */
#ifndef TSRI_KERNELS_X86_VECTOR_FP8_H
#define TSRI_KERNELS_X86_VECTOR_FP8_H

#include "kernels/scalar.h"
#include "kernels/x86/vector.h"
#ifdef __AVX512VBMI__
#include "kernels/x86/byte_table.h"
#include "kernels/x86/fp8_adder.h"
#endif

/* Steps that the values of a loop can do without. */
typedef struct shortcuts {
    /* The values are only added and halved on their way back to the type they came from. So bf16
     * need not be put in order, nor f8e4m3 to scale. */
    bool round_trip;
    /* The values are fp8, or sums of two. What f16 drops from those never decides a rounding. */
    bool few_bits;
} shortcuts;

TSRI_INLINE vec vec_scale(vec x, float factor)
{
    return (vec)((vec_f32)x * factor);
}

#ifdef __AVX512VBMI__

/* The bf16 of an fp8 magnitude `c`, in a format with `f` fraction bits. */
#define BF16_OF_FP8(c, f, bias, infinity, nan)                                                     \
    ((c) >= (nan)        ? 0x7fc0                                                                  \
     : (c) == (infinity) ? 0x7f80                                                                  \
     : (c) >> (f) != 0   ? ((c) << (7 - (f))) + ((127 - (bias)) << 7)                              \
     : (c) != 0          ? ((c) << 7 >> LOG2(c)) + ((127 - (bias) - (f) + LOG2(c)) << 7)           \
                         : 0)
#define BF16_BYTE(c, shift, ...) (BF16_OF_FP8(c, __VA_ARGS__) >> (shift))
#define BF16_TABLES(...)                                                                           \
    {                                                                                              \
        BYTE_TABLE(BF16_BYTE, 0, 0, __VA_ARGS__), BYTE_TABLE(BF16_BYTE, 0, 8, __VA_ARGS__)         \
    }

/* Looks up the low and the high byte of each code's bf16. A NaN keeps its sign. */
TSRI_INLINE void vec_look_up_fp8(tsr_dtype dtype, shortcuts skip, vec codes, vec bf16[2])
{
    static const byte_table e5m2[2] = BF16_TABLES(2, 15, 0x7c, 0x7d);
    static const byte_table e4m3[2] = BF16_TABLES(3, 7, 0x7f, 0x7f);
    static const byte_table e4m3_as_f16[2] = BF16_TABLES(3, 15, 0x7f, 0x7f);
    const byte_table *tables = dtype == TSR_F8E5M2 ? e5m2 : skip.round_trip ? e4m3_as_f16 : e4m3;
    const vec low = look_up(&tables[0], codes);
    const vec high = look_up(&tables[1], codes) | (codes & vec_splat(1, 0x80));
    bf16[0] = vec_interleave(1, false, low, high);
    bf16[1] = vec_interleave(1, true, low, high);
}

TSRI_INLINE void vec_widen_fp8(tsr_dtype dtype, shortcuts skip, const char *in, vec x[4])
{
    /* The order that two rounds of interleaving undo. */
    const vec order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    vec bf16[2];
    vec_look_up_fp8(dtype, skip, _mm512_permutexvar_epi32(order, vec_load(in)), bf16);
    UNROLLED
    for (int k = 0; k < 4; k++)
        x[k] = vec_interleave(2, k % 2, (vec){0}, bf16[k / 2]);
}

TSRI_INLINE void vec_bf16_from_fp8(tsr_dtype dtype, const char *in, vec bf16[2])
{
    vec_look_up_fp8(dtype, (shortcuts){0}, vec_deal(vec_load(in)), bf16);
}

#else

TSRI_INLINE void vec_widen_fp8(tsr_dtype dtype, shortcuts skip, const char *in, vec x[4])
{
    UNROLLED
    for (int k = 0; k < 4; k++) {
        const vec_u16 codes =
            (vec_u16)INTRINSIC(cvtepi8_epi16)(half_load(in + k / 2 * VECTOR_BYTES / 2));
        /* Sign, sign, exponent, fraction. The second bit must be clear, or set to make a NaN. */
        const vec_u16 fields = codes << 7;
        const vec_u16 f16 = dtype == TSR_F8E5M2 ? codes << 8 : fields ^ ((fields + 0x80) & 0x4000);
        x[k] = vec_from_f16(vec_half((vec)f16, k % 2));
        if (dtype == TSR_F8E4M3 && !skip.round_trip)
            x[k] = vec_scale(x[k], 0x1p8F);
    }
}

TSRI_INLINE void vec_bf16_from_fp8(tsr_dtype dtype, const char *in, vec bf16[2])
{
    vec x[4];
    vec_widen_fp8(dtype, (shortcuts){0}, in, x);
    UNROLLED
    for (int k = 0; k < 2; k++)
        bf16[k] = vec_collect(INTRINSIC(packus_epi32)((vec)((vec_u32)x[2 * k] >> 16),
                                                      (vec)((vec_u32)x[2 * k + 1] >> 16)));
}

#endif

/* An f16 that rounds to the same fp8 as `x`: truncated, with a bit set if that loses anything. */
TSRI_INLINE half_vec vec_f16_for_fp8(tsr_dtype dtype, shortcuts skip, vec x)
{
    /* Below the place where either type rounds, and above what f16 drops from a subnormal. */
    const uint32_t sticky = 1U << 18;
    if (!skip.few_bits)
        x |= (vec)(-(vec_u32)x & sticky);
    if (dtype == TSR_F8E4M3 && !skip.round_trip)
        x = vec_scale(x, 0x1p-8F);
    return INTRINSIC(cvtps_ph)((vec_f32)x, _MM_FROUND_TO_ZERO);
}

/* Any NaN is canonical. */
TSRI_INLINE vec vec_round_to_fp8(tsr_dtype dtype, shortcuts skip, const vec x[4])
{
    const vec a = vec_join(vec_f16_for_fp8(dtype, skip, x[0]), vec_f16_for_fp8(dtype, skip, x[1]));
    const vec b = vec_join(vec_f16_for_fp8(dtype, skip, x[2]), vec_f16_for_fp8(dtype, skip, x[3]));
    if (dtype == TSR_F8E5M2)
        return vec_collect(vec_round_halves(1, a, b));
    /* Magnitudes. A NaN's is 0xfc, and no other is above 0xf8. */
    const vec codes = vec_round_halves(1, INTRINSIC(add_epi16)(a, a), INTRINSIC(add_epi16)(b, b));
    const vec saturated = INTRINSIC(max_epu8)(INTRINSIC(min_epu8)(codes, vec_splat(1, 0x7e)),
                                              INTRINSIC(subs_epu8)(codes, vec_splat(1, 0x7d)));
    return vec_collect(saturated | (INTRINSIC(packs_epi16)(a, b) & vec_splat(1, 0x80)));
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
    const vec_u16 magnitude = (vec_u16)INTRINSIC(min_epu16)(
        bf16 & vec_splat(2, 0x7fff), vec_splat(2, (format.overflow << (8 - shift)) + rebias));
    /* A subnormal has its leading 1 spelled out, and is shifted less, or lost. */
    const vec bits =
        INTRINSIC(max_epi16)((vec)(magnitude - rebias), (vec)((magnitude & 0x7f) | 0x80));
    const vec_u16 places = (magnitude >> 7) - (uint16_t)(128 - format.bias - shift);
    return vec_shift_left_16(bits, INTRINSIC(min_epi16)((vec)places, vec_splat(2, shift)));
}

TSRI_INLINE vec vec_fp8_from_bf16(tsr_dtype dtype, vec a, vec b)
{
    const vec codes =
        vec_round_halves(1, vec_align_for_fp8(dtype, a), vec_align_for_fp8(dtype, b)) |
        (INTRINSIC(packs_epi16)(a, b) & vec_splat(1, 0x80));
    const vec nans = INTRINSIC(packs_epi16)(vec_bf16_nans(a), vec_bf16_nans(b));
    return vec_collect(vec_select(nans, vec_splat(1, tsri_narrow_format_of(dtype).nan), codes));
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
