#include "graph_values/simulate.h"

#include <string.h>

#include "graph_values/kernel.h"
#include "graph_values/shards.h"

typedef struct machine {
    const sample *s;
    const whole_tensor *reference;
    const tsr_solution *solution;
    shards *values;
    extent extents[MOST_NODES][MOST_RANKS]; /* Kept from the forward pass. */
} machine;

/* Adds to `e` the indices along each label that make up the indices `held` of a dimension. */
static void project(const node *op, const dimension *dim, uint64_t held, extent *e)
{
    for (; held && !dim->broadcasts; held &= held - 1) {
        int index = __builtin_ctzll(held);
        for (int i = 0; i < dim->count; i++) {
            int label = dim->labels[dim->is_concatenation ? i : dim->count - 1 - i];
            int length = op->lengths[label];
            if (!dim->is_concatenation || (index >= 0 && index < length))
                e->held[label] |= (uint64_t)1 << index % length;
            index = dim->is_concatenation ? index - length : index / length;
        }
    }
}

/* The indices of a dimension that follow from those of its labels. */
static uint64_t expand(const node *op, const dimension *dim, const extent *e)
{
    uint64_t held = 0;
    for (int index = 0; index < dimension_length(dim, op->lengths); index++) {
        extent needed = {0};
        project(op, dim, (uint64_t)1 << index, &needed);
        bool is_held = true;
        for (int i = 0; i < dim->count; i++)
            is_held &= !(needed.held[dim->labels[i]] & ~e->held[dim->labels[i]]);
        held |= (uint64_t)is_held << index;
    }
    return held;
}

static extent find_extent(const node *op, const tsr_instruction *apply, int rank)
{
    extent e = {0};
    for (int t = 0; t <= op->input_count; t++) {
        const tsr_value *value = t < op->input_count ? apply->operands[t] : apply->result;
        for (int dim = 0; dim < op->terms[t].ndim; dim++)
            project(op, &op->terms[t].dims[dim], shards_held(value->layout, rank, dim), &e);
    }
    return e;
}

static tsr_status check_lined_up(const node *op, int t, const tsr_value *value, int rank,
                                 const extent *e)
{
    for (int dim = 0; value && dim < op->terms[t].ndim; dim++)
        if (shards_held(value->layout, rank, dim) != expand(op, &op->terms[t].dims[dim], e))
            return tsr_fail(TSR_ERR_MISMATCH,
                            "on rank %d, dimension %d of term %d does not line up with the others",
                            rank, dim, t);
    return TSR_OK;
}

/* A label that only an empty product has is seen as empty, so it is not judged. */
static tsr_status check_cuts(const node *op, const tsr_instruction *next, const extent *e)
{
    unsigned cut = 0;
    for (int axis = 0; axis < TSR_MAX_AXES; axis++) {
        char letter = next->cuts[axis];
        unsigned labels = letter == '.' ? op->ellipsis : letter ? 1U << (letter - 'a') : 0;
        labels |= labels & op->parts ? op->parts : 0;
        char pin = op->cuts[0] ? op->cuts[axis] : '?';
        if (pin == '-' ? letter != 0 : pin >= 'a' && !has(labels, pin - 'a'))
            return tsr_fail(TSR_ERR_MISMATCH, "axis %d does not keep to its pin", axis);
        cut |= labels;
    }
    /* An axis that cuts the major label of a product may go on into the next. */
    unsigned spanned = 0;
    for (const term *t = op->terms; t <= op->terms + op->input_count; t++)
        for (const dimension *dim = t->dims; dim < t->dims + t->ndim; dim++)
            for (int i = 1; i < dim->count && !dim->is_concatenation; i++)
                spanned |= (unsigned)has(cut, dim->labels[i - 1]) << dim->labels[i];
    extent whole = whole_extent(op);
    for (int label = 0; label < op->label_count; label++)
        if (has(cut | (spanned & ~op->whole), label)
                ? has(op->whole, label)
                : e->held[label] && e->held[label] != whole.held[label])
            return tsr_fail(TSR_ERR_MISMATCH, "%c is cut, but should be whole", 'a' + label);
    return TSR_OK;
}

