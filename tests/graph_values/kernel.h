/* Any operator, as loops over row-major tensors. It knows nothing of ranks or layouts.
 *
 * Values are doubles whatever their dtype, except that an integer result is rounded. The parts of
 * concatenations lie along one line, and a tensor is zero along the parts that it lacks. */
#ifndef TESTS_GRAPH_VALUES_KERNEL_H
#define TESTS_GRAPH_VALUES_KERNEL_H

#include "graph_values/sample.h"

/* The indices along each label that the tensors hold. The loops use only how many there are,
 * except to look up a position. */
typedef struct extent {
    uint64_t held[MOST_LABELS];
} extent;

extent whole_extent(const node *op);

/* An average is over the indices that are held. Returns false if a rounding error in the operands
 * could change the result, or its gradient, by much. */
bool kernel_apply(const node *op, const extent *e, const double *const *operands, double *result);

/* Adds to `result`. An average is over all the indices. An operand that is NULL reads as NaN. */
void kernel_differentiate(const node *op, const extent *e, const double *const *operands,
                          const double *gradient, int input, double *result);

#endif
