/* Prices of moves, from the planner. A search meets the same few layouts again and again, so each
 * is kept once and each move between two of them is planned once. */
#ifndef TSRI_PROPAGATE_PRICER_H
#define TSRI_PROPAGATE_PRICER_H

#include <tessera/einsum.h>

#include "base/arena.h"
#include "base/status.h"
#include "base/table.h"
#include "plan/plan.h"

typedef struct tsri_known {
    tsr_layout *layout;
    size_t index;                  /* Counts up from 0 as layouts become known. */
    int64_t longest[TSR_MAX_DIMS]; /* Of the local tensors. */
    int64_t largest;               /* The product of those. */
} tsri_known;

typedef struct tsri_price {
    const tsri_known *from;
    const tsri_known *to;
    tsr_dtype dtype;
    bool refused;
    bool in_place; /* The two layouts give each rank the same local tensor. */
    double seconds;
    int rank_count;           /* Of `received`; 0 if nothing is, or it is not kept. */
    const uint64_t *received; /* Bytes, by rank. */
} tsri_price;

typedef struct tsri_pricer {
    tsr_einsum_opts opts; /* With the defaults filled in. */
    bool keeps_received;
    tsri_arena arena;
    tsri_table layouts;
    tsri_table prices;
    char refusal[TSRI_MESSAGE_BYTES]; /* The planner's first. */
} tsri_pricer;

/* The pricer may be closed even if this fails. */
tsr_status tsri_pricer_open(const tsr_einsum_opts *opts, bool keeps_received, tsri_pricer *out);

void tsri_pricer_close(tsri_pricer *pricer);

/* Equal layouts give the same pointer. What these two give lives as long as the pricer. */
tsr_status tsri_pricer_know(tsri_pricer *pricer, const tsr_layout *layout, const tsri_known **out);

/* A move that the planner refuses has a price too. */
tsr_status tsri_pricer_price(tsri_pricer *pricer, const tsri_known *from, const tsri_known *to,
                             tsr_dtype dtype, const tsri_price **out);

#endif
