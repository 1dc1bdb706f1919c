#include "graph/limit.h"

#include <math.h>

enum {
    MOST_RAISES = 5,   /* Of the rent, each steeper than the last. */
    MOST_RENTS = 10,   /* Tried between two states. */
    MOST_SPLICES = 256 /* Tried between two states. */
};

/* At one rent equal layers all choose alike, though only some may need to. This tries the first
 * operators of one state with the rest of another. An input goes with its first use. */
static tsr_status splice(tsri_search *s, const tsri_state *head, const tsri_state *tail)
{
    int count = s->model.graph->count;
    for (int end = 1; end < count; end += 1 + count / MOST_SPLICES) {
        for (int n = 0; n < count; n++) {
            const tsri_tensor *tensor = &s->model.tensors[n];
            bool follows = !s->model.graph->nodes[n]->input_count && tensor->use_count;
            s->trial.decisions[n] =
                ((follows ? tensor->uses[0].node : n) < end ? head : tail)->decisions[n];
        }
        TSRI_TRY(tsri_search_evaluate(s, s->trial.decisions, &s->trial.totals));
    }
    return TSR_OK;
}

/* Two states on either side of the limit, and the share of the rent that each kind of byte pays. */
typedef struct bracket {
    tsri_rent weights;
    tsri_state large;
    tsri_state small;
    tsri_state between;
} bracket;

static void set_rent(tsri_search *s, const bracket *b, double rent)
{
    s->rent = (tsri_rent){rent * b->weights.kept, rent * b->weights.transient};
}

static void narrow(tsri_search *s, const tsri_state *found, bracket *b)
{
    tsri_state_set(s, found->decisions, found->totals,
                   found->totals.peak_bytes <= s->limit ? &b->small : &b->large);
}

/* Raises the rent until a state fits. Starting low keeps it near the quickest, whose moves have
 * been priced. `small` is left as it is if none does. */
static tsr_status raise_rent(tsri_search *s, bracket *b)
{
    double rent = fmax(b->large.totals.seconds, 1e-6) / b->large.totals.peak_bytes / 16;
    for (int i = 0; i <= MOST_RAISES && b->small.totals.seconds == INFINITY; i++) {
        set_rent(s, b, ldexp(rent, i * (i + 3) / 2));
        tsri_state_set(s, b->large.decisions, b->large.totals, &b->between);
        TSRI_TRY(i < MOST_RAISES ? tsri_search_descend(s, 0, &b->between)
                                 : tsri_search_descend_afresh(s, &b->between));
        narrow(s, &b->between, b);
    }
    return TSR_OK;
}

/* The rent at which the two states cost the same either gives one between them, or is the lowest
 * that fits. */
static tsr_status close_in(tsri_search *s, bracket *b)
{
    bool has_restarted = s->axis_count < 2;
    for (int i = 0; i < MOST_RENTS && (i == 0 || !tsri_search_is_spent(s)); i++) {
        double saved = tsri_rent_of(b->weights, b->large.totals.footprint) -
                       tsri_rent_of(b->weights, b->small.totals.footprint);
        double rent = (b->small.totals.seconds - b->large.totals.seconds) / saved;
        if (!(saved > 0 && rent > 0 && rent < INFINITY))
            break;
        set_rent(s, b, rent);
        double tied = tsri_search_cost(s, &b->small.totals) * TSRI_IMPROVEMENT;
        tsri_state_set(s, b->small.decisions, b->small.totals, &b->between);
        TSRI_TRY(tsri_search_descend(s, 0, &b->between));
        if (tsri_search_cost(s, &b->between.totals) >= tied && !has_restarted &&
            !tsri_search_is_spent(s)) {
            has_restarted = true;
            TSRI_TRY(tsri_search_descend_afresh(s, &b->between));
        }
        if (tsri_search_cost(s, &b->between.totals) >= tied)
            break;
        narrow(s, &b->between, b);
    }
    TSRI_TRY(splice(s, &b->large, &b->small));
    return splice(s, &b->small, &b->large);
}

/* The peak is the kept bytes and some share of the transient ones, so several shares are tried. */
tsr_status tsri_search_meet_limit(tsri_search *s, const tsri_state *quickest)
{
    bracket b;
    TSRI_TRY(tsri_state_open(s, &b.large));
    TSRI_TRY(tsri_state_open(s, &b.small));
    TSRI_TRY(tsri_state_open(s, &b.between));
    const double shares[] = {0, 1 / (double)s->model.graph->count, 1};
    double kept_rent = 0;
    s->effort = 0;
    for (size_t i = 0; i < TSRI_COUNT(shares); i++) {
        if (tsri_search_is_spent(s) && s->best.totals.seconds < INFINITY)
            break;
        b.weights = (tsri_rent){1, shares[i]};
        b.small.totals.seconds = INFINITY;
        tsri_state_set(s, quickest->decisions, quickest->totals, &b.large);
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
