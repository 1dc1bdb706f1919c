#include "mapping/hints.h"

#include "base/integer.h"

int tsri_find_dim(int dim, int span, int ndim)
{
    dim += dim < 0 ? ndim + 1 - span : 0;
    return dim >= 0 && dim + span <= ndim ? dim : -1;
}

/* The shape before a step, as far as the one after it tells. */
static tsri_shape hint_before(const tsr_mapping *mapping, const tsri_rule_step *step,
                              tsri_shape shape)
{
    int span = step->operation == TSRI_RESHAPE ? step->to.count : 1;
    int dim = tsri_find_dim(step->dim, span, shape.ndim + (step->operation == TSRI_UNSTACK));
    int other = tsri_find_dim(step->other_dim, 1, shape.ndim);
    if (shape.ndim == TSRI_UNKNOWN || dim < 0 || (step->operation == TSRI_TRANSPOSE && other < 0) ||
        shape.ndim + step->from.count - span >= TSRI_PIECE_DIMS)
        return (tsri_shape){.ndim = TSRI_UNKNOWN};
    int64_t length = shape.lengths[dim];
    switch (step->operation) {
    case TSRI_TRANSPOSE:
        shape.lengths[dim] = shape.lengths[other];
        shape.lengths[other] = length;
        break;
    case TSRI_STACK:
        tsri_shape_remove(&shape, dim);
        break;
    case TSRI_UNSTACK:
        tsri_shape_insert(&shape, dim, TSRI_UNKNOWN);
        break;
    case TSRI_RESHAPE:
        length = 1;
        for (int i = 0; i < span; i++, tsri_shape_remove(&shape, dim))
            if (length < 0 || shape.lengths[dim] < 0 ||
                !tsri_checked_mul(length, shape.lengths[dim], &length))
                length = TSRI_UNKNOWN;
        for (int i = 0; i < step->from.count; i++) {
            int64_t given = TSRI_MAX(tsri_number_value(mapping, &step->from.items[i]), -1);
            tsri_shape_insert(&shape, dim + i, step->from.count == 1 ? length : given);
        }
        break;
    default:
        shape.lengths[dim] = TSRI_UNKNOWN;
    }
    return shape;
}

int64_t tsri_hinted_length(const tsri_hints *after, int part, int dim)
{
    dim = after ? tsri_find_dim(dim, 1, after->shapes[part].ndim) : -1;
    return dim < 0 ? TSRI_UNKNOWN : after->shapes[part].lengths[dim];
}

tsri_hints tsri_hints_before(const tsr_mapping *mapping, const tsri_rule_step *step,
                             const tsri_hints *after)
{
    bool joins = step->operation == TSRI_CONCATENATE || step->operation == TSRI_INTERLEAVE;
    bool splits = step->operation == TSRI_SPLIT || step->operation == TSRI_DEINTERLEAVE;
    tsri_hints before;
    for (int i = 0; i < TSRI_MAX_PARTS; i++)
        before.shapes[i] = hint_before(mapping, step, after->shapes[joins ? 0 : i]);
    int64_t total = 0;
    for (int i = 0; splits && i < step->parts; i++) {
        int64_t length = tsri_hinted_length(after, i, step->dim);
        if (total < 0 || length < 0 || !tsri_checked_add(total, length, &total))
            total = TSRI_UNKNOWN;
        if (before.shapes[0].ndim == TSRI_UNKNOWN)
            before.shapes[0] = before.shapes[i];
    }
    int dim = tsri_find_dim(step->dim, 1, before.shapes[0].ndim);
    if (splits && dim >= 0)
        before.shapes[0].lengths[dim] = total;
    return before;
}
