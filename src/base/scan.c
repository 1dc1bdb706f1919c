/*   text  = list | call "(" list ["," keyword arguments] ")"
 *   list  = items | "[" items "]" | "(" items ")"
 *   items = item {separator item}
 *   item  = number | number "-" number | "np.int64(" number ")" | name "=" number | list
 */
#include "base/scan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef struct scanner {
    const char *at;
    int64_t limit;
    bool is_shape;   /* Of a tensor or a mesh. */
    bool is_ranks;   /* Ranges are allowed. */
    bool has_names;  /* "dp=2" is allowed. */
    int depth_limit; /* Lists nest only like `mesh`. */
    const int *mesh;
    char separator;     /* ',', 'x' or ' ', once there has been one. */
    bool spaced_comma;  /* As in "8, 8". */
    bool digit_group;   /* As in "50,257". */
    const char *reason; /* For a refusal that needs more than the usual message. */
    bool out_of_memory;
    int count;
    int capacity;
    int64_t *values;
} scanner;

static char peek(scanner *s)
{
    s->at += strspn(s->at, SPACES);
    return *s->at;
}

static bool take(scanner *s, const char *token)
{
    const bool found = peek(s) && strncasecmp(s->at, token, strlen(token)) == 0;
    s->at += found ? strlen(token) : 0;
    return found;
}

/* Takes a name and the "=" after it. */
static bool take_keyword(scanner *s)
{
    const size_t length = peek(s) ? strspn(s->at, NAME_CHARACTERS) : 0;
    const bool found = length > 0 && s->at[length] == '=';
    s->at += found ? length + 1 : 0;
    return found;
}

static bool refuse(scanner *s, const char *reason)
{
    s->reason = reason;
    return false;
}

static bool read_number(scanner *s, int64_t *out)
{
    const bool is_numpy = take(s, "np.int64(") || take(s, "np.int32(");
    size_t digits = peek(s) ? strspn(s->at, DIGITS) : 0;
    if (digits == 0)
        return false;
    if (s->is_shape && digits > 1 && *s->at == '0')
        return refuse(s, "has a number with a leading zero; leave out any thousands separator");
    for (*out = 0; digits > 0; digits--, s->at++)
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, *s->at - '0', out) || *out > s->limit)
            return false;
    return !is_numpy || take(s, ")");
}

static bool add_range(scanner *s, int64_t first, int64_t last)
{
    if (last < first || last - first >= TSR_MAX_RANKS - s->count)
        return false;
    const int count = s->count + (int)(last - first) + 1;
    if (count > s->capacity) {
        int64_t *grown = realloc(s->values, 2 * (size_t)count * sizeof *grown);
        s->out_of_memory = !grown;
        if (!grown)
            return false;
        s->values = grown;
        s->capacity = 2 * count;
    }
    for (int64_t step = 0; s->count < count; step++)
        s->values[s->count++] = first + step;
    return true;
}

static bool read_item(scanner *s)
{
    int64_t first;
    if (s->has_names)
        take_keyword(s);
    if (!read_number(s, &first))
        return false;
    int64_t last = first;
    return (!s->is_ranks || !take(s, "-") || read_number(s, &last)) && add_range(s, first, last);
}

/* Spaces alone separate only inside square brackets, where NumPy prints them. */
static bool read_separator(scanner *s, char closer)
{
    char separator = ' ';
    if (take(s, ",")) {
        separator = ',';
        s->spaced_comma |= *s->at == ' ' && s->at[1] != closer;
        s->digit_group |= strspn(s->at, DIGITS) == 3;
    } else if (take(s, "x") || take(s, "\xc3\x97")) {
        separator = 'x';
    } else if (closer != ']' || !*s->at || !strchr(SPACES, s->at[-1])) {
        return false;
    }
    if (s->separator && s->separator != separator)
        return refuse(s, "mixes separators; use only x or only commas, and no thousands separator");
    if (s->is_shape && s->spaced_comma && s->digit_group)
        return refuse(s, "may have a thousands separator; leave it out, or space all commas alike");
    s->separator = separator;
    return true;
}

static char closer_at(scanner *s)
{
    const char opener = peek(s);
    return (char)(opener == '[' ? ']' : opener == '(' ? ')' : '\0');
}

static bool read_list(scanner *s, int depth)
{
    static const char misshapen[] = "is neither one list nor nested in the shape of the mesh";
    const char closer = closer_at(s);
    s->at += closer != '\0';
    const bool holds_lists = closer && closer_at(s);
    if (holds_lists && depth + 1 >= s->depth_limit)
        return refuse(s, s->is_ranks ? misshapen : NULL);
    const int before = s->count;
    int lists = 0;
    for (bool more = !closer || peek(s) != closer; more; lists += holds_lists) {
        if (holds_lists ? !closer_at(s) || !read_list(s, depth + 1) : !read_item(s))
            return false;
        more = peek(s) != closer;
        if (more && !read_separator(s, closer))
            return false;
        more = more && !(closer && s->separator == ',' && peek(s) == closer);
    }
    s->at += closer != '\0';
    if (holds_lists
            ? lists != s->mesh[depth]
            : depth > 0 && (depth + 1 != s->depth_limit || s->count - before != s->mesh[depth]))
        return refuse(s, misshapen);
    return true;
}

/* What follows a DeviceMesh's shape. It prints no ranks, but its strides show if they are in
 * order. The stride of an axis of one rank is "()". */
