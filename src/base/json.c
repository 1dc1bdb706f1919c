/* Splitting JSON text into values. */
#include "base/json.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    END_OF_TEXT = -1,
    READ_BYTES = 1 << 16,
    EXCERPT_BYTES = 16
};

typedef struct scanner {
    tsri_json_cursor place;
    const char *expected; /* What a failure wanted to find at `place`; NULL if it went too deep. */
} scanner;

static tsr_status too_large(const char *file)
{
    return tsri_fail(TSR_ERR_INVALID, "%s: larger than the limit of %d MiB", file,
                     TSRI_JSON_MAX_BYTES >> 20);
}

static tsr_status cannot_read(const char *path)
{
    return tsri_fail(TSR_ERR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
}

static tsr_status read_stream(FILE *stream, const char *path, char **text, size_t *bytes)
{
    struct stat info;
    if (fstat(fileno(stream), &info) == 0 && info.st_size > TSRI_JSON_MAX_BYTES)
        return too_large(path);
    for (size_t capacity = 0; !feof(stream);) {
        char *larger = tsri_grow(*text, &capacity, *bytes + READ_BYTES, 1);
        if (!larger)
            return TSR_ERR_NOMEM;
        *text = larger;
        *bytes += fread(larger + *bytes, 1, READ_BYTES, stream);
        if (ferror(stream))
            return cannot_read(path);
        if (*bytes > TSRI_JSON_MAX_BYTES)
            return too_large(path);
    }
    return TSR_OK;
}

tsr_status tsri_json_read_file(const char *path, char **text, size_t *bytes)
{
    *text = NULL;
    *bytes = 0;
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return cannot_read(path);
    tsr_status status = read_stream(stream, path, text, bytes);
    (void)fclose(stream);
    if (status != TSR_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}

static int peek(const tsri_json_cursor *cursor)
{
    return cursor->at < cursor->end ? (unsigned char)*cursor->at : END_OF_TEXT;
}

static bool take(tsri_json_cursor *cursor, const char *token)
{
    size_t length = strlen(token);
    bool found =
        (size_t)(cursor->end - cursor->at) >= length && memcmp(cursor->at, token, length) == 0;
    cursor->at += found ? length : 0;
    return found;
}

/* Steps over one character, counting LF, CRLF and a lone CR as one line each. */
static void advance(tsri_json_cursor *cursor)
{
    char c = *cursor->at++;
    cursor->line += c == '\n' || (c == '\r' && peek(cursor) != '\n');
}

static void skip_spaces(tsri_json_cursor *cursor)
{
    for (int c; (c = peek(cursor)) == ' ' || c == '\n' || c == '\r' || c == '\t';)
        advance(cursor);
}

static bool take_digits(tsri_json_cursor *cursor)
{
    const char *start = cursor->at;
    while (peek(cursor) >= '0' && peek(cursor) <= '9')
        cursor->at++;
    return cursor->at > start;
}

static bool want(scanner *s, const char *expected)
{
    s->expected = expected;
    return false;
}

static bool scan_number(scanner *s)
{
    tsri_json_cursor *c = &s->place;
    take(c, "-");
    if (!take(c, "0") && !take_digits(c))
        return want(s, "a value");
    if (take(c, ".") && !take_digits(c))
        return want(s, "a digit");
    if (!take(c, "e") && !take(c, "E"))
        return true;
    if (!take(c, "+"))
        take(c, "-");
    return take_digits(c) || want(s, "a digit");
}

/* Escapes and UTF-8 are checked when a string is decoded. */
static bool scan_string(scanner *s)
{
    tsri_json_cursor *c = &s->place;
    if (!take(c, "\""))
        return want(s, "a key in double quotes");
    while (!take(c, "\"")) {
        take(c, "\\");
        if (peek(c) < ' ')
            return want(s, "a closing quote");
        c->at++;
    }
    return true;
}

static bool scan_value(scanner *s, int depth);

static bool scan_container(scanner *s, int depth)
{
    tsri_json_cursor *c = &s->place;
    if (depth == TSRI_JSON_MAX_DEPTH)
        return want(s, NULL);
    bool is_object = *c->at++ == '{';
    const char *closer = is_object ? "}" : "]";
    skip_spaces(c);
    if (take(c, closer))
        return true;
    do {
        skip_spaces(c);
        if (is_object) {
            if (!scan_string(s))
                return false;
            skip_spaces(c);
            if (!take(c, ":"))
                return want(s, "':'");
            skip_spaces(c);
        }
        if (!scan_value(s, depth + 1))
            return false;
        skip_spaces(c);
    } while (take(c, ","));
    return take(c, closer) || want(s, is_object ? "',' or '}'" : "',' or ']'");
}

static tsri_json_kind kind_starting_with(int c)
{
    switch (c) {
    case '{':
        return TSRI_JSON_OBJECT;
    case '[':
        return TSRI_JSON_ARRAY;
    case '"':
        return TSRI_JSON_STRING;
    case 't':
    case 'f':
        return TSRI_JSON_BOOL;
    case 'n':
        return TSRI_JSON_ABSENT;
    default:
        return TSRI_JSON_NUMBER;
    }
}

static bool scan_value(scanner *s, int depth)
{
    tsri_json_cursor *c = &s->place;
    switch (kind_starting_with(peek(c))) {
    case TSRI_JSON_OBJECT:
    case TSRI_JSON_ARRAY:
        return scan_container(s, depth);
    case TSRI_JSON_STRING:
        return scan_string(s);
    case TSRI_JSON_NUMBER:
        return scan_number(s);
    default:
        return take(c, "true") || take(c, "false") || take(c, "null") || want(s, "a value");
    }
}

static bool scan(scanner *s, tsri_json *value)
{
    *value = (tsri_json){.line = s->place.line, .begin = s->place.at, .file = s->place.file};
    bool valid = scan_value(s, 0);
    value->end = s->place.at;
    if (valid)
        value->kind = kind_starting_with(*value->begin);
    return valid;
}

/* `cursor` is past the first character of its text. */
static bool at_new_record(const tsri_json_cursor *cursor)
{
    return peek(cursor) == '{' && (cursor->at[-1] == '\n' || cursor->at[-1] == '\r');
}

static tsr_status syntax_error(const scanner *s, const tsri_json *value)
{
    const tsri_json_cursor *c = &s->place;
    if (!s->expected)
        return tsri_fail(TSR_ERR_INVALID, "%s:%d: nested deeper than the limit of %d levels",
                         c->file, c->line, TSRI_JSON_MAX_DEPTH);
    if (peek(c) == END_OF_TEXT || (at_new_record(c) && *value->begin == '{'))
        return tsri_json_fail(value, "malformed JSON: the value that starts here is not closed");
    if (peek(c) == '\n' || peek(c) == '\r')
        return tsri_fail(TSR_ERR_INVALID, "%s:%d: malformed JSON: expected %s before the line ends",
                         c->file, c->line, s->expected);
    int length = 0;
    while (length < EXCERPT_BYTES && c->at + length < c->end && c->at[length] >= ' ' &&
           c->at[length] <= '~')
        length++;
    if (length == 0)
        return tsri_fail(TSR_ERR_INVALID, "%s:%d: malformed JSON: expected %s, found byte 0x%02x",
                         c->file, c->line, s->expected, (unsigned)peek(c));
    return tsri_fail(TSR_ERR_INVALID, "%s:%d: malformed JSON: expected %s, found `%.*s`", c->file,
                     c->line, s->expected, length, c->at);
}

tsr_status tsri_json_open(const char *text, size_t bytes, const char *file,
                          tsri_json_cursor *document)
{
    if (bytes > TSRI_JSON_MAX_BYTES)
        return too_large(file);
    *document = (tsri_json_cursor){.at = text, .end = text + bytes, .line = 1, .file = file};
    if (take(document, "\xff\xfe") || take(document, "\xfe\xff") ||
        memchr(text, '\0', TSRI_MIN(bytes, 2)))
        return tsri_fail(TSR_ERR_INVALID, "%s:1: the file is UTF-16 or binary; save it as UTF-8",
                         file);
    return TSR_OK;
}

bool tsri_json_more(tsri_json_cursor *document)
{
    /* Joining files leaves byte-order marks between values. */
    do
        skip_spaces(document);
    while (take(document, "\xef\xbb\xbf"));
    return document->at < document->end;
}

tsr_status tsri_json_next(tsri_json_cursor *document, tsri_json *value)
{
    bool more = tsri_json_more(document);
    scanner s = {.place = *document};
    if (scan(&s, value)) {
        *document = s.place;
        return TSR_OK;
    }
    if (!more)
        return tsri_json_fail(value, "there is no JSON value");
    tsr_status status = syntax_error(&s, value);
    int last_skipped = value->line;
    do {
        if (peek(document) > ' ')
            last_skipped = document->line;
        advance(document);
    } while (document->at < document->end && !at_new_record(document));
    if (last_skipped == value->line)
        return status;
    return tsri_fail(status, "%s (lines %d to %d are not read)", tsr_last_error(), value->line,
                     last_skipped);
}

tsr_status tsri_json_parse(const char *text, size_t bytes, const char *file, tsri_json *value)
{
    tsri_json_cursor document;
    TSRI_TRY(tsri_json_open(text, bytes, file, &document));
    TSRI_TRY(tsri_json_next(&document, value));
    if (tsri_json_more(&document))
        return tsri_fail(TSR_ERR_INVALID, "%s:%d: more text follows the one value expected", file,
                         document.line);
    return TSR_OK;
}

tsri_json_cursor tsri_json_enter(const tsri_json *container)
{
    if (container->kind != TSRI_JSON_ARRAY && container->kind != TSRI_JSON_OBJECT)
        return (tsri_json_cursor){.at = container->begin, .end = container->begin};
    return (tsri_json_cursor){container->begin + 1, container->end - 1, container->line,
                              container->file};
}

/* Steps over an array or object whose syntax has been checked, so its closing bracket will end any
 * search. A long list of numbers takes one call of strcspn(). */
static void skip_container(scanner *s)
{
    tsri_json_cursor *c = &s->place;
    int depth = 0;
    do {
        c->at += strcspn(c->at, "[]{}\"\r\n");
        depth += (*c->at == '[' || *c->at == '{') - (*c->at == ']' || *c->at == '}');
        if (*c->at == '"')
            scan_string(s);
        else
            advance(c);
    } while (depth > 0);
}

bool tsri_json_step(const tsri_json *container, tsri_json_cursor *cursor, tsri_json *item)
{
    skip_spaces(cursor);
    if (peek(cursor) == END_OF_TEXT)
        return false;
    if (take(cursor, ",") || take(cursor, ":"))
        skip_spaces(cursor);
    scanner s = {.place = *cursor};
    tsri_json_kind kind = kind_starting_with(peek(cursor));
    if (kind == TSRI_JSON_ARRAY || kind == TSRI_JSON_OBJECT)
        skip_container(&s);
    else
        scan_value(&s, 0);
    *item = (tsri_json){.kind = kind,
                        .line = cursor->line,
                        .begin = cursor->at,
                        .end = s.place.at,
                        .file = cursor->file};
    memcpy(item->path, container->path, sizeof item->path);
    *cursor = s.place;
    return true;
}

size_t tsri_json_length(const tsri_json *array)
{
    size_t length = 0;
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(array); tsri_json_step(array, &cursor, &item);)
        length++;
    return length;
}

void tsri_json_set_error(const tsri_json *value, const char *format, ...)
{
    char why[TSRI_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    tsr_fail(TSR_ERR_INVALID, "%s:%d: %s%s%s", value->file, value->line, value->path,
             *value->path ? ": " : "", why);
}
