#include "placement/region.h"

#include "base/integer.h"

typedef struct builder {
    tsri_interval *list;
    size_t count;
    int64_t length;
} builder;

static void append(builder *b, int64_t begin, int64_t end)
{
    if (begin >= end || !b->list)
        return;
    b->length += end - begin;
    if (b->count && b->list[b->count - 1].end == begin)
        b->list[b->count - 1].end = end;
    else
        b->list[b->count++] = (tsri_interval){begin, end};
}

static builder start(size_t most, tsri_arena *arena)
{
    return (builder){.list = tsri_arena_alloc(arena, most * sizeof(tsri_interval))};
}

static tsri_spans finish(const builder *b)
{
    if (!b->count)
        return (tsri_spans){0};
    return (tsri_spans){
        {b->list[0].begin, b->list[b->count - 1].end}, b->length, b->list, b->count};
}

int64_t tsri_spans_below(const tsri_spans *spans, int64_t index)
{
    const tsri_interval *items = tsri_spans_items(spans);
    int64_t below = 0;
    for (size_t i = 0; i < spans->count && items[i].begin < index; i++)
        below += TSRI_MIN(items[i].end, index) - items[i].begin;
    return below;
}

tsri_spans tsri_spans_select(const tsri_spans *spans, size_t count, const tsri_interval *positions,
                             tsri_arena *arena)
{
    const tsri_interval *items = tsri_spans_items(spans);
    builder out = start(spans->count + count, arena);
    int64_t base = 0; /* The local position of items[i].begin. */
    for (size_t i = 0, p = 0; i < spans->count && p < count;) {
        int64_t limit = base + (items[i].end - items[i].begin);
        int64_t begin = TSRI_MAX(positions[p].begin, base);
        int64_t end = TSRI_MIN(positions[p].end, limit);
        if (begin < end)
            append(&out, items[i].begin + (begin - base), items[i].begin + (end - base));
        if (positions[p].end <= limit) {
            p++;
        } else {
            base = limit;
            i++;
        }
    }
    return finish(&out);
}

int64_t *tsri_spans_locate(const tsri_spans *part, const tsri_spans *whole, tsri_arena *arena)
{
    const tsri_interval *inner = tsri_spans_items(part);
    const tsri_interval *outer = tsri_spans_items(whole);
    int64_t *starts = tsri_arena_alloc(arena, part->count * sizeof *starts);
    int64_t base = 0;
    for (size_t i = 0, w = 0; starts && i < part->count; i++) {
        for (; w + 1 < whole->count && outer[w].end <= inner[i].begin; w++)
            base += outer[w].end - outer[w].begin;
        starts[i] = base + (inner[i].begin - outer[w].begin);
    }
    return starts;
}

/* Returns the length of the intersection, and appends it to `out` if that is not NULL. */
static int64_t merge_common(const tsri_spans *a, const tsri_spans *b, builder *out)
{
    const tsri_interval *x = tsri_spans_items(a);
    const tsri_interval *y = tsri_spans_items(b);
    int64_t length = 0;
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        int64_t begin = TSRI_MAX(x[i].begin, y[j].begin);
        int64_t end = TSRI_MIN(x[i].end, y[j].end);
        length += TSRI_MAX(end - begin, 0);
        if (out)
            append(out, begin, end);
        if (x[i].end <= y[j].end)
            i++;
        else
            j++;
    }
    return length;
}

static inline int64_t overlap(const tsri_spans *a, const tsri_spans *b)
{
    int64_t hulls = TSRI_MIN(a->hull.end, b->hull.end) - TSRI_MAX(a->hull.begin, b->hull.begin);
    if (hulls <= 0)
        return 0;
    return a->count == 1 && b->count == 1 ? hulls : merge_common(a, b, NULL);
}

int64_t tsri_spans_overlap(const tsri_spans *a, const tsri_spans *b)
{
    return overlap(a, b);
}

tsri_spans tsri_spans_intersect(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena)
{
    builder out = start(a->count + b->count, arena);
    merge_common(a, b, &out);
    return finish(&out);
}

