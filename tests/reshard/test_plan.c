/* What the planner chooses, and what it refuses. */
#include <jansson.h>
#include <math.h>

#include <tessera/cases.h>

#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

#define LINE(placement) "'mesh': [4], 'placements': ['" placement "']"
#define GRID(a, b) "'mesh': [2, 2], 'placements': ['" a "', '" b "']"
#define OTHERS ", 'ranks': [4, 5, 6, 7]"
#define SWAPPED ", 'ranks': [2, 3, 0, 1]"
#define REVERSED ", 'ranks': [3, 2, 1, 0]"

enum {
    T = 256 * 256 * 4 /* Bytes in the tensor of most rows. */
};

static tsr_status try_plan(const char *shape, const char *from, const char *to, tsr_dtype dtype,
                           tsr_dtype to_dtype, const tsr_plan_opts *opts, tsr_plan **out)
{
    tsr_move move = {layout_of(shape, from), layout_of(shape, to), dtype, to_dtype, "w"};
    tsr_status status = tsr_plan_create(1, &move, opts, out);
    destroy_move(&move);
    return status;
}

static tsr_cost cost_of(const tsr_plan *plan)
{
    tsr_cost cost = TSR_COST_INIT;
    assert_ok(tsr_plan_cost(plan, &cost));
    return cost;
}

static void assert_steps(const tsr_plan *plan, const char *want)
{
    char steps[128] = "";
    for (int i = 0, at = 0; i < tsr_plan_step_count(plan); i++)
        at += snprintf(steps + at, sizeof steps - (size_t)at, "%s%s", i ? " " : "",
                       tsr_step_kind_name(tsr_plan_step_kind(plan, i)));
    assert_string_equal(steps, want);
}

