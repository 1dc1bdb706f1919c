#include "pair.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    PAGE = 4096,
    MAX_SAMPLES = 1024
};

static const char *const variant_names[PAIR_VARIANTS] = {
    "Tessera malloc", "Tessera shared", "MPI collective", "MPI sendrecv", "one pass"};

void pair_require(tsr_status status)
{
    if (status == TSR_OK)
        return;
    fprintf(stderr, "error: %s\n", tsr_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        pair_require(tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu bytes", bytes));
    return memory;
}

tsr_context *pair_start(int *argc, char ***argv)
{
    MPI_Init(argc, argv);
    tsr_context *context;
    pair_require(tsr_context_create_mpi(MPI_COMM_WORLD, NULL, &context));
    const int *nodes = tsr_context_nodes(context);
    if (tsr_context_size(context) != 2 || nodes[0] != nodes[1])
        pair_require(tsr_fail(TSR_ERR_INVALID, "run this with `mpirun -np 2` on one host"));
    return context;
}

void pair_finish(tsr_context *context)
{
    tsr_context_destroy(context);
    MPI_Finalize();
}

static size_t tensor_bytes(const pair *p)
{
    return (size_t)p->n * (size_t)p->n * sizeof(float);
}

/* Each rank's part is a page for its flag, then the sources and targets in turn. */
static void open_window(pair *p)
{
    void *mine;
    MPI_Win_allocate_shared((MPI_Aint)(2 * (PAGE + p->count * tensor_bytes(p))), 1, MPI_INFO_NULL,
                            MPI_COMM_WORLD, &mine, &p->window);
    for (int rank = 0; rank < 2; rank++) {
        MPI_Aint size;
        int unit;
        char *base;
        MPI_Win_shared_query(p->window, rank, &size, &unit, &base);
        base += -(uintptr_t)base % PAGE;
        p->flags[rank] = (pair_flag *)base;
        p->windows[rank] = base + PAGE;
    }
    atomic_store(&p->flags[p->rank]->arrivals, 0);
    MPI_Barrier(MPI_COMM_WORLD);
}

void pair_open(tsr_context *context, int n, size_t count, pair *out)
{
    *out = (pair){.context = context, .rank = tsr_context_rank(context), .n = n, .count = count};
    const size_t bytes = tensor_bytes(out);
    open_window(out);
    for (int i = 0; i < 2; i++)
        out->staging[i] = allocate(bytes);
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        out->buffers[variant] = allocate(count * sizeof(tsr_buffers));

    for (size_t i = 0; i < count; i++) {
        const tsr_buffers plain = {allocate(bytes), allocate(bytes)};
        out->buffers[PAIR_TESSERA_MALLOC][i] = plain;
        out->buffers[PAIR_MPI_COLLECTIVE][i] = plain;
        out->buffers[PAIR_MPI_SENDRECV][i] = plain;
        void *shared[2];
        for (int side = 0; side < 2; side++)
            pair_require(tsr_buffer_alloc(context, TSR_MEMORY_HOST, bytes, &shared[side]));
        out->buffers[PAIR_TESSERA_SHARED][i] = (tsr_buffers){shared[0], shared[1]};
        char *window = out->windows[out->rank] + 2 * i * bytes;
        out->buffers[PAIR_ONE_PASS][i] = (tsr_buffers){window, window + bytes};
    }
}

void pair_close(pair *p)
{
    MPI_Win_free(&p->window);
    for (size_t i = 0; i < p->count; i++) {
        const tsr_buffers shared = p->buffers[PAIR_TESSERA_SHARED][i];
        pair_require(tsr_buffer_free(p->context, TSR_MEMORY_HOST, (void *)shared.source));
        pair_require(tsr_buffer_free(p->context, TSR_MEMORY_HOST, shared.target));
        free((void *)p->buffers[PAIR_TESSERA_MALLOC][i].source);
        free(p->buffers[PAIR_TESSERA_MALLOC][i].target);
    }
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        free(p->buffers[variant]);
    free(p->staging[0]);
    free(p->staging[1]);
}

static void spin_barrier(pair *p)
{
    atomic_store_explicit(&p->flags[p->rank]->arrivals, ++p->barriers, memory_order_release);
    const atomic_uint *theirs = &p->flags[1 - p->rank]->arrivals;
    for (int spins = 1; atomic_load_explicit(theirs, memory_order_acquire) < p->barriers; spins++)
        if (spins % 100000 == 0)
            sched_yield();
}

static void run(pair *p, pair_variant variant)
{
    const tsr_buffers *buffers = p->buffers[variant];
    if (p->executors[variant]) {
        pair_require(tsr_executor_run(p->executors[variant], buffers, NULL));
    } else if (variant == PAIR_ONE_PASS) {
        spin_barrier(p);
        for (size_t i = 0; i < p->count; i++) {
            const size_t at = 2 * i * tensor_bytes(p);
            const float *sources[2] = {(float *)(p->windows[0] + at),
                                       (float *)(p->windows[1] + at)};
            pair_one_pass(p, sources, buffers[i].target);
        }
        spin_barrier(p);
    } else {
        for (size_t i = 0; i < p->count; i++)
            (variant == PAIR_MPI_COLLECTIVE ? pair_mpi_collective : pair_mpi_sendrecv)(
                p, buffers[i].source, buffers[i].target);
    }
}

/* 23 bits, so that the sum of two is exact. */
static float term(uint32_t element, int number)
{
    return (float)(int32_t)((element + 0x3779b9U * (uint32_t)number) * 2654435761U >> 9);
}

static uint32_t first_element(const pair *p, size_t tensor, pair_block block, int row)
{
    return (uint32_t)((tensor * (size_t)p->n + (size_t)(block.row + row)) * (size_t)p->n +
                      (size_t)block.column);
}

static void fill(const pair *p, pair_variant variant)
{
    const pair_block held = pair_held(p->n, p->from, p->rank);
    const int number = p->from == PAIR_PARTIAL ? p->rank : 0;
    for (size_t i = 0; i < p->count; i++) {
        float *out = (float *)p->buffers[variant][i].source;
        for (int row = 0; row < held.rows; row++, out += held.columns) {
            const uint32_t first = first_element(p, i, held, row);
            for (int column = 0; column < held.columns; column++)
                out[column] = term(first + (uint32_t)column, number);
        }
    }
}

static void verify(pair *p, pair_variant variant, const char *name)
{
    const pair_block wanted = pair_held(p->n, p->to, p->rank);
    for (size_t i = 0; i < p->count; i++)
        memset(p->buffers[variant][i].target, 0xff,
               (size_t)wanted.rows * (size_t)wanted.columns * sizeof(float));
    run(p, variant);

    const float second_weight = p->from == PAIR_PARTIAL;
    long wrong = 0;
    for (size_t i = 0; i < p->count; i++) {
        const float *got = p->buffers[variant][i].target;
        for (int row = 0; row < wanted.rows; row++, got += wanted.columns) {
            const uint32_t first = first_element(p, i, wanted, row);
            for (int column = 0; column < wanted.columns; column++)
                wrong += got[column] != term(first + (uint32_t)column, 0) +
                                            second_weight * term(first + (uint32_t)column, 1);
        }
    }
    if (wrong)
        pair_require(tsr_fail(TSR_ERR_MISMATCH, "%s: %s left %ld wrong elements on rank %d", name,
                              variant_names[variant], wrong, p->rank));
}

static pair_placement classify(const pair *p, const tsr_layout *layout, const char *name)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const tsr_placement placement = tsr_layout_placements(layout)[0];
    const tsr_placement known[] = {[PAIR_ROWS] = tsr_shard(0),
                                   [PAIR_COLUMNS] = tsr_shard(1),
                                   [PAIR_WHOLE] = tsr_replicate(),
                                   [PAIR_PARTIAL] = tsr_partial(TSR_SUM)};
    const bool fits = tsr_mesh_axis_count(mesh) == 1 && tsr_mesh_size(mesh) == 2 &&
                      tsr_mesh_rank(mesh, 0) == 0 && tsr_layout_ndim(layout) == 2 &&
                      tsr_layout_shape(layout)[1] == p->n && p->n % 2 == 0;
    for (int i = 0; fits && i <= PAIR_PARTIAL; i++)
        if (tsr_placement_equal(placement, known[i]))
            return (pair_placement)i;
    pair_require(tsr_fail(TSR_ERR_INVALID, "%s is not a square on two ranks", name));
    return PAIR_WHOLE;
}

static void prepare(pair *p, const tsr_move *move)
{
    p->from = classify(p, move->from, move->name);
    p->to = classify(p, move->to, move->name);
    if (p->from == p->to || p->from == PAIR_WHOLE || p->to == PAIR_PARTIAL ||
        move->dtype != TSR_F32)
        pair_require(tsr_fail(TSR_ERR_INVALID, "%s is not an f32 collective", move->name));

    tsr_move *moves = allocate(p->count * sizeof *moves);
    for (size_t i = 0; i < p->count; i++)
        moves[i] = *move;
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.nodes = tsr_context_nodes(p->context);
    opts.nodes_length = 2;
    tsr_plan *plan;
    pair_require(tsr_plan_create(p->count, moves, &opts, &plan));
    pair_require(tsr_executor_create(p->context, plan, NULL, &p->executors[PAIR_TESSERA_MALLOC]));
    pair_require(tsr_executor_create(p->context, plan, NULL, &p->executors[PAIR_TESSERA_SHARED]));
    tsr_plan_destroy(plan);
    free(moves);
}

static double time_run(pair *p, pair_variant variant)
{
    struct timespec start;
    struct timespec end;
    spin_barrier(p);
    clock_gettime(CLOCK_MONOTONIC, &start);
    run(p, variant);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) / 1e3;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void pair_measure(pair *p, const tsr_move *move, double us[PAIR_VARIANTS])
{
    prepare(p, move);
    fill(p, PAIR_TESSERA_MALLOC);
    fill(p, PAIR_TESSERA_SHARED);
    fill(p, PAIR_ONE_PASS);
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        verify(p, variant, move->name);

    /* Each round gives every variant a burst. Where the data fits in cache, two untimed runs
     * first bring it back there. */
    const size_t bytes = p->count * tensor_bytes(p);
    const bool is_large = bytes > 16 << 20;
    const int rounds = is_large ? 7 : 15;
    const int burst = is_large ? 1 : bytes > 1 << 20 ? 3 : bytes > 64 << 10 ? 9 : 63;
    double samples[PAIR_VARIANTS][MAX_SAMPLES];
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < PAIR_VARIANTS; turn++) {
            const pair_variant variant = (turn + round) % PAIR_VARIANTS;
            for (int i = 0; !is_large && i < 2; i++)
                run(p, variant);
            for (int i = 0; i < burst; i++)
                samples[variant][round * burst + i] = time_run(p, variant);
        }
    }

    const int count = rounds * burst;
    for (int variant = 0; variant < PAIR_VARIANTS; variant++) {
        MPI_Allreduce(MPI_IN_PLACE, samples[variant], count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        qsort(samples[variant], (size_t)count, sizeof(double), compare_doubles);
        us[variant] = samples[variant][count / 2];
        tsr_executor_destroy(p->executors[variant]);
        p->executors[variant] = NULL;
    }
}

