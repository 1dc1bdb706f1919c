/* From the layout of some elements to that of the entries which stand for them: the scales of their
 * blocks, or the bytes that pack them. */
#ifndef TSRI_SYNC_COARSEN_H
#define TSRI_SYNC_COARSEN_H

#include "placement/layout.h"

/* It is compared as bytes. Arrays are by dimension. */
typedef struct tsri_coarsening {
    int64_t divisor[TSR_MAX_DIMS]; /* The elements of one entry. */
    int64_t phase[TSR_MAX_DIMS];   /* Where index 0 lies in its entry. */
    int64_t factor[TSR_MAX_DIMS];  /* Each entry becomes this many indices of the result. */
    /* Nonzero: a rank gets every entry that it has an element of, so shards may come to overlap.
     * Otherwise it gets those whose first element it has. */
    int64_t outward;
} tsri_coarsening;

/* One that changes nothing. */
tsri_coarsening tsri_no_coarsening(void);

/* `layout` has no Partial. The result has the same ranks, maybe on a mesh of another shape. */
tsr_status tsri_coarsen(const tsr_layout *layout, const tsri_coarsening *how, tsr_layout **out);

/* The first shard that begins or ends inside an entry, other than at an end of the tensor. */
typedef struct tsri_miscut {
    int rank; /* -1 if there is none. */
    int64_t begin;
    int64_t end;
} tsri_miscut;

tsr_status tsri_find_miscut(const tsr_layout *layout, int dim, int64_t divisor, tsri_miscut *out);

#endif
