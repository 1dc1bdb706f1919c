#include "propagate/space.h"

#include <string.h>

#include "base/status.h"
#include "placement/geometry.h"

typedef struct walk {
    const tsri_operator *op;
    const tsri_space *space;
    tsri_sharding_visit visit;
    void *user;
    unsigned splits; /* One bit for each rule to try. */
    const tsri_role *roles[TSR_MAX_AXES];
    int order[TSR_MAX_AXES]; /* The axes that cut one label trade places among themselves. */
} walk;

typedef struct axis_list {
    int count;
    int axes[TSR_MAX_AXES];
} axis_list;

double tsri_space_size(const tsri_operator *op, const tsri_space *space)
{
    double size = 1;
    for (int axis = 0; axis < op->mesh->axis_count; axis++)
        size *= space->role_counts[axis];
    return size;
}

static tsr_placement placement_of(const tsri_operator *op, const tsri_role *role, int term)
{
    bool is_result = term == op->equation.input_count;
    if (role->kind == TSR_PARTIAL &&
        (is_result || term == role->input || op->einsum.combine == TSR_COMBINE_SUM))
        return tsr_partial(role->op);
    if (role->kind != TSR_SHARD)
        return tsr_replicate();
    int dim = tsri_term_find(&op->equation.terms[term], role->label);
    if (dim < 0)
        return is_result ? tsr_partial(op->einsum.reduction) : tsr_replicate();
    tsr_placement shard = role->fused ? *role->fused : tsr_shard(dim);
    shard.dim = dim;
    if (tsri_labels_have(op->equation.contracted, role->label))
        shard.repeat = 0; /* A repeated block would count more than once. */
    return shard;
}

static tsr_status make_layout(const walk *w, int index, tsr_split split, tsr_layout **out)
{
    const tsr_mesh *mesh = w->op->mesh;
    const tsri_term *term = &w->op->equation.terms[index];
    tsr_placement placements[TSR_MAX_AXES];
    int order[TSR_MAX_AXES];
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        placements[axis] = placement_of(w->op, w->roles[axis], index);
        order[axis] = tsr_placement_is_shard(placements[axis]) ? w->order[axis] : axis;
    }
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = order, .split = split};
    return tsr_layout_create(mesh, term->ndim, term->shape, mesh->axis_count, placements, &opts,
                             out);
}

/* An average of the parts' averages is the whole's only if the parts are equal. */
static bool weighs_evenly(const tsri_operator *op, tsr_layout *const *layouts)
{
    if (op->einsum.reduction != TSR_AVG)
        return true;
    for (int input = 0; input < op->equation.input_count; input++) {
        const tsri_term *term = &op->equation.terms[input];
        for (int dim = 0; dim < term->ndim; dim++) {
            if (!tsri_labels_have(op->equation.contracted, term->labels[dim]))
                continue;
            tsri_lengths lengths = tsri_layout_lengths(layouts[input], dim);
            if (lengths.shortest != lengths.longest)
                return false;
        }
    }
    return true;
}

static tsr_status visit_sharding(const walk *w, tsr_split split)
{
    tsr_layout *layouts[TSRI_MAX_TERMS] = {0};
    tsr_status status = TSR_OK;
    for (int term = 0; term <= w->op->equation.input_count && status == TSR_OK; term++)
        status = make_layout(w, term, split, &layouts[term]);
    if (status == TSR_ERR_INVALID) /* A fused cut does not suit the length that reaches it. */
        status = TSR_OK;
    else if (status == TSR_OK && weighs_evenly(w->op, layouts))
        status = w->visit(w->user, layouts);
    for (int term = 0; term < TSRI_MAX_TERMS; term++)
        tsr_layout_destroy(layouts[term]);
    return status;
}

static axis_list axes_cutting(const walk *w, int label)
{
    axis_list list = {0};
    for (int axis = 0; axis < w->op->mesh->axis_count; axis++)
        if (w->roles[axis]->kind == TSR_SHARD && w->roles[axis]->label == label)
            list.axes[list.count++] = axis;
    return list;
}

/* Those of `ascending` that cut the label in a model come first, in its order. */
static axis_list order_like(const walk *w, int term, int label, const axis_list *ascending)
{
    const tsr_layout *model = w->space->models[term];
    int dim = tsri_term_find(&w->op->equation.terms[term], label);
    if (!model || dim < 0)
        return *ascending;
    unsigned left = 0;
    for (int i = 0; i < ascending->count; i++)
        left |= 1U << ascending->axes[i];
    int axes[TSR_MAX_AXES];
    int count = tsri_layout_axes_of(model, dim, axes);
    axis_list list = {0};
    bool reordered = false;
    for (int i = 0; i < count; i++) {
        if (!(left >> axes[i] & 1))
            continue;
        reordered |= list.count > 0 && axes[i] < list.axes[list.count - 1];
        list.axes[list.count++] = axes[i];
        left &= ~(1U << axes[i]);
    }
    for (int i = 0; i < ascending->count; i++)
        if (left >> ascending->axes[i] & 1)
            list.axes[list.count++] = ascending->axes[i];
    return reordered || w->space->nests ? list : *ascending;
}

/* Tries the orders of each label whose lowest axis is `axis` or above. */
static tsr_status choose_orders(walk *w, int axis)
{
    if (axis == w->op->mesh->axis_count) {
        for (int split = 0; w->splits >> split; split++)
            if (w->splits >> split & 1)
                TSRI_TRY(visit_sharding(w, (tsr_split)split));
        return TSR_OK;
    }
    int label = w->roles[axis]->kind == TSR_SHARD ? w->roles[axis]->label : TSRI_UNLABELLED;
    axis_list orders[1 + TSRI_MAX_TERMS] = {axes_cutting(w, label)};
    if (orders[0].count == 0 || orders[0].axes[0] != axis)
        return choose_orders(w, axis + 1);
    int count = 1;
    for (int term = 0; orders[0].count > 1 && term <= w->op->equation.input_count; term++) {
        orders[count] = order_like(w, term, label, &orders[0]);
        int first = 0;
        while (memcmp(&orders[first], &orders[count], sizeof *orders) != 0)
            first++;
        count += first == count;
    }
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < orders[0].count; j++)
            w->order[orders[0].axes[j]] = orders[i].axes[j];
        TSRI_TRY(choose_orders(w, axis + 1));
    }
    return TSR_OK;
}

static tsr_status choose_roles(walk *w, int axis)
{
    if (axis == w->op->mesh->axis_count)
        return choose_orders(w, 0);
    for (int i = 0; i < w->space->role_counts[axis]; i++) {
        w->roles[axis] = &w->space->roles[axis][i];
        TSRI_TRY(choose_roles(w, axis + 1));
    }
    return TSR_OK;
}

tsr_status tsri_space_walk(const tsri_operator *op, const tsri_space *space,
                           tsri_sharding_visit visit, void *user)
{
    walk w = {.op = op, .space = space, .visit = visit, .user = user};
    for (int term = 0; term <= op->equation.input_count; term++)
        if (tsr_layout_num_shard(space->models[term]) > 1)
            w.splits |= 1U << space->models[term]->split;
    if (!w.splits)
        w.splits = 1U << op->einsum.inputs[0]->split;
    return choose_roles(&w, 0);
}
