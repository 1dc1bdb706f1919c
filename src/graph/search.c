/* A descent finds the quickest layouts that it can, and more follow if those pass the limit. If the
 * graph is small, a branch and bound over all the axes at once then settles the matter. */
#include "graph/search.h"

#include <inttypes.h>
#include <math.h>

#include "graph/limit.h"
#include "graph/solution.h"

enum {
    PROOF_ENTRIES = 1 << 23, /* In the tables of the branch and bound. */
    MOST_TRACES = 1 << 21    /* The flows that it follows. */
};

/* What fits keeps no more than the limit, so it pays no more than the limit's rent. */
static double bound_of(const tsri_search *s)
{
    return s->best.totals.seconds * TSRI_IMPROVEMENT + (s->rent.kept ? s->rent.kept * s->limit : 0);
}

static tsr_status try_candidate(void *user, const tsri_decision *decisions, double *bound)
{
    tsri_search *s = user;
    tsri_totals totals;
    TSRI_TRY(tsri_search_evaluate(s, decisions, &totals));
    *bound = bound_of(s);
    return TSR_OK;
}

/* Whether the tables and the plans for all the axes at once take about a second. */
static bool is_small(const tsri_search *s)
{
    double entries = 0;
    double plans = 0;
    for (int n = 0; n < s->model.graph->count; n++) {
        const tsri_tensor *tensor = &s->model.tensors[n];
        double roles = tensor->signature->role_count;
        for (int u = 0; u < tensor->use_count; u++)
            roles *= s->model.tensors[tensor->uses[u].node].signature->role_count;
        entries += pow(roles, s->axis_count);
        plans += pow(fmin(roles, pow(s->model.graph->nodes[n]->shape->ndim + 2, 2)), s->axis_count);
    }
    return s->axis_count <= 1 ||
           (entries <= PROOF_ENTRIES / 2.0 && plans * (s->model.graph->mesh->size + 32) <= 0x1p23);
}

static tsr_status prove(tsri_search *s, bool *is_exact)
{
    tsri_exploration exploration = {.neighbourhood.axes = s->all_axes,
                                    .around = s->start.decisions,
                                    .rent = s->rent,
                                    .bound = bound_of(s),
                                    .most_entries = PROOF_ENTRIES,
                                    .most_visits =
                                        MOST_TRACES / (uint64_t)(s->model.graph->count + 1),
                                    .visit = try_candidate,
                                    .user = s};
    return tsri_explore(&s->model, &exploration, &s->flow, is_exact, &s->effort);
}

/* Every axis repeats the work, unless the caller has it cut a label. */
static tsr_status find_start(tsri_search *s)
{
    const tsr_graph *graph = s->model.graph;
    for (int n = 0; n < graph->count; n++) {
        const tsri_signature *signature = s->model.tensors[n].signature;
        tsri_roles roles = 0;
        for (int axis = 0; axis < graph->mesh->axis_count; axis++)
            for (int role = signature->role_count; role-- > 0;)
                if (tsri_signature_allows(signature, axis, role))
                    roles = tsri_with_role(roles, axis, role);
        s->start.decisions[n] = (tsri_decision){0};
        TSRI_TRY(tsri_model_choice(&s->model, signature, roles, &s->start.decisions[n].choice));
        if (!s->start.decisions[n].choice)
            return tsri_fail(TSR_ERR_INVALID, "operator \"%.100s\" cannot have its cuts: %s",
                             graph->nodes[n]->name, tsr_last_error());
    }
    return tsri_search_evaluate(s, s->start.decisions, &s->start.totals);
}

static void list_axes(const tsr_mesh *mesh, tsri_search *s)
{
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        if (mesh->shape[axis] == 1)
            continue;
        s->all_axes |= 1U << axis;
        int place = s->axis_count++;
        for (; place > 0 && mesh->shape[s->axes[place - 1]] < mesh->shape[axis]; place--)
            s->axes[place] = s->axes[place - 1];
        s->axes[place] = axis;
    }
}

