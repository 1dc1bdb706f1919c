/* `tessera bench`: a sweep of sizes, with the flags and results of mscclpp-test. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/results.h"
#include "bench/rig.h"
#include "cli.h"
#include "common/timing.h"

enum {
    MOST_LAUNCHES = 1000,
    USUAL_BYTES = 32 << 20
};

typedef struct sweep_flags {
    rig_flags rig;
    size_t step_bytes;
    int32_t step_factor;
    int32_t iterations;
    int32_t warmups;
    int32_t check;
    int32_t average;
    int32_t launches;
    const char *kernel;
    const char *output;
    const char *tuning;
    bool baseline;
    bool in_place;
    bool native_reductions;
} sweep_flags;

static const flag flags[] = {
    {"-b, --minbytes", "BYTES", FLAG_BYTES, offsetof(sweep_flags, rig.min_bytes),
     "the first size of the longer buffer; 32M by default"},
    {"-e, --maxbytes", "BYTES", FLAG_BYTES, offsetof(sweep_flags, rig.max_bytes),
     "the last size; 32M by default"},
    {"-i, --stepbytes", "BYTES", FLAG_BYTES, offsetof(sweep_flags, step_bytes),
     "add this to each size for the next; 1M by default"},
    {"-f, --stepfactor", "N", FLAG_COUNT, offsetof(sweep_flags, step_factor),
     "multiply by this instead, if it is over 1"},
    {"-n, --iters", "N", FLAG_COUNT, offsetof(sweep_flags, iterations),
     "calls in a launch; 20 by default"},
    {"-G, --cudagraph", "N", FLAG_COUNT, offsetof(sweep_flags, launches),
     "launches, of which the median counts; 5 by default"},
    {"-w, --warmup_iters", "N", FLAG_WHOLE, offsetof(sweep_flags, warmups),
     "calls before the first launch; 10 by default"},
    {"-c, --check", "0|1", FLAG_WHOLE, offsetof(sweep_flags, check),
     "verify every element at each size; 1 by default"},
    {"-a, --average", "N", FLAG_WHOLE, offsetof(sweep_flags, average),
     "the time of rank 0 (0), the mean (1, default), least (2) or most (3)"},
    {"-k, --kernel_num", "K", FLAG_TEXT, offsetof(sweep_flags, kernel),
     "an algorithm's name or number; 0, the default, lets Tessera choose"},
    {"-o, --output_file", "FILE", FLAG_TEXT, offsetof(sweep_flags, output),
     "append a line of JSON for each size"},
    {"--baseline", NULL, FLAG_SWITCH, offsetof(sweep_flags, baseline),
     "time the plain MPI or NCCL call too, in alternate launches"},
    {"--in-place", NULL, FLAG_SWITCH, offsetof(sweep_flags, in_place), "use one buffer"},
    {"--native-reductions", NULL, FLAG_SWITCH, offsetof(sweep_flags, native_reductions),
     "let NCCL reduce f16 and bf16, and take averages, maxima and minima"},
    {"--tuning", "FILE", FLAG_TEXT, offsetof(sweep_flags, tuning), "load what `tune` saved"},
    {0},
};

static const char usage[] =
    "Usage: tessera bench COLLECTIVE [FLAGS]\n"
    "       tessera bench check --perf-file FILE --baseline-file FILE\n\n"
    "Times a collective at each size and verifies it, or compares two runs' results.\n"
    "The collectives are all_gather, reduce_scatter, all_reduce, all_to_all, broadcast, reduce,\n"
    "gather and scatter.\n"
    "For example: mpirun -n 2 tessera bench all_reduce --backend mpi -b 1K -e 64M -f 2\n";

typedef struct sweep {
    sweep_flags flags;
    rig model;
    /* Rank 0 alone touches these. */
    FILE *output;
    double wrong;
    double bus_sum;
    double log_speedup_sum;
    int rows;
} sweep;

typedef struct row {
    size_t asked_bytes;
    int kernel;
    double seconds[2]; /* Tessera's, and the baseline's. */
    double wrong;
} row;

static double bus_factor(const rig *r)
{
    const double size = r->ranks->size;
    return r->collective == TSR_BROADCAST || r->collective == TSR_REDUCE
               ? 1
               : (r->collective == TSR_ALL_REDUCE ? 2 : 1) * (size - 1) / size;
}

