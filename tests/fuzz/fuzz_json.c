/* Whatever Jansson reads, within the limit on depth, Tessera's reader reads as the same values. */
#include <jansson.h>

#include "base/json.h"
#include "fuzz.h"

static void compare(const tsri_json *value, const json_t *want);

static void compare_items(const tsri_json *container, const json_t *want)
{
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(container);
    size_t count = 0;
    for (; tsri_json_step(container, &cursor, &item); count++) {
        if (container->kind == TSRI_JSON_ARRAY) {
            compare(&item, json_array_get(want, count));
            continue;
        }
        char *key;
        CHECK(tsri_json_string(&item, &key) == TSR_OK);
        CHECK(tsri_json_step(container, &cursor, &item));
        compare(&item, json_object_get(want, key));
        free(key);
    }
    CHECK(count == json_array_size(want) + json_object_size(want));
}

static void compare(const tsri_json *value, const json_t *want)
{
    CHECK(want);
    if (json_is_integer(want)) {
        int64_t integer;
        CHECK(tsri_json_integer(value, INT64_MIN, INT64_MAX, &integer) == TSR_OK);
        CHECK(integer == json_integer_value(want));
    } else if (json_is_real(want)) {
        double real;
        CHECK(tsri_json_real(value, &real) == TSR_OK && real == json_real_value(want));
    } else if (json_is_boolean(want)) {
        bool flag;
        CHECK(tsri_json_bool(value, &flag) == TSR_OK && flag == json_is_true(want));
    } else if (json_is_string(want)) {
        char *string;
        CHECK(tsri_json_string(value, &string) == TSR_OK);
        CHECK(strcmp(string, json_string_value(want)) == 0);
        free(string);
    } else if (json_is_null(want)) {
        CHECK(value->kind == TSRI_JSON_ABSENT);
    } else {
        CHECK(value->kind == (json_is_array(want) ? TSRI_JSON_ARRAY : TSRI_JSON_OBJECT));
        compare_items(value, want);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    tsri_json value;
    tsr_status status = tsri_json_parse(text, size, "file", &value);
    /* Jansson overlooks a zero byte after a number or keyword, which is not JSON. */
    json_t *want = memchr(text, '\0', size)
                       ? NULL
                       : json_loadb(text, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (want && status == TSR_OK)
        compare(&value, want);
    else if (want)
        CHECK(strstr(tsr_last_error(), "nested deeper"));
    json_decref(want);
    return 0;
}