static const struct choice {
    const char *name, *from, *to, *steps;
    uint64_t recv, send;
    tsr_dtype dtype, to_dtype;
} choices[] = {
    {"gather", LINE("S0"), LINE("R"), "all_gather", T / 4 * 3, T / 4 * 3, 0, 0},
    {"gather along one axis", GRID("S0", "S1"), GRID("S0", "R"), "all_gather", T / 4, T / 4, 0, 0},
    {"gather onto a reshaped mesh", LINE("S1"), GRID("R", "R"), "all_gather", T / 4 * 3, T / 4 * 3,
     0, 0},
    {"gather onto reordered ranks", LINE("S1"), LINE("R") REVERSED, "all_gather", T / 4 * 3,
     T / 4 * 3, 0, 0},
    {"gathering the outer cut is no collective", GRID("S0", "S0"), GRID("R", "S0"), "exchange",
     T / 2, T / 2, 0, 0},
    {"all-to-all", LINE("S0"), LINE("S1"), "all_to_all", T / 16 * 3, T / 16 * 3, 0, 0},
    {"all-to-all across a reshape", LINE("S0"), GRID("S1", "S1"), "all_to_all", T / 16 * 3,
     T / 16 * 3, 0, 0},
    {"transposed grid", GRID("S0", "S1"), GRID("S1", "S0"), "exchange", T / 4, T / 4, 0, 0},
    {"reduce-scatter", LINE("P"), LINE("S1"), "reduce_scatter", T / 4 * 3, T / 4 * 3, 0, 0},
    {"all-reduce", LINE("P"), LINE("R"), "all_reduce", T / 2 * 3, T / 2 * 3, 0, 0},
    {"all-reduce in each row", GRID("R", "P"), GRID("R", "R"), "all_reduce", T, T, 0, 0},
    {"slice before reducing", GRID("R", "P"), GRID("S0", "R"), "all_reduce", T / 2, T / 2, 0, 0},
    {"reduce once, then gather", GRID("P", "P"), GRID("S0", "R"), "reduce_scatter all_gather", T, T,
     0, 0},
    {"terms move unreduced", GRID("P", "S0"), GRID("P", "S1"), "all_to_all", T / 4, T / 4, 0, 0},
    {"another kind of Partial", LINE("P(max)"), LINE("P"), "reduce_scatter", T / 4 * 3, T / 4 * 3,
     0, 0},
    {"slice", LINE("R"), LINE("S0"), "", 0, 0, 0, 0},
    {"shards are terms", LINE("S0"), LINE("P(min)"), "", 0, 0, 0, 0},
    {"shards are terms on reordered ranks", LINE("S0"), LINE("P") REVERSED, "", 0, 0, 0, 0},
    {"terms on a reshaped mesh", LINE("P"), GRID("P", "P"), "", 0, 0, 0, 0},
    {"terms of an average on reordered ranks", LINE("P(avg)"), LINE("P(avg)") REVERSED, "", 0, 0, 0,
     0},
    {"terms of shards on reordered ranks", GRID("P", "S0"), GRID("P", "S0") SWAPPED, "", 0, 0, 0,
     0},
    {"replicated terms on reordered ranks", GRID("P", "R"), GRID("P", "R") REVERSED, "", 0, 0, 0,
     0},
    {"terms of other shards must move", GRID("P", "S0"), GRID("P", "S0") REVERSED, "exchange",
     T / 2, T / 2, 0, 0},
    {"four terms become two", LINE("P"), "'mesh': [2], 'placements': ['P']", "exchange", T, T, 0,
     0},
    {"four narrow terms are rounded once", LINE("P"), "'mesh': [2], 'placements': ['P']",
     "reduce_scatter exchange", T / 16 * 9, T / 2, TSR_BF16, 0},
    {"repeated blocks under a further cut are terms",
     "'mesh': [2, 2], 'placements': [{'shard': 0, 'sections': [4, 252], 'block': 4, 'repeat': "
     "true}, 'S0']",
     GRID("P", "P"), "", 0, 0, 0, 0},
    {"an average holds copies", LINE("R"), LINE("P(avg)"), "", 0, 0, 0, 0},
    {"replicas share the sending", LINE("R"), LINE("S1") OTHERS, "exchange", T / 4, T / 4, 0, 0},
    {"replicas serve one receiver each", LINE("R"), LINE("R") OTHERS, "exchange", T, T, 0, 0},
    {"replicas split for one receiver", LINE("R"), "'mesh': [1], 'ranks': [9]", "exchange", T,
     T / 4, 0, 0},
    {"narrowed before it travels", LINE("S0"), LINE("R"), "all_gather", T / 8 * 3, T / 8 * 3,
     TSR_F32, TSR_BF16},
    {"widened after it travels", LINE("S0"), LINE("R"), "all_gather", T / 8 * 3, T / 8 * 3,
     TSR_BF16, TSR_F32},
    {"narrowed after the reduction", LINE("P"), LINE("R"), "all_reduce", T / 8 * 9, T / 8 * 9,
     TSR_F32, TSR_BF16},
    {"widened after the gather", LINE("P"), LINE("R"), "all_reduce", T / 4 * 3, T / 4 * 3, TSR_BF16,
     TSR_F32},
};

static void check_choice(void **state)
{
    const struct choice *c = *state;
    tsr_plan *plan;
    assert_ok(try_plan("[256, 256]", c->from, c->to, c->dtype ? c->dtype : TSR_F32, c->to_dtype,
                       NULL, &plan));
    assert_steps(plan, c->steps);
    assert_int_equal(cost_of(plan).max_recv_bytes, c->recv);
    assert_int_equal(cost_of(plan).max_send_bytes, c->send);
    tsr_plan_destroy(plan);
}

static const struct refusal {
    const char *name, *shape, *from, *to;
    tsr_dtype dtype, to_dtype;
    const char *message;
} refusals[] = {
    {"integer average", "[4]", LINE("P(avg)"), LINE("R"), TSR_I32, 0, "\"w\": an average of i32"},
    {"into an integer average", "[4]", LINE("R"), LINE("P(avg)"), TSR_F32, TSR_U8, "average of u8"},
    {"complex maximum", "[4]", LINE("P(max)"), LINE("R"), TSR_C64, 0, "no order"},
    {"complex to real", "[4]", LINE("R"), LINE("R"), TSR_C64, TSR_F32, "imaginary"},
    {"any cannot keep numbers", "[4]", LINE("R"), LINE("P(any)"), TSR_I32, 0, "only 0 or 1"},
    {"no dtype", "[4]", LINE("R"), LINE("R"), 0, 0, "dtype 0"},
    {"unknown cast", "[4]", LINE("R"), LINE("R"), TSR_F32, (tsr_dtype)99, "to_dtype 99"},
    {"sections that cross", "[262144, 262144]", LINE("S0(split_factor=65536)"),
     LINE("S1(split_factor=65536)"), TSR_I8, 0,
     "4294967296 boxes; the limit for a mesh of 4 is 16777216"},
    {"bytes overflow", "[2147483648, 2147483648]", LINE("S0"), LINE("R"), TSR_F32, 0, "overflows"},
};

