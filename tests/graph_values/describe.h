/* A sample in the library's notation. */
#ifndef TESTS_GRAPH_VALUES_DESCRIBE_H
#define TESTS_GRAPH_VALUES_DESCRIBE_H

#include "base/text.h"
#include "graph_values/sample.h"

void describe_term(const node *op, int which, tsri_text *text);

/* Pins that the library refuses are taken out of the sample. Destroy `out` even after a failure. */
tsr_status describe_graph(sample *s, tsr_graph **out);

/* For a failure's report. `solution` may be NULL. */
void describe_print(const sample *s, const tsr_solution *solution);

#endif
