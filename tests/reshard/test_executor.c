/* The executor's arguments, buffers, workspace and cache. */
#include <tessera/tessera.h>

#include "base/status.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

#define ALONE "'mesh': [1]"

typedef struct fixture {
    tsr_context *context;
    tsr_move move;
    int32_t memory[64];
} fixture;

static fixture open_fixture(const char *to)
{
    fixture f = {.move = {layout_of("[4, 3]", ALONE), layout_of("[4, 3]", to), TSR_I32, 0, "w"}};
    assert_ok(tsr_context_create_threads(1, NULL, &f.context));
    for (int i = 0; i < 64; i++)
        f.memory[i] = i;
    return f;
}

static void close_fixture(const fixture *f)
{
    destroy_move(&f->move);
    tsr_context_destroy(f->context);
}

/* Offsets are into one array, and -1 is NULL. */
static const struct placing {
    const char *name;
    int source, target;
    int64_t source_strides[2], target_strides[2];
    const char *refusal;
} placings[] = {
    {"adjacent", 0, 12, {3, 1}, {3, 1}, NULL},
    {"interleaved columns", 0, 3, {6, 1}, {6, 1}, NULL},
    {"interleaved elements", 1, 0, {6, 2}, {6, 2}, NULL},
    {"broadcast source", 0, 3, {0, 1}, {3, 1}, NULL},
    {"reversed and transposed", 11, 12, {-3, -1}, {1, 4}, NULL},
    {"no source",
     -1,
     12,
     {3, 1},
     {3, 1},
     "\"w\": the source is NULL, but this rank's has 12 elements"},
    {"no target", 0, -1, {3, 1}, {3, 1}, "the target is NULL"},
    {"in place", 0, 0, {3, 1}, {3, 1}, "overlaps the source"},
    {"one element shared", 0, 11, {3, 1}, {3, 1}, "overlaps the source"},
    {"one column shared", 0, 2, {6, 1}, {6, 1}, "overlaps the source"},
    {"reversed into the source", 0, 22, {3, 1}, {-3, -1}, "overlaps the source"},
    {"broadcast target", 0, 12, {3, 1}, {0, 1}, "make its elements overlap"},
    {"rows that overlap", 0, 12, {3, 1}, {2, 1}, "make its elements overlap"},
    {"stride overflows", 0, 12, {INT64_MAX / 2, 1}, {3, 1}, "dimension 0 of the source"},
};

static void check_placing(void **state)
{
    const struct placing *p = *state;
    fixture f = open_fixture(ALONE);
    int32_t want[64];
    memcpy(want, f.memory, sizeof want);
    tsr_buffers buffers = {p->source < 0 ? NULL : &f.memory[p->source],
                           p->target < 0 ? NULL : &f.memory[p->target]};
    tsr_reshard_opts opts = {.struct_size = sizeof opts,
                             .strides = &(tsr_strides){p->source_strides, p->target_strides}};
    if (p->refusal)
        assert_refused(tsr_reshard(f.context, 1, &f.move, &buffers, &opts), TSR_ERR_INVALID,
                       p->refusal);
    else
        assert_ok(tsr_reshard(f.context, 1, &f.move, &buffers, &opts));
    for (int i = 0; i < 12 && !p->refusal; i++)
        want[p->target + i / 3 * p->target_strides[0] + i % 3 * p->target_strides[1]] =
            (int32_t)(p->source + i / 3 * p->source_strides[0] + i % 3 * p->source_strides[1]);
    assert_memory_equal(f.memory, want, sizeof want);
    assert_ok(tsr_reshard(f.context, 1, &f.move, &(tsr_buffers){f.memory, &f.memory[40]}, NULL));
    close_fixture(&f);
}

static void targets_of_a_batch_must_not_overlap(void **state)
{
    (void)state;
    fixture f = open_fixture(ALONE);
    tsr_move moves[] = {f.move, f.move};
    tsr_buffers buffers[] = {{f.memory, &f.memory[12]}, {f.memory, &f.memory[23]}};
    assert_refused(tsr_reshard(f.context, 2, moves, buffers, NULL), TSR_ERR_INVALID,
                   "overlaps the target of tensor 1");
    buffers[1].target = &f.memory[24];
    assert_ok(tsr_reshard(f.context, 2, moves, buffers, NULL));
    assert_int_equal(f.memory[35], 11);
    close_fixture(&f);
}

