/* A sample evaluated on whole tensors, with no solution. */
#ifndef TESTS_GRAPH_VALUES_REFERENCE_H
#define TESTS_GRAPH_VALUES_REFERENCE_H

#include "graph_values/sample.h"

typedef struct whole_tensor {
    bool is_result;
    bool has_gradient;
    double value[MOST_ELEMENTS];
    double result_gradient[MOST_ELEMENTS]; /* What the caller supplies. */
    double gradient[MOST_ELEMENTS];
} whole_tensor;

/* Makes up the inputs and the results' gradients. `tensors` is by node. Returns false if the
 * sample is of no use, because its values are not finite or are swayed by rounding. */
bool reference_evaluate(sample *s, whole_tensor *tensors);

#endif
