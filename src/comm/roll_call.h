/* Finding out whom a wait is really held up by.
 *
 * A rank in a slow wait says whom it awaits: to its node on a board, and to other nodes in a notice
 * when it is asked. A roll call follows those lists to the ranks that say nothing. No notice is
 * sent before a deadline has passed or a context has failed. */
#ifndef TSRI_COMM_ROLL_CALL_H
#define TSRI_COMM_ROLL_CALL_H

#include "comm/failure.h"

enum {
    TSRI_RANK_LIST_BYTES = TSRI_TRACE_MAX_AWAITED * 10
};

typedef struct tsri_findings {
    bool failed; /* One of the ranks has failed, with this `cause`. */
    tsri_cause cause;
    tsri_awaited silent; /* Otherwise: empty if the ranks wait for each other. */
} tsri_findings;

/* Writes "rank 2" or "ranks 2, 3", and returns `text`. */
const char *tsri_list_ranks(const tsri_awaited *ranks, char text[TSRI_RANK_LIST_BYTES]);

bool tsri_has_notices(const tsr_context *context);

/* Shows that the context's thread is in a slow wait. Now and then it takes notices too. */
void tsri_show_wait(tsr_context *context, const tsri_awaited *awaited);

/* Any thread: shows that the device is in a run of this group. */
void tsri_show_device_wait(tsr_context *context, const tsri_group *group);

/* Notes the failures that have been announced, and answers the ranks that ask. `awaited` is NULL
 * while it is the device that is awaited. */
void tsri_take_notices(tsr_context *context, const tsri_awaited *awaited);

/* Sends the cause of the context's failure to the ranks that are not peers. */
void tsri_announce_failure(tsr_context *context);

/* For a wait on the host. A rank that is awaited and cannot be asked counts as silent. This and the
 * next wait for answers for half the deadline or 2 s, whichever is less. */
void tsri_call_roll(tsr_context *context, const tsri_awaited *awaited, tsri_findings *findings);

/* For a run on the device. */
void tsri_call_roll_of_group(tsr_context *context, const tsri_group *group,
                             tsri_findings *findings);

/* The same from any thread, at once, and only for the members on this node. */
void tsri_call_roll_on_node(tsr_context *context, const tsri_group *group, tsri_findings *findings);

#endif
