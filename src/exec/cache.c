#include "exec/cache.h"

static void drop(tsri_cache *cache, tsri_cache_entry **link)
{
    tsri_cache_entry *entry = *link;
    *link = entry->next;
    cache->count--;
    cache->destroy(entry);
}

void tsri_cache_add(tsri_cache *cache, tsri_cache_entry *entry)
{
    entry->next = cache->first;
    cache->first = entry;
    if (++cache->count <= cache->capacity)
        return;
    tsri_cache_entry **link = &cache->first;
    while ((*link)->next)
        link = &(*link)->next;
    drop(cache, link);
}

void tsri_cache_make_room(tsri_cache *cache, tsr_context *context, const tsri_run *run,
                          size_t limit)
{
    tsri_scratch_usage wanted = tsri_run_scratch_usage(run);
    size_t own = wanted.shortfall;
    size_t shared = wanted.shortfall ? 0 : wanted.needed;
    bool over_limit = false;
    for (tsri_cache_entry **link = &cache->first; *link;) {
        const tsri_run *other = (*link)->run;
        tsri_scratch_usage held = {0};
        if (other && other != run)
            held = tsri_run_scratch_usage(other);
        /* While a new block is allocated, all of the old one is still there. */
        size_t more_shared = TSRI_MAX(shared, wanted.shortfall ? held.shared_blocks : held.shared);
        size_t more_own = own + held.needed - held.shared;
        if (!held.needed || more_own + more_shared <= limit) {
            own = more_own;
            shared = more_shared;
            link = &(*link)->next;
        } else {
            over_limit |= held.shared > limit;
            drop(cache, link);
        }
    }
    if (over_limit)
        tsri_scratch_trim(context, 1);
}

void tsri_cache_clear(tsri_cache *cache)
{
    while (cache->first)
        drop(cache, &cache->first);
}
