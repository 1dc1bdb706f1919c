#include "trainer.h"

#include <stdlib.h>
#include <string.h>

#include "launch.h"

/* An instruction, prepared for one rank. */
typedef struct step {
    tsr_executor *executor; /* Of a move. */
    kernel *kernel;         /* Of anything else. */
    loops loops;
} step;

static tsr_status describe(const model *m, const tsr_layout *loss, tsr_graph *graph)
{
    for (int i = 0; i < m->input_count; i++)
        TRY(tsr_graph_add_input(graph, &m->inputs[i]));
    for (int i = 0; i < m->operation_count; i++) {
        tsr_graph_operator op = m->operations[i].op;
        op.struct_size = sizeof op;
        TRY(tsr_graph_add_operator(graph, &op));
    }
    return tsr_graph_want(graph, m->operations[m->operation_count - 1].op.output, loss);
}

/* Every rank searches for itself, and finds the same solution. */
static tsr_status search(const tsr_mesh *mesh, const model *m, const tsr_einsum_opts *opts,
                         tsr_solution **out)
{
    tsr_graph_opts training = TSR_GRAPH_OPTS_INIT;
    training.backward = 1;
    tsr_graph *graph;
    tsr_layout *on_every_rank;
    TRY(tsr_graph_create(mesh, &training, &graph));
    tsr_status status = tsr_layout_create(mesh, 0, NULL, 0, NULL, NULL, &on_every_rank);
    if (status == TSR_OK)
        status = describe(m, on_every_rank, graph);
    if (status == TSR_OK)
        status = tsr_graph_search(graph, opts, out);
    tsr_layout_destroy(on_every_rank);
    tsr_graph_destroy(graph);
    return status;
}

static size_t local_count(const trainer *t, const tsr_value *value)
{
    return (size_t)tsr_layout_local_count(value->layout, tsr_context_rank(t->context));
}

/* Every value keeps its buffer. To stay within the solution's `memory_bytes`, a framework would
 * take a buffer from its pool at the first write and give it back after the last read. */
static tsr_status allocate(trainer *t)
{
    const tsr_solution *s = t->solution;
    t->buffers = calloc(s->value_count, sizeof *t->buffers);
    t->steps = calloc(s->instruction_count, sizeof *t->steps);
    bool has_all = t->buffers && t->steps;
    size_t longest = 1;
    for (size_t i = 0; has_all && i < s->value_count; i++) {
        const size_t count = local_count(t, s->values[i]);
        t->buffers[i] = calloc(count + 1, tsr_dtype_size(s->values[i]->dtype));
        has_all = t->buffers[i] != NULL;
        longest = count > longest ? count : longest;
    }
    t->terms = calloc(longest, sizeof *t->terms);
    return has_all && t->terms ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "out of memory");
}

/* A gradient runs with its operator's sharding, and so with the loops of the forward pass. */
static tsr_status prepare(const trainer *t, const tsr_instruction *next, step *out)
{
    if (next->kind == TSR_INSTRUCTION_MOVE)
        return tsr_executor_create(t->context, next->plan, NULL, &out->executor);
    const operation *o = t->model->operations;
    while (strcmp(o->op.output, next->name) != 0)
        o++;
    const tsr_instruction *const *apply = t->solution->instructions;
    while ((*apply)->kind != TSR_INSTRUCTION_APPLY || strcmp((*apply)->name, next->name) != 0)
        apply++;
    out->kernel = o->kernel;
    return loops_find(&o->op, *apply, tsr_context_rank(t->context), &out->loops);
}

tsr_status trainer_open(tsr_context *context, const tsr_mesh *mesh, const model *m,
                        const tsr_einsum_opts *opts, trainer *out)
{
    *out = (trainer){context, .model = m};
    TRY(search(mesh, m, opts, &out->solution));
    TRY(allocate(out));
    for (size_t i = 0; i < out->solution->instruction_count; i++)
        TRY(prepare(out, out->solution->instructions[i], &out->steps[i]));
    return TSR_OK;
}

