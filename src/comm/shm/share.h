/* Setting up shared memory between the processes of a node. */
#ifndef TSRI_COMM_SHM_SHARE_H
#define TSRI_COMM_SHM_SHARE_H

#include "comm/control.h"

/* `ulimit -f` and `ulimit -v`; UINT64_MAX for none. */
typedef struct tsri_limits {
    uint64_t file_bytes;
    uint64_t address_bytes;
} tsri_limits;

tsri_limits tsri_own_limits(void);

/* Collective over all ranks, each of which gives its node's ranks, ascending, and the least of
 * their limits. Sets the context's peers and heap. A node shares memory only if all its ranks can;
 * otherwise they have no peers, and a `sharing_failure`. */
tsr_status tsri_share_memory(const tsri_control *all_ranks, int count, const int *ranks,
                             tsri_limits limits);

#endif
