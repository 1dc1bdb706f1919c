#include "graph_values/kernel.h"

#include <math.h>

enum {
    ABSENT = -1
};

static const double tie = 1e-7; /* Values this close to a maximum share its gradient. */

/* One step of the loops: an offset into each term. */
typedef struct point {
    int offsets[MOST_INPUTS + 1];
    bool is_missed; /* The position is not held, and gives zero. */
} point;

typedef struct loops {
    const node *op;
    const extent *e;
    const double *const *operands;
    int lengths[MOST_LABELS];
    int at[MOST_LABELS];
    unsigned other_parts; /* Than the one that the loops are in. */
    int count;
    point points[MOST_POINTS];
} loops;

extent whole_extent(const node *op)
{
    extent e = {0};
    for (int label = 0; label < op->label_count; label++)
        e.held[label] = ((uint64_t)1 << op->lengths[label]) - 1;
    return e;
}

static int index_in(const loops *l, const dimension *dim)
{
    int index = 0;
    for (int i = 0; i < dim->count && !dim->broadcasts; i++) {
        int label = dim->labels[i];
        bool is_elsewhere = has(l->other_parts, label);
        if (dim->is_concatenation && !is_elsewhere)
            return index + l->at[label];
        if (!dim->is_concatenation && is_elsewhere)
            return ABSENT;
        index = is_elsewhere ? index + l->lengths[label] : index * l->lengths[label] + l->at[label];
    }
    return dim->is_concatenation ? ABSENT : index;
}

static int offset_in(const loops *l, const term *t)
{
    int offset = 0;
    for (const dimension *dim = t->dims; dim < t->dims + t->ndim; dim++) {
        int index = index_in(l, dim);
        if (index == ABSENT)
            return ABSENT;
        offset = offset * dimension_length(dim, l->lengths) + index;
    }
    return offset;
}

static void add_point(loops *l)
{
    const node *op = l->op;
    point p = {0};
    if (op->index != NO_LABEL) {
        double given = l->operands[0] ? l->operands[0][offset_in(l, &op->terms[0])] : -1;
        uint64_t position = given >= 0 && given < MOST_LENGTH ? (uint64_t)1 << (int)given : 0;
        p.is_missed = !(l->e->held[op->index] & position);
        l->at[op->index] = __builtin_popcountll(l->e->held[op->index] & (position - 1));
        if (p.is_missed && !has(reduced_labels(op), op->index))
            return;
    }
    for (int t = 0; t <= op->input_count; t++)
        p.offsets[t] = offset_in(l, &op->terms[t]);
    if (p.offsets[op->input_count] != ABSENT)
        l->points[l->count++] = p;
}

static void loop_from(loops *l, int label)
{
    if (label == l->op->label_count)
        add_point(l);
    else if (label == l->op->index || has(l->other_parts, label))
        loop_from(l, label + 1);
    else
        for (l->at[label] = 0; l->at[label] < l->lengths[label]; l->at[label]++)
            loop_from(l, label + 1);
}

static void list_points(const node *op, const extent *e, const double *const *operands, loops *l)
{
    l->op = op;
    l->e = e;
    l->operands = operands;
    l->count = 0;
    for (int label = 0; label < MOST_LABELS; label++) {
        l->lengths[label] = __builtin_popcountll(e->held[label]);
        l->at[label] = 0;
    }
    unsigned left = op->parts;
    do {
        l->other_parts = op->parts & ~(left & -left);
        loop_from(l, 0);
        left &= left - 1;
    } while (left);
}

/* What an average divides by. A position picks one value along its label. */
static double divisor(const node *op, const int *lengths)
{
    double count = 1;
    double along_parts = reduced_labels(op) & op->parts ? 0 : 1;
    for (int label = 0; label < op->label_count; label++) {
        if (has(reduced_labels(op) & op->parts, label))
            along_parts += lengths[label];
        else if (has(reduced_labels(op), label) && label != op->index)
            count *= lengths[label];
    }
    return op->reduction == TSR_AVG ? count * along_parts : 1;
}

