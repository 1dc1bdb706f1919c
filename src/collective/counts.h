/* The exchange of counts with which a dynamic all-to-all begins.
 *
 * Every rank sends every other a header: the count for it, and a summary of all its counts. From
 * the summaries all ranks draw one conclusion. Usually it is that the counts agree and that every
 * output is long enough. Otherwise they exchange reports too, and so all learn of any fault. */
#ifndef TSRI_COLLECTIVE_COUNTS_H
#define TSRI_COLLECTIVE_COUNTS_H

#include "collective/group.h"
#include "exec/variable.h"

/* One all-to-all's counts in one call. The arrays are by the group's ranks. */
typedef struct tsri_counts {
    size_t batch_index;
    int64_t *sent;
    int64_t *received;   /* From the headers, if they are discovered. */
    int64_t *discovered; /* The caller's array, or NULL. */
    int64_t capacity;    /* Of the output, if they are discovered. */
    bool *sliced;        /* Whether each rank asks for its blocks to move in slices. */
} tsri_counts;

typedef enum tsri_fault_kind {
    TSRI_NO_FAULT,
    TSRI_WRONG_COUNT,
    TSRI_OUTPUT_TOO_SHORT
} tsri_fault_kind;

/* Ranks are the group's. */
typedef struct tsri_count_fault {
    tsri_fault_kind kind;
    int from; /* Of a wrong count. */
    int to;
    size_t batch_index;
    int64_t sent;     /* By `from`, or by all ranks. */
    int64_t expected; /* From `from`, or the capacity. */
} tsri_count_fault;

typedef struct tsri_count_exchange {
    const tsr_group *group;
    size_t call_count;
    tsri_counts *calls;
    uint64_t stamp; /* Tells this exchange from any other. */
    int rounds;     /* That have begun. Zero it to start again. */
    tsri_count_fault fault;
} tsri_count_exchange;

/* Of host scratch. */
size_t tsri_count_exchange_bytes(const tsri_count_exchange *exchange);

/* A callback for a variable stage on the host, over the group's ranks. It ends the stage when the
 * counts are good, and the run when all ranks have the `fault`. */
tsr_status tsri_exchange_counts(void *exchange, tsri_refill *refill);

/* Fails with TSR_ERR_MISMATCH. `description` is that of a batch of `noted_count` calls. */
tsr_status tsri_explain_count_fault(const tsr_group *group, const char *description,
                                    size_t noted_count, const tsri_count_fault *fault);

/* What a block adds to a sum over ranks, which is 0 if the two ends of every block agree. */
static inline uint64_t tsri_block_balance(uint64_t block, int64_t count, bool sent)
{
    uint64_t hash = tsri_hash(tsri_hash(0, block), (uint64_t)count);
    return sent ? hash : -hash;
}

#endif
