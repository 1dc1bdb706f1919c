/* The CUDA kernels against the host's, bit for bit. Runs on a GPU and on the stand-in runtime. */
#include "base/dtype.h"
#include "base/integer.h"
#include "kernels/cuda/rig.h"
#include "kernels/scalar.h"

#ifdef TESSERA_EMULATED
#include "emulation/emulation.h"
#endif

static const tsr_dtype narrow_to_f32[] = {TSR_F8E4M3, TSR_F8E5M2, TSR_F16, TSR_BF16, TSR_F32};

static tsri_task matrix(int64_t rows, int64_t columns, tsr_dtype in, tsr_dtype out)
{
    return (tsri_task){.ndim = 2,
                       .extent = {rows, columns},
                       .input_count = 1,
                       .in_dtype = in,
                       .result_dtype = in,
                       .out_dtype = out};
}

static tsri_task reduced(tsri_task task, const tsri_reduction *reduction)
{
    task.reduction = reduction;
    for (int i = 0; i < reduction->level_count; i++)
        task.input_count *= reduction->levels[i].count;
    return task;
}

static tsri_view *inputs_of(test_rig *rig, const tsri_task *task)
{
    return rig->views + (task->inputs - rig->views);
}

static bool can_cast(tsr_dtype from, tsr_dtype to)
{
    return !tsri_dtype_is_complex(from) || tsri_dtype_is_complex(to);
}

static void copies_every_size_between_every_layout(void **state)
{
    static const tsr_dtype sizes[] = {TSR_U8, TSR_BF16, TSR_F32, TSR_C64, TSR_C128};
    for (size_t i = 0; i < TSRI_COUNT(sizes); i++) {
        const tsri_task shape = matrix(5, 300 + (int64_t)i, sizes[i], sizes[i]);
        for (rig_layout out = 0; out < RIG_LAYOUT_END; out++)
            for (rig_layout in = 0; in < RIG_LAYOUT_END; in++)
                rig_add(*state, &shape, out, in);
        rig_check(*state);
    }
}

static void copies_runs_at_every_pair_of_alignments(void **state)
{
    const tsri_task shape = matrix(1, 300, TSR_U8, TSR_U8);
    for (int i = 0; i < 16 * 16; i++) {
        tsri_task *task = rig_add(*state, &shape, RIG_DENSE, RIG_DENSE);
        task->out.data += i / 16;
        inputs_of(*state, task)->data += i % 16;
        task->extent[1] -= 16 + rig_random(*state, 16);
    }
    rig_check(*state);
}

static void transposes_in_tiles_with_ragged_edges(void **state)
{
    static const int64_t shapes[][3] = {{128, 1, 64}, {131, 1, 77}, {70, 3, 35}, {9, 2, 500}};
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    for (size_t i = 0; i < TSRI_COUNT(shapes); i++) {
        tsri_task shape = matrix(0, 0, TSR_F32, TSR_F32);
        shape.ndim = 3;
        memcpy(shape.extent, shapes[i], sizeof shapes[i]);
        rig_add(*state, &shape, RIG_DENSE, RIG_TRANSPOSED);
        shape = reduced(shape, &sum);
        tsri_task *task = rig_add(*state, &shape, RIG_TRANSPOSED, RIG_TRANSPOSED);
        inputs_of(*state, task)[1] = rig_input(*state, task, RIG_PITCHED);
    }
    rig_check(*state);
}

static void fills_with_every_identity(void **state)
{
    for (tsr_dtype dtype = TSR_BOOL; (int)dtype < TSRI_ARITHMETIC_END; dtype++) {
        for (tsr_op op = TSR_SUM; op <= TSR_ALL; op++) {
            tsri_task shape = matrix(2, 150, dtype, dtype);
            shape.input_count = 0;
            shape.fill = op;
            if (op == TSR_AVG || tsri_op_check(op, dtype) != TSR_OK)
                continue;
            for (rig_layout out = 0; out < RIG_LAYOUT_END; out++)
                rig_add(*state, &shape, out, RIG_DENSE);
            rig_add(*state, &shape, RIG_DENSE, RIG_DENSE)->out.data += 1 + rig_random(*state, 15);
        }
        rig_check(*state);
    }
}

