/* A plain cut is not always the one that a neighbour needs: a reshape wants whole heads, and a
 * split wants sections. Dimensions that share a label anywhere form a class, and a rule that one of
 * them needs is tried for them all. */
#include "graph/roles.h"

#include <string.h>

#include "base/dtype.h"
#include "placement/placement.h"

enum {
    MOST_RULES = 3 /* Of one class. */
};

struct tsri_dim_class {
    int parent; /* A union-find forest. Only roots have rules. */
    int rule_count;
    const tsr_placement *rules[MOST_RULES];
};

static tsri_dim_class *class_of(const tsri_hints *hints, int node, int dim)
{
    tsri_dim_class *classes = hints->classes;
    int at = node * TSR_MAX_DIMS + dim;
    while (classes[at].parent != at)
        at = classes[at].parent = classes[classes[at].parent].parent;
    return &classes[at];
}

static int node_of_term(const tsri_node *node, int term)
{
    return term < node->input_count ? node->inputs[term] : node->index;
}

/* The class of the first dimension that has the label outside brackets, or NULL. */
static tsri_dim_class *class_of_label(const tsri_hints *hints, const tsri_node *node,
                                      const tsri_equation *equation, int label)
{
    for (int term = 0; term <= equation->input_count; term++)
        for (int dim = 0; dim < equation->terms[term].ndim; dim++)
            if (equation->terms[term].labels[dim] == label)
                return class_of(hints, node_of_term(node, term), dim);
    return NULL;
}

static void join_classes(const tsri_hints *hints, const tsri_node *node)
{
    const tsri_equation *equation = &node->op.equation;
    for (int term = 0; term <= node->input_count; term++) {
        for (int dim = 0; dim < equation->terms[term].ndim; dim++) {
            int label = equation->terms[term].labels[dim];
            if (label >= 0)
                class_of(hints, node_of_term(node, term), dim)->parent =
                    class_of_label(hints, node, equation, label)->parent;
        }
    }
}

static void add_rule(tsri_dim_class *class, const tsr_placement *rule)
{
    for (int i = 0; i < class->rule_count; i++)
        if (tsri_cut_alike(class->rules[i], rule))
            return;
    if (class->rule_count < MOST_RULES)
        class->rules[class->rule_count++] = rule;
}

/* Copies of a block would each hold a term of its gradient, which no placement says. */
static void add_given_rules(const tsri_hints *hints, const tsr_graph *graph, int node,
                            const tsr_layout *layout)
{
    for (int axis = 0; layout && axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *held = &layout->placements[axis];
        if (tsri_placement_cuts(held, held->dim) && tsri_placement_is_fused_or_ragged(held) &&
            !(held->repeat && graph->backward))
            add_rule(class_of(hints, node, held->dim), held);
    }
}

/* The sections of a concatenation, or the block that keeps a product's minor labels together. */
static tsr_status add_compound_rule(tsri_model *model, const tsri_equation *equation,
                                    const tsri_term *term, int dim, tsri_dim_class *class)
{
    const tsri_compound *compound = &term->compounds[dim];
    int major = 0;
    while (!compound->is_concatenation && major + 1 < compound->count &&
           equation->lengths[compound->labels[major]] == 1)
        major++;
    int label = tsri_label_leader(equation, compound->labels[major]);
    int64_t length = equation->lengths[label];
    if (!tsri_labels_have(equation->cuttable, label) ||
        (!compound->is_concatenation &&
         (length % model->graph->mesh->size == 0 || term->shape[dim] <= length)))
        return TSR_OK;
    tsr_placement *rule =
        tsri_arena_alloc(&model->pricer.arena, sizeof *rule + TSRI_MAX_COMPOUND * sizeof(int64_t));
    if (!rule)
        return TSR_ERR_NOMEM;
    *rule = tsr_shard(0);
    if (compound->is_concatenation) {
        int64_t *sections = (int64_t *)(rule + 1);
        for (int i = 0; i < compound->count; i++)
            sections[i] = equation->lengths[compound->labels[i]];
        rule->sections = sections;
        rule->section_count = compound->count;
    } else {
        rule->block = term->shape[dim] / length;
    }
    add_rule(class, rule);
    return TSR_OK;
}

tsr_status tsri_hints_gather(tsri_model *model, tsri_hints *out)
{
    const tsr_graph *graph = model->graph;
    size_t count = (size_t)graph->count;
    tsri_arena *arena = &model->pricer.arena;
    out->classes = tsri_arena_alloc(arena, count * TSR_MAX_DIMS * sizeof *out->classes);
    out->partials = tsri_arena_alloc(arena, count * sizeof *out->partials);
    if (!out->classes || !out->partials)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < graph->count * TSR_MAX_DIMS; i++)
        out->classes[i] = (tsri_dim_class){.parent = i};
    for (int n = 0; n < graph->count; n++)
        join_classes(out, graph->nodes[n]);
    for (int n = 0; n < graph->count; n++) {
        const tsri_node *node = graph->nodes[n];
        add_given_rules(out, graph, n, node->given);
        add_given_rules(out, graph, n, node->wanted);
        for (int t = 0; t <= node->input_count; t++) {
            const tsri_term *term = &node->op.equation.terms[t];
            for (int dim = 0; dim < term->ndim; dim++)
                if (term->labels[dim] == TSRI_COMPOUND)
                    TSRI_TRY(add_compound_rule(model, &node->op.equation, term, dim,
                                               class_of(out, node_of_term(node, t), dim)));
        }
    }
    return TSR_OK;
}

