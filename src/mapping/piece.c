#include "mapping/piece.h"

#include <string.h>

#include "base/integer.h"
#include "base/status.h"

enum {
    SOURCE = TSR_SIDE_SOURCE,
    TARGET = TSR_SIDE_TARGET
};

static void insert_at(int64_t *values, int dim, int64_t value)
{
    memmove(values + dim + 1, values + dim, (size_t)(TSRI_PIECE_DIMS - 1 - dim) * sizeof *values);
    values[dim] = value;
}

static void remove_at(int64_t *values, int dim)
{
    memmove(values + dim, values + dim + 1, (size_t)(TSRI_PIECE_DIMS - 1 - dim) * sizeof *values);
    values[TSRI_PIECE_DIMS - 1] = 0;
}

tsri_shape tsri_shape_of(int ndim, const int64_t *lengths)
{
    tsri_shape shape = {.ndim = ndim};
    for (int d = 0; d < ndim; d++)
        shape.lengths[d] = lengths[d];
    return shape;
}

void tsri_shape_insert(tsri_shape *shape, int dim, int64_t length)
{
    insert_at(shape->lengths, dim, length);
    shape->ndim++;
}

void tsri_shape_remove(tsri_shape *shape, int dim)
{
    remove_at(shape->lengths, dim);
    shape->ndim--;
}

static void link_pieces(tsri_pieces *pieces, tsri_piece *first, tsri_piece *last)
{
    *(pieces->last ? &pieces->last->next : &pieces->first) = first;
    pieces->last = last;
}

tsr_status tsri_pieces_add(tsri_pieces *pieces, const tsri_piece *piece, tsri_piece_pool *pool)
{
    if (++pool->count > TSRI_MAX_PIECES)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "it would be cut into more than %d slices",
                         TSRI_MAX_PIECES);
    tsri_piece *copy = tsri_arena_alloc(&pool->arena, sizeof *copy);
    if (!copy)
        return TSR_ERR_NOMEM;
    *copy = *piece;
    copy->next = NULL;
    link_pieces(pieces, copy, copy);
    return TSR_OK;
}

int tsri_piece_loops_of(const tsri_piece *piece, tsr_side side, int dim, int *loops)
{
    int count = 0;
    for (int i = 0; i < piece->loop_count; i++) {
        if (piece->loops[i].dim[side] != dim)
            continue;
        int at = count++;
        for (; at && piece->loops[loops[at - 1]].stride[side] < piece->loops[i].stride[side]; at--)
            loops[at] = loops[at - 1];
        loops[at] = i;
    }
    return count;
}

int64_t tsri_piece_reach(const tsri_piece *piece, tsr_side side, int count, const int *loops)
{
    int64_t reach = 0;
    for (int i = 0; i < count; i++)
        reach += (piece->loops[loops[i]].length - 1) * piece->loops[loops[i]].stride[side];
    return reach;
}

int64_t tsri_piece_last(const tsri_piece *piece, tsr_side side, int dim)
{
    int64_t last = piece->offset[side][dim];
    for (int i = 0; i < piece->loop_count; i++)
        if (piece->loops[i].dim[side] == dim)
            last += (piece->loops[i].length - 1) * piece->loops[i].stride[side];
    return last;
}

int64_t tsri_piece_volume(const tsri_piece *piece)
{
    int64_t volume = 1;
    for (int i = 0; i < piece->loop_count; i++)
        volume *= piece->loops[i].length;
    return volume;
}

static void remove_loop(tsri_piece *piece, int loop)
{
    memmove(&piece->loops[loop], &piece->loops[loop + 1],
            (size_t)(--piece->loop_count - loop) * sizeof *piece->loops);
}

