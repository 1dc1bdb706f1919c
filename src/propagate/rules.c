#include "propagate/rules.h"

#include "placement/placement.h"

/* Beyond this many shardings, a conflict is settled among the roles that the inputs claim. */
enum {
    MOST_FOR_A_CONFLICT = 4096
};

static const tsri_role repeating = {.kind = TSR_REPLICATE};

static void offer(tsri_space *space, int axis, tsri_role role)
{
    for (int i = 0; i < space->role_counts[axis]; i++)
        if (tsri_role_equal(&space->roles[axis][i], &role))
            return;
    space->roles[axis][space->role_counts[axis]++] = role;
}

static void offer_labels(tsri_space *space, int axis, const tsri_operator *op, tsri_labels labels)
{
    for (int input = 0; input < op->equation.input_count; input++) {
        const tsri_term *term = &op->equation.terms[input];
        for (int dim = 0; dim < term->ndim; dim++)
            if (tsri_labels_have(labels & op->equation.cuttable, term->labels[dim]))
                offer(space, axis, (tsri_role){.kind = TSR_SHARD, .label = term->labels[dim]});
    }
}

static tsri_role passing(const tsri_operator *op, int input, tsr_op partial)
{
    if (input == op->equation.input_count || !tsri_operator_passes(op, input, partial))
        return repeating;
    return (tsri_role){.kind = TSR_PARTIAL,
                       .input = op->einsum.combine == TSR_COMBINE_SUM ? 0 : input,
                       .op = partial};
}

/* The role under which a term need not move on an axis; `repeating` if there is none. */
static tsri_role claim_of(const tsri_operator *op, const tsri_space *space, int term, int axis)
{
    const tsr_placement *held = space->models[term] ? &space->models[term]->placements[axis] : NULL;
    /* Explicit ranges cut no one label, so the tensor moves to a layout that does. */
    if (!held || held->kind == TSR_REPLICATE || held->kind == TSR_SHARD_RANGES)
        return repeating;
    if (held->kind == TSR_PARTIAL)
        return passing(op, term, held->op);
    int label = op->equation.terms[term].labels[held->dim];
    if (!tsri_labels_have(op->equation.cuttable, label))
        return repeating;
    return (tsri_role){.kind = TSR_SHARD,
                       .label = label,
                       .fused = tsri_placement_is_fused_or_ragged(held) ? held : NULL};
}

/* Empties the space and takes the given layouts of some terms as its models. */
static void start(const tsri_operator *op, int first_term, int end_term, tsri_space *space)
{
    for (int axis = 0; axis < TSR_MAX_AXES; axis++)
        space->role_counts[axis] = 0;
    for (int term = 0; term < TSRI_MAX_TERMS; term++) {
        const tsr_layout *given =
            term >= first_term && term < end_term ? tsri_operator_given(op, term) : NULL;
        space->models[term] = given && tsr_mesh_equal(given->mesh, op->mesh) ? given : NULL;
    }
    space->nests = false;
}

static void open_axis(const tsri_operator *op, tsri_space *space, int axis, bool to_any_label)
{
    for (int term = 0; term <= op->equation.input_count; term++)
        offer(space, axis, claim_of(op, space, term, axis));
    offer(space, axis, repeating);
    if (to_any_label && op->mesh->shape[axis] > 1)
        offer_labels(space, axis, op, op->equation.cuttable);
}

void tsri_space_of_all(const tsri_operator *op, tsri_space *out)
{
    start(op, 0, op->equation.input_count + 1, out);
    out->nests = true;
    for (int axis = 0; axis < op->mesh->axis_count; axis++)
        open_axis(op, out, axis, true);
}

