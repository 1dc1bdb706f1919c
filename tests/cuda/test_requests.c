/* Requests for calls on CUDA buffers, in a context that has a progress thread. */
#include "cuda/gpu.h"
#include "overlap/ranks.h"
#include "support/test.h"

enum {
    RANKS = 2,
    CALLS = 3
};

/* A request on the host is in flight meanwhile. */
static void sum_on_the_device(const trial_rank *rank)
{
    tsr_group *world = world_of(rank->context);
    int32_t on_host = 1;
    int32_t *values[CALLS];
    tsr_request *requests[CALLS];
    tsr_request *host_request;
    require_ok(
        tsr_all_reduce(world, &on_host, &on_host, 1, TSR_I32, TSR_SUM, STARTING(&host_request)));
    for (int32_t i = 0; i < CALLS; i++) {
        int32_t term = i;
        tsr_collective_opts opts = {sizeof opts, .stream = rank->stream, .memory = TSR_MEMORY_CUDA,
                                    .request = &requests[i]};
        values[i] = gpu_memory.allocate(sizeof term);
        gpu_memory.copy(values[i], &term, sizeof term);
        require_ok(tsr_all_reduce(world, values[i], values[i], 1, TSR_I32, TSR_SUM, &opts));
    }
    for (bool done = false; !done;)
        require_ok(tsr_request_test(requests[CALLS - 1], &done));
    require(cudaStreamQuery(rank->stream) == cudaSuccess);
    for (int32_t i = 0; i < CALLS; i++) {
        int32_t sum;
        require_ok(tsr_request_wait(requests[i]));
        gpu_memory.copy(&sum, values[i], sizeof sum);
        require(sum == RANKS * i);
    }
    require(tsr_request_wait(host_request) == TSR_OK && on_host == RANKS);
    require_ok(tsr_context_barrier(rank->context));
    for (int i = 0; i < CALLS; i++)
        gpu_memory.release(values[i]);
}

static void refuse_an_independent_executor(tsr_context *context)
{
    tsr_layout *layout;
    tsr_plan *plan;
    tsr_executor *executor;
    tsr_executor_opts opts = {sizeof opts, .memory = TSR_MEMORY_CUDA, .independent = true};
    require_ok(tsr_layout_from_json("{\"shape\": [1], \"layout\": {\"mesh\": [2]}}", &layout));
    require_ok(tsr_plan_create(1, &(tsr_move){layout, layout, .dtype = TSR_I32}, NULL, &plan));
    require_refused(tsr_executor_create(context, plan, &opts, &executor), TSR_ERR_UNSUPPORTED,
                    "only runs on the host");
    tsr_plan_destroy(plan);
    tsr_layout_destroy(layout);
}

static tsr_status rank_main(tsr_context *context, void *unused)
{
    (void)unused;
    trial_rank rank = {.context = context};
    require_ok(gpu_open(&rank, (tsr_cuda_opts){.choose_device = true}));
    sum_on_the_device(&rank);
    refuse_an_independent_executor(context);
    gpu_close(&rank);
    return TSR_OK;
}

static void a_request_completes_when_the_device_has_run_its_call(void **state)
{
    (void)state;
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .progress_thread = true};
    assert_ok(tsr_launch_threads(RANKS, &opts, rank_main, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_completes_when_the_device_has_run_its_call)};
    return gpu_count() ? cmocka_run_group_tests(tests, NULL, NULL) : GPU_SKIPPED;
}
