#include "plan/route.h"

#include <string.h>

#include "plan/search.h"

/* If the whole chain is one collective, its hops make one step. Otherwise a hop that runs in
 * windows is an exchange, because no back end can run it as one call. */
static void finish_hops(tsri_chain *chain, tsri_arena *arena)
{
    bool begun = false;
    for (tsri_hop *hop = chain->hops; hop < chain->hops + chain->hop_count; hop++) {
        tsri_hop_finish(hop, arena);
        if (hop->pattern.kind == TSR_STEP_LOCAL)
            continue;
        if (chain->whole.kind != TSR_STEP_EXCHANGE) {
            hop->pattern = chain->whole;
            hop->continues = begun;
            begun = true;
        } else if (chain->windows.count > 1 && hop < chain->hops + TSRI_WINDOW_HOPS) {
            hop->pattern.kind = TSR_STEP_EXCHANGE;
        }
    }
}

static tsri_route *copy_route(const tsr_move *move, const tsri_chain *chain)
{
    size_t hop_bytes = (size_t)chain->hop_count * sizeof(tsri_hop);
    tsri_route *route = tsri_calloc(1, sizeof *route + hop_bytes);
    if (!route)
        return NULL;
    tsri_tiling_of_layout(move->from, &route->source);
    tsri_tiling_of_layout(move->to, &route->target);
    route->fills = chain->fills;
    route->windows = chain->windows;
    route->hop_count = chain->hop_count;
    memcpy(route->scratch_bytes, chain->scratch_bytes, sizeof route->scratch_bytes);
    memcpy(route->hops, chain->hops, hop_bytes);
    return route;
}

tsr_status tsri_route_create(const tsr_move *move, const tsri_route_opts *opts, tsri_route **out)
{
    *out = NULL;
    tsri_search *search = tsri_calloc(1, sizeof *search);
    if (!search)
        return TSR_ERR_NOMEM;
    search->move = move;
    search->opts = *opts;
    search->worst_rank = move->to->mesh->highest_rank;
    if (opts->topology &&
        !tsri_topology_spans_nodes(opts->topology, move->from->mesh, move->to->mesh))
        search->opts.topology = NULL;
    if (move->from->element_count > 0)
        tsri_search_move(search);
    finish_hops(&search->best, &search->arena);

    if (tsri_arena_finish(&search->arena) == TSR_OK)
        *out = copy_route(move, &search->best);
    free(search);
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}
