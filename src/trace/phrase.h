/* Ranks and operations in plain words. */
#ifndef TSRI_TRACE_PHRASE_H
#define TSRI_TRACE_PHRASE_H

#include "trace/merged.h"

typedef struct tsri_phrase {
    char text[256];
} tsri_phrase;

/* "rank 2" or "ranks 0-3, 8", cut short if it is long. */
tsri_phrase tsri_phrase_ranks(tsri_ranks ranks);

/* "all_gather #5 of ranks 0-3 (64 f32, step 0 of plan 0123456789abcdef)". A collective reads the
 * same on each member that issued it correctly. */
tsri_phrase tsri_phrase_operation(const tsri_trace_entry *entry);

typedef struct tsri_payload {
    int64_t count;   /* -1 if there is none that all ranks share. */
    tsr_dtype dtype; /* TSR_DTYPE_NONE if there is none that all ranks share. */
} tsri_payload;

/* The elements on which all ranks in an operation agree, however unevenly they share them. */
tsri_payload tsri_entry_payload(const tsri_trace_entry *entry);

#endif
