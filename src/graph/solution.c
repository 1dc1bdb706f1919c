#include "graph/solution.h"

#include <string.h>

#include "base/text.h"
#include "plan/cost.h"

/* What happens at one time, in order. */
typedef enum phase {
    COPIES,
    OPERATOR,
    GRADIENT_MOVES
} phase;

typedef struct instruction {
    tsr_instruction public;
    int time;
    phase phase;
    int place; /* Within the phase. */
} instruction;

/* Equal moves share a plan. */
typedef struct shared_plan {
    tsr_plan *plan;
    uint64_t uses;
    uint64_t max_recv_bytes;
} shared_plan;

typedef struct pointers {
    size_t count;
    size_t capacity;
    void **items;
} pointers;

typedef struct solution {
    tsr_solution public;
    tsri_arena arena;
    pointers tensors;
    pointers values; /* They own their layouts. */
    pointers instructions;
    tsri_table plans; /* By the address of their price. */
} solution;

/* The instructions of a node that wait for their operands, by term. */
typedef struct pending {
    tsr_instruction *terms[TSRI_MAX_TERMS];
} pending;

typedef struct writer {
    tsri_model *model;
    const tsri_decision *decisions;
    tsri_flow *flow;
    solution *s;
    pending *pending; /* By node. */
} writer;

/* Appends a zeroed item. NULL if memory runs out. */
static void *append(solution *s, pointers *list, size_t bytes)
{
    void **items = tsri_grow(list->items, &list->capacity, list->count + 1, sizeof *items);
    if (!items)
        return NULL;
    list->items = items;
    void *item = tsri_arena_alloc(&s->arena, bytes);
    if (item)
        items[list->count++] = memset(item, 0, bytes);
    return item;
}