static int ranks_on_first_node(const team *ranks)
{
    const int *nodes = tsr_context_nodes(ranks->context);
    int count = 0;
    for (int rank = 0; rank < ranks->size; rank++)
        count += nodes[rank] == nodes[0];
    return count;
}

static void print_heading(const sweep *s, const rig *r)
{
    printf("# %s of %s, %s, %s buffers, %s\n#\n", tsr_collective_name(r->collective),
           tsr_dtype_name(r->dtype), r->in_place ? "in place" : "out of place", r->storage->buffers,
           tsr_group_topology(r->group, r->opts.memory));
    printf("#%11s %12s %11s %8s %8s %7s  %-10s%s\n", "size", "count", "time", "algbw", "busbw",
           "#wrong", "algorithm", s->flags.baseline ? "    baseline  speedup" : "");
    printf("#%11s %12s %11s %8s %8s%s\n", "(B)", "(elements)", "(us)", "(GB/s)", "(GB/s)",
           s->flags.baseline ? "                            (us)" : "");
}

static void print_row(const sweep *s, const rig *r, const result_row *figures, double wrong)
{
    char count[32] = "N/A";
    if (s->flags.check)
        snprintf(count, sizeof count, "%.0f", wrong);
    printf("%12zu %12lld %11.2f %8.2f %8.2f %7s  %-*s", r->bytes, (long long)r->count, figures->us,
           figures->bandwidth, figures->bus_bandwidth, count, s->flags.baseline ? 10 : 0,
           figures->algorithm);
    if (s->flags.baseline)
        printf(" %11.2f %8.2f", figures->baseline_us, figures->baseline_us / figures->us);
    putchar('\n');
    fflush(stdout);
}

static tsr_status report_row(sweep *s, const rig *r, const row *result)
{
    const double bandwidth = (double)r->bytes / result->seconds[0] * 1e-9;
    const result_row figures = {.collective = r->collective,
                                .kernel = result->kernel,
                                .ranks = r->ranks->size,
                                .ranks_per_node = ranks_on_first_node(r->ranks),
                                .size = result->asked_bytes,
                                .algorithm = tsr_group_last_algorithm(r->group),
                                .us = result->seconds[0] * 1e6,
                                .baseline_us = result->seconds[1] * 1e6,
                                .bandwidth = bandwidth,
                                .bus_bandwidth = bandwidth * bus_factor(r)};
    print_row(s, r, &figures, result->wrong);
    s->rows++;
    s->wrong += result->wrong;
    s->bus_sum += figures.bus_bandwidth;
    if (s->flags.baseline)
        s->log_speedup_sum += log(figures.baseline_us / figures.us);
    return s->output && !result->wrong ? results_append(s->output, s->flags.output, &figures)
                                       : TSR_OK;
}

