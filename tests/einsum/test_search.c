/* Searching: the ranking, the figures, memory limits and chains. */
#include <math.h>

#include "base/integer.h"
#include "base/status.h"
#include "einsum/cases.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"

#define MATMUL "'equation': 'mk,kn->mn', "
#define MLP(tokens, x, y)                                                                          \
    "'chain': [{'equation': 'bd,df->bf', 'shapes': [[" #tokens ",1024], [1024,8192]],"             \
    "           'placements': [[" x "], 'any']},"                                                  \
    "          {'equation': 'bf->bf', 'shapes': ['previous'], 'combine': 'other'},"                \
    "          {'equation': 'bf,fd->bd', 'shapes': ['previous', [8192,1024]], 'wanted': [" y "]}]"

static double seconds_of(const tsr_strategy *s)
{
    return s->compute_seconds + s->move_seconds;
}

static uint64_t planned_bytes(const tsr_einsum *e, const tsr_strategy *s, const tsr_plan_opts *opts)
{
    tsr_move moves[TSR_MAX_INPUTS + 1];
    size_t count = 0;
    for (int input = 0; input < s->input_count; input++)
        if (!e->unplaced[input])
            moves[count++] = (tsr_move){e->inputs[input], s->inputs[input], .dtype = e->dtype};
    if (e->wanted)
        moves[count++] = (tsr_move){s->output, e->wanted, .dtype = e->dtype};
    tsr_plan *plan;
    tsr_cost cost = TSR_COST_INIT;
    assert_ok(tsr_plan_create(count, moves, opts, &plan));
    assert_ok(tsr_plan_cost(plan, &cost));
    tsr_plan_destroy(plan);
    return cost.max_recv_bytes;
}

static uint64_t most_held(const tsr_einsum *e, const tsr_strategy *s)
{
    int64_t most = 0;
    for (int rank = 0; rank < tsr_mesh_size(tsr_layout_mesh(s->output)); rank++) {
        int64_t held = tsr_layout_local_count(s->output, rank);
        for (int input = 0; input < s->input_count; input++)
            held += tsr_layout_local_count(s->inputs[input], rank);
        most = TSRI_MAX(most, held);
    }
    return (uint64_t)most * tsr_dtype_size(e->dtype);
}

static const struct ranking {
    const char *name;
    const char *members;
    int ranks_per_node;
    size_t count; /* The product of the axes' roles, and the orders that nest in a given cut. */
} rankings[] = {
    {"nothing placed", MATMUL "'mesh': [2,3,2], 'shapes': [[64,32], [32,48]]", 0, 64},
    {"an axis of one rank", MATMUL "'mesh': [1,4], 'shapes': [[64,32], [32,48]]", 0, 4},
    {"uneven, with a wanted layout",
     MATMUL "'mesh': [2,3], 'shapes': [[70,31], [31,47]], 'dtype': 'bf16', "
            "'placements': [['S0','S1'], ['S0','S1']], 'wanted': ['S1','S0']",
     0, 19},
    {"three axes",
     MATMUL "'mesh': [4,3,4], 'shapes': [[96,50], [50,48]], "
            "'placements': [['S0','S1','S0'], ['S0','S1','S1']], 'wanted': ['S0','S1','S1']",
     0, 79},
    {"an all-reduce", MATMUL "'mesh': [5], 'shapes': [[7,31], [31,9]], 'wanted': []", 0, 4},
    {"terms and a ragged cut",
     MATMUL "'mesh': [2,3], 'shapes': [[60,30], [30,48]], "
            "'placements': [['P', {'shard': 1, 'sizes': [1,20,9]}], ['R','S1']]",
     0, 27},
    {"two nodes and another mesh",
     MATMUL "'mesh': [2,4], 'shapes': [[64,32], [32,48]], 'placements': "
            "[['S0','S0'], {'mesh': [2], 'ranks': [8,9], 'placements': ['S1']}], 'wanted': []",
     4, 16},
};

