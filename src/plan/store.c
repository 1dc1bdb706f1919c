#include "plan/store.h"

const tsri_tiling *tsri_store_tiling(const tsri_route *route, tsri_store store)
{
    if (store == TSRI_SOURCE || store == TSRI_TARGET)
        return store == TSRI_SOURCE ? &route->source : &route->target;
    for (int h = 0; h < route->hop_count; h++)
        if (route->hops[h].to_store == store)
            return &route->hops[h].to;
    return NULL;
}

bool tsri_store_window(const tsri_route *route, tsri_store store, int rank, int window,
                       tsri_arena *arena, tsri_region *cell)
{
    const tsri_tiling *tiling = tsri_store_tiling(route, store);
    int position = tiling ? tsr_mesh_position(tiling->mesh, rank) : -1;
    if (position < 0)
        return false;
    tsri_tiling_cell(tiling, position, arena, cell);
    if (!tsri_store_has_windows(route, store))
        return true;
    for (int d = 0; d < tiling->ndim; d++) {
        tsri_cut cut = {.parts = route->windows.parts[d], .split = TSR_SPLIT_BALANCED};
        tsri_cut_apply(&cut, window % cut.parts, arena, &cell->dim[d]);
        window /= cut.parts;
    }
    return true;
}
