/* A part of a task, as the loops that one record of the table will run. */
#ifndef TSRI_KERNELS_CUDA_BOX_H
#define TSRI_KERNELS_CUDA_BOX_H

#include "kernels/cuda/table.h"

enum {
    /* The bytes of an element, as one more dimension. Its stride is 1 in every operand. */
    TSRI_CUDA_BYTE_DIM = TSR_MAX_DIMS,
    TSRI_CUDA_MAX_DEPTH = TSR_MAX_DIMS + 3 /* The byte dimension, and two loops from tiling. */
};

/* One loop: `extent` moves of `step` indices along a dimension of the task. */
typedef struct tsri_cuda_range {
    int dim;
    int64_t step;
    int64_t extent;
} tsri_cuda_range;

/* Describes all the operands at once, so that cutting it costs the same however many they are. */
typedef struct tsri_cuda_box {
    const tsri_task *task; /* A fill has one input here: see TSRI_CUDA_FILL. */
    tsri_cuda_path path;
    int unit_bytes; /* Of a copy or a fill. */
    int depth;
    tsri_cuda_range loops[TSRI_CUDA_MAX_DEPTH];
    int64_t origin[TSR_MAX_DIMS + 1];
} tsri_cuda_box;

/* Operand 0 is the output; the inputs follow. */
static inline const tsri_view *tsri_cuda_box_view(const tsri_cuda_box *box, int operand)
{
    return operand == 0 ? &box->task->out : &box->task->inputs[operand - 1];
}

static inline int64_t tsri_cuda_box_stride(const tsri_cuda_box *box, int operand, int loop)
{
    const tsri_cuda_range *range = &box->loops[loop];
    if (range->dim == TSRI_CUDA_BYTE_DIM)
        return range->step;
    return range->step * tsri_cuda_box_view(box, operand)->stride[range->dim];
}

static inline char *tsri_cuda_box_data(const tsri_cuda_box *box, int operand)
{
    const tsri_view *view = tsri_cuda_box_view(box, operand);
    int64_t offset = box->origin[TSRI_CUDA_BYTE_DIM];
    for (int dim = 0; dim < box->task->ndim; dim++)
        offset += box->origin[dim] * view->stride[dim];
    return view->data + offset;
}

/* The widest access, up to 16 bytes, that suits the operand wherever loops from `loop` up go. */
static inline int tsri_cuda_box_alignment(const tsri_cuda_box *box, int operand, int loop)
{
    uint64_t bits = (uintptr_t)tsri_cuda_box_data(box, operand) | TSRI_CUDA_VECTOR_BYTES;
    for (; loop < box->depth; loop++)
        bits |= (uint64_t)tsri_cuda_box_stride(box, operand, loop);
    return (int)(bits & (0 - bits));
}

static inline int64_t tsri_cuda_box_units(const tsri_cuda_box *box)
{
    int64_t units = 1;
    for (int loop = 0; loop < box->depth; loop++)
        units *= box->loops[loop].extent;
    return units;
}

/* Whether an empty table could take the box as one record. */
bool tsri_cuda_box_fits(const tsri_cuda_box *box);

/* Writes the record of such a box, after a flush if there is no room. */
tsr_status tsri_cuda_batch_append(tsri_cuda_batch *batch, const tsri_cuda_box *box);

#endif
