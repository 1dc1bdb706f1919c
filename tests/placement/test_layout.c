#include "placement/layout.h"
#include "support/layouts.h"
#include "support/table.h"

static const int64_t lengths[] = {4, 5, -1};

/* Each is tried on a line of two ranks. */
static const struct bad_layout {
    const char *message;
    int ndim;
    int64_t shape[2];
    tsr_placement placement;
} bad_layouts[] = {
    {"0 to 8 dimensions, not 9", 9, {1}, {0}},
    {"dimension 1 has the negative length -4", 2, {1, -4}, {0}},
    {"overflows 64 bits at dimension 1", 2, {INT64_C(1) << 40, INT64_C(1) << 40}, {0}},
    {"dimension 0 of a tensor with 0 dimensions", 0, {0}, {.kind = TSR_SHARD}},
    {"dimension 2 of a tensor with 2", 2, {4, 4}, {.kind = TSR_SHARD, .dim = 2}},
    {"dimension -3 of a tensor with 2", 2, {4, 4}, {.kind = TSR_SHARD, .dim = -3}},
    {"7 is not a kind of placement", 1, {4}, {.kind = (tsr_placement_kind)7}},
    {"7 is not a reduction", 1, {4}, {.kind = TSR_PARTIAL, .op = (tsr_op)7}},
    {"block is negative: -2", 1, {4}, {.kind = TSR_SHARD, .block = -2}},
    {"split_factor is negative: -2", 1, {4}, {.kind = TSR_SHARD, .split_factor = -2}},
    {"sizes is NULL but its count is 2", 1, {4}, {.kind = TSR_SHARD, .size_count = 2}},
    {"sections has 0 entries", 1, {4}, {.kind = TSR_SHARD, .sections = lengths}},
    {"sizes has 1 entries for an axis of size 2",
     1,
     {4},
     {.kind = TSR_SHARD, .sizes = lengths, .size_count = 1}},
    {"sizes add up to 9, not 10", 1, {10}, {.kind = TSR_SHARD, .sizes = lengths, .size_count = 2}},
    {"sections add up to 9, not 10",
     1,
     {10},
     {.kind = TSR_SHARD, .sections = lengths, .section_count = 2}},
    {"sections[2] is negative",
     1,
     {8},
     {.kind = TSR_SHARD, .sections = lengths, .section_count = 3}},
    {"more than 65536 boxes", 1, {1 << 20}, {.kind = TSR_SHARD, .split_factor = 1 << 17}},
};

static void check_bad_layout(void **state)
{
    const struct bad_layout *c = *state;
    tsr_mesh *mesh;
    tsr_layout *layout = *state;
    assert_ok(tsr_mesh_create(1, (const int[]){2}, NULL, NULL, &mesh));
    assert_refused(tsr_layout_create(mesh, c->ndim, c->shape, 1, &c->placement, NULL, &layout),
                   TSR_ERR_INVALID, c->message);
    assert_null(layout);
    tsr_mesh_destroy(mesh);
}

static void bad_counts_and_options_are_refused(void **state)
{
    (void)state;
    tsr_mesh *mesh;
    tsr_layout *layout;
    const tsr_placement three[3] = {0};
    assert_ok(tsr_mesh_create(2, (const int[]){2, 2}, NULL, NULL, &mesh));
    assert_refused(tsr_layout_create(mesh, 0, NULL, 3, three, NULL, &layout), TSR_ERR_INVALID,
                   "3 placements for a mesh with 2 axes");
    assert_refused(tsr_layout_create(mesh, 1, NULL, 0, NULL, NULL, &layout), TSR_ERR_INVALID,
                   "shape is NULL");
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = (const int[]){1, 1}};
    assert_refused(tsr_layout_create(mesh, 0, NULL, 0, NULL, &opts, &layout), TSR_ERR_INVALID,
                   "order: mesh axis 1 is given twice");
    opts = (tsr_layout_opts){.struct_size = sizeof opts, .split = (tsr_split)3};
    assert_refused(tsr_layout_create(mesh, 0, NULL, 0, NULL, &opts, &layout), TSR_ERR_INVALID,
                   "3 is not a split rule");
    tsr_mesh_destroy(mesh);
}

