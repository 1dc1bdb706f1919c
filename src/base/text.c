#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

/* Makes the text longer by `count` bytes, and returns where they go; NULL on failure. */
static char *extend(tsri_text *text, size_t count)
{
    char *data = tsri_grow(text->data, &text->capacity, text->length + count + 1, 1);
    if (!data) {
        text->failed = true;
        return NULL;
    }
    text->data = data;
    text->length += count;
    data[text->length] = '\0';
    return data + text->length - count;
}

void tsri_text_add(tsri_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *end = extend(text, length < 0 ? PTRDIFF_MAX : (size_t)length);
    if (!end)
        return;
    va_start(arguments, format);
    (void)vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

void tsri_text_add_bytes(tsri_text *text, const char *bytes, size_t count)
{
    char *end = extend(text, count);
    if (end)
        memcpy(end, bytes, count);
}

void tsri_text_add_list(tsri_text *text, size_t count, const int64_t *values)
{
    tsri_text_add(text, "[");
    for (size_t i = 0; i < count; i++)
        tsri_text_add(text, "%s%" PRId64, i ? ", " : "", values[i]);
    tsri_text_add(text, "]");
}

tsr_status tsri_text_finish(tsri_text *text, char **out)
{
    if (!text->data)
        tsri_text_add(text, "%s", "");
    bool failed = text->failed;
    if (failed)
        free(text->data);
    *out = failed ? NULL : text->data;
    *text = (tsri_text){0};
    return failed ? TSR_ERR_NOMEM : TSR_OK;
}

void tsr_text_free(char *text)
{
    free(text);
}
