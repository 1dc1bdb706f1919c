/* Steps through a box one plane at a time. A plane is the two innermost loops of its nest. */
#ifndef TSRI_KERNELS_WALK_H
#define TSRI_KERNELS_WALK_H

#include "kernels/nest.h"

typedef struct tsri_walk {
    tsri_nest nest;
    int64_t index[TSR_MAX_DIMS]; /* The position in each loop from 2 up. */
} tsri_walk;

static inline void tsri_walk_start(tsri_walk *walk, const tsri_task *task)
{
    tsri_task_simplify(task, &walk->nest);
    for (int k = 2; k < TSR_MAX_DIMS; k++)
        walk->index[k] = 0;
}

/* A loop that the nest lacks runs once. */
static inline int64_t tsri_walk_extent(const tsri_walk *walk, int loop)
{
    return loop < walk->nest.depth ? walk->nest.extent[loop] : 1;
}

static inline int64_t tsri_walk_stride(const tsri_walk *walk, const tsri_view *view, int loop)
{
    return loop < walk->nest.depth ? view->stride[walk->nest.dim[loop]] : 0;
}

/* Whether the innermost loop passes over adjacent items of `size` bytes. */
static inline bool tsri_walk_is_dense(const tsri_walk *walk, const tsri_view *view, int64_t size)
{
    return walk->nest.depth == 0 || view->stride[walk->nest.dim[0]] == size;
}

/* Where the current plane of `view` starts. */
static inline char *tsri_walk_origin(const tsri_walk *walk, const tsri_view *view)
{
    int64_t offset = 0;
    for (int k = 2; k < walk->nest.depth; k++)
        offset += walk->index[k] * view->stride[walk->nest.dim[k]];
    return view->data + offset;
}

/* Returns false after the last plane. */
static inline bool tsri_walk_next(tsri_walk *walk)
{
    for (int k = 2; k < walk->nest.depth; k++) {
        if (++walk->index[k] < walk->nest.extent[k])
            return true;
        walk->index[k] = 0;
    }
    return false;
}

/* Before the first plane: removes loop 0, which the caller treats as one item. */
static inline void tsri_walk_drop_innermost(tsri_walk *walk)
{
    tsri_nest *nest = &walk->nest;
    nest->depth--;
    for (int k = 0; k < nest->depth; k++) {
        nest->dim[k] = nest->dim[k + 1];
        nest->extent[k] = nest->extent[k + 1];
    }
}

/* Before the first plane: exchanges two loops. */
static inline void tsri_walk_swap(tsri_walk *walk, int a, int b)
{
    const tsri_nest before = walk->nest;
    walk->nest.dim[a] = before.dim[b];
    walk->nest.dim[b] = before.dim[a];
    walk->nest.extent[a] = before.extent[b];
    walk->nest.extent[b] = before.extent[a];
}

/* Before the first plane: if `view` is transposed, makes its shortest stride loop 1, so that a
 * plane holds whole cache lines of both it and the output. Returns whether it is. */
static inline bool tsri_walk_find_transpose(tsri_walk *walk, const tsri_view *view)
{
    tsri_nest *nest = &walk->nest;
    int best = 0;
    for (int k = 1; k < nest->depth; k++) {
        const int64_t length = tsri_stride_length(view->stride[nest->dim[k]]);
        if (length != 0 && length < tsri_stride_length(view->stride[nest->dim[best]]))
            best = k;
    }
    if (best == 0)
        return false;
    tsri_walk_swap(walk, 1, best);
    return true;
}

#endif
