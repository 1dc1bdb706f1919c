/* The trees along which nodes pass imports on to each other.
 *
 * Receivers are *twins* if their nodes hold nothing of the source and they import the same regions.
 * Only the first of them, their root, takes from the source. With a fan-out of one, the others
 * follow it in a chain.
 *
 * With a fan-out of two, imports are cut into two *strands*, and each goes from the root down a
 * binary tree of the others, in heap order. The second tree has them in reverse, so the inner ranks
 * of one are leaves of the other, and no rank sends more than it imports. */
#ifndef TSRI_PLAN_RELAY_TREE_H
#define TSRI_PLAN_RELAY_TREE_H

#include "plan/hop.h"

typedef struct tsri_twin {
    uint64_t key; /* Equal for twins. */
    int rank;
    int position;
    int root; /* The index of its first twin. */
    int size; /* In a root: how many twins there are, with itself. */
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

/* Whether a receiver takes its imports from the source, as all do in a hop with no twins. */
static inline bool tsri_relay_is_root(const tsri_hop *hop, int position)
{
    const tsri_twins *twins = hop->twins;
    return !twins || twins->list[twins->index_of[position]].root == twins->index_of[position];
}

/* The rank from which a receiver gets a strand of its imports, or -1 for a root. */
int tsri_relay_parent(const tsri_hop *hop, int position, int strand);

/* The rank of one of those that get the strand from the receiver, or -1 after the last. */
int tsri_relay_child(const tsri_hop *hop, int position, int strand, int child);

/* How many ranks the strand passes through on its way to the receiver. */
int tsri_relay_depth(const tsri_hop *hop, int position, int strand);

/* The most that it is among `size` twins. */
int tsri_tree_depth(int size, int fan_out);

#endif
