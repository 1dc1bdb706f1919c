#include "cuda/counted_run.h"

#include <stdlib.h>

#include "base/integer.h"
#include "base/status.h"
#include "support/test.h"

typedef struct job {
    counted_run *run;
    const tsr_plan *plan;
    oracle **oracles;                /* By move. */
    void *(*targets)[COUNTED_RANKS]; /* By move: host copies. */
} job;

static size_t local_bytes(const tsr_layout *layout, tsr_dtype dtype, int rank)
{
    return (size_t)tsr_layout_local_count(layout, rank) * tsr_dtype_size(dtype);
}

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

/* All the buffers are in one allocation, which is returned. */
static char *place_buffers(const job *j, int rank, tsr_buffers *buffers)
{
    size_t *offsets = zeroed(2 * j->run->count, sizeof *offsets);
    for (size_t i = 0; i < 2 * j->run->count; i++) {
        const tsr_move *move = tsr_plan_move(j->plan, i / 2);
        size_t bytes = i % 2 ? local_bytes(move->to, move->to_dtype, rank)
                             : local_bytes(move->from, move->dtype, rank);
        offsets[i + 1] = offsets[i] + tsri_round_up(bytes + 1, 256);
    }
    char *block = gpu_memory.allocate(offsets[2 * j->run->count]);
    for (size_t i = 0; i < j->run->count; i++)
        buffers[i] =
            (tsr_buffers){block + offsets[2 * i], block + offsets[2 * i + !j->run->in_place]};
    free(offsets);
    return block;
}

static tsr_status fill(const job *j, int rank, const tsr_buffers *buffers)
{
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < j->run->count && status == TSR_OK; i++) {
        const tsr_move *move = tsr_plan_move(j->plan, i);
        size_t bytes = local_bytes(move->from, move->dtype, rank);
        void *values = zeroed(bytes, 1);
        status = oracle_fill(j->oracles[i], rank, values);
        gpu_memory.copy((void *)buffers[i].source, values, bytes);
        free(values);
    }
    return status;
}

static void fetch_targets(const job *j, int rank, const tsr_buffers *buffers)
{
    for (size_t i = 0; i < j->run->count; i++) {
        const tsr_move *move = tsr_plan_move(j->plan, i);
        size_t bytes = local_bytes(move->to, move->to_dtype, rank);
        j->targets[i][rank] = zeroed(bytes, 1);
        gpu_memory.copy(j->targets[i][rank], buffers[i].target, bytes);
    }
}

static tsr_status count_eager(const job *j, const trial_rank *rank, const tsr_buffers *buffers)
{
    counted_run *run = j->run;
    tsr_reshard_opts opts = {sizeof opts, .stream = rank->stream, .memory = TSR_MEMORY_CUDA,
                             .native_reductions = run->native_reductions};
    TSRI_TRY(tsr_reshard(rank->context, run->count, run->moves, buffers, &opts));
    emu_reset_thread_counters();
    TSRI_TRY(tsr_reshard(rank->context, run->count, run->moves, buffers, &opts));
    run->counters[tsr_context_rank(rank->context)] = emu_thread_counters();
    return tsr_context_wait_stream(rank->context, rank->stream);
}

static tsr_status count_prepared(const job *j, const trial_rank *rank, const tsr_buffers *buffers)
{
    tsr_executor_opts opts = {sizeof opts, .memory = TSR_MEMORY_CUDA, .in_place = j->run->in_place};
    tsr_executor *executor;
    cudaGraph_t graph;
    TSRI_TRY(tsr_executor_create(rank->context, j->plan, &opts, &executor));
    if (j->run->unlaunched)
        (void)cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeThreadLocal);
    emu_reset_thread_counters();
    tsr_status status = tsr_executor_start(executor, buffers, rank->stream);
    j->run->counters[tsr_context_rank(rank->context)] = emu_thread_counters();
    if (j->run->unlaunched && cudaStreamEndCapture(rank->stream, &graph) == cudaSuccess)
        (void)cudaGraphDestroy(graph);
    if (status == TSR_OK)
        status = tsr_executor_wait(executor);
    tsr_executor_destroy(executor);
    return status;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    const job *j = user;
    int own = tsr_context_rank(context);
    trial_rank rank = {.context = context};
    TSRI_TRY(gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL, .choose_device = true}));
    tsr_buffers *buffers = zeroed(j->run->count, sizeof *buffers);
    char *block = place_buffers(j, own, buffers);
    tsr_status status = j->run->unlaunched ? TSR_OK : fill(j, own, buffers);
    if (status == TSR_OK)
        status = (j->run->eager ? count_eager : count_prepared)(j, &rank, buffers);
    if (status == TSR_OK && !j->run->unlaunched)
        fetch_targets(j, own, buffers);
    if (status == TSR_OK)
        status = tsr_context_barrier(context);
    gpu_close(&rank);
    gpu_memory.release(block);
    free(buffers);
    return status;
}

static void check_counters(const job *j, int rank)
{
    const emu_counters *got = &j->run->counters[rank];
    tsr_gpu_work work = TSR_GPU_WORK_INIT;
    j->run->planned[rank] = (tsr_traffic)TSR_TRAFFIC_INIT;
    assert_ok(tsr_plan_rank_traffic(j->plan, rank, &j->run->planned[rank]));
    assert_int_equal(got->allocations + got->host_waits + got->copies, 0);
    assert_int_equal(got->threads, 0);
    if (j->run->is_older_nccl || j->run->in_place)
        return;
    assert_ok(tsr_plan_gpu_work(j->plan, rank, &work));
    assert_int_equal(got->nccl_collectives, work.collectives);
    assert_int_equal(got->nccl_sends, work.sends);
    assert_int_equal(got->nccl_receives, work.receives);
    assert_int_equal(got->nccl_groups, work.groups);
    /* A launch with hundreds of boxes is split. */
    assert_in_range(got->launches, work.kernels, work.kernels + j->run->count / 256);
}

void count_run(counted_run *run)
{
    tsr_plan_opts plan_opts = {sizeof plan_opts, .ranks_per_node = run->ranks_per_node,
                               .native_reductions = run->native_reductions};
    tsr_plan *plan;
    assert_ok(tsr_plan_create(run->count, run->moves, &plan_opts, &plan));
    job j = {run, plan, zeroed(run->count, sizeof(oracle *)),
             zeroed(run->count, sizeof *j.targets)};
    for (size_t i = 0; i < run->count; i++) {
        assert_ok(oracle_create(tsr_plan_move(plan, i), i, &j.oracles[i]));
        if (run->native_reductions)
            oracle_allow_native_reductions(j.oracles[i]);
    }
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 120,
                             .ranks_per_node = run->ranks_per_node};
    assert_ok(tsr_launch_threads(COUNTED_RANKS, &opts, rank_main, &j));
    for (size_t i = 0; i < run->count; i++) {
        if (!run->unlaunched)
            assert_ok(oracle_verify_all(j.oracles[i], (const void *const *)j.targets[i]));
        oracle_destroy(j.oracles[i]);
        for (int rank = 0; rank < COUNTED_RANKS; rank++)
            free(j.targets[i][rank]);
    }
    for (int rank = 0; rank < COUNTED_RANKS; rank++)
        check_counters(&j, rank);
    free((void *)j.oracles);
    free((void *)j.targets);
    tsr_plan_destroy(plan);
}