static void check_refusal(void **state)
{
    const struct refusal *r = *state;
    tsr_plan *plan;
    assert_refused(try_plan(r->shape, r->from, r->to, r->dtype, r->to_dtype, NULL, &plan),
                   TSR_ERR_INVALID, r->message);
    assert_null(plan);
}

static void shapes_must_match(void **state)
{
    (void)state;
    tsr_plan *plan;
    tsr_move move = {layout_of("[4, 6]", LINE("S0")), layout_of("[4, 5]", LINE("R")), TSR_F32, 0,
                     NULL};
    assert_refused(tsr_plan_create(1, &move, NULL, &plan), TSR_ERR_INVALID,
                   "dimension 1 has length 6");
    destroy_move(&move);
    assert_refused(tsr_plan_create(1, &(tsr_move){.dtype = TSR_F32}, NULL, &plan), TSR_ERR_INVALID,
                   "source layout is NULL");
}

static void a_cap_too_small_names_the_minimum(void **state)
{
    (void)state;
    tsr_plan *plan;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = 767};
    assert_refused(try_plan("[256, 256]", LINE("S0"), LINE("S1"), TSR_F32, 0, &opts, &plan),
                   TSR_ERR_INVALID, "the minimum is 768 bytes");
    opts.scratch_limit = 768;
    assert_ok(try_plan("[256, 256]", LINE("S0"), LINE("S1"), TSR_F32, 0, &opts, &plan));
    assert_int_equal(cost_of(plan).scratch_bytes, 768);
    tsr_plan_destroy(plan);
}

static void a_cap_adds_rounds_and_no_bytes(void **state)
{
    (void)state;
    const char *terms = "'mesh': [8], 'placements': ['P']";
    const char *shards = "'mesh': [2], 'ranks': [8, 9], 'placements': ['S0']";
    tsr_plan *plan;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = T / 16};
    assert_ok(try_plan("[256, 256]", terms, shards, TSR_F32, 0, &opts, &plan));
    assert_int_equal(cost_of(plan).max_recv_bytes, T / 8 * 7);
    assert_int_equal(cost_of(plan).scratch_bytes, T / 16);
    assert_int_equal(cost_of(plan).rounds, 2 * 4);
    tsr_plan_destroy(plan);

    /* Millions of windows would take more memory to list than they save. */
    assert_ok(try_plan("[1048576, 1048576]", terms, shards, TSR_F32, 0, &opts, &plan));
    assert_int_equal(cost_of(plan).rounds, 1);
    tsr_plan_destroy(plan);

    opts.ranks_per_node = 4;
    assert_ok(try_plan("[256, 256]", terms, "'mesh': [8], 'placements': ['S0']", TSR_F32, 0, &opts,
                       &plan));
    assert_steps(plan, "reduce_scatter");
    assert_int_equal(cost_of(plan).cross_node_bytes, T);
    tsr_plan_destroy(plan);
}

/* Uneven shards make two hops cheaper by 16 KiB in 75 MiB. */
static void windows_must_pay_for_their_rounds(void **state)
{
    (void)state;
    for (size_t limit = 0; limit <= 1 << 20; limit += 1 << 20) {
        tsr_plan *plan;
        tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = limit};
        assert_ok(try_plan("[14336, 4096]", "'mesh': [2, 3], 'placements': ['P', 'S0']",
                           "'mesh': [2, 3], 'placements': ['P(max)', 'P'], 'split': 'balanced'",
                           TSR_F32, 0, &opts, &plan));
        assert_int_equal(cost_of(plan).rounds, limit ? 1 : 2);
        tsr_plan_destroy(plan);
    }
}

