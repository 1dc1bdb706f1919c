/* Random moves on one long-lived context: every element right, and memory flat.
 * Usage: test_soak threads|peers|callbacks MOVES SEED */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "base/integer.h"
#include "base/status.h"
#include "check/oracle.h"
#include "faults/sockets.h"
#include "support/directory.h"

enum {
    RANKS = 4,
    MOST_ELEMENTS = 1 << 15,
    MOST_BYTES = MOST_ELEMENTS * 16,
    ALLOWED_GROWTH_KIB = 1024
};

typedef struct soak {
    long moves;
    uint64_t seed;
    char (*targets)[MOST_BYTES]; /* Shared, so that one rank can verify them all. */
    test_path directory;
} soak;

/* Every rank draws the same numbers. */
static int draw(uint64_t *state, int bound)
{
    *state = tsri_hash(*state, 1);
    return (int)(*state % (uint64_t)bound);
}

static tsr_status draw_layout(uint64_t *state, int ndim, const int64_t *shape, tsr_op op,
                              tsr_layout **out)
{
    static const int meshes[][2] = {{4, 1}, {2, 2}, {2, 2}, {1, 4}, {3, 1}, {2, 1}, {1, 1}};
    int ranks[RANKS] = {0};
    for (int i = 0; i < RANKS; i++) {
        int other = draw(state, i + 1);
        ranks[i] = ranks[other];
        ranks[other] = i;
    }
    tsr_placement placements[2];
    for (int axis = 0; axis < 2; axis++) {
        int kind = draw(state, 5);
        placements[axis] = kind == 0   ? tsr_partial(op)
                           : kind == 1 ? tsr_replicate()
                                       : tsr_shard(draw(state, ndim));
    }
    tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
    opts.split = (tsr_split)draw(state, 2);
    opts.order = draw(state, 2) ? (const int[]){1, 0} : NULL;
    const int *sizes = meshes[draw(state, (int)TSRI_COUNT(meshes))];
    tsr_mesh *mesh;
    TSRI_TRY(tsr_mesh_create(2, sizes, draw(state, 2) ? ranks : NULL, NULL, &mesh));
    tsr_status status = tsr_layout_create(mesh, ndim, shape, 2, placements, &opts, out);
    tsr_mesh_destroy(mesh);
    return status;
}

static tsr_status draw_move(uint64_t *state, tsr_layout **layouts, tsr_move *move)
{
    int ndim = 1 + draw(state, 3);
    int64_t shape[3];
    int room = draw(state, 16) ? 512 : MOST_ELEMENTS;
    for (int dim = 0; dim < ndim; dim++) {
        shape[dim] = draw(state, 1 + (dim + 1 < ndim ? TSRI_MIN(room, 24) : room));
        room /= (int)TSRI_MAX(shape[dim], 1);
    }
    tsr_dtype dtype = (tsr_dtype)(TSR_BOOL + draw(state, TSR_C128));
    tsr_op op = dtype == TSR_BOOL ? TSR_ANY : dtype >= TSR_C64 ? TSR_SUM : (tsr_op)draw(state, 4);
    TSRI_TRY(draw_layout(state, ndim, shape, op, &layouts[0]));
    TSRI_TRY(draw_layout(state, ndim, shape, op, &layouts[1]));
    *move = (tsr_move){layouts[0], layouts[1], .dtype = dtype};
    return TSR_OK;
}

