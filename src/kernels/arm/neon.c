/* The vector kernels, compiled for NEON, which every 64-bit Arm CPU has. A vector is one lane. */
#define VECTOR_BYTES 16
#define NARROWER_KERNELS tsri_reference_kernels

#include <arm_neon.h>

#include "kernels/simd/kernels.h"

/* Calls the intrinsic NAME_uBITS or NAME_sBITS on two vectors. */
#define UNSIGNED(name, bits, a, b) ((vec)name##_u##bits((vec_u##bits)(a), (vec_u##bits)(b)))
#define SIGNED(name, bits, a, b) ((vec)name##_s##bits((vec_i##bits)(a), (vec_i##bits)(b)))
#define BY_SIZE(size, kind, name, a, b) ((size) == 1 ? kind(name, 8, a, b) : kind(name, 16, a, b))

/* A plain store: Arm's cores notice a stream of writes, and stop filling the cache for it. */
TSRI_INLINE void vec_stream(char *address, vec x)
{
    vec_store(address, x);
}

TSRI_INLINE void vec_stream_fence(void)
{
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return (half_vec)(which == 0 ? vget_low_u8((vec_u8)x) : vget_high_u8((vec_u8)x));
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return (vec)vcombine_u8((uint8x8_t)low, (uint8x8_t)high);
}

TSRI_INLINE vec vec_zip_halves(vec x)
{
    return x;
}

TSRI_INLINE vec vec_unzip_halves(vec x)
{
    return x;
}

TSRI_INLINE vec vec_unzip_lanes(bool odd, vec a, vec b)
{
    return odd ? b : a;
}

TSRI_INLINE vec vec_unzip_words(bool odd, vec a, vec b)
{
    return odd ? UNSIGNED(vuzp2q, 32, a, b) : UNSIGNED(vuzp1q, 32, a, b);
}

TSRI_INLINE vec vec_interleave(int64_t size, bool high, vec a, vec b)
{
    if (size <= 2)
        return high ? BY_SIZE(size, UNSIGNED, vzip2q, a, b) : BY_SIZE(size, UNSIGNED, vzip1q, a, b);
    if (size == 4)
        return high ? UNSIGNED(vzip2q, 32, a, b) : UNSIGNED(vzip1q, 32, a, b);
    return high ? UNSIGNED(vzip2q, 64, a, b) : UNSIGNED(vzip1q, 64, a, b);
}

TSRI_INLINE vec vec_shuffle_bytes(vec x, vec indices)
{
    return UNSIGNED(vqtbl1q, 8, x, indices);
}

TSRI_INLINE vec vec_min_signed(int size, vec a, vec b)
{
    return BY_SIZE(size, SIGNED, vminq, a, b);
}

TSRI_INLINE vec vec_max_signed(int size, vec a, vec b)
{
    return BY_SIZE(size, SIGNED, vmaxq, a, b);
}

TSRI_INLINE vec vec_min_unsigned(int size, vec a, vec b)
{
    return size == 4 ? UNSIGNED(vminq, 32, a, b) : BY_SIZE(size, UNSIGNED, vminq, a, b);
}

TSRI_INLINE vec vec_max_unsigned(int size, vec a, vec b)
{
    return size == 4 ? UNSIGNED(vmaxq, 32, a, b) : BY_SIZE(size, UNSIGNED, vmaxq, a, b);
}

TSRI_INLINE vec vec_subtract_saturating(int size, vec a, vec b)
{
    return BY_SIZE(size, UNSIGNED, vqsubq, a, b);
}

/* The instruction would shift right by a negative number. */
TSRI_INLINE vec vec_shift_left_16(vec x, vec places)
{
    return (vec)(vshlq_u16((vec_u16)x, (vec_i16)places) & vcgezq_s16((vec_i16)places));
}

TSRI_INLINE vec vec_i16_from_i8(half_vec x)
{
    return (vec)vmovl_s8((int8x8_t)x);
}

TSRI_INLINE vec vec_bytes_times_128(bool odd, vec x)
{
    return (vec)vshll_n_s8(odd ? vshrn_n_s16((vec_i16)x, 8) : vmovn_s16((vec_i16)x), 7);
}

TSRI_INLINE vec vec_pack_i8(vec a, vec b)
{
    return (vec)vqmovn_high_s16(vqmovn_s16((vec_i16)a), (vec_i16)b);
}

TSRI_INLINE vec vec_pack_u16(vec a, vec b)
{
    return UNSIGNED(vuzp1q, 16, a, b);
}

/* FMIN, unlike FMINNM, keeps a NaN. It prefers -0 to +0. */
TSRI_INLINE vec vec_min_float(tsr_dtype dtype, vec a, vec b)
{
    return dtype == TSR_F32 ? (vec)vminq_f32((vec_f32)a, (vec_f32)b)
                            : (vec)vminq_f64((vec_f64)a, (vec_f64)b);
}

TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count)
{
    vec least = vec_min_float(TSR_F32, a[0], b[0]);
    UNROLLED
    for (int k = 1; k < count; k++)
        least = vec_min_float(TSR_F32, least, vec_min_float(TSR_F32, a[k], b[k]));
    return __builtin_isnan(vminvq_f32((vec_f32)least));
}

TSRI_INLINE vec vec_f32_from_f16(half_vec f16)
{
    return (vec)vcvt_f32_f16((float16x4_t)f16);
}

TSRI_INLINE void vec_widen_f16(vec f16, vec x[2])
{
    x[0] = vec_f32_from_f16(vec_half(f16, 0));
    x[1] = vec_f32_from_f16(vec_half(f16, 1));
}

TSRI_INLINE vec vec_f64_from_f32(half_vec f32)
{
    return (vec)vcvt_f64_f32((float32x2_t)f32);
}

/* The instruction has no rounding mode of its own, so truncating steps back where the value grew.
 */
TSRI_INLINE half_vec vec_f16_from_f32(vec x, bool truncate)
{
    const float16x4_t nearest = vcvt_f16_f32((vec_f32)x);
    if (!truncate)
        return (half_vec)nearest;
    const uint32x4_t grew = vcagtq_f32(vcvt_f32_f16(nearest), (vec_f32)x);
    return (half_vec)vadd_u16((uint16x4_t)nearest, vmovn_u32(grew));
}

const tsri_host_kernels tsri_neon_kernels = {
    .name = "neon",
    .copy_rows = vector_copy_rows,
    .stream_rows = vector_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
    .run_panel = vector_run_panel,
};
