/* A dimension that a slice has whole keeps the placements that cut it. The mesh axes that cut any
 * other dimension are merged into one, which lists what each of its coordinates holds and leaves
 * out those that hold nothing. */
#include "mapping/slice.h"

#include <string.h>

#include "base/status.h"
#include "placement/placement.h"
#include "placement/tiling.h"

/* One side of a piece. It is compared as bytes, from `loop_count` on. */
typedef struct view {
    const tsr_layout *layout;
    int64_t loop_count;
    int64_t lengths[TSR_MAX_DIMS];
    int64_t strides[TSR_MAX_DIMS];
    int64_t dims[TSR_MAX_DIMS];
    int64_t offset[TSR_MAX_DIMS];
} view;

enum {
    VIEW_BYTES = sizeof(view) - offsetof(view, loop_count)
};

typedef struct entry {
    view key;
    tsri_slice slice;
} entry;

/* Ascending turns of a loop. No interval touches the next. */
typedef struct turns {
    tsri_interval *intervals;
    size_t count;
    size_t capacity;
    int64_t step; /* In the local tensor, from each turn to the next; 0 if there is one turn. */
} turns;

/* What a rank holds of the loops along one dimension. */
typedef struct holding {
    bool any;
    int64_t start;
    turns loops[TSR_MAX_DIMS]; /* Outermost first. */
} holding;

typedef struct slicing {
    tsri_slicer *slicer;
    const tsr_layout *layout;
    const tsri_piece *piece;
    tsr_side side;
    tsri_slice *slice;
    bool must_cut;
    unsigned listed_dims; /* Those whose indices the merged axis lists. */
    unsigned merged_axes;
    /* The merged axis. */
    int *positions; /* Of each coordinate, with the other axes at 0. */
    int size;
    tsr_range *ranges; /* On the heap. A loop that a coordinate has whole has none. */
    size_t range_count;
    size_t range_capacity;
} slicing;

static tsr_status add_turns(turns *t, int64_t begin, int64_t end, tsri_arena *arena)
{
    if (t->count && t->intervals[t->count - 1].end == begin) {
        t->intervals[t->count - 1].end = end;
        return TSR_OK;
    }
    if (t->count == TSRI_MAX_RANGES)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a rank would hold over %d ranges", TSRI_MAX_RANGES);
    if (t->count == t->capacity) {
        t->capacity = 2 * t->capacity + 1;
        tsri_interval *larger = tsri_arena_alloc(arena, t->capacity * sizeof *larger);
        if (!larger)
            return TSR_ERR_NOMEM;
        if (t->count)
            memcpy(larger, t->intervals, t->count * sizeof *larger);
        t->intervals = larger;
    }
    t->intervals[t->count++] = (tsri_interval){begin, end};
    return TSR_OK;
}

static bool same_turns(int count, const turns *a, const turns *b)
{
    for (int i = 0; i < count; i++)
        if (a[i].step != b[i].step || a[i].count != b[i].count ||
            (a[i].count &&
             memcmp(a[i].intervals, b[i].intervals, a[i].count * sizeof(tsri_interval)) != 0))
            return false;
    return true;
}

/* Whether the loop's step can be `step`, which it then is. */
static bool settle_step(turns *t, int64_t step)
{
    bool fits = !t->step || t->step == step;
    t->step = step;
    return fits;
}

/* Finds what `set` holds of `count` nested loops that begin at `offset`. */
static tsr_status scan(slicing *s, const tsri_spans *set, int count, const int *loops,
                       int64_t offset, holding *out)
{
    *out = (holding){.start = tsri_spans_below(set, offset)};
    if (count == 0) {
        out->any = tsri_spans_below(set, offset + 1) > out->start;
        return TSR_OK;
    }
    tsri_arena *arena = &s->slicer->scratch;
    int64_t length = s->piece->loops[*loops].length;
    int64_t stride = s->piece->loops[*loops].stride[s->side];
    int64_t reach = tsri_piece_reach(s->piece, s->side, count - 1, loops + 1);
    int64_t previous = 0;
    for (int64_t turn = 0, run = 0; turn < length; turn += run) {
        int64_t first = offset + turn * stride;
        int64_t position = tsri_spans_below(set, first);
        if (position == set->length)
            break;
        if (s->slicer->work_left-- <= 0)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "it is scattered over too many ranges");
        /* Turns that lie in one gap, or in one interval, are taken together. */
        tsri_interval next = tsri_spans_interval_at(set, position);
        bool in_gap = next.begin > first + reach;
        bool inside = next.begin == first && next.end > first + reach;
        int64_t limit = in_gap ? next.begin : next.end;
        run = in_gap || inside ? tsri_ceil_div(limit - first - reach, stride) : 1;
        run = TSRI_MIN(run, length - turn);
        holding inner = {0};
        tsri_arena_mark mark = arena->top;
        if (!in_gap)
            TSRI_TRY(scan(s, set, count - 1, loops + 1, first, &inner));
        if (s->must_cut)
            break;
        if (!inner.any)
            continue;
        bool fits = true;
        if (out->any) {
            fits = same_turns(count - 1, out->loops + 1, inner.loops) &&
                   settle_step(out->loops, inner.start - previous);
            tsri_arena_rewind(arena, mark);
        } else {
            *out = (holding){.any = true, .start = inner.start};
            memcpy(out->loops + 1, inner.loops, (size_t)(count - 1) * sizeof *inner.loops);
        }
        if (!fits || (run > 1 && !settle_step(out->loops, stride))) {
            *s->slice = (tsri_slice){.cut_loop = *loops, .cut_at = turn};
            s->must_cut = true;
            break;
        }
        previous = inner.start + (run - 1) * stride;
        TSRI_TRY(add_turns(out->loops, turn, turn + run, arena));
    }
    return TSR_OK;
}

