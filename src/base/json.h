/* Reading JSON files as people save them, with messages that give file, line and key.
 *
 * A value is a checked span of the caller's text. Jansson's tree would not do: it keeps no
 * positions and stops at an integer above INT64_MAX. It decodes strings and reals here.
 *
 * A byte-order mark, CRLF and blank lines are skipped. Keys match in any letter case. A key that
 * is missing or null gives an absent value, which every typed reader refuses. */
#ifndef TSRI_BASE_JSON_H
#define TSRI_BASE_JSON_H

#include <tessera/base.h>

enum {
    TSRI_JSON_MAX_BYTES = 256 << 20,
    TSRI_JSON_MAX_DEPTH = 32,
    TSRI_JSON_WORD_BYTES = 64
};

typedef enum tsri_json_kind {
    TSRI_JSON_ABSENT = 0,
    TSRI_JSON_BOOL,
    TSRI_JSON_NUMBER,
    TSRI_JSON_STRING,
    TSRI_JSON_ARRAY,
    TSRI_JSON_OBJECT
} tsri_json_kind;

typedef struct tsri_json {
    tsri_json_kind kind;
    int line;
    const char *begin;
    const char *end;
    const char *file;
    char path[TSRI_JSON_WORD_BYTES]; /* The keys that lead here, such as "src.mesh". */
} tsri_json;

/* A place in a document, an array or an object. */
typedef struct tsri_json_cursor {
    const char *at;
    const char *end;
    int line;
    const char *file;
} tsri_json_cursor;

/* Reads a whole file, or pipe, of at most TSRI_JSON_MAX_BYTES. Release `text` with free(). */
tsr_status tsri_json_read_file(const char *path, char **text, size_t *bytes);

/* Starts on a document: any number of values, one after another. `text` and `file` are borrowed. */
tsr_status tsri_json_open(const char *text, size_t bytes, const char *file,
                          tsri_json_cursor *document);

/* Whether another value follows. */
bool tsri_json_more(tsri_json_cursor *document);

/* Checks the next value's syntax. After a failure `value` is absent but has its `begin` and
 * `line`, and the document resumes at the next line that starts with a brace. */
tsr_status tsri_json_next(tsri_json_cursor *document, tsri_json *value);

/* Reads a document of exactly one value. */
tsr_status tsri_json_parse(const char *text, size_t bytes, const char *file, tsri_json *value);

/* A cursor before the first item of an array, or the first member of an object. */
tsri_json_cursor tsri_json_enter(const tsri_json *container);

/* Steps through a container, giving an object's keys and values in turn. False at its end. */
bool tsri_json_step(const tsri_json *container, tsri_json_cursor *cursor, tsri_json *item);

/* The number of items in an array. */
size_t tsri_json_length(const tsri_json *array);

/* Gives `values[i]` the member named `keys[i]`. Refuses any other key and any repeated one. */
tsr_status tsri_json_members(const tsri_json *object, size_t count, const char *const *keys,
                             tsri_json *values);

/* The first member named `key`, whatever else the object has; absent if it is not an object. */
tsri_json tsri_json_find(const tsri_json *object, const char *key);

/* Refuses a value of another kind. */
tsr_status tsri_json_expect(const tsri_json *value, tsri_json_kind kind);

/* Also reads 0 and 1. */
tsr_status tsri_json_bool(const tsri_json *value, bool *out);

/* The integer readers also accept a whole number such as 4096.0 or 1e6, below 2^53. */
tsr_status tsri_json_integer(const tsri_json *value, int64_t least, int64_t most, int64_t *out);
tsr_status tsri_json_unsigned(const tsri_json *value, uint64_t *out);

/* A count of bytes, or text such as "16 MiB". */
tsr_status tsri_json_bytes(const tsri_json *value, uint64_t *out);

tsr_status tsri_json_real(const tsri_json *value, double *out);

/* Release `out` with free(). */
tsr_status tsri_json_string(const tsri_json *value, char **out);

/* A string that names something, without spaces at its ends. A long one is cut short. */
tsr_status tsri_json_word(const tsri_json *value, char word[TSRI_JSON_WORD_BYTES]);

/* An array of at most `longest` integers, none negative. Release `out` with free(). */
tsr_status tsri_json_int64s(const tsri_json *array, int longest, int *count, int64_t **out);
tsr_status tsri_json_ints(const tsri_json *array, int longest, int *count, int **out);

/* Refuses an object whose `version`, if it has one, is not 1 to `known`. Call it before
 * tsri_json_members(), since another version may have other keys. */
tsr_status tsri_json_check_version(const tsri_json *object, int known);

/* Fails with TSR_ERR_INVALID and a message that starts with the value's file, line and key. */
#define tsri_json_fail(value, ...) (tsri_json_set_error((value), __VA_ARGS__), TSR_ERR_INVALID)
void tsri_json_set_error(const tsri_json *value, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* Returns `status`. If it is TSR_ERR_INVALID, the message gains the value's file, line and key. */
static inline tsr_status tsri_json_blame(const tsri_json *value, tsr_status status)
{
    return status == TSR_ERR_INVALID ? tsri_json_fail(value, "%s", tsr_last_error()) : status;
}

#endif
