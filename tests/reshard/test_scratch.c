/* What a context's runs hold: one pool of scratch, and schedules that equal moves share. */
#include <malloc.h>
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/status.h"
#include "reshard/random_move.h"
#include "support/allocations.h"
#include "support/layouts.h"

enum {
    RANKS = 4,
    COLUMNS = 2048,
    SHAPES = 6
};

/* The scratch that each rank has from the caller's allocator. */
static _Thread_local size_t live_bytes;
static _Thread_local int live_blocks;

static void *allocate(void *user, tsr_memory memory, size_t bytes)
{
    (void)user;
    (void)memory;
    void *block = malloc(bytes);
    live_bytes += malloc_usable_size(block);
    live_blocks++;
    return block;
}

static void release(void *user, tsr_memory memory, void *block)
{
    (void)user;
    (void)memory;
    live_bytes -= malloc_usable_size(block);
    live_blocks--;
    free(block);
}

static void launch(tsr_rank_main rank_main)
{
    tsr_context_opts opts = {.struct_size = sizeof opts, .allocate = allocate, .release = release};
    assert_ok(tsr_launch_threads(RANKS, &opts, rank_main, NULL));
}

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return tsr_fail(TSR_ERR_MISMATCH, "line %d: %s", __LINE__, #condition);                \
    } while (0)

/* An all-reduce that widens keeps a quarter of its sums in scratch: 1 KiB for each row. */
static tsr_move widening_sum(int64_t rows)
{
    tsr_mesh *mesh;
    tsr_layout *layouts[2];
    tsr_placement placements[] = {tsr_partial(TSR_SUM), tsr_replicate()};
    bool made = tsr_mesh_create(1, (int[]){RANKS}, NULL, NULL, &mesh) == TSR_OK;
    for (int i = 0; made && i < 2; i++)
        made = tsr_layout_create(mesh, 2, (int64_t[]){rows, COLUMNS}, 1, &placements[i], NULL,
                                 &layouts[i]) == TSR_OK;
    if (!made)
        abort();
    tsr_mesh_destroy(mesh);
    return (tsr_move){layouts[0], layouts[1], TSR_I16, TSR_I32, NULL};
}

static tsr_buffers new_buffers(int64_t rows, int16_t term)
{
    size_t count = (size_t)rows * COLUMNS;
    int16_t *source = malloc(count * sizeof *source);
    int32_t *target = calloc(count, sizeof *target);
    if (!source || !target)
        abort();
    for (size_t i = 0; i < count; i++)
        source[i] = term;
    return (tsr_buffers){source, target};
}

/* Frees the buffers. */
static bool holds_sum(tsr_buffers buffers, int64_t rows, int16_t term)
{
    bool right = true;
    for (int64_t i = 0; i < rows * COLUMNS; i++)
        right &= ((const int32_t *)buffers.target)[i] == RANKS * term;
    free((void *)buffers.source);
    free(buffers.target);
    return right;
}

static tsr_status reduce_in_a_cycle(tsr_context *context, void *unused)
{
    (void)unused;
    const int64_t rows = 4096;
    tsr_move moves[SHAPES];
    tsr_buffers buffers = new_buffers(rows, 3);
    for (int i = 0; i < SHAPES; i++) {
        moves[i] = widening_sum(rows - RANKS * (int64_t)(SHAPES - 1 - i));
        TSRI_TRY(tsr_reshard(context, 1, &moves[i], &buffers, NULL));
    }
    long before = allocations_by_this_thread();
    for (int i = 0; i < SHAPES; i++)
        TSRI_TRY(tsr_reshard(context, 1, &moves[i], &buffers, NULL));
    EXPECT(allocations_by_this_thread() == before);
    EXPECT(live_blocks == 1 && live_bytes >= 4 << 20 && live_bytes < 5 << 20);
    EXPECT(holds_sum(buffers, rows, 3));
    for (int i = 0; i < SHAPES; i++)
        destroy_move(&moves[i]);
    return TSR_OK;
}

static void reductions_in_a_cycle_share_one_block(void **state)
{
    (void)state;
    launch(reduce_in_a_cycle);
}