/* Scans the listed dimensions of a position's cell. `by_loop` gets no intervals for other loops. */
static tsr_status scan_cell(slicing *s, const tsri_tiling *tiling, int position, turns *by_loop,
                            int64_t *start, bool *any)
{
    tsri_region cell;
    tsri_tiling_cell(tiling, position, &s->slicer->scratch, &cell);
    if (s->slicer->scratch.failed)
        return TSR_ERR_NOMEM;
    memset(by_loop, 0, TSR_MAX_DIMS * sizeof *by_loop);
    *any = true;
    for (int d = 0; d < s->layout->ndim && *any && !s->must_cut; d++) {
        if (!(s->listed_dims >> d & 1))
            continue;
        int loops[TSRI_MAX_LOOPS];
        int count = tsri_piece_loops_of(s->piece, s->side, d, loops);
        holding held;
        TSRI_TRY(scan(s, &cell.dim[d], count, loops, s->piece->offset[s->side][d], &held));
        *any = held.any;
        start[d] = held.start;
        for (int i = 0; i < count; i++)
            by_loop[loops[i]] = held.loops[i];
    }
    return TSR_OK;
}

static tsr_status add_range(slicing *s, int loop, tsri_interval interval)
{
    if (s->range_count == TSRI_MAX_RANGES)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "it would have over %d ranges", TSRI_MAX_RANGES);
    tsr_range *grown = tsri_grow(s->ranges, &s->range_capacity, s->range_count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    s->ranges = grown;
    grown[s->range_count++] = (tsr_range){s->size, loop, interval.begin, interval.end};
    return TSR_OK;
}

static tsr_status add_coordinate(slicing *s, int position, const turns *by_loop)
{
    size_t before = s->range_count;
    for (int loop = 0; loop < s->piece->loop_count; loop++) {
        const turns *t = &by_loop[loop];
        for (size_t i = 0; i < t->count; i++)
            if (t->intervals[i].end - t->intervals[i].begin < s->piece->loops[loop].length)
                TSRI_TRY(add_range(s, loop, t->intervals[i]));
    }
    if (s->range_count == before && s->piece->loop_count) /* Every coordinate needs one. */
        TSRI_TRY(add_range(s, 0, (tsri_interval){0, s->piece->loops[0].length}));
    s->positions[s->size++] = position;
    return TSR_OK;
}

/* The position that has the same coordinates on the given axes, and 0 on the others. */
static int project(const tsr_mesh *mesh, unsigned axes, int position)
{
    int projected = 0;
    for (int axis = 0; axis < mesh->axis_count; axis++)
        if (axes >> axis & 1)
            projected += position / mesh->stride[axis] % mesh->shape[axis] * mesh->stride[axis];
    return projected;
}

/* Lists the coordinates of the merged axis, and finds this rank's part. */
static tsr_status scan_mesh(slicing *s)
{
    const tsr_mesh *mesh = s->layout->mesh;
    tsri_arena *arena = &s->slicer->scratch;
    if (!(s->positions = tsri_arena_alloc(arena, (size_t)mesh->size * sizeof *s->positions)))
        return TSR_ERR_NOMEM;
    int own = tsr_mesh_position(mesh, s->slicer->rank);
    tsri_tiling tiling;
    tsri_tiling_of_layout(s->layout, &tiling);
    for (int position = 0; position < mesh->size && !s->must_cut; position++) {
        if (project(mesh, s->merged_axes, position) != position)
            continue;
        turns by_loop[TSR_MAX_DIMS];
        int64_t start[TSR_MAX_DIMS] = {0};
        bool any;
        tsri_arena_mark mark = arena->top;
        TSRI_TRY(scan_cell(s, &tiling, position, by_loop, start, &any));
        if (any && !s->must_cut) {
            TSRI_TRY(add_coordinate(s, position, by_loop));
            if (own >= 0 && project(mesh, s->merged_axes, own) == position) {
                memcpy(s->slice->start, start, sizeof start);
                for (int loop = 0; loop < s->piece->loop_count; loop++)
                    s->slice->step[loop] = by_loop[loop].count ? by_loop[loop].step : 1;
            }
        }
        tsri_arena_rewind(arena, mark);
    }
    return TSR_OK;
}

