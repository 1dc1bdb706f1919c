/* The watchdog and NCCL's communicators, with ranks as threads on the stand-ins. */
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include <nccl.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"
#include "cuda/exercise.h"
#include "emulation/helpers.h"
#include "emulation/probes.h"
#include "support/table.h"

enum {
    RANKS = 3,
    CULPRIT = 2,
    SHORT_DEADLINE_US = 400000
};

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return tsri_fail(TSR_ERR_MISMATCH, "line %d, after \"%s\"", __LINE__,                  \
                             tsr_last_error());                                                    \
    } while (0)

typedef struct actor {
    const struct script *script;
    tsr_context *context;
    int rank;
    cudaStream_t stream;
    ncclComm_t borrowed;
    exercise move;
} actor;

typedef struct script {
    const char *name;
    tsr_status (*play)(actor *a);
    bool borrows;
    bool cold; /* No run comes first, so NCCL has yet to connect. */
    int variant;
} script;

static const tsr_cuda_opts over_nccl = {sizeof over_nccl, .transport = TSR_CUDA_NCCL};
static atomic_int stages[RANKS];
static ncclUniqueId id;

static void meet(const actor *a)
{
    int stage = ++stages[a->rank];
    for (int rank = 0; rank < RANKS; rank++)
        while (stages[rank] < stage)
            usleep(500);
}

static bool says(const char *fragment)
{
    return strstr(tsr_last_error(), fragment) != NULL;
}

static void shorten_deadline(const actor *a)
{
    a->context->timeout_ns = SHORT_DEADLINE_US * INT64_C(1000);
    a->context->opts.timeout_seconds = SHORT_DEADLINE_US / 1e6;
}

static tsr_status start(const actor *a)
{
    return tsr_executor_start(a->move.executor, &a->move.buffers, a->stream);
}

static tsr_status reshard(const actor *a, const tsr_move *move)
{
    tsr_reshard_opts opts = {sizeof opts, .stream = a->stream, .memory = TSR_MEMORY_CUDA};
    return tsr_reshard(a->context, 1, move, &a->move.buffers, &opts);
}

/* The stand-in ends a wait in which nothing moves with an error. */
static bool stream_ends(const actor *a)
{
    return cudaStreamSynchronize(a->stream) == cudaSuccess;
}

static tsr_status start_no_thread(actor *a)
{
    TSRI_TRY(reshard(a, &a->move.move));
    emu_reset_thread_counters();
    for (int i = 0; i < 200; i++)
        TSRI_TRY(i % 2 ? start(a) : reshard(a, &a->move.move));
    emu_counters used = emu_thread_counters();
    EXPECT(used.nccl_groups == 200 && !used.threads && !used.allocations && !used.host_waits);
    return exercise_run(&a->move, 1, a->stream);
}

/* The variant is the number of runs that are queued: more than the watchdog tells apart, or one. */
static tsr_status skip_a_run(actor *a)
{
    shorten_deadline(a);
    for (int i = 0; a->rank != CULPRIT && i < a->script->variant; i++)
        (void)start(a);
    EXPECT(stream_ends(a));
    if (a->rank != CULPRIT) {
        tsr_status status = tsr_context_status(a->context);
        EXPECT(status == TSR_ERR_TIMEOUT || status == TSR_ERR_PEER);
        EXPECT(says("timed out after 0.4 s") && says("no answer from rank 2"));
        EXPECT(!a->borrowed);
    }
    meet(a);
    return TSR_OK;
}

/* Under a scratch limit a run is many launches. The host blocks in one of them, behind the run's
 * own first transfer. With the variant the culprit aborts, long before the deadline. */
static tsr_status fill_the_launch_queue(actor *a)
{
    exercise_close(&a->move);
    TSRI_TRY(exercise_open(&a->move, a->context, (exercise_spec){"S0", "S1", 384, 16384, false}));
    TSRI_TRY(exercise_run(&a->move, 1, a->stream));
    emu_set_abort_releases_peers(false);
    meet(a);
    if (a->rank == CULPRIT && a->script->variant) {
        usleep(SHORT_DEADLINE_US);
        tsr_context_abort(a->context, "loss is NaN");
    } else if (a->rank != CULPRIT) {
        if (!a->script->variant)
            shorten_deadline(a);
        emu_set_launch_queue_depth(4);
        EXPECT(start(a) != TSR_OK);
        EXPECT(says(a->script->variant ? "loss is NaN" : "0.4 s waiting for the device"));
        EXPECT(says(a->script->variant ? "rank 2 failed" : "no answer from rank 2"));
    }
    meet(a);
    return TSR_OK;
}

