/* The vote that ranks hold before they act together: has any failed, and do all mean the same?
 *
 * A vote allocates nothing, so a rank that is out of memory can still take part. */
#ifndef TSRI_COMM_VOTE_H
#define TSRI_COMM_VOTE_H

#include "comm/control.h"

/* Ranks that vote on different topics have made their calls in different orders. */
typedef enum tsri_topic {
    TSRI_TOPIC_SETUP,
    TSRI_TOPIC_PLAN,
    TSRI_TOPIC_COLLECTIVE
} tsri_topic;

/* What a rank votes. The vote replaces each field with the result for all ranks. */
typedef struct tsri_ballot {
    tsri_topic topic;
    uint64_t hash;             /* Must be the same on all ranks. */
    uint64_t sum;              /* Added up, modulo 2^64. */
    uint32_t most;             /* The maximum. */
    uint32_t all_bits;         /* The bits that all ranks set. */
    const tsri_ticket *ticket; /* Optional: recorded as completed once all have voted. */

    /* Results only. */
    tsr_status first_failure; /* The status of the lowest rank that failed. */
    int odd_rank;             /* If hashes differ, a rank with the rarer of the first two. */
    int usual_rank;           /* If hashes differ, a rank with the other one. */
} tsri_ballot;

/* Collective. `status` is how this rank has fared, with this thread's message. `ballot` may be NULL
 * in a vote during set-up.
 *
 * A rank that has failed gets its own status and message back. The others get TSR_ERR_PEER with the
 * message of the lowest such rank, or TSR_ERR_MISMATCH if hashes differ. The context stays usable,
 * unless the exchange fails or the ranks differ in their topic, in whom they expect or in the
 * calls that they have noted for the audit. */
tsr_status tsri_vote(const tsri_control *voters, tsr_status status, tsri_ballot *ballot);

/* After a vote in which hashes differed: gives all ranks the `own` records of its odd and its usual
 * rank, in that order. */
tsr_status tsri_vote_compare(const tsri_control *voters, const tsri_ballot *ballot, const void *own,
                             size_t bytes, void *pair);

/* Collective over all ranks: votes on `status`, then gives `*all` the `bytes` of each rank, in rank
 * order. Release it with free(). It is NULL after a failure. The ranks' releases must agree. */
tsr_status tsri_vote_and_gather(const tsri_control *voters, tsr_status status, const void *own,
                                size_t bytes, void **all);

#endif