static tsr_status compute(machine *m, const tsr_instruction *next, int rank)
{
    const node *op = &m->s->nodes[place_of(next->name)];
    extent *e = &m->extents[place_of(next->name)][rank];
    bool is_forward = next->kind == TSR_INSTRUCTION_APPLY;
    if (is_forward)
        *e = find_extent(op, next, rank);
    const double *operands[MOST_INPUTS] = {0};
    for (int input = 0; input < op->input_count; input++) {
        TSRI_TRY(check_lined_up(op, input, next->operands[input], rank, e));
        if (next->operands[input])
            operands[input] = m->values[next->operands[input]->index].of_rank[rank];
    }
    TSRI_TRY(check_lined_up(op, is_forward ? op->input_count : next->input, next->result, rank, e));
    TSRI_TRY(check_lined_up(op, op->input_count, next->gradient, rank, e));
    TSRI_TRY(check_cuts(op, next, e));
    double *result = m->values[next->result->index].of_rank[rank];
    if (is_forward)
        kernel_apply(op, e, operands, result);
    else
        kernel_differentiate(op, e, operands, m->values[next->gradient->index].of_rank[rank],
                             next->input, result);
    return TSR_OK;
}

static tsr_status follow(machine *m, const tsr_instruction *next)
{
    shards *result = &m->values[next->result->index];
    if (!next->accumulates)
        memset(result, 0, sizeof *result);
    if (next->kind == TSR_INSTRUCTION_MOVE) {
        const tsr_move *move = tsr_plan_move(next->plan, 0);
        double whole[MOST_ELEMENTS];
        TSRI_TRY(shards_gather(move->from, &m->values[next->operands[0]->index], whole));
        shards_add(move->to, whole, next->result->index, result);
        return TSR_OK;
    }
    for (int position = 0; position < tsr_mesh_size(m->s->mesh); position++)
        TSRI_TRY(compute(m, next, tsr_mesh_rank(m->s->mesh, position)));
    return TSR_OK;
}

static void supply(machine *m, const tsr_value *value, const double *whole)
{
    if (value)
        shards_add(value->layout, whole, value->index, &m->values[value->index]);
}

static tsr_status compare(const machine *m, const tsr_value *value)
{
    int n = place_of(value->name);
    const double *want = value->is_gradient ? m->reference[n].gradient : m->reference[n].value;
    const char *what = value->is_gradient ? "the gradient of" : "tensor";
    double got[MOST_ELEMENTS];
    if (shards_gather(value->layout, &m->values[value->index], got) != TSR_OK)
        return tsr_fail(TSR_ERR_MISMATCH, "%s %d: %s", what, n, tsr_last_error());
    for (int i = 0; i < element_count(&m->s->nodes[n]); i++)
        if (!nearly_equal(got[i], want[i]))
            return tsr_fail(TSR_ERR_MISMATCH, "%s %d: element %d is %.9g, not %.9g", what, n, i,
                            got[i], want[i]);
    return TSR_OK;
}

static tsr_status run(machine *m)
{
    const tsr_solution *solution = m->solution;
    for (int n = 0; n < m->s->count; n++) {
        const tsr_placed_tensor *placed = solution->tensors[n];
        supply(m, placed->is_input ? placed->value : NULL, m->reference[n].value);
        supply(m, placed->result_gradient, m->reference[n].result_gradient);
    }
    for (size_t i = 0; i < solution->instruction_count; i++) {
        const tsr_instruction *next = solution->instructions[i];
        if (follow(m, next) != TSR_OK)
            return tsr_fail(TSR_ERR_MISMATCH, "instruction %zu: %s", i, tsr_last_error());
        if (!next->result->is_gradient)
            TSRI_TRY(compare(m, next->result));
    }
    for (int n = m->s->count; n-- > 0;) {
        const tsr_placed_tensor *placed = solution->tensors[n];
        TSRI_TRY(placed->result ? compare(m, placed->result) : TSR_OK);
        TSRI_TRY(placed->gradient ? compare(m, placed->gradient) : TSR_OK);
    }
    return TSR_OK;
}

tsr_status simulate(const sample *s, const whole_tensor *reference, const tsr_solution *solution)
{
    machine m = {s, reference, solution, .values = calloc(solution->value_count, sizeof(shards))};
    tsr_status status = m.values ? run(&m) : TSR_ERR_NOMEM;
    free(m.values);
    return status;
}
