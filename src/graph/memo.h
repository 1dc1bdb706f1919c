/* Results kept under the words that determine them. This is how equal layers are solved once. */
#ifndef TSRI_GRAPH_MEMO_H
#define TSRI_GRAPH_MEMO_H

#include "base/arena.h"
#include "base/table.h"

/* All zeros is empty. */
typedef struct tsri_memo {
    tsri_arena arena;
    tsri_table entries;
    uint64_t *key; /* The one that is being put together. */
    size_t length;
    size_t capacity;
    bool failed;
} tsri_memo;

/* Appends to the key. A failure is reported by tsri_memo_find(). */
void tsri_memo_add(tsri_memo *memo, uint64_t word);

/* Gives the place of the key's result, which holds NULL if the key is new, and starts a new key. */
tsr_status tsri_memo_find(tsri_memo *memo, void ***out);

void tsri_memo_free(tsri_memo *memo);

#endif
