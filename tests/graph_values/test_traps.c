/* Operators whose quickest sharding would give wrong values, and the one that each must take. */
#include "einsum/cases.h"
#include "support/table.h"

/* `made` is the placements in which the operator makes its result, or a part of a refusal. */
static const struct trap {
    const char *name;
    const char *graph; /* Members of the case. */
    const char *tensors;
    const char *op;
    const char *made;
} traps[] = {
    {"picks are added up, though the operator averages", "'mesh': [2,2]",
     "'i': {'shape': [64], 'dtype': 'i32'}, 'x': {'shape': [64,5]}",
     "'equation': 'b,bv->', 'inputs': ['i','x'], 'index': 'v', 'reduction': 'avg', 'cuts': 'bv'",
     "P(avg),P"},
    {"zeros for missed picks do not enter a maximum", "'mesh': [2]",
     "'i': {'shape': [1], 'dtype': 'i32'}, 'x': {'shape': [1,64], 'placements': ['S1']}",
     "'equation': 'b,bv->', 'inputs': ['i','x'], 'index': 'v', 'reduction': 'max'", "R"},
    {"a flat split does not cut two labels of a product unevenly", "'mesh': [2,3], 'split': 'flat'",
     "'x': {'shape': [8]}",
     "'equation': '(he)->he', 'inputs': ['x'], 'sizes': {'h': 2}, 'cuts': 'he'",
     "a flat split cuts two labels"},
    {"a flat split cuts them evenly", "'mesh': [2,3], 'split': 'flat'", "'x': {'shape': [12]}",
     "'equation': '(he)->he', 'inputs': ['x'], 'sizes': {'h': 2}, 'cuts': 'he'", "S0,S1"},
    {"a maximum with a gradient reads whole values", "'mesh': [2], 'backward': true",
     "'x': {'shape': [1,64], 'placements': ['P(max)']}",
     "'equation': 'ij->i', 'inputs': ['x'], 'reduction': 'max'", "R"},
    {"a maximum without one takes terms", "'mesh': [2]",
     "'x': {'shape': [1,64], 'placements': ['P(max)']}",
     "'equation': 'ij->i', 'inputs': ['x'], 'reduction': 'max'", "P(max)"},
    {"terms are not multiplied by floats and rounded", "'mesh': [2]",
     "'n': {'shape': [1], 'dtype': 'i32', 'placements': ['P']}, 'x': {'shape': [1]}",
     "'equation': 'i,i->i', 'inputs': ['n','x'], 'dtype': 'i32'", "R"},
    {"terms do not pass through one input of a concatenation", "'mesh': [2]",
     "'a': {'shape': [2], 'placements': ['P']}, 'b': {'shape': [100000000]}",
     "'equation': '(m+n),k->(m+k)', 'inputs': ['a','b'], 'sizes': {'m': 1}", "R"},
    {"a sum of floats is rounded once", "'mesh': [2]", "'x': {'shape': [64], 'placements': ['S0']}",
     "'equation': 'i->', 'inputs': ['x'], 'dtype': 'i32'", "R"},
    {"a sum of picked floats is rounded once", "'mesh': [2]",
     "'i': {'shape': [2], 'dtype': 'i32'}, 'x': {'shape': [64], 'placements': ['S0']}",
     "'equation': 'b,v->', 'inputs': ['i','x'], 'index': 'v', 'dtype': 'i32'", "R"},
    {"a count of floats is cut", "'mesh': [2]", "'x': {'shape': [64], 'placements': ['S0']}",
     "'equation': 'i->', 'inputs': ['x'], 'dtype': 'i32', 'combine': 'other'", "P"},
};

static void check_trap(void **state)
{
    const struct trap *c = *state;
    tsr_case_file *file = try_case("%s, 'tensors': {%s}, 'graph': [{'output': 'y', %s}]", c->graph,
                                   c->tensors, c->op);
    tsr_solution *solution;
    if (tsr_graph_search(case_of(file)->graph, NULL, &solution) == TSR_OK) {
        const tsr_layout *made = solution->tensors[solution->tensor_count - 1]->value->layout;
        char *text;
        assert_ok(tsr_placements_to_text(tsr_mesh_axis_count(tsr_layout_mesh(made)),
                                         tsr_layout_placements(made), TSR_SPELLING_SHORT, &text));
        assert_string_equal(text, c->made);
        tsr_text_free(text);
    } else if (strlen(c->made) < 10 || !strstr(tsr_last_error(), c->made)) {
        fail_msg("%s", tsr_last_error());
    }
    tsr_solution_destroy(solution);
    tsr_case_file_destroy(file);
}

/* Ranks 1 and 3 hold nothing either way, but as x is given their shards are 0 x 1, not 1 x 0. */
static void empty_operands_have_the_operators_shape(void **state)
{
    (void)state;
    tsr_case_file *file =
        try_case("'mesh': [2,2], 'split': 'flat', 'order': [1,0], "
                 "'tensors': {'x': {'shape': [1,2], 'placements': ['S1','S0']}}, "
                 "'graph': [{'output': 'y', 'equation': 'ab->b', 'inputs': ['x'], 'cuts': 'bb'}]");
    tsr_solution *solution;
    assert_ok(tsr_graph_search(case_of(file)->graph, NULL, &solution));
    const tsr_instruction *apply = solution->instructions[solution->instruction_count - 1];
    int64_t shape[2];
    assert_ok(tsr_layout_local_shape(apply->operands[0]->layout, 1, shape));
    assert_memory_equal(shape, ((int64_t[]){1, 0}), sizeof shape);
    tsr_solution_destroy(solution);
    tsr_case_file_destroy(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(empty_operands_have_the_operators_shape)};
    return RUN_TABLE(traps, check_trap) + cmocka_run_group_tests(tests, NULL, NULL);
}
