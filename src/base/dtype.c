#include "base/dtype.h"

#include <strings.h>

#include "base/status.h"

static const struct {
    size_t size;
    const char *names[3];
} dtypes[TSRI_DTYPE_END] = {
    [TSR_BOOL] = {1, {"bool"}},
    [TSR_I8] = {1, {"i8", "int8"}},
    [TSR_I16] = {2, {"i16", "int16"}},
    [TSR_I32] = {4, {"i32", "int32"}},
    [TSR_I64] = {8, {"i64", "int64"}},
    [TSR_U8] = {1, {"u8", "uint8"}},
    [TSR_U16] = {2, {"u16", "uint16"}},
    [TSR_U32] = {4, {"u32", "uint32"}},
    [TSR_U64] = {8, {"u64", "uint64"}},
    [TSR_F8E4M3] = {1, {"f8e4m3", "float8_e4m3fn", "f8_e4m3"}},
    [TSR_F8E5M2] = {1, {"f8e5m2", "float8_e5m2", "f8_e5m2"}},
    [TSR_F16] = {2, {"f16", "float16", "fp16"}},
    [TSR_BF16] = {2, {"bf16", "bfloat16"}},
    [TSR_F32] = {4, {"f32", "float32", "fp32"}},
    [TSR_F64] = {8, {"f64", "float64", "fp64"}},
    [TSR_C64] = {8, {"c64", "complex64"}},
    [TSR_C128] = {16, {"c128", "complex128"}},
};

static const char *const op_names[TSRI_OP_END][3] = {
    [TSR_SUM] = {"sum"},         [TSR_MAX] = {"max"},
    [TSR_MIN] = {"min"},         [TSR_PROD] = {"prod", "product"},
    [TSR_AVG] = {"avg", "mean"}, [TSR_ANY] = {"any"},
    [TSR_ALL] = {"all"},
};

static bool is_one_of(const char *text, const char *const names[3])
{
    for (int i = 0; i < 3 && names[i]; i++)
        if (strcasecmp(text, names[i]) == 0)
            return true;
    return false;
}

size_t tsr_dtype_size(tsr_dtype dtype)
{
    return (unsigned)dtype < TSRI_DTYPE_END ? dtypes[dtype].size : 0;
}

const char *tsr_dtype_name(tsr_dtype dtype)
{
    return (unsigned)dtype < TSRI_DTYPE_END ? dtypes[dtype].names[0] : NULL;
}

tsr_status tsr_dtype_from_text(const char *text, tsr_dtype *out)
{
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(out);
    for (int dtype = TSR_BOOL; dtype < TSRI_DTYPE_END; dtype++) {
        if (is_one_of(text, dtypes[dtype].names)) {
            *out = (tsr_dtype)dtype;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID,
                     "unknown dtype \"%.64s\"; use bool, i8 to i64, u8 to u64, f8e4m3, f8e5m2, "
                     "f16, bf16, f32, f64, c64 or c128",
                     text);
}

const char *tsr_op_name(tsr_op op)
{
    return (unsigned)op < TSRI_OP_END ? op_names[op][0] : NULL;
}

tsr_status tsr_op_from_text(const char *text, tsr_op *out)
{
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(out);
    for (int op = 0; op < TSRI_OP_END; op++) {
        if (is_one_of(text, op_names[op])) {
            *out = (tsr_op)op;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID,
                     "unknown reduction \"%.64s\"; use sum, avg, prod, max, min, any or all", text);
}

tsr_status tsri_op_check(tsr_op op, tsr_dtype dtype)
{
    if (op == TSR_AVG && !tsri_dtype_is_inexact(dtype))
        return tsri_fail(TSR_ERR_INVALID, "an average of %s values is not exact; use a sum",
                         tsr_dtype_name(dtype));
    if ((op == TSR_MAX || op == TSR_MIN) && tsri_dtype_is_complex(dtype))
        return tsri_fail(TSR_ERR_INVALID, "%s values have no order, so no %s",
                         tsr_dtype_name(dtype), tsr_op_name(op));
    return TSR_OK;
}
