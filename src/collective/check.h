/* Proving an algorithm right for one call, by running all its ranks on symbols. */
#ifndef TSRI_COLLECTIVE_CHECK_H
#define TSRI_COLLECTIVE_CHECK_H

#include "collective/call.h"

enum {
    TSRI_CHECKED_RANKS = 256,
    TSRI_CHECKED_ELEMENTS = 1 << 22 /* In all the buffers of all the ranks. */
};

typedef struct tsri_proof {
    /* Optional. Hears, for each step, where its first element lay in the longer buffer. */
    void (*observe)(void *user, int rank, size_t step, int64_t origin);
    void *user;
    bool regroups; /* Set by the check: some result is not one reduction in rank order. */
} tsri_proof;

/* `call` is complete but for its rank. The counts of an all-to-all are even. */
tsr_status tsri_check(const tsr_algorithm *algorithm, const tsr_call *call, tsri_proof *proof);

/* The same, for the arguments of tsr_algorithm_check(). */
tsr_status tsri_check_even(const tsr_algorithm *algorithm, int size, const int *nodes,
                           int64_t count, int root, tsri_proof *proof);

#endif
