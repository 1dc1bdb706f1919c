/* Meshes as text. */
#include "base/status.h"
#include "mesh/mesh.h"

enum {
    RANKS_SHOWN = 8
};

void tsri_mesh_describe(const tsr_mesh *mesh, tsri_text *text)
{
    for (int axis = 0; axis < mesh->axis_count; axis++)
        tsri_text_add(text, "%s%d", axis ? "x" : "", mesh->shape[axis]);
    if (mesh->ranks) {
        for (int position = 0; position < mesh->size && position < RANKS_SHOWN; position++)
            tsri_text_add(text, "%s%d", position ? ", " : ", ranks [", mesh->ranks[position]);
        tsri_text_add(text, "%s]", mesh->size > RANKS_SHOWN ? ", ..." : "");
    } else if (mesh->lowest_rank > 0 && mesh->size > 1) {
        tsri_text_add(text, ", ranks %d-%d", mesh->lowest_rank, mesh->highest_rank);
    } else if (mesh->lowest_rank > 0) {
        tsri_text_add(text, ", rank %d", mesh->lowest_rank);
    }
}

tsr_status tsr_mesh_to_text(const tsr_mesh *mesh, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    tsri_text text = {0};
    for (int axis = 0; axis < mesh->axis_count; axis++)
        tsri_text_add(&text, "%s%d", axis ? ", " : "shape [", mesh->shape[axis]);
    for (int position = 0; position < mesh->size; position++)
        tsri_text_add(&text, "%s%d", position ? ", " : "], process_ids [",
                      tsri_mesh_rank(mesh, position));
    for (int axis = 0; axis < mesh->axis_count; axis++)
        tsri_text_add(&text, "%s'%s'", axis ? ", " : "], dim_names [", mesh->names[axis]);
    tsri_text_add(&text, "]");
    return tsri_text_finish(&text, out);
}
