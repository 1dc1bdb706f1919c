/* The fewest loops that walk a task's box, for any device. Compiles as C11 and C++. */
#ifndef TSRI_KERNELS_NEST_H
#define TSRI_KERNELS_NEST_H

#include "kernels/kernel.h"

/* Loop 0 is the innermost. Loop k runs `extent[k]` times and moves each operand by its own
 * `stride[dim[k]]`, so the operands are not copied. There may be thousands of them. */
typedef struct tsri_nest {
    int depth; /* 0 for one element. Otherwise every extent is at least 2. */
    int dim[TSR_MAX_DIMS];
    int64_t extent[TSR_MAX_DIMS];
} tsri_nest;

static inline int64_t tsri_stride_length(int64_t stride)
{
    return stride < 0 ? -stride : stride;
}

/* Whether, in every operand, a step along `outer` is `extent` steps along `inner`. */
static inline bool tsri_dims_merge(const tsri_task *task, int inner, int64_t extent, int outer)
{
    if (task->out.stride[outer] != task->out.stride[inner] * extent)
        return false;
    for (int i = 0; i < task->input_count; i++)
        if (task->inputs[i].stride[outer] != task->inputs[i].stride[inner] * extent)
            return false;
    return true;
}

/* Drops dimensions of extent 1, puts the output's shortest stride innermost, and merges
 * neighbours that are contiguous in every operand. Inline, because tasks can be tiny. */
static inline void tsri_task_simplify(const tsri_task *task, tsri_nest *nest)
{
    if (task->ndim == 2 && task->extent[0] > 1 && task->extent[1] > 1 &&
        tsri_stride_length(task->out.stride[1]) <= task->out.stride[0]) {
        /* Rows of a matrix: the commonest box, and already in order. */
        const bool merge = tsri_dims_merge(task, 1, task->extent[1], 0);
        nest->depth = merge ? 1 : 2;
        nest->dim[0] = 1;
        nest->dim[1] = 0;
        nest->extent[0] = merge ? task->extent[1] * task->extent[0] : task->extent[1];
        nest->extent[1] = task->extent[0];
        return;
    }

    int order[TSR_MAX_DIMS];
    int count = 0;
    for (int dim = task->ndim - 1; dim >= 0; dim--) {
        if (task->extent[dim] == 1)
            continue;
        const int64_t length = tsri_stride_length(task->out.stride[dim]);
        int at = count++;
        for (; at > 0 && tsri_stride_length(task->out.stride[order[at - 1]]) > length; at--)
            order[at] = order[at - 1];
        order[at] = dim;
    }

    int depth = 0;
    for (int i = 0; i < count; i++) {
        const int dim = order[i];
        if (depth > 0 &&
            tsri_dims_merge(task, nest->dim[depth - 1], nest->extent[depth - 1], dim)) {
            nest->extent[depth - 1] *= task->extent[dim];
        } else {
            nest->dim[depth] = dim;
            nest->extent[depth++] = task->extent[dim];
        }
    }
    nest->depth = depth;
}

#endif
