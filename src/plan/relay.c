#include "plan/relay.h"

#include <math.h>

#include "base/status.h"
#include "plan/relay_tree.h"

/* Times are in bytes through a link between nodes. */
enum {
    DEFAULT_BEAT_COST = 32 << 10,
    /* A beat counts this many times if it is a launch on a stream. It also does where there is no
     * tree, since it then has only the time within nodes to gain. */
    LONG_BEAT = 32,
    LONG_TRANSFER = 8,   /* In the costs of a beat. */
    PIECES_IN_BEAT = 16, /* With fewer, the beats would be uneven. */
    MOST_BEATS = 4096,
    TREE_FAN_OUT = 2
};

static double cross_node_cost(const tsr_plan *plan)
{
    return plan->opts.cross_node_cost > 0 ? plan->opts.cross_node_cost : TSRI_CROSS_NODE_COST;
}

static double beat_cost(const tsr_plan *plan)
{
    double round = plan->opts.round_cost;
    return round > 0 ? fmin(fmax(round / cross_node_cost(plan), 1), 1e15) : DEFAULT_BEAT_COST;
}

/* More beats take less time to fill the pipeline, and each has its cost. */
static int best_beats(double fill, double cost)
{
    return (int)fmin(fmax(sqrt(fill / cost), 1), MOST_BEATS);
}

static double pipeline_time(double bytes, int depth, double cost)
{
    int beats = best_beats(bytes * depth, cost);
    return (beats + depth) * (cost + bytes / beats);
}

/* What the average receiver imports in one run of a hop, if its node holds nothing. */
static double import_bytes(const tsri_hop *hop)
{
    double bytes = (double)tsr_dtype_size(tsri_hop_wire_dtype(hop));
    for (int d = 0; d < tsri_term_dim(&hop->to); d++)
        bytes *= (double)hop->to.shape[d];
    return bytes * tsri_tiling_replica_count(&hop->to) / hop->to.mesh->size / hop->importers;
}

static double fan_out_time(const tsr_plan *plan, const tsri_hop *hop, double bytes)
{
    return bytes * fmin((hop->importers - 1) / cross_node_cost(plan), 1);
}

/* Estimates of the bytes through one rank's link, or through all those of a node. */
typedef struct link_load {
    double imported;
    double to_all;   /* Sent by the source if no node passes anything on. */
    double to_roots; /* Sent by the source to the roots of trees. */
} link_load;

/* One hop of all a plan's routes. */
typedef struct batch {
    tsr_plan *plan;
    int hop;
    int most_twins;
    double imported;  /* The sum over the hops, whichever ranks they have. */
    link_load *loads; /* By rank; NULL until a hop has twins. */
} batch;

/* NULL unless that hop of the route relays anything. */
static tsri_hop *relaying_hop(const batch *b, size_t route_index)
{
    tsri_route *route = b->plan->routes[route_index].route;
    tsri_hop *hop = b->hop < route->hop_count ? &route->hops[b->hop] : NULL;
    return hop && hop->relays && hop->pattern.kind != TSR_STEP_LOCAL ? hop : NULL;
}

/* A tree must not make any rank receive more. */
static bool may_have_tree(const tsri_hop *hop)
{
    return hop->from.mesh->set_hash != hop->to.mesh->set_hash &&
           tsri_tiling_replica_count(&hop->to) > 1 &&
           tsr_dtype_size(tsri_hop_relay_dtype(hop)) == tsr_dtype_size(tsri_hop_wire_dtype(hop));
}

static tsr_status find_twins(tsr_plan *plan, tsri_hop *hop)
{
    uint64_t key = tsri_twins_key(hop);
    tsri_twins *twins = tsri_table_find(&plan->twins, key, NULL, NULL);
    if (!twins) {
        TSRI_TRY(tsri_table_reserve(&plan->twins, plan->twins.count + 1));
        twins = tsri_twins_create(hop);
        if (!twins)
            return TSR_ERR_NOMEM;
        tsri_table_insert(&plan->twins, key, twins);
    }
    hop->twins = twins->most > 1 ? twins : NULL;
    return TSR_OK;
}

static tsr_status add_loads(batch *b, const tsri_hop *hop, double bytes)
{
    if (!b->loads)
        b->loads = tsri_calloc((size_t)b->plan->rank_limit, sizeof *b->loads);
    if (!b->loads)
        return TSR_ERR_NOMEM;
    const tsr_mesh *from = hop->from.mesh;
    for (int position = 0; position < hop->to.mesh->size; position++)
        b->loads[tsri_mesh_rank(hop->to.mesh, position)].imported += bytes;
    double from_each = bytes / from->size;
    for (int position = 0; position < from->size; position++) {
        link_load *load = &b->loads[tsri_mesh_rank(from, position)];
        load->to_all += from_each * hop->twins->count;
        load->to_roots += from_each * hop->twins->root_count;
    }
    b->most_twins = TSRI_MAX(b->most_twins, hop->twins->most);
    b->imported += bytes;
    return TSR_OK;
}

static void keep_most(link_load *most, link_load load)
{
    *most = (link_load){fmax(most->imported, load.imported), fmax(most->to_all, load.to_all),
                        fmax(most->to_roots, load.to_roots)};
}