static tsr_status abort_beside_a_run(actor *a)
{
    cudaGraph_t graph;
    cudaGraphExec_t replay = NULL;
    if (a->script->variant) {
        EXPECT(cudaStreamBeginCapture(a->stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
        TSRI_TRY(start(a));
        EXPECT(!cudaStreamEndCapture(a->stream, &graph) &&
               !cudaGraphInstantiate(&replay, graph, 0));
        (void)cudaGraphDestroy(graph);
    }
    if (a->rank != CULPRIT)
        EXPECT(replay ? cudaGraphLaunch(replay, a->stream) == cudaSuccess : start(a) == TSR_OK);
    meet(a);
    if (a->rank == CULPRIT && replay)
        (void)cudaGraphExecDestroy(replay);
    if (a->rank == CULPRIT)
        tsr_context_abort(a->context, "loss is NaN");
    EXPECT(stream_ends(a));
    if (a->rank != CULPRIT && replay)
        (void)cudaGraphExecDestroy(replay);
    EXPECT(tsr_context_wait_stream(a->context, a->stream) == TSR_ERR_PEER && says("loss is NaN"));
    EXPECT(a->rank == CULPRIT || says("rank 2 failed"));
    return TSR_OK;
}

/* The culprit's abort releases the others on garbage, before their own watchdogs may have looked.
 */
static tsr_status break_a_run(actor *a)
{
    if (a->rank == CULPRIT)
        emu_break_next_nccl_operation();
    tsr_status started = start(a);
    EXPECT(started == TSR_OK || started == TSR_ERR_PEER);
    EXPECT(stream_ends(a));
    EXPECT(tsr_executor_wait(a->move.executor) == TSR_ERR_PEER && says("remote error"));
    EXPECT(a->rank == CULPRIT || says("rank 2 failed"));
    return TSR_OK;
}

/* A kernel of the caller's spins for three deadlines, after a burst of runs and before one more. */
static tsr_status queue_behind_a_long_kernel(actor *a)
{
    int *flags;
    EXPECT(cudaMallocHost((void **)&flags, 2 * sizeof *flags) == cudaSuccess);
    flags[0] = 0;
    for (int i = 0; i < 150; i++)
        TSRI_TRY(start(a));
    EXPECT(stream_ends(a));
    shorten_deadline(a);
    TSRI_TRY(exercise_fill(&a->move, 5, a->stream));
    TSRI_TRY(start(a));
    EXPECT(probe_handshake(&flags[0], &flags[1], 1, a->stream) == cudaSuccess);
    TSRI_TRY(start(a));
    usleep(3 * SHORT_DEADLINE_US);
    meet(a);
    __atomic_store_n(&flags[0], 1, __ATOMIC_RELEASE);
    TSRI_TRY(tsr_executor_wait(a->move.executor));
    (void)cudaFreeHost(flags);
    return exercise_check(&a->move, 5, a->stream);
}

/* The caller's kernel does not end, as its own collective would not after a rank's death. On this
 * stream, transfers run on Tessera's side stream. */
static tsr_status time_out_behind_a_stuck_kernel(actor *a)
{
    int *flags;
    EXPECT(cudaMallocHost((void **)&flags, 2 * sizeof *flags) == cudaSuccess);
    flags[0] = 0;
    meet(a);
    shorten_deadline(a);
    EXPECT(probe_handshake(&flags[0], &flags[1], 1, cudaStreamPerThread) == cudaSuccess);
    emu_reset_thread_counters();
    tsr_status status = tsr_executor_start(a->move.executor, &a->move.buffers, cudaStreamPerThread);
    if (status == TSR_OK)
        status = tsr_executor_wait(a->move.executor);
    bool waited_for_device = emu_thread_counters().host_waits > 0;
    __atomic_store_n(&flags[0], 1, __ATOMIC_RELEASE);
    EXPECT(status != TSR_OK && says("timed out after 0.4 s") && !waited_for_device);
    EXPECT(cudaStreamSynchronize(cudaStreamPerThread) == cudaSuccess);
    (void)cudaFreeHost(flags);
    return TSR_OK;
}

/* Rank 0's run cannot end before its capture does, so its watchdog asks about it throughout. */
static tsr_status capture_beside_a_run(actor *a)
{
    if (a->rank == 0) {
        cudaGraph_t graph;
        cudaStream_t other = new_stream();
        TSRI_TRY(start(a));
        EXPECT(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal) == cudaSuccess);
        usleep(100000);
        EXPECT(cudaStreamEndCapture(other, &graph) == cudaSuccess);
        (void)cudaGraphDestroy(graph);
        (void)cudaStreamDestroy(other);
    }
    meet(a);
    TSRI_TRY(a->rank == 0 ? TSR_OK : start(a));
    return tsr_executor_wait(a->move.executor);
}

static tsr_status refuse_an_uncached_call_in_a_capture(actor *a)
{
    cudaGraph_t graph;
    EXPECT(cudaStreamBeginCapture(a->stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
    EXPECT(reshard(a, &a->move.move) == TSR_ERR_INVALID && says("cannot be captured"));
    EXPECT(cudaStreamEndCapture(a->stream, &graph) == cudaSuccess);
    (void)cudaGraphDestroy(graph);
    return TSR_OK;
}

static long count_wakings(void)
{
    long total = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        char text[300];
        (void)snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
        FILE *file = fopen(text, "r");
        bool is_watchdog = false;
        while (file && fgets(text, sizeof text, file)) {
            is_watchdog |= strstr(text, "tessera-watch") != NULL;
            if (is_watchdog && strncmp(text, "voluntary_ctxt_switches:", 24) == 0)
                total += strtol(text + 24, NULL, 10);
        }
        if (file)
            (void)fclose(file);
    }
    if (tasks)
        closedir(tasks);
    return total;
}

static tsr_status sleep_when_idle(actor *a)
{
    long before = -1;
    long after = count_wakings();
    for (int tries = 0; tries < 20 && before != after; tries++) {
        usleep(300000);
        before = after;
        after = count_wakings();
    }
    EXPECT(after > 0 && after == before);
    meet(a);
    return exercise_run(&a->move, 1, a->stream);
}

/* Using a freed handle ends the process. The variant has a run in flight meanwhile. */
static tsr_status lose_the_communicator(actor *a)
{
    TSRI_TRY(a->script->variant && a->rank == 0 ? start(a) : TSR_OK);
    meet(a);
    EXPECT(ncclCommAbort(__atomic_exchange_n(&a->borrowed, NULL, __ATOMIC_ACQ_REL)) == ncclSuccess);
    usleep(50000);
    EXPECT(start(a) != TSR_OK && says("by its owner"));
    return TSR_OK;
}

static tsr_status share_the_communicator(actor *a)
{
    tsr_cuda_opts cuda = {sizeof cuda, .nccl_comm = &a->borrowed};
    tsr_context *other;
    TSRI_TRY(tsr_context_create_nccl(
        &cuda, &(tsr_context_opts){sizeof(tsr_context_opts), 20, .no_peer_memory = true}, &other));
    meet(a);
    tsr_context_abort(a->context, "gave up");
    bool refused = tsr_context_barrier(other) == TSR_ERR_SYSTEM && says("by a context");
    tsr_context_destroy(other);
    EXPECT(refused && !a->borrowed);
    return TSR_OK;
}

static const script scripts[] = {
    {"runs start no thread and allocate nothing", .play = start_no_thread},
    {"a run that nobody waits for has a deadline", skip_a_run, .variant = 1},
    {"so has the first of many", skip_a_run, .variant = 200},
    {"so has a first connection", skip_a_run, .cold = true, .variant = 1},
    {"so has a run on a borrowed communicator", skip_a_run, .borrows = true, .variant = 1},
    {"so has its first connection", skip_a_run, true, true, 1},
    {"so has a run that fills the launch queue", .play = fill_the_launch_queue},
    {"a peer's failure frees that queue", fill_the_launch_queue, .variant = 1},
    {"a peer's failure frees the stream", .play = abort_beside_a_run},
    {"a peer's failure ends a replay", abort_beside_a_run, .variant = 1},
    {"an asynchronous error frees the streams", .play = break_a_run},
    {"time behind the caller's kernel does not count", .play = queue_behind_a_long_kernel},
    {"but a wait behind it has a deadline", .play = time_out_behind_a_stuck_kernel},
    {"the watchdog spoils no capture", .play = capture_beside_a_run},
    {"nor does a refused call", .play = refuse_an_uncached_call_in_a_capture},
    {"the watchdog sleeps when idle", .play = sleep_when_idle},
    {"an owner may abort its communicator", lose_the_communicator, .borrows = true},
    {"even under a run", lose_the_communicator, .borrows = true, .variant = 1},
    {"so may another context", share_the_communicator, .borrows = true},
};

static tsr_status prepare(actor *a)
{
    tsr_cuda_opts cuda = over_nccl;
    if (a->script->borrows) {
        EXPECT(ncclCommInitRank(&a->borrowed, RANKS, id, a->rank) == ncclSuccess);
        cuda.nccl_comm = &a->borrowed;
    }
    TSRI_TRY(tsr_context_enable_cuda(a->context, &cuda));
    TSRI_TRY(exercise_open(&a->move, a->context, (exercise_spec){"S0", "R", 6, 0, false}));
    return a->script->cold ? TSR_OK : exercise_run(&a->move, 0, a->stream);
}

static tsr_status live(tsr_context *context, void *actors)
{
    actor *a = (actor *)actors + tsr_context_rank(context);
    a->context = context;
    (void)cudaSetDevice(a->rank);
    a->stream = new_stream();
    tsr_status status = prepare(a);
    meet(a);
    if (status == TSR_OK)
        status = a->script->play(a);
    stages[a->rank] = INT32_MAX;
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    exercise_close(&a->move);
    (void)cudaStreamDestroy(a->stream);
    return tsr_fail(status, "%s", message);
}

static void check_script(void **state)
{
    const tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 60};
    actor actors[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        actors[rank] = (actor){.script = *state, .rank = rank};
        stages[rank] = 0;
    }
    if (actors->script->borrows)
        succeeds(ncclGetUniqueId(&id));
    emu_set_abort_releases_peers(true);
    int64_t objects = emu_live_objects();
    tsr_status status = tsr_launch_threads(RANKS, &opts, live, actors);
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(ncclCommAbort(actors[rank].borrowed));
    assert_ok(status);
    assert_int_equal(emu_live_objects(), objects);
}

static tsr_status enable(tsr_context *context, void *unused)
{
    (void)unused;
    (void)cudaSetDevice(tsr_context_rank(context));
    return tsr_context_enable_cuda(context, &over_nccl);
}

static void an_old_nccl_is_refused(void **state)
{
    (void)state;
    emu_set_nccl_version(NCCL_VERSION(2, 26, 5));
    assert_refused(tsr_launch_threads(2, NULL, enable, NULL), TSR_ERR_UNSUPPORTED,
                   "NCCL 2.26.5 is loaded, and Tessera needs 2.27 or later");
    emu_set_nccl_version(NCCL_VERSION(2, 27, 0));
    assert_ok(tsr_launch_threads(2, NULL, enable, NULL));
    emu_set_nccl_version(0);
}

/* Rank 0 is by then blocked in NCCL, waiting for rank 1. */
static tsr_status enable_twice(tsr_context *context, void *unused)
{
    EXPECT(enable(context, unused) != TSR_OK && says("injected failure of rank 1"));
    return enable(context, unused);
}

static void a_rank_that_cannot_join_releases_the_others(void **state)
{
    (void)state;
    int64_t objects = emu_live_objects();
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 20};
    emu_set_deadlock_seconds(600);
    for (int late = 0; late < 2; late++) {
        emu_fail_next_nccl_init(1, late);
        assert_ok(tsr_launch_threads(2, &opts, enable_twice, NULL));
        assert_int_equal(emu_live_objects(), objects);
    }
}

