/* Functions of a byte, tabulated by the compiler and looked up a vector at a time. Needs VBMI. */
#ifndef TSRI_KERNELS_X86_BYTE_TABLE_H
#define TSRI_KERNELS_X86_BYTE_TABLE_H

#include "kernels/x86/intrinsics.h"

typedef struct byte_table {
    vec_u8 half[2];
} byte_table;

/* The table of `f(first + i, ...)`, a macro that gives a constant, for i from 0 to 127. */
/* clang-format off */
#define BYTE_TABLE(f, first, ...)                                                                  \
    {{{BYTES_64(f, first, __VA_ARGS__)}, {BYTES_64(f, (first) + 64, __VA_ARGS__)}}}
#ifdef __clang_analyzer__ /* It would spend half a minute on copies of one expression. */
#define BYTES_64(f, i, ...) (uint8_t)f(i, __VA_ARGS__)
#else
#define BYTES_64(f, i, ...)                                                                        \
    BYTES_16(f, i, __VA_ARGS__), BYTES_16(f, (i) + 16, __VA_ARGS__),                               \
    BYTES_16(f, (i) + 32, __VA_ARGS__), BYTES_16(f, (i) + 48, __VA_ARGS__)
#endif
#define BYTES_16(f, i, ...)                                                                        \
    BYTES_4(f, i, __VA_ARGS__), BYTES_4(f, (i) + 4, __VA_ARGS__),                                  \
    BYTES_4(f, (i) + 8, __VA_ARGS__), BYTES_4(f, (i) + 12, __VA_ARGS__)
#define BYTES_4(f, i, ...)                                                                         \
    (uint8_t)f(i, __VA_ARGS__), (uint8_t)f((i) + 1, __VA_ARGS__),                                  \
    (uint8_t)f((i) + 2, __VA_ARGS__), (uint8_t)f((i) + 3, __VA_ARGS__)
/* clang-format on */

/* The base-2 logarithm, rounded down; 0 for 0. */
#define LOG2(x) (31 - __builtin_clz((x) | 1))

/* Ignores the top bit of each index. */
TSRI_INLINE vec look_up(const byte_table *table, vec index)
{
    return _mm512_permutex2var_epi8((vec)table->half[0], index, (vec)table->half[1]);
}

/* Faster than look_up(). Ignores the top two bits of each index. */
TSRI_INLINE vec look_up_first_half(const byte_table *table, vec index)
{
    return _mm512_permutexvar_epi8(index, (vec)table->half[0]);
}

#endif