static const char *keep_text(solution *s, const char *text)
{
    char *copy = tsri_arena_alloc(&s->arena, strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

static tsr_instruction *add_instruction(solution *s, const char *name, int time, phase when,
                                        int place)
{
    instruction *added = append(s, &s->instructions, sizeof *added);
    if (!added)
        return NULL;
    *added = (instruction){.public.name = name, .time = time, .phase = when, .place = place};
    return &added->public;
}

static tsr_status write_gradient_equation(solution *s, const tsri_operator *op, int gradient,
                                          const char **out)
{
    tsri_text text = {0};
    tsri_term_write(op->einsum.equation, op->equation.input_count, &text);
    for (int input = 0; input < op->equation.input_count; input++) {
        if (tsri_gradient_reads(op, gradient, input)) {
            tsri_text_add(&text, ",");
            tsri_term_write(op->einsum.equation, input, &text);
        }
    }
    tsri_text_add(&text, "->");
    tsri_term_write(op->einsum.equation, gradient, &text);
    char *written;
    TSRI_TRY(tsri_text_finish(&text, &written));
    *out = keep_text(s, written);
    tsr_text_free(written);
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}

/* Adds an operator and its gradients. Their operands come with the flows of its inputs. */
static tsr_status add_operator(writer *w, int n, const char *name)
{
    const tsri_node *node = w->model->graph->nodes[n];
    const tsri_choice *choice = w->decisions[n].choice;
    for (int term = 0; node->input_count && term <= node->input_count; term++) {
        bool is_forward = term == node->input_count;
        if (!is_forward && !choice->gradients[term])
            continue;
        tsr_instruction *added = w->pending[n].terms[term] = add_instruction(
            w->s, name, is_forward ? n + 1 : tsri_backward_time(w->model, n), OPERATOR, term);
        if (!added)
            return TSR_ERR_NOMEM;
        added->kind = is_forward ? TSR_INSTRUCTION_APPLY : TSR_INSTRUCTION_GRADIENT;
        added->operand_count = node->input_count;
        added->input = is_forward ? 0 : term;
        added->flops = choice->work[term].flops;
        added->seconds = choice->work[term].seconds;
        w->s->public.flops += added->flops;
        w->s->public.compute_seconds += added->seconds;
        for (int axis = 0; axis < node->op.mesh->axis_count; axis++) {
            const tsri_role *role = &choice->signature->roles[tsri_role_of(choice->roles, axis)];
            if (role->kind == TSR_SHARD)
                added->cuts[axis] = tsri_label_letter(role->label);
        }
        if (!is_forward)
            TSRI_TRY(write_gradient_equation(w->s, &node->op, term, &added->equation));
        else if (!(added->equation = keep_text(w->s, node->op.einsum.equation)))
            return TSR_ERR_NOMEM;
    }
    return TSR_OK;
}

static tsr_status find_plan(writer *w, const tsri_price *price, shared_plan **out)
{
    shared_plan *shared = *out = tsri_table_find(&w->s->plans, (uintptr_t)price, NULL, NULL);
    if (shared)
        return TSR_OK;
    shared = *out = tsri_arena_alloc(&w->s->arena, sizeof *shared);
    if (!shared)
        return TSR_ERR_NOMEM;
    *shared = (shared_plan){0};
    TSRI_TRY(tsri_table_add(&w->s->plans, (uintptr_t)price, shared));
    tsr_move move = {price->from->layout, price->to->layout, price->dtype, TSR_DTYPE_NONE, NULL};
    TSRI_TRY(tsr_plan_create(1, &move, w->model->pricer.opts.plan, &shared->plan));
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_cost(shared->plan, &cost));
    shared->max_recv_bytes = cost.max_recv_bytes;
    return TSR_OK;
}

/* A copy is made after the one that it comes from. Terms are moved before those that they join. */
static tsr_status add_move(writer *w, const tsri_buffer *buffer, const tsr_value *own,
                           const tsr_value *other)
{
    shared_plan *shared;
    TSRI_TRY(find_plan(w, buffer->move, &shared));
    shared->uses++;
    tsr_instruction *added =
        buffer->is_gradient
            ? add_instruction(w->s, own->name, buffer->last, GRADIENT_MOVES, -(int)own->index)
            : add_instruction(w->s, own->name, buffer->first, COPIES, (int)own->index);
    if (!added)
        return TSR_ERR_NOMEM;
    added->kind = TSR_INSTRUCTION_MOVE;
    added->operand_count = 1;
    added->operands[0] = buffer->is_gradient ? own : other;
    added->result = buffer->is_gradient ? other : own;
    added->plan = shared->plan;
    added->max_recv_bytes = shared->max_recv_bytes;
    added->seconds = buffer->move->seconds;
    w->s->public.move_seconds += added->seconds;
    return TSR_OK;
}

/* The value of one of the flow's buffers, which are the last that were added. */
static const tsr_value *value_of(const writer *w, int buffer)
{
    const pointers *values = &w->s->values;
    return buffer < 0 ? NULL : values->items[values->count - (size_t)(w->flow->count - buffer)];
}

static void connect(writer *w, int n, const tsr_placed_tensor *placed)
{
    const tsri_node *node = w->model->graph->nodes[n];
    for (int term = 0; term <= node->input_count; term++) {
        tsr_instruction *own = w->pending[n].terms[term];
        if (own && term == node->input_count)
            own->result = placed->value;
        else if (own)
            own->gradient = placed->gradient;
    }
    for (int u = 0; u < w->model->tensors[n].use_count; u++) {
        const tsri_use *use = &w->model->tensors[n].uses[u];
        const tsri_access *access = &w->flow->accesses[u];
        const tsri_node *user = w->model->graph->nodes[use->node];
        tsr_instruction **terms = w->pending[use->node].terms;
        terms[user->input_count]->operands[use->input] = value_of(w, access->forward);
        for (int input = 0; input < user->input_count; input++)
            if (terms[input] && tsri_gradient_reads(&user->op, input, use->input))
                terms[input]->operands[use->input] = value_of(w, access->backward);
        if (terms[use->input])
            terms[use->input]->result = value_of(w, access->gradient);
    }
}

/* The operators that use the tensor must have been added. */
static tsr_status add_tensor(writer *w, int n)
{
    const tsri_node *node = w->model->graph->nodes[n];
    const tsri_flow *flow = w->flow;
    const char *name = keep_text(w->s, node->name);
    if (!name)
        return TSR_ERR_NOMEM;
    TSRI_TRY(add_operator(w, n, name));
    TSRI_TRY(
        tsri_flow_trace(w->model, w->decisions, n, 0, w->model->tensors[n].use_count, w->flow));
    for (const tsri_buffer *b = flow->buffers; b < flow->buffers + flow->count; b++) {
        tsr_value *value = append(w->s, &w->s->values, sizeof *value);
        if (!value)
            return TSR_ERR_NOMEM;
        *value = (tsr_value){w->s->values.count - 1, name, tsri_layout_share(b->layout->layout),
                             node->dtype, b->is_gradient};
    }
    for (int b = 0; b < flow->count; b++)
        if (flow->buffers[b].move)
            TSRI_TRY(add_move(w, &flow->buffers[b], value_of(w, b),
                              value_of(w, flow->buffers[b].other)));
    tsr_placed_tensor *placed = w->s->tensors.items[n];
    *placed = (tsr_placed_tensor){.value = value_of(w, 0),
                                  .result = value_of(w, flow->result.forward),
                                  .result_gradient = value_of(w, flow->result.gradient),
                                  .gradient = value_of(w, flow->gradient),
                                  .is_input = !node->input_count,
                                  .is_free = !node->input_count && !node->given};
    connect(w, n, placed);
    return TSR_OK;
}

static int compare_instructions(const void *a, const void *b)
{
    const instruction *x = *(instruction *const *)a;
    const instruction *y = *(instruction *const *)b;
    if (x->time != y->time)
        return x->time - y->time;
    return x->phase != y->phase ? (int)x->phase - (int)y->phase : x->place - y->place;
}

/* Sorts the instructions, and marks those whose result has been written before. */
static tsr_status put_in_order(solution *s, int turn)
{
    bool *written = tsri_calloc(s->values.count, sizeof *written);
    if (!written)
        return TSR_ERR_NOMEM;
    for (size_t n = 0; n < s->tensors.count; n++) {
        const tsr_placed_tensor *placed = s->tensors.items[n];
        if (placed->result_gradient)
            written[placed->result_gradient->index] = true;
    }
    if (s->instructions.count)
        qsort(s->instructions.items, s->instructions.count, sizeof(void *), compare_instructions);
    for (size_t i = 0; i < s->instructions.count; i++) {
        instruction *next = s->instructions.items[i];
        next->public.accumulates = written[next->public.result->index];
        written[next->public.result->index] = true;
        s->public.forward_count +=
            next->time < turn || (next->time == turn && next->phase == COPIES);
    }
    free(written);
    return TSR_OK;
}

static tsr_status count_received(solution *s)
{
    int ranks = 0;
    for (size_t i = 0; i < s->plans.capacity; i++)
        if (s->plans.slots[i].item)
            ranks = TSRI_MAX(ranks, ((shared_plan *)s->plans.slots[i].item)->plan->rank_limit);
    /* The totals, then the loads of one plan. */
    tsri_load *loads = tsri_calloc(2 * (size_t)ranks, sizeof *loads);
    tsr_status status = loads ? TSR_OK : TSR_ERR_NOMEM;
    for (size_t i = 0; i < s->plans.capacity && status == TSR_OK; i++) {
        const shared_plan *shared = s->plans.slots[i].item;
        if (!shared || !shared->plan->step_count)
            continue;
        int rounds;
        memset(loads + ranks, 0, (size_t)ranks * sizeof *loads);
        status = tsri_plan_received(shared->plan, loads + ranks, &rounds);
        for (int rank = 0; rank < ranks; rank++) {
            tsri_load_add(&loads[rank].recv, loads[ranks + rank].recv, shared->uses);
            s->public.max_recv_bytes = TSRI_MAX(s->public.max_recv_bytes, loads[rank].recv);
        }
    }
    free(loads);
    return status;
}

static tsr_status write_solution(writer *w)
{
    solution *s = w->s;
    int count = w->model->graph->count;
    for (int n = 0; n < count; n++)
        if (!append(s, &s->tensors, sizeof(tsr_placed_tensor)))
            return TSR_ERR_NOMEM;
    for (int n = count; n-- > 0;)
        TSRI_TRY(add_tensor(w, n));
    TSRI_TRY(put_in_order(s, tsri_turn(w->model)));
    TSRI_TRY(count_received(s));
    tsri_totals totals;
    TSRI_TRY(tsri_flow_totals(w->model, w->decisions, w->flow, &totals));
    s->public.memory_bytes = totals.peak_bytes < 0x1p64 ? (uint64_t)totals.peak_bytes : UINT64_MAX;
    s->public.tensor_count = s->tensors.count;
    s->public.tensors = (const tsr_placed_tensor *const *)s->tensors.items;
    s->public.value_count = s->values.count;
    s->public.values = (const tsr_value *const *)s->values.items;
    s->public.instruction_count = s->instructions.count;
    s->public.instructions = (const tsr_instruction *const *)s->instructions.items;
    return TSR_OK;
}

tsr_status tsri_solution_create(tsri_model *model, const tsri_decision *decisions, tsri_flow *flow,
                                tsr_solution **out)
{
    writer w = {.model = model, .decisions = decisions, .flow = flow};
    w.s = tsri_calloc(1, sizeof *w.s);
    w.pending = tsri_calloc((size_t)model->graph->count, sizeof *w.pending);
    tsr_status status = w.s && w.pending ? write_solution(&w) : TSR_ERR_NOMEM;
    free(w.pending);
    if (status == TSR_OK)
        *out = &w.s->public;
    else
        tsr_solution_destroy((tsr_solution *)w.s);
    return status;
}

static void release_plan(void *shared)
{
    tsr_plan_destroy(((shared_plan *)shared)->plan);
}

void tsr_solution_destroy(tsr_solution *public)
{
    solution *s = (solution *)public;
    if (!s)
        return;
    for (size_t i = 0; i < s->values.count; i++)
        tsr_layout_destroy((tsr_layout *)((tsr_value *)s->values.items[i])->layout);
    tsri_table_free(&s->plans, release_plan);
    free(s->tensors.items);
    free(s->values.items);
    free(s->instructions.items);
    (void)tsri_arena_finish(&s->arena); /* Each allocation was checked when it was made. */
    free(s);
}
