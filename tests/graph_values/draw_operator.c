/* Random operators over the tensors that a sample already has. */
#include "graph_values/sample.h"

static int add_label(node *op, int length)
{
    op->lengths[op->label_count] = length;
    return op->label_count++;
}

static dimension plain(int label)
{
    return (dimension){.count = 1, .labels = {label}};
}

/* Labels are left over for the plain dimensions of all the terms. */
static bool has_spare_labels(const node *op)
{
    return op->label_count < MOST_LABELS - MOST_DIMS * MOST_INPUTS - 4;
}

static dimension new_dimension(sample *s, node *op, int length)
{
    int way = length > 1 && has_spare_labels(op) ? draw(s, 8) : -1;
    if (way == 0 && !op->parts) {
        dimension sum = {.is_concatenation = true};
        for (int left = length; left > 0; left -= op->lengths[sum.labels[sum.count++]]) {
            int part = sum.count == 2 || left == 1 || (sum.count && !one_in(s, 3))
                           ? left
                           : 1 + draw(s, left - 1);
            sum.labels[sum.count] = add_label(op, part);
        }
        op->parts = dimension_labels(&sum);
        return sum;
    }
    dimension product = {0};
    for (int tries = way == 1 || way == 2 ? 8 : 0; tries > 0 && product.count < 2; tries--) {
        int factor = 1 + draw(s, length);
        if (length % factor == 0 && ((factor > 1 && factor < length) || one_in(s, 12))) {
            product.labels[product.count++] = add_label(op, factor);
            length /= factor;
        }
    }
    product.labels[product.count++] = add_label(op, length);
    return product;
}

/* A dimension of an earlier input, or one of its labels. It has no labels if none was found. */
static dimension earlier_dimension(sample *s, const node *op, unsigned avoided)
{
    const term *t = &op->terms[draw(s, MOST_INPUTS)];
    if (!t->ndim)
        return (dimension){0};
    dimension dim = t->dims[draw(s, t->ndim)];
    if (dim.count > 1 && one_in(s, 2))
        dim = plain(dim.labels[draw(s, dim.count)]);
    dim.broadcasts = false;
    return dimension_labels(&dim) & avoided ? (dimension){0} : dim;
}

/* The labels that a term may not take again. */
static unsigned taken(const node *op, const term *t)
{
    return term_labels(t) | (term_labels(t) & op->parts ? op->parts : 0);
}

static bool may_broadcast(const node *op, const dimension *dim)
{
    return dim->count == 1 && !has(op->parts, dim->labels[0]);
}

/* A diagonal's dimensions are equally long, so none of them broadcasts. */
static unsigned broadcast_labels(const term *t)
{
    unsigned labels = 0;
    for (int dim = 0; dim < t->ndim; dim++)
        labels |= t->dims[dim].broadcasts ? dimension_labels(&t->dims[dim]) : 0;
    return labels;
}

static void use_tensor(sample *s, node *op, int input, int place)
{
    const node *used = &s->nodes[place];
    term *t = &op->terms[input];
    op->inputs[input] = place;
    while (t->ndim < used->ndim) {
        int length = (int)used->shape[t->ndim];
        bool allows_diagonal = one_in(s, 12);
        unsigned avoided = allows_diagonal ? op->parts | broadcast_labels(t) : taken(op, t);
        dimension dim = {0};
        for (int tries = one_in(s, 6) ? 0 : 24; tries > 0 && !dim.count; tries--) {
            dim = earlier_dimension(s, op, avoided);
            dim.broadcasts = length == 1 && may_broadcast(op, &dim) &&
                             !(dimension_labels(&dim) & term_labels(t));
            if (dimension_length(&dim, op->lengths) != length)
                dim = (dimension){0};
        }
        if (!dim.count && (length != 1 || one_in(s, 2)))
            dim = new_dimension(s, op, length);
        t->dims[t->ndim++] = dim;
    }
}

static void make_input(sample *s, node *op, int input)
{
    const term *t = &op->terms[input];
    int64_t shape[MOST_DIMS];
    for (int dim = 0; dim < t->ndim; dim++)
        shape[dim] = dimension_length(&t->dims[dim], op->lengths);
    op->inputs[input] = sample_add_input(s, t->ndim, shape);
}

static void use_new_input(sample *s, node *op, int input, unsigned avoided)
{
    term *t = &op->terms[input];
    for (int ndim = 1 + draw(s, 3); t->ndim < ndim;) {
        dimension dim = {0};
        for (int tries = one_in(s, 4) ? 0 : 12; tries > 0 && !dim.count; tries--)
            dim = earlier_dimension(s, op, avoided | taken(op, t));
        dim.broadcasts = may_broadcast(op, &dim) && one_in(s, 8);
        t->dims[t->ndim] = dim.count ? dim : plain(add_label(op, sample_length(s)));
        t->ndim++;
    }
    make_input(s, op, input);
}

/* Recent tensors are the likelier, so that graphs are deep. */
static int pick_tensor(sample *s)
{
    return one_in(s, 2) ? s->count - 1 : draw(s, s->count);
}

