#include "bench/results.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/files.h"
#include "common/json_line.h"

enum {
    RESULTS_VERSION = 1,
    NAME_BYTES = 64
};

/* MSCCL++'s spelling, so that "all_reduce" and "AllReduce" are one name. */
static void plain_name(const char *name, char out[NAME_BYTES])
{
    size_t length = 0;
    for (; *name && length + 1 < NAME_BYTES; name++)
        if (isalnum((unsigned char)*name))
            out[length++] = (char)tolower((unsigned char)*name);
    out[length] = 0;
}

/* An editor may have saved the file without its last newline. */
static bool lacks_last_newline(const char *path)
{
    struct stat info;
    FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "r") : NULL;
    if (!file)
        return false;
    const bool lacks = fseek(file, -1, SEEK_END) == 0 && getc(file) != '\n';
    fclose(file);
    return lacks;
}

tsr_status results_open(const char *path, FILE **out)
{
    *out = fopen(path, "a");
    if (!*out)
        return tsri_file_fail("write", path);
    if (lacks_last_newline(path))
        fputc('\n', *out);
    return TSR_OK;
}

tsr_status results_append(FILE *file, const char *path, const result_row *row)
{
    char name[NAME_BYTES];
    plain_name(tsr_collective_name(row->collective), name);
    json_t *object = json_pack(
        "{ss si si si si sI so so so ss}", "name", name, "version", RESULTS_VERSION, "kernel",
        row->kernel, "ranks", row->ranks, "ranksPerNode", row->ranks_per_node, "size",
        (json_int_t)row->size, "time", number_json(row->us), "algBw", number_json(row->bandwidth),
        "busBw", number_json(row->bus_bandwidth), "algorithm", row->algorithm);
    const bool complete =
        row->baseline_us <= 0 ||
        json_object_set_new(object, "baselineTime", number_json(row->baseline_us)) == 0;
    char *text = complete ? json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(6)) : NULL;
    json_decref(object);
    if (!text)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for a row of %s", path);
    fprintf(file, "%s\n", text);
    free(text);
    return fflush(file) == 0 ? TSR_OK : tsri_file_fail("write", path);
}

json_t *results_member(json_t *row, const char *key)
{
    const char *name;
    json_t *value;
    json_object_foreach(row, name, value)
    {
        if (!strcasecmp(name, key))
            return json_is_null(value) ? NULL : value;
    }
    return NULL;
}

static tsr_status read_whole(json_t *row, const char *key, double *out)
{
    const json_t *number = results_member(row, key);
    *out = json_number_value(number);
    if (!json_is_number(number) || *out != floor(*out) || fabs(*out) > 1e18)
        return tsr_fail(TSR_ERR_INVALID, "a row needs a whole number \"%s\"", key);
    return TSR_OK;
}

static tsr_status add_row(json_t *rows, json_t *row)
{
    static const char *const numbers[] = {"kernel", "ranks", "ranksPerNode", "size"};
    double value = RESULTS_VERSION;
    if (results_member(row, "version") && read_whole(row, "version", &value) != TSR_OK)
        return TSR_ERR_INVALID;
    if (value != RESULTS_VERSION)
        return tsr_fail(TSR_ERR_INVALID, "version: this program reads version %d, not %.0f",
                        RESULTS_VERSION, value);

    const char *name = json_string_value(results_member(row, "name"));
    if (!name)
        return tsr_fail(TSR_ERR_INVALID, "a row needs a string \"name\"");
    char key[NAME_BYTES + 192];
    plain_name(name, key);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (read_whole(row, numbers[i], &value) != TSR_OK)
            return TSR_ERR_INVALID;
        snprintf(key + strlen(key), sizeof key - strlen(key), " %s=%.0f", numbers[i], value);
    }
    if (!(json_number_value(results_member(row, "time")) > 0))
        return tsr_fail(TSR_ERR_INVALID, "a row needs a positive number \"time\"");
    return json_object_set(rows, key, row) ? tsr_fail(TSR_ERR_NOMEM, "no memory for a row")
                                           : TSR_OK;
}

/* Reads one row, or an array of them, and steps over it. */
static tsr_status add_value(json_t *rows, const char **at, const char *end)
{
    json_error_t error;
    json_t *value = json_loadb(*at, (size_t)(end - *at),
                               JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    tsr_status status = TSR_OK;
    if (!value)
        status = tsr_fail(TSR_ERR_INVALID, "%s", error.text);
    else if (!json_is_array(value))
        status = add_row(rows, value);
    for (size_t i = 0; status == TSR_OK && i < json_array_size(value); i++)
        status = add_row(rows, json_array_get(value, i));
    json_decref(value);
    if (status == TSR_OK || !value)
        *at += error.position;
    return status;
}

static tsr_status add_text(json_t *rows, const char *label, const char *text, const char *end)
{
    for (const char *at = text; at < end;) {
        /* Files that were joined have marks in the middle. */
        const size_t skipped = isspace((unsigned char)*at) ? 1 : file_mark_bytes(at, end - at);
        at += skipped;
        const tsr_status status = skipped ? TSR_OK : add_value(rows, &at, end);
        if (status == TSR_OK)
            continue;
        int line = 1;
        for (; text < at; text++)
            line += *text == '\n' && text + 1 < end;
        return tsr_fail(status, "%s:%d: %s", label, line, tsr_last_error());
    }
    return TSR_OK;
}

tsr_status results_read(const char *path, json_t *rows)
{
    char *text;
    size_t bytes;
    tsr_status status = file_read(path, &text, &bytes);
    if (status == TSR_OK)
        status = add_text(rows, file_label(path), text, text + bytes);
    free(text);
    return status;
}
