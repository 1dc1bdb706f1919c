#include "plan/routing.h"

enum {
    LITTLE_SHARE = 16 /* One part in this many of a cell. */
};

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

/* Returns the id of the cell at `position`, or -1 if there is no such position. */
static int find_cell(const tsri_tiling *tiling, int position, tsri_arena *arena, tsri_region *cell)
{
    if (position < 0)
        return -1;
    tsri_tiling_cell(tiling, position, arena, cell);
    return tsri_tiling_cell_id(tiling, position);
}

static bool has_receivers(const tsri_hop *hop, const int *ranks, int count)
{
    for (int i = 0; i < count; i++)
        if (tsr_mesh_position(hop->to.mesh, ranks[i]) >= 0)
            return true;
    return false;
}

static tsri_node list_members(const tsri_hop *hop, int rank, tsri_arena *arena)
{
    int count;
    const int *ranks = tsri_node_ranks(hop->topology, &rank, &count);
    tsri_node node = {.hop = hop};
    size_t most = (size_t)TSRI_MIN(count, hop->from.mesh->size + hop->to.mesh->size);
    if (has_receivers(hop, ranks, count))
        node.members = tsri_arena_alloc(arena, most * sizeof *node.members);
    for (int i = 0; node.members && i < count; i++) {
        int position = tsr_mesh_position(hop->to.mesh, ranks[i]);
        int source = tsr_mesh_position(hop->from.mesh, ranks[i]);
        if (position < 0 && source < 0)
            continue;
        tsri_node_member *member = &node.members[node.count++];
        member->rank = ranks[i];
        member->position = position;
        member->wanted_id = find_cell(&hop->to, position, arena, &member->wanted);
        member->held_id = find_cell(&hop->from, source, arena, &member->held);
        member->imports = NULL;
    }
    return node;
}

/* Removes from `regions` all that the node holds, and notes who holds it twice. */
static tsri_regions *remove_held(const tsri_node *node, tsri_regions *regions, tsri_arena *arena)
{
    const tsri_tiling *from = &node->hop->from;
    bool repeats = node->count > 1 && tsri_tiling_repeats(from);
    int rivals = node->count > 1 && tsri_tiling_replica_count(from) > 1 ? node->count : 0;
    for (tsri_node_member *m = node->members; m < node->members + node->count; m++) {
        m->held_twice = repeats;
        for (const tsri_node_member *r = node->members;
             r < node->members + rivals && !m->held_twice; r++)
            m->held_twice = r != m && r->held_id == m->held_id;
        if (m->held_id >= 0)
            regions = tsri_regions_subtract(regions, &m->held, arena);
    }
    return regions;
}

/* A new list with one of `parts` slices of each region. */
static tsri_regions *slice_each(const tsri_regions *regions, int ndim, int parts, int part,
                                tsri_arena *arena)
{
    tsri_regions *list = NULL;
    for (tsri_regions **tail = &list; regions; regions = regions->next) {
        tsri_region share = regions->region;
        slice(&share, ndim, parts, part, arena);
        *tail = tsri_regions_of(&share, arena);
        tail = *tail ? &(*tail)->next : tail;
    }
    return list;
}

/* What a member's node lacks of the cell that the member wants. */
static tsri_regions *find_lacking(const tsri_node *node, const tsri_node_member *member,
                                  tsri_arena *arena)
{
    tsri_regions *lacking = tsri_regions_of(&member->wanted, arena);
    for (const tsri_node_member *m = node->members; m < node->members + node->count; m++)
        if (m->held_id >= 0)
            lacking = tsri_regions_subtract(lacking, &m->held, arena);
    return lacking;
}

/* The members that want a cell each import a slice of what the node lacks of it, so that all their
 * network links are used. */
static void share_cells(const tsri_node *node, tsri_arena *arena)
{
    const tsri_regions *lacking = NULL;
    int lacking_id = -1;
    tsri_node_member *end = node->members + node->count;
    for (tsri_node_member *m = node->members; m < end; m++) {
        if (m->position < 0)
            continue;
        int parts = 0;
        int part = 0;
        for (const tsri_node_member *other = node->members; other < end; other++) {
            parts += other->wanted_id == m->wanted_id;
            part += other->wanted_id == m->wanted_id && other < m;
        }
        if (m->wanted_id != lacking_id)
            lacking = find_lacking(node, m, arena);
        lacking_id = m->wanted_id;
        m->imports = slice_each(lacking, node->hop->to.ndim, parts, part, arena);
    }
}

/* Narrows a region to a part of it that each member wants either whole or not at all. Returns how
 * many want it. */
static int narrow_to_common(const tsri_node *node, tsri_region *region, tsri_arena *arena)
{
    int count = 0;
    for (const tsri_node_member *m = node->members; m < node->members + node->count; m++)
        if (m->position >= 0 && tsri_region_overlap(region, &m->wanted))
            count += tsri_region_intersect(region, &m->wanted, arena, region);
    return count;
}

