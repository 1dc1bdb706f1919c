/* Keeps a folder's config.json true to its weights, across a save that changes their scheme.
 *
 * The tensors and the config cannot change in one step. So the config gets TSRI_UNFINISHED_LINE
 * before the tensors are committed, and its new text after. */
#ifndef TSRI_CHECKPOINT_CONFIG_STAGE_H
#define TSRI_CHECKPOINT_CONFIG_STAGE_H

#include "checkpoint/staging.h"

/* Stages the texts if the folder has a config.json, and `changes_schemes` is set or the config is
 * untrue of the new catalog. */
tsr_status tsri_config_stage(const tsri_staging *staging, const tsr_checkpoint *catalog,
                             bool changes_schemes);

/* Sets `is_marked` if the config is about to change. One of the next two must then follow. */
tsr_status tsri_config_mark(const tsri_staging *staging, bool *is_marked);

tsr_status tsri_config_commit(const tsri_staging *staging);

/* Does what it can, and keeps this thread's message. */
void tsri_config_restore(const tsri_staging *staging);

#endif
