/* Storing a plan as JSON. Its moves and options decide the rest, so only they are read back. */
#include <inttypes.h>
#include <string.h>

#include <tessera/cases.h>

#include "base/status.h"
#include "placement/layout_json.h"
#include "plan/plan.h"

static void write_move(const tsr_move *move, tsri_text *text)
{
    tsri_text_add(text, "{");
    if (move->name) {
        tsri_text_add(text, "\"name\":");
        tsri_json_write_string(text, move->name);
    }
    tsri_json_write_int64s(text, "shape", move->from->ndim, move->from->shape);
    tsri_text_add(text, ",\"dtype\":\"%s\"", tsr_dtype_name(move->dtype));
    if (move->to_dtype != move->dtype)
        tsri_text_add(text, ",\"dst_dtype\":\"%s\"", tsr_dtype_name(move->to_dtype));
    tsri_text_add(text, ",\"src\":");
    tsri_layout_write(move->from, text);
    tsri_text_add(text, ",\"dst\":");
    tsri_layout_write(move->to, text);
    tsri_text_add(text, "}");
}

static void write_options(const tsr_plan_opts *opts, tsri_text *text)
{
    tsri_text_add(text, ",\"options\":{\"scratch_limit\":%zu,\"reproducible\":%s",
                  opts->scratch_limit, opts->reproducible ? "true" : "false");
    if (opts->round_cost > 0 || opts->cross_node_cost > 0) {
        tsri_json_write_real(text, "round_cost", opts->round_cost);
        tsri_json_write_real(text, "cross_node_cost", opts->cross_node_cost);
    }
    if (opts->nodes)
        tsri_json_write_ints(text, "nodes", opts->nodes_length, opts->nodes);
    else if (opts->ranks_per_node)
        tsri_text_add(text, ",\"ranks_per_node\":%" PRId32, opts->ranks_per_node);
    tsri_text_add(text, "}");
}

static void write_results(const tsr_plan *plan, const tsr_cost *cost, tsri_text *text)
{
    tsri_text_add(text, ",\"steps\":%d,\"collectives\":[", tsr_plan_step_count(plan));
    for (int step = 0; step < tsr_plan_step_count(plan); step++)
        tsri_text_add(text, "%s\"%s\"", step ? "," : "",
                      tsr_step_kind_name(tsr_plan_step_kind(plan, step)));
    tsri_text_add(text,
                  "],\"max_recv_bytes\":%" PRIu64 ",\"max_send_bytes\":%" PRIu64
                  ",\"total_bytes\":%" PRIu64 ",\"floor_bytes\":%" PRIu64
                  ",\"cross_node_bytes\":%" PRIu64 ",\"scratch_bytes\":%" PRIu64
                  ",\"rounds\":%" PRIu64,
                  cost->max_recv_bytes, cost->max_send_bytes, cost->total_bytes, cost->floor_bytes,
                  cost->cross_node_bytes, cost->scratch_bytes, cost->rounds);
}

tsr_status tsr_plan_to_json(const tsr_plan *plan, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(plan);
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_cost(plan, &cost));

    tsri_text text = {0};
    tsri_text_add(&text, "{\"version\":%d,\"moves\":[", TSRI_FILE_VERSION);
    for (size_t i = 0; i < tsr_plan_move_count(plan); i++) {
        if (i > 0)
            tsri_text_add(&text, ",");
        write_move(tsr_plan_move(plan, i), &text);
    }
    tsri_text_add(&text, "]");
    write_options(&plan->opts, &text);
    write_results(plan, &cost, &text);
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
