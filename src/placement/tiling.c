#include "placement/tiling.h"

#include <string.h>

#include "placement/placement.h"

tsri_cut tsri_layout_cut(const tsr_layout *layout, int axis)
{
    const tsr_placement *rule =
        layout->flat_cuts ? &layout->flat_cuts[axis] : &layout->placements[axis];
    if (layout->ranges && layout->ranges->axis == axis)
        rule = &layout->ranges->placement;
    bool is_plain = !tsri_placement_is_fused_or_ragged(rule);
    return (tsri_cut){
        .fused = is_plain ? NULL : rule,
        .parts = layout->mesh->shape[axis],
        .split = (uint8_t)(is_plain && layout->flat_cuts ? TSR_SPLIT_CHUNK : layout->split)};
}

static void add_axis(tsri_tiling *tiling, const tsr_layout *layout, int axis, int dim)
{
    if (layout->mesh->shape[axis] > 1)
        tiling->axes[tiling->axis_count++] = (tsri_axis){.cut = tsri_layout_cut(layout, axis),
                                                         .stride = layout->mesh->stride[axis],
                                                         .dim = (int8_t)dim,
                                                         .origin = (int8_t)axis};
}

void tsri_tiling_of_layout(const tsr_layout *layout, tsri_tiling *out)
{
    const tsr_mesh *mesh = layout->mesh;
    *out = (tsri_tiling){.mesh = mesh, .ndim = layout->ndim};
    memcpy(out->shape, layout->shape, sizeof layout->shape);
    out->shape[tsri_kept_dim(out)] = out->shape[tsri_term_dim(out)] = 1;
    if (layout->ranges && mesh->shape[layout->ranges->axis] > 1) {
        out->ranges = layout->ranges;
        add_axis(out, layout, layout->ranges->axis, 0);
    }
    for (int i = 0; i < mesh->axis_count; i++) {
        const tsr_placement *placement = &layout->placements[layout->order[i]];
        if (tsri_placement_cuts(placement, placement->dim))
            add_axis(out, layout, layout->order[i], placement->dim);
    }
    for (int axis = 0; axis < mesh->axis_count; axis++)
        if (layout->placements[axis].kind == TSR_REPLICATE)
            add_axis(out, layout, axis, TSRI_REPLICATED);
    /* The lowest axis is reduced first, so it is the innermost. */
    for (int axis = mesh->axis_count - 1; axis >= 0; axis--) {
        if (layout->placements[axis].kind == TSR_PARTIAL) {
            add_axis(out, layout, axis, tsri_term_dim(out));
            out->shape[tsri_term_dim(out)] *= mesh->shape[axis];
        }
    }
}

/* The axes that cut one dimension each, or none. */
static const tsri_axis *after_ranges(const tsri_tiling *tiling)
{
    return tiling->axes + (tiling->ranges != NULL);
}

/* What those axes divide of a dimension. */
static tsri_spans undivided(const tsri_tiling *tiling, int position, int dim)
{
    if (!tiling->ranges || dim >= tiling->ndim)
        return tsri_spans_of(0, tiling->shape[dim]);
    int coordinate = position / tiling->axes[0].stride % tiling->axes[0].cut.parts;
    return tsri_ranges_held(tiling->ranges, coordinate)[dim];
}

/* Takes out of a cell what `axis` repeats. */
static void keep_first_copies(const tsri_tiling *tiling, const tsri_axis *axis, int position,
                              tsri_arena *arena, tsri_region *cell)
{
    if (axis < after_ranges(tiling)) {
        const tsri_spans *first =
            tsri_ranges_first(tiling->ranges, tsri_axis_coordinate(axis, position));
        for (int d = 0; d < tiling->ndim; d++)
            cell->dim[d] = tsri_spans_intersect(&cell->dim[d], &first[d], arena);
        return;
    }
    tsri_spans held = undivided(tiling, position, axis->dim);
    for (const tsri_axis *a = after_ranges(tiling); a <= axis; a++)
        if (a->dim == axis->dim)
            held = tsri_cut_general(&a->cut, &held, tsri_axis_coordinate(a, position), a == axis,
                                    arena);
    cell->dim[axis->dim] = tsri_spans_intersect(&cell->dim[axis->dim], &held, arena);
}

void tsri_tiling_cell(const tsri_tiling *tiling, int position, tsri_arena *arena, tsri_region *out)
{
    const tsri_axis *end = tiling->axes + tiling->axis_count;
    bool fused = tiling->ranges != NULL;
    out->ndim = tiling->ndim + 2;
    for (int d = 0; d < out->ndim; d++)
        tsri_spans_set(&out->dim[d], 0, tiling->shape[d]);
    for (int d = 0; fused && d < tiling->ndim; d++)
        out->dim[d] = undivided(tiling, position, d);
    for (const tsri_axis *a = after_ranges(tiling); a < end; a++) {
        if (a->dim != TSRI_REPLICATED)
            tsri_cut_apply(&a->cut, tsri_axis_coordinate(a, position), arena, &out->dim[a->dim]);
        fused |= a->cut.fused != NULL;
    }
    for (const tsri_axis *a = tiling->axes; fused && a < end; a++)
        if (a->cut.fused && a->cut.fused->repeat && a->cut.first_only)
            keep_first_copies(tiling, a, position, arena, out);
}

