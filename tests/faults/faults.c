#include "faults/faults.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "faults/matrix.h"
#include "support/directory.h"

enum {
    ROWS = 512,
    COLUMNS = 512, /* Each pair's piece is then too long for a transport to buffer. */
    BYTES = ROWS * COLUMNS * 4
};

typedef enum stage {
    ARRIVED = 1,
    WARM,
    STARTED,
    HIT, /* The call that the fault hits has returned. */
    DEAD = INT_MAX
} stage;

typedef enum request {
    USUAL,
    OTHER_LAYOUT,
    OTHER_SHAPE,
    OTHER_DTYPE,
    OTHER_MESH, /* Without rank 3. */
    REQUESTS
} request;

struct actor {
    const fault *fault;
    shared_results *results;
    int rank;
    bool guilty;
    tsr_context *context;
    tsr_move moves[REQUESTS];
    tsr_plan *plans[REQUESTS];
    tsr_executor *executors[2]; /* For the first two requests. */
    tsr_buffers buffers;
    void *source;
};

shared_results *results_map(const char *directory)
{
    int fd = open(test_join(directory, "results").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *mapped =
        fd < 0 || ftruncate(fd, sizeof(shared_results)) != 0
            ? MAP_FAILED
            : mmap(NULL, sizeof(shared_results), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static void await_others(const actor *a, stage wanted)
{
    int64_t deadline = tsri_now_ns() + (int64_t)(2e9 * LONG_TIMEOUT_SECONDS);
    for (int rank = 0; rank < RANKS; rank++)
        while (rank != a->rank && a->results->ranks[rank].stage < (int)wanted &&
               tsri_now_ns() < deadline)
            usleep(1000);
}

static void meet(const actor *a, stage reached)
{
    a->results->ranks[a->rank].stage = (int)reached;
    await_others(a, reached);
}

static request asked(const actor *a)
{
    return a->guilty ? (request)a->fault->variant : USUAL;
}

static tsr_status reshard(actor *a, request which)
{
    return tsr_reshard(a->context, 1, &a->moves[which], &a->buffers, NULL);
}

static tsr_status run(actor *a, request which)
{
    return tsr_executor_run(a->executors[which], &a->buffers, NULL);
}

static tsr_status prepare(actor *a, const tsr_plan *plan, const tsr_executor_opts *opts)
{
    tsr_executor *executor;
    tsr_status status = tsr_executor_create(a->context, plan, opts, &executor);
    tsr_executor_destroy(executor);
    return status;
}

static tsr_status prepares_other(actor *a)
{
    return prepare(a, a->plans[asked(a)], NULL);
}

/* The others hit their plan caches, and the culprit misses. */
static tsr_status asks_for_other(actor *a)
{
    return reshard(a, asked(a));
}

static tsr_status alone_hits_cache(actor *a)
{
    return reshard(a, a->guilty ? USUAL : OTHER_LAYOUT);
}

static tsr_status all_hit_cache(actor *a)
{
    TSRI_TRY(reshard(a, OTHER_LAYOUT));
    return asks_for_other(a);
}

static tsr_status prepares_badly(actor *a)
{
    tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
    opts.memory = a->guilty ? (tsr_memory)77 : TSR_MEMORY_HOST;
    return prepare(a, a->plans[USUAL], &opts);
}

static tsr_status gives_no_target(actor *a)
{
    tsr_buffers buffers = {a->source, a->guilty ? NULL : a->buffers.target};
    return tsr_reshard(a->context, 1, a->moves, &buffers, NULL);
}

static tsr_status gives_unplannable_move(actor *a)
{
    tsr_move move = a->moves[USUAL];
    move.to = a->moves[a->guilty ? OTHER_SHAPE : USUAL].to;
    return tsr_reshard(a->context, 1, &move, &a->buffers, NULL);
}

/* The group is new to the culprit, whose record must still keep step with the others'. */
static tsr_status fails_on_new_mesh(actor *a)
{
    tsr_move move = a->moves[OTHER_MESH];
    move.dtype = a->guilty ? (tsr_dtype)99 : move.dtype;
    tsr_plan *plan;
    (void)tsr_reshard(a->context, 1, &move, &a->buffers, NULL);
    TSRI_TRY(prepare(a, a->plans[OTHER_MESH], NULL));
    TSRI_TRY(tsr_plan_create(1, &(tsr_move){move.from, move.to, .dtype = TSR_F64}, NULL, &plan));
    tsr_status status = prepare(a, plan, NULL);
    tsr_plan_destroy(plan);
    TSRI_TRY(status);
    move = a->moves[USUAL];
    move.dtype = a->guilty ? (tsr_dtype)99 : move.dtype;
    return tsr_reshard(a->context, 1, &move, &a->buffers, NULL);
}

/* The culprit dumps as a watchdog would make it. */
static tsr_status skips_eager_call(actor *a)
{
    return a->guilty ? tsr_context_dump_trace(a->context, NULL) : reshard(a, USUAL);
}

static tsr_status skips_run(actor *a)
{
    return a->guilty ? TSR_OK : run(a, USUAL);
}

static tsr_status skips_to_next_run(actor *a)
{
    return run(a, asked(a));
}

static tsr_status skips_to_barrier(actor *a)
{
    return a->guilty ? tsr_context_barrier(a->context) : reshard(a, USUAL);
}

static void leave(actor *a)
{
    for (size_t i = 0; i < TSRI_COUNT(a->executors); i++) {
        tsr_executor_destroy(a->executors[i]);
        a->executors[i] = NULL;
    }
    tsr_context_destroy(a->context);
    a->context = NULL;
}

static tsr_status skips_to_the_end(actor *a)
{
    if (!a->guilty)
        return run(a, USUAL);
    leave(a);
    return TSR_OK;
}

static tsr_status comes_late(actor *a)
{
    if (a->guilty)
        await_others(a, HIT);
    return run(a, USUAL);
}

/* The culprit goes first, so that its start cannot finish the run. */
static tsr_status start_in_turn(actor *a)
{
    tsr_executor *executor = a->executors[USUAL];
    tsr_status status = a->guilty ? tsr_executor_start(executor, &a->buffers, NULL) : TSR_OK;
    meet(a, STARTED);
    return a->guilty ? status : run(a, USUAL);
}

static tsr_status stalls_in_run(actor *a)
{
    TSRI_TRY(start_in_turn(a));
    if (!a->guilty)
        return TSR_OK;
    await_others(a, HIT);
    return tsr_context_dump_trace(a->context, NULL);
}

static tsr_status stalls_while_polled(actor *a)
{
    tsr_executor *executor = a->executors[USUAL];
    tsr_status status = a->guilty ? TSR_OK : tsr_executor_start(executor, &a->buffers, NULL);
    for (bool done = a->guilty; status == TSR_OK && !done; usleep(500))
        status = tsr_executor_test(executor, &done);
    return status;
}

static tsr_status abandons_run(actor *a)
{
    if (a->guilty) {
        TSRI_TRY(tsr_executor_start(a->executors[USUAL], &a->buffers, NULL));
        tsr_executor_destroy(a->executors[USUAL]);
        a->executors[USUAL] = NULL;
    }
    meet(a, STARTED);
    return a->guilty ? TSR_OK : run(a, USUAL);
}

static tsr_status aborts(actor *a)
{
    if (!a->guilty)
        return run(a, USUAL);
    tsr_context_abort(a->context, "loss is NaN");
    return TSR_OK;
}

/* Rank 0 waits for rank 1, which waits for rank 3, which waits for the culprit. Each comes a little
 * later than the last, so the rank that is furthest from the culprit times out first. */
static tsr_status holds_up_a_chain(actor *a)
{
    static const int awaited[RANKS] = {1, 3, -1, CULPRIT};
    if (a->guilty) {
        if (a->fault->variant)
            tsr_context_abort(a->context, "loss is NaN");
        return TSR_OK;
    }
    tsr_mesh *pair;
    tsr_group *group;
    usleep(30000 * (unsigned)a->rank);
    TSRI_TRY(tsr_mesh_create(1, (int[]){2}, (int[]){a->rank, awaited[a->rank]}, NULL, &pair));
    tsr_status status = tsr_context_group(a->context, pair, 0, &group);
    tsr_mesh_destroy(pair);
    return status == TSR_OK ? tsr_barrier(group) : status;
}

static tsr_status is_killed(actor *a)
{
    TSRI_TRY(a->fault->variant ? start_in_turn(a) : a->guilty ? TSR_OK : reshard(a, USUAL));
    if (!a->guilty)
        return TSR_OK;
    a->results->ranks[a->rank].stage = DEAD;
    return raise(SIGKILL) ? TSR_ERR_SYSTEM : TSR_OK;
}

#define GETS(code, text)                                                                           \
    {                                                                                              \
        .status = TSR_ERR_##code, .fragment = (text)                                               \
    }
#define TIMES_OUT GETS(TIMEOUT, "timed out after 0.5 s")
#define DIFFERS(what)                                                                              \
    GETS(MISMATCH, "rank 2 differs in " what), .diagnosis = "rank 2 issued agreement",             \
                                               .recoverable = true
#define REFUSED(why) GETS(PEER, why), .diagnosis = "rank 2 failed with", .recoverable = true

/* Those that kill come last. */
const fault faults[] = {
    {"prepares_other_layout", prepares_other, OTHER_LAYOUT, DIFFERS("the target layout")},
    {"prepares_other_shape", prepares_other, OTHER_SHAPE, DIFFERS("the shape")},
    {"prepares_other_dtype", prepares_other, OTHER_DTYPE, DIFFERS("the dtype")},
    {"asks_for_other_layout", asks_for_other, OTHER_LAYOUT, DIFFERS("the target layout")},
    {"asks_for_other_shape", asks_for_other, OTHER_SHAPE, DIFFERS("the shape")},
    {"asks_for_other_dtype", asks_for_other, OTHER_DTYPE, DIFFERS("the dtype")},
    {"alone_hits_cache", alone_hits_cache, 0, DIFFERS("the target layout")},
    {"all_hit_cache", all_hit_cache, OTHER_LAYOUT, DIFFERS("the target layout")},
    {"prepares_badly", prepares_badly, 0, REFUSED("77")},
    {"gives_no_target", gives_no_target, 0, REFUSED("NULL")},
    {"gives_unplannable_move", gives_unplannable_move, 0, REFUSED("length 512")},
    {"fails_on_new_mesh", fails_on_new_mesh, 0, REFUSED("dtype")},
    {"asks_for_other_mesh",
     asks_for_other,
     OTHER_MESH,
     GETS(MISMATCH, "their meshes"),
     {TSR_ERR_TIMEOUT, "rank 2", TSR_ERR_MISMATCH},
     .diagnosis = "rank 2 never issued agreement"},
    {"skips_eager_call", skips_eager_call, 0, TIMES_OUT,
     .diagnosis = "rank 2 never issued agreement"},
    {"skips_run", skips_run, 0, TIMES_OUT, .diagnosis = "rank 2 held up all_to_all"},
    {"skips_to_next_run", skips_to_next_run, OTHER_LAYOUT, GETS(MISMATCH, "another operation"),
     TIMES_OUT, .diagnosis = "rank 2 issued all_gather"},
    {"skips_to_barrier", skips_to_barrier, 0, GETS(MISMATCH, "another operation"),
     .diagnosis = "rank 2 issued barrier"},
    {"skips_to_the_end", skips_to_the_end, 0, GETS(PEER, "destroyed its context"), TIMES_OUT,
     .diagnosis = "rank 2 held up all_to_all"},
    {"comes_late", comes_late, 0, TIMES_OUT, .diagnosis = "rank 2 reached all_to_all"},
    {"stalls_in_run", stalls_in_run, 0, TIMES_OUT, .diagnosis = "then stopped driving it",
     .half_done = true},
    {"stalls_while_polled", stalls_while_polled, 0, TIMES_OUT,
     .diagnosis = "rank 2 held up all_to_all"},
    {"abandons_run", abandons_run, 0, GETS(PEER, "destroyed during"), TIMES_OUT,
     .diagnosis = "rank 2 failed with", .announced = true},
    {"aborts", aborts, 0, GETS(PEER, "loss is NaN"), TIMES_OUT,
     .diagnosis = "rank 2 failed with \"loss is", .announced = true},
    {"stalls_a_chain", holds_up_a_chain, 0, GETS(TIMEOUT, "0.5 s waiting for rank 2"),
     .diagnosis = "rank 2 held up barrier", .chained = true},
    {"aborts_under_a_chain", holds_up_a_chain, 1, GETS(PEER, "rank 2 failed: loss is NaN"),
     TIMES_OUT, .diagnosis = "rank 2 failed with \"loss is", .announced = true, .chained = true},
    {"is_killed", is_killed, 0, GETS(PEER, "has died"), TIMES_OUT, "rank 2 held up agreement",
     .kills = true},
    {"is_killed_in_run", is_killed, 1, GETS(PEER, "has died"), TIMES_OUT,
     "rank 2 held up all_to_all", .kills = true, .half_done = true},
};
const size_t fault_count = TSRI_COUNT(faults);

tsr_context_opts fault_options(const fault *f, reach r, const char *directory)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    bool times_out = fault_expectation(f, r).status == TSR_ERR_TIMEOUT;
    opts.timeout_seconds = times_out ? SHORT_TIMEOUT_SECONDS : LONG_TIMEOUT_SECONDS;
    opts.no_peer_memory = r != PEER_MEMORY;
    opts.trace_dir = directory;
    opts.trace_entries = 6; /* The warm-up wraps it. */
    return opts;
}

static tsr_status describe_moves(actor *a)
{
    for (int i = 0; i < REQUESTS; i++) {
        tsr_layout *from;
        tsr_layout *to;
        int64_t rows = i == OTHER_SHAPE ? ROWS / 2 : ROWS;
        int ranks = i == OTHER_MESH ? RANKS - 1 : RANKS;
        TSRI_TRY(matrix_layout(ranks, rows, COLUMNS, tsr_shard(0), &from));
        TSRI_TRY(matrix_layout(ranks, rows, COLUMNS,
                               i == OTHER_LAYOUT ? tsr_replicate() : tsr_shard(1), &to));
        a->moves[i] = (tsr_move){from, to, i == OTHER_DTYPE ? TSR_F32 : TSR_I32, .name = "w"};
        TSRI_TRY(tsr_plan_create(1, &a->moves[i], NULL, &a->plans[i]));
    }
    return TSR_OK;
}

static tsr_status warm_up(actor *a)
{
    /* Odd ranks lend from the shared heap, and even ones from their private memory. */
    char *both = calloc(2, BYTES);
    a->buffers.target = both;
    a->source = both + BYTES;
    if (a->rank % 2)
        TSRI_TRY(tsr_buffer_alloc(a->context, TSR_MEMORY_HOST, BYTES, &a->source));
    a->buffers.source = a->source;
    matrix_fill(a->moves->from, a->rank, a->source);
    for (size_t i = 0; i < TSRI_COUNT(a->executors); i++)
        TSRI_TRY(tsr_executor_create(a->context, a->plans[i], NULL, &a->executors[i]));
    TSRI_TRY(reshard(a, USUAL));
    return run(a, USUAL);
}

static tsr_status check_aftermath(actor *a, const outcome *result)
{
    TSRI_TRY(matrix_verify(a->moves->from, a->rank, a->source));
    if (a->fault->recoverable) {
        if (a->fault->play != all_hit_cache) /* No data moved. */
            TSRI_TRY(matrix_verify(a->moves->to, a->rank, a->buffers.target));
        memset(a->buffers.target, 0, BYTES);
        TSRI_TRY(reshard(a, USUAL));
        return matrix_verify(a->moves->to, a->rank, a->buffers.target);
    }
    if (result->status == TSR_OK)
        return a->guilty ? TSR_OK : matrix_verify(a->moves->to, a->rank, a->buffers.target);
    bool refuses = reshard(a, USUAL) == result->status && run(a, USUAL) == result->status &&
                   prepare(a, a->plans[USUAL], NULL) == result->status &&
                   tsr_context_barrier(a->context) == result->status &&
                   strcmp(tsr_last_error(), result->message) == 0;
    return refuses ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "afterwards: %s", tsr_last_error());
}

static tsr_status live(actor *a, outcome *result)
{
    TSRI_TRY(warm_up(a));
    if (!a->fault->recoverable)
        memset(a->buffers.target, 0, BYTES);
    meet(a, WARM);
    int64_t start = tsri_now_ns();
    result->status = a->fault->play(a);
    result->seconds = (double)(tsri_now_ns() - start) * 1e-9;
    (void)snprintf(result->message, sizeof result->message, "%s", tsr_last_error());
    meet(a, HIT);
    return a->context ? check_aftermath(a, result) : TSR_OK;
}

void fault_play(const fault *f, const tsr_context_opts *opts, int rank, context_maker make,
                void *user)
{
    actor a = {f, results_map(opts->trace_dir), rank, .guilty = rank == CULPRIT};
    if (!a.results)
        return;
    outcome *result = &a.results->ranks[rank];
    tsr_status status = describe_moves(&a);
    meet(&a, ARRIVED);
    if (status != TSR_OK || make(opts, user, &a.context) != TSR_OK || live(&a, result) != TSR_OK)
        (void)snprintf(result->problem, sizeof result->problem, "%s", tsr_last_error());
    leave(&a);
    free(a.buffers.target);
    for (int i = 0; i < REQUESTS; i++) {
        tsr_plan_destroy(a.plans[i]);
        tsr_layout_destroy((tsr_layout *)a.moves[i].from);
        tsr_layout_destroy((tsr_layout *)a.moves[i].to);
    }
    result->finished = true;
    result->stage = DEAD;
    munmap(a.results, sizeof *a.results);
}