static void offer(tsri_signature *signature, tsri_role role)
{
    for (int i = 0; i < signature->role_count; i++)
        if (tsri_role_equal(&signature->roles[i], &role))
            return;
    if (signature->role_count < TSRI_MOST_ROLES)
        signature->roles[signature->role_count++] = role;
}

/* Within a product, a label may be cut only plainly or in blocks, and in a concatenation plainly.
 */
static void offer_rule(tsri_signature *signature, int label, const tsr_placement *rule)
{
    const tsri_equation *equation = &signature->op.equation;
    bool adapts = rule->kind == TSR_SHARD && !rule->sizes && !rule->repeat &&
                  rule->split_factor <= 1 && rule->section_count <= TSRI_MAX_COMPOUND;
    bool suits = !tsri_labels_have(equation->compounded, label) ||
                 (adapts && !rule->sections && !tsri_labels_have(equation->concatenated, label));
    if (suits)
        offer(signature,
              (tsri_role){.kind = TSR_SHARD, .label = label, .fused = rule, .adapts = adapts});
}

/* Labels are taken as they are written, so that ties go to the outer dimensions. */
static void offer_plain_cuts(tsri_signature *signature)
{
    const tsri_equation *equation = &signature->op.equation;
    for (int place = 0; place < TSRI_MAX_COMPOUND; place++) {
        for (int t = 0; t <= equation->input_count; t++) {
            const tsri_term *term = &equation->terms[t];
            for (int dim = 0; dim < term->ndim; dim++) {
                const tsri_compound *compound = &term->compounds[dim];
                int label =
                    tsri_label_leader(equation, place < compound->count ? compound->labels[place]
                                                                        : term->labels[dim]);
                if (tsri_labels_have(equation->cuttable, label))
                    offer(signature, (tsri_role){.kind = TSR_SHARD, .label = label});
            }
        }
    }
}

/* Returns the reductions that pass. Terms are cast only from one float to another, and added. */
static unsigned offer_terms(const tsri_hints *hints, const tsri_node *node,
                            tsri_signature *signature)
{
    /* The gradient of a maximum compares the values, which their terms do not show. */
    if (signature->gradients && node->op.equation.reduces &&
        !tsri_op_is_linear(node->op.einsum.reduction))
        return 0;
    unsigned passed = 0;
    bool together = node->op.einsum.combine == TSR_COMBINE_SUM;
    for (int input = 0; input < node->input_count; input++) {
        for (int op = 0; op < TSRI_OP_END; op++) {
            bool passes = (hints->partials[node->inputs[input]] >> op & 1) &&
                          tsri_operator_passes(&node->op, input, (tsr_op)op) &&
                          !(together && node->op.equation.index >= 0);
            for (int i = 0; i < node->input_count; i++) {
                tsr_dtype dtype = signature->dtypes[i];
                bool casts_well = tsri_op_is_linear((tsr_op)op) && tsri_dtype_is_inexact(dtype) &&
                                  tsri_dtype_is_inexact(node->dtype);
                passes &= (i != input && !together) || dtype == node->dtype || casts_well;
                /* An integer result of floats would be rounded term by term. */
                passes &= tsri_dtype_is_inexact(node->dtype) || !tsri_dtype_is_inexact(dtype);
            }
            if (passes)
                offer(signature, (tsri_role){.kind = TSR_PARTIAL,
                                             .input = together ? 0 : input,
                                             .op = (tsr_op)op});
            passed |= (unsigned)passes << op;
        }
    }
    return passed;
}

void tsri_roles_list(const tsri_model *model, tsri_hints *hints, int n, tsri_signature *signature)
{
    const tsri_node *node = model->graph->nodes[n];
    const tsri_tensor *tensor = &model->tensors[n];
    const tsri_equation *equation = &signature->op.equation;
    hints->partials[n] = 0;
    offer(signature, (tsri_role){.kind = TSR_REPLICATE});
    if (node->given) {
        for (int axis = 0; axis < node->given->mesh->axis_count; axis++)
            if (node->given->placements[axis].kind == TSR_PARTIAL)
                hints->partials[n] |= 1U << node->given->placements[axis].op;
        return;
    }
    offer_plain_cuts(signature);
    hints->partials[n] = offer_terms(hints, node, signature);
    for (tsri_labels left = equation->cuttable & equation->contracted; left; left &= left - 1)
        hints->partials[n] |= 1U << tsri_operator_reduction(&node->op, __builtin_ctzll(left));
    if (node->input_count && tensor->has_gradient && tensor->use_count)
        offer(signature, (tsri_role){.kind = TSR_REPLICATE, .gradient_terms = true});
    for (tsri_labels left = equation->cuttable; left; left &= left - 1) {
        int label = __builtin_ctzll(left);
        const tsri_dim_class *class = class_of_label(hints, node, equation, label);
        for (int i = 0; class && i < class->rule_count; i++)
            offer_rule(signature, label, class->rules[i]);
    }
}
