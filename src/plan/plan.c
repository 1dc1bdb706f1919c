#include "plan/plan.h"

#include "base/options.h"
#include "base/status.h"
#include "plan/relay.h"

enum {
    DEFAULT_WAVE_BYTES = 64 << 20
};

static tsr_status copy_moves(tsr_plan *plan, size_t count, const tsr_move *moves)
{
    plan->moves = tsri_calloc(count, sizeof *plan->moves);
    if (!plan->moves)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < count; i++) {
        tsr_move move = moves[i];
        move.to_dtype = tsri_move_to_dtype(&move);
        tsr_status status = tsri_move_check(&move);
        if (status != TSR_OK)
            return tsri_move_blame(&move, i, count, status);
        move.name = moves[i].name ? tsri_strdup(moves[i].name) : NULL;
        if (moves[i].name && !move.name)
            return TSR_ERR_NOMEM;
        move.from = tsri_layout_share(move.from);
        move.to = tsri_layout_share(move.to);
        plan->moves[plan->move_count++] = move;
        plan->hash = tsri_hash(plan->hash, tsri_move_hash(&move));
        int highest = TSRI_MAX(move.from->mesh->highest_rank, move.to->mesh->highest_rank);
        plan->rank_limit = TSRI_MAX(plan->rank_limit, highest + 1);
    }
    plan->members = tsri_calloc((size_t)plan->rank_limit, sizeof *plan->members);
    if (!plan->members)
        return TSR_ERR_NOMEM;
    plan->member_count = tsri_moves_members(count, moves, plan->rank_limit, plan->members);
    return TSR_OK;
}

/* Under a cap, stores get at most half of it, so that messages stay long. */
static uint64_t store_budget(const tsr_plan *plan)
{
    uint64_t limit = plan->opts.scratch_limit;
    if (!limit)
        return UINT64_MAX;
    return limit < tsri_plan_least_staging(plan)
               ? 0
               : TSRI_MIN(limit / 2, limit - tsri_plan_least_staging(plan));
}

/* Equal moves, such as those of a model's layers, are planned once. */
static tsr_status find_routes(tsr_plan *plan)
{
    tsri_route_opts opts = {plan->topology,
                            store_budget(plan),
                            plan->opts.reproducible != 0,
                            plan->opts.partial_on_zero != 0,
                            plan->opts.round_cost,
                            plan->opts.cross_node_cost};
    /* An entry of `route_of` names the first equal move until the loop reaches it. */
    TSRI_TRY(tsri_moves_find_equal(plan->move_count, plan->moves, plan->route_of));
    for (size_t i = 0; i < plan->move_count; i++) {
        size_t first = plan->route_of[i];
        if (first == i) {
            tsri_shared_route *shared = &plan->routes[plan->route_count];
            TSRI_TRY(tsri_route_create(&plan->moves[i], &opts, &shared->route));
            shared->first_move = i;
            plan->route_of[i] = plan->route_count++;
        }
        plan->route_of[i] = plan->route_of[first];
        plan->routes[plan->route_of[i]].uses++;
    }
    return TSR_OK;
}

static void name_steps(tsr_plan *plan)
{
    tsr_step_kind current = TSR_STEP_LOCAL;
    for (int h = 0; h < TSRI_MAX_HOPS; h++) {
        tsr_step_kind kind = TSR_STEP_LOCAL;
        bool continues = true;
        for (size_t r = 0; r < plan->route_count; r++) {
            const tsri_route *route = plan->routes[r].route;
            if (h >= route->hop_count || route->hops[h].pattern.kind == TSR_STEP_LOCAL)
                continue;
            bool alike = kind == TSR_STEP_LOCAL || kind == route->hops[h].pattern.kind;
            kind = alike ? route->hops[h].pattern.kind : TSR_STEP_EXCHANGE;
            continues &= route->hops[h].continues;
        }
        if (continues && kind != TSR_STEP_LOCAL && kind != current)
            kind = TSR_STEP_EXCHANGE; /* The rest of a collective that began in an exchange. */
        bool begins = kind != TSR_STEP_LOCAL && !(continues && kind != TSR_STEP_EXCHANGE);
        plan->hop_kinds[h] = kind;
        plan->step_count += begins;
        plan->hop_steps[h] = plan->step_count - (kind != TSR_STEP_LOCAL);
        current = kind != TSR_STEP_LOCAL ? kind : current;
    }
}

static tsr_status divide_scratch(tsr_plan *plan)
{
    uint64_t limit = plan->opts.scratch_limit;
    if (limit && plan->step_count && limit < tsri_plan_least_staging(plan))
        return tsri_fail(TSR_ERR_INVALID,
                         "a scratch limit of %zu bytes is too small for %d ranks; the minimum is "
                         "%zu bytes",
                         (size_t)limit, plan->member_count, (size_t)tsri_plan_least_staging(plan));
    uint64_t wave_budget = TSRI_MIN(store_budget(plan), DEFAULT_WAVE_BYTES);
    uint64_t in_wave = 0;
    for (size_t i = 0; i < plan->move_count; i++) {
        uint64_t bytes = tsri_route_scratch(tsri_plan_route(plan, i));
        if (in_wave && bytes && tsri_saturating_add(in_wave, bytes) > wave_budget) {
            plan->wave_ends[plan->wave_count++] = i;
            in_wave = 0;
        }
        in_wave += bytes;
        plan->store_bytes = TSRI_MAX(plan->store_bytes, in_wave);
    }
    plan->wave_ends[plan->wave_count++] = plan->move_count;
    plan->staging_budget =
        limit ? limit - plan->store_bytes
              : TSRI_MAX(TSRI_DEFAULT_STAGING_BYTES, tsri_plan_least_staging(plan));
    return TSR_OK;
}