/* Checking the second cut visits every section of every part of the first. */
static void a_large_mesh_takes_fewer_sections(void **state)
{
    (void)state;
    tsr_layout *layout;
    assert_refused(
        try_layout("[68719476736]",
                   "'mesh': [524288, 2], 'placements': ['S0(split_factor=65536)', 'S0(repeat)']",
                   &layout),
        TSR_ERR_INVALID, "more than 64 boxes, the limit for a mesh of 1048576");
    tsr_layout_destroy(
        layout_of("[68719476736]", "'mesh': [1048576], 'placements': ['S0(split_factor=64)']"));
}

static void a_layout_outlives_what_it_was_made_from(void **state)
{
    (void)state;
    int64_t sizes[] = {1, 9};
    tsr_placement shard = {.kind = TSR_SHARD, .dim = -1, .sizes = sizes, .size_count = 2};
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_mesh_create(2, (const int[]){2, 3}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (const int64_t[]){2, 10}, 1, &shard, NULL, &layout));
    tsr_mesh_destroy(mesh);
    sizes[1] = 0;
    assert_text("S1(sizes=[1,9]),R", tsr_placements_to_text, 2, tsr_layout_placements(layout),
                TSR_SPELLING_SHORT);
    assert_int_equal(tsr_mesh_size(tsr_layout_mesh(layout)), 6);
    assert_int_equal(tsr_layout_num_shard(layout), 2);
    assert_int_equal(tsr_layout_local_count(layout, 3), 18);
    assert_int_equal(tsr_layout_local_count(layout, 6), 0);
    tsr_layout_destroy(layout);
}

#define ON_2X2 "'mesh':[2,2],'placements':"

static const struct pair {
    const char *name;
    bool equal;
    const char *a, *b, *b_shape;
} pairs[] = {
    {"trailing Replicate", true, ON_2X2 "['S1']", ON_2X2 "['S1','R']", "[8,4]"},
    {"negative dimension", true, ON_2X2 "['S1']", ON_2X2 "['S-1']", "[8,4]"},
    {"names", true, ON_2X2 "['S1']", ON_2X2 "['S1'],'names':['x','y']", "[8,4]"},
    {"order across dimensions", true, ON_2X2 "['S0','S1']", ON_2X2 "['S0','S1'],'order':[1,0]",
     "[8,4]"},
    {"order in a dimension", false, ON_2X2 "['S0','S0']", ON_2X2 "['S0','S0'],'order':[1,0]",
     "[8,4]"},
    {"shape", false, ON_2X2 "['S0']", ON_2X2 "['S0']", "[4,8]"},
    {"trailing empty dimension", false, ON_2X2 "['S0']", ON_2X2 "['S0']", "[8,4,0]"},
    {"split rule", false, ON_2X2 "['S0']", ON_2X2 "['S0'],'split':'balanced'", "[8,4]"},
    {"ranks", false, ON_2X2 "[]", ON_2X2 "[],'ranks':[0,2,1,3]", "[8,4]"},
    {"mesh shape", false, ON_2X2 "[]", "'mesh':[4]", "[8,4]"},
    {"sections", false, ON_2X2 "['S0(sections=[2,6])']", ON_2X2 "['S0(sections=[6,2])']", "[8,4]"},
};

static void check_pair(void **state)
{
    const struct pair *c = *state;
    tsr_layout *a = layout_of("[8,4]", c->a);
    tsr_layout *b = layout_of(c->b_shape, c->b);
    assert_int_equal(tsr_layout_equal(a, b), c->equal);
    assert_int_equal(a->hash == b->hash, c->equal);
    b->hash = a->hash; /* A collision must not fool the comparison. */
    assert_int_equal(tsr_layout_equal(a, b), c->equal);
    tsr_layout_destroy(a);
    tsr_layout_destroy(b);
}

