/* Writing the search's decisions out as instructions. */
#ifndef TSRI_GRAPH_SOLUTION_H
#define TSRI_GRAPH_SOLUTION_H

#include "graph/flow.h"

/* The planner must accept every move. `flow` is scratch. */
tsr_status tsri_solution_create(tsri_model *model, const tsri_decision *decisions, tsri_flow *flow,
                                tsr_solution **out);

#endif
