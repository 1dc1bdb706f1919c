#include "base/arena.h"

#include <stdlib.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    FIRST_BLOCK_BYTES = 1000,
    LARGEST_DOUBLING = 256 << 10,
    LARGE_BLOCK_BYTES = 16 << 20
};

struct tsri_arena_block {
    tsri_arena_block *next;
    size_t bytes;
    char *data;
};

static size_t next_block_bytes(const tsri_arena_block *current)
{
    if (!current)
        return FIRST_BLOCK_BYTES;
    return current->bytes <= LARGEST_DOUBLING ? 2 * current->bytes : LARGE_BLOCK_BYTES;
}

/* Faulting in small pages would take longer than filling them, so large blocks use huge ones. */
static tsri_arena_block *new_block(size_t bytes, tsri_arena_block *next)
{
    size_t slack = bytes >= LARGE_BLOCK_BYTES ? TSRI_HUGE_PAGE : 0;
    tsri_arena_block *block =
        bytes < PTRDIFF_MAX / 2 ? malloc(sizeof *block + bytes + slack) : NULL;
    if (!block)
        return NULL;
    *block = (tsri_arena_block){.next = next, .bytes = bytes, .data = (char *)(block + 1)};
    if (slack) {
        block->data += -(uintptr_t)block->data % TSRI_HUGE_PAGE;
        tsri_prefer_huge_pages(block->data, bytes);
    }
    return block;
}

void *tsri_arena_extend(tsri_arena *arena, size_t bytes)
{
    tsri_arena_block *current = arena->top.block;
    tsri_arena_block **link = current ? &current->next : &arena->first;
    if (!*link || (*link)->bytes < bytes) {
        tsri_arena_block *block = new_block(TSRI_MAX(next_block_bytes(current), bytes), *link);
        if (!block) {
            arena->failed = true;
            tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu bytes", bytes);
            return NULL;
        }
        *link = block;
    }
    arena->top = (tsri_arena_mark){*link, (*link)->data + bytes, (*link)->bytes - bytes};
    return (*link)->data;
}

tsr_status tsri_arena_finish(tsri_arena *arena)
{
    bool failed = arena->failed;
    while (arena->first) {
        tsri_arena_block *block = arena->first;
        arena->first = block->next;
        free(block);
    }
    *arena = (tsri_arena){0};
    return failed ? TSR_ERR_NOMEM : TSR_OK;
}
