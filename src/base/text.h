/* A string that grows as it is printed to. */
#ifndef TSRI_BASE_TEXT_H
#define TSRI_BASE_TEXT_H

#include <tessera/base.h>

/* All zeros is the empty string. */
typedef struct tsri_text {
    char *data;
    size_t length;
    size_t capacity;
    bool failed; /* Stays set; tsri_text_finish() reports it. */
} tsri_text;

void tsri_text_add(tsri_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void tsri_text_add_bytes(tsri_text *text, const char *bytes, size_t count);

/* Appends "[2, 3]". */
void tsri_text_add_list(tsri_text *text, size_t count, const int64_t *values);

/* Hands the string to `out`, for tsr_text_free(); NULL if any allocation had failed. */
tsr_status tsri_text_finish(tsri_text *text, char **out);

#endif
