#include "plan/windows.h"

#include "base/status.h"
#include "plan/store.h"

/* A schedule lists its transfers again for every window, so this limits windows times ranks. */
enum {
    MOST_WINDOW_PEERS = 1 << 20
};

/* With more blocks in a dimension, a share of each would make a window as long as one of them. */
enum {
    MOST_SEPARATE_BLOCKS = 512
};

/* Bounds on the cells of one store, in each dimension. */
typedef struct store_bounds {
    size_t element_bytes; /* 0 if the route has no such store. */
    int64_t length[TSR_MAX_DIMS];
    int64_t segments[TSR_MAX_DIMS];
    int64_t covered[TSR_MAX_DIMS]; /* The length of those segments. */
} store_bounds;

/* What a route's windows are chosen from. */
typedef struct survey {
    const tsri_route *route;
    int ndim;
    store_bounds stores[TSRI_STORE_COUNT];
    const tsri_spans *const *sides[TSRI_STORE_COUNT][TSR_MAX_DIMS]; /* By position. */
    int64_t longest_segment[TSR_MAX_DIMS];
} survey;

static int store_ranks(const survey *s, tsri_store store)
{
    const tsri_tiling *tiling = tsri_store_tiling(s->route, store);
    return tiling ? tiling->mesh->size : 0;
}

/* NULL if the position before has the same, as replicas often do. */
static const tsri_spans *new_side(const survey *s, tsri_store store, int dim, int position)
{
    const tsri_spans *const *sides = s->sides[store][dim];
    return position && sides[position] == sides[position - 1] ? NULL : sides[position];
}

static int compare_edges(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Returns their number, and writes them unless `edges` is NULL. */
static size_t list_edges(const survey *s, int dim, int64_t *edges)
{
    size_t count = 0;
    for (tsri_store store = 0; store < TSRI_STORE_COUNT; store++) {
        for (int position = 0; position < store_ranks(s, store); position++) {
            const tsri_spans *side = new_side(s, store, dim, position);
            for (size_t i = 0; side && i < side->count; i++, count += 2) {
                if (edges) {
                    edges[count] = tsri_spans_item(side, i).begin;
                    edges[count + 1] = tsri_spans_item(side, i).end;
                }
            }
        }
    }
    return count;
}

static void find_segments(survey *s, int dim, tsri_arena *arena, tsri_dim_windows *out)
{
    size_t count = list_edges(s, dim, NULL);
    int64_t *edges = tsri_arena_alloc(arena, count * sizeof *edges);
    if (!edges)
        return;
    list_edges(s, dim, edges);
    qsort(edges, count, sizeof *edges, compare_edges);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        s->longest_segment[dim] = TSRI_MAX(s->longest_segment[dim], edges[i] - edges[last]);
        if (edges[i] != edges[last])
            edges[++last] = edges[i];
    }
    *out = (tsri_dim_windows){edges, last, 1};
}

/* The segment that has an index, or the number of segments if it is past them. */
static size_t segment_of(const tsri_dim_windows *dim, int64_t index)
{
    size_t low = 0;
    for (size_t high = dim->segment_count + 1; low + 1 < high;) {
        size_t middle = low + (high - low) / 2;
        *(dim->edges[middle] <= index ? &low : &high) = middle;
    }
    return low;
}

/* A span with a cycle counts as its whole interval, since a window may fall within one block. */
static void bound_side(const tsri_dim_windows *segments, const tsri_spans *side, int dim,
                       store_bounds *most)
{
    size_t count = 0;
    int64_t covered = 0;
    for (size_t i = 0; i < side->count; i++) {
        tsri_span span = tsri_spans_item(side, i);
        count += segment_of(segments, span.end - 1) - segment_of(segments, span.begin) + 1;
        covered += span.end - span.begin;
    }
    most->length[dim] = TSRI_MAX(most->length[dim], side->length);
    most->segments[dim] = TSRI_MAX(most->segments[dim], (int64_t)count);
    most->covered[dim] = TSRI_MAX(most->covered[dim], covered);
}

static void bound_stores(survey *s, int dim, const tsri_dim_windows *segments)
{
    for (tsri_store store = 0; store < TSRI_STORE_COUNT; store++) {
        store_bounds *most = &s->stores[store];
        for (int position = 0; position < store_ranks(s, store); position++) {
            const tsri_spans *side = new_side(s, store, dim, position);
            if (side)
                bound_side(segments, side, dim, most);
        }
    }
}

