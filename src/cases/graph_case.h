/* The cases of a case file that are graphs. */
#ifndef TSRI_CASES_GRAPH_CASE_H
#define TSRI_CASES_GRAPH_CASE_H

#include <tessera/cases.h>

#include "placement/layout_pool.h"

bool tsri_is_graph_case(const tsri_json *object);

/* Sets `memory_limit`, and `graph`, which must be destroyed even after a failure. */
tsr_status tsri_graph_case_read(tsri_layout_pool *pool, const tsri_json *object, tsr_case *c);

#endif