tsri_piece tsri_piece_narrow(const tsri_piece *piece, int loop, int64_t begin, int64_t end)
{
    tsri_piece part = *piece;
    tsri_piece_loop *narrowed = &part.loops[loop];
    for (int side = SOURCE; side <= TARGET; side++)
        part.offset[side][narrowed->dim[side]] += begin * narrowed->stride[side];
    narrowed->length = end - begin;
    if (narrowed->length == 1)
        remove_loop(&part, loop);
    return part;
}

tsr_status tsri_piece_cut(tsri_piece *piece, int loop, int64_t at, tsri_piece_pool *pool)
{
    tsri_piece rest = tsri_piece_narrow(piece, loop, at, piece->loops[loop].length);
    tsri_pieces made = {0};
    TSRI_TRY(tsri_pieces_add(&made, &rest, pool));
    made.first->next = piece->next;
    *piece = tsri_piece_narrow(piece, loop, 0, at);
    piece->next = made.first;
    return TSR_OK;
}

static bool continues(const tsri_piece_loop *outer, const tsri_piece_loop *inner, int side)
{
    return outer->dim[side] == inner->dim[side] && outer->stride[side] % inner->length == 0 &&
           outer->stride[side] / inner->length == inner->stride[side];
}

void tsri_piece_simplify(tsri_piece *piece)
{
    tsri_piece_loop merged[TSRI_MAX_LOOPS];
    int count = 0;
    for (int dim = 0; dim < TSRI_PIECE_DIMS; dim++) {
        int loops[TSRI_MAX_LOOPS];
        int found = tsri_piece_loops_of(piece, TSR_SIDE_TARGET, dim, loops);
        for (int i = 0; i < found; i++) {
            tsri_piece_loop loop = piece->loops[loops[i]];
            if (count && continues(&merged[count - 1], &loop, TARGET) &&
                continues(&merged[count - 1], &loop, SOURCE))
                loop.length *= merged[--count].length;
            merged[count++] = loop;
        }
    }
    memcpy(piece->loops, merged, (size_t)count * sizeof *merged);
    piece->loop_count = count;
}

/* Clips the part in which a loop runs from `first` up to `last`, if there is one. */
static tsr_status clip_run(const tsri_piece *piece, int loop, int64_t first, int64_t last,
                           tsr_side side, int64_t begin, int64_t end, tsri_piece_pool *pool,
                           tsri_pieces *out)
{
    if (first >= last)
        return TSR_OK;
    tsri_piece part = tsri_piece_narrow(piece, loop, first, last);
    return tsri_piece_clip(&part, side, piece->loops[loop].dim[side], begin, end, pool, out);
}

/* How many turns of a loop begin below `index`. */
static int64_t turns_below(const tsri_piece_loop *loop, tsr_side side, int64_t index)
{
    return index <= 0 ? 0 : TSRI_MIN(tsri_ceil_div(index, loop->stride[side]), loop->length);
}

tsr_status tsri_piece_clip(const tsri_piece *piece, tsr_side side, int dim, int64_t begin,
                           int64_t end, tsri_piece_pool *pool, tsri_pieces *out)
{
    int loops[TSRI_MAX_LOOPS];
    int count = tsri_piece_loops_of(piece, side, dim, loops);
    int64_t low = piece->offset[side][dim];
    int64_t high = low + tsri_piece_reach(piece, side, count, loops);
    if (high < begin || low >= end || begin >= end)
        return TSR_OK;
    if (count == 0 || (low >= begin && high < end)) {
        TSRI_TRY(tsri_pieces_add(out, piece, pool));
        out->last->offset[side][dim] -= begin;
        return TSR_OK;
    }
    /* The turns of the outer loop lie inside, but for at most one at each end. */
    const tsri_piece_loop *outer = &piece->loops[loops[0]];
    int64_t inner = tsri_piece_reach(piece, side, count - 1, loops + 1);
    int64_t touching = turns_below(outer, side, begin - low - inner);
    int64_t first = turns_below(outer, side, begin - low);
    int64_t last = TSRI_MAX(first, turns_below(outer, side, end - low - inner));
    int64_t beyond = turns_below(outer, side, end - low);
    TSRI_TRY(clip_run(piece, loops[0], touching, first, side, begin, end, pool, out));
    TSRI_TRY(clip_run(piece, loops[0], first, last, side, begin, end, pool, out));
    return clip_run(piece, loops[0], last, beyond, side, begin, end, pool, out);
}

