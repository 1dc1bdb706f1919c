/* Moving the blocks of dynamic all-to-alls, once their counts are known.
 *
 * Blocks move in rounds. Those between two ranks move whole in the first, unless either rank asks
 * for slices. A rank in place asks if it receives as much from each rank as it sends it: a slice
 * then replaces the slice that leaves, so only one round's slices wait in scratch. Any other rank
 * in place keeps the shorter of its input and its output in scratch, which no other need know. */
#ifndef TSRI_COLLECTIVE_BLOCKS_H
#define TSRI_COLLECTIVE_BLOCKS_H

#include "collective/counts.h"

typedef enum tsri_buffering {
    TSRI_UNBUFFERED,
    TSRI_BUFFER_SLICES,
    TSRI_BUFFER_INPUT,
    TSRI_BUFFER_OUTPUT
} tsri_buffering;

/* One all-to-all's blocks. */
typedef struct tsri_blocks {
    const tsri_counts *counts;
    uint64_t element_bytes;
    size_t scratch_offset;
    bool in_place;
    bool has_native; /* The net's own call moves them, unless some rank asks for slices. */

    /* Of one call. */
    char *input;
    char *output;
    uint64_t *starts[2]; /* By area, then by rank and one more; in bytes. */
    tsri_buffering buffering;
    bool moves; /* They are not left to the net. */
} tsri_blocks;

typedef struct tsri_block_exchange {
    const tsr_group *group;
    size_t call_count;
    tsri_blocks *calls;
    uint64_t slice_bytes; /* The same on all ranks. */

    /* Of one call. */
    uint64_t phases; /* That have begun. Zero it to start again. */
    uint64_t rounds;
    bool buffers;
} tsri_block_exchange;

/* A callback for a variable stage over the group's ranks, as wide as there are calls. */
tsr_status tsri_exchange_blocks(void *exchange, tsri_refill *refill);

#endif
