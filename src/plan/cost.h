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

/* Adds the `recv` and `imported` of a plan of one move to `loads`, which is indexed by rank. It
 * counts as tsr_plan_cost() does, but is quicker because it leaves `send` undefined. */
tsr_status tsri_plan_received(const tsr_plan *plan, tsri_load *loads, int *rounds);

#endif