/* Extends a list of positions along the axes that cut `dim`, or along the others. */
static size_t spread(const tsri_tiling *tiling, int dim, bool cutting, int *positions, size_t count)
{
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++) {
        if (tsri_axis_cuts(tiling, a, dim) != cutting)
            continue;
        size_t before = count;
        for (int part = 1; part != a->cut.parts; part++)
            for (size_t i = 0; i < before; i++)
                positions[count++] = positions[i] + part * a->stride;
    }
    return count;
}

const tsri_spans *const *tsri_tiling_dim_spans(const tsri_tiling *tiling, int dim,
                                               tsri_arena *arena)
{
    size_t size = (size_t)tiling->mesh->size;
    const tsri_spans **sides = tsri_arena_alloc(arena, size * sizeof(tsri_spans *));
    int *positions = tsri_arena_alloc(arena, size * sizeof *positions);
    if (!sides || !positions)
        return NULL;
    positions[0] = 0;
    size_t count = spread(tiling, dim, true, positions, 1);
    spread(tiling, dim, false, positions, count);
    tsri_spans *distinct = tsri_arena_alloc(arena, count * sizeof *distinct);
    for (size_t i = 0; distinct && i < count; i++) {
        tsri_region cell;
        tsri_tiling_cell(tiling, positions[i], arena, &cell);
        distinct[i] = cell.dim[dim];
        for (size_t same = i; same < size; same += count)
            sides[positions[same]] = &distinct[i];
    }
    return distinct ? sides : NULL;
}

int tsri_tiling_cell_id(const tsri_tiling *tiling, int position)
{
    int id = position;
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++)
        if (a->dim == TSRI_REPLICATED)
            id -= tsri_axis_coordinate(a, position) * a->stride;
    return id;
}

typedef struct search {
    const tsri_tiling *tiling;
    const tsri_region *query;
    tsri_arena *arena;
    tsri_spans held[TSRI_REGION_DIMS]; /* What is left after the cuts made so far. */
    int *ids;
    int count;
    int capacity;
} search;

static void add_id(search *s, int id)
{
    if (s->count == s->capacity) {
        int *larger = tsri_arena_alloc(s->arena, (size_t)(2 * s->count + 8) * sizeof *larger);
        if (!larger)
            return;
        if (s->count)
            memcpy(larger, s->ids, (size_t)s->count * sizeof *larger);
        s->ids = larger;
        s->capacity = 2 * s->count + 8;
    }
    s->ids[s->count++] = id;
}

static void descend(search *s, int next_axis, int id)
{
    const tsri_tiling *tiling = s->tiling;
    while (next_axis < tiling->axis_count && tiling->axes[next_axis].dim == TSRI_REPLICATED)
        next_axis++;
    if (next_axis == tiling->axis_count) {
        add_id(s, id);
        return;
    }
    const tsri_axis *axis = &tiling->axes[next_axis];
    const tsri_spans *wanted = &s->query->dim[axis->dim];
    tsri_spans parent = s->held[axis->dim];
    tsri_interval positions = {tsri_spans_below(&parent, wanted->hull.begin),
                               tsri_spans_below(&parent, wanted->hull.end)};
    tsri_interval parts = tsri_cut_parts_within(&axis->cut, parent.length, positions);
    for (int part = (int)parts.begin; part < parts.end; part++) {
        s->held[axis->dim] = parent;
        tsri_cut_apply(&axis->cut, part, s->arena, &s->held[axis->dim]);
        if (tsri_spans_overlap(&s->held[axis->dim], wanted))
            descend(s, next_axis + 1, id + part * axis->stride);
    }
    s->held[axis->dim] = parent;
}

static void descend_from_ranges(search *s)
{
    const tsri_tiling *tiling = s->tiling;
    for (int part = 0; part < tiling->axes[0].cut.parts; part++) {
        if (!tsri_ranges_meet(tiling->ranges, part, s->query->dim))
            continue;
        memcpy(s->held, tsri_ranges_held(tiling->ranges, part),
               (size_t)tiling->ndim * sizeof *s->held);
        descend(s, 1, part * tiling->axes[0].stride);
    }
}

