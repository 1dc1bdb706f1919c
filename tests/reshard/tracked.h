/* A distributed tensor beside the values that it must stand for, however often it is moved.
 * Geometry and arithmetic are the verifier's, which shares none with the library. */
#ifndef TESTS_RESHARD_TRACKED_H
#define TESTS_RESHARD_TRACKED_H

#include <tessera/plan.h>

#include "check/number.h"

enum {
    TRACKED_MOST_RANKS = 12
};

typedef struct tracked {
    const tsr_layout *layout; /* Owned. */
    tsr_dtype dtype;
    void *locals[TRACKED_MOST_RANKS]; /* By rank. */
    size_t count;
    number *values; /* The whole tensor, row-major. */
} tracked;

/* Takes over `layout`. The tensor has no values yet, and its local tensors hold junk. */
void tracked_open(const tsr_layout *layout, tsr_dtype dtype, tracked *out);
void tracked_close(tracked *t);

/* Draws terms that reduce exactly in any grouping. With one term, a float gets any bits. Returns
 * false if the type is too narrow for that, or if the reductions mix adding with multiplying. */
bool tracked_fill(tracked *t, uint64_t *random);

/* Sets the values from the local tensors as they are. */
tsr_status tracked_adopt(tracked *t);

/* Gives `to` the values of `from`, cast, and checks that its terms reduce to exactly those and
 * that all the copies of a term have the same bits. */
tsr_status tracked_check(const tracked *from, tracked *to);

#endif
