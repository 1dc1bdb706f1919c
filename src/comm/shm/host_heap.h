/* The host memory behind tsr_buffer_alloc() and scratch.
 *
 * Shared buffers lie in the sparse file of the rank's segment. The owner maps that file in extents
 * as it needs them, since its buffers cannot move. A peer has one read-only mapping, which follows
 * the heap's growth: see tsri_peer_release(). Mappings grow by mremap(), so none of this holds a
 * file descriptor. */
#ifndef TSRI_COMM_SHM_HOST_HEAP_H
#define TSRI_COMM_SHM_HOST_HEAP_H

#include "comm/shm/heap.h"
#include "comm/shm/peers.h"

typedef struct tsri_extent {
    tsri_heap heap;
    size_t offset; /* In the shared heap. */
} tsri_extent;

/* All zeros gives only private buffers. */
typedef struct tsri_host_heap {
    tsri_segment *segment; /* Where the heap's length is published. */
    char *tail;            /* Maps the TSRI_GRANULE bytes of the file behind the last extent. */
    size_t bytes;          /* Of all extents. */
    size_t capacity;       /* The most that `bytes` may be. */
    size_t longest;        /* The longest shared buffer: the machine's memory. */
    tsri_extent *extents;
    size_t extent_count;
    size_t extent_capacity;
    size_t current;         /* The extent in which the next search starts. */
    tsri_heap private_heap; /* What does not fit. */
    bool abandoned;         /* A transfer that could not be cancelled may be using it. */
} tsri_host_heap;

tsr_status tsri_host_heap_alloc(tsri_host_heap *heap, size_t bytes, void **out);
tsr_status tsri_host_heap_free(tsri_host_heap *heap, void *buffer);

/* Frees the remaining buffers and their mappings, unless the heap is abandoned. */
void tsri_host_heap_finish(tsri_host_heap *heap);

/* The extent that holds an address, or NULL. */
static inline tsri_extent *tsri_host_heap_find(const tsri_host_heap *heap, const void *data)
{
    tsri_extent *extent = heap->extents;
    for (size_t left = heap->extent_count; left > 0; left--, extent++)
        if (tsri_heap_holds(&extent->heap, data))
            return extent;
    return NULL;
}

#endif
