/* What can be checked of a solution without running it. */
#ifndef TESTS_GRAPH_VALUES_AUDIT_H
#define TESTS_GRAPH_VALUES_AUDIT_H

#include "graph_values/reference.h"

/* Checks its tensors against the sample, the order of its instructions, and its figures for
 * traffic and memory. */
tsr_status audit(const sample *s, const whole_tensor *reference, const tsr_solution *solution);

#endif