/* Keeping both terms would send one to the second of four nodes. */
static void kept_terms_pay_for_crossing_to_a_middle_node(void **state)
{
    (void)state;
    tsr_plan *plan;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .ranks_per_node = 8};
    assert_ok(try_plan("[256, 256]", "'mesh': [2, 2], 'placements': ['P', 'S1']",
                       "'mesh': [4, 8], 'placements': ['P', 'S0']", TSR_F32, 0, &opts, &plan));
    assert_int_equal(cost_of(plan).cross_node_bytes, 0);
    tsr_plan_destroy(plan);
}

static void terms_are_reduced_within_nodes_first(void **state)
{
    (void)state;
    const char *terms = "'mesh': [16], 'placements': ['P']";
    for (int reproducible = 0; reproducible < 2; reproducible++) {
        tsr_plan *plan;
        tsr_plan_opts opts = {
            .struct_size = sizeof opts, .ranks_per_node = 8, .reproducible = reproducible};
        assert_ok(try_plan("[256, 256]", terms, "'mesh': [16], 'placements': ['S0']", TSR_F32, 0,
                           &opts, &plan));
        assert_steps(plan, "reduce_scatter");
        assert_int_equal(cost_of(plan).cross_node_bytes, reproducible ? 8 * T : T);
        tsr_plan_destroy(plan);
    }
}

static void like_collectives_of_a_batch_are_one_step(void **state)
{
    (void)state;
    tsr_move moves[] = {
        {layout_of("[8, 8]", LINE("S0")), layout_of("[8, 8]", LINE("R")), TSR_F32, 0, NULL},
        {layout_of("[12]", LINE("S0")), layout_of("[12]", LINE("R")), TSR_I8, 0, NULL},
        {layout_of("[12]", LINE("R")), layout_of("[12]", LINE("S0")), TSR_I8, 0, NULL},
        {layout_of("[8, 8]", LINE("S0")), layout_of("[8, 8]", LINE("S1")), TSR_F32, 0, NULL}};
    for (size_t count = 3; count <= 4; count++) {
        tsr_plan *plan;
        assert_ok(tsr_plan_create(count, moves, NULL, &plan));
        assert_steps(plan, count == 3 ? "all_gather" : "exchange");
        assert_int_equal(cost_of(plan).max_recv_bytes, 192 + 9 + (count == 4 ? 48 : 0));
        tsr_plan_destroy(plan);
    }
    for (size_t i = 0; i < 4; i++)
        destroy_move(&moves[i]);
}

static void totals_hold_on_many_ranks(void **state)
{
    (void)state;
    tsr_plan *plan;
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    assert_ok(try_plan("[65536, 65536]", "'mesh': [16384], 'placements': ['S0']",
                       "'mesh': [16384], 'placements': ['S1']", TSR_F32, 0, NULL, &plan));
    assert_ok(tsr_plan_rank_traffic(plan, 777, &traffic));
    assert_int_equal(traffic.recv_pieces, 16383);
    assert_int_equal(traffic.send_bytes, 16383 * 64);
    assert_int_equal(cost_of(plan).max_send_bytes, 16383 * 64);
    tsr_plan_destroy(plan);
}

static void sums_past_64_bits_saturate(void **state)
{
    (void)state;
    tsr_plan *plan;
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    assert_ok(
        try_plan("[4611686018427387904]", "'mesh': [1]", "'mesh': [5]", TSR_I8, 0, NULL, &plan));
    assert_ok(tsr_plan_rank_traffic(plan, 0, &traffic));
    assert_int_equal(traffic.send_bytes, UINT64_MAX);
    assert_int_equal(cost_of(plan).max_send_bytes, UINT64_MAX);
    tsr_plan_destroy(plan);
}

