/* Vectors of either width, and most of what differs between AVX2 and AVX-512. The kernels are
 * written once, in the compiler's vector types, and compiled for each. */
#ifndef TSRI_KERNELS_X86_VECTOR_H
#define TSRI_KERNELS_X86_VECTOR_H

#include <immintrin.h>

#include "kernels/formats.h"

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#define INTRINSIC(name) _mm512_##name
#define NARROWER_KERNELS tsri_avx2_kernels /* For rows shorter than a vector. */
typedef __m512i vec;
typedef __m256i half_vec;
#else
#define VECTOR_BYTES 32
#define INTRINSIC(name) _mm256_##name
#define NARROWER_KERNELS tsri_reference_kernels
typedef __m256i vec;
typedef __m128i half_vec;
#endif

/* Fully unrolls a loop over an array of vectors, so that they stay in registers. */
#ifdef __clang__
#define UNROLLED /* It does so unasked, and when asked does it before the count is known. */
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Casts between these keep the bits. A comparison gives all ones or zeros in each lane. */
typedef uint8_t vec_u8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vec_u32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vec_i8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vec_i16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vec_i64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vec_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vec_f64 __attribute__((vector_size(VECTOR_BYTES)));

enum {
    PREFETCH_BYTES = 2048 /* How far to look ahead where the hardware does not. */
};

TSRI_INLINE void prefetch_to_second_level(const char *address)
{
    __builtin_prefetch(address, 0, 2);
}

TSRI_INLINE vec vec_load(const char *address)
{
    vec x;
    memcpy(&x, address, sizeof x);
    return x;
}

TSRI_INLINE half_vec half_load(const char *address)
{
    half_vec x;
    memcpy(&x, address, sizeof x);
    return x;
}

TSRI_INLINE void vec_store(char *address, vec x)
{
    memcpy(address, &x, sizeof x);
}

#ifdef __AVX512F__

/* Past the cache, to an aligned address. */
TSRI_INLINE void vec_stream(char *address, vec x)
{
    _mm512_stream_si512((vec *)address, x);
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm512_castsi512_si256(x) : _mm512_extracti64x4_epi64(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* Interleaving works within 16-byte lanes. After vec_deal(), the low halves of the lanes are the
 * low half of `x`. vec_collect() undoes that. */
TSRI_INLINE vec vec_deal(vec x)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), x);
}

TSRI_INLINE vec vec_collect(vec x)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), x);
}

/* The even or the odd 16-byte lanes of `a`, then those of `b`. */
TSRI_INLINE vec vec_alternate_lanes(bool odd, vec a, vec b)
{
    return odd ? _mm512_shuffle_i32x4(a, b, 0xdd) : _mm512_shuffle_i32x4(a, b, 0x88);
}

/* Each 16-bit lane by its own number of places, at most 7. A negative number gives 0. */
TSRI_INLINE vec vec_shift_left_16(vec x, vec places)
{
    return _mm512_sllv_epi16(x, places);
}

/* Whether any f32 in `count` pairs of vectors is a NaN. */
TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count)
{
    __mmask16 ordered = 0xffff;
    UNROLLED
    for (int k = 0; k < count; k++)
        ordered = _mm512_mask_cmp_ps_mask(ordered, (__m512)a[k], (__m512)b[k], _CMP_ORD_Q);
    return !_kortestc_mask16_u8(ordered, ordered);
}

#else

TSRI_INLINE void vec_stream(char *address, vec x)
{
    _mm256_stream_si256((vec *)address, x);
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm256_castsi256_si128(x) : _mm256_extracti128_si256(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm256_set_m128i(high, low);
}

TSRI_INLINE vec vec_deal(vec x)
{
    return _mm256_permute4x64_epi64(x, _MM_SHUFFLE(3, 1, 2, 0));
}

TSRI_INLINE vec vec_collect(vec x)
{
    return vec_deal(x);
}

TSRI_INLINE vec vec_alternate_lanes(bool odd, vec a, vec b)
{
    return odd ? _mm256_permute2x128_si256(a, b, 0x31) : _mm256_permute2x128_si256(a, b, 0x20);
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

/* An intrinsic on lanes of `size` bytes, 1 or 2: BY_SIZE(size, min_epu, a, b). */
#define BY_SIZE(size, name, a, b)                                                                  \
    ((size) == 1 ? INTRINSIC(name##8)(a, b) : INTRINSIC(name##16)(a, b))

/* Within each 16-byte lane: items of `size` bytes from the low or high halves, in turn. */
TSRI_INLINE vec vec_interleave(int64_t size, bool high, vec a, vec b)
{
    if (size <= 2)
        return high ? BY_SIZE(size, unpackhi_epi, a, b) : BY_SIZE(size, unpacklo_epi, a, b);
    if (size == 4)
        return high ? INTRINSIC(unpackhi_epi32)(a, b) : INTRINSIC(unpacklo_epi32)(a, b);
    return high ? INTRINSIC(unpackhi_epi64)(a, b) : INTRINSIC(unpacklo_epi64)(a, b);
}

/* Stores or streams `count` vectors. */
TSRI_INLINE void vec_put(char *address, const vec *x, int count, bool streaming)
{
    if (streaming) {
        UNROLLED
        for (int k = 0; k < count; k++)
            vec_stream(address + k * VECTOR_BYTES, x[k]);
    } else {
        UNROLLED
        for (int k = 0; k < count; k++)
            vec_store(address + k * VECTOR_BYTES, x[k]);
    }
}

/* Hidden from Clang, which would compare the f16 values instead, one at a time. */
TSRI_INLINE vec vec_from_f16(half_vec f16)
{
    vec x = (vec)INTRINSIC(cvtph_ps)(f16);
    __asm__("" : "+v"(x));
    return x;
}

/* `a` where `mask` has ones, otherwise `b`. */
TSRI_INLINE vec vec_select(vec mask, vec a, vec b)
{
    return (mask & a) | (~mask & b);
}

/* Every lane of `size` bytes holds `bits`. */
TSRI_INLINE vec vec_splat(int size, uint64_t bits)
{
    for (int have = size; have < 8; have *= 2)
        bits |= bits << (8 * have);
    return (vec)((vec_u64){0} + bits);
}

/* The top `size` bytes of the items of twice that size in `a` and `b`, rounded to nearest even by
 * the rest. They come out as vec_deal() would put them. */
TSRI_INLINE vec vec_round_halves(int size, vec a, vec b)
{
    const vec lows_first =
        vec_interleave(8, false, vec_splat(8, size == 1 ? 0x0e0c0a0806040200 : 0x0d0c090805040100),
                       vec_splat(8, size == 1 ? 0x0f0d0b0907050301 : 0x0f0e0b0a07060302));
    a = INTRINSIC(shuffle_epi8)(a, lows_first);
    b = INTRINSIC(shuffle_epi8)(b, lows_first);
    const vec one = vec_splat(size, 1);
    const vec high = vec_interleave(8, true, a, b);
    const vec low = vec_interleave(8, false, a, b) | (high & one);
    const vec past_half = BY_SIZE(size, subs_epu, low, vec_splat(size, 1U << (8 * size - 1)));
    return BY_SIZE(size, add_epi, high, BY_SIZE(size, min_epu, past_half, one));
}

#endif
