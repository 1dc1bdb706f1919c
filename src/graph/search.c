/* The search for a graph's layouts. It solves for one mesh axis at a time until none improves.
 * Under a memory limit it charges rent for bytes, and looks for the lowest rent at which the result
 * fits. If the graph is small, a branch and bound over all the axes at once then settles the
 * matter. */
#include "graph/search.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "graph/descent.h"
#include "graph/solution.h"

enum {
    MOST_RAISES = 5,         /* Of the rent, each steeper than the last. */
    MOST_RENTS = 10,         /* Tried between two states. */
    MOST_SPLICES = 256,      /* Tried between two states. */
    STEP_ENTRIES = 1 << 21,  /* In the tables of one step of a descent. */
    PROOF_ENTRIES = 1 << 23, /* In those of the branch and bound. */
    MOST_TRACES = 1 << 21,   /* Of flows, in the branch and bound. */
};

static const double most_effort = 3e9; /* For the quickest state, and again to meet a limit. */
static const double tolerance = 1e-10; /* A smaller gain may be rounding. */

typedef struct state {
    tsri_decision *decisions;
    tsri_totals totals;
} state;

typedef struct search {
    tsri_model model;
    tsri_flow flow;
    int axis_count;
    int axes[TSR_MAX_AXES]; /* Those of more than one rank, the longest first. */
    unsigned all_axes;      /* The same, as bits. */
    double limit;
    double effort;
    tsri_rent rent;
    state start;
    state trial;
    state *improving; /* The one that a descent is at. */
    bool has_improved;
    bool is_plain; /* As in a neighbourhood. */
    state best;    /* That fits. Its seconds are INFINITY if none does. */
    double least_bytes;
} search;

static tsr_status state_open(search *s, state *out)
{
    size_t count = (size_t)s->model.graph->count;
    out->decisions = tsri_arena_alloc(&s->model.pricer.arena, count * sizeof *out->decisions);
    out->totals = (tsri_totals){.seconds = INFINITY};
    return out->decisions ? TSR_OK : TSR_ERR_NOMEM;
}

static void state_set(const search *s, const tsri_decision *decisions, tsri_totals totals,
                      state *to)
{
    memmove(to->decisions, decisions, (size_t)s->model.graph->count * sizeof *decisions);
    to->totals = totals;
}

static double cost_of(const search *s, const tsri_totals *totals)
{
    return totals->seconds + tsri_rent_of(s->rent, totals->footprint);
}

/* Finds the totals of some decisions, and keeps them if they are the best that fit. */
static tsr_status evaluate(search *s, const tsri_decision *decisions, tsri_totals *totals)
{
    TSRI_TRY(tsri_flow_totals(&s->model, decisions, &s->flow, totals));
    if (totals->seconds < INFINITY)
        s->least_bytes = fmin(s->least_bytes, totals->peak_bytes);
    if (totals->peak_bytes <= s->limit &&
        totals->seconds < s->best.totals.seconds * (1 - tolerance))
        state_set(s, decisions, *totals, &s->best);
    return TSR_OK;
}

static tsr_status take_step(void *user, const tsri_decision *decisions, double *bound)
{
    search *s = user;
    tsri_totals totals;
    TSRI_TRY(evaluate(s, decisions, &totals));
    *bound = cost_of(s, &s->improving->totals) * (1 - tolerance);
    if (cost_of(s, &totals) < *bound) {
        state_set(s, decisions, totals, s->improving);
        s->has_improved = true;
    }
    return TSR_OK;
}

static tsr_status step(search *s, unsigned axes, bool together, state *at)
{
    tsri_exploration exploration = {.neighbourhood = {axes, together, s->is_plain},
                                    .around = at->decisions,
                                    .rent = s->rent,
                                    .bound = cost_of(s, &at->totals) * (1 - tolerance),
                                    .most_entries = STEP_ENTRIES,
                                    .most_visits = 1,
                                    .visit = take_step,
                                    .user = s};
    bool is_complete;
    s->improving = at;
    return tsri_explore(&s->model, &exploration, &s->flow, &is_complete, &s->effort);
}

/* Solves for each axis in turn, from the `first`. Where that gains nothing, it takes them in pairs:
 * a move may be worth its latency only if two axes share it. */