static void check_ranking(void **state)
{
    const struct ranking *c = *state;
    tsr_case_file *file = try_case("%s", c->members);
    const tsr_einsum *einsum = case_of(file)->einsums;
    tsr_plan_opts plan_opts = {.struct_size = sizeof plan_opts,
                               .ranks_per_node = c->ranks_per_node};
    tsr_einsum_opts opts = {.struct_size = sizeof opts, .plan = &plan_opts};
    tsr_strategies *found;
    assert_ok(tsr_einsum_search(einsum, &opts, &found));
    assert_int_equal(tsr_strategies_count(found), c->count);
    for (size_t i = 0; i < c->count; i++) {
        const tsr_strategy *s = tsr_strategies_at(found, i);
        assert_int_equal(s->max_recv_bytes, planned_bytes(einsum, s, &plan_opts));
        assert_int_equal(s->memory_bytes, most_held(einsum, s));
        assert_true(i == 0 || seconds_of(s) >= seconds_of(tsr_strategies_at(found, i - 1)));
    }
    tsr_strategies_destroy(found);
    tsr_case_file_destroy(file);
}

static void times_follow_the_model(void **state)
{
    (void)state;
    tsr_case_file *file = try_case(MATMUL "'mesh': [2], 'shapes': [[6,8], [8,10]], "
                                          "'placements': [['S1'], ['S0']], 'wanted': ['S0']");
    tsr_plan_opts two_nodes = {.struct_size = sizeof two_nodes, .ranks_per_node = 1};
    tsr_einsum_opts opts = {sizeof opts,      &two_nodes,     .flop_rate = 2, .memory_rate = 4,
                            .link_rate = 0.5, .node_rate = 8, .latency = 1000};
    tsr_strategies *found;
    assert_ok(tsr_einsum_from_inputs(case_of(file)->einsums, &opts, &found));
    const tsr_strategy *s = tsr_strategies_at(found, 0);
    assert_int_equal(s->cuts[0], 'k');
    assert_int_equal(s->max_recv_bytes, 120);
    assert_int_equal(s->memory_bytes, 4 * (24 + 40 + 60));
    assert_true(s->flops == 2 * 6 * 4 * 10);
    assert_true(s->compute_seconds == 480 / 2.0 + 496 / 4.0);
    assert_true(s->move_seconds == 1000 + 120 / 0.5 + 120 / 8.0 + 120 / 4.0);
    tsr_strategies_destroy(found);
    tsr_case_file_destroy(file);
}

static const struct choice {
    const char *name;
    const char *members;
    tsr_einsum_opts opts;
    const char *want[3];
} choices[] = {
    {"a large product is worth a gather",
     MATMUL "'mesh': [4], 'shapes': [[8192,8192], [8192,8192]], 'wanted': [], "
            "'placements': [[], []]",
     {0},
     {"S0 R -> S0"}},
    {"but not over a slow link",
     MATMUL "'mesh': [4], 'shapes': [[8192,8192], [8192,8192]], 'wanted': [], "
            "'placements': [[], []]",
     {.link_rate = 1e9},
     {"R R -> R"}},
    {"unless memory is short",
     MATMUL "'mesh': [4], 'shapes': [[8192,8192], [8192,8192]], 'wanted': [], "
            "'placements': [[], []]",
     {.link_rate = 1e9, .memory_limit = 400 << 20},
     {"S0 R -> S0"}},
    {"an idle axis slices inside an existing cut",
     "'equation': 'i->i', 'mesh': [2,2], 'shapes': [[1000000]], 'combine': 'other', "
     "'placements': [['R','S0']]",
     {.flop_rate = 1e9},
     {"S0,S0/10 -> S0,S0/10"}},
    {"more weights than activations: Megatron's columns, then rows",
     "'mesh': [4], " MLP(16, "", ""),
     {0},
     {"R S1 -> S1", "S1 -> S1", "S1 S0 -> P"}},
    {"the same between sequence-parallel layers",
     "'mesh': [8], " MLP(16, "'S0'", "'S0'"),
     {0},
     {"R S1 -> S1", "S1 -> S1", "S1 S0 -> P"}},
    {"more activations than weights: data parallel",
     "'mesh': [4], " MLP(32768, "'S0'", "'S0'"),
     {0},
     {"S0 R -> S0", "S0 -> S0", "S0 R -> S0"}},
};

static void check_choice(void **state)
{
    const struct choice *c = *state;
    tsr_case_file *file = try_case("%s", c->members);
    const tsr_case *read = case_of(file);
    tsr_einsum_opts opts = c->opts;
    opts.struct_size = sizeof opts;
    tsr_strategies *found;
    assert_ok(tsr_einsum_search_chain(read->einsum_count, read->einsums, &opts, &found));
    assert_int_equal(tsr_strategies_count(found), read->einsum_count);
    for (size_t i = 0; i < read->einsum_count; i++)
        assert_strategy(tsr_strategies_at(found, i), c->want[i]);
    tsr_strategies_destroy(found);
    if (read->einsum_count == 1) {
        assert_ok(tsr_einsum_search(read->einsums, &opts, &found));
        assert_strategy(tsr_strategies_at(found, 0), c->want[0]);
        tsr_strategies_destroy(found);
    }
    tsr_case_file_destroy(file);
}

