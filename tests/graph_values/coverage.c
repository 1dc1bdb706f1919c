#include "graph_values/coverage.h"

#include "placement/layout.h"
#include "support/test.h"

/* Features are told apart by the addresses of their names. */
static void note(coverage *c, const char *name, bool happened)
{
    int i = 0;
    while (i < c->count && c->names[i] != name)
        i++;
    assert_true(i < MOST_FEATURES);
    c->count += i == c->count;
    c->names[i] = name;
    c->times[i] += happened;
}

/* Whether an axis of more than one rank has that kind of placement, and that reduction. */
static bool has_placement(const tsr_layout *layout, tsr_placement_kind kind, tsr_op op)
{
    for (int axis = 0; layout && axis < layout->mesh->axis_count; axis++)
        if (layout->mesh->shape[axis] > 1 && layout->placements[axis].kind == kind &&
            (kind != TSR_PARTIAL || layout->placements[axis].op == op))
            return true;
    return false;
}

static bool has_terms(const tsr_layout *layout)
{
    return has_placement(layout, TSR_PARTIAL, TSR_SUM) ||
           has_placement(layout, TSR_PARTIAL, TSR_AVG) ||
           has_placement(layout, TSR_PARTIAL, TSR_MAX);
}

static void note_layout(coverage *c, const tsr_layout *layout)
{
    note(c, "an operand is cyclic", has_placement(layout, TSR_SHARD_CYCLIC, TSR_SUM));
    note(c, "an operand is zigzag", has_placement(layout, TSR_SHARD_ZIGZAG, TSR_SUM));
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        const tsr_placement *held = &layout->placements[axis];
        bool shards = held->kind == TSR_SHARD;
        note(c, "an operand has blocks", shards && held->block > 1);
        note(c, "an operand has repeated blocks", shards && held->repeat);
        note(c, "an operand has sections", shards && held->section_count > 1);
        note(c, "an operand has sections of blocks", shards && held->sections && held->block > 1);
        note(c, "an operand has given sizes", shards && held->size_count > 1);
        note(c, "an operand is empty on a rank",
             layout->element_count &&
                 !tsr_layout_local_count(layout,
                                         tsr_mesh_rank(layout->mesh, layout->mesh->size - 1)));
    }
}

static void note_dimension(coverage *c, const node *op, const dimension *dim, unsigned cut)
{
    unsigned own = dimension_labels(dim) & cut;
    bool is_product = dim->count > 1 && !dim->is_concatenation;
    note(c, "a product's major label is cut", is_product && has(own, dim->labels[0]));
    note(c, "a product's minor label is cut",
         is_product && has(own, dim->labels[1]) && op->lengths[dim->labels[0]] > 1);
    note(c, "two labels of a product are cut", is_product && __builtin_popcount(own) > 1);
    note(c, "a dimension broadcasts along a cut label", dim->broadcasts && own);
    note(c, "an operator with \"1\" is cut", !dim->count && cut);
}

/* The labels that axes of more than one rank cut. */
static unsigned note_axes(coverage *c, const sample *s, const node *op, const tsr_instruction *next)
{
    unsigned cut = 0;
    for (int axis = 0; axis < s->mesh->axis_count; axis++) {
        char letter = next->cuts[axis];
        unsigned labels = letter == '.' ? op->ellipsis : letter ? 1U << (letter - 'a') : 0;
        note(c, "an axis of size 1 cuts", labels && s->mesh->shape[axis] == 1);
        labels = s->mesh->shape[axis] > 1 ? labels : 0;
        bool is_again = letter != '.' && (cut & labels);
        note(c, "a label is cut twice, in chunks", is_again && s->split == TSR_SPLIT_CHUNK);
        note(c, "a label is cut twice, balanced", is_again && s->split == TSR_SPLIT_BALANCED);
        note(c, "a label is cut twice, flat", is_again && s->split == TSR_SPLIT_FLAT);
        note(c, "a label is cut twice, in another order", is_again && s->order[0] != 0);
        note(c, "a pin cuts", labels && op->cuts[0] && op->cuts[axis] >= 'a');
        cut |= labels;
    }
    return cut | (cut & op->parts ? op->parts : 0);
}

