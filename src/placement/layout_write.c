/* Writing layouts as JSON. */
#include "base/status.h"
#include "placement/layout_json.h"
#include "placement/placement.h"

static json_t *mesh_json(const tsr_mesh *mesh)
{
    json_t *object = json_object();
    tsri_json_set(&object, "mesh", tsri_json_new_ints((size_t)mesh->axis_count, mesh->shape));
    if (tsri_mesh_is_named(mesh)) {
        json_t *names = json_array();
        for (int axis = 0; axis < mesh->axis_count; axis++)
            tsri_json_append(&names, tsri_json_new_string(mesh->names[axis]));
        tsri_json_set(&object, "names", names);
    }
    if (mesh->ranks || mesh->lowest_rank > 0) {
        json_t *ranks = json_array();
        for (int position = 0; position < mesh->size; position++)
            tsri_json_append(&ranks, json_integer(tsri_mesh_rank(mesh, position)));
        tsri_json_set(&object, "ranks", ranks);
    }
    return object;
}

static json_t *shard_json(const tsr_placement *shard)
{
    json_t *object = json_pack("{si}", "shard", (int)shard->dim);
    if (shard->kind == TSR_SHARD_ZIGZAG)
        tsri_json_set(&object, "zigzag", json_true());
    if (shard->kind == TSR_SHARD_CYCLIC)
        tsri_json_set(&object, "cyclic", json_integer(shard->block));
    if (shard->sections)
        tsri_json_set(&object, "sections",
                      tsri_json_new_int64s((size_t)shard->section_count, shard->sections));
    if (shard->split_factor > 1)
        tsri_json_set(&object, "split_factor", json_integer(shard->split_factor));
    if (shard->sizes)
        tsri_json_set(&object, shard->kind == TSR_SHARD_BLOCKS ? "block" : "sizes",
                      tsri_json_new_int64s((size_t)shard->size_count, shard->sizes));
    if (shard->kind == TSR_SHARD && shard->block > 1)
        tsri_json_set(&object, "block", json_integer(shard->block));
    if (shard->repeat)
        tsri_json_set(&object, "repeat", json_true());
    return object;
}

static bool is_range_of(const tsr_placement *placement, int index, int64_t coordinate)
{
    return index < tsri_range_count(placement) &&
           tsri_range_at(placement, index).coordinate == coordinate;
}

/* The ranges of one dimension from `*next` on: null, a pair, or a list of pairs. */
static json_t *indices_json(const tsr_placement *placement, int64_t coordinate, int dim, int *next)
{
    int first = *next;
    while (is_range_of(placement, *next, coordinate) && tsri_range_at(placement, *next).dim == dim)
        ++*next;
    if (*next == first)
        return json_null();
    json_t *list = *next - first > 1 ? json_array() : NULL;
    for (int i = first; i < *next; i++) {
        tsr_range range = tsri_range_at(placement, i);
        json_t *pair = tsri_json_new_int64s(2, (int64_t[]){range.begin, range.end});
        if (*next - first == 1)
            return pair;
        tsri_json_append(&list, pair);
    }
    return list;
}

static json_t *ranges_json(const tsr_placement *placement)
{
    json_t *boxes = json_array();
    int next = 0;
    for (int coordinate = 0; is_range_of(placement, next, coordinate); coordinate++) {
        json_t *box = json_array();
        for (int dim = 0; is_range_of(placement, next, coordinate); dim++)
            tsri_json_append(&box, indices_json(placement, coordinate, dim, &next));
        tsri_json_append(&boxes, box);
    }
    json_t *object = json_object();
    tsri_json_set(&object, "ranges", boxes);
    return object;
}

static json_t *placement_json(const tsr_placement *placement)
{
    if (placement->kind == TSR_SHARD_RANGES)
        return ranges_json(placement);
    if (tsri_placement_is_fused_or_ragged(placement))
        return shard_json(placement);
    tsri_text text = {0};
    tsri_placement_write(*placement, TSR_SPELLING_SHORT, 0, &text);
    json_t *string = text.failed ? NULL : json_string(text.data);
    free(text.data);
    return string;
}

json_t *tsri_layout_json(const tsr_layout *layout)
{
    size_t axis_count = (size_t)layout->mesh->axis_count;
    json_t *object = mesh_json(layout->mesh);
    json_t *placements = json_array();
    for (size_t axis = 0; axis < axis_count; axis++)
        tsri_json_append(&placements, placement_json(&layout->placements[axis]));
    tsri_json_set(&object, "placements", placements);
    if (layout->split != TSR_SPLIT_CHUNK)
        tsri_json_set(&object, "split", json_string(tsr_split_name(layout->split)));
    if (tsri_layout_is_reordered(layout))
        tsri_json_set(&object, "order", tsri_json_new_ints(axis_count, layout->order));
    return object;
}

int tsri_layout_file_version(const tsr_layout *layout)
{
    bool is_new = layout->split == TSR_SPLIT_FLAT;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        is_new |= layout->placements[axis].kind >= TSR_SHARD_CYCLIC;
    return is_new ? 2 : 1;
}

tsr_status tsr_layout_to_json(const tsr_layout *layout, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(layout);
    json_t *object = json_pack("{si}", "version", tsri_layout_file_version(layout));
    tsri_json_set(&object, "shape", tsri_json_new_int64s((size_t)layout->ndim, layout->shape));
    tsri_json_set(&object, "layout", tsri_layout_json(layout));
    tsri_text text = {0};
    tsri_json_print(&text, "", object, JSON_COMPACT);
    return tsri_text_finish(&text, out);
}
