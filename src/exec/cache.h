/* A bounded cache of prepared runs, most recently used first. A front end embeds an entry at the
 * start of whatever it keeps with each run. */
#ifndef TSRI_EXEC_CACHE_H
#define TSRI_EXEC_CACHE_H

#include "exec/run.h"

typedef struct tsri_cache_entry {
    struct tsri_cache_entry *next;
    uint64_t key;  /* Dismisses most entries quickly. */
    tsri_run *run; /* NULL on a rank that takes no part. */
} tsri_cache_entry;

typedef struct tsri_cache {
    tsri_cache_entry *first;
    size_t count;
    size_t capacity;
    void (*destroy)(tsri_cache_entry *entry); /* Destroys the run too. */
} tsri_cache;

/* The entry with that key which serves the request, or NULL. It becomes the most recent. */
static inline tsri_cache_entry *tsri_cache_find(tsri_cache *cache, uint64_t key,
                                                bool (*serves)(const tsri_cache_entry *entry,
                                                               const void *request),
                                                const void *request)
{
    tsri_cache_entry **link = &cache->first;
    while (*link && ((*link)->key != key || !serves(*link, request)))
        link = &(*link)->next;
    tsri_cache_entry *entry = *link;
    if (entry && entry != cache->first) {
        *link = entry->next;
        entry->next = cache->first;
        cache->first = entry;
    }
    return entry;
}

/* Takes over the entry, and drops the least recently used one if the cache is full. */
void tsri_cache_add(tsri_cache *cache, tsri_cache_entry *entry);

/* Drops entries until those that are left and `run`, which is configured and is about to get its
 * scratch, will hold at most `limit` bytes. It never drops `run`. */
void tsri_cache_make_room(tsri_cache *cache, tsr_context *context, const tsri_run *run,
                          size_t limit);

void tsri_cache_clear(tsri_cache *cache);

#endif
