/* The verifier, without the planner: a source is a right target for a move that changes nothing,
 * and each planted fault is found. */
#include <math.h>
#include <stdlib.h>

#include "check/holding.h"
#include "check/number.h"
#include "check/oracle.h"
#include "support/test.h"

enum {
    RANKS = 12,
    ROWS = 7,
    COLUMNS = 9
};

typedef struct scene {
    tsr_layout *layout;
    oracle *check;
    char buffers[RANKS][ROWS * COLUMNS * NUMBER_MAX_BYTES];
    const void *targets[RANKS];
} scene;

static tsr_layout *make_layout(tsr_placement a, tsr_placement b, tsr_placement c)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_mesh_create(3, (int[]){3, 2, 2}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){ROWS, COLUMNS}, 3, (tsr_placement[]){a, b, c},
                                NULL, &layout));
    tsr_mesh_destroy(mesh);
    return layout;
}

static scene *open_scene(tsr_dtype dtype, tsr_placement a, tsr_placement b, tsr_placement c)
{
    scene *s = test_calloc(1, sizeof *s);
    s->layout = make_layout(a, b, c);
    assert_ok(oracle_create(&(tsr_move){s->layout, s->layout, dtype, dtype, NULL}, 1, &s->check));
    for (int rank = 0; rank < RANKS; rank++) {
        assert_ok(oracle_fill(s->check, rank, s->buffers[rank]));
        s->targets[rank] = s->buffers[rank];
    }
    return s;
}

static void close_scene(scene *s)
{
    oracle_destroy(s->check);
    tsr_layout_destroy(s->layout);
    test_free(s);
}

static bool is_allowed(tsr_op op, tsr_dtype dtype)
{
    const number_format *format = number_format_of(dtype);
    return !(op == TSR_AVG && !format->precision) &&
           !((op == TSR_MAX || op == TSR_MIN) && format->is_complex);
}

static void terms_reduce_to_the_tensor_and_all_matter(void **state)
{
    (void)state;
    for (tsr_dtype dtype = TSR_BOOL; dtype <= TSR_C128; dtype++) {
        for (int pair = 0; pair < 49; pair++) {
            const tsr_op first = (tsr_op)(pair / 7);
            const tsr_op second = (tsr_op)(pair % 7);
            if (!is_allowed(first, dtype) || !is_allowed(second, dtype))
                continue;
            scene *s = open_scene(dtype, tsr_partial(first), tsr_partial(second), tsr_replicate());
            assert_ok(oracle_verify_all(s->check, s->targets));
            if (first == second && number_format_of(dtype)->highest > 1) {
                for (int rank = 4; rank < RANKS; rank++)
                    s->targets[rank] = s->buffers[rank % 4];
                assert_refused(oracle_verify_all(s->check, s->targets), TSR_ERR_MISMATCH,
                               "reduces to");
            }
            close_scene(s);
        }
    }
}

static void no_grouping_of_terms_rounds(void **state)
{
    (void)state;
    for (tsr_dtype dtype = TSR_F8E4M3; dtype <= TSR_F32; dtype++) {
        for (int product = 0; product < 2; product++) {
            const tsr_placement partial = tsr_partial(product ? TSR_PROD : TSR_SUM);
            scene *s = open_scene(dtype, partial, partial, partial);
            for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++) {
                long double total = product;
                for (int turn = 0; turn < RANKS; turn++) {
                    const char *terms = s->buffers[(turn * 5 + i) % RANKS];
                    const long double term =
                        number_load(dtype, terms + i * tsr_dtype_size(dtype)).re;
                    total = product ? total * term : total + term;
                    assert_true(number_cast(dtype, dtype, (number){total, 0}).re == total);
                }
            }
            close_scene(s);
        }
    }
}

static void a_wrong_bit_is_named(void **state)
{
    (void)state;
    for (tsr_dtype dtype = TSR_BOOL; dtype <= TSR_C128; dtype++) {
        scene *s = open_scene(dtype, tsr_shard(0), tsr_shard(1), tsr_replicate());
        assert_ok(oracle_verify_all(s->check, s->targets));
        s->buffers[7][6 * tsr_dtype_size(dtype)] ^= 1;
        assert_refused(oracle_verify_all(s->check, s->targets), TSR_ERR_MISMATCH,
                       "element [4, 7] on rank 7 is");
        close_scene(s);
    }
}

static void swapped_shards_are_found(void **state)
{
    (void)state;
    scene *s = open_scene(TSR_BOOL, tsr_shard(0), tsr_replicate(), tsr_replicate());
    s->targets[4] = s->buffers[0];
    assert_refused(oracle_verify_all(s->check, s->targets), TSR_ERR_MISMATCH, "on rank 4");
    close_scene(s);
}

static void replicas_of_a_term_must_match(void **state)
{
    (void)state;
    scene *s = open_scene(TSR_F32, tsr_partial(TSR_MAX), tsr_shard(0), tsr_replicate());
    s->buffers[9][0] ^= 1;
    assert_refused(oracle_verify_all(s->check, s->targets), TSR_ERR_MISMATCH,
                   "[0, 0] on rank 9 is");
    close_scene(s);
}

/* Exchanges the two terms of an element on one of the ranks' lines that hold it, so that each line
 * still sums to the tensor. */
