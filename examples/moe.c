/* A mixture-of-experts layer. In every step each token is routed anew to two experts, which may be
 * on any rank, so no rank knows what it will receive. Every result is checked.
 *
 * Under mpirun the same steps also run by MPI_Alltoall() and MPI_Alltoallv(). */
#include "moe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "launch.h"

#ifdef EXAMPLE_HAVE_MPI
#include <tessera/mpi.h>
#endif

enum {
    THREADS = 4,
    EXPERTS_PER_RANK = 4,
    TOP_K = 2,
    MOST_TOKENS = 1 << 16,
    MOST_SIZES = 32,
    MOST_STEPS = 1001,
    LEAST_STEPS = 21,
    TOKENS_TO_TIME = 40000, /* For each rank, over all steps. */
    MOST_WAYS = 3
};

static tsr_status dispatch(void *group, const traffic *t)
{
    tsr_collective_opts opts = TSR_COLLECTIVE_OPTS_INIT;
    opts.counts = t->outgoing_counts;
    opts.discovered_counts = t->incoming_counts;
    opts.capacity = t->capacity;
    return tsr_all_to_all(group, t->outgoing, t->incoming, 0, TSR_U8, &opts);
}

static tsr_status combine(void *group, const traffic *t)
{
    tsr_collective_opts opts = TSR_COLLECTIVE_OPTS_INIT;
    opts.counts = t->incoming_counts;
    opts.receive_counts = t->outgoing_counts;
    return tsr_all_to_all(group, t->incoming, t->outgoing, 0, TSR_U8, &opts);
}

typedef struct layer {
    tsr_group *group;
    int rank;
    int size;
    int tokens; /* On each rank. */
    int step;
    int *places; /* By token and choice: its row among the outgoing. */
    traffic traffic;
} layer;

/* Stands for a learnt router. Its choices change with the step, and favour the lower experts. */
static int expert_for(const layer *l, int token, int choice)
{
    uint64_t x =
        (((uint64_t)l->step * 4099 + (uint64_t)l->rank) * MOST_TOKENS + (uint64_t)token) * TOP_K +
        (uint64_t)choice + 1;
    for (int i = 0; i < 2; i++)
        x = (x ^ x >> 29) * 0x9e3779b97f4a7c15U;
    const int experts = l->size * EXPERTS_PER_RANK;
    return (int)((x >> 32) % (uint64_t)(experts + experts / 4)) % experts;
}

/* Small whole numbers, so that the results are exact. */
static float feature(const layer *l, int token, int index)
{
    return (float)((l->step * 7 + l->rank * 131 + token * 17 + index) & 1023);
}

static float apply_expert(int expert, float value)
{
    return value * (float)(expert % 61 + 2) + (float)(expert % 1021);
}

static void route(const layer *l)
{
    int place = 0;
    for (int rank = 0; rank < l->size; rank++) {
        const int first = place;
        for (int i = 0; i < l->tokens * TOP_K; i++) {
            const int expert = expert_for(l, i / TOP_K, i % TOP_K);
            if (expert / EXPERTS_PER_RANK != rank)
                continue;
            row *r = &l->traffic.outgoing[l->places[i] = place++];
            r->expert = expert;
            for (int index = 0; index < FEATURES; index++)
                r->features[index] = feature(l, i / TOP_K, index);
        }
        l->traffic.outgoing_counts[rank] = (place - first) * (int64_t)sizeof(row);
    }
}

static tsr_status run_experts(const layer *l)
{
    int64_t bytes = 0;
    for (int rank = 0; rank < l->size; rank++)
        bytes += l->traffic.incoming_counts[rank];
    for (row *r = l->traffic.incoming; r < l->traffic.incoming + bytes / (int64_t)sizeof *r; r++) {
        if (r->expert / EXPERTS_PER_RANK != l->rank)
            return tsr_fail(TSR_ERR_MISMATCH, "rank %d got a token for expert %d", l->rank,
                            r->expert);
        for (int index = 0; index < FEATURES; index++)
            r->features[index] = apply_expert(r->expert, r->features[index]);
    }
    return TSR_OK;
}

