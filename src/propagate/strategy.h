/* What a sharding costs, and the lists that callers get. */
#ifndef TSRI_PROPAGATE_STRATEGY_H
#define TSRI_PROPAGATE_STRATEGY_H

#include "propagate/pricer.h"
#include "propagate/space.h"

enum {
    TSRI_MOST_SHARDINGS = 1 << 20 /* The most that a search tries for one operator. */
};

typedef struct tsri_candidate {
    tsr_strategy strategy;      /* Its layouts are the pricer's. */
    const tsri_interned *final; /* Where the result ends up. */
    unsigned moved;             /* One bit for each term that is not used in place. */
    bool refused; /* The planner cannot make one of its moves; the rest is then unset. */
} tsri_candidate;

/* `max_recv_bytes` is right only if the pricer keeps what ranks receive. */
tsr_status tsri_candidate_make(tsri_pricer *pricer, const tsri_operator *op,
                               tsr_layout *const *layouts, tsri_candidate *out);

static inline double tsri_strategy_seconds(const tsr_strategy *strategy)
{
    return strategy->compute_seconds + strategy->move_seconds;
}

/* Refuses more than TSRI_MOST_SHARDINGS. */
tsr_status tsri_search_check_size(double shardings);

/* Sets the message of a search that found nothing. `least_memory` is what the smallest of the
 * candidates over the limit needs, or 0 if there were none. */
void tsri_search_set_error(const tsri_pricer *pricer, uint64_t least_memory);

/* Room for `count` strategies, each to be set once. */
tsr_status tsri_strategies_create(size_t count, tsr_strategies **out);

void tsri_strategies_set(tsr_strategies *list, size_t index, const tsr_strategy *strategy);

#endif
