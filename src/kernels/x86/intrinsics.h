/* The functions of simd/isa.h, for AVX2 and for AVX-512. */
#ifndef TSRI_KERNELS_X86_INTRINSICS_H
#define TSRI_KERNELS_X86_INTRINSICS_H

#include <immintrin.h>

#include "kernels/simd/vector.h"

#if VECTOR_BYTES == 64

#define INTRINSIC(name) _mm512_##name

TSRI_INLINE void vec_stream(char *address, vec x)
{
    _mm512_stream_si512((void *)address, x);
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm512_castsi512_si256(x) : _mm512_extracti64x4_epi64(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

TSRI_INLINE vec vec_zip_halves(vec x)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), x);
}

TSRI_INLINE vec vec_unzip_halves(vec x)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), x);
}

TSRI_INLINE vec vec_unzip_lanes(bool odd, vec a, vec b)
{
    return odd ? _mm512_shuffle_i32x4(a, b, 0xdd) : _mm512_shuffle_i32x4(a, b, 0x88);
}

TSRI_INLINE vec vec_unzip_words(bool odd, vec a, vec b)
{
    const vec_u32 even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_epi32(a, (vec)(even + (uint32_t)odd), b);
}

TSRI_INLINE vec vec_shift_left_16(vec x, vec places)
{
    return _mm512_sllv_epi16(x, places);
}

TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count)
{
    __mmask16 ordered = 0xffff;
    UNROLLED
    for (int k = 0; k < count; k++)
        ordered = _mm512_mask_cmp_ps_mask(ordered, (__m512)a[k], (__m512)b[k], _CMP_ORD_Q);
    return !_kortestc_mask16_u8(ordered, ordered);
}

#else

#define INTRINSIC(name) _mm256_##name

TSRI_INLINE void vec_stream(char *address, vec x)
{
    _mm256_stream_si256((void *)address, x);
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm256_castsi256_si128(x) : _mm256_extracti128_si256(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm256_set_m128i(high, low);
}

TSRI_INLINE vec vec_zip_halves(vec x)
{
    return _mm256_permute4x64_epi64(x, _MM_SHUFFLE(3, 1, 2, 0));
}

TSRI_INLINE vec vec_unzip_halves(vec x)
{
    return vec_zip_halves(x);
}

TSRI_INLINE vec vec_unzip_lanes(bool odd, vec a, vec b)
{
    return odd ? _mm256_permute2x128_si256(a, b, 0x31) : _mm256_permute2x128_si256(a, b, 0x20);
}

TSRI_INLINE vec vec_unzip_words(bool odd, vec a, vec b)
{
    return vec_unzip_halves((vec)(odd ? _mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd)
                                      : _mm256_shuffle_ps((__m256)a, (__m256)b, 0x88)));
}

TSRI_INLINE vec vec_shift_left_16(vec x, vec places)
{
    const vec powers = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    return _mm256_mullo_epi16(x, _mm256_shuffle_epi8(powers, (vec)((vec_u16)places | 0x8000)));
}

TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count)
{
    vec nans = {0};
    UNROLLED
    for (int k = 0; k < count; k++)
        nans |= (vec)_mm256_cmp_ps((__m256)a[k], (__m256)b[k], _CMP_UNORD_Q);
    return _mm256_movemask_epi8(nans) != 0;
}

#endif