/* The same indices with a span for each block, if its blocks are long. */
static const tsri_spans *with_separate_blocks(const tsri_spans *side, int64_t extent,
                                              tsri_arena *arena)
{
    int64_t count = side->list ? tsri_spans_interval_count(side, arena) : 0;
    if (count <= (int64_t)side->count ||
        side->length / count < tsri_ceil_div(extent, MOST_SEPARATE_BLOCKS))
        return side;
    tsri_interval *blocks = tsri_arena_alloc(arena, (size_t)count * sizeof *blocks);
    tsri_spans *separate = tsri_arena_alloc(arena, sizeof *separate);
    if (arena->failed)
        return side;
    for (int64_t i = 0, position = 0; i < count; i++) {
        blocks[i] = tsri_spans_interval_at(side, position);
        position += blocks[i].end - blocks[i].begin;
    }
    *separate = tsri_spans_of_intervals((size_t)count, blocks, arena);
    return separate;
}

static const tsri_spans *const *list_sides(const tsri_tiling *tiling, int dim,
                                           bool separates_blocks, tsri_arena *arena)
{
    const tsri_spans *const *sides = tsri_tiling_dim_spans(tiling, dim, arena);
    if (!separates_blocks)
        return sides;
    const tsri_spans **separate =
        tsri_arena_alloc(arena, (size_t)tiling->mesh->size * sizeof *separate);
    for (int i = 0; i < tiling->mesh->size && !arena->failed; i++)
        separate[i] = i && sides[i] == sides[i - 1]
                          ? separate[i - 1]
                          : with_separate_blocks(sides[i], tiling->shape[dim], arena);
    return separate;
}

/* Gives `out` its segments and one window. Only they need outlive `scratch`. */
static bool survey_route(const tsri_route *route, bool separates_blocks, tsri_arena *arena,
                         tsri_arena *scratch, survey *s, tsri_in_place_route *out)
{
    *s = (survey){.route = route, .ndim = route->source.ndim};
    *out = (tsri_in_place_route){.window_count = 1};
    s->stores[TSRI_SOURCE].element_bytes = tsr_dtype_size(route->hops[0].from_dtype);
    for (const tsri_hop *hop = route->hops; hop < route->hops + route->hop_count; hop++)
        s->stores[hop->to_store].element_bytes = tsr_dtype_size(hop->to_dtype);
    for (int d = 0; d < s->ndim && !scratch->failed && !arena->failed; d++) {
        for (tsri_store store = 0; store < TSRI_STORE_COUNT; store++)
            if (store_ranks(s, store))
                s->sides[store][d] =
                    list_sides(tsri_store_tiling(route, store), d, separates_blocks, scratch);
        if (!scratch->failed)
            find_segments(s, d, arena, &out->dims[d]);
        if (out->dims[d].edges)
            bound_stores(s, d, &out->dims[d]);
    }
    return !scratch->failed && !arena->failed;
}

static uint64_t store_bytes(const survey *s, const tsri_in_place_route *r, tsri_store store)
{
    const store_bounds *most = &s->stores[store];
    uint64_t bytes = most->element_bytes;
    for (int d = 0; d < s->ndim; d++) {
        int64_t count = r->dims[d].count;
        uint64_t each = (uint64_t)tsri_ceil_div(s->longest_segment[d], count);
        uint64_t all = (uint64_t)(tsri_ceil_div(most->covered[d], count) + most->segments[d] - 1);
        uint64_t taken = TSRI_MIN(tsri_saturating_mul((uint64_t)most->segments[d], each), all);
        bytes = tsri_saturating_mul(bytes, TSRI_MIN(taken, (uint64_t)most->length[d]));
    }
    return tsri_round_up(TSRI_MIN(bytes, UINT64_MAX / 8), TSRI_STORE_ALIGNMENT);
}

static uint64_t window_bytes(const survey *s, const tsri_in_place_route *r)
{
    uint64_t bytes = 0;
    for (tsri_store store = TSRI_TARGET; store < TSRI_STORE_COUNT; store++)
        bytes += store_bytes(s, r, store);
    return bytes;
}

