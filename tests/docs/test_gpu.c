/* The fragment in gpu.md, on the stand-in for CUDA. */
#include <cuda_runtime_api.h>

#include <tessera/cuda.h>

#include "docs/matrix.h"

static tsr_status move_on_device(tsr_context *context, void *move)
{
    const int rank = tsr_context_rank(context);
    const int local_rank = 0;
    int32_t result[SHARD_COUNT] = {0};
    void *source;
    void *target;
    cudaStream_t stream;
    cudaMalloc(&source, sizeof result);
    cudaMalloc(&target, sizeof result);
    cudaStreamCreate(&stream);
    cudaMemcpyAsync(source, matrix_rows[rank], sizeof result, cudaMemcpyHostToDevice, stream);
    const tsr_buffers buffers = {source, target};
    tsr_executor *executor;
    tsr_plan *plan;
    tsr_plan_create(1, move, NULL, &plan);

#include "gpu_1.inc"

    tsr_status status = tsr_executor_wait(executor);
    cudaMemcpy(result, target, sizeof result, cudaMemcpyDeviceToHost);
    tsr_executor_destroy(executor);
    tsr_plan_destroy(plan);
    cudaStreamDestroy(stream);
    cudaFree(source);
    cudaFree(target);
    return expect_bytes(status, result, matrix_columns[rank], sizeof result);
}

static void gpu_moves_on_a_stream(void **state)
{
    (void)state;
    run_on_two_ranks(move_on_device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(gpu_moves_on_a_stream)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
