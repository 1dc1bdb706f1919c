/* Where a receiver gets each element of its cell in a hop.
 *
 * It takes what it holds itself, then what other ranks of its node hold. The rest is imported from
 * other nodes: by the receiver, or, if the hop relays, once for the node by the ranks that want
 * it. With no topology every rank is a node. Senders learn their work by asking the same
 * question, so both ends of a transfer see the same regions in the same order. */
#ifndef TSRI_PLAN_ROUTING_H
#define TSRI_PLAN_ROUTING_H

#include "plan/hop.h"

/* A rank that is in either mesh of a hop. */
typedef struct tsri_node_member {
    int rank;
    int position;          /* In hop->to; -1 outside its mesh. */
    int wanted_id;         /* Of its cell in hop->to; -1 outside its mesh. */
    int held_id;           /* Of its cell in hop->from; -1 outside its mesh. */
    bool held_twice;       /* Another member may hold some of the same. */
    tsri_regions *imports; /* From the cells of hop->senders, at tsri_import_replica(). */
    tsri_region wanted;
    tsri_region held;
} tsri_node_member;

/* One node's part in a hop. */
typedef struct tsri_node {
    const tsri_hop *hop;
    tsri_node_member *members; /* Ascending. */
    int count;
} tsri_node;

/* The node of `rank`, in the arena. It has no members if none receives, or if the arena fails. */
tsri_node tsri_node_of(const tsri_hop *hop, int rank, tsri_arena *arena);

/* NULL if the rank is not a member. */
const tsri_node_member *tsri_node_find(const tsri_node *node, int rank);

/* Regions that come from one rank of the receiver's node, which may be the receiver. */
typedef struct tsri_nearby {
    struct tsri_nearby *next;
    const tsri_regions *regions;
    int rank;
} tsri_nearby;

/* What a member takes from the holders in its node or, if `relayed`, from the targets of the other
 * importers in a second round. */
tsri_nearby *tsri_node_sources(const tsri_node *node, const tsri_node_member *receiver,
                               bool relayed, tsri_arena *arena);

/* A member with only one strand of its imports. */
const tsri_node_member *tsri_member_strand(const tsri_hop *hop, const tsri_node_member *member,
                                           int strand, tsri_arena *arena);

/* The imports of a member that lie in a cell of hop->senders. */
tsri_regions *tsri_member_imports(const tsri_hop *hop, const tsri_node_member *receiver,
                                  const tsri_region *cell, tsri_arena *arena);

/* The last node that was asked about, for one hop. It starts as zeros; finish its arena. */
typedef struct tsri_node_memo {
    tsri_node node;
    tsri_arena arena;
} tsri_node_memo;

/* A strand of the imports of the receiver at `position`, within `cell`, which is the cell of
 * hop->senders at `sender`. They last until the next call with that memo. */
tsri_regions *tsri_imports_from(const tsri_hop *hop, int position, int strand, int sender,
                                const tsri_region *cell, tsri_node_memo *memo, tsri_arena *arena);

/* What a receiver adds to the id of a cell of hop->senders to get the position that serves it. */
int tsri_import_replica(const tsri_hop *hop, int position);

#endif
