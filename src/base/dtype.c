#include "base/dtype.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/status.h"

_Static_assert(TSRI_DTYPE_END <= 31, "a set of types must fit in an int");

#define CHECK_ROW(arg, id, kind, size, accumulator, ...)                                           \
    _Static_assert((int)TSR_##id < TSRI_DTYPE_END, "a type before " #id " has no row");            \
    _Static_assert((size) <= TSRI_MAX_ELEMENT_BYTES, #id " is too large");
TSRI_DTYPES(CHECK_ROW, )

#define ENTRY(arg, id, kind, size, accumulator, part, torch, ...)                                  \
    [TSR_##id] = {size, torch, {__VA_ARGS__}},
static const struct {
    size_t size;
    const char *torch;
    const char *names[3];
} dtypes[TSRI_DTYPE_END] = {TSRI_DTYPES(ENTRY, )};

#define FIRST(first, ...) first
#define LISTED(arg, id, kind, size, accumulator, part, torch, ...) ", " FIRST(__VA_ARGS__, )
static const char dtype_list[] = TSRI_DTYPES(LISTED, );

/* What else PyTorch calls the types, in attributes and in printed specs. */
static const struct {
    const char *name;
    tsr_dtype dtype;
} torch_aliases[] = {{"cfloat", TSR_C64},       {"cdouble", TSR_C128},
                     {"b8", TSR_BOOL},          {"f8e4m3fn", TSR_F8E4M3},
                     {"f8e8m0fnu", TSR_F8E8M0}, {"f4e2m1fnx2", TSR_F4E2M1X2}};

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

enum {
    NAME_BYTES = 64
};

/* Removes a prefix and a suffix, if the name has both. */
static bool unwrap(char *name, const char *prefix, const char *suffix)
{
    const size_t length = strlen(name);
    const size_t before = strlen(prefix);
    const size_t after = strlen(suffix);
    if (length <= before + after || strncasecmp(name, prefix, before) != 0 ||
        strcasecmp(name + length - after, suffix) != 0)
        return false;
    name[length - after] = '\0';
    memmove(name, name + before, length - after - before + 1);
    return true;
}

static void unquote(char *name)
{
    if (!unwrap(name, "'", "'"))
        unwrap(name, "\"", "\"");
}

/* Without spaces or quotes around it. Text too long for a name gives an empty one. */
static void copy_name(const char *text, char name[NAME_BYTES])
{
    static const char spaces[] = " \t\r\n";
    text += strspn(text, spaces);
    size_t length = strlen(text);
    while (length > 0 && strchr(spaces, text[length - 1]))
        length--;
    (void)snprintf(name, NAME_BYTES, "%.*s", length < NAME_BYTES ? (int)length : 0, text);
    unquote(name);
}

/* Removes what NumPy and its kin print around a name. False if there is nothing of the kind. */
static bool unwrap_numpy(char *name)
{
    static const char *const modules[] = {"numpy.", "np.", "jax.numpy.", "jnp.", "ml_dtypes."};
    bool found = unwrap(name, "<class '", "'>");
    for (size_t i = 0; i < TSRI_COUNT(modules); i++)
        found |= unwrap(name, modules[i], "");
    found |= unwrap(name, "dtype(", ")");
    unquote(name);
    /* The byte order of a type string. A big-endian one keeps its '>', and matches nothing. */
    return unwrap(name, "<", "") || unwrap(name, "|", "") || unwrap(name, "=", "") || found;
}

/* NumPy's "i8" has eight bytes and its "float" is f64, so only its own names count. */
static bool is_numpy_name(const char *name, tsr_dtype dtype)
{
    static const char letters[] = {
        [TSRI_KIND_BOOL] = 'b',  [TSRI_KIND_SIGNED] = 'i',  [TSRI_KIND_UNSIGNED] = 'u',
        [TSRI_KIND_FLOAT] = 'f', [TSRI_KIND_COMPLEX] = 'c', [TSRI_KIND_COPY_ONLY] = '\0'};
    char type_string[24] = "";
    const char letter = letters[tsri_dtype_kind(dtype)];
    if (letter && (dtype == TSR_F16 || !tsri_dtype_is_narrow(dtype)))
        (void)snprintf(type_string, sizeof type_string, "%c%zu", letter, dtypes[dtype].size);
    if (*type_string && strcmp(name, type_string) == 0)
        return true;
    return dtype == TSR_BOOL ? strcasecmp(name, "bool") == 0 || strcmp(name, "bool_") == 0
                             : strcasecmp(name, dtypes[dtype].names[1]) == 0;
}

static bool is_name(const char *name, tsr_dtype dtype)
{
    for (size_t i = 0; i < TSRI_COUNT(torch_aliases); i++)
        if (torch_aliases[i].dtype == dtype && strcasecmp(name, torch_aliases[i].name) == 0)
            return true;
    return is_one_of(name, dtypes[dtype].names) || strcasecmp(name, dtypes[dtype].torch) == 0;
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
    char name[NAME_BYTES];
    copy_name(text, name);
    const bool is_numpy = unwrap_numpy(name);
    if (!is_numpy && !unwrap(name, "torch.cuda.", "Tensor") && !unwrap(name, "torch.", "Tensor") &&
        !unwrap(name, "torch.", ""))
        unwrap(name, "paddle.", "");
    for (tsr_dtype dtype = TSR_BOOL; (int)dtype < TSRI_DTYPE_END; dtype++) {
        if (is_numpy ? is_numpy_name(name, dtype) : is_name(name, dtype)) {
            *out = dtype;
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
    char name[NAME_BYTES];
    copy_name(text, name);
    if (unwrap(name, "<RedOpType.", ">"))
        name[strcspn(name, ":")] = '\0';
    else if (!unwrap(name, "RedOpType.", ""))
        unwrap(name, "ReduceOp.", "");
    for (int op = 0; op < TSRI_OP_END; op++) {
        if (is_one_of(name, op_names[op])) {
            *out = (tsr_op)op;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID,
                     "unknown reduction \"%.64s\"; use sum, avg, prod, max, min, any or all", text);
}

tsr_status tsri_cast_check(tsr_dtype from, tsr_dtype to)
{
    if (from != to && (tsri_dtype_is_copy_only(from) || tsri_dtype_is_copy_only(to)))
        return tsri_fail(TSR_ERR_INVALID,
                         "%s can only be copied, so there is no cast from %s to %s",
                         tsr_dtype_name(tsri_dtype_is_copy_only(from) ? from : to),
                         tsr_dtype_name(from), tsr_dtype_name(to));
    if (tsri_dtype_is_complex(from) && !tsri_dtype_is_complex(to))
        return tsri_fail(TSR_ERR_INVALID, "a cast from %s to %s would drop the imaginary part",
                         tsr_dtype_name(from), tsr_dtype_name(to));
    return TSR_OK;
}

tsr_status tsri_op_check(tsr_op op, tsr_dtype dtype)
{
    if (tsri_dtype_is_copy_only(dtype))
        return tsri_fail(TSR_ERR_INVALID,
                         "%s can only be copied, so it has no %s, in a reduction or a Partial",
                         tsr_dtype_name(dtype), tsr_op_name(op));
    if (op == TSR_AVG && !tsri_dtype_is_inexact(dtype))
        return tsri_fail(TSR_ERR_INVALID, "an average of %s values is not exact; use a sum",
                         tsr_dtype_name(dtype));
    if ((op == TSR_MAX || op == TSR_MIN) && tsri_dtype_is_complex(dtype))
        return tsri_fail(TSR_ERR_INVALID, "%s values have no order, so no %s",
                         tsr_dtype_name(dtype), tsr_op_name(op));
    return TSR_OK;
}
