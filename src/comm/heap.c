#include "comm/heap.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    SMALL_ALIGNMENT = 128,
    HUGE_PAGE = 2 << 20
};

static size_t alignment_for(size_t bytes)
{
    return bytes >= HUGE_PAGE ? HUGE_PAGE : SMALL_ALIGNMENT;
}

/* The first gap that fits; NULL if none does. */
static char *find_gap(const tsri_heap *heap, size_t bytes)
{
    size_t offset = 0;
    for (size_t i = 0; i <= heap->count; i++) {
        size_t limit =
            i < heap->count ? (size_t)(heap->allocations[i].data - heap->base) : heap->bytes;
        offset = tsri_round_up(offset, alignment_for(bytes));
        if (offset <= limit && bytes <= limit - offset)
            return heap->base + offset;
        if (i < heap->count)
            offset = limit + heap->allocations[i].bytes;
    }
    return NULL;
}

tsr_status tsri_heap_alloc(tsri_heap *heap, size_t bytes, void **out)
{
    tsri_allocation *list =
        tsri_grow(heap->allocations, &heap->capacity, heap->count + 1, sizeof *list);
    if (!list)
        return TSR_ERR_NOMEM;
    heap->allocations = list;
    void *data = NULL;
    if (heap->base)
        data = find_gap(heap, bytes);
    else if (bytes > PTRDIFF_MAX / 2 || posix_memalign(&data, alignment_for(bytes), bytes) != 0)
        data = NULL;
    if (!data)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a buffer of %zu bytes", bytes);
    if (bytes >= HUGE_PAGE && !heap->on_device)
        (void)madvise(data, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);

    size_t at = heap->count++;
    for (; at > 0 && (uintptr_t)list[at - 1].data > (uintptr_t)data; at--)
        list[at] = list[at - 1];
    list[at] = (tsri_allocation){data, bytes};
    *out = data;
    return TSR_OK;
}

/* Gives back the pages that no other buffer touches, now that entry `at` is gone. */
static void release_pages(const tsri_heap *heap, size_t at, tsri_allocation freed)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const tsri_allocation *before = at ? &heap->allocations[at - 1] : NULL;
    size_t gap_begin = before ? (size_t)(before->data - heap->base) + before->bytes : 0;
    size_t gap_end =
        at < heap->count ? (size_t)(heap->allocations[at].data - heap->base) : heap->bytes;
    size_t offset = (size_t)(freed.data - heap->base);
    size_t begin = TSRI_MAX(tsri_round_up(gap_begin, page), offset / page * page);
    size_t end = TSRI_MIN(gap_end / page * page, tsri_round_up(offset + freed.bytes, page));
    if (begin < end && !heap->on_device)
        (void)madvise(heap->base + begin, end - begin, MADV_REMOVE);
}

tsr_status tsri_heap_free(tsri_heap *heap, void *buffer)
{
    size_t at = heap->count;
    while (at > 0 && heap->allocations[at - 1].data != buffer)
        at--;
    if (at-- == 0)
        return tsri_fail(TSR_ERR_INVALID, "%p is not a buffer of this context", buffer);
    tsri_allocation freed = heap->allocations[at];
    memmove(&heap->allocations[at], &heap->allocations[at + 1],
            (--heap->count - at) * sizeof freed);
    if (heap->base)
        release_pages(heap, at, freed);
    else
        free(buffer);
    return TSR_OK;
}

void tsri_heap_finish(tsri_heap *heap)
{
    while (heap->count && !heap->abandoned)
        (void)tsri_heap_free(heap, heap->allocations[heap->count - 1].data);
    free(heap->allocations);
    *heap = (tsri_heap){.abandoned = heap->abandoned};
}
