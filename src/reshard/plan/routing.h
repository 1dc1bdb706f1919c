/* Where a receiver gets each element of its cell in a hop.
 *
 * It takes what it holds itself, then what other ranks of its node hold. The rest is imported from
 * other nodes: by the receiver, or, if the hop relays, once for the node by the ranks that want
 * it. With no topology every rank is a node. Senders learn their work by asking the same
 * question, so both ends of a transfer see the same regions in the same order. */
#ifndef TSRI_RESHARD_PLAN_ROUTING_H
#define TSRI_RESHARD_PLAN_ROUTING_H

#include "reshard/plan/hop.h"

/* Regions that come from one rank of the receiver's node, which may be the receiver. */
typedef struct tsri_nearby {
    struct tsri_nearby *next;
    tsri_regions *regions;
    int rank;
    bool relayed; /* From that rank's target, in a second round. */
} tsri_nearby;

typedef struct tsri_sources {
    tsri_nearby *nearby;
    tsri_regions *imports; /* From the cells of hop->senders, at tsri_import_replica(). */
} tsri_sources;

/* `position` is in hop->to. The result lives in the arena. */
tsri_sources tsri_sources_of(const tsri_hop *hop, int position, tsri_arena *arena);

/* The imports of the receiver at `position` that lie in `offer`, which is the cell of
 * hop->senders at `sender`. */
tsri_regions *tsri_imports_from(const tsri_hop *hop, int position, int sender,
                                const tsri_region *offer, tsri_arena *arena);

/* What a receiver adds to the id of a cell of hop->senders to get the position that serves it. */
int tsri_import_replica(const tsri_hop *hop, int position);

/* A new list of the parts of `regions` that lie in `within`. */
tsri_regions *tsri_regions_within(const tsri_regions *regions, const tsri_region *within,
                                  tsri_arena *arena);

uint64_t tsri_regions_volume(const tsri_regions *regions);

/* The ranks on the node of `*rank`; only that rank if there is no topology. */
const int *tsri_node_ranks(const tsri_topology *topology, const int *rank, int *count);

#endif
