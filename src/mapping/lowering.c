#include "mapping/lowering.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "mapping/pattern.h"
#include "placement/layout.h"

static const int64_t no_strides[TSR_MAX_DIMS];

static tsr_status add_move(tsri_move_list *list, tsri_lowered_move move)
{
    tsri_lowered_move *grown =
        tsri_grow(list->items, &list->capacity, list->count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    list->items = grown;
    const tsr_named_tensor *target = &list->targets[move.slices.target];
    bool pads = move.slices.source == TSR_PADDING;
    move.move.dtype = pads ? target->dtype : list->sources[move.slices.source].dtype;
    move.move.to_dtype = target->dtype;
    if (list->count && grown[list->count - 1].slices.target == move.slices.target)
        move.move.name = grown[list->count - 1].move.name;
    else
        move.move.name =
            tsri_word_copy((tsri_word){target->name, strlen(target->name)}, &list->arena);
    move.number = list->count;
    grown[list->count++] = move;
    return move.move.name ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status keep_strides(tsri_move_list *list, int count, const int64_t *strides,
                               const int64_t **out)
{
    if (!strides)
        return TSR_OK;
    int64_t *copy = tsri_arena_alloc(&list->arena, (size_t)count * sizeof *copy);
    if (!copy)
        return TSR_ERR_NOMEM;
    *out = memcpy(copy, strides, (size_t)count * sizeof *copy);
    return TSR_OK;
}

tsr_status tsri_move_list_add_whole(tsri_move_list *list, size_t source, size_t target)
{
    if (list->visit)
        return list->visit(list->user, NULL, source, target);
    const tsr_named_tensor *from = &list->sources[source];
    const tsr_named_tensor *to = &list->targets[target];
    tsri_lowered_move move = {.slices = {source, target, 0, 0}};
    TSRI_TRY(tsri_slicer_keep(&list->slicer, from->layout, &move.move.from));
    TSRI_TRY(tsri_slicer_keep(&list->slicer, to->layout, &move.move.to));
    TSRI_TRY(keep_strides(list, from->layout->ndim, from->strides, &move.strides.source));
    TSRI_TRY(keep_strides(list, to->layout->ndim, to->strides, &move.strides.target));
    return add_move(list, move);
}

tsr_status tsri_move_list_locate(tsri_move_list *list, const tsr_named_tensor *tensor,
                                 const tsri_piece *piece, tsr_side side, const tsri_slice *slice,
                                 int64_t *offset, const int64_t **strides)
{
    if (!tsr_layout_local_count(slice->layout, list->slicer.rank))
        return TSR_OK;
    int64_t own[TSR_MAX_DIMS];
    TSRI_TRY(tsr_layout_local_shape(tensor->layout, list->slicer.rank, own));
    bool fits = true;
    int64_t inner = 1;
    for (int d = tensor->layout->ndim - 1; d >= 0; d--) {
        int64_t length = own[d];
        int64_t skipped = 0;
        own[d] = tensor->strides ? tensor->strides[d] : inner;
        inner *= length;
        fits &= tsri_checked_mul(own[d], slice->start[d], &skipped) &&
                tsri_checked_add(*offset, skipped, offset);
    }
    fits &= tsri_checked_mul(*offset, (int64_t)tsr_dtype_size(tensor->dtype), offset);
    int64_t steps[TSR_MAX_DIMS];
    for (int i = 0; i < piece->loop_count; i++)
        fits &= tsri_checked_mul(own[piece->loops[i].dim[side]], slice->step[i], &steps[i]);
    if (!fits)
        return tsri_fail(TSR_ERR_INVALID, "the strides of %s overflow 64 bits", tensor->name);
    return keep_strides(list, piece->loop_count, steps, strides);
}

/* Adds a piece's move, or else gives the slice that says where to cut it. */
static tsr_status try_piece(tsri_move_list *list, const tsri_piece *piece, size_t target,
                            const tsri_slice **refused)
{
    bool pads = piece->source == TSR_PADDING;
    const tsr_named_tensor *to = &list->targets[target];
    const tsr_named_tensor *from = pads ? to : &list->sources[piece->source];
    const tsri_slice *written;
    const tsri_slice *read;
    TSRI_TRY(tsri_slicer_find(&list->slicer, to->layout, piece, TSR_SIDE_TARGET, &written));
    read = written;
    if (written->layout && !pads)
        TSRI_TRY(tsri_slicer_find(&list->slicer, from->layout, piece, TSR_SIDE_SOURCE, &read));
    *refused = read->layout ? NULL : read;
    if (*refused)
        return TSR_OK;
    tsri_lowered_move move = {.move = {.from = read->layout, .to = written->layout},
                              .strides.source = pads ? no_strides : NULL,
                              .slices = {piece->source, target, 0, 0}};
    TSRI_TRY(tsri_move_list_locate(list, to, piece, TSR_SIDE_TARGET, written,
                                   &move.slices.target_offset, &move.strides.target));
    if (!pads)
        TSRI_TRY(tsri_move_list_locate(list, from, piece, TSR_SIDE_SOURCE, read,
                                       &move.slices.source_offset, &move.strides.source));
    return add_move(list, move);
}

/* Adds the moves of a list of pieces, which is cut further on the way. */
static tsr_status add_pieces(tsri_move_list *list, tsri_piece *piece, size_t target)
{
    while (piece) {
        tsri_piece_simplify(piece);
        if (piece->loop_count > TSR_MAX_DIMS)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "a slice would have more than %d dimensions",
                             TSR_MAX_DIMS);
        const tsri_slice *refused = NULL;
        TSRI_TRY(list->visit ? list->visit(list->user, piece, piece->source, target)
                             : try_piece(list, piece, target, &refused));
        if (!refused) {
            piece = piece->next;
            continue;
        }
        TSRI_TRY(tsri_piece_cut(piece, refused->cut_loop, refused->cut_at, &list->pool));
    }
    return TSR_OK;
}

tsr_status tsri_move_list_add_piece(tsri_move_list *list, const tsri_piece *piece, size_t target)
{
    const tsri_arena_mark mark = list->pool.arena.top;
    const size_t count = list->pool.count;
    tsri_piece alone = *piece;
    alone.next = NULL;
    TSRI_TRY(add_pieces(list, &alone, target));
    tsri_arena_rewind(&list->pool.arena, mark);
    list->pool.count = count;
    return TSR_OK;
}

/* The parts of a piece that lie in a tensor's box, with indices that count from the box. */
static tsr_status clip_to_box(const tsri_piece *piece, tsr_side side,
                              const tsr_named_tensor *tensor, tsri_piece_pool *pool,
                              tsri_pieces *out)
{
    *out = (tsri_pieces){0};
    int ndim = tensor->offset ? tensor->layout->ndim : 0;
    if (ndim == 0)
        return tsri_pieces_add(out, piece, pool);
    for (int d = 0; d < ndim; d++) /* Most pieces of a stack miss any one box. */
        if (piece->offset[side][d] >= tensor->offset[d] + tensor->layout->shape[d] ||
            tsri_piece_last(piece, side, d) < tensor->offset[d])
            return TSR_OK;
    tsri_piece first = *piece;
    first.next = NULL;
    const tsri_piece *parts = &first;
    for (int d = 0; d < ndim; d++, parts = out->first) {
        int64_t begin = tensor->offset[d];
        for (*out = (tsri_pieces){0}; parts; parts = parts->next)
            TSRI_TRY(tsri_piece_clip(parts, side, d, begin, begin + tensor->layout->shape[d], pool,
                                     out));
    }
    return TSR_OK;
}

/* Adds the moves of a piece from each box of its source, which together must cover it. */
static tsr_status add_from_boxes(tsri_move_list *list, const tsri_piece *piece, size_t target)
{
    tsri_piece from_box = *piece;
    from_box.next = NULL;
    if (piece->source == TSR_PADDING || !list->sources[piece->source].offset)
        return add_pieces(list, &from_box, target);
    int64_t lacking = tsri_piece_volume(piece);
    const tsri_arena_mark mark = list->pool.arena.top;
    const size_t count = list->pool.count;
    size_t box;
    size_t end;
    for (tsri_boxes_find(&list->boxes, list->sources, piece, &box, &end); box < end; box++) {
        from_box.source = list->boxes.items[box].source;
        tsri_pieces parts;
        TSRI_TRY(clip_to_box(&from_box, TSR_SIDE_SOURCE, &list->sources[from_box.source],
                             &list->pool, &parts));
        for (const tsri_piece *part = parts.first; part; part = part->next)
            lacking -= tsri_piece_volume(part);
        TSRI_TRY(add_pieces(list, parts.first, target));
        tsri_arena_rewind(&list->pool.arena, mark);
        list->pool.count = count;
    }
    if (lacking)
        return tsri_fail(TSR_ERR_INVALID,
                         "%" PRId64 " of its elements are in no box of the source %s", lacking,
                         list->sources[piece->source].name);
    return TSR_OK;
}

tsr_status tsri_move_list_add(tsri_move_list *list, const tsri_assembly *assembly, size_t target)
{
    list->slicer.work_left = TSRI_MAX_SLICE_WORK;
    const tsri_arena_mark mark = list->pool.arena.top;
    const size_t count = list->pool.count;
    for (const tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next) {
        tsri_pieces parts;
        TSRI_TRY(clip_to_box(piece, TSR_SIDE_TARGET, &list->targets[target], &list->pool, &parts));
        for (const tsri_piece *part = parts.first; part; part = part->next)
            TSRI_TRY(add_from_boxes(list, part, target));
    }
    tsri_arena_rewind(&list->pool.arena, mark);
    list->pool.count = count;
    return TSR_OK;
}

static int compare_moves(const void *a, const void *b)
{
    const tsri_lowered_move *x = a;
    const tsri_lowered_move *y = b;
    if (x->slices.target != y->slices.target)
        return x->slices.target < y->slices.target ? -1 : 1;
    return (x->number > y->number) - (x->number < y->number);
}

static tsr_status copy_moves(tsri_move_list *list, tsri_lowered *lowering)
{
    lowering->count = list->count;
    lowering->moves = tsri_calloc(list->count, sizeof *lowering->moves);
    lowering->strides = tsri_calloc(list->count, sizeof *lowering->strides);
    lowering->slices = tsri_calloc(list->count, sizeof *lowering->slices);
    if (!lowering->moves || !lowering->strides || !lowering->slices)
        return TSR_ERR_NOMEM;
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_moves);
    for (size_t i = 0; i < list->count; i++) {
        lowering->moves[i] = list->items[i].move;
        lowering->strides[i] = list->items[i].strides;
        lowering->slices[i] = list->items[i].slices;
    }
    return TSR_OK;
}

