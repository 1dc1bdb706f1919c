#include "sync/component.h"

#include <string.h>

#include "base/status.h"
#include "placement/geometry.h"
#include "placement/tiling.h"

enum {
    SOURCE = TSR_SIDE_SOURCE,
    TARGET = TSR_SIDE_TARGET
};

tsri_piece tsri_piece_of_box(int ndim, const tsri_range_box *box)
{
    tsri_piece piece = {0};
    for (int d = 0; d < ndim; d++) {
        int64_t length = box->end[d] - box->begin[d];
        piece.offset[SOURCE][d] = piece.offset[TARGET][d] = box->begin[d];
        if (length > 1)
            piece.loops[piece.loop_count++] = (tsri_piece_loop){length, {1, 1}, {d, d}};
    }
    return piece;
}

tsri_piece tsri_piece_on_target(const tsri_piece *piece)
{
    tsri_piece same = *piece;
    memcpy(same.offset[SOURCE], same.offset[TARGET], sizeof same.offset[SOURCE]);
    for (tsri_piece_loop *l = same.loops; l < same.loops + same.loop_count; l++) {
        l->stride[SOURCE] = l->stride[TARGET];
        l->dim[SOURCE] = l->dim[TARGET];
    }
    return same;
}

tsri_range_box tsri_box_of_piece(int ndim, const tsri_piece *piece, tsr_side side)
{
    tsri_range_box box = {0};
    for (int d = 0; d < ndim; d++) {
        box.begin[d] = piece->offset[side][d];
        box.end[d] = tsri_piece_last(piece, side, d) + 1;
    }
    return box;
}

int tsri_piece_scattering_loop(const tsri_piece *piece, tsr_side side, unsigned dims)
{
    int loop = -1;
    for (int i = 0; i < piece->loop_count; i++) {
        const tsri_piece_loop *l = &piece->loops[i];
        if (dims >> l->dim[side] & 1 && l->stride[side] > 1 &&
            (loop < 0 || l->stride[side] > piece->loops[loop].stride[side]))
            loop = i;
    }
    return loop;
}

/* Halving a dimension that no axis cuts leaves every rank busy in both halves. Halving one between
 * blocks spares a pass over the elements. */
static int choose_window(const tsri_boxing *how, const tsri_piece *piece, const tsr_layout *layout,
                         int64_t *at)
{
    int best = -1;
    int best_score = 0;
    for (int i = 0; i < piece->loop_count; i++) {
        int dim = piece->loops[i].dim[how->side];
        int64_t length = piece->loops[i].length;
        int64_t longest = tsri_layout_lengths(layout, i).longest;
        bool has_blocks = length / 2 >= how->blocks[dim];
        int64_t unit = has_blocks ? how->blocks[dim] : 2; /* A byte may pack two. */
        int64_t begin = piece->offset[how->side][dim];
        int64_t edge = (begin + length / 2) / unit * unit - begin;
        int score = edge > 0 ? 1 + (longest == length) + 2 * has_blocks : 0;
        if (score > best_score) {
            best = i;
            best_score = score;
            *at = edge;
        }
    }
    return best;
}