tsr_status tsri_assembly_of(size_t source, const tsri_shape *shape, tsri_piece_pool *pool,
                            tsri_assembly *out)
{
    *out = (tsri_assembly){.shape = *shape};
    tsri_piece piece = {.source = source};
    for (int d = 0; d < shape->ndim; d++) {
        if (shape->lengths[d] == 0)
            return TSR_OK;
        if (shape->lengths[d] > 1)
            piece.loops[piece.loop_count++] = (tsri_piece_loop){shape->lengths[d], {1, 1}, {d, d}};
    }
    return tsri_pieces_add(&out->pieces, &piece, pool);
}

tsr_status tsri_assembly_slice(const tsri_assembly *whole, int dim, int64_t begin, int64_t end,
                               tsri_piece_pool *pool, tsri_assembly *out)
{
    tsri_assembly slice = {.shape = whole->shape};
    slice.shape.lengths[dim] = end - begin;
    for (const tsri_piece *piece = whole->pieces.first; piece; piece = piece->next)
        TSRI_TRY(tsri_piece_clip(piece, TSR_SIDE_TARGET, dim, begin, end, pool, &slice.pieces));
    *out = slice;
    return TSR_OK;
}

void tsri_assembly_append(tsri_assembly *head, int dim, const tsri_assembly *tail)
{
    for (tsri_piece *piece = tail->pieces.first; piece; piece = piece->next)
        piece->offset[TARGET][dim] += head->shape.lengths[dim];
    head->shape.lengths[dim] += tail->shape.lengths[dim];
    if (tail->pieces.first)
        link_pieces(&head->pieces, tail->pieces.first, tail->pieces.last);
}

static void swap_at(int64_t *values, int a, int b)
{
    int64_t first = values[a];
    values[a] = values[b];
    values[b] = first;
}

void tsri_assembly_transpose(tsri_assembly *assembly, int dim, int other)
{
    swap_at(assembly->shape.lengths, dim, other);
    for (tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next) {
        swap_at(piece->offset[TARGET], dim, other);
        for (int i = 0; i < piece->loop_count; i++) {
            int *along = &piece->loops[i].dim[TARGET];
            if (*along == dim || *along == other)
                *along = dim + other - *along;
        }
    }
}

void tsri_assembly_unsqueeze(tsri_assembly *assembly, int dim)
{
    tsri_shape_insert(&assembly->shape, dim, 1);
    for (tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next) {
        insert_at(piece->offset[TARGET], dim, 0);
        for (int i = 0; i < piece->loop_count; i++)
            piece->loops[i].dim[TARGET] += piece->loops[i].dim[TARGET] >= dim;
    }
}

void tsri_assembly_squeeze(tsri_assembly *assembly, int dim)
{
    tsri_shape_remove(&assembly->shape, dim);
    for (tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next) {
        remove_at(piece->offset[TARGET], dim);
        for (int i = 0; i < piece->loop_count; i++)
            piece->loops[i].dim[TARGET] -= piece->loops[i].dim[TARGET] > dim;
    }
}

void tsri_assembly_flatten(tsri_assembly *assembly, int dim)
{
    int64_t inner = assembly->shape.lengths[dim + 1];
    for (tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next) {
        piece->offset[TARGET][dim + 1] += piece->offset[TARGET][dim] * inner;
        for (tsri_piece_loop *loop = piece->loops; loop < piece->loops + piece->loop_count; loop++)
            if (loop->dim[TARGET] == dim) {
                loop->dim[TARGET]++;
                loop->stride[TARGET] *= inner;
            }
        tsri_piece_simplify(piece);
    }
    assembly->shape.lengths[dim + 1] *= assembly->shape.lengths[dim];
    tsri_assembly_squeeze(assembly, dim);
}

