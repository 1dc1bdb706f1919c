/* Times S0 to S1 in place, with 8 MiB of scratch, beside the ordinary move, on two threads.
 *
 *     bench_in_place [ROWS]
 *
 * The tensor is i32 with 16,384 columns, so the default of 8,192 rows is 512 MiB. Peak memory is
 * read before the ordinary move has its second buffer. The two then take turns, and each time is
 * the median of runs between barriers. Every run is verified. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include <tessera/tessera.h>

enum {
    RANKS = 2,
    COLUMNS = 16384,
    RUNS = 9,
    MOST_ROWS = 65536
};

typedef struct problem {
    const tsr_plan *plan;
    size_t rows;
} problem;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Each element holds its global index. */
static tsr_status timed_run(tsr_context *context, tsr_executor *executor, size_t count,
                            int32_t *source, int32_t *target, double *seconds)
{
    const size_t rank = (size_t)tsr_context_rank(context);
    const size_t width = COLUMNS / RANKS;
    for (size_t i = 0; i < count; i++)
        source[i] = (int32_t)(rank * count + i);
    tsr_status status = tsr_context_barrier(context);
    const double start = now();
    if (status == TSR_OK)
        status = tsr_executor_run(executor, &(tsr_buffers){source, target}, NULL);
    if (status == TSR_OK)
        status = tsr_context_barrier(context);
    *seconds = now() - start;
    for (size_t i = 0; i < count && status == TSR_OK; i++)
        if (target[i] != (int32_t)(i / width * COLUMNS + rank * width + i % width))
            status = tsr_fail(TSR_ERR_MISMATCH, "element %zu is wrong on rank %zu", i, rank);
    return status;
}

static tsr_status compare(tsr_context *context, tsr_executor *const executors[2], size_t count,
                          int32_t *const buffers[2])
{
    double times[2][RUNS];
    struct rusage usage;
    tsr_status status = timed_run(context, executors[0], count, buffers[0], buffers[0], times[0]);
    getrusage(RUSAGE_SELF, &usage);
    for (int run = 0; run < RUNS; run++)
        for (int way = 0; way < 2 && status == TSR_OK; way++)
            status = timed_run(context, executors[way], count, buffers[0], buffers[way],
                               &times[way][run]);
    if (status != TSR_OK || tsr_context_rank(context) != 0)
        return status;
    for (int way = 0; way < 2; way++)
        qsort(times[way], RUNS, sizeof(double), by_value);
    printf("verified: in place %.1f ms, ordinary %.1f ms, ratio %.2f; scratch %zu KiB a rank, "
           "peak %ld MiB in all\n",
           1e3 * times[0][RUNS / 2], 1e3 * times[1][RUNS / 2],
           times[0][RUNS / 2] / times[1][RUNS / 2], tsr_executor_scratch_bytes(executors[0]) >> 10,
           usage.ru_maxrss >> 10);
    return TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    const problem *p = user;
    const size_t count = p->rows / RANKS * COLUMNS;
    tsr_executor *executors[2] = {0};
    int32_t *buffers[2] = {0};
    tsr_status status = TSR_OK;
    for (int way = 0; way < 2 && status == TSR_OK; way++) {
        tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
        opts.in_place = way == 0;
        status = tsr_executor_create(context, p->plan, &opts, &executors[way]);
        if (status == TSR_OK)
            status = tsr_buffer_alloc(context, TSR_MEMORY_HOST, count * sizeof(int32_t),
                                      (void **)&buffers[way]);
    }
    if (status == TSR_OK)
        status = compare(context, executors, count, buffers);
    for (int way = 0; way < 2; way++)
        tsr_executor_destroy(executors[way]);
    return status;
}

int main(int argc, char **argv)
{
    char *end = NULL;
    const long rows = argc > 1 ? strtol(argv[1], &end, 10) : 8192;
    if (argc > 2 || (end && *end) || rows < RANKS || rows > MOST_ROWS || rows % RANKS) {
        fprintf(stderr, "bench_in_place: takes an even number of rows, up to %d\n", MOST_ROWS);
        return 2;
    }
    const int64_t shape[] = {rows, COLUMNS};
    const tsr_placement by_rows = tsr_shard(0);
    const tsr_placement by_columns = tsr_shard(1);
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.scratch_limit = 8 << 20;
    tsr_mesh *mesh = NULL;
    tsr_layout *from = NULL;
    tsr_layout *to = NULL;
    tsr_plan *plan = NULL;
    const int failed =
        tsr_mesh_create(1, (int[]){RANKS}, NULL, NULL, &mesh) ||
        tsr_layout_create(mesh, 2, shape, 1, &by_rows, NULL, &from) ||
        tsr_layout_create(mesh, 2, shape, 1, &by_columns, NULL, &to) ||
        tsr_plan_create(1, &(tsr_move){.from = from, .to = to, .dtype = TSR_I32}, &opts, &plan) ||
        tsr_launch_threads(RANKS, NULL, rank_main, &(problem){plan, (size_t)rows});
    if (failed)
        fprintf(stderr, "bench_in_place: %s\n", tsr_last_error());
    tsr_plan_destroy(plan);
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
    tsr_mesh_destroy(mesh);
    return failed;
}
