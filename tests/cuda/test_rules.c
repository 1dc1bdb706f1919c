/* What only the stand-ins can show: the calls that a run makes, and failures of each. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/status.h"
#include "cuda/exercise.h"
#include "emulation/helpers.h"

enum {
    RANKS = 4
};

static const tsr_cuda_opts over_nccl = {sizeof over_nccl, .transport = TSR_CUDA_NCCL,
                                        .choose_device = true};
static const tsr_cuda_opts over_events = {sizeof over_events, .choose_device = true};

static tsr_status launch(int ranks, tsr_rank_main rank_main, const void *user)
{
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 20};
    tsr_status status = tsr_launch_threads(ranks, &opts, rank_main, (void *)user);
    assert_int_equal(emu_live_objects(), 0);
    return status;
}

static const struct budget {
    const tsr_cuda_opts *opts;
    exercise_spec spec;
    uint64_t launches;
    uint64_t collectives;
    uint64_t sends;
    size_t scratch_bytes;
} budgets[] = {
    {&over_nccl, {"S0", "R", 64, 0, false}, 0, 1, 0, 0},
    {&over_nccl, {"S1", "R", 64, 0, false}, 1, 1, 0, 16384},
    {&over_nccl, {"P", "S0", 64, 0, false}, 0, 1, 0, 16384},
    {&over_nccl, {"P", "S1", 64, 0, false}, 1, 1, 0, 16384},
    {&over_nccl, {"P", "R", 64, 0, false}, 0, 1, 0, 16384},
    {&over_nccl, {"P", "R", 1028, 0, false}, 0, 1, 0, 0},
    {&over_nccl, {"S0", "S1", 64, 0, false}, 1, 1, 0, 4096},
    {&over_nccl, {"P", "S1", 64, 0, true}, 2, 0, 3, 24576},
    {&over_nccl, {"S1", "R", 64, 12288, false}, 1, 0, 3, 12288},
    {&over_nccl, {"S1", "R", 64, 6144, false}, 4, 0, 12, 6144},
    {&over_events, {"P", "S1", 64, 0, false}, 1, 0, 0, 0},
    {&over_events, {"S0", "S1", 64, 0, false}, 1, 0, 0, 0},
};

static tsr_status count_calls(const exercise *e, const struct budget *want)
{
    TSRI_TRY(exercise_fill(e, 1, NULL));
    emu_counters a = emu_thread_counters();
    TSRI_TRY(tsr_executor_start(e->executor, &e->buffers, NULL));
    emu_counters b = emu_thread_counters();
    if (b.allocations != a.allocations || b.host_waits != a.host_waits || b.copies != a.copies)
        return tsri_fail(TSR_ERR_MISMATCH, "a run allocated, waited or copied");
    size_t scratch = tsr_executor_scratch_bytes(e->executor);
    if (b.launches - a.launches != want->launches ||
        b.nccl_collectives - a.nccl_collectives != want->collectives ||
        b.nccl_sends - a.nccl_sends != want->sends || scratch != want->scratch_bytes)
        return tsri_fail(TSR_ERR_MISMATCH,
                         "row %d: %d launches, %d collectives, %d sends, %zu bytes of scratch",
                         (int)(want - budgets), (int)(b.launches - a.launches),
                         (int)(b.nccl_collectives - a.nccl_collectives),
                         (int)(b.nccl_sends - a.nccl_sends), scratch);
    return exercise_check(e, 1, NULL);
}

static tsr_status keep_to_budget(tsr_context *context, void *user)
{
    const struct budget *want = user;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, want->opts));
    tsr_status status = exercise_open(&e, context, want->spec);
    if (status == TSR_OK)
        status = count_calls(&e, want);
    exercise_close(&e);
    return status;
}

static void a_run_makes_only_the_calls_it_must(void **state)
{
    (void)state;
    for (size_t i = 0; i < TSRI_COUNT(budgets); i++)
        assert_ok(launch(RANKS, keep_to_budget, &budgets[i]));
}

typedef struct sabotage {
    const tsr_cuda_opts *opts;
    int skip;
    bool struck;
} sabotage;

static tsr_status run_until_sabotaged(tsr_context *context, void *user)
{
    static const exercise_spec specs[] = {{"P", "S1", 8, 0, false}, {"S0", "S1", 16, 256, false}};
    sabotage *plot = user;
    bool victim = tsr_context_rank(context) == 1;
    if (victim)
        emu_fail_call("", plot->skip);
    tsr_status status = tsr_context_enable_cuda(context, plot->opts);
    exercise e[TSRI_COUNT(specs)] = {0};
    for (size_t i = 0; i < TSRI_COUNT(specs) && status == TSR_OK; i++) {
        status = exercise_open(&e[i], context, specs[i]);
        if (status == TSR_OK)
            status = exercise_run(&e[i], 1, NULL);
    }
    if (victim)
        plot->struck = !emu_fail_call(NULL, 0);
    if (status != TSR_OK)
        tsr_context_abort(context, tsr_last_error());
    (void)cudaDeviceSynchronize(); /* It would fail if a stream were stuck. */
    for (size_t i = 0; i < TSRI_COUNT(specs); i++)
        exercise_close(&e[i]);
    return status;
}

