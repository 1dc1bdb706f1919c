/* The parts of writing JSON that a format string cannot do. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"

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

void tsri_json_write_string(tsri_text *text, const char *string)
{
    tsri_text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c;) {
        int length = character_length(c);
        if (length == 0 || *c < ' ')
            tsri_text_add(text, "\\u%04x", length ? *c : 0xfffdU);
        else
            tsri_text_add(text, "%s%.*s", *c == '"' || *c == '\\' ? "\\" : "", length,
                          (const char *)c);
        c += length ? length : 1;
    }
    tsri_text_add(text, "\"");
}

static void open_member(tsri_text *text, const char *key)
{
    bool first = text->length > 0 && text->data[text->length - 1] == '{';
    tsri_text_add(text, "%s\"%s\":", first ? "" : ",", key);
}

void tsri_json_write_int64s(tsri_text *text, const char *key, int count, const int64_t *values)
{
    open_member(text, key);
    tsri_text_add(text, "[");
    for (int i = 0; i < count; i++)
        tsri_text_add(text, "%s%" PRId64, i ? "," : "", values[i]);
    tsri_text_add(text, "]");
}

void tsri_json_write_ints(tsri_text *text, const char *key, int count, const int *values)
{
    open_member(text, key);
    tsri_text_add(text, "[");
    for (int i = 0; i < count; i++)
        tsri_text_add(text, "%s%d", i ? "," : "", values[i]);
    tsri_text_add(text, "]");
}

void tsri_json_write_real(tsri_text *text, const char *key, double value)
{
    char digits[40];
    (void)snprintf(digits, sizeof digits, "%.17g", value);
    size_t whole = strspn(digits, "+-0123456789e");
    const char *fraction = digits + whole + strcspn(digits + whole, "0123456789");
    open_member(text, key);
    tsri_text_add(text, "%.*s%s%s", (int)whole, digits, *fraction ? "." : "", fraction);
}
