/* Small exchanges between ranks: for set-up, agreement and barriers. The blocking ones are ordered
 * jobs, so they follow the runs already started. A failure fails the context. */
#ifndef TSRI_COMM_CONTROL_H
#define TSRI_COMM_CONTROL_H

#include "comm/inbox.h"
#include "comm/progress.h"

enum {
    TSRI_CONTROL_TAG = 0,
    TSRI_TAG_LIMIT = 32768,
    TSRI_CONTROL_SHORT_BYTES = 56,    /* The longest record that a call may open with. */
    TSRI_CONTROL_RECORD_BYTES = 1016, /* The longest record. */
    TSRI_LANE_RECORD_BYTES =
        TSRI_LANE_MESSAGE_BYTES - sizeof(uint64_t), /* The longest in a lane. */
    TSRI_CONTROL_FAN = 16, /* Up to this many ranks all talk to each other; more form a tree. */
    TSRI_CONTROL_MESSAGE_BYTES = TSRI_CONTROL_RECORD_BYTES + sizeof(uint64_t),
    TSRI_CONTROL_BUFFER_BYTES = TSRI_CONTROL_FAN * TSRI_CONTROL_MESSAGE_BYTES
};

/* The ranks that take part in an exchange. Every call below is collective over them. */
typedef struct tsri_control {
    tsr_context *context;
    const char *purpose; /* Names the exchange in errors. */
    int size;
    const int *members; /* Ascending, this rank included. */
    uint64_t members_hash;
} tsri_control;

static inline tsri_control tsri_control_over(tsr_context *context, const tsri_group *group,
                                             const char *purpose)
{
    return (tsri_control){context, purpose, group->size, group->members, group->hash};
}

/* Folds the record of later members into that of earlier ones. */
typedef void (*tsri_merge)(void *earlier, const void *later);

/* Replaces each member's `record` with the merge of them all. Allocates nothing. `merge` may be
 * NULL for a barrier. */
tsr_status tsri_control_reduce(const tsri_control *control, void *record, size_t bytes,
                               tsri_merge merge);

/* The same reduction without waiting, for the job that is first in a group's lane. */
typedef struct tsri_reduction_job tsri_reduction_job;

/* Local. Gives a group's open lane what its reductions need. */
tsr_status tsri_lane_reduce_prepare(tsri_group *group);

/* Gives a job that is in no queue. The caller advances it, and reads the result once it is done. */
tsri_job *tsri_lane_reduce_begin(tsr_context *context, const tsri_group *group, const void *record,
                                 size_t bytes, tsri_merge merge);
const void *tsri_lane_reduce_result(const tsri_group *group);

/* Accepts NULL. */
void tsri_reduction_job_free(tsri_reduction_job *job);

/* Gives every member the `data` of rank `root`. Allocates nothing. */
tsr_status tsri_control_broadcast(const tsri_control *control, int root, void *data, size_t bytes);

/* The members are all the ranks. `all` receives `bytes` from each, in rank order. After a failure,
 * `memory_lost` says whether the transport may still write to it. */
tsr_status tsri_control_all_gather(const tsri_control *control, const void *mine, size_t bytes,
                                   void *all, bool *memory_lost);

#endif
