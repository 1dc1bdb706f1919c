/* Requests: calls that have been started and are waited for later.
 *
 * On the host a request is an independent job. It keeps its buffers' addresses, and takes the run
 * of its shape once it is first in its lanes. Calls of one shape are in the same lanes, so they
 * share that run. On a device a request only marks the end of a run that is already enqueued. */
#ifndef TSRI_COLLECTIVE_STARTED_H
#define TSRI_COLLECTIVE_STARTED_H

#include "collective/compiled.h"

struct tsr_request {
    tsri_job job;
    tsr_request *next;       /* Among all the context's. */
    tsr_request *next_spare; /* Among those that have been released. */
    bool in_use;

    tsr_group *group;
    tsri_compiled *compiled; /* A reference; NULL for a barrier. */
    tsri_ticket ticket;
    bool votes_each_time;
    uint64_t block_sum;
    /* Copies of what tsri_calls had. Only a dynamic call has the last three. */
    char **buffers;
    int64_t *counts;
    tsri_discovery *discoveries;
    bool unchecked;
    size_t buffer_capacity;
    size_t count_capacity;
    size_t discovery_capacity;
    size_t turn_capacity;

    tsri_job *inner; /* The vote or the run that it is in; NULL before the first. */
    bool voting;
    int votes;     /* Held so far. */
    int tried_tag; /* Taken for the vote in progress. */

    /* A refusal by the vote or by an exchange of counts, which leaves the context usable. */
    tsr_status status;
    char refusal[2 * TSRI_RUN_NAME_BYTES + 128];
};

/* Local. Gives a request with room for the group's noted calls, which are `compiled`. That is NULL
 * for a barrier. On the host it has its turns. */
tsr_status tsri_started_new(tsr_group *group, tsri_compiled *compiled, tsr_request **out);

/* Submits a request on the host and offers its first data. A failure releases it. */
tsr_status tsri_started_submit(tsr_request *request);

/* The request is complete, was never submitted, or belongs to a failed context. */
void tsri_started_release(tsr_request *request);

/* Frees all of a context's requests. */
void tsri_started_finish(tsri_coll_state *state);

/* The job of a request on the host. */
extern const tsri_job_ops tsri_started_ops;

#endif