static void copies_of_a_repeated_block_must_match(void **state)
{
    (void)state;
    tsr_placement fused = tsr_shard(0);
    fused.sections = (int64_t[]){ROWS - 1, 1};
    fused.section_count = 2;
    fused.repeat = 1;
    scene *s = open_scene(TSR_I32, fused, tsr_partial(TSR_SUM), tsr_shard(1));
    assert_ok(oracle_verify_all(s->check, s->targets));
    int32_t terms[2];
    const size_t at = 2 * 5 * sizeof *terms; /* Local rows have 5 columns. */
    memcpy(&terms[0], s->buffers[8] + at, sizeof *terms);
    memcpy(&terms[1], s->buffers[10] + at, sizeof *terms);
    assert_int_not_equal(terms[0], terms[1]);
    memcpy(s->buffers[8] + at, &terms[1], sizeof *terms);
    memcpy(s->buffers[10] + at, &terms[0], sizeof *terms);
    assert_refused(oracle_verify_all(s->check, s->targets), TSR_ERR_MISMATCH,
                   "[6, 0] on rank 8 is");
    close_scene(s);
}

static void a_given_mean_of_equal_terms_has_no_slack(void **state)
{
    (void)state;
    tsr_layout *from = make_layout(tsr_partial(TSR_AVG), tsr_replicate(), tsr_replicate());
    tsr_layout *to = make_layout(tsr_replicate(), tsr_replicate(), tsr_replicate());
    float terms[ROWS * COLUMNS];
    float means[ROWS * COLUMNS];
    const void *inputs[RANKS];
    const void *targets[RANKS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        terms[i] = means[i] = i % 2 ? 0x1p127F : 0.1F;
    for (int rank = 0; rank < RANKS; rank++) {
        inputs[rank] = terms;
        targets[rank] = means;
    }
    oracle *check;
    assert_ok(oracle_create_given(&(tsr_move){from, to, TSR_F32, 0, NULL}, inputs, false, &check));
    assert_ok(oracle_verify_all(check, targets));
    means[2] = nextafterf(means[2], 1);
    assert_refused(oracle_verify_all(check, targets), TSR_ERR_MISMATCH, "[0, 2] on rank 0");
    oracle_destroy(check);
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
}

static void fused_sections_are_traced(void **state)
{
    (void)state;
    tsr_placement fused = tsr_shard(1);
    fused.sections = (int64_t[]){6, 1, 2};
    fused.section_count = 3;
    fused.block = 2;
    fused.repeat = 1;
    tsr_layout *layout = make_layout(fused, tsr_replicate(), tsr_replicate());
    holding held;
    assert_ok(holding_open(layout, 4, &held));
    const int64_t wanted[] = {2, 3, 6, 7, 8, 11};
    assert_int_equal(held.count, ROWS * 5);
    for (int local = 0; local < 6; local++) {
        int64_t global;
        holding_run(&held, local, &global);
        assert_int_equal(global, wanted[local]);
    }
    holding_close(&held);
    tsr_layout_destroy(layout);
}

static void casts_round_to_even_and_overflow(void **state)
{
    (void)state;
    const struct {
        tsr_dtype to, from;
        long double value;
        uint64_t bits;
    } casts[] = {
        {TSR_BF16, TSR_F32, 257, 0x4380},     {TSR_BF16, TSR_F32, 259, 0x4382},
        {TSR_F16, TSR_F32, 65520, 0x7c00},    {TSR_F16, TSR_F32, -0x1p-24, 0x8001},
        {TSR_F16, TSR_F32, 65519, 0x7bff},    {TSR_F8E4M3, TSR_F32, INFINITY, 0x7e},
        {TSR_F8E4M3, TSR_F32, 1, 0x38},       {TSR_F8E5M2, TSR_F32, 1e9, 0x7c},
        {TSR_I8, TSR_F32, -300.5, 0x80},      {TSR_I8, TSR_I32, 300, 44},
        {TSR_I32, TSR_F64, -2.9, 0xfffffffe}, {TSR_U64, TSR_U64, UINT64_MAX, UINT64_MAX},
    };
    for (size_t i = 0; i < sizeof casts / sizeof *casts; i++) {
        uint64_t bits = 0;
        number_store(casts[i].to, casts[i].from, (number){casts[i].value, 0}, &bits);
        assert_int_equal(bits, casts[i].bits);
        uint64_t again = 0;
        number_store(casts[i].to, casts[i].to, number_load(casts[i].to, &bits), &again);
        assert_int_equal(again, bits);
    }
}

static void whole_numbers_are_stored_like_any_other(void **state)
{
    (void)state;
    for (tsr_dtype dtype = TSR_BOOL; dtype <= TSR_C128; dtype++) {
        const number_format *format = number_format_of(dtype);
        for (int64_t value = -5000; value <= 5000; value++) {
            if (value < format->lowest || value > format->highest)
                continue;
            char fast[NUMBER_MAX_BYTES] = {0};
            char general[NUMBER_MAX_BYTES] = {0};
            number_store_whole(dtype, (number_whole){value, 0}, fast);
            number_store(dtype, dtype, (number){value, 0}, general);
            assert_memory_equal(fast, general, sizeof fast);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(terms_reduce_to_the_tensor_and_all_matter),
        cmocka_unit_test(no_grouping_of_terms_rounds),
        cmocka_unit_test(a_wrong_bit_is_named),
        cmocka_unit_test(swapped_shards_are_found),
        cmocka_unit_test(replicas_of_a_term_must_match),
        cmocka_unit_test(copies_of_a_repeated_block_must_match),
        cmocka_unit_test(a_given_mean_of_equal_terms_has_no_slack),
        cmocka_unit_test(fused_sections_are_traced),
        cmocka_unit_test(casts_round_to_even_and_overflow),
        cmocka_unit_test(whole_numbers_are_stored_like_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