static void casts_between_every_pair_of_types(void **state)
{
    for (tsr_dtype from = TSR_BOOL; (int)from < TSRI_ARITHMETIC_END; from++) {
        for (tsr_dtype to = TSR_BOOL; (int)to < TSRI_ARITHMETIC_END; to++) {
            const tsri_task shape = matrix(1, 251, from, to);
            if (!can_cast(from, to))
                continue;
            rig_add(*state, &shape, RIG_DENSE, RIG_DENSE);
            rig_add(*state, &shape, RIG_UNALIGNED, RIG_UNALIGNED);
        }
        rig_check(*state);
    }
}

/* Every 8- and 16-bit code; as f32, every pattern of the top 16 bits, on and around the ties below.
 */
static void converts_every_code_as_the_host_does(void **state)
{
    static const uint32_t tails[] = {0, 1, 0x0fff, 0x1000, 0x3000, 0x7fff, 0x8000, 0x8001};
    for (tsr_dtype from = TSR_BOOL; (int)from < TSRI_ARITHMETIC_END; from++) {
        if (tsri_dtype_accumulator(from) != TSR_F32)
            continue;
        const uint32_t rows = from == TSR_F32 ? TSRI_COUNT(tails) : 1;
        const int size = tsri_dtype_size(from);
        const uint32_t columns = size == 1 ? 1 << 8 : 1 << 16;
        tsri_task shape = matrix(rows, columns, from, from);
        const tsri_view codes = rig_input(*state, &shape, RIG_DENSE);
        for (uint32_t i = 0; i < rows * columns; i++)
            tsri_scalar_store(from, codes.data + (size_t)i * size,
                              tsri_scalar_of(size == 4 ? i << 16 | tails[i >> 16] : i, 0));
        shape.input_count = 0;
        for (size_t i = 0; i < TSRI_COUNT(narrow_to_f32); i++) {
            shape.out_dtype = narrow_to_f32[i];
            tsri_task *task = rig_add(*state, &shape, RIG_DENSE, RIG_DENSE);
            task->input_count = 1;
            task->inputs = &codes;
        }
        rig_check(*state);
    }
}

static void reduces_every_type_with_every_operator(void **state)
{
    for (tsr_dtype dtype = TSR_BOOL; (int)dtype < TSRI_ARITHMETIC_END; dtype++) {
        for (tsr_op op = TSR_SUM; op <= TSR_ALL; op++) {
            for (int count = 1; count <= 5 && tsri_op_check(op, dtype) == TSR_OK; count++) {
                const tsri_reduction reduction = {1, {{op, count}}};
                const int64_t columns = 1500 / tsri_dtype_size(dtype);
                const tsri_task shape = reduced(matrix(2, columns, dtype, dtype), &reduction);
                const rig_layout layout = count == 3 ? RIG_SHIFTED : RIG_PITCHED;
                rig_add(*state, &shape, layout, count == 4 ? RIG_SHIFTED : layout);
            }
        }
        rig_check(*state);
    }
}

/* A block takes 128 elements on the element path, and at least 256 on the vector path. */
static void reduces_rows_of_every_type_as_vectors(void **state)
{
    test_rig *rig = *state;
    for (tsr_dtype dtype = TSR_BOOL; (int)dtype < TSRI_ARITHMETIC_END; dtype++) {
        const tsri_reduction two = {2, {{dtype == TSR_BOOL ? TSR_ALL : TSR_SUM, 2}, {TSR_SUM, 2}}};
        const tsri_task shape = reduced(matrix(1, 256, dtype, dtype), &two);
        tsri_cuda_batch_begin(&rig->batch, rig->stream);
        assert_ok(tsri_cuda_batch_add(&rig->batch, rig_add(rig, &shape, RIG_DENSE, RIG_DENSE)));
        assert_int_equal(rig->batch.block_count, 1);
    }
    rig_check(rig);
}

