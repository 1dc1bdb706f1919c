/* jansson cannot hold a u64, so values have a reader and a writer of their own. */
#include "run/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/number.h"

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

static tsr_status read_list(const char **cursor, const tsr_case *c, int position, char *out)
{
    const size_t size = tsr_dtype_size(c->move.dtype);
    const size_t wanted = values_bytes(c->move.from, c->move.dtype, position) / size;
    size_t count = 0;
    for (; !take(cursor, "]"); count++) {
        char spare[NUMBER_MAX_BYTES];
        take(cursor, ",");
        take(cursor, "");
        const char *start = *cursor;
        if (!read_value(cursor, c->move.dtype, count < wanted ? out + count * size : spare)) {
            const size_t length = strcspn(start, ",]\r\n");
            return tsr_fail(TSR_ERR_INVALID, "line %d: input[%d][%zu]: %.*s is not a value of %s",
                            c->line, position, count, length < 40 ? (int)length : 40, start,
                            tsr_dtype_name(c->move.dtype));
        }
    }
    if (count != wanted)
        return tsr_fail(TSR_ERR_INVALID,
                        "line %d: input[%d] has %zu values, but that position holds %zu", c->line,
                        position, count, wanted);
    return TSR_OK;
}

tsr_status values_read_input(const tsr_case *c, local_values *out)
{
    tsr_status status = values_allocate(c->move.from, c->move.dtype, out);
    const char *cursor = c->input;
    take(&cursor, "[");
    int position = 0;
    for (; status == TSR_OK && position < out->count && take(&cursor, "["); position++) {
        status = read_list(&cursor, c, position, out->at[position]);
        take(&cursor, ",");
    }
    if (status == TSR_OK && (position < out->count || !take(&cursor, "]")))
        return tsr_fail(TSR_ERR_INVALID,
                        "line %d: input needs one list for each of the %d source mesh positions",
                        c->line, out->count);
    return status;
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