static double operand(const loops *l, const point *p, int input)
{
    if (p->offsets[input] == ABSENT)
        return 0;
    return l->operands[input] ? l->operands[input][p->offsets[input]] : NAN;
}

/* The combined value; or its derivative by the input `by`, unless that is ABSENT. A quotient is
 * a / (1 + b^2), which has no pole, and "other" is the sine of a weighted sum. */
static double combine(const loops *l, const point *p, int by)
{
    const node *op = l->op;
    int first = op->index != NO_LABEL;
    double product = 1;
    double sum = 0;
    double slope = 0;
    for (int input = first; input < op->input_count; input++) {
        double x = operand(l, p, input);
        double weight = input == first ? 1 : -input;
        sum += weight * x;
        slope += input == by ? weight : 0;
        if (op->combine == TSR_COMBINE_QUOTIENT && input > first)
            product *= (input == by ? -2 * x / (1 + x * x) : 1) / (1 + x * x);
        else if (input != by)
            product *= x;
    }
    if (p->is_missed)
        return 0;
    if (op->joins || op->combine == TSR_COMBINE_SUM)
        return by == ABSENT ? sum : slope;
    if (op->combine == TSR_COMBINE_OTHER)
        return by == ABSENT ? sin(sum + 1) : slope * cos(sum + 1);
    return product;
}

static double to_integer(double value, bool *is_stable)
{
    *is_stable &= fabs(value - round(value)) < 0.5 - 1e-6;
    return round(value);
}

static bool reduce(const loops *l, double *result)
{
    const node *op = l->op;
    const term *t = &op->terms[op->input_count];
    int count = 1;
    for (int dim = 0; dim < t->ndim; dim++)
        count *= dimension_length(&t->dims[dim], l->lengths);
    for (int i = 0; i < count; i++)
        result[i] = op->reduction == TSR_MAX ? -INFINITY : 0;
    bool is_stable = true;
    for (const point *p = l->points; p < l->points + l->count; p++) {
        double value = combine(l, p, ABSENT);
        if (op->dtype == TSR_I32 && !op->rounds_total)
            value = to_integer(value, &is_stable);
        double *total = &result[p->offsets[op->input_count]];
        *total = op->reduction == TSR_MAX && !isnan(value) ? fmax(*total, value) : *total + value;
    }
    double share = 1 / divisor(op, l->lengths);
    for (int i = 0; i < count; i++)
        result[i] = op->rounds_total ? to_integer(result[i], &is_stable) : result[i] * share;
    return is_stable;
}

bool kernel_apply(const node *op, const extent *e, const double *const *operands, double *result)
{
    loops l;
    list_points(op, e, operands, &l);
    bool is_stable = reduce(&l, result);
    for (const point *p = l.points; op->reduction == TSR_MAX && p < l.points + l.count; p++) {
        double gap = result[p->offsets[op->input_count]] - combine(&l, p, ABSENT);
        is_stable &= fabs(gap - tie) > tie / 2;
    }
    return is_stable;
}

void kernel_differentiate(const node *op, const extent *e, const double *const *operands,
                          const double *gradient, int input, double *result)
{
    loops l;
    double maxima[MOST_ELEMENTS] = {0};
    list_points(op, e, operands, &l);
    if (op->reduction == TSR_MAX)
        reduce(&l, maxima);
    double share = 1 / divisor(op, op->lengths);
    for (const point *p = l.points; p < l.points + l.count; p++) {
        int offset = p->offsets[op->input_count];
        if (p->is_missed || p->offsets[input] == ABSENT)
            continue;
        double gap = op->reduction == TSR_MAX ? maxima[offset] - combine(&l, p, ABSENT) : 0;
        if (isnan(gap))
            result[p->offsets[input]] = NAN;
        else if (gap < tie)
            result[p->offsets[input]] += gradient[offset] * share * combine(&l, p, input);
    }
}