static bool read_device_mesh_tail(scanner *s)
{
    if (!take(s, ",") || !take(s, "'"))
        return false;
    s->at += strspn(s->at, NAME_CHARACTERS);
    if (!take(s, "'") || !take(s, ",") || !take(s, "stride=("))
        return false;
    double below = 1;
    for (int axis = 0; axis < s->count; axis++)
        below *= (double)s->values[axis];
    bool in_order = true;
    for (int axis = 0; axis < s->count && in_order; axis++) {
        int64_t stride = 0;
        below /= (double)s->values[axis];
        in_order = (take(s, "()") || read_number(s, &stride)) &&
                   (s->values[axis] == 1 || (double)stride == below);
        take(s, ",");
    }
    return (in_order && take(s, ")") && take(s, ")")) ||
           refuse(s, "may not have the ranks 0, 1, 2, ...; give its shape and its ranks apart");
}

static bool read_text(scanner *s)
{
    if (s->has_names && take(s, "DeviceMesh("))
        return closer_at(s) && read_list(s, 0) && read_device_mesh_tail(s);
    s->has_names = false;
    if (s->is_shape && take(s, "scalar"))
        return true;
    if (!take(s, "torch.Size(") && !take(s, "tensor(") && !take(s, "array("))
        return read_list(s, 0);
    if (!closer_at(s) || !read_list(s, 0))
        return false;
    if (take(s, ",")) { /* Such as "dtype=int32". */
        if (!take_keyword(s))
            return false;
        s->at += strcspn(s->at, ")");
    }
    return take(s, ")");
}

static tsr_status scan(const char *text, scanner *s)
{
    s->at = text;
    if (read_text(s) && !peek(s))
        return TSR_OK;
    if (s->out_of_memory)
        return tsr_fail(TSR_ERR_NOMEM, "cannot allocate a list of numbers");
    if (s->reason)
        return tsr_fail(TSR_ERR_INVALID, "\"%.80s\" %s", text, s->reason);
    return tsr_fail(
        TSR_ERR_INVALID,
        "expected whole numbers up to %lld with x or commas between them, not \"%.80s\"",
        (long long)s->limit, text);
}

tsr_status tsri_scan_shape(const char *text, int *ndim, int64_t shape[TSR_MAX_DIMS])
{
    scanner s = {.limit = INT64_MAX, .is_shape = true};
    tsr_status status = scan(text, &s);
    if (status == TSR_OK && s.count > TSR_MAX_DIMS)
        status = tsr_fail(TSR_ERR_INVALID, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_DIMS,
                          s.count);
    for (*ndim = 0; status == TSR_OK && *ndim < s.count; ++*ndim)
        shape[*ndim] = s.values[*ndim];
    free(s.values);
    return status;
}

static tsr_status scan_ints(const char *text, scanner *s, int *count, int **out)
{
    tsr_status status = scan(text, s);
    *out = status == TSR_OK ? calloc((size_t)s->count + 1, sizeof **out) : NULL;
    if (status == TSR_OK && !*out)
        status = tsr_fail(TSR_ERR_NOMEM, "cannot allocate a list of numbers");
    for (*count = 0; *out && *count < s->count; ++*count)
        (*out)[*count] = (int)s->values[*count];
    free(s->values);
    return status;
}

tsr_status tsri_scan_mesh(const char *text, int *axis_count, int **out)
{
    scanner s = {.limit = TSR_MAX_RANKS, .is_shape = true, .has_names = true};
    return scan_ints(text, &s, axis_count, out);
}

tsr_status tsri_scan_axes(const char *text, int *count, int **out)
{
    scanner s = {.limit = TSR_MAX_AXES - 1};
    return scan_ints(text, &s, count, out);
}

tsr_status tsri_scan_ranks(const char *text, int axis_count, const int *mesh, int *count, int **out)
{
    scanner s = {.limit = TSR_MAX_RANKS - 1,
                 .is_ranks = true,
                 .depth_limit = axis_count < TSR_MAX_AXES ? axis_count : TSR_MAX_AXES,
                 .mesh = mesh};
    return scan_ints(text, &s, count, out);
}

/* Not strtold(), whose decimal point depends on the locale. */
static bool read_decimal(scanner *s, long double *out, bool *has_point)
{
    const size_t whole = peek(s) ? strspn(s->at, DIGITS) : 0;
    *has_point = s->at[whole] == '.';
    const size_t decimals = *has_point ? strspn(s->at + whole + 1, DIGITS) : 0;
    *out = 0;
    for (const char *end = s->at + whole + *has_point + decimals; s->at < end; s->at++)
        *out = *s->at == '.' ? *out : *out * 10 + (*s->at - '0');
    int64_t exponent = 0;
    if ((*s->at == 'e' || *s->at == 'E') && strspn(s->at + 1, "+" DIGITS)) {
        s->at += s->at[1] == '+' ? 2 : 1;
        if (!read_number(s, &exponent))
            return false;
        *has_point = false;
    }
    *out = *out * powl(10, (long double)exponent) / powl(10, (long double)decimals);
    return whole + decimals > 0;
}

bool tsri_scan_bytes(const char *text, uint64_t *out)
{
    static const char *const units[] = {"K", "M", "G", "T", "P", "E"};
    scanner s = {.at = text, .limit = 19};
    long double count;
    bool has_point;
    if (!read_decimal(&s, &count, &has_point))
        return false;
    int shift = 0;
    for (int unit = 0; unit < (int)(sizeof units / sizeof *units) && !shift; unit++)
        shift = take(&s, units[unit]) ? 10 * (unit + 1) : 0;
    if (shift)
        take(&s, "i");
    if (!take(&s, "bytes"))
        take(&s, "B");
    /* "4.096" is more likely 4096 than a fraction of a byte. */
    if (peek(&s) || (!shift && (has_point || count != floorl(count))))
        return false;
    const long double bytes = roundl(ldexpl(count, shift));
    if (!(bytes < 0x1p64L) || (bytes == 0 && count > 0))
        return false;
    *out = (uint64_t)bytes;
    return true;
}
