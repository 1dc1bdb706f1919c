/* The samples of each version, through the calls that the program does not make. */
#include <jansson.h>
#include <stdlib.h>

#include <tessera/algorithm.h>
#include <tessera/cases.h>
#include <tessera/mapping.h>
#include <tessera/reshard.h>

#include "base/json.h"
#include "support/test.h"

/* Release it with free(). */
static char *sample_text(const char *path)
{
    char *text;
    size_t bytes;
    assert_ok(tsri_json_read_file(path, &text, &bytes));
    char *terminated = strndup(text, bytes);
    free(text);
    return terminated;
}

/* Each of the members is as the sample has it. Releases `written`. */
static void assert_written_alike(char *written, const char *sample, const char *const *keys)
{
    json_t *now = json_loads(written, 0, NULL);
    json_t *then = json_loads(sample, 0, NULL);
    for (; *keys; keys++)
        if (!json_equal(json_object_get(now, *keys), json_object_get(then, *keys)))
            fail_msg("\"%s\" has changed in %s", *keys, written);
    json_decref(now);
    json_decref(then);
    tsr_text_free(written);
}

static void make_version_3(char *text)
{
    static const char key[] = "\"version\":";
    strstr(text, key)[strlen(key)] = '3';
}

static void a_layout_keeps_its_meaning(void **state)
{
    (void)state;
    char *text = sample_text(SAMPLES "layout.json");
    tsr_layout *layout;
    assert_ok(tsr_layout_from_json(text, &layout));
    assert_string_equal(tsr_mesh_axis_name(tsr_layout_mesh(layout), 2), "c");
    assert_int_equal(tsr_layout_placements(layout)[3].op, TSR_MAX);
    assert_int_equal(tsr_layout_split(layout), TSR_SPLIT_BALANCED);
    assert_int_equal(tsr_layout_order(layout)[0], 4);

    /* Rank 2 is at (1, 0, 1): the longer size, two blocks and the repeated one, second halves. */
    const tsr_box wanted[] = {{{2, 0, 2}, {7, 4, 2}},
                              {{2, 0, 6}, {7, 4, 2}},
                              {{2, 6, 2}, {7, 2, 2}},
                              {{2, 6, 6}, {7, 2, 2}}};
    tsr_box boxes[4] = {0};
    size_t count;
    assert_ok(tsr_layout_boxes(layout, 2, 4, boxes, &count));
    assert_int_equal(count, 4);
    assert_memory_equal(boxes, wanted, sizeof wanted);

    char *written;
    assert_ok(tsr_layout_to_json(layout, &written));
    assert_written_alike(written, text, (const char *[]){"version", "shape", "layout", NULL});
    tsr_layout_destroy(layout);
    make_version_3(text);
    assert_refused(tsr_layout_from_json(text, &layout), TSR_ERR_INVALID, "versions 1 to 2, not 3");
    free(text);
}

static void a_plan_keeps_its_moves_and_options(void **state)
{
    (void)state;
    tsr_case_file *file;
    assert_ok(tsr_case_file_load(SAMPLES "plan.json", &file));
    const tsr_plan_opts *opts = tsr_case_file_plan_opts(file);
    assert_true(opts->scratch_limit == 65536 && opts->reproducible);
    assert_true(opts->round_cost == 1000 && opts->cross_node_cost == 2.5);
    assert_int_equal(opts->nodes_length, 4);
    assert_memory_equal(opts->nodes, ((int[]){0, 1, 1, 0}), 4 * sizeof(int));
    tsr_case_file_destroy(file);

    char *text = sample_text(SAMPLES "plan.json");
    tsr_plan *plan;
    assert_ok(tsr_plan_from_json(text, &plan));
    assert_int_equal(tsr_plan_move_count(plan), 2);
    const tsr_move *cast = tsr_plan_move(plan, 0);
    assert_string_equal(cast->name, "weight");
    assert_true(cast->dtype == TSR_F32 && cast->to_dtype == TSR_BF16);
    assert_int_equal(tsr_layout_local_count(cast->from, 3), 8);
    assert_int_equal(tsr_layout_local_count(cast->to, 3), 32);
    assert_int_equal(tsr_mesh_rank(tsr_layout_mesh(tsr_plan_move(plan, 1)->to), 0), 2);

    char *written;
    assert_ok(tsr_plan_to_json(plan, &written));
    assert_written_alike(written, text, (const char *[]){"version", "moves", "options", NULL});
    tsr_plan_destroy(plan);
    make_version_3(text);
    assert_refused(tsr_plan_from_json(text, &plan), TSR_ERR_INVALID, "versions 1 to 2, not 3");
    free(text);
}

