#include <jansson.h>

#include <tessera/cases.h>

#include "plan/plan.h"
#include "support/layouts.h"
#include "support/table.h"

static const int nodes[] = {7, 7, 3, 3, 7, 3, 9, 9};

static const struct options_case {
    const char *name;
    tsr_plan_opts opts;
} options[] = {
    {"defaults", TSR_PLAN_OPTS_INIT},
    {"capped", {.struct_size = sizeof(tsr_plan_opts), .scratch_limit = 65536, .reproducible = 1}},
    {"largest cap", {.struct_size = sizeof(tsr_plan_opts), .scratch_limit = SIZE_MAX}},
    {"even nodes", {.struct_size = sizeof(tsr_plan_opts), .ranks_per_node = 2}},
    {"listed nodes", {.struct_size = sizeof(tsr_plan_opts), .nodes = nodes, .nodes_length = 8}},
};

static void check_round_trip(void **state)
{
    const struct options_case *c = *state;
    tsr_layout *training = layout_of(
        "[16,6]", "'mesh':[2,2],'placements':['P','S0'],'order':[1,0],'split':'balanced'");
    tsr_layout *serving = layout_of(
        "[16,6]",
        "'mesh':[4],'ranks':[7,2,5,4],'placements':['S0(sections=[8,4,4],block=2,repeat)']");
    const tsr_move moves[] = {{training, serving, TSR_F32, TSR_BF16, "layer \"0\"\n"},
                              {serving, training, TSR_I8, TSR_DTYPE_NONE, NULL}};
    tsr_plan *plan;
    tsr_plan *again;
    char *json;
    assert_ok(tsr_plan_create(2, moves, &c->opts, &plan));
    assert_ok(tsr_plan_to_json(plan, &json));
    assert_null(strchr(json, '\n'));

    assert_ok(tsr_plan_from_json(json, &again));
    assert_true(again->hash == plan->hash);
    assert_string_equal(tsr_plan_move(again, 0)->name, moves[0].name);
    assert_null(tsr_plan_move(again, 1)->name);
    assert_text(json, tsr_plan_to_json, again);

    tsr_text_free(json);
    tsr_plan_destroy(again);
    tsr_plan_destroy(plan);
    tsr_layout_destroy(training);
    tsr_layout_destroy(serving);
}

#define GATHER "{'shape':[8,4],'src':{'mesh':[4],'placements':['S0']},'dst':{'mesh':[4]}}"

static json_int_t number(const json_t *object, const char *key)
{
    assert_true(json_is_integer(json_object_get(object, key)));
    return json_integer_value(json_object_get(object, key));
}

static void stored_results_are_replaced_by_true_ones(void **state)
{
    (void)state;
    tsr_plan *plan;
    char *json;
    assert_ok(tsr_plan_from_json(requoted("{'moves':[" GATHER "],'max_recv_bytes':1}"), &plan));
    assert_ok(tsr_plan_to_json(plan, &json));
    json_t *object = json_loads(json, JSON_REJECT_DUPLICATES, NULL);
    assert_int_equal(number(object, "version"), 1);
    assert_int_equal(number(object, "steps"), 1);
    assert_int_equal(number(object, "max_recv_bytes"), 96);
    assert_int_equal(number(object, "floor_bytes"), 96);
    assert_int_equal(number(object, "total_bytes"), 4 * 96);
    assert_non_null(strstr(json, "\"collectives\":[\"all_gather\"]"));
    json_decref(object);
    tsr_text_free(json);
    tsr_plan_destroy(plan);
}

static const struct bad_plan {
    const char *message;
    const char *text;
} bad_plans[] = {
    {"needs \"moves\"", GATHER},
    {"<plan>:1: malformed JSON", "{'moves':[" GATHER},
    {"<plan>:2: moves.shape: missing", "{'moves':[" GATHER ",\n{}]}"},
    {"an average of i32", "{'moves':[{'shape':[],'dtype':'i32','src':{'mesh':[2],'placements':['P("
                          "avg)']},'dst':{'mesh':[2]}}]}"},
};

static void check_bad_plan(void **state)
{
    const struct bad_plan *c = *state;
    tsr_plan *plan;
    assert_refused(tsr_plan_from_json(requoted(c->text), &plan), TSR_ERR_INVALID, c->message);
    assert_null(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(stored_results_are_replaced_by_true_ones)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(options, check_round_trip) +
           RUN_TABLE(bad_plans, check_bad_plan);
}
