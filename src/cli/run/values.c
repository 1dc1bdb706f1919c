/* jansson cannot hold a u64, so values have a reader and a writer of their own. */
#include "run/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/number.h"
#include "common/print.h"

size_t values_bytes(const tsr_layout *layout, tsr_dtype dtype, int position)
{
    const int rank = tsr_mesh_rank(tsr_layout_mesh(layout), position);
    return (size_t)tsr_layout_local_count(layout, rank) * tsr_dtype_size(dtype);
}

tsr_status values_allocate(const tsr_layout *layout, tsr_dtype dtype, local_values *out)
{
    const int positions = tsr_mesh_size(tsr_layout_mesh(layout));
    *out = (local_values){.at = calloc((size_t)positions, sizeof *out->at)};
    for (; out->at && out->count < positions; out->count++) {
        out->at[out->count] = malloc(values_bytes(layout, dtype, out->count) + 1);
        if (!out->at[out->count])
            break;
    }
    return out->count == positions ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "no memory for the values");
}

void values_free(local_values *values)
{
    for (int position = 0; position < values->count; position++)
        free(values->at[position]);
    free(values->at);
    *values = (local_values){0};
}

/* Steps over `token` if it comes next. */
static bool take(const char **cursor, const char *token)
{
    *cursor += strspn(*cursor, " \t\r\n");
    const bool found = strncmp(*cursor, token, strlen(token)) == 0;
    if (found)
        *cursor += strlen(token);
    return found;
}

static bool read_part(const char **cursor, tsr_dtype dtype, long double *out)
{
    const number_format *format = number_format_of(dtype);
    const bool is_true = take(cursor, "true");
    if (is_true || take(cursor, "false")) {
        *out = is_true;
        return true;
    }
    const bool quoted = take(cursor, "\"");
    char *end;
    *out = format->precision ? strtod(*cursor, &end) : strtold(*cursor, &end);
    if (end == *cursor)
        return false;
    *cursor = end;
    if (quoted) /* Only what JSON has no number for. Of the floats, f8e4m3 alone has no infinity. */
        return take(cursor, "\"") && format->precision &&
               (isnan(*out) || (isinf(*out) && dtype != TSR_F8E4M3));
    if (!format->precision)
        return *out >= format->lowest && *out <= format->highest && *out == floorl(*out);
    const long double rounds_to_highest = format->highest * (1 + ldexpl(1, -format->precision - 1));
    return fabsl(*out) <= rounds_to_highest;
}

static bool read_value(const char **cursor, tsr_dtype dtype, void *element)
{
    const number_format *format = number_format_of(dtype);
    number value = {0, 0};
    const bool is_pair = format->is_complex && take(cursor, "[");
    if (!read_part(cursor, dtype, &value.re))
        return false;
    if (is_pair && !(take(cursor, ",") && read_part(cursor, dtype, &value.im) && take(cursor, "]")))
        return false;
    number_store(dtype, dtype, value, element);
    return true;
}

/* The values of one mesh position. The text is known to be well-formed JSON. */
typedef struct reader {
    const char *cursor;
    const tsr_case *c;
    int position;
    size_t count; /* Read so far. */
    size_t wanted;
    char *out;
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
} reader;

static tsr_status read_element(reader *r, bool nested)
{
    const tsr_dtype dtype = r->c->move.dtype;
    char spare[NUMBER_MAX_BYTES];
    take(&r->cursor, "");
    const char *start = r->cursor;
    char *element = r->count < r->wanted ? r->out + r->count * tsr_dtype_size(dtype) : spare;
    /* In nested lists, a row of two reals would look like one complex number. */
    const bool lacks_pair = nested && number_format_of(dtype)->is_complex && *start != '[';
    if (lacks_pair || !read_value(&r->cursor, dtype, element)) {
        const size_t length = strcspn(start, ",]\r\n");
        return tsr_fail(TSR_ERR_INVALID, "line %d: input[%d][%zu]: %.*s is not a value of %s",
                        r->c->line, r->position, r->count, length < 40 ? (int)length : 40, start,
                        tsr_dtype_name(dtype));
    }
    r->count++;
    return TSR_OK;
}

static tsr_status read_flat(reader *r)
{
    tsr_status status = TSR_OK;
    for (take(&r->cursor, "["); status == TSR_OK && !take(&r->cursor, "]"); take(&r->cursor, ","))
        status = read_element(r, false);
    if (status == TSR_OK && r->count != r->wanted)
        return tsr_fail(TSR_ERR_INVALID,
                        "line %d: input[%d] has %zu values, but that position holds %zu",
                        r->c->line, r->position, r->count, r->wanted);
    return status;
}

