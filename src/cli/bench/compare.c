/* `tessera bench check`: compares results with a baseline, by MSCCL++'s keys and thresholds. */
#include <stdio.h>
#include <strings.h>

#include "bench/results.h"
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
        const char *target = json_string_value(results_member(baseline, "target"));
        const double allowed =
            target && !strcasecmp(target, "latency") ? f->time_threshold : f->bandwidth_threshold;
        const double time = json_number_value(results_member(result, "time"));
        const double before = json_number_value(results_member(baseline, "time"));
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
    tsr_status status = results_read(f.perf_file, results);
    if (status == TSR_OK)
        status = results_read(f.baseline_file, baselines);
    exit_status =
        status == TSR_OK ? compare(&f, results, baselines) : print_failure(argv[0], status);
    json_decref(results);
    json_decref(baselines);
    return exit_status;
}