static void computes_at_every_pair_of_alignments(void **state)
{
    static const tsr_dtype types[][2] = {
        {TSR_F32, TSR_F32},  {TSR_F32, TSR_F16},       {TSR_F32, TSR_F8E5M2},
        {TSR_BF16, TSR_F32}, {TSR_BF16, TSR_BF16},     {TSR_F16, TSR_F8E4M3},
        {TSR_U64, TSR_U64},  {TSR_C128, TSR_C128},     {TSR_I8, TSR_I8},
        {TSR_U16, TSR_U16},  {TSR_F8E4M3, TSR_F8E4M3}, {TSR_F8E5M2, TSR_F32}};
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    for (size_t k = 0; k < TSRI_COUNT(types); k++) {
        for (int i = 0; i < 9 * 9; i++) {
            const int64_t columns = (tsri_dtype_size(types[k][0]) == 1 ? 160 : 80) + i % 7;
            tsri_task shape = reduced(matrix(2, columns, types[k][0], types[k][1]), &sum);
            if (types[k][0] == TSR_F8E5M2)
                shape.result_dtype = TSR_F32;
            tsri_task *task = rig_add(*state, &shape, i % 2 ? RIG_DENSE : RIG_PITCHED, RIG_PITCHED);
            task->out.data += i / 9;
            inputs_of(*state, task)[1].data += i % 9;
        }
        rig_check(*state);
    }
}

/* An average at either level, beside every operator, from every alignment of its short vectors. */
static void averages_as_vectors_at_either_level(void **state)
{
    static const tsr_dtype types[][2] = {{TSR_F32, TSR_F32},       {TSR_F32, TSR_BF16},
                                         {TSR_C64, TSR_C64},       {TSR_BF16, TSR_F32},
                                         {TSR_BF16, TSR_BF16},     {TSR_F16, TSR_F16},
                                         {TSR_F8E4M3, TSR_F8E4M3}, {TSR_F8E5M2, TSR_F8E5M2}};
    static const tsr_op others[] = {TSR_AVG, TSR_SUM, TSR_MAX, TSR_MIN, TSR_PROD};
    test_rig *rig = *state;
    for (size_t k = 0; k < TSRI_COUNT(types); k++) {
        for (int i = 0; i < 5 * 8; i++) {
            tsri_reduction levels = {2, {{TSR_AVG, 2 + i % 3}, {TSR_AVG, 3}}};
            levels.levels[i % 2].op = types[k][0] == TSR_C64 ? others[i / 2 % 2] : others[i % 5];
            const tsri_task shape =
                reduced(matrix(2, 80 + i % 7, types[k][0], types[k][1]), &levels);
            tsri_task *task = rig_add(rig, &shape, RIG_PITCHED, RIG_PITCHED);
            task->out.data += i / 8 * 2;
            inputs_of(rig, task)[1].data += i % 8 * 2;
        }
        rig_check(rig);
        const tsri_reduction three = {1, {{TSR_AVG, 3}}};
        const tsri_task row = reduced(matrix(1, 256, types[k][0], types[k][1]), &three);
        tsri_cuda_batch_begin(&rig->batch, rig->stream);
        assert_ok(tsri_cuda_batch_add(&rig->batch, rig_add(rig, &row, RIG_DENSE, RIG_DENSE)));
        assert_int_equal(rig->batch.block_count, 1);
        rig_check(rig);
    }
}

