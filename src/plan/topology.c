#include "plan/topology.h"

#include "base/integer.h"
#include "base/status.h"
#include "mesh/mesh.h"

static tsr_status check_options(const tsr_plan_opts *opts, int rank_count)
{
    if (opts->ranks_per_node < 0)
        return tsri_fail(TSR_ERR_INVALID, "ranks_per_node is %d", opts->ranks_per_node);
    if (!opts->nodes)
        return TSR_OK;
    if (opts->ranks_per_node)
        return tsri_fail(TSR_ERR_INVALID, "give nodes or ranks_per_node, not both");
    if (opts->nodes_length < rank_count)
        return tsri_fail(TSR_ERR_INVALID, "a mesh names rank %d, but there are only %d ranks",
                         rank_count - 1, opts->nodes_length);
    for (int rank = 0; rank < rank_count; rank++)
        if (opts->nodes[rank] < 0 || opts->nodes[rank] >= TSR_MAX_RANKS)
            return tsri_fail(TSR_ERR_INVALID, "rank %d is on node %d; nodes run from 0 to %d", rank,
                             opts->nodes[rank], TSR_MAX_RANKS - 1);
    return TSR_OK;
}

static int given_node(const tsr_plan_opts *opts, int rank)
{
    return opts->nodes ? opts->nodes[rank] : rank / opts->ranks_per_node;
}

static tsr_status number_nodes(tsri_topology *topology, const tsr_plan_opts *opts)
{
    int highest = 0;
    for (int rank = 0; rank < topology->rank_count; rank++)
        highest = TSRI_MAX(highest, given_node(opts, rank));
    int *seen = tsri_calloc((size_t)highest + 1, sizeof *seen); /* One more than the number. */
    if (!seen)
        return TSR_ERR_NOMEM;
    for (int rank = 0; rank < topology->rank_count; rank++) {
        int *number = &seen[given_node(opts, rank)];
        if (!*number)
            *number = ++topology->node_count;
        topology->node_of[rank] = *number - 1;
        topology->hash = tsri_hash(topology->hash, (uint64_t)*number);
    }
    free(seen);
    return TSR_OK;
}

static void list_ranks(tsri_topology *topology)
{
    for (int rank = 0; rank < topology->rank_count; rank++)
        topology->first[topology->node_of[rank]]++;
    for (int node = 0; node < topology->node_count; node++)
        topology->most_ranks = TSRI_MAX(topology->most_ranks, topology->first[node]);
    for (int node = 1; node <= topology->node_count; node++)
        topology->first[node] += topology->first[node - 1];
    for (int rank = topology->rank_count - 1; rank >= 0; rank--)
        topology->ranks[--topology->first[topology->node_of[rank]]] = rank;
}

tsr_status tsri_topology_create(const tsr_plan_opts *opts, int rank_count, tsri_topology **out)
{
    *out = NULL;
    TSRI_TRY(check_options(opts, rank_count));
    if (!opts->nodes && !opts->ranks_per_node)
        return TSR_OK;
    size_t count = (size_t)rank_count;
    tsri_topology *topology = tsri_calloc(1, sizeof *topology + (3 * count + 1) * sizeof(int));
    if (!topology)
        return TSR_ERR_NOMEM;
    topology->rank_count = rank_count;
    topology->node_of = (int *)(topology + 1);
    topology->ranks = topology->node_of + count;
    topology->first = topology->ranks + count;
    if (number_nodes(topology, opts) != TSR_OK) {
        free(topology);
        return TSR_ERR_NOMEM;
    }
    list_ranks(topology);
    *out = topology;
    return TSR_OK;
}

static bool leaves_node(const tsri_topology *topology, const tsr_mesh *mesh, int node)
{
    for (int position = 0; position < mesh->size; position++)
        if (topology->node_of[tsri_mesh_rank(mesh, position)] != node)
            return true;
    return false;
}

bool tsri_topology_spans_nodes(const tsri_topology *topology, const tsr_mesh *a, const tsr_mesh *b)
{
    int node = topology->node_of[a->lowest_rank];
    return leaves_node(topology, a, node) || leaves_node(topology, b, node);
}

const int *tsri_node_ranks(const tsri_topology *topology, const int *rank, int *count)
{
    if (!topology) {
        *count = 1;
        return rank;
    }
    const int *first = &topology->first[topology->node_of[*rank]];
    *count = first[1] - first[0];
    return &topology->ranks[first[0]];
}