/* The one loop that runs through all of a dimension, or -1. */
static int whole_loop(const slicing *s, int dim)
{
    for (int loop = 0; loop < s->piece->loop_count; loop++)
        if (s->piece->loops[loop].dim[s->side] == dim &&
            s->piece->loops[loop].length == s->layout->shape[dim])
            return loop;
    return -1;
}

static void choose_axes(slicing *s)
{
    const tsr_layout *layout = s->layout;
    for (int d = 0; d < layout->ndim; d++)
        s->listed_dims |= (unsigned)(whole_loop(s, d) < 0) << d;
    /* Neither explicit ranges nor the flat split can stand beside a new list of ranges. */
    if (layout->ranges || (layout->split == TSR_SPLIT_FLAT && s->listed_dims))
        s->listed_dims = ~0U;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *placement = &layout->placements[axis];
        if (tsri_placement_shards(placement) && s->listed_dims >> placement->dim & 1)
            s->merged_axes |= 1U << axis;
    }
}

/* The simplest placement that gives the listed ranges, since the planner knows the most about it.
 * `sizes` has room for each coordinate. */
static tsr_placement merged_placement(const slicing *s, tsr_split split, int64_t *sizes)
{
    const tsr_range *ranges = s->ranges;
    bool all_whole = true;
    bool consecutive = s->range_count == (size_t)s->size;
    for (size_t i = 0; i < s->range_count; i++) {
        all_whole &= ranges[i].end - ranges[i].begin == s->piece->loops[ranges[i].dim].length;
        consecutive &=
            ranges[i].dim == ranges[0].dim && ranges[i].begin == (i ? ranges[i - 1].end : 0);
    }
    if (all_whole)
        return tsr_replicate();
    if (!consecutive)
        return tsr_shard_ranges((int)s->range_count, ranges);
    tsr_placement shard = tsr_shard((int)ranges[0].dim);
    tsri_cut plain = {.parts = s->size, .split = (uint8_t)split};
    for (int i = 0; i < s->size; i++) {
        sizes[i] = ranges[i].end - ranges[i].begin;
        if (sizes[i] != tsri_cut_length(&plain, ranges[s->size - 1].end, i)) {
            shard.sizes = sizes;
            shard.size_count = s->size;
        }
    }
    return shard;
}

/* The merged axis takes the place of the first of its axes. `origins` gets each axis's number in
 * the layout's mesh. */
static tsr_status merge_mesh(slicing *s, int *origins, tsr_mesh **out)
{
    const tsr_mesh *mesh = s->layout->mesh;
    int shape[TSR_MAX_AXES];
    int count = 0;
    int size = 1;
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        bool merged = s->merged_axes >> axis & 1;
        if (merged && s->merged_axes & ((1U << axis) - 1))
            continue;
        origins[count] = axis;
        size *= shape[count++] = merged ? s->size : mesh->shape[axis];
    }
    int *ranks = tsri_arena_alloc(&s->slicer->scratch, (size_t)size * sizeof *ranks);
    if (!ranks)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < size; i++) {
        int position = 0;
        for (int axis = count - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
            int coordinate = rest % shape[axis];
            position += s->merged_axes >> origins[axis] & 1
                            ? s->positions[coordinate]
                            : coordinate * mesh->stride[origins[axis]];
        }
        ranks[i] = tsri_mesh_rank(mesh, position);
    }
    return tsr_mesh_create(count, shape, ranks, NULL, out);
}

