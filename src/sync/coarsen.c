#include "sync/coarsen.h"

#include <string.h>

#include "base/status.h"
#include "placement/placement.h"
#include "placement/tiling.h"

/* What the replicas of one position hold. */
typedef struct shard {
    int position;
    int64_t corner[TSR_MAX_DIMS];
} shard;

typedef struct coarsener {
    const tsr_layout *layout;
    const tsri_coarsening *how;
    tsri_tiling tiling;
    const tsri_spans *const *spans[TSR_MAX_DIMS];
    int64_t shape[TSR_MAX_DIMS];
    shard *shards;
    int shard_count;
    tsr_range *ranges; /* On the heap. */
    size_t range_count;
    size_t range_capacity;
    tsri_arena arena;
} coarsener;

tsri_coarsening tsri_no_coarsening(void)
{
    tsri_coarsening how = {0};
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        how.divisor[d] = how.factor[d] = 1;
    return how;
}

static int64_t map_edge(const tsri_coarsening *how, int dim, int64_t edge, bool is_end)
{
    int64_t divisor = how->divisor[dim];
    int64_t index = how->phase[dim] + edge;
    int64_t entry = how->outward && !is_end ? index / divisor : tsri_ceil_div(index, divisor);
    return (entry - (!how->outward && how->phase[dim])) * how->factor[dim];
}

static tsr_status add_range(coarsener *c, tsr_range range)
{
    tsr_range *last = c->range_count ? &c->ranges[c->range_count - 1] : NULL;
    if (last && last->coordinate == range.coordinate && last->dim == range.dim &&
        last->end >= range.begin) {
        last->end = range.end;
        return TSR_OK;
    }
    if (c->range_count == TSRI_MAX_RANGES)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "it would have over %d ranges", TSRI_MAX_RANGES);
    tsr_range *grown = tsri_grow(c->ranges, &c->range_capacity, c->range_count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    c->ranges = grown;
    grown[c->range_count++] = range;
    return TSR_OK;
}

/* A dimension that the shard has whole gets no range. An empty shard gets one empty range. */
static tsr_status add_shard(coarsener *c, int coordinate)
{
    const size_t first = c->range_count;
    bool is_empty = false;
    for (int d = 0; d < c->layout->ndim && !is_empty; d++) {
        const tsri_spans *held = c->spans[d][c->shards[coordinate].position];
        const size_t before = c->range_count;
        for (int64_t at = 0; at < held->length;) {
            tsri_interval interval = tsri_spans_interval_at(held, at);
            at += interval.end - interval.begin;
            tsr_range range = {coordinate, d, map_edge(c->how, d, interval.begin, false),
                               map_edge(c->how, d, interval.end, true)};
            if (range.begin < range.end)
                TSRI_TRY(add_range(c, range));
        }
        is_empty = c->range_count == before;
        if (!is_empty && c->ranges[before].end - c->ranges[before].begin == c->shape[d])
            c->range_count = before;
    }
    if (is_empty)
        c->range_count = first;
    if (c->range_count > first)
        return TSR_OK;
    return add_range(c, (tsr_range){coordinate, 0, 0, is_empty ? 0 : c->shape[0]});
}

/* The simplest placement that gives the ranges, since the planner knows the most about it. */
static tsr_placement placement_of(const coarsener *c, int64_t *sizes)
{
    bool all_whole = true;
    bool consecutive = c->range_count == (size_t)c->shard_count;
    tsr_range last = {.dim = -1};
    for (size_t i = 0; i < c->range_count; i++) {
        tsr_range range = c->ranges[i];
        all_whole &= range.end - range.begin == c->shape[range.dim];
        sizes[range.coordinate] = range.end - range.begin;
        if (range.begin == range.end)
            continue;
        consecutive &= range.begin == last.end && (last.dim < 0 || range.dim == last.dim);
        last = range;
    }
    if (all_whole || last.dim < 0)
        return tsr_replicate();
    if (!consecutive)
        return tsr_shard_ranges((int)c->range_count, c->ranges);
    return (tsr_placement){
        .kind = TSR_SHARD, .dim = (int)last.dim, .sizes = sizes, .size_count = c->shard_count};
}

static int compare_shards(const void *a, const void *b)
{
    const shard *x = a;
    const shard *y = b;
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        if (x->corner[d] != y->corner[d])
            return x->corner[d] < y->corner[d] ? -1 : 1;
    return x->position - y->position;
}

/* In row-major order, each of a grid's overlapping shards adds a box to the ones before it, which
 * explicit ranges require. */
