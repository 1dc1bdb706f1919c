/* `tessera infer`. */
#include "infer/infer.h"

#include <stdio.h>

#include "cases/cases.h"
#include "cli.h"
#include "common/print.h"

enum {
    DEFAULT_TOP = 5
};

typedef struct infer_flags {
    bool cheapest;
    bool backward;
    bool json;
    bool dot;
    bool all_rows;
    int32_t top;
    size_t memory;
    tsr_einsum_opts opts;
    tsr_plan_opts plan_opts;
} infer_flags;

#define AT(field) offsetof(infer_flags, field)

static const flag choice_flags[] = {
    {"--cheapest", NULL, FLAG_SWITCH, AT(cheapest), "search every sharding for the quickest"},
    {"--backward", NULL, FLAG_SWITCH, AT(backward), "propagate an operator from its wanted layout"},
    {"--memory", "BYTES", FLAG_BYTES, AT(memory),
     "cap each rank's memory, such as 8G; it replaces a graph's memory_limit"},
    {0},
};

static const flag machine_flags[] = {
    {"--flop-rate", "RATE", FLAG_FLOP_RATE, AT(opts.flop_rate),
     "a rank's operations a second; 1e14 by default"},
    {"--memory-rate", "RATE", FLAG_BYTE_RATE, AT(opts.memory_rate),
     "bytes a second that it reads or writes; 2e12 by default"},
    {"--link-rate", "RATE", FLAG_BYTE_RATE, AT(opts.link_rate),
     "bytes a second that it receives; 2e11 by default"},
    {"--node-rate", "RATE", FLAG_BYTE_RATE, AT(opts.node_rate),
     "bytes a second that enter a node; an eighth of that by default"},
    {"--latency", "SECONDS", FLAG_SECONDS, AT(opts.latency),
     "of a round of communication; 5e-6 by default"},
    {"--ranks-per-node", "N", FLAG_COUNT, AT(plan_opts.ranks_per_node),
     "take each N consecutive ranks as a node"},
    {0},
};

static const flag output_flags[] = {
    {"--json", NULL, FLAG_SWITCH, AT(json), "print one line of JSON per case"},
    {"--dot", NULL, FLAG_SWITCH, AT(dot), "draw each graph, in Graphviz's DOT language"},
    {"--all-rows", NULL, FLAG_SWITCH, AT(all_rows), "in a graph's tables, print repeated rows too"},
    {"--top", "N", FLAG_COUNT, AT(top), "with --cheapest, list the N quickest; 5 by default"},
    {0},
};

static const char usage[] =
    "Usage: tessera infer FILE [FLAGS]\n\n"
    "Says what each operator's inputs must be resharded to, what comes out and what it costs.\n"
    "Nothing is run. FILE is a case file, or - for standard input, with lines such as\n\n"
    "  {\"equation\": \"mk,kn->mn\", \"shapes\": [[64, 32], [32, 48]], \"mesh\": [2, 3],\n"
    "   \"placements\": [[\"S1\", \"S0\"], [\"S0\", \"R\"]]}\n\n"
    "For a graph of operators it chooses all the layouts together:\n\n"
    "  {\"mesh\": [4], \"backward\": true,\n"
    "   \"tensors\": {\"x\": {\"shape\": [64, 32], \"placements\": [\"S0\"]},\n"
    "               \"w\": {\"shape\": [32, 48]}},\n"
    "   \"graph\": [{\"output\": \"y\", \"equation\": \"bd,df->bf\", \"inputs\": [\"x\", "
    "\"w\"]}]}\n";

static uint64_t saturating_sum(uint64_t a, uint64_t b)
{
    return a + b < a ? UINT64_MAX : a + b;
}

tsr_strategy inference_total(const inference *found)
{
    tsr_strategy total = *tsr_strategies_at(found->strategies, 0);
    for (size_t i = 1; i < found->source->einsum_count; i++) {
        const tsr_strategy *next = tsr_strategies_at(found->strategies, i);
        total.output = next->output;
        total.max_recv_bytes = saturating_sum(total.max_recv_bytes, next->max_recv_bytes);
        total.memory_bytes = saturating_sum(total.memory_bytes, next->memory_bytes);
        total.flops += next->flops;
        total.compute_seconds += next->compute_seconds;
        total.move_seconds += next->move_seconds;
    }
    return total;
}

static bool has_placed_input(const tsr_einsum *einsum)
{
    for (int input = 0; input < TSR_MAX_INPUTS; input++)
        if (einsum->inputs[input] && !einsum->unplaced[input])
            return true;
    return false;
}

