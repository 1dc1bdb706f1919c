/* Getters, and the functions that describe and plan, given NULL, a negative number or a value that
 * is not in its enum. */
#include "api/refusals.h"

static void base(void **state)
{
    (void)state;
    tsr_dtype dtype;
    tsr_op op;
    tsr_split split;
    tsr_collective collective;
    for (int bad = -1; bad <= BAD; bad += BAD + 1) {
        EXPECT(tsr_status_name(bad) && !tsr_dtype_size(bad) && !tsr_dtype_name(bad));
        EXPECT(!tsr_op_name(bad) && !tsr_split_name(bad));
        EXPECT(!tsr_step_kind_name(bad) && !tsr_collective_name(bad));
    }
    REFUSED(tsr_dtype_from_text(NULL, &dtype));
    REFUSED(tsr_dtype_from_text("f32", NULL));
    REFUSED(tsr_op_from_text(NULL, &op));
    REFUSED(tsr_op_from_text("sum", NULL));
    REFUSED(tsr_split_from_text(NULL, &split));
    REFUSED(tsr_split_from_text("chunk", NULL));
    REFUSED(tsr_collective_from_text(NULL, &collective));
    REFUSED(tsr_collective_from_text("broadcast", NULL));
}

static void calls_with_no_result_ignore_null(void **state)
{
    (void)state;
    tsr_fail(TSR_ERR_SYSTEM, "kept");
    tsr_text_free(NULL);
    tsr_placements_free(NULL);
    tsr_mesh_destroy(NULL);
    tsr_layout_destroy(NULL);
    tsr_plan_destroy(NULL);
    tsr_strategies_destroy(NULL);
    tsr_case_file_destroy(NULL);
    tsr_context_destroy(NULL);
    tsr_context_abort(NULL, NULL);
    tsr_executor_destroy(NULL);
    tsr_dtensor_destroy(NULL);
    tsr_trace_destroy(NULL);
    tsr_steps_copy(NULL, (tsr_place){0}, (tsr_place){0}, 1);
    tsr_steps_reduce(NULL, 1, NULL, (tsr_place){0}, 1);
    tsr_steps_next_round(NULL);
    assert_string_equal(tsr_last_error(), "kept");
}

static void getters_of_null(void **state)
{
    objects *o = *state;
    EXPECT(!tsr_mesh_axis_count(NULL) && !tsr_mesh_size(NULL) && !tsr_mesh_axis_size(NULL, 0));
    EXPECT(!tsr_mesh_axis_name(NULL, 0) && tsr_mesh_find_axis(NULL, "d0") == -1);
    EXPECT(tsr_mesh_find_axis(o->mesh, NULL) == -1 && tsr_mesh_rank(NULL, 0) == -1);
    EXPECT(tsr_mesh_position(NULL, 0) == -1 && tsr_mesh_coordinate(NULL, 0, 0) == -1);
    EXPECT(!tsr_mesh_equal(NULL, o->mesh) && !tsr_mesh_equal(o->mesh, NULL));
    EXPECT(!tsr_layout_equal(NULL, o->layout) && !tsr_layout_equal(o->layout, NULL));
    EXPECT(tsr_mesh_equal(NULL, NULL) && tsr_layout_equal(NULL, NULL));
    EXPECT(!tsr_layout_mesh(NULL) && !tsr_layout_ndim(NULL) && !tsr_layout_shape(NULL));
    EXPECT(!tsr_layout_placements(NULL) && !tsr_layout_order(NULL) && !tsr_layout_split(NULL));
    EXPECT(!tsr_layout_num_shard(NULL) && !tsr_layout_local_count(NULL, 0));
    EXPECT(!tsr_plan_move_count(NULL) && !tsr_plan_move(NULL, 0));
    EXPECT(!tsr_plan_step_count(NULL) && !tsr_plan_step_kind(NULL, 0));
    EXPECT(!tsr_strategies_count(NULL) && !tsr_strategies_at(NULL, 0));
    EXPECT(!tsr_case_file_count(NULL) && !tsr_case_file_at(NULL, 0));
    EXPECT(!tsr_case_file_plan_opts(NULL) && !tsr_trace_finding_count(NULL));
    EXPECT(tsr_context_rank(NULL) == -1 && !tsr_context_size(NULL) && !tsr_context_nodes(NULL));
    EXPECT(tsr_group_rank(NULL) == -1 && !tsr_group_size(NULL));
    EXPECT(!tsr_group_last_algorithm(NULL) && !tsr_group_topology(NULL, TSR_MEMORY_HOST));
    EXPECT(!tsr_executor_scratch_bytes(NULL));
    EXPECT(!tsr_dtensor_layout(NULL) && !tsr_dtensor_dtype(NULL));
    EXPECT(!tsr_dtensor_local(NULL) && !tsr_dtensor_local_count(NULL));
}

