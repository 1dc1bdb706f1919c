/* Deciding what a new checkpoint has: its names, its types and the file for each tensor. */
#ifndef TSRI_CHECKPOINT_ARRANGE_H
#define TSRI_CHECKPOINT_ARRANGE_H

#include "checkpoint/catalog.h"
#include "checkpoint/ties.h"

typedef struct tsri_arrangement {
    const tsr_mapping *mapping; /* From the entries' names to the stored ones. */
    tsr_dtype dtype;            /* These are as in tsr_save_opts. */
    uint64_t max_file_bytes;
    tsr_scheme quantize;
    const char *unquantized;
} tsri_arrangement;

/* Fills an empty catalog from entries whose ties are resolved. */
tsr_status tsri_arrange(tsr_checkpoint *catalog, size_t count, const tsri_entry *entries,
                        const tsri_arrangement *how);

/* Sets the values, which may be NULL, and adds a file for them if there is no extra one. */
tsr_status tsri_arrange_values(tsr_checkpoint *catalog, const char *values);

#endif
