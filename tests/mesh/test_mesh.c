#include "mesh/mesh.h"
#include "support/layouts.h"
#include "support/table.h"

#define INTS(...) ((const int[]){__VA_ARGS__})
#define NAMES(...) ((const char *const[]){__VA_ARGS__})

static tsr_mesh *mesh_of(int axis_count, const int *shape, const int *ranks)
{
    tsr_mesh *mesh;
    assert_ok(tsr_mesh_create(axis_count, shape, ranks, NULL, &mesh));
    return mesh;
}

static const struct ranks_case {
    const char *name;
    int ranks[6];
} rank_lists[] = {
    {"counting from 0", {0, 1, 2, 3, 4, 5}},
    {"counting from 8", {8, 9, 10, 11, 12, 13}},
    {"permuted", {5, 3, 4, 2, 7, 6}},
    {"with gaps", {14, 0, 9, 3, 4, 11}},
};

static void check_lookups(void **state)
{
    const int *ranks = ((const struct ranks_case *)*state)->ranks;
    tsr_mesh *mesh = mesh_of(2, INTS(2, 3), ranks);
    for (int rank = -1; rank < 16; rank++) {
        int position = 5;
        while (position >= 0 && ranks[position] != rank)
            position--;
        assert_int_equal(tsr_mesh_position(mesh, rank), position);
        assert_int_equal(tsr_mesh_rank(mesh, position), position < 0 ? -1 : rank);
        assert_int_equal(tsr_mesh_coordinate(mesh, rank, 0), position < 0 ? -1 : position / 3);
        assert_int_equal(tsr_mesh_coordinate(mesh, rank, 1), position < 0 ? -1 : position % 3);
    }
    assert_int_equal(tsr_mesh_rank(mesh, 6), -1);
    assert_int_equal(tsr_mesh_coordinate(mesh, ranks[0], 2), -1);
    tsr_mesh_destroy(mesh);
}

static const struct bad_mesh {
    const char *message;
    int axis_count;
    int shape[2];
    int ranks[4];
    const char *names[2];
} bad_meshes[] = {
    {"1 to 8 axes, not 0", 0, {1}, {0}, {"x"}},
    {"1 to 8 axes, not 9", 9, {1}, {0}, {"x"}},
    {"axis 1 has size 0", 2, {2, 0}, {0}, {"x", "y"}},
    {"limit of 1048576 ranks", 2, {INT32_MAX, 1 << 20}, {0}, {"x", "y"}},
    {"rank 1 appears twice in the mesh, at positions 0 and 2", 1, {4}, {1, 0, 1, 2}, {"x"}},
    {"rank -1 at mesh position 1", 1, {2}, {0, -1}, {"x"}},
    {"rank 1048576 at mesh position 0", 1, {1}, {1 << 20}, {"x"}},
    {"both named \"x\"", 2, {1, 2}, {0, 1}, {"x", "x"}},
    {"axis 1 has an empty name", 2, {1, 2}, {0, 1}, {"x", NULL}},
};

static void check_bad_mesh(void **state)
{
    const struct bad_mesh *c = *state;
    tsr_mesh *mesh = *state;
    assert_refused(tsr_mesh_create(c->axis_count, c->shape, c->ranks, c->names, &mesh),
                   TSR_ERR_INVALID, c->message);
    assert_null(mesh);
}

static void the_largest_default_mesh_stores_no_ranks(void **state)
{
    (void)state;
    tsr_mesh *mesh = mesh_of(2, INTS(1024, 1024), NULL);
    assert_null(mesh->ranks);
    assert_int_equal(tsr_mesh_size(mesh), TSR_MAX_RANKS);
    assert_int_equal(tsr_mesh_coordinate(mesh, TSR_MAX_RANKS - 2, 1), 1022);
    assert_string_equal(tsr_mesh_axis_name(mesh, 1), "d1");
    assert_null(tsr_mesh_axis_name(mesh, 2));
    assert_int_equal(tsr_mesh_axis_size(mesh, -1), 0);
    tsr_mesh_destroy(mesh);
}

