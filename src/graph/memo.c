#include "graph/memo.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"

typedef struct entry {
    void *result;
    size_t length;
    uint64_t key[];
} entry;

void tsri_memo_add(tsri_memo *memo, uint64_t word)
{
    uint64_t *key = tsri_grow(memo->key, &memo->capacity, memo->length + 1, sizeof *key);
    memo->failed |= !key;
    if (!key)
        return;
    memo->key = key;
    key[memo->length++] = word;
}

static bool has_key(const void *item, const void *key)
{
    const entry *e = item;
    const tsri_memo *memo = key;
    return e->length == memo->length && memcmp(e->key, memo->key, e->length * sizeof *e->key) == 0;
}

tsr_status tsri_memo_find(tsri_memo *memo, void ***out)
{
    if (memo->failed)
        return TSR_ERR_NOMEM;
    uint64_t hash = 0;
    for (size_t i = 0; i < memo->length; i++)
        hash = tsri_hash(hash, memo->key[i]);
    entry *e = tsri_table_find(&memo->entries, hash, has_key, memo);
    if (!e) {
        size_t bytes = memo->length * sizeof *e->key;
        e = tsri_arena_alloc(&memo->arena, sizeof *e + bytes);
        if (!e || tsri_table_add(&memo->entries, hash, e) != TSR_OK)
            return TSR_ERR_NOMEM;
        *e = (entry){.length = memo->length};
        memcpy(e->key, memo->key, bytes);
    }
    memo->length = 0;
    *out = &e->result;
    return TSR_OK;
}

void tsri_memo_free(tsri_memo *memo)
{
    (void)tsri_arena_finish(&memo->arena); /* Each allocation was checked when it was made. */
    tsri_table_free(&memo->entries, NULL);
    free(memo->key);
    *memo = (tsri_memo){0};
}