/* Lists that are nested like the local shape, as tolist() gives them. */
static tsr_status read_nested(reader *r, int dim)
{
    if (dim == r->ndim)
        return read_element(r, true);
    int64_t length = 0;
    const bool is_list = take(&r->cursor, "[");
    for (; is_list && !take(&r->cursor, "]"); length++) {
        take(&r->cursor, ",");
        const tsr_status status = read_nested(r, dim + 1);
        if (status != TSR_OK)
            return status;
    }
    if (is_list && length == r->shape[dim])
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID,
                    "line %d: input[%d] is neither one list nor nested in its local shape, %s",
                    r->c->line, r->position, format_shape(r->ndim, r->shape).text);
}

static tsr_status read_position(const char **cursor, const tsr_case *c, int position, char *out)
{
    const tsr_layout *layout = c->move.from;
    const int rank = tsr_mesh_rank(tsr_layout_mesh(layout), position);
    reader r = {.cursor = *cursor,
                .c = c,
                .position = position,
                .wanted = (size_t)tsr_layout_local_count(layout, rank),
                .ndim = tsr_layout_ndim(layout)};
    r.out = out;
    tsr_status status = tsr_layout_local_shape(layout, rank, r.shape);
    int depth = 0;
    for (const char *ahead = *cursor; take(&ahead, "[");)
        depth++;
    const int flat_depth = number_format_of(c->move.dtype)->is_complex && r.wanted ? 2 : 1;
    if (status == TSR_OK)
        status = depth == 0 || depth > flat_depth ? read_nested(&r, 0) : read_flat(&r);
    *cursor = r.cursor;
    return status;
}

/* The number of items in the array at `text`. */
static int count_items(const char *text)
{
    int count = 1;
    int depth = 0;
    do {
        depth += (*text == '[') - (*text == ']');
        count += depth == 1 && *text == ',';
    } while (*++text && depth > 0);
    return count;
}

/* Reads the positions under one list: all of them if `axis` is negative, or else those of a list
 * that is nested like the mesh. */
static tsr_status read_positions(const char **cursor, const tsr_case *c, int axis, int *position,
                                 local_values *out)
{
    const tsr_mesh *mesh = tsr_layout_mesh(c->move.from);
    const bool is_last = axis < 0 || axis + 1 == tsr_mesh_axis_count(mesh);
    int remaining = axis < 0 ? out->count : tsr_mesh_axis_size(mesh, axis);
    const bool is_list = take(cursor, "[");
    for (; is_list && remaining > 0 && !take(cursor, "]"); remaining--) {
        const tsr_status status = is_last ? read_position(cursor, c, *position, out->at[*position])
                                          : read_positions(cursor, c, axis + 1, position, out);
        if (status != TSR_OK)
            return status;
        *position += is_last;
        take(cursor, ",");
    }
    if (remaining == 0 && take(cursor, "]"))
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID,
                    "line %d: input needs one list for each of the %d source mesh positions",
                    c->line, out->count);
}

tsr_status values_read_input(const tsr_case *c, local_values *out)
{
    const tsr_status status = values_allocate(c->move.from, c->move.dtype, out);
    if (status != TSR_OK)
        return status;
    const char *cursor = c->input;
    const int items = count_items(cursor);
    const bool like_mesh =
        items != out->count && items == tsr_mesh_axis_size(tsr_layout_mesh(c->move.from), 0);
    int position = 0;
    return read_positions(&cursor, c, like_mesh ? 0 : -1, &position, out);
}

/* The fewest digits that read back as the same double. */
static void print_part(long double value, const number_format *format)
{
    if (!format->precision) {
        printf("%.0Lf", value);
    } else if (!isfinite(value)) {
        fputs(isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\"", stdout);
    } else if (value == 0 && signbit(value)) {
        fputs("-0.0", stdout);
    } else {
        char text[32];
        for (int digits = 15; digits <= 17; digits++) {
            snprintf(text, sizeof text, "%.*g", digits, (double)value);
            if (strtod(text, NULL) == value)
                break;
        }
        fputs(text, stdout);
    }
}

void values_print(const tsr_layout *layout, tsr_dtype dtype, const local_values *values)
{
    const number_format *format = number_format_of(dtype);
    for (int position = 0; position < values->count; position++) {
        fputs(position ? ",[" : "[[", stdout);
        const size_t bytes = values_bytes(layout, dtype, position);
        for (size_t at = 0; at < bytes; at += tsr_dtype_size(dtype)) {
            const number value = number_load(dtype, (const char *)values->at[position] + at);
            printf("%s%s", at ? "," : "", format->is_complex ? "[" : "");
            print_part(value.re, format);
            if (format->is_complex) {
                putchar(',');
                print_part(value.im, format);
                putchar(']');
            }
        }
        putchar(']');
    }
    putchar(']');
}