/* The host gives such terms back unchanged. The rig's values include 3e38, whose sums overflow. */
static void averages_equal_terms(void **state)
{
    static const tsr_dtype types[] = {TSR_F16, TSR_BF16, TSR_F32, TSR_C64};
    for (int count = 2; count <= 17; count += 3) {
        const tsri_reduction mean = {1, {{TSR_AVG, count}}};
        for (size_t i = 0; i < 2 * TSRI_COUNT(types); i++) {
            const tsri_task shape = reduced(matrix(4, 256, types[i / 2], types[i / 2]), &mean);
            tsri_task *task =
                rig_add(*state, &shape, RIG_DENSE, i % 2 ? RIG_DENSE : RIG_TRANSPOSED);
            for (int term = 1; term < count; term++)
                inputs_of(*state, task)[term] = task->inputs[0];
        }
        rig_check(*state);
    }
}

/* Around the sizes at which a thread's units lie along one loop, and blocks end within a row. */
static void walks_rows_of_every_power_of_two(void **state)
{
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    for (int64_t columns = 1; columns <= 4096; columns *= 2) {
        for (int64_t rows = 4096 / columns; rows <= 4096 / columns + 1; rows++) {
            tsri_task shape = matrix(2, rows, TSR_F32, TSR_F32);
            shape.ndim = 3;
            shape.extent[2] = columns;
            rig_add(*state, &shape, RIG_DENSE, RIG_PITCHED);
            inputs_of(*state, rig_add(*state, &shape, RIG_DENSE, RIG_PITCHED))->stride[0] = 0;
            shape = reduced(shape, &sum);
            inputs_of(*state, rig_add(*state, &shape, RIG_PITCHED, RIG_DENSE))->stride[0] = 0;
        }
        rig_check(*state);
    }
}

static void rounds_to_the_result_type_before_casting(void **state)
{
    const tsri_reduction levels = {3, {{TSR_AVG, 3}, {TSR_MAX, 1}, {TSR_SUM, 2}}};
    const size_t count = TSRI_COUNT(narrow_to_f32);
    for (size_t i = 0; i < count * count * count; i++) {
        tsri_task shape = matrix(1, 64, narrow_to_f32[i % count], narrow_to_f32[i / count % count]);
        shape = reduced(shape, &levels);
        shape.result_dtype = narrow_to_f32[i / count / count];
        rig_add(*state, &shape, RIG_DENSE, RIG_DENSE);
    }
    rig_check(*state);
}

static tsr_dtype random_dtype(test_rig *rig)
{
    return rig_random(rig, 2) ? narrow_to_f32[2 + rig_random(rig, 3)]
                              : (tsr_dtype)(1 + rig_random(rig, TSRI_ARITHMETIC_END - 1));
}

static tsr_op random_op(test_rig *rig, tsr_dtype dtype)
{
    const tsr_op op = (tsr_op)rig_random(rig, rig_random(rig, 4) ? TSR_ANY : TSRI_OP_END);
    return tsri_op_check(op, dtype) == TSR_OK ? op : TSR_SUM;
}

static void add_random_task(test_rig *rig)
{
    const tsr_dtype in = random_dtype(rig);
    const tsr_dtype out = rig_random(rig, 2) ? in : random_dtype(rig);
    tsri_task shape = matrix(1, 1, in, can_cast(in, out) ? out : in);
    shape.ndim = rig_random(rig, TSR_MAX_DIMS + 1);
    for (int dim = shape.ndim - 1, room = 400; dim >= 0; room /= (int)shape.extent[dim--])
        shape.extent[dim] = 1 + rig_random(rig, rig_random(rig, 3) ? TSRI_MIN(room, 3) : room);

    tsri_reduction reduction = {.level_count = rig_random(rig, 3)};
    if (rig_random(rig, 4) == 0)
        reduction.level_count = 1 + rig_random(rig, TSR_MAX_AXES);
    for (int i = 0, room = 24; i < reduction.level_count; room /= reduction.levels[i++].count) {
        reduction.levels[i].op = random_op(rig, in);
        reduction.levels[i].count = 1 + rig_random(rig, TSRI_MIN(room, 4));
    }
    if (reduction.level_count > 0)
        shape = reduced(shape, &reduction);

    const rig_layout layout = (rig_layout)rig_random(rig, RIG_LAYOUT_END);
    tsri_task *task = rig_add(rig, &shape, rig_random(rig, 2) ? layout : RIG_PITCHED, layout);
    tsri_view *odd_one = &inputs_of(rig, task)[rig_random(rig, task->input_count)];
    if (rig_random(rig, 3) == 0)
        *odd_one = rig_input(rig, task, (rig_layout)rig_random(rig, RIG_LAYOUT_END));
}

