/* How much scratch a chain needs, and the windows in which it fits a smaller budget. */
#include <string.h>

#include "plan/search.h"

enum {
    /* Windows times ranks. A schedule lists its transfers again for every window. */
    MOST_WINDOW_PEERS = 1 << 16
};

/* Bounds on the cells of a tiling, in the tensor's own dimensions. */
typedef struct cell_bounds {
    uint64_t volume;
    int64_t shape[TSR_MAX_DIMS];
} cell_bounds;

static cell_bounds measure(const tsri_tiling *tiling, tsri_arena *arena)
{
    bool fused = false; /* Otherwise the first cell is the largest. */
    for (int i = 0; i < tiling->axis_count; i++)
        fused |= tiling->axes[i].cut.fused != NULL;
    cell_bounds most = {0};
    for (int position = 0; position < (fused ? tiling->mesh->size : 1); position++) {
        tsri_arena_mark mark = arena->top;
        tsri_region cell;
        tsri_tiling_cell(tiling, position, arena, &cell);
        cell.ndim = tiling->ndim;
        most.volume = TSRI_MAX(most.volume, tsri_region_volume(&cell));
        for (int d = 0; d < tiling->ndim; d++)
            most.shape[d] = TSRI_MAX(most.shape[d], cell.dim[d].length);
        tsri_arena_rewind(arena, mark);
    }
    return most;
}

uint64_t tsri_largest_cell(const tsri_tiling *tiling, tsri_arena *arena)
{
    return measure(tiling, arena).volume;
}

static uint64_t store_bytes(uint64_t elements, tsr_dtype dtype)
{
    uint64_t bytes = tsri_saturating_mul(elements, tsr_dtype_size(dtype));
    return bytes > INT64_MAX ? UINT64_MAX : tsri_round_up(bytes, TSRI_STORE_ALIGNMENT);
}

/* Cuts the outermost dimensions, so that rows stay long, until a window has at most `room`
 * elements. Returns that number, or 0 if the shape is empty or takes more than `most` windows. */
static int64_t cut_windows(int ndim, const int64_t *shape, int64_t room, int64_t most,
                           tsri_windows *windows)
{
    int64_t volume = 1;
    for (int d = ndim - 1; d >= 0; d--) {
        int64_t parts = tsri_ceil_div(shape[d], room / volume);
        if (parts == 0 || parts > most / windows->count)
            return 0;
        windows->parts[d] = (int)parts;
        windows->count *= (int)parts;
        volume *= tsri_ceil_div(shape[d], parts);
    }
    return volume;
}

/* Splits the store that the first hop fills, so that it takes at most `budget` bytes. */
static bool split_first_store(tsri_search *search, tsri_chain *chain, uint64_t budget)
{
    const tsri_hop *first = chain->hops;
    budget -= budget % TSRI_STORE_ALIGNMENT;
    if (!budget || first->to_store == TSRI_TARGET)
        return false;
    int ranks = TSRI_MAX(search->move->from->mesh->size, search->move->to->mesh->size);
    cell_bounds cells = measure(&first->to, &search->arena);
    int64_t volume = cut_windows(first->to.ndim, cells.shape,
                                 (int64_t)(budget / tsr_dtype_size(first->to_dtype)),
                                 MOST_WINDOW_PEERS / ranks, &chain->windows);
    chain->scratch_bytes[first->to_store] = store_bytes((uint64_t)volume, first->to_dtype);
    return volume > 0;
}

bool tsri_chain_fit_scratch(tsri_search *search, tsri_chain *chain)
{
    uint64_t first = 0;
    uint64_t later = 0;
    memset(chain->scratch_bytes, 0, sizeof chain->scratch_bytes);
    chain->windows.count = 1;
    for (const tsri_hop *hop = chain->hops; hop < chain->hops + chain->hop_count; hop++) {
        if (hop->to_store == TSRI_TARGET)
            continue;
        uint64_t bytes = store_bytes(tsri_largest_cell(&hop->to, &search->arena), hop->to_dtype);
        chain->scratch_bytes[hop->to_store] = bytes;
        *(hop == chain->hops ? &first : &later) = bytes;
    }
    uint64_t budget = TSRI_MIN(search->opts.scratch_budget, INT64_MAX);
    return later <= budget &&
           (first <= budget - later || split_first_store(search, chain, budget - later));
}
