#include "propagate/sharding.h"

#include "placement/geometry.h"
#include "placement/gradient.h"

/* How far the axes so far have cut one term. */
typedef struct cutting {
    const tsri_operator *op;
    int64_t parts[TSRI_LABELS]; /* By leader: the product of the sizes of the axes that cut it. */
    tsri_labels uneven;         /* Those whose local lengths may differ between ranks. */
    int64_t sections[TSR_MAX_AXES][TSRI_MAX_COMPOUND];
} cutting;

bool tsri_cut_alike(const tsr_placement *a, const tsr_placement *b)
{
    if (!a || !b)
        return a == b;
    tsr_placement moved = *a;
    moved.dim = b->dim;
    return tsr_placement_equal(moved, *b);
}

bool tsri_role_equal(const tsri_role *a, const tsri_role *b)
{
    return a->kind == b->kind && a->label == b->label && a->input == b->input && a->op == b->op &&
           a->adapts == b->adapts && a->spans == b->spans &&
           a->gradient_terms == b->gradient_terms && tsri_cut_alike(a->fused, b->fused);
}

/* The label just after `label` in one of the term's products, or -1. */
static int label_after(const tsri_term *term, int label)
{
    for (const tsri_compound *c = term->compounds; c < term->compounds + term->ndim; c++)
        for (int i = 0; !c->is_concatenation && i + 1 < c->count; i++)
            if (c->labels[i] == label)
                return c->labels[i + 1];
    return -1;
}

int tsri_label_spanned(const tsri_operator *op, int g)
{
    const tsri_equation *equation = &op->equation;
    if (!tsri_labels_have(equation->compounded, g) || g == equation->index ||
        equation->lengths[g] >= op->mesh->size)
        return -1;
    int r = -1;
    for (int t = 0; t <= equation->input_count; t++) {
        int after = label_after(&equation->terms[t], g);
        bool is_span = after != equation->index && tsri_labels_have(equation->cuttable, after);
        bool has_g_alone = false;
        for (int other = 0; is_span && other <= equation->input_count; other++) {
            const tsri_term *term = &equation->terms[other];
            bool has_r = tsri_term_find(term, after) >= 0;
            bool is_alone = !has_r && tsri_term_find(term, g) >= 0;
            has_g_alone |= is_alone;
            is_span =
                has_r ? label_after(term, g) == after : !is_alone || other < equation->input_count;
        }
        r = r < 0 && is_span && has_g_alone ? after : r;
    }
    return r;
}

static tsr_status refuse_uneven(void)
{
    return tsri_fail(TSR_ERR_INVALID, "a dimension cannot be cut again after an uneven cut");
}

/* Sections are given by their lengths as they reach the axis, which must be those of every rank. */
static tsr_status cut_sections(cutting *c, int axis, int leader, int count, const int64_t *lengths,
                               tsr_placement *shard)
{
    for (int i = 0; i < count; i++) {
        if (lengths[i] % c->parts[leader] != 0)
            return refuse_uneven();
        c->sections[axis][i] = lengths[i] / c->parts[leader];
    }
    shard->sections = c->sections[axis];
    shard->section_count = count;
    return TSR_OK;
}

/* The labels before the one that is cut make sections, and those after it make a block. */
static tsr_status cut_factor(const cutting *c, const tsri_compound *product, int label,
                             tsr_placement *shard)
{
    int64_t *into = &shard->split_factor;
    for (int i = 0; i < product->count; i++) {
        int other = product->labels[i];
        if (other == label)
            into = &shard->block;
        else if (tsri_labels_have(c->uneven, other) ||
                 !tsri_checked_mul(*into, c->op->equation.lengths[other] / c->parts[other], into))
            return refuse_uneven();
    }
    return TSR_OK;
}

/* The axis has more ranks than the label has blocks left, so neighbours share each block. */
static tsr_status cut_repeating(cutting *c, const tsri_term *term, int dim, int size,
                                const tsri_role *role, tsr_placement *shard)
{
    int label = role->label;
    int minor = role->spans ? tsri_label_spanned(c->op, label) : -1;
    int64_t block = TSRI_MAX(role->fused->block, 1);
    int64_t local = c->op->equation.lengths[label] / c->parts[label];
    int64_t blocks = local / block;
    bool suits =
        local % block == 0 && blocks > 1 && blocks < size && size % blocks == 0 &&
        !(c->uneven & (tsri_labels_of(label) | tsri_labels_of(minor))) &&
        (minor >= 0 ? c->op->equation.lengths[minor] / c->parts[minor] % (size / blocks) == 0
                    : !tsri_labels_have(c->op->equation.contracted, label));
    *shard = (tsr_placement){
        .kind = TSR_SHARD, .dim = dim, .repeat = 1, .block = block, .split_factor = 1};
    TSRI_TRY(cut_factor(c, &term->compounds[dim], label, shard));
    if (!suits || shard->split_factor > 1)
        return tsri_fail(TSR_ERR_INVALID, "the ranks cannot share the blocks evenly");
    c->parts[label] *= blocks;
    if (tsri_labels_have(tsri_dim_labels(term, dim), minor)) {
        *shard = tsr_shard(dim);
        c->parts[minor] *= size / blocks;
    }
    return TSR_OK;
}

