/* Variable stages, for transfers whose lengths are not known when a schedule is built.
 *
 * Such a stage has one phase, with room for a fixed number of copies to and from each of its ranks.
 * During a run, a callback fills the phase again and again. Filling allocates nothing. */
#ifndef TSRI_EXEC_VARIABLE_H
#define TSRI_EXEC_VARIABLE_H

#include "exec/builder.h"

typedef struct tsri_variable_phase tsri_variable_phase;

typedef enum tsri_refill_result {
    TSRI_RUN_PHASE, /* Then ask again. The phase may be empty. */
    TSRI_END_STAGE,
    TSRI_END_RUN /* Leave out the later stages too. */
} tsri_refill_result;

/* What a callback is given, and may set. */
typedef struct tsri_refill {
    tsri_variable_phase *phase; /* Empty. The one before it has finished. */
    char *scratch;              /* The stage's `scratch_bytes`, which last from phase to phase. */
    uint32_t serial;            /* As in tsri_phase. */
    uint64_t written_bytes;     /* As in tsri_schedule, for this phase. */
    tsri_refill_result result;
} tsri_refill;

/* A failure fails the context. */
typedef tsr_status (*tsri_refill_callback)(void *user, tsri_refill *refill);

typedef struct tsri_variable_spec {
    int rank_count;
    const int *ranks; /* This rank included. The calls below name a rank by its index here. */
    /* A phase has at most this many copies to each other rank, and from each rank. One with only
     * local copies may have as many for each rank. */
    size_t width;
    tsri_refill_callback callback;
    void *user;
} tsri_variable_spec;

/* Appends a stage that is otherwise like `model`. Nothing more may be added to it. */
void tsri_builder_add_variable_stage(tsri_builder *builder, const tsri_stage *model,
                                     const tsri_variable_spec *spec);

/* Each adds a contiguous copy to the phase, unless it has no bytes. The two ends of a channel add
 * the same lengths in the same order. */
void tsri_variable_send(tsri_variable_phase *phase, int index, const char *from, uint64_t bytes);
void tsri_variable_receive(tsri_variable_phase *phase, int index, char *to, uint64_t bytes);
void tsri_variable_copy(tsri_variable_phase *phase, const char *from, char *to, uint64_t bytes);

#endif
