/* The part of a load that quantises. Its targets are cut into slabs. The owner of a slab fills it
 * from the files as a conversion would, and quantises it, and a transfer takes the parts from
 * there. */
#ifndef TSRI_CHECKPOINT_MAKER_H
#define TSRI_CHECKPOINT_MAKER_H

#include "checkpoint/filler.h"
#include "checkpoint/transfer.h"

/* Finish it even after a failure. All zeros may be finished too. */
typedef struct tsri_maker {
    tsri_transfer transfer; /* The caller sets its first fields. */
    tsr_checkpoint *made;   /* Describes the targets; NULL while there are none. */
    size_t *tensors;        /* By weight of `made`: the caller's. */
    size_t *readers;        /* By index of the checkpoint: a weight that reads it, plus 1; or 0. */
    tsri_filler filler;
    uint32_t *maxima;
    char *wide;
} tsri_maker;

/* Notes that a source fills some of one of the caller's tensors. A tensor's uses come together, and
 * the model's before the extra ones. */
tsr_status tsri_maker_add(tsri_maker *maker, const tsr_checkpoint *catalog,
                          const tsri_wholes *sources, size_t source, size_t tensor);

/* Local. `hash` gains what the ranks must have in common. */
tsr_status tsri_maker_prepare(tsri_maker *maker, const tsr_mapping *mapping, uint64_t *hash);

/* Collective. It takes its scratch only now. */
tsr_status tsri_maker_run(tsri_maker *maker);

void tsri_maker_finish(tsri_maker *maker);

#endif
