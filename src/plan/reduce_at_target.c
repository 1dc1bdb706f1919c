/* The replicas of a target cell reduce one part of it each, in place, and then gather. */
#include "plan/search.h"

void tsri_offer_reduce_at_target(tsri_search *search, const tsri_hop *goal)
{
    tsri_strides replicas = {0};
    tsri_search_free_replicas(search, &goal->to, &replicas);
    if (!replicas.count)
        return;
    tsri_tiling owners = goal->to;
    tsri_refine_towards(&owners, replicas, &goal->from, 0);
    tsri_search_offer_owners(search, goal, &owners, TSRI_TARGET);
}
