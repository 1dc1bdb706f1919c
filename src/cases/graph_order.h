/* Putting the operators of a graph in an order in which they can run. */
#ifndef TSRI_CASES_GRAPH_ORDER_H
#define TSRI_CASES_GRAPH_ORDER_H

#include <tessera/graph.h>

/* Fills `order` with the indices of `operators`, whose outputs must differ. They keep their order,
 * but that one which is needed before its turn comes just before its first use. An input that no
 * operator makes is taken to be there from the start.
 *
 * Fails with TSR_ERR_INVALID on a cycle. `culprit` is then the index of an operator in it. */
tsr_status tsri_graph_order(int count, const tsr_graph_operator *operators, int *order,
                            int *culprit);

#endif
