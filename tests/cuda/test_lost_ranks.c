/* A process of four dies or stalls while the others are in CUDA's own wait, or are leaving. This
 * process only forks and judges, since the stand-ins' threads would not survive a fork. */
#include <stdatomic.h>
#include <sys/mman.h>

#include "comm/context.h"
#include "cuda/exercise.h"
#include "emulation/children.h"
#include "emulation/emulation.h"
#include "emulation/probes.h"
#include "faults/notices.h"
#include "faults/sockets.h"
#include "support/table.h"

enum {
    RANKS = 4,
    CULPRIT = 2,
    DEADLINE_SECONDS = 40 /* The deadline, unless one is meant to pass. */
};

typedef struct script {
    const char *name;
    void (*play)(const struct script *s);
    int ranks_per_node;
    bool ipc;
    const char *message; /* Part of every survivor's. */
} script;

static atomic_int *stages; /* By rank, shared. */
static int rank;
static tsr_context *context;
static exercise move;

#define REQUIRE(condition) require(condition, #condition)

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s: %s\n", rank, what, tsr_last_error());
    stages[rank] = INT32_MAX;
    _exit(1);
}

static void meet(void)
{
    int stage = ++stages[rank];
    for (int other = 0; other < RANKS; other++)
        while (stages[other] < stage)
            usleep(1000);
}

static void shorten_deadline(void)
{
    context->timeout_ns = 1500000000;
    context->opts.timeout_seconds = 1.5;
}

static tsr_status enable(const script *s)
{
    tsr_cuda_opts cuda = {sizeof cuda, .ipc_heap_bytes = 1, .ipc = s->ipc, .choose_device = true};
    return tsr_context_enable_cuda(context, &cuda);
}

static void warm_up(const script *s)
{
    REQUIRE(enable(s) == TSR_OK);
    REQUIRE(exercise_open(&move, context, (exercise_spec){"S0", "R", 64, 0, false}) == TSR_OK);
    REQUIRE(exercise_run(&move, 0, NULL) == TSR_OK);
    meet();
    REQUIRE(notices_sent() == 0);
}

static void start(void)
{
    REQUIRE(tsr_executor_start(move.executor, &move.buffers, NULL) == TSR_OK);
}

/* The stand-in fails a wait in which nothing moves for long. */
static void survive(const script *s)
{
    REQUIRE(cudaStreamSynchronize(NULL) == cudaSuccess);
    tsr_status status = tsr_executor_wait(move.executor);
    REQUIRE(status == TSR_ERR_PEER || status == TSR_ERR_TIMEOUT);
    REQUIRE(strstr(tsr_last_error(), s->message) && !strstr(tsr_last_error(), "from ranks"));
}

/* With IPC every rank must enqueue, so the culprit does, and its device never gets there. */
static void die(const script *s)
{
    warm_up(s);
    if (s->ranks_per_node) /* The other node cannot see the death. */
        shorten_deadline();
    int *flags;
    REQUIRE(cudaMallocHost((void **)&flags, 2 * sizeof *flags) == cudaSuccess);
    flags[0] = rank != CULPRIT;
    REQUIRE(probe_handshake(&flags[0], &flags[1], 1, NULL) == cudaSuccess);
    if (rank != CULPRIT || s->ipc)
        start();
    if (rank == CULPRIT) {
        stages[rank] = INT32_MAX;
        _exit(0);
    }
    survive(s);
}

static void stall(const script *s)
{
    warm_up(s);
    shorten_deadline();
    emu_set_abort_releases_peers(false);
    if (rank != CULPRIT) {
        start();
        survive(s);
    }
    meet();
}

/* The culprit's abort releases the other nodes' streams on garbage, and they look only then. */
static void release_garbage(const script *s)
{
    warm_up(s);
    if (rank == CULPRIT)
        emu_break_next_nccl_operation();
    start();
    REQUIRE(cudaStreamSynchronize(NULL) == cudaSuccess);
    if (rank == CULPRIT)
        REQUIRE(tsr_context_status(context) == TSR_ERR_PEER);
    meet();
    if (rank != CULPRIT)
        survive(s);
}

/* Ranks that wait in Tessera hear of an abort on another node at once. */
static void give_up(const script *s)
{
    warm_up(s);
    if (rank == CULPRIT) {
        tsr_context_abort(context, "loss is NaN");
    } else {
        start();
        REQUIRE(tsr_executor_wait(move.executor) == TSR_ERR_PEER);
        survive(s);
    }
}

/* The culprit keeps its communicator until the others have destroyed theirs. */
static void stay(const script *s)
{
    warm_up(s);
    emu_set_deadlock_seconds(10 * DEADLINE_SECONDS);
    shorten_deadline();
    if (rank != CULPRIT) {
        exercise_close(&move);
        tsr_context_destroy(context);
    }
    meet();
    _exit(0);
}

static void lack_atomics(const script *s)
{
    setenv("TESSERA_EMU_PEER_ATOMICS", "0", true);
    REQUIRE(enable(s) == TSR_ERR_UNSUPPORTED && strstr(tsr_last_error(), s->message));
    REQUIRE(tsr_context_barrier(context) == TSR_OK);
}

static const script scripts[] = {
    {"a death frees the node's streams", die, 0, false, "rank 2 (process"},
    {"with IPC too", die, 0, true, "rank 2 (process"},
    {"its node tells the other", die, 2, false, "rank 2 (process"},
    {"a rank that dies alone is named", die, 1, false, "no answer from rank 2"},
    {"a stalled rank is named in its node", stall, 0, false, "no answer from rank 2"},
    {"and between nodes", stall, 1, false, "no answer from rank 2"},
    {"and in nodes of two", stall, 2, false, "no answer from rank 2"},
    {"garbage from another node is not trusted", release_garbage, 1, false, "rank 2 failed"},
    {"an abort reaches other nodes", give_up, 1, false, "rank 2 failed: loss is NaN"},
    {"destroying does not wait for ever for the node", stay, 0, false, NULL},
    {"IPC needs atomics between the devices", lack_atomics, 0, true, "no native atomics"},
};

static void live(const script *s, const sockets *all)
{
    tsr_context_opts opts = {.struct_size = sizeof opts,
                             .timeout_seconds = DEADLINE_SECONDS,
                             .ranks_per_node = s->ranks_per_node};
    tsr_transport transport = sockets_transport(all, rank, false);
    notices_add(&transport);
    alarm(DEADLINE_SECONDS / 2);
    emu_set_deadlock_seconds(DEADLINE_SECONDS / 4.0);
    REQUIRE(tsr_context_create(&transport, &opts, &context) == TSR_OK);
    s->play(s);
    stages[rank] = INT32_MAX;
    if (move.context)
        exercise_close(&move);
    tsr_context_destroy(context);
    _exit(0);
}

static void check_script(void **state)
{
    sockets all;
    pid_t children[RANKS];
    stages = mmap(NULL, RANKS * sizeof *stages, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                  -1, 0);
    assert_true(stages != MAP_FAILED && sockets_open(RANKS, &all) && notices_open());
    for (rank = 0; rank < RANKS; rank++)
        if ((children[rank] = fork_plain()) == 0)
            live(*state, &all);
    int clean = 0;
    for (rank = 0; rank < RANKS; rank++)
        clean += exited_cleanly(children[rank]);
    sockets_keep(&all, -1);
    notices_close();
    munmap(stages, RANKS * sizeof *stages);
    assert_int_equal(clean, RANKS);
}

int main(void)
{
    return RUN_TABLE(scripts, check_script);
}
