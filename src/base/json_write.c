#include "base/json_write.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The length of the UTF-8 character at `c`, or 0 if it is ill-formed. */
static int character_length(const unsigned char *c)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*c < 0x80)
        return 1;
    if (*c < 0xc0 || *c >= 0xf8)
        return 0;
    int length = 2 + (*c >= 0xe0) + (*c >= 0xf0);
    uint32_t code = *c & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((c[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (c[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

json_t *tsri_json_new_string(const char *string)
{
    tsri_text text = {0};
    const char *valid = string; /* The start of what has not been copied. */
    for (const char *c = string; *c;) {
        int length = character_length((const unsigned char *)c);
        if (length == 0) {
            tsri_text_add(&text, "%.*s\xef\xbf\xbd", (int)(c - valid), valid);
            valid = c + 1;
        }
        c += length ? length : 1;
    }
    tsri_text_add(&text, "%s", valid);
    json_t *value = text.failed ? NULL : json_string(text.data);
    free(text.data);
    return value;
}

json_t *tsri_json_new_number(double value)
{
    bool whole = value == floor(value) && fabs(value) < 0x1p63;
    return whole ? json_integer((json_int_t)value) : json_real(value);
}

json_t *tsri_json_new_ints(size_t count, const int *values)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        tsri_json_append(&array, json_integer(values[i]));
    return array;
}

json_t *tsri_json_new_int64s(size_t count, const int64_t *values)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        tsri_json_append(&array, json_integer(values[i]));
    return array;
}

void tsri_json_set(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void tsri_json_append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static int add_bytes(const char *bytes, size_t count, void *text)
{
    tsri_text_add_bytes(text, bytes, count);
    return 0;
}

void tsri_json_print(tsri_text *text, const char *prefix, json_t *value, size_t flags)
{
    tsri_text_add(text, "%s", prefix);
    if (!value || json_dump_callback(value, add_bytes, text, flags) != 0) {
        tsr_fail(TSR_ERR_NOMEM, "cannot allocate a JSON value");
        text->failed = true;
    }
    json_decref(value);
}

void tsri_json_print_count(tsri_text *text, const char *prefix, const char *key, uint64_t count)
{
    tsri_text_add(text, "%s\"%s\":%" PRIu64, prefix, key, count);
}
