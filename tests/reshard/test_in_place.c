/* Moves in place: their scratch, and what is refused. The conformance suite has more values. */
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/status.h"
#include "check/oracle.h"
#include "plan/in_place.h"
#include "reshard/random_move.h"
#include "support/allocations.h"
#include "support/effort.h"
#include "support/layouts.h"
#include "support/table.h"

enum {
    RANKS = 4,
    LIMIT = 32 << 10
};

typedef struct job {
    tsr_move move;
    size_t scratch_limit;
    oracle *check;
    void *buffers[RANKS];
} job;

static tsr_status move_in_place(tsr_context *context, void *user)
{
    job *j = user;
    void *buffer = j->buffers[tsr_context_rank(context)];
    tsr_reshard_opts opts = {sizeof opts, .scratch_limit = j->scratch_limit, .in_place = true};
    return tsr_reshard(context, 1, &j->move, &(tsr_buffers){buffer, buffer}, &opts);
}

static tsr_status run_and_verify(job *j)
{
    assert_ok(oracle_create(&j->move, 1, &j->check));
    for (int rank = 0; rank < RANKS; rank++) {
        size_t source = tsr_layout_local_count(j->move.from, rank) * tsr_dtype_size(j->move.dtype);
        size_t target = tsr_layout_local_count(j->move.to, rank) * tsr_dtype_size(j->move.to_dtype);
        j->buffers[rank] = source || target ? malloc(source > target ? source : target) : NULL;
        assert_ok(oracle_fill(j->check, rank, j->buffers[rank]));
    }
    tsr_status status = tsr_launch_threads(RANKS, NULL, move_in_place, j);
    if (status == TSR_OK)
        status = oracle_verify_all(j->check, (const void *const *)j->buffers);
    for (int rank = 0; rank < RANKS; rank++)
        free(j->buffers[rank]);
    oracle_destroy(j->check);
    return status;
}

#define ON_4(placement) "'mesh': [4], 'placements': ['" placement "']"
#define FUSED "S0(sections=[400,100,100])"

/* Each tensor is about fifty times the limit. */
static const struct small_scratch {
    const char *name;
    const char *shape;
    const char *from;
    const char *to;
    tsr_dtype to_dtype;
} small_scratch[] = {
    {"permuted ranks", "[600, 700]", ON_4("S0"), ON_4("S0") ", 'ranks': [1, 2, 3, 0]", TSR_F32},
    {"permuted uneven shards", "[5, 80001]", ON_4("S0"), ON_4("S0") ", 'ranks': [3, 0, 1, 2]",
     TSR_F32},
    {"fused to plain", "[600, 700]", ON_4(FUSED), ON_4("S0"), TSR_F32},
    {"fused to columns", "[600, 700]", ON_4(FUSED), ON_4("S1"), TSR_F32},
    {"uneven all-to-all", "[601, 699]", ON_4("S0"), ON_4("S1"), TSR_F32},
    {"inner dimensions", "[2, 448, 448]", ON_4("S1"), ON_4("S2"), TSR_F32},
    {"cyclic to cyclic", "[600, 700]", ON_4("S0(cyclic=2)"), ON_4("S0(cyclic=3)"), TSR_F32},
    {"permuted long blocks", "[600, 700]", ON_4("S0(cyclic=32)"),
     ON_4("S0(cyclic=32)") ", 'ranks': [1, 2, 3, 0]", TSR_F32},
    {"long blocks to short ones", "[600, 700]", ON_4("S0(cyclic=32)"), ON_4("S0(cyclic=1)"),
     TSR_F32},
    {"long blocks to columns", "[600, 700]", ON_4("S0(cyclic=32)"), ON_4("S1"), TSR_F32},
    {"zigzag to plain", "[600, 700]", ON_4("S0(zigzag)"), ON_4("S0"), TSR_F32},
    {"two axes", "[600, 700]", "'mesh': [2, 2], 'placements': ['S0', 'P']",
     "'mesh': [2, 2], 'placements': ['S1', 'S0']", TSR_F32},
    {"fewer ranks", "[600, 700]", ON_4("S0"), "'mesh': [3], 'placements': ['S1']", TSR_F32},
    {"into Partial", "[600, 700]", ON_4("S1"), ON_4("P(max)"), TSR_F32},
    {"a cast that widens", "[600, 700]", ON_4("S0"), ON_4("S0"), TSR_F64},
    {"a cast that narrows", "[600, 700]", ON_4("P"), ON_4("R"), TSR_BF16},
    {"nothing to do", "[600, 700]", ON_4("S0"), ON_4("S0"), TSR_F32},
};

static tsr_move move_of(const char *shape, const char *from, const char *to, tsr_dtype to_dtype)
{
    return (tsr_move){layout_of(shape, from), layout_of(shape, to), TSR_F32, to_dtype, NULL};
}

static void check_small_scratch(void **state)
{
    const struct small_scratch *c = *state;
    job j = {move_of(c->shape, c->from, c->to, c->to_dtype), .scratch_limit = LIMIT};
    assert_ok(run_and_verify(&j));
    destroy_move(&j.move);
}

