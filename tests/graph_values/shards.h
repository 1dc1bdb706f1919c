/* The local tensors of all ranks, and the whole tensor that they stand for. */
#ifndef TESTS_GRAPH_VALUES_SHARDS_H
#define TESTS_GRAPH_VALUES_SHARDS_H

#include "graph_values/sample.h"

typedef struct shards {
    double of_rank[MOST_RANKS][MOST_ELEMENTS];
} shards;

bool nearly_equal(double a, double b);

/* Adds a whole tensor to the local ones. On a Partial axis, the terms are any that reduce to it. */
void shards_add(const tsr_layout *layout, const double *whole, uint64_t seed, shards *to);

/* Fails if two copies of an element differ. */
tsr_status shards_gather(const tsr_layout *layout, const shards *from, double *whole);

/* The indices that a rank holds in one dimension, with one bit for each. */
uint64_t shards_held(const tsr_layout *layout, int rank, int dim);

#endif