static tsr_status cut(cutting *c, const tsri_term *term, int dim, int axis, int size,
                      const tsri_role *role, tsr_placement *shard)
{
    if (role->adapts && role->fused->repeat)
        return cut_repeating(c, term, dim, size, role, shard);
    const tsri_compound *compound = &term->compounds[dim];
    const int64_t *lengths = c->op->equation.lengths;
    int label = role->label;
    int64_t block = role->adapts ? TSRI_MAX(role->fused->block, 1) : 1;
    int64_t local = lengths[label] / c->parts[label];
    bool is_even = !tsri_labels_have(c->uneven | c->op->equation.concatenated, label) &&
                   local % size == 0 && local / size % block == 0;
    *shard = (tsr_placement){.kind = TSR_SHARD, .block = block, .split_factor = 1};
    if (role->fused && !role->adapts) {
        *shard = *role->fused;
        is_even = false;
    } else if (role->adapts && role->fused->sections) {
        TSRI_TRY(
            cut_sections(c, axis, label, role->fused->section_count, role->fused->sections, shard));
        is_even = false;
    } else if (compound->is_concatenation) {
        int64_t parts[TSRI_MAX_COMPOUND];
        for (int i = 0; i < compound->count; i++)
            parts[i] = lengths[compound->labels[i]];
        TSRI_TRY(cut_sections(c, axis, label, compound->count, parts, shard));
    } else {
        TSRI_TRY(cut_factor(c, compound, label, shard));
    }
    if (is_even)
        shard->block = 1;
    if (tsri_labels_have(c->op->equation.contracted, label))
        shard->repeat = 0; /* A repeated block would count more than once. */
    shard->dim = dim;
    c->uneven |= is_even ? 0 : tsri_labels_of(label);
    c->parts[label] *= size;
    return TSR_OK;
}

/* A flat split cuts a whole dimension once. That gives a product of its labels' parts only if just
 * one label is cut, or all are cut evenly. */
static tsr_status check_flat(const cutting *c, const tsri_term *term)
{
    for (int dim = 0; dim < term->ndim; dim++) {
        tsri_labels labels = tsri_dim_labels(term, dim);
        int cut_count = 0;
        for (tsri_labels left = labels; left; left &= left - 1)
            cut_count += c->parts[__builtin_ctzll(left)] > 1;
        if (cut_count > 1 && (labels & c->uneven))
            return tsri_fail(TSR_ERR_INVALID,
                             "a flat split cuts two labels of a dimension only into equal parts");
    }
    return TSR_OK;
}

static bool has_terms(const tsri_operator *op, const tsri_role *role, int term)
{
    return role->kind == TSR_PARTIAL && (term == op->equation.input_count || term == role->input ||
                                         op->einsum.combine == TSR_COMBINE_SUM);
}

static tsr_status create(const tsri_operator *op, const tsri_sharding *sharding, int term,
                         const tsr_placement *placements, tsr_layout **out)
{
    const tsri_term *t = &op->equation.terms[term];
    tsr_layout_opts opts = {
        .struct_size = sizeof opts, .order = sharding->order, .split = sharding->split};
    return tsr_layout_create(op->mesh, t->ndim, t->shape, op->mesh->axis_count, placements, &opts,
                             out);
}

tsr_status tsri_sharding_layout(const tsri_operator *op, const tsri_sharding *sharding, int term,
                                tsr_layout **out)
{
    const tsri_term *t = &op->equation.terms[term];
    cutting c = {.op = op};
    for (int label = 0; label < TSRI_LABELS; label++)
        c.parts[label] = 1;
    tsr_placement placements[TSR_MAX_AXES] = {0};
    for (int i = 0; i < op->mesh->axis_count; i++) {
        int axis = sharding->order[i];
        const tsri_role *role = sharding->roles[axis];
        int dim =
            role->kind == TSR_SHARD ? tsri_term_find_any(t, op->equation.parts[role->label]) : -1;
        if (dim >= 0)
            TSRI_TRY(cut(&c, t, dim, axis, op->mesh->shape[axis], role, &placements[axis]));
        else if (has_terms(op, role, term))
            placements[axis] = tsr_partial(role->op);
        else if (role->kind == TSR_SHARD && term == op->equation.input_count)
            placements[axis] = tsr_partial(tsri_operator_reduction(op, role->label));
    }
    if (sharding->split == TSR_SPLIT_FLAT)
        TSRI_TRY(check_flat(&c, t));
    return create(op, sharding, term, placements, out);
}

