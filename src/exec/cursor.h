/* A position in the stream of a channel's parts, and the boxes that a stretch of it covers. */
#ifndef TSRI_EXEC_CURSOR_H
#define TSRI_EXEC_CURSOR_H

#include "exec/schedule.h"

typedef struct tsri_cursor {
    const tsri_part *part; /* NULL at the end of the channel. */
    size_t repetition;
    int64_t done;        /* Elements of this repetition. */
    int64_t done_in_box; /* Elements of its current box, once some are done. */
    uint32_t box;
} tsri_cursor;

/* A box of consecutive elements of the stream. */
typedef struct tsri_slice {
    int64_t count;
    uint32_t box;                    /* Of the part, in which it lies. */
    int64_t *extent;                 /* The caller points this at room for the extent. */
    const int64_t *from;             /* Its start in the sender's buffer. */
    const int64_t *to;               /* Its start in the receiver's buffer. */
    int64_t starts[2][TSR_MAX_DIMS]; /* Room for the starts of less than a whole box. */
} tsri_slice;

/* Moves a cursor that is at the start of a repetition to the start of the next. */
static inline void tsri_cursor_next(tsri_cursor *cursor)
{
    if (++cursor->repetition < cursor->part->repeat)
        return;
    cursor->repetition = 0;
    cursor->part = cursor->part->next;
}

/* The elements left in this repetition. */
static inline int64_t tsri_cursor_left(const tsri_cursor *cursor)
{
    return cursor->part->count - cursor->done;
}

void tsri_cursor_take_some(tsri_cursor *cursor, int64_t limit, tsri_slice *slice);

/* Takes the largest box of at most `limit` elements, and moves past it. */
static inline void tsri_cursor_take(tsri_cursor *cursor, int64_t limit, tsri_slice *slice)
{
    const tsri_part *part = cursor->part;
    if (cursor->done || part->box_count > 1 || part->count > limit || part->is_cut) {
        tsri_cursor_take_some(cursor, limit, slice);
        return;
    }
    for (int d = 0; d < part->ndim; d++)
        slice->extent[d] = part->boxes[d];
    slice->count = part->count;
    slice->box = 0;
    slice->from = part->boxes + part->ndim;
    slice->to = slice->from + part->ndim;
    tsri_cursor_next(cursor);
}

/* Moves past elements of this repetition. */
void tsri_cursor_skip(tsri_cursor *cursor, int64_t count);

/* The view of a slice that starts at `start` in a tensor. */
static inline void tsri_view_at(char *data, const int64_t *stride, int ndim, const int64_t *start,
                                tsri_view *view)
{
    for (int d = 0; d < ndim; d++) {
        data += start[d] * stride[d];
        view->stride[d] = stride[d];
    }
    view->data = data;
}

/* The view of a box stored in row-major order. */
static inline void tsri_view_packed(char *data, int ndim, const int64_t *extent, size_t size,
                                    tsri_view *view)
{
    int64_t stride = (int64_t)size;
    for (int d = ndim - 1; d >= 0; d--) {
        view->stride[d] = stride;
        stride *= extent[d];
    }
    view->data = data;
}

#endif