static void getters_out_of_range(void **state)
{
    objects *o = *state;
    for (int bad = -1; bad <= BAD; bad += BAD + 1) {
        EXPECT(!tsr_mesh_axis_size(o->mesh, bad) && !tsr_mesh_axis_name(o->mesh, bad));
        EXPECT(tsr_mesh_rank(o->mesh, bad) == -1 && tsr_mesh_position(o->mesh, bad) == -1);
        EXPECT(tsr_mesh_coordinate(o->mesh, bad, 0) == -1);
        EXPECT(tsr_mesh_coordinate(o->mesh, 0, bad) == -1);
        EXPECT(!tsr_layout_local_count(o->layout, bad));
        EXPECT(!tsr_plan_move(o->plan, (size_t)bad) && !tsr_plan_step_kind(o->plan, bad));
        EXPECT(!tsr_context_algorithm(o->context, bad, 0) && !tsr_group_topology(o->group, bad));
        EXPECT(!tsr_context_algorithm(o->context, TSR_BROADCAST, bad));
    }
}

static void meshes(void **state)
{
    objects *o = *state;
    const int one[] = {1}, zero[] = {0}, negative[] = {-1};
    const char *const no_name[] = {NULL}, *const d0[] = {"d0"};
    NOT_MADE(tsr_mesh, tsr_mesh_create, -1, one, NULL, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_create, 1, NULL, NULL, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_create, 1, negative, NULL, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_create, 1, one, negative, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_create, 1, one, NULL, no_name);
    REFUSED(tsr_mesh_create(1, one, NULL, NULL, NULL));
    NOT_MADE(tsr_mesh, tsr_mesh_along, NULL, 0, 1, zero);
    NOT_MADE(tsr_mesh, tsr_mesh_along, o->mesh, -1, 1, zero);
    NOT_MADE(tsr_mesh, tsr_mesh_along, o->mesh, 0, -1, zero);
    NOT_MADE(tsr_mesh, tsr_mesh_along, o->mesh, 0, 1, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_along, o->mesh, 0, 1, negative);
    REFUSED(tsr_mesh_along(o->mesh, 0, 1, zero, NULL));
    NOT_MADE(tsr_mesh, tsr_mesh_along_names, NULL, 0, 1, d0);
    NOT_MADE(tsr_mesh, tsr_mesh_along_names, o->mesh, 0, -1, d0);
    NOT_MADE(tsr_mesh, tsr_mesh_along_names, o->mesh, 0, 1, NULL);
    NOT_MADE(tsr_mesh, tsr_mesh_along_names, o->mesh, 0, 1, no_name);
    REFUSED(tsr_mesh_along_names(o->mesh, 0, 1, d0, NULL));
    NOT_MADE(tsr_mesh, tsr_mesh_select, NULL, 0, 0);
    NOT_MADE(tsr_mesh, tsr_mesh_select, o->mesh, -1, 0);
    NOT_MADE(tsr_mesh, tsr_mesh_select, o->mesh, 0, -1);
    REFUSED(tsr_mesh_select(o->mesh, 0, 0, NULL));
    NOT_MADE(char, tsr_mesh_to_text, NULL);
    REFUSED(tsr_mesh_to_text(o->mesh, NULL));
}

