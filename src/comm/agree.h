/* The vote that opens a call over all of a context's ranks, which tsr_context_decline() joins. */
#ifndef TSRI_COMM_AGREE_H
#define TSRI_COMM_AGREE_H

#include <tessera/context.h>

/* Collective; the caller holds the lock. Fails on all ranks if `status` is a failure on any, or if
 * their hashes differ. `hashed` says what the hash covers, for the message. */
tsr_status tsri_context_agree(tsr_context *context, const char *purpose, tsr_status status,
                              uint64_t hash, const char *hashed);

#endif
