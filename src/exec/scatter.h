/* Scattered boxes, whose indices are not consecutive in a local tensor, as those of a block-cyclic
 * shard are not. Such a box travels just as a plain one with the same extent would. Each slice of
 * it is then copied as a few strided boxes, whose number does not grow with that of the blocks. */
#ifndef TSRI_EXEC_SCATTER_H
#define TSRI_EXEC_SCATTER_H

#include "exec/cursor.h"

/* One dimension of a task, which steps along a dimension of a slice. */
typedef struct tsri_loop {
    int dim;
    int64_t count;
    const int64_t *step; /* By tsri_side. */
} tsri_loop;

/* A strided box within a slice. */
typedef struct tsri_strided_box {
    int ndim; /* The slice's. */
    int loop_count;
    int64_t offset[3][TSR_MAX_DIMS]; /* By tsri_side, from where a plain slice would start. */
    tsri_loop loops[TSR_MAX_DIMS];   /* From the innermost. */
} tsri_strided_box;

typedef tsr_status tsri_strided_box_visit(void *user, const tsri_strided_box *box);

/* Visits strided boxes that make up a slice of a scattered part. Stops at the first
 * failure. */
tsr_status tsri_slice_scatter(const tsri_part *part, const tsri_slice *slice,
                              tsri_strided_box_visit *visit, void *user);

/* Gives a task the dimensions of a strided box. */
static inline void tsri_strided_box_shape(const tsri_strided_box *box, tsri_task *task)
{
    task->ndim = box->loop_count;
    for (int i = 0; i < box->loop_count; i++)
        task->extent[box->loop_count - 1 - i] = box->loops[i].count;
}

/* Turns the view that the slice would have if it were plain into that of the strided box. */
static inline void tsri_strided_box_view(const tsri_strided_box *box, tsri_side side,
                                         tsri_view *view)
{
    const tsri_view plain = *view;
    for (int d = 0; d < box->ndim; d++)
        view->data += box->offset[side][d] * plain.stride[d];
    for (int i = 0; i < box->loop_count; i++)
        view->stride[box->loop_count - 1 - i] =
            box->loops[i].step[side] * plain.stride[box->loops[i].dim];
}

/* The bytes that typically lie together in a box of a part, in a tensor with these strides. */
int64_t tsri_part_contiguous_bytes(const tsri_part *part, uint32_t index, const int64_t *stride);

#endif
