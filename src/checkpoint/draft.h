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
} tsri_draft;

#define TSRI_DRAFT_INIT ((tsri_draft){.staging = TSRI_STAGING_INIT(NULL), .descriptor = -1})

/* Makes the catalog, and touches no file. */
tsr_status tsri_draft_arrange(tsri_draft *draft, const char *folder, size_t count,
                              const tsri_entry *entries, const tsri_arrangement *how);

/* Makes the staged files, at their full lengths, and sets where the data starts in each. */
tsr_status tsri_draft_create(tsri_draft *draft, const char *values);

/* Adds a chunk to its tensor's sum. */
void tsri_draft_sum(tsri_draft *draft, const tsri_chunk *chunk, const char *data);

tsr_status tsri_draft_write(tsri_draft *draft, const tsri_chunk *chunk, const char *data);

/* Syncs what this rank has written. */
tsr_status tsri_draft_sync(tsri_draft *draft);

/* Writes the headers and all else that a commit needs, once the sums are complete. */
tsr_status tsri_draft_seal(tsri_draft *draft);

/* For a draft that no rank will commit: removes its files and lets go of the folder. */
void tsri_draft_discard(tsri_draft *draft);

void tsri_draft_finish(tsri_draft *draft);

#endif
