/* A bump allocator for many small objects that die together or in stack order. */
#ifndef TSRI_BASE_ARENA_H
#define TSRI_BASE_ARENA_H

#include <tessera/base.h>

typedef struct tsri_arena_block tsri_arena_block;

/* A point to rewind to. */
typedef struct tsri_arena_mark {
    tsri_arena_block *block;
    char *next;
    size_t left;
} tsri_arena_mark;

/* All zeros is an empty arena. */
typedef struct tsri_arena {
    tsri_arena_mark top;
    tsri_arena_block *first;
    bool failed; /* Stays set, so that a long computation can check once, at its end. */
} tsri_arena;

void *tsri_arena_extend(tsri_arena *arena, size_t bytes);

/* Uninitialised and aligned to 8 bytes. NULL, with the message set, on failure. */
static inline void *tsri_arena_alloc(tsri_arena *arena, size_t bytes)
{
    bytes = (bytes + 7) & ~(size_t)7;
    if (bytes >= arena->top.left)
        return tsri_arena_extend(arena, bytes);
    void *memory = arena->top.next;
    arena->top.next += bytes;
    arena->top.left -= bytes;
    return memory;
}

/* Frees, for reuse, all that was allocated since `mark` was copied from `arena->top`. */
static inline void tsri_arena_rewind(tsri_arena *arena, tsri_arena_mark mark)
{
    arena->top = mark;
}

/* Frees everything. Returns TSR_ERR_NOMEM if any allocation had failed. */
tsr_status tsri_arena_finish(tsri_arena *arena);

#endif