/* Slices each part of `regions`, which it consumes, among all the members that want that part. */
static void share_regions(const tsri_node *node, tsri_regions *regions, tsri_arena *arena)
{
    while (regions && !arena->failed) {
        tsri_regions common = {.region = regions->region};
        int parts = narrow_to_common(node, &common.region, arena);
        int part = 0;
        for (tsri_node_member *m = node->members; m < node->members + node->count; m++) {
            if (m->position < 0 || !tsri_region_overlap(&common.region, &m->wanted))
                continue;
            tsri_regions *share = slice_each(&common, node->hop->to.ndim, parts, part++, arena);
            if (share) {
                share->next = m->imports;
                m->imports = share;
            }
        }
        regions = tsri_regions_subtract(regions, &common.region, arena);
    }
}

/* Whether the members after one want little of its cell, as they do of a halo. */
static bool shares_little(const tsri_node *node, const tsri_node_member *member)
{
    uint64_t shared = 0;
    for (const tsri_node_member *m = member + 1; m < node->members + node->count; m++)
        if (m->position >= 0)
            shared = tsri_saturating_add(shared, tsri_region_overlap(&member->wanted, &m->wanted));
    return shared <= tsri_region_volume(&member->wanted) / LITTLE_SHARE;
}

/* Where cells overlap, those who want an element share the importing too. A little is not worth the
 * transfers, so the lowest rank imports it. */
static void share_overlaps(const tsri_node *node, tsri_regions *absent, tsri_arena *arena)
{
    for (tsri_node_member *m = node->members; m < node->members + node->count && absent; m++) {
        if (m->position < 0)
            continue;
        tsri_regions *lacking = tsri_regions_within(absent, &m->wanted, arena);
        absent = tsri_regions_subtract(absent, &m->wanted, arena);
        if (!m->imports && shares_little(node, m))
            m->imports = lacking;
        else
            share_regions(node, lacking, arena);
    }
}

tsri_node tsri_node_of(const tsri_hop *hop, int rank, tsri_arena *arena)
{
    tsri_node node = list_members(hop, rank, arena);
    tsri_node_member *m = node.members;
    if (node.count == 1)
        m->imports = remove_held(&node, tsri_regions_of(&m->wanted, arena), arena);
    if (node.count <= 1)
        return node;
    tsri_region whole = {.ndim = hop->from.ndim + 2};
    for (int d = 0; d < whole.ndim; d++)
        tsri_spans_set(&whole.dim[d], 0, hop->from.shape[d]);
    tsri_regions *absent = remove_held(&node, tsri_regions_of(&whole, arena), arena);
    if (hop->relays && tsri_tiling_repeats(&hop->to))
        share_overlaps(&node, absent, arena);
    else if (hop->relays && absent)
        share_cells(&node, arena);
    for (int i = 0; i < node.count && !hop->relays; i++)
        if (m[i].position >= 0)
            m[i].imports = tsri_regions_within(absent, &m[i].wanted, arena);
    return node;
}

const tsri_node_member *tsri_node_find(const tsri_node *node, int rank)
{
    for (int i = 0; i < node->count; i++)
        if (node->members[i].rank == rank)
            return &node->members[i];
    return NULL;
}

static void add_nearby(tsri_nearby **list, const tsri_regions *regions, int rank, tsri_arena *arena)
{
    tsri_nearby *entry = regions ? tsri_arena_alloc(arena, sizeof *entry) : NULL;
    if (entry) {
        *entry = (tsri_nearby){*list, regions, rank};
        *list = entry;
    }
}

/* The parts of `missing` that lie in a cell of the source. Without repeats, a receiver misses all
 * that it wants of the cell or none. That is kept as one region, which taking cells out of
 * `missing` may have cut up if they are not a grid. */
static tsri_regions *missing_of_cell(const tsri_hop *hop, const tsri_node_member *receiver,
                                     const tsri_regions *missing, const tsri_region *cell,
                                     tsri_arena *arena)
{
    tsri_regions *parts = tsri_regions_within(missing, cell, arena);
    if (!parts || !parts->next || tsri_tiling_repeats(&hop->from))
        return parts;
    parts->next = NULL;
    return tsri_region_intersect(&receiver->wanted, cell, arena, &parts->region) ? parts : NULL;
}

const tsri_node_member *tsri_member_strand(const tsri_hop *hop, const tsri_node_member *member,
                                           int strand, tsri_arena *arena)
{
    int strands = tsri_hop_strands(hop);
    tsri_node_member *part = strands > 1 ? tsri_arena_alloc(arena, sizeof *part) : NULL;
    if (!part)
        return member;
    *part = *member;
    part->imports = slice_each(member->imports, hop->to.ndim, strands, strand, arena);
    return part;
}

