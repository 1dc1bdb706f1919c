#include "propagate/operator.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/status.h"

tsr_status tsri_check_wanted(const tsr_layout *wanted, int ndim, const int64_t *shape)
{
    if (wanted->ndim != ndim)
        return tsri_fail(TSR_ERR_INVALID, "the result has %d dimensions and the wanted layout %d",
                         ndim, wanted->ndim);
    for (int dim = 0; dim < ndim; dim++)
        if (wanted->shape[dim] != shape[dim])
            return tsri_fail(TSR_ERR_INVALID,
                             "dimension %d has length %" PRId64 " in the result and %" PRId64
                             " in the wanted layout",
                             dim, shape[dim], wanted->shape[dim]);
    return TSR_OK;
}

static tsr_status check_arithmetic(const tsr_einsum *einsum)
{
    if (!tsr_dtype_size(einsum->dtype))
        return tsri_fail(TSR_ERR_INVALID, "dtype %d is not a type", (int)einsum->dtype);
    if ((unsigned)einsum->combine > TSR_COMBINE_OTHER)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a way to combine", (int)einsum->combine);
    if (!tsr_op_name(einsum->reduction))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a reduction", (int)einsum->reduction);
    return tsri_op_check(einsum->reduction, einsum->dtype);
}

tsr_status tsri_operator_init(const tsr_einsum *einsum, const tsr_layout *previous,
                              const tsri_extras *extras, tsri_operator *out)
{
    *out = (tsri_operator){.einsum = *einsum};
    if (!einsum->equation)
        return tsri_fail(TSR_ERR_INVALID, "the equation is NULL");
    TSRI_TRY(check_arithmetic(einsum));
    int count = tsri_equation_input_count(einsum->equation);
    for (int input = 0; input < count && input < TSR_MAX_INPUTS; input++) {
        out->chained[input] = !einsum->inputs[input];
        if (out->chained[input]) {
            out->einsum.inputs[input] = previous;
            out->einsum.unplaced[input] = false;
        }
    }
    TSRI_TRY(tsri_equation_read(einsum->equation, out->einsum.inputs, extras, &out->equation));
    out->mesh = tsr_layout_mesh(out->einsum.inputs[0]);
    const tsri_term *result = &out->equation.terms[count];
    return einsum->wanted ? tsri_check_wanted(einsum->wanted, result->ndim, result->shape) : TSR_OK;
}

bool tsri_operator_passes(const tsri_operator *op, int input, tsr_op partial)
{
    const tsr_einsum *einsum = &op->einsum;
    bool linear = tsri_op_is_linear(partial) &&
                  (!op->equation.reduces || tsri_op_is_linear(einsum->reduction));
    if (einsum->combine == TSR_COMBINE_OTHER || (op->equation.index >= 0 && input == 0))
        return false;
    if (einsum->combine == TSR_COMBINE_QUOTIENT) /* Integer division rounds each term. */
        return linear && input == 0 && tsri_dtype_is_inexact(einsum->dtype);
    if (op->equation.input_count > 1)
        return linear;
    /* A transpose does no arithmetic, and a maximum of maxima may be taken in either order. */
    return linear || !op->equation.reduces || partial == einsum->reduction;
}
