/* Writing layouts as JSON. */
#include <inttypes.h>

#include "base/status.h"
#include "placement/layout_json.h"
#include "placement/placement.h"

static void write_mesh(const tsr_mesh *mesh, tsri_text *text)
{
    tsri_json_write_ints(text, "mesh", mesh->axis_count, mesh->shape);
    if (tsri_mesh_is_named(mesh)) {
        for (int axis = 0; axis < mesh->axis_count; axis++) {
            tsri_text_add(text, "%s", axis ? "," : ",\"names\":[");
            tsri_json_write_string(text, mesh->names[axis]);
        }
        tsri_text_add(text, "]");
    }
    if (mesh->ranks || mesh->lowest_rank > 0) {
        for (int position = 0; position < mesh->size; position++)
            tsri_text_add(text, "%s%d", position ? "," : ",\"ranks\":[",
                          tsri_mesh_rank(mesh, position));
        tsri_text_add(text, "]");
    }
}

static void write_placement(const tsr_placement *placement, tsri_text *text)
{
    if (!tsri_placement_is_shaped(placement)) {
        tsri_text_add(text, "\"");
        tsri_placement_write(*placement, TSR_SPELLING_SHORT, 0, text);
        tsri_text_add(text, "\"");
        return;
    }
    tsri_text_add(text, "{\"shard\":%" PRId32, placement->dim);
    if (placement->sizes)
        tsri_json_write_int64s(text, "sizes", placement->size_count, placement->sizes);
    if (placement->sections)
        tsri_json_write_int64s(text, "sections", placement->section_count, placement->sections);
    if (placement->split_factor > 1)
        tsri_text_add(text, ",\"split_factor\":%" PRId64, placement->split_factor);
    if (placement->block > 1)
        tsri_text_add(text, ",\"block\":%" PRId64, placement->block);
    tsri_text_add(text, "%s}", placement->repeat ? ",\"repeat\":true" : "");
}

void tsri_layout_write(const tsr_layout *layout, tsri_text *text)
{
    tsri_text_add(text, "{");
    write_mesh(layout->mesh, text);
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        tsri_text_add(text, "%s", axis ? "," : ",\"placements\":[");
        write_placement(&layout->placements[axis], text);
    }
    tsri_text_add(text, "]");
    if (layout->split != TSR_SPLIT_CHUNK)
        tsri_text_add(text, ",\"split\":\"%s\"", tsr_split_name(layout->split));
    if (tsri_layout_is_reordered(layout))
        tsri_json_write_ints(text, "order", layout->mesh->axis_count, layout->order);
    tsri_text_add(text, "}");
}

tsr_status tsr_layout_to_json(const tsr_layout *layout, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(layout);
    tsri_text text = {0};
    tsri_text_add(&text, "{\"version\":%d", TSRI_FILE_VERSION);
    tsri_json_write_int64s(&text, "shape", layout->ndim, layout->shape);
    tsri_text_add(&text, ",\"layout\":");
    tsri_layout_write(layout, &text);
    tsri_text_add(&text, "}");
    return tsri_text_finish(&text, out);
}
