#include "placement/gradient.h"

#include "base/status.h"
#include "placement/placement.h"
#include "placement/tiling.h"

static tsr_status have_same_cells(const tsr_layout *a, const tsr_layout *b, bool *same)
{
    tsri_arena arena = {0};
    tsri_tiling tilings[2];
    tsri_tiling_of_layout(a, &tilings[0]);
    tsri_tiling_of_layout(b, &tilings[1]);
    *same = true;
    for (int position = 0; *same && position < a->mesh->size; position++) {
        tsri_arena_mark mark = arena.top;
        tsri_region cells[2];
        tsri_tiling_cell(&tilings[0], position, &arena, &cells[0]);
        tsri_tiling_cell(&tilings[1], position, &arena, &cells[1]);
        for (int dim = 0; dim < a->ndim; dim++) {
            int64_t shared = tsri_spans_overlap(&cells[0].dim[dim], &cells[1].dim[dim]);
            *same &= shared == cells[0].dim[dim].length && shared == cells[1].dim[dim].length;
        }
        tsri_arena_rewind(&arena, mark);
    }
    return tsri_arena_finish(&arena);
}

static tsr_status factor_mesh(const tsr_mesh *mesh, int axis, int inner, tsr_mesh **out)
{
    *out = NULL;
    int shape[TSR_MAX_AXES + 1];
    for (int i = 0; i <= mesh->axis_count; i++)
        shape[i] = mesh->shape[i - (i > axis)];
    shape[axis] /= inner;
    shape[axis + 1] = inner;
    int *ranks = tsri_calloc((size_t)mesh->size, sizeof *ranks);
    if (!ranks)
        return TSR_ERR_NOMEM;
    for (int position = 0; position < mesh->size; position++)
        ranks[position] = tsri_mesh_rank(mesh, position);
    tsr_status status = tsr_mesh_create(mesh->axis_count + 1, shape, ranks, NULL, out);
    free(ranks);
    return status;
}

/* The layout without `repeat` on an axis, whose `copies` neighbours become a Partial axis. */
static tsr_status factor_layout(const tsr_layout *layout, int axis, int copies, tsr_layout **out)
{
    *out = NULL;
    int added = copies > 1;
    tsr_placement placements[TSR_MAX_AXES + 1] = {0};
    int order[TSR_MAX_AXES + 1];
    for (int i = 0; i < layout->mesh->axis_count; i++) {
        placements[i + (i > axis ? added : 0)] = layout->placements[i];
        order[i] = layout->order[i] + (layout->order[i] > axis ? added : 0);
    }
    order[layout->mesh->axis_count] = axis + 1;
    placements[axis].repeat = 0;
    if (added)
        placements[axis + 1] = tsr_partial(TSR_SUM);
    tsr_mesh *factored = NULL;
    if (added)
        TSRI_TRY(factor_mesh(layout->mesh, axis, copies, &factored));
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = order, .split = layout->split};
    tsr_status status =
        tsr_layout_create(added ? factored : layout->mesh, layout->ndim, layout->shape,
                          layout->mesh->axis_count + added, placements, &opts, out);
    tsr_mesh_destroy(factored);
    return status;
}

/* A layout with the same cells, in which the copies that `repeat` made on an axis are terms. */
static tsr_status spell_out_repeats(const tsr_layout *layout, int axis, tsr_layout **out)
{
    int size = layout->mesh->shape[axis];
    for (int copies = 1; copies <= size; copies++) {
        if (size % copies != 0)
            continue;
        bool same = false;
        tsr_status status = factor_layout(layout, axis, copies, out);
        if (status == TSR_OK)
            status = have_same_cells(layout, *out, &same);
        if (status == TSR_OK && same)
            return TSR_OK;
        tsr_layout_destroy(*out);
        *out = NULL;
        if (status == TSR_ERR_NOMEM)
            return status;
    }
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "no layout holds the terms of the blocks that mesh axis %d repeats; make each "
                     "section a tensor of its own, or use TSR_GRADIENT_COPIES",
                     axis);
}

tsr_status tsri_layout_repeats_as_terms(const tsr_layout *layout, tsr_layout **out)
{
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        if (!layout->placements[axis].repeat)
            continue;
        tsr_layout *plainer = *out = NULL;
        TSRI_TRY(spell_out_repeats(layout, axis, &plainer));
        tsr_status status = tsri_layout_repeats_as_terms(plainer, out);
        tsr_layout_destroy(plainer);
        return status;
    }
    *out = tsri_layout_share(layout);
    return TSR_OK;
}

tsr_status tsri_layout_gradient(const tsr_layout *layout, bool as_terms, tsr_layout **out)
{
    *out = NULL;
    if (as_terms && layout->ranges && layout->ranges->placement.repeat)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "no layout holds the terms of the ranges that overlap on mesh axis %d; "
                         "make the copies a Replicate axis, or use TSR_GRADIENT_COPIES",
                         layout->ranges->axis);
    tsr_placement placements[TSR_MAX_AXES];
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *held = &layout->placements[axis];
        placements[axis] = tsri_placement_shards(held)               ? *held
                           : held->kind == TSR_REPLICATE && as_terms ? tsr_partial(TSR_SUM)
                                                                     : tsr_replicate();
    }
    tsr_layout_opts opts = {
        .struct_size = sizeof opts, .order = layout->order, .split = layout->split};
    tsr_layout *copies;
    TSRI_TRY(tsr_layout_create(layout->mesh, layout->ndim, layout->shape, layout->mesh->axis_count,
                               placements, &opts, &copies));
    if (!as_terms) {
        *out = copies;
        return TSR_OK;
    }
    tsr_status status = tsri_layout_repeats_as_terms(copies, out);
    tsr_layout_destroy(copies);
    return status;
}
