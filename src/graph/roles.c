#include "graph/roles.h"

#include "base/dtype.h"

static const tsr_placement repeated = {.kind = TSR_SHARD, .block = 1, .repeat = 1};

static void offer(tsri_signature *signature, tsri_role role)
{
    for (int i = 0; i < signature->role_count; i++)
        if (tsri_role_equal(&signature->roles[i], &role))
            return;
    if (signature->role_count < TSRI_MOST_ROLES)
        signature->roles[signature->role_count++] = role;
}

/* A label in brackets may be cut only in blocks, and the parts of a concatenation do not repeat. */
static void offer_rule(tsri_signature *signature, int label, const tsr_placement *rule,
                       bool may_repeat)
{
    const tsri_equation *equation = &signature->op.equation;
    bool is_blocks = tsri_rule_is_blocks(rule);
    bool is_sections = rule->kind == TSR_SHARD && rule->sections && !rule->repeat &&
                       rule->section_count <= TSRI_MAX_COMPOUND;
    if (tsri_labels_have(equation->compounded, label) && !is_blocks)
        return;
    if (rule->repeat && (!may_repeat || tsri_labels_have(equation->concatenated, label)))
        return;
    offer(signature, (tsri_role){.kind = TSR_SHARD,
                                 .label = label,
                                 .fused = rule,
                                 .adapts = is_blocks || is_sections});
}

static void offer_fused_cuts(const tsri_hints *hints, const tsri_node *node, bool may_repeat,
                             tsri_signature *signature)
{
    const tsri_equation *equation = &signature->op.equation;
    for (tsri_labels left = equation->cuttable; left; left &= left - 1) {
        int label = __builtin_ctzll(left);
        for (tsri_labels parts = equation->parts[label]; parts; parts &= parts - 1) {
            const tsri_dim_class *class =
                tsri_class_of_label(hints, node, equation, __builtin_ctzll(parts));
            for (int i = 0; class && i < class->rule_count; i++)
                offer_rule(signature, label, class->rules[i], may_repeat);
        }
        if (tsri_label_spanned(&signature->op, label) >= 0)
            offer(signature, (tsri_role){.kind = TSR_SHARD,
                                         .label = label,
                                         .fused = &repeated,
                                         .adapts = true,
                                         .spans = true});
    }
    /* The labels in a free input's brackets are in no class, so they follow their dimension's. */
    const tsri_term *term = &equation->terms[0];
    for (int dim = 0; !node->input_count && dim < term->ndim; dim++) {
        const tsri_dim_class *class = tsri_class_of(hints, node->index, dim);
        for (int i = 0; term->labels[dim] == TSRI_COMPOUND && i < class->rule_count; i++)
            if (class->rules[i]->repeat)
                offer_rule(signature, tsri_major_label(equation, &term->compounds[dim]), &repeated,
                           true);
    }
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
    /* Copies of a block hold terms of its gradient, which the caller could not supply. */
    offer_fused_cuts(hints, node, !tensor->has_gradient || tensor->use_count || tensor->wanted,
                     signature);
}