tsr_status tsri_sharding_gradient(const tsri_operator *op, const tsri_sharding *sharding, int term,
                                  const tsr_layout *layout, tsr_layout **out)
{
    tsr_placement placements[TSR_MAX_AXES] = {0};
    for (int axis = 0; axis < op->mesh->axis_count; axis++) {
        const tsri_role *role = sharding->roles[axis];
        const tsr_placement *held = &layout->placements[axis];
        /* Where the ranks use one copy for different work, each finds a term of its gradient. */
        if (held->kind != TSR_REPLICATE)
            placements[axis] = held->kind == TSR_PARTIAL ? tsr_replicate() : *held;
        else if (role->kind != TSR_REPLICATE || role->gradient_terms)
            placements[axis] = tsr_partial(role->kind == TSR_PARTIAL ? role->op : TSR_SUM);
    }
    TSRI_TRY(create(op, sharding, term, placements, out));
    if (op->equation.input_count == 0)
        return TSR_OK;
    tsr_layout *copies = *out;
    tsr_status status = tsri_layout_repeats_as_terms(copies, out);
    tsr_layout_destroy(copies);
    return status == TSR_ERR_UNSUPPORTED ? TSR_ERR_INVALID : status;
}

bool tsri_sharding_weighs_evenly(const tsri_operator *op, tsr_layout *const *layouts)
{
    if (op->einsum.reduction != TSR_AVG)
        return true;
    tsri_labels reduced = 0;
    for (tsri_labels left = op->equation.contracted; left; left &= left - 1)
        reduced |= op->equation.parts[__builtin_ctzll(left)];
    reduced &= ~tsri_labels_of(op->equation.index);
    for (int input = 0; input < op->equation.input_count; input++) {
        const tsri_term *term = &op->equation.terms[input];
        for (int dim = 0; dim < term->ndim; dim++) {
            if (!(tsri_dim_labels(term, dim) & reduced))
                continue;
            tsri_lengths lengths = tsri_layout_lengths(layouts[input], dim);
            if (lengths.shortest != lengths.longest)
                return false;
        }
    }
    return true;
}

static int64_t longest_part(const tsri_operator *op, const tsri_sharding *sharding,
                            const tsri_interned *const *layouts, int leader, int label)
{
    for (int term = 0; layouts && term <= op->equation.input_count; term++)
        for (int dim = 0; dim < op->equation.terms[term].ndim; dim++)
            if (op->equation.terms[term].labels[dim] == label)
                return layouts[term]->longest[dim];
    int64_t length = op->equation.lengths[label];
    for (int axis = 0; sharding && axis < op->mesh->axis_count; axis++) {
        const tsri_role *role = sharding->roles[axis];
        if (role->kind == TSR_SHARD && role->label == leader)
            length = tsri_ceil_div(length, op->mesh->shape[axis]);
    }
    return length;
}

/* Each label has its own axes, so one rank has the longest part of them all. */
double tsri_sharding_flops(const tsri_operator *op, const tsri_sharding *sharding,
                           const tsri_interned *const *layouts)
{
    const tsri_equation *equation = &op->equation;
    tsri_labels kept = tsri_term_labels(&equation->terms[equation->input_count]);
    double points = 1;
    for (int leader = 0; leader < TSRI_LABELS; leader++) {
        tsri_labels parts = equation->parts[leader];
        if (!parts || leader == equation->index)
            continue;
        double length = 0;
        for (tsri_labels left = parts & kept ? parts & kept : parts; left; left &= left - 1)
            length += (double)longest_part(op, sharding, layouts, leader, __builtin_ctzll(left));
        points *= length;
    }
    /* An axis that spans two labels divides their product by its whole size. */
    for (int i = 0; sharding && i < op->mesh->axis_count; i++) {
        const tsri_role *role = sharding->roles[sharding->order[i]];
        if (!role->spans)
            continue;
        int64_t values = equation->lengths[role->label];
        for (const int *before = sharding->order; before < sharding->order + i; before++)
            if (sharding->roles[*before]->kind == TSR_SHARD &&
                sharding->roles[*before]->label == role->label)
                values /= op->mesh->shape[*before];
        points *= (double)values / op->mesh->shape[sharding->order[i]];
    }
    int operands = equation->input_count - (equation->index >= 0);
    return points * TSRI_MAX(operands - 1 + equation->reduces, 1);
}
