/* Making chunks on one rank from those of an open checkpoint. Each new chunk is filled from the old
 * chunks that it draws on, one at a time. */
#ifndef TSRI_CHECKPOINT_FILLER_H
#define TSRI_CHECKPOINT_FILLER_H

#include "checkpoint/supply.h"
#include "mapping/lowering.h"

enum {
    TSRI_FILLER_LOWERINGS = 4 /* Of the model and the extra tensors, plain and carried. */
};

/* Finish it even after a failure. All zeros may be finished too. */
typedef struct tsri_filler {
    tsri_supply supply; /* The caller makes these two. */
    tsri_chunks old;

    tsri_lowered *lowerings[TSRI_FILLER_LOWERINGS];
    int lowering_count;
    struct tsri_filler_move *moves; /* Once settled, in the order of the new chunks. */
    size_t move_count;
    size_t move_capacity;
    size_t *first_moves; /* By new chunk, and then the count. */
    size_t *summers;     /* By old chunk: the move that adds it to the sums, or SIZE_MAX. */
    size_t in_hand;      /* The old chunk in `source`, or SIZE_MAX. */
    char *source;
    tsr_context *context;
} tsri_filler;

/* These steps come in this order. */

/* Takes over a lowering from old chunks to new ones. */
tsr_status tsri_filler_add(tsri_filler *filler, tsri_lowered *lowering,
                           const tsri_named_chunks *sources, const tsri_named_chunks *targets);

/* Adds the moves to the wide targets of the model, or to the extra ones. */
tsr_status tsri_filler_map(tsri_filler *filler, const tsr_mapping *mapping, bool is_extra,
                           const tsri_chunks *targets);

tsr_status tsri_filler_settle(tsri_filler *filler, size_t new_count);

/* Some one rank fills each new chunk once with `is_final`. */
tsr_status tsri_filler_fill(tsri_filler *filler, size_t chunk, bool is_final, char *data);

/* Reads this rank's share of what only the checksums need, such as padding that a mapping drops. */
tsr_status tsri_filler_read_rest(tsri_filler *filler, int rank, int ranks);

void tsri_filler_finish(tsri_filler *filler);

#endif
