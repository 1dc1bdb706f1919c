#include "kernels.h"

#include <math.h>
#include <string.h>

#include "launch.h"

/* Reads the lengths of the labels that are a dimension by themselves. Every label in a bracket is
 * one in some other term. */
static tsr_status read_lengths(const char *term, const tsr_layout *layout, int rank, int64_t *local,
                               int64_t *global)
{
    int64_t shape[TSR_MAX_DIMS];
    TRY(tsr_layout_local_shape(layout, rank, shape));
    for (int dim = 0; dim < tsr_layout_ndim(layout); dim++, term++) {
        if (*term == '(') {
            term += strcspn(term, ")");
        } else {
            local[*term - 'a'] = shape[dim];
            global[*term - 'a'] = tsr_layout_shape(layout)[dim];
        }
    }
    return TSR_OK;
}

/* A rank holds whole values of each label in a bracket, so the brackets can be ignored. */
static void find_strides(const char *term, const int64_t *lengths, int64_t *strides)
{
    int64_t stride = 1;
    for (size_t i = strcspn(term, ",-"); i-- > 0;) {
        if (term[i] != '(' && term[i] != ')') {
            strides[term[i] - 'a'] = stride;
            stride *= lengths[term[i] - 'a'];
        }
    }
}

static tsr_status find_positions(const tsr_layout *layout, int dim, int rank, int64_t *held)
{
    if (tsr_layout_shape(layout)[dim] > MOST_POSITIONS)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "an index has over %d positions", MOST_POSITIONS);
    tsr_range ranges[MOST_POSITIONS];
    size_t count;
    TRY(tsr_layout_ranges(layout, rank, dim, MOST_POSITIONS, ranges, &count));
    for (int position = 0; position < MOST_POSITIONS; position++)
        held[position] = -1;
    int64_t local = 0;
    for (const tsr_range *range = ranges; range < ranges + count; range++)
        for (int64_t position = range->begin; position < range->end; position++)
            held[position] = local++;
    return TSR_OK;
}

tsr_status loops_find(const tsr_graph_operator *op, const tsr_instruction *apply, int rank,
                      loops *out)
{
    const char *comma = strchr(op->equation, ',');
    const char *terms[] = {op->equation, comma ? comma + 1 : "", strchr(op->equation, '>') + 1};
    const tsr_value *values[] = {apply->operands[FIRST], apply->operands[SECOND], apply->result};
    const char *inner = op->index ? op->index : op->whole;
    *out = (loops){.steps = 1, .inner = -1, .local_count = 1, .global_count = 1};
    int64_t global[LABELS];
    for (int label = 0; label < LABELS; label++)
        out->lengths[label] = global[label] = 1;
    for (int t = 0; t < TERMS; t++)
        if (values[t])
            TRY(read_lengths(terms[t], values[t]->layout, rank, out->lengths, global));
    for (int t = 0; t < TERMS; t++)
        find_strides(terms[t], out->lengths, out->strides[t]);
    if (inner) {
        out->inner = *inner - 'a';
        out->inner_length = out->lengths[out->inner];
        out->lengths[out->inner] = global[out->inner] = 1;
    }
    for (int label = 0; label < LABELS; label++) {
        out->steps *= out->lengths[label];
        if (op->reduction == TSR_AVG && !strchr(terms[RESULT], 'a' + label)) {
            out->local_count *= (double)out->lengths[label];
            out->global_count *= (double)global[label];
        }
    }
    if (!op->index)
        return TSR_OK;
    const int indexed_dim = (int)strcspn(terms[SECOND], op->index);
    return find_positions(apply->operands[SECOND]->layout, indexed_dim, rank, out->held);
}

void kernel_run(kernel *step, const loops *l, const arguments *a)
{
    for (int64_t i = 0; i < l->steps; i++) {
        int64_t at[TERMS] = {0};
        int64_t rest = i;
        for (int label = 0; rest > 0; rest /= l->lengths[label++])
            for (int t = 0; t < TERMS; t++)
                at[t] += rest % l->lengths[label] * l->strides[t][label];
        step(l, a, at);
    }
}

static const double *operand(const arguments *a, const int64_t *at, int input)
{
    return (const double *)a->operands[input] + at[input];
}

/* The ranks' averages are averaged in turn, so each divides by its own count. A gradient is taken
 * with respect to the finished average, and so divides by the count of all the ranks. */
static void add_term(const loops *l, const arguments *a, const int64_t *at, double value)
{
    a->result[at[RESULT]] += value / l->local_count;
}

