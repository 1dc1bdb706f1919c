/* Storing a plan as JSON. Its moves and options decide the rest, so only they are read back. */
#include <string.h>

#include <tessera/cases.h>

#include "base/status.h"
#include "placement/layout_json.h"
#include "plan/plan.h"

/* An object's members without its braces, so that counts can stand beside them. */
#define MEMBERS (JSON_COMPACT | JSON_EMBED)

static json_t *move_json(const tsr_move *move)
{
    json_t *object = json_object();
    if (move->name)
        tsri_json_set(&object, "name", tsri_json_new_string(move->name));
    tsri_json_set(&object, "shape",
                  tsri_json_new_int64s((size_t)move->from->ndim, move->from->shape));
    tsri_json_set(&object, "dtype", json_string(tsr_dtype_name(move->dtype)));
    if (move->to_dtype != move->dtype)
        tsri_json_set(&object, "dst_dtype", json_string(tsr_dtype_name(move->to_dtype)));
    tsri_json_set(&object, "src", tsri_layout_json(move->from));
    tsri_json_set(&object, "dst", tsri_layout_json(move->to));
    return object;
}

static void print_options(const tsr_plan_opts *opts, tsri_text *text)
{
    json_t *object = json_pack("{sb}", "reproducible", opts->reproducible != 0);
    if (opts->native_reductions)
        tsri_json_set(&object, "native_reductions", json_true());
    if (opts->partial_on_zero)
        tsri_json_set(&object, "partial_on_zero", json_true());
    if (opts->round_cost > 0 || opts->cross_node_cost > 0) {
        tsri_json_set(&object, "round_cost", tsri_json_new_number(opts->round_cost));
        tsri_json_set(&object, "cross_node_cost", tsri_json_new_number(opts->cross_node_cost));
    }
    if (opts->nodes)
        tsri_json_set(&object, "nodes",
                      tsri_json_new_ints((size_t)opts->nodes_length, opts->nodes));
    else if (opts->ranks_per_node)
        tsri_json_set(&object, "ranks_per_node", json_integer(opts->ranks_per_node));
    tsri_json_print_count(text, ",\"options\":{", "scratch_limit", opts->scratch_limit);
    tsri_json_print(text, ",", object, MEMBERS);
    tsri_text_add(text, "}");
}

static void print_results(const tsr_plan *plan, const tsr_cost *cost, tsri_text *text)
{
    json_t *kinds = json_array();
    for (int step = 0; step < plan->step_count; step++)
        tsri_json_append(&kinds, json_string(tsr_step_kind_name(tsr_plan_step_kind(plan, step))));
    json_t *object = json_pack("{si}", "steps", plan->step_count);
    tsri_json_set(&object, "collectives", kinds);
    tsri_json_print(text, ",", object, MEMBERS);
    tsri_json_print_count(text, ",", "max_recv_bytes", cost->max_recv_bytes);
    tsri_json_print_count(text, ",", "max_send_bytes", cost->max_send_bytes);
    tsri_json_print_count(text, ",", "total_bytes", cost->total_bytes);
    tsri_json_print_count(text, ",", "floor_bytes", cost->floor_bytes);
    tsri_json_print_count(text, ",", "cross_node_bytes", cost->cross_node_bytes);
    tsri_json_print_count(text, ",", "scratch_bytes", cost->scratch_bytes);
    tsri_json_print_count(text, ",", "rounds", cost->rounds);
}

/* The lowest version that can hold the plan. */
static int file_version(const tsr_plan *plan)
{
    int version = plan->opts.native_reductions || plan->opts.partial_on_zero ? 2 : 1;
    for (size_t i = 0; i < plan->route_count; i++) {
        const tsr_move *move = &plan->moves[plan->routes[i].first_move];
        version = TSRI_MAX(version, tsri_layout_file_version(move->from));
        version = TSRI_MAX(version, tsri_layout_file_version(move->to));
    }
    return version;
}

tsr_status tsr_plan_to_json(const tsr_plan *plan, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(plan);
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_cost(plan, &cost));

    tsri_text text = {0};
    tsri_text_add(&text, "{\"version\":%d,\"moves\":[", file_version(plan));
    for (size_t i = 0; i < plan->move_count && !text.failed; i++)
        tsri_json_print(&text, i ? "," : "", move_json(&plan->moves[i]), JSON_COMPACT);
    tsri_text_add(&text, "]");
    print_options(&plan->opts, &text);
    print_results(plan, &cost, &text);
    tsri_text_add(&text, "}");
    return tsri_text_finish(&text, out);
}

static tsr_status plan_again(const tsr_case_file *file, tsr_plan **out)
{
    const tsr_plan_opts *opts = tsr_case_file_plan_opts(file);
    size_t count = tsr_case_file_count(file);
    if (!opts && !tsr_case_file_at(file, 0)->error)
        return tsri_fail(TSR_ERR_INVALID, "<plan>: a stored plan needs \"moves\"");
    for (size_t i = 0; i < count; i++)
        if (tsr_case_file_at(file, i)->error)
            return tsri_fail(TSR_ERR_INVALID, "%s", tsr_case_file_at(file, i)->error);

    tsr_move *moves = tsri_calloc(count, sizeof *moves);
    if (!moves)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < count; i++)
        moves[i] = tsr_case_file_at(file, i)->move;
    tsr_status status = tsr_plan_create(count, moves, opts, out);
    free(moves);
    return status;
}

tsr_status tsr_plan_from_json(const char *text, tsr_plan **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(text);
    tsr_case_file *file;
    TSRI_TRY(tsr_case_file_from_text(text, strlen(text), "<plan>", &file));
    tsr_status status = plan_again(file, out);
    tsr_case_file_destroy(file);
    return status;
}
