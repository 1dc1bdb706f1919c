/* What an instruction set supplies to the vector kernels in this folder.
 *
 * Its source file defines these macros, includes simd/kernels.h, defines every function that is
 * declared here, and fills in a tsri_host_kernels. x86/avx2.c is an example.
 *
 *   VECTOR_BYTES      16, 32 or 64.
 *   NARROWER_KERNELS  The tsri_host_kernels that take rows shorter than a vector.
 *   ISA_HAS_FP8       Optional. The set also defines the fp8 functions at the end of this file.
 *
 * An item is one number in a vector, and `size` is its width in bytes. A lane is 16 bytes. */
#ifndef TSRI_KERNELS_SIMD_ISA_H
#define TSRI_KERNELS_SIMD_ISA_H

#include "base/dtype.h"

/* The bits of a vector, and of half of one. */
typedef long long vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef long long half_vec __attribute__((vector_size(VECTOR_BYTES / 2), may_alias));

/* Stores to an aligned address, past the cache if the CPU can. */
TSRI_INLINE void vec_stream(char *address, vec x);

/* Orders earlier calls of vec_stream() before any later store. */
TSRI_INLINE void vec_stream_fence(void);

/* Permutations. */

/* The low half if `which` is 0, else the high half. */
TSRI_INLINE half_vec vec_half(vec x, int which);
TSRI_INLINE vec vec_join(half_vec low, half_vec high);

/* Takes 8-byte items from the low and the high half of `x` in turn. */
TSRI_INLINE vec vec_zip_halves(vec x);

/* The inverse of vec_zip_halves(). */
TSRI_INLINE vec vec_unzip_halves(vec x);

/* The even or the odd lanes of `a`, then those of `b`. */
TSRI_INLINE vec vec_unzip_lanes(bool odd, vec a, vec b);

/* The even or the odd 32-bit items of `a`, then those of `b`. */
TSRI_INLINE vec vec_unzip_words(bool odd, vec a, vec b);

/* In each lane, takes items from the low or the high halves of `a` and `b` in turn. `size` is 1, 2,
 * 4 or 8. */
TSRI_INLINE vec vec_interleave(int64_t size, bool high, vec a, vec b);

/* In each lane, the bytes of `x` at the given indices, which are below 16. */
TSRI_INLINE vec vec_shuffle_bytes(vec x, vec indices);

/* Integers. `size` is 1 or 2, and the unsigned minimum and maximum also take 4. */

TSRI_INLINE vec vec_min_signed(int size, vec a, vec b);
TSRI_INLINE vec vec_max_signed(int size, vec a, vec b);
TSRI_INLINE vec vec_min_unsigned(int size, vec a, vec b);
TSRI_INLINE vec vec_max_unsigned(int size, vec a, vec b);

/* Unsigned `a` - `b`, or 0 where that would be negative. */
TSRI_INLINE vec vec_subtract_saturating(int size, vec a, vec b);

/* Shifts each 16-bit item by its own number of places, at most 7. A negative number, down to -127,
 * gives 0. */
TSRI_INLINE vec vec_shift_left_16(vec x, vec places);

/* Sign-extends each byte to 16 bits. */
TSRI_INLINE vec vec_i16_from_i8(half_vec x);

/* The even or the odd bytes, which are signed, times 128, as 16-bit items. */
TSRI_INLINE vec vec_bytes_times_128(bool odd, vec x);

/* In each lane, the signed 16-bit items of `a` and then of `b`, saturated to 8 bits. */
TSRI_INLINE vec vec_pack_i8(vec a, vec b);

/* In each lane, the 32-bit items of `a` and then of `b`, which are below 2^16, as 16 bits. */
TSRI_INLINE vec vec_pack_u16(vec a, vec b);

/* Floating point. */

/* In f32 or f64. A NaN in either gives some NaN, and -0 is less than +0. */
TSRI_INLINE vec vec_min_float(tsr_dtype dtype, vec a, vec b);

/* Whether any f32 in `count` pairs of vectors is a NaN. */
TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count);

/* Exact. A NaN gives some NaN. */
TSRI_INLINE vec vec_f32_from_f16(half_vec f16);

/* The same, of both halves of a vector. */
TSRI_INLINE void vec_widen_f16(vec f16, vec x[2]);

/* Rounds toward zero if `truncate`, else to nearest even. The canonical NaN stays canonical. */
TSRI_INLINE half_vec vec_f16_from_f32(vec x, bool truncate);

/* Not __builtin_convertvector(), which GCC 12 splits into narrower steps. */
TSRI_INLINE vec vec_f64_from_f32(half_vec f32);

/* What a loop knows about its values, which lets a conversion leave steps out. */
typedef struct value_hints {
    /* The values are only added and halved before they return to the type they came from. So bf16
     * may stay out of order, and f8e4m3 may stay scaled by 2^-8. */
    bool round_trip;
    /* The values are fp8, or sums of two. The bits that f16 drops never decide their rounding. */
    bool few_bits;
} value_hints;

/* simd/fp8.h defines the functions below unless the instruction set has faster ones. */

/* Widens one vector of fp8 to four of f32. */
TSRI_INLINE void vec_widen_fp8(tsr_dtype dtype, const char *in, vec x[4]);

/* Widens one vector of fp8 to two of bf16. A NaN gives some NaN. */
TSRI_INLINE void vec_bf16_from_fp8(tsr_dtype dtype, const char *in, vec bf16[2]);

/* The sum of two vectors of fp8, or half of it. If it returns false, the result is not valid and
 * the caller uses vec_sum_fp8(). */
TSRI_INLINE bool vec_add_fp8(tsr_dtype dtype, bool halve, vec a, vec b, vec *result);

#endif
