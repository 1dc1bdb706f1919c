/* `tessera plan`. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "cases/cases.h"
#include "cases/outcomes.h"
#include "cli.h"
#include "common/files.h"
#include "common/print.h"

typedef struct plan_flags {
    const char *export_path;
    const char *device;
    int32_t rank;
    bool json;
} plan_flags;

static const flag flags[] = {
    {"--json", NULL, FLAG_SWITCH, offsetof(plan_flags, json), "print one line of JSON per case"},
    {"--export", "FILE", FLAG_TEXT, offsetof(plan_flags, export_path),
     "store all the cases as one plan, which is also a case file"},
    {"--device", "NAME", FLAG_TEXT, offsetof(plan_flags, device),
     "cpu, or cuda to count what a rank would enqueue over NCCL"},
    {"--rank", "N", FLAG_WHOLE, offsetof(plan_flags, rank),
     "that rank; by default the first of the target mesh"},
    {0},
};

static const char usage[] =
    "Usage: tessera plan FILE [FLAGS]\n"
    "       tessera plan --shape 8x8 --mesh 2x2 --from S0,S1 --to S1,S0 [FLAGS]\n\n"
    "Lists the steps of each move, with their bytes against the floor. Nothing is run.\n"
    "FILE is a case file, or - for standard input.\n";

static tsr_status print_text(const char *prefix, const tsr_plan *plan, wanted_figures wanted)
{
    char *text = NULL;
    gpu_work work;
    tsr_status status = wanted.gpu_work ? gpu_work_of(plan, wanted.rank, &work) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_plan_to_text(plan, &text);
    if (status == TSR_OK)
        printf("%s%s", prefix, text);
    if (status == TSR_OK && wanted.gpu_work)
        gpu_work_print(&work);
    tsr_text_free(text);
    return status;
}

/* One plan for the cases that can be planned alone; NULL if there are none. */
static tsr_status plan_batch(outcomes *alone, tsr_plan **out)
{
    const case_list *cases = alone->cases;
    tsr_move *moves = calloc(cases->count, sizeof *moves);
    if (!moves)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for %zu moves", cases->count);
    size_t count = 0;
    for (size_t i = 0; i < cases->count; i++)
        if (outcomes_at(alone, i))
            moves[count++] = cases_at(cases, i)->move;
    const tsr_status status = count > 0 ? tsr_plan_create(count, moves, alone->opts, out) : TSR_OK;
    free(moves);
    return status;
}

static tsr_status export_plan(const tsr_plan *plan, const char *path)
{
    char *text = NULL;
    tsr_status status = tsr_plan_to_json(plan, &text);
    if (status == TSR_OK)
        status = file_save_text(path, text);
    tsr_text_free(text);
    return status;
}

static void print_figures(const plan_figures *figures)
{
    line_count("steps", json_array_size(figures->collectives));
    line_value("collectives", json_incref(figures->collectives));
    line_count("max_recv_bytes", figures->cost.max_recv_bytes);
    line_count("max_send_bytes", figures->cost.max_send_bytes);
    line_count("total_bytes", figures->cost.total_bytes);
    line_count("floor_bytes", figures->cost.floor_bytes);
    line_count("cross_node_bytes", figures->cost.cross_node_bytes);
    line_count("scratch_bytes", figures->cost.scratch_bytes);
    line_count("rounds", figures->cost.rounds);
    if (figures->gpu.counts.struct_size)
        gpu_work_print_json(&figures->gpu);
}

/* If there is a batch, its `totals` go on the line too. */
static tsr_status print_json(const char *name, const plan_figures *figures, const tsr_plan *batch,
                             const plan_figures *totals)
{
    line_start(name);
    print_figures(figures);
    if (batch) {
        line_open("batch", '{');
        line_count("cases", tsr_plan_move_count(batch));
        print_figures(totals);
        line_close('}');
    }
    return line_end();
}

static tsr_status print_case_text(const char *prefix, const tsr_case *c, const outcomes *alone)
{
    tsr_plan *plan;
    tsr_status status = case_plan(c, alone->opts, &plan);
    if (status == TSR_OK)
        status = print_text(prefix, plan, alone->wanted);
    tsr_plan_destroy(plan);
    return status;
}