/* Whatever is chosen, some rank holds this much of the inputs and their gradients. */
static tsr_status check_inputs_fit(const tsri_search *s)
{
    const tsr_graph *graph = s->model.graph;
    double bytes = 0;
    for (int n = 0; n < graph->count; n++) {
        const tsri_node *node = graph->nodes[n];
        if (node->input_count)
            continue;
        int64_t elements = node->given ? s->start.decisions[n].choice->layouts[0]->largest
                                       : node->shape->element_count / graph->mesh->size;
        bytes += (double)elements * (double)tsr_dtype_size(node->dtype) *
                 (1 + s->model.tensors[n].has_gradient);
    }
    if (bytes <= s->limit)
        return TSR_OK;
    return tsri_fail(
        TSR_ERR_INVALID,
        "nothing fits the memory limit of %" PRIu64 " bytes; the inputs%s alone need %.0f",
        s->model.pricer.opts.memory_limit, graph->backward ? " and their gradients" : "", bytes);
}

static tsr_status refuse(tsri_search *s, bool is_exact)
{
    const tsr_graph *graph = s->model.graph;
    if (s->least_bytes < INFINITY)
        return tsri_fail(TSR_ERR_INVALID,
                         "%s the memory limit of %" PRIu64 " bytes; the smallest layouts that "
                         "were found need %.0f",
                         is_exact ? "nothing fits" : "nothing was found that fits",
                         s->model.pricer.opts.memory_limit, s->least_bytes);
    int n = 0;
    for (; n < graph->count - 1; n++) {
        TSRI_TRY(tsri_flow_trace(&s->model, s->start.decisions, n, 0, s->model.tensors[n].use_count,
                                 &s->flow));
        if (s->flow.seconds == INFINITY)
            break;
    }
    return tsri_fail(TSR_ERR_INVALID, "tensor \"%.100s\" cannot be moved: %s",
                     graph->nodes[n]->name,
                     s->model.pricer.refusal[0] ? s->model.pricer.refusal : "its time overflows");
}

static tsr_status run(tsri_search *s, const tsr_graph *graph, const tsr_einsum_opts *opts,
                      bool proves, tsr_solution **out)
{
    TSRI_TRY(tsri_model_open(graph, opts, &s->model));
    uint64_t limit = s->model.pricer.opts.memory_limit;
    s->limit = limit < UINT64_MAX ? (double)limit : INFINITY;
    list_axes(graph->mesh, s);
    tsri_state quickest;
    TSRI_TRY(tsri_flow_open(&s->model, &s->flow));
    TSRI_TRY(tsri_state_open(s, &s->start));
    TSRI_TRY(tsri_state_open(s, &s->trial));
    TSRI_TRY(tsri_state_open(s, &s->best));
    TSRI_TRY(tsri_state_open(s, &quickest));
    TSRI_TRY(find_start(s));
    TSRI_TRY(check_inputs_fit(s));
    TSRI_TRY(tsri_search_descend_afresh(s, &quickest));
    if (quickest.totals.peak_bytes > s->limit && quickest.totals.seconds < INFINITY)
        TSRI_TRY(tsri_search_meet_limit(s, &quickest));
    bool is_exact = false;
    if (proves && is_small(s))
        TSRI_TRY(prove(s, &is_exact));
    if (s->best.totals.seconds == INFINITY)
        return refuse(s, is_exact);
    TSRI_TRY(tsri_solution_create(&s->model, s->best.decisions, &s->flow, out));
    (*out)->is_exact = is_exact;
    return TSR_OK;
}

tsr_status tsri_graph_search(const tsr_graph *graph, const tsr_einsum_opts *opts, bool proves,
                             tsr_solution **out)
{
    tsri_search s = {.least_bytes = INFINITY};
    tsr_status status = run(&s, graph, opts, proves, out);
    tsri_model_close(&s.model);
    return status;
}

tsr_status tsr_graph_search(const tsr_graph *graph, const tsr_einsum_opts *opts, tsr_solution **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(graph);
    return tsri_graph_search(graph, opts, true, out);
}
