/* Casts. Defines vector_cast().
 *
 * Between C's own types they are plain loops, which the compiler vectorises. A cast that has no
 * loop goes in steps, through a buffer. */
#ifndef TSRI_KERNELS_SIMD_CAST_H
#define TSRI_KERNELS_SIMD_CAST_H

#include "kernels/simd/fold.h"

enum {
    STEP_ELEMENTS = 1024
};

typedef void cast_loop(char *restrict out, const char *restrict in, int64_t count);

/* A float that rounds to the same narrow value as `value`: truncated, with a bit set if that loses
 * anything. The 13 bits that are left are exact in f32, down to half of bf16's least subnormal. */
TSRI_INLINE float f32_for_narrow(double value)
{
    const uint64_t sticky = UINT64_C(1) << 40;
    const uint64_t bits = tsri_f64_bits(value);
    return (float)tsri_f64_from_bits((bits | (-bits & sticky)) & -sticky);
}

/* Truncates and saturates. NaN gives 0. */
TSRI_INLINE int32_t clamped(float value, int32_t low, int32_t high)
{
    const uint32_t bits = tsri_f32_bits(value);
    const uint32_t magnitude = bits & ~TSRI_F32_SIGN;
    const uint32_t limited = TSRI_MIN(magnitude, tsri_f32_bits(0x1p30F)) | (bits & TSRI_F32_SIGN);
    const int32_t whole =
        (int32_t)tsri_f32_from_bits(limited & -(uint32_t)(magnitude <= TSRI_F32_INFINITY));
    const int32_t raised = TSRI_MAX(whole, low);
    return TSRI_MIN(raised, high);
}

/* What a loop does with an element `x`. */
#define CONVERTED(type, to) ((type)x)
#define NONZERO(type, to) (x != 0)
#define CANONICAL(type, to) (x != x ? (type)tsri_f32_from_bits(TSRI_F32_NAN) : (type)x)
#define FOR_NARROW(type, to) f32_for_narrow(x)
#define LOWEST(type, to) ((type)tsri_integer_lowest(to))
#define HIGHEST(type, to) ((type)~tsri_integer_lowest(to))
#define CLAMPED(type, to) clamped(x, LOWEST(type, to), HIGHEST(type, to))
#define SATURATED(type, to)                                                                        \
    (x >= HIGHEST(type, to)  ? HIGHEST(type, to)                                                   \
     : x >= LOWEST(type, to) ? (type)x                                                             \
     : x < 0                 ? LOWEST(type, to)                                                    \
                             : 0)

