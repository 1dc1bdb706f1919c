/* Small blocking exchanges between ranks: for set-up, agreement and barriers.
 * They are jobs, so they follow the runs already started, and a failure fails the context. */
#ifndef TSRI_COMM_CONTROL_H
#define TSRI_COMM_CONTROL_H

#include <tessera/context.h>

enum {
    TSRI_CONTROL_TAG = 0,
    TSRI_TAG_LIMIT = 32768,
    TSRI_CONTROL_SHORT_BYTES = 56,    /* The longest record that a call may open with. */
    TSRI_CONTROL_RECORD_BYTES = 1016, /* The longest record. */
    TSRI_CONTROL_FAN = 16, /* Up to this many ranks all talk to each other; more form a tree. */
    TSRI_CONTROL_BUFFER_BYTES = TSRI_CONTROL_FAN * (TSRI_CONTROL_RECORD_BYTES + sizeof(uint64_t))
};

/* Folds the record of later members into that of earlier ones. */
typedef void (*tsri_merge)(void *earlier, const void *later);

/* Collective over `members`, which ascend and include this rank: replaces each one's `record`
 * with the merge of them all. Allocates nothing. `merge` may be NULL for a barrier. */
tsr_status tsri_control_reduce(tsr_context *context, const char *purpose, int size,
                               const int *members, void *record, size_t bytes, tsri_merge merge);

/* Collective over all ranks. `*all` receives `bytes` from each, in rank order; release it with
 * free(). */
tsr_status tsri_control_all_gather(tsr_context *context, const void *mine, size_t bytes,
                                   void **all);

#endif
