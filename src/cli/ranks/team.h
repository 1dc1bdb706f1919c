/* Launching ranks, and the program's own small messages between them. These bypass the library,
 * so that what is being checked does not carry the check. */
#ifndef CLI_TEAM_H
#define CLI_TEAM_H

#include <tessera/context.h>

enum {
    TEAM_MESSAGE_BYTES = 1024
};

typedef struct launcher launcher;

/* One rank's view of its team. */
typedef struct team {
    const launcher *launcher;
    void *state;          /* The launcher's. */
    tsr_context *context; /* NULL outside launch(). */
    int rank;
    int size;
    double timeout_seconds;
    /* After a failure, messages are dropped and those received read as zeros. */
    tsr_status failure;
    char message[TEAM_MESSAGE_BYTES];
    /* It failed in waiting for another's message. Such a rank does not abort its context, which
     * would make it a culprit in the trace. */
    bool is_bystander;
} team;

typedef tsr_status (*team_main)(team *ranks, void *user);

/* A way to get ranks. */
struct launcher {
    /* The most ranks that launch() can start; 0 if they are the processes of the world. */
    int max_threads;
    /* Optional. Sets the rank and size of this process among those launched together. */
    tsr_status (*open)(team *world);
    /* Optional. If the world has failed, other processes may never get here. */
    void (*close)(team *world);
    /* Runs `rank_main` on each rank, with a new context. Its failure is the team's. */
    tsr_status (*launch)(team *world, int threads, const tsr_context_opts *opts,
                         team_main rank_main, void *user);
    /* Blocking. */
    tsr_status (*send)(team *ranks, int rank, const void *data, size_t bytes);
    tsr_status (*receive)(team *ranks, int rank, void *data, size_t bytes);
};

extern const launcher thread_launcher;
extern const launcher mpi_launcher;

/* A world of this process alone, until it is opened. */
tsr_status team_init(const char *backend, double timeout_seconds, team *world);
tsr_status team_open(team *world);
void team_close(team *world);

/* Records a failure, with the last error, after which the ranks are out of step. */
tsr_status team_fail(team *ranks, tsr_status status);

/* TSR_OK, or that failure with its message. */
tsr_status team_status(const team *ranks);

/* Whether a rank draws on the same memory as this one. */
bool team_shares_host(const team *ranks, int rank);

void team_send(team *ranks, int rank, const void *data, size_t bytes);
void team_receive(team *ranks, int rank, void *data, size_t bytes);

/* The rest are collective. */

/* From rank 0. */
void team_broadcast(team *ranks, void *data, size_t bytes);

/* Gives every rank the status and message of the lowest rank that failed. */
tsr_status team_agree(team *ranks, tsr_status status);

/* The first four are numbered as the -a flag of `bench` is. */
typedef enum team_summary {
    TEAM_FIRST,
    TEAM_MEAN,
    TEAM_LEAST,
    TEAM_MOST,
    TEAM_SUM
} team_summary;

/* Replaces each value, on every rank, with the summary of all the ranks' values. */
void team_summarise(team *ranks, team_summary how, double *values, size_t count);

#endif
