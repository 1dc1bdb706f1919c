/* A plan's traffic, in all or step by step. */
#ifndef TSRI_PLAN_COST_H
#define TSRI_PLAN_COST_H

#include "plan/load.h"
#include "plan/plan.h"

enum {
    TSRI_ALL_STEPS = -1
};

/* The floor and the scratch are those of the whole plan, and are set only for TSRI_ALL_STEPS. */
tsr_status tsri_plan_cost(const tsr_plan *plan, int step, tsr_cost *cost);

/* Adds `recv` and `imported`, as tsr_plan_cost() counts them, to `loads`, which is indexed by rank.
 * It is quicker for not asking who sends, so `send` means nothing after it. The plan has one move.
 */
tsr_status tsri_plan_received(const tsr_plan *plan, tsri_load *loads, int *rounds);

#endif
