/* Public groups, and what a context keeps for them. */
#ifndef TSRI_COLLECTIVE_GROUP_H
#define TSRI_COLLECTIVE_GROUP_H

#include "collective/noted.h"
#include "collective/tuning.h"
#include "exec/cache.h"

enum {
    TSRI_AGREED_CALLS = 1024
};

typedef struct tsri_agreed_call {
    uint64_t signature;
    int tag; /* Owned, unless the call is voted on every time. */
} tsri_agreed_call;

struct tsr_group {
    tsr_group *next;
    tsr_context *context;
    struct tsri_coll_state *state;
    tsri_group *registered; /* The same ranks, ascending. */
    int rank;
    int size;
    int *ranks; /* The context's, by the group's. */
    int *nodes;
    int node_count;
    bool ascends;
    bool on_wire; /* No two of its ranks share memory. */
    bool native_settled;
    bool has_native; /* All its ranks have a communicator for the net's own collectives. */
    uint64_t hash;   /* Of `ranks`. */
    char topologies[TSR_MEMORY_CUDA + 1][TSRI_TOPOLOGY_BYTES];
    int64_t *room; /* For tsri_call_cut(). */

    tsri_calls calls;
    tsri_cache cache; /* Of compiled calls. */
    const char *last_algorithm;
    /* These two depend only on what all ranks do alike, so they are the same on all. */
    uint64_t collectives_run;
    tsri_agreed_call agreed[TSRI_AGREED_CALLS]; /* Each at the remainder of its signature. */
    /* The same for the calls that have requests. They change only at the front of the lane. */
    uint64_t collectives_run_in_lane;
    tsri_agreed_call *agreed_in_lane; /* NULL before the first. */
};

typedef struct tsri_coll_state {
    tsr_group *groups;
    struct tsri_algorithm_entry *added; /* Oldest first. */
    tsr_selector selector;
    void *selector_user;
    tsri_tuning tuning;
    tsr_request *requests;
    tsr_request *spare_requests;
} tsri_coll_state;

/* The rank `distance` after this one, going round; `distance` is from 0 to the size. */
static inline int tsri_group_rank_after(const tsr_group *group, int distance)
{
    int rank = group->rank + distance;
    return rank < group->size ? rank : rank - group->size;
}

static inline tsri_lane *tsri_lane_of_transfer(const tsr_group *group,
                                               const tsri_noted_call *transfer)
{
    return tsri_transfer_lane(group->context, group->ranks[transfer->peer],
                              transfer->kind == TSRI_SEND);
}

/* Makes it if need be. */
tsr_status tsri_get_coll_state(tsr_context *context, tsri_coll_state **out);

/* Drops every choice of algorithm made so far, so that each call is voted on again. */
void tsri_forget_choices(tsri_coll_state *state);

#endif
