/* Whether a rank has a core to itself. One that does not must never spin: it would hold up the rank
 * that it is waiting for. */
#ifndef TSRI_COMM_CORES_H
#define TSRI_COMM_CORES_H

#include <sched.h>
#include <stdbool.h>

/* The cores that the calling thread may run on. A container or a launcher may allow far fewer than
 * the host has. */
cpu_set_t tsri_own_cores(void);

/* How much of a core a rank that may run on `theirs` takes from the set `own`, on average. */
double tsri_core_demand(const cpu_set_t *own, const cpu_set_t *theirs);

/* `demand` is the total of the host's ranks, this one included. */
bool tsri_cores_are_crowded(const cpu_set_t *own, double demand);

#endif
