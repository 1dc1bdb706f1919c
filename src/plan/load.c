#include "plan/load.h"

#include "plan/routing.h"
#include "plan/tally.h"

typedef struct counting {
    const tsri_hop *hop;
    tsri_load *loads;
    tsri_tally imports;
    uint64_t wire_bytes; /* Per element, times the number of runs. */
    uint64_t relay_bytes;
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
    int replica =
        tsri_tiling_replica_index(&hop->senders, tsri_import_replica(hop, receiver->position));
    for (const tsri_regions *part = receiver->imports; part; part = part->next)
        tsri_tally_add(&c->imports, replica, &part->region);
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

tsr_status tsri_hop_add_loads(const tsri_hop *hop, uint64_t times, tsri_arena *arena,
                              tsri_load *loads, int *rounds)
{
    *rounds = 0;
    if (hop->pattern.kind == TSR_STEP_LOCAL)
        return TSR_OK;
    counting c = {.hop = hop,
                  .loads = loads,
                  .wire_bytes = times * tsr_dtype_size(tsri_hop_wire_dtype(hop)),
                  .relay_bytes = times * tsr_dtype_size(hop->to_dtype)};
    tsr_status status = tsri_tally_open(&c.imports, &hop->senders, arena);
    if (status == TSR_OK) {
        for (int position = 0; position < hop->to.mesh->size; position++)
            count_node(&c, tsri_mesh_rank(hop->to.mesh, position), arena);
        tsri_tally_finish(&c.imports);
        for (int position = 0; position < hop->from.mesh->size; position++)
            tsri_load_add(&loads[tsri_mesh_rank(hop->from.mesh, position)].send,
                          tsri_tally_read(&c.imports, position, arena), c.wire_bytes);
        *rounds = 1 + c.relayed;
    }
    tsri_tally_close(&c.imports);
    return arena->failed ? TSR_ERR_NOMEM : status;
}