static void add_slope(const loops *l, const arguments *a, const int64_t *at, double slope)
{
    a->result[at[a->input]] += a->gradient[at[RESULT]] * slope / l->global_count;
}

/* A gradient is not given the operand that it is taken for, so what is left is its slope. */
void multiply(const loops *l, const arguments *a, const int64_t *at)
{
    double product = 1;
    for (int input = FIRST; input <= SECOND; input++)
        product *= a->operands[input] ? *operand(a, at, input) : 1;
    if (a->gradient)
        add_slope(l, a, at, product);
    else
        add_term(l, a, at, product);
}

void add(const loops *l, const arguments *a, const int64_t *at)
{
    if (a->gradient)
        add_slope(l, a, at, 1);
    else
        add_term(l, a, at, *operand(a, at, FIRST) + *operand(a, at, SECOND));
}

/* A position that another rank holds adds nothing here. */
void pick(const loops *l, const arguments *a, const int64_t *at)
{
    const int64_t local = l->held[((const int32_t *)a->operands[FIRST])[at[FIRST]]];
    if (local < 0)
        return;
    const int64_t picked[] = {at[FIRST], at[SECOND] + local * l->strides[SECOND][l->inner],
                              at[RESULT]};
    if (a->gradient)
        add_slope(l, a, picked, 1);
    else
        add_term(l, a, picked, *operand(a, picked, SECOND));
}

void swiglu(const loops *l, const arguments *a, const int64_t *at)
{
    const double gate = *operand(a, at, FIRST);
    const double up = *operand(a, at, SECOND);
    const double sigmoid = 1 / (1 + exp(-gate));
    if (!a->gradient)
        add_term(l, a, at, gate * sigmoid * up);
    else if (a->input == FIRST)
        add_slope(l, a, at, sigmoid * (1 + gate * (1 - sigmoid)) * up);
    else
        add_slope(l, a, at, gate * sigmoid);
}

void rms_norm(const loops *l, const arguments *a, const int64_t *at)
{
    const int64_t n = l->inner_length;
    const double *x = operand(a, at, FIRST);
    const double *gain = operand(a, at, SECOND);
    const double *dy = a->gradient ? a->gradient + at[RESULT] : NULL;
    double square = 1e-6;
    double along = 0;
    for (int64_t i = 0; i < n; i++) {
        square += x[i] * x[i] / (double)n;
        along += dy ? dy[i] * gain[i] * x[i] / (double)n : 0;
    }
    double *out = a->result + at[dy ? a->input : RESULT];
    for (int64_t i = 0; i < n; i++) {
        if (!dy)
            out[i] += x[i] * gain[i] / sqrt(square);
        else if (a->input == FIRST)
            out[i] += (dy[i] * gain[i] - x[i] * along / square) / sqrt(square);
        else
            out[i] += dy[i] * x[i] / sqrt(square);
    }
}

/* `mask` may be NULL. */
static double log_sum_exp(int64_t n, const double *x, const double *mask)
{
    double most = -INFINITY;
    for (int64_t i = 0; i < n; i++)
        most = fmax(most, x[i] + (mask ? mask[i] : 0));
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += exp(x[i] + (mask ? mask[i] : 0) - most);
    return most + log(sum);
}

void masked_softmax(const loops *l, const arguments *a, const int64_t *at)
{
    const double *x = operand(a, at, FIRST);
    const double *mask = operand(a, at, SECOND);
    const double *dy = a->gradient ? a->gradient + at[RESULT] : NULL;
    const double shift = log_sum_exp(l->inner_length, x, mask);
    double mean = 0;
    for (int64_t i = 0; dy && i < l->inner_length; i++)
        mean += dy[i] * exp(x[i] + mask[i] - shift);
    for (int64_t i = 0; i < l->inner_length; i++)
        a->result[at[RESULT] + i] += exp(x[i] + mask[i] - shift) * (dy ? dy[i] - mean : 1);
}

void negative_log_softmax(const loops *l, const arguments *a, const int64_t *at)
{
    const double *x = operand(a, at, FIRST);
    const double *dy = a->gradient ? a->gradient + at[RESULT] : NULL;
    const double shift = log_sum_exp(l->inner_length, x, NULL);
    double sum = 0;
    for (int64_t i = 0; dy && i < l->inner_length; i++)
        sum += dy[i];
    for (int64_t i = 0; i < l->inner_length; i++)
        a->result[at[RESULT] + i] += dy ? exp(x[i] - shift) * sum - dy[i] : shift - x[i];
}
