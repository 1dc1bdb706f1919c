/* A lowering, and the making of its moves from pieces. */
#ifndef TSRI_MAPPING_LOWERING_H
#define TSRI_MAPPING_LOWERING_H

#include "mapping/boxes.h"
#include "mapping/slice.h"

struct tsr_lowering {
    size_t count;
    tsr_move *moves;
    tsr_strides *strides;
    tsr_slices *slices;
    tsri_table layouts; /* Holds a reference to each. */
    tsri_arena arena;   /* Holds the names and the strides. */
};

typedef struct tsri_lowered_move {
    tsr_move move;
    tsr_strides strides;
    tsr_slices slices;
    size_t number; /* In the order of making. */
} tsri_lowered_move;

/* Collects moves, for the targets in any order. */
typedef struct tsri_move_list {
    const tsr_named_tensor *sources;
    tsri_boxes boxes;
    const tsr_named_tensor *targets;
    tsri_piece_pool pool;
    tsri_slicer slicer;
    tsri_arena arena;
    tsri_lowered_move *items;
    size_t count;
    size_t capacity;
} tsri_move_list;

/* Adds the move from a source to a target of the same shape, neither of which is a box. */
tsr_status tsri_move_list_add_whole(tsri_move_list *list, size_t source, size_t target);

/* Adds the moves that fill a target from an assembly of its whole shape. */
tsr_status tsri_move_list_add(tsri_move_list *list, const tsri_assembly *assembly, size_t target);

/* Releases the list. If `status` is TSR_OK, its moves become a lowering. */
tsr_status tsri_move_list_finish(tsri_move_list *list, tsr_status status, tsr_lowering **out);

#endif
