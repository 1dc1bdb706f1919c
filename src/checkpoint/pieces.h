/* Cutting stored tensors into pieces, and their checksums.
 *
 * A *block* is a run of whole rows that is as long as it can be within TSRI_BLOCK_BYTES. A tensor's
 * checksum is the sum of its blocks' hashes, so ranks can take the blocks in any order. A *piece* is
 * a run of whole blocks: one box of the tensor, and one range of the file. */
#ifndef TSRI_CHECKPOINT_PIECES_H
#define TSRI_CHECKPOINT_PIECES_H

#include "checkpoint/catalog.h"

enum {
    TSRI_BLOCK_BYTES = 16 << 10, /* Part of the format. */
    TSRI_LEAST_SCRATCH = 4 * TSRI_BLOCK_BYTES
};

typedef struct tsri_piece {
    const tsri_stored *tensor;
    uint64_t offset; /* In the tensor's bytes. */
    size_t bytes;
    int64_t corner[TSR_MAX_DIMS];
    tsr_layout *layout; /* Of the box, on one rank. */
} tsri_piece;

/* What a piece adds to its tensor's checksum. */
uint64_t tsri_piece_checksum(const tsri_piece *piece, const char *data);

/* Moves `piece` on to the next one of at most `longest` bytes, which is a block or more. Start from
 * zeros, apart from the tensor. False at the end. It sets only the offset and the bytes. */
bool tsri_piece_advance(tsri_piece *piece, size_t longest);

typedef struct tsri_pieces {
    const tsr_checkpoint *catalog;
    tsri_piece *items; /* In the catalog's order. An empty tensor has one. */
    size_t count;
    size_t capacity;
    size_t *first; /* By stored tensor, and then the count. */
} tsri_pieces;

/* Cuts every tensor that has a dtype, and lays each piece on `rank`. A large tensor is cut at least
 * where an even shard of `sharers` ranks would be. Finish the pieces even after a failure. */
tsr_status tsri_pieces_cut(const tsr_checkpoint *catalog, int rank, size_t longest, int sharers,
                           tsri_pieces *out);
void tsri_pieces_finish(tsri_pieces *pieces);

/* Pieces as a lowering takes them. */
typedef struct tsri_named_pieces {
    size_t count;
    tsr_named_tensor *tensors;
    size_t *pieces; /* The index of each. */
} tsri_named_pieces;

/* Lists the model's pieces or the extra ones. With `with_ties`, a piece is listed under each of its
 * names. Finish the list even after a failure. */
tsr_status tsri_pieces_name(const tsri_pieces *pieces, bool is_extra, bool with_ties,
                            tsri_named_pieces *out);
void tsri_named_pieces_finish(tsri_named_pieces *named);

/* The layout of a whole tensor on one rank. */
tsr_status tsri_layout_on(int rank, int ndim, const int64_t *shape, tsr_layout **out);

/* Refuses a cap that leaves no room for a block. */
tsr_status tsri_check_scratch_limit(size_t limit);

#endif
