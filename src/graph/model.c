#include "graph/model.h"

#include <math.h>
#include <string.h>

#include "graph/roles.h"
#include "placement/gradient.h"

bool tsri_gradient_reads(const tsri_operator *op, int gradient, int input)
{
    tsr_combine combine = op->einsum.combine;
    if (combine == TSR_COMBINE_OTHER || (op->equation.index >= 0 && input == 0) ||
        (op->equation.reduces && !tsri_op_is_linear(op->einsum.reduction)))
        return true;
    return combine != TSR_COMBINE_SUM &&
           (input != gradient || (combine == TSR_COMBINE_QUOTIENT && gradient > 0));
}

static bool passes_gradient(const tsri_model *model, int node, int input)
{
    return model->tensors[node].has_gradient &&
           model->graph->nodes[model->graph->nodes[node]->inputs[input]]->is_differentiable;
}

static tsr_status list_uses(tsri_model *model)
{
    const tsr_graph *graph = model->graph;
    for (int n = graph->count; n-- > 0;) {
        const tsri_node *node = graph->nodes[n];
        tsri_tensor *tensor = &model->tensors[n];
        tensor->is_result = node->wanted || (node->input_count && !tensor->use_count);
        tensor->has_gradient |= tensor->is_result && node->is_differentiable;
        for (int input = 0; input < node->input_count; input++) {
            model->tensors[node->inputs[input]].use_count++;
            model->tensors[node->inputs[input]].has_gradient |= passes_gradient(model, n, input);
        }
        model->most_uses = TSRI_MAX(model->most_uses, tensor->use_count);
        tensor->uses =
            tsri_arena_alloc(&model->pricer.arena, (size_t)tensor->use_count * sizeof(tsri_use));
        if (!tensor->uses)
            return TSR_ERR_NOMEM;
        tensor->use_count = 0;
    }
    for (int n = 0; n < graph->count; n++) {
        const tsri_node *node = graph->nodes[n];
        for (int input = 0; input < node->input_count; input++) {
            tsri_use use = {.node = n, .input = input};
            for (int other = 0; other < node->input_count; other++)
                use.is_read_again |= passes_gradient(model, n, other) &&
                                     tsri_gradient_reads(&node->op, other, input);
            tsri_tensor *used = &model->tensors[node->inputs[input]];
            used->uses[used->use_count++] = use;
            used->is_read_again |= use.is_read_again;
        }
    }
    return TSR_OK;
}

/* A free input takes the brackets of its first use, so that it can be made as that needs it. */
static void label_input(const tsri_model *model, int n, tsri_equation *equation)
{
    const tsri_tensor *tensor = &model->tensors[n];
    const tsr_layout *shape = model->graph->nodes[n]->shape;
    const tsri_equation *user =
        tensor->use_count ? &model->graph->nodes[tensor->uses[0].node]->op.equation : NULL;
    tsri_term *term = &equation->terms[0];
    int label = 0;
    term->ndim = shape->ndim;
    equation->index = TSRI_UNLABELLED;
    for (int dim = 0; dim < shape->ndim; dim++) {
        tsri_compound *own = &term->compounds[dim];
        if (user && label + TSRI_MAX_COMPOUND + shape->ndim <= TSRI_LABELS)
            *own = user->terms[tensor->uses[0].input].compounds[dim];
        if (own->is_concatenation)
            *own = (tsri_compound){0};
        term->shape[dim] = shape->shape[dim];
        term->labels[dim] = own->count ? TSRI_COMPOUND : label;
        for (int i = 0; i < TSRI_MAX(own->count, 1); i++, label++) {
            bool is_factor = user && own->count;
            equation->lengths[label] = is_factor ? user->lengths[own->labels[i]] : term->shape[dim];
            equation->parts[label] = tsri_labels_of(label);
            equation->cuttable |= equation->lengths[label] > 1 ? tsri_labels_of(label) : 0;
            own->labels[i] = is_factor ? (uint8_t)label : 0;
        }
    }
}

static bool is_signature(const void *item, const void *key)
{
    const tsri_signature *a = item;
    const tsri_signature *b = key;
    bool same = a->op.einsum.combine == b->op.einsum.combine &&
                a->op.einsum.reduction == b->op.einsum.reduction && a->gradients == b->gradients &&
                a->flops == b->flops && a->role_count == b->role_count &&
                tsr_layout_equal(a->given, b->given) &&
                memcmp(a->dtypes, b->dtypes, sizeof a->dtypes) == 0 &&
                memcmp(a->cuts, b->cuts, sizeof a->cuts) == 0 &&
                tsri_equation_equal(&a->op.equation, &b->op.equation);
    for (int i = 0; same && i < a->role_count; i++)
        same = tsri_role_equal(&a->roles[i], &b->roles[i]);
    return same;
}