static tsr_status choose(const tsr_case *c, const infer_flags *chosen, const char **method,
                         tsr_strategies **out)
{
    if (c->error)
        return tsr_fail(TSR_ERR_INVALID, "%s", c->error);
    if (c->einsum_count == 0)
        return tsr_fail(TSR_ERR_INVALID,
                        "line %d: an operator needs \"equation\" and \"shapes\", and a graph "
                        "\"tensors\" and \"graph\"",
                        c->line);
    if (chosen->dot)
        return tsr_fail(TSR_ERR_INVALID, "line %d: --dot draws only graphs", c->line);
    if (c->einsum_count > 1) {
        *method = "the quickest for the whole chain";
        return tsr_einsum_search_chain(c->einsum_count, c->einsums, &chosen->opts, out);
    }
    if (chosen->cheapest) {
        *method = "the quickest strategy";
        return tsr_einsum_search(c->einsums, &chosen->opts, out);
    }
    if (chosen->backward || (c->einsums->wanted && !has_placed_input(c->einsums))) {
        *method = "propagated from the wanted layout";
        return tsr_einsum_from_output(c->einsums, &chosen->opts, out);
    }
    *method = "propagated from the inputs";
    return tsr_einsum_from_inputs(c->einsums, &chosen->opts, out);
}

static tsr_status infer_graph(const tsr_case *c, const infer_flags *chosen)
{
    if (chosen->backward)
        return tsr_fail(TSR_ERR_INVALID,
                        "line %d: --backward is for a lone operator; for the gradients of a graph, "
                        "give it \"backward\": true",
                        c->line);
    tsr_einsum_opts opts = chosen->opts;
    if (!opts.memory_limit)
        opts.memory_limit = c->memory_limit;
    tsr_solution *solution;
    tsr_status status = tsr_graph_search(c->graph, &opts, &solution);
    if (status != TSR_OK)
        return status;
    if (chosen->json)
        status = solution_print_json(c->name, solution);
    else if (chosen->dot)
        status = solution_print_dot(c->name, solution);
    else
        status = solution_print_text(c->name, solution, !chosen->all_rows);
    tsr_solution_destroy(solution);
    return status;
}

static tsr_status infer_case(const tsr_case *c, const infer_flags *chosen)
{
    if (c->graph)
        return infer_graph(c, chosen);
    inference found = {.source = c, .plan_opts = &chosen->plan_opts};
    tsr_strategies *strategies = NULL;
    tsr_status status = choose(c, chosen, &found.method, &strategies);
    if (status == TSR_OK) {
        const size_t count = tsr_strategies_count(strategies);
        const size_t top = chosen->top ? (size_t)chosen->top : DEFAULT_TOP;
        found.strategies = strategies;
        if (chosen->cheapest && c->einsum_count == 1)
            found.ranked = count < top ? count : top;
        status = chosen->json ? inference_print_json(&found) : inference_print_text(&found);
    }
    tsr_strategies_destroy(strategies);
    return status;
}

static tsr_status check_flags(const case_source *source, const infer_flags *chosen)
{
    if (!source->path)
        return tsr_fail(TSR_ERR_INVALID, "give a case file");
    if (chosen->cheapest && chosen->backward)
        return tsr_fail(TSR_ERR_INVALID, "give --cheapest or --backward, not both");
    if (chosen->json && chosen->dot)
        return tsr_fail(TSR_ERR_INVALID, "give --json or --dot, not both");
    if (chosen->top && !chosen->cheapest)
        return tsr_fail(TSR_ERR_INVALID, "--top needs --cheapest");
    return TSR_OK;
}

int cli_infer(int argc, char **argv)
{
    case_source source = {0};
    infer_flags chosen = {.opts = TSR_EINSUM_OPTS_INIT, .plan_opts = TSR_PLAN_OPTS_INIT};
    const flag_group groups[] = {{"Choosing", choice_flags, &chosen},
                                 {"The machine", machine_flags, &chosen},
                                 {"Output", output_flags, &chosen},
                                 {0}};
    int exit_status = CLI_EXIT_OK;
    if (!flags_parse(argc, argv, usage, groups, &source.path, &exit_status))
        return exit_status;
    if (check_flags(&source, &chosen) != TSR_OK)
        return flags_misuse(argv[0]);
    chosen.opts.memory_limit = chosen.memory;
    chosen.opts.plan = &chosen.plan_opts;
    case_list cases = {0};
    exit_status = cases_from_file(argv[0], &source, NULL, &cases);
    for (size_t i = 0; i < cases.count; i++) {
        if (i > 0 && !chosen.json)
            putchar('\n');
        if (infer_case(cases_at(&cases, i), &chosen) != TSR_OK) {
            print_refusal(chosen.json, cases_at(&cases, i)->name, tsr_last_error());
            exit_status = CLI_EXIT_FAILED;
        }
    }
    cases_close(&cases);
    return exit_status;
}
