/* Reading JSON values as C types. */
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/scan.h"
#include "base/status.h"

enum {
    QUOTED_BYTES = 40
};

static const char *const kind_names[] = {
    [TSRI_JSON_BOOL] = "true or false", [TSRI_JSON_NUMBER] = "a number",
    [TSRI_JSON_STRING] = "a string",    [TSRI_JSON_ARRAY] = "an array",
    [TSRI_JSON_OBJECT] = "an object",
};

static size_t span_length(const tsri_json *value)
{
    return (size_t)(value->end - value->begin);
}

static tsr_status unexpected(const tsri_json *value, const char *expected)
{
    if (value->begin == value->end)
        return tsri_json_fail(value, "missing; expected %s", expected);
    if (value->kind == TSRI_JSON_ARRAY || value->kind == TSRI_JSON_OBJECT)
        return tsri_json_fail(value, "expected %s, found %s", expected, kind_names[value->kind]);
    return tsri_json_fail(value, "expected %s, found %.*s", expected,
                          (int)TSRI_MIN(span_length(value), QUOTED_BYTES), value->begin);
}

tsr_status tsri_json_expect(const tsri_json *value, tsri_json_kind kind)
{
    return value->kind == kind ? TSR_OK : unexpected(value, kind_names[kind]);
}

static tsr_status decode(const tsri_json *value, size_t flags, json_t **out)
{
    json_error_t error;
    *out = json_loadb(value->begin, span_length(value), JSON_DECODE_ANY | flags, &error);
    if (*out)
        return TSR_OK;
    if (!error.text[0] || json_error_code(&error) == json_error_out_of_memory)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a JSON value");
    if (json_error_code(&error) == json_error_null_character)
        return tsri_json_fail(value, "a string cannot hold \\u0000");
    return tsri_json_fail(value, "%s", error.text);
}

/* Whether a string's bytes stand for themselves. */
static bool is_plain(const tsri_json *string)
{
    for (const char *c = string->begin; c < string->end; c++)
        if (*c == '\\' || (unsigned char)*c > SCHAR_MAX)
            return false;
    return true;
}

tsr_status tsri_json_string(const tsri_json *value, char **out)
{
    *out = NULL;
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_STRING));
    if (is_plain(value)) {
        *out = tsri_duplicate(value->begin + 1, span_length(value) - 1, 1);
        if (*out)
            (*out)[span_length(value) - 2] = '\0';
    } else {
        json_t *decoded;
        TSRI_TRY(decode(value, 0, &decoded));
        *out = tsri_strdup(json_string_value(decoded));
        json_decref(decoded);
    }
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}

static void copy_trimmed(const char *text, size_t length, char *word)
{
    for (; length > 0 && *text == ' '; length--)
        text++;
    while (length > 0 && text[length - 1] == ' ')
        length--;
    length = TSRI_MIN(length, TSRI_JSON_WORD_BYTES - 1);
    memcpy(word, text, length);
    word[length] = '\0';
}

tsr_status tsri_json_word(const tsri_json *value, char word[TSRI_JSON_WORD_BYTES])
{
    if (value->kind == TSRI_JSON_STRING && is_plain(value)) {
        copy_trimmed(value->begin + 1, span_length(value) - 2, word);
        return TSR_OK;
    }
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    copy_trimmed(text, strlen(text), word);
    free(text);
    return TSR_OK;
}

tsr_status tsri_json_real(const tsri_json *value, double *out)
{
    json_t *decoded;
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_NUMBER));
    TSRI_TRY(decode(value, JSON_DECODE_INT_AS_REAL, &decoded));
    *out = json_number_value(decoded);
    json_decref(decoded);
    return TSR_OK;
}

static tsr_status read_magnitude(const tsri_json *value, uint64_t *magnitude, bool *negative)
{
    if (value->kind != TSRI_JSON_NUMBER)
        return unexpected(value, "an integer");
    *negative = *value->begin == '-';
    *magnitude = 0;
    const char *c = value->begin + *negative;
    for (; c < value->end && *c >= '0' && *c <= '9'; c++)
        if (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, *c - '0', magnitude))
            return unexpected(value, "an integer that fits 64 bits");
    if (c == value->end)
        return TSR_OK;
    double real;
    TSRI_TRY(tsri_json_real(value, &real));
    if (real != floor(real) || fabs(real) >= 0x1p53)
        return unexpected(value, "an integer");
    *magnitude = (uint64_t)fabs(real);
    return TSR_OK;
}

tsr_status tsri_json_integer(const tsri_json *value, int64_t least, int64_t most, int64_t *out)
{
    uint64_t magnitude = 0;
    bool negative = false;
    TSRI_TRY(read_magnitude(value, &magnitude, &negative));
    int64_t number = 0;
    if (!__builtin_mul_overflow(magnitude, negative ? -1 : 1, &number) && number >= least &&
        number <= most) {
        *out = number;
        return TSR_OK;
    }
    char range[80];
    (void)snprintf(range, sizeof range, "an integer from %" PRId64 " to %" PRId64, least, most);
    return unexpected(value, range);
}