static void note_cuts(coverage *c, const node *op, unsigned cut)
{
    unsigned reduced = cut & reduced_labels(op);
    note(c, "a concatenation is cut", op->joins && (cut & op->parts));
    note(c, "a split is cut", !op->joins && (cut & op->parts & ~reduced));
    note(c, "an operator with a whole label is cut", op->whole && cut);
    note(c, "a label that is picked from is cut", has(reduced, op->index));
    note(c, "an average of picks is cut", has(reduced, op->index) && op->reduction == TSR_AVG);
    note(c, "a label that is scattered to is cut", has(cut & ~reduced, op->index));
    note(c, "a label of the result alone is cut", cut & ~input_labels(op));
    note(c, "an ellipsis is cut", cut & op->ellipsis);
    note(c, "an ellipsis of two is cut",
         (cut & op->ellipsis) && __builtin_popcount(op->ellipsis) > 1);
    note(c, "a sum is cut", reduced && op->reduction == TSR_SUM);
    note(c, "an average is cut", reduced && op->reduction == TSR_AVG);
    note(c, "a maximum is cut", reduced && op->reduction == TSR_MAX);
    note(c, "\"other\" is cut", cut && op->combine == TSR_COMBINE_OTHER);
    for (const term *t = op->terms; t <= op->terms + op->input_count; t++)
        for (int dim = 0; dim < t->ndim; dim++)
            note_dimension(c, op, &t->dims[dim], cut);
}

static void note_apply(coverage *c, const sample *s, const tsr_instruction *next)
{
    const node *op = &s->nodes[place_of(next->name)];
    unsigned cut = note_axes(c, s, op, next);
    note_cuts(c, op, cut);
    for (int input = 0; input < op->input_count; input++) {
        const tsr_layout *layout = next->operands[input]->layout;
        bool passes = has_terms(layout) && op->input_count > 1;
        note_layout(c, layout);
        note(c, "terms pass a product", passes && op->combine == TSR_COMBINE_PRODUCT && !op->joins);
        note(c, "terms pass a sum", passes && op->combine == TSR_COMBINE_SUM);
        note(c, "terms pass a quotient", passes && op->combine == TSR_COMBINE_QUOTIENT);
        note(c, "terms pass a concatenation", passes && op->joins);
        note(c, "terms pass a cast", passes && next->operands[input]->dtype != op->dtype);
        note(c, "terms of an average pass", has_placement(layout, TSR_PARTIAL, TSR_AVG));
        note(c, "terms of a maximum pass", has_placement(layout, TSR_PARTIAL, TSR_MAX));
        note(c, "one tensor is two operands in two layouts",
             input && op->inputs[input] == op->inputs[0] &&
                 next->operands[input] != next->operands[0]);
    }
}

static void note_instruction(coverage *c, const sample *s, const tsr_instruction *next,
                             bool is_backward)
{
    bool is_move = next->kind == TSR_INSTRUCTION_MOVE;
    bool is_gradient = next->kind == TSR_INSTRUCTION_GRADIENT;
    tsr_op reduction = s->nodes[place_of(next->name)].reduction;
    note(c, "a tensor is moved again", is_move && is_backward && !next->result->is_gradient);
    note(c, "a move accumulates", is_move && next->accumulates);
    note(c, "a gradient accumulates", is_gradient && next->accumulates);
    note(c, "a gradient is found from terms", is_gradient && has_terms(next->gradient->layout));
    note(c, "a gradient is the terms of an average",
         is_gradient && has_placement(next->result->layout, TSR_PARTIAL, TSR_AVG));
    note(c, "copies of a block hold terms of its gradient",
         is_gradient && next->result->layout->mesh->axis_count > s->mesh->axis_count);
    note(c, "a gradient is found from such terms",
         is_gradient && next->gradient->layout->mesh->axis_count > s->mesh->axis_count);
    note(c, "a maximum has a gradient", is_gradient && reduction == TSR_MAX);
    note(c, "an average has a gradient", is_gradient && reduction == TSR_AVG);
    if (next->kind == TSR_INSTRUCTION_APPLY)
        note_apply(c, s, next);
}

void coverage_add(const sample *s, const tsr_solution *solution, coverage *to)
{
    for (int n = 0; n < s->count; n++) {
        const node *own = &s->nodes[n];
        bool has_gradient = solution->tensors[n]->gradient != NULL;
        note(to, "an input is frozen", own->is_frozen && s->backward && !own->input_count);
        note(to, "an operator is frozen", own->is_frozen && s->backward && own->input_count);
        note(to, "a Partial input has a gradient", has_terms(own->given) && has_gradient);
        note(to, "an input on another mesh has a gradient",
             own->given && !tsr_mesh_equal(own->given->mesh, s->mesh) && has_gradient);
        note(to, "an input has explicit ranges",
             has_placement(own->given, TSR_SHARD_RANGES, TSR_SUM));
        note(to, "a result is wanted on another mesh",
             own->wanted && !tsr_mesh_equal(own->wanted->mesh, s->mesh));
        note(to, "a result is wanted as terms", has_terms(own->wanted));
        note(to, "a tensor has no elements", !element_count(own));
        for (int input = 0; input < own->input_count; input++)
            note(to, "a wanted tensor with a gradient is used again",
                 has_gradient && solution->tensors[own->inputs[input]]->result_gradient);
    }
    for (size_t i = 0; i < solution->instruction_count; i++)
        note_instruction(to, s, solution->instructions[i], i >= solution->forward_count);
}
