/* Notices: what ranks that share no memory tell each other about a failure or a timeout. None is
 * sent before either.
 *
 * In a small context, a rank that fails tells every other, and another rank fails on that only when
 * it waits for the sender. Since most ranks then fail too, that takes size^2 notices. So a large
 * context is revoked, as a communicator is in fault-tolerant MPI. A rank tells only its neighbours
 * in a binomial graph, and one that has heard fails in any wait for a rank that is not a peer. */
#ifndef TSRI_COMM_NOTICE_H
#define TSRI_COMM_NOTICE_H

#include "comm/failure.h"

enum {
    TSRI_SMALL_CONTEXT = 128,     /* The most ranks in one. */
    TSRI_NOTICE_POLL_NS = 2000000 /* Between two looks for notices in a wait on the host. */
};

/* What is known of a rank, in `tsri_health.marks`. */
enum {
    TSRI_MARK_VISITED = 1, /* A diagnosis has reached it. */
    TSRI_MARK_AWAITED = 2, /* By a host. A device may or may not be waiting for a given member. */
    TSRI_MARK_QUERIED = 4,
    TSRI_MARK_REPLIED = 8,
    TSRI_MARK_NEIGHBOUR = 16
};

/* Whether the transport has notices, and some rank needs them. */
bool tsri_has_notices(const tsr_context *context);

/* Whether this thread may use them, too. The calls below do nothing if it may not. */
bool tsri_may_use_notices(const tsr_context *context);

bool tsri_context_is_large(const tsr_context *context);

/* Whether a notice has said that this rank, which is not a peer, will send nothing more. */
bool tsri_is_known_to_have_failed(const tsr_context *context, int rank);

/* Marks the members that are a power of two before or after this rank, going round the group. The
 * relation is symmetric. */
void tsri_mark_neighbours(const tsr_context *context, const tsri_group *group, uint8_t *marks);

/* Marks a rank that a wait list names. The number comes from another rank, so it is checked. */
void tsri_mark_visited(const tsr_context *context, uint8_t *marks, int rank, bool on_host);

/* Asks a rank whom it is waiting for. Its reply sets marks in `health.marks[0]`. */
void tsri_send_query(const tsr_context *context, int rank);

/* Notes failures and replies, and replies to queries. `awaited` is NULL while it is the device that
 * is awaited. */
void tsri_take_notices(tsr_context *context, const tsri_awaited *awaited);

/* Sends the cause of the context's failure, unless that has been done. `awaited` may be NULL. */
void tsri_announce_failure(tsr_context *context, const tsri_awaited *awaited);

#endif