static void a_cached_plan_blames_the_tensor_of_this_call(void **state)
{
    (void)state;
    fixture f = open_fixture(ALONE);
    assert_ok(tsr_reshard(f.context, 1, &f.move, &(tsr_buffers){f.memory, &f.memory[12]}, NULL));
    f.move.name = "next layer";
    assert_refused(tsr_reshard(f.context, 1, &f.move, &(tsr_buffers){f.memory, NULL}, NULL),
                   TSR_ERR_INVALID, "\"next layer\": the target is NULL");
    close_fixture(&f);
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    fixture f = open_fixture("'mesh': [3], 'placements': ['S0']");
    tsr_buffers buffers = {f.memory, &f.memory[12]};
    tsr_plan *plan;
    tsr_executor *executor;
    assert_ok(tsr_plan_create(1, &f.move, NULL, &plan));
    assert_refused(tsr_executor_create(f.context, plan, NULL, &executor), TSR_ERR_INVALID,
                   "names rank 2, but there are only 1");
    assert_null(executor);
    assert_refused(tsr_reshard(f.context, 1, &f.move, &buffers, NULL), TSR_ERR_INVALID,
                   "names rank 2");
    assert_refused(tsr_executor_create(f.context, NULL, NULL, &executor), TSR_ERR_INVALID,
                   "plan is NULL");
    assert_refused(tsr_reshard(f.context, 1, NULL, &buffers, NULL), TSR_ERR_INVALID,
                   "moves is NULL");
    tsr_move alone = {f.move.from, f.move.from, TSR_I32, 0, NULL};
    tsr_reshard_opts opts = {.struct_size = sizeof opts, .memory = TSR_MEMORY_CUDA};
    assert_refused(tsr_reshard(f.context, 1, &alone, &buffers, &opts), TSR_ERR_UNSUPPORTED, "CUDA");
    assert_refused(tsr_reshard(f.context, 1, &alone, NULL, NULL), TSR_ERR_INVALID,
                   "buffers is NULL");
    assert_ok(tsr_reshard(f.context, 0, NULL, NULL, NULL));
    assert_int_equal(f.memory[12], 12);
    tsr_plan_destroy(plan);
    close_fixture(&f);
}

enum {
    RANKS = 4,
    SIDE = 128
};

/* The scratch that each rank has from the caller's allocator. */
static _Thread_local int live_blocks;
static _Thread_local int most_blocks;
static _Thread_local int allocations;

static void *allocate(void *user, tsr_memory memory, size_t bytes)
{
    (void)user;
    (void)memory;
    if (++live_blocks > most_blocks)
        most_blocks = live_blocks;
    allocations++;
    return malloc(bytes);
}

static void release(void *user, tsr_memory memory, void *pointer)
{
    (void)user;
    (void)memory;
    live_blocks--;
    free(pointer);
}

/* An all-reduce that widens keeps its sums in scratch. */
static tsr_move needing_scratch(int rows)
{
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d, %d]", rows, SIDE);
    return (tsr_move){layout_of(shape, "'mesh': [4], 'placements': ['P']"),
                      layout_of(shape, "'mesh': [4]"), TSR_I16, TSR_I32, NULL};
}

static tsr_status use_cache(tsr_context *context, void *user)
{
    static const int16_t source[SIDE * SIDE];
    int32_t target[SIDE * SIDE];
    const tsr_move *moves = user;
    /* With room for two, 0 stays while 1 and 2 displace each other. */
    static const int order[] = {0, 1, 0, 2, 0, 1, 1, 0};
    static const int misses[] = {1, 2, 2, 3, 3, 4, 4, 4};
    for (int i = 0; i < 8; i++) {
        TSRI_TRY(tsr_reshard(context, 1, &moves[order[i]], &(tsr_buffers){source, target}, NULL));
        if (allocations != misses[i] || live_blocks > 2)
            return tsr_fail(TSR_ERR_MISMATCH, "call %d: %d prepared, %d kept", i, allocations,
                            live_blocks);
    }
    return TSR_OK;
}

