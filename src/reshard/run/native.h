/* Stages that a wire runs as its own collectives, in place of their phases. */
#ifndef TSRI_RESHARD_RUN_NATIVE_H
#define TSRI_RESHARD_RUN_NATIVE_H

#include <tessera/reshard.h>

#include "reshard/schedule.h"

/* A box of a local tensor. */
typedef struct tsri_piece {
    int64_t start[TSR_MAX_DIMS];
    int64_t extent[TSR_MAX_DIMS];
} tsri_piece;

/* A collective's input or output: pieces of one store, which travel one after another. */
typedef struct tsri_side {
    tsri_piece *pieces;
    int piece_count; /* One for each member, or one in all. */
    tsri_store store;
    tsr_dtype dtype;
    bool contiguous; /* The store holds the pieces just as they travel. */
} tsri_side;

typedef struct tsri_native_move {
    tsri_side input;
    tsri_side output;
    int ndim;
    int64_t count;   /* Elements in every piece. */
    tsr_dtype dtype; /* As it travels. */
    tsr_op op;
    size_t staging_offset;
    size_t staging_bytes;
} tsri_native_move;

/* Describes the executor's collectives, and finds the steps that this rank could run natively. */
tsr_status tsri_native_survey(tsr_executor *executor);

/* Those steps, as bits, or none if they need communicators for which the wire has no room. */
unsigned tsri_native_offer(const tsr_executor *executor);

/* Collective, once the ranks have agreed on the steps: gets their groups' communicators. */
tsr_status tsri_native_connect(const tsr_executor *executor, unsigned steps);

size_t tsri_native_staging(const tsr_executor *executor, const tsri_stage *stage);

/* Refuses bound buffers that a native reduction can use neither in place nor through staging. */
tsr_status tsri_native_check(const tsr_executor *executor);

/* Enqueues the current stage. */
tsr_status tsri_native_run(tsr_executor *executor);

#endif
