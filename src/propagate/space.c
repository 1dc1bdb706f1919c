#include "propagate/space.h"

#include <string.h>

#include "base/status.h"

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

/* A term keeps the usual place in the order for the axes that do not cut it. */
static tsr_status make_layout(const walk *w, int term, tsr_split split, tsr_layout **out)
{
    tsri_sharding sharding = {.split = split};
    for (int axis = 0; axis < w->op->mesh->axis_count; axis++) {
        const tsri_role *role = w->roles[axis];
        bool cuts = role->kind == TSR_SHARD &&
                    tsri_term_find(&w->op->equation.terms[term], role->label) >= 0;
        sharding.roles[axis] = role;
        sharding.order[axis] = cuts ? w->order[axis] : axis;
    }
    return tsri_sharding_layout(w->op, &sharding, term, out);
}

static tsr_status visit_sharding(const walk *w, tsr_split split)
{
    tsr_layout *layouts[TSRI_MAX_TERMS] = {0};
    tsr_status status = TSR_OK;
    for (int term = 0; term <= w->op->equation.input_count && status == TSR_OK; term++)
        status = make_layout(w, term, split, &layouts[term]);
    if (status == TSR_ERR_INVALID) /* A fused cut does not suit the length that reaches it. */
        status = TSR_OK;
    else if (status == TSR_OK && tsri_sharding_weighs_evenly(w->op, layouts))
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