static void any_call_may_fail(void **state)
{
    sabotage plot = {*state, 0, true};
    int survived = 0;
    for (; plot.struck; plot.skip++) {
        tsr_status status = launch(2, run_until_sabotaged, &plot);
        survived += plot.struck && status == TSR_OK;
        /* A few failures are survived. None may give wrong values, a wait or a leak. */
        if (status == TSR_ERR_MISMATCH || status == TSR_ERR_TIMEOUT || (status && !plot.struck))
            fail_msg("call %d: %s: %s", plot.skip, tsr_status_name(status), tsr_last_error());
    }
    assert_true(plot.skip > 30);
    assert_in_range(survived, 0, 2);
}

static tsr_status meet_asynchronous_error(tsr_context *context, void *unused)
{
    (void)unused;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_nccl));
    tsr_status status = exercise_open(&e, context, (exercise_spec){"P", "R", 8, 0, false});
    if (tsr_context_rank(context) == 1)
        emu_break_next_nccl_operation();
    if (status == TSR_OK)
        status = exercise_run(&e, 1, NULL);
    exercise_close(&e);
    return status;
}

static void an_asynchronous_error_fails_every_rank(void **state)
{
    (void)state;
    assert_refused(launch(RANKS, meet_asynchronous_error, NULL), TSR_ERR_PEER, "remote error");
}

#define EXPECT_REFUSAL(call, status, fragment)                                                     \
    do {                                                                                           \
        if ((call) != (status) || !strstr(tsr_last_error(), (fragment)))                           \
            return tsri_fail(TSR_ERR_MISMATCH, "%s gave \"%s\"", #call, tsr_last_error());         \
    } while (0)

static tsr_status misuse_exercise(const exercise *e, cudaStream_t stream)
{
    int32_t on_host[64];
    int device = tsr_context_rank(e->context);
    cudaGraph_t graph;
    EXPECT_REFUSAL(tsr_context_enable_cuda(e->context, NULL), TSR_ERR_INVALID, "already enabled");
    EXPECT_REFUSAL(
        tsr_executor_start(e->executor, &(tsr_buffers){e->buffers.source, on_host}, stream),
        TSR_ERR_INVALID, "not memory that the device can reach");
    EXPECT_REFUSAL(tsr_buffer_free(e->context, TSR_MEMORY_CUDA, on_host), TSR_ERR_INVALID,
                   "not a buffer");
    (void)cudaSetDevice(device + 1);
    EXPECT_REFUSAL(tsr_executor_start(e->executor, &e->buffers, stream), TSR_ERR_INVALID,
                   "is current");
    (void)cudaSetDevice(device);
    (void)cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    EXPECT_REFUSAL(tsr_executor_start(e->executor, &e->buffers, stream), TSR_ERR_INVALID,
                   "cannot be captured");
    (void)cudaStreamEndCapture(stream, &graph);
    (void)cudaGraphDestroy(graph);
    return exercise_run(e, 1, stream);
}

static tsr_status misuse(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_cuda_opts opts = over_nccl;
    opts.choose_device = false;
    EXPECT_REFUSAL(tsr_context_wait_stream(context, NULL), TSR_ERR_UNSUPPORTED, "not enabled");
    EXPECT_REFUSAL(tsr_context_enable_cuda(context, &opts), TSR_ERR_SYSTEM, "share a GPU");
    opts.transport = TSR_CUDA_STAGED;
    EXPECT_REFUSAL(tsr_context_enable_cuda(context, &opts), TSR_ERR_UNSUPPORTED, "staging needs");
    EXPECT_REFUSAL(
        tsr_context_enable_cuda(context, tsr_context_rank(context) ? &over_nccl : &over_events),
        TSR_ERR_MISMATCH, "different CUDA options");
    trial_rank rank = {.context = context};
    TSRI_TRY(gpu_open(&rank, over_events));
    exercise e;
    tsr_status status = exercise_open(&e, context, (exercise_spec){"S0", "R", 8, 0, false});
    if (status == TSR_OK)
        status = misuse_exercise(&e, rank.stream);
    exercise_close(&e);
    gpu_close(&rank);
    return status;
}

static void misuse_is_refused_and_loses_nothing(void **state)
{
    (void)state;
    assert_ok(launch(2, misuse, NULL));
}

/* Rank 1 gives a transposed target every other time, which under the cap rules out NCCL's own
 * all-gather. Rank 0's cached executor must follow. */
static tsr_status gather_with_changing_strides(const exercise *e)
{
    for (int round = 0; round < 4; round++) {
        bool transposed = round % 2 && tsr_context_rank(e->context) == 1;
        tsr_strides strides = {NULL, (int64_t[]){1, e->spec.side}};
        tsr_reshard_opts opts = {sizeof opts, transposed ? &strides : NULL, NULL, 1024,
                                 .memory = TSR_MEMORY_CUDA};
        uint64_t before = emu_thread_counters().nccl_collectives;
        TSRI_TRY(exercise_fill(e, round, NULL));
        TSRI_TRY(tsr_reshard(e->context, 1, &e->move, &e->buffers, &opts));
        TSRI_TRY(transposed ? TSR_OK : exercise_check(e, round, NULL));
        if (emu_thread_counters().nccl_collectives - before != (round % 2 == 0))
            return tsri_fail(TSR_ERR_MISMATCH, "round %d took the wrong route", round);
    }
    return TSR_OK;
}

static tsr_status change_strides(tsr_context *context, void *unused)
{
    (void)unused;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_nccl));
    tsr_status status = exercise_open(&e, context, (exercise_spec){"S0", "R", 32, 0, false});
    if (status == TSR_OK)
        status = gather_with_changing_strides(&e);
    exercise_close(&e);
    return status;
}

