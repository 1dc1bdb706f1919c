/* The search for a move's cheapest chain of hops.
 *
 * A *goal* is a hop that would finish the move by itself. Each strategy, in a file of its own,
 * offers chains that do what a goal does; the search keeps the cheapest. */
#ifndef TSRI_PLAN_SEARCH_H
#define TSRI_PLAN_SEARCH_H

#include "plan/refine.h"
#include "plan/route.h"

typedef struct tsri_chain {
    unsigned partial_mode; /* How a Partial target holds its values: see goals.c. */
    tsri_fills fills;
    tsri_windows windows;
    tsri_pattern whole; /* The one collective that all the hops make up, or TSR_STEP_EXCHANGE. */
    uint64_t scratch_bytes[TSRI_STORE_COUNT];
    int hop_count;
    tsri_hop hops[TSRI_MAX_HOPS];
} tsri_chain;

typedef struct tsri_search {
    const tsr_move *move;
    tsri_route_opts opts;
    tsri_arena arena;
    tsri_chain trial; /* Strategies push hops here, offer it and pop them. */
    tsri_chain best;
    bool best_is_scored; /* A lone offer is never scored. */
    double best_score;
    int worst_rank; /* Tried first, so that most chains are dismissed at once. */
} tsri_search;

/* Appends a copy of `hop` to the trial chain, and returns the copy. */
tsri_hop *tsri_search_push(tsri_search *search, const tsri_hop *hop);

/* Considers the trial chain, then removes its last `hop_count` hops. */
void tsri_search_offer(tsri_search *search, int hop_count);

/* Sets the chain's scratch and windows. Returns false if it cannot fit the budget. */
bool tsri_chain_fit_scratch(tsri_search *search, tsri_chain *chain);

/* The number of the tensor's elements in the largest cell. */
uint64_t tsri_largest_cell(const tsri_tiling *tiling, tsri_arena *arena);

/* Lower is better. It may stop early and return any value of at least `bound`. */
double tsri_chain_score(tsri_search *search, const tsri_chain *chain, double bound);

/* Whether terms may combine in another order than the source's. */
bool tsri_search_may_regroup(const tsri_search *search);

/* Offers every strategy's chains for a goal. */
void tsri_search_goal(tsri_search *search, const tsri_hop *goal);

/* The replica axes of `tiling` that a strategy may cut: a collective keeps to its own group. */
void tsri_search_free_replicas(const tsri_search *search, const tsri_tiling *tiling,
                               tsri_strides *list);

/* Offers two hops: reduce into `owners`, whose cells are kept in `store`, then copy from there. */
void tsri_search_offer_owners(tsri_search *search, const tsri_hop *goal, const tsri_tiling *owners,
                              tsri_store store);

/* The strategies. */
void tsri_offer_reduce_at_target(tsri_search *search, const tsri_hop *goal);
void tsri_offer_reduce_at_source(tsri_search *search, const tsri_hop *goal);
void tsri_offer_reduce_in_nodes(tsri_search *search, const tsri_hop *goal);

/* `plain` is the move as one hop, before anything is decided about its Partial axes. */
void tsri_offer_terms_in_place(tsri_search *search, const tsri_hop *plain);

/* Turns the move into goals, settling which Partial axes move unreduced and where a Partial
 * target carries its values, and searches each. */
void tsri_search_move(tsri_search *search);

#endif
