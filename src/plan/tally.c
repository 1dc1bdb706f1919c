#include "plan/tally.h"

#include "base/status.h"

enum {
    SHORT_RUN = 4 /* Marking a run touches this many counters. */
};

typedef struct edge_list {
    int64_t *edges;
    size_t count;
    size_t capacity;
} edge_list;

/* Appends where each interval of each cell begins, in one dimension. */
static tsr_status collect_edges(const tsri_tiling *tiling, int dim, int next_axis, int position,
                                tsri_arena *arena, edge_list *list)
{
    while (next_axis < tiling->axis_count && tiling->axes[next_axis].dim != dim)
        next_axis++;
    if (next_axis < tiling->axis_count) {
        const tsri_axis *axis = &tiling->axes[next_axis];
        for (int part = 0; part < axis->cut.parts; part++)
            TSRI_TRY(collect_edges(tiling, dim, next_axis + 1, position + part * axis->stride,
                                   arena, list));
        return TSR_OK;
    }
    tsri_arena_mark mark = arena->top;
    tsri_region cell;
    tsri_tiling_cell(tiling, position, arena, &cell);
    const tsri_spans *held = &cell.dim[dim];
    int64_t *edges =
        tsri_grow(list->edges, &list->capacity, list->count + held->count + 1, sizeof *edges);
    if (!edges)
        return TSR_ERR_NOMEM;
    list->edges = edges;
    for (size_t i = 0; i < held->count; i++)
        edges[list->count++] = tsri_spans_item(held, i).begin;
    tsri_arena_rewind(arena, mark);
    return TSR_OK;
}

static int compare_edges(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

tsr_status tsri_tally_open(tsri_tally *tally, const tsri_tiling *tiling, tsri_arena *arena)
{
    *tally = (tsri_tally){.tiling = tiling, .ndim = tiling->ndim + 2};
    uint64_t size = 1;
    for (int d = tally->ndim - 1; d >= 0; d--) {
        edge_list list = {0};
        tsr_status status = collect_edges(tiling, d, 0, 0, arena, &list);
        tally->dims[d].edges = list.edges;
        if (status != TSR_OK || arena->failed || !list.edges)
            return TSR_ERR_NOMEM;
        qsort(list.edges, list.count, sizeof *list.edges, compare_edges);
        list.edges[list.count] = tiling->shape[d];
        size_t width = list.count > SHORT_RUN ? 2 * list.count : list.count;
        tally->dims[d] = (tsri_tally_dim){list.edges, list.count, width, size};
        size = tsri_saturating_mul(size, width);
    }
    tally->replica_stride = size;
    tally->size = tsri_saturating_mul(size, (uint64_t)tsri_tiling_replica_count(tiling));
    tally->counters = tsri_calloc(tally->size, sizeof *tally->counters);
    return tally->counters ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_tally_close(tsri_tally *tally)
{
    for (int d = 0; d < tally->ndim; d++)
        free(tally->dims[d].edges);
    free(tally->counters);
}

static size_t segment_of(const tsri_tally_dim *dim, int64_t index)
{
    /* Most cuts are nearly even, so the segment is usually where proportion puts it. */
    double share = (double)index / (double)dim->edges[dim->segments];
    size_t low = TSRI_MIN((size_t)(share * (double)dim->segments + 1e-6), dim->segments - 1);
    if (dim->edges[low] <= index && index < dim->edges[low + 1])
        return low;
    low = 0;
    for (size_t high = dim->segments; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (dim->edges[middle] <= index)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Weights wrap around, so that a negative one cancels exactly. */
static void add(tsri_tally *tally, const tsri_region *region, int d, size_t at, uint64_t weight)
{
    for (; d < tally->ndim && tally->dims[d].segments == 1; d++)
        weight *= (uint64_t)region->dim[d].length;
    if (d == tally->ndim) {
        tally->counters[at] += weight;
        return;
    }
    const tsri_tally_dim *dim = &tally->dims[d];
    for (size_t i = 0; i < region->dim[d].count; i++) {
        tsri_span interval = tsri_spans_item(&region->dim[d], i);
        size_t first = segment_of(dim, interval.begin);
        size_t last = segment_of(dim, interval.end - 1);
        bool marked = last - first >= SHORT_RUN;
        for (size_t k = first; k <= last; k += marked ? last - first : 1) {
            int64_t length =
                TSRI_MIN(interval.end, dim->edges[k + 1]) - TSRI_MAX(interval.begin, dim->edges[k]);
            add(tally, region, d + 1, at + k * dim->stride, weight * (uint64_t)length);
        }
        if (marked) {
            add(tally, region, d + 1, at + (dim->segments + first + 1) * dim->stride, weight);
            add(tally, region, d + 1, at + (dim->segments + last) * dim->stride, -weight);
        }
    }
}

void tsri_tally_add(tsri_tally *tally, int replica, const tsri_region *region)
{
    tally->added = tsri_saturating_add(tally->added, tsri_region_volume(region));
    add(tally, region, 0, (size_t)replica * tally->replica_stride, 1);
}

void tsri_tally_finish(tsri_tally *tally)
{
    for (const tsri_tally_dim *dim = tally->dims; dim < tally->dims + tally->ndim; dim++) {
        if (dim->width == dim->segments)
            continue;
        for (size_t outer = 0; outer < tally->size; outer += dim->width * dim->stride) {
            for (size_t inner = 0; inner < dim->stride; inner++) {
                uint64_t *line = tally->counters + outer + inner;
                uint64_t covering = 0;
                for (size_t k = 0; k < dim->segments; k++) {
                    covering += line[(dim->segments + k) * dim->stride];
                    line[k * dim->stride] +=
                        covering * (uint64_t)(dim->edges[k + 1] - dim->edges[k]);
                }
            }
        }
    }
}

static uint64_t sum(const tsri_tally *tally, const tsri_region *cell, int d, size_t at)
{
    if (d == tally->ndim)
        return tally->counters[at];
    const tsri_tally_dim *dim = &tally->dims[d];
    uint64_t total = 0;
    for (size_t i = 0; i < cell->dim[d].count; i++) {
        size_t segment = segment_of(dim, tsri_spans_item(&cell->dim[d], i).begin);
        total += sum(tally, cell, d + 1, at + segment * dim->stride);
    }
    return total;
}

uint64_t tsri_tally_read(const tsri_tally *tally, int position, tsri_arena *arena)
{
    if (tally->added == UINT64_MAX)
        return UINT64_MAX;
    tsri_arena_mark mark = arena->top;
    tsri_region cell;
    tsri_tiling_cell(tally->tiling, position, arena, &cell);
    size_t replica = (size_t)tsri_tiling_replica_index(tally->tiling, position);
    uint64_t total = sum(tally, &cell, 0, replica * tally->replica_stride);
    tsri_arena_rewind(arena, mark);
    return total;
}
