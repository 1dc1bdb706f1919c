#include "plan/cost.h"

#include "base/options.h"
#include "base/status.h"

/* Arrays are by rank. */
typedef struct totals {
    tsri_arena arena;
    tsri_load *loads;     /* As tsr_plan_cost() reports them. */
    tsri_load *uncharged; /* The real traffic of the all-reduces that are charged by formula. */
    uint64_t *floors;
    uint64_t padding;
    int rounds[TSRI_MAX_HOPS]; /* In each wave. */
    uint64_t window_rounds;
} totals;

static bool charged_by_formula(const tsr_plan *plan, const tsri_route *route)
{
    for (int h = 0; h < route->hop_count; h++)
        if (route->hops[h].pattern.kind != TSR_STEP_ALL_REDUCE || route->hops[h].topology ||
            route->hops[h].continues != (h > 0) || plan->hop_steps[h] != plan->hop_steps[0])
            return false;
    return route->hop_count > 0;
}

/* A reduce-scatter and an all-gather of even parts. */
static void charge_all_reduce(totals *t, const tsri_shared_route *shared)
{
    const tsri_hop *first = &shared->route->hops[0];
    const tsri_hop *last = &shared->route->hops[shared->route->hop_count - 1];
    uint64_t ranks = (uint64_t)tsri_axis_set_size(&first->pattern.group);
    uint64_t size = tsr_dtype_size(first->from_dtype) +
                    TSRI_MIN(tsr_dtype_size(last->from_dtype), tsr_dtype_size(last->to_dtype));
    for (int position = 0; position < last->to.mesh->size; position++) {
        tsri_arena_mark mark = t->arena.top;
        tsri_region cell;
        tsri_tiling_cell(&last->to, position, &t->arena, &cell);
        cell.ndim = tsri_term_dim(&last->to);
        uint64_t bytes = tsri_saturating_mul(tsri_region_volume(&cell), size);
        tsri_load *load = &t->loads[tsri_mesh_rank(last->to.mesh, position)];
        tsri_load_add(&load->recv, bytes - bytes / ranks, shared->uses);
        tsri_load_add(&load->send, bytes - bytes / ranks, shared->uses);
        tsri_arena_rewind(&t->arena, mark);
    }
}

/* The floor is what each rank lacks of its target. In a reduction it counts one term of each
 * element. For a Partial target it is 0. */
static void add_floors(totals *t, const tsr_move *move, const tsri_shared_route *shared)
{
    const tsri_route *route = shared->route;
    int term = tsri_term_dim(&route->source);
    if (route->target.shape[term] > 1)
        return;
    uint64_t size = TSRI_MIN(tsr_dtype_size(move->dtype), tsr_dtype_size(move->to_dtype));
    tsri_hop direct = {.from = route->source, .to = route->target};
    if (route->source.shape[term] > 1)
        direct.from.shape[term] = 0;
    for (int position = 0; position < direct.to.mesh->size; position++) {
        int rank = tsri_mesh_rank(direct.to.mesh, position);
        tsri_load_add(&t->floors[rank], tsri_hop_missing(&direct, rank, &t->arena),
                      size * shared->uses);
    }
}

static tsr_status add_route(totals *t, const tsr_plan *plan, const tsri_shared_route *shared,
                            int step)
{
    const tsri_route *route = shared->route;
    const tsr_move *move = &plan->moves[shared->first_move];
    bool by_formula = charged_by_formula(plan, route);
    for (int h = 0; h < route->hop_count; h++) {
        if (step != TSRI_ALL_STEPS && plan->hop_steps[h] != step)
            continue;
        int rounds;
        TSRI_TRY(tsri_hop_add_loads(&route->hops[h], shared->uses, &t->arena,
                                    by_formula ? t->uncharged : t->loads, &rounds));
        t->rounds[h] = TSRI_MAX(t->rounds[h], rounds);
        if (by_formula && h == 0)
            charge_all_reduce(t, shared);
    }
    if (step == TSRI_ALL_STEPS) {
        add_floors(t, move, shared);
        tsri_load_add(&t->window_rounds, (uint64_t)tsri_windows_rounds(&route->windows),
                      shared->uses);
    }
    /* A part to and from each peer may be padded. */
    uint64_t peers = (uint64_t)move->from->mesh->size + (uint64_t)move->to->mesh->size;
    for (int h = 0; h < route->hop_count; h++)
        if (tsri_hop_is_pipelined(&route->hops[h])) /* Each is passed on apart from the others. */
            peers *= (uint64_t)(plan->topology->most_ranks + 1) *
                     (uint64_t)tsri_hop_strands(&route->hops[h]);
    tsri_load_add(&t->padding, 2 * peers * TSRI_PART_ALIGNMENT, shared->uses);
    return TSR_OK;
}

