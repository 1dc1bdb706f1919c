/* Trains two of Megatron's MLP layers, y = relu(x W1) W2, with sequence parallelism.
 *
 * W1 is cut into columns and W2 into rows. Between layers the tokens are cut instead, so a layer
 * begins with an all-gather and ends with a reduce-scatter. tsr_plan_backward() gives the moves of
 * the backward pass. The examples have no GPU kernels, so relu and the loss go through the host. */
#include <math.h>

#include "matrix.h"

enum {
    TOKENS = 22,
    WIDTH = 10,
    HIDDEN = 38,
    LAYERS = 2,
    STEPS = 8
};

static const float learning_rate = 0.05F;

typedef struct layer {
    matrix w1;
    matrix w2;
    matrix x; /* These two are kept for the backward pass. */
    matrix h;
} layer;

typedef struct move {
    tsr_executor *forward;
    tsr_executor *backward;
} move;

/* A gradient has the local shape of its tensor, and so passes through the same buffers. */
typedef struct model {
    layer layers[LAYERS];
    matrix inputs;
    matrix targets;
    matrix own_tokens;
    matrix all_tokens;
    matrix dh;
    matrix loss_term;
    matrix loss;
    move gather;
    move scatter;
    move add_losses;
} model;

static float small_a(int row, int column)
{
    return sample_a(row, column) / 100;
}

static float small_b(int row, int column)
{
    return sample_b(row, column) / 100;
}