static void version_2_keeps_its_meaning(void **state)
{
    (void)state;
    char *text = sample_text(SAMPLES "../v2/layout.json");
    char *written;
    tsr_layout *layout;
    assert_ok(tsr_layout_from_json(text, &layout));
    tsr_box first;
    size_t count;
    assert_ok(tsr_layout_boxes(layout, 10, 1, &first, &count)); /* At (1, 0, 1, 0). */
    assert_int_equal(count, 16);
    assert_memory_equal(&first, (&(tsr_box){{2, 0, 6, 0}, {2, 2, 2, 1}}), sizeof first);
    assert_ok(tsr_layout_to_json(layout, &written));
    assert_written_alike(written, text, (const char *[]){"version", "shape", "layout", NULL});
    tsr_layout_destroy(layout);
    free(text);

    text = sample_text(SAMPLES "../v2/plan.json");
    tsr_plan *plan;
    tsr_cost cost = TSR_COST_INIT;
    assert_ok(tsr_plan_from_json(text, &plan));
    assert_ok(tsr_plan_cost(plan, &cost));
    assert_int_equal(cost.total_bytes, 7 * sizeof(float)); /* Rank 0 has 3 of the 10. */
    assert_ok(tsr_plan_to_json(plan, &written));
    assert_written_alike(written, text, (const char *[]){"version", "moves", "options", NULL});
    tsr_plan_destroy(plan);
    free(text);
}

static tsr_status load_tuning(tsr_context *context, void *user)
{
    const tsr_status status = tsr_context_load_tuning(context, SAMPLES "tuning.json");
    return status == TSR_OK && tsr_context_rank(context) == 0
               ? tsr_context_fill_plan_opts(context, user)
               : status;
}

static void a_tuning_keeps_its_links(void **state)
{
    (void)state;
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.ranks_per_node = 2;
    tsr_plan_opts costs = TSR_PLAN_OPTS_INIT;
    assert_ok(tsr_launch_threads(4, &opts, load_tuning, &costs));
    assert_true(costs.round_cost == 240000); /* The bytes that 12 GB/s carries in 20 us. */
    assert_true(costs.cross_node_cost == 4); /* 12 GB/s against 3. */
}

static void a_mapping_keeps_its_meaning(void **state)
{
    (void)state;
    const tsr_tensor_info sources[] = {{"m.a.0.bias", TSR_F32, 3, {3, 2, 8}},
                                       {"m.b.0.bias", TSR_F32, 3, {3, 2, 4}}};
    tsr_mapping *mapping;
    tsr_tensor_info *targets;
    size_t count;
    char *name;
    assert_ok(tsr_mapping_load(SAMPLES "mapping.json", &mapping));
    assert_ok(tsr_mapping_derive(mapping, 2, sources, &count, &targets));
    assert_int_equal(count, 1);
    assert_string_equal(targets->name, "m.whole.bias");
    assert_memory_equal(targets->shape, ((int64_t[]){1, 16, 6}), 3 * sizeof(int64_t));
    assert_ok(tsr_mapping_global_name(mapping, TSR_SIDE_SOURCE, "m.b.1.bias", &name));
    assert_string_equal(name, "m.b.5.bias");
    tsr_text_free(name);
    tsr_tensor_infos_free(targets);
    tsr_mapping_destroy(mapping);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layout_keeps_its_meaning),
        cmocka_unit_test(a_plan_keeps_its_moves_and_options),
        cmocka_unit_test(version_2_keeps_its_meaning),
        cmocka_unit_test(a_tuning_keeps_its_links),
        cmocka_unit_test(a_mapping_keeps_its_meaning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
