/* Reading the chunks of an open checkpoint, and checking their sums. */
#ifndef TSRI_CHECKPOINT_READER_H
#define TSRI_CHECKPOINT_READER_H

#include "checkpoint/chunks.h"

/* It keeps one file open at a time. */
typedef struct tsri_reader {
    const tsr_checkpoint *catalog;
    int descriptor;
    size_t file;
    uint64_t *sums; /* By stored tensor, of the chunks so far. */
} tsri_reader;

/* Finish the reader even after a failure. One that is all zeros may be finished too. */
tsr_status tsri_reader_init(const tsr_checkpoint *catalog, tsri_reader *out);
void tsri_reader_finish(tsri_reader *reader);

static inline bool tsri_is_verified(const tsr_checkpoint *catalog, const tsri_stored *tensor)
{
    return catalog->verifies && tensor->listed.has_checksum;
}

/* `is_first` adds the chunk to its tensor's sum. */
tsr_status tsri_reader_read(tsri_reader *reader, const tsri_chunk *chunk, bool is_first,
                            char *data);

/* Compares a tensor's sum, once it has all the chunks, with its checksum. */
tsr_status tsri_reader_check(const tsri_reader *reader, const tsri_stored *tensor);

/* The failure for a tensor that has no dtype here. */
tsr_status tsri_unsupported_tensor(const tsr_checkpoint *catalog, const tsri_stored *tensor);

#endif
