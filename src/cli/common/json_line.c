#include "common/json_line.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_VERSION = 1,
    LINE_DIGITS = 10
};

static bool needs_comma;
static bool lost_a_value;

void line_key(const char *key)
{
    if (needs_comma)
        putchar(',');
    if (key)
        printf("\"%s\":", key);
    needs_comma = true;
}

void line_open(const char *key, char bracket)
{
    line_key(key);
    putchar(bracket);
    needs_comma = false;
}

void line_close(char bracket)
{
    putchar(bracket);
    needs_comma = true;
}

void line_value(const char *key, json_t *value)
{
    line_key(key);
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(LINE_DIGITS);
    const bool printed = json_dumpf(value ? value : json_null(), stdout, flags) == 0;
    lost_a_value |= !value || (!printed && !ferror(stdout)); /* main() reports a failed write. */
    json_decref(value);
}

void line_count(const char *key, uint64_t count)
{
    line_key(key);
    printf("%" PRIu64, count);
}

void line_text(const char *key, const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    for (char *at = ascii; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    line_value(key, ascii ? json_string(ascii) : string);
    free(ascii);
}

void line_name(const char *name)
{
    line_text(NULL, name);
    putchar(':');
    needs_comma = false;
}

void line_start(const char *name)
{
    needs_comma = lost_a_value = false;
    line_open(NULL, '{');
    line_text("name", name);
    line_count("version", LINE_VERSION);
}

tsr_status line_end(void)
{
    puts("}");
    fflush(stdout);
    return lost_a_value ? tsr_fail(TSR_ERR_NOMEM, "no memory to print the result") : TSR_OK;
}

json_t *number_json(double value)
{
    if (!isfinite(value))
        return json_null();
    const bool whole = value == floor(value) && fabs(value) < 1e10;
    return whole ? json_integer((json_int_t)value) : json_real(value);
}
