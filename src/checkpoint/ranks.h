/* What the ranks of a save or a load tell each other, apart from the tensors. Every call but the
 * first is collective over all the context's ranks. */
#ifndef TSRI_CHECKPOINT_RANKS_H
#define TSRI_CHECKPOINT_RANKS_H

#include <tessera/context.h>

/* Local. Refuses a thread that may not make the calls below. */
tsr_status tsri_ranks_check_thread(tsr_context *context);

/* Fails on all ranks if `status` is a failure on any. */
tsr_status tsri_ranks_vote(tsr_context *context, tsr_status status);

/* The vote that opens a call. `hash` covers what the ranks must have in common. */
tsr_status tsri_ranks_agree(tsr_context *context, tsr_status status, uint64_t hash);

/* These follow a vote that passed. */
tsr_status tsri_ranks_sum(tsr_context *context, size_t count, uint64_t *values);
tsr_status tsri_ranks_max(tsr_context *context, size_t count, uint32_t *values);
tsr_status tsri_ranks_hear_first(tsr_context *context, void *data, size_t bytes);

#endif