static uint64_t hash_signature(const tsri_signature *s)
{
    const tsri_equation *equation = &s->op.equation;
    uint64_t hash = tsri_hash_real(tsr_layout_hash(s->given), s->flops);
    hash = tsri_hash_bytes(tsri_hash(hash, equation->cuttable), s->cuts, sizeof s->cuts);
    for (int t = 0; t <= equation->input_count; t++)
        for (int dim = 0; dim < equation->terms[t].ndim; dim++)
            hash = tsri_hash(tsri_hash(hash, tsri_dim_labels(&equation->terms[t], dim)),
                             (uint64_t)equation->terms[t].shape[dim]);
    return hash;
}

static tsr_status find_signature(tsri_model *model, tsri_hints *hints, int n)
{
    const tsri_node *node = model->graph->nodes[n];
    tsri_tensor *tensor = &model->tensors[n];
    tsri_arena_mark mark = model->pricer.arena.top;
    tsri_signature *s = tsri_arena_alloc(&model->pricer.arena, sizeof *s);
    if (!s)
        return TSR_ERR_NOMEM;
    *s = (tsri_signature){.op = node->op, .flops = node->flops, .given = node->given};
    s->op.mesh = model->graph->mesh;
    memcpy(s->cuts, node->cuts, sizeof s->cuts);
    for (int input = 0; input < node->input_count; input++) {
        s->dtypes[input] = model->graph->nodes[node->inputs[input]]->dtype;
        s->gradients |= (unsigned)passes_gradient(model, n, input) << input;
    }
    s->dtypes[node->input_count] = node->dtype;
    s->gradients |= (unsigned)tensor->has_gradient << node->input_count;
    if (!node->input_count)
        label_input(model, n, &s->op.equation);
    tsri_roles_list(model, hints, n, s);

    uint64_t hash = hash_signature(s);
    tensor->signature = tsri_table_find(&model->signatures, hash, is_signature, s);
    if (tensor->signature) {
        tsri_arena_rewind(&model->pricer.arena, mark);
        return TSR_OK;
    }
    tensor->signature = s;
    return tsri_table_add(&model->signatures, hash, s);
}

/* Interns a layout that `status` made, and drops the caller's reference. */
static tsr_status keep(tsri_model *model, tsr_status status, tsr_layout **layout,
                       const tsri_interned **out)
{
    if (status == TSR_OK)
        status = tsri_pricer_intern(&model->pricer, *layout, out);
    tsr_layout_destroy(*layout);
    *layout = NULL;
    return status;
}

/* Interns a caller's layout, and that of its gradient if `gradient` is not NULL. */
static tsr_status intern_given(tsri_model *model, const tsr_layout *layout,
                               const tsri_interned **out, const tsri_interned **gradient)
{
    TSRI_TRY(tsri_pricer_intern(&model->pricer, layout, out));
    tsr_layout *made = NULL;
    return gradient ? keep(model, tsri_layout_gradient(layout, false, &made), &made, gradient)
                    : TSR_OK;
}

tsr_status tsri_model_open(const tsr_graph *graph, const tsr_einsum_opts *opts, tsri_model *out)
{
    *out = (tsri_model){.graph = graph};
    TSRI_TRY(tsri_pricer_open(opts, false, &out->pricer));
    out->tensors = tsri_calloc((size_t)graph->count, sizeof *out->tensors);
    if (!out->tensors)
        return TSR_ERR_NOMEM;
    TSRI_TRY(list_uses(out));
    tsri_hints hints;
    TSRI_TRY(tsri_hints_gather(graph, &out->pricer.arena, &hints));
    for (int n = 0; n < graph->count; n++) {
        const tsri_node *node = graph->nodes[n];
        tsri_tensor *tensor = &out->tensors[n];
        TSRI_TRY(find_signature(out, &hints, n));
        if (node->wanted)
            TSRI_TRY(intern_given(out, node->wanted, &tensor->wanted,
                                  tensor->has_gradient ? &tensor->wanted_gradient : NULL));
    }
    return TSR_OK;
}

void tsri_model_close(tsri_model *model)
{
    free(model->tensors);
    tsri_table_free(&model->signatures, NULL);
    tsri_table_free(&model->choices, NULL);
    tsri_pricer_close(&model->pricer);
}

bool tsri_signature_allows(const tsri_signature *signature, int axis, int role)
{
    const tsri_role *r = &signature->roles[role];
    int cut = signature->cuts[axis];
    if (cut < 0 && signature->op.mesh->shape[axis] == 1)
        return role == 0;
    return cut == TSRI_ANY_CUT || cut == (r->kind == TSR_SHARD ? r->label : TSRI_UNLABELLED);
}

static double bytes_of(const tsri_choice *c, int term)
{
    return (double)c->layouts[term]->largest * (double)tsr_dtype_size(c->signature->dtypes[term]);
}

