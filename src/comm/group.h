/* The registry of groups: one for each list of members that a context has used. */
#ifndef TSRI_COMM_GROUP_H
#define TSRI_COMM_GROUP_H

#include <stdlib.h>

#include <tessera/context.h>

#include "trace/recorder.h"

typedef struct tsri_group {
    struct tsri_group *next;
    uint64_t hash;
    tsri_trace_group trace;
    void *communicator; /* The CUDA device's, which makes it when first needed and frees it. */
    struct tsri_group_lane *lane; /* NULL until it is needed. */
    int size;
    int members[]; /* Ascending. */
} tsri_group;

uint64_t tsri_members_hash(int size, const int *members);

/* Local. The group lives as long as the context. */
tsr_status tsri_group_find(tsr_context *context, int size, const int *members, tsri_group **out);

/* Collective over the group, and recorded. */
tsr_status tsri_group_barrier(tsr_context *context, tsri_group *group);

/* Orders ints, for qsort() and bsearch(). */
static inline int tsri_compare_ranks(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* The index of a rank in an ascending list, or -1. */
static inline int tsri_member_index(int size, const int *members, int rank)
{
    const int *found = bsearch(&rank, members, (size_t)size, sizeof rank, tsri_compare_ranks);
    return found ? (int)(found - members) : -1;
}

#endif
