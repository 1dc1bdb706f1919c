/* The bytes that each rank sends and receives in a hop. */
#ifndef TSRI_PLAN_LOAD_H
#define TSRI_PLAN_LOAD_H

#include "plan/hop.h"

/* All sums saturate. */
typedef struct tsri_load {
    uint64_t recv;
    uint64_t send;
    uint64_t imported; /* The part of `recv` that comes from other nodes. */
} tsri_load;

/* Adds `times` runs of a finished hop to `loads`, which is indexed by rank, and sets the hop's
 * number of `rounds`. It takes time proportional to the hop's ranks times the ranks in a node.
 * With cyclic shards or explicit ranges, and copies of the source or relays, it also compares each
 * receiver with each sender. */
tsr_status tsri_hop_add_loads(const tsri_hop *hop, uint64_t times, tsri_arena *arena,
                              tsri_load *loads, int *rounds);

static inline void tsri_load_add(uint64_t *sum, uint64_t count, uint64_t bytes_each)
{
    *sum = tsri_saturating_add(*sum, tsri_saturating_mul(count, bytes_each));
}

#endif
