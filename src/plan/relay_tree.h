/* The trees along which nodes pass imports on to each other.
 *
 * Receivers are *twins* if their nodes hold nothing of the source and they import the same regions.
 * Each set of twins is a tree in heap order. Only its root takes from the source. With a fan-out of
 * one, a tree is a chain. */
#ifndef TSRI_PLAN_RELAY_TREE_H
#define TSRI_PLAN_RELAY_TREE_H

#include "plan/hop.h"

typedef struct tsri_twin {
    uint64_t key; /* Equal for twins. */
    int rank;
    int position;
    int root; /* The index of its first twin. */
} tsri_twin;

/* The twins among a hop's receivers. It depends on no shape or type, so hops can share it. */
typedef struct tsri_twins {
    int count; /* Every position of the target's mesh, with or without twins. */
    int root_count;
    int most;      /* In one tree. */
    int *index_of; /* By position. */
    tsri_twin list[];
} tsri_twins;

/* Hops of one plan that have the same key have the same twins. */
uint64_t tsri_twins_key(const tsri_hop *hop);

/* For a hop that relays. Release it with free(); NULL if there is no memory. */
tsri_twins *tsri_twins_create(const tsri_hop *hop);

/* The rank from which a receiver gets its imports, or -1 if it takes them from the source. */
int tsri_relay_parent(const tsri_hop *hop, int position);

/* The rank of one of those that get them from the receiver, or -1 after the last. */
int tsri_relay_child(const tsri_hop *hop, int position, int child);

/* How many ranks a receiver's imports pass through on their way. */
int tsri_relay_depth(const tsri_hop *hop, int position);

/* The same for the last rank of a tree. */
int tsri_tree_depth(int size, int fan_out);

#endif
