/* Quantised weights that are carried bit for bit are plain moves between their parts. */
#ifndef TSRI_CHECKPOINT_CARRY_H
#define TSRI_CHECKPOINT_CARRY_H

#include "checkpoint/wholes.h"
#include "mapping/lowering.h"

/* The parts of one side's quantised weights. Finish them even after a failure. */
typedef struct tsri_parts {
    tsri_named_chunks named;
    size_t *first; /* By weight times TSRI_ROLES plus role, and then the count. */
} tsri_parts;

tsr_status tsri_parts_of_chunks(const tsri_chunks *chunks, const tsri_wholes *wholes,
                                tsri_parts *out);

/* In place of a chunk, each has its tensor's index times TSRI_ROLES plus its role.
 * @param indices By tensor. */
tsr_status tsri_parts_of_tensors(size_t count, const tsr_named_tensor *tensors,
                                 const size_t *indices, tsri_parts *out);

void tsri_parts_finish(tsri_parts *parts);

/* Lowers a survey's copies. It refuses rival scales. */
tsr_status tsri_carry_lower(const tsri_survey *survey, int rank, const tsri_parts *sources,
                            const tsri_parts *targets, tsri_lowered **out);

/* Refuses a quantised target of the survey that its sources would not fill bit for bit. */
tsr_status tsri_carry_require(const tsri_survey *survey, const tsri_wholes *targets);

#endif