static void release_layout(void *layout)
{
    tsr_layout_destroy(layout);
}

static void release_contents(tsri_lowered *lowering)
{
    free(lowering->moves);
    free(lowering->strides);
    free(lowering->slices);
    tsri_table_free(&lowering->layouts, release_layout);
    (void)tsri_arena_finish(&lowering->arena);
}

void tsri_move_list_free(tsri_move_list *list)
{
    tsri_table_free(&list->slicer.layouts, release_layout);
    tsri_slicer_finish(&list->slicer);
    (void)tsri_arena_finish(&list->arena);
    (void)tsri_arena_finish(&list->pool.arena);
    free(list->boxes.items);
    free(list->items);
}

tsr_status tsri_move_list_finish(tsri_move_list *list, tsr_status status, tsri_lowered **out)
{
    tsri_lowered lowering = {.layouts = list->slicer.layouts, .arena = list->arena};
    list->slicer.layouts = (tsri_table){0};
    list->arena = (tsri_arena){0};
    if (status == TSR_OK)
        status = copy_moves(list, &lowering);
    if (status == TSR_OK && !(*out = tsri_duplicate(&lowering, 1, sizeof lowering)))
        status = TSR_ERR_NOMEM;
    if (status != TSR_OK)
        release_contents(&lowering);
    tsri_move_list_free(list);
    return status;
}

void tsri_lowered_destroy(tsri_lowered *lowering)
{
    if (lowering)
        release_contents(lowering);
    free(lowering);
}
