/* A position in the stream of a lane's parts, and the boxes that a stretch of it covers. */
#ifndef TSRI_RESHARD_RUN_CURSOR_H
#define TSRI_RESHARD_RUN_CURSOR_H

#include "kernels/kernel.h"
#include "reshard/schedule.h"

typedef struct tsri_cursor {
    const tsri_part *part; /* NULL at the end of the lane. */
    int64_t done;          /* Elements of the part, */
    int64_t done_in_box;   /* and of its current box. */
    uint32_t box;
} tsri_cursor;

/* A box of consecutive elements of the stream. */
typedef struct tsri_slice {
    int64_t count;
    int64_t *extent;                 /* Where to write it: the caller sets this. */
    const int64_t *from;             /* Where it starts in the sender's local tensor, */
    const int64_t *to;               /* and in the receiver's. */
    int64_t starts[2][TSR_MAX_DIMS]; /* Those two, unless they are the box's own. */
} tsri_slice;

static inline int64_t tsri_cursor_left(const tsri_cursor *cursor)
{
    return cursor->part->count - cursor->done;
}

void tsri_cursor_take_some(tsri_cursor *cursor, int64_t limit, tsri_slice *slice);

/* Takes the largest box of at most `limit` elements, and moves past it. */
static inline void tsri_cursor_take(tsri_cursor *cursor, int64_t limit, tsri_slice *slice)
{
    const tsri_part *part = cursor->part;
    if (cursor->done || part->box_count > 1 || part->count > limit) {
        tsri_cursor_take_some(cursor, limit, slice);
        return;
    }
    for (int d = 0; d < part->ndim; d++)
        slice->extent[d] = part->boxes[d];
    slice->count = part->count;
    slice->from = part->boxes + part->ndim;
    slice->to = slice->from + part->ndim;
    cursor->part = part->next;
}

/* Moves past elements of the current part. */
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
