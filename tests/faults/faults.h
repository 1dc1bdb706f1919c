/* Ways for one rank of four to go wrong, and what the others must then see. */
#ifndef TESTS_FAULTS_FAULTS_H
#define TESTS_FAULTS_FAULTS_H

#include <stdatomic.h>

#include <tessera/tessera.h>

#include "base/status.h"

enum {
    RANKS = 4,
    CULPRIT = 2
};

#define SHORT_TIMEOUT_SECONDS 0.5
#define LONG_TIMEOUT_SECONDS 30.0 /* For what must be noticed with no deadline passing. */

typedef struct outcome {
    atomic_int stage;
    bool finished;
    tsr_status status; /* Of the call that the fault hit. */
    double seconds;
    char message[TSRI_MESSAGE_BYTES];
    char problem[TSRI_MESSAGE_BYTES]; /* What else went wrong on this rank. */
} outcome;

/* A mapped file through which ranks, whatever their transport, keep step and report. */
typedef struct shared_results {
    outcome ranks[RANKS];
} shared_results;

/* What the ranks have besides messages. */
typedef enum reach {
    PEER_MEMORY,
    NOTICES,
    MESSAGES_ALONE
} reach;

typedef struct actor actor;

typedef struct expectation {
    tsr_status status;
    const char *fragment;
    tsr_status other_status; /* What some may get instead; TSR_OK for nothing. */
} expectation;

typedef struct fault {
    const char *name;
    tsr_status (*play)(actor *a);
    int variant;
    expectation on_peers;  /* What the others get, with peer memory. */
    expectation on_wire;   /* And without; all zeros for the same. */
    const char *diagnosis; /* Part of what `tessera trace` says. */
    bool recoverable;      /* The context stays usable. */
    bool half_done;        /* The culprit starts its run. */
    bool kills;
    bool announced; /* With notices, the others get what they would with peer memory. */
    bool chained;   /* Some wait for the culprit only through others. */
} fault;

extern const fault faults[];
extern const size_t fault_count;

typedef tsr_status (*context_maker)(const tsr_context_opts *opts, void *user, tsr_context **out);

/* Makes the file if need be. NULL on failure. */
shared_results *results_map(const char *directory);

static inline expectation fault_expectation(const fault *f, reach r)
{
    bool as_peers = r == PEER_MEMORY || (r == NOTICES && f->announced);
    return as_peers || !f->on_wire.fragment ? f->on_peers : f->on_wire;
}

tsr_context_opts fault_options(const fault *f, reach r, const char *directory);

/* One rank's whole life, from making its context to destroying it. */
void fault_play(const fault *f, const tsr_context_opts *opts, int rank, context_maker make,
                void *user);

#endif
