#include "cases/cases.h"

#include <stdlib.h>

#include "cli.h"
#include "common/files.h"
#include "common/print.h"

const flag planning_flags[] = {
    {"--batch", NULL, FLAG_SWITCH, offsetof(planning, batch), "make all the cases one plan"},
    {"--scratch", "BYTES", FLAG_BYTES, offsetof(planning, scratch),
     "cap each rank's scratch memory, such as 16M"},
    {"--ranks-per-node", "N", FLAG_COUNT, offsetof(planning, ranks_per_node),
     "take each N consecutive ranks as a node"},
    {"--reproducible", NULL, FLAG_SWITCH, offsetof(planning, reproducible),
     "give the same bits on every back end and topology"},
    {"--native-reductions", NULL, FLAG_SWITCH, offsetof(planning, native_reductions),
     "let NCCL reduce f16 and bf16, and take averages, maxima and minima"},
    {"--partial-on-zero", NULL, FLAG_SWITCH, offsetof(planning, partial_on_zero),
     "put the whole value of a new Partial on coordinate 0"},
    {0},
};

tsr_status planning_check(const planning *chosen)
{
    if (chosen->reproducible && chosen->native_reductions)
        return tsr_fail(TSR_ERR_INVALID,
                        "--native-reductions and --reproducible exclude each other");
    return TSR_OK;
}

static tsr_status read_cases(const char *path, team *world, case_list *out)
{
    const char *label = file_label(path);
    char *text = NULL;
    size_t bytes = 0;
    tsr_status status = world->rank == 0 ? file_read(path, &text, &bytes) : TSR_OK;
    team_broadcast(world, &bytes, sizeof bytes);
    if (world->rank != 0 && !(text = malloc(bytes + 1)))
        status = tsr_fail(TSR_ERR_NOMEM, "no memory for %s", label);
    status = team_agree(world, status);
    if (status == TSR_OK) {
        team_broadcast(world, text, bytes);
        status = team_agree(world, tsr_case_file_from_text(text, bytes, label, &out->file));
    }
    free(text);
    out->count = tsr_case_file_count(out->file);
    if (status == TSR_OK && out->count == 0)
        return tsr_fail(TSR_ERR_INVALID, "%s is a plan of no moves", label);
    return status;
}

int cases_from_file(const char *verb, const case_source *source, team *world, case_list *out)
{
    team alone = {.size = 1};
    world = world ? world : &alone;
    const tsr_status status = source->path ? read_cases(source->path, world, out) : TSR_OK;
    if (status != TSR_OK && world->rank == 0)
        print_failure(verb, status);
    return status == TSR_ERR_INVALID ? CLI_EXIT_FAILED : exit_status_of(status);
}

void cases_close(case_list *cases)
{
    tsr_case_file_destroy(cases->file);
    tsr_layout_destroy(cases->layouts[0]);
    tsr_layout_destroy(cases->layouts[1]);
}

const tsr_case *cases_at(const case_list *cases, size_t index)
{
    return cases->file ? tsr_case_file_at(cases->file, index) : &cases->single;
}

tsr_status case_require_move(const tsr_case *c)
{
    if (c->error)
        return tsr_fail(TSR_ERR_INVALID, "%s", c->error);
    if (c->einsum_count > 0 || c->graph)
        return tsr_fail(TSR_ERR_INVALID, "line %d: %s is for `tessera infer`", c->line,
                        c->graph ? "a graph" : "an operator");
    if (!c->move.from)
        return tsr_fail(TSR_ERR_INVALID, "line %d: a move needs \"src\" and \"dst\"", c->line);
    return TSR_OK;
}

tsr_status case_plan(const tsr_case *c, const tsr_plan_opts *opts, tsr_plan **out)
{
    *out = NULL;
    const tsr_status status = case_require_move(c);
    return status == TSR_OK ? tsr_plan_create(1, &c->move, opts, out) : status;
}

tsr_plan_opts cases_plan_opts(const case_list *cases, planning *chosen)
{
    const tsr_plan_opts *stored = cases->file ? tsr_case_file_plan_opts(cases->file) : NULL;
    tsr_plan_opts opts = stored ? *stored : (tsr_plan_opts)TSR_PLAN_OPTS_INIT;
    opts.struct_size = sizeof opts;
    chosen->batch |= stored != NULL;
    if (chosen->reproducible || chosen->native_reductions) {
        opts.reproducible = chosen->reproducible;
        opts.native_reductions = chosen->native_reductions;
    }
    opts.partial_on_zero |= chosen->partial_on_zero;
    if (chosen->scratch)
        opts.scratch_limit = chosen->scratch;
    if (chosen->ranks_per_node) {
        opts.ranks_per_node = chosen->ranks_per_node;
        opts.nodes = NULL;
        opts.nodes_length = 0;
    }
    return opts;
}