static const struct pair {
    const char *name;
    int shape[2][2];
    int ranks[2][4];
    bool equal, same_order, same_set;
} pairs[] = {
    {"the same", {{2, 2}, {2, 2}}, {{3, 0, 9, 2}, {3, 0, 9, 2}}, true, true, true},
    {"reshaped", {{2, 2}, {1, 4}}, {{0, 1, 2, 3}, {0, 1, 2, 3}}, false, true, true},
    {"reordered", {{2, 2}, {2, 2}}, {{0, 1, 2, 3}, {0, 2, 1, 3}}, false, false, true},
    {"reordered, with gaps", {{2, 2}, {2, 2}}, {{0, 1, 5, 9}, {9, 5, 1, 0}}, false, false, true},
    {"shifted", {{2, 2}, {2, 2}}, {{0, 1, 2, 3}, {1, 2, 3, 4}}, false, false, false},
    {"the same ends", {{2, 2}, {2, 2}}, {{0, 1, 5, 9}, {0, 1, 6, 9}}, false, false, false},
};

static void check_pair(void **state)
{
    const struct pair *c = *state;
    tsr_mesh *a = mesh_of(2, c->shape[0], c->ranks[0]);
    tsr_mesh *b;
    assert_ok(tsr_mesh_create(2, c->shape[1], c->ranks[1], NAMES("other", "names"), &b));
    assert_int_equal(tsr_mesh_equal(a, b), c->equal);
    assert_int_equal(tsri_mesh_same_order(a, b), c->same_order);
    assert_int_equal(a->order_hash == b->order_hash, c->same_order);
    assert_int_equal(a->set_hash == b->set_hash, c->same_set);
    tsr_mesh_destroy(a);
    tsr_mesh_destroy(b);
}

static void assert_sub_mesh(tsr_mesh *mesh, const char *want)
{
    assert_text(want, tsr_mesh_to_text, mesh);
    tsr_mesh_destroy(mesh);
}

static void sub_meshes_keep_their_ranks_and_names(void **state)
{
    (void)state;
    tsr_mesh *mesh;
    tsr_mesh *sub;
    assert_ok(tsr_mesh_create(3, INTS(2, 3, 2), INTS(11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                              NAMES("pp", "dp", "tp"), &mesh));
    assert_ok(tsr_mesh_along(mesh, 2, 1, INTS(1), &sub));
    assert_sub_mesh(sub, "shape [3], process_ids [4, 2, 0], dim_names ['dp']");
    assert_ok(tsr_mesh_along_names(mesh, 2, 2, NAMES("tp", "pp"), &sub));
    assert_sub_mesh(sub, "shape [2, 2], process_ids [9, 3, 8, 2], dim_names ['tp', 'pp']");
    assert_ok(tsr_mesh_select(mesh, 1, 2, &sub));
    assert_sub_mesh(sub, "shape [2, 2], process_ids [7, 6, 1, 0], dim_names ['pp', 'tp']");

    assert_refused(tsr_mesh_along(mesh, 12, 1, INTS(0), &sub), TSR_ERR_INVALID, "rank 12");
    assert_refused(tsr_mesh_along(mesh, 0, 2, INTS(1, 1), &sub), TSR_ERR_INVALID,
                   "1 is given twice");
    assert_refused(tsr_mesh_along(mesh, 0, 1, INTS(3), &sub), TSR_ERR_INVALID, "no axis 3");
    assert_refused(tsr_mesh_along_names(mesh, 0, 1, NAMES("ep"), &sub), TSR_ERR_INVALID, "\"ep\"");
    assert_refused(tsr_mesh_select(mesh, 1, 3, &sub), TSR_ERR_INVALID, "no coordinate 3");
    assert_null(sub);
    tsr_mesh_destroy(mesh);

    mesh = mesh_of(1, INTS(2), INTS(7, 4));
    assert_ok(tsr_mesh_select(mesh, 0, 1, &sub));
    assert_sub_mesh(sub, "shape [1], process_ids [4], dim_names ['d0']");
    tsr_mesh_destroy(mesh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_default_mesh_stores_no_ranks),
        cmocka_unit_test(sub_meshes_keep_their_ranks_and_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(rank_lists, check_lookups) +
           RUN_TABLE(bad_meshes, check_bad_mesh) + RUN_TABLE(pairs, check_pair);
}
