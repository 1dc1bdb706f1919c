/* `tessera bench check`: compares results with a baseline, by MSCCL++'s keys and thresholds. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"
#include "common/flags.h"
#include "common/print.h"

typedef struct check_flags {
    const char *perf_file;
    const char *baseline_file;
    double time_threshold;
    double bandwidth_threshold;
} check_flags;

static const flag flags[] = {
    {"--perf-file", "FILE", FLAG_TEXT, offsetof(check_flags, perf_file), "results of `bench -o`"},
    {"--baseline-file", "FILE", FLAG_TEXT, offsetof(check_flags, baseline_file),
     "earlier results to hold them to"},
    {"--time-threshold", "X", FLAG_FRACTION, offsetof(check_flags, time_threshold),
     "the slowdown allowed where the target is latency; 0.15 by default"},
    {"--bandwidth-threshold", "X", FLAG_FRACTION, offsetof(check_flags, bandwidth_threshold),
     "the slowdown allowed elsewhere; 0.05 by default"},
    {0},
};

static const char usage[] =
    "Usage: tessera bench check --perf-file FILE --baseline-file FILE [FLAGS]\n\n"
    "Matches rows by name, kernel, ranks, ranksPerNode and size, and compares their times.\n"
    "Fails if a row is slower than its threshold allows, or if no row matches.\n";

/* NULL if it is absent or the row is not an object. */
static json_t *member(json_t *row, const char *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach(row, key, value)
    {
        if (!strcasecmp(key, wanted))
            return value;
    }
    return NULL;
}

/* "all_reduce" and "AllReduce" are one name. */
static void add_name(const char *name, char *key, size_t size)
{
    size_t length = 0;
    for (; *name && length + 1 < size; name++)
        if (isalnum((unsigned char)*name))
            key[length++] = (char)tolower((unsigned char)*name);
    key[length] = 0;
}

/* Files the row under its key, in place of any earlier one. */
static tsr_status add_row(json_t *rows, json_t *row)
{
    static const char *const numbers[] = {"kernel", "ranks", "ranksPerNode", "size"};
    char key[256];
    if (!json_is_string(member(row, "name")))
        return tsr_fail(TSR_ERR_INVALID, "a row needs a string \"name\"");
    add_name(json_string_value(member(row, "name")), key, 64);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        const json_t *number = member(row, numbers[i]);
        const double value = json_number_value(number);
        if (!json_is_number(number) || value != floor(value) || fabs(value) > 1e18)
            return tsr_fail(TSR_ERR_INVALID, "a row needs a whole number \"%s\"", numbers[i]);
        snprintf(key + strlen(key), sizeof key - strlen(key), " %s=%.0f", numbers[i], value);
    }
    if (!(json_number_value(member(row, "time")) > 0))
        return tsr_fail(TSR_ERR_INVALID, "a row needs a positive \"time\"");
    return json_object_set(rows, key, row) ? tsr_fail(TSR_ERR_NOMEM, "no memory for a row")
                                           : TSR_OK;
}

typedef struct source {
    FILE *file;
    int line;
} source;

/* One byte at a time, so that the parser takes nothing of the next row. */
static size_t read_byte(void *buffer, size_t size, void *data)
{
    source *in = data;
    const int c = getc(in->file);
    (void)size;
    in->line += c == '\n';
    *(char *)buffer = (char)c;
    return c != EOF;
}

/* Skips blanks and byte-order marks. False at the end of the file. */
static bool find_row(source *in)
{
    int c;
    while ((c = getc(in->file)) != EOF && (isspace(c) || c == 0xef || c == 0xbb || c == 0xbf))
        in->line += c == '\n';
    return c != EOF && ungetc(c, in->file) != EOF;
}

static tsr_status read_rows(const char *path, json_t *rows)
{
    source in = {fopen(path, "r"), 1};
    if (!in.file)
        return tsr_fail(TSR_ERR_INVALID, "cannot open %s: %s", path, strerror(errno));
    tsr_status status = TSR_OK;
    while (status == TSR_OK && find_row(&in)) {
        const int line = in.line;
        json_error_t error;
        json_t *value = json_load_callback(read_byte, &in,
                                           JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
        if (!value)
            status = tsr_fail(TSR_ERR_INVALID, "%s", error.text);
        else if (!json_is_array(value))
            status = add_row(rows, value);
        for (size_t i = 0; status == TSR_OK && i < json_array_size(value); i++)
            status = add_row(rows, json_array_get(value, i));
        json_decref(value);
        if (status != TSR_OK)
            tsr_fail(status, "%s:%d: %s", path, line, tsr_last_error());
    }
    if (status == TSR_OK && ferror(in.file))
        status = tsr_fail(TSR_ERR_INVALID, "cannot read %s: %s", path, strerror(errno));
    fclose(in.file);
    return status;
}

static int compare(const check_flags *f, json_t *results, json_t *baselines)
{
    size_t matched = 0;
    size_t slower = 0;
    const char *key;
    json_t *result;
    json_object_foreach(results, key, result)
    {
        json_t *baseline = json_object_get(baselines, key);
        if (!baseline)
            continue;
        const char *target = json_string_value(member(baseline, "target"));
        const double allowed =
            target && !strcasecmp(target, "latency") ? f->time_threshold : f->bandwidth_threshold;
        const double time = json_number_value(member(result, "time"));
        const double before = json_number_value(member(baseline, "time"));
        matched++;
        if (time <= before * (1 + allowed))
            continue;
        slower++;
        printf("%s: %.2f us is %.1f%% slower than %.2f us; %g%% is allowed\n", key, time,
               100 * (time / before - 1), before, 100 * allowed);
    }
    printf("%s: %zu of %zu row(s) match the baseline's keys, and %zu of those are too slow\n",
           matched && !slower ? "PASS" : "FAIL", matched, json_object_size(results), slower);
    return matched && !slower ? CLI_EXIT_OK : CLI_EXIT_FAILED;
}

int cli_bench_check(int argc, char **argv)
{
    check_flags f = {.time_threshold = 0.15, .bandwidth_threshold = 0.05};
    const flag_group groups[] = {{"Flags", flags, &f}, {0}};
    const char *operand = NULL;
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &operand, &exit_status))
        return exit_status;
    if (operand || !f.perf_file || !f.baseline_file) {
        tsr_fail(TSR_ERR_INVALID, "give the two files as --perf-file and --baseline-file");
        return flags_misuse(argv[0]);
    }
    json_t *results = json_object();
    json_t *baselines = json_object();
    if (read_rows(f.perf_file, results) == TSR_OK &&
        read_rows(f.baseline_file, baselines) == TSR_OK)
        exit_status = compare(&f, results, baselines);
    else
        exit_status = print_failure(argv[0]);
    json_decref(results);
    json_decref(baselines);
    return exit_status;
}