static tsr_status add_box(tsri_program *p, const tsri_boxing *how, const tsri_piece *piece,
                          const tsri_slice *slice, tsri_wide_boxes *boxes)
{
    static const int64_t no_strides[TSR_MAX_DIMS];
    tsri_wide_box *grown =
        tsri_grow(boxes->items, &boxes->capacity, boxes->count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    boxes->items = grown;
    tsri_wide_box *added = &grown[boxes->count++];
    *added = (tsri_wide_box){tsri_box_of_piece(how->ndim, piece, how->side), {.ndim = how->ndim}};
    for (int d = 0; d < how->ndim; d++) {
        added->wide.dim[d] = -1;
        added->wide.divisor[d] = 1;
        added->wide.first[d] = added->box.begin[d];
    }
    for (int i = 0; i < piece->loop_count; i++)
        added->wide.dim[piece->loops[i].dim[how->side]] = i;

    tsr_named_tensor whole = p->arrays[how->array];
    tsr_named_tensor view = {whole.name, slice->layout, TSR_BF16, .strides = no_strides};
    tsri_address home = {TSRI_CLEARED_AREA, 0};
    if (how->is_padding) {
        tsri_program_expect_tasks(p, TSRI_CLEAR_STEP, 0);
    } else {
        view.dtype = whole.dtype;
        home.array = how->array;
        TSRI_TRY(tsri_move_list_locate(&p->list, &whole, piece, !how->side, slice, &home.offset,
                                       &view.strides));
    }
    return tsri_program_add_array(p, &view, home, &added->wide.array);
}

tsr_status tsri_cut_into_boxes(tsri_program *p, const tsri_boxing *how, const tsri_piece *given,
                               tsri_wide_boxes *boxes)
{
    tsri_piece_pool *pool = &p->list.pool;
    const tsri_piece_pool before = *pool;
    tsri_piece first = *given;
    first.next = NULL;
    for (tsri_piece *piece = &first; piece;) {
        int64_t at = 1;
        int loop = tsri_piece_scattering_loop(piece, how->side, ~0U);
        const tsri_slice *slice = NULL;
        if (loop < 0) {
            TSRI_TRY(tsri_slicer_find(&p->list.slicer, p->arrays[how->array].layout, piece,
                                      !how->side, &slice));
            at = slice->cut_at;
            loop = slice->layout ? -1 : slice->cut_loop;
            uint64_t held = slice->layout ? tsri_longest_shard(slice->layout) : 0;
            if (held > how->most && (loop = choose_window(how, piece, slice->layout, &at)) >= 0)
                TSRI_TRY(tsri_program_add_window(p, held / TSRI_MAX(how->most, 1)));
        }
        if (loop < 0) {
            TSRI_TRY(add_box(p, how, piece, slice, boxes));
            piece = piece->next;
        } else {
            TSRI_TRY(tsri_piece_cut(piece, loop, at, pool));
        }
    }
    tsri_arena_rewind(&pool->arena, before.arena.top);
    pool->count = before.count;
    return TSR_OK;
}

/* Describes the entries of `model` for a box, without an array. The layout is NULL if there are
 * none. */
static tsr_status lay_out_beside(tsri_program *p, const tsri_wide_box *box,
                                 const tsri_component *model, bool outward, tsri_component *out,
                                 const tsr_layout **layout)
{
    tsri_coarsening how = tsri_no_coarsening();
    how.outward = outward;
    *out = box->wide;
    out->array = TSRI_NO_ARRAY;
    *layout = NULL;
    for (int d = 0; d < model->ndim; d++) {
        int64_t divisor = out->divisor[d] = model->divisor[d];
        int64_t begin = box->box.begin[d];
        out->first[d] = outward ? begin / divisor : tsri_ceil_div(begin, divisor);
        if (out->first[d] == tsri_ceil_div(box->box.end[d], divisor))
            return TSR_OK;
        if (out->dim[d] >= 0) {
            how.divisor[out->dim[d]] = divisor;
            how.phase[out->dim[d]] = begin % divisor;
        }
    }
    return tsri_program_coarsen(p, p->arrays[box->wide.array].layout, &how, layout);
}

tsri_piece tsri_piece_of_entries(const tsri_piece *piece, const tsri_component *from,
                                 const tsri_component *to)
{
    const tsri_component *sides[] = {from, to};
    tsri_piece entries = {0};
    for (int side = SOURCE; side <= TARGET; side++) {
        const tsri_component *c = sides[side];
        for (int d = 0; d < c->ndim; d++)
            if (c->dim[d] >= 0)
                entries.offset[side][c->dim[d]] =
                    piece->offset[side][d] / c->divisor[d] - c->first[d];
    }
    for (int i = 0; i < piece->loop_count; i++) {
        tsri_piece_loop loop = piece->loops[i];
        int64_t divisor = to->divisor[loop.dim[TARGET]];
        int64_t begin = piece->offset[TARGET][loop.dim[TARGET]];
        loop.length = (begin + loop.length - 1) / divisor - begin / divisor + 1;
        loop.dim[SOURCE] = from->dim[loop.dim[SOURCE]];
        loop.dim[TARGET] = to->dim[loop.dim[TARGET]];
        if (loop.length > 1)
            entries.loops[entries.loop_count++] = loop;
    }
    return entries;
}

tsr_status tsri_holding_of(const tsri_program *p, const tsri_component *component,
                           tsri_arena *arena, tsri_holding *out)
{
    const tsr_named_tensor *array = &p->arrays[component->array];
    int position = array->layout ? tsr_mesh_position(array->layout->mesh, p->rank) : -1;
    *out = (tsri_holding){.component = *component, .is_empty = position < 0};
    if (position < 0)
        return TSR_OK;
    tsri_tiling tiling;
    tsri_tiling_of_layout(array->layout, &tiling);
    tsri_tiling_cell(&tiling, position, arena, &out->region);
    uint64_t size = tsr_dtype_size(array->dtype);
    uint64_t packed = 1;
    for (int d = array->layout->ndim - 1; d >= 0; d--) {
        /* Strides that overflow are refused before any run. */
        out->stride[d] = (int64_t)((array->strides ? (uint64_t)array->strides[d] : packed) * size);
        packed *= (uint64_t)out->region.dim[d].length;
    }
    out->is_empty = !packed;
    return arena->failed ? TSR_ERR_NOMEM : TSR_OK;
}

/* If the entries already lie as `layout` has them, gives a view of them. */
static tsr_status find_in_place(tsri_program *p, size_t array, const tsri_piece *entries,
                                tsr_side side, const tsr_layout *layout, size_t *out)
{
    const tsr_named_tensor whole = p->arrays[array];
    const tsri_slice *slice;
    TSRI_TRY(tsri_slicer_find(&p->list.slicer, whole.layout, entries, side, &slice));
    if (slice->layout != layout)
        return TSR_OK;
    tsr_named_tensor view = {.name = whole.name, .layout = layout, .dtype = whole.dtype};
    tsri_address home = {array, 0};
    TSRI_TRY(
        tsri_move_list_locate(&p->list, &whole, entries, side, slice, &home.offset, &view.strides));
    return tsri_program_add_array(p, &view, home, out);
}

/* The loops follow the dimensions of the box's array, so that the entries' slice does too. */
static tsri_piece piece_beside(const tsri_wide_box *box, const tsri_component *beside)
{
    tsri_range_box range = box->box;
    for (int d = 0; d < beside->ndim; d++)
        range.begin[d] = TSRI_MAX(range.begin[d], beside->first[d] * beside->divisor[d]);
    tsri_piece piece = tsri_piece_of_box(beside->ndim, &range);
    for (int i = 1; i < piece.loop_count; i++) {
        for (tsri_piece_loop *l = &piece.loops[i];
             l > piece.loops && beside->dim[l->dim[SOURCE]] < beside->dim[l[-1].dim[SOURCE]]; l--) {
            tsri_piece_loop earlier = l[-1];
            l[-1] = *l;
            *l = earlier;
        }
    }
    return piece;
}

tsr_status tsri_stage_beside(tsri_program *p, const tsri_wide_box *box,
                             const tsri_component *component, tsr_side side, tsri_sync_step step,
                             tsri_arena *arena, tsri_holding *out)
{
    const bool is_source = side == TSR_SIDE_SOURCE;
    tsri_component beside;
    const tsr_layout *layout = NULL;
    *out = (tsri_holding){.is_empty = true};
    if (component->array)
        TSRI_TRY(lay_out_beside(p, box, component, is_source, &beside, &layout));
    if (!layout)
        return TSR_OK;
    tsri_piece entries = piece_beside(box, &beside);
    entries = is_source ? tsri_piece_of_entries(&entries, component, &beside)
                        : tsri_piece_of_entries(&entries, &beside, component);
    TSRI_TRY(find_in_place(p, component->array, &entries, side, layout, &beside.array));
    if (!beside.array) {
        const tsr_named_tensor whole = p->arrays[component->array];
        TSRI_TRY(tsri_program_stage(p, whole.name, layout, whole.dtype, &beside.array));
        TSRI_TRY(tsri_program_move(p, step, &entries, is_source ? component->array : beside.array,
                                   is_source ? beside.array : component->array));
    }
    return tsri_holding_of(p, &beside, arena, out);
}

tsri_address tsri_holding_at(const tsri_holding *holding, const int64_t *index, tsri_matrix *matrix)
{
    const tsri_component *c = &holding->component;
    uint64_t offset = 0;
    for (int d = 0; c->array && d < c->ndim; d++) {
        if (c->dim[d] < 0)
            continue;
        int64_t entry = index[d] / c->divisor[d] - c->first[d];
        int64_t stride = holding->stride[c->dim[d]];
        offset +=
            (uint64_t)tsri_spans_below(&holding->region.dim[c->dim[d]], entry) * (uint64_t)stride;
        if (matrix && d >= c->ndim - 2)
            matrix->stride[d - (c->ndim - 2)] = stride;
    }
    return (tsri_address){c->array, (int64_t)offset};
}

tsri_box_walk tsri_walk_of(const tsri_component *component, const tsri_spans *shard)
{
    tsri_box_walk walk = {.ndim = component->ndim};
    for (int d = 0; d < walk.ndim; d++) {
        walk.held[d] = component->dim[d] < 0 ? tsri_spans_of(0, 1) : shard[component->dim[d]];
        walk.first[d] = component->first[d];
    }
    return walk;
}

size_t tsri_edge_before(size_t count, const int64_t *edges, int64_t index)
{
    size_t low = 0;
    for (size_t high = count; low + 1 < high;) {
        size_t middle = low + (high - low) / 2;
        *(edges[middle] <= index ? &low : &high) = middle;
    }
    return low;
}

static void enter(tsri_box_walk *walk, int dim, int64_t position)
{
    tsri_interval interval = tsri_spans_interval_at(&walk->held[dim], position);
    int64_t begin = interval.begin + walk->first[dim];
    int64_t end =
        walk->by_matrix && dim < walk->ndim - 2 ? begin + 1 : interval.end + walk->first[dim];
    size_t low = tsri_edge_before(walk->edge_count[dim], walk->edges[dim], begin);
    walk->position[dim] = position;
    walk->box.begin[dim] = begin;
    walk->box.end[dim] = walk->edge_count[dim] ? TSRI_MIN(end, walk->edges[dim][low + 1]) : end;
}

bool tsri_walk_next(tsri_box_walk *walk)
{
    int dim = walk->has_begun ? walk->ndim - 1 : -1;
    for (; dim >= 0; dim--) {
        int64_t next = walk->position[dim] + walk->box.end[dim] - walk->box.begin[dim];
        if (next < walk->held[dim].length) {
            enter(walk, dim, next);
            break;
        }
    }
    if (walk->has_begun && dim < 0)
        return false;
    for (dim++; dim < walk->ndim; dim++) {
        if (!walk->held[dim].length)
            return false;
        enter(walk, dim, 0);
    }
    walk->has_begun = true;
    return true;
}
