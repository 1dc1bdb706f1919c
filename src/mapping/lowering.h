/* A lowering, and the making of its moves from pieces. */
#ifndef TSRI_MAPPING_LOWERING_H
#define TSRI_MAPPING_LOWERING_H

#include "mapping/boxes.h"
#include "mapping/slice.h"

/* Where one move's buffers lie. */
typedef struct tsri_slices {
    size_t source; /* An index into the sources, or TSR_PADDING: one zero, with strides of 0. */
    size_t target;
    int64_t source_offset; /* In bytes from the tensor's `data`. */
    int64_t target_offset;
} tsri_slices;

/* The moves that fill some targets from some sources. Each array has one entry for each move, in
 * the order of the targets. A move has its target's name. */
typedef struct tsri_lowered {
    size_t count;
    tsr_move *moves;
    tsr_strides *strides;
    tsri_slices *slices;
    tsri_table layouts; /* Holds a reference to each. */
    tsri_arena arena;   /* Holds the names and the strides. */
} tsri_lowered;

/* Lowers a mapping to moves between slices of the local tensors, each cast to its target's dtype.
 * The lists follow the rules of tsr_mapping_match(). Ranks that give the same names, layouts and
 * dtypes in the same order get the same moves, whose meshes may leave out ranks that hold none of
 * the slice. The offsets and strides are those of `rank`. */
tsr_status tsri_mapping_lower(const tsr_mapping *mapping, int rank, size_t source_count,
                              const tsr_named_tensor *sources, size_t target_count,
                              const tsr_named_tensor *targets, bool skip_missing,
                              tsri_lowered **out);

void tsri_lowered_destroy(tsri_lowered *lowering);

typedef struct tsri_lowered_move {
    tsr_move move;
    tsr_strides strides;
    tsri_slices slices;
    size_t number; /* In the order of making. */
} tsri_lowered_move;

/* Is given what fills a target: a piece, or NULL for all of a source of the same shape. Indices
 * count from the tensors' boxes. */
typedef tsr_status (*tsri_piece_visit)(void *user, const tsri_piece *piece, size_t source,
                                       size_t target);

/* Collects moves, for the targets in any order. */
typedef struct tsri_move_list {
    tsri_piece_visit visit; /* Optional: it gets the pieces, and no move is made. */
    void *user;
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

/* Adds the moves of one piece, whose indices count from the tensors' boxes. */
tsr_status tsri_move_list_add_piece(tsri_move_list *list, const tsri_piece *piece, size_t target);

/* Where this rank's part of a slice lies in the tensor's memory: its offset in bytes, and a stride
 * for each loop. Both are left as they are if the rank has no part. */
tsr_status tsri_move_list_locate(tsri_move_list *list, const tsr_named_tensor *tensor,
                                 const tsri_piece *piece, tsr_side side, const tsri_slice *slice,
                                 int64_t *offset, const int64_t **strides);

/* Runs tsri_mapping_lower() only as far as its pieces. */
tsr_status tsri_mapping_visit(const tsr_mapping *mapping, size_t source_count,
                              const tsr_named_tensor *sources, size_t target_count,
                              const tsr_named_tensor *targets, bool skip_missing,
                              tsri_piece_visit visit, void *user);

/* Frees what the list holds. */
void tsri_move_list_free(tsri_move_list *list);

/* Releases the list. If `status` is TSR_OK, its moves become a lowering. */
tsr_status tsri_move_list_finish(tsri_move_list *list, tsr_status status, tsri_lowered **out);

#endif
