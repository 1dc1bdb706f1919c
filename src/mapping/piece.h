/* Pieces: copies that one nest of loops can make.
 *
 * Each loop advances along one dimension of the source and one of the target, by a stride of its
 * own on each side. The loops of a dimension nest: all the inner ones together reach less far than
 * the outer one's stride. A tensor that a rule makes is a list of disjoint pieces, and each step of
 * the rule edits their target sides. */
#ifndef TSRI_MAPPING_PIECE_H
#define TSRI_MAPPING_PIECE_H

#include <tessera/mapping.h>

#include "base/arena.h"

enum {
    TSRI_PIECE_DIMS = TSR_MAX_DIMS + 1, /* Interleaving needs one more for a moment. */
    TSRI_MAX_LOOPS = TSR_MAX_DIMS + 4,
    TSRI_MAX_PIECES = 1 << 18 /* That one use of a rule makes, those on the way included. */
};

typedef struct tsri_shape {
    int ndim;
    int64_t lengths[TSRI_PIECE_DIMS];
} tsri_shape;

/* Arrays of two are by tsr_side. */
typedef struct tsri_piece_loop {
    int64_t length; /* At least 2. */
    int64_t stride[2];
    int dim[2];
} tsri_piece_loop;

typedef struct tsri_piece {
    struct tsri_piece *next;
    size_t source; /* An index, or TSR_PADDING. */
    int loop_count;
    tsri_piece_loop loops[TSRI_MAX_LOOPS];
    int64_t offset[2][TSRI_PIECE_DIMS];
} tsri_piece;

/* All zeros is an empty list. */
typedef struct tsri_pieces {
    tsri_piece *first;
    tsri_piece *last;
} tsri_pieces;

/* Where pieces live. */
typedef struct tsri_piece_pool {
    tsri_arena arena;
    size_t count;
} tsri_piece_pool;

/* A tensor that is made of pieces. */
typedef struct tsri_assembly {
    tsri_shape shape;
    tsri_pieces pieces;
} tsri_assembly;

tsri_shape tsri_shape_of(int ndim, const int64_t *lengths);
void tsri_shape_insert(tsri_shape *shape, int dim, int64_t length);
void tsri_shape_remove(tsri_shape *shape, int dim);

/* Appends a copy of a piece. */
tsr_status tsri_pieces_add(tsri_pieces *pieces, const tsri_piece *piece, tsri_piece_pool *pool);

/* Lists the loops along one dimension, outermost first, and returns their number. */
int tsri_piece_loops_of(const tsri_piece *piece, tsr_side side, int dim, int *loops);

/* How far the listed loops advance together. */
int64_t tsri_piece_reach(const tsri_piece *piece, tsr_side side, int count, const int *loops);

/* The highest index that the piece has in one dimension. */
int64_t tsri_piece_last(const tsri_piece *piece, tsr_side side, int dim);

int64_t tsri_piece_volume(const tsri_piece *piece);

/* The part in which one loop runs from `begin` up to `end`. Later loops may be renumbered. */
tsri_piece tsri_piece_narrow(const tsri_piece *piece, int loop, int64_t begin, int64_t end);

/* Leaves in a listed piece the turns of a loop below `at`, and inserts the rest after it. */
tsr_status tsri_piece_cut(tsri_piece *piece, int loop, int64_t at, tsri_piece_pool *pool);

/* Puts the loops in the target's order, and merges those that one can replace. */
void tsri_piece_simplify(tsri_piece *piece);

/* Appends the parts whose index in one dimension is from `begin` up to `end`, and counts that index
 * from `begin`. */
tsr_status tsri_piece_clip(const tsri_piece *piece, tsr_side side, int dim, int64_t begin,
                           int64_t end, tsri_piece_pool *pool, tsri_pieces *out);

/* A whole source, or a block of padding. */
tsr_status tsri_assembly_of(size_t source, const tsri_shape *shape, tsri_piece_pool *pool,
                            tsri_assembly *out);

/* `out` may be `whole`. */
tsr_status tsri_assembly_slice(const tsri_assembly *whole, int dim, int64_t begin, int64_t end,
                               tsri_piece_pool *pool, tsri_assembly *out);

/* Concatenates, and takes over the pieces of `tail`. */
void tsri_assembly_append(tsri_assembly *head, int dim, const tsri_assembly *tail);

void tsri_assembly_transpose(tsri_assembly *assembly, int dim, int other);

/* Makes one dimension of `dim` and the next. */
void tsri_assembly_flatten(tsri_assembly *assembly, int dim);

/* Makes two dimensions of `dim`, whose length is their product. */
tsr_status tsri_assembly_unflatten(tsri_assembly *assembly, int dim, int64_t outer, int64_t inner,
                                   tsri_piece_pool *pool);

/* Add and remove a dimension of length 1. */
void tsri_assembly_unsqueeze(tsri_assembly *assembly, int dim);
void tsri_assembly_squeeze(tsri_assembly *assembly, int dim);

#endif
