/* Gives each fragment the variables that it uses, and checks what its page says of it. */
#include "docs/matrix.h"
#include "support/directory.h"
#include "support/layouts.h"
#include <stdio.h>
#include <stdlib.h>

static void layouts_gives_rank_5_its_box(void **state)
{
    (void)state;
#include "layouts_1.inc"
    assert_int_equal(count, 1);
    assert_memory_equal(box.offset, ((int64_t[]){2, 4}), 2 * sizeof(int64_t));
    assert_memory_equal(box.shape, ((int64_t[]){2, 2}), 2 * sizeof(int64_t));
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
}

static tsr_status fill_column_major(tsr_context *context, void *user)
{
    static const int32_t want[2][SHARD_COUNT] = {{0, 4, 8, 12, 1, 5, 9, 13},
                                                 {2, 6, 10, 14, 3, 7, 11, 15}};
    const tsr_move move = *(tsr_move *)user;
    const int32_t *source = matrix_rows[tsr_context_rank(context)];
    const int64_t local_rows = 4;
    int32_t target[SHARD_COUNT] = {0};
    tsr_status status;
#include "embedding_1.inc"
    return expect_bytes(status, target, want[tsr_context_rank(context)], sizeof target);
}

static tsr_status move_in_place(tsr_context *context, void *user)
{
    const int rank = tsr_context_rank(context);
    const tsr_move move = *(tsr_move *)user;
    int32_t buffer[SHARD_COUNT];
    memcpy(buffer, matrix_rows[rank], sizeof buffer);
    tsr_status status;
#include "embedding_2.inc"
    return expect_bytes(status, buffer, matrix_columns[rank], sizeof buffer);
}

static tsr_status decline_on_rank_1(tsr_context *context, void *user)
{
    const int rank = tsr_context_rank(context);
    const tsr_move move = *(tsr_move *)user;
    const int32_t *source = matrix_rows[rank];
    int32_t pool[SHARD_COUNT];
    int32_t *target = rank == 1 ? NULL : pool;
    tsr_status status;
#include "embedding_3.inc"
    const bool told = status == (rank == 1 ? TSR_ERR_NOMEM : TSR_ERR_PEER) &&
                      strstr(tsr_last_error(), "the pool is full");
    if (!told)
        return tsr_fail(TSR_ERR_INVALID, "%s: %s", tsr_status_name(status), tsr_last_error());
    return tsr_context_barrier(context);
}

static void embedding_moves_and_declines(void **state)
{
    (void)state;
    run_on_two_ranks(fill_column_major);
    run_on_two_ranks(move_in_place);
    run_on_two_ranks(decline_on_rank_1);
}

static tsr_status average_gradients(tsr_context *context, void *move)
{
    enum {
        BF16_ONE = 0x3f80,
        BF16_TWO = 0x4000,
        BF16_THREE = 0x4040
    };
    const tsr_mesh *mesh = tsr_layout_mesh(((tsr_move *)move)->from);
    const uint16_t own = tsr_context_rank(context) ? BF16_THREE : BF16_ONE;
    uint16_t values[] = {own, own, own};
    uint16_t *grad[] = {values, values + 2};
    const int64_t length[] = {2, 1};
    const int layers = 2;
    tsr_status status;
#include "collectives_1.inc"
    return expect_bytes(status, values, (uint16_t[]){BF16_TWO, BF16_TWO, BF16_TWO}, sizeof values);
}

static void collectives_averages_gradients(void **state)
{
    (void)state;
    run_on_two_ranks(average_gradients);
}

/* Each rank has one token for itself and two for the other. The experts change nothing. */
static tsr_status route_tokens(tsr_context *context, void *move)
{
    const uint16_t own = (uint16_t)tsr_context_rank(context);
    const uint16_t tokens[] = {own + 10, own + 20, own + 30};
    const int64_t sent[] = {1 + own, 2 - own};
    const int64_t capacity = 4;
    uint16_t incoming[4];
    uint16_t answers[3] = {0};
    int64_t received[2];
    tsr_group *experts;
    tsr_status status;
    (void)move;
    tsr_context_group(context, NULL, TSR_ALL_AXES, &experts);
#include "collectives_2.inc"
    return expect_bytes(status, answers, tokens, sizeof tokens);
}

static void collectives_dispatches_and_combines(void **state)
{
    (void)state;
    run_on_two_ranks(route_tokens);
}

static tsr_status receive_then_send(tsr_context *context, void *unused)
{
    (void)unused;
    const int other = 1 - tsr_context_rank(context);
    const int64_t count = 1;
    const int32_t mine[] = {10 + tsr_context_rank(context)};
    int32_t theirs[1];
    tsr_group *group;
    tsr_status status = tsr_context_group(context, NULL, TSR_ALL_AXES, &group);
    if (status != TSR_OK)
        return status;
#include "overlap_1.inc"
    status = started != TSR_OK ? started : sent != TSR_OK ? sent : received;
    return expect_bytes(status, theirs, (int32_t[]){10 + other}, sizeof theirs);
}

static void overlap_receives_then_sends(void **state)
{
    (void)state;
    run_on_two_ranks(receive_then_send);
}

static test_path checkpoint_folder;