static tsri_spans subtract(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena)
{
    const tsri_interval *x = tsri_spans_items(a);
    const tsri_interval *y = tsri_spans_items(b);
    builder out = start(a->count + b->count, arena);
    for (size_t i = 0, j = 0; i < a->count; i++) {
        int64_t from = x[i].begin;
        for (; j < b->count && y[j].begin < x[i].end; j++) {
            append(&out, from, y[j].begin);
            from = TSRI_MAX(from, y[j].end);
            if (y[j].end > x[i].end)
                break; /* It may reach into the next interval too. */
        }
        append(&out, from, x[i].end);
    }
    return finish(&out);
}

uint64_t tsri_region_volume(const tsri_region *region)
{
    uint64_t volume = 1;
    for (int d = 0; d < region->ndim; d++)
        volume = tsri_saturating_mul(volume, (uint64_t)region->dim[d].length);
    return volume;
}

uint64_t tsri_region_overlap(const tsri_region *a, const tsri_region *b)
{
    uint64_t volume = 1;
    for (int d = 0; d < a->ndim && volume; d++)
        volume = tsri_saturating_mul(volume, (uint64_t)overlap(&a->dim[d], &b->dim[d]));
    return volume;
}

bool tsri_region_intersect(const tsri_region *a, const tsri_region *b, tsri_arena *arena,
                           tsri_region *out)
{
    out->ndim = a->ndim;
    for (int d = 0; d < a->ndim; d++) {
        const tsri_spans *x = &a->dim[d];
        const tsri_spans *y = &b->dim[d];
        if (x->count <= 1 && y->count <= 1)
            tsri_spans_set(&out->dim[d], TSRI_MAX(x->hull.begin, y->hull.begin),
                           TSRI_MIN(x->hull.end, y->hull.end));
        else
            out->dim[d] = tsri_spans_intersect(x, y, arena);
        if (!out->dim[d].count)
            return false;
    }
    return true;
}

tsri_regions *tsri_regions_of(const tsri_region *region, tsri_arena *arena)
{
    tsri_regions *list = tsri_region_volume(region) ? tsri_arena_alloc(arena, sizeof *list) : NULL;
    if (list) {
        list->next = NULL;
        list->region.ndim = region->ndim;
        for (int d = 0; d < region->ndim; d++)
            list->region.dim[d] = region->dim[d];
    }
    return list;
}

tsri_regions *tsri_regions_within(const tsri_regions *regions, const tsri_region *within,
                                  tsri_arena *arena)
{
    tsri_regions *list = NULL;
    for (tsri_regions **tail = &list; regions; regions = regions->next) {
        tsri_arena_mark mark = arena->top;
        tsri_regions *part = tsri_arena_alloc(arena, sizeof *part);
        if (part && tsri_region_intersect(&regions->region, within, arena, &part->region)) {
            part->next = NULL;
            *tail = part;
            tail = &part->next;
        } else {
            tsri_arena_rewind(arena, mark);
        }
    }
    return list;
}

uint64_t tsri_regions_volume(const tsri_regions *regions)
{
    uint64_t volume = 0;
    for (; regions; regions = regions->next)
        volume = tsri_saturating_add(volume, tsri_region_volume(&regions->region));
    return volume;
}

tsri_regions *tsri_regions_subtract(tsri_regions *regions, const tsri_region *hole,
                                    tsri_arena *arena)
{
    for (tsri_regions **link = &regions; *link;) {
        tsri_regions *node = *link;
        if (!tsri_region_overlap(&node->region, hole)) {
            link = &node->next;
            continue;
        }
        /* Peel off what lies outside the hole, one dimension at a time. */
        for (int d = 0; d < hole->ndim; d++) {
            tsri_spans whole = node->region.dim[d];
            if (overlap(&whole, &hole->dim[d]) == whole.length)
                continue;
            node->region.dim[d] = subtract(&whole, &hole->dim[d], arena);
            tsri_regions *outside = tsri_regions_of(&node->region, arena);
            if (outside) {
                *link = outside;
                link = &outside->next;
            }
            node->region.dim[d] = tsri_spans_intersect(&whole, &hole->dim[d], arena);
        }
        *link = node->next;
    }
    return regions;
}

bool tsri_region_next_box(const tsri_region *region, int ndim, size_t *choice)
{
    for (int d = ndim - 1; d >= 0; d--) {
        if (++choice[d] < region->dim[d].count)
            return true;
        choice[d] = 0;
    }
    return false;
}
