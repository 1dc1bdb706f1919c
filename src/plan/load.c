#include "plan/load.h"

#include "plan/pair_tally.h"
#include "plan/relay_tree.h"
#include "plan/routing.h"
#include "plan/tally.h"

/* How to find what each sender exports to other nodes. */
typedef enum method {
    BY_EDGES,
    BY_PAIRS,
    BY_REMAINDER /* All that is wanted of its cell, less what its own node wants. */
} method;

typedef struct counting {
    const tsri_hop *hop;
    tsri_load *loads;
    method method;
    tsri_tally imports;
    tsri_pair_tally pairs;
    uint64_t wire_bytes; /* Per element, times the number of runs. */
    uint64_t relay_bytes;
    int depth; /* Of the deepest tree. */
    bool relayed;
} counting;

static void count_nearby(counting *c, int rank, const tsri_nearby *sources, uint64_t bytes_each)
{
    for (const tsri_nearby *near = sources; near; near = near->next) {
        uint64_t count = near->rank == rank ? 0 : tsri_regions_volume(near->regions);
        tsri_load_add(&c->loads[rank].recv, count, bytes_each);
        tsri_load_add(&c->loads[near->rank].send, count, bytes_each);
    }
}

/* Charges a receiver's imports to the twins that pass them on. */
static void count_strands(counting *c, const tsri_node_member *receiver, tsri_arena *arena)
{
    const tsri_hop *hop = c->hop;
    for (int strand = 0; strand < tsri_hop_strands(hop); strand++) {
        uint64_t count =
            tsri_regions_volume(tsri_member_strand(hop, receiver, strand, arena)->imports);
        int parent = tsri_relay_parent(hop, receiver->position, strand);
        tsri_load_add(&c->loads[parent].send, count, c->wire_bytes);
        if (count)
            c->depth = TSRI_MAX(c->depth, tsri_relay_depth(hop, receiver->position, strand));
    }
}

static void count_receiver(counting *c, const tsri_node *node, const tsri_node_member *receiver,
                           tsri_arena *arena)
{
    const tsri_hop *hop = c->hop;
    if (node->count > 1) {
        tsri_arena_mark mark = arena->top;
        const tsri_nearby *relays = tsri_node_sources(node, receiver, true, arena);
        c->relayed |= relays != NULL;
        count_nearby(c, receiver->rank, relays, c->relay_bytes);
        count_nearby(c, receiver->rank, tsri_node_sources(node, receiver, false, arena),
                     c->wire_bytes);
        tsri_arena_rewind(arena, mark);
    }
    tsri_load *own = &c->loads[receiver->rank];
    uint64_t count = tsri_regions_volume(receiver->imports);
    tsri_load_add(&own->recv, count, c->wire_bytes);
    if (hop->topology)
        tsri_load_add(&own->imported, count, c->wire_bytes);
    if (!tsri_relay_is_root(hop, receiver->position)) {
        count_strands(c, receiver, arena);
        return;
    }
    int offset = tsri_import_replica(hop, receiver->position);
    int replica = tsri_tiling_replica_index(&hop->senders, offset);
    for (const tsri_regions *part = receiver->imports; part; part = part->next) {
        if (c->method == BY_EDGES)
            tsri_tally_add(&c->imports, replica, &part->region);
        else if (c->method == BY_PAIRS)
            tsri_pair_tally_add(&c->pairs, offset, &part->region);
    }
}

/* Counts all the receivers of a node, if `rank` is the first of them. */
static void count_node(counting *c, int rank, tsri_arena *arena)
{
    int count;
    for (const int *other = tsri_node_ranks(c->hop->topology, &rank, &count); *other != rank;
         other++)
        if (tsr_mesh_position(c->hop->to.mesh, *other) >= 0)
            return;
    tsri_arena_mark mark = arena->top;
    tsri_node node = tsri_node_of(c->hop, rank, arena);
    for (int i = 0; i < node.count; i++)
        if (node.members[i].position >= 0)
            count_receiver(c, &node, &node.members[i], arena);
    tsri_arena_rewind(arena, mark);
}

static method choose_method(const tsri_hop *hop)
{
    const tsri_tiling *from = &hop->from;
    const tsri_tiling *to = &hop->to;
    if (!from->ranges && !to->ranges && !tsri_tiling_cycles(from) && !tsri_tiling_cycles(to))
        return BY_EDGES;
    bool has_copies =
        tsri_tiling_replica_count(from) > 1 || tsri_tiling_repeats(from) || tsri_tiling_repeats(to);
    return has_copies || hop->relays ? BY_PAIRS : BY_REMAINDER;
}

static uint64_t find_remainder(const tsri_hop *hop, int position, tsri_arena *arena)
{
    tsri_arena_mark mark = arena->top;
    tsri_region held;
    tsri_tiling_cell(&hop->from, position, arena, &held);
    uint64_t wanted = tsri_saturating_mul(tsri_region_volume(&held),
                                          (uint64_t)tsri_tiling_replica_count(&hop->to));
    int rank = tsri_mesh_rank(hop->from.mesh, position);
    int count;
    const int *ranks = tsri_node_ranks(hop->topology, &rank, &count);
    for (int i = 0; i < count && wanted < UINT64_MAX; i++) {
        int receiver = tsr_mesh_position(hop->to.mesh, ranks[i]);
        if (receiver < 0)
            continue;
        tsri_region cell;
        tsri_tiling_cell(&hop->to, receiver, arena, &cell);
        wanted -= tsri_region_overlap(&cell, &held);
    }
    tsri_arena_rewind(arena, mark);
    return wanted;
}

static uint64_t exported(const counting *c, int position, tsri_arena *arena)
{
    if (c->method == BY_EDGES)
        return tsri_tally_read(&c->imports, position, arena);
    return c->method == BY_PAIRS ? c->pairs.counters[position]
                                 : find_remainder(c->hop, position, arena);
}

tsr_status tsri_hop_add_loads(const tsri_hop *hop, uint64_t times, tsri_arena *arena,
                              tsri_load *loads, int *rounds)
{
    *rounds = 0;
    if (hop->pattern.kind == TSR_STEP_LOCAL)
        return TSR_OK;
    counting c = {.hop = hop,
                  .loads = loads,
                  .method = choose_method(hop),
                  .wire_bytes = times * tsr_dtype_size(tsri_hop_wire_dtype(hop)),
                  .relay_bytes = times * tsr_dtype_size(tsri_hop_relay_dtype(hop))};
    tsri_arena_mark mark = arena->top;
    tsr_status status =
        c.method == BY_EDGES ? tsri_tally_open(&c.imports, &hop->senders, arena) : TSR_OK;
    if (c.method == BY_PAIRS && !tsri_pair_tally_open(&c.pairs, &hop->senders, arena))
        status = TSR_ERR_NOMEM;
    if (status == TSR_OK) {
        for (int position = 0; position < hop->to.mesh->size; position++)
            count_node(&c, tsri_mesh_rank(hop->to.mesh, position), arena);
        tsri_tally_finish(&c.imports);
        for (int position = 0; position < hop->from.mesh->size; position++)
            tsri_load_add(&loads[tsri_mesh_rank(hop->from.mesh, position)].send,
                          exported(&c, position, arena), c.wire_bytes);
        *rounds = 1 + c.depth + c.relayed;
    }
    tsri_tally_close(&c.imports);
    tsri_arena_rewind(arena, mark);
    return arena->failed ? TSR_ERR_NOMEM : status;
}
