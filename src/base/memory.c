#include "base/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "base/integer.h"

static void *out_of_memory(size_t count, size_t size)
{
    tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu x %zu bytes", count, size);
    return NULL;
}

void *tsri_calloc(size_t count, size_t size)
{
    if (tsri_saturating_mul(count, size) > PTRDIFF_MAX)
        return out_of_memory(count, size);
    void *memory = calloc(TSRI_MAX(count, 1), TSRI_MAX(size, 1));
    return memory ? memory : out_of_memory(count, size);
}

void *tsri_duplicate(const void *items, size_t count, size_t size)
{
    void *copy = tsri_calloc(count, size);
    if (copy && count)
        memcpy(copy, items, count * size);
    return copy;
}

char *tsri_strdup(const char *text)
{
    return tsri_duplicate(text, strlen(text) + 1, 1);
}

void *tsri_grow(void *items, size_t *capacity, size_t count, size_t size)
{
    if (items && count <= *capacity)
        return items;
    size_t larger = TSRI_MAX(TSRI_MAX(count, 2 * *capacity), 8);
    void *moved =
        tsri_saturating_mul(larger, size) > PTRDIFF_MAX ? NULL : realloc(items, larger * size);
    if (!moved)
        return out_of_memory(larger, size);
    *capacity = larger;
    return moved;
}

void tsri_prefer_huge_pages(void *data, size_t bytes)
{
    (void)madvise(data, bytes - bytes % TSRI_HUGE_PAGE, MADV_HUGEPAGE);
}
