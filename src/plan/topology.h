/* Which ranks share a node. */
#ifndef TSRI_PLAN_TOPOLOGY_H
#define TSRI_PLAN_TOPOLOGY_H

#include <tessera/plan.h>

enum {
    TSRI_CROSS_NODE_COST = 8 /* The default time of a byte between nodes, in bytes within one. */
};

/* Nodes are numbered from 0 in the order of their lowest ranks. */
typedef struct tsri_topology {
    int rank_count;
    int node_count;
    int most_ranks; /* On one node. */
    int *node_of;   /* By rank. */
    int *first;     /* Node n has ranks[first[n]] to ranks[first[n + 1] - 1], ascending. */
    int *ranks;
    uint64_t hash;
} tsri_topology;

/* Covers ranks below `rank_count`. Gives NULL if the options name no topology. Release with
 * free(). */
tsr_status tsri_topology_create(const tsr_plan_opts *opts, int rank_count, tsri_topology **out);

/* Whether the ranks of two meshes, taken together, are on more than one node. */
bool tsri_topology_spans_nodes(const tsri_topology *topology, const tsr_mesh *a, const tsr_mesh *b);

/* The ranks on the node of `*rank`; only that rank if there is no topology. */
const int *tsri_node_ranks(const tsri_topology *topology, const int *rank, int *count);

#endif
