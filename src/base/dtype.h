/* What the library knows about element types and reductions. Compiles as C11, C++ and CUDA. */
#ifndef TSRI_BASE_DTYPE_H
#define TSRI_BASE_DTYPE_H

#include <tessera/base.h>

#include "base/inline.h"

TSR_BEGIN_DECLS

typedef enum tsri_kind {
    TSRI_KIND_NONE,
    TSRI_KIND_BOOL,
    TSRI_KIND_SIGNED,
    TSRI_KIND_UNSIGNED,
    TSRI_KIND_FLOAT,
    TSRI_KIND_COMPLEX,
    TSRI_KIND_COPY_ONLY
} tsri_kind;

/* One row for each tsr_dtype. Expands X(arg, id, kind, size, accumulator, part, torch, names...).
 *
 *   size         In bytes.
 *   accumulator  The type in which terms are combined: the type itself, or F32.
 *   part         The type of each half of a complex number. Any other type is its own part.
 *   torch        The name in PyTorch's flight recorder.
 *   names        The name that Tessera prints, then NumPy's if it differs, then perhaps one more.
 */
/* clang-format off */
#define TSRI_DTYPES(X, arg) TSRI_ARITHMETIC_DTYPES(X, arg) TSRI_COPY_ONLY_DTYPES(X, arg)
#define TSRI_ARITHMETIC_DTYPES(X, arg)                                                             \
    X(arg, BOOL,   BOOL,     1,  BOOL, BOOL,   "Bool",          "bool")                            \
    X(arg, I8,     SIGNED,   1,  I8,   I8,     "Char",          "i8", "int8")                      \
    X(arg, I16,    SIGNED,   2,  I16,  I16,    "Short",         "i16", "int16")                    \
    X(arg, I32,    SIGNED,   4,  I32,  I32,    "Int",           "i32", "int32")                    \
    X(arg, I64,    SIGNED,   8,  I64,  I64,    "Long",          "i64", "int64")                    \
    X(arg, U8,     UNSIGNED, 1,  U8,   U8,     "Byte",          "u8", "uint8")                     \
    X(arg, U16,    UNSIGNED, 2,  U16,  U16,    "UInt16",        "u16", "uint16")                   \
    X(arg, U32,    UNSIGNED, 4,  U32,  U32,    "UInt32",        "u32", "uint32")                   \
    X(arg, U64,    UNSIGNED, 8,  U64,  U64,    "UInt64",        "u64", "uint64")                   \
    X(arg, F8E4M3, FLOAT,    1,  F32,  F8E4M3, "Float8_e4m3fn", "f8e4m3", "float8_e4m3fn",         \
                                                                "f8_e4m3")                         \
    X(arg, F8E5M2, FLOAT,    1,  F32,  F8E5M2, "Float8_e5m2",   "f8e5m2", "float8_e5m2",           \
                                                                "f8_e5m2")                         \
    X(arg, F16,    FLOAT,    2,  F32,  F16,    "Half",          "f16", "float16", "fp16")          \
    X(arg, BF16,   FLOAT,    2,  F32,  BF16,   "BFloat16",      "bf16", "bfloat16")                \
    X(arg, F32,    FLOAT,    4,  F32,  F32,    "Float",         "f32", "float32", "fp32")          \
    X(arg, F64,    FLOAT,    8,  F64,  F64,    "Double",        "f64", "float64", "fp64")          \
    X(arg, C64,    COMPLEX,  8,  C64,  F32,    "ComplexFloat",  "c64", "complex64")                \
    X(arg, C128,   COMPLEX,  16, C128, F64,    "ComplexDouble", "c128", "complex128")
#define TSRI_COPY_ONLY_DTYPES(X, arg)                                                              \
    X(arg, F8E8M0,     COPY_ONLY, 1, F8E8M0,     F8E8M0,     "Float8_e8m0fnu",                     \
      "f8e8m0", "float8_e8m0fnu", "f8_e8m0")                                                       \
    X(arg, F8E4M3FNUZ, COPY_ONLY, 1, F8E4M3FNUZ, F8E4M3FNUZ, "Float8_e4m3fnuz",                    \
      "f8e4m3fnuz", "float8_e4m3fnuz", "f8_e4m3fnuz")                                              \
    X(arg, F8E5M2FNUZ, COPY_ONLY, 1, F8E5M2FNUZ, F8E5M2FNUZ, "Float8_e5m2fnuz",                    \
      "f8e5m2fnuz", "float8_e5m2fnuz", "f8_e5m2fnuz")                                              \
    X(arg, F4E2M1X2,   COPY_ONLY, 1, F4E2M1X2,   F4E2M1X2,   "Float4_e2m1fn_x2",                   \
      "f4e2m1x2", "float4_e2m1fn_x2")
/* clang-format on */

/* The queries below read the table from integer constants, with one or two bits for each type. They
 * fold to a constant for a constant type, and need no memory on a GPU. */
