/* Result lines of JSON, on standard output. Jansson writes the values. A line is printed as it is
 * made, because it may be larger than memory and may have counts that jansson cannot hold.
 *
 * One thread prints at a time. `key` is NULL for an item of an array. */
#ifndef CLI_JSON_LINE_H
#define CLI_JSON_LINE_H

#include <jansson.h>

#include <tessera/base.h>

/* Starts a line with its "name" and "version". */
void line_start(const char *name);

/* Fails if a value was NULL, as it is after a failed allocation. The line then has null there. */
tsr_status line_end(void);

/* Prints a value and releases it. */
void line_value(const char *key, json_t *value);

void line_count(const char *key, uint64_t count);

/* A byte outside ASCII is printed as "?" if the text is not UTF-8. */
void line_text(const char *key, const char *text);

/* Prints only the key. The caller prints the value. */
void line_key(const char *key);

/* Prints a key that may need escapes. Its value follows, with NULL for a key. */
void line_name(const char *name);

/* Open and close an object or an array. */
void line_open(const char *key, char bracket);
void line_close(char bracket);

/* A number that has no point if it is whole. It is null if it is not finite. */
json_t *number_json(double value);

#endif