static const tsri_services *services;
static atomic_bool rank_0_has_failed;

static tsr_status broadcast_and_stall(const tsri_control *control, int root, void *data,
                                      size_t bytes)
{
    tsr_status status = services->broadcast(control, root, data, bytes);
    while (!rank_0_has_failed)
        usleep(1000);
    return status;
}

/* Rank 1 has been told where the ranks' events are, and stalls until rank 0 has given them up. */
static tsr_status enable_events_slowly(tsr_context *context, void *slow_services)
{
    tsri_services *slow = slow_services;
    if (tsr_context_rank(context) == 1) {
        services = context->services;
        *slow = *services;
        slow->broadcast = broadcast_and_stall;
        context->services = slow;
    } else {
        context->timeout_ns = INT64_C(2000000000);
    }
    tsr_status status = tsr_context_enable_cuda(context, NULL);
    rank_0_has_failed = true;
    EXPECT(tsr_context_rank(context) == 1 || (status != TSR_OK && says("waiting for rank 1")));
    return TSR_OK;
}

static void events_outlast_a_failed_rank_0(void **state)
{
    (void)state;
    tsri_services slow;
    int64_t objects = emu_live_objects();
    assert_ok(tsr_launch_threads(2, NULL, enable_events_slowly, &slow));
    assert_int_equal(emu_live_objects(), objects);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_nccl_is_refused), cmocka_unit_test(events_outlast_a_failed_rank_0),
        cmocka_unit_test(a_rank_that_cannot_join_releases_the_others)};
    emu_set_deadlock_seconds(5);
    int failures = RUN_TABLE(scripts, check_script);
    return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
