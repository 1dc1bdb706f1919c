/* One rank of four goes wrong on each CUDA transport, on the stand-ins. This process only forks
 * and judges, since their threads would not survive a fork. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"
#include "cuda/exercise.h"
#include "faults/sockets.h"
#include "support/directory.h"
#include "support/table.h"

enum {
    RANKS = 4,
    CULPRIT = 2,
    DEADLINE_SECONDS = 30, /* The deadline, unless one is meant to pass. */
    SHORT_DEADLINE_NS = 200000000
};

typedef enum fault {
    OTHER_LAYOUT,
    SKIP,
    STALL,
    KILL,
    FAULTS
} fault;

typedef struct route {
    const char *name;
    tsr_cuda_opts cuda;
    bool threads;
    bool apart;                /* No peer memory, as on different hosts. */
    tsr_status first[FAULTS];  /* What the first rank to notice gets; TSR_OK if it cannot be. */
    bool names_culprit_itself; /* The host waits for ranks, not just for the device. */
} route;

#define FIRST(skip, kill) .first = {TSR_ERR_MISMATCH, skip, TSR_ERR_TIMEOUT, kill}

static const route routes[] = {
    {"events", .threads = true, FIRST(TSR_ERR_MISMATCH, TSR_OK), true},
    {"ipc", {.ipc = true, .ipc_heap_bytes = 1}, FIRST(TSR_ERR_MISMATCH, TSR_ERR_PEER), true},
    {"staged",
     {.transport = TSR_CUDA_STAGED},
     .apart = true,
     FIRST(TSR_ERR_TIMEOUT, TSR_ERR_TIMEOUT),
     true},
    {"nccl", {.transport = TSR_CUDA_NCCL}, FIRST(TSR_ERR_TIMEOUT, TSR_ERR_TIMEOUT)},
    {"nccl_between_hosts",
     {.transport = TSR_CUDA_NCCL},
     .apart = true,
     FIRST(TSR_ERR_TIMEOUT, TSR_ERR_TIMEOUT)},
};

typedef struct outcome {
    atomic_int stage;
    tsr_status status;
    double seconds;
    char message[TSRI_MESSAGE_BYTES];
} outcome;

typedef struct actor {
    const route *route;
    fault fault;
    outcome *outcomes; /* By rank, shared. */
    int rank;
    tsr_context *context;
    exercise moves[2];
} actor;

static void require(const actor *a, bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s: %s\n", a->rank, what, tsr_last_error());
    _exit(1);
}

#define REQUIRE(a, condition) require(a, condition, #condition)

static void meet(const actor *a, int stage)
{
    a->outcomes[a->rank].stage = stage;
    for (int rank = 0; rank < RANKS; rank++)
        while (a->outcomes[rank].stage < stage)
            usleep(1000);
}

static tsr_status play(actor *a)
{
    bool guilty = a->rank == CULPRIT;
    const exercise *e = &a->moves[guilty];
    if (a->fault == OTHER_LAYOUT)
        return tsr_reshard(
            a->context, 1, &e->move, &e->buffers,
            &(tsr_reshard_opts){sizeof(tsr_reshard_opts), .memory = TSR_MEMORY_CUDA});
    if (guilty && a->fault == KILL) {
        a->outcomes[a->rank].stage = INT32_MAX;
        (void)raise(SIGKILL);
    }
    if (guilty && a->fault == STALL)
        return TSR_OK;
    return tsr_executor_run(e->executor, &e->buffers, NULL);
}

static void *live(void *user)
{
    static const exercise_spec specs[] = {{"S0", "S1", 64, 0, false}, {"S0", "R", 64, 0, false}};
    actor *a = user;
    outcome *own = &a->outcomes[a->rank];
    tsr_cuda_opts cuda = a->route->cuda;
    cuda.struct_size = sizeof cuda;
    cuda.choose_device = true;
    REQUIRE(a, tsr_context_enable_cuda(a->context, &cuda) == TSR_OK);
    for (int i = 0; i < 2; i++) {
        REQUIRE(a, exercise_open(&a->moves[i], a->context, specs[i]) == TSR_OK);
        REQUIRE(a, exercise_run(&a->moves[i], 0, NULL) == TSR_OK);
    }
    meet(a, 1);
    if (a->route->first[a->fault] == TSR_ERR_TIMEOUT) {
        a->context->timeout_ns = SHORT_DEADLINE_NS;
        a->context->opts.timeout_seconds = SHORT_DEADLINE_NS / 1e9;
    }
    int64_t start = tsri_now_ns();
    own->status = play(a);
    own->seconds = (double)(tsri_now_ns() - start) / 1e9;
    (void)snprintf(own->message, sizeof own->message, "%s", tsr_last_error());
    meet(a, 2);

    REQUIRE(a, cudaDeviceSynchronize() == cudaSuccess);
    exercise source = a->moves[0];
    source.spec.to = source.spec.from;
    source.move.to = source.move.from;
    source.buffers.target = (void *)source.buffers.source;
    REQUIRE(a, exercise_check(&source, 0, NULL) == TSR_OK);
    if (own->status != TSR_OK)
        REQUIRE(a, exercise_run(a->moves, 1, NULL) ==
                       (a->fault == OTHER_LAYOUT ? TSR_OK : own->status));
    exercise_close(&a->moves[0]);
    exercise_close(&a->moves[1]);
    tsr_context_destroy(a->context);
    return NULL;
}

