/* Whether another process is still running. This asks /proc, since a descriptor for each peer of
 * each context would soon pass `ulimit -n`. */
#ifndef TSRI_COMM_SHM_PROCESS_H
#define TSRI_COMM_SHM_PROCESS_H

#include <sys/types.h>

#include <tessera/base.h>

/* In clock ticks since boot; 0 if it cannot be read. */
uint64_t tsri_process_start_time(pid_t pid);

/* False if that cannot be found out. */
bool tsri_process_has_ended(pid_t pid, uint64_t start_time);

#endif
