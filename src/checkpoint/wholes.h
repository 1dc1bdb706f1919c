/* Whole tensors and weights on rank 0, as a survey takes them. */
#ifndef TSRI_CHECKPOINT_WHOLES_H
#define TSRI_CHECKPOINT_WHOLES_H

#include "checkpoint/chunks.h"
#include "sync/survey.h"

/* Finish a list even after a failure. All zeros may be finished too. */
typedef struct tsri_wholes {
    size_t count;
    tsr_named_tensor *tensors;
    const tsri_stored **stored; /* Of each, the tensor; or the values, if it is a weight. */
    tsri_arena arena;
} tsri_wholes;

/* Lists what tsri_chunks_name() does. A weight is quantised here, unless it is being made. Targets
 * include the weights that are carried. */
tsr_status tsri_wholes_of_catalog(const tsr_checkpoint *catalog, bool is_extra,
                                  tsri_listing listing, tsri_wholes *out);

tsr_status tsri_wholes_of_infos(size_t count, const tsr_tensor_info *infos, tsri_wholes *out);
void tsri_wholes_finish(tsri_wholes *wholes);

/* Refuses a weight whose parts do not fit its scheme. */
tsr_status tsri_weight_check(const tsri_stored_weight *weight);

/* Refuses a quantised tensor likewise. */
tsr_status tsri_quantized_check(const tsr_named_tensor *tensor, int rank_count);

#endif
