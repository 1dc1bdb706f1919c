#include "reshard/plan/routing.h"

const int *tsri_node_ranks(const tsri_topology *topology, const int *rank, int *count)
{
    if (!topology) {
        *count = 1;
        return rank;
    }
    const int *first = &topology->first[topology->node_of[*rank]];
    *count = first[1] - first[0];
    return &topology->ranks[first[0]];
}

tsri_regions *tsri_regions_within(const tsri_regions *regions, const tsri_region *within,
                                  tsri_arena *arena)
{
    tsri_regions *list = NULL;
    for (tsri_regions **tail = &list; regions; regions = regions->next) {
        tsri_arena_mark mark = arena->top;
        tsri_regions *part = tsri_arena_alloc(arena, sizeof *part);
        if (part && tsri_region_intersect(&regions->region, within, arena, &part->region)) {
            part->next = NULL;
            *tail = part;
            tail = &part->next;
        } else {
            tsri_arena_rewind(arena, mark);
        }
    }
    return list;
}

uint64_t tsri_regions_volume(const tsri_regions *regions)
{
    uint64_t volume = 0;
    for (; regions; regions = regions->next)
        volume = tsri_saturating_add(volume, tsri_region_volume(&regions->region));
    return volume;
}

typedef struct receiver {
    const tsri_hop *hop;
    tsri_arena *arena;
    int rank;
    const int *node_ranks;
    int node_size;
    tsri_regions *missing;
    tsri_nearby *nearby;
} receiver;

/* Takes from the missing regions all that lies in `offer`. */
static tsri_regions *take(receiver *r, const tsri_region *offer)
{
    tsri_regions *taken = tsri_regions_within(r->missing, offer, r->arena);
    if (taken)
        r->missing = tsri_regions_subtract(r->missing, offer, r->arena);
    return taken;
}

static void add_nearby(receiver *r, tsri_regions *regions, int rank, bool relayed)
{
    tsri_nearby *entry = regions ? tsri_arena_alloc(r->arena, sizeof *entry) : NULL;
    if (entry) {
        *entry = (tsri_nearby){r->nearby, regions, rank, relayed};
        r->nearby = entry;
    }
}

/* Starts with the receiver and goes round the node, so that its replicas share the sending. */
static void take_from_holders(receiver *r)
{
    const tsri_tiling *from = &r->hop->from;
    int self = 0;
    while (r->node_ranks[self] != r->rank)
        self++;
    for (int i = 0; i < r->node_size && r->missing; i++) {
        int rank = r->node_ranks[(self + i) % r->node_size];
        int position = tsr_mesh_position(from->mesh, rank);
        if (position < 0)
            continue;
        tsri_region cell;
        tsri_tiling_cell(from, position, r->arena, &cell);
        add_nearby(r, take(r, &cell), rank, false);
    }
}

/* Narrows a cell to one of `parts` slices, across the outermost dimension that is long enough. */
static void slice(tsri_region *cell, int ndim, int parts, int part, tsri_arena *arena)
{
    int best = 0;
    for (int d = 1; d < ndim && cell->dim[best].length < parts; d++)
        if (cell->dim[d].length > cell->dim[best].length)
            best = d;
    tsri_cut cut = {.parts = parts, .split = TSR_SPLIT_BALANCED};
    tsri_cut_apply(&cut, part, arena, &cell->dim[best]);
}

/* The ranks of a node that want a cell import one slice of it each. Where cells overlap, the
 * lowest rank whose slice has an element imports it. Returns the receiver's own imports. */
static tsri_regions *take_from_importers(receiver *r, int own_cell)
{
    const tsri_tiling *to = &r->hop->to;
    bool overlapping = tsri_tiling_repeats(to);
    int *cells = tsri_arena_alloc(r->arena, (size_t)r->node_size * sizeof *cells);
    if (!cells)
        return NULL;
    for (int i = 0; i < r->node_size; i++) {
        int position = tsr_mesh_position(to->mesh, r->node_ranks[i]);
        cells[i] = position < 0 ? -1 : tsri_tiling_cell_id(to, position);
    }
    tsri_regions *imports = NULL;
    for (int i = 0; i < r->node_size && r->missing; i++) {
        if (cells[i] < 0 || (cells[i] != own_cell && !overlapping))
            continue;
        int parts = 0;
        int part = 0;
        for (int j = 0; j < r->node_size; j++) {
            parts += cells[j] == cells[i];
            part += cells[j] == cells[i] && j < i;
        }
        tsri_region share;
        tsri_tiling_cell(to, cells[i], r->arena, &share);
        slice(&share, to->ndim, parts, part, r->arena);
        if (r->node_ranks[i] == r->rank)
            imports = take(r, &share);
        else
            add_nearby(r, take(r, &share), r->node_ranks[i], true);
    }
    return imports;
}