static void runs_random_boxes(void **state)
{
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i <= round; i++)
            add_random_task(*state);
        rig_check(*state);
    }
}

static void keeps_eight_levels_open(void **state)
{
    tsri_reduction reduction = {.level_count = TSR_MAX_AXES};
    for (int i = 0; i < TSR_MAX_AXES; i++) {
        reduction.levels[i].op = i % 2 ? TSR_AVG : TSR_PROD;
        reduction.levels[i].count = 2;
    }
    const tsri_task shape = reduced(matrix(2, 9, TSR_C128, TSR_C128), &reduction);
    rig_add(*state, &shape, RIG_DENSE, RIG_PITCHED);
    rig_check(*state);
}

static void reduces_in_place(void **state)
{
    const tsri_reduction sum = {1, {{TSR_SUM, 3}}};
    for (int i = 0; i < 6; i++) {
        const tsr_dtype dtype = i % 2 ? TSR_BF16 : TSR_I64;
        const tsri_task shape = reduced(matrix(7, 701, dtype, dtype), &sum);
        tsri_task *task = rig_add(*state, &shape, RIG_DENSE, RIG_SHIFTED);
        task->out = task->inputs[i / 2];
    }
    rig_check(*state);
}

static void reduces_the_most_inputs_whatever_their_strides(void **state)
{
    const tsri_reduction sum = {2, {{TSR_SUM, TSRI_CUDA_MAX_INPUTS / 4}, {TSR_AVG, 4}}};
    tsri_task shape = reduced(matrix(2, 3, TSR_F32, TSR_F32), &sum);
    shape.ndim = 3;
    shape.extent[2] = 8;
    rig_add(*state, &shape, RIG_DENSE, RIG_PITCHED);
    assert_int_equal(rig_check(*state), 1);
    rig_add(*state, &shape, RIG_DENSE, RIG_UNALIGNED);
    assert_true(rig_check(*state) > 1);
}

static void refuses_more_inputs_and_keeps_the_batch(void **state)
{
    test_rig *rig = *state;
    const tsri_reduction sum = {1, {{TSR_SUM, TSRI_CUDA_MAX_INPUTS + 1}}};
    const tsri_task task = reduced(matrix(1, 1, TSR_F32, TSR_F32), &sum);
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    assert_refused(tsri_cuda_batch_add(&rig->batch, &task), TSR_ERR_UNSUPPORTED, "not 1025");
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
    assert_int_equal(rig->batch.launch_count, 0);
}

/* Copies, fills, casts and reductions in turn. */
static void add_mixed_step(test_rig *rig, int box_count)
{
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    for (int i = 0; i < box_count; i++) {
        tsri_task shape = matrix(3, 8 * (1 + i % 7), TSR_F32, i % 4 == 2 ? TSR_BF16 : TSR_F32);
        shape.input_count = i % 4 != 1;
        if (i % 4 == 3)
            shape = reduced(shape, &sum);
        rig_add(rig, &shape, RIG_DENSE, RIG_PITCHED);
    }
}

static void launches_once_until_the_table_overflows(void **state)
{
    for (int box_count = 1; box_count <= 200; box_count += 1 + box_count / 12) {
        add_mixed_step(*state, box_count);
        assert_int_equal(rig_check(*state), 1);
    }
    add_mixed_step(*state, 1000);
    assert_in_range(rig_check(*state), 2, 5);
}