static int print_cases(outcomes *alone, bool json, const tsr_plan *batch)
{
    plan_figures totals = {0};
    tsr_status status = batch && json ? plan_figures_of(batch, alone->wanted, &totals) : TSR_OK;
    if (status != TSR_OK)
        return print_failure("plan", status);
    int exit_status = CLI_EXIT_OK;
    for (size_t i = 0; i < alone->cases->count; i++) {
        const tsr_case *c = cases_at(alone->cases, i);
        bool done;
        if (json || batch) {
            const plan_figures *figures = outcomes_at(alone, i);
            done = figures && (!json || print_json(c->name, figures, batch, &totals) == TSR_OK);
        } else {
            done = print_case_text(i > 0 ? "\n" : "", c, alone) == TSR_OK;
        }
        if (!done) {
            print_refusal(json, c->name, tsr_last_error());
            exit_status = CLI_EXIT_FAILED;
        }
    }
    json_decref(totals.collectives);
    status = batch && !json ? print_text("", batch, alone->wanted) : TSR_OK;
    return status == TSR_OK ? exit_status : print_failure("plan", status);
}

/* A batch can be refused although each of its cases can be planned alone. */
static int refuse_all(const case_list *cases, bool json)
{
    for (size_t i = 0; i < cases->count; i++) {
        const tsr_case *c = cases_at(cases, i);
        print_refusal(json, c->name, c->error ? c->error : tsr_last_error());
    }
    return CLI_EXIT_FAILED;
}

static int report(outcomes *alone, const planning *chosen, const plan_flags *own)
{
    const case_list *cases = alone->cases;
    tsr_plan *batch = NULL;
    if ((chosen->batch || own->export_path) && plan_batch(alone, &batch) != TSR_OK)
        return refuse_all(cases, own->json);
    /* First, since a reader of the results may close its pipe and so end the program. */
    const bool is_whole = tsr_plan_move_count(batch) == cases->count;
    const tsr_status status =
        own->export_path && is_whole ? export_plan(batch, own->export_path) : TSR_OK;
    const int exit_status = status == TSR_OK
                                ? print_cases(alone, own->json, chosen->batch ? batch : NULL)
                                : print_failure("plan", status);
    if (own->export_path && !is_whole)
        fprintf(stderr, "tessera plan: %s is not written\n", own->export_path);
    tsr_plan_destroy(batch);
    return exit_status;
}

static bool is_named(const char *text, const char *name)
{
    return text && strcasecmp(text, name) == 0;
}

static tsr_status check_device(const plan_flags *own)
{
    if (own->device && !is_named(own->device, "cuda") && !is_named(own->device, "cpu"))
        return tsr_fail(TSR_ERR_INVALID, "--device: \"%s\" is not cpu or cuda", own->device);
    if (own->rank >= 0 && !is_named(own->device, "cuda"))
        return tsr_fail(TSR_ERR_INVALID, "--rank needs --device cuda");
    return TSR_OK;
}

static int plan_cases(const case_list *cases, planning *chosen, const plan_flags *own)
{
    const tsr_plan_opts opts = cases_plan_opts(cases, chosen);
    const wanted_figures wanted = {own->json, is_named(own->device, "cuda"), own->rank};
    outcomes alone;
    const tsr_status status = outcomes_open(cases, &opts, wanted, &alone);
    const int exit_status =
        status == TSR_OK ? report(&alone, chosen, own) : print_failure("plan", status);
    outcomes_close(&alone);
    return exit_status;
}

static tsr_status check_export(const char *path, const case_source *source)
{
    if (path && source->path && file_is_same(path, source->path))
        return tsr_fail(TSR_ERR_INVALID, "--export %s would replace the case file", path);
    return path ? file_check_writable(path) : TSR_OK;
}

int cli_plan(int argc, char **argv)
{
    case_source source = {0};
    planning chosen = {0};
    plan_flags own = {.rank = -1};
    const flag_group groups[] = {{"A case in flags", layout_case_flags, &source},
                                 {"Its target and types", move_case_flags, &source},
                                 {"Planning", planning_flags, &chosen},
                                 {"Output", flags, &own},
                                 {0}};
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &source.path, &exit_status))
        return exit_status;
    case_list cases;
    if (check_device(&own) != TSR_OK || planning_check(&chosen) != TSR_OK ||
        check_export(own.export_path, &source) != TSR_OK ||
        cases_from_flags(&source, true, &cases) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = cases_from_file(argv[0], &source, NULL, &cases);
    if (exit_status == CLI_EXIT_OK)
        exit_status = plan_cases(&cases, &chosen, &own);
    cases_close(&cases);
    return exit_status;
}
