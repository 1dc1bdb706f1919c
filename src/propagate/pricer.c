#include "propagate/pricer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "placement/geometry.h"
#include "plan/cost.h"

static tsr_status default_rate(const char *name, double fallback, double *value)
{
    if (!isfinite(*value) || *value < 0)
        return tsri_fail(TSR_ERR_INVALID, "tsr_einsum_opts.%s is %g", name, *value);
    if (*value == 0)
        *value = fallback;
    return TSR_OK;
}

tsr_status tsri_pricer_open(const tsr_einsum_opts *opts, bool keeps_received, tsri_pricer *out)
{
    *out = (tsri_pricer){.keeps_received = keeps_received};
    tsr_einsum_opts *own = &out->opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_einsum_opts, opts, own));
    TSRI_TRY(default_rate("flop_rate", 1e14, &own->flop_rate));
    TSRI_TRY(default_rate("memory_rate", 2e12, &own->memory_rate));
    TSRI_TRY(default_rate("link_rate", 2e11, &own->link_rate));
    TSRI_TRY(default_rate("node_rate", own->link_rate / 8, &own->node_rate));
    TSRI_TRY(default_rate("latency", 5e-6, &own->latency));
    if (!own->memory_limit)
        own->memory_limit = UINT64_MAX;
    /* An empty plan checks the nested options, which a search that moves nothing would not read. */
    tsr_plan *empty = NULL;
    tsr_status status = own->plan ? tsr_plan_create(0, NULL, own->plan, &empty) : TSR_OK;
    tsr_plan_destroy(empty);
    return status;
}

static void release_layout(void *interned)
{
    tsr_layout_destroy(((tsri_interned *)interned)->layout);
}

void tsri_pricer_close(tsri_pricer *pricer)
{
    tsri_table_free(&pricer->layouts, release_layout);
    tsri_table_free(&pricer->prices, NULL);
    (void)tsri_arena_finish(&pricer->arena); /* Each allocation was checked when it was made. */
}

static bool is_layout(const void *item, const void *layout)
{
    return tsr_layout_equal(((const tsri_interned *)item)->layout, layout);
}

tsr_status tsri_pricer_intern(tsri_pricer *pricer, const tsr_layout *layout,
                              const tsri_interned **out)
{
    *out = tsri_table_find(&pricer->layouts, layout->hash, is_layout, layout);
    if (*out)
        return TSR_OK;
    tsri_interned *interned = tsri_arena_alloc(&pricer->arena, sizeof *interned);
    if (!interned)
        return TSR_ERR_NOMEM;
    size_t index = pricer->layouts.count;
    TSRI_TRY(tsri_table_add(&pricer->layouts, layout->hash, interned));
    *interned = (tsri_interned){.layout = tsri_layout_share(layout), .index = index, .largest = 1};
    for (int dim = 0; dim < layout->ndim; dim++) {
        interned->longest[dim] = tsri_layout_lengths(layout, dim).longest;
        interned->largest *= interned->longest[dim];
    }
    *out = interned;
    return TSR_OK;
}

static double most_imported(const tsri_topology *topology, const tsri_load *loads)
{
    double most = 0;
    for (int node = 0; topology && node < topology->node_count; node++) {
        double imported = 0;
        for (int i = topology->first[node]; i < topology->first[node + 1]; i++)
            imported += (double)loads[topology->ranks[i]].imported;
        most = fmax(most, imported);
    }
    return most;
}

static tsr_status add_traffic(tsri_pricer *pricer, const tsr_plan *plan, tsri_load *loads,
                              tsri_price *price)
{
    int rounds;
    TSRI_TRY(tsri_plan_received(plan, loads, &rounds));
    uint64_t most = 0;
    for (int rank = 0; rank < plan->rank_limit; rank++)
        most = TSRI_MAX(most, loads[rank].recv);
    price->seconds += rounds * pricer->opts.latency + (double)most / pricer->opts.link_rate +
                      most_imported(plan->topology, loads) / pricer->opts.node_rate;
    if (!pricer->keeps_received)
        return TSR_OK;
    uint64_t *received =
        tsri_arena_alloc(&pricer->arena, (size_t)plan->rank_limit * sizeof *received);
    if (!received)
        return TSR_ERR_NOMEM;
    for (int rank = 0; rank < plan->rank_limit; rank++)
        received[rank] = loads[rank].recv;
    price->received = received;
    price->rank_count = plan->rank_limit;
    return TSR_OK;
}