static void summarise(const totals *t, const tsr_plan *plan, tsr_cost *cost)
{
    uint64_t staging = 0;
    for (int i = 0; i < plan->member_count; i++) {
        int rank = plan->members[i];
        const tsri_load *load = &t->loads[rank];
        cost->max_recv_bytes = TSRI_MAX(cost->max_recv_bytes, load->recv);
        cost->max_send_bytes = TSRI_MAX(cost->max_send_bytes, load->send);
        cost->floor_bytes = TSRI_MAX(cost->floor_bytes, t->floors[rank]);
        tsri_load_add(&cost->total_bytes, load->recv, 1);
        tsri_load_add(&cost->cross_node_bytes, load->imported, 1);
        uint64_t charged = tsri_saturating_add(load->recv, load->send);
        uint64_t real = tsri_saturating_add(t->uncharged[rank].recv, t->uncharged[rank].send);
        staging = TSRI_MAX(staging, tsri_saturating_add(charged, real));
    }
    if (staging)
        staging = TSRI_MIN(tsri_saturating_add(staging, t->padding), plan->staging_budget);
    cost->scratch_bytes = tsri_saturating_add(plan->store_bytes, staging);
    cost->rounds = t->window_rounds;
    for (int h = 0; h < TSRI_MAX_HOPS; h++)
        cost->rounds += (uint64_t)t->rounds[h] * plan->wave_count;
}

tsr_status tsri_plan_cost(const tsr_plan *plan, int step, tsr_cost *cost)
{
    size_t ranks = (size_t)plan->rank_limit;
    totals t = {.loads = tsri_calloc(ranks, sizeof *t.loads),
                .uncharged = tsri_calloc(ranks, sizeof *t.uncharged),
                .floors = tsri_calloc(ranks, sizeof *t.floors)};
    tsr_status status = t.loads && t.uncharged && t.floors ? TSR_OK : TSR_ERR_NOMEM;
    for (size_t r = 0; r < plan->route_count && status == TSR_OK; r++)
        status = add_route(&t, plan, &plan->routes[r], step);
    if (tsri_arena_finish(&t.arena) != TSR_OK)
        status = TSR_ERR_NOMEM;
    *cost = (tsr_cost)TSR_COST_INIT;
    if (status == TSR_OK)
        summarise(&t, plan, cost);
    free(t.loads);
    free(t.uncharged);
    free(t.floors);
    return status;
}

static void add_missing(totals *t, const tsri_hop *hop)
{
    const uint64_t *missing = tsri_hop_all_missing(hop, &t->arena);
    size_t size = tsr_dtype_size(tsri_hop_wire_dtype(hop));
    for (int position = 0; missing && position < hop->to.mesh->size; position++)
        tsri_load_add(&t->loads[tsri_mesh_rank(hop->to.mesh, position)].recv, missing[position],
                      size);
}

tsr_status tsri_plan_received(const tsr_plan *plan, tsri_load *loads, int *rounds)
{
    const tsri_route *route = plan->routes[0].route;
    bool by_formula = charged_by_formula(plan, route);
    totals t = {.loads = loads};
    tsr_status status = TSR_OK;
    if (by_formula)
        charge_all_reduce(&t, &plan->routes[0]);
    *rounds = tsri_windows_rounds(&route->windows);
    for (int h = 0; h < route->hop_count && status == TSR_OK; h++) {
        const tsri_hop *hop = &route->hops[h];
        int more = hop->pattern.kind != TSR_STEP_LOCAL;
        if (hop->topology)
            status = tsri_hop_add_loads(hop, 1, &t.arena, loads, &more);
        else if (more && !by_formula)
            add_missing(&t, hop);
        *rounds += more;
    }
    return tsri_arena_finish(&t.arena) == TSR_OK ? status : TSR_ERR_NOMEM;
}

tsr_status tsr_plan_cost(const tsr_plan *plan, tsr_cost *cost)
{
    TSRI_REQUIRE(plan);
    TSRI_REQUIRE(cost);
    tsr_cost full = TSR_COST_INIT;
    TSRI_TRY(tsri_plan_cost(plan, TSRI_ALL_STEPS, &full));
    return TSRI_WRITE_RESULT(tsr_cost, &full, cost);
}
