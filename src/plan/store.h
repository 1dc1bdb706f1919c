/* Where a rank keeps the values of a route. */
#ifndef TSRI_PLAN_STORE_H
#define TSRI_PLAN_STORE_H

#include "plan/route.h"

/* How a route's store is divided; NULL if it has no such store. */
const tsri_tiling *tsri_store_tiling(const tsri_route *route, tsri_store store);

static inline bool tsri_store_has_windows(const tsri_route *route, tsri_store store)
{
    return route->windows.count > 1 && store == route->hops[0].to_store;
}

/* The indices that a rank holds in one store during one window; a store without windows holds the
 * same in each. Returns false if the rank has no such store. */
bool tsri_store_window(const tsri_route *route, tsri_store store, int rank, int window,
                       tsri_arena *arena, tsri_region *cell);

/* The same for window 0, which is the longest in every dimension and so gives the store's shape. */
static inline bool tsri_store_cell(const tsri_route *route, tsri_store store, int rank,
                                   tsri_arena *arena, tsri_region *cell)
{
    return tsri_store_window(route, store, rank, 0, arena, cell);
}

#endif