static tsr_status save_then_load(tsr_context *context, void *move)
{
    const int rank = tsr_context_rank(context);
    const char *folder = checkpoint_folder.text;
    const tsr_layout *rows = ((tsr_move *)move)->from;
    const tsr_layout *columns = ((tsr_move *)move)->to;
    int32_t *my_rows = (int32_t *)matrix_rows[rank];
    int32_t my_columns[SHARD_COUNT] = {0};
    tsr_status status;
    {
#include "checkpoints_1.inc"
    }
    if (status != TSR_OK)
        return status;
#include "checkpoints_2.inc"
    return expect_bytes(status, my_columns, matrix_columns[rank], sizeof my_columns);
}

static void checkpoints_saves_rows_and_loads_columns(void **state)
{
    (void)state;
    checkpoint_folder = test_make_directory();
    run_on_two_ranks(save_then_load);
    test_remove_directory(checkpoint_folder.text);
}

static void einsum_finds_a_strategy(void **state)
{
    (void)state;
    tsr_layout *a = matrix_layout(tsr_shard(0));
    tsr_layout *b = matrix_layout(tsr_replicate());
    tsr_layout *c = matrix_layout(tsr_shard(0));
    uint64_t bytes = UINT64_MAX;
#include "einsum_1.inc"
    assert_int_equal(bytes, 0);
    tsr_layout_destroy(a);
    tsr_layout_destroy(b);
    tsr_layout_destroy(c);
}

/* Checks the placements of the two weights. */
static void search_mlp(int64_t tokens, tsr_placement first, tsr_placement second)
{
    tsr_mesh *mesh;
    tsr_layout *by_tokens;
    const tsr_placement rows = tsr_shard(0);
    assert_ok(tsr_mesh_create(1, (int[]){8}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){tokens, 8192}, 1, &rows, NULL, &by_tokens));
#include "graphs_1.inc"
    for (int i = 1; i <= 2; i++) {
        const tsr_layout *layout = solution ? solution->tensors[i]->value->layout : NULL;
        assert_true(layout &&
                    tsr_placement_equal(tsr_layout_placements(layout)[0], i == 1 ? first : second));
    }
    tsr_solution_destroy(solution);
    tsr_layout_destroy(by_tokens);
    tsr_mesh_destroy(mesh);
}

static void graphs_finds_tensor_then_data_parallelism(void **state)
{
    (void)state;
    search_mlp(4096, tsr_shard(1), tsr_shard(0));
    search_mlp(262144, tsr_replicate(), tsr_replicate());
}

#include "mappings_1.inc"

/* The rows of a matrix are the columns of its transpose. */
static tsr_status sync_transposed(tsr_context *context, void *user)
{
    static const int32_t want[2][SHARD_COUNT] = {{0, 4, 1, 5, 2, 6, 3, 7},
                                                 {8, 12, 9, 13, 10, 14, 11, 15}};
    const tsr_move move = *(tsr_move *)user;
    const int rank = tsr_context_rank(context);
    int32_t result[SHARD_COUNT] = {0};
    const tsr_named_tensor source = {"a", move.from, TSR_I32, .data = (void *)matrix_rows[rank]};
    const tsr_named_tensor target = {"b", move.to, TSR_I32, .data = result};
    tsr_mapping *mapping;
    tsr_status status = tsr_mapping_from_json(
        "{\"rules\": [{\"from\": \"a\", \"to\": \"b\", \"steps\": [{\"op\": \"transpose\"}]}]}",
        &mapping);
    if (status == TSR_OK)
        status = sync_weights(context, mapping, 1, &source, 1, &target);
    tsr_mapping_destroy(mapping);
    return expect_bytes(status, result, want[rank], sizeof result);
}

static void mappings_syncs_named_tensors(void **state)
{
    (void)state;
    run_on_two_ranks(sync_transposed);
}

#include "quantization_1.inc"

/* Each rank has half of a row, and gets the whole row. Rank 1 has its largest magnitude. */
static tsr_status send_row_as_fp8(tsr_context *context, void *user)
{
    const tsr_move *move = user;
    float halves[2][2] = {{2, -4}, {896, 0}};
    const tsr_named_tensor source = {"w", move->from, TSR_F32,
                                     .data = halves[tsr_context_rank(context)]};
    uint8_t values[4] = {0};
    float scale = 0;
    tsr_status status = send_as_fp8(context, &source, move->to, values, &scale);
    status = expect_bytes(status, &scale, &(float){2}, sizeof scale);
    return expect_bytes(status, values, (uint8_t[]){0x38, 0xc0, 0x7e, 0}, sizeof values);
}

static void quantization_sends_a_weight_as_fp8(void **state)
{
    (void)state;
    tsr_layout *from = layout_of("[1, 4]", "'mesh': [2], 'placements': ['S1']");
    tsr_layout *to = layout_of("[1, 4]", "'mesh': [2]");
    assert_ok(tsr_launch_threads(2, NULL, send_row_as_fp8, &(tsr_move){.from = from, .to = to}));
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(layouts_gives_rank_5_its_box),
                                       cmocka_unit_test(embedding_moves_and_declines),
                                       cmocka_unit_test(collectives_averages_gradients),
                                       cmocka_unit_test(collectives_dispatches_and_combines),
                                       cmocka_unit_test(overlap_receives_then_sends),
                                       cmocka_unit_test(checkpoints_saves_rows_and_loads_columns),
                                       cmocka_unit_test(einsum_finds_a_strategy),
                                       cmocka_unit_test(mappings_syncs_named_tensors),
                                       cmocka_unit_test(quantization_sends_a_weight_as_fp8),
                                       cmocka_unit_test(graphs_finds_tensor_then_data_parallelism)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