tsri_regions *tsri_member_imports(const tsri_hop *hop, const tsri_node_member *receiver,
                                  const tsri_region *cell, tsri_arena *arena)
{
    return hop->relays ? tsri_regions_within(receiver->imports, cell, arena)
                       : missing_of_cell(hop, receiver, receiver->imports, cell, arena);
}

/* Starts with the receiver and goes round the node, so that its replicas share the sending. */
static tsri_nearby *take_from_holders(const tsri_node *node, const tsri_node_member *receiver,
                                      tsri_arena *arena)
{
    tsri_nearby *list = NULL;
    tsri_regions *missing = tsri_regions_of(&receiver->wanted, arena);
    const tsri_node_member *holder = receiver;
    for (int i = 0; i < node->count && missing; i++) {
        tsri_regions *taken = holder->held_id < 0 ? NULL
                                                  : missing_of_cell(node->hop, receiver, missing,
                                                                    &holder->held, arena);
        add_nearby(&list, taken, holder->rank, arena);
        if (taken && holder->held_twice)
            missing = tsri_regions_subtract(missing, &holder->held, arena);
        if (++holder == node->members + node->count)
            holder = node->members;
    }
    return list;
}

static tsri_nearby *take_from_importers(const tsri_node *node, const tsri_node_member *receiver,
                                        tsri_arena *arena)
{
    tsri_nearby *list = NULL;
    bool overlapping = tsri_tiling_repeats(&node->hop->to);
    for (const tsri_node_member *m = node->members; m < node->members + node->count; m++) {
        if (m == receiver)
            continue;
        if (m->wanted_id == receiver->wanted_id)
            add_nearby(&list, m->imports, m->rank, arena);
        else if (overlapping)
            add_nearby(&list, tsri_regions_within(m->imports, &receiver->wanted, arena), m->rank,
                       arena);
    }
    return list;
}

tsri_nearby *tsri_node_sources(const tsri_node *node, const tsri_node_member *receiver,
                               bool relayed, tsri_arena *arena)
{
    if (receiver->position < 0 || (relayed && !node->hop->relays))
        return NULL;
    return relayed ? take_from_importers(node, receiver, arena)
                   : take_from_holders(node, receiver, arena);
}

static const tsri_node *remembered_node(const tsri_hop *hop, int rank, tsri_node_memo *memo)
{
    if (!tsri_node_find(&memo->node, rank)) {
        tsri_arena_rewind(&memo->arena, (tsri_arena_mark){0});
        memo->node = tsri_node_of(hop, rank, &memo->arena);
    }
    return &memo->node;
}

tsri_regions *tsri_imports_from(const tsri_hop *hop, int position, int strand, int sender,
                                const tsri_region *cell, tsri_node_memo *memo, tsri_arena *arena)
{
    int rank = tsri_mesh_rank(hop->to.mesh, position);
    bool repeats =
        tsri_tiling_repeats(&hop->from) || (hop->relays && tsri_tiling_repeats(&hop->to));

    /* Without repeats, cells are equal or disjoint, so the node has all of the sender's or none. */
    int node_size;
    const int *node_ranks = tsri_node_ranks(hop->topology, &rank, &node_size);
    int cell_id = tsri_tiling_cell_id(&hop->from, sender);
    int wanted = hop->relays ? tsri_tiling_cell_id(&hop->to, position) : 0;
    bool has_holders = false;
    int parts = 0;
    int part = 0;
    for (int i = 0; i < node_size && !repeats; i++) {
        int holder = tsr_mesh_position(hop->from.mesh, node_ranks[i]);
        if (holder >= 0 && tsri_tiling_cell_id(&hop->from, holder) == cell_id)
            return NULL;
        int wanter = hop->relays ? tsr_mesh_position(hop->to.mesh, node_ranks[i]) : -1;
        bool shares = wanter >= 0 && tsri_tiling_cell_id(&hop->to, wanter) == wanted;
        has_holders |= holder >= 0;
        parts += shares;
        part += shares && node_ranks[i] < rank;
    }
    if (repeats || (hop->relays && (has_holders || tsri_hop_strands(hop) > 1))) {
        const tsri_node_member *receiver = tsri_node_find(remembered_node(hop, rank, memo), rank);
        if (!receiver)
            return NULL;
        return tsri_member_imports(hop, tsri_member_strand(hop, receiver, strand, arena), cell,
                                   arena);
    }
    tsri_regions *imports = tsri_arena_alloc(arena, sizeof *imports);
    if (!imports)
        return NULL;
    imports->next = NULL;
    tsri_tiling_cell(&hop->to, position, arena, &imports->region);
    if (parts > 1)
        slice(&imports->region, hop->to.ndim, parts, part, arena);
    return tsri_region_intersect(&imports->region, cell, arena, &imports->region) ? imports : NULL;
}

/* Numbers the receivers that want one element, so that its replicas can divide them evenly. */
static int receiver_index(const tsri_hop *hop, int position)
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
    int turn = receiver_index(hop, position);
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