/* Calls the intrinsic for items of 1 or 2 bytes, as in BY_SIZE(size, min_epu, a, b). */
#define BY_SIZE(size, name, a, b)                                                                  \
    ((size) == 1 ? INTRINSIC(name##8)(a, b) : INTRINSIC(name##16)(a, b))

TSRI_INLINE vec vec_interleave(int64_t size, bool high, vec a, vec b)
{
    if (size <= 2)
        return high ? BY_SIZE(size, unpackhi_epi, a, b) : BY_SIZE(size, unpacklo_epi, a, b);
    if (size == 4)
        return high ? INTRINSIC(unpackhi_epi32)(a, b) : INTRINSIC(unpacklo_epi32)(a, b);
    return high ? INTRINSIC(unpackhi_epi64)(a, b) : INTRINSIC(unpacklo_epi64)(a, b);
}

TSRI_INLINE vec vec_shuffle_bytes(vec x, vec indices)
{
    return INTRINSIC(shuffle_epi8)(x, indices);
}

TSRI_INLINE void vec_stream_fence(void)
{
    _mm_sfence();
}

TSRI_INLINE vec vec_min_signed(int size, vec a, vec b)
{
    return BY_SIZE(size, min_epi, a, b);
}

TSRI_INLINE vec vec_max_signed(int size, vec a, vec b)
{
    return BY_SIZE(size, max_epi, a, b);
}

TSRI_INLINE vec vec_min_unsigned(int size, vec a, vec b)
{
    return size == 4 ? INTRINSIC(min_epu32)(a, b) : BY_SIZE(size, min_epu, a, b);
}

TSRI_INLINE vec vec_max_unsigned(int size, vec a, vec b)
{
    return size == 4 ? INTRINSIC(max_epu32)(a, b) : BY_SIZE(size, max_epu, a, b);
}

TSRI_INLINE vec vec_subtract_saturating(int size, vec a, vec b)
{
    return BY_SIZE(size, subs_epu, a, b);
}

TSRI_INLINE vec vec_i16_from_i8(half_vec x)
{
    return INTRINSIC(cvtepi8_epi16)(x);
}

TSRI_INLINE vec vec_bytes_times_128(bool odd, vec x)
{
    return INTRINSIC(maddubs_epi16)(vec_splat(2, odd ? 0x8000 : 0x80), x);
}

TSRI_INLINE vec vec_pack_i8(vec a, vec b)
{
    return INTRINSIC(packs_epi16)(a, b);
}

TSRI_INLINE vec vec_pack_u16(vec a, vec b)
{
    return INTRINSIC(packus_epi32)(a, b);
}

/* The instruction returns its second operand on a tie or a NaN, so it runs in both orders. ORing
 * the two results keeps a NaN, and prefers -0 to +0. */
TSRI_INLINE vec vec_min_float(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)INTRINSIC(min_ps)((vec_f32)a, (vec_f32)b) |
               (vec)INTRINSIC(min_ps)((vec_f32)b, (vec_f32)a);
    return (vec)INTRINSIC(min_pd)((vec_f64)a, (vec_f64)b) |
           (vec)INTRINSIC(min_pd)((vec_f64)b, (vec_f64)a);
}

TSRI_INLINE vec vec_f32_from_f16(half_vec f16)
{
    vec x = (vec)INTRINSIC(cvtph_ps)(f16);
    /* Hides the conversion from Clang, which would then compare the f16 values one at a time. */
    __asm__("" : "+v"(x));
    return x;
}

/* Converting from a register also takes a shuffle, so in AVX2 it is faster to go through memory. */
TSRI_INLINE void vec_widen_f16(vec f16, vec x[2])
{
    if (VECTOR_BYTES == 32)
        __asm__("" : "+m"(f16));
    UNROLLED
    for (int k = 0; k < 2; k++)
        x[k] = vec_f32_from_f16(VECTOR_BYTES == 32 ? half_load((const char *)&f16 + k * 16)
                                                   : vec_half(f16, k));
}

TSRI_INLINE vec vec_f64_from_f32(half_vec f32)
{
    return (vec)INTRINSIC(cvtps_pd)((half_f32)f32);
}

TSRI_INLINE half_vec vec_f16_from_f32(vec x, bool truncate)
{
    return truncate ? INTRINSIC(cvtps_ph)((vec_f32)x, _MM_FROUND_TO_ZERO)
                    : INTRINSIC(cvtps_ph)((vec_f32)x, _MM_FROUND_TO_NEAREST_INT);
}

#endif
