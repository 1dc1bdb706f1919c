#include "base/arena.h"

#include <stdlib.h>

#include "base/integer.h"
#include "base/status.h"

enum {
    FIRST_BLOCK_BYTES = 1000,
    LARGEST_DOUBLING = 1 << 20
};

struct tsri_arena_block {
    tsri_arena_block *next;
    size_t bytes;
    char data[];
};

void *tsri_arena_extend(tsri_arena *arena, size_t bytes)
{
    tsri_arena_block *current = arena->top.block;
    tsri_arena_block **link = current ? &current->next : &arena->first;
    if (!*link || (*link)->bytes < bytes) {
        size_t usual = current ? TSRI_MIN(2 * current->bytes, LARGEST_DOUBLING) : FIRST_BLOCK_BYTES;
        size_t capacity = TSRI_MAX(usual, bytes);
        tsri_arena_block *block =
            capacity < PTRDIFF_MAX / 2 ? malloc(sizeof *block + capacity) : NULL;
        if (!block) {
            arena->failed = true;
            tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu bytes", capacity);
            return NULL;
        }
        *block = (tsri_arena_block){.next = *link, .bytes = capacity};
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
