#include "comm/shm/host_heap.h"

#include <sys/mman.h>

#include "base/integer.h"
#include "base/memory.h"

/* Stretches the tail into a new extent and the next tail. The list has room for one more. */
static bool add_extent(tsri_host_heap *heap, size_t bytes)
{
    char *base = mremap(heap->tail, TSRI_GRANULE, bytes + TSRI_GRANULE, MREMAP_MAYMOVE);
    if (base == MAP_FAILED)
        return false;
    heap->current = heap->extent_count++;
    heap->extents[heap->current] =
        (tsri_extent){.heap = {.base = base, .bytes = bytes}, .offset = heap->bytes};
    heap->tail = base + bytes;
    heap->bytes += bytes;
    atomic_store(&heap->segment->heap_bytes, heap->bytes);
    return true;
}

/* The heap grows by at least half, so it has few extents. Gives NULL if it cannot grow. */
static tsr_status grow(tsri_host_heap *heap, size_t bytes, tsri_extent **out)
{
    size_t room = heap->capacity - heap->bytes;
    *out = NULL;
    if (bytes > room)
        return TSR_OK;
    tsri_extent *list =
        tsri_grow(heap->extents, &heap->extent_capacity, heap->extent_count + 1, sizeof *list);
    if (!list)
        return TSR_ERR_NOMEM;
    heap->extents = list;
    size_t wanted = tsri_round_up(TSRI_MAX(bytes, heap->bytes / 2), TSRI_HUGE_PAGE);
    if (add_extent(heap, TSRI_MIN(wanted, room)))
        *out = &list[heap->current];
    return TSR_OK;
}

tsr_status tsri_host_heap_alloc(tsri_host_heap *heap, size_t bytes, void **out)
{
    for (size_t i = 0; i < heap->extent_count; i++) {
        tsri_heap *candidate = &heap->extents[heap->current].heap;
        if (tsri_heap_has_room(candidate, bytes))
            return tsri_heap_alloc(candidate, bytes, out);
        heap->current = (heap->current + 1) % heap->extent_count;
    }
    /* The system can refuse a private buffer that it could never supply, but not a shared one. */
    tsri_extent *extent = NULL;
    if (bytes <= heap->longest)
        TSRI_TRY(grow(heap, bytes, &extent));
    return tsri_heap_alloc(extent ? &extent->heap : &heap->private_heap, bytes, out);
}

tsr_status tsri_host_heap_free(tsri_host_heap *heap, void *buffer)
{
    tsri_extent *extent = tsri_host_heap_find(heap, buffer);
    return tsri_heap_free(extent ? &extent->heap : &heap->private_heap, buffer);
}

static void finish(tsri_heap *heap, bool abandoned)
{
    tsri_heap old = *heap;
    if (abandoned) {
        free(heap->allocations);
        return;
    }
    tsri_heap_finish(heap);
    if (old.base)
        munmap(old.base, old.bytes);
}

void tsri_host_heap_finish(tsri_host_heap *heap)
{
    for (size_t i = 0; i < heap->extent_count; i++)
        finish(&heap->extents[i].heap, heap->abandoned);
    finish(&heap->private_heap, heap->abandoned);
    if (heap->tail)
        munmap(heap->tail, TSRI_GRANULE);
    free(heap->extents);
    *heap = (tsri_host_heap){0};
}
