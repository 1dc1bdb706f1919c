#include "support/layouts.h"
#include "support/table.h"

static const int64_t shape[] = {12, 8};

static tsr_mesh *dp_tp_ep(void)
{
    static const char *const names[] = {"dp", "tp", "ep"};
    tsr_mesh *mesh;
    assert_ok(tsr_mesh_create(3, (const int[]){2, 3, 2}, NULL, names, &mesh));
    return mesh;
}

/* `want` is the layout's text, or else part of the message that refuses it. */
static void assert_outcome(tsr_status status, const tsr_layout *layout, const char *want)
{
    if (want[0] == '[') {
        assert_ok(status);
        assert_text(want, tsr_layout_to_text, layout);
    } else {
        assert_refused(status, TSR_ERR_INVALID, want);
        assert_null(layout);
    }
}

static const struct mapping_case {
    const char *want;
    tsr_dims_mapping mapping;
} mappings[] = {
    {"[R, R, R] on 2x3x2", {.axis_count = {0}}},
    {"[S1, S0, R] on 2x3x2", {.axis_count = {1, 1}, .axes = {{1}, {0}}}},
    {"[S0, R, S0] on 2x3x2", {.axis_count = {2}, .axes = {{0, 2}}}},
    {"[S0, S1, S0] on 2x3x2, order [2, 1, 0]", {.axis_count = {2, 1}, .axes = {{2, 0}, {1}}}},
    {"[S1, S1, S1] on 2x3x2, order [1, 2, 0]", {.axis_count = {0, 3}, .axes = {{0}, {1, 2, 0}}}},
    {"[P, S0, P(max)] on 2x3x2",
     {.axis_count = {1},
      .axes = {{1}},
      .partial = {true, false, true},
      .partial_op = {[2] = TSR_MAX}}},
    {"axis 1 splits both dimensions 0 and 1", {.axis_count = {1, 1}, .axes = {{1}, {1}}}},
    {"axis 1 is given twice", {.axis_count = {2}, .axes = {{1, 1}}}},
    {"axis 0 is partial and splits dimension 0", {.axis_count = {1}, .partial = {true}}},
    {"no axis -1", {.axis_count = {1}, .axes = {{-1}}}},
    {"no axis 3", {.partial = {[3] = true}}},
    {"dimension 2 is mapped", {.axis_count = {0, 0, 1}}},
    {"mapped to 9 of", {.axis_count = {9}}},
};

static void check_mapping(void **state)
{
    const struct mapping_case *c = *state;
    tsr_mesh *mesh = dp_tp_ep();
    tsr_layout *layout;
    tsr_status status =
        tsr_layout_from_dims_mapping(mesh, 2, shape, &c->mapping, TSR_SPLIT_CHUNK, &layout);
    assert_outcome(status, layout, c->want);
    if (layout) {
        tsr_dims_mapping back;
        assert_ok(tsr_layout_to_dims_mapping(layout, &back));
        assert_memory_equal(&back, &c->mapping, sizeof back);
    }
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
}

static const struct spec_case {
    const char *want;
    int length;
    const char *spec[3];
} specs[] = {
    {"[R, R, R] on 2x3x2, balanced", 0, {NULL}},
    {"[R, S0, R] on 2x3x2, balanced", 1, {"tp"}},
    {"[S1, R, R] on 2x3x2, balanced", 2, {NULL, "dp"}},
    {"[S1, S1, R] on 2x3x2, order [1, 0, 2], balanced", 2, {"", " tp , dp "}},
    {"dimension 1: the mesh has no axis named \"pp\"", 2, {"dp", "pp"}},
    {"no axis named \"\"", 1, {"dp,"}},
    {"splits both dimensions", 2, {"dp", "dp"}},
    {"more names than", 1, {"dp,tp,ep,dp"}},
    {"3 entries for 2 dimensions", 3, {NULL}},
};

static void check_spec(void **state)
{
    const struct spec_case *c = *state;
    tsr_mesh *mesh = dp_tp_ep();
    tsr_layout *layout;
    tsr_status status = tsr_layout_from_partition_spec(mesh, 2, shape, c->length, c->spec,
                                                       TSR_SPLIT_BALANCED, &layout);
    assert_outcome(status, layout, c->want);
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
}

static void a_fused_shard_has_no_mapping(void **state)
{
    (void)state;
    tsr_dims_mapping mapping;
    tsr_layout *layout = layout_of("[8]", "'mesh':[2,2],'placements':['R','S0(split_factor=2)']");
    assert_refused(tsr_layout_to_dims_mapping(layout, &mapping), TSR_ERR_INVALID, "mesh axis 1");
    tsr_layout_destroy(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_fused_shard_has_no_mapping)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(mappings, check_mapping) +
           RUN_TABLE(specs, check_spec);
}