static void live_as_threads(actor a, const tsr_context_opts *opts)
{
    tsr_context *contexts[RANKS];
    actor actors[RANKS];
    pthread_t threads[RANKS];
    REQUIRE(&a, tsr_context_create_threads(RANKS, opts, contexts) == TSR_OK);
    for (a.rank = 0; a.rank < RANKS; a.rank++) {
        a.context = contexts[a.rank];
        actors[a.rank] = a;
        REQUIRE(&a, pthread_create(&threads[a.rank], NULL, live, &actors[a.rank]) == 0);
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
}

static void live_as_child(actor a, const sockets *all, const char *directory)
{
    tsr_context_opts opts = {.struct_size = sizeof opts,
                             .timeout_seconds = DEADLINE_SECONDS,
                             .no_peer_memory = a.route->apart,
                             .trace_dir = directory};
    alarm(2 * DEADLINE_SECONDS);
    if (a.route->threads) {
        live_as_threads(a, &opts);
    } else {
        tsr_transport transport = sockets_transport(all, a.rank, !a.route->apart);
        REQUIRE(&a, tsr_context_create(&transport, &opts, &a.context) == TSR_OK);
        live(&a);
    }
    _exit(0);
}

static void play_in_children(actor a, const char *directory)
{
    sockets all;
    pid_t children[RANKS];
    int statuses[RANKS];
    int count = a.route->threads ? 1 : RANKS;
    assert_true(sockets_open(RANKS, &all));
    for (a.rank = 0; a.rank < count; a.rank++) {
        assert_true((children[a.rank] = fork()) >= 0);
        if (children[a.rank] == 0)
            live_as_child(a, &all, directory);
    }
    for (int rank = 0; rank < count; rank++)
        assert_int_equal(waitpid(children[rank], &statuses[rank], 0), children[rank]);
    sockets_keep(&all, -1);
    for (int rank = 0; rank < count; rank++)
        assert_int_equal(statuses[rank], a.fault == KILL && rank == CULPRIT ? SIGKILL : 0);
}

/* With peer memory, a rank may hear of the error from another before it meets it itself. */
static void judge_errors(const actor *a)
{
    tsr_status first = a->route->first[a->fault];
    bool relays = !a->route->apart && a->fault != OTHER_LAYOUT;
    for (int rank = 0; rank < RANKS; rank++) {
        const outcome *got = &a->outcomes[rank];
        bool named = strstr(got->message, "rank 2") || strstr(got->message, "ranks 2") ||
                     strstr(got->message, ", 2");
        if (rank != CULPRIT &&
            ((got->status != first && !(relays && got->status == TSR_ERR_PEER)) ||
             (a->route->names_culprit_itself && !named) || got->seconds > DEADLINE_SECONDS / 2.0))
            fail_msg("fault %d, rank %d, after %g s: %s: %s", a->fault, rank, got->seconds,
                     tsr_status_name(got->status), got->message);
    }
}

static void judge_trace(const actor *a, const char *directory)
{
    tsr_trace *trace;
    char *text;
    assert_ok(tsr_trace_load(directory, &trace));
    assert_ok(tsr_trace_to_text(trace, &text));
    if (!strstr(text, "Look at rank 2:\n"))
        fail_msg("fault %d: %s", a->fault, text);
    tsr_text_free(text);
    tsr_trace_destroy(trace);
}

static void check_route(void **state)
{
    actor a = {.route = *state};
    for (a.fault = 0; a.fault < FAULTS && a.route->first[a.fault] != TSR_OK; a.fault++) {
        test_path directory = test_make_directory();
        a.outcomes = mmap(NULL, RANKS * sizeof *a.outcomes, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        assert_true(a.outcomes != MAP_FAILED);
        play_in_children(a, directory.text);
        judge_errors(&a);
        judge_trace(&a, directory.text);
        munmap(a.outcomes, RANKS * sizeof *a.outcomes);
        test_remove_directory(directory.text);
    }
}

int main(void)
{
    return RUN_TABLE(routes, check_route);
}