static tsr_status prepare(worker *w, const matrix *from, const matrix *to, move *out)
{
    tsr_plan *plan;
    tsr_plan *adjoint;
    TRY(tsr_plan_create(1, &(tsr_move){from->layout, to->layout, .dtype = TSR_F32}, NULL, &plan));
    tsr_status status = tsr_plan_backward(plan, TSR_GRADIENT_TERMS, &adjoint);
    if (status == TSR_OK)
        status = plan_prepare(w, adjoint, &out->backward);
    if (status == TSR_OK)
        return plan_prepare(w, plan, &out->forward);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status build(worker *w, const tsr_mesh *mesh, model *m)
{
    for (layer *l = m->layers; l < m->layers + LAYERS; l++) {
        TRY(matrix_new(w, mesh, WIDTH, HIDDEN, "S1", small_a, &l->w1));
        TRY(matrix_new(w, mesh, HIDDEN, WIDTH, "S0", small_b, &l->w2));
        TRY(matrix_new(w, mesh, TOKENS, WIDTH, "R", NULL, &l->x));
        TRY(matrix_new(w, mesh, TOKENS, HIDDEN, "S1", NULL, &l->h));
    }
    TRY(matrix_new(w, mesh, TOKENS, WIDTH, "S0", small_b, &m->inputs));
    TRY(matrix_new(w, mesh, TOKENS, WIDTH, "S0", small_a, &m->targets));
    TRY(matrix_new(w, mesh, TOKENS, WIDTH, "S0", NULL, &m->own_tokens));
    TRY(matrix_new(w, mesh, TOKENS, WIDTH, "P", NULL, &m->all_tokens));
    TRY(matrix_new(w, mesh, TOKENS, HIDDEN, "S1", NULL, &m->dh));
    TRY(matrix_new(w, mesh, 1, 1, "P", NULL, &m->loss_term));
    TRY(matrix_new(w, mesh, 1, 1, "R", NULL, &m->loss));
    TRY(prepare(w, &m->own_tokens, &m->layers[0].x, &m->gather));
    TRY(prepare(w, &m->all_tokens, &m->own_tokens, &m->scatter));
    return prepare(w, &m->loss_term, &m->loss, &m->add_losses);
}

static tsr_status send(const worker *w, tsr_executor *executor, const matrix *from,
                       const matrix *to)
{
    return tsr_executor_run(executor, &(tsr_buffers){from->local.data, to->local.data},
                            w->device.stream);
}

/* Zeroes `values` where `gate` is not positive: relu, and its derivative. */
static tsr_status rectify(const worker *w, block gate, block values)
{
    float gates[TOKENS * HIDDEN];
    float kept[TOKENS * HIDDEN];
    TRY(block_read(w, gate, gates));
    TRY(block_read(w, values, kept));
    for (int i = 0; i < gate.rows * gate.columns; i++)
        kept[i] = gates[i] > 0 ? kept[i] : 0;
    return block_write(w, kept, values);
}

static tsr_status forward(const worker *w, const model *m, const layer *l, const matrix *x)
{
    TRY(send(w, m->gather.forward, x, &l->x));
    TRY(multiply(w, 1, l->x.local, l->w1.local, 0, l->h.local));
    TRY(rectify(w, l->h.local, l->h.local));
    TRY(multiply(w, 1, l->h.local, l->w2.local, 0, m->all_tokens.local));
    return send(w, m->scatter.forward, &m->all_tokens, &m->own_tokens);
}

/* Takes `own_tokens` from the output's gradient to the input's, and updates the weights. */
static tsr_status backward(const worker *w, const model *m, const layer *l)
{
    const block dy = m->all_tokens.local;
    TRY(send(w, m->scatter.backward, &m->own_tokens, &m->all_tokens));
    TRY(multiply(w, 1, dy, transposed(l->w2.local), 0, m->dh.local));
    TRY(rectify(w, l->h.local, m->dh.local));
    TRY(multiply(w, -learning_rate, transposed(l->h.local), dy, 1, l->w2.local));
    TRY(multiply(w, 1, m->dh.local, transposed(l->w1.local), 0, m->all_tokens.local));
    TRY(multiply(w, -learning_rate, transposed(l->x.local), m->dh.local, 1, l->w1.local));
    return send(w, m->gather.backward, &m->all_tokens, &m->own_tokens);
}

/* Half the squared error of a token, on average. Takes `own_tokens` to its gradient. */
static tsr_status find_loss(const worker *w, const model *m, float *loss)
{
    float y[TOKENS * WIDTH];
    float targets[TOKENS * WIDTH];
    float term = 0;
    TRY(block_read(w, m->own_tokens.local, y));
    TRY(block_read(w, m->targets.local, targets));
    for (int i = 0; i < m->targets.local.rows * WIDTH; i++) {
        const float error = y[i] - targets[i];
        term += error * error / (2 * TOKENS);
        y[i] = error / TOKENS;
    }
    TRY(block_write(w, y, m->own_tokens.local));
    TRY(block_write(w, &term, m->loss_term.local));
    TRY(send(w, m->add_losses.forward, &m->loss_term, &m->loss));
    return block_read(w, m->loss.local, loss);
}

static tsr_status train(worker *w, const tsr_mesh *mesh, float losses[STEPS])
{
    model m;
    TRY(build(w, mesh, &m));
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < LAYERS; i++)
            TRY(forward(w, &m, &m.layers[i], i == 0 ? &m.inputs : &m.own_tokens));
        TRY(find_loss(w, &m, &losses[step]));
        for (int i = LAYERS - 1; i >= 0; i--)
            TRY(backward(w, &m, &m.layers[i]));
    }
    return TSR_OK;
}

static tsr_status run(worker *w)
{
    float sharded[STEPS];
    float alone[STEPS];
    tsr_mesh *own;
    TRY(train(w, w->mesh, sharded));
    TRY(tsr_mesh_create(1, (int[]){1}, &w->rank, NULL, &own));
    const tsr_status status = train(w, own, alone);
    tsr_mesh_destroy(own);
    TRY(status);

    worker_say(w, "step  loss, sharded  loss, one rank\n");
    for (int step = 0; step < STEPS; step++) {
        worker_say(w, "%4d  %13.6f  %14.6f\n", step, sharded[step], alone[step]);
        if (!(fabsf(sharded[step] - alone[step]) <= 1e-5F * alone[step]))
            return tsr_fail(TSR_ERR_MISMATCH, "the losses differ at step %d", step);
        if (step > 0 && alone[step] >= alone[step - 1])
            return tsr_fail(TSR_ERR_MISMATCH, "the loss does not fall at step %d", step);
    }
    TRY(tsr_context_barrier(w->context));
    worker_say(w, "Checked: all %d losses match one rank's on all %d ranks.\n", STEPS,
               tsr_mesh_size(w->mesh));
    return TSR_OK;
}

int main(int argc, char **argv)
{
    static const example mlp = {"Usage: mlp [--device cpu|cuda] [--mesh RANKS]\n", 1, NULL, run};
    return example_main(&mlp, argc, argv);
}
