/* Collectives on the stand-ins for CUDA: graphs, several streams, and streams that are refused. */
#include <nccl.h>

#include "base/integer.h"
#include "base/status.h"
#include "collective/scenarios.h"
#include "cuda/gpu.h"
#include "emulation/emulation.h"
#include "support/table.h"

enum {
    RANKS = 3,
    LENGTH = 2000
};

typedef struct caller {
    trial_rank rank;
    tsr_group *group;
    tsr_collective_opts opts;
    int32_t *buffers[2];
} caller;

static void fill(const caller *c, int buffer, int32_t round)
{
    int32_t values[LENGTH];
    for (int32_t i = 0; i < LENGTH; i++)
        values[i] = round + i * tsr_group_rank(c->group);
    gpu_memory.copy(c->buffers[buffer], values, sizeof values);
}

static tsr_status sum(const caller *c, int buffer, int64_t count)
{
    int32_t *data = c->buffers[buffer];
    return tsr_all_reduce(c->group, data, data, count, TSR_I32, TSR_SUM, &c->opts);
}

static tsr_status check(const caller *c, int buffer, int32_t round, int32_t count)
{
    int32_t values[LENGTH];
    gpu_memory.copy(values, c->buffers[buffer], sizeof values);
    for (int32_t i = 0; i < count; i++)
        if (values[i] != RANKS * round + i * RANKS * (RANKS - 1) / 2)
            return tsri_fail(TSR_ERR_MISMATCH, "round %d is wrong at %d", round, i);
    return TSR_OK;
}

static tsr_status sum_and_check(const caller *c, int32_t round, int32_t count)
{
    fill(c, 0, round);
    TSRI_TRY(sum(c, 0, count));
    return check(c, 0, round, count);
}

/* `graph` is to be destroyed whatever the status. */
static tsr_status capture(const caller *c, int32_t count, cudaGraph_t *graph)
{
    (void)cudaStreamBeginCapture(c->rank.stream, cudaStreamCaptureModeThreadLocal);
    tsr_status status = sum(c, 0, count);
    if (cudaStreamEndCapture(c->rank.stream, graph) != cudaSuccess)
        return tsri_fail(TSR_ERR_SYSTEM, "the capture was spoilt: %s", tsr_last_error());
    return status;
}

static tsr_status expect_invalid(tsr_status status, const char *reason)
{
    return status == TSR_ERR_INVALID && strstr(tsr_last_error(), reason)
               ? TSR_OK
               : tsri_fail(TSR_ERR_SYSTEM, "%s: %s", tsr_status_name(status), tsr_last_error());
}

static tsr_status refuse_capture(const caller *c, int32_t count, const char *reason)
{
    cudaGraph_t graph = NULL;
    tsr_status status = expect_invalid(capture(c, count, &graph), reason);
    (void)cudaGraphDestroy(graph);
    return status;
}

/* Only one rank makes the mistake, and then repeats the call. */
static tsr_status use_another_device(caller *c)
{
    for (int32_t round = 0; round < 2; round++) {
        if (tsr_group_rank(c->group) == 1) {
            (void)cudaSetDevice(0);
            tsr_status status = sum(c, 0, LENGTH);
            (void)cudaSetDevice(1);
            TSRI_TRY(expect_invalid(status, "device"));
        }
        TSRI_TRY(sum_and_check(c, round, LENGTH));
    }
    return TSR_OK;
}

static tsr_status capture_between_threads(caller *c)
{
    TSRI_TRY(sum_and_check(c, 0, LENGTH));
    TSRI_TRY(refuse_capture(c, LENGTH, "cannot be captured"));
    return sum_and_check(c, 1, LENGTH);
}

