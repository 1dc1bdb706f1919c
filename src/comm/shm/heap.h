/* An allocator of buffers, whose bookkeeping lies outside the memory that it deals out. */
#ifndef TSRI_COMM_SHM_HEAP_H
#define TSRI_COMM_SHM_HEAP_H

#include <tessera/base.h>

typedef struct tsri_allocation {
    char *data;
    size_t bytes;
} tsri_allocation;

/* With no `base`, buffers come from the C library. */
typedef struct tsri_heap {
    char *base;
    size_t bytes;
    bool on_device;               /* Its pages are not the host's to advise on. */
    tsri_allocation *allocations; /* By address. */
    size_t count;
    size_t capacity;
    size_t next_gap; /* The entry below which the next search starts. */
} tsri_heap;

tsr_status tsri_heap_alloc(tsri_heap *heap, size_t bytes, void **out);
tsr_status tsri_heap_free(tsri_heap *heap, void *buffer);

/* Whether a heap with a `base` has a gap for such a buffer. */
bool tsri_heap_has_room(const tsri_heap *heap, size_t bytes);

/* Frees the remaining buffers; the mapping is its owner's to remove. */
void tsri_heap_finish(tsri_heap *heap);

static inline bool tsri_heap_holds(const tsri_heap *heap, const void *data)
{
    return (uintptr_t)data - (uintptr_t)heap->base < heap->bytes;
}

#endif
