/* The search for a graph's layouts. */
#ifndef TSRI_GRAPH_SEARCH_H
#define TSRI_GRAPH_SEARCH_H

#include <tessera/graph.h>

/* tsr_graph_search(). Without `proves` it treats the graph as a large one, so that a test can hold
 * what it finds beside the exact answer. */
tsr_status tsri_graph_search(const tsr_graph *graph, const tsr_einsum_opts *opts, bool proves,
                             tsr_solution **out);

#endif
