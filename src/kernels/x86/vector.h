/* All that differs between AVX2 and AVX-512. The kernels are written once, in the compiler's
 * vector types, and compiled for each. Lanes stay in memory order. */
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
#define UNROLLED _Pragma("GCC unroll 16")

/* Casts between these keep the bits. A comparison gives all ones or zeros in each lane. */
typedef uint8_t vec_u8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vec_u32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vec_i64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vec_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vec_f64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t half_u16 __attribute__((vector_size(VECTOR_BYTES / 2)));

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

/* Bytes, sign-extended to 16 bits. */
TSRI_INLINE half_u16 half_load_bytes(const char *address)
{
    return (half_u16)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)address));
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm512_castsi512_si256(x) : _mm512_extracti64x4_epi64(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* Pack instructions work within 16-byte lanes. These undo the mixing of one round, and of two. */
TSRI_INLINE vec vec_order_packed(vec x)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), x);
}

TSRI_INLINE vec vec_order_packed_twice(vec x)
{
    return _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}

/* The lanes where either operand is NaN. */
TSRI_INLINE vec vec_unordered32(vec a, vec b)
{
    return _mm512_movm_epi32(_mm512_cmp_ps_mask((__m512)a, (__m512)b, _CMP_UNORD_Q));
}

TSRI_INLINE bool vec_any(vec mask)
{
    return _mm512_test_epi32_mask(mask, mask) != 0;
}

#else

TSRI_INLINE void vec_stream(char *address, vec x)
{
    _mm256_stream_si256((vec *)address, x);
}

TSRI_INLINE half_u16 half_load_bytes(const char *address)
{
    return (half_u16)_mm_cvtepi8_epi16(_mm_loadu_si64(address));
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return which == 0 ? _mm256_castsi256_si128(x) : _mm256_extracti128_si256(x, 1);
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return _mm256_set_m128i(high, low);
}

TSRI_INLINE vec vec_order_packed(vec x)
{
    return _mm256_permute4x64_epi64(x, _MM_SHUFFLE(3, 1, 2, 0));
}

TSRI_INLINE vec vec_order_packed_twice(vec x)
{
    return _mm256_permutevar8x32_epi32(x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

TSRI_INLINE vec vec_unordered32(vec a, vec b)
{
    return (vec)_mm256_cmp_ps((__m256)a, (__m256)b, _CMP_UNORD_Q);
}

TSRI_INLINE bool vec_any(vec mask)
{
    return _mm256_movemask_epi8(mask) != 0;
}

#endif

/* The first `bytes` bytes: a whole vector, a half or a quarter. */
TSRI_INLINE void vec_store_first(char *address, vec x, int64_t bytes)
{
    const half_vec low = vec_half(x, 0);
    if (bytes == VECTOR_BYTES)
        vec_store(address, x);
    else
        memcpy(address, &low, (size_t)bytes);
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

#endif
