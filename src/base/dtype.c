#include "base/dtype.h"

#include <string.h>
#include <strings.h>

#include "base/status.h"

_Static_assert(TSRI_DTYPE_END <= 31, "a set of types must fit in an int");

#define CHECK_ROW(arg, id, kind, size, accumulator, ...)                                           \
    _Static_assert((int)TSR_##id < TSRI_DTYPE_END, "a type before " #id " has no row");            \
    _Static_assert((size) <= TSRI_MAX_ELEMENT_BYTES, #id " is too large");
TSRI_DTYPES(CHECK_ROW, )

#define ENTRY(arg, id, kind, size, accumulator, part, torch, ...)                                  \
    [TSR_##id] = {size, {__VA_ARGS__}},
static const struct {
    size_t size;
    const char *names[3];
} dtypes[TSRI_DTYPE_END] = {TSRI_DTYPES(ENTRY, )};

#define FIRST(first, ...) first
#define LISTED(arg, id, kind, size, accumulator, part, torch, ...) ", " FIRST(__VA_ARGS__, )
static const char dtype_list[] = TSRI_DTYPES(LISTED, );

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
    for (int dtype = 1; dtype < TSRI_DTYPE_END; dtype++) {
        if (is_one_of(text, dtypes[dtype].names)) {
            *out = (tsr_dtype)dtype;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID, "unknown dtype \"%.64s\"; use one of %s", text,
                     dtype_list + strlen(", "));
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
