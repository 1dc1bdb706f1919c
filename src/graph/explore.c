#include "graph/explore.h"

#include <math.h>
#include <string.h>

#include "graph/elimination.h"

enum {
    SMALL_TABLE = 1 << 8,  /* The entries that a table may always have. */
    PART_ENTRIES = 1 << 12 /* For each part of a tensor that has too many uses for one table. */
};

/* The shardings that a node chooses from. */
typedef struct domain {
    bool is_plain;
    int size;
    const tsri_choice *choices[];
} domain;

/* Variable 2n is the sharding of node n, and variable 2n + 1 whether it moves again. */
typedef struct explorer {
    tsri_model *model;
    const tsri_exploration *exploration;
    tsri_flow *flow;
    tsri_elimination problem;
    tsri_memo memo;
    const domain **domains;
    tsri_decision *decisions;
    uint64_t entries;
    bool is_approximate;
} explorer;

/* Some uses of a tensor, and the variables that their cost depends on. */
typedef struct part {
    int node;
    int begin;
    int end;
    int count;
    int scope[TSRI_MAX_SCOPE];
    size_t entries;
} part;

static bool has_split_factor(const tsri_choice *choice)
{
    const tsri_operator *op = &choice->signature->op;
    for (int term = 0; term <= op->equation.input_count; term++)
        for (int axis = 0; axis < TSR_MAX_AXES; axis++)
            if (choice->layouts[term]->layout->placements[axis].split_factor > 1)
                return true;
    return false;
}

static tsr_status consider(explorer *x, const tsri_signature *signature, tsri_roles roles,
                           domain *d)
{
    for (int axis = 0; axis < signature->op.mesh->axis_count; axis++)
        if (!tsri_signature_allows(signature, axis, tsri_role_of(roles, axis)))
            return TSR_OK;
    const tsri_choice *choice;
    TSRI_TRY(tsri_model_choice(x->model, signature, roles, &choice));
    if (choice && !(d->is_plain && has_split_factor(choice)))
        d->choices[d->size++] = choice;
    return TSR_OK;
}

static tsr_status list_roles(explorer *x, const tsri_signature *signature, tsri_roles roles,
                             unsigned axes, domain *d)
{
    if (!axes)
        return consider(x, signature, roles, d);
    int axis = __builtin_ctz(axes);
    for (int role = 0; role < signature->role_count; role++)
        if (tsri_signature_allows(signature, axis, role))
            TSRI_TRY(
                list_roles(x, signature, tsri_with_role(roles, axis, role), axes & (axes - 1), d));
    return TSR_OK;
}

static tsr_status list_together(explorer *x, const tsri_signature *signature, tsri_roles roles,
                                unsigned axes, domain *d)
{
    int a = __builtin_ctz(axes);
    int b = __builtin_ctz(axes & (axes - 1));
    tsri_roles swapped =
        tsri_with_role(tsri_with_role(roles, a, tsri_role_of(roles, b)), b, tsri_role_of(roles, a));
    TSRI_TRY(consider(x, signature, roles, d));
    if (swapped != roles)
        TSRI_TRY(consider(x, signature, swapped, d));
    for (int role = 0; role < signature->role_count; role++) {
        tsri_roles alike = roles;
        for (unsigned left = axes; left; left &= left - 1)
            alike = tsri_with_role(alike, __builtin_ctz(left), role);
        if (alike != roles)
            TSRI_TRY(consider(x, signature, alike, d));
    }
    return TSR_OK;
}

static tsr_status find_domain(explorer *x, int node)
{
    tsri_neighbourhood near = x->exploration->neighbourhood;
    const tsri_signature *signature = x->model->tensors[node].signature;
    tsri_roles roles = x->exploration->around[node].choice->roles;
    bool is_plain = near.is_plain && !has_split_factor(x->exploration->around[node].choice);
    size_t room = near.together ? (size_t)signature->role_count + 2 : 1;
    for (unsigned left = near.together ? 0 : near.axes; left; left &= left - 1) {
        roles = tsri_with_role(roles, __builtin_ctz(left), 0);
        room *= (size_t)signature->role_count;
    }
    tsri_memo_add(&x->memo, (uintptr_t)signature + is_plain);
    tsri_memo_add(&x->memo, roles);
    void **found;
    TSRI_TRY(tsri_memo_find(&x->memo, &found));
    if (!*found) {
        domain *d = *found = tsri_arena_alloc(&x->memo.arena, sizeof *d + room * sizeof(void *));
        if (!d)
            return TSR_ERR_NOMEM;
        *d = (domain){.is_plain = is_plain};
        TSRI_TRY((near.together ? list_together : list_roles)(x, signature, roles, near.axes, d));
    }
    x->domains[node] = *found;
    x->problem.sizes[2 * node] = x->domains[node]->size;
    if (x->model->tensors[node].is_read_again && x->model->pricer.opts.memory_limit < UINT64_MAX)
        x->problem.sizes[2 * node + 1] = 2;
    x->decisions[node] = (tsri_decision){x->domains[node]->choices[0], false};
    return TSR_OK;
}

static void decide(explorer *x, int variable, int value)
{
    tsri_decision *decision = &x->decisions[variable / 2];
    if (variable % 2)
        decision->moves_again = value;
    else
        decision->choice = x->domains[variable / 2]->choices[value];
}

static void widen(const explorer *x, int variable, part *p)
{
    size_t size = (size_t)x->problem.sizes[variable];
    if (size == 1 || (p->count && p->scope[p->count - 1] == variable))
        return;
    p->scope[p->count++] = variable;
    p->entries *= size;
}

