#include "plan/pair_tally.h"

#include <string.h>

static bool open_group(tsri_dim_group *group, const tsri_tiling *tiling, tsri_arena *arena)
{
    size_t most = (size_t)tiling->mesh->size;
    group->offsets = tsri_arena_alloc(arena, 2 * most * sizeof *group->offsets);
    if (!group->offsets)
        return false;
    group->met_offsets = group->offsets + most;
    group->offsets[group->count++] = 0;
    for (const tsri_axis *a = tiling->axes; a < tiling->axes + tiling->axis_count; a++) {
        if (a->dim < group->first_dim || a->dim >= group->first_dim + group->dim_count)
            continue;
        for (int i = 0, before = group->count; i < before * (a->cut.parts - 1); i++)
            group->offsets[group->count++] = group->offsets[i] + a->stride;
    }
    size_t way_bytes = (size_t)group->dim_count * sizeof *group->spans;
    group->spans = tsri_arena_alloc(arena, (size_t)group->count * way_bytes);
    group->met_volumes = tsri_arena_alloc(arena, (size_t)group->count * sizeof(uint64_t));
    for (int way = 0; group->spans && way < group->count; way++) {
        tsri_region cell;
        tsri_tiling_cell(tiling, group->offsets[way], arena, &cell);
        memcpy((char *)group->spans + (size_t)way * way_bytes, &cell.dim[group->first_dim],
               way_bytes);
    }
    return !arena->failed;
}

bool tsri_pair_tally_open(tsri_pair_tally *tally, const tsri_tiling *tiling, tsri_arena *arena)
{
    size_t bytes = (size_t)tiling->mesh->size * sizeof *tally->counters;
    *tally = (tsri_pair_tally){.counters = tsri_arena_alloc(arena, bytes)};
    if (!tally->counters)
        return false;
    memset(tally->counters, 0, bytes);
    for (int dim = 0; dim <= tsri_term_dim(tiling);) {
        tsri_dim_group *group = &tally->groups[tally->group_count++];
        group->first_dim = dim;
        group->dim_count = tiling->ranges && dim == 0 ? tiling->ndim : 1;
        if (!open_group(group, tiling, arena))
            return false;
        dim += group->dim_count;
    }
    return true;
}

static void meet_group(tsri_dim_group *group, const tsri_region *region)
{
    const tsri_spans *spans = group->spans;
    group->met_count = 0;
    for (int way = 0; way < group->count; way++, spans += group->dim_count) {
        uint64_t volume = 1;
        for (int d = 0; d < group->dim_count && volume; d++)
            volume *= (uint64_t)tsri_spans_overlap(&spans[d], &region->dim[group->first_dim + d]);
        group->met_offsets[group->met_count] = group->offsets[way];
        group->met_volumes[group->met_count] = volume;
        group->met_count += volume > 0;
    }
}

static void add_products(tsri_pair_tally *tally, const tsri_dim_group *group, int position,
                         uint64_t volume)
{
    for (int i = 0; i < group->met_count; i++) {
        int at = position + group->met_offsets[i];
        uint64_t product = tsri_saturating_mul(volume, group->met_volumes[i]);
        if (group == tally->groups)
            tally->counters[at] = tsri_saturating_add(tally->counters[at], product);
        else
            add_products(tally, group - 1, at, product);
    }
}

void tsri_pair_tally_add(tsri_pair_tally *tally, int offset, const tsri_region *region)
{
    for (int i = 0; i < tally->group_count; i++)
        meet_group(&tally->groups[i], region);
    add_products(tally, &tally->groups[tally->group_count - 1], offset, 1);
}