enum {
    LIMITS = 12
};

typedef struct trial {
    const tsr_case *chain;
    uint64_t limits[LIMITS];
    double quickest[LIMITS];
} trial;

static const tsr_einsum_opts slow_link = {.struct_size = sizeof slow_link, .link_rate = 1e10};

/* Tries every combination of the remaining operators' strategies. */
static void try_all(trial *t, size_t index, const tsr_layout *previous, double seconds,
                    uint64_t memory)
{
    if (index == t->chain->einsum_count) {
        for (int i = 0; i < LIMITS; i++)
            if (memory <= t->limits[i])
                t->quickest[i] = fmin(t->quickest[i], seconds);
        return;
    }
    tsr_einsum einsum = t->chain->einsums[index];
    einsum.inputs[0] = previous ? previous : einsum.inputs[0];
    tsr_strategies *found;
    assert_ok(tsr_einsum_search(&einsum, &slow_link, &found));
    for (size_t i = 0; i < tsr_strategies_count(found); i++) {
        const tsr_strategy *s = tsr_strategies_at(found, i);
        int64_t shared =
            tsr_layout_equal(s->inputs[0], previous) ? tsr_layout_local_count(previous, 0) : 0;
        try_all(t, index + 1, s->output, seconds + seconds_of(s),
                memory + s->memory_bytes - 4 * (uint64_t)shared);
    }
    tsr_strategies_destroy(found);
}

static void chains_match_exhaustive_search(void **state)
{
    (void)state;
    tsr_case_file *file = try_case("'mesh': [2,4], " MLP(1024, "'S0','S0'", "'S0','S0'"));
    trial t = {.chain = case_of(file)};
    for (int i = 0; i < LIMITS; i++) {
        t.limits[i] = (uint64_t)(16 + 6 * i) << 20;
        t.quickest[i] = INFINITY;
    }
    try_all(&t, 0, NULL, 0, 0);
    int distinct = 0;
    for (int i = 0; i < LIMITS; i++) {
        tsr_einsum_opts opts = slow_link;
        opts.memory_limit = t.limits[i];
        tsr_strategies *found;
        tsr_status status = tsr_einsum_search_chain(3, t.chain->einsums, &opts, &found);
        assert_int_equal(status, isinf(t.quickest[i]) ? TSR_ERR_INVALID : TSR_OK);
        double seconds = 0;
        uint64_t memory = 0;
        for (size_t k = 0; k < tsr_strategies_count(found); k++) {
            seconds += seconds_of(tsr_strategies_at(found, k));
            memory += tsr_strategies_at(found, k)->memory_bytes;
        }
        assert_true(memory <= t.limits[i]);
        assert_true(!found || fabs(seconds / t.quickest[i] - 1) < 1e-12);
        distinct += i > 0 && t.quickest[i] != t.quickest[i - 1];
        tsr_strategies_destroy(found);
    }
    assert_true(isinf(t.quickest[0]) && distinct >= 3);
    tsr_case_file_destroy(file);
}

/* The second operator uses a gathered copy, which is not the first one's result. */
static void a_result_that_was_moved_counts_again(void **state)
{
    (void)state;
    tsr_case_file *file = try_case(
        "'mesh': [4], 'chain': ["
        "{'equation': 'ij->ij', 'shapes': [[8,8]], 'placements': [['S0']], 'wanted': ['R']},"
        "{'equation': 'ii->', 'shapes': ['previous']}]");
    tsr_einsum_opts opts = {sizeof opts, .memory_limit = sizeof(float) * (16 + 16 + 64 + 1)};
    tsr_strategies *found;
    assert_ok(tsr_einsum_search_chain(2, case_of(file)->einsums, &opts, &found));
    assert_int_equal(tsr_strategies_at(found, 1)->memory_bytes, sizeof(float) * (64 + 1));
    tsr_strategies_destroy(found);
    opts.memory_limit--;
    assert_refused(tsr_einsum_search_chain(2, case_of(file)->einsums, &opts, &found),
                   TSR_ERR_INVALID, "at least 388 are needed");
    tsr_case_file_destroy(file);
}