/* Takes at least one use from `begin`, if any is left, and then as many as fit. */
static part take_uses(const explorer *x, int node, int begin, size_t most_entries)
{
    const tsri_tensor *tensor = &x->model->tensors[node];
    part p = {.node = node, .begin = begin, .end = begin, .entries = 1};
    widen(x, 2 * node + 1, &p);
    widen(x, 2 * node, &p);
    while (p.end < tensor->use_count) {
        part wider = p;
        widen(x, 2 * tensor->uses[wider.end++].node, &wider);
        if (p.end > begin && wider.entries > TSRI_MAX(most_entries, p.entries))
            break;
        p = wider;
    }
    return p;
}

static tsr_status fill_table(explorer *x, const part *p, double share, double *table)
{
    for (size_t entry = 0; entry < p->entries; entry++) {
        size_t digits = entry;
        for (int i = 0; i < p->count; i++) {
            size_t size = (size_t)x->problem.sizes[p->scope[i]];
            decide(x, p->scope[i], (int)(digits % size));
            digits /= size;
        }
        const tsri_decision *decision = &x->decisions[p->node];
        TSRI_TRY(tsri_flow_trace(x->model, x->decisions, p->node, p->begin, p->end, x->flow));
        double rent = tsri_rent_of(x->exploration->rent, tsri_flow_footprint(x->model, x->flow));
        table[entry] = share * (decision->choice->seconds + x->flow->seconds + rent);
        /* With nothing to move again, the setting would only repeat another. */
        if (decision->moves_again && !x->flow->has_moved_again && share == 1)
            table[entry] = INFINITY;
    }
    x->entries += p->entries;
    return TSR_OK;
}

static tsr_status add_part(explorer *x, const part *p, int part_count)
{
    const tsri_tensor *tensor = &x->model->tensors[p->node];
    tsri_memo_add(&x->memo, (uintptr_t)x->domains[p->node]);
    tsri_memo_add(&x->memo, (uintptr_t)tensor->wanted);
    tsri_memo_add(&x->memo, 4 * (uint64_t)part_count + 2 * (uint64_t)tensor->is_result +
                                tensor->is_read_again);
    for (const tsri_use *use = tensor->uses + p->begin; use < tensor->uses + p->end; use++) {
        bool has_same_user = use > tensor->uses + p->begin && use[-1].node == use->node;
        tsri_memo_add(&x->memo, (uintptr_t)x->domains[use->node]);
        tsri_memo_add(&x->memo, 2 * (uint64_t)use->input + has_same_user);
    }
    void **table;
    TSRI_TRY(tsri_memo_find(&x->memo, &table));
    if (!*table) {
        *table = tsri_arena_alloc(&x->memo.arena, p->entries * sizeof(double));
        if (!*table)
            return TSR_ERR_NOMEM;
        TSRI_TRY(fill_table(x, p, 1.0 / part_count, *table));
    }
    return tsri_elimination_add(&x->problem, p->count, p->scope, *table);
}

/* The mean of the parts' costs is right if they all choose alike, as the layers of a model do. */
static tsr_status add_tensor(explorer *x, int node)
{
    int use_count = x->model->tensors[node].use_count;
    uint64_t budget = x->exploration->most_entries;
    size_t most = TSRI_MAX((budget - TSRI_MIN(x->entries, budget)) / 8, SMALL_TABLE);
    part all = take_uses(x, node, 0, most);
    if (all.end == use_count)
        return add_part(x, &all, 1);
    x->is_approximate = true;
    most = TSRI_MIN(most, PART_ENTRIES);
    int part_count = 0;
    for (int begin = 0; begin < use_count; begin = take_uses(x, node, begin, most).end)
        part_count++;
    for (part p = {0}; p.end < use_count;) {
        p = take_uses(x, node, p.end, most);
        TSRI_TRY(add_part(x, &p, part_count));
    }
    return TSR_OK;
}

static tsr_status visit_setting(void *user, const int *values, double *bound)
{
    explorer *x = user;
    for (int variable = 0; variable < x->problem.count; variable++)
        decide(x, variable, values[variable]);
    return x->exploration->visit(x->exploration->user, x->decisions, bound);
}

static tsr_status explore(explorer *x, bool *is_complete)
{
    int count = x->model->graph->count;
    TSRI_TRY(tsri_elimination_open(2 * count, &x->problem));
    x->domains = tsri_arena_alloc(&x->memo.arena, (size_t)count * sizeof *x->domains);
    x->decisions = tsri_arena_alloc(&x->memo.arena, (size_t)count * sizeof *x->decisions);
    if (!x->domains || !x->decisions)
        return TSR_ERR_NOMEM;
    for (int node = 0; node < count; node++)
        TSRI_TRY(find_domain(x, node));
    for (int node = 0; node < count; node++)
        TSRI_TRY(add_tensor(x, node));
    TSRI_TRY(tsri_elimination_run(&x->problem));
    const tsri_exploration *e = x->exploration;
    /* Approximate costs cannot be compared with the bound. */
    TSRI_TRY(tsri_elimination_visit(&x->problem, x->is_approximate ? INFINITY : e->bound,
                                    x->is_approximate ? 1 : e->most_visits, visit_setting, x,
                                    is_complete));
    *is_complete &= !x->is_approximate;
    return TSR_OK;
}

tsr_status tsri_explore(tsri_model *model, const tsri_exploration *exploration, tsri_flow *flow,
                        bool *is_complete, double *effort)
{
    explorer x = {.model = model, .exploration = exploration, .flow = flow};
    double planned = model->pricer.boxes_planned;
    tsr_status status = explore(&x, is_complete);
    *effort += 100 * ((double)x.entries + model->pricer.boxes_planned - planned) +
               5 * (double)x.problem.work + 2000.0 * model->graph->count;
    tsri_elimination_close(&x.problem);
    tsri_memo_free(&x.memo);
    return status;
}
