/* Finding the ranks that hold up a wait, by following the wait-for graph.
 *
 * A rank in a slow wait publishes whom it awaits: to its node in its segment, and to other nodes in
 * a notice when it is queried. A diagnosis follows those lists to the ranks that have none. */
#ifndef TSRI_COMM_DIAGNOSIS_H
#define TSRI_COMM_DIAGNOSIS_H

#include "comm/failure.h"

enum {
    TSRI_RANK_LIST_BYTES = TSRI_TRACE_MAX_AWAITED * 10
};

typedef struct tsri_diagnosis {
    bool failed; /* One of the ranks has failed, with this `cause`. */
    tsri_cause cause;
    tsri_awaited unresponsive; /* Otherwise: empty if the ranks wait for each other. */
} tsri_diagnosis;

/* Writes "rank 2" or "ranks 2, 3", and returns `text`. */
const char *tsri_list_ranks(const tsri_awaited *ranks, char text[TSRI_RANK_LIST_BYTES]);

/* Publishes that the context's thread is in a slow wait. Now and then it takes notices too. */
void tsri_publish_wait(tsr_context *context, const tsri_awaited *awaited);

/* Any thread: publishes that the device is in a run of this group. */
void tsri_publish_device_wait(tsr_context *context, const tsri_group *group);

/* For a wait on the host. A rank that is awaited and has no notices counts as unresponsive. This
 * and the next query at most TSRI_SMALL_CONTEXT ranks, and wait for the replies for half the
 * deadline or 2 s, whichever is less. */
void tsri_diagnose_wait(tsr_context *context, const tsri_awaited *awaited,
                        tsri_diagnosis *diagnosis);

/* For a run on the device, once the context has failed. In a large context it queries only this
 * rank's neighbours in the group, since no other rank that has failed would have said so. */
void tsri_diagnose_run(tsr_context *context, const tsri_group *group, tsri_diagnosis *diagnosis);

/* The same from any thread, at once, and only for the members on this node. */
void tsri_diagnose_run_on_node(tsr_context *context, const tsri_group *group,
                               tsri_diagnosis *diagnosis);

#endif
