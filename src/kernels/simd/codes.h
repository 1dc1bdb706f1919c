/* The codes of schemes.h for vectors. A step is VECTOR_BYTES elements: four vectors of f32. */
#ifndef TSRI_KERNELS_SIMD_CODES_H
#define TSRI_KERNELS_SIMD_CODES_H

#include "kernels/schemes.h"
#include "kernels/simd/formats.h"

enum {
    STEP = VECTOR_BYTES,
    FLOATS = VECTOR_BYTES / 4 /* In a vector. */
};

/* The low 16 bits of each item, saturated to a signed byte, in order. */
TSRI_INLINE vec vec_pack_bytes(const vec x[4])
{
    const vec low = vec_splat(4, 0xffff);
    return vec_unzip_halves(vec_pack_i8(vec_unzip_halves(vec_pack_u16(x[0] & low, x[1] & low)),
                                        vec_unzip_halves(vec_pack_u16(x[2] & low, x[3] & low))));
}

/* The adder rounds, and packing will clamp. */
TSRI_INLINE vec vec_round_to_integer(vec x)
{
    const vec sign = vec_splat(4, TSRI_F32_SIGN);
    x = (x & sign) | vec_min_unsigned(4, x & ~sign, vec_splat(4, tsri_f32_bits(256)));
    return (vec)((vec_f32)x + 0x1.8p23F);
}

/* The code is the least of three lines through the values of E2M1. The adder rounds each. */
TSRI_INLINE vec vec_round_to_e2m1(vec x)
{
    const vec_f32 magnitude = (vec_f32)(x & ~vec_splat(4, TSRI_F32_SIGN));
    const vec low =
        vec_min_unsigned(4, (vec)(magnitude * 2 + 0x1p23F), (vec)(magnitude + (0x1p23F + 2)));
    const vec high = vec_min_unsigned(4, (vec)(magnitude * 0.5F + (0x1p23F + 4)),
                                      vec_splat(4, tsri_f32_bits(0x1p23F + 7)));
    return vec_min_unsigned(4, low, high) | (vec)((vec_u32)x >> 28 & 8);
}

/* Stores the codes of one step. A NaN gives any code. For E4M3, `x` is already scaled by 2^-8. */
TSRI_INLINE void vec_encode(tsri_code code, vec x[4], char *out)
{
    if (code == TSRI_CODE_E4M3) {
        vec_store(out, vec_round_to_fp8(TSR_F8E4M3, (value_hints){.round_trip = true}, x));
        return;
    }
    UNROLLED
    for (int k = 0; k < 4; k++)
        x[k] = code == TSRI_CODE_INT8 ? vec_round_to_integer(x[k]) : vec_round_to_e2m1(x[k]);
    const vec_u16 pairs = (vec_u16)vec_pack_bytes(x);
    if (code == TSRI_CODE_INT8) {
        vec_store(out, (vec)pairs);
        return;
    }
    const vec bytes = (vec)((vec_i16)(pairs << 8 | pairs << 4) >> 8);
    const half_vec packed = vec_half(vec_unzip_halves(vec_pack_i8(bytes, bytes)), 0);
    memcpy(out, &packed, sizeof packed);
}

/* One step of nibbles, each in a byte. */
TSRI_INLINE vec vec_load_nibbles(const char *in)
{
    const vec_u16 bytes = (vec_u16)vec_i16_from_i8(half_load(in));
    return (vec)((bytes & 0xf) | (bytes << 4 & 0xf00));
}

/* What vec_decode() adds to an integer code. */
#define INTEGER_OFFSET (0x1p23F + 128)

/* The values of one step. */
TSRI_INLINE void vec_decode(tsri_code code, const char *in, vec x[4])
{
    vec bytes =
        code == TSRI_CODE_E2M1 || code == TSRI_CODE_INT4 ? vec_load_nibbles(in) : vec_load(in);
    if (code == TSRI_CODE_E2M1) {
        const vec as_e4m3 = vec_interleave(8, false, vec_splat(8, 0x4c4844403c383000),
                                           vec_splat(8, 0xccc8c4c0bcb8b080));
        bytes = vec_shuffle_bytes(as_e4m3, bytes);
    }
    if (code == TSRI_CODE_E4M3 || code == TSRI_CODE_E2M1) {
        vec_widen_fp8(TSR_F8E4M3, (const char *)&bytes, x);
        return;
    }
    UNROLLED
    for (int k = 0; k < 4; k++) {
        const vec_u16 offset = (vec_u16)vec_i16_from_i8(vec_half(bytes, k / 2)) + 128;
        x[k] = vec_interleave(2, k % 2, vec_zip_halves((vec)offset), vec_splat(2, 0x4b00));
    }
}

#endif