static const struct written {
    const char *text;
    const char *json;
} written_layouts[] = {
    {"[S0, P(max)] on 2x4", "'mesh':[2,4],'placements':['S0','P(max)']"},
    {"[R] on 1, rank 5", "'mesh':[1],'ranks':[5],'placements':['R']"},
    {"[S1] on 3, ranks 8-10", "'mesh':[3],'names':['t\\'p'],'ranks':[8,9,10],'placements':['S1']"},
    {"[S0, S0] on 3x3, ranks [1, 0, 2, 3, 4, 5, 6, 7, ...], order [1, 0], balanced",
     "'mesh':[3,3],'ranks':[1,0,2,3,4,5,6,7,8],'placements':['S0','S0'],'split':'balanced',"
     "'order':[1,0]"},
    {"[S0(sections=[8,4,4],block=2,repeat), S1(split_factor=2)] on 4x2",
     "'mesh':[4,2],'placements':[{'shard':0,'sections':[8,4,4],'block':2,'repeat':true},"
     "{'shard':1,'split_factor':2}]"},
    {"[S0(sizes=[0,1,2,3,4,5,1,0,...])] on 9",
     "'mesh':[9],'placements':[{'shard':0,'sizes':[0,1,2,3,4,5,1,0,0]}]"},
};

static void check_written(void **state)
{
    const struct written *c = *state;
    char want[512];
    (void)snprintf(want, sizeof want, "{'version':1,'shape':[16,4],'layout':{%s}}", c->json);
    tsr_layout *layout;
    assert_ok(tsr_layout_from_json(requoted(want), &layout));
    assert_text(c->text, tsr_layout_to_text, layout);
    assert_text(requoted(want), tsr_layout_to_json, layout);
    tsr_layout_destroy(layout);
}

static const struct bad_json {
    const char *message;
    const char *members;
} bad_objects[] = {
    {"layout.mesh: missing", ""},
    {"layout.mesh: a mesh has 1 to 8 axes", "'mesh':[]"},
    {"layout.mesh: 9 entries; the limit is 8", "'mesh':[1,1,1,1,1,1,1,1,1]"},
    {"found 4294967298", "'mesh':[4294967298]"},
    {"layout.ranks: 1 given for a mesh of 2", "'mesh':[2],'ranks':[0]"},
    {":2: layout.ranks: rank 1 appears twice", "'mesh':[2],\n'ranks':[1,1]"},
    {"layout.names: 1 given for a mesh with 2 axes", "'mesh':[2,2],'names':['x']"},
    {"layout.names: mesh axes 0 and 1", "'mesh':[2,2],'names':['x','x']"},
    {"layout.order: 1 given", "'mesh':[2,2],'order':[0]"},
    {"layout.order: the mesh has no axis 2", "'mesh':[2,2],'order':[0,2]"},
    {"layout.split: unknown split rule \"even\"", "'mesh':[2],'split':'even'"},
    {"layout.placements: expected an array", ON_2X2 "0"},
    {"layout.placements: 3 given", ON_2X2 "['R','R','R']"},
    {"is not one placement", ON_2X2 "['S0,S1']"},
    {"is not one placement", ON_2X2 "['']"},
    {":2: layout.placements: bad placement in \"Q\"", ON_2X2 "['R',\n'Q']"},
    {"layout.placements.shard: missing", ON_2X2 "[{'block':2}]"},
    {"layout.placements.block: expected an integer from 1", ON_2X2 "[{'shard':0,'block':0}]"},
    {"sizes has 0 entries", ON_2X2 "[{'shard':0,'sizes':[]}]"},
    {"expected true or false, found 2", ON_2X2 "[{'shard':0,'repeat':2}]"},
    {"unknown key \"heads\"", ON_2X2 "[{'shard':0,'heads':2}]"},
    {"2 blocks cannot be repeated evenly over 3", "'mesh':[3],'placements':['S0(block=4,repeat)']"},
    {"axis 1 cannot shard dimension 0: the sizes add up to 6, not 2",
     ON_2X2 "['S0(sizes=[6,2])','S0(sizes=[5,1])']"},
    {"version: this library reads versions 1 to 2, not 3", "'mesh':[2]},'version':3,'later':{"},
};

static void check_bad_object(void **state)
{
    const struct bad_json *c = *state;
    tsr_layout *layout;
    assert_refused(try_layout("[8]", c->members, &layout), TSR_ERR_INVALID, c->message);
    assert_null(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_counts_and_options_are_refused),
        cmocka_unit_test(a_large_mesh_takes_fewer_sections),
        cmocka_unit_test(a_layout_outlives_what_it_was_made_from),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(bad_layouts, check_bad_layout) +
           RUN_TABLE(pairs, check_pair) + RUN_TABLE(written_layouts, check_written) +
           RUN_TABLE(bad_objects, check_bad_object);
}