static void placements(void **state)
{
    objects *o = *state;
    const tsr_placement bad[] = {
        {.kind = BAD},
        tsr_partial(BAD),
        {.kind = TSR_SHARD, .block = -1},
        {.kind = TSR_SHARD, .split_factor = -1},
        {.kind = TSR_SHARD, .section_count = 1},
        {.kind = TSR_SHARD, .size_count = 1},
        {.kind = TSR_SHARD, .sections = o->shape, .section_count = -1},
        {.kind = TSR_SHARD, .sizes = o->shape, .size_count = -1},
    };
    for (const tsr_placement *p = bad; p < bad + sizeof bad / sizeof *bad; p++) {
        NOT_MADE(char, tsr_placement_to_text, *p, TSR_SPELLING_SHORT);
        NOT_MADE(tsr_layout, tsr_layout_create, o->mesh, 1, o->shape, 1, p, NULL);
        EXPECT(!tsr_placement_equal(*p, tsr_replicate()));
        EXPECT(tsr_placement_equal(*p, *p));
        EXPECT(tsr_placement_hash(*p) != tsr_placement_hash(tsr_replicate()));
    }
    EXPECT(!tsr_placement_is_replicate(bad[0]) && !tsr_placement_is_shard(bad[0]));
    EXPECT(!tsr_placement_is_partial(bad[0]));
    EXPECT(!tsr_placements_equal(1, NULL, 1, &o->shard));
    EXPECT(!tsr_placements_equal(1, &o->shard, -1, &o->shard));
    NOT_MADE(char, tsr_placement_to_text, o->shard, BAD);
    REFUSED(tsr_placement_to_text(o->shard, TSR_SPELLING_SHORT, NULL));
    NOT_MADE(char, tsr_placements_to_text, -1, &o->shard, TSR_SPELLING_SHORT);
    NOT_MADE(char, tsr_placements_to_text, 1, NULL, TSR_SPELLING_SHORT);
    REFUSED(tsr_placements_to_text(1, &o->shard, TSR_SPELLING_SHORT, NULL));
    int count;
    NOT_MADE(tsr_placement, tsr_placements_from_text, NULL, &count);
    NOT_MADE(tsr_placement, tsr_placements_from_text, "R", NULL);
    REFUSED(tsr_placements_from_text("R", &count, NULL));
}

static void layouts(void **state)
{
    objects *o = *state;
    NOT_MADE(tsr_layout, tsr_layout_create, NULL, 1, o->shape, 1, &o->shard, NULL);
    NOT_MADE(tsr_layout, tsr_layout_create, o->mesh, -1, o->shape, 1, &o->shard, NULL);
    NOT_MADE(tsr_layout, tsr_layout_create, o->mesh, 1, NULL, 1, &o->shard, NULL);
    NOT_MADE(tsr_layout, tsr_layout_create, o->mesh, 1, o->shape, -1, &o->shard, NULL);
    NOT_MADE(tsr_layout, tsr_layout_create, o->mesh, 1, o->shape, 1, NULL, NULL);
    REFUSED(tsr_layout_create(o->mesh, 1, o->shape, 1, &o->shard, NULL, NULL));
    int64_t shape[1];
    REFUSED(tsr_layout_local_shape(NULL, 0, shape));
    REFUSED(tsr_layout_local_shape(o->layout, -1, shape));
    REFUSED(tsr_layout_local_shape(o->layout, 0, NULL));
    tsr_box box;
    size_t count;
    REFUSED(tsr_layout_boxes(NULL, 0, 1, &box, &count));
    REFUSED(tsr_layout_boxes(o->layout, -1, 1, &box, &count));
    REFUSED(tsr_layout_boxes(o->layout, 0, 1, NULL, &count));
    REFUSED(tsr_layout_boxes(o->layout, 0, 1, &box, NULL));
    EXPECT(tsr_layout_boxes(o->layout, 0, 0, NULL, &count) == TSR_OK && count == 1);
    NOT_MADE(char, tsr_layout_to_text, NULL);
    REFUSED(tsr_layout_to_text(o->layout, NULL));
    NOT_MADE(char, tsr_layout_to_json, NULL);
    REFUSED(tsr_layout_to_json(o->layout, NULL));
    NOT_MADE(tsr_layout, tsr_layout_from_json, NULL);
    REFUSED(tsr_layout_from_json("{}", NULL));
}

