/* The ranks that one rank is waiting for, as its node sees them. See comm/diagnosis.h. */
#ifndef TSRI_COMM_SHM_WAIT_LIST_H
#define TSRI_COMM_SHM_WAIT_LIST_H

#include <stdatomic.h>

#include "trace/recorder.h"

/* It is written only in a slow wait. A reader may see a mixture of two lists. */
typedef struct tsri_wait_list {
    atomic_int_least64_t seen_ns; /* When the rank was last in this wait. */
    atomic_int count;
    atomic_int ranks[TSRI_TRACE_MAX_AWAITED];
} tsri_wait_list;

#endif
