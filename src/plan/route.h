/* Routes: the hops that make one move, and the search that picks them. */
#ifndef TSRI_PLAN_ROUTE_H
#define TSRI_PLAN_ROUTE_H

#include "plan/hop.h"

/* In a Partial target, one coordinate carries each value and the others hold an identity. Level k
 * fills what the first `axis_count` axes of the last hop's `to` take from the level before. */
typedef struct tsri_fills {
    int count;
    struct {
        int axis_count;
        tsr_op op;
    } levels[TSR_MAX_AXES];
} tsri_fills;

/* If the store that the first hop fills exceeds the budget, each rank's cell of it is cut into
 * windows. The hops that fill and drain it then run once for each; any later round runs once. */
typedef struct tsri_windows {
    int count;
    int parts[TSR_MAX_DIMS]; /* Set if `count` is more than 1. */
} tsri_windows;

enum {
    TSRI_WINDOW_HOPS = 2,
    TSRI_STORE_ALIGNMENT = 64
};

/* The rounds that windows add. */
static inline int tsri_windows_rounds(const tsri_windows *windows)
{
    return TSRI_WINDOW_HOPS * TSRI_MAX(windows->count - 1, 0);
}

typedef struct tsri_route {
    tsri_tiling source; /* How the caller's buffers are indexed. */
    tsri_tiling target;
    tsri_fills fills;
    tsri_windows windows;
    uint64_t scratch_bytes[TSRI_STORE_COUNT]; /* Of the largest window of each scratch store. */
    int hop_count;                            /* 0 for a tensor with no elements. */
    tsri_hop hops[];
} tsri_route;

typedef struct tsri_route_opts {
    const tsri_topology *topology; /* May be NULL. */
    uint64_t scratch_budget;
    bool reproducible;
    bool partial_on_zero;
    double round_cost;      /* As in tsr_plan_opts. */
    double cross_node_cost; /* As in tsr_plan_opts. */
} tsri_route_opts;

/* The route borrows the move's layouts and the topology. Release it with free(). */
tsr_status tsri_route_create(const tsr_move *move, const tsri_route_opts *opts, tsri_route **out);

static inline uint64_t tsri_route_scratch(const tsri_route *route)
{
    return tsri_saturating_add(route->scratch_bytes[TSRI_NODE_SUMS],
                               route->scratch_bytes[TSRI_REDUCED]);
}

#endif
