/* Sets of indices: interval lists, and their products. */
#ifndef TSRI_PLACEMENT_REGION_H
#define TSRI_PLACEMENT_REGION_H

#include "base/arena.h"

/* A tensor's dimensions and two more for the terms of a Partial (see tiling.h). */
#define TSRI_REGION_DIMS (TSR_MAX_DIMS + 2)

/* Half-open. */
typedef struct tsri_interval {
    int64_t begin;
    int64_t end;
} tsri_interval;

/* Ascending intervals that are not empty and do not touch. One interval needs no storage; longer
 * lists live in an arena, and come out empty if the arena fails. */
typedef struct tsri_spans {
    tsri_interval hull; /* From the first index to the last. */
    int64_t length;     /* Indices in all. */
    const tsri_interval *list;
    size_t count;
} tsri_spans;

typedef struct tsri_region {
    int ndim;
    tsri_spans dim[TSRI_REGION_DIMS];
} tsri_region;

/* Hot loops set spans in place: copying one that was just built stalls the processor. */
static inline void tsri_spans_set(tsri_spans *spans, int64_t begin, int64_t end)
{
    bool any = begin < end;
    spans->hull.begin = any ? begin : 0;
    spans->hull.end = any ? end : 0;
    spans->length = any ? end - begin : 0;
    spans->list = NULL;
    spans->count = any;
}

static inline tsri_spans tsri_spans_of(int64_t begin, int64_t end)
{
    tsri_spans spans;
    tsri_spans_set(&spans, begin, end);
    return spans;
}

static inline const tsri_interval *tsri_spans_items(const tsri_spans *spans)
{
    return spans->count > 1 ? spans->list : &spans->hull;
}

/* How many indices lie below `index`: the local index, if `index` is one of them. */
int64_t tsri_spans_below(const tsri_spans *spans, int64_t index);

/* The indices at the given local positions, which ascend and may be empty or touch. */
tsri_spans tsri_spans_select(const tsri_spans *spans, size_t count, const tsri_interval *positions,
                             tsri_arena *arena);

/* The local index in `whole` at which each interval of `part`, a subset, begins. */
int64_t *tsri_spans_locate(const tsri_spans *part, const tsri_spans *whole, tsri_arena *arena);

/* The number of indices in both. */
int64_t tsri_spans_overlap(const tsri_spans *a, const tsri_spans *b);

tsri_spans tsri_spans_intersect(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena);

/* Volumes and overlaps count points, and saturate. */
uint64_t tsri_region_volume(const tsri_region *region);
uint64_t tsri_region_overlap(const tsri_region *a, const tsri_region *b);

/* Returns false, with `out` unfinished, if the intersection is empty. `out` may be `a`. */
bool tsri_region_intersect(const tsri_region *a, const tsri_region *b, tsri_arena *arena,
                           tsri_region *out);

/* A list of disjoint regions, in an arena. NULL is the empty set. */
typedef struct tsri_regions {
    struct tsri_regions *next;
    tsri_region region;
} tsri_regions;

/* A list of one region; NULL if it is empty. */
tsri_regions *tsri_regions_of(const tsri_region *region, tsri_arena *arena);

/* A new list of the parts of `regions` that lie in `within`. */
tsri_regions *tsri_regions_within(const tsri_regions *regions, const tsri_region *within,
                                  tsri_arena *arena);

/* Saturates. */
uint64_t tsri_regions_volume(const tsri_regions *regions);

/* Removes `hole` from the list, which is consumed. */
tsri_regions *tsri_regions_subtract(tsri_regions *regions, const tsri_region *hole,
                                    tsri_arena *arena);

/* Steps `choice`, one interval per dimension, to the next box of the region's first `ndim`
 * dimensions in row-major order. Start from zeros; returns false after the last box. */
bool tsri_region_next_box(const tsri_region *region, int ndim, size_t *choice);

#endif
