/* `tessera bench`: a sweep of sizes, with the flags and results of mscclpp-test. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/rig.h"
#include "cli.h"
#include "common/print.h"

enum {
    MOST_LAUNCHES = 1000
};

typedef struct sweep_flags {
    size_t min_bytes;
    size_t max_bytes;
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
} sweep_flags;

static const flag flags[] = {
    {"-b, --minbytes", "BYTES", FLAG_BYTES, offsetof(sweep_flags, min_bytes),
     "the first size of the longer buffer; 32M by default"},
    {"-e, --maxbytes", "BYTES", FLAG_BYTES, offsetof(sweep_flags, max_bytes),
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
    {"--tuning", "FILE", FLAG_TEXT, offsetof(sweep_flags, tuning), "load what `tune` saved"},
    {0},
};

static const char usage[] =
    "Usage: tessera bench all_gather|reduce_scatter|all_reduce|all_to_all|broadcast [FLAGS]\n"
    "       tessera bench check --perf-file FILE --baseline-file FILE\n\n"
    "Times a collective at each size and verifies it, or compares two runs' results.\n"
    "For example: mpirun -n 2 tessera bench all_reduce --backend mpi -b 1K -e 64M -f 2\n";

typedef struct sweep {
    sweep_flags flags;
    rig_flags rig_flags;
    rig model;
    /* Rank 0 alone touches these. */
    FILE *output;
    double wrong;
    double bus_sum;
    double log_speedup_sum;
    int rows;
    bool failed;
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
    return r->collective == TSR_BROADCAST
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

/* Under the names that MSCCL++'s own results have. */
static void save_row(const sweep *s, const rig *r, const row *result, double bandwidth)
{
    static const char *const names[] = {"allgather", "reducescatter", "allreduce", "alltoall",
                                        "broadcast"};
    fprintf(s->output,
            "{\"name\":\"%s\",\"kernel\":%d,\"ranks\":%d,\"ranksPerNode\":%d,\"size\":%zu,"
            "\"time\":%.6g,\"algBw\":%.6g,\"busBw\":%.6g,\"algorithm\":\"%s\"",
            names[r->collective], result->kernel, r->ranks->size, ranks_on_first_node(r->ranks),
            result->asked_bytes, result->seconds[0] * 1e6, bandwidth, bandwidth * bus_factor(r),
            tsr_group_last_algorithm(r->group));
    if (s->flags.baseline)
        fprintf(s->output, ",\"baselineTime\":%.6g", result->seconds[1] * 1e6);
    fputs("}\n", s->output);
}

static tsr_status report_row(sweep *s, const rig *r, const row *result)
{
    const double bandwidth = (double)r->bytes / result->seconds[0] * 1e-9;
    char wrong[32] = "N/A";
    if (s->flags.check)
        snprintf(wrong, sizeof wrong, "%.0f", result->wrong);
    printf("%12zu %12lld %11.2f %8.2f %8.2f %7s  %-*s", r->bytes, (long long)r->count,
           result->seconds[0] * 1e6, bandwidth, bandwidth * bus_factor(r), wrong,
           s->flags.baseline ? 10 : 0, tsr_group_last_algorithm(r->group));
    if (s->flags.baseline) {
        printf(" %11.2f %8.2f", result->seconds[1] * 1e6, result->seconds[1] / result->seconds[0]);
        s->log_speedup_sum += log(result->seconds[1] / result->seconds[0]);
    }
    putchar('\n');
    fflush(stdout);
    s->rows++;
    s->wrong += result->wrong;
    s->bus_sum += bandwidth * bus_factor(r);
    if (s->output && !result->wrong)
        save_row(s, r, result, bandwidth);
    if (s->output && fflush(s->output) != 0)
        return tsr_fail(TSR_ERR_SYSTEM, "cannot write %s: %s", s->flags.output, strerror(errno));
    return TSR_OK;
}