#define CAST_LOOP(from, from_type, to, to_type, rule)                                              \
    static void cast_##from##_to_##to(char *restrict out, const char *restrict in, int64_t count)  \
    {                                                                                              \
        for (size_t i = 0; i < (size_t)count; i++) {                                               \
            from_type x;                                                                           \
            memcpy(&x, in + i * sizeof x, sizeof x);                                               \
            const to_type y = (to_type)rule(to_type, TSR_##to);                                    \
            memcpy(out + i * sizeof y, &y, sizeof y);                                              \
        }                                                                                          \
    }
#define CAST_ENTRY(from, from_type, to, to_type, rule)                                             \
    [TSR_##from][TSR_##to] = cast_##from##_to_##to,

/* clang-format off */
#define CASTS(X)                                                                                   \
    X(I8, int8_t, U32, uint32_t, CONVERTED) X(U8, uint8_t, U32, uint32_t, CONVERTED)               \
    X(I16, int16_t, U32, uint32_t, CONVERTED) X(U16, uint16_t, U32, uint32_t, CONVERTED)           \
    X(I32, int32_t, U64, uint64_t, CONVERTED) X(U32, uint32_t, U64, uint64_t, CONVERTED)           \
    X(U32, uint32_t, U8, uint8_t, CONVERTED) X(U32, uint32_t, U16, uint16_t, CONVERTED)            \
    X(U64, uint64_t, U32, uint32_t, CONVERTED)                                                     \
    X(I8, int8_t, F32, float, CONVERTED) X(U8, uint8_t, F32, float, CONVERTED)                     \
    X(I16, int16_t, F32, float, CONVERTED) X(U16, uint16_t, F32, float, CONVERTED)                 \
    X(I32, int32_t, F32, float, CONVERTED) X(U32, uint32_t, F32, float, CONVERTED)                 \
    X(I64, int64_t, F32, float, CONVERTED) X(U64, uint64_t, F32, float, CONVERTED)                 \
    X(I32, int32_t, F64, double, CONVERTED) X(U32, uint32_t, F64, double, CONVERTED)               \
    X(I64, int64_t, F64, double, CONVERTED) X(U64, uint64_t, F64, double, CONVERTED)               \
    X(F32, float, I8, int8_t, CLAMPED) X(F32, float, U8, uint8_t, CLAMPED)                     \
    X(F32, float, I16, int16_t, CLAMPED) X(F32, float, U16, uint16_t, CLAMPED)                 \
    X(F32, float, I32, int32_t, SATURATED) X(F32, float, U32, uint32_t, SATURATED)                 \
    X(F64, double, I32, int32_t, SATURATED) X(F64, double, I64, int64_t, SATURATED)                \
    X(F32, float, F64, double, CANONICAL) X(F64, double, F32, float, CANONICAL)                    \
    X(U8, uint8_t, BOOL, uint8_t, NONZERO) X(U32, uint32_t, BOOL, uint8_t, NONZERO)                \
    X(U64, uint64_t, BOOL, uint8_t, NONZERO) X(F32, float, BOOL, uint8_t, NONZERO)                 \
    X(F64, double, BOOL, uint8_t, NONZERO)
/* clang-format on */

CASTS(CAST_LOOP)
CAST_LOOP(F64, double, NARROW, float, FOR_NARROW)

/* The unsigned type of the same size, for a signed integer. Any other type is returned as it is. */
static inline tsr_dtype without_sign(tsr_dtype dtype)
{
    static const uint8_t unsigned_types[TSRI_DTYPE_END] = {
        [TSR_I8] = TSR_U8, [TSR_I16] = TSR_U16, [TSR_I32] = TSR_U32, [TSR_I64] = TSR_U64};
    return unsigned_types[dtype] ? (tsr_dtype)unsigned_types[dtype] : dtype;
}

/* NULL if there is none. Integers that wrap share a loop wherever their signs do not matter. */
static cast_loop *find_cast_loop(tsr_dtype from, tsr_dtype to)
{
    static cast_loop *const loops[TSRI_DTYPE_END][TSRI_DTYPE_END] = {CASTS(CAST_ENTRY)};
    if (from == TSR_BOOL && to == TSR_U8)
        return loops[TSR_U8][TSR_BOOL];
    if (tsri_dtype_is_integer(from) && !tsri_dtype_is_inexact(to)) {
        from = tsri_dtype_size(to) <= tsri_dtype_size(from) ? without_sign(from) : from;
        to = without_sign(to);
    }
    return loops[from][to];
}

/* For a cast with no loop: an intermediate type that does not change the result, or
 * TSR_DTYPE_NONE. */
static tsr_dtype next_step(tsr_dtype from, tsr_dtype to)
{
    const int size = tsri_dtype_size(from);
    if (from == TSR_BOOL)
        return TSR_U8;
    if (tsri_dtype_is_narrow(from) || (tsri_dtype_is_narrow(to) && (size <= 2 || from == TSR_F64)))
        return TSR_F32;
    if ((from == TSR_F32 && to == TSR_I64) || (tsri_dtype_is_narrow(to) && size == 4))
        return TSR_F64;
    if (tsri_dtype_is_integer(from) && (size <= 2 || (size == 8 && tsri_dtype_is_integer(to))))
        return TSR_I32;
    return TSR_DTYPE_NONE;
}

static void vector_cast(const tsri_fold *cast);

/* Not inlined, so that only a cast with steps pays for the stack. */
static __attribute__((noinline)) void cast_in_steps(const tsri_fold *cast, tsr_dtype middle)
{
    _Alignas(TSRI_CACHE_LINE) char buffer[STEP_ELEMENTS * sizeof(double)];
    tsri_fold first = *cast;
    first.rows = 1;
    first.streaming = false;
    tsri_fold rest = first;
    first.out = buffer;
    rest.in[0].data = buffer;
    first.out_dtype = rest.in_dtype = middle;
    for (int64_t row = 0; row < cast->rows; row++) {
        for (int64_t x = 0; x < cast->width; x += STEP_ELEMENTS) {
            first.width = rest.width = TSRI_MIN(STEP_ELEMENTS, cast->width - x);
            first.in[0].data =
                cast->in[0].data + row * cast->in[0].step + x * tsri_dtype_size(cast->in_dtype);
            rest.out = cast->out + row * cast->out_step + x * tsri_dtype_size(cast->out_dtype);
            if (cast->in_dtype == TSR_F64)
                cast_F64_to_NARROW(buffer, first.in[0].data, first.width);
            else
                vector_cast(&first);
            vector_cast(&rest);
        }
    }
}

static void vector_cast(const tsri_fold *cast)
{
    const tsr_dtype from = cast->in_dtype;
    const tsr_dtype to = cast->out_dtype;
    const bool both_real = !tsri_dtype_is_complex(from) && !tsri_dtype_is_complex(to);
    cast_loop *loop = NULL;
    if (tsri_dtype_accumulator(from) == tsri_dtype_accumulator(to)) {
        vector_fold(cast);
    } else if (tsri_dtype_is_integer(from) && without_sign(from) == without_sign(to)) {
        vector_copy_rows(cast->out, cast->out_step, cast->in[0].data, cast->in[0].step,
                         cast->width * tsri_dtype_size(to), cast->rows);
    } else if (tsri_dtype_is_complex(from) && tsri_dtype_is_complex(to)) {
        const tsri_fold parts = parts_of(cast);
        vector_cast(&parts);
    } else if (both_real && (loop = find_cast_loop(from, to))) {
        for (int64_t row = 0; row < cast->rows; row++)
            loop(cast->out + row * cast->out_step, cast->in[0].data + row * cast->in[0].step,
                 cast->width);
    } else if (both_real && next_step(from, to) != TSR_DTYPE_NONE) {
        cast_in_steps(cast, next_step(from, to));
    } else {
        tsri_reference_cast(cast);
    }
}

#endif
