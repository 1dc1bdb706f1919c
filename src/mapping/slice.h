/* A layout restricted to one side of a piece.
 *
 * The slice is a tensor with a dimension for each loop. It has a layout if every rank holds a
 * product of indices of the loops, and it needs no copy if those lie at even strides in the rank's
 * local tensor. Otherwise the piece must be cut, which in the end always succeeds. */
#ifndef TSRI_MAPPING_SLICE_H
#define TSRI_MAPPING_SLICE_H

#include "base/table.h"
#include "mapping/piece.h"

enum {
    TSRI_MAX_SLICE_WORK = 1 << 26 /* Ranges that are looked at for one target. */
};

typedef struct tsri_slice {
    const tsr_layout *layout; /* NULL if the piece must be cut. */
    int cut_loop;
    int64_t cut_at;
    /* Where the rank's part lies, in indices of its local tensor. */
    int64_t start[TSR_MAX_DIMS]; /* By dimension. */
    int64_t step[TSR_MAX_DIMS];  /* By loop, along that loop's dimension. */
} tsri_slice;

/* A model repeats its slices in every layer, so each is worked out once. */
typedef struct tsri_slicer {
    int rank;
    int64_t work_left;
    tsri_table slices;
    tsri_table layouts; /* By value, each with a reference. */
    tsri_arena arena;
    tsri_arena scratch;
} tsri_slicer;

/* The piece has at most TSR_MAX_DIMS loops, and `layout` outlives the slicer. */
tsr_status tsri_slicer_find(tsri_slicer *slicer, const tsr_layout *layout, const tsri_piece *piece,
                            tsr_side side, const tsri_slice **out);

/* Gives the slicer's equal layout, which it first takes a reference to if it has none. */
tsr_status tsri_slicer_keep(tsri_slicer *slicer, const tsr_layout *layout, const tsr_layout **out);

/* Releases all but `layouts`. */
void tsri_slicer_finish(tsri_slicer *slicer);

#endif
