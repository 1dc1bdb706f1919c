/* Recognising the quantised weights among a catalog's tensors. */
#ifndef TSRI_CHECKPOINT_WEIGHTS_H
#define TSRI_CHECKPOINT_WEIGHTS_H

#include "checkpoint/catalog.h"
#include "checkpoint/config.h"

/* Call it once the catalog has all its names. It may read config.json and notes. Values that it
 * does not understand get a `weight` with a refusal, and no owner. It fails only for lack of
 * memory. */
tsr_status tsri_weights_find(tsr_checkpoint *catalog);

/* Adds a copy of a weight whose scheme has been checked against its parts, and makes it their
 * owner. */
tsr_status tsri_weights_add(tsr_checkpoint *catalog, const tsri_stored_weight *given);

/* NULL unless the name is of a weight that Tessera understands. */
tsri_stored_weight *tsri_weight_named(const tsr_checkpoint *catalog, const char *name);

/* How many of its scales cover whole matrices: none, one for all, or one for each. */
int64_t tsri_matrix_scale_count(const tsri_stored_weight *weight);

tsri_storage tsri_weight_storage(const tsri_stored_weight *weight);

/* Whether a quantised model would have scales for the tensor, by its name and type. */
bool tsri_looks_like_values(const tsri_stored *tensor);

/* Whether a reader that went by the config would take the weight for what it is. */
tsr_status tsri_weight_fits(const tsri_stored_weight *weight, const tsri_config *config, bool *out);

/* The failure for values that would be cast without their scales. */
tsr_status tsri_refuse_values(const tsr_checkpoint *catalog, const tsri_stored *values);

#endif
