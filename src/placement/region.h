/* Regions: products of one set of indices for each dimension. */
#ifndef TSRI_PLACEMENT_REGION_H
#define TSRI_PLACEMENT_REGION_H

#include "placement/spans.h"

/* A tensor's dimensions and two more for the terms of a Partial (see tiling.h). */
#define TSRI_REGION_DIMS (TSR_MAX_DIMS + 2)

typedef struct tsri_region {
    int ndim;
    tsri_spans dim[TSRI_REGION_DIMS];
} tsri_region;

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

#endif