/* Ranks may have links of their own or share their node's, so a source is judged by the worse. */
static link_load busiest_links(const batch *b)
{
    const tsri_topology *topology = b->plan->topology;
    link_load rank = {0};
    link_load node = {0};
    for (int n = 0; n < topology->node_count; n++) {
        link_load sum = {0};
        for (int i = topology->first[n]; i < topology->first[n + 1]; i++) {
            link_load load = b->loads[topology->ranks[i]];
            keep_most(&rank, load);
            sum = (link_load){sum.imported + load.imported, sum.to_all + load.to_all,
                              sum.to_roots + load.to_roots};
        }
        keep_most(&node, sum);
    }
    double share = rank.imported / node.imported;
    keep_most(&rank, (link_load){0, node.to_all * share, node.to_roots * share});
    return rank;
}

static double busiest_bytes(link_load links)
{
    return fmax(links.imported, links.to_roots);
}

static double tree_time(const batch *b, link_load links, int fan_out)
{
    return pipeline_time(busiest_bytes(links), tsri_tree_depth(b->most_twins, fan_out),
                         beat_cost(b->plan));
}

/* Returns 0 if it is quickest for the sources to send to every node. Trees take twice the
 * channels and messages, so they must save a quarter of a chain's time. */
static int choose_fan_out(const batch *b, link_load links)
{
    double direct = pipeline_time(fmax(links.imported, links.to_all), 0, beat_cost(b->plan));
    int fan_out =
        tree_time(b, links, TREE_FAN_OUT) < 0.75 * tree_time(b, links, 1) ? TREE_FAN_OUT : 1;
    return tree_time(b, links, fan_out) < direct ? fan_out : 0;
}

/* To fan out as it imports, a rank needs a transfer for each source and each other importer. That
 * pays only if they are long. It cannot if cells overlap, since its neighbours then want only parts
 * of its transfers. */
static bool overlaps_fan_out(const tsr_plan *plan, const tsri_hop *hop, double bytes)
{
    double cost = beat_cost(plan);
    return hop->importers > 1 && !tsri_tiling_repeats(&hop->to) &&
           bytes / hop->from.mesh->size >= LONG_TRANSFER * cost &&
           (hop->twins || best_beats(fan_out_time(plan, hop, bytes), LONG_BEAT * cost) > 1);
}

static void settle(const batch *b)
{
    link_load links = b->loads ? busiest_links(b) : (link_load){0};
    int fan_out = b->loads ? choose_fan_out(b, links) : 0;
    for (size_t r = 0; r < b->plan->route_count; r++) {
        tsri_hop *hop = relaying_hop(b, r);
        if (!hop)
            continue;
        double bytes = import_bytes(hop);
        hop->link_bytes = bytes;
        if (hop->twins && fan_out) {
            tsri_hop_use_trees(hop, fan_out);
            hop->link_bytes *= busiest_bytes(links) / b->imported;
        } else {
            hop->twins = NULL;
        }
        hop->overlaps = overlaps_fan_out(b->plan, hop, bytes * (double)b->plan->routes[r].uses);
    }
}

static tsr_status measure(batch *b)
{
    for (size_t r = 0; r < b->plan->route_count; r++) {
        tsri_hop *hop = relaying_hop(b, r);
        if (!hop || !may_have_tree(hop))
            continue;
        TSRI_TRY(find_twins(b->plan, hop));
        if (hop->twins)
            TSRI_TRY(add_loads(b, hop, import_bytes(hop) * (double)b->plan->routes[r].uses));
    }
    return TSR_OK;
}

tsr_status tsri_plan_relays(tsr_plan *plan)
{
    tsr_status status = TSR_OK;
    for (int h = 0; plan->topology && h < TSRI_MAX_HOPS && status == TSR_OK; h++) {
        batch b = {.plan = plan, .hop = h};
        status = measure(&b);
        if (status == TSR_OK)
            settle(&b);
        free(b.loads);
    }
    return status;
}

void tsri_relay_work_add(tsri_relay_work *work, const tsr_plan *plan, const tsri_hop *hop,
                         double times)
{
    if (!tsri_hop_is_pipelined(hop))
        return;
    work->is_pipelined = true;
    work->link_bytes += hop->link_bytes * times;
    if (hop->overlaps)
        work->hidden_bytes += fan_out_time(plan, hop, hop->link_bytes * times);
    if (hop->twins)
        work->depth = TSRI_MAX(work->depth, tsri_tree_depth(hop->twins->most, hop->fan_out));
}

tsri_pace tsri_relay_pace(const tsr_plan *plan, const tsri_relay_work *work, bool in_stream_order)
{
    if (!work->is_pipelined)
        return (tsri_pace){0};
    double cost = beat_cost(plan) * (in_stream_order || !work->depth ? LONG_BEAT : 1);
    int beats = best_beats(work->link_bytes * work->depth + work->hidden_bytes, cost);
    double piece = fmax(work->link_bytes / beats / PIECES_IN_BEAT, cost / 2);
    return (tsri_pace){beats, (uint64_t)fmin(ceil(piece), 1e18)};
}
