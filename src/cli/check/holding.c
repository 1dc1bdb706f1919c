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
static holding_span take_blocks(const tsr_placement *shard, int64_t length, int parts, int part,
                                tsr_split rule)
{
    const int64_t block = shard->block > 0 ? shard->block : 1;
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

/* Splits the `*length` indices held so far, and leaves the number kept. */
static tsr_status split_indices(const tsr_placement *shard, int parts, int part, tsr_split rule,
                                int64_t *length, struct holding_split *split)
{
    const int64_t sections = section_count(shard, *length);
    split->spans = calloc((size_t)sections + 1, sizeof *split->spans);
    if (!split->spans)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to check %lld sections", (long long)sections);

    int64_t start = 0;
    int64_t kept = 0;
    for (int64_t section = 0; section < sections; section++) {
        const int64_t end = shard->sections
                                ? start + shard->sections[section]
                                : items_before(*length, sections, section + 1, TSR_SPLIT_CHUNK);
        holding_span span = take_blocks(shard, end - start, parts, part, rule);
        if (shard->sizes) {
            span = (holding_span){.length = shard->sizes[part]};
            for (int earlier = 0; earlier < part; earlier++)
                span.from += shard->sizes[earlier];
        }
        if (span.length > 0)
            split->spans[split->span_count++] =
                (holding_span){start + span.from, kept, span.length};
        kept += span.length;
        start = end;
    }
    *length = kept;
    return TSR_OK;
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

    for (int turn = 0; turn < axis_count; turn++) {
        const int axis = tsr_layout_order(layout)[turn];
        const tsr_placement *shard = &tsr_layout_placements(layout)[axis];
        if (shard->kind != TSR_SHARD)
            continue;
        struct holding_split *split = &out->splits[out->split_count++];
        split->dim = shard->dim < 0 ? shard->dim + out->ndim : shard->dim;
        const tsr_status status =
            split_indices(shard, tsr_mesh_axis_size(mesh, axis), out->coordinate[axis],
                          tsr_layout_split(layout), &out->shape[split->dim], split);
        if (status != TSR_OK)
            return status;
    }

    uint64_t count = 1; /* The other extents of an empty tensor may overflow. */
    for (int dim = 0; dim < out->ndim; dim++)
        count *= (uint64_t)out->shape[dim];
    out->count = (int64_t)count;
    return TSR_OK;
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

int64_t holding_index(const holding *held, int dim, int64_t local, int64_t *global)
{
    int64_t run = held->shape[dim] - local;
    for (int i = held->split_count - 1; i >= 0; i--) {
        if (held->splits[i].dim != dim)
            continue;
        const holding_span *span = span_holding(&held->splits[i], local);
        run = smaller(run, span->to + span->length - local);
        local += span->from - span->to;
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
