/* Meshes cut out of a mesh. */
#include "base/status.h"
#include "mesh/mesh.h"

tsr_status tsri_mesh_check_axis(const tsr_mesh *mesh, int axis)
{
    if (axis < 0 || axis >= mesh->axis_count)
        return tsri_fail(TSR_ERR_INVALID, "the mesh has no axis %d; its axes are 0 to %d", axis,
                         mesh->axis_count - 1);
    return TSR_OK;
}

tsr_status tsri_mesh_check_axes(const tsr_mesh *mesh, int count, const int *axes)
{
    bool seen[TSR_MAX_AXES] = {false};
    for (int i = 0; i < count; i++) {
        TSRI_TRY(tsri_mesh_check_axis(mesh, axes[i]));
        if (seen[axes[i]])
            return tsri_fail(TSR_ERR_INVALID, "mesh axis %d is given twice", axes[i]);
        seen[axes[i]] = true;
    }
    return TSR_OK;
}

tsr_status tsri_mesh_axis_named(const tsr_mesh *mesh, const char *name, int *axis)
{
    *axis = tsr_mesh_find_axis(mesh, name);
    if (*axis < 0)
        return tsri_fail(TSR_ERR_INVALID, "the mesh has no axis named \"%.64s\"", name ? name : "");
    return TSR_OK;
}

/* The mesh through position `origin` along distinct `axes`. */
static tsr_status cut_out(const tsr_mesh *mesh, int origin, int axis_count, const int *axes,
                          tsr_mesh **out)
{
    int shape[TSR_MAX_AXES];
    const char *names[TSR_MAX_AXES];
    int size = 1;
    for (int i = 0; i < axis_count; i++) {
        shape[i] = mesh->shape[axes[i]];
        names[i] = mesh->names[axes[i]];
        size *= shape[i];
        origin -= origin / mesh->stride[axes[i]] % shape[i] * mesh->stride[axes[i]];
    }
    int *ranks = tsri_calloc((size_t)size, sizeof *ranks);
    if (!ranks)
        return TSR_ERR_NOMEM;
    for (int position = 0; position < size; position++) {
        int parent = origin;
        for (int i = 0, stride = size; i < axis_count; i++) {
            stride /= shape[i];
            parent += position / stride % shape[i] * mesh->stride[axes[i]];
        }
        ranks[position] = tsri_mesh_rank(mesh, parent);
    }
    tsr_status status = tsr_mesh_create(axis_count, shape, ranks, names, out);
    free(ranks);
    return status;
}

static tsr_status check_axis_count(const tsr_mesh *mesh, int axis_count)
{
    if (axis_count < 1 || axis_count > mesh->axis_count)
        return tsri_fail(TSR_ERR_INVALID, "a sub-mesh of this mesh has 1 to %d axes, not %d",
                         mesh->axis_count, axis_count);
    return TSR_OK;
}

tsr_status tsr_mesh_along(const tsr_mesh *mesh, int rank, int axis_count, const int *axes,
                          tsr_mesh **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    TSRI_REQUIRE(axes);
    TSRI_TRY(check_axis_count(mesh, axis_count));
    TSRI_TRY(tsri_mesh_check_axes(mesh, axis_count, axes));
    int position = tsr_mesh_position(mesh, rank);
    if (position < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not in the mesh", rank);
    return cut_out(mesh, position, axis_count, axes, out);
}

tsr_status tsr_mesh_along_names(const tsr_mesh *mesh, int rank, int axis_count,
                                const char *const *names, tsr_mesh **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    TSRI_REQUIRE(names);
    TSRI_TRY(check_axis_count(mesh, axis_count));
    int axes[TSR_MAX_AXES];
    for (int i = 0; i < axis_count; i++)
        TSRI_TRY(tsri_mesh_axis_named(mesh, names[i], &axes[i]));
    return tsr_mesh_along(mesh, rank, axis_count, axes, out);
}

tsr_status tsr_mesh_select(const tsr_mesh *mesh, int axis, int coordinate, tsr_mesh **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    TSRI_TRY(tsri_mesh_check_axis(mesh, axis));
    if (coordinate < 0 || coordinate >= mesh->shape[axis])
        return tsri_fail(TSR_ERR_INVALID, "mesh axis %d of size %d has no coordinate %d", axis,
                         mesh->shape[axis], coordinate);
    if (mesh->axis_count == 1) {
        int rank = tsri_mesh_rank(mesh, coordinate);
        return tsr_mesh_create(1, (const int[]){1}, &rank, NULL, out);
    }
    int others[TSR_MAX_AXES];
    for (int i = 0; i < mesh->axis_count - 1; i++)
        others[i] = i < axis ? i : i + 1;
    return cut_out(mesh, coordinate * mesh->stride[axis], mesh->axis_count - 1, others, out);
}
