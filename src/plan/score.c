/* The cost model that picks between chains. */
#include <math.h>

#include "plan/routing.h"
#include "plan/search.h"

/* The default, in the time that one byte takes inside a node. */
static const double round_latency = 1024;

static double received(tsri_search *search, const tsri_chain *chain, int rank)
{
    double bytes = 0;
    for (const tsri_hop *hop = chain->hops; hop < chain->hops + chain->hop_count; hop++)
        bytes += (double)tsri_hop_missing(hop, rank, &search->arena) *
                 (double)tsr_dtype_size(tsri_hop_wire_dtype(hop));
    return bytes;
}

/* The most bytes that a rank receives, plus a fraction that prefers fewer hops. The rounds that
 * windows add are charged too, since there may be thousands. It stops early at `bound`. */
static double score_flat(tsri_search *search, const tsri_chain *chain, double bound)
{
    const tsr_mesh *from = search->move->from->mesh;
    const tsr_mesh *to = search->move->to->mesh;
    double rounds = tsri_windows_rounds(&chain->windows) * round_latency +
                    chain->hop_count / (chain->hop_count + 1.0);
    double worst = received(search, chain, search->worst_rank);
    int count = to->size + (tsri_mesh_same_order(from, to) ? 0 : from->size);
    for (int i = 0; i < count && worst + rounds < bound; i++) {
        /* Neighbours tend to receive alike, so a large prime scatters the visits. */
        int at = (int)((int64_t)i * 2654435761 % count);
        int rank = at < to->size ? tsri_mesh_rank(to, at) : tsri_mesh_rank(from, at - to->size);
        if (at >= to->size && tsr_mesh_position(to, rank) >= 0)
            continue;
        double bytes = received(search, chain, rank);
        if (bytes > worst) {
            worst = bytes;
            search->worst_rank = rank;
        }
    }
    return worst + rounds;
}

typedef struct held_cell {
    int id;
    tsri_region region;
} held_cell;

/* Lists the cells of a node's ranks; equal ones only once if `distinct`. */
static const held_cell *cells_on_node(const tsri_tiling *tiling, const int *ranks, int rank_count,
                                      bool distinct, tsri_arena *arena, int *count)
{
    held_cell *cells = tsri_arena_alloc(arena, (size_t)rank_count * sizeof *cells);
    *count = 0;
    for (int i = 0; cells && i < rank_count; i++) {
        int position = tsr_mesh_position(tiling->mesh, ranks[i]);
        if (position < 0)
            continue;
        cells[*count].id = tsri_tiling_cell_id(tiling, position);
        int first = 0;
        while (cells[first].id != cells[*count].id)
            first++;
        if (first == *count || !distinct)
            tsri_tiling_cell(tiling, position, arena, &cells[(*count)++].region);
    }
    return cells;
}

/* The bytes that a hop brings into a node from others. */
static double imported(const tsri_hop *hop, const int *ranks, int rank_count, tsri_arena *arena)
{
    tsri_arena_mark mark = arena->top;
    int wanted_count;
    int held_count;
    const held_cell *wanted =
        cells_on_node(&hop->to, ranks, rank_count, !tsri_hop_reduces(hop), arena, &wanted_count);
    const held_cell *held = cells_on_node(&hop->from, ranks, rank_count, true, arena, &held_count);
    double elements = 0;
    for (int w = 0; w < wanted_count; w++) {
        uint64_t lacks = tsri_region_volume(&wanted[w].region);
        for (int h = 0; h < held_count && lacks; h++) {
            uint64_t there = tsri_region_overlap(&wanted[w].region, &held[h].region);
            lacks -= TSRI_MIN(lacks, there);
        }
        elements += (double)lacks;
    }
    tsri_arena_rewind(arena, mark);
    return elements * (double)tsr_dtype_size(tsri_hop_wire_dtype(hop));
}

/* The first rank with the last term that stays unreduced. Later ranks may hold only identities. */
static int last_keeper(const tsri_tiling *to)
{
    int kept = tsri_kept_dim(to);
    int64_t terms = to->shape[kept];
    int position = 0;
    for (const tsri_axis *axis = to->axes; axis < to->axes + to->axis_count; axis++) {
        if (axis->dim == kept && terms > 1) {
            position += (axis->cut.parts - 1) * axis->stride;
            terms /= axis->cut.parts;
        }
    }
    return tsri_mesh_rank(to->mesh, position);
}

/* The time that the busiest rank and the busiest node take to receive. Only the nodes at the ends
 * of each mesh and of the kept terms are counted, since they hold the extreme cells. */
static double score_cluster(tsri_search *search, const tsri_chain *chain, double bound)
{
    const tsri_topology *topology = search->opts.topology;
    const tsr_mesh *from = search->move->from->mesh;
    const tsr_mesh *to = search->move->to->mesh;
    const int ends[] = {tsri_mesh_rank(to, 0), tsri_mesh_rank(from, 0),
                        tsri_mesh_rank(to, to->size - 1), tsri_mesh_rank(from, from->size - 1),
                        last_keeper(&chain->hops[chain->hop_count - 1].to)};
    double rounds = chain->hop_count + tsri_windows_rounds(&chain->windows);
    double worst_rank = 0;
    double worst_node = 0;
    double time = 0;
    for (size_t i = 0; i < TSRI_COUNT(ends) && time < bound; i++) {
        size_t first = 0;
        while (topology->node_of[ends[first]] != topology->node_of[ends[i]])
            first++;
        if (first < i)
            continue;
        int count;
        const int *ranks = tsri_node_ranks(topology, &ends[i], &count);
        double bytes = 0;
        for (int h = 0; h < chain->hop_count; h++)
            bytes += imported(&chain->hops[h], ranks, count, &search->arena);
        worst_node = fmax(worst_node, bytes);
        const tsri_route_opts *opts = &search->opts;
        time =
            rounds * (opts->round_cost > 0 ? opts->round_cost : round_latency) + worst_rank +
            worst_node * (opts->cross_node_cost > 0 ? opts->cross_node_cost : TSRI_CROSS_NODE_COST);
        for (int r = 0; r < count && time < bound; r++) {
            double more = fmax(received(search, chain, ranks[r]) - worst_rank, 0);
            worst_rank += more;
            time += more;
        }
    }
    return time;
}

double tsri_chain_score(tsri_search *search, const tsri_chain *chain, double bound)
{
    return search->opts.topology ? score_cluster(search, chain, bound)
                                 : score_flat(search, chain, bound);
}
