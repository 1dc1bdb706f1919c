/* The lanes of a context: one for each group, and one for each direction between two ranks.
 *
 * A lane's messages never queue behind another's. They have mailboxes of their own (shm/peers.h)
 * and tags of their own (tags.h), and its runs have scratch of their own. */
#ifndef TSRI_COMM_LANE_H
#define TSRI_COMM_LANE_H

#include "comm/progress.h"
#include "comm/scratch.h"

typedef struct tsri_group_lane {
    tsri_lane lane;
    uint64_t id; /* The same on all members. */
    /* Members may differ in how they interleave lanes, so each has its own counters. */
    tsri_trace_group trace;
    tsri_scratch_pool scratch;
    struct tsri_reduction_job *reduction; /* See control.h. */
} tsri_group_lane;

/* Local. Makes the group's lane if need be. It lives as long as the context. */
tsr_status tsri_group_lane_open(tsr_context *context, tsri_group *group, tsri_group_lane **out);

/* Local. Makes the lanes of the transfers on the host, if need be. */
tsr_status tsri_transfer_lanes_open(tsr_context *context);

tsri_lane *tsri_transfer_lane(const tsr_context *context, int peer, bool outbound);

/* Frees them all. Their runs have been destroyed. */
void tsri_lanes_finish(tsr_context *context);

#endif
