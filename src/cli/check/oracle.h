/* Fills the sources of a move and verifies every element of its targets.
 *
 * It shares no geometry or arithmetic with the library, and reads layouts only through their
 * accessors. A plain copy gets random bits. A reduction or cast gets whole numbers that stay exact
 * however the terms are grouped. Buffers are row-major host memory; memory use is constant.
 * An oracle is immutable, so threads may share one. Link tessera_check. */
#ifndef CHECK_ORACLE_H
#define CHECK_ORACLE_H

#include <tessera/plan.h>

typedef struct oracle oracle;

/* Borrows the layouts of a move that the planner accepts. */
tsr_status oracle_create(const tsr_move *move, uint64_t seed, oracle **out);

/* The same for given values: `inputs` holds the local tensor at each source mesh position, and is
 * borrowed. Unless `reproducible`, results may be off by what regrouping the terms can cause.
 * Refuses replicas that disagree. Memory use is proportional to the tensor. */
tsr_status oracle_create_given(const tsr_move *move, const void *const *inputs, bool reproducible,
                               oracle **out);

/* Also accepts NCCL's arithmetic: it scales each term of an average and rounds at every step, so a
 * sum may overflow on the way, and its maxima and minima drop NaN. Call it before the oracle is
 * shared. */
void oracle_allow_native_reductions(oracle *check);

void oracle_destroy(oracle *check);

/* Does nothing for a rank outside the source mesh. */
tsr_status oracle_fill(const oracle *check, int rank, void *source);

/* Overwrites a target before a run, so that an element that the run leaves unwritten is wrong. */
void oracle_spoil(const oracle *check, void *target, size_t bytes);

/* Verifies finished targets, indexed by rank. Terms of a Partial target must reduce to the tensor,
 * and all copies of a term, on replicas or in repeated blocks, must have the same bits. A wrong
 * element gives TSR_ERR_MISMATCH and a message with the rank, the index and both values. */
tsr_status oracle_verify_all(const oracle *check, const void *const *targets);

/* How ranks show each other pieces of their targets. The two calls are made in matching order. */
typedef struct oracle_link {
    void *user;
    /* NULL if `receive` reads the other rank's target in place. */
    void (*send)(void *user, int rank, const void *data, size_t bytes);
    void (*receive)(void *user, int rank, size_t offset, size_t bytes, void *data);
} oracle_link;

/* One rank's share of that work. Every rank of the target mesh calls it, and a fault is reported
 * on one of those that hold the element. */
tsr_status oracle_verify(const oracle *check, int rank, const void *target,
                         const oracle_link *link);

#endif
