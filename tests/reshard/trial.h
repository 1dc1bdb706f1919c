/* Runs moves on one rank of any transport, and verifies them. */
#ifndef TESTS_RESHARD_TRIAL_H
#define TESTS_RESHARD_TRIAL_H

#include <tessera/tessera.h>

#include "check/oracle.h"

/* Where a trial's buffers live. */
typedef struct trial_memory {
    tsr_memory kind;
    void *(*allocate)(size_t bytes);
    void (*release)(void *data);
    void (*copy)(void *to, const void *from, size_t bytes); /* In either direction; blocking. */
} trial_memory;

extern const trial_memory trial_host_memory;

typedef struct trial_rank {
    tsr_context *context;
    const trial_memory *memory;
    void *stream;
    const oracle_link *link; /* Carries verification traffic, outside the library. */
} trial_rank;

typedef struct trial_opts {
    uint64_t seed;
    size_t scratch_limit;
    int ranks_per_node; /* 0 for the context's own nodes. */
    double round_cost;  /* A low one has small tensors relayed in many beats. Excludes `eager`. */
    bool reproducible;
    bool native_reductions;
    bool check_once;
    bool shared;    /* Buffers come from tsr_buffer_alloc(). */
    bool strided;   /* Buffers are permuted, padded, reversed and unaligned at random. */
    bool workspace; /* The trial supplies it. */
    bool eager;
    bool in_place;         /* Excludes `strided`. */
    bool may_lack_scratch; /* In place: after a refusal, the limit that it names is tried. */
    uint64_t least_rounds; /* Fewer mean that the plan is not the one to be tried. */
} trial_opts;

/* Collective over the context. Runs the moves as one batch, twice, with new values and buffers.
 * Checks every element, that sources and padding are untouched, and the traffic and scratch. */
tsr_status trial_run(const trial_rank *rank, size_t count, const tsr_move *moves,
                     const trial_opts *opts);

/* The conformance suite: every transport and device passes all of it. */
typedef struct trial_scenario {
    const char *name;
    tsr_status (*run)(const trial_rank *rank);
} trial_scenario;

enum {
    TRIAL_SCENARIOS = 23,
    TRIAL_RANKS = 6 /* The scenarios need at least this many. */
};

extern const trial_scenario trial_scenarios[TRIAL_SCENARIOS];

#endif
