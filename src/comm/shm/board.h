/* Where a rank shows its node whom it is waiting for, so that a timeout can be traced to its cause.
 */
#ifndef TSRI_COMM_SHM_BOARD_H
#define TSRI_COMM_SHM_BOARD_H

#include <stdatomic.h>

#include "trace/recorder.h"

/* It is written only in a slow wait. A reader may see a mixture of two lists. */
typedef struct tsri_posted_wait {
    atomic_int_least64_t seen_ns; /* When the rank was last in this wait. */
    atomic_int count;
    atomic_int ranks[TSRI_TRACE_MAX_AWAITED];
} tsri_posted_wait;

typedef struct tsri_board {
    tsri_posted_wait on_host;
    tsri_posted_wait on_device;
    uint64_t stuck_group; /* Final once the rank has failed: see tsri_cause. */
} tsri_board;

#endif
