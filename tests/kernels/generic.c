/* The vector kernels for a CPU with no instructions of its own: simd/isa.h in plain C, with vectors
 * of one lane, as in NEON. It shows that src/kernels/simd needs nothing but that interface. */
#define TSRI_NO_FORCED_INLINE
#define VECTOR_BYTES 16
#define NARROWER_KERNELS tsri_reference_kernels

#include "kernels/compare.h"
#include "kernels/simd/kernels.h"

typedef uint16_t half_u16 __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int8_t half_i8 __attribute__((vector_size(VECTOR_BYTES / 2)));

TSRI_INLINE void vec_stream(char *address, vec x)
{
    vec_store(address, x);
}

TSRI_INLINE void vec_stream_fence(void)
{
}

TSRI_INLINE half_vec vec_half(vec x, int which)
{
    return (half_vec){x[which]};
}

TSRI_INLINE vec vec_join(half_vec low, half_vec high)
{
    return (vec){low[0], high[0]};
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
    const vec_u32 x = (vec_u32)a;
    const vec_u32 y = (vec_u32)b;
    return (vec)(vec_u32){x[odd], x[2 + odd], y[odd], y[2 + odd]};
}

TSRI_INLINE vec vec_interleave(int64_t size, bool high, vec a, vec b)
{
    vec_u8 result = {0};
    for (int i = 0; i < VECTOR_BYTES / 2; i++) {
        const int64_t at = i + (i & -size);
        result[at] = ((vec_u8)a)[high * VECTOR_BYTES / 2 + i];
        result[at + size] = ((vec_u8)b)[high * VECTOR_BYTES / 2 + i];
    }
    return (vec)result;
}

TSRI_INLINE vec vec_shuffle_bytes(vec x, vec indices)
{
    vec_u8 result = {0};
    for (int i = 0; i < VECTOR_BYTES; i++)
        result[i] = ((vec_u8)x)[((vec_u8)indices)[i]];
    return (vec)result;
}

static vec less_unsigned(int size, vec a, vec b)
{
    if (size == 4)
        return (vec)((vec_u32)a < (vec_u32)b);
    return size == 1 ? (vec)((vec_u8)a < (vec_u8)b) : (vec)((vec_u16)a < (vec_u16)b);
}

TSRI_INLINE vec vec_min_signed(int size, vec a, vec b)
{
    return vec_select(vec_less(size, a, b), a, b);
}

TSRI_INLINE vec vec_max_signed(int size, vec a, vec b)
{
    return vec_select(vec_less(size, a, b), b, a);
}

TSRI_INLINE vec vec_min_unsigned(int size, vec a, vec b)
{
    return vec_select(less_unsigned(size, a, b), a, b);
}

TSRI_INLINE vec vec_max_unsigned(int size, vec a, vec b)
{
    return vec_select(less_unsigned(size, a, b), b, a);
}

TSRI_INLINE vec vec_subtract_saturating(int size, vec a, vec b)
{
    a = vec_max_unsigned(size, a, b);
    return size == 1 ? (vec)((vec_u8)a - (vec_u8)b) : (vec)((vec_u16)a - (vec_u16)b);
}

TSRI_INLINE vec vec_shift_left_16(vec x, vec places)
{
    return (vec)((vec_u16)x << ((vec_u16)places & 7)) & (vec)((vec_i16)places >= 0);
}

TSRI_INLINE vec vec_i16_from_i8(half_vec x)
{
    return (vec) __builtin_convertvector((half_i8)x, vec_i16);
}

TSRI_INLINE vec vec_bytes_times_128(bool odd, vec x)
{
    return (vec)((vec_i16)(odd ? (vec_u16)x & 0xff00 : (vec_u16)x << 8) >> 1);
}

static half_vec saturate_to_i8(vec x)
{
    x = vec_max_signed(2, x, vec_splat(2, (uint16_t)INT8_MIN));
    x = vec_min_signed(2, x, vec_splat(2, INT8_MAX));
    return (half_vec) __builtin_convertvector((vec_i16)x, half_i8);
}

TSRI_INLINE vec vec_pack_i8(vec a, vec b)
{
    return vec_join(saturate_to_i8(a), saturate_to_i8(b));
}

TSRI_INLINE vec vec_pack_u16(vec a, vec b)
{
    return vec_join((half_vec) __builtin_convertvector((vec_u32)a, half_u16),
                    (half_vec) __builtin_convertvector((vec_u32)b, half_u16));
}

TSRI_INLINE vec vec_min_float(tsr_dtype dtype, vec a, vec b)
{
    vec_f32 singles = (vec_f32)a;
    vec_f64 doubles = (vec_f64)a;
    for (int i = 0; i < VECTOR_BYTES / tsri_dtype_size(dtype); i++) {
        if (dtype == TSR_F32)
            singles[i] = tsri_f32_combine(TSR_MIN, singles[i], ((vec_f32)b)[i]);
        else
            doubles[i] = tsri_f64_combine(TSR_MIN, doubles[i], ((vec_f64)b)[i]);
    }
    return dtype == TSR_F32 ? (vec)singles : (vec)doubles;
}

TSRI_INLINE bool vec_any_nan(const vec *a, const vec *b, int count)
{
    for (int k = 0; k < count; k++)
        for (int i = 0; i < VECTOR_BYTES / 4; i++)
            if (tsri_f32_is_nan(((vec_f32)a[k])[i]) || tsri_f32_is_nan(((vec_f32)b[k])[i]))
                return true;
    return false;
}

TSRI_INLINE vec vec_f32_from_f16(half_vec f16)
{
    vec_f32 result = {0};
    for (int i = 0; i < VECTOR_BYTES / 4; i++)
        result[i] = tsri_f32_from_narrow(TSR_F16, ((half_u16)f16)[i]);
    return (vec)result;
}

TSRI_INLINE void vec_widen_f16(vec f16, vec x[2])
{
    x[0] = vec_f32_from_f16(vec_half(f16, 0));
    x[1] = vec_f32_from_f16(vec_half(f16, 1));
}

TSRI_INLINE vec vec_f64_from_f32(half_vec f32)
{
    return (vec) __builtin_convertvector((half_f32)f32, vec_f64);
}

TSRI_INLINE half_vec vec_f16_from_f32(vec x, bool truncate)
{
    half_u16 result = {0};
    for (int i = 0; i < VECTOR_BYTES / 4; i++) {
        const uint32_t nearest = tsri_narrow_from_f32(TSR_F16, ((vec_f32)x)[i]);
        const float magnitude = tsri_f32_from_bits(((vec_u32)x)[i] & ~TSRI_F32_SIGN);
        const bool grew = tsri_f32_from_narrow(TSR_F16, nearest & 0x7fff) > magnitude;
        result[i] = (uint16_t)(nearest - (truncate && grew));
    }
    return (half_vec)result;
}

const tsri_host_kernels generic_kernels = {
    .name = "generic",
    .copy_rows = vector_copy_rows,
    .stream_rows = vector_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
    .run_panel = vector_run_panel,
};
