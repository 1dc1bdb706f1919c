#include "placement/region.h"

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
        volume = tsri_saturating_mul(volume, (uint64_t)tsri_spans_overlap(&a->dim[d], &b->dim[d]));
    return volume;
}

bool tsri_region_intersect(const tsri_region *a, const tsri_region *b, tsri_arena *arena,
                           tsri_region *out)
{
    out->ndim = a->ndim;
    for (int d = 0; d < a->ndim; d++) {
        const tsri_spans *x = &a->dim[d];
        const tsri_spans *y = &b->dim[d];
        if (!x->list && !y->list)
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
            if (!hole->dim[d].list && hole->dim[d].hull.begin <= node->region.dim[d].hull.begin &&
                hole->dim[d].hull.end >= node->region.dim[d].hull.end)
                continue;
            tsri_spans whole = node->region.dim[d];
            tsri_spans inside = tsri_spans_intersect(&whole, &hole->dim[d], arena);
            if (inside.length == whole.length)
                continue;
            node->region.dim[d] = tsri_spans_subtract(&whole, &hole->dim[d], arena);
            tsri_regions *outside = tsri_regions_of(&node->region, arena);
            if (outside) {
                *link = outside;
                link = &outside->next;
            }
            node->region.dim[d] = inside;
        }
        *link = node->next;
    }
    return regions;
}
