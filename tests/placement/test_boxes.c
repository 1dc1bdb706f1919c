/* Shards against answers from elsewhere; data/README.md says where. Jansson reads the answers. */
#include <jansson.h>

#include <tessera/cases.h>

#include "support/layouts.h"
#include "support/table.h"

enum {
    MOST_BOXES = 256,
    LONGEST_DIM = 32
};

static int64_t integer_at(const json_t *array, int index)
{
    const json_t *item = json_array_get(array, (size_t)index);
    assert_true(json_is_integer(item));
    return json_integer_value(item);
}

static bool matches_peer(const tsr_layout *layout, const json_t *answers)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    bool same = json_array_size(answers) == (size_t)tsr_mesh_size(mesh);
    for (int rank = 0, seen = 0; same && seen < tsr_mesh_size(mesh); rank++) {
        if (tsr_mesh_position(mesh, rank) < 0)
            continue;
        const json_t *want = json_array_get(answers, (size_t)seen++);
        int64_t shape[TSR_MAX_DIMS];
        int64_t elements = 1;
        tsr_box box;
        size_t count;
        assert_ok(tsr_layout_local_shape(layout, rank, shape));
        assert_ok(tsr_layout_boxes(layout, rank, 1, &box, &count));
        for (int dim = 0; dim < tsr_layout_ndim(layout); dim++) {
            elements *= shape[dim];
            same &= shape[dim] == integer_at(json_object_get(want, "shape"), dim);
            same &=
                count == 0 || (box.shape[dim] == shape[dim] &&
                               box.offset[dim] == integer_at(json_object_get(want, "offset"), dim));
        }
        same &= count == (elements > 0) && tsr_layout_local_count(layout, rank) == elements;
    }
    return same;
}

/* Whether the boxes hold exactly the product of the wanted indices. */
static bool rank_holds(const tsr_layout *layout, int rank, const json_t *want)
{
    static tsr_box boxes[MOST_BOXES];
    int64_t shape[TSR_MAX_DIMS];
    size_t count;
    assert_ok(tsr_layout_local_shape(layout, rank, shape));
    assert_ok(tsr_layout_boxes(layout, rank, MOST_BOXES, boxes, &count));
    assert_in_range(count, 0, MOST_BOXES);

    int64_t elements = 0;
    for (size_t b = 0; b < count; b++) {
        int64_t volume = 1;
        for (int dim = 0; dim < tsr_layout_ndim(layout); dim++)
            volume *= boxes[b].shape[dim];
        elements += volume;
    }
    bool same = elements == tsr_layout_local_count(layout, rank);
    for (int dim = 0; dim < tsr_layout_ndim(layout); dim++) {
        const json_t *indices = json_array_get(want, (size_t)dim);
        assert_in_range(tsr_layout_shape(layout)[dim], 0, LONGEST_DIM);
        uint64_t wanted = 0;
        uint64_t held = 0;
        for (int i = 0; i < (int)json_array_size(indices); i++)
            wanted |= UINT64_C(1) << integer_at(indices, i);
        for (size_t b = 0; b < count; b++)
            held |= ((UINT64_C(1) << boxes[b].shape[dim]) - 1) << boxes[b].offset[dim];
        same &= shape[dim] == (int64_t)json_array_size(indices) && (count == 0 || held == wanted);
    }
    return same;
}

static bool matches_indices(const tsr_layout *layout, const json_t *answers)
{
    bool same = true;
    for (int rank = 0; rank < tsr_mesh_size(tsr_layout_mesh(layout)); rank++)
        same &= rank_holds(layout, rank, json_array_get(answers, (size_t)rank));
    return same;
}

static const struct answer_file {
    const char *path;
    size_t count;
    bool (*matches)(const tsr_layout *layout, const json_t *answers);
} files[] = {
    {DATA_DIR "/peer_boxes.jsonl", 247, matches_peer},
    {DATA_DIR "/fused_indices.jsonl", 100, matches_indices},
};

static void check_file(void **state)
{
    const struct answer_file *f = *state;
    tsr_case_file *cases;
    assert_ok(tsr_case_file_load(f->path, &cases));
    assert_int_equal(tsr_case_file_count(cases), f->count);
    FILE *stream = fopen(f->path, "r");
    assert_non_null(stream);
    for (size_t i = 0; i < f->count; i++) {
        const tsr_case *c = tsr_case_file_at(cases, i);
        json_t *line = json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);
        if (c->error || !f->matches(c->layout, json_object_get(line, "boxes")))
            fail_msg("%s: %s", c->name, c->error ? c->error : "the shards differ");
        json_decref(line);
    }
    (void)fclose(stream);
    tsr_case_file_destroy(cases);
}

static const struct split_case {
    const char *name;
    const char *shape;
    const char *members;
    int64_t want[4];
} splits[] = {
    {"chunk 10", "[10]", "'mesh':[4],'placements':['S0']", {3, 3, 3, 1}},
    {"chunk 5", "[5]", "'mesh':[4],'placements':['S0']", {2, 2, 1, 0}},
    {"balanced 10", "[10]", "'mesh':[4],'placements':['S0'],'split':'balanced'", {3, 3, 2, 2}},
    {"balanced 2", "[2]", "'mesh':[4],'placements':['S0'],'split':'balanced'", {1, 1, 0, 0}},
    {"nested", "[10]", "'mesh':[2,2],'placements':['S0','S0']", {3, 2, 3, 2}},
    {"reordered", "[10]", "'mesh':[2,2],'placements':['S0','S0'],'order':[1,0]", {3, 3, 2, 2}},
    {"scalar", "[]", "'mesh':[2],'placements':['P'],'ranks':[3,1]", {0, 1, 0, 1}},
    {"longest",
     "[9223372036854775807]",
     "'mesh':[2],'placements':['S0']",
     {INT64_C(1) << 62, (INT64_C(1) << 62) - 1, 0, 0}},
};

static void check_split(void **state)
{
    const struct split_case *c = *state;
    tsr_layout *layout = layout_of(c->shape, c->members);
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(tsr_layout_local_count(layout, rank), c->want[rank]);
    tsr_layout_destroy(layout);
}

int main(void)
{
    return RUN_TABLE(files, check_file) + RUN_TABLE(splits, check_split);
}