const int *tsri_tiling_cells_within(const tsri_tiling *tiling, const tsri_region *region,
                                    tsri_arena *arena, int *count)
{
    search s = {.tiling = tiling, .query = region, .arena = arena};
    for (int d = 0; d < region->ndim; d++)
        s.held[d] = tsri_spans_of(0, tiling->shape[d]);
    if (tiling->ranges && tsri_region_volume(region))
        descend_from_ranges(&s);
    else if (tsri_region_volume(region))
        descend(&s, 0, 0);
    *count = s.count;
    return s.ids;
}

int tsri_tiling_replica_count(const tsri_tiling *tiling)
{
    int count = 1;
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++)
        if (a->dim == TSRI_REPLICATED)
            count *= a->cut.parts;
    return count;
}

int tsri_tiling_replica_index(const tsri_tiling *tiling, int position)
{
    int index = 0;
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++)
        if (a->dim == TSRI_REPLICATED)
            index = index * a->cut.parts + tsri_axis_coordinate(a, position);
    return index;
}

int tsri_tiling_replica_offset(const tsri_tiling *tiling, int index)
{
    int offset = 0;
    for (int i = tiling->axis_count - 1; i >= 0 && index; i--) {
        const tsri_axis *a = &tiling->axes[i];
        if (a->dim == TSRI_REPLICATED) {
            offset += index % a->cut.parts * a->stride;
            index /= a->cut.parts;
        }
    }
    return offset;
}

bool tsri_tiling_repeats(const tsri_tiling *tiling)
{
    for (int i = 0; i < tiling->axis_count; i++)
        if (tsri_cut_repeats(&tiling->axes[i].cut))
            return true;
    return false;
}

bool tsri_tiling_cycles(const tsri_tiling *tiling)
{
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++)
        if (a->cut.fused && tsri_cut_cycles(&a->cut, tiling->shape[a->dim]))
            return true;
    return false;
}

unsigned tsri_tiling_overlapping_dims(const tsri_tiling *tiling)
{
    if (tiling->ranges && tiling->ranges->overlaps_partly && tsri_cut_repeats(&tiling->axes[0].cut))
        return (1U << tiling->ndim) - 1;
    unsigned dims = 0;
    for (const tsri_axis *a = after_ranges(tiling); a < tiling->axes + tiling->axis_count; a++)
        if (tsri_cut_overlaps_partly(&a->cut))
            dims |= 1U << a->dim;
    return dims;
}

int64_t tsri_tiling_length(const tsri_tiling *tiling, int position, int dim)
{
    int64_t length = undivided(tiling, position, dim).length;
    for (const tsri_axis *a = after_ranges(tiling); a < tiling->axes + tiling->axis_count; a++)
        if (a->dim == dim)
            length = tsri_cut_length(&a->cut, length, tsri_axis_coordinate(a, position));
    return length;
}

const tsri_axis *tsri_tiling_axis(const tsri_tiling *tiling, int stride)
{
    for (int i = 0; i < tiling->axis_count; i++)
        if (tiling->axes[i].stride == stride)
            return &tiling->axes[i];
    return NULL;
}

tsri_axis *tsri_tiling_assign(tsri_tiling *tiling, int stride, int dim)
{
    tsri_axis *slot = (tsri_axis *)tsri_tiling_axis(tiling, stride);
    tsri_axis *last = &tiling->axes[tiling->axis_count - 1];
    tsri_axis axis = *slot;
    memmove(slot, slot + 1, (size_t)(last - slot) * sizeof *slot);
    axis.cut = (tsri_cut){.parts = axis.cut.parts, .split = TSR_SPLIT_BALANCED};
    axis.dim = (int8_t)dim;
    *last = axis;
    return last;
}

/* Whether `axis` and the cuts before it split its dimension into equal parts. */
static bool cuts_evenly(const tsri_tiling *tiling, const tsri_axis *axis)
{
    int64_t length = tiling->shape[axis->dim];
    for (const tsri_axis *a = tiling->axes; a <= axis; a++) {
        if (!tsri_axis_cuts(tiling, a, axis->dim))
            continue;
        if (a->cut.fused || length % a->cut.parts != 0)
            return false;
        length /= a->cut.parts;
    }
    return true;
}

bool tsri_tiling_factor(tsri_tiling *tiling, int stride, int inner)
{
    tsri_axis *axis = (tsri_axis *)tsri_tiling_axis(tiling, stride);
    if (inner == 1 || inner == axis->cut.parts)
        return true;
    if (axis->cut.parts % inner != 0 ||
        (axis->dim != TSRI_REPLICATED && !cuts_evenly(tiling, axis)))
        return false;
    memmove(axis + 1, axis, (size_t)(tiling->axes + tiling->axis_count - axis) * sizeof *axis);
    tiling->axis_count++;
    axis[0].cut.parts /= inner;
    axis[0].stride *= inner;
    axis[1].cut.parts = inner;
    return true;
}

void tsri_tiling_drop_repeats(tsri_tiling *tiling)
{
    for (int i = 0; i < tiling->axis_count; i++)
        tiling->axes[i].cut.first_only = true;
}