static void ranks_agree_on_native_collectives(void **state)
{
    (void)state;
    assert_ok(launch(2, change_strides, NULL));
}

static tsr_status reduce_misaligned(tsr_context *context, void *unused)
{
    (void)unused;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_nccl));
    tsr_status status = exercise_open(&e, context, (exercise_spec){"P", "S0", 1028, 0, false});
    tsr_buffers shifted = {e.buffers.source, (char *)e.buffers.target + 1};
    if (status == TSR_OK)
        status = tsr_executor_start(e.executor, &shifted, NULL);
    exercise_close(&e);
    return status;
}

static void a_misaligned_reduction_with_no_staging_is_refused(void **state)
{
    (void)state;
    assert_refused(launch(2, reduce_misaligned, NULL), TSR_ERR_INVALID, "align the buffer");
}

/* Rank 0 looks only once its stream has ended and rank 1 has failed. */
static tsr_status finish_beside_a_failure(tsr_context *context, void *user)
{
    static atomic_int stage;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_nccl));
    TSRI_TRY(exercise_open(&e, context, (exercise_spec){"S0", "R", 8, 0, false}));
    tsr_status status = tsr_executor_start(e.executor, &e.buffers, NULL);
    (void)cudaStreamSynchronize(NULL);
    bool fails = tsr_context_rank(context) == 1;
    while (stage != fails)
        usleep(100);
    if (fails)
        tsr_context_abort(context, "gave up");
    for (stage++; !fails && stage != 2;)
        usleep(100);
    if (!fails && status == TSR_OK)
        status = user ? tsr_context_wait_stream(context, NULL) : tsr_executor_wait(e.executor);
    if (!fails)
        stage = 0;
    exercise_close(&e);
    return status;
}

static void a_finished_run_is_not_trusted_once_a_peer_has_failed(void **state)
{
    (void)state;
    assert_refused(launch(2, finish_beside_a_failure, NULL), TSR_ERR_PEER, "gave up");
    assert_refused(launch(2, finish_beside_a_failure, "the stream"), TSR_ERR_PEER, "gave up");
}

static tsr_status run_on_own_default_stream(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_status status = tsr_context_enable_cuda(context, &over_nccl);
    for (size_t i = 0; i < TSRI_COUNT(budgets) && status == TSR_OK; i++) {
        exercise e = {0};
        if (budgets[i].spec.side == 64)
            status = exercise_open(&e, context, budgets[i].spec);
        if (status == TSR_OK && e.executor)
            status = exercise_run(&e, (int)i, cudaStreamPerThread);
        exercise_close(&e);
    }
    return status;
}

static void nccl_follows_the_per_thread_stream(void **state)
{
    (void)state;
    assert_ok(launch(RANKS, run_on_own_default_stream, NULL));
}

