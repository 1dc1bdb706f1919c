/* Turns regions of a tensor into the boxes of a part: one for each region. */
#include "reshard/lowering.h"

/* What the sender's and the receiver's local tensors hold of one dimension. A side that is NULL is
 * treated as packed. */
typedef struct sides {
    const tsri_spans *held[2];
} sides;

static int64_t local_distance(const tsri_spans *held, int64_t from, int64_t to)
{
    return tsri_spans_below(held, to) - tsri_spans_below(held, from);
}

/* Appends an entry, or lengthens the last if both are plain and they touch on every side. */
static void add_entry(tsri_map_entry *entries, size_t *count, const tsri_map_entry *entry)
{
    tsri_map_entry *last = *count ? &entries[*count - 1] : NULL;
    bool joins = last && !last->inner.count && !entry->inner.count;
    for (int side = 0; joins && side < 2; side++)
        joins = last->start[side] + last->length == entry->start[side];
    if (joins)
        last->length += entry->length;
    else
        entries[(*count)++] = *entry;
}

/* Wherever `indices` has a cycle, both sides must repeat with it. */
static tsri_index_map map_indices(tsri_lowering *l, const tsri_spans *indices, const sides *s)
{
    tsri_map_entry *entries = tsri_builder_alloc(&l->builder, indices->count * sizeof *entries);
    tsri_index_map map = {.entries = entries};
    for (size_t i = 0; entries && i < indices->count; i++) {
        tsri_span span = tsri_spans_item(indices, i);
        int64_t period = span.cycle ? span.cycle->held.length : 0;
        tsri_map_entry entry = {.length = span.length,
                                .start = {span.position, span.position, span.position},
                                .step = {period, period, period}};
        for (int side = 0; side < 2; side++) {
            if (s->held[side])
                entry.start[side] = local_distance(s->held[side], indices->hull.begin, span.begin);
            if (s->held[side] && span.cycle)
                entry.step[side] =
                    local_distance(s->held[side], span.begin, span.begin + span.cycle->period);
        }
        if (entry.step[TSRI_SENDER] != period || entry.step[TSRI_RECEIVER] != period) {
            tsri_spans positions = tsri_spans_of(span.position, span.position + period);
            tsri_spans once = tsri_spans_select(indices, &positions, &l->scratch);
            entry.inner = map_indices(l, &once, s);
        }
        add_entry(entries, &map.count, &entry);
    }
    return map;
}

static tsri_index_map map_dim(tsri_lowering *l, tsri_spans indices, sides s)
{
    tsri_arena_mark mark = l->scratch.top;
    /* This leaves the indices as they are, in a form whose cycles suit each side. */
    for (int side = 0; side < 2; side++)
        if (s.held[side])
            indices = tsri_spans_intersect(&indices, s.held[side], &l->scratch);
    tsri_index_map map = map_indices(l, &indices, &s);
    bool is_plain = map.count == 1 && !map.entries->inner.count;
    int64_t intervals = is_plain ? 1 : tsri_spans_interval_count(&indices, &l->scratch);
    map.mean_interval = indices.length / TSRI_MAX(intervals, 1);
    tsri_arena_rewind(&l->scratch, mark);
    return map;
}

static inline void write_start(int64_t *start, const tsri_region *region, int ndim,
                               const tsri_region *cell)
{
    for (int d = 0; d < ndim; d++) {
        int64_t begin = region->dim[d].hull.begin;
        start[d] = !cell               ? 0
                   : cell->dim[d].list ? tsri_spans_below(&cell->dim[d], begin)
                                       : begin - cell->dim[d].hull.begin;
    }
}

static bool is_scattered(const tsri_regions *regions, int ndim, const tsri_region *cell)
{
    for (; cell && regions; regions = regions->next) {
        for (int d = 0; d < ndim; d++) {
            const tsri_spans *indices = &regions->region.dim[d];
            if (local_distance(&cell->dim[d], indices->hull.begin, indices->hull.end) !=
                indices->length)
                return true;
        }
    }
    return false;
}

/* Out of line, so that plain parts do not pay for its registers and stack. */
__attribute__((noinline)) static void write_maps(tsri_lowering *l, tsri_part *part,
                                                 const tsri_regions *regions,
                                                 const tsri_region *from, const tsri_region *to)
{
    tsri_index_map *map = (tsri_index_map *)tsri_box_maps(part, 0);
    for (; regions; regions = regions->next)
        for (int d = 0; d < part->ndim; d++)
            *map++ = map_dim(l, regions->region.dim[d],
                             (sides){{from ? &from->dim[d] : NULL, to ? &to->dim[d] : NULL}});
}

tsri_part *tsri_part_of_regions(tsri_lowering *l, const tsri_part *model,
                                const tsri_regions *regions, const tsri_region *from,
                                const tsri_region *to)
{
    int ndim = model->ndim;
    uint32_t box_count = 0;
    int64_t count = 0;
    bool has_lists = false;
    for (const tsri_regions *r = regions; r; r = r->next, box_count++) {
        int64_t volume = 1;
        for (int d = 0; d < ndim; d++) {
            volume *= r->region.dim[d].length;
            has_lists |= r->region.dim[d].list != NULL;
        }
        count += volume;
    }
    tsri_part sized = *model;
    sized.box_count = box_count;
    sized.count = count;
    if (has_lists) {
        sized.scattered[TSRI_SENDER] = is_scattered(regions, ndim, from);
        sized.scattered[TSRI_RECEIVER] = is_scattered(regions, ndim, to);
    }
    int64_t *box;
    tsri_part *part = tsri_builder_new_part(&l->builder, &sized, &box);
    for (const tsri_regions *r = regions; part && r; r = r->next, box += 3 * (size_t)ndim) {
        for (int d = 0; d < ndim; d++)
            box[d] = r->region.dim[d].length;
        write_start(box + ndim, &r->region, ndim, from);
        write_start(box + 2 * (size_t)ndim, &r->region, ndim, to);
    }
    if (has_lists && part && tsri_part_is_scattered(part))
        write_maps(l, part, regions, from, to);
    return part;
}
