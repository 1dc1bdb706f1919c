/* The ranks that hold terms or replicas of a source cell reduce one part of it each, into
 * scratch, and then send the values where they are wanted. */
#include "plan/search.h"

void tsri_offer_reduce_at_source(tsri_search *search, const tsri_hop *goal)
{
    tsri_strides axes = {0};
    tsri_search_free_replicas(search, &goal->from, &axes);
    tsri_axes_on(&goal->from, tsri_term_dim(&goal->from), &axes);

    tsri_tiling owners = goal->from;
    tsri_refine_towards(&owners, axes, &goal->to, 0);
    tsri_search_offer_owners(search, goal, &owners, TSRI_REDUCED);

    /* Which cut leaves the most where it is wanted depends on the shapes, so try each. */
    for (int dim = 0; dim < owners.ndim && search->trial.whole.kind == TSR_STEP_EXCHANGE; dim++) {
        owners = goal->from;
        for (int i = 0; i < axes.count; i++)
            tsri_tiling_assign(&owners, axes.stride[i], dim);
        tsri_search_offer_owners(search, goal, &owners, TSRI_REDUCED);
    }
}