/* An operator with an index reads only the rows that it picks. */
static double bytes_touched(const tsri_choice *c, int term, double flops)
{
    const tsri_equation *equation = &c->signature->op.equation;
    bool is_picked_from = term < equation->input_count &&
                          tsri_term_find(&equation->terms[term], equation->index) >= 0;
    double picked = flops * (double)tsr_dtype_size(c->signature->dtypes[term]);
    return is_picked_from ? fmin(bytes_of(c, term), picked) : bytes_of(c, term);
}

/* A transpose, a reshape, a slice or a broadcast, which needs no pass over the data. */
static bool is_view(const tsri_signature *s)
{
    const tsri_equation *equation = &s->op.equation;
    return equation->input_count == 1 && s->op.einsum.combine == TSR_COMBINE_PRODUCT &&
           !equation->reduces && equation->index < 0 && s->dtypes[0] == s->dtypes[1] && !s->flops;
}

static void count_work(const tsri_model *model, const tsri_sharding *sharding, tsri_choice *c)
{
    const tsri_signature *s = c->signature;
    int result = s->op.equation.input_count;
    double counted = tsri_sharding_flops(&s->op, sharding, c->layouts);
    double flops = s->flops && counted
                       ? s->flops * (counted / tsri_sharding_flops(&s->op, NULL, NULL))
                       : counted;
    for (int term = 0; term <= result; term++) {
        bool is_forward = term == result;
        bool is_handed_on = (is_view(s) || s->op.einsum.combine == TSR_COMBINE_SUM) &&
                            bytes_of(c, term) == bytes_of(c, result) && !s->op.equation.reduces;
        if (is_forward ? is_view(s) : !c->gradients[term] || is_handed_on)
            continue;
        double bytes = bytes_of(c, result) + (is_forward ? 0 : bytes_of(c, term));
        for (int input = 0; input < result; input++)
            if (is_forward || tsri_gradient_reads(&s->op, term, input))
                bytes += bytes_touched(c, input, counted);
        c->work[term] = (tsri_work){flops, tsri_pricer_compute(&model->pricer, flops, bytes)};
        c->seconds += c->work[term].seconds;
    }
}

/* TSR_ERR_INVALID if the roles make no valid sharding. */
static tsr_status derive_layouts(tsri_model *model, tsri_choice *c)
{
    const tsri_signature *s = c->signature;
    int result = s->op.equation.input_count;
    if (s->given)
        return intern_given(model, s->given, &c->layouts[0],
                            s->gradients ? &c->gradients[0] : NULL);
    tsri_sharding sharding = {.split = model->graph->split};
    for (int axis = 0; axis < s->op.mesh->axis_count; axis++) {
        sharding.roles[axis] = &s->roles[tsri_role_of(c->roles, axis)];
        sharding.order[axis] = model->graph->order[axis];
    }
    tsr_layout *layouts[TSRI_MAX_TERMS];
    for (int term = 0; term <= result; term++) {
        tsr_layout *made = NULL;
        TSRI_TRY(keep(model, tsri_sharding_layout(&s->op, &sharding, term, &made), &made,
                      &c->layouts[term]));
        layouts[term] = c->layouts[term]->layout;
        if (s->gradients >> term & 1)
            TSRI_TRY(keep(model,
                          tsri_sharding_gradient(&s->op, &sharding, term, layouts[term], &made),
                          &made, &c->gradients[term]));
    }
    if (!tsri_sharding_weighs_evenly(&s->op, layouts))
        return tsri_fail(TSR_ERR_INVALID, "an average is cut only into equal parts");
    if (result > 0)
        count_work(model, &sharding, c);
    return TSR_OK;
}

static bool is_choice(const void *item, const void *key)
{
    const tsri_choice *a = item;
    const tsri_choice *b = key;
    return a->signature == b->signature && a->roles == b->roles;
}

tsr_status tsri_model_choice(tsri_model *model, const tsri_signature *signature, tsri_roles roles,
                             const tsri_choice **out)
{
    tsri_choice key = {.signature = signature, .roles = roles};
    uint64_t hash = tsri_hash(tsri_hash(0, (uintptr_t)signature), roles);
    tsri_choice *choice = tsri_table_find(&model->choices, hash, is_choice, &key);
    if (!choice) {
        choice = tsri_arena_alloc(&model->pricer.arena, sizeof *choice);
        if (!choice)
            return TSR_ERR_NOMEM;
        *choice = key;
        tsr_status status = derive_layouts(model, choice);
        if (status == TSR_ERR_INVALID)
            *choice = key;
        else
            TSRI_TRY(status);
        TSRI_TRY(tsri_table_add(&model->choices, hash, choice));
    }
    *out = choice->layouts[0] ? choice : NULL;
    return TSR_OK;
}
