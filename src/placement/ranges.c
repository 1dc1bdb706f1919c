#include "placement/ranges.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "placement/region.h"

enum {
    MOST_COMPARISONS = 1 << 30, /* Ranges times coordinates: each pair of those is compared. */
    MOST_FRAGMENTS = 64         /* Of a coordinate, while earlier ones are taken out of it. */
};

static tsr_status check_range(tsr_range range, tsr_range before)
{
    bool same = range.coordinate == before.coordinate;
    if (range.coordinate < 0 || (!same && range.coordinate != before.coordinate + 1))
        return tsri_fail(TSR_ERR_INVALID,
                         "it is for coordinate %" PRId64 ", but %" PRId64 " comes next; every "
                         "coordinate needs a range, which may be empty",
                         range.coordinate, before.coordinate + 1);
    if (range.dim < 0 || range.dim >= TSR_MAX_DIMS)
        return tsri_fail(TSR_ERR_INVALID, "%" PRId64 " is not a dimension", range.dim);
    if (range.begin < 0 || range.end < range.begin)
        return tsri_fail(TSR_ERR_INVALID, "%" PRId64 ":%" PRId64 " is negative or runs backward",
                         range.begin, range.end);
    if (same && (range.dim < before.dim || (range.dim == before.dim && range.begin < before.end)))
        return tsri_fail(TSR_ERR_INVALID,
                         "%" PRId64 ":%" PRId64 " of dimension %" PRId64 " follows %" PRId64
                         ":%" PRId64 " of dimension %" PRId64 " at coordinate %" PRId64
                         "; ranges must ascend",
                         range.begin, range.end, range.dim, before.begin, before.end, before.dim,
                         range.coordinate);
    return TSR_OK;
}

tsr_status tsri_ranges_check(const tsr_placement *placement)
{
    int count = tsri_range_count(placement);
    if (count < 1 || count > TSRI_MAX_RANGES || placement->size_count % TSRI_RANGE_FIELDS != 0)
        return tsri_fail(TSR_ERR_INVALID, "a placement takes 1 to %d ranges", TSRI_MAX_RANGES);
    if (!placement->sizes)
        return tsri_fail(TSR_ERR_INVALID, "the ranges are NULL but their count is %d", count);
    tsr_range before = {.coordinate = -1};
    for (int i = 0; i < count; i++) {
        if (check_range(tsri_range_at(placement, i), before) != TSR_OK)
            return tsri_fail(TSR_ERR_INVALID, "range %d: %s", i, tsr_last_error());
        before = tsri_range_at(placement, i);
    }
    return TSR_OK;
}

static tsr_status check_fit(const tsr_placement *placement, int parts, int ndim,
                            const int64_t *shape)
{
    int count = tsri_range_count(placement);
    int64_t named = tsri_range_at(placement, count - 1).coordinate + 1;
    if (named != parts)
        return tsri_fail(TSR_ERR_INVALID,
                         "the ranges are for %" PRId64 " coordinates, and the axis has %d", named,
                         parts);
    if (count > MOST_COMPARISONS / parts)
        return tsri_fail(TSR_ERR_INVALID, "%d ranges; the limit for an axis of size %d is %d",
                         count, parts, MOST_COMPARISONS / parts);
    for (int i = 0; i < count; i++) {
        tsr_range range = tsri_range_at(placement, i);
        if (range.dim >= ndim || range.end > shape[range.dim])
            return tsri_fail(TSR_ERR_INVALID,
                             "coordinate %" PRId64 " has %" PRId64 ":%" PRId64
                             " in dimension %" PRId64 ", which is outside the tensor",
                             range.coordinate, range.begin, range.end, range.dim);
    }
    return TSR_OK;
}

static void read_sets(tsri_range_table *table, int parts, const int64_t *shape,
                      tsri_interval *intervals)
{
    int count = tsri_range_count(&table->placement);
    int next = 0;
    for (int i = 0; i < parts * table->ndim; i++) {
        int dim = i % table->ndim;
        size_t found = 0;
        for (; next < count; next++) {
            tsr_range range = tsri_range_at(&table->placement, next);
            if (range.coordinate != i / table->ndim || range.dim != dim)
                break;
            intervals[found++] = (tsri_interval){range.begin, range.end};
        }
        table->held[i] = found ? tsri_spans_of_intervals(found, intervals, &table->arena)
                               : tsri_spans_of(0, shape[dim]);
    }
}