static void print_footer(const sweep *s)
{
    if (s->flags.check)
        printf("# Out of bounds values : %.0f %s\n", s->wrong, s->wrong ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %.4g\n", s->bus_sum / s->rows);
    if (s->flags.baseline)
        printf("# Geometric mean speedup : %.2f\n", exp(s->log_speedup_sum / s->rows));
}

static tsr_status measure(const sweep *s, const rig *r, row *result)
{
    const rig_call calls[] = {rig_call_tessera, r->baseline ? r->baseline->call : NULL};
    const int contenders = s->flags.baseline ? 2 : 1;
    double seconds[2][MOST_LAUNCHES] = {0};
    tsr_status status = s->flags.check ? rig_verify(r, rig_call_tessera, &result->wrong) : TSR_OK;
    for (int launch = -1; launch < s->flags.launches; launch++)
        for (int i = 0; status == TSR_OK && i < contenders; i++)
            status = rig_time(r, calls[i], launch < 0 ? s->flags.warmups : s->flags.iterations,
                              &seconds[i][launch < 0 ? 0 : launch]);
    status = team_agree(r->ranks, status);
    for (int i = 0; status == TSR_OK && i < contenders; i++)
        result->seconds[i] = rig_summarise(r->ranks, (rig_summary)s->flags.average,
                                           rig_median(seconds[i], s->flags.launches));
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

static tsr_status open_output(sweep *s)
{
    s->output = fopen(s->flags.output, "a");
    return s->output
               ? TSR_OK
               : tsr_fail(TSR_ERR_SYSTEM, "cannot open %s: %s", s->flags.output, strerror(errno));
}

static tsr_status run_sweep(sweep *s, rig *r)
{
    const sweep_flags *f = &s->flags;
    const bool leads = r->ranks->rank == 0;
    row result = {.asked_bytes = f->min_bytes};
    tsr_status status = find_kernel(r, f->kernel, &result.kernel);
    if (status == TSR_OK && f->tuning)
        status = tsr_context_load_tuning(r->ranks->context, f->tuning);
    if (status == TSR_OK && leads && f->output)
        status = open_output(s);
    status = team_agree(r->ranks, status);
    if (status == TSR_OK && leads)
        print_heading(s, r);
    while (status == TSR_OK) {
        rig_resize(r, result.asked_bytes);
        status = measure(s, r, &result);
        if (status == TSR_OK)
            status = team_agree(r->ranks, leads ? report_row(s, r, &result) : TSR_OK);
        const size_t room = f->max_bytes - result.asked_bytes;
        const size_t times = (size_t)f->step_factor - 1;
        if (times ? result.asked_bytes > room / times : f->step_bytes > room)
            break;
        result.asked_bytes += times ? result.asked_bytes * times : f->step_bytes;
    }
    if (status == TSR_OK && leads)
        print_footer(s);
    return status;
}

/* A failure that all ranks know of is rank 0's to report, and lets them end in order. */
static tsr_status run_rank(team *ranks, void *user)
{
    sweep *s = user;
    rig r = s->model;
    tsr_status status = rig_open(&r, &s->rig_flags, ranks, s->flags.max_bytes);
    if (status == TSR_OK)
        status = run_sweep(s, &r);
    if (status != TSR_OK && ranks->rank == 0 && ranks->failure == TSR_OK)
        s->failed = print_failure("bench") != CLI_EXIT_OK;
    rig_close(&r);
    return team_status(ranks);
}

static tsr_status read_flags(sweep *s, const char *collective, team *world)
{
    sweep_flags *f = &s->flags;
    const size_t usual = (size_t)32 << 20;
    if (!f->min_bytes)
        f->min_bytes = f->max_bytes && f->max_bytes < usual ? f->max_bytes : usual;
    if (!f->max_bytes)
        f->max_bytes = f->min_bytes > usual ? f->min_bytes : usual;
    if (!collective)
        return tsr_fail(TSR_ERR_INVALID, "name a collective, such as all_reduce");
    if (f->min_bytes > f->max_bytes)
        return tsr_fail(TSR_ERR_INVALID, "-b %zu is more than -e %zu", f->min_bytes, f->max_bytes);
    if (f->average > RIG_MOST)
        return tsr_fail(TSR_ERR_INVALID, "-a is 0, 1, 2 or 3, not %d", f->average);
    if (f->launches > MOST_LAUNCHES)
        return tsr_fail(TSR_ERR_INVALID, "-G is at most %d, not %d", MOST_LAUNCHES, f->launches);
    s->model.in_place = f->in_place;
    if (tsr_collective_from_text(collective, &s->model.collective) != TSR_OK ||
        rig_read_flags(&s->rig_flags, &s->model, world) != TSR_OK)
        return TSR_ERR_INVALID;
    return f->baseline ? rig_find_baseline(&s->model, s->rig_flags.backend) : TSR_OK;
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
                         .average = RIG_MEAN,
                         .launches = 5,
                         .kernel = "0"}};
    const flag_group groups[] = {
        {"The sweep", flags, &s.flags}, {"Running", rig_flag_table, &s.rig_flags}, {0}};
    const char *collective = NULL;
    int exit_status;
    team world;
    if (!flags_parse(argc, argv, usage, groups, &collective, &exit_status))
        return exit_status;
    if (read_flags(&s, collective, &world) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = rig_launch(argv[0], &s.rig_flags, &world, run_rank, &s);
    if (s.output)
        fclose(s.output);
    return s.failed || s.wrong ? CLI_EXIT_FAILED : exit_status;
}
