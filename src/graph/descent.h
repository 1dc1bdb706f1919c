/* The state of a search, and its descent: it solves for one mesh axis at a time until none gains.
 */
#ifndef TSRI_GRAPH_DESCENT_H
#define TSRI_GRAPH_DESCENT_H

#include "graph/explore.h"

/* A cost must fall below this share of another to count as lower. Less may be rounding. */
#define TSRI_IMPROVEMENT (1 - 1e-10)

/* Decisions for all the nodes, and what they come to. */
typedef struct tsri_state {
    tsri_decision *decisions;
    tsri_totals totals;
} tsri_state;

typedef struct tsri_search {
    tsri_model model;
    tsri_flow flow;
    int axis_count;
    int axes[TSR_MAX_AXES]; /* Those of more than one rank, the longest first. */
    unsigned all_axes;      /* The same, as bits. */
    double limit;
    double effort;
    tsri_rent rent;
    tsri_state start;
    tsri_state trial;
    tsri_state *improving; /* The one that a descent is at. */
    bool has_improved;
    bool is_plain;   /* As in a neighbourhood. */
    tsri_state best; /* That fits. Its seconds are INFINITY if none does. */
    double least_bytes;
} tsri_search;

/* The state lives in the model's arena. Its seconds start as INFINITY. */
tsr_status tsri_state_open(tsri_search *s, tsri_state *out);

void tsri_state_set(const tsri_search *s, const tsri_decision *decisions, tsri_totals totals,
                    tsri_state *to);

/* Seconds and rent together. */
static inline double tsri_search_cost(const tsri_search *s, const tsri_totals *totals)
{
    return totals->seconds + tsri_rent_of(s->rent, totals->footprint);
}

/* After about three seconds' effort, only what must be done is. */
static inline bool tsri_search_is_spent(const tsri_search *s)
{
    return s->effort >= 3e9;
}

/* Finds the totals of some decisions, and keeps them if they are the best that fit. */
tsr_status tsri_search_evaluate(tsri_search *s, const tsri_decision *decisions,
                                tsri_totals *totals);

/* Lowers the cost of a state, taking the axes from the `first` of `axes`. */
tsr_status tsri_search_descend(tsri_search *s, int first, tsri_state *at);

/* The best of several descents from the start. It overwrites `trial`. */
tsr_status tsri_search_descend_afresh(tsri_search *s, tsri_state *out);

#endif