static tsr_status create_layout(slicing *s, const tsr_mesh *mesh, const int *origins,
                                tsr_layout **out)
{
    const tsr_layout *layout = s->layout;
    int64_t *sizes = tsri_arena_alloc(&s->slicer->scratch, (size_t)s->size * sizeof *sizes);
    if (!sizes)
        return TSR_ERR_NOMEM;
    int order[TSR_MAX_AXES];
    tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
    opts.order = order;
    opts.split =
        layout->split == TSR_SPLIT_FLAT && s->listed_dims ? TSR_SPLIT_CHUNK : layout->split;
    tsr_placement placements[TSR_MAX_AXES];
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        placements[axis] = layout->placements[origins[axis]];
        if (s->merged_axes >> origins[axis] & 1)
            placements[axis] = merged_placement(s, opts.split, sizes);
        else if (tsri_placement_shards(&placements[axis]))
            placements[axis].dim = whole_loop(s, placements[axis].dim);
    }
    for (int i = 0, count = 0; i < layout->mesh->axis_count; i++)
        for (int axis = 0; axis < mesh->axis_count; axis++)
            if (origins[axis] == layout->order[i])
                order[count++] = axis;
    int64_t shape[TSR_MAX_DIMS];
    for (int loop = 0; loop < s->piece->loop_count; loop++)
        shape[loop] = s->piece->loops[loop].length;
    return tsr_layout_create(mesh, s->piece->loop_count, shape, mesh->axis_count, placements, &opts,
                             out);
}

/* Ranges that overlap in part may be no layout, though each side of one of their edges is. */
static tsr_status cut_at_an_edge(slicing *s)
{
    for (size_t i = 0; i < s->range_count; i++) {
        tsr_range range = s->ranges[(s->range_count / 2 + i) % s->range_count];
        int64_t edge = range.begin ? range.begin : range.end;
        if (edge < s->piece->loops[range.dim].length) {
            *s->slice = (tsri_slice){.cut_loop = (int)range.dim, .cut_at = edge};
            return TSR_OK;
        }
    }
    return TSR_ERR_UNSUPPORTED;
}

static tsr_status make_slice(slicing *s)
{
    choose_axes(s);
    TSRI_TRY(scan_mesh(s));
    if (s->must_cut)
        return TSR_OK;
    int origins[TSR_MAX_AXES] = {0};
    tsr_mesh *mesh;
    tsr_layout *layout = NULL;
    TSRI_TRY(merge_mesh(s, origins, &mesh));
    tsr_status status = create_layout(s, mesh, origins, &layout);
    if (status == TSR_ERR_INVALID)
        status = cut_at_an_edge(s);
    else if (status == TSR_OK)
        status = tsri_slicer_keep(s->slicer, layout, &s->slice->layout);
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
    return status;
}

static bool has_view(const void *item, const void *key)
{
    const view *a = &((const entry *)item)->key;
    const view *b = key;
    return memcmp((const char *)a + offsetof(view, loop_count),
                  (const char *)b + offsetof(view, loop_count), VIEW_BYTES) == 0 &&
           tsr_layout_equal(a->layout, b->layout);
}

tsr_status tsri_slicer_find(tsri_slicer *slicer, const tsr_layout *layout, const tsri_piece *piece,
                            tsr_side side, const tsri_slice **out)
{
    view key = {.layout = layout, .loop_count = piece->loop_count};
    memcpy(key.offset, piece->offset[side], sizeof key.offset);
    for (int i = 0; i < piece->loop_count; i++) {
        key.lengths[i] = piece->loops[i].length;
        key.strides[i] = piece->loops[i].stride[side];
        key.dims[i] = piece->loops[i].dim[side];
    }
    uint64_t hash =
        tsri_hash_bytes(layout->hash, (const char *)&key + offsetof(view, loop_count), VIEW_BYTES);
    entry *found = tsri_table_find(&slicer->slices, hash, has_view, &key);
    if (!found) {
        if (!(found = tsri_arena_alloc(&slicer->arena, sizeof *found)))
            return TSR_ERR_NOMEM;
        *found = (entry){.key = key};
        slicing s = {.slicer = slicer,
                     .layout = layout,
                     .piece = piece,
                     .side = side,
                     .slice = &found->slice};
        tsr_status status = make_slice(&s);
        free(s.ranges);
        tsri_arena_rewind(&slicer->scratch, (tsri_arena_mark){0});
        TSRI_TRY(status);
        TSRI_TRY(tsri_table_add(&slicer->slices, hash, found));
    }
    *out = &found->slice;
    return TSR_OK;
}

static bool is_equal_layout(const void *item, const void *key)
{
    return tsr_layout_equal(item, key);
}

tsr_status tsri_slicer_keep(tsri_slicer *slicer, const tsr_layout *layout, const tsr_layout **out)
{
    *out = tsri_table_find(&slicer->layouts, layout->hash, is_equal_layout, layout);
    if (*out)
        return TSR_OK;
    TSRI_TRY(tsri_table_add(&slicer->layouts, layout->hash, layout));
    *out = tsri_layout_share(layout);
    return TSR_OK;
}

void tsri_slicer_finish(tsri_slicer *slicer)
{
    tsri_table_free(&slicer->slices, NULL);
    (void)tsri_arena_finish(&slicer->arena);
    (void)tsri_arena_finish(&slicer->scratch);
}
