/* Typed vectors, and the operations on them that every instruction set shares. */
#ifndef TSRI_KERNELS_SIMD_VECTOR_H
#define TSRI_KERNELS_SIMD_VECTOR_H

#include "kernels/formats.h"
#include "kernels/simd/isa.h"

/* Fully unrolls a loop over an array of vectors, so that they stay in registers. */
#ifdef __clang__
/* Clang unrolls these loops by itself. A pragma makes it try before it knows the count. */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define NOT_UNROLLED _Pragma("GCC unroll 1")

/* A cast between vector types keeps the bits. A comparison gives all ones or zeros in each item. */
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

/* Every item of `size` bytes holds `bits`. */
TSRI_INLINE vec vec_splat(int size, uint64_t bits)
{
    for (int have = size; have < 8; have *= 2)
        bits |= bits << (8 * have);
    return (vec)((vec_u64){0} + bits);
}

/* Wraps around. */
TSRI_INLINE vec vec_add_integers(int size, vec a, vec b)
{
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)a + (vec_u8)b) : (vec)((vec_u16)a + (vec_u16)b);
    return size == 4 ? (vec)((vec_u32)a + (vec_u32)b) : (vec)((vec_u64)a + (vec_u64)b);
}

/* Rounds each item of 2 * `size` bytes in `a` and `b` to its top `size` bytes, to nearest even.
 * vec_unzip_halves() puts the results in order. */
TSRI_INLINE vec vec_round_halves(int size, vec a, vec b)
{
    const vec lows_first =
        vec_interleave(8, false, vec_splat(8, size == 1 ? 0x0e0c0a0806040200 : 0x0d0c090805040100),
                       vec_splat(8, size == 1 ? 0x0f0d0b0907050301 : 0x0f0e0b0a07060302));
    a = vec_shuffle_bytes(a, lows_first);
    b = vec_shuffle_bytes(b, lows_first);
    const vec one = vec_splat(size, 1);
    const vec high = vec_interleave(8, true, a, b);
    const vec low = vec_interleave(8, false, a, b) | (high & one);
    const vec past_half = vec_subtract_saturating(size, low, vec_splat(size, 1U << (8 * size - 1)));
    return vec_add_integers(size, high, vec_min_unsigned(size, past_half, one));
}

#endif