/* NOLINTBEGIN(bugprone-macro-parentheses): each expands to one term of a longer expression. */
#define TSRI_ROW_COUNT(arg, ...) +1
#define TSRI_ROW_HAS_KIND(wanted, id, kind, ...) | (TSRI_KIND_##kind == (wanted)) << TSR_##id
#define TSRI_ROW_IS_NARROW(arg, id, kind, size, accumulator, ...)                                  \
    | (TSR_##accumulator != TSR_##id) << TSR_##id
#define TSRI_ROW_LOG_PART_SIZE(arg, id, kind, size, ...)                                           \
    | TSRI_LOG_SIZE((size) >> (TSRI_KIND_##kind == TSRI_KIND_COMPLEX)) << 2 * TSR_##id
#define TSRI_ROW_KIND(dtype, id, kind, ...) (dtype) == TSR_##id ? TSRI_KIND_##kind:
#define TSRI_ROW_PART(dtype, id, kind, size, accumulator, part, ...)                               \
    TSR_##part != TSR_##id && (dtype) == TSR_##id ? TSR_##part:
/* NOLINTEND(bugprone-macro-parentheses) */
#define TSRI_LOG_SIZE(size) (UINT64_C(0) + ((size) > 1) + ((size) > 2) + ((size) > 4))

enum {
    TSRI_DTYPE_END = 1 TSRI_DTYPES(TSRI_ROW_COUNT, ), /* The types run from 1 to below this. */
    TSRI_ARITHMETIC_END = 1 TSRI_ARITHMETIC_DTYPES(TSRI_ROW_COUNT, ), /* The rest are copy-only. */
    TSRI_OP_END = TSR_ALL + 1,
    TSRI_MAX_ELEMENT_BYTES = 16
};

/* Sets of types. Bit n stands for the type whose value is n. */
enum {
    TSRI_SIGNED_TYPES = 0 TSRI_DTYPES(TSRI_ROW_HAS_KIND, TSRI_KIND_SIGNED),
    TSRI_UNSIGNED_TYPES = 0 TSRI_DTYPES(TSRI_ROW_HAS_KIND, TSRI_KIND_UNSIGNED),
    TSRI_FLOAT_TYPES = 0 TSRI_DTYPES(TSRI_ROW_HAS_KIND, TSRI_KIND_FLOAT),
    TSRI_COMPLEX_TYPES = 0 TSRI_DTYPES(TSRI_ROW_HAS_KIND, TSRI_KIND_COMPLEX),
    TSRI_NARROW_TYPES = 0 TSRI_DTYPES(TSRI_ROW_IS_NARROW, )
};

TSRI_CONSTEXPR bool tsri_dtype_is_in(tsr_dtype dtype, uint32_t set)
{
    return (set >> dtype & 1) != 0;
}

TSRI_CONSTEXPR tsri_kind tsri_dtype_kind(tsr_dtype dtype)
{
    return TSRI_DTYPES(TSRI_ROW_KIND, dtype) TSRI_KIND_NONE;
}

/* A signed integer. */
TSRI_CONSTEXPR bool tsri_dtype_is_signed(tsr_dtype dtype)
{
    return tsri_dtype_is_in(dtype, TSRI_SIGNED_TYPES);
}

/* Signed or unsigned. Bool is not an integer. */
TSRI_CONSTEXPR bool tsri_dtype_is_integer(tsr_dtype dtype)
{
    return tsri_dtype_is_in(dtype, TSRI_SIGNED_TYPES | TSRI_UNSIGNED_TYPES);
}

TSRI_CONSTEXPR bool tsri_dtype_is_complex(tsr_dtype dtype)
{
    return tsri_dtype_is_in(dtype, TSRI_COMPLEX_TYPES);
}

/* Real or complex floating point. */
TSRI_CONSTEXPR bool tsri_dtype_is_inexact(tsr_dtype dtype)
{
    return tsri_dtype_is_in(dtype, TSRI_FLOAT_TYPES | TSRI_COMPLEX_TYPES);
}

/* No kernel reads its values. */
TSRI_CONSTEXPR bool tsri_dtype_is_copy_only(tsr_dtype dtype)
{
    return tsri_dtype_kind(dtype) == TSRI_KIND_COPY_ONLY;
}

/* A float that is narrower than f32 and accumulates in f32. */
TSRI_CONSTEXPR bool tsri_dtype_is_narrow(tsr_dtype dtype)
{
    return tsri_dtype_is_in(dtype, TSRI_NARROW_TYPES);
}

/* The type in which terms of `dtype` are combined. */
TSRI_CONSTEXPR tsr_dtype tsri_dtype_accumulator(tsr_dtype dtype)
{
    return tsri_dtype_is_narrow(dtype) ? TSR_F32 : dtype;
}

/* The type of each half of a complex number. Any other type is returned as it is. */
TSRI_CONSTEXPR tsr_dtype tsri_dtype_part(tsr_dtype dtype)
{
    return TSRI_DTYPES(TSRI_ROW_PART, dtype) dtype;
}

/* In bytes. Unlike tsr_dtype_size(), it needs a valid type. */
TSRI_CONSTEXPR int tsri_dtype_size(tsr_dtype dtype)
{
    const uint64_t log_part_sizes = 0 TSRI_DTYPES(TSRI_ROW_LOG_PART_SIZE, );
    return (1 + tsri_dtype_is_complex(dtype)) << (log_part_sizes >> 2 * dtype & 3);
}

/* Refuses an average of integers or bools, an ordering of complex numbers, and any reduction of a
 * copy-only type. */
tsr_status tsri_op_check(tsr_op op, tsr_dtype dtype);

/* Refuses a cast from complex to real, and one from or to a copy-only type. */
tsr_status tsri_cast_check(tsr_dtype from, tsr_dtype to);

TSR_END_DECLS

#endif