/* The graph outlives both the scratch's growth and the program that it was captured from. */
static tsr_status replay(caller *c)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t exec = NULL;
    c->opts.unchecked = true;
    TSRI_TRY(sum_and_check(c, 0, 50));
    tsr_status status = capture(c, 50, &graph);
    (void)cudaGraphInstantiate(&exec, graph, 0);
    for (int32_t round = 1; round < 3 && status == TSR_OK; round++) {
        fill(c, 0, round);
        (void)cudaGraphLaunch(exec, c->rank.stream);
        if ((status = check(c, 0, round, 50)) == TSR_OK &&
            (status = sum_and_check(c, round, LENGTH)) == TSR_OK)
            status = tsr_context_set_selector(c->rank.context, NULL, NULL);
    }
    (void)cudaGraphExecDestroy(exec);
    (void)cudaGraphDestroy(graph);
    return status;
}

/* The two calls share the context's scratch, and nothing of the caller's orders their streams. */
static tsr_status alternate_streams(caller *c)
{
    cudaStream_t streams[2] = {c->rank.stream};
    (void)cudaStreamCreateWithFlags(&streams[1], cudaStreamNonBlocking);
    tsr_status status = TSR_OK;
    for (int32_t round = 0; round < 8 && status == TSR_OK; round += 2) {
        for (int i = 0; i < 2; i++)
            fill(c, i, round + i);
        for (int i = 0; i < 2 && status == TSR_OK; i++) {
            c->opts.stream = streams[i];
            status = sum(c, i, LENGTH - i);
        }
        for (int i = 0; i < 2 && status == TSR_OK; i++)
            if ((status = tsr_context_wait_stream(c->rank.context, streams[i])) == TSR_OK)
                status = check(c, i, round + i, LENGTH - i);
    }
    (void)cudaStreamDestroy(streams[1]);
    return status;
}

static tsr_status capture_a_new_shape(caller *c)
{
    c->opts.unchecked = true;
    TSRI_TRY(refuse_capture(c, LENGTH, "before it is captured"));
    return sum_and_check(c, 0, LENGTH);
}

/* NCCL has had a reduce all along, and the other two since 2.28. */
static tsr_status count_rooted_calls(caller *c)
{
    int version;
    (void)ncclGetVersion(&version);
    uint64_t newer = version >= NCCL_VERSION(2, 28, 0) ? 2 * RANKS : 0;
    c->rank.memory = &gpu_memory;
    emu_reset_thread_counters();
    for (tsr_collective collective = TSR_REDUCE; collective <= TSR_SCATTER; collective++) {
        for (int i = 0; i < 2 * RANKS; i++) { /* Each root, in place and not. */
            collective_trial trial = {collective, NULL, TSR_F32, TSR_SUM, 30 + i, false, i % 2};
            TSRI_TRY(collective_trials_run(&c->rank, c->group, 1, &trial));
        }
    }
    emu_counters made = emu_thread_counters();
    if (made.nccl_reduces == (uint64_t)2 * RANKS && made.nccl_gathers == newer &&
        made.nccl_scatters == newer && (!newer || !made.nccl_sends))
        return TSR_OK;
    return tsri_fail(TSR_ERR_SYSTEM, "%d reduces, %d gathers, %d scatters", (int)made.nccl_reduces,
                     (int)made.nccl_gathers, (int)made.nccl_scatters);
}

/* Each rank keeps its first element and gives the next rank its second. A graph has the counts that
 * it was captured with. */