static void refuses_clearly(void **state)
{
    (void)state;
    tsr_case_file *file = try_case("'mesh': [4], " MLP(16, "", ""));
    tsr_einsum chain[3];
    memcpy(chain, case_of(file)->einsums, sizeof chain);
    tsr_strategies *found;
    tsr_einsum_opts opts = {.struct_size = sizeof opts, .memory_limit = 1000};
    assert_refused(tsr_einsum_search(chain, &opts, &found), TSR_ERR_INVALID,
                   "limit of 1000 bytes; at least 8585216 are needed");
    opts = (tsr_einsum_opts){.struct_size = sizeof opts, .latency = -1};
    assert_refused(tsr_einsum_search(chain, &opts, &found), TSR_ERR_INVALID, "latency is -1");
    opts.latency = 0;
    opts.plan = &(tsr_plan_opts){.struct_size = sizeof *opts.plan, .ranks_per_node = -2};
    assert_refused(tsr_einsum_search(chain, &opts, &found), TSR_ERR_INVALID, "node is -2");
    assert_refused(tsr_einsum_from_inputs(NULL, NULL, &found), TSR_ERR_INVALID, "einsum is NULL");
    assert_refused(tsr_einsum_from_output(chain, NULL, &found), TSR_ERR_INVALID, "needs a wanted");
    assert_refused(tsr_einsum_search_chain(2, chain + 1, NULL, &found), TSR_ERR_INVALID,
                   "operator 0: \"bf->bf\": input 0 is missing");
    chain[2].dtype = TSR_F16;
    assert_refused(tsr_einsum_search_chain(3, chain, NULL, &found), TSR_ERR_INVALID,
                   "operator 2: it is f16, but the chain is f32");
    chain[0].wanted = chain[2].wanted;
    assert_refused(tsr_einsum_search(chain, NULL, &found), TSR_ERR_INVALID,
                   "length 8192 in the result and 1024 in the wanted");
    chain[0].equation = "bd->bd";
    assert_refused(tsr_einsum_search(chain, NULL, &found), TSR_ERR_INVALID, "no term for input 1");
    assert_null(found);
    tsr_case_file_destroy(file);

    file = try_case("'equation': 'abcdefgh', 'shapes': [[2,2,2,2,2,2,2,2]], "
                    "'mesh': [2,2,2,2,2,2,2], 'placements': [['P','P','P','P','P','P','P']], "
                    "'combine': 'other'");
    assert_refused(tsr_einsum_search(case_of(file)->einsums, NULL, &found), TSR_ERR_UNSUPPORTED,
                   "4782969 or more shardings");
    assert_ok(tsr_einsum_from_inputs(case_of(file)->einsums, NULL, &found));
    tsr_strategies_destroy(found);
    tsr_case_file_destroy(file);
}

static tsr_status read_and_search(void *text)
{
    tsr_case_file *file;
    TSRI_TRY(tsr_case_file_from_text(text, strlen(text), NULL, &file));
    const tsr_case *c = tsr_case_file_at(file, 0);
    tsr_strategies *found[3] = {0};
    tsr_status status = tsr_einsum_search_chain(2, c->einsums, NULL, &found[0]);
    if (status == TSR_OK)
        status = tsr_einsum_search(c->einsums, NULL, &found[1]);
    if (status == TSR_OK)
        status = tsr_einsum_from_inputs(c->einsums, NULL, &found[2]);
    for (int i = 0; i < 3; i++)
        tsr_strategies_destroy(found[i]);
    tsr_case_file_destroy(file);
    return status;
}

static void survives_failed_allocations(void **state)
{
    (void)state;
    const char *text = requoted(
        "{'mesh': [2], 'chain': [{'equation': 'ij,j', 'shapes': [[4,6], [6]], 'placements': "
        "[[{'shard': 1, 'sizes': [2,4]}], ['P']]}, {'equation': 'i->', 'shapes': ['previous'], "
        "'wanted': []}]}");
    assert_survives_each_failed_allocation(read_and_search, (char *)text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_follow_the_model), cmocka_unit_test(chains_match_exhaustive_search),
        cmocka_unit_test(a_result_that_was_moved_counts_again), cmocka_unit_test(refuses_clearly),
        cmocka_unit_test(survives_failed_allocations)};
    return RUN_TABLE(rankings, check_ranking) + RUN_TABLE(choices, check_choice) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
