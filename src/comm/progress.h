/* A context's jobs, and the only place where a rank waits. Jobs advance only in the calls below.
 *
 * Ordered jobs run one at a time. Ranks queue those that they share in the same order, so messages
 * between two ranks match in order and none deadlocks. An independent job is in one or more lanes
 * instead, and runs once it is the first in all of them. */
#ifndef TSRI_COMM_PROGRESS_H
#define TSRI_COMM_PROGRESS_H

#include <tessera/context.h>

#include "comm/failure.h"

typedef struct tsri_job tsri_job;

typedef struct tsri_job_ops {
    /* Does a bounded amount of work without waiting. Sets `progressed` if it did any, and
     * `job->done` at the end. A failure fails the context. */
    tsr_status (*advance)(tsri_job *job, bool *progressed);
    void (*list_awaited)(const tsri_job *job, tsri_awaited *awaited);
    /* Names the operation, as in "all_gather (step 1 of plan 1a2b)". */
    void (*describe)(const tsri_job *job, char *text, size_t size);
    /* The context has failed: gives up the transfers in flight. */
    void (*abandon)(tsri_job *job);
} tsri_job_ops;

/* A job's place in one lane. */
typedef struct tsri_turn {
    struct tsri_lane *lane;
    tsri_job *job;
    struct tsri_turn *next;
} tsri_turn;

/* All zeros is empty. */
typedef struct tsri_lane {
    tsri_turn *first;
    tsri_turn *last;
} tsri_lane;

struct tsri_job {
    const tsri_job_ops *ops;
    tsri_job *next;
    bool done;
    const tsri_group *on_device; /* If it waits for work that is on a stream, whose that is. */
    tsri_turn *turns;            /* Of an independent job: each names another lane. */
    size_t turn_count;
    int64_t idle_ns;      /* How long it has been stuck while it held up a wait or a test. */
    int64_t last_idle_ns; /* When `idle_ns` was counted; 0 if the job has moved since. */
};

/* Jobs, in the order in which they were submitted. */
typedef struct tsri_queue {
    tsri_job *first;
    tsri_job *last;
} tsri_queue;

/* The job must stay in place until it is done or the context has failed. */
void tsri_job_submit(tsr_context *context, tsri_job *job);

/* Advances all jobs until this one is done or nothing more can be done without waiting. */
tsr_status tsri_job_test(tsr_context *context, tsri_job *job);

/* Advances all jobs once. */
tsr_status tsri_job_poll(tsr_context *context);

/* Spins, then sleeps, until the job is done, a peer is gone or the deadline passes. */
tsr_status tsri_job_wait(tsr_context *context, tsri_job *job);

/* For the progress thread: advances all jobs until none is left or another thread wants the lock.
 * It keeps no deadline, since a job may be stuck for as long as nobody needs it. */
tsr_status tsri_jobs_advance_in_background(tsr_context *context);

/* The context has failed: gives up every job. */
void tsri_jobs_abandon(tsr_context *context);

/* Waits, as a job, for something that must be asked whether it is done: a device, at work for
 * `group`. A member that has failed may hold it up, or may have let it finish on garbage: an
 * aborted NCCL kernel signals its peers without copying. So that fails the wait too. */
typedef tsr_status (*tsri_probe)(void *user, bool *done);
tsr_status tsri_context_poll(tsr_context *context, const tsri_group *group, const char *purpose,
                             tsri_probe probe, void *user);

#endif
