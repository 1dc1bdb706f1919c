/* Widens fp8 by looking each code up in a table. Needs VBMI. */
#ifndef TSRI_KERNELS_X86_FP8_WIDEN_H
#define TSRI_KERNELS_X86_FP8_WIDEN_H

#include "kernels/x86/byte_table.h"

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
TSRI_INLINE void vec_look_up_fp8(tsr_dtype dtype, vec codes, vec bf16[2])
{
    static const byte_table e5m2[2] = BF16_TABLES(2, 15, 0x7c, 0x7d);
    static const byte_table e4m3[2] = BF16_TABLES(3, 7, 0x7f, 0x7f);
    const byte_table *tables = dtype == TSR_F8E5M2 ? e5m2 : e4m3;
    const vec low = look_up(&tables[0], codes);
    const vec high = look_up(&tables[1], codes) | (codes & vec_splat(1, 0x80));
    bf16[0] = vec_interleave(1, false, low, high);
    bf16[1] = vec_interleave(1, true, low, high);
}

TSRI_INLINE void vec_widen_fp8(tsr_dtype dtype, const char *in, vec x[4])
{
    /* The order that two rounds of interleaving undo. */
    const vec order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    vec bf16[2];
    vec_look_up_fp8(dtype, _mm512_permutexvar_epi32(order, vec_load(in)), bf16);
    UNROLLED
    for (int k = 0; k < 4; k++)
        x[k] = vec_interleave(2, k % 2, (vec){0}, bf16[k / 2]);
}

TSRI_INLINE void vec_bf16_from_fp8(tsr_dtype dtype, const char *in, vec bf16[2])
{
    vec_look_up_fp8(dtype, vec_zip_halves(vec_load(in)), bf16);
}

#endif
