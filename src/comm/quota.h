/* The CPU quotas of a process's control groups. Ranks that spin under one use up the time that
 * their peers need, and the kernel then stops them all until the next period. */
#ifndef TSRI_COMM_QUOTA_H
#define TSRI_COMM_QUOTA_H

#include <stdbool.h>
#include <stdint.h>

enum {
    TSRI_QUOTA_LEVELS = 4
};

/* The nearest groups that have a quota, among the process's own and those above it. */
typedef struct tsri_quotas {
    struct {
        uint64_t group; /* The same in every container of a host; 0 if this level is unused. */
        double cores;
    } levels[TSRI_QUOTA_LEVELS];
} tsri_quotas;

/* Reads cgroup v1 and v2. What cannot be read sets no limit. `root` goes before every path, and is
 * "" except in tests. */
tsri_quotas tsri_own_quotas(const char *root);

/* Adds `count` ranks that are under `theirs` to each level of `own` that they share. */
void tsri_quotas_count(const tsri_quotas *own, const tsri_quotas *theirs, int count,
                       int ranks[TSRI_QUOTA_LEVELS]);

/* Whether some level has more ranks than cores. */
bool tsri_quotas_are_exceeded(const tsri_quotas *own, const int ranks[TSRI_QUOTA_LEVELS]);

#endif
