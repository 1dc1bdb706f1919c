/* What saving at once and saving in the background share. */
#ifndef TSRI_CHECKPOINT_SAVE_H
#define TSRI_CHECKPOINT_SAVE_H

#include "checkpoint/draft.h"
#include "checkpoint/transfer.h"

/* Local. Arranges the draft and schedules the transfer, and gives the options as they were read.
 * Finish both even after a failure. */
tsr_status tsri_save_prepare(tsr_context *context, const char *folder, size_t count,
                             const tsr_named_tensor *tensors, const tsr_save_opts *given,
                             tsr_save_opts *opts, tsri_draft *draft, tsri_transfer *transfer);

/* Collective; `status` is how this rank has fared so far. Stages the files, gives each chunk to its
 * owner's `visit`, which has the draft take it, and completes the sums. After a failure, the
 * draft has been discarded. */
tsr_status tsri_save_gather(tsri_draft *draft, tsri_transfer *transfer, tsr_status status,
                            const char *values, tsri_chunk_visit visit, void *user);

/* Collective, once all ranks have voted that they have synced: rank 0 commits. */
tsr_status tsri_save_commit(tsr_context *context, tsri_draft *draft);

#endif
