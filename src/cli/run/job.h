/* A job: cases that run as one plan on a team, from filling their sources to verifying them. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include <tessera/cases.h>
#include <tessera/reshard.h>

#include "check/oracle.h"
#include "ranks/storage.h"
#include "ranks/team.h"
#include "run/progress.h"
#include "run/values.h"

typedef struct job_case {
    const tsr_case *given;
    tsr_move move;  /* With `to_dtype` filled in. */
    tsr_plan *plan; /* Of this case alone. */
    oracle *check;
    local_values input;
    local_values output; /* On rank 0, if the case has input. */
    buffer source;
    buffer target; /* In place, it is the source too, and as long as the longer. */
    bool is_refused;
    bool is_wrong;
    char *message; /* On rank 0, why it is refused or wrong. */
} job_case;

/* Each is the largest over the ranks. */
typedef struct job_figures {
    double recv_bytes;
    double send_bytes;
    double scratch_bytes;
} job_figures;

typedef struct job {
    /* Set by the caller. */
    team *ranks;
    const storage *storage;
    tsr_plan_opts plan_opts;
    progress *progress;
    bool in_place;
    int repeat; /* Timed runs, after the first. */
    size_t count;
    job_case *cases; /* Zeroed, apart from `given`. */

    size_t live_count; /* Cases that were not refused. */
    tsr_plan *plan;
    tsr_executor *executor;
    tsr_buffers *buffers;
    job_figures figures;
    double median_us;
} job;

/* One more than the highest rank that a case names; 0 if it is not a move. */
int job_ranks_needed(const tsr_case *c);

/* Collective. A refused or wrong case is marked; a failure returned is the team's. */
tsr_status job_run(job *work);

void job_close(job *work);

#endif