tsr_status tsri_json_unsigned(const tsri_json *value, uint64_t *out)
{
    uint64_t magnitude = 0;
    bool negative = false;
    TSRI_TRY(read_magnitude(value, &magnitude, &negative));
    if (negative && magnitude)
        return unexpected(value, "an integer that is not negative");
    *out = magnitude;
    return TSR_OK;
}

tsr_status tsri_json_bytes(const tsri_json *value, uint64_t *out)
{
    if (value->kind != TSRI_JSON_STRING)
        return tsri_json_unsigned(value, out);
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    tsr_status status = tsri_scan_bytes(text, out)
                            ? TSR_OK
                            : tsri_json_fail(value, "\"%.64s\" is not a size such as 16 MiB", text);
    free(text);
    return status;
}

tsr_status tsri_json_bool(const tsri_json *value, bool *out)
{
    bool is_bit = value->kind == TSRI_JSON_NUMBER && span_length(value) == 1 && *value->begin < '2';
    if (!is_bit)
        TSRI_TRY(tsri_json_expect(value, TSRI_JSON_BOOL));
    *out = *value->begin == 't' || *value->begin == '1';
    return TSR_OK;
}

static tsr_status read_integers(const tsri_json *array, int longest, bool wide, int *count,
                                void **out)
{
    *out = NULL;
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    size_t length = tsri_json_length(array);
    if (length > (size_t)longest)
        return tsri_json_fail(array, "%zu entries; the limit is %d", length, longest);
    void *values = tsri_calloc(length, wide ? sizeof(int64_t) : sizeof(int));
    if (!values)
        return TSR_ERR_NOMEM;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (size_t i = 0; tsri_json_step(array, &cursor, &item); i++) {
        int64_t number = 0;
        tsr_status status = tsri_json_integer(&item, 0, wide ? INT64_MAX : INT_MAX, &number);
        if (status != TSR_OK) {
            free(values);
            return status;
        }
        if (wide)
            ((int64_t *)values)[i] = number;
        else
            ((int *)values)[i] = (int)number;
    }
    *count = (int)length;
    *out = values;
    return TSR_OK;
}

tsr_status tsri_json_int64s(const tsri_json *array, int longest, int *count, int64_t **out)
{
    void *values;
    tsr_status status = read_integers(array, longest, true, count, &values);
    *out = values;
    return status;
}

tsr_status tsri_json_ints(const tsri_json *array, int longest, int *count, int **out)
{
    void *values;
    tsr_status status = read_integers(array, longest, false, count, &values);
    *out = values;
    return status;
}

tsr_status tsri_json_check_version(const tsri_json *object, int known)
{
    tsri_json version = tsri_json_find(object, "version");
    int64_t number = known;
    if (version.kind)
        TSRI_TRY(tsri_json_integer(&version, 0, INT_MAX, &number));
    if (number < 1 || number > known)
        return tsri_json_fail(&version, "this library reads version%s %d, not %" PRId64,
                              known > 1 ? "s 1 to" : "", known, number);
    return TSR_OK;
}

/* What stands for a member that `object` lacks. */
static tsri_json absent_member(const tsri_json *object, const char *key)
{
    tsri_json member = {.line = object->line, .file = object->file};
    size_t length = strlen(object->path);
    memcpy(member.path, object->path, length);
    if (length > 0 && length < sizeof member.path - 1)
        member.path[length++] = '.';
    memcpy(member.path + length, key, strnlen(key, sizeof member.path - 1 - length));
    return member;
}

static void fill_member(tsri_json *member, const tsri_json *value)
{
    member->kind = value->kind;
    member->line = value->line;
    member->begin = value->begin;
    member->end = value->end;
}

static tsr_status unknown_key(const tsri_json *key, const char *word, size_t count,
                              const char *const *keys)
{
    char known[TSRI_MESSAGE_BYTES / 2] = "";
    for (size_t i = 0, used = 0; i < count && used < sizeof known; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", keys[i]);
    return tsri_json_fail(key, "unknown key \"%s\"; the keys are %s", word, known);
}

tsr_status tsri_json_members(const tsri_json *object, size_t count, const char *const *keys,
                             tsri_json *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = absent_member(object, keys[i]);
    TSRI_TRY(tsri_json_expect(object, TSRI_JSON_OBJECT));
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (tsri_json_step(object, &cursor, &key) && tsri_json_step(object, &cursor, &value)) {
        char word[TSRI_JSON_WORD_BYTES];
        TSRI_TRY(tsri_json_word(&key, word));
        size_t i = 0;
        while (i < count && strcasecmp(word, keys[i]) != 0)
            i++;
        if (i == count)
            return unknown_key(&key, word, count, keys);
        if (values[i].begin)
            return tsri_json_fail(&key, "duplicate key \"%s\"", word);
        fill_member(&values[i], &value);
    }
    return TSR_OK;
}

tsri_json tsri_json_find(const tsri_json *object, const char *key)
{
    tsri_json member = absent_member(object, key);
    tsri_json name;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (object->kind == TSRI_JSON_OBJECT && tsri_json_step(object, &cursor, &name) &&
           tsri_json_step(object, &cursor, &value)) {
        char word[TSRI_JSON_WORD_BYTES];
        if (tsri_json_word(&name, word) == TSR_OK && strcasecmp(word, key) == 0) {
            fill_member(&member, &value);
            break;
        }
    }
    return member;
}
