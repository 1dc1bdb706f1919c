#include "reshard/plan/load.h"

#include "reshard/plan/routing.h"
#include "reshard/plan/tally.h"

typedef struct counting {
    const tsri_hop *hop;
    tsri_load *loads;
    tsri_tally imports;
    uint64_t wire_bytes; /* Per element, times the number of runs. */
    uint64_t relay_bytes;
    bool relayed;
} counting;

static void count_receiver(counting *c, int position, tsri_arena *arena)
{
    const tsri_hop *hop = c->hop;
    int rank = tsri_mesh_rank(hop->to.mesh, position);
    tsri_load *own = &c->loads[rank];
    tsri_sources sources = tsri_sources_of(hop, position, arena);
    for (const tsri_nearby *near = sources.nearby; near; near = near->next) {
        if (near->rank == rank)
            continue;
        uint64_t count = tsri_regions_volume(near->regions);
        uint64_t bytes = near->relayed ? c->relay_bytes : c->wire_bytes;
        tsri_load_add(&own->recv, count, bytes);
        tsri_load_add(&c->loads[near->rank].send, count, bytes);
        c->relayed |= near->relayed;
    }
    uint64_t count = tsri_regions_volume(sources.imports);
    tsri_load_add(&own->recv, count, c->wire_bytes);
    if (hop->topology)
        tsri_load_add(&own->imported, count, c->wire_bytes);
    int replica = tsri_tiling_replica_index(&hop->senders, tsri_import_replica(hop, position));
    for (const tsri_regions *part = sources.imports; part; part = part->next)
        tsri_tally_add(&c->imports, replica, &part->region);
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
        for (int position = 0; position < hop->to.mesh->size; position++) {
            tsri_arena_mark mark = arena->top;
            count_receiver(&c, position, arena);
            tsri_arena_rewind(arena, mark);
        }
        tsri_tally_settle(&c.imports);
        for (int position = 0; position < hop->from.mesh->size; position++)
            tsri_load_add(&loads[tsri_mesh_rank(hop->from.mesh, position)].send,
                          tsri_tally_read(&c.imports, position, arena), c.wire_bytes);
        *rounds = 1 + c.relayed;
    }
    tsri_tally_close(&c.imports);
    return arena->failed ? TSR_ERR_NOMEM : status;
}
