#include "graph/hints.h"

#include "placement/placement.h"

tsri_dim_class *tsri_class_of(const tsri_hints *hints, int node, int dim)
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

tsri_dim_class *tsri_class_of_label(const tsri_hints *hints, const tsri_node *node,
                                    const tsri_equation *equation, int label)
{
    for (int term = 0; term <= equation->input_count; term++)
        for (int dim = 0; dim < equation->terms[term].ndim; dim++)
            if (equation->terms[term].labels[dim] == label)
                return tsri_class_of(hints, node_of_term(node, term), dim);
    return NULL;
}

bool tsri_rule_is_blocks(const tsr_placement *rule)
{
    return rule->kind == TSR_SHARD && !rule->sizes && !rule->sections && rule->split_factor <= 1;
}

int tsri_major_label(const tsri_equation *equation, const tsri_compound *product)
{
    int major = 0;
    while (major + 1 < product->count && equation->lengths[product->labels[major]] == 1)
        major++;
    return product->labels[major];
}

static void join_classes(const tsri_hints *hints, const tsri_node *node)
{
    const tsri_equation *equation = &node->op.equation;
    for (int term = 0; term <= node->input_count; term++) {
        for (int dim = 0; dim < equation->terms[term].ndim; dim++) {
            int label = equation->terms[term].labels[dim];
            if (label >= 0)
                tsri_class_of(hints, node_of_term(node, term), dim)->parent =
                    tsri_class_of_label(hints, node, equation, label)->parent;
        }
    }
}

/* The class may be NULL. The rule is copied, but not its arrays. The arena records a failure. */
static void add_rule(const tsri_hints *hints, tsri_dim_class *class, tsr_placement rule)
{
    if (!class || class->rule_count == TSRI_MOST_RULES || !tsri_placement_is_fused_or_ragged(&rule))
        return;
    for (int i = 0; i < class->rule_count; i++)
        if (tsri_cut_alike(class->rules[i], &rule))
            return;
    tsr_placement *kept = tsri_arena_alloc(hints->arena, sizeof *kept);
    if (!kept)
        return;
    *kept = rule;
    class->rules[class->rule_count++] = kept;
}

static void add_given_rules(const tsri_hints *hints, int node, const tsr_layout *layout)
{
    for (int axis = 0; layout && axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *held = &layout->placements[axis];
        if (tsri_placement_cuts(held, held->dim))
            add_rule(hints, tsri_class_of(hints, node, held->dim), *held);
    }
}

static tsr_placement blocks_of(int64_t block, bool repeat)
{
    return (tsr_placement){.kind = TSR_SHARD, .block = block, .repeat = repeat};
}

/* The dimension needs blocks that keep the minor labels together. */
static void pass_product(const tsri_hints *hints, const tsri_node *node, const tsri_term *term,
                         int dim, tsri_dim_class *outer)
{
    const tsri_equation *equation = &node->op.equation;
    int label = tsri_major_label(equation, &term->compounds[dim]);
    if (!tsri_labels_have(equation->cuttable, label) || term->shape[dim] == 0)
        return;
    int64_t length = equation->lengths[label];
    int64_t minor = term->shape[dim] / length;
    tsri_dim_class *inner = tsri_class_of_label(hints, node, equation, label);
    if (length % hints->graph->mesh->size != 0)
        add_rule(hints, outer, blocks_of(minor, false));
    if (tsri_label_spanned(&node->op, label) >= 0)
        add_rule(hints, inner, blocks_of(1, true));
    for (int i = 0; inner && i < inner->rule_count; i++) {
        const tsr_placement *rule = inner->rules[i];
        if (tsri_rule_is_blocks(rule) && rule->block < length)
            add_rule(hints, outer, blocks_of(rule->block * minor, rule->repeat));
    }
    for (int i = 0; i < outer->rule_count; i++) {
        const tsr_placement *rule = outer->rules[i];
        if (tsri_rule_is_blocks(rule) && rule->block % minor == 0)
            add_rule(hints, inner, blocks_of(rule->block / minor, rule->repeat));
    }
}

/* The dimension needs sections, and a block that one part needs is tried for them all. */
static void pass_concatenation(const tsri_hints *hints, const tsri_node *node,
                               const tsri_compound *compound, tsri_dim_class *outer)
{
    const tsri_equation *equation = &node->op.equation;
    if (!tsri_labels_have(equation->cuttable, tsri_label_leader(equation, compound->labels[0])))
        return;
    int64_t *lengths = tsri_arena_alloc(hints->arena, compound->count * sizeof *lengths);
    if (!lengths)
        return;
    for (int part = 0; part < compound->count; part++)
        lengths[part] = equation->lengths[compound->labels[part]];
    tsr_placement sections = {
        .kind = TSR_SHARD, .sections = lengths, .section_count = compound->count};
    add_rule(hints, outer, sections);
    for (int part = 0; part < compound->count; part++) {
        tsri_dim_class *inner = tsri_class_of_label(hints, node, equation, compound->labels[part]);
        for (int i = 0; inner && i < inner->rule_count; i++) {
            sections.block = inner->rules[i]->block;
            if (tsri_rule_is_blocks(inner->rules[i]))
                add_rule(hints, outer, sections);
        }
        for (int i = 0; i < outer->rule_count; i++)
            if (outer->rules[i]->kind == TSR_SHARD && outer->rules[i]->sections)
                add_rule(hints, inner, blocks_of(outer->rules[i]->block, false));
    }
}

static void pass_brackets(const tsri_hints *hints, const tsri_node *node)
{
    for (int t = 0; t <= node->input_count; t++) {
        const tsri_term *term = &node->op.equation.terms[t];
        for (int dim = 0; dim < term->ndim; dim++) {
            tsri_dim_class *outer = tsri_class_of(hints, node_of_term(node, t), dim);
            if (term->compounds[dim].is_concatenation)
                pass_concatenation(hints, node, &term->compounds[dim], outer);
            else if (term->labels[dim] == TSRI_COMPOUND)
                pass_product(hints, node, term, dim, outer);
        }
    }
}

tsr_status tsri_hints_gather(const tsr_graph *graph, tsri_arena *arena, tsri_hints *out)
{
    size_t count = (size_t)graph->count;
    *out = (tsri_hints){.graph = graph, .arena = arena};
    out->classes = tsri_arena_alloc(arena, count * TSR_MAX_DIMS * sizeof *out->classes);
    out->partials = tsri_arena_alloc(arena, count * sizeof *out->partials);
    if (!out->classes || !out->partials)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < graph->count * TSR_MAX_DIMS; i++)
        out->classes[i] = (tsri_dim_class){.parent = i};
    for (int n = 0; n < graph->count; n++)
        join_classes(out, graph->nodes[n]);
    for (int n = 0; n < graph->count; n++) {
        add_given_rules(out, n, graph->nodes[n]->given);
        add_given_rules(out, n, graph->nodes[n]->wanted);
    }
    /* Rules are carried back to the weights, and then forward to what else those feed. */
    for (int n = graph->count; n-- > 0;)
        pass_brackets(out, graph->nodes[n]);
    for (int n = 0; n < graph->count; n++)
        pass_brackets(out, graph->nodes[n]);
    return arena->failed ? TSR_ERR_NOMEM : TSR_OK;
}
