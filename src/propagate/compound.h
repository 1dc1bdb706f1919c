/* The lengths of labels in brackets, and which of them are cut together. */
#ifndef TSRI_PROPAGATE_COMPOUND_H
#define TSRI_PROPAGATE_COMPOUND_H

#include "propagate/equation.h"

/* `lengths` is by label. Refuses an overflow. */
tsr_status tsri_compound_length(const tsri_compound *compound, const int64_t *lengths,
                                int64_t *out);

/* Finds the lengths that are not `known` from the inputs' shapes, and checks them all. */
tsr_status tsri_compounds_solve(tsri_equation *equation, tsri_labels *known);

/* Sets `compounded` and `concatenated`, and merges the `parts` of each concatenation. Returns the
 * labels that must stay whole because no placement could cut them together. */
tsri_labels tsri_compounds_group(tsri_equation *equation);

#endif
