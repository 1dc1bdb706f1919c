/* Finding out why ranks could not agree. Both calls are collective over the ranks that voted. */
#ifndef TSRI_RESHARD_RUN_DISSENT_H
#define TSRI_RESHARD_RUN_DISSENT_H

#include "reshard/run/executor.h"

typedef struct tsri_voters {
    tsr_context *context;
    int size;
    const int *members;
} tsri_voters;

/* Passes on the message of the rank that failed. Ranks whose own `status` is a failure keep it. */
tsr_status tsri_explain_failure(const tsri_voters *voters, int failed_rank, tsr_status status);

/* Says how the plan of rank `odd` differs from that of rank `usual`. */
tsr_status tsri_explain_mismatch(const tsri_voters *voters, const tsr_executor *executor, int odd,
                                 int usual);

#endif
