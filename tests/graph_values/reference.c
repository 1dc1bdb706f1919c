#include "graph_values/reference.h"

#include <math.h>
#include <string.h>

#include "graph_values/kernel.h"

static double draw_value(sample *s, const node *n)
{
    if (n->position_limit)
        return draw(s, n->position_limit);
    return n->dtype == TSR_I32 ? draw(s, 7) - 3 : (draw(s, 1 << 20) - (1 << 19)) / 400001.0;
}

static bool is_moderate(const node *n, const double *values)
{
    for (int i = 0; i < element_count(n); i++)
        if (!(fabs(values[i]) < 1e4))
            return false;
    return true;
}

static void find_operands(const node *op, const whole_tensor *tensors, const double **operands)
{
    for (int input = 0; input < op->input_count; input++)
        operands[input] = tensors[op->inputs[input]].value;
}

/* `varies` is set for the tensors that depend on an input with a gradient. */
static bool run_forward(sample *s, whole_tensor *tensors, bool *varies)
{
    bool is_stable = true;
    for (int n = 0; n < s->count; n++) {
        const node *op = &s->nodes[n];
        tensors[n].is_result = op->input_count || op->wanted;
        varies[n] = !op->input_count && s->backward;
        for (int input = 0; input < op->input_count; input++) {
            int used = op->inputs[input];
            tensors[used].is_result = s->nodes[used].wanted != NULL;
            varies[n] |= varies[used];
        }
        varies[n] &= op->dtype != TSR_I32 && !op->is_frozen;
        const double *operands[MOST_INPUTS] = {0};
        find_operands(op, tensors, operands);
        extent whole = whole_extent(op);
        if (op->input_count)
            is_stable &= kernel_apply(op, &whole, operands, tensors[n].value);
        for (int i = 0; !op->input_count && i < element_count(op); i++)
            tensors[n].value[i] = draw_value(s, op);
        is_stable &= is_moderate(op, tensors[n].value);
    }
    return is_stable;
}

bool reference_evaluate(sample *s, whole_tensor *tensors)
{
    memset(tensors, 0, (size_t)s->count * sizeof *tensors);
    bool varies[MOST_NODES] = {0};
    bool is_stable = run_forward(s, tensors, varies);
    for (int n = s->count; is_stable && n-- > 0;) {
        const node *op = &s->nodes[n];
        whole_tensor *own = &tensors[n];
        own->has_gradient |= own->is_result && varies[n];
        for (int i = 0; own->is_result && varies[n] && i < element_count(op); i++)
            own->gradient[i] += own->result_gradient[i] = draw_value(s, op);
        is_stable = is_moderate(op, own->gradient);
        const double *operands[MOST_INPUTS] = {0};
        find_operands(op, tensors, operands);
        extent whole = whole_extent(op);
        for (int input = 0; own->has_gradient && input < op->input_count; input++) {
            whole_tensor *used = &tensors[op->inputs[input]];
            if (!varies[op->inputs[input]])
                continue;
            used->has_gradient = true;
            kernel_differentiate(op, &whole, operands, own->gradient, input, used->gradient);
        }
    }
    return is_stable;
}