/* Gives the first input a second that differs in one dimension, and returns their join. */
static dimension join_inputs(sample *s, node *op)
{
    int at = op->terms[0].ndim ? draw(s, op->terms[0].ndim) : 0;
    const dimension *first = &op->terms[0].dims[at];
    int label = first->labels[first->is_concatenation ? draw(s, first->count) : 0];
    if (!first->is_concatenation && (first->count != 1 || op->parts || first->broadcasts))
        return (dimension){0};
    op->terms[1] = op->terms[0];
    bool is_twice = !first->is_concatenation && one_in(s, 3);
    int other = add_label(op, is_twice ? op->lengths[label] : sample_length(s));
    op->terms[1].dims[at] = plain(other);
    op->parts |= 1U << label | 1U << other;
    op->inputs[1] = op->inputs[0];
    if (!is_twice)
        make_input(s, op, 1);
    op->input_count = 2;
    op->joins = true;
    return one_in(s, 2) ? (dimension){2, {label, other}, .is_concatenation = true}
                        : (dimension){2, {other, label}, .is_concatenation = true};
}

/* What the result has of a concatenation among the inputs: all, in another order; one part; or
 * none. */
static dimension keep_parts(sample *s, node *op)
{
    dimension sum = {.is_concatenation = true};
    for (int label = op->label_count; label-- > 0;)
        if (has(op->parts, label))
            sum.labels[sum.count++] = label;
    if (!sum.count || one_in(s, 5))
        return (dimension){0};
    return one_in(s, 3) ? sum : plain(sum.labels[draw(s, sum.count)]);
}

static void add_positions(sample *s, node *op)
{
    bool is_picked = op->label_count && !one_in(s, 4); /* Else it scatters, or is one-hot. */
    op->index = is_picked ? draw(s, op->label_count) : NO_LABEL;
    if (!is_picked || has(op->parts, op->index) || !op->lengths[op->index])
        op->index = add_label(op, 1 + sample_length(s));
    use_new_input(s, op, 0, 1U << op->index | op->parts);
    s->nodes[op->inputs[0]].dtype = TSR_I32;
    s->nodes[op->inputs[0]].position_limit = op->lengths[op->index];
}

/* False if the result would have too many dimensions. */
static bool draw_result(sample *s, node *op, dimension of_parts)
{
    if (one_in(s, 8))
        add_label(op, sample_length(s));
    dimension dims[MOST_LABELS + 2] = {of_parts};
    int count = of_parts.count > 0;
    bool reduces = !op->joins && one_in(s, 2);
    for (int label = 0; label < op->label_count; label++) {
        bool is_dropped = label == op->index || (reduces && one_in(s, 2));
        if (!has(op->parts, label) && !(is_dropped && has(input_labels(op), label)))
            dims[count++] = plain(label);
    }
    count += one_in(s, 10); /* "1" */
    for (int i = one_in(s, 2) ? count : 0; i > 1; i--) {
        int other = draw(s, i);
        dimension moved = dims[other];
        dims[other] = dims[i - 1];
        dims[i - 1] = moved;
    }
    term *t = &op->terms[op->input_count];
    for (int i = 0; i < count; i++) {
        dimension *last = &t->dims[TSRI_MAX(t->ndim - 1, 0)];
        if (last->count && last->count < 3 && !last->is_concatenation && dims[i].count == 1 &&
            one_in(s, count > MOST_DIMS ? 2 : 5))
            last->labels[last->count++] = dims[i].labels[0];
        else if (t->ndim < MOST_DIMS)
            t->dims[t->ndim++] = dims[i];
        else
            return false;
    }
    return true;
}

/* As in grouped attention: each value of a short label g of the first input serves several of r. */
static bool draw_groups(sample *s, node *op)
{
    use_tensor(s, op, 0, pick_tensor(s));
    term grouped = op->terms[0];
    dimension *dim = &grouped.dims[grouped.ndim ? draw(s, grouped.ndim) : 0];
    if (dim->count != 1 || op->parts || broadcast_labels(&grouped) ||
        op->lengths[dim->labels[0]] > 4 ||
        __builtin_popcount(term_labels(&grouped)) != grouped.ndim)
        return false;
    for (int i = 0; i < grouped.ndim; i++)
        if (grouped.dims[i].count != 1)
            return false;
    dim->labels[dim->count++] = add_label(op, 2 + draw(s, 5));
    op->input_count = 1 + draw(s, 2);
    op->terms[1] = op->terms[op->input_count] = grouped;
    if (op->input_count == 2)
        make_input(s, op, 1);
    if (op->input_count == 2 && one_in(s, 3))
        op->terms[2].dims[dim - grouped.dims] = (dimension){0};
    return true;
}

