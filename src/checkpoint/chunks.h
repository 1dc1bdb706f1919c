/* Cutting stored tensors into chunks, and their checksums.
 *
 * A *block* is a run of whole rows that is as long as it can be within TSRI_BLOCK_BYTES. A tensor's
 * checksum is the sum of its blocks' hashes, so ranks can take the blocks in any order. A *chunk*
 * is a run of whole blocks: one box of the tensor, and one range of the file. */
#ifndef TSRI_CHECKPOINT_CHUNKS_H
#define TSRI_CHECKPOINT_CHUNKS_H

#include "checkpoint/catalog.h"

enum {
    TSRI_BLOCK_BYTES = 16 << 10, /* Part of the format. */
    TSRI_LEAST_SCRATCH = 4 * TSRI_BLOCK_BYTES
};

typedef struct tsri_chunk {
    const tsri_stored *tensor;
    uint64_t offset; /* In the tensor's bytes. */
    size_t bytes;
    int64_t corner[TSR_MAX_DIMS];
    tsr_layout *layout; /* Of the box, on one rank. */
} tsri_chunk;

/* What a chunk adds to its tensor's checksum. */
uint64_t tsri_chunk_checksum(const tsri_chunk *chunk, const char *data);

/* Moves `chunk` on to the next one of at most `longest` bytes, which is a block or more. Start from
 * zeros, apart from the tensor. False at the end. It sets only the offset and the bytes. */
bool tsri_chunk_advance(tsri_chunk *chunk, size_t longest);

typedef struct tsri_chunks {
    const tsr_checkpoint *catalog;
    tsri_chunk *items; /* In the catalog's order. An empty tensor has one. */
    size_t count;
    size_t capacity;
    size_t *first; /* By stored tensor, and then the count. */
} tsri_chunks;

/* Cuts every tensor that has a dtype, and lays each chunk on `rank`. A large tensor is cut at least
 * where an even shard of `sharers` ranks would be. Finish the chunks even after a failure. */
tsr_status tsri_chunks_cut(const tsr_checkpoint *catalog, int rank, size_t longest, int sharers,
                           tsri_chunks *out);
void tsri_chunks_finish(tsri_chunks *chunks);

/* Chunks as a lowering takes them. */
typedef struct tsri_named_chunks {
    size_t count;
    tsr_named_tensor *tensors;
    size_t *chunks; /* The index of each. */
} tsri_named_chunks;

/* Lists the model's chunks or the extra ones. With `with_ties`, a chunk is listed under each of its
 * names. Finish the list even after a failure. */
tsr_status tsri_chunks_name(const tsri_chunks *chunks, bool is_extra, bool with_ties,
                            tsri_named_chunks *out);
void tsri_named_chunks_finish(tsri_named_chunks *named);

/* The layout of a whole tensor on one rank. */
tsr_status tsri_layout_on(int rank, int ndim, const int64_t *shape, tsr_layout **out);

/* Refuses a cap that leaves no room for a block. */
tsr_status tsri_check_scratch_limit(size_t limit);

#endif
