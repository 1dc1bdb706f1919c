/* All-to-alls whose counts change from step to step, and long ones in place. */
#ifndef TESTS_COLLECTIVE_DYNAMIC_TRIALS_H
#define TESTS_COLLECTIVE_DYNAMIC_TRIALS_H

#include "reshard/trial.h"

typedef enum count_kind {
    COUNTS_DISCOVERED,
    COUNTS_REVERSED,  /* Known: the way back from the discovered ones of the same step. */
    COUNTS_SYMMETRIC, /* Known, and the same in both directions. */
    COUNTS_LOPSIDED,  /* The same, but for the blocks between ranks other than 0. */
    COUNTS_EVEN
} count_kind;

typedef enum count_fault {
    FAULT_NONE,
    FAULT_CAPACITY, /* The last rank's is one short. */
    FAULT_COUNT     /* The last rank expects nothing from rank 0. */
} count_fault;

typedef struct dynamic_trial {
    count_kind kind;
    int step;          /* Decides the counts. */
    int64_t most;      /* Elements of 16 bits in a block. Some blocks have none. */
    unsigned in_place; /* Bit i: for the ranks whose remainder by 2 is i. */
    bool tight;        /* Each capacity is just what the rank receives. */
    bool unchecked;
    count_fault fault;
} dynamic_trial;

/* Collective over the group. Runs the trials, coalesced if there are several, and checks all of
 * their buffers and counts. After a fault, every rank must name it and keep its buffers. */
tsr_status dynamic_trials_run(const trial_rank *rank, tsr_group *group, int count,
                              const dynamic_trial *trials);

/* Of this rank's input and output. */
size_t dynamic_trial_shorter_bytes(const tsr_group *group, const dynamic_trial *trial);

/* Part of the conformance suite. */
tsr_status try_dynamic_all_to_alls(const trial_rank *rank);

#endif