tsri_sources tsri_sources_of(const tsri_hop *hop, int position, tsri_arena *arena)
{
    receiver r = {.hop = hop, .arena = arena, .rank = tsri_mesh_rank(hop->to.mesh, position)};
    r.node_ranks = tsri_node_ranks(hop->topology, &r.rank, &r.node_size);
    tsri_region need;
    tsri_tiling_cell(&hop->to, position, arena, &need);
    r.missing = tsri_regions_of(&need, arena);
    take_from_holders(&r);
    tsri_regions *imports = r.missing;
    if (hop->relays && r.missing)
        imports = take_from_importers(&r, tsri_tiling_cell_id(&hop->to, position));
    return (tsri_sources){r.nearby, imports};
}

tsri_regions *tsri_imports_from(const tsri_hop *hop, int position, int sender,
                                const tsri_region *offer, tsri_arena *arena)
{
    if (tsri_tiling_repeats(&hop->from) || (hop->relays && tsri_tiling_repeats(&hop->to)))
        return tsri_regions_within(tsri_sources_of(hop, position, arena).imports, offer, arena);

    /* Cells are equal or disjoint, so the node has all of the offer or none of it. */
    int rank = tsri_mesh_rank(hop->to.mesh, position);
    int node_size;
    const int *node_ranks = tsri_node_ranks(hop->topology, &rank, &node_size);
    int offered = tsri_tiling_cell_id(&hop->from, sender);
    int wanted = hop->relays ? tsri_tiling_cell_id(&hop->to, position) : 0;
    int parts = 0;
    int part = 0;
    for (int i = 0; i < node_size; i++) {
        int holder = tsr_mesh_position(hop->from.mesh, node_ranks[i]);
        if (holder >= 0 && tsri_tiling_cell_id(&hop->from, holder) == offered)
            return NULL;
        int wanter = hop->relays ? tsr_mesh_position(hop->to.mesh, node_ranks[i]) : -1;
        bool shares = wanter >= 0 && tsri_tiling_cell_id(&hop->to, wanter) == wanted;
        parts += shares;
        part += shares && node_ranks[i] < rank;
    }
    tsri_regions *imports = tsri_arena_alloc(arena, sizeof *imports);
    if (!imports)
        return NULL;
    imports->next = NULL;
    tsri_tiling_cell(&hop->to, position, arena, &imports->region);
    if (parts > 1)
        slice(&imports->region, hop->to.ndim, parts, part, arena);
    return tsri_region_intersect(&imports->region, offer, arena, &imports->region) ? imports : NULL;
}

/* Numbers the receivers that want one element, so that they can be dealt out among its replicas. */
static int turn_of(const tsri_hop *hop, int position)
{
    if (tsri_hop_reduces(hop))
        return position;
    int turn = 0;
    for (int i = 0; i < hop->to.axis_count; i++)
        if (hop->spread_axes >> i & 1)
            turn =
                turn * hop->to.axes[i].cut.parts + tsri_axis_coordinate(&hop->to.axes[i], position);
    return turn / hop->importers;
}

int tsri_import_replica(const tsri_hop *hop, int position)
{
    int own = hop->own_axes
                  ? tsr_mesh_position(hop->from.mesh, tsri_mesh_rank(hop->to.mesh, position))
                  : -1;
    int turn = turn_of(hop, position);
    int offset = 0;
    for (int i = 0; i < hop->senders.axis_count; i++) {
        const tsri_axis *axis = &hop->senders.axes[i];
        if (own >= 0 && hop->own_axes >> i & 1) {
            offset += tsri_axis_coordinate(axis, own) * axis->stride;
        } else if (axis->dim == TSRI_REPLICATED) {
            offset += turn % axis->cut.parts * axis->stride;
            turn /= axis->cut.parts;
        }
    }
    return offset;
}
