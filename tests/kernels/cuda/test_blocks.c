/* The CUDA kernel for block tasks against the host's reference, in two copies of one arena. */
#include "kernels/block_cases.h"
#include "kernels/blocks.h"
#include "kernels/cuda/rig.h"

#ifdef TESSERA_EMULATED
enum {
    TRIALS = 150
};
#else
enum {
    TRIALS = 1000
};
#endif

static void upload(test_rig *rig, const block_arena *arena)
{
    rig->used = arena->used;
    rig_upload(rig);
}

static void enqueue(test_rig *rig, const tsri_block_task *tasks, int count)
{
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    for (int i = 0; i < count; i++) {
        const tsri_block_task task = moved_block_task(&tasks[i], rig->host, rig->device);
        assert_ok(tsri_cuda_batch_add_blocks(&rig->batch, &task));
    }
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
}

static void compare(test_rig *rig, block_arena *arena, const tsri_block_task *tasks, int count)
{
    for (int i = 0; i < count; i++)
        tsri_host_run_blocks(tsri_host_kernels_at(0), &tasks[i]);
    assert_cuda(cudaMemcpyAsync(rig->result, rig->device, arena->used, cudaMemcpyDeviceToHost,
                                rig->stream));
    assert_cuda(cudaStreamSynchronize(rig->stream));
    assert_same_arena("the device", tasks, arena, rig->result);
    arena->used = 0;
}

static void check_random_tasks(test_rig *rig, tsri_block_op op, int trials)
{
    block_arena arena = {.data = rig->host};
    for (int trial = 0; trial < trials; trial++) {
        const tsri_block_task task = random_block_task(&arena, op, trial % 6 ? 3000 : 100000);
        upload(rig, &arena);
        enqueue(rig, &task, 1);
        compare(rig, &arena, &task, 1);
    }
}

static void finds_maxima(void **state)
{
    check_random_tasks(*state, TSRI_FIND_MAXIMA, TRIALS);
}

static void quantizes(void **state)
{
    check_random_tasks(*state, TSRI_QUANTIZE, 4 * TRIALS);
}

static void dequantizes(void **state)
{
    check_random_tasks(*state, TSRI_DEQUANTIZE, 2 * TRIALS);
}

static void rescales(void **state)
{
    check_random_tasks(*state, TSRI_RESCALE, TRIALS / 2);
}

/* Under `reciprocal` a quotient loses its sign just where it underflows to zero. */
static void keeps_the_sign_of_the_least_quotients(void **state)
{
    enum {
        ROWS = 256
    };
    struct operands {
        uint32_t wide[ROWS][16];
        uint8_t values[ROWS][8];
        uint32_t maximum;
    };
    test_rig *rig = *state;
    struct operands *o = (struct operands *)rig->host;
    for (uint32_t trial = 0; trial < 8; trial++) {
        block_arena arena = {.data = rig->host, .used = sizeof *o};
        memset(o, 0, sizeof *o);
        o->maximum = tsri_f32_bits(2688 / (float)(1 + trial));
        for (uint32_t row = 0; row < ROWS; row++)
            for (uint32_t k = 0; k < 16; k++)
                o->wide[row][k] = k == 0 ? tsri_f32_bits((float)row) : TSRI_F32_SIGN | k;
        const tsri_block_task task = {.op = TSRI_QUANTIZE,
                                      .scheme = {.kind = TSR_SCHEME_NVFP4, .reciprocal = 1},
                                      .extent = {ROWS, 16},
                                      .block = {1, 16},
                                      .wide = {(char *)o->wide, {64, 4}},
                                      .values = {(char *)o->values, {8, 1}},
                                      .wide_dtype = TSR_F32,
                                      .scale_dtype = TSR_F8E4M3,
                                      .global_maximum = &o->maximum};
        upload(rig, &arena);
        enqueue(rig, &task, 1);
        compare(rig, &arena, &task, 1);
    }
}

static void raises_shared_maxima_from_many_tasks(void **state)
{
    test_rig *rig = *state;
    block_arena arena = {.data = rig->host};
    tsri_block_task tasks[8];
    for (int i = 0; i < 8; i++) {
        tasks[i] = random_block_task(&arena, TSRI_FIND_MAXIMA, 5000);
        tasks[i].maxima = (tsri_matrix){tasks[0].maxima.data, {0, 0}};
    }
    tsri_bits_store(TSR_U32, tasks[0].maxima.data, 0);
    upload(rig, &arena);
    enqueue(rig, tasks, 8);
    compare(rig, &arena, tasks, 8);
}

static void replays_full_tables_from_a_graph(void **state)
{
    enum {
        COUNT = 2 * TSRI_CUDA_BLOCK_TASKS + 5
    };
    test_rig *rig = *state;
    block_arena arena = {.data = rig->host};
    tsri_block_task tasks[COUNT];
    for (int i = 0; i < COUNT; i++)
        tasks[i] = random_block_task(&arena, i % 4, 2000);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_cuda(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeGlobal));
    enqueue(rig, tasks, COUNT);
    assert_cuda(cudaStreamEndCapture(rig->stream, &graph));
    assert_int_equal(rig->batch.launch_count, 3);
    assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
    memset(&rig->batch, 0xff, sizeof rig->batch);
    upload(rig, &arena);
    assert_cuda(cudaGraphLaunch(replay, rig->stream));
    compare(rig, &arena, tasks, COUNT);
    assert_cuda(cudaGraphExecDestroy(replay));
    assert_cuda(cudaGraphDestroy(graph));
}

static void refuses_more_blocks_than_a_grid_holds(void **state)
{
    test_rig *rig = *state;
    const tsri_block_task task = {.op = TSRI_FIND_MAXIMA,
                                  .extent = {1 << 20, 1 << 20},
                                  .block = {1, 1},
                                  .wide = {rig->device, {0, 0}},
                                  .maxima = {rig->device + 4, {0, 0}},
                                  .wide_dtype = TSR_F32};
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    assert_refused(tsri_cuda_batch_add_blocks(&rig->batch, &task), TSR_ERR_UNSUPPORTED,
                   "too many blocks");
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
    assert_int_equal(rig->batch.launch_count, 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)
    const struct CMUnitTest tests[] = {
        TEST(finds_maxima),
        TEST(quantizes),
        TEST(dequantizes),
        TEST(rescales),
        TEST(keeps_the_sign_of_the_least_quotients),
        TEST(raises_shared_maxima_from_many_tasks),
        TEST(replays_full_tables_from_a_graph),
        TEST(refuses_more_blocks_than_a_grid_holds),
    };
    return rig_find_device() ? cmocka_run_group_tests(tests, NULL, NULL) : RIG_SKIPPED;
}