static void print_times(const char *name, const double us[PAIR_VARIANTS])
{
    printf("%-16s", name);
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        printf("%16.2f", us[variant]);
    putchar('\n');
    fflush(stdout);
}

void pair_print_row(pair_table *table, const char *name, const double us[PAIR_VARIANTS])
{
    if (table->rows++ == 0) {
        printf("%-16s", "microseconds");
        for (int variant = 0; variant < PAIR_VARIANTS; variant++)
            printf("%16s", variant_names[variant]);
        putchar('\n');
    }
    print_times(name, us);
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        table->log_sums[variant] += log(us[variant]);
}

void pair_print_means(pair_table *table)
{
    double means[PAIR_VARIANTS];
    double passes[PAIR_VARIANTS];
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        means[variant] = exp(table->log_sums[variant] / table->rows);
    for (int variant = 0; variant < PAIR_VARIANTS; variant++)
        passes[variant] = means[variant] / means[PAIR_ONE_PASS];
    print_times("geometric mean", means);
    print_times("/ one pass", passes);
    for (int variant = PAIR_TESSERA_MALLOC; variant <= PAIR_TESSERA_SHARED; variant++)
        printf("%s has %.2fx the speed of MPI collective and %.2fx that of MPI sendrecv\n",
               variant_names[variant], means[PAIR_MPI_COLLECTIVE] / means[variant],
               means[PAIR_MPI_SENDRECV] / means[variant]);
    putchar('\n');
    *table = (pair_table){0};
}
