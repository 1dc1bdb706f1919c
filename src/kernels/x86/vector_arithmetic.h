/* scalar.h for vectors. Four vectors of accumulators make a group, which is whole vectors of even
 * the narrowest type. */
#ifndef TSRI_KERNELS_X86_VECTOR_ARITHMETIC_H
#define TSRI_KERNELS_X86_VECTOR_ARITHMETIC_H

#include "kernels/scalar.h"
#include "kernels/x86/vector.h"

enum {
    GROUP = 4
};

/* Elements per vector of accumulators. */
TSRI_INLINE int64_t vec_lanes(tsr_dtype dtype)
{
    return VECTOR_BYTES / tsri_scalar_size(tsri_scalar_accumulator(dtype));
}

/* Both fp8 types widen by way of f16, whose top byte f8e5m2 is. The fields of f8e4m3 fit too, but
 * its bias is 8 less, and its NaN is 480 until the missing exponent bit is set. */
TSRI_INLINE vec vec_from_fp8(tsr_dtype dtype, half_u16 codes)
{
    if (dtype == TSR_F8E5M2)
        return (vec)INTRINSIC(cvtph_ps)((half_vec)(codes << 8));
    const half_u16 fields = codes << 7; /* Sign, sign, exponent, fraction. */
    const half_u16 f16 = fields ^ ((fields + 0x80) & 0x4000);
    return (vec)(INTRINSIC(cvtph_ps)((half_vec)f16) * 256.0F);
}

/* One vector of accumulators. */
TSRI_INLINE vec vec_widen(tsr_dtype dtype, const char *address)
{
    if (dtype == TSR_BF16)
        return (vec)((vec_u32)INTRINSIC(cvtepu16_epi32)(half_load(address)) << 16);
    if (dtype == TSR_F16)
        return (vec)INTRINSIC(cvtph_ps)(half_load(address));
    if (tsri_is_narrow(dtype))
        return vec_from_fp8(dtype, half_load_bytes(address));
    return vec_load(address);
}

/* The lanes that hold zero. */
TSRI_INLINE vec vec_is_zero(tsr_dtype dtype, vec x)
{
    if (dtype == TSR_F32)
        return (vec)((vec_u32)x << 1 == 0);
    if (dtype == TSR_F64)
        return (vec)((vec_u64)x << 1 == 0);
    const int size = tsri_scalar_size(dtype);
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)x == 0) : (vec)((vec_u16)x == 0);
    return size == 4 ? (vec)((vec_u32)x == 0) : (vec)((vec_u64)x == 0);
}

/* 0 in the lanes of `is_false`, and 1 in the others. */
TSRI_INLINE vec vec_truth(tsr_dtype dtype, vec is_false)
{
    return ~is_false & vec_splat(tsri_scalar_size(dtype), tsri_scalar_truth(dtype, true).low);
}

TSRI_INLINE vec vec_add(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)((vec_f32)a + (vec_f32)b);
    if (dtype == TSR_F64)
        return (vec)((vec_f64)a + (vec_f64)b);
    const int size = tsri_scalar_size(dtype);
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)a + (vec_u8)b) : (vec)((vec_u16)a + (vec_u16)b);
    return size == 4 ? (vec)((vec_u32)a + (vec_u32)b) : (vec)((vec_u64)a + (vec_u64)b);
}

TSRI_INLINE vec vec_multiply(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)((vec_f32)a * (vec_f32)b);
    if (dtype == TSR_F64)
        return (vec)((vec_f64)a * (vec_f64)b);
    const int size = tsri_scalar_size(dtype);
    if (size <= 2)
        return size == 1 ? (vec)((vec_u8)a * (vec_u8)b) : (vec)((vec_u16)a * (vec_u16)b);
    return size == 4 ? (vec)((vec_u32)a * (vec_u32)b) : (vec)((vec_u64)a * (vec_u64)b);
}

/* The instruction returns its second operand on a tie or a NaN. Asked both ways round, one answer
 * is the NaN if there is one, and the two zeros if they tie; OR keeps the NaN and the -0. */
TSRI_INLINE vec vec_min(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F32)
        return (vec)INTRINSIC(min_ps)((vec_f32)a, (vec_f32)b) |
               (vec)INTRINSIC(min_ps)((vec_f32)b, (vec_f32)a);
    if (dtype == TSR_F64)
        return (vec)INTRINSIC(min_pd)((vec_f64)a, (vec_f64)b) |
               (vec)INTRINSIC(min_pd)((vec_f64)b, (vec_f64)a);
    const int size = tsri_scalar_size(dtype);
    if (size <= 2)
        return size == 1 ? INTRINSIC(min_epu8)(a, b) : INTRINSIC(min_epu16)(a, b);
    return size == 4 ? INTRINSIC(min_epu32)(a, b)
                     : vec_select((vec)((vec_u64)a < (vec_u64)b), a, b);
}

