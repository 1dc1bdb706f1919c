/* Random block tasks, with all their matrices in one arena and guard bytes between them. */
#ifndef TESTS_KERNELS_BLOCK_CASES_H
#define TESTS_KERNELS_BLOCK_CASES_H

#include "kernels/block_task.h"

enum {
    BLOCK_CASE_BYTES = 8 << 20 /* The most that one task takes. */
};

typedef struct block_arena {
    char *data; /* Aligned to 64 bytes. */
    size_t used;
    uint64_t random;
} block_arena;

/* The box has at most about `elements` elements, which is at most 2^17. Its inputs include ties,
 * extremes and NaNs. */
tsri_block_task random_block_task(block_arena *arena, tsri_block_op op, int64_t elements);

/* The same task in a copy of the arena. */
tsri_block_task moved_block_task(const tsri_block_task *task, const char *from, char *to);

/* Fails the current test unless the two copies of an arena are equal. */
void assert_same_arena(const char *label, const tsri_block_task *task, const block_arena *expected,
                       const char *actual);

#endif