static tsr_status free_behind_a_broken_run(tsr_context *context, void *unused)
{
    (void)unused;
    exercise e;
    void *other;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_nccl));
    TSRI_TRY(tsr_buffer_alloc(context, TSR_MEMORY_CUDA, 1, &other));
    TSRI_TRY(exercise_open(&e, context, (exercise_spec){"P", "R", 8, 0, false}));
    emu_break_next_nccl_operation();
    tsr_status status = tsr_executor_start(e.executor, &e.buffers, NULL);
    tsr_status freed = tsr_buffer_free(context, TSR_MEMORY_CUDA, other);
    if (status == TSR_OK)
        status = freed != TSR_OK ? freed : tsr_context_barrier(context);
    exercise_close(&e);
    return status;
}

static void freeing_does_not_hang_behind_a_run(void **state)
{
    (void)state;
    assert_refused(launch(2, free_behind_a_broken_run, NULL), TSR_ERR_PEER, "remote error");
}

/* All ranks hit their caches, so only the vote can tell rank 0 of rank 1's mistakes. */
static tsr_status misuse_eagerly(const exercise *e, cudaStream_t stream)
{
    tsr_reshard_opts opts = {sizeof opts, .stream = stream, .memory = TSR_MEMORY_CUDA};
    int rank = tsr_context_rank(e->context);
    tsr_status refusal = rank ? TSR_ERR_INVALID : TSR_ERR_PEER;
    cudaGraph_t graph;
    TSRI_TRY(tsr_reshard(e->context, 1, &e->move, &e->buffers, &opts));
    (void)cudaSetDevice(0);
    EXPECT_REFUSAL(tsr_reshard(e->context, 1, &e->move, &e->buffers, &opts), refusal, "is current");
    (void)cudaSetDevice(rank);
    if (rank)
        (void)cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    EXPECT_REFUSAL(tsr_reshard(e->context, 1, &e->move, &e->buffers, &opts), refusal,
                   "cannot be captured");
    if (rank && cudaStreamEndCapture(stream, &graph) == cudaSuccess)
        (void)cudaGraphDestroy(graph);
    return exercise_run(e, 1, stream);
}

static tsr_status misuse_the_cache(tsr_context *context, void *unused)
{
    (void)unused;
    trial_rank rank = {.context = context};
    TSRI_TRY(gpu_open(&rank, over_nccl));
    exercise e;
    tsr_status status = exercise_open(&e, context, (exercise_spec){"S0", "R", 8, 0, false});
    if (status == TSR_OK)
        status = misuse_eagerly(&e, rank.stream);
    exercise_close(&e);
    gpu_close(&rank);
    return status;
}

static void an_eager_call_votes_on_its_device_and_stream(void **state)
{
    (void)state;
    assert_ok(launch(2, misuse_the_cache, NULL));
}

static tsr_status read_without_access(tsr_context *context, void *unused)
{
    (void)unused;
    exercise e;
    TSRI_TRY(tsr_context_enable_cuda(context, &over_events));
    tsr_status status = exercise_open(&e, context, (exercise_spec){"S0", "R", 8, 0, false});
    if (tsr_context_rank(context) == 0)
        (void)cudaDeviceDisablePeerAccess(1);
    if (status == TSR_OK)
        status = exercise_run(&e, 1, NULL);
    exercise_close(&e);
    return status;
}

static void a_buffer_out_of_the_readers_reach_is_refused(void **state)
{
    (void)state;
    assert_refused(launch(2, read_without_access, NULL), TSR_ERR_UNSUPPORTED,
                   "cannot read rank 1's buffer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_makes_only_the_calls_it_must),
        {"any call over NCCL may fail", any_call_may_fail, NULL, NULL, (void *)&over_nccl},
        {"any call over events may fail", any_call_may_fail, NULL, NULL, (void *)&over_events},
        cmocka_unit_test(an_asynchronous_error_fails_every_rank),
        cmocka_unit_test(misuse_is_refused_and_loses_nothing),
        cmocka_unit_test(ranks_agree_on_native_collectives),
        cmocka_unit_test(a_misaligned_reduction_with_no_staging_is_refused),
        cmocka_unit_test(a_finished_run_is_not_trusted_once_a_peer_has_failed),
        cmocka_unit_test(nccl_follows_the_per_thread_stream),
        cmocka_unit_test(freeing_does_not_hang_behind_a_run),
        cmocka_unit_test(an_eager_call_votes_on_its_device_and_stream),
        cmocka_unit_test(a_buffer_out_of_the_readers_reach_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
