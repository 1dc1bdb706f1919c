/* A context's scratch memory.
 *
 * A run claims scratch when it is prepared. The ordered runs have a pool, and so has each group's
 * lane. The runs of a pool execute one after another and keep nothing in scratch between runs, so
 * large claims share one block for each kind of memory, however many are in flight. A small claim
 * gets a block to itself, and so keeps no large one alive. */
#ifndef TSRI_COMM_SCRATCH_H
#define TSRI_COMM_SCRATCH_H

#include <tessera/context.h>

enum {
    TSRI_SCRATCH_ALIGNMENT = 16,
    TSRI_LEAST_SHARED_SCRATCH = 64 << 10
};

typedef struct tsri_scratch_block {
    struct tsri_scratch_block *next_kept;
    struct tsri_scratch_pool *pool; /* NULL unless it was made to be shared. */
    char *data;
    size_t bytes;
    size_t references;
    tsr_memory memory;
    bool kept; /* It is in the pool's list, which holds a reference. */
    bool lost; /* A transfer that could not be cancelled may use it, so it is never freed. */
} tsri_scratch_block;

/* All zeros claims nothing. A claim stays in place until it is dropped. */
typedef struct tsri_claim {
    struct tsri_claim *next;
    struct tsri_claim **link; /* What points to it in the pool's list; NULL if it does not share. */
    tsri_scratch_block *block; /* Another claim may change it, unless this one is `in_use`. */
    size_t bytes;
    bool in_use;
} tsri_claim;

typedef struct tsri_scratch_pool {
    /* By kind of memory. */
    tsri_scratch_block *shared[TSR_MEMORY_PINNED + 1];
    tsri_claim *sharers[TSR_MEMORY_PINNED + 1];

    tsri_scratch_block *kept;
} tsri_scratch_pool;

/* The bytes that a claim of `bytes` would allocate. */
size_t tsri_scratch_shortfall(const tsri_scratch_pool *pool, tsr_memory memory, size_t bytes);

/* Memory comes from the caller's allocator, if there is one. A failure changes no other claim.
 * With no pool, the claim gets a block to itself. */
tsr_status tsri_scratch_claim(tsr_context *context, tsri_scratch_pool *pool, tsr_memory memory,
                              size_t bytes, tsri_claim *claim);

/* The claim's last run has finished. */
void tsri_scratch_drop(tsr_context *context, tsri_claim *claim);

/* The same for a claim that runs were given as a buffer or a workspace. They cannot mark its block
 * as lost, so it is if any transfer could not be cancelled. */
void tsri_scratch_drop_buffer(tsr_context *context, tsri_claim *claim);

/* Ends `in_use`. If the shared block has been replaced meanwhile, the claim moves to the new one.
 */
void tsri_scratch_end_use(tsr_context *context, tsri_claim *claim);

/* The claim keeps its present block for good, since a graph has captured its address. */
void tsri_scratch_freeze(tsri_claim *claim);

/* The claim's present block lives as long as the context. */
void tsri_scratch_keep(tsr_context *context, const tsri_claim *claim);

/* Shrinks each shared block that is more than `slack` times as long as its largest claim. */
void tsri_scratch_trim(tsr_context *context, size_t slack);

/* Frees the blocks that were kept. Every claim has been dropped. */
void tsri_scratch_finish(tsr_context *context);

#endif