/* The bits to flip, before and after vec_min(), to get `op` in `dtype`. */
TSRI_INLINE uint64_t order_flip(tsr_op op, tsr_dtype dtype)
{
    if (dtype >= TSR_F32)
        return op == TSR_MAX ? (tsri_integer_mask(dtype) >> 1) + 1 : 0;
    return tsri_integer_lowest(dtype) ^ (op == TSR_MAX ? tsri_integer_mask(dtype) : 0);
}

/* The bits of a bf16, in the low half of each lane. A NaN must be canonical. */
TSRI_INLINE vec vec_round_to_bf16(vec x)
{
    const vec_u32 bits = (vec_u32)x;
    return (vec)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

/* The fp8 code of each lane's magnitude. Adding a power of two that is 23 - `fraction` places
 * above a value rounds it, and leaves its significand in the lowest bits. */
TSRI_INLINE vec vec_round_to_fp8(tsr_dtype dtype, vec x)
{
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const uint32_t dropped = 23 - format.fraction;
    const uint32_t least_normal = (128 - format.bias) << 23;
    const uint32_t overflow = (format.overflow << dropped) + ((127 - format.bias) << 23);
    const vec magnitude =
        INTRINSIC(min_epu32)(x & vec_splat(4, ~TSRI_F32_SIGN), vec_splat(4, overflow));
    const vec_u32 power = (vec_u32)INTRINSIC(max_epu32)(magnitude & vec_splat(4, TSRI_F32_INFINITY),
                                                        vec_splat(4, least_normal));
    const vec_u32 anchor = power + (dropped << 23);
    const vec_u32 significand = (vec_u32)((vec_f32)magnitude + (vec_f32)anchor) - anchor;
    return (vec)(significand + ((power - least_normal) >> dropped));
}

/* The low byte of every lane of a group, saturated as a signed number, not yet in order. */
TSRI_INLINE vec vec_pack_bytes(vec a, vec b, vec c, vec d)
{
    return INTRINSIC(packs_epi16)(INTRINSIC(packs_epi32)(a, b), INTRINSIC(packs_epi32)(c, d));
}

TSRI_INLINE vec vec_group_to_fp8(tsr_dtype dtype, const vec x[GROUP], bool has_nan)
{
    /* Saturation keeps a sign. */
    const vec signs = vec_pack_bytes(x[0], x[1], x[2], x[3]) & vec_splat(1, 0x80);
    vec codes =
        signs | vec_pack_bytes(vec_round_to_fp8(dtype, x[0]), vec_round_to_fp8(dtype, x[1]),
                               vec_round_to_fp8(dtype, x[2]), vec_round_to_fp8(dtype, x[3]));
    if (has_nan) {
        const vec nans = vec_pack_bytes(vec_unordered32(x[0], x[0]), vec_unordered32(x[1], x[1]),
                                        vec_unordered32(x[2], x[2]), vec_unordered32(x[3], x[3]));
        codes = vec_select(nans, vec_splat(1, tsri_narrow_format_of(dtype).nan), codes);
    }
    return vec_order_packed_twice(codes);
}

TSRI_INLINE vec vec_pair_to_16_bits(tsr_dtype dtype, vec a, vec b)
{
    if (dtype == TSR_F16)
        return vec_join(INTRINSIC(cvtps_ph)((vec_f32)a, _MM_FROUND_TO_NEAREST_INT),
                        INTRINSIC(cvtps_ph)((vec_f32)b, _MM_FROUND_TO_NEAREST_INT));
    return vec_order_packed(INTRINSIC(packus_epi32)(vec_round_to_bf16(a), vec_round_to_bf16(b)));
}

/* Rounds a group in place. A narrow type ends up in its first one or two vectors. */
TSRI_INLINE void vec_round_group(tsr_dtype dtype, vec x[GROUP])
{
    if (dtype < TSR_F8E4M3)
        return;
    if (dtype == TSR_F64) {
        UNROLLED
        for (int k = 0; k < GROUP; k++) {
            const vec nans = (vec)((vec_i64)(x[k] & INT64_MAX) > (int64_t)TSRI_F64_INFINITY);
            x[k] = vec_select(nans, vec_splat(8, TSRI_F64_NAN), x[k]);
        }
        return;
    }
    /* NaNs are rare, and one test finds them in the whole group. */
    const bool has_nan =
        __builtin_expect(vec_any(vec_unordered32(x[0], x[1]) | vec_unordered32(x[2], x[3])), 0);
    if (tsri_scalar_size(dtype) == 1) {
        x[0] = vec_group_to_fp8(dtype, x, has_nan);
        return;
    }
    if (has_nan) {
        UNROLLED
        for (int k = 0; k < GROUP; k++)
            x[k] = vec_select(vec_unordered32(x[k], x[k]), vec_splat(4, TSRI_F32_NAN), x[k]);
    }
    if (dtype != TSR_F32) {
        x[0] = vec_pair_to_16_bits(dtype, x[0], x[1]);
        x[1] = vec_pair_to_16_bits(dtype, x[2], x[3]);
    }
}

#endif