static tsr_status descend(search *s, int first, state *at)
{
    do {
        s->has_improved = false;
        for (int i = 0; i < s->axis_count; i++)
            TSRI_TRY(step(s, 1U << s->axes[(first + i) % s->axis_count], false, at));
        for (int i = 0; i < s->axis_count && !s->has_improved && s->effort < most_effort; i++)
            for (int j = 0; j < i; j++)
                TSRI_TRY(step(s, 1U << s->axes[i] | 1U << s->axes[j], true, at));
    } while (s->has_improved && s->axis_count > 1 && s->effort < most_effort);
    return TSR_OK;
}

/* The axis that goes first takes the best role, so each gets a turn. So does the mesh as one axis.
 * Only the best of these goes on to try a split_factor. */
static tsr_status descend_afresh(search *s, state *out)
{
    state_set(s, s->start.decisions, s->start.totals, out);
    int starts = s->axis_count + (s->axis_count > 1);
    s->is_plain = starts > 1;
    for (int start = 0; start < starts && (start < 2 || s->effort < most_effort); start++) {
        state_set(s, s->start.decisions, s->start.totals, &s->trial);
        if (start == 1)
            TSRI_TRY(step(s, s->all_axes, true, &s->trial));
        TSRI_TRY(descend(s, start - (start > 0), &s->trial));
        if (cost_of(s, &s->trial.totals) < cost_of(s, &out->totals) * (1 - tolerance))
            state_set(s, s->trial.decisions, s->trial.totals, out);
    }
    s->is_plain = false;
    return starts > 1 ? descend(s, 0, out) : TSR_OK;
}

/* At one rent equal layers all choose alike, though only some may need to. This tries the first
 * operators of one state with the rest of another. An input goes with its first use. */
static tsr_status splice(search *s, const state *head, const state *tail)
{
    int count = s->model.graph->count;
    for (int end = 1; end < count; end += 1 + count / MOST_SPLICES) {
        for (int n = 0; n < count; n++) {
            const tsri_tensor *tensor = &s->model.tensors[n];
            bool follows = !s->model.graph->nodes[n]->input_count && tensor->use_count;
            s->trial.decisions[n] =
                ((follows ? tensor->uses[0].node : n) < end ? head : tail)->decisions[n];
        }
        TSRI_TRY(evaluate(s, s->trial.decisions, &s->trial.totals));
    }
    return TSR_OK;
}

/* Two states on either side of the limit, and the share of the rent that each kind of byte pays. */
typedef struct bracket {
    tsri_rent weights;
    state large;
    state small;
    state between;
} bracket;

static void set_rent(search *s, const bracket *b, double rent)
{
    s->rent = (tsri_rent){rent * b->weights.kept, rent * b->weights.transient};
}

static void narrow(search *s, const state *found, bracket *b)
{
    state_set(s, found->decisions, found->totals,
              found->totals.peak_bytes <= s->limit ? &b->small : &b->large);
}

/* Raises the rent until a state fits. Starting low keeps it near the quickest, whose moves have
 * been priced. `small` is left as it is if none does. */
static tsr_status raise_rent(search *s, bracket *b)
{
    double rent = fmax(b->large.totals.seconds, 1e-6) / b->large.totals.peak_bytes / 16;
    for (int i = 0; i <= MOST_RAISES && b->small.totals.seconds == INFINITY; i++) {
        set_rent(s, b, ldexp(rent, i * (i + 3) / 2));
        state_set(s, b->large.decisions, b->large.totals, &b->between);
        TSRI_TRY(i < MOST_RAISES ? descend(s, 0, &b->between) : descend_afresh(s, &b->between));
        narrow(s, &b->between, b);
    }
    return TSR_OK;
}

/* The rent at which the two states cost the same either gives one between them, or is the lowest
 * that fits. */
