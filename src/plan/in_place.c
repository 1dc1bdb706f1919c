/* Fitting the windows of a plan's moves in place to its scratch. */
#include "plan/in_place.h"

#include <inttypes.h>

#include "base/status.h"
#include "plan/store.h"

/* A schedule lists its transfers again for every window. Unless a scratch limit needs more, windows
 * times ranks stay near this. */
enum {
    USUAL_WINDOW_PEERS = 1 << 16
};

/* What one choice of windows asks of scratch. */
typedef struct demand {
    uint64_t whole_bytes; /* The longest that a move with one window would have. */
    uint64_t store_bytes;
    uint64_t spill_bytes;
    bool can_shrink;
} demand;

static bool is_idle(const tsr_move *move)
{
    return move->dtype == move->to_dtype && tsr_layout_equal(move->from, move->to);
}

static void cut_route(tsri_in_place_plan *in_place, const tsr_plan *plan, size_t index,
                      tsri_arena *scratch, demand *total)
{
    tsri_in_place_route *r = &in_place->routes[index];
    const tsri_route *route = plan->routes[index].route;
    *r = (tsri_in_place_route){.window_count = 1};
    if (!route->hop_count || is_idle(&plan->moves[plan->routes[index].first_move]))
        return;
    uint64_t whole_bytes = tsri_windows_choose(route, plan->member_count, in_place->wave_budget,
                                               false, &in_place->arena, scratch, r);
    total->whole_bytes = TSRI_MAX(total->whole_bytes, whole_bytes);
    /* Ranks take turns along a cyclic shard, so one may fill a whole block before it frees any. A
     * share of each block avoids that, but makes more pieces. */
    if (r->spill_bytes > in_place->wave_budget) {
        tsri_in_place_route other;
        if (tsri_windows_choose(route, plan->member_count, in_place->wave_budget, true,
                                &in_place->arena, scratch, &other) &&
            other.window_bytes + other.spill_bytes < r->window_bytes + r->spill_bytes)
            *r = other;
    }
    total->can_shrink &= r->window_bytes <= in_place->wave_budget;
    total->spill_bytes = TSRI_MAX(total->spill_bytes, r->spill_bytes);
}

static tsr_status cut_routes(tsri_in_place_plan *in_place, const tsr_plan *plan, demand *total)
{
    tsri_arena scratch = {0};
    *total = (demand){.can_shrink = true};
    TSRI_TRY(tsri_arena_finish(&in_place->arena));
    in_place->arena = (tsri_arena){0};
    for (size_t i = 0; i < plan->route_count; i++) {
        tsri_arena_mark mark = scratch.top;
        cut_route(in_place, plan, i, &scratch, total);
        tsri_arena_rewind(&scratch, mark);
    }
    for (size_t move = 0; move < plan->move_count;) {
        uint64_t bytes = 0;
        for (size_t end = tsri_in_place_wave_end(in_place, plan, move); move < end; move++)
            bytes += in_place->routes[plan->route_of[move]].window_bytes +
                     in_place->routes[plan->route_of[move]].spill_bytes;
        total->store_bytes = TSRI_MAX(total->store_bytes, bytes);
    }
    TSRI_TRY(tsri_arena_finish(&scratch));
    return in_place->arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

/* Halves the windows until they fit, and sets `*least` to 0. If none do, it is the least scratch
 * that any took. The sizes that it tries do not depend on the limit. */
static tsr_status fit_limit(tsri_in_place_plan *in_place, const tsr_plan *plan, demand total,
                            uint64_t *least)
{
    uint64_t limit = plan->opts.scratch_limit ? plan->opts.scratch_limit : UINT64_MAX;
    for (*least = UINT64_MAX;;) {
        uint64_t budget = in_place->wave_budget;
        uint64_t staging =
            TSRI_MAX(tsri_plan_least_staging(plan), TSRI_MIN(budget, total.store_bytes) / 2);
        uint64_t needed = total.store_bytes + (plan->step_count ? staging : 0);
        if (needed <= limit) {
            in_place->staging_budget = TSRI_MIN(TSRI_MAX(staging, tsri_saturating_mul(budget, 2)),
                                                limit - total.store_bytes);
            *least = 0;
            return TSR_OK;
        }
        *least = TSRI_MIN(*least, needed);
        if (!total.can_shrink || budget <= TSRI_MAX(total.spill_bytes / 8, TSRI_STORE_ALIGNMENT))
            return TSR_OK;
        in_place->wave_budget /= 2;
        TSRI_TRY(cut_routes(in_place, plan, &total));
    }
}

/* Sets `*least` as fit_limit() does. */
static tsr_status cut_plan(tsri_in_place_plan *out, const tsr_plan *plan, uint64_t preferred_bytes,
                           uint64_t *least)
{
    *out = (tsri_in_place_plan){.routes = tsri_calloc(plan->route_count, sizeof *out->routes),
                                .wave_budget = UINT64_MAX};
    if (!out->routes)
        return TSR_ERR_NOMEM;
    demand total;
    TSRI_TRY(cut_routes(out, plan, &total));
    uint64_t windows = (uint64_t)TSRI_MAX(USUAL_WINDOW_PEERS / plan->member_count, 1);
    for (out->wave_budget = preferred_bytes; out->wave_budget < total.whole_bytes / windows;)
        out->wave_budget *= 2;
    TSRI_TRY(cut_routes(out, plan, &total));
    return fit_limit(out, plan, total, least);
}

/* The same for the plan that the moves would have under another limit. */
static tsr_status try_limit(const tsr_plan *plan, uint64_t limit, uint64_t preferred_bytes,
                            uint64_t *least)
{
    tsr_plan_opts opts = plan->opts;
    opts.struct_size = sizeof opts;
    opts.scratch_limit = limit;
    tsr_plan *other;
    TSRI_TRY(tsr_plan_create(plan->move_count, plan->moves, &opts, &other));
    tsri_in_place_plan in_place;
    tsr_status status = cut_plan(&in_place, other, preferred_bytes, least);
    tsri_in_place_finish(&in_place);
    tsr_plan_destroy(other);
    return status;
}

tsr_status tsri_in_place_init(tsri_in_place_plan *out, const tsr_plan *plan,
                              uint64_t preferred_bytes)
{
    uint64_t least;
    TSRI_TRY(cut_plan(out, plan, preferred_bytes, &least));
    if (!least)
        return TSR_OK;
    /* Under a higher limit the planner may choose other hops, whose windows take more. */
    uint64_t limit;
    do {
        limit = least;
        TSRI_TRY(try_limit(plan, limit, preferred_bytes, &least));
    } while (least);
    return tsri_fail(TSR_ERR_INVALID,
                     "in place, this needs %" PRIu64 " bytes of scratch, and the limit is %zu",
                     limit, plan->opts.scratch_limit);
}

void tsri_in_place_finish(tsri_in_place_plan *in_place)
{
    free(in_place->routes);
    (void)tsri_arena_finish(&in_place->arena);
}

size_t tsri_in_place_wave_end(const tsri_in_place_plan *in_place, const tsr_plan *plan,
                              size_t first)
{
    uint64_t bytes = 0;
    for (size_t move = first; move < plan->move_count; move++) {
        const tsri_in_place_route *route = &in_place->routes[plan->route_of[move]];
        if (route->window_count > 1)
            return move + (move == first);
        bytes = tsri_saturating_add(bytes, route->window_bytes);
        if (move > first && bytes > in_place->wave_budget)
            return move;
    }
    return plan->move_count;
}