static tsr_status prepare(tsr_context *context, size_t count, const tsr_move *moves,
                          size_t scratch_limit, tsr_executor **out)
{
    tsr_plan *plan;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = scratch_limit};
    TSRI_TRY(tsr_plan_create(count, moves, &opts, &plan));
    tsr_status status = tsr_executor_create(context, plan, NULL, out);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status prepare_sum(tsr_context *context, int64_t rows, tsr_executor **out)
{
    tsr_move move = widening_sum(rows);
    tsr_status status = prepare(context, 1, &move, 0, out);
    destroy_move(&move);
    return status;
}

/* The third executor needs a longer block, and is prepared while the first two are in flight. */
static tsr_status grow_and_shrink(tsr_context *context, void *unused)
{
    (void)unused;
    const int64_t rows[] = {256, 512, 4096};
    tsr_executor *executors[3];
    tsr_buffers buffers[3];
    for (int i = 0; i < 3; i++) {
        buffers[i] = new_buffers(rows[i], (int16_t)(i + 1));
        TSRI_TRY(prepare_sum(context, rows[i], &executors[i]));
        for (int started = i == 1 ? 0 : i; i > 0 && started <= i; started++)
            TSRI_TRY(tsr_executor_start(executors[started], &buffers[started], NULL));
    }
    for (int i = 2; i >= 0; i--) {
        TSRI_TRY(tsr_executor_wait(executors[i]));
        EXPECT(holds_sum(buffers[i], rows[i], (int16_t)(i + 1)));
    }
    EXPECT(live_blocks == 1 && live_bytes >= 4 << 20);
    tsr_executor_destroy(executors[2]);
    EXPECT(live_blocks == 1 && live_bytes < 1 << 20);
    buffers[0] = new_buffers(rows[0], 7);
    TSRI_TRY(tsr_executor_run(executors[0], &buffers[0], NULL));
    EXPECT(holds_sum(buffers[0], rows[0], 7));
    tsr_executor_destroy(executors[1]);
    tsr_executor_destroy(executors[0]);
    EXPECT(live_blocks == 0);
    return TSR_OK;
}

static void runs_in_flight_share_a_block_that_grows_and_shrinks(void **state)
{
    (void)state;
    launch(grow_and_shrink);
}

static size_t allocations_for_schedule(size_t count, const char *from, size_t scratch_limit)
{
    tsr_move *moves = calloc(count, sizeof *moves);
    assert_non_null(moves);
    moves[0] = (tsr_move){layout_of("[2048, 2048]", from),
                          layout_of("[2048, 2048]", "'mesh': [1024], 'placements': ['S1']"),
                          TSR_F32, TSR_F32, NULL};
    for (size_t i = 1; i < count; i++)
        moves[i] = moves[0];
    tsr_plan *plan;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = scratch_limit};
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    assert_ok(tsr_plan_create(count, moves, &opts, &plan));
    long before = allocations_by_this_thread();
    assert_ok(tsr_plan_rank_traffic(plan, 1, &traffic));
    long made = allocations_by_this_thread() - before;
    assert_true(traffic.send_pieces >= 1023 * count);
    tsr_plan_destroy(plan);
    destroy_move(moves);
    free(moves);
    return (size_t)made;
}

/* A schedule is made of blocks of memory, so their number shows whether it grew. */
static void a_schedule_does_not_grow_with_tensors_times_peers(void **state)
{
    (void)state;
    const char *sharded = "'mesh': [1024], 'placements': ['S0']";
    assert_int_equal(allocations_for_schedule(2000, sharded, 0),
                     allocations_for_schedule(1, sharded, 0));
    /* These reduce into scratch, so under a cap they run in many waves. */
    const char *partial = "'mesh': [2, 1024], 'placements': ['P', 'S0']";
    assert_in_range(allocations_for_schedule(60000, partial, 2 << 20), 1,
                    allocations_for_schedule(400, partial, 2 << 20) + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_in_a_cycle_share_one_block),
        cmocka_unit_test(runs_in_flight_share_a_block_that_grows_and_shrinks),
        cmocka_unit_test(a_schedule_does_not_grow_with_tensors_times_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
