/* Seeded random moves: any meshes, placements, kinds of Shard, types and reductions. */
#ifndef TESTS_RESHARD_RANDOM_MOVE_H
#define TESTS_RESHARD_RANDOM_MOVE_H

#include <tessera/plan.h>

typedef struct random_moves {
    uint64_t state;
    int ranks;       /* Meshes name ranks below this. */
    int scale;       /* Extents are up to about 12 times this. */
    bool no_partial; /* Shard and Replicate alone. */
    bool no_cast;
    bool often_fused; /* Half the shards have sections, and most of those repeat blocks. */
    bool often_dealt; /* Most shards are cyclic, zigzag or explicit ranges. */
    bool to_replicas; /* From the first few ranks to a layout that has a Replicate axis. */
} random_moves;

int random_below(uint64_t *state, int bound);

/* A move that the planner accepts. The same state gives the same move on every rank. */
tsr_move random_move(random_moves *from);

/* The same, from a given layout and type. The move borrows `layout`. */
tsr_move random_move_after(random_moves *from, const tsr_layout *layout, tsr_dtype dtype);

void destroy_move(const tsr_move *move);

#endif
