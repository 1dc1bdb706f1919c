/* Starting the ranks of the conformance suite, as threads or under mpirun. */
#ifndef TESTS_RESHARD_TEAM_H
#define TESTS_RESHARD_TEAM_H

#include "reshard/trial.h"

/* One way to run the suite. */
typedef struct team_setup {
    const char *name;
    tsr_context_opts opts;
    bool gather_only;           /* Under mpirun: bootstrap from an all-gather callback alone. */
    const trial_memory *memory; /* NULL for the host. */
    /* Optional: readies a device on the new context and sets the stream; then undoes that. */
    tsr_status (*open)(trial_rank *rank);
    void (*close)(trial_rank *rank);
} team_setup;

/* Runs every scenario in every set-up as a cmocka test, and returns the number that failed. It is
 * in team_threads.c, and in team_mpi.c for a program started by mpirun. */
int team_run_suite(size_t count, const team_setup *setups);

/* What those two share. */
typedef struct team_test {
    const team_setup *setup;
    const trial_scenario *scenario;
} team_test;

int team_run_tests(size_t count, const team_setup *setups, void (*test)(void **state));
tsr_context_opts team_opts(const team_test *test);
tsr_status team_run_rank(const team_test *test, tsr_context *context, const oracle_link *link);

/* In team_threads.c: runs one test on `size` threads, which `launch` starts. */
typedef __typeof__(tsr_launch_threads) team_launcher;
void team_launch(const team_test *test, team_launcher *launch, int size);

#endif