static void the_cache_keeps_the_most_recent_plans(void **state)
{
    (void)state;
    tsr_move moves[] = {needing_scratch(SIDE), needing_scratch(SIDE - 4),
                        needing_scratch(SIDE - 8)};
    tsr_context_opts opts = {
        .struct_size = sizeof opts, .plan_cache_size = 2, .allocate = allocate, .release = release};
    assert_ok(tsr_launch_threads(RANKS, &opts, use_cache, moves));
    for (int i = 0; i < 3; i++)
        destroy_move(&moves[i]);
}

/* Each of the three moves needs about 8 KiB, so two fit. */
static tsr_status use_cache_under_a_cap(tsr_context *context, void *user)
{
    static const int16_t source[SIDE * SIDE];
    int32_t target[SIDE * SIDE];
    const tsr_move *moves = user;
    tsr_reshard_opts opts = {.struct_size = sizeof opts, .scratch_limit = 20000};
    static const int order[] = {0, 1, 0, 1, 2, 1};
    for (int i = 0; i < 6; i++)
        TSRI_TRY(tsr_reshard(context, 1, &moves[order[i]], &(tsr_buffers){source, target}, &opts));
    if (allocations != 3 || most_blocks != 2)
        return tsr_fail(TSR_ERR_MISMATCH, "%d prepared, %d at once", allocations, most_blocks);
    return TSR_OK;
}

static void the_cap_counts_the_scratch_of_cached_plans(void **state)
{
    (void)state;
    tsr_move moves[] = {needing_scratch(SIDE), needing_scratch(SIDE - 4),
                        needing_scratch(SIDE - 8)};
    tsr_context_opts opts = {.struct_size = sizeof opts, .allocate = allocate, .release = release};
    assert_ok(tsr_launch_threads(RANKS, &opts, use_cache_under_a_cap, moves));
    for (int i = 0; i < 3; i++)
        destroy_move(&moves[i]);
}

static void *allocate_askew(void *user, tsr_memory memory, size_t bytes)
{
    return (char *)allocate(user, memory, bytes + 8) + 8;
}

static void release_askew(void *user, tsr_memory memory, void *pointer)
{
    release(user, memory, (char *)pointer - 8);
}

static tsr_status take_askew_scratch(tsr_context *context, void *user)
{
    static const int16_t source[SIDE * SIDE];
    int32_t target[SIDE * SIDE];
    tsr_status status = tsr_reshard(context, 1, user, &(tsr_buffers){source, target}, NULL);
    if (status != TSR_ERR_INVALID || !strstr(tsr_last_error(), "not aligned to 16") || live_blocks)
        return tsr_fail(TSR_ERR_MISMATCH, "status %d: %s", status, tsr_last_error());
    return TSR_OK;
}

static void scratch_that_is_not_aligned_is_refused(void **state)
{
    (void)state;
    tsr_move move = needing_scratch(SIDE);
    tsr_context_opts opts = {
        .struct_size = sizeof opts, .allocate = allocate_askew, .release = release_askew};
    assert_ok(tsr_launch_threads(RANKS, &opts, take_askew_scratch, &move));
    destroy_move(&move);
}

static tsr_status offer_short_workspace(tsr_context *context, void *user)
{
    _Alignas(16) char workspace[SIDE * SIDE / RANKS * sizeof(int16_t)];
    bool is_short = tsr_context_rank(context) == 2;
    tsr_executor_opts opts = {.struct_size = sizeof opts,
                              .workspace = workspace,
                              .workspace_bytes = sizeof workspace - is_short};
    tsr_executor *executor;
    tsr_status status = tsr_executor_create(context, user, &opts, &executor);
    if (status != (is_short ? TSR_ERR_INVALID : TSR_ERR_PEER) ||
        !strstr(tsr_last_error(), "has 8191 bytes, and this rank needs 8192"))
        return tsr_fail(TSR_ERR_MISMATCH, "status %d: %s", status, tsr_last_error());
    opts.workspace_bytes = sizeof workspace;
    TSRI_TRY(tsr_executor_create(context, user, &opts, &executor));
    tsr_executor_destroy(executor);
    return TSR_OK;
}

