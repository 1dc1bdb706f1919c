/* Layouts as other frameworks write them: by tensor dimension, not by mesh axis. */
#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "placement/layout.h"
#include "placement/placement.h"

static tsr_status place_axes(const tsr_mesh *mesh, int ndim, const tsr_dims_mapping *mapping,
                             tsr_placement *placements)
{
    for (int dim = 0; dim < TSR_MAX_DIMS; dim++) {
        int count = mapping->axis_count[dim];
        if (count < 0 || count > mesh->axis_count)
            return tsri_fail(TSR_ERR_INVALID, "dimension %d is mapped to %d of the mesh's %d axes",
                             dim, count, mesh->axis_count);
        if (count > 0 && dim >= ndim)
            return tsri_fail(TSR_ERR_INVALID, "dimension %d is mapped, but the tensor has only %d",
                             dim, ndim);
        TSRI_TRY(tsri_mesh_check_axes(mesh, count, mapping->axes[dim]));
        for (int i = 0; i < count; i++) {
            int axis = mapping->axes[dim][i];
            if (placements[axis].kind == TSR_SHARD)
                return tsri_fail(TSR_ERR_INVALID, "mesh axis %d splits both dimensions %d and %d",
                                 axis, (int)placements[axis].dim, dim);
            placements[axis] = tsr_shard(dim);
        }
    }
    for (int axis = 0; axis < TSR_MAX_AXES; axis++) {
        if (!mapping->partial[axis])
            continue;
        TSRI_TRY(tsri_mesh_check_axis(mesh, axis));
        if (placements[axis].kind == TSR_SHARD)
            return tsri_fail(TSR_ERR_INVALID, "mesh axis %d is partial and splits dimension %d too",
                             axis, (int)placements[axis].dim);
        placements[axis] = tsr_partial(mapping->partial_op[axis]);
    }
    return TSR_OK;
}

tsr_status tsr_layout_from_dims_mapping(const tsr_mesh *mesh, int ndim, const int64_t *shape,
                                        const tsr_dims_mapping *mapping, tsr_split split,
                                        tsr_layout **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    TSRI_REQUIRE(mapping);
    TSRI_TRY(tsri_shape_check(ndim, shape));
    tsr_placement placements[TSR_MAX_AXES] = {0};
    TSRI_TRY(place_axes(mesh, ndim, mapping, placements));

    /* Only the axes of one dimension are reordered, so ascending axes give the default order. */
    int order[TSR_MAX_AXES];
    int taken[TSR_MAX_DIMS] = {0};
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        int dim = placements[axis].dim;
        order[axis] = placements[axis].kind == TSR_SHARD ? mapping->axes[dim][taken[dim]++] : axis;
    }
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = order, .split = split};
    return tsr_layout_create(mesh, ndim, shape, mesh->axis_count, placements, &opts, out);
}

tsr_status tsr_layout_to_dims_mapping(const tsr_layout *layout, tsr_dims_mapping *out)
{
    TSRI_REQUIRE(layout);
    TSRI_REQUIRE(out);
    tsr_dims_mapping mapping = {0};
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *placement = &layout->placements[axis];
        if (tsri_placement_is_fused_or_ragged(placement))
            return tsri_fail(TSR_ERR_INVALID,
                             "mesh axis %d has a Shard that is not plain, which a dims_mapping "
                             "cannot express",
                             axis);
        mapping.partial[axis] = placement->kind == TSR_PARTIAL;
        mapping.partial_op[axis] = placement->op;
    }
    for (int dim = 0; dim < layout->ndim; dim++)
        mapping.axis_count[dim] = tsri_layout_axes_of(layout, dim, mapping.axes[dim]);
    *out = mapping;
    return TSR_OK;
}

static char *trim(char *text)
{
    text += strspn(text, " ");
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' ';)
        text[--length] = '\0';
    return text;
}

/* Takes `names` apart in place. */
static tsr_status map_names(const tsr_mesh *mesh, char *names, int *count, int *axes)
{
    for (char *rest = *trim(names) ? names : NULL; rest; ++*count) {
        if (*count == mesh->axis_count)
            return tsri_fail(TSR_ERR_INVALID, "more names than the mesh's %d axes", *count);
        TSRI_TRY(tsri_mesh_axis_named(mesh, trim(strsep(&rest, ",")), &axes[*count]));
    }
    return TSR_OK;
}

tsr_status tsr_layout_from_partition_spec(const tsr_mesh *mesh, int ndim, const int64_t *shape,
                                          int spec_length, const char *const *spec, tsr_split split,
                                          tsr_layout **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    TSRI_TRY(tsri_shape_check(ndim, shape));
    if (spec_length < 0 || spec_length > ndim)
        return tsri_fail(TSR_ERR_INVALID, "the partition spec has %d entries for %d dimensions",
                         spec_length, ndim);
    if (spec_length > 0)
        TSRI_REQUIRE(spec);

    tsr_dims_mapping mapping = {0};
    for (int dim = 0; dim < spec_length; dim++) {
        char *names = tsri_strdup(spec[dim] ? spec[dim] : "");
        if (!names)
            return TSR_ERR_NOMEM;
        tsr_status status = map_names(mesh, names, &mapping.axis_count[dim], mapping.axes[dim]);
        free(names);
        if (status != TSR_OK)
            return tsri_fail(status, "partition spec of dimension %d: %s", dim, tsr_last_error());
    }
    return tsr_layout_from_dims_mapping(mesh, ndim, shape, &mapping, split, out);
}
