/* Under MPI_THREAD_FUNNELED, a second thread may run over NCCL, but not through MPI's staging. */
#include <pthread.h>

#include <tessera/mpi.h>

#include "cuda/exercise.h"
#include "faults/processes.h"

typedef struct attempt {
    exercise move;
    cudaStream_t stream;
    int device;
    bool staged;
} attempt;

static void *run_on_second_thread(void *user)
{
    const attempt *a = user;
    const exercise *e = &a->move;
    tsr_reshard_opts opts = {sizeof opts, .stream = a->stream, .memory = TSR_MEMORY_CUDA};
    expect(cudaSetDevice(a->device) == cudaSuccess);
    if (a->staged)
        expect_refused(tsr_executor_start(e->executor, &e->buffers, a->stream), TSR_ERR_INVALID,
                       "main thread");
    else
        expect_ok(exercise_run(e, 1, a->stream));
    /* This needs MPI for the staging, or for the vote between nodes. */
    expect_refused(tsr_reshard(e->context, 1, &e->move, &e->buffers, &opts), TSR_ERR_INVALID,
                   "main thread");
    return NULL;
}

static void check(tsr_cuda_transport transport, int ranks_per_node)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 120, .ranks_per_node = ranks_per_node};
    trial_rank rank = {0};
    expect_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &rank.context));
    expect_ok(gpu_open(&rank, (tsr_cuda_opts){.transport = transport, .choose_device = true}));
    attempt a = {.stream = rank.stream, .staged = transport == TSR_CUDA_STAGED};
    expect(cudaGetDevice(&a.device) == cudaSuccess);
    expect_ok(exercise_open(&a.move, rank.context, (exercise_spec){"S0", "S1", .side = 64}));
    pthread_t thread;
    expect(pthread_create(&thread, NULL, run_on_second_thread, &a) == 0);
    expect(pthread_join(thread, NULL) == 0);
    expect_ok(exercise_run(&a.move, 2, a.stream));
    exercise_close(&a.move);
    gpu_close(&rank);
    tsr_context_destroy(rank.context);
}

int main(void)
{
    if (!gpu_count())
        return GPU_SKIPPED;
    gpu_share_among_processes();
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    if (level == MPI_THREAD_FUNNELED) {
        check(TSR_CUDA_NCCL, 1);
        check(TSR_CUDA_STAGED, 0);
    }
    MPI_Finalize();
    return level == MPI_THREAD_FUNNELED ? 0 : GPU_SKIPPED;
}