static void replays_from_a_graph(void **state)
{
    test_rig *rig = *state;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    add_mixed_step(rig, 400);
    assert_cuda(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeGlobal));
    rig_enqueue(rig, NULL);
    assert_cuda(cudaStreamEndCapture(rig->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
    memset(&rig->batch, 0xff, sizeof rig->batch);
    rig_upload(rig);
    assert_cuda(cudaGraphLaunch(replay, rig->stream));
    rig_compare(rig);
    assert_cuda(cudaGraphExecDestroy(replay));
    assert_cuda(cudaGraphDestroy(graph));
}

static void works_on_pinned_host_memory(void **state)
{
    test_rig *rig = *state;
    char *pinned;
    add_mixed_step(rig, 20);
    assert_cuda(cudaHostAlloc((void **)&pinned, rig->used, cudaHostAllocMapped));
    memcpy(pinned, rig->host, rig->used);
    rig_enqueue(rig, pinned);
    assert_cuda(
        cudaMemcpyAsync(rig->device, pinned, rig->used, cudaMemcpyHostToDevice, rig->stream));
    rig_compare(rig);
    assert_cuda(cudaFreeHost(pinned));
}

#ifdef TESSERA_EMULATED
static void neither_allocates_nor_waits(void **state)
{
    add_mixed_step(*state, 100);
    rig_upload(*state);
    const emu_counters before = emu_thread_counters();
    rig_enqueue(*state, NULL);
    const emu_counters after = emu_thread_counters();
    assert_int_equal(after.launches, before.launches + 1);
    assert_int_equal(after.copies, before.copies);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.host_waits, before.host_waits);
    rig_compare(*state);
}

static void reports_a_failed_launch_and_empties_the_batch(void **state)
{
    test_rig *rig = *state;
    const tsri_task fill = {.out = {rig->device}, .in_dtype = TSR_U8, .out_dtype = TSR_U8};
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    assert_ok(tsri_cuda_batch_add(&rig->batch, &fill));
    emu_fail_call("cudaLaunch", 0);
    assert_refused(tsri_cuda_batch_flush(&rig->batch), TSR_ERR_SYSTEM, "cannot launch");
    assert_cuda(cudaGetLastError()); /* Or the caller's next check would find it. */
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
    assert_int_equal(rig->batch.launch_count, 0);
}
#endif

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)
    const struct CMUnitTest tests[] = {
        TEST(copies_every_size_between_every_layout),
        TEST(copies_runs_at_every_pair_of_alignments),
        TEST(transposes_in_tiles_with_ragged_edges),
        TEST(fills_with_every_identity),
        TEST(casts_between_every_pair_of_types),
        TEST(converts_every_code_as_the_host_does),
        TEST(reduces_every_type_with_every_operator),
        TEST(reduces_rows_of_every_type_as_vectors),
        TEST(computes_at_every_pair_of_alignments),
        TEST(averages_as_vectors_at_either_level),
        TEST(averages_equal_terms),
        TEST(walks_rows_of_every_power_of_two),
        TEST(rounds_to_the_result_type_before_casting),
        TEST(runs_random_boxes),
        TEST(keeps_eight_levels_open),
        TEST(reduces_in_place),
        TEST(reduces_the_most_inputs_whatever_their_strides),
        TEST(refuses_more_inputs_and_keeps_the_batch),
        TEST(launches_once_until_the_table_overflows),
        TEST(replays_from_a_graph),
        TEST(works_on_pinned_host_memory),
#ifdef TESSERA_EMULATED
        TEST(neither_allocates_nor_waits),
        TEST(reports_a_failed_launch_and_empties_the_batch),
#endif
    };
    return rig_find_device() ? cmocka_run_group_tests(tests, NULL, NULL) : RIG_SKIPPED;
}