static tsr_status list_shards(coarsener *c)
{
    const tsr_layout *layout = c->layout;
    tsri_tiling_of_layout(layout, &c->tiling);
    for (int d = 0; d < layout->ndim; d++)
        c->spans[d] = tsri_tiling_dim_spans(&c->tiling, d, &c->arena);
    c->shards = tsri_arena_alloc(&c->arena, (size_t)layout->mesh->size * sizeof *c->shards);
    if (c->arena.failed)
        return TSR_ERR_NOMEM;
    for (int position = 0; position < layout->mesh->size; position++) {
        if (tsri_tiling_cell_id(&c->tiling, position) != position)
            continue;
        shard *next = &c->shards[c->shard_count++];
        *next = (shard){.position = position};
        for (int d = 0; d < layout->ndim; d++)
            next->corner[d] = c->spans[d][position]->hull.begin;
    }
    if (c->how->outward)
        qsort(c->shards, (size_t)c->shard_count, sizeof *c->shards, compare_shards);
    return TSR_OK;
}

/* The result's mesh has an axis of replicas and an axis of shards. */
static tsr_status list_ranges(coarsener *c, tsr_layout **out)
{
    const tsr_mesh *given = c->layout->mesh;
    TSRI_TRY(list_shards(c));
    for (int i = 0; i < c->shard_count; i++)
        TSRI_TRY(add_shard(c, i));
    int *ranks = tsri_arena_alloc(&c->arena, (size_t)given->size * sizeof *ranks);
    int64_t *sizes = tsri_arena_alloc(&c->arena, (size_t)c->shard_count * sizeof *sizes);
    if (!ranks || !sizes)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < given->size; i++)
        ranks[i] =
            tsri_mesh_rank(given, c->shards[i % c->shard_count].position +
                                      tsri_tiling_replica_offset(&c->tiling, i / c->shard_count));
    tsr_mesh *mesh;
    TSRI_TRY(tsr_mesh_create(2, (int[]){given->size / c->shard_count, c->shard_count}, ranks, NULL,
                             &mesh));
    const tsr_placement placements[] = {tsr_replicate(), placement_of(c, sizes)};
    tsr_status status =
        tsr_layout_create(mesh, c->layout->ndim, c->shape, 2, placements, NULL, out);
    /* Rounded outward, the shards of no grid may overlap in a way that is no layout. */
    if (status == TSR_ERR_INVALID && c->how->outward)
        status = tsr_layout_create(mesh, c->layout->ndim, c->shape, 0, NULL, NULL, out);
    tsr_mesh_destroy(mesh);
    return status;
}

static bool is_cut(const tsr_layout *layout, int dim)
{
    int axes[TSR_MAX_AXES];
    return layout->ranges || tsri_layout_axes_of(layout, dim, axes) > 0;
}

tsr_status tsri_coarsen(const tsr_layout *layout, const tsri_coarsening *how, tsr_layout **out)
{
    coarsener c = {.layout = layout, .how = how};
    bool keeps_placements = true;
    for (int d = 0; d < layout->ndim; d++) {
        c.shape[d] = map_edge(how, d, layout->shape[d], true);
        keeps_placements &= (how->divisor[d] == 1 && how->factor[d] == 1) || !is_cut(layout, d);
    }
    if (keeps_placements) {
        tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
        opts.order = layout->order;
        opts.split = layout->split;
        return tsr_layout_create(layout->mesh, layout->ndim, c.shape, layout->mesh->axis_count,
                                 layout->placements, &opts, out);
    }
    tsr_status status = list_ranges(&c, out);
    free(c.ranges);
    (void)tsri_arena_finish(&c.arena);
    return status;
}

tsr_status tsri_find_miscut(const tsr_layout *layout, int dim, int64_t divisor, tsri_miscut *out)
{
    *out = (tsri_miscut){.rank = -1, .end = INT64_MAX};
    if (divisor == 1 || !is_cut(layout, dim))
        return TSR_OK;
    tsri_arena arena = {0};
    tsri_tiling tiling;
    tsri_tiling_of_layout(layout, &tiling);
    const tsri_spans *const *spans = tsri_tiling_dim_spans(&tiling, dim, &arena);
    for (int position = 0; spans && position < layout->mesh->size; position++) {
        for (int64_t at = 0; at < spans[position]->length;) {
            tsri_interval held = tsri_spans_interval_at(spans[position], at);
            at += held.end - held.begin;
            if (held.end >= out->end)
                break;
            if (held.begin % divisor || (held.end % divisor && held.end < layout->shape[dim]))
                *out = (tsri_miscut){tsri_mesh_rank(layout->mesh, position), held.begin, held.end};
        }
    }
    return tsri_arena_finish(&arena);
}
