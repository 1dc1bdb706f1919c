/* Heap allocation that leaves a message when it fails, and reference counts. */
#ifndef TSRI_BASE_MEMORY_H
#define TSRI_BASE_MEMORY_H

#include <stdatomic.h>
#include <stdlib.h>

#include <tessera/base.h>

/* Zeroed; release with free(). NULL only on failure, even for no elements: the message is then
 * set, and the caller returns TSR_ERR_NOMEM. */
void *tsri_calloc(size_t count, size_t size);

/* A copy of `count` items, or of a string. Each fails as tsri_calloc() does. */
void *tsri_duplicate(const void *items, size_t count, size_t size);
char *tsri_strdup(const char *text);

/* Returns `items`, moved if need be so that `count` fit, and updates `capacity`. On failure
 * returns NULL and leaves both as they were. */
void *tsri_grow(void *items, size_t *capacity, size_t count, size_t size);

enum {
    TSRI_HUGE_PAGE = 2 << 20
};

/* Asks the kernel for huge pages. `data` is aligned to one. It may have no effect. */
void tsri_prefer_huge_pages(void *data, size_t bytes);

/* Immutable objects are shared by counting. The count is the owners beyond the first. */
typedef atomic_int tsri_refcount;

static inline void tsri_retain(const tsri_refcount *count)
{
    atomic_fetch_add_explicit((tsri_refcount *)count, 1, memory_order_relaxed);
}

/* Whether the caller was the last owner. */
static inline bool tsri_release(const tsri_refcount *count)
{
    return atomic_fetch_sub_explicit((tsri_refcount *)count, 1, memory_order_acq_rel) == 0;
}

#endif