static tsr_status build_plan(tsr_plan *plan, size_t count, const tsr_move *moves)
{
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_plan_opts, &plan->opts));
    TSRI_TRY(tsri_options_check_arithmetic(plan->opts.reproducible, plan->opts.native_reductions));
    double costs[] = {plan->opts.round_cost, plan->opts.cross_node_cost};
    if (!(costs[0] >= 0 && costs[0] <= 1e24 && costs[1] >= 0 && costs[1] <= 1e24))
        return tsri_fail(TSR_ERR_INVALID,
                         "round_cost is %g and cross_node_cost %g; the range is 0 to 1e24",
                         costs[0], costs[1]);
    TSRI_TRY(copy_moves(plan, count, moves));
    TSRI_TRY(tsri_topology_create(&plan->opts, plan->rank_limit, &plan->topology));
    if (plan->opts.nodes) {
        plan->opts.nodes = plan->topology->node_of;
        plan->opts.nodes_length = plan->rank_limit;
    }
    bool clustered = plan->topology && plan->topology->node_count > 1;
    plan->options_hash =
        tsri_hash(tsri_hash(plan->opts.scratch_limit, plan->opts.reproducible != 0),
                  clustered ? plan->topology->hash : 0);
    if (clustered && (costs[0] > 0 || costs[1] > 0))
        plan->options_hash = tsri_hash_real(tsri_hash_real(plan->options_hash, costs[0]), costs[1]);
    if (plan->opts.native_reductions)
        plan->options_hash = tsri_hash(plan->options_hash, 1);
    if (plan->opts.partial_on_zero)
        plan->options_hash = tsri_hash(plan->options_hash, 2);
    plan->hash = tsri_hash(plan->hash, plan->options_hash);

    plan->route_of = tsri_calloc(count, sizeof *plan->route_of);
    plan->routes = tsri_calloc(count, sizeof *plan->routes);
    plan->wave_ends = tsri_calloc(count, sizeof *plan->wave_ends);
    if (!plan->route_of || !plan->routes || !plan->wave_ends)
        return TSR_ERR_NOMEM;
    TSRI_TRY(find_routes(plan));
    TSRI_TRY(tsri_plan_relays(plan));
    name_steps(plan);
    return divide_scratch(plan);
}

tsr_status tsr_plan_create(size_t count, const tsr_move *moves, const tsr_plan_opts *opts,
                           tsr_plan **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (count)
        TSRI_REQUIRE(moves);
    tsr_plan *plan = tsri_calloc(1, sizeof *plan);
    if (!plan)
        return TSR_ERR_NOMEM;
    tsr_status status = TSRI_READ_OPTIONS(tsr_plan_opts, opts, &plan->opts);
    if (status == TSR_OK)
        status = build_plan(plan, count, moves);
    if (status == TSR_OK)
        *out = plan;
    else
        tsr_plan_destroy(plan);
    return status;
}

void tsr_plan_destroy(tsr_plan *plan)
{
    if (!plan || !tsri_release(&plan->references))
        return;
    for (size_t i = 0; i < plan->route_count; i++)
        free(plan->routes[i].route);
    for (size_t i = 0; i < plan->move_count; i++) {
        tsr_layout_destroy((tsr_layout *)plan->moves[i].from);
        tsr_layout_destroy((tsr_layout *)plan->moves[i].to);
        free((char *)plan->moves[i].name);
    }
    tsri_table_free(&plan->twins, free);
    free(plan->moves);
    free(plan->route_of);
    free(plan->routes);
    free(plan->members);
    free(plan->wave_ends);
    free(plan->topology);
    free(plan);
}

size_t tsr_plan_move_count(const tsr_plan *plan)
{
    return plan ? plan->move_count : 0;
}

const tsr_move *tsr_plan_move(const tsr_plan *plan, size_t index)
{
    return plan && index < plan->move_count ? &plan->moves[index] : NULL;
}

const char *tsr_step_kind_name(tsr_step_kind kind)
{
    static const char *const names[] = {"local",      "all_gather", "reduce_scatter",
                                        "all_reduce", "all_to_all", "exchange"};
    return (unsigned)kind < TSRI_COUNT(names) ? names[kind] : NULL;
}

int tsr_plan_step_count(const tsr_plan *plan)
{
    return plan ? plan->step_count : 0;
}

tsr_step_kind tsr_plan_step_kind(const tsr_plan *plan, int step)
{
    for (int h = 0; plan && h < TSRI_MAX_HOPS; h++)
        if (plan->hop_steps[h] == step && plan->hop_kinds[h] != TSR_STEP_LOCAL)
            return plan->hop_kinds[h];
    return TSR_STEP_LOCAL;
}
