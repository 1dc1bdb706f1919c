/* Adds two vectors of fp8 without widening them: a floating-point adder in bytes, whose shifts and
 * roundings are tables. Needs VBMI. The bits are those of adding in f32 and rounding that.
 *
 * It works on magnitudes in an extended form. That is the code plus OFFSET, which leaves room to
 * give subnormals exponents of their own and to put zero far below them. In the macros, `f` is the
 * number of fraction bits. */
#ifndef TSRI_KERNELS_X86_FP8_ADDER_H
#define TSRI_KERNELS_X86_FP8_ADDER_H

#include "kernels/x86/byte_table.h"

enum {
    OFFSET = 64,
    NOT_FINITE = 255
};

/* `x` >> `places`, rounded to nearest even. */
#define ROUNDED(x, places) ((2 * (x) + (1 << (places)) - 1 + ((x) >> (places)&1)) >> ((places) + 1))
#define EXTENDED(code, f, largest)                                                                   \
    ((code) > (largest)   ? NOT_FINITE                                                               \
     : (code) >> (f) != 0 ? (code) + OFFSET                                                          \
     : (code) != 0        ? ((code) << (f) >> LOG2(code)) + (LOG2(code) - (f)) * (1 << (f)) + OFFSET \
                          : 0)
/* The significand with its leading 1 and three guard bits. */
#define SIGNIFICAND(extended, f) (((extended) % (1 << (f)) + (1 << (f))) << 3)
/* The smaller term's significand at the larger one's exponent. Its last bit is set if the shift
 * loses any. `gap` is how far it is below the greatest magnitude with that exponent. */
#define SHIFTED(x, places) ((x) >> (places) | ((x) % (1 << (places)) != 0))
#define ALIGNED(gap, f) SHIFTED(SIGNIFICAND(127 - (gap), f), (gap) % 64 >> (f))
/* How far a sum of significands, rounded, is below four times the larger term's power of two. */
#define SHORTFALL(sum, f)                                                                          \
    ((sum) == 0 ? 255 : (((f) + 6 - LOG2(sum)) << (f)) - ROUNDED((sum) << (f), LOG2(sum)))
/* The code of a magnitude, or of the least normal one if that is less. */
#define SUBNORMAL(extended, f)                                                                     \
    ((extended) >= OFFSET + (1 << (f))                                                             \
         ? 1 << (f)                                                                                \
         : ROUNDED(SIGNIFICAND(extended, f), (4 + (OFFSET >> (f)) - ((extended) >> (f))) & 31))

typedef struct fp8_adder {
    byte_table extended;
    byte_table significand;
    byte_table aligned;
    byte_table shortfall[2];
    byte_table subnormal;
} fp8_adder;

#define FP8_ADDER(f, largest)                                                                      \
    {                                                                                              \
        BYTE_TABLE(EXTENDED, 0, f, largest), BYTE_TABLE(SIGNIFICAND, 0, f),                        \
            BYTE_TABLE(ALIGNED, 0, f),                                                             \
            {BYTE_TABLE(SHORTFALL, 0, f), BYTE_TABLE(SHORTFALL, 128, f)},                          \
            BYTE_TABLE(SUBNORMAL, 0, f)                                                            \
    }

/* Returns false if a term is infinite or a NaN. */
TSRI_INLINE bool vec_add_fp8(tsr_dtype dtype, bool halve, vec a, vec b, vec *result)
{
    static const fp8_adder e4m3 = FP8_ADDER(3, 0x7e);
    static const fp8_adder e5m2 = FP8_ADDER(2, 0x7b);
    const fp8_adder *adder = dtype == TSR_F8E4M3 ? &e4m3 : &e5m2;
    const tsri_narrow_format format = tsri_narrow_format_of(dtype);
    const uint32_t fraction = (1U << format.fraction) - 1;

    const vec x = look_up(&adder->extended, a);
    const vec y = look_up(&adder->extended, b);
    const vec larger = _mm512_max_epu8(x, y);
    const vec ceiling = larger | vec_splat(1, fraction);
    const vec gap = _mm512_sub_epi8(ceiling, _mm512_min_epu8(x, y));
    const vec addend = look_up_first_half(&adder->aligned, _mm512_min_epu8(gap, vec_splat(1, 63)));
    const vec augend = look_up_first_half(&adder->significand, larger);
    const vec sum = _mm512_mask_sub_epi8(_mm512_add_epi8(augend, addend),
                                         _mm512_movepi8_mask(a ^ b), augend, addend);

    const vec shortfall =
        _mm512_mask_blend_epi8(_mm512_movepi8_mask(sum), look_up(&adder->shortfall[0], sum),
                               look_up(&adder->shortfall[1], sum));
    const vec power_above = _mm512_add_epi8(ceiling, vec_splat(1, halve ? 1 : fraction + 2));
    const vec extended = _mm512_subs_epu8(power_above, shortfall);
    /* Computes the code both as a normal number and as a subnormal. The larger is correct. */
    const vec code = _mm512_max_epu8(_mm512_subs_epu8(extended, vec_splat(1, OFFSET)),
                                     look_up(&adder->subnormal, extended));

    /* The sum has the sign of the larger term. With equal magnitudes, both must be negative. */
    const vec sign = (_mm512_mask_blend_epi8(_mm512_cmpeq_epi8_mask(x, larger), b, a) &
                      _mm512_mask_blend_epi8(_mm512_cmpeq_epi8_mask(y, larger), a, b));
    *result = _mm512_min_epu8(code, vec_splat(1, format.overflow)) | (sign & vec_splat(1, 0x80));
    return __builtin_expect(_mm512_cmpeq_epi8_mask(larger, vec_splat(1, NOT_FINITE)) == 0, 1);
}

#endif
