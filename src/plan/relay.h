/* The cost model of relays: whether a batch goes straight from its sources, down trees or along
 * chains, and in how many beats.
 *
 * A relay is a pipeline that advances in *beats*. In each, a rank takes the next piece of what it
 * imports, and passes on the piece that it took in the beat before. */
#ifndef TSRI_PLAN_RELAY_H
#define TSRI_PLAN_RELAY_H

#include "plan/plan.h"

/* Sets the relay of every hop. One choice serves the whole batch, since it shares the links. */
tsr_status tsri_plan_relays(tsr_plan *plan);

/* What the hops that run together ask of their pipeline. It starts as zeros. */
typedef struct tsri_relay_work {
    double link_bytes;   /* Through the busiest link. */
    double hidden_bytes; /* The time of fanning out within nodes, in bytes through a link. */
    int depth;           /* Of the deepest tree. */
    bool is_pipelined;
} tsri_relay_work;

/* Adds `times` runs of a hop, which may be a fraction. */
void tsri_relay_work_add(tsri_relay_work *work, const tsr_plan *plan, const tsri_hop *hop,
                         double times);

typedef struct tsri_pace {
    int beats;            /* Over which each transfer is spread; 0 for no pipeline. */
    uint64_t piece_bytes; /* A transfer is not cut into shorter pieces. */
} tsri_pace;

/* A net `in_stream_order` gets longer beats, since each is a launch. */
tsri_pace tsri_relay_pace(const tsr_plan *plan, const tsri_relay_work *work, bool in_stream_order);

#endif