/* For a move that needs no communication, so that each rank's target lies within its source.
 * Shapes are compared because an empty shard may be 0 x 1 in one and 1 x 0 in the other. */
static bool keeps_local_tensors(const tsri_price *price)
{
    const tsr_layout *from = price->from->layout;
    const tsr_layout *to = price->to->layout;
    const tsr_mesh *mesh = to->mesh;
    if (price->from->largest != price->to->largest || !tsr_mesh_equal(from->mesh, mesh) ||
        memcmp(price->from->longest, price->to->longest, sizeof price->to->longest) != 0)
        return false;
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        tsr_placement held = from->placements[axis];
        tsr_placement needed = to->placements[axis];
        bool has_terms = held.kind == TSR_PARTIAL || needed.kind == TSR_PARTIAL;
        if (has_terms && mesh->shape[axis] > 1 && !tsr_placement_equal(held, needed))
            return false;
    }
    for (int position = 0; position < mesh->size; position++) {
        int rank = tsri_mesh_rank(mesh, position);
        int64_t shapes[2][TSR_MAX_DIMS] = {0};
        if (tsr_layout_local_shape(from, rank, shapes[0]) != TSR_OK ||
            tsr_layout_local_shape(to, rank, shapes[1]) != TSR_OK ||
            memcmp(shapes[0], shapes[1], sizeof shapes[0]) != 0)
            return false;
    }
    return to->element_count > 0;
}

static double most_boxes(const tsr_layout *layout)
{
    double boxes = 1;
    for (int dim = 0; dim < layout->ndim; dim++)
        boxes *= layout->most_intervals[dim];
    return boxes;
}

static tsr_status price_plan(tsri_pricer *pricer, const tsr_plan *plan, tsri_price *price)
{
    const tsr_layout *from = price->from->layout;
    const tsr_layout *to = price->to->layout;
    int axis_count = to->mesh->axis_count;
    pricer->boxes_planned += (plan->member_count + 32) * (plan->topology ? 4 : 1) *
                             (most_boxes(from) + most_boxes(to)) / 2;
    price->in_place =
        !plan->step_count && to->element_count > 0 && tsr_mesh_equal(from->mesh, to->mesh) &&
        tsr_placements_equal(axis_count, from->placements, axis_count, to->placements);
    price->aliases = !plan->step_count && keeps_local_tensors(price);
    if (!price->in_place)
        price->seconds = (double)price->to->largest * (double)tsr_dtype_size(price->dtype) /
                         pricer->opts.memory_rate;
    if (!plan->step_count)
        return TSR_OK;
    tsri_load *loads = tsri_calloc((size_t)plan->rank_limit, sizeof *loads);
    tsr_status status = loads ? add_traffic(pricer, plan, loads, price) : TSR_ERR_NOMEM;
    free(loads);
    return status;
}

static tsr_status ask_planner(tsri_pricer *pricer, tsri_price *price)
{
    tsr_move move = {price->from->layout, price->to->layout, price->dtype, TSR_DTYPE_NONE, NULL};
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(1, &move, pricer->opts.plan, &plan);
    if (status == TSR_ERR_INVALID) {
        price->refused = true;
        if (!pricer->refusal[0])
            (void)snprintf(pricer->refusal, sizeof pricer->refusal, "%s", tsr_last_error());
        return TSR_OK;
    }
    if (status == TSR_OK)
        status = price_plan(pricer, plan, price);
    tsr_plan_destroy(plan);
    return status;
}

static bool is_move(const void *item, const void *key)
{
    const tsri_price *a = item;
    const tsri_price *b = key;
    return a->from == b->from && a->to == b->to && a->dtype == b->dtype;
}

tsr_status tsri_pricer_price(tsri_pricer *pricer, const tsri_interned *from,
                             const tsri_interned *to, tsr_dtype dtype, const tsri_price **out)
{
    tsri_price key = {.from = from, .to = to, .dtype = dtype};
    uint64_t hash = tsri_hash(from->layout->hash, to->index);
    *out = tsri_table_find(&pricer->prices, hash, is_move, &key);
    if (*out)
        return TSR_OK;
    tsri_price *price = tsri_arena_alloc(&pricer->arena, sizeof *price);
    if (!price)
        return TSR_ERR_NOMEM;
    *price = key;
    TSRI_TRY(ask_planner(pricer, price));
    price->in_place |= from == to;
    price->aliases |= from == to;
    *out = price;
    return tsri_table_add(&pricer->prices, hash, price);
}
