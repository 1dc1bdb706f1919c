/* Cutting stored tensors into chunks, and their checksums.
 *
 * A *block* is a run of whole rows that is as long as it can be within TSRI_BLOCK_BYTES. A tensor's
 * checksum is the sum of its blocks' hashes, so ranks can take the blocks in any order. A *chunk*
 * is a run of whole blocks: one box of the tensor, and one range of the file. A part of a
 * quantised weight whose scheme is recorded has blocks of one row, so that slabs are whole blocks.
 *
 * A quantised weight also has a *view*: the wide tensor that it stands for. The chunks of a view
 * are slabs, which slabs.h describes. A view's `index` is its weight's, after the stored tensors'.
 */
#ifndef TSRI_CHECKPOINT_CHUNKS_H
#define TSRI_CHECKPOINT_CHUNKS_H

#include "checkpoint/catalog.h"

enum {
    TSRI_BLOCK_BYTES = 16 << 10, /* Part of the format. */
    TSRI_LEAST_SCRATCH = 4 * TSRI_BLOCK_BYTES,
    TSRI_WINDOW_SLACK = 128 /* What a buffer needs besides its chunk. */
};

typedef struct tsri_chunk {
    const tsri_stored *tensor;
    uint64_t offset; /* In the tensor's bytes. */
    size_t bytes;
    int64_t corner[TSR_MAX_DIMS];
    tsr_layout *layout; /* Of the box, on one rank. */
} tsri_chunk;

typedef tsr_status (*tsri_chunk_visit)(void *user, const tsri_chunk *chunk, char *data);

/* What a chunk adds to its tensor's checksum. */
uint64_t tsri_chunk_checksum(const tsri_chunk *chunk, const char *data);

/* The tensor is not empty, and has at least two dimensions. */
int64_t tsri_rows_in_block(const tsri_stored *tensor);

/* Moves `chunk` on to the next one of at most `longest` bytes, which is a block or more. Start from
 * zeros, apart from the tensor. False at the end. It sets only the offset and the bytes. */
bool tsri_chunk_advance(tsri_chunk *chunk, size_t longest);

typedef struct tsri_chunks {
    const tsr_checkpoint *catalog;
    tsri_chunk *items; /* In the catalog's order. An empty tensor has one. */
    size_t count;
    size_t capacity;
    size_t *first;       /* By stored tensor, then by view, and then the count. */
    tsri_stored *views;  /* By weight. */
    size_t longest;      /* The most bytes in a chunk, */
    size_t longest_slab; /* and in the parts of a slab. */
} tsri_chunks;

typedef struct tsri_cutting {
    int rank; /* On which each chunk is laid. */
    size_t longest;
    int sharers; /* A large tensor is cut at least where an even shard of so many ranks would be. */
    /* By weight: the type of its view, or none if that will not be read. NULL for `made_from`. */
    const tsr_dtype *wide;
    /* A slab may pass `longest`, but not one of `shares` parts of `limit`, unless that is 0. */
    size_t limit;
    size_t shares;
    /* Optional, by index: chunks end at the multiples of this many rows, where they can. */
    const int64_t *steps;
} tsri_cutting;

/* Cuts every tensor that has a dtype, and every view. Finish the chunks even after a failure. */
tsr_status tsri_chunks_cut(const tsr_checkpoint *catalog, const tsri_cutting *how,
                           tsri_chunks *out);
void tsri_chunks_finish(tsri_chunks *chunks);

static inline size_t tsri_index_count(const tsr_checkpoint *catalog)
{
    return catalog->stored_count + catalog->weight_count;
}

/* Chunks as a lowering takes them. */
typedef struct tsri_named_chunks {
    size_t count;
    tsr_named_tensor *tensors;
    size_t *chunks; /* The index of each. */
    size_t *places; /* Where each begins in its chunk; NULL for zeros. */
} tsri_named_chunks;

typedef enum tsri_listing {
    TSRI_STORED_SOURCES, /* The stored tensors, under each of their names. */
    TSRI_WIDE_SOURCES,   /* The views likewise, and the tensors whose names those do not take. */
    TSRI_WIDE_TARGETS    /* The views that are quantised, and the tensors of no weight. */
} tsri_listing;

/* Whether a name of the catalog is in a listing. */
bool tsri_is_listed(const tsri_stored *tensor, tsri_listing listing);

/* Appends a tensor's chunks to a list that has room, or counts them in one that is all zeros. */
void tsri_chunks_name_one(const tsri_chunks *chunks, const tsri_stored *tensor, const char *name,
                          tsri_named_chunks *out);

/* Lists the model's chunks or the extra ones. Finish the list even after a failure. */
tsr_status tsri_chunks_name(const tsri_chunks *chunks, bool is_extra, tsri_listing listing,
                            tsri_named_chunks *out);

/* Makes an empty list with room. */
tsr_status tsri_named_chunks_init(size_t room, tsri_named_chunks *out);
void tsri_named_chunks_finish(tsri_named_chunks *named);

/* The layout of a whole tensor on one rank. */
tsr_status tsri_layout_on(int rank, int ndim, const int64_t *shape, tsr_layout **out);

/* Refuses a cap that leaves no room for a block. */
tsr_status tsri_check_scratch_limit(size_t limit);

#endif