/* Whether two inputs both cut a label, but not with the same axes in the same way. */
static bool cut_differently(const tsri_operator *op, const tsri_space *space, int a, int b,
                            int label)
{
    int dims[2] = {tsri_term_find(&op->equation.terms[a], label),
                   tsri_term_find(&op->equation.terms[b], label)};
    if (!space->models[a] || !space->models[b] || dims[0] < 0 || dims[1] < 0)
        return false;
    int axes[2][TSR_MAX_AXES];
    int count = tsri_layout_axes_of(space->models[a], dims[0], axes[0]);
    int other_count = tsri_layout_axes_of(space->models[b], dims[1], axes[1]);
    if (count != other_count)
        return count > 0 && other_count > 0;
    for (int i = 0; i < count; i++)
        if (axes[0][i] != axes[1][i] || !tsri_cut_alike(&space->models[a]->placements[axes[0][i]],
                                                        &space->models[b]->placements[axes[1][i]]))
            return true;
    return false;
}

static bool labels_conflict(const tsri_operator *op, const tsri_space *space)
{
    for (int label = 0; label < TSRI_LABELS; label++)
        for (int b = 1;
             tsri_labels_have(op->equation.cuttable, label) && b < op->equation.input_count; b++)
            for (int a = 0; a < b; a++)
                if (cut_differently(op, space, a, b, label))
                    return true;
    return false;
}

/* What the inputs make of one axis. */
typedef struct claims {
    tsri_role first;
    bool used;     /* Some input is not replicated. */
    bool disputed; /* Some terms must be reduced or some repeats undone, and there is a choice. */
} claims;

static claims claims_on(const tsri_operator *op, const tsri_space *space, int axis)
{
    claims found = {.first = repeating};
    for (int input = 0; input < op->equation.input_count; input++) {
        const tsr_layout *model = space->models[input];
        if (!model || model->placements[axis].kind == TSR_REPLICATE)
            continue;
        const tsr_placement *held = &model->placements[axis];
        tsri_role claim = claim_of(op, space, input, axis);
        if (found.first.kind == TSR_REPLICATE)
            found.first = claim;
        bool has_terms = held->kind == TSR_PARTIAL || found.first.kind == TSR_PARTIAL;
        found.used = true;
        found.disputed |= held->kind == TSR_SHARD_RANGES;
        found.disputed |=
            has_terms && (claim.kind != held->kind || !tsri_role_equal(&claim, &found.first));
        found.disputed |= claim.kind == TSR_SHARD && held->repeat &&
                          tsri_labels_have(op->equation.contracted, claim.label);
    }
    return found;
}

static void follow_inputs(const tsri_operator *op, bool relaxed, bool to_any_label,
                          tsri_space *space)
{
    start(op, 0, op->equation.input_count, space);
    bool all_disputed = relaxed || labels_conflict(op, space);
    for (int axis = 0; axis < op->mesh->axis_count; axis++) {
        claims found = claims_on(op, space, axis);
        if (found.disputed || (all_disputed && found.used))
            open_axis(op, space, axis, to_any_label);
        else
            offer(space, axis, found.first);
    }
}

void tsri_rule_forward(const tsri_operator *op, bool relaxed, tsri_space *out)
{
    follow_inputs(op, relaxed, true, out);
    if (tsri_space_size(op, out) > MOST_FOR_A_CONFLICT)
        follow_inputs(op, relaxed, false, out);
}

void tsri_rule_backward(const tsri_operator *op, bool relaxed, tsri_space *out)
{
    int result = op->equation.input_count;
    start(op, result, result + 1, out);
    for (int axis = 0; axis < op->mesh->axis_count; axis++) {
        const tsr_placement *wanted = &op->einsum.wanted->placements[axis];
        if (wanted->kind != TSR_PARTIAL)
            offer(out, axis, claim_of(op, out, result, axis));
        else if (wanted->op == op->einsum.reduction)
            offer_labels(out, axis, op, op->equation.contracted);
        for (int input = 0; wanted->kind == TSR_PARTIAL && input < result; input++)
            if (tsri_operator_passes(op, input, wanted->op))
                offer(out, axis, passing(op, input, wanted->op));
        if (relaxed || out->role_counts[axis] == 0)
            offer(out, axis, repeating);
    }
}
