#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

void tsri_text_add(tsri_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    size_t bytes = length < 0 ? SIZE_MAX : text->length + (size_t)length + 1;
    char *data = tsri_grow(text->data, &text->capacity, bytes, 1);
    if (!data) {
        text->failed = true;
        return;
    }
    text->data = data;
    va_start(arguments, format);
    (void)vsnprintf(data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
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
