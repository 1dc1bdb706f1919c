#include "placement/geometry.h"

#include "base/status.h"
#include "placement/tiling.h"

/* Whether a cut of `dim`, from `next` in splitting order on, suits only some lengths. */
static bool is_constrained(const tsr_layout *layout, int dim, int next)
{
    for (; next < layout->mesh->axis_count; next++) {
        const tsr_placement *shard = &layout->placements[layout->order[next]];
        if (shard->dim == dim && (shard->sizes || shard->sections || shard->repeat))
            return true;
    }
    return false;
}

static tsri_cut cut_of(const tsr_layout *layout, int axis)
{
    return (tsri_cut){.fused = &layout->placements[axis],
                      .parts = layout->mesh->shape[axis],
                      .split = (uint8_t)layout->split};
}

/* Checks the cuts of one dimension from `next` in splitting order on, for every length that
 * reaches them. A tiling will not do here: it leaves out axes of size 1. */
static tsr_status check_cuts(const tsr_layout *layout, int dim, int next, int64_t length)
{
    for (; next < layout->mesh->axis_count; next++) {
        int axis = layout->order[next];
        const tsr_placement *shard = &layout->placements[axis];
        if (shard->kind != TSR_SHARD || shard->dim != dim)
            continue;
        tsri_cut cut = cut_of(layout, axis);
        if (tsri_cut_check(&cut, length) != TSR_OK)
            return tsri_fail(TSR_ERR_INVALID, "mesh axis %d cannot shard dimension %d: %s", axis,
                             dim, tsr_last_error());
        if (!is_constrained(layout, dim, next + 1))
            break;
        int64_t checked = -1;
        for (int part = 0; part < cut.parts; part++) {
            int64_t part_length = tsri_cut_length(&cut, length, part);
            if (part_length != checked)
                TSRI_TRY(check_cuts(layout, dim, next + 1, part_length));
            checked = part_length;
        }
        break;
    }
    return TSR_OK;
}

static uint64_t count_intervals(const tsr_layout *layout, int dim)
{
    uint64_t intervals = 1;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *shard = &layout->placements[axis];
        if (shard->kind != TSR_SHARD || shard->dim != dim)
            continue;
        tsri_cut cut = cut_of(layout, axis);
        int64_t sections = tsri_cut_section_count(&cut, layout->shape[dim]);
        intervals = tsri_saturating_add(intervals, (uint64_t)TSRI_MAX(sections, 1) - 1);
    }
    return intervals;
}

tsr_status tsri_geometry_finish(tsr_layout *layout)
{
    int most = TSRI_MIN(TSRI_MAX_BOXES, TSRI_MAX_MESH_BOXES / layout->mesh->size);
    uint64_t boxes = 1;
    for (int dim = 0; dim < layout->ndim; dim++) {
        uint64_t intervals = count_intervals(layout, dim);
        boxes = tsri_saturating_mul(boxes, intervals);
        if (boxes > (uint64_t)most)
            return tsri_fail(TSR_ERR_INVALID,
                             "the sections of dimension %d give a rank more than %d boxes, the "
                             "limit for a mesh of %d",
                             dim, most, layout->mesh->size);
        layout->most_intervals[dim] = (int)intervals;
        if (is_constrained(layout, dim, 0))
            TSRI_TRY(check_cuts(layout, dim, 0, layout->shape[dim]));
    }
    return TSR_OK;
}

/* Widens `range` to the parts that `count` axes make of `length` indices. */
static void measure_parts(const tsr_layout *layout, const int *axes, int count, int64_t length,
                          tsri_lengths *range)
{
    if (count == 0) {
        range->shortest = TSRI_MIN(range->shortest, length);
        range->longest = TSRI_MAX(range->longest, length);
        return;
    }
    tsri_cut cut = cut_of(layout, *axes);
    int64_t measured = -1;
    for (int part = 0; part < cut.parts; part++) {
        int64_t part_length = tsri_cut_length(&cut, length, part);
        if (part_length != measured)
            measure_parts(layout, axes + 1, count - 1, part_length, range);
        measured = part_length;
    }
}

tsri_lengths tsri_layout_lengths(const tsr_layout *layout, int dim)
{
    int axes[TSR_MAX_AXES];
    tsri_lengths range = {layout->shape[dim], 0};
    measure_parts(layout, axes, tsri_layout_axes_of(layout, dim, axes), layout->shape[dim], &range);
    return range;
}

static tsr_status find_position(const tsr_layout *layout, int rank, int *position)
{
    *position = tsr_mesh_position(layout->mesh, rank);
    if (*position < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not in the layout's mesh", rank);
    return TSR_OK;
}

static void local_shape(const tsr_layout *layout, int position, int64_t *shape)
{
    tsri_tiling tiling;
    tsri_tiling_of_layout(layout, &tiling);
    for (int d = 0; d < layout->ndim; d++)
        shape[d] = layout->shape[d];
    for (const tsri_axis *a = tiling.axes; a < tiling.axes + tiling.axis_count; a++)
        if (a->dim != TSRI_REPLICATED && a->dim < layout->ndim)
            shape[a->dim] =
                tsri_cut_length(&a->cut, shape[a->dim], tsri_axis_coordinate(a, position));
}

int64_t tsr_layout_local_count(const tsr_layout *layout, int rank)
{
    int position = layout ? tsr_mesh_position(layout->mesh, rank) : -1;
    if (position < 0)
        return 0;
    int64_t shape[TSR_MAX_DIMS];
    int64_t count = 1;
    local_shape(layout, position, shape);
    for (int d = 0; d < layout->ndim; d++)
        count *= shape[d];
    return count;
}

tsr_status tsr_layout_local_shape(const tsr_layout *layout, int rank, int64_t *shape)
{
    int position;
    TSRI_REQUIRE(layout);
    TSRI_TRY(find_position(layout, rank, &position));
    if (layout->ndim == 0)
        return TSR_OK;
    TSRI_REQUIRE(shape);
    local_shape(layout, position, shape);
    return TSR_OK;
}

static size_t list_boxes(const tsri_region *cell, int ndim, size_t capacity, tsr_box *boxes)
{
    size_t choice[TSR_MAX_DIMS] = {0};
    size_t count = 0;
    do {
        if (count < capacity) {
            boxes[count] = (tsr_box){0};
            for (int d = 0; d < ndim; d++) {
                tsri_interval interval = tsri_spans_items(&cell->dim[d])[choice[d]];
                boxes[count].offset[d] = interval.begin;
                boxes[count].shape[d] = interval.end - interval.begin;
            }
        }
        count++;
    } while (tsri_region_next_box(cell, ndim, choice));
    return count;
}

tsr_status tsr_layout_boxes(const tsr_layout *layout, int rank, size_t capacity, tsr_box *boxes,
                            size_t *count)
{
    int position;
    TSRI_REQUIRE(layout);
    TSRI_REQUIRE(count);
    if (capacity)
        TSRI_REQUIRE(boxes);
    TSRI_TRY(find_position(layout, rank, &position));

    tsri_arena arena = {0};
    tsri_tiling tiling;
    tsri_region cell;
    tsri_tiling_of_layout(layout, &tiling);
    tsri_tiling_cell(&tiling, position, &arena, &cell);
    if (!arena.failed)
        *count = tsri_region_volume(&cell) ? list_boxes(&cell, layout->ndim, capacity, boxes) : 0;
    return tsri_arena_finish(&arena);
}
