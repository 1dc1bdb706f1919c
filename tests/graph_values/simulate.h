/* Follows a solution's instructions on simulated ranks. */
#ifndef TESTS_GRAPH_VALUES_SIMULATE_H
#define TESTS_GRAPH_VALUES_SIMULATE_H

#include "graph_values/reference.h"

/* Each rank applies operators to its local tensors alone. A move does what its plan promises and no
 * more: it gives a Partial target arbitrary terms. Fails unless every value ends up as in
 * `reference`. The solution must have passed its audit. */
tsr_status simulate(const sample *s, const whole_tensor *reference, const tsr_solution *solution);

#endif
