#include "placement/geometry.h"

#include <inttypes.h>

#include "base/status.h"
#include "placement/placement.h"
#include "placement/tiling.h"

/* Whether a cut of `dim`, from `next` in splitting order on, suits only some lengths. */
static bool is_constrained(const tsr_layout *layout, int dim, int next)
{
    for (; next < layout->mesh->axis_count; next++) {
        const tsr_placement *shard = &layout->placements[layout->order[next]];
        if (tsri_placement_cuts(shard, dim) && (shard->sizes || shard->sections || shard->repeat))
            return true;
    }
    return false;
}

/* The number of coordinates whose cuts may begin with lengths of their own. */
static int start_count(const tsr_layout *layout)
{
    return layout->ranges ? layout->mesh->shape[layout->ranges->axis] : 1;
}

static int64_t start_length(const tsr_layout *layout, int dim, int coordinate)
{
    return layout->ranges ? tsri_ranges_held(layout->ranges, coordinate)[dim].length
                          : layout->shape[dim];
}

/* Checks the cuts of one dimension from `next` in splitting order on, for every length that
 * reaches them. A tiling will not do here: it leaves out axes of size 1. */
static tsr_status check_cuts(const tsr_layout *layout, int dim, int next, int64_t length)
{
    for (; next < layout->mesh->axis_count; next++) {
        int axis = layout->order[next];
        if (!tsri_placement_cuts(&layout->placements[axis], dim))
            continue;
        tsri_cut cut = tsri_layout_cut(layout, axis);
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
        if (!tsri_placement_cuts(&layout->placements[axis], dim))
            continue;
        tsri_cut cut = tsri_layout_cut(layout, axis);
        int64_t sections = tsri_cut_section_count(&cut, layout->shape[dim]);
        intervals = tsri_saturating_add(intervals, (uint64_t)TSRI_MAX(sections, 1) - 1);
    }
    return intervals;
}