/* Turns a loop into an outer one and an inner one of `period` turns, which divides its length. */
static tsr_status factor_loop(tsri_piece *piece, int loop, int64_t period)
{
    if (piece->loop_count == TSRI_MAX_LOOPS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a slice would have more than %d dimensions",
                         TSR_MAX_DIMS);
    tsri_piece_loop *outer = &piece->loops[piece->loop_count++];
    *outer = piece->loops[loop];
    outer->length /= period;
    outer->stride[SOURCE] *= period;
    outer->stride[TARGET] *= period;
    piece->loops[loop].length = period;
    return TSR_OK;
}

/* Moves to `dim - 1` what advances by whole rows of `dim`. Nothing else may leave its row. */
static void fold_rows(tsri_piece *piece, int dim, int64_t row)
{
    piece->offset[TARGET][dim - 1] = piece->offset[TARGET][dim] / row;
    piece->offset[TARGET][dim] %= row;
    for (tsri_piece_loop *loop = piece->loops; loop < piece->loops + piece->loop_count; loop++)
        if (loop->dim[TARGET] == dim && loop->stride[TARGET] % row == 0) {
            loop->dim[TARGET]--;
            loop->stride[TARGET] /= row;
        }
}

/* Cuts a piece until its parts can be folded into rows. */
static tsr_status cut_into_rows(tsri_piece piece, int dim, int64_t row, tsri_piece_pool *pool,
                                tsri_pieces *out)
{
    for (;;) {
        int loops[TSRI_MAX_LOOPS];
        int found = tsri_piece_loops_of(&piece, TSR_SIDE_TARGET, dim, loops);
        int count = 0;
        for (int i = 0; i < found; i++)
            if (piece.loops[loops[i]].stride[TARGET] % row != 0)
                loops[count++] = loops[i];
        int64_t room = row - piece.offset[TARGET][dim] % row;
        if (count == 0 || tsri_piece_reach(&piece, TSR_SIDE_TARGET, count, loops) < room) {
            fold_rows(&piece, dim, row);
            return tsri_pieces_add(out, &piece, pool);
        }
        /* Take from the outer loop whole periods, after which it is back at the same place in a
         * row; or else the turns that stay in this row; or else one turn. */
        const tsri_piece_loop outer = piece.loops[loops[0]];
        int64_t period = row / tsri_gcd(row, outer.stride[TARGET]);
        int64_t inner = tsri_piece_reach(&piece, TSR_SIDE_TARGET, count - 1, loops + 1);
        bool repeats = outer.length / period > 1;
        int64_t turns = repeats ? outer.length - outer.length % period
                                : TSRI_MAX(turns_below(&outer, TSR_SIDE_TARGET, room - inner), 1);
        tsri_piece head = tsri_piece_narrow(&piece, loops[0], 0, turns);
        if (repeats)
            TSRI_TRY(factor_loop(&head, loops[0], period));
        TSRI_TRY(cut_into_rows(head, dim, row, pool, out));
        if (turns == outer.length)
            return TSR_OK;
        piece = tsri_piece_narrow(&piece, loops[0], turns, outer.length);
    }
}

tsr_status tsri_assembly_unflatten(tsri_assembly *assembly, int dim, int64_t outer, int64_t inner,
                                   tsri_piece_pool *pool)
{
    tsri_assembly_unsqueeze(assembly, dim);
    tsri_pieces parts = {0};
    for (const tsri_piece *piece = assembly->pieces.first; piece; piece = piece->next)
        TSRI_TRY(cut_into_rows(*piece, dim + 1, inner, pool, &parts));
    assembly->pieces = parts;
    assembly->shape.lengths[dim] = outer;
    assembly->shape.lengths[dim + 1] = inner;
    return TSR_OK;
}