static tsr_status close_in(search *s, bracket *b)
{
    bool has_restarted = s->axis_count < 2;
    for (int i = 0; i < MOST_RENTS && (i == 0 || s->effort < most_effort); i++) {
        double saved = tsri_rent_of(b->weights, b->large.totals.footprint) -
                       tsri_rent_of(b->weights, b->small.totals.footprint);
        double rent = (b->small.totals.seconds - b->large.totals.seconds) / saved;
        if (!(saved > 0 && rent > 0 && rent < INFINITY))
            break;
        set_rent(s, b, rent);
        double tied = cost_of(s, &b->small.totals) * (1 - tolerance);
        state_set(s, b->small.decisions, b->small.totals, &b->between);
        TSRI_TRY(descend(s, 0, &b->between));
        if (cost_of(s, &b->between.totals) >= tied && !has_restarted && s->effort < most_effort) {
            has_restarted = true;
            TSRI_TRY(descend_afresh(s, &b->between));
        }
        if (cost_of(s, &b->between.totals) >= tied)
            break;
        narrow(s, &b->between, b);
    }
    TSRI_TRY(splice(s, &b->large, &b->small));
    return splice(s, &b->small, &b->large);
}

/* The peak is the kept bytes and some share of the transient ones, so several shares are tried.
 * The rent that is left for the branch and bound is on kept bytes alone, which bound the peak. */
static tsr_status meet_limit(search *s, const state *quickest)
{
    bracket b;
    TSRI_TRY(state_open(s, &b.large));
    TSRI_TRY(state_open(s, &b.small));
    TSRI_TRY(state_open(s, &b.between));
    const double shares[] = {0, 1 / (double)s->model.graph->count, 1};
    double kept_rent = 0;
    s->effort = 0;
    for (size_t i = 0; i < TSRI_COUNT(shares); i++) {
        if (s->effort >= most_effort && s->best.totals.seconds < INFINITY)
            break;
        b.weights = (tsri_rent){1, shares[i]};
        b.small.totals.seconds = INFINITY;
        state_set(s, quickest->decisions, quickest->totals, &b.large);
        TSRI_TRY(raise_rent(s, &b));
        if (b.small.totals.seconds == INFINITY)
            continue;
        TSRI_TRY(close_in(s, &b));
        if (i == 0 && b.large.totals.footprint.kept > s->limit)
            kept_rent = s->rent.kept;
    }
    s->rent = (tsri_rent){kept_rent, 0};
    return TSR_OK;
}

/* What fits keeps no more than the limit, so its cost is at most its seconds and the limit's rent.
 */
static double bound_of(const search *s)
{
    return s->best.totals.seconds * (1 - tolerance) + (s->rent.kept ? s->rent.kept * s->limit : 0);
}

static tsr_status try_candidate(void *user, const tsri_decision *decisions, double *bound)
{
    search *s = user;
    tsri_totals totals;
    TSRI_TRY(evaluate(s, decisions, &totals));
    *bound = bound_of(s);
    return TSR_OK;
}

/* Whether the tables and the plans for all the axes at once take about a second. */
static bool is_small(const search *s)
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

static tsr_status prove(search *s, bool *is_exact)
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
static tsr_status find_start(search *s)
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
    return evaluate(s, s->start.decisions, &s->start.totals);
}

static void list_axes(const tsr_mesh *mesh, search *s)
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
static tsr_status check_inputs_fit(const search *s)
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

static tsr_status refuse(search *s, bool is_exact)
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

static tsr_status run(search *s, const tsr_graph *graph, const tsr_einsum_opts *opts, bool proves,
                      tsr_solution **out)
{
    TSRI_TRY(tsri_model_open(graph, opts, &s->model));
    uint64_t limit = s->model.pricer.opts.memory_limit;
    s->limit = limit < UINT64_MAX ? (double)limit : INFINITY;
    list_axes(graph->mesh, s);
    state quickest;
    TSRI_TRY(tsri_flow_open(&s->model, &s->flow));
    TSRI_TRY(state_open(s, &s->start));
    TSRI_TRY(state_open(s, &s->trial));
    TSRI_TRY(state_open(s, &s->best));
    TSRI_TRY(state_open(s, &quickest));
    TSRI_TRY(find_start(s));
    TSRI_TRY(check_inputs_fit(s));
    TSRI_TRY(descend_afresh(s, &quickest));
    if (quickest.totals.peak_bytes > s->limit && quickest.totals.seconds < INFINITY)
        TSRI_TRY(meet_limit(s, &quickest));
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
    search s = {.least_bytes = INFINITY};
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