static void one_short_workspace_fails_every_rank(void **state)
{
    (void)state;
    tsr_move move = needing_scratch(SIDE);
    tsr_plan *plan;
    assert_ok(tsr_plan_create(1, &move, NULL, &plan));
    assert_ok(tsr_launch_threads(RANKS, NULL, offer_short_workspace, plan));
    tsr_plan_destroy(plan);
    destroy_move(&move);
}

/* More ranks than talk to each other directly, and far more than there are cores. */
static tsr_status sum_ranks(tsr_context *context, void *user)
{
    int32_t own = tsr_context_rank(context);
    int32_t sum = -1;
    TSRI_TRY(tsr_context_barrier(context));
    TSRI_TRY(tsr_reshard(context, 1, user, &(tsr_buffers){&own, &sum}, NULL));
    return sum == 69 * 70 / 2 ? TSR_OK : tsr_fail(TSR_ERR_MISMATCH, "the sum is %d", sum);
}

static void seventy_ranks_make_progress(void **state)
{
    (void)state;
    tsr_move move = {layout_of("[]", "'mesh': [70], 'placements': ['P']"),
                     layout_of("[]", "'mesh': [70]"), TSR_I32, 0, NULL};
    assert_ok(tsr_launch_threads(70, NULL, sum_ranks, &move));
    destroy_move(&move);
}

static tsr_status decline_on_rank_1(tsr_context *context, void *user)
{
    int32_t own = 1;
    int32_t sum = 0;
    tsr_buffers buffers = {&own, &sum};
    bool declines = tsr_context_rank(context) == 1;
    tsr_status status =
        declines ? tsr_reshard_decline(context, 1, user, tsr_fail(TSR_ERR_NOMEM, "no tensor"))
                 : tsr_reshard(context, 1, user, &buffers, NULL);
    if (status != (declines ? TSR_ERR_NOMEM : TSR_ERR_PEER) ||
        strcmp(tsr_last_error(), declines ? "no tensor" : "rank 1 failed: no tensor") != 0)
        return tsr_fail(TSR_ERR_MISMATCH, "got status %d: %s", status, tsr_last_error());
    if (tsr_reshard_decline(context, 1, user, TSR_OK) != TSR_ERR_INVALID)
        return tsr_fail(TSR_ERR_MISMATCH, "declined with no failure");
    TSRI_TRY(tsr_reshard(context, 1, user, &buffers, NULL));
    return sum == 3 ? TSR_OK : tsr_fail(TSR_ERR_MISMATCH, "the sum is %d", sum);
}

static void a_rank_that_declines_fails_the_others(void **state)
{
    (void)state;
    tsr_move move = {layout_of("[]", "'mesh': [3], 'placements': ['P']"),
                     layout_of("[]", "'mesh': [3]"), TSR_I32, 0, NULL};
    assert_ok(tsr_launch_threads(3, NULL, decline_on_rank_1, &move));
    destroy_move(&move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(targets_of_a_batch_must_not_overlap),
        cmocka_unit_test(a_cached_plan_blames_the_tensor_of_this_call),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(the_cache_keeps_the_most_recent_plans),
        cmocka_unit_test(the_cap_counts_the_scratch_of_cached_plans),
        cmocka_unit_test(scratch_that_is_not_aligned_is_refused),
        cmocka_unit_test(one_short_workspace_fails_every_rank),
        cmocka_unit_test(a_rank_that_declines_fails_the_others),
        cmocka_unit_test(seventy_ranks_make_progress),
    };
    return RUN_TABLE(placings, check_placing) + cmocka_run_group_tests(tests, NULL, NULL);
}