/* The rank's own schedule, and not the formula that an all-reduce is charged by. */
static void more_ranks_than_rows_share_a_reduction(void **state)
{
    (void)state;
    const uint64_t bytes = 16 * 16 * 16 * 16 * sizeof(float);
    tsr_plan *plan;
    assert_ok(try_plan("[16, 16, 16, 16]", "'mesh': [2, 64], 'placements': ['R', 'P']",
                       "'mesh': [2, 64]", TSR_F32, 0, NULL, &plan));
    assert_steps(plan, "all_reduce");
    for (int rank = 0; rank < 128; rank++) {
        tsr_traffic traffic = TSR_TRAFFIC_INIT;
        assert_ok(tsr_plan_rank_traffic(plan, rank, &traffic));
        assert_int_equal(traffic.recv_bytes, bytes / 64 * 2 * 63);
        assert_int_equal(traffic.send_pieces, 2 * 63);
    }
    tsr_plan_destroy(plan);
}

static void plans_read_well(void **state)
{
    (void)state;
    tsr_plan *plan;
    char *text;
    assert_ok(try_plan("[256, 256]", LINE("S0"), LINE("R"), TSR_F32, 0, NULL, &plan));
    assert_ok(tsr_plan_to_text(plan, &text));
    assert_non_null(strstr(text, "w: f32 [256, 256] from [S0] on 4 to [R] on 4\n  1. all_gather "
                                 "over 4 ranks: a rank receives at most 192 KiB"));
    assert_non_null(strstr(text, "floor 192 KiB (1.00x), 1 round"));
    tsr_text_free(text);
    tsr_plan_destroy(plan);
    assert_ok(try_plan("[256, 256]", LINE("P"), LINE("S0"), TSR_F32, 0, NULL, &plan));
    assert_ok(tsr_plan_to_text(plan, &text));
    assert_non_null(strstr(text, "received 192 KiB, 1 round"));
    tsr_text_free(text);
    tsr_plan_destroy(plan);
}

/* Each line has `floor`, or under `peers` the least that a rank receives in the plans of PyTorch
 * 2.10 DTensor and of XLA in JAX 0.10. */
static void traffic_meets_the_floor_and_beats_the_peers(void **state)
{
    (void)state;
    tsr_case_file *cases;
    assert_ok(tsr_case_file_load(DATA_DIR "/traffic.jsonl", &cases));
    FILE *file = fopen(DATA_DIR "/traffic.jsonl", "r");
    assert_non_null(file);
    double log_gain = 0;
    int partial_count = 0;
    for (size_t i = 0; i < tsr_case_file_count(cases); i++) {
        json_t *answers = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        json_int_t floor = json_integer_value(json_object_get(answers, "floor"));
        json_int_t peers = json_integer_value(json_object_get(answers, "peers"));
        tsr_plan *plan;
        assert_ok(tsr_plan_create(1, &tsr_case_file_at(cases, i)->move, NULL, &plan));
        uint64_t got = cost_of(plan).max_recv_bytes;
        assert_in_range(got, peers ? 1 : floor, peers ? peers : floor);
        log_gain += peers ? log((double)peers / (double)got) : 0;
        partial_count += peers != 0;
        tsr_plan_destroy(plan);
        json_decref(answers);
    }
    assert_int_equal(partial_count, 80);
    assert_true(exp(log_gain / partial_count) >= 1.35);
    (void)fclose(file);
    tsr_case_file_destroy(cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_must_match),
        cmocka_unit_test(a_cap_too_small_names_the_minimum),
        cmocka_unit_test(a_cap_adds_rounds_and_no_bytes),
        cmocka_unit_test(windows_must_pay_for_their_rounds),
        cmocka_unit_test(kept_terms_pay_for_crossing_to_a_middle_node),
        cmocka_unit_test(terms_are_reduced_within_nodes_first),
        cmocka_unit_test(like_collectives_of_a_batch_are_one_step),
        cmocka_unit_test(totals_hold_on_many_ranks),
        cmocka_unit_test(sums_past_64_bits_saturate),
        cmocka_unit_test(more_ranks_than_rows_share_a_reduction),
        cmocka_unit_test(plans_read_well),
        cmocka_unit_test(traffic_meets_the_floor_and_beats_the_peers),
    };
    return RUN_TABLE(choices, check_choice) + RUN_TABLE(refusals, check_refusal) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
