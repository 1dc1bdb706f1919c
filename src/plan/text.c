/* Plans, for people. */
#include <inttypes.h>

#include "base/status.h"
#include "plan/cost.h"
#include "plan/relay_tree.h"

enum {
    MOST_MOVES_LISTED = 12
};

static void add_bytes(tsri_text *text, const char *before, uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < 1024) {
        tsri_text_add(text, "%s%" PRIu64 " B", before, bytes);
        return;
    }
    int unit = (63 - __builtin_clzll(bytes)) / 10;
    tsri_text_add(text, "%s%.4g %s", before, (double)bytes / (double)(UINT64_C(1) << (10 * unit)),
                  units[unit - 1]);
}

static void add_moves(tsri_text *text, const tsr_plan *plan)
{
    for (size_t i = 0; i < TSRI_MIN(plan->move_count, MOST_MOVES_LISTED); i++) {
        if (plan->moves[i].name)
            tsri_text_add(text, "%s: ", plan->moves[i].name);
        tsri_move_describe(&plan->moves[i], text);
        tsri_text_add(text, "\n");
    }
    if (plan->move_count > MOST_MOVES_LISTED)
        tsri_text_add(text, "and %zu more tensors\n", plan->move_count - MOST_MOVES_LISTED);
}

/* Says more about a step of a lone move. */
static void add_detail(tsri_text *text, const tsr_plan *plan, int step)
{
    const tsri_route *route = tsri_plan_route(plan, 0);
    for (int h = 0; h < route->hop_count; h++) {
        const tsri_hop *hop = &route->hops[h];
        if (plan->hop_steps[h] != step || hop->pattern.kind == TSR_STEP_LOCAL)
            continue;
        if (hop->pattern.kind != TSR_STEP_EXCHANGE)
            tsri_text_add(text, " over %d ranks", tsri_axis_set_size(&hop->pattern.group));
        else if (tsri_hop_reduces(hop))
            tsri_text_add(text, " reducing %" PRId64 " terms",
                          hop->from.shape[tsri_term_dim(&hop->from)]);
        if (hop->to_store == TSRI_NODE_SUMS)
            tsri_text_add(text, ", within nodes first");
        if (route->windows.count > 1 && h < TSRI_WINDOW_HOPS)
            tsri_text_add(text, ", in %d windows", route->windows.count);
        return;
    }
}

/* Names the largest tree along which nodes pass on what a step brings them. */
static void add_relay(tsri_text *text, const tsr_plan *plan, int step)
{
    const tsri_hop *largest = NULL;
    for (size_t r = 0; r < plan->route_count; r++) {
        const tsri_route *route = plan->routes[r].route;
        for (int h = 0; h < route->hop_count; h++) {
            const tsri_hop *hop = &route->hops[h];
            if (plan->hop_steps[h] == step && hop->twins &&
                (!largest || hop->twins->most > largest->twins->most))
                largest = hop;
        }
    }
    if (largest)
        tsri_text_add(text, ", relayed %s of %d nodes",
                      largest->fan_out == 1 ? "along a chain" : "down two trees",
                      largest->twins->most);
}

static void add_traffic(tsri_text *text, const tsr_plan *plan, const tsr_cost *cost)
{
    add_bytes(text, ": a rank receives at most ", cost->max_recv_bytes);
    add_bytes(text, " and sends at most ", cost->max_send_bytes);
    if (plan->topology)
        add_bytes(text, "; between nodes, ", cost->cross_node_bytes);
    tsri_text_add(text, "\n");
}

/* The floor counts one term of each element, so no plan that reduces can reach it. */
static bool reduces(const tsr_plan *plan)
{
    bool any = false;
    for (size_t i = 0; i < plan->route_count; i++)
        for (int h = 0; h < plan->routes[i].route->hop_count; h++)
            any |= tsri_hop_reduces(&plan->routes[i].route->hops[h]);
    return any;
}

static tsr_status add_steps(tsri_text *text, const tsr_plan *plan)
{
    tsr_cost whole;
    TSRI_TRY(tsri_plan_cost(plan, TSRI_ALL_STEPS, &whole));
    for (int step = 0; step < plan->step_count; step++) {
        tsr_cost cost = whole;
        if (plan->step_count > 1)
            TSRI_TRY(tsri_plan_cost(plan, step, &cost));
        tsri_text_add(text, "  %d. %s", step + 1,
                      tsr_step_kind_name(tsr_plan_step_kind(plan, step)));
        if (plan->move_count == 1)
            add_detail(text, plan, step);
        add_relay(text, plan, step);
        add_traffic(text, plan, &cost);
    }
    if (!plan->step_count) {
        tsri_text_add(text, "  no communication\n");
        return TSR_OK;
    }
    add_bytes(text, "  received ", whole.max_recv_bytes);
    if (whole.floor_bytes && !reduces(plan)) {
        add_bytes(text, ", floor ", whole.floor_bytes);
        tsri_text_add(text, " (%.2fx)", (double)whole.max_recv_bytes / (double)whole.floor_bytes);
    }
    tsri_text_add(text, ", %" PRIu64 " round%s", whole.rounds, whole.rounds == 1 ? "" : "s");
    add_bytes(text, ", scratch at most ", whole.scratch_bytes);
    tsri_text_add(text, "\n");
    return TSR_OK;
}

tsr_status tsr_plan_to_text(const tsr_plan *plan, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(plan);
    tsri_text text = {0};
    add_moves(&text, plan);
    if (add_steps(&text, plan) != TSR_OK)
        text.failed = true;
    return tsri_text_finish(&text, out);
}