static tsr_status execute(tsr_context *context, uint64_t *state, const tsr_move *move,
                          const tsr_buffers *buffers)
{
    size_t cap = draw(state, 4) ? 0 : 4096;
    if (draw(state, 2))
        return tsr_reshard(context, 1, move, buffers,
                           &(tsr_reshard_opts){sizeof(tsr_reshard_opts), .scratch_limit = cap});
    tsr_plan *plan;
    tsr_executor *executor;
    TSRI_TRY(tsr_plan_create(1, move, &(tsr_plan_opts){sizeof(tsr_plan_opts), .scratch_limit = cap},
                             &plan));
    tsr_status status = tsr_executor_create(context, plan, NULL, &executor);
    if (status == TSR_OK)
        status = tsr_executor_run(executor, buffers, NULL);
    tsr_executor_destroy(executor);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status move_and_verify(tsr_context *context, const soak *s, uint64_t *state,
                                  const tsr_move *move, const oracle *check, void *source)
{
    int rank = tsr_context_rank(context);
    size_t bytes = (size_t)tsr_layout_local_count(move->to, rank) * tsr_dtype_size(move->dtype);
    memset(s->targets[rank], 0x5a, bytes);
    TSRI_TRY(oracle_fill(check, rank, source));
    TSRI_TRY(execute(context, state, move, &(tsr_buffers){source, s->targets[rank]}));
    TSRI_TRY(tsr_context_barrier(context));
    if (rank == 0)
        TSRI_TRY(oracle_verify_all(check, (const void *const[]){s->targets[0], s->targets[1],
                                                                s->targets[2], s->targets[3]}));
    return tsr_context_barrier(context);
}

static tsr_status one_move(tsr_context *context, const soak *s, uint64_t state, char *own_memory)
{
    tsr_layout *layouts[2] = {NULL};
    tsr_move move;
    oracle *check = NULL;
    void *shared = NULL;
    tsr_status status = draw_move(&state, layouts, &move);
    if (status == TSR_OK)
        status = oracle_create(&move, state, &check);
    if (status == TSR_OK && draw(&state, 2))
        status =
            tsr_buffer_alloc(context, TSR_MEMORY_HOST,
                             (size_t)tsr_layout_local_count(move.from, tsr_context_rank(context)) *
                                 tsr_dtype_size(move.dtype),
                             &shared);
    if (status == TSR_OK)
        status = move_and_verify(context, s, &state, &move, check, shared ? shared : own_memory);
    (void)tsr_buffer_free(context, TSR_MEMORY_HOST, shared);
    oracle_destroy(check);
    tsr_layout_destroy(layouts[0]);
    tsr_layout_destroy(layouts[1]);
    return status;
}

static long resident_kib(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return -1;
    bool read = fgets(line, sizeof line, file);
    if (fclose(file) != 0 || !read)
        return -1;
    return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE) / 1024;
}

/* A healthy job's dumps must raise no alarm. */
static tsr_status check_trace(tsr_context *context, const char *directory)
{
    TSRI_TRY(tsr_context_dump_trace(context, directory));
    TSRI_TRY(tsr_context_barrier(context));
    if (tsr_context_rank(context) != 0)
        return TSR_OK;
    tsr_trace *trace;
    char *text = NULL;
    TSRI_TRY(tsr_trace_load(directory, &trace));
    tsr_status status = tsr_trace_to_text(trace, &text);
    if (tsr_trace_finding_count(trace))
        status = tsr_fail(TSR_ERR_MISMATCH, "%s", text);
    else
        test_remove_directory(directory);
    tsr_text_free(text);
    tsr_trace_destroy(trace);
    return status;
}

/* The first half fills the ring, the plan cache and the mailboxes. */
static tsr_status be_rank(tsr_context *context, void *user)
{
    static char own_memory[RANKS][MOST_BYTES];
    const soak *s = user;
    int rank = tsr_context_rank(context);
    long halfway = 0;
    for (long i = 0; i < s->moves; i++) {
        halfway = i == s->moves / 2 ? resident_kib() : halfway;
        tsr_status status = one_move(context, s, tsri_hash(s->seed, (uint64_t)i), own_memory[rank]);
        if (status != TSR_OK)
            return tsr_fail(status, "rank %d, move %ld: %s", rank, i, tsr_last_error());
    }
    long end = resident_kib();
    if (rank == 0)
        printf("%ld moves right; %ld KiB resident halfway, %ld KiB at the end\n", s->moves, halfway,
               end);
    if (s->moves >= 10000 && (halfway <= 0 || end - halfway > ALLOWED_GROWTH_KIB))
        return tsr_fail(TSR_ERR_NOMEM, "rank %d grew from %ld to %ld KiB", rank, halfway, end);
    return check_trace(context, s->directory.text);
}

static int exit_status(tsr_status status)
{
    if (status != TSR_OK)
        (void)fprintf(stderr, "%s\n", tsr_last_error());
    return status != TSR_OK;
}

static int be_process(const sockets *all, int rank, const tsr_context_opts *opts, soak *s)
{
    tsr_context *context;
    sockets_keep(all, rank);
    tsr_transport transport = sockets_transport(all, rank, !opts->no_peer_memory);
    tsr_status status = tsr_context_create(&transport, opts, &context);
    if (status == TSR_OK)
        status = be_rank(context, s);
    tsr_context_destroy(context);
    return exit_status(status);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    soak s = {strtol(argv[2], NULL, 10), strtoull(argv[3], NULL, 10),
              mmap(NULL, (size_t)RANKS * MOST_BYTES, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0),
              test_make_directory()};
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 60;
    opts.no_peer_memory = strcmp(argv[1], "callbacks") == 0;
    if (strcmp(argv[1], "threads") == 0)
        return exit_status(tsr_launch_threads(RANKS, &opts, be_rank, &s));

    sockets all;
    if (!sockets_open(RANKS, &all))
        return 2;
    for (int rank = 1; rank < RANKS; rank++)
        if (fork() == 0)
            return be_process(&all, rank, &opts, &s);
    int failed = be_process(&all, 0, &opts, &s);
    for (int ended; wait(&ended) > 0;)
        failed |= ended != 0;
    return failed;
}
