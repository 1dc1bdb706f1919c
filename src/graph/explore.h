/* Searching many decisions at once.
 *
 * A *neighbourhood* gives every node a few shardings to choose from, such as all that differ from
 * its present one on one mesh axis. The cost is a sum over the tensors, each of which depends only
 * on the nodes that make and use it, so elimination finds the best of all the combinations. */
#ifndef TSRI_GRAPH_EXPLORE_H
#define TSRI_GRAPH_EXPLORE_H

#include "graph/flow.h"

typedef struct tsri_neighbourhood {
    unsigned axes; /* One bit for each axis whose role may change. */
    bool together; /* They only keep their roles, swap the first two, or all take one role. */
    bool is_plain; /* No node takes up a split_factor, whose moves are slow to plan. */
} tsri_neighbourhood;

/* The seconds that a byte of each kind is charged. */
typedef tsri_footprint tsri_rent;

static inline double tsri_rent_of(tsri_rent rent, tsri_footprint bytes)
{
    return rent.kept * bytes.kept + rent.transient * bytes.transient;
}

/* Is given decisions for all the nodes. It may lower the bound. */
typedef tsr_status (*tsri_decisions_visit)(void *user, const tsri_decision *decisions,
                                           double *bound);

typedef struct tsri_exploration {
    tsri_neighbourhood neighbourhood;
    const tsri_decision *around;
    tsri_rent rent;
    double bound;          /* On seconds and rent together. */
    uint64_t most_entries; /* Tables are made smaller, and approximate, as these are used up. */
    uint64_t most_visits;
    tsri_decisions_visit visit;
    void *user;
} tsri_exploration;

/* Visits the decisions that cost less than the bound, the cheapest first.
 * @param is_complete None was missed.
 * @param effort      Grows by about the nanoseconds taken, but is the same on every machine. */
tsr_status tsri_explore(tsri_model *model, const tsri_exploration *exploration, tsri_flow *flow,
                        bool *is_complete, double *effort);

#endif
