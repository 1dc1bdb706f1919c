#include "graph_values/describe.h"

#include <stdio.h>
#include <string.h>

typedef struct name {
    char text[12];
} name;

static name name_of(int place)
{
    name made;
    (void)snprintf(made.text, sizeof made.text, "%d", place);
    return made;
}

void describe_term(const node *op, int which, tsri_text *text)
{
    const term *t = &op->terms[which];
    bool has_dots = false;
    for (const dimension *dim = t->dims; dim < t->dims + t->ndim; dim++) {
        if (dimension_labels(dim) & op->ellipsis) {
            tsri_text_add(text, "%s", has_dots ? "" : "...");
            has_dots = true;
            continue;
        }
        tsri_text_add(text, "%s", dim->count > 1 ? "(" : dim->count ? "" : "1");
        for (int i = 0; i < dim->count; i++)
            tsri_text_add(text, "%s%c", i && dim->is_concatenation ? "+" : "",
                          'a' + dim->labels[i]);
        tsri_text_add(text, "%s", dim->count > 1 ? ")" : "");
    }
}

static tsri_text equation_of(const node *op)
{
    tsri_text text = {0};
    for (int t = 0; t <= op->input_count; t++) {
        tsri_text_add(&text, "%s", t == op->input_count ? "->" : t ? "," : "");
        describe_term(op, t, &text);
    }
    return text;
}

/* The labels whose lengths the library can tell: those of plain dimensions, and one in brackets. */
static unsigned evident_labels(const node *op)
{
    unsigned evident = 0;
    unsigned broadcast = 0;
    unsigned solved = 0;
    for (const term *t = op->terms; t < op->terms + op->input_count; t++) {
        for (const dimension *dim = t->dims; dim < t->dims + t->ndim; dim++) {
            broadcast |= dim->broadcasts ? dimension_labels(dim) : 0;
            evident |= dim->count == 1 && !dim->broadcasts ? dimension_labels(dim) : 0;
            solved = dim->count > 1 ? 1U << dim->labels[0] : solved;
        }
    }
    return evident | (solved & ~broadcast);
}

static tsr_status add_operator(tsr_graph *graph, node *n, int place)
{
    tsri_text equation = equation_of(n);
    name names[MOST_INPUTS + 1] = {name_of(place)};
    tsr_label_size sizes[MOST_LABELS];
    char whole[] = {n->whole ? (char)('a' + __builtin_ctz(n->whole)) : '\0', '\0'};
    char index[] = {n->index == NO_LABEL ? '\0' : (char)('a' + n->index), '\0'};
    tsr_graph_operator op = {.struct_size = sizeof op,
                             .output = names[0].text,
                             .equation = equation.data,
                             .sizes = sizes,
                             .whole = whole,
                             .index = index,
                             .cuts = n->cuts[0] ? n->cuts : NULL,
                             .flops = n->flops,
                             .dtype = n->dtype,
                             .combine = n->combine,
                             .reduction = n->reduction,
                             .frozen = n->is_frozen};
    for (int input = 0; input < n->input_count; input++) {
        names[input + 1] = name_of(n->inputs[input]);
        op.inputs[input] = names[input + 1].text;
    }
    for (int label = 0; label < n->label_count; label++)
        if (!has(evident_labels(n), label))
            sizes[op.size_count++] = (tsr_label_size){(char)('a' + label), n->lengths[label]};
    tsr_status status = tsr_graph_add_operator(graph, &op);
    if (status == TSR_ERR_INVALID && strstr(tsr_last_error(), "cannot cut")) {
        n->cuts[0] = '\0';
        op.cuts = NULL;
        status = tsr_graph_add_operator(graph, &op);
    }
    tsr_text_free(equation.data);
    return status;
}

static tsr_status add_node(tsr_graph *graph, node *n, int place)
{
    name own = name_of(place);
    tsr_graph_input input = {sizeof input, own.text, n->given,     n->shape,
                             n->ndim,      n->dtype, n->is_frozen, 0};
    TSRI_TRY(n->input_count ? add_operator(graph, n, place) : tsr_graph_add_input(graph, &input));
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
    TSRI_TRY(tsr_graph_shape(graph, own.text, &ndim, shape));
    if (ndim != n->ndim || memcmp(shape, n->shape, (size_t)ndim * sizeof *shape) != 0)
        return tsr_fail(TSR_ERR_MISMATCH, "tensor %d has another shape", place);
    return n->wanted ? tsr_graph_want(graph, own.text, n->wanted) : TSR_OK;
}

tsr_status describe_graph(sample *s, tsr_graph **out)
{
    tsr_layout_opts layout = {sizeof layout, s->order, s->split, 0};
    tsr_graph_opts opts = {sizeof opts, &layout, s->backward, 0};
    TSRI_TRY(tsr_graph_create(s->mesh, &opts, out));
    for (int n = 0; n < s->count; n++)
        TSRI_TRY(add_node(*out, &s->nodes[n], n));
    return TSR_OK;
}

static void print_layout(const char *before, const tsr_layout *layout)
{
    char *text = NULL;
    if (layout && tsr_layout_to_text(layout, &text) == TSR_OK)
        printf("%s %s", before, text);
    tsr_text_free(text);
}

static void print_node(const node *n, int place)
{
    tsri_text text = n->input_count ? equation_of(n) : (tsri_text){0};
    for (int input = 0; input < n->input_count; input++)
        tsri_text_add(&text, " %d", n->inputs[input]);
    for (int label = 0; label < n->label_count; label++)
        tsri_text_add(&text, " %c=%d%s%s", 'a' + label, n->lengths[label],
                      label == n->index ? "(index)" : "", has(n->whole, label) ? "(whole)" : "");
    if (n->input_count)
        tsri_text_add(&text, " combine %d %s cuts \"%s\" ", (int)n->combine,
                      tsr_op_name(n->reduction), n->cuts);
    tsri_text_add_list(&text, (size_t)n->ndim, n->shape);
    printf("  %d: %s %s%s", place, text.data, tsr_dtype_name(n->dtype),
           n->is_frozen ? " frozen" : "");
    tsr_text_free(text.data);
    print_layout(" given", n->given);
    print_layout(" wanted", n->wanted);
    printf("\n");
}

void describe_print(const sample *s, const tsr_solution *solution)
{
    static const char *const kinds[] = {"move", "apply", "gradient"};
    for (int n = 0; n < s->count; n++)
        print_node(&s->nodes[n], n);
    for (size_t i = 0; solution && i < solution->instruction_count; i++) {
        const tsr_instruction *next = solution->instructions[i];
        printf("  %s %s %s:", kinds[next->kind], next->name, next->equation ? next->equation : "");
        print_layout("", next->gradient ? next->gradient->layout : NULL);
        for (int k = 0; k < next->operand_count; k++)
            print_layout(";", next->operands[k] ? next->operands[k]->layout : NULL);
        print_layout(next->accumulates ? " added to" : " gives", next->result->layout);
        printf("\n");
    }
}
