/* A checkpoint that is being written. One rank creates, seals and commits it, and all write. */
#ifndef TSRI_CHECKPOINT_DRAFT_H
#define TSRI_CHECKPOINT_DRAFT_H

#include "checkpoint/arrange.h"
#include "checkpoint/chunks.h"
#include "checkpoint/staging.h"

typedef struct tsri_draft {
    tsr_checkpoint *catalog;
    tsri_staging staging;
    uint64_t *sums; /* By stored tensor. */
    int descriptor; /* Of the file that this rank wrote last, or -1. */
    size_t file;
    bool changes_schemes; /* It is asked to quantise, or to dequantise. */
    uint32_t *maxima;     /* By matrix scale. */
    char *parts;          /* Of the slab that is being quantised. */
} tsri_draft;

#define TSRI_DRAFT_INIT ((tsri_draft){.staging = TSRI_STAGING_INIT(NULL), .descriptor = -1})

/* Makes the catalog, and touches no file. */
tsr_status tsri_draft_arrange(tsri_draft *draft, const char *folder, size_t count,
                              const tsri_entry *entries, const tsri_arrangement *how);

/* Makes the staged files, at their full lengths, and sets where the data starts in each. */
tsr_status tsri_draft_create(tsri_draft *draft, const char *values);

/* Whether a tensor or a view is written chunk by chunk. Slabs write the parts that are made. */
bool tsri_draft_takes(const tsri_stored *tensor);

/* Takes the memory for quantising. */
tsr_status tsri_draft_expect(tsri_draft *draft, const tsri_chunks *chunks);

/* Whether any weight is quantised under a scale for a whole matrix. Then every chunk that
 * tsri_draft_measures() is measured, before any is taken. */
bool tsri_draft_needs_maxima(const tsri_draft *draft);
bool tsri_draft_measures(const tsri_chunk *chunk);
tsr_status tsri_draft_measure(void *draft, const tsri_chunk *chunk, char *data);

/* Makes the stored bytes of a chunk: it quantises a slab, and fills a note. It adds each range to
 * its tensor's sum and gives it to `visit`, of which tsri_draft_write() is one. */
tsr_status tsri_draft_take(tsri_draft *draft, const tsri_chunk *chunk, char *data,
                           tsri_chunk_visit visit, void *user);

tsr_status tsri_draft_write(void *user, const tsri_chunk *chunk, char *data);

/* Syncs what this rank has written. */
tsr_status tsri_draft_sync(tsri_draft *draft);

/* Writes the headers and all else that a commit needs, once the sums are complete. */
tsr_status tsri_draft_seal(tsri_draft *draft);

/* For a draft that no rank will commit: removes its files and lets go of the folder. */
void tsri_draft_discard(tsri_draft *draft);

void tsri_draft_finish(tsri_draft *draft);

#endif