static tsri_region region_of(const tsri_range_table *table, int coordinate)
{
    tsri_region region = {.ndim = table->ndim};
    memcpy(region.dim, tsri_ranges_held(table, coordinate),
           (size_t)table->ndim * sizeof *region.dim);
    return region;
}

/* Narrows a region to the least one that includes `parts` of it. */
static void enclose(const tsri_regions *parts, tsri_arena *arena, tsri_region *region)
{
    for (int d = 0; d < region->ndim; d++) {
        tsri_spans unused = region->dim[d];
        for (const tsri_regions *part = parts; part; part = part->next)
            unused = tsri_spans_subtract(&unused, &part->region.dim[d], arena);
        region->dim[d] = tsri_spans_subtract(&region->dim[d], &unused, arena);
    }
}

static bool is_fragmented(const tsri_regions *regions)
{
    int count = 0;
    for (; regions; regions = regions->next)
        count++;
    return count > MOST_FRAGMENTS;
}

/* Leaves in `own` what no earlier coordinate holds. Returns false if that is not one region. */
static bool find_first_held(tsri_range_table *table, int coordinate, tsri_region *own)
{
    tsri_arena *arena = &table->arena;
    uint64_t volume = tsri_region_volume(own);
    tsri_regions *left = tsri_regions_of(own, arena);
    for (int earlier = 0; left && earlier < coordinate && !is_fragmented(left); earlier++) {
        if (!tsri_ranges_meet(table, earlier, own->dim))
            continue;
        tsri_region other = region_of(table, earlier);
        table->placement.repeat = 1;
        table->overlaps_partly |=
            tsri_region_overlap(own, &other) != TSRI_MAX(volume, tsri_region_volume(&other));
        left = tsri_regions_subtract(left, &other, arena);
    }
    if (tsri_regions_volume(left) < volume)
        enclose(left, arena, own);
    return !is_fragmented(left) && tsri_regions_volume(left) == tsri_region_volume(own);
}

static tsr_status share_out(tsri_range_table *table, int parts, const int64_t *shape)
{
    uint64_t lacking = 1;
    for (int d = 0; d < table->ndim; d++)
        lacking *= (uint64_t)shape[d];
    for (int coordinate = 0; coordinate < parts; coordinate++) {
        tsri_region own = region_of(table, coordinate);
        bool is_region = find_first_held(table, coordinate, &own);
        if (table->arena.failed)
            return TSR_ERR_NOMEM;
        if (!is_region)
            return tsri_fail(TSR_ERR_INVALID,
                             "coordinate %d overlaps earlier ones, and what it adds to them is not "
                             "a product of ranges; put a shard before those that it contains",
                             coordinate);
        memcpy((tsri_spans *)tsri_ranges_first(table, coordinate), own.dim,
               (size_t)table->ndim * sizeof *own.dim);
        lacking -= tsri_region_volume(&own);
    }
    if (lacking)
        return tsri_fail(TSR_ERR_INVALID,
                         "the ranges leave out %" PRIu64 " of the tensor's elements", lacking);
    return TSR_OK;
}

tsr_status tsri_range_table_create(const tsr_placement *placement, int axis, int parts, int ndim,
                                   const int64_t *shape, tsri_range_table **out)
{
    *out = NULL;
    TSRI_TRY(check_fit(placement, parts, ndim, shape));
    tsri_range_table *table = *out = tsri_calloc(1, sizeof *table);
    if (!table)
        return TSR_ERR_NOMEM;
    *table = (tsri_range_table){.placement = *placement, .axis = axis, .ndim = ndim};
    size_t sets = (size_t)parts * (size_t)ndim;
    table->held = tsri_arena_alloc(&table->arena, 2 * sets * sizeof *table->held);
    if (!table->held)
        return TSR_ERR_NOMEM;
    table->first = table->held + sets;
    tsri_interval *intervals = tsri_calloc((size_t)tsri_range_count(placement), sizeof *intervals);
    if (!intervals)
        return TSR_ERR_NOMEM;
    read_sets(table, parts, shape, intervals);
    free(intervals);
    return share_out(table, parts, shape);
}

void tsri_range_table_destroy(tsri_range_table *table)
{
    if (table)
        (void)tsri_arena_finish(&table->arena);
    free(table);
}
