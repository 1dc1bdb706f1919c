/* An operator whose equation and tensors have been checked against each other. */
#ifndef TSRI_PROPAGATE_OPERATOR_H
#define TSRI_PROPAGATE_OPERATOR_H

#include "placement/layout.h"
#include "propagate/equation.h"

/* Borrows the layouts. */
typedef struct tsri_operator {
    tsr_einsum einsum; /* With the previous result filled in. */
    tsri_equation equation;
    const tsr_mesh *mesh;         /* Where it runs. */
    bool chained[TSR_MAX_INPUTS]; /* The input is the previous result, as that was computed. */
} tsri_operator;

/* `previous` is the layout of the result before it in a chain, or NULL. `extras` is as for
 * tsri_equation_read(). */
tsr_status tsri_operator_init(const tsr_einsum *einsum, const tsr_layout *previous,
                              const tsri_extras *extras, tsri_operator *out);

/* Where an input is, or the result is wanted; NULL if that is left open. */
static inline const tsr_layout *tsri_operator_given(const tsri_operator *op, int term)
{
    if (term == op->equation.input_count)
        return op->einsum.wanted;
    return op->einsum.unplaced[term] ? NULL : op->einsum.inputs[term];
}

/* Refuses a wanted layout of another shape than the result's. */
tsr_status tsri_check_wanted(const tsr_layout *wanted, int ndim, const int64_t *shape);

static inline bool tsri_op_is_linear(tsr_op op)
{
    return op == TSR_SUM || op == TSR_AVG;
}

/* What joins the ranks' results where a reduced label is cut. One rank holds each position along an
 * index and the others give zeros, so those results are added. */
static inline tsr_op tsri_operator_reduction(const tsri_operator *op, int label)
{
    return label == op->equation.index ? TSR_SUM : op->einsum.reduction;
}

/* Whether the operator may be applied to an input's terms, and their results reduced after. */
bool tsri_operator_passes(const tsri_operator *op, int input, tsr_op partial);

#endif
