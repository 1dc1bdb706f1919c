#include "reshard/plan/route.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/status.h"
#include "reshard/plan/search.h"

static tsr_status check_shapes(const tsr_move *move)
{
    const tsr_layout *from = move->from;
    const tsr_layout *to = move->to;
    if (from->ndim != to->ndim)
        return tsri_fail(TSR_ERR_INVALID, "the source has %d dimensions and the target %d",
                         from->ndim, to->ndim);
    int64_t bytes = (int64_t)TSRI_MAX(tsr_dtype_size(move->dtype), tsr_dtype_size(move->to_dtype));
    for (int d = 0; d < from->ndim; d++) {
        if (from->shape[d] != to->shape[d])
            return tsri_fail(TSR_ERR_INVALID,
                             "dimension %d has length %" PRId64 " in the source and %" PRId64
                             " in the target",
                             d, from->shape[d], to->shape[d]);
        if (!tsri_checked_mul(bytes, TSRI_MAX(from->shape[d], 1), &bytes))
            return tsri_fail(
                TSR_ERR_INVALID,
                "the size in bytes overflows 64 bits at dimension %d, of length %" PRId64, d,
                from->shape[d]);
    }
    return TSR_OK;
}

static bool is_logical(tsr_op op)
{
    return op == TSR_ANY || op == TSR_ALL;
}

static tsr_status check_reductions(const tsr_move *move)
{
    bool zero_or_one = move->dtype == TSR_BOOL;
    for (int axis = 0; axis < move->from->mesh->axis_count; axis++) {
        const tsr_placement *p = &move->from->placements[axis];
        if (p->kind == TSR_PARTIAL) {
            TSRI_TRY(tsri_op_check(p->op, move->dtype));
            zero_or_one = move->dtype == TSR_BOOL || is_logical(p->op);
        }
    }
    int logical_axis = -1;
    for (int axis = 0; axis < move->to->mesh->axis_count; axis++) {
        const tsr_placement *p = &move->to->placements[axis];
        if (p->kind != TSR_PARTIAL)
            continue;
        TSRI_TRY(tsri_op_check(p->op, move->to_dtype));
        if (is_logical(p->op))
            logical_axis = axis;
        else if (logical_axis >= 0) /* Its identity would have to pass through any or all. */
            zero_or_one = false;
    }
    if (logical_axis >= 0 && move->to_dtype != TSR_BOOL && !zero_or_one)
        return tsri_fail(TSR_ERR_INVALID,
                         "Partial(%s) on target axis %d gives only 0 or 1, so it cannot keep %s "
                         "values; cast to bool",
                         tsr_op_name(move->to->placements[logical_axis].op), logical_axis,
                         tsr_dtype_name(move->to_dtype));
    return TSR_OK;
}

tsr_status tsri_move_check(const tsr_move *move)
{
    if (!move->from || !move->to)
        return tsri_fail(TSR_ERR_INVALID, "the %s layout is NULL",
                         move->from ? "target" : "source");
    if (!tsr_dtype_size(move->dtype))
        return tsri_fail(TSR_ERR_INVALID, "dtype %d is not a type", (int)move->dtype);
    if (!tsr_dtype_size(move->to_dtype))
        return tsri_fail(TSR_ERR_INVALID, "to_dtype %d is not a type", (int)move->to_dtype);
    if (tsri_dtype_is_complex(move->dtype) && !tsri_dtype_is_complex(move->to_dtype))
        return tsri_fail(TSR_ERR_INVALID, "a cast from %s to %s would drop the imaginary part",
                         tsr_dtype_name(move->dtype), tsr_dtype_name(move->to_dtype));
    TSRI_TRY(check_shapes(move));
    return check_reductions(move);
}

/* Where the chain as a whole is a collective, its hops make one step. Otherwise a hop that runs in
 * windows is an exchange: no wire can run it as one call. */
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
