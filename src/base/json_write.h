/* Writing JSON with jansson.
 *
 * A value is NULL after a failed allocation. Each function here takes over the value that it is
 * given and passes a NULL on, so a writer checks once, at its end. */
#ifndef TSRI_BASE_JSON_WRITE_H
#define TSRI_BASE_JSON_WRITE_H

#include <jansson.h>

#include "base/text.h"

/* A byte that is not part of a UTF-8 character becomes U+FFFD. */
json_t *tsri_json_new_string(const char *string);

/* `value` is finite. A whole number is written without a point. */
json_t *tsri_json_new_number(double value);

json_t *tsri_json_new_ints(size_t count, const int *values);
json_t *tsri_json_new_int64s(size_t count, const int64_t *values);

/* A failure releases the container and sets it to NULL. */
void tsri_json_set(json_t **object, const char *key, json_t *value);
void tsri_json_append(json_t **array, json_t *value);

/* Appends `prefix` and the value, with json_dumps()'s flags. A large document is printed a value at
 * a time, so that it is never a tree in memory. */
void tsri_json_print(tsri_text *text, const char *prefix, json_t *value, size_t flags);

/* Appends `prefix` and a member whose value may pass INT64_MAX, which jansson cannot hold. */
void tsri_json_print_count(tsri_text *text, const char *prefix, const char *key, uint64_t count);

#endif