static tsr_status replay_uneven(caller *c)
{
    int own = tsr_group_rank(c->group);
    int before = (own + RANKS - 1) % RANKS;
    int64_t sent[RANKS] = {0};
    int64_t received[RANKS] = {0};
    sent[own] = sent[(own + 1) % RANKS] = received[own] = received[before] = 1;
    c->opts.counts = sent;
    c->opts.receive_counts = received;
    TSRI_TRY(tsr_all_to_all(c->group, c->buffers[0], c->buffers[1], 0, TSR_I32, &c->opts));
    cudaGraph_t graph = NULL;
    cudaGraphExec_t exec = NULL;
    c->opts.unchecked = true;
    (void)cudaStreamBeginCapture(c->rank.stream, cudaStreamCaptureModeThreadLocal);
    tsr_status status =
        tsr_all_to_all(c->group, c->buffers[0], c->buffers[1], 0, TSR_I32, &c->opts);
    (void)cudaStreamEndCapture(c->rank.stream, &graph);
    (void)cudaGraphInstantiate(&exec, graph, 0);
    int32_t values[] = {own, own};
    gpu_memory.copy(c->buffers[0], values, sizeof values);
    (void)cudaGraphLaunch(exec, c->rank.stream);
    gpu_memory.copy(values, c->buffers[1], sizeof values);
    (void)cudaGraphExecDestroy(exec);
    (void)cudaGraphDestroy(graph);
    if (status == TSR_OK &&
        (values[0] != TSRI_MIN(own, before) || values[1] != TSRI_MAX(own, before)))
        return tsri_fail(TSR_ERR_SYSTEM, "rank %d got %d and %d", own, values[0], values[1]);
    return status;
}

static const struct stream_case {
    const char *name;
    tsr_status (*run)(caller *c);
    tsr_cuda_transport transport;
    const char *algorithm;
} cases[] = {
    {"another device is current, over NCCL", use_another_device, TSR_CUDA_NCCL, "native"},
    {"another device is current, over events", use_another_device, TSR_CUDA_AUTO, "one_shot"},
    {"threads cannot be captured", capture_between_threads, TSR_CUDA_AUTO, "one_shot"},
    {"a new shape cannot be captured", capture_a_new_shape, TSR_CUDA_NCCL, "one_shot"},
    {"a graph of NCCL's own", replay, TSR_CUDA_NCCL, "native"},
    {"a graph that uses scratch", replay, TSR_CUDA_NCCL, "one_shot"},
    {"a graph of an uneven all-to-all", replay_uneven, TSR_CUDA_NCCL, NULL},
    {"calls with a root are NCCL's own", count_rooted_calls, TSR_CUDA_NCCL, NULL},
    {"two streams over NCCL", alternate_streams, TSR_CUDA_NCCL, "one_shot"},
    {"two streams over events", alternate_streams, TSR_CUDA_AUTO, "one_shot"},
};

static tsr_status rank_main(tsr_context *context, void *user)
{
    const struct stream_case *test = user;
    caller c = {.rank.context = context};
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &c.group));
    TSRI_TRY(
        gpu_open(&c.rank, (tsr_cuda_opts){.transport = test->transport, .choose_device = true}));
    c.opts = (tsr_collective_opts){sizeof c.opts, .algorithm = test->algorithm,
                                   .stream = c.rank.stream, .memory = TSR_MEMORY_CUDA};
    for (size_t i = 0; i < TSRI_COUNT(c.buffers); i++)
        c.buffers[i] = gpu_memory.allocate(LENGTH * sizeof(int32_t));
    tsr_status status = test->run(&c);
    gpu_close(&c.rank);
    for (size_t i = 0; i < TSRI_COUNT(c.buffers); i++)
        gpu_memory.release(c.buffers[i]);
    return status;
}

static void check_case(void **state)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 20};
    assert_ok(tsr_launch_threads(RANKS, &opts, rank_main, *state));
    assert_int_equal(emu_live_objects(), 0);
}

static void nccl_before_2_28_gets_sends_for_a_gather(void **state)
{
    struct stream_case test = {"", count_rooted_calls, TSR_CUDA_NCCL, NULL};
    *state = &test;
    emu_set_nccl_version(NCCL_VERSION(2, 27, 3));
    check_case(state);
    emu_set_nccl_version(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(nccl_before_2_28_gets_sends_for_a_gather)};
    return RUN_TABLE(cases, check_case) + cmocka_run_group_tests(tests, NULL, NULL);
}
