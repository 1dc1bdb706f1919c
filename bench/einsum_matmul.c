/* A square f32 matmul on two ranks, through Partial, beside the same product on one.
 * Usage: bench_einsum_matmul [SIZE] */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/clock.h"
#include "base/status.h"

enum {
    RANKS = 2,
    ROUNDS = 5
};

enum {
    ALONE,   /* One rank does the whole product while the other sleeps. */
    HALVES,  /* Both do their halves at once. */
    SHARDED, /* The halves, and then the reduction. */
    TIMINGS
};

typedef struct problem {
    int n;
    float *a;
    float *b;
    float *product;
    const tsr_strategy *strategy;
    const tsr_plan *reduction;
    double seconds[TIMINGS][ROUNDS];
} problem;

typedef struct rank_state {
    tsr_dtensor *inputs[2];
    void *terms;
    void *result;
    tsr_executor *executor;
} rank_state;

static void multiply(int n, int k, const float *a, const float *b, float *c)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, k, 1, a, k, b, n, 0, c, n);
}

static double seconds_since(int64_t start)
{
    return (double)(tsri_now_ns() - start) * 1e-9;
}

static tsr_status time_round(tsr_context *context, problem *p, const rank_state *s, int round)
{
    const bool leads = tsr_context_rank(context) == 0;
    int64_t start = tsri_now_ns();
    if (leads) {
        multiply(p->n, p->n, p->a, p->b, p->product);
        p->seconds[ALONE][round] = seconds_since(start);
    }
    TSRI_TRY(tsr_context_barrier(context));
    start = tsri_now_ns();
    multiply(p->n, p->n / RANKS, tsr_dtensor_local(s->inputs[0]), tsr_dtensor_local(s->inputs[1]),
             s->terms);
    TSRI_TRY(tsr_context_barrier(context));
    if (leads)
        p->seconds[HALVES][round] = seconds_since(start);
    TSRI_TRY(tsr_executor_run(s->executor, &(tsr_buffers){s->terms, s->result}, NULL));
    TSRI_TRY(tsr_context_barrier(context));
    if (leads)
        p->seconds[SHARDED][round] = seconds_since(start);
    return TSR_OK;
}

static tsr_status measure(tsr_context *context, problem *p, rank_state *s)
{
    const size_t count = (size_t)p->n * p->n;
    const size_t bytes = count * sizeof(float);
    TSRI_TRY(tsr_dtensor_from_full(context, p->strategy->inputs[0], TSR_F32, p->a, &s->inputs[0]));
    TSRI_TRY(tsr_dtensor_from_full(context, p->strategy->inputs[1], TSR_F32, p->b, &s->inputs[1]));
    TSRI_TRY(tsr_buffer_alloc(context, TSR_MEMORY_HOST, bytes, &s->terms));
    TSRI_TRY(tsr_buffer_alloc(context, TSR_MEMORY_HOST, bytes / RANKS, &s->result));
    TSRI_TRY(tsr_executor_create(context, p->reduction, NULL, &s->executor));
    for (int round = 0; round < ROUNDS; round++)
        TSRI_TRY(time_round(context, p, s, round));
    const float *rows = p->product + (size_t)tsr_context_rank(context) * count / RANKS;
    for (size_t i = 0; i < count / RANKS; i++)
        if (((const float *)s->result)[i] != rows[i])
            return tsr_fail(TSR_ERR_MISMATCH, "the two products differ");
    return TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    rank_state s = {0};
    const tsr_status status = measure(context, user, &s);
    tsr_executor_destroy(s.executor);
    tsr_dtensor_destroy(s.inputs[0]);
    tsr_dtensor_destroy(s.inputs[1]);
    return status;
}

/* Columns of A meet rows of B, and the result is wanted in rows. */
static tsr_status run(problem *p)
{
    tsr_mesh *mesh;
    tsr_layout *cut[2] = {0};
    tsr_strategies *found = NULL;
    tsr_plan *plan = NULL;
    tsr_status status = tsr_mesh_create(1, (int[]){RANKS}, NULL, NULL, &mesh);
    for (int dim = 0; dim < 2 && status == TSR_OK; dim++)
        status = tsr_layout_create(mesh, 2, (int64_t[]){p->n, p->n}, 1,
                                   (tsr_placement[]){tsr_shard(dim)}, NULL, &cut[dim]);
    const tsr_einsum einsum = {"mk,kn->mn", {cut[1], cut[0]}, .wanted = cut[0], .dtype = TSR_F32};
    if (status == TSR_OK && (status = tsr_einsum_from_inputs(&einsum, NULL, &found)) == TSR_OK) {
        p->strategy = tsr_strategies_at(found, 0);
        status = tsr_plan_create(1, &(tsr_move){p->strategy->output, cut[0], .dtype = TSR_F32},
                                 NULL, &plan);
    }
    p->reduction = plan;
    if (status == TSR_OK)
        status = tsr_launch_threads(RANKS, NULL, rank_main, p);
    tsr_plan_destroy(plan);
    tsr_strategies_destroy(found);
    tsr_layout_destroy(cut[0]);
    tsr_layout_destroy(cut[1]);
    tsr_mesh_destroy(mesh);
    return status;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(problem *p)
{
    static const char *const names[] = {"one rank", "two ranks, local products only",
                                        "two ranks, with the reduce-scatter"};
    printf("%d cubed, OpenBLAS's %s kernels, median (and best) of %d\n", p->n,
           openblas_get_corename(), ROUNDS);
    for (int i = 0; i < TIMINGS; i++) {
        double *seconds = p->seconds[i];
        qsort(seconds, ROUNDS, sizeof *seconds, ascending);
        printf("%-36s %7.1f ms (%7.1f) %6.1f GFLOP/s", names[i], 1e3 * seconds[ROUNDS / 2],
               1e3 * seconds[0], 2e-9 * p->n * p->n * p->n / seconds[ROUNDS / 2]);
        if (i != ALONE)
            printf("  %5.1f%% (%.1f%%) of twice one rank",
                   100 * p->seconds[ALONE][ROUNDS / 2] / RANKS / seconds[ROUNDS / 2],
                   100 * p->seconds[ALONE][0] / RANKS / seconds[0]);
        putchar('\n');
    }
}

int main(int argc, char **argv)
{
    const long n = argc > 1 ? strtol(argv[1], NULL, 10) : 4096;
    if (n < RANKS || n > 16384 || n % RANKS != 0) {
        fputs("the size must be even, from 2 to 16384\n", stderr);
        return EXIT_FAILURE;
    }
    openblas_set_num_threads(1);
    const size_t count = (size_t)(n * n);
    float *memory = malloc(3 * count * sizeof *memory);
    if (!memory)
        return EXIT_FAILURE;
    /* Small whole numbers make every order of addition exact. */
    for (size_t i = 0; i < 3 * count; i++)
        memory[i] = (float)(i * 37 % 13) - 6;
    problem p = {.n = (int)n, .a = memory, .b = memory + count, .product = memory + 2 * count};
    const tsr_status status = run(&p);
    if (status == TSR_OK)
        report(&p);
    else
        fprintf(stderr, "%s\n", tsr_last_error());
    free(memory);
    return status == TSR_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
