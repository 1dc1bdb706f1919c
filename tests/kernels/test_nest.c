/* Which loops are left of a box. */
#include "base/integer.h"
#include "kernels/nest.h"
#include "support/test.h"

static struct nest_case {
    const char *name;
    int64_t extent[3];
    int64_t out_stride[3];
    int64_t in_stride[3]; /* Of the second input; the first is like the output. */
    tsri_nest want;
} cases[] = {
    {"contiguous is one loop", {2, 3, 4}, {12, 4, 1}, {12, 4, 1}, {1, {2}, {24}}},
    {"so is column-major", {2, 3, 4}, {1, 2, 6}, {1, 2, 6}, {1, {0}, {24}}},
    {"so is reversed", {2, 3, 4}, {-12, -4, -1}, {12, 4, 1}, {1, {2}, {24}}},
    {"so is broadcast", {2, 3, 4}, {12, 4, 1}, {0, 0, 0}, {1, {2}, {24}}},
    {"one element is none", {1, 1, 1}, {7, 5, 3}, {1, 2, 3}, {0, {0}, {0}}},
    {"a unit extent hides no merge", {2, 1, 4}, {4, 2, 1}, {4, 99, 1}, {1, {2}, {8}}},
    {"one padded input splits", {2, 3, 4}, {12, 4, 1}, {15, 5, 1}, {2, {2, 1}, {4, 6}}},
    {"a padded output splits", {2, 3, 4}, {13, 4, 1}, {12, 4, 1}, {2, {2, 0}, {12, 2}}},
    {"the output sets the order", {2, 3, 4}, {4, -8, 1}, {1, 2, 6}, {3, {2, 0, 1}, {4, 2, 3}}},
};

static void check_nest(void **state)
{
    const struct nest_case *c = *state;
    tsri_view inputs[2] = {{0}};
    tsri_task task = {.ndim = 3, .input_count = 2, .inputs = inputs};
    for (int dim = 0; dim < 3; dim++) {
        task.extent[dim] = c->extent[dim];
        task.out.stride[dim] = inputs[0].stride[dim] = c->out_stride[dim];
        inputs[1].stride[dim] = c->in_stride[dim];
    }
    tsri_nest nest = {0};
    tsri_task_simplify(&task, &nest);
    assert_int_equal(nest.depth, c->want.depth);
    for (int k = 0; k < nest.depth; k++) {
        assert_int_equal(nest.dim[k], c->want.dim[k]);
        assert_int_equal(nest.extent[k], c->want.extent[k]);
    }
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(cases)];
    for (size_t i = 0; i < TSRI_COUNT(cases); i++)
        tests[i] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = check_nest, .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
