/* Rank 2 of four processes stays away from a run, and the others wait in CUDA and not in Tessera.
 */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/mpi.h>

#include "comm/context.h"
#include "cuda/exercise.h"
#include "support/table.h"

enum {
    CULPRIT = 2
};

static const struct setting {
    const char *name;
    bool apart; /* No peer memory, as on different hosts. */
    bool cold;  /* NCCL has yet to connect, so the launch itself blocks. */
} settings[] = {
    {"within a node", false, false},
    {"between nodes", true, false},
    {"in a first connection", false, true},
};

static int own_rank;
static cudaStream_t stream;

static void check_setting(void **state)
{
    const struct setting *setting = *state;
    tsr_context_opts opts = {sizeof opts, 60, .no_peer_memory = setting->apart};
    tsr_cuda_opts cuda = {sizeof cuda, .transport = TSR_CUDA_NCCL};
    tsr_context *context;
    exercise e;
    assert_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    assert_ok(tsr_context_enable_cuda(context, &cuda));
    assert_ok(exercise_open(&e, context, (exercise_spec){"S0", "S1", 64, 0, false}));
    if (!setting->cold)
        assert_ok(exercise_run(&e, 0, stream));
    MPI_Barrier(MPI_COMM_WORLD);
    context->opts.timeout_seconds = 3; /* Set-up is slow on a shared GPU. */
    context->timeout_ns = INT64_C(3000000000);
    if (own_rank != CULPRIT) {
        tsr_status status = tsr_executor_start(e.executor, &e.buffers, stream);
        assert_true(status == TSR_OK || setting->cold);
        assert_int_equal(cudaStreamSynchronize(stream), cudaSuccess);
        status = tsr_executor_wait(e.executor);
        if ((status != TSR_ERR_TIMEOUT && status != TSR_ERR_PEER) ||
            !strstr(tsr_last_error(), "no answer from rank 2"))
            fail_msg("%s: %s", tsr_status_name(status), tsr_last_error());
    }
    MPI_Barrier(MPI_COMM_WORLD);
    exercise_close(&e);
    tsr_context_destroy(context);
}

int main(void)
{
    int devices = gpu_count();
    if (!devices)
        return GPU_SKIPPED;
    gpu_share_among_processes();
    setenv("CMOCKA_TEST_ABORT", "1", true); /* The other ranks would wait for this one. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    if ((own_rank > 0 && !freopen("/dev/null", "w", stdout)) || cudaSetDevice(own_rank % devices) ||
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))
        return EXIT_FAILURE;
    int failures = RUN_TABLE(settings, check_setting);
    MPI_Finalize();
    return failures;
}