/* The fewest windows that fit, or a few more if they are then equal: pieces of one size are the
 * quickest to sort. */
static void cut_dim(const survey *s, uint64_t budget, int d, tsri_in_place_route *r)
{
    int64_t *count = &r->dims[d].count;
    int64_t fitting = TSRI_MIN(s->longest_segment[d], MOST_WINDOW_PEERS);
    for (int64_t too_few = 1; too_few + 1 < fitting;) {
        *count = too_few + (fitting - too_few) / 2;
        *(window_bytes(s, r) <= budget ? &fitting : &too_few) = *count;
    }
    *count = fitting;
    while (*count < 2 * fitting && s->longest_segment[d] % *count)
        ++*count;
    if (*count == 2 * fitting)
        *count = fitting;
}

/* Cuts the outermost dimensions, so that a window's stretches of memory are long, until it fits
 * `budget` or can be cut no more. Returns false if that gives a schedule too much to list. */
static bool cut_windows(const survey *s, uint64_t budget, int ranks, tsri_in_place_route *r)
{
    uint64_t windows = 1;
    uint64_t stretches = 1;
    for (int d = 0; d < s->ndim; d++)
        r->dims[d].count = 1;
    for (r->cut_dims = 0; r->cut_dims < s->ndim && window_bytes(s, r) > budget; r->cut_dims++) {
        int d = r->cut_dims;
        cut_dim(s, budget, d, r);
        windows = tsri_saturating_mul(windows, (uint64_t)r->dims[d].count);
        stretches =
            tsri_saturating_mul(stretches, (uint64_t)TSRI_MAX(s->stores[TSRI_SOURCE].segments[d],
                                                              s->stores[TSRI_TARGET].segments[d]));
    }
    r->cut_dims = windows > 1 ? r->cut_dims : 0;
    r->window_count = (int)TSRI_MIN(windows, MOST_WINDOW_PEERS);
    r->window_bytes = window_bytes(s, r);
    return windows == 1 || windows <= MOST_WINDOW_PEERS / TSRI_MAX(stretches, (uint64_t)ranks);
}

/* Which of a dimension's windows is in a window of the tensor. The outermost changes fastest, since
 * its shares are the least even.  */
static int64_t window_in_dim(const tsri_in_place_route *route, int window, int dim)
{
    int64_t index = route->descending ? route->window_count - 1 - window : window;
    for (int d = 0; d < dim; d++)
        index /= route->dims[d].count;
    return index % route->dims[dim].count;
}

/* `length` * `index` / `count`, without overflow. */
static int64_t share_start(int64_t length, int64_t index, int64_t count)
{
    return length / count * index + length % count * index / count;
}

static tsri_interval *intervals_of(const tsri_dim_windows *dim, int64_t index, tsri_interval hull,
                                   tsri_arena *arena, size_t *count)
{
    size_t first = segment_of(dim, hull.begin);
    size_t end = hull.begin < hull.end ? segment_of(dim, hull.end - 1) + 1 : first;
    tsri_interval *intervals = tsri_arena_alloc(arena, (end - first) * sizeof *intervals);
    *count = 0;
    for (size_t i = first; intervals && i < end; i++) {
        int64_t length = dim->edges[i + 1] - dim->edges[i];
        tsri_interval share = {dim->edges[i] + share_start(length, index, dim->count),
                               dim->edges[i] + share_start(length, index + 1, dim->count)};
        if (share.begin < share.end)
            intervals[(*count)++] = share;
    }
    return intervals;
}

tsri_interval *tsri_window_intervals(const tsri_in_place_route *route, int window, int dim,
                                     tsri_interval hull, tsri_arena *arena, size_t *count)
{
    return intervals_of(&route->dims[dim], window_in_dim(route, window, dim), hull, arena, count);
}

static tsri_spans clip(const tsri_dim_windows *dim, int64_t index, const tsri_spans *side,
                       tsri_arena *arena)
{
    size_t count;
    const tsri_interval *intervals = intervals_of(dim, index, side->hull, arena, &count);
    tsri_spans window = tsri_spans_of_intervals(count, intervals, arena);
    return tsri_spans_intersect(side, &window, arena);
}

