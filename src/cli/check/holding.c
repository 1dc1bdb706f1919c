#include "check/holding.h"

#include <stdlib.h>

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t divide_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* a * b, or `limit` if that is less. */
static int64_t product_within(int64_t a, int64_t b, int64_t limit)
{
    return b != 0 && a > limit / b ? limit : a * b;
}

/* How many of `length` items come before part number `part`. */
static int64_t items_before(int64_t length, int64_t parts, int64_t part, tsr_split rule)
{
    if (rule == TSR_SPLIT_BALANCED)
        return length / parts * part + smaller(part, length % parts);
    return product_within(part, divide_up(length, parts), length);
}

/* What `part` takes of a section. */
static holding_span take_blocks(const tsr_placement *shard, int64_t section, int64_t length,
                                int parts, int part, tsr_split rule)
{
    const int64_t block = shard->kind == TSR_SHARD_BLOCKS ? shard->sizes[section] : shard->block;
    const int64_t blocks = divide_up(length, block);
    int64_t first = items_before(blocks, parts, part, rule);
    int64_t end = items_before(blocks, parts, part + 1, rule);
    if (shard->repeat && blocks > 0 && blocks < parts) {
        first = part / (parts / blocks);
        end = first + 1;
    }
    const int64_t from = product_within(first, block, length);
    return (holding_span){.from = from, .length = product_within(end, block, length) - from};
}

static int64_t section_count(const tsr_placement *shard, int64_t length)
{
    if (shard->sections)
        return shard->section_count;
    return shard->split_factor > 1 && length > 0 ? smaller(shard->split_factor, length) : 1;
}

/* Begins a split of a dimension, which keeps nothing yet. NULL if there is no memory. */
static struct holding_split *begin_split(holding *held, int dim, int64_t most_spans)
{
    struct holding_split *split = &held->splits[held->split_count++];
    split->dim = dim;
    split->spans = calloc((size_t)most_spans + 1, sizeof *split->spans);
    held->shape[dim] = 0;
    if (!split->spans)
        tsr_fail(TSR_ERR_NOMEM, "no memory to check %lld intervals", (long long)most_spans);
    return split->spans ? split : NULL;
}

/* Has the latest split keep an interval of the indices that it was given. */
static void keep(holding *held, int64_t from, int64_t end)
{
    struct holding_split *split = &held->splits[held->split_count - 1];
    if (end > from)
        split->spans[split->span_count++] =
            (holding_span){from, held->shape[split->dim], end - from};
    held->shape[split->dim] += end - from;
}

static void keep_part(holding *held, int64_t length, int64_t parts, int64_t part, tsr_split rule)
{
    keep(held, items_before(length, parts, part, rule),
         items_before(length, parts, part + 1, rule));
}

static void keep_sections(holding *held, const tsr_placement *shard, int64_t length, int parts,
                          int part, tsr_split rule)
{
    const int64_t sections = section_count(shard, length);
    const int64_t planned = shard->sections ? sections : shard->split_factor;
    int64_t start = 0;
    for (int64_t section = 0; section < sections; section++) {
        const int64_t end = shard->sections
                                ? start + shard->sections[section]
                                : items_before(length, planned, section + 1, TSR_SPLIT_CHUNK);
        holding_span span = take_blocks(shard, section, end - start, parts, part, rule);
        if (shard->kind == TSR_SHARD && shard->sizes) {
            span = (holding_span){.length = shard->sizes[part]};
            for (int earlier = 0; earlier < part; earlier++)
                span.from += shard->sizes[earlier];
        }
        keep(held, start + span.from, start + span.from + span.length);
        start = end;
    }
}

static void keep_every_nth_block(holding *held, int64_t length, int64_t block, int parts, int part)
{
    struct holding_split *split = &held->splits[held->split_count - 1];
    const int64_t blocks = divide_up(length, block);
    if (part >= blocks)
        return;
    const int64_t later_rounds = (blocks - 1 - part) / parts;
    const int64_t last_start = (part + later_rounds * parts) * block;
    keep(held, part * block, product_within(part + 1, block, length));
    split->period = later_rounds ? parts * block : 0;
    held->shape[split->dim] = later_rounds * block + smaller(block, length - last_start);
}

static tsr_status split_indices(holding *held, const tsr_placement *shard, int parts, int part,
                                tsr_split rule)
{
    const int64_t length = held->shape[shard->dim];
    if (!begin_split(held, shard->dim, section_count(shard, length) + 1))
        return TSR_ERR_NOMEM;
    if (shard->kind == TSR_SHARD_CYCLIC) {
        keep_every_nth_block(held, length, shard->block, parts, part);
    } else if (shard->kind == TSR_SHARD_ZIGZAG) {
        keep_part(held, length, 2 * (int64_t)parts, part, rule);
        keep_part(held, length, 2 * (int64_t)parts, 2 * (int64_t)parts - 1 - part, rule);
    } else {
        keep_sections(held, shard, length, parts, part, rule);
    }
    return TSR_OK;
}