static void print_footer(const sweep *s)
{
    if (s->flags.check)
        printf("# Out of bounds values : %.0f %s\n", s->wrong, s->wrong ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %.4g\n", s->bus_sum / s->rows);
    if (s->flags.baseline)
        printf("# Geometric mean speedup : %.2f\n", exp(s->log_speedup_sum / s->rows));
}

/* Verifies before and after, since a shape's first call takes another path than those timed. */
static tsr_status measure(const sweep *s, const rig *r, row *result)
{
    const rig_call calls[] = {rig_call_tessera, r->baseline ? r->baseline->call : NULL};
    const int contenders = s->flags.baseline ? 2 : 1;
    double seconds[2][MOST_LAUNCHES] = {0};
    tsr_status status = s->flags.check ? rig_verify(r, &result->wrong) : TSR_OK;
    for (int launch = -1; launch < s->flags.launches; launch++)
        for (int i = 0; status == TSR_OK && i < contenders; i++)
            status = rig_time(r, calls[i], launch < 0 ? s->flags.warmups : s->flags.iterations,
                              &seconds[i][launch < 0 ? 0 : launch]);
    status = team_agree(r->ranks, status);
    for (int i = 0; i < contenders; i++)
        result->seconds[i] = timing_median(seconds[i], (size_t)s->flags.launches);
    team_summarise(r->ranks, (team_summary)s->flags.average, result->seconds, (size_t)contenders);
    if (status == TSR_OK && s->flags.check && !result->wrong)
        status = rig_verify(r, &result->wrong);
    return status;
}

/* Algorithms are numbered from 1. */
static tsr_status find_kernel(rig *r, const char *text, int *number)
{
    char *end;
    const long asked = strtol(text, &end, 10);
    const bool numeric = end > text && !*end;
    *number = 0;
    if (numeric && asked == 0)
        return TSR_OK;
    tsr_fail(TSR_ERR_INVALID, "-k %.64s: %s has 0 (automatic)", text,
             tsr_collective_name(r->collective));
    for (const tsr_algorithm *a;
         (a = tsr_context_algorithm(r->ranks->context, r->collective, (*number)++));) {
        r->opts.algorithm = a->name;
        if (numeric ? asked == *number : !strcmp(text, a->name))
            return TSR_OK;
        tsr_fail(TSR_ERR_INVALID, "%s, %d (%s)", tsr_last_error(), *number, a->name);
    }
    return TSR_ERR_INVALID;
}

static tsr_status run_sweep(sweep *s, rig *r)
{
    const sweep_flags *f = &s->flags;
    const bool leads = r->ranks->rank == 0;
    row result = {.asked_bytes = f->rig.min_bytes};
    tsr_status status = find_kernel(r, f->kernel, &result.kernel);
    if (status == TSR_OK && f->tuning)
        status = tsr_context_load_tuning(r->ranks->context, f->tuning);
    if (status == TSR_OK && leads && f->output)
        status = results_open(f->output, &s->output);
    status = team_agree(r->ranks, status);
    if (status == TSR_OK && leads)
        print_heading(s, r);
    while (status == TSR_OK) {
        rig_resize(r, result.asked_bytes);
        status = measure(s, r, &result);
        if (status == TSR_OK)
            status = team_agree(r->ranks, leads ? report_row(s, r, &result) : TSR_OK);
        const size_t room = f->rig.max_bytes - result.asked_bytes;
        const size_t times = (size_t)f->step_factor - 1;
        if (times ? result.asked_bytes > room / times : f->step_bytes > room)
            break;
        result.asked_bytes += times ? result.asked_bytes * times : f->step_bytes;
    }
    if (status == TSR_OK && leads)
        print_footer(s);
    return status;
}

static tsr_status run_rank(team *ranks, void *user)
{
    sweep *s = user;
    rig r = s->model;
    tsr_status status = rig_open(&r, &s->flags.rig, ranks);
    if (status == TSR_OK)
        status = run_sweep(s, &r);
    rig_close(&r);
    return status;
}

static tsr_status read_flags(sweep *s, const char *collective)
{
    sweep_flags *f = &s->flags;
    if (!collective)
        return tsr_fail(TSR_ERR_INVALID, "name a collective, such as all_reduce");
    if (f->average > TEAM_MOST)
        return tsr_fail(TSR_ERR_INVALID, "-a is 0, 1, 2 or 3, not %d", f->average);
    if (f->launches > MOST_LAUNCHES)
        return tsr_fail(TSR_ERR_INVALID, "-G is at most %d, not %d", MOST_LAUNCHES, f->launches);
    s->model.in_place = f->in_place;
    if (tsr_collective_from_text(collective, &s->model.collective) != TSR_OK ||
        rig_read_flags(&f->rig, USUAL_BYTES, USUAL_BYTES, &s->model) != TSR_OK)
        return TSR_ERR_INVALID;
    s->model.opts.native_reductions = f->native_reductions;
    return f->baseline ? rig_find_baseline(&s->model, f->rig.setup.backend) : TSR_OK;
}

int cli_bench(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "check")) {
        argv[1] = (char *)"bench check";
        return cli_bench_check(argc - 1, argv + 1);
    }
    sweep s = {.flags = {.step_bytes = 1 << 20,
                         .step_factor = 1,
                         .iterations = 20,
                         .warmups = 10,
                         .check = 1,
                         .average = TEAM_MEAN,
                         .launches = 5,
                         .kernel = "0"}};
    const flag_group groups[] = {{"The sweep", flags, &s.flags},
                                 {"The calls and their ranks", rig_flag_table, &s.flags.rig},
                                 {"Running", setup_flags, &s.flags.rig.setup},
                                 {0}};
    const char *collective = NULL;
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &collective, &exit_status))
        return exit_status;
    if (read_flags(&s, collective) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = rig_launch(argv[0], &s.flags.rig, run_rank, &s);
    if (s.output)
        fclose(s.output);
    return s.wrong ? CLI_EXIT_FAILED : exit_status;
}