bool tsri_window_clip(const tsri_in_place_route *route, int window, tsri_arena *arena,
                      tsri_region *region)
{
    for (int d = 0; d < route->cut_dims; d++)
        region->dim[d] =
            clip(&route->dims[d], window_in_dim(route, window, d), &region->dim[d], arena);
    return tsri_region_volume(region) > 0;
}

/* One rank's source or target, window by window. */
typedef struct side_sizes {
    uint64_t bytes;
    uint64_t inner_bytes; /* Of one index in each of the cut dimensions. */
    const tsri_spans *sides[TSR_MAX_DIMS];
    int64_t *lengths[TSR_MAX_DIMS]; /* By the dimension's window. */
} side_sizes;

/* `sizes` holds the last rank's, which saves the work for dimensions in which this one is alike. */
static void measure_side(const survey *s, const tsri_in_place_route *r, tsri_store store,
                         int position, tsri_arena *arena, side_sizes *sizes)
{
    sizes->bytes = sizes->inner_bytes = position < 0 ? 0 : s->stores[store].element_bytes;
    for (int d = 0; d < s->ndim && position >= 0; d++) {
        const tsri_spans *side = s->sides[store][d][position];
        sizes->bytes = tsri_saturating_mul(sizes->bytes, (uint64_t)side->length);
        if (d >= r->cut_dims)
            sizes->inner_bytes = tsri_saturating_mul(sizes->inner_bytes, (uint64_t)side->length);
        for (int64_t i = 0; d < r->cut_dims && side != sizes->sides[d] && i < r->dims[d].count;
             i++) {
            tsri_arena_mark mark = arena->top;
            sizes->lengths[d][i] = clip(&r->dims[d], i, side, arena).length;
            tsri_arena_rewind(arena, mark);
        }
        sizes->sides[d] = side;
    }
}

static uint64_t bytes_in_window(const tsri_in_place_route *r, const side_sizes *sizes, int window)
{
    uint64_t bytes = sizes->inner_bytes;
    for (int d = 0; bytes && d < r->cut_dims; d++)
        bytes *= (uint64_t)sizes->lengths[d][window_in_dim(r, window, d)];
    return bytes;
}

static uint64_t find_spill(const survey *s, const tsri_in_place_route *r, tsri_arena *arena)
{
    const tsr_mesh *targets = s->route->target.mesh;
    side_sizes sizes[2] = {0};
    for (int d = 0; d < r->cut_dims; d++)
        for (int side = 0; side < 2; side++)
            sizes[side].lengths[d] =
                tsri_arena_alloc(arena, (size_t)r->dims[d].count * sizeof(int64_t));
    uint64_t spill = 0;
    for (int position = 0; position < targets->size && !arena->failed; position++) {
        int held = tsr_mesh_position(s->route->source.mesh, tsri_mesh_rank(targets, position));
        measure_side(s, r, TSRI_SOURCE, held, arena, &sizes[TSRI_SOURCE]);
        measure_side(s, r, TSRI_TARGET, position, arena, &sizes[TSRI_TARGET]);
        uint64_t live = sizes[TSRI_SOURCE].bytes;
        uint64_t room = TSRI_MAX(live, sizes[TSRI_TARGET].bytes);
        for (int window = 0; window < r->window_count; window++) {
            live += bytes_in_window(r, &sizes[TSRI_TARGET], window) -
                    bytes_in_window(r, &sizes[TSRI_SOURCE], window);
            spill = TSRI_MAX(spill, live - TSRI_MIN(live, room));
        }
    }
    return tsri_round_up(TSRI_MIN(spill, UINT64_MAX / 8), TSRI_STORE_ALIGNMENT);
}

uint64_t tsri_windows_choose(const tsri_route *route, int ranks, uint64_t budget,
                             bool separates_blocks, tsri_arena *arena, tsri_arena *scratch,
                             tsri_in_place_route *out)
{
    survey s;
    if (!survey_route(route, separates_blocks, arena, scratch, &s, out))
        return 0;
    out->descending = store_bytes(&s, out, TSRI_TARGET) > store_bytes(&s, out, TSRI_SOURCE);
    uint64_t whole_bytes = window_bytes(&s, out);
    while (!cut_windows(&s, budget, ranks, out))
        budget = tsri_saturating_mul(budget, 2);
    out->spill_bytes = out->window_count > 1 ? find_spill(&s, out, scratch) : 0;
    return whole_bytes;
}
