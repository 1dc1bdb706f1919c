/* Streams, graphs, borrowed communicators and deadlines, on four processes. */
#include <stdio.h>
#include <stdlib.h>

#include <nccl.h>

#include <tessera/mpi.h>

#include "base/integer.h"
#include "comm/context.h"
#include "cuda/exercise.h"
#include "support/test.h"
#include "sync/weights.h"

#define succeeds(call) assert_int_equal((call), 0)

static int own_rank;
static int ranks;
static cudaStream_t streams[2];

/* Native in place, native through staging, one set of transfers, and several that overlap. */
static const exercise_spec specs[] = {
    {"S0", "R", 64, 0, false},  {"P", "R", 128, 0, false},      {"P", "S1", 64, 0, false},
    {"S0", "S1", 64, 0, false}, {"S1", "R", 128, 16384, false}, {"P", "R", 128, 16384, true},
};

static tsr_context *open_context(tsr_cuda_opts cuda, double timeout_seconds)
{
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = timeout_seconds};
    tsr_context *context;
    cuda.struct_size = sizeof cuda;
    assert_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    assert_ok(tsr_context_enable_cuda(context, &cuda));
    return context;
}

static cudaGraphExec_t capture(const exercise *e)
{
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    succeeds(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    assert_ok(tsr_executor_run(e->executor, &e->buffers, streams[0]));
    succeeds(cudaStreamEndCapture(streams[0], &graph));
    succeeds(cudaGraphInstantiate(&replay, graph, 0));
    succeeds(cudaGraphDestroy(graph));
    return replay;
}

static void replays_mix_with_runs(void **state)
{
    tsr_context *context = open_context(*(tsr_cuda_opts *)*state, 60);
    for (size_t i = 0; i < TSRI_COUNT(specs); i++) {
        exercise e;
        assert_ok(exercise_open(&e, context, specs[i]));
        cudaGraphExec_t replay = capture(&e);
        for (int round = 0; round < 6; round += 2) {
            assert_ok(exercise_fill(&e, round, streams[0]));
            succeeds(cudaGraphLaunch(replay, streams[0]));
            assert_ok(tsr_context_wait_stream(context, streams[0]));
            assert_ok(exercise_check(&e, round, streams[0]));
            assert_ok(exercise_run(&e, round + 1, streams[0]));
        }
        succeeds(cudaGraphExecDestroy(replay));
        exercise_close(&e);
    }
    tsr_context_destroy(context);
}

/* Cuts the values in dimension `dim`, and replicates the other arrays. */
static void place(const trial_rank *rank, const whole_weight *whole, int dim, local_weight *out)
{
    tsr_mesh *mesh;
    tsr_layout *layouts[ROLES] = {0};
    const tsr_placement cut = tsr_shard(dim);
    assert_ok(tsr_mesh_create(1, &ranks, NULL, NULL, &mesh));
    for (int role = 0; role < ROLES; role++) {
        const whole_array *a = &whole->arrays[role];
        if (a->dtype)
            assert_ok(tsr_layout_create(mesh, a->ndim, a->shape, role == VALUES, &cut, NULL,
                                        &layouts[role]));
    }
    place_weight(rank, whole, layouts, dim == 0, false, out);
    tsr_mesh_destroy(mesh);
}

/* A source whose rows cut the blocks, and the target that the host makes of it. */
static void place_pair(const trial_rank *rank, const char *const *forms, float size,
                       local_weight *pair)
{
    const int64_t shape[] = {200, 512};
    whole_weight wholes[] = {new_weight("w", "f32", 2, shape), new_weight("w", forms[0], 2, shape),
                             new_weight("w", forms[1], 2, shape)};
    float *numbers = (float *)(void *)wholes->arrays->data;
    for (int64_t i = 0; i < shape[0] * shape[1]; i++)
        numbers[i] = size * (float)((i * 7919 % 2001 - 1000) * (1 + (i >> 12)));
    for (int i = 0; i < 2; i++) {
        assert_ok(sync_alone(NULL, 1, &wholes[i], &wholes[i + 1]));
        place(rank, &wholes[i + 1], i, &pair[i]);
    }
    for (size_t i = 0; i < TSRI_COUNT(wholes); i++)
        free_weight(&wholes[i]);
}

/* The weights shrink, so a maximum that a replay did not clear would show. */
static void replay_sync(const trial_rank *rank, const char *const *forms, size_t scratch_limit)
{
    local_weight own[2];
    place_pair(rank, forms, 1, own);
    const tsr_sync_opts opts = {sizeof opts, .scratch_limit = scratch_limit,
                                .memory = TSR_MEMORY_CUDA};
    tsr_sync *sync;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_ok(tsr_sync_create(rank->context, 1, own[0].tensors, 1, own[1].tensors, &opts, &sync));
    succeeds(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    assert_ok(tsr_sync_start(sync, own[0].tensors, own[1].tensors, streams[0]));
    assert_ok(tsr_sync_wait(sync));
    succeeds(cudaStreamEndCapture(streams[0], &graph));
    succeeds(cudaGraphInstantiate(&replay, graph, 0));
    succeeds(cudaGraphDestroy(graph));
    for (int round = 1; round <= 3; round++) {
        local_weight next[2];
        place_pair(rank, forms, 1.0F / (float)(round * round * 9), next);
        for (int role = 0; role < ROLES && next[0].bytes[role]; role++)
            gpu_memory.copy(own[0].tensors[role].data, next[0].expected[role], next[0].bytes[role]);
        if (round == 2) /* A run between the replays. */
            assert_ok(tsr_sync_start(sync, own[0].tensors, own[1].tensors, streams[0]));
        else
            succeeds(cudaGraphLaunch(replay, streams[0]));
        assert_ok(tsr_context_wait_stream(rank->context, streams[0]));
        local_weight written = own[1];
        memcpy(written.expected, next[1].expected, sizeof written.expected);
        assert_ok(check_weight(rank, &written));
        release_weight(rank, &next[0]);
        release_weight(rank, &next[1]);
    }
    succeeds(cudaGraphExecDestroy(replay));
    tsr_sync_destroy(sync);
    release_weight(rank, &own[0]);
    release_weight(rank, &own[1]);
}

static void quantised_syncs_replay(void **state)
{
    const trial_rank rank = {open_context(*(tsr_cuda_opts *)*state, 60), .memory = &gpu_memory};
    replay_sync(&rank, (const char *[]){"bf16", "fp8-block"}, 0);
    replay_sync(&rank, (const char *[]){"f32", "nvfp4+"}, 1 << 15); /* In several waves. */
    replay_sync(&rank, (const char *[]){"mxfp4", "fp8-channel"}, 0);
    tsr_context_destroy(rank.context);
}

/* Two runs share an executor's scratch, and nothing of the caller's orders their streams. */
static void runs_on_two_streams_take_turns(void **state)
{
    tsr_context *context = open_context(*(tsr_cuda_opts *)*state, 60);
    for (size_t i = 0; i < TSRI_COUNT(specs); i++) {
        exercise e[2];
        for (int k = 0; k < 2; k++)
            assert_ok(exercise_open(&e[k], context, specs[i]));
        for (int round = 0; round < 8; round++) {
            assert_ok(exercise_fill(&e[round % 2], round, streams[round % 2]));
            assert_ok(tsr_executor_start(e->executor, &e[round % 2].buffers, streams[round % 2]));
            for (int k = 0; round % 2 && k < 2; k++)
                assert_ok(exercise_check(&e[k], round - 1 + k, streams[k]));
        }
        exercise_close(&e[0]);
        exercise_close(&e[1]);
    }
    tsr_context_destroy(context);
}

static ncclComm_t make_comm(void)
{
    ncclUniqueId id;
    ncclComm_t comm;
    if (own_rank == 0)
        succeeds(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    succeeds(ncclCommInitRank(&comm, ranks, id, own_rank));
    return comm;
}

static void a_communicator_alone_makes_a_context(void **state)
{
    (void)state;
    ncclComm_t comm = make_comm();
    tsr_cuda_opts cuda = {.struct_size = sizeof cuda, .nccl_comm = &comm};
    for (int apart = 0; apart < 2; apart++) {
        tsr_context_opts opts = {.struct_size = sizeof opts, .no_peer_memory = apart};
        tsr_context *context;
        assert_ok(tsr_context_create_nccl(&cuda, &opts, &context));
        assert_int_equal(tsr_context_rank(context), own_rank);
        for (size_t i = 0; i < TSRI_COUNT(specs); i++) {
            exercise e;
            assert_ok(exercise_open(&e, context, specs[i]));
            assert_ok(exercise_run(&e, apart, streams[0]));
            exercise_close(&e);
        }
        tsr_context_destroy(context);
    }
    assert_non_null(comm);
    succeeds(ncclCommDestroy(comm));
}

/* Over MPI if `cuda` has no communicator. */
static tsr_status create(const tsr_cuda_opts *cuda, const tsr_context_opts *opts, tsr_context **out)
{
    return cuda->nccl_comm ? tsr_context_create_nccl(cuda, opts, out)
                           : tsr_context_create_mpi(MPI_COMM_WORLD, opts, out);
}

static void one_ranks_mistake_in_creation_reaches_all(void **state)
{
    (void)state;
    ncclComm_t comm = make_comm();
    bool guilty = own_rank == 1;
    tsr_status expected = guilty ? TSR_ERR_INVALID : TSR_ERR_PEER;
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 60};
    tsr_context_opts unsized = {.struct_size = 3};
    tsr_cuda_opts cuda = TSR_CUDA_OPTS_INIT;
    tsr_context *context;
    for (int over_nccl = 0; over_nccl < 2; over_nccl++) {
        cuda.nccl_comm = over_nccl ? &comm : NULL;
        assert_refused(create(&cuda, guilty ? &unsized : &opts, &context), expected, "size is 3");
        assert_refused(create(&cuda, &opts, guilty ? NULL : &context), expected, "out is NULL");
    }
    struct {
        tsr_cuda_opts known;
        size_t unknown;
    } newer = {cuda, guilty};
    newer.known.struct_size = sizeof newer;
    assert_refused(create(&newer.known, &opts, &context),
                   guilty ? TSR_ERR_UNSUPPORTED : TSR_ERR_PEER, "does not know");
    assert_non_null(comm);
    succeeds(ncclCommDestroy(comm));
}

/* One rank times out, and the others may hear of that first. */
static void assert_gave_up(tsr_status status)
{
    if ((status != TSR_ERR_TIMEOUT && status != TSR_ERR_PEER) ||
        !strstr(tsr_last_error(), "timed out"))
        fail_msg("%s: %s", tsr_status_name(status), status ? tsr_last_error() : "");
}

/* Set-up is slow on a shared GPU, so the deadline is shortened only for the wait under test. */
static void shorten_deadline(tsr_context *context)
{
    context->opts.timeout_seconds = 0.3;
    context->timeout_ns = 300000000;
}

static void an_absent_rank_costs_a_deadline_and_the_communicator(void **state)
{
    (void)state;
    ncclComm_t comm = make_comm();
    tsr_context *context = open_context((tsr_cuda_opts){.nccl_comm = &comm}, 60);
    exercise e;
    assert_ok(exercise_open(&e, context, specs[0]));
    assert_ok(exercise_run(&e, 0, streams[0]));
    MPI_Barrier(MPI_COMM_WORLD);
    shorten_deadline(context);
    if (own_rank != 0) {
        tsr_status status = tsr_executor_run(e.executor, &e.buffers, streams[0]);
        assert_true(status == TSR_ERR_TIMEOUT || status == TSR_ERR_PEER);
        assert_null(comm);
        succeeds(cudaStreamSynchronize(streams[0]));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    exercise_close(&e);
    tsr_context_destroy(context);
    succeeds(ncclCommAbort(comm));
}

/* The host does not watch this replay, so only the kernel's own bound can end it. */
static void a_spin_on_an_absent_rank_ends(void **state)
{
    (void)state;
    tsr_context *context = open_context((tsr_cuda_opts){.ipc = true}, 60);
    exercise e;
    assert_ok(exercise_open(&e, context, specs[0]));
    MPI_Barrier(MPI_COMM_WORLD);
    shorten_deadline(context);
    cudaGraphExec_t replay = capture(&e);
    if (own_rank != 0) {
        succeeds(cudaGraphLaunch(replay, streams[0]));
        succeeds(cudaStreamSynchronize(streams[0]));
        assert_gave_up(tsr_context_wait_stream(context, streams[0]));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    succeeds(cudaGraphExecDestroy(replay));
    exercise_close(&e);
    tsr_context_destroy(context);
}

/* NCCL's abort waits for the graph, which the caller cannot destroy until the wait returns. */
static void a_replay_with_an_absent_rank_costs_a_deadline(void **state)
{
    (void)state;
    tsr_context *context = open_context((tsr_cuda_opts){.transport = TSR_CUDA_NCCL}, 60);
    exercise e;
    assert_ok(exercise_open(&e, context, specs[0]));
    cudaGraphExec_t replay = capture(&e);
    MPI_Barrier(MPI_COMM_WORLD);
    shorten_deadline(context);
    if (own_rank != 0) {
        double start = MPI_Wtime();
        succeeds(cudaGraphLaunch(replay, streams[0]));
        assert_gave_up(tsr_context_wait_stream(context, streams[0]));
        succeeds(cudaStreamSynchronize(streams[0]));
        assert_true(MPI_Wtime() - start < 30);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    succeeds(cudaGraphExecDestroy(replay));
    exercise_close(&e);
    tsr_context_destroy(context);
}

int main(void)
{
    static tsr_cuda_opts nccl = {.transport = TSR_CUDA_NCCL};
    static tsr_cuda_opts ipc = {.ipc = true};
    static tsr_cuda_opts staged = {.transport = TSR_CUDA_STAGED};
    const struct CMUnitTest tests[] = {
        {"replays over NCCL", replays_mix_with_runs, NULL, NULL, &nccl},
        {"replays over IPC", replays_mix_with_runs, NULL, NULL, &ipc},
        {"quantised replays over NCCL", quantised_syncs_replay, NULL, NULL, &nccl},
        {"quantised replays over IPC", quantised_syncs_replay, NULL, NULL, &ipc},
        {"two streams over NCCL", runs_on_two_streams_take_turns, NULL, NULL, &nccl},
        {"two streams over IPC", runs_on_two_streams_take_turns, NULL, NULL, &ipc},
        {"two streams through staging", runs_on_two_streams_take_turns, NULL, NULL, &staged},
        cmocka_unit_test(a_communicator_alone_makes_a_context),
        cmocka_unit_test(one_ranks_mistake_in_creation_reaches_all),
        cmocka_unit_test(a_replay_with_an_absent_rank_costs_a_deadline),
        cmocka_unit_test(a_spin_on_an_absent_rank_ends),
        cmocka_unit_test(an_absent_rank_costs_a_deadline_and_the_communicator),
    };
    int devices = gpu_count();
    if (!devices)
        return GPU_SKIPPED;
    gpu_share_among_processes();
    setenv("CMOCKA_TEST_ABORT", "1", true); /* The other ranks would wait for this one. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (own_rank > 0 && !freopen("/dev/null", "w", stdout))
        return EXIT_FAILURE;
    succeeds(cudaSetDevice(own_rank % devices));
    for (int i = 0; i < 2; i++)
        succeeds(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