static tsr_status take_ranges(holding *held, const tsr_placement *placement, int coordinate)
{
    const tsr_range *range = (const tsr_range *)placement->sizes;
    const tsr_range *end = (const tsr_range *)(placement->sizes + placement->size_count);
    for (int64_t dim = -1; range < end; range++) {
        if (range->coordinate != coordinate)
            continue;
        if (range->dim != dim && !begin_split(held, (int)range->dim, end - range))
            return TSR_ERR_NOMEM;
        dim = range->dim;
        keep(held, range->begin, range->end);
    }
    return TSR_OK;
}

/* The axes of a dimension act as one. */
static tsr_status split_flat(holding *held, const tsr_layout *layout, int dim)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    int parts = 1;
    int part = 0;
    for (int turn = 0; turn < tsr_mesh_axis_count(mesh); turn++) {
        const int axis = tsr_layout_order(layout)[turn];
        if (tsr_placement_equal(tsr_layout_placements(layout)[axis], tsr_shard(dim))) {
            parts *= tsr_mesh_axis_size(mesh, axis);
            part = part * tsr_mesh_axis_size(mesh, axis) + held->coordinate[axis];
        }
    }
    if (!begin_split(held, dim, 1))
        return TSR_ERR_NOMEM;
    keep_part(held, held->global_shape[dim], parts, part, TSR_SPLIT_CHUNK);
    return TSR_OK;
}

static tsr_status split_all(holding *held, const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const tsr_placement *placements = tsr_layout_placements(layout);
    tsr_status status = TSR_OK;
    if (tsr_layout_split(layout) == TSR_SPLIT_FLAT) {
        for (int dim = 0; status == TSR_OK && dim < held->ndim; dim++)
            status = split_flat(held, layout, dim);
        return status;
    }
    for (int axis = 0; axis < tsr_mesh_axis_count(mesh); axis++)
        if (placements[axis].kind == TSR_SHARD_RANGES)
            status = take_ranges(held, &placements[axis], held->coordinate[axis]);
    for (int turn = 0; status == TSR_OK && turn < tsr_mesh_axis_count(mesh); turn++) {
        const int axis = tsr_layout_order(layout)[turn];
        if (tsr_placement_is_shard(placements[axis]) && placements[axis].kind != TSR_SHARD_RANGES)
            status = split_indices(held, &placements[axis], tsr_mesh_axis_size(mesh, axis),
                                   held->coordinate[axis], tsr_layout_split(layout));
    }
    return status;
}

tsr_status holding_open(const tsr_layout *layout, int position, holding *out)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const int axis_count = tsr_mesh_axis_count(mesh);
    *out = (holding){.ndim = tsr_layout_ndim(layout), .global_shape = tsr_layout_shape(layout)};
    for (int axis = axis_count - 1; axis >= 0; axis--) {
        out->coordinate[axis] = position % tsr_mesh_axis_size(mesh, axis);
        position /= tsr_mesh_axis_size(mesh, axis);
    }
    for (int dim = 0; dim < out->ndim; dim++)
        out->shape[dim] = out->global_shape[dim];
    const tsr_status status = split_all(out, layout);

    uint64_t count = 1; /* The other extents of an empty tensor may overflow. */
    for (int dim = 0; dim < out->ndim; dim++)
        count *= (uint64_t)out->shape[dim];
    out->count = (int64_t)count;
    return status;
}

void holding_close(holding *held)
{
    for (int i = 0; i < held->split_count; i++)
        free(held->splits[i].spans);
    held->split_count = 0;
}

static const holding_span *span_holding(const struct holding_split *split, int64_t index)
{
    int64_t low = 0;
    for (int64_t high = split->span_count - 1; low < high;) {
        const int64_t middle = high - (high - low) / 2;
        if (split->spans[middle].to <= index)
            low = middle;
        else
            high = middle - 1;
    }
    return &split->spans[low];
}

/* Gives the global index of a local one in `dim`, and returns how many follow on from it. */
static int64_t holding_index(const holding *held, int dim, int64_t local, int64_t *global)
{
    int64_t run = held->shape[dim] - local;
    for (int i = held->split_count - 1; i >= 0; i--) {
        if (held->splits[i].dim != dim)
            continue;
        const struct holding_split *split = &held->splits[i];
        const int64_t round = split->period ? local / split->spans->length : 0;
        local -= round * split->spans->length;
        const holding_span *span = span_holding(split, local);
        run = smaller(run, span->to + span->length - local);
        local += round * split->period + span->from - span->to;
    }
    *global = local;
    return run;
}

int64_t holding_run(const holding *held, int64_t local, int64_t *global)
{
    int64_t run = 1;
    int64_t stride = 1;
    *global = 0;
    for (int dim = held->ndim - 1; dim >= 0; dim--) {
        int64_t index;
        const int64_t along = holding_index(held, dim, local % held->shape[dim], &index);
        if (dim == held->ndim - 1)
            run = along;
        *global += index * stride;
        stride *= held->global_shape[dim];
        local /= held->shape[dim];
    }
    return run;
}