static bool draw_terms(sample *s, node *op)
{
    if (one_in(s, 5))
        return draw_groups(s, op);
    int first = one_in(s, 6); /* 1 after positions. */
    static const int operand_counts[] = {1, 1, 1, 2, 2, 2, 2, 3};
    int operands = first && one_in(s, 8) ? 0 : operand_counts[draw(s, 8)];
    int place = pick_tensor(s);
    if (!first && one_in(s, 7)) {
        use_tensor(s, op, 0, place);
        dimension joined = join_inputs(s, op);
        return joined.count && draw_result(s, op, joined);
    }
    for (int input = first; input < first + operands; input++) {
        if (input == first || one_in(s, 2))
            use_tensor(s, op, input, input == first || one_in(s, 4) ? place : draw(s, s->count));
        else
            use_new_input(s, op, input, 0);
    }
    op->input_count = first + operands;
    if (first)
        add_positions(s, op);
    return draw_result(s, op, keep_parts(s, op));
}

static bool is_small(const sample *s, const node *op, int first_new)
{
    double points = 1;
    for (int label = 0; label < op->label_count; label++)
        points *= TSRI_MAX(op->lengths[label], 1 + has(op->parts, label));
    bool fits = points <= MOST_POINTS;
    for (int n = first_new; fits && n <= s->count; n++) {
        const node *made = n < s->count ? &s->nodes[n] : op;
        fits = element_count(made) <= MOST_ELEMENTS;
        for (int dim = 0; dim < made->ndim; dim++)
            fits &= made->shape[dim] <= MOST_LENGTH;
    }
    return fits;
}

/* Whether "..." can stand for `last`, and for `first` before it unless that is NO_LABEL. */
static bool suits_ellipsis(const node *op, int first, int last)
{
    unsigned labels = 1U << last | (first == NO_LABEL ? 0 : 1U << first);
    unsigned sized = 0;
    for (int t = 0; t <= op->input_count; t++) {
        const term *own = &op->terms[t];
        int found = 0;
        for (int dim = 0; dim < own->ndim; dim++) {
            unsigned here = dimension_labels(&own->dims[dim]);
            if (!(here & labels))
                continue;
            bool precedes_last =
                dim + 1 < own->ndim && dimension_labels(&own->dims[dim + 1]) == 1U << last;
            if (own->dims[dim].count > 1 || (has(here, first) && !precedes_last))
                return false;
            sized |= t < op->input_count && !own->dims[dim].broadcasts ? here : 0;
            found++;
        }
        if (found != __builtin_popcount(term_labels(own) & labels) ||
            (t == op->input_count && found && found != __builtin_popcount(labels)))
            return false;
    }
    return first != last && sized == labels && !has(labels, op->index) && !(labels & op->parts);
}

static void draw_arithmetic(sample *s, node *op)
{
    static const tsr_combine combines[] = {TSR_COMBINE_PRODUCT,  TSR_COMBINE_PRODUCT,
                                           TSR_COMBINE_PRODUCT,  TSR_COMBINE_SUM,
                                           TSR_COMBINE_QUOTIENT, TSR_COMBINE_OTHER};
    static const tsr_dtype dtypes[] = {TSR_F32, TSR_BF16, TSR_I32};
    op->combine = op->joins ? TSR_COMBINE_PRODUCT : combines[draw(s, 6)];
    if (s->favours_terms && !op->joins && op->input_count > 1)
        op->combine = one_in(s, 2) ? TSR_COMBINE_QUOTIENT : TSR_COMBINE_PRODUCT;
    op->dtype = s->nodes[op->inputs[op->input_count - 1]].dtype;
    if (one_in(s, op->dtype == TSR_I32 ? 2 : 6))
        op->dtype = dtypes[draw(s, 3)];
    for (int input = 0; input < op->input_count; input++)
        op->rounds_total |= s->nodes[op->inputs[input]].dtype != TSR_I32 && op->dtype == TSR_I32 &&
                            op->combine != TSR_COMBINE_OTHER;
    if (reduced_labels(op) && one_in(s, 2))
        op->reduction = op->dtype == TSR_I32 || one_in(s, 2) ? TSR_MAX : TSR_AVG;
    op->is_frozen = one_in(s, 12);
    op->flops = one_in(s, 4) ? 1e5 : 0;
    for (int tries = op->label_count && one_in(s, 4) ? 8 : 0; tries > 0 && !op->ellipsis; tries--) {
        int first = tries > 2 ? draw(s, op->label_count) : NO_LABEL;
        int last = draw(s, op->label_count);
        if (suits_ellipsis(op, first, last))
            op->ellipsis = 1U << last | (first == NO_LABEL ? 0 : 1U << first);
    }
    if (op->label_count && one_in(s, 6))
        op->whole = 1U << draw(s, op->label_count) & ~op->ellipsis;
}

void sample_add_operator(sample *s)
{
    for (int before = s->count;; s->count = before) {
        node op = {.index = NO_LABEL};
        if (!draw_terms(s, &op))
            continue;
        const term *result = &op.terms[op.input_count];
        for (; op.ndim < result->ndim; op.ndim++)
            op.shape[op.ndim] = dimension_length(&result->dims[op.ndim], op.lengths);
        if (is_small(s, &op, before)) {
            draw_arithmetic(s, &op);
            s->nodes[s->count++] = op;
            return;
        }
    }
}