/* Weighs each token's two answers, and compares that with what one process would compute. */
static tsr_status check_outputs(const layer *l)
{
    for (int token = 0; token < l->tokens; token++) {
        const int experts[] = {expert_for(l, token, 0), expert_for(l, token, 1)};
        const int *places = l->places + (size_t)token * TOP_K;
        const row *answers[] = {&l->traffic.outgoing[places[0]], &l->traffic.outgoing[places[1]]};
        int wrong = 0;
        for (int index = 0; index < FEATURES; index++) {
            const float value = feature(l, token, index);
            wrong +=
                0.75F * answers[0]->features[index] + 0.25F * answers[1]->features[index] !=
                0.75F * apply_expert(experts[0], value) + 0.25F * apply_expert(experts[1], value);
        }
        if (wrong)
            return tsr_fail(TSR_ERR_MISMATCH, "step %d: token %d of rank %d is wrong", l->step,
                            token, l->rank);
    }
    return TSR_OK;
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

/* A rank may be asleep at the first barrier, but all leave the second together. */
static tsr_status time_move(const layer *l, const way *w, bool back, double *us)
{
    TRY(tsr_barrier(l->group));
    TRY(tsr_barrier(l->group));
    const double start = now_us();
    TRY((back ? w->combine : w->dispatch)(w->state, &l->traffic));
    *us += now_us() - start;
    return TSR_OK;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The ways take turns at each step. Prints the median step of each, by its slowest rank. */
static tsr_status run_steps(layer *l, int way_count, const way *ways)
{
    double us[MOST_WAYS][MOST_STEPS] = {0};
    int steps = TOKENS_TO_TIME / l->tokens;
    steps = steps < LEAST_STEPS ? LEAST_STEPS : steps > MOST_STEPS ? MOST_STEPS : steps;
    for (l->step = 0; l->step < steps; l->step++) {
        for (int turn = 0; turn < way_count; turn++) {
            const int w = (l->step + turn) % way_count;
            route(l);
            TRY(time_move(l, &ways[w], false, &us[w][l->step]));
            TRY(run_experts(l));
            TRY(time_move(l, &ways[w], true, &us[w][l->step]));
            TRY(check_outputs(l));
        }
    }
    TRY(tsr_reduce(l->group, us, us, (int64_t)way_count * MOST_STEPS, TSR_F64, TSR_MAX, 0, NULL));
    if (l->rank != 0)
        return TSR_OK;
    printf("%d tokens, %d steps verified:", l->tokens, steps);
    for (int w = 0; w < way_count; w++) {
        qsort(us[w], (size_t)steps, sizeof **us, compare_times);
        printf("%s %s %.2f us", w ? "," : "", ways[w].name, us[w][steps / 2]);
    }
    putchar('\n');
    return TSR_OK;
}

/* No token is dropped, so a rank has room for all of every rank's. It touches only what it uses. */
static tsr_status run_layer(tsr_group *group, int tokens, int way_count, const way *ways)
{
    layer l = {group, tsr_group_rank(group), tsr_group_size(group), .tokens = tokens};
    const size_t rows = (size_t)tokens * TOP_K;
    const size_t size = (size_t)l.size;
    l.places = calloc(rows, sizeof *l.places);
    l.traffic = (traffic){calloc(rows, sizeof(row)), calloc(size, sizeof(int64_t)),
                          calloc(rows * size, sizeof(row)), calloc(size, sizeof(int64_t)),
                          (int64_t)(rows * size * sizeof(row))};
    const traffic *t = &l.traffic;
    const tsr_status status =
        l.places && t->outgoing && t->outgoing_counts && t->incoming && t->incoming_counts
            ? run_steps(&l, way_count, ways)
            : tsr_fail(TSR_ERR_NOMEM, "no memory for %d tokens", tokens);
    free(l.places);
    free(t->outgoing);
    free(t->outgoing_counts);
    free(t->incoming);
    free(t->incoming_counts);
    return status;
}

static tsr_status tessera_way(tsr_context *context, const char *name, way *out)
{
    tsr_group *group;
    TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    *out = (way){name, dispatch, combine, group};
    return TSR_OK;
}

/* Under mpirun, adds plain MPI, and Tessera kept to MPI's messages as it is between hosts. */
static tsr_status add_mpi_ways(way *ways, int *way_count, tsr_context **messages_only)
{
#ifdef EXAMPLE_HAVE_MPI
    int has_mpi;
    MPI_Initialized(&has_mpi);
    if (!has_mpi)
        return TSR_OK;
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.no_peer_memory = true;
    TRY(plain_mpi_way(&ways[(*way_count)++]));
    TRY(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, messages_only));
    return tessera_way(*messages_only, "Tessera over MPI", &ways[(*way_count)++]);
#else
    (void)ways;
    (void)way_count;
    (void)messages_only;
    return TSR_OK;
#endif
}

/* 0 if it is not a number of tokens. */
static int read_tokens(const char *text)
{
    char *end;
    const long tokens = strtol(text, &end, 10);
    return *end || tokens < 1 || tokens > MOST_TOKENS ? 0 : (int)tokens;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    way ways[MOST_WAYS] = {0};
    int way_count = 1;
    tsr_context *messages_only = NULL;
    TRY(tessera_way(context, "Tessera", &ways[0]));
    tsr_status status = add_mpi_ways(ways, &way_count, &messages_only);
    for (const int *tokens = user; *tokens && status == TSR_OK; tokens++)
        status = run_layer(ways[0].state, *tokens, way_count, ways);
    free(ways[1].state);
    tsr_context_destroy(messages_only);
    return status;
}

int main(int argc, char **argv)
{
    int tokens[MOST_SIZES + 1] = {1, 16, 256}; /* Ends with 0. */
    for (int i = 1; i < argc; i++) {
        if (i > MOST_SIZES || !read_tokens(argv[i])) {
            fprintf(stderr,
                    "Usage: moe [TOKENS]...\nUp to %d numbers of tokens on a rank, each from 1 to "
                    "%d.\n",
                    MOST_SIZES, MOST_TOKENS);
            return strcmp(argv[i], "--help") ? 2 : 0;
        }
        tokens[i - 1] = read_tokens(argv[i]);
        tokens[i] = 0;
    }
    return launch(THREADS, rank_main, tokens);
}