void trainer_close(trainer *t)
{
    for (size_t i = 0; t->steps && i < t->solution->instruction_count; i++)
        tsr_executor_destroy(t->steps[i].executor);
    for (size_t i = 0; t->buffers && i < t->solution->value_count; i++)
        free(t->buffers[i]);
    free(t->steps);
    free(t->buffers);
    free(t->terms);
    tsr_solution_destroy(t->solution);
}

static void *buffer_of(const trainer *t, const tsr_value *value)
{
    return value ? t->buffers[value->index] : NULL;
}

/* A plan overwrites its target, so terms that are to be added arrive beside it. */
static tsr_status move(const trainer *t, const tsr_instruction *next, tsr_executor *executor)
{
    double *result = buffer_of(t, next->result);
    const tsr_buffers buffers = {buffer_of(t, next->operands[0]),
                                 next->accumulates ? t->terms : result};
    TRY(tsr_executor_run(executor, &buffers, NULL));
    for (size_t i = next->accumulates ? local_count(t, next->result) : 0; i-- > 0;)
        result[i] += t->terms[i];
    return TSR_OK;
}

static void compute(const trainer *t, const tsr_instruction *next, const step *prepared)
{
    const arguments a = {{buffer_of(t, next->operands[0]), buffer_of(t, next->operands[1])},
                         buffer_of(t, next->gradient),
                         next->input,
                         buffer_of(t, next->result)};
    if (!next->accumulates)
        memset(t->buffers[next->result->index], 0, local_count(t, next->result) * sizeof(double));
    kernel_run(prepared->kernel, &prepared->loops, &a);
}

static tsr_status follow(const trainer *t, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++) {
        const tsr_instruction *next = t->solution->instructions[i];
        if (next->kind == TSR_INSTRUCTION_MOVE)
            TRY(move(t, next, t->steps[i].executor));
        else
            compute(t, next, &t->steps[i]);
    }
    return TSR_OK;
}

static const tsr_placed_tensor *loss_of(const trainer *t)
{
    return t->solution->tensors[t->solution->tensor_count - 1];
}

tsr_status trainer_forward(const trainer *t, double *loss)
{
    TRY(follow(t, 0, t->solution->forward_count));
    *loss = *(double *)t->buffers[loss_of(t)->result->index];
    return TSR_OK;
}

tsr_status trainer_backward(const trainer *t)
{
    *(double *)t->buffers[loss_of(t)->result_gradient->index] = 1;
    return follow(t, t->solution->forward_count, t->solution->instruction_count);
}

void trainer_update(const trainer *t, double learning_rate)
{
    for (int input = 0; input < t->model->input_count; input++) {
        const tsr_placed_tensor *placed = t->solution->tensors[input];
        double *weights = t->buffers[placed->value->index];
        const double *gradient = buffer_of(t, placed->gradient);
        for (size_t i = 0; gradient && i < local_count(t, placed->value); i++)
            weights[i] -= learning_rate * gradient[i];
    }
}

/* Moves between a value and a copy of its whole tensor on every rank. */
static tsr_status move_whole(const trainer *t, const tsr_value *value, bool gathers,
                             tsr_buffers buffers)
{
    const tsr_layout *own = value->layout;
    tsr_layout *whole;
    TRY(tsr_layout_create(tsr_layout_mesh(own), tsr_layout_ndim(own), tsr_layout_shape(own), 0,
                          NULL, NULL, &whole));
    const tsr_move m = {gathers ? own : whole, gathers ? whole : own, .dtype = value->dtype};
    const tsr_status status = tsr_reshard(t->context, 1, &m, &buffers, NULL);
    tsr_layout_destroy(whole);
    return status;
}

tsr_status trainer_load(const trainer *t, int input, const void *whole)
{
    const tsr_value *value = t->solution->tensors[input]->value;
    return move_whole(t, value, false, (tsr_buffers){whole, buffer_of(t, value)});
}

tsr_status trainer_gather(const trainer *t, const tsr_value *value, double *whole)
{
    return move_whole(t, value, true, (tsr_buffers){buffer_of(t, value), whole});
}