static size_t named_limit(void)
{
    return strtoull(strstr(tsr_last_error(), "needs ") + strlen("needs "), NULL, 10);
}

static void a_refusal_names_the_least_limit_that_does(void **state)
{
    (void)state;
    skip_under_thread_sanitizer();
    job j = {move_of("[601, 699]", ON_4("S0"), ON_4("S1"), TSR_F32), .scratch_limit = 768};
    assert_refused(run_and_verify(&j), TSR_ERR_INVALID, "in place, this needs ");
    j.scratch_limit = named_limit();
    assert_ok(run_and_verify(&j));
    j.scratch_limit--;
    assert_refused(run_and_verify(&j), TSR_ERR_INVALID, "in place, this needs ");
    destroy_move(&j.move);
}

static tsr_status choose_windows(const tsr_move *move, size_t scratch_limit)
{
    tsr_plan_opts opts = {sizeof opts, .scratch_limit = scratch_limit, .ranks_per_node = 3};
    tsr_plan *plan;
    assert_ok(tsr_plan_create(1, move, &opts, &plan));
    tsri_in_place_plan in_place;
    tsr_status status = tsri_in_place_init(&in_place, plan, 2 << 20);
    tsri_in_place_finish(&in_place);
    tsr_plan_destroy(plan);
    return status;
}

static void the_named_limit_does_though_it_changes_the_plan(void **state)
{
    (void)state;
    tsr_move move = move_of("[77945]", "'mesh': [5], 'placements': ['P'], 'ranks': [3, 5, 2, 4, 0]",
                            "'mesh': [4]", TSR_F32);
    move.dtype = TSR_BF16;
    assert_refused(choose_windows(&move, 1300), TSR_ERR_INVALID, "in place, this needs ");
    assert_ok(choose_windows(&move, named_limit()));
    destroy_move(&move);
}

static tsr_status expect(tsr_status got, tsr_status want, const char *fragment)
{
    if (got == want && strstr(tsr_last_error(), fragment))
        return TSR_OK;
    return tsr_fail(TSR_ERR_SYSTEM, "wanted \"%s\", got %d: %s", fragment, got, tsr_last_error());
}

/* Each source is 1x8, and each target 4x8. */
static tsr_status misuse(tsr_context *context, void *user)
{
    const tsr_move moves[] = {*(tsr_move *)user, *(tsr_move *)user};
    float data[64] = {0};
    tsr_reshard_opts opts = {sizeof opts, .in_place = true};
    TSRI_TRY(expect(tsr_reshard(context, 1, moves, &(tsr_buffers){data + 32, data}, &opts),
                    TSR_ERR_INVALID, "must be the target"));
    TSRI_TRY(expect(tsr_reshard(context, 2, moves,
                                (tsr_buffers[]){{data, data}, {data + 31, data + 31}}, &opts),
                    TSR_ERR_INVALID, "overlaps"));
    TSRI_TRY(tsr_reshard(context, 2, moves, (tsr_buffers[]){{data, data}, {data + 32, data + 32}},
                         &opts));
    opts.strides = &(tsr_strides){.target = (int64_t[]){1, 4}};
    TSRI_TRY(expect(tsr_reshard(context, 1, moves, &(tsr_buffers){data, data}, &opts),
                    TSR_ERR_INVALID, "the target must be row-major"));
    opts.strides = &(tsr_strides){(int64_t[]){99, 1}, (int64_t[]){8, 1}};
    TSRI_TRY(tsr_reshard(context, 1, moves, &(tsr_buffers){data, data}, &opts));
    opts.in_place = tsr_context_rank(context) != 2;
    tsr_buffers buffers = {opts.in_place ? data : data + 32, data};
    return expect(tsr_reshard(context, 1, moves, &buffers, &opts), TSR_ERR_MISMATCH, "in_place");
}

static void misuse_is_refused(void **state)
{
    (void)state;
    tsr_move move = move_of("[4, 8]", ON_4("S0"), ON_4("R"), TSR_F32);
    assert_ok(tsr_launch_threads(RANKS, NULL, misuse, &move));
    destroy_move(&move);
}

static tsr_status prepare(tsr_context *context, void *plan)
{
    tsr_executor *executor;
    tsr_executor_opts opts = {sizeof opts, .in_place = true};
    tsr_status status = tsr_executor_create(context, plan, &opts, &executor);
    tsr_executor_destroy(executor);
    return status;
}

static tsr_status prepare_alone(void *plan)
{
    return tsr_launch_threads(1, NULL, prepare, plan);
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    tsr_move move = move_of("[61, 67]", "'mesh': [1]", "'mesh': [1]", TSR_F64);
    tsr_plan *plan;
    assert_ok(tsr_plan_create(
        1, &move, &(tsr_plan_opts){sizeof(tsr_plan_opts), .scratch_limit = 512}, &plan));
    assert_survives_each_failed_allocation(prepare_alone, plan);
    tsr_plan_destroy(plan);
    destroy_move(&move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_names_the_least_limit_that_does),
        cmocka_unit_test(the_named_limit_does_though_it_changes_the_plan),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return RUN_TABLE(small_scratch, check_small_scratch) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