static void other_notations(void **state)
{
    objects *o = *state;
    tsr_dims_mapping mapping = {0};
    const tsr_dims_mapping bad[] = {{.axis_count = {-1}},
                                    {.axis_count = {BAD}},
                                    {.axis_count = {1}, .axes = {{-1}}},
                                    {.partial = {true}, .partial_op = {BAD}}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, 1, o->shape, &bad[i], 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, NULL, 1, o->shape, &mapping, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, -1, o->shape, &mapping, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, BAD, o->shape, &mapping, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, 1, NULL, &mapping, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, 1, o->shape, NULL, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_dims_mapping, o->mesh, 1, o->shape, &mapping, BAD);
    REFUSED(tsr_layout_from_dims_mapping(o->mesh, 1, o->shape, &mapping, 0, NULL));
    REFUSED(tsr_layout_to_dims_mapping(NULL, &mapping));
    REFUSED(tsr_layout_to_dims_mapping(o->layout, NULL));
    const char *const spec[] = {"d0"};
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, NULL, 1, o->shape, 1, spec, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, o->mesh, -1, o->shape, 1, spec, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, o->mesh, 1, NULL, 1, spec, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, o->mesh, 1, o->shape, -1, spec, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, o->mesh, 1, o->shape, 1, NULL, 0);
    NOT_MADE(tsr_layout, tsr_layout_from_partition_spec, o->mesh, 1, o->shape, 1, spec, BAD);
    REFUSED(tsr_layout_from_partition_spec(o->mesh, 1, o->shape, 1, spec, 0, NULL));
}

static void plans(void **state)
{
    objects *o = *state;
    const tsr_move bad[] = {{.to = o->layout, .dtype = TSR_I32},
                            {.from = o->layout, .dtype = TSR_I32},
                            {.from = o->layout, .to = o->layout},
                            {.from = o->layout, .to = o->layout, .dtype = BAD},
                            {o->layout, o->layout, .dtype = TSR_I32, .to_dtype = BAD}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        NOT_MADE(tsr_plan, tsr_plan_create, 1, &bad[i], NULL);
        REFUSED(tsr_reshard(o->context, 1, &bad[i], &o->buffers, NULL));
        REFUSED(tsr_reshard_decline(o->context, 1, &bad[i], tsr_fail(TSR_ERR_INVALID, "own")));
    }
    const size_t size = sizeof(tsr_plan_opts);
    const tsr_plan_opts opts[] = {{size, .nodes = (int[]){0}, .nodes_length = -1},
                                  {size, .nodes = (int[]){-1}, .nodes_length = 1},
                                  {size, .ranks_per_node = -1},
                                  {size, .round_cost = -1},
                                  {size, .cross_node_cost = -1}};
    for (size_t i = 0; i < sizeof opts / sizeof *opts; i++)
        NOT_MADE(tsr_plan, tsr_plan_create, 1, &o->move, &opts[i]);
    NOT_MADE(tsr_plan, tsr_plan_create, 1, NULL, NULL);
    REFUSED(tsr_plan_create(1, &o->move, NULL, NULL));
    NOT_MADE(tsr_plan, tsr_plan_backward, NULL, TSR_GRADIENT_TERMS);
    NOT_MADE(tsr_plan, tsr_plan_backward, o->plan, BAD);
    REFUSED(tsr_plan_backward(o->plan, TSR_GRADIENT_TERMS, NULL));
    REFUSED(tsr_plan_cost(NULL, &(tsr_cost)TSR_COST_INIT));
    REFUSED(tsr_plan_cost(o->plan, NULL));
    REFUSED(tsr_plan_rank_traffic(NULL, 0, &(tsr_traffic)TSR_TRAFFIC_INIT));
    REFUSED(tsr_plan_rank_traffic(o->plan, -1, &(tsr_traffic)TSR_TRAFFIC_INIT));
    REFUSED(tsr_plan_rank_traffic(o->plan, 0, NULL));
    NOT_MADE(char, tsr_plan_to_text, NULL);
    REFUSED(tsr_plan_to_text(o->plan, NULL));
    NOT_MADE(char, tsr_plan_to_json, NULL);
    REFUSED(tsr_plan_to_json(o->plan, NULL));
    NOT_MADE(tsr_plan, tsr_plan_from_json, NULL);
    REFUSED(tsr_plan_from_json("{}", NULL));
}

