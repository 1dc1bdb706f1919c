/* Explicit ranges: what each coordinate of one mesh axis holds, in every dimension at once. Unlike
 * the cells that cuts make, these need not form a grid. */
#ifndef TSRI_PLACEMENT_RANGES_H
#define TSRI_PLACEMENT_RANGES_H

#include <tessera/placement.h>

#include "placement/spans.h"

enum {
    TSRI_RANGE_FIELDS = sizeof(tsr_range) / sizeof(int64_t),
    TSRI_MAX_RANGES = 1 << 20
};

static inline int tsri_range_count(const tsr_placement *placement)
{
    return placement->size_count / TSRI_RANGE_FIELDS;
}

static inline tsr_range tsri_range_at(const tsr_placement *placement, int index)
{
    const int64_t *fields = placement->sizes + (size_t)index * TSRI_RANGE_FIELDS;
    return (tsr_range){fields[0], fields[1], fields[2], fields[3]};
}

/* Checks all that can be checked without a mesh or a shape. */
tsr_status tsri_ranges_check(const tsr_placement *placement);

typedef struct tsri_range_table {
    tsr_placement placement; /* With `repeat` set if any two coordinates overlap. */
    bool overlaps_partly;    /* Two coordinates share some of their elements but not all. */
    int axis;
    int ndim;
    tsri_spans *held;  /* By coordinate, then dimension. */
    tsri_spans *first; /* Likewise: the part that no earlier coordinate holds. */
    tsri_arena arena;
} tsri_range_table;

/* Refuses ranges that do not fit the axis or the shape, or do not cover the tensor. The table
 * borrows the placement's array. Destroy it even after a failure. */
tsr_status tsri_range_table_create(const tsr_placement *placement, int axis, int parts, int ndim,
                                   const int64_t *shape, tsri_range_table **out);
void tsri_range_table_destroy(tsri_range_table *table);

/* One set for each dimension. */
static inline const tsri_spans *tsri_ranges_held(const tsri_range_table *table, int coordinate)
{
    return table->held + (size_t)coordinate * (size_t)table->ndim;
}

static inline const tsri_spans *tsri_ranges_first(const tsri_range_table *table, int coordinate)
{
    return table->first + (size_t)coordinate * (size_t)table->ndim;
}

/* Whether a coordinate holds any element of a product of sets. */
static inline bool tsri_ranges_meet(const tsri_range_table *table, int coordinate,
                                    const tsri_spans *dims)
{
    const tsri_spans *held = tsri_ranges_held(table, coordinate);
    int d = 0;
    while (d < table->ndim && tsri_spans_overlap(&held[d], &dims[d]))
        d++;
    return d == table->ndim;
}

#endif
