#include "comm/shm/heap.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    SMALL_ALIGNMENT = 128
};

static size_t alignment_for(size_t bytes)
{
    return bytes >= TSRI_HUGE_PAGE ? TSRI_HUGE_PAGE : SMALL_ALIGNMENT;
}

/* The free stretch of offsets below entry `at`, or above the last. */
static size_t gap_begin(const tsri_heap *heap, size_t at)
{
    const tsri_allocation *before = at ? &heap->allocations[at - 1] : NULL;
    return before ? (size_t)(before->data - heap->base) + before->bytes : 0;
}

static size_t gap_end(const tsri_heap *heap, size_t at)
{
    return at < heap->count ? (size_t)(heap->allocations[at].data - heap->base) : heap->bytes;
}

/* The next gap that fits, going round from the last one used; NULL if none does. */
static char *find_gap(const tsri_heap *heap, size_t bytes)
{
    for (size_t i = 0; i <= heap->count; i++) {
        size_t at = (heap->next_gap + i) % (heap->count + 1);
        size_t offset = tsri_round_up(gap_begin(heap, at), alignment_for(bytes));
        if (offset <= gap_end(heap, at) && bytes <= gap_end(heap, at) - offset)
            return heap->base + offset;
    }
    return NULL;
}

bool tsri_heap_has_room(const tsri_heap *heap, size_t bytes)
{
    return find_gap(heap, bytes) != NULL;
}

/* The first entry that is not below `data`. */
static size_t find_entry(const tsri_heap *heap, const void *data)
{
    size_t low = 0;
    for (size_t high = heap->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)heap->allocations[middle].data < (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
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
    if (bytes >= TSRI_HUGE_PAGE && !heap->on_device)
        tsri_prefer_huge_pages(data, bytes);

    size_t at = find_entry(heap, data);
    memmove(&list[at + 1], &list[at], (heap->count++ - at) * sizeof *list);
    heap->next_gap = at + 1;
    list[at] = (tsri_allocation){data, bytes};
    *out = data;
    return TSR_OK;
}

/* Gives back the pages that no other buffer touches, now that entry `at` is gone. */
static void release_pages(const tsri_heap *heap, size_t at, tsri_allocation freed)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t offset = (size_t)(freed.data - heap->base);
    size_t begin = TSRI_MAX(tsri_round_up(gap_begin(heap, at), page), offset / page * page);
    size_t end =
        TSRI_MIN(gap_end(heap, at) / page * page, tsri_round_up(offset + freed.bytes, page));
    if (begin < end && !heap->on_device)
        (void)madvise(heap->base + begin, end - begin, MADV_REMOVE);
}

tsr_status tsri_heap_free(tsri_heap *heap, void *buffer)
{
    size_t at = find_entry(heap, buffer);
    if (at == heap->count || heap->allocations[at].data != buffer)
        return tsri_fail(TSR_ERR_INVALID, "%p is not a buffer of this context", buffer);
    tsri_allocation freed = heap->allocations[at];
    memmove(&heap->allocations[at], &heap->allocations[at + 1],
            (--heap->count - at) * sizeof freed);
    heap->next_gap = TSRI_MIN(heap->next_gap, at);
    if (heap->base)
        release_pages(heap, at, freed);
    else
        free(buffer);
    return TSR_OK;
}

void tsri_heap_finish(tsri_heap *heap)
{
    while (heap->count)
        (void)tsri_heap_free(heap, heap->allocations[heap->count - 1].data);
    free(heap->allocations);
    *heap = (tsri_heap){0};
}
