/* Hops: the one way in which data moves.
 *
 * In a hop, each position of one tiling gets its cell from the cells of another, and reduces it
 * along the term dimension. A move is a chain of at most three hops. Collectives are hops whose
 * tilings happen to have the right form. */
#ifndef TSRI_PLAN_PLAN_HOP_H
#define TSRI_PLAN_PLAN_HOP_H

#include "base/reduction.h"
#include "plan/pattern.h"
#include "plan/topology.h"

enum {
    TSRI_MAX_HOPS = 3
};

/* Where a rank keeps its cell. */
typedef enum tsri_store {
    TSRI_SOURCE,
    TSRI_TARGET,
    TSRI_NODE_SUMS, /* Scratch: terms reduced within a node. */
    TSRI_REDUCED,   /* Scratch: finished values on their way to the target. */
    TSRI_STORE_COUNT
} tsri_store;

typedef struct tsri_hop {
    tsri_tiling from;
    tsri_tiling to;
    tsri_store from_store;
    tsri_store to_store;
    tsr_dtype from_dtype;
    tsr_dtype result_dtype; /* What a reduction rounds to, before any cast. */
    tsr_dtype to_dtype;
    tsri_reduction reduction;      /* No levels if the hop only copies. */
    const tsri_topology *topology; /* NULL if the move stays on one node. */

    /* The rest is set by tsri_hop_finish(). */
    tsri_pattern pattern;
    bool continues;       /* It is part of the same collective as the hop before. */
    bool relays;          /* Each rank of a node imports a share, and forwards it. */
    tsri_tiling senders;  /* `from` with disjoint cells, and replicas cut to share the sending. */
    uint32_t own_axes;    /* Bit i: a receiver stays at its own coordinate of senders.axes[i]. */
    uint32_t spread_axes; /* Bit i: receivers along to.axes[i] use different replicas. */
    int importers;        /* Receivers of one node that together fetch one copy of a cell. */

    /* These are set by tsri_plan_relays(). */
    const struct tsri_twins *twins; /* NULL unless nodes pass their imports on to each other. */
    int fan_out;                    /* Of their trees. */
    bool overlaps;                  /* Importers forward within their node while they import. */
    double link_bytes;              /* Its share of the bytes through the batch's busiest link. */
} tsri_hop;

static inline bool tsri_hop_reduces(const tsri_hop *hop)
{
    return hop->reduction.level_count > 0;
}

/* The type that is sent. It is the narrower of the two, except that a reduction sends the source
 * type. */
static inline tsr_dtype tsri_hop_wire_dtype(const tsri_hop *hop)
{
    bool narrows = tsr_dtype_size(hop->to_dtype) < tsr_dtype_size(hop->from_dtype);
    return narrows && !tsri_hop_reduces(hop) ? hop->to_dtype : hop->from_dtype;
}

/* The type in which a target's elements are passed on. A cast that widened them is undone, if that
 * is possible and casting again is sure to give the same bits. */
tsr_dtype tsri_hop_relay_dtype(const tsri_hop *hop);

static inline bool tsri_hop_is_pipelined(const tsri_hop *hop)
{
    return hop->twins || hop->overlaps;
}

/* The parts into which imports are cut, each to go its own way: see relay_tree.h. */
static inline int tsri_hop_strands(const tsri_hop *hop)
{
    return hop->fan_out > 1 ? hop->fan_out : 1;
}

/* The elements, counting each term, that a rank must get from others. Saturates. */
uint64_t tsri_hop_missing(const tsri_hop *hop, int rank, tsri_arena *arena);

/* tsri_hop_missing() for every position of the target's mesh; NULL if the arena fails. */
const uint64_t *tsri_hop_all_missing(const tsri_hop *hop, tsri_arena *arena);

/* Finds the collective that the hop is, if any, and decides which replicas send. */
void tsri_hop_finish(tsri_hop *hop, tsri_arena *arena);

/* For a hop with twins. The source's replicas then share the sending to the roots alone. */
void tsri_hop_use_trees(tsri_hop *hop, int fan_out);

#endif
