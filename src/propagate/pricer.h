/* Prices of moves, from the planner. A search meets the same few layouts again and again, so each
 * is kept once and each move between two of them is planned once. */
#ifndef TSRI_PROPAGATE_PRICER_H
#define TSRI_PROPAGATE_PRICER_H

#include <tessera/einsum.h>

#include "base/arena.h"
#include "base/status.h"
#include "base/table.h"
#include "plan/plan.h"

typedef struct tsri_interned {
    tsr_layout *layout;
    size_t index;                  /* Layouts are numbered from 0 as they are interned. */
    int64_t longest[TSR_MAX_DIMS]; /* Of the local tensors. */
    int64_t largest;               /* The elements of the largest local tensor. */
} tsri_interned;

typedef struct tsri_price {
    const tsri_interned *from;
    const tsri_interned *to;
    tsr_dtype dtype;
    bool refused;
    bool in_place; /* The two layouts give each rank the same local tensor. */
    bool aliases;  /* They do, though their placements may be written differently. */
    double seconds;
    int rank_count;           /* The length of `received`; 0 if it is NULL. */
    const uint64_t *received; /* Bytes, by rank. */
} tsri_price;

typedef struct tsri_pricer {
    tsr_einsum_opts opts; /* With the defaults filled in. */
    bool keeps_received;
    tsri_arena arena;
    tsri_table layouts;
    tsri_table prices;
    double boxes_planned;             /* A measure of the time that the planner has taken. */
    char refusal[TSRI_MESSAGE_BYTES]; /* The planner's first refusal. */
} tsri_pricer;

/* The pricer may be closed even if this fails. */
tsr_status tsri_pricer_open(const tsr_einsum_opts *opts, bool keeps_received, tsri_pricer *out);

void tsri_pricer_close(tsri_pricer *pricer);

/* Equal layouts give the same pointer, which lives as long as the pricer. */
tsr_status tsri_pricer_intern(tsri_pricer *pricer, const tsr_layout *layout,
                              const tsri_interned **out);

/* The price lives as long as the pricer. A move that the planner refuses has one too. */
tsr_status tsri_pricer_price(tsri_pricer *pricer, const tsri_interned *from,
                             const tsri_interned *to, tsr_dtype dtype, const tsri_price **out);

/* The seconds for an operator that reads and writes so many bytes. */
static inline double tsri_pricer_compute(const tsri_pricer *pricer, double flops, double bytes)
{
    return flops / pricer->opts.flop_rate + bytes / pricer->opts.memory_rate;
}

#endif
