#include "graph/descent.h"

#include <math.h>
#include <string.h>

enum {
    STEP_ENTRIES = 1 << 21 /* In the tables of one step. */
};

tsr_status tsri_state_open(tsri_search *s, tsri_state *out)
{
    size_t count = (size_t)s->model.graph->count;
    out->decisions = tsri_arena_alloc(&s->model.pricer.arena, count * sizeof *out->decisions);
    out->totals = (tsri_totals){.seconds = INFINITY};
    return out->decisions ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_state_set(const tsri_search *s, const tsri_decision *decisions, tsri_totals totals,
                    tsri_state *to)
{
    memmove(to->decisions, decisions, (size_t)s->model.graph->count * sizeof *decisions);
    to->totals = totals;
}

tsr_status tsri_search_evaluate(tsri_search *s, const tsri_decision *decisions, tsri_totals *totals)
{
    TSRI_TRY(tsri_flow_totals(&s->model, decisions, &s->flow, totals));
    if (totals->seconds < INFINITY)
        s->least_bytes = fmin(s->least_bytes, totals->peak_bytes);
    if (totals->peak_bytes <= s->limit &&
        totals->seconds < s->best.totals.seconds * TSRI_IMPROVEMENT)
        tsri_state_set(s, decisions, *totals, &s->best);
    return TSR_OK;
}

static tsr_status take_step(void *user, const tsri_decision *decisions, double *bound)
{
    tsri_search *s = user;
    tsri_totals totals;
    TSRI_TRY(tsri_search_evaluate(s, decisions, &totals));
    *bound = tsri_search_cost(s, &s->improving->totals) * TSRI_IMPROVEMENT;
    if (tsri_search_cost(s, &totals) < *bound) {
        tsri_state_set(s, decisions, totals, s->improving);
        s->has_improved = true;
    }
    return TSR_OK;
}

static tsr_status step(tsri_search *s, unsigned axes, bool together, tsri_state *at)
{
    tsri_exploration exploration = {.neighbourhood = {axes, together, s->is_plain},
                                    .around = at->decisions,
                                    .rent = s->rent,
                                    .bound = tsri_search_cost(s, &at->totals) * TSRI_IMPROVEMENT,
                                    .most_entries = STEP_ENTRIES,
                                    .most_visits = 1,
                                    .visit = take_step,
                                    .user = s};
    bool is_complete;
    s->improving = at;
    return tsri_explore(&s->model, &exploration, &s->flow, &is_complete, &s->effort);
}

/* Where single axes gain nothing, it takes them in pairs: a move may be worth its latency only if
 * two axes share it. */
tsr_status tsri_search_descend(tsri_search *s, int first, tsri_state *at)
{
    do {
        s->has_improved = false;
        for (int i = 0; i < s->axis_count; i++)
            TSRI_TRY(step(s, 1U << s->axes[(first + i) % s->axis_count], false, at));
        for (int i = 0; i < s->axis_count && !s->has_improved && !tsri_search_is_spent(s); i++)
            for (int j = 0; j < i; j++)
                TSRI_TRY(step(s, 1U << s->axes[i] | 1U << s->axes[j], true, at));
    } while (s->has_improved && s->axis_count > 1 && !tsri_search_is_spent(s));
    return TSR_OK;
}

/* The axis that goes first takes the best role, so each gets a turn. So does the mesh as one axis.
 * Only the best of these goes on to try a split_factor. */
tsr_status tsri_search_descend_afresh(tsri_search *s, tsri_state *out)
{
    tsri_state_set(s, s->start.decisions, s->start.totals, out);
    int starts = s->axis_count + (s->axis_count > 1);
    s->is_plain = starts > 1;
    for (int start = 0; start < starts && (start < 2 || !tsri_search_is_spent(s)); start++) {
        tsri_state_set(s, s->start.decisions, s->start.totals, &s->trial);
        if (start == 1)
            TSRI_TRY(step(s, s->all_axes, true, &s->trial));
        TSRI_TRY(tsri_search_descend(s, start - (start > 0), &s->trial));
        if (tsri_search_cost(s, &s->trial.totals) <
            tsri_search_cost(s, &out->totals) * TSRI_IMPROVEMENT)
            tsri_state_set(s, s->trial.decisions, s->trial.totals, out);
    }
    s->is_plain = false;
    return starts > 1 ? tsri_search_descend(s, 0, out) : TSR_OK;
}