static int compare_periods(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Each cycle but the shortest is unrolled until it repeats together with the shorter ones, or a
 * block of the next longer one ends. */
static uint64_t count_unrolled(int count, int64_t *periods, int64_t length)
{
    qsort(periods, (size_t)count, sizeof *periods, compare_periods);
    uint64_t blocks = 1;
    uint64_t joint = 1;
    for (int i = 0; i < count; i++) {
        joint = tsri_lcm(joint, (uint64_t)periods[i]);
        uint64_t room = (uint64_t)(i + 1 < count ? periods[i + 1] : length);
        blocks = tsri_saturating_mul(
            blocks, (uint64_t)tsri_ceil_div((int64_t)TSRI_MIN(joint, room), periods[i]));
    }
    return blocks;
}

tsr_status tsri_check_periods(int count, const tsr_layout *const *layouts)
{
    for (int dim = 0; dim < layouts[0]->ndim; dim++) {
        int64_t length = layouts[0]->shape[dim];
        int64_t periods[2 * TSR_MAX_AXES];
        int found = 0;
        for (int i = 0; i < count; i++) {
            for (int axis = 0; axis < layouts[i]->mesh->axis_count; axis++) {
                tsri_cut cut = tsri_layout_cut(layouts[i], axis);
                if (cut.parts > 1 && tsri_cut_cycles(&cut, length) && cut.fused->dim == dim)
                    periods[found++] = cut.fused->block * cut.parts;
            }
        }
        uint64_t blocks = count_unrolled(found, periods, length);
        if (blocks > TSRI_MAX_PERIOD_BLOCKS)
            return tsri_fail(TSR_ERR_INVALID,
                             "the cyclic shards of dimension %d repeat together only after %" PRIu64
                             " blocks; the limit is %d",
                             dim, blocks, TSRI_MAX_PERIOD_BLOCKS);
    }
    return TSR_OK;
}

/* Each axis takes a fixed number of the dimension's final parts from what the one before left. */
static void flatten(tsr_layout *layout, int dim)
{
    int axes[TSR_MAX_AXES];
    int count = tsri_layout_axes_of(layout, dim, axes);
    int parts = 1;
    for (int i = 0; i < count; i++)
        parts *= layout->mesh->shape[axes[i]];
    int64_t length = layout->shape[dim];
    for (int i = 0, inner = parts; i < count && length % parts != 0; i++) {
        int size = layout->mesh->shape[axes[i]];
        inner /= size;
        if (size > 1 && size < parts)
            layout->flat_cuts[axes[i]] = tsri_placement_normalise(
                tsr_shard_cyclic(dim, tsri_ceil_div(length, parts) * inner));
    }
}

tsr_status tsri_geometry_finish(tsr_layout *layout)
{
    if (layout->split == TSR_SPLIT_FLAT) {
        layout->flat_cuts = tsri_calloc(TSR_MAX_AXES, sizeof *layout->flat_cuts);
        if (!layout->flat_cuts)
            return TSR_ERR_NOMEM;
        for (int dim = 0; dim < layout->ndim; dim++)
            flatten(layout, dim);
    }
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
        for (int i = 0; i < start_count(layout) && is_constrained(layout, dim, 0); i++)
            TSRI_TRY(check_cuts(layout, dim, 0, start_length(layout, dim, i)));
    }
    return layout->is_cyclic ? tsri_check_periods(1, (const tsr_layout *[]){layout}) : TSR_OK;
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
    tsri_cut cut = tsri_layout_cut(layout, *axes);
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
    int count = tsri_layout_axes_of(layout, dim, axes);
    for (int i = 0; i < start_count(layout); i++)
        measure_parts(layout, axes, count, start_length(layout, dim, i), &range);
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
        shape[d] = tsri_tiling_length(&tiling, position, d);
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

/* Returns false after the last box. `positions` are those at which the box begins. */
static bool next_box(const tsri_region *cell, const tsr_box *box, int64_t *positions)
{
    for (int d = cell->ndim - 1; d >= 0; d--) {
        positions[d] += box->shape[d];
        if (positions[d] < cell->dim[d].length)
            return true;
        positions[d] = 0;
    }
    return false;
}

static size_t list_boxes(const tsri_region *cell, size_t capacity, tsr_box *boxes,
                         tsri_arena *arena)
{
    int64_t positions[TSR_MAX_DIMS] = {0};
    for (size_t i = 0; i < capacity && (i == 0 || next_box(cell, &boxes[i - 1], positions)); i++) {
        boxes[i] = (tsr_box){0};
        for (int d = 0; d < cell->ndim; d++) {
            tsri_interval interval = tsri_spans_interval_at(&cell->dim[d], positions[d]);
            boxes[i].offset[d] = interval.begin;
            boxes[i].shape[d] = interval.end - interval.begin;
        }
    }
    size_t count = 1;
    for (int d = 0; d < cell->ndim; d++)
        count *= cell->dim[d].list ? (size_t)tsri_spans_interval_count(&cell->dim[d], arena) : 1;
    return count;
}

static void find_cell(const tsr_layout *layout, int position, tsri_arena *arena, tsri_region *cell)
{
    tsri_tiling tiling;
    tsri_tiling_of_layout(layout, &tiling);
    tsri_tiling_cell(&tiling, position, arena, cell);
    cell->ndim = layout->ndim;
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
    tsri_region cell;
    find_cell(layout, position, &arena, &cell);
    if (!arena.failed)
        *count = tsri_region_volume(&cell) ? list_boxes(&cell, capacity, boxes, &arena) : 0;
    return tsri_arena_finish(&arena);
}

tsr_status tsr_layout_ranges(const tsr_layout *layout, int rank, int dim, size_t capacity,
                             tsr_range *ranges, size_t *count)
{
    int position;
    TSRI_REQUIRE(layout);
    TSRI_REQUIRE(count);
    if (capacity)
        TSRI_REQUIRE(ranges);
    TSRI_TRY(find_position(layout, rank, &position));
    if (dim < -layout->ndim || dim >= layout->ndim)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a dimension of a tensor that has %d", dim,
                         layout->ndim);
    dim += dim < 0 ? layout->ndim : 0;

    tsri_arena arena = {0};
    tsri_region cell;
    find_cell(layout, position, &arena, &cell);
    const tsri_spans *held = &cell.dim[dim];
    int64_t listed = 0;
    for (size_t i = 0; i < capacity && listed < held->length; i++) {
        tsri_interval interval = tsri_spans_interval_at(held, listed);
        ranges[i] = (tsr_range){position, dim, interval.begin, interval.end};
        listed += interval.end - interval.begin;
    }
    *count = (size_t)tsri_spans_interval_count(held, &arena);
    return tsri_arena_finish(&arena);
}