static tsr_status search_chain_of_one(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                      tsr_strategies **out)
{
    return tsr_einsum_search_chain(1, einsum, opts, out);
}

static void operators(void **state)
{
    objects *o = *state;
    tsr_status (*const calls[])(const tsr_einsum *, const tsr_einsum_opts *, tsr_strategies **) = {
        tsr_einsum_from_inputs, tsr_einsum_from_output, tsr_einsum_search, search_chain_of_one};
    const tsr_plan_opts nodes = {sizeof nodes, .nodes = (int[]){0}, .nodes_length = 1};
    const tsr_einsum_opts listed_nodes = {sizeof listed_nodes, .plan = &nodes};
    tsr_einsum bad[] = {o->einsum, o->einsum, o->einsum, o->einsum, o->einsum};
    bad[0].equation = NULL;
    bad[1].inputs[0] = NULL;
    bad[2].dtype = BAD;
    bad[3].combine = BAD;
    bad[4].reduction = BAD;
    for (size_t call = 0; call < sizeof calls / sizeof *calls; call++) {
        for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
            NOT_MADE(tsr_strategies, calls[call], &bad[i], NULL);
        NOT_MADE(tsr_strategies, calls[call], NULL, NULL);
        REFUSED(calls[call](&o->einsum, NULL, NULL));
        tsr_strategies *found;
        assert_ok(calls[call](&o->einsum, &listed_nodes, &found));
        EXPECT(!tsr_strategies_at(found, BAD));
        tsr_strategies_destroy(found);
    }
}

static void files(void **state)
{
    objects *o = *state;
    NOT_MADE(tsr_case_file, tsr_case_file_load, NULL);
    REFUSED(tsr_case_file_load("absent", NULL));
    NOT_MADE(tsr_case_file, tsr_case_file_from_text, NULL, 2, NULL);
    NOT_MADE(tsr_case_file, tsr_case_file_from_text, "{}", (size_t)-1, NULL);
    REFUSED(tsr_case_file_from_text("{}", 2, NULL, NULL));
    NOT_MADE(tsr_trace, tsr_trace_load, NULL);
    REFUSED(tsr_trace_load("absent", NULL));
    NOT_MADE(char, tsr_trace_to_text, NULL);
    NOT_MADE(char, tsr_trace_to_json, NULL);
    REFUSED(tsr_trace_write_timeline(NULL, "absent"));
    REFUSED(tsr_context_dump_trace(NULL, "absent"));
    REFUSED(tsr_context_dump_trace(o->context, NULL));
    REFUSED(tsr_context_add_schedule(NULL, "absent"));
    REFUSED(tsr_context_add_schedule(o->context, NULL));
    REFUSED(tsr_context_load_tuning(NULL, "absent"));
    REFUSED(tsr_context_load_tuning(o->context, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_OBJECTS(base),
        WITH_OBJECTS(calls_with_no_result_ignore_null),
        WITH_OBJECTS(getters_of_null),
        WITH_OBJECTS(getters_out_of_range),
        WITH_OBJECTS(meshes),
        WITH_OBJECTS(placements),
        WITH_OBJECTS(layouts),
        WITH_OBJECTS(other_notations),
        WITH_OBJECTS(plans),
        WITH_OBJECTS(operators),
        WITH_OBJECTS(files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) || failures;
}
