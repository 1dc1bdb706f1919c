/* Trains a small transformer on 2x3 ranks, in the layouts that tsr_graph_search() chooses: first
 * the quickest, then the quickest within a memory limit.
 *
 * This file has the model and the checks, and names no layout. trainer.c follows the solution, and
 * kernels.c does the arithmetic. Every loss and gradient must equal those of one rank, whose own
 * gradients are checked by finite differences. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch.h"
#include "trainer.h"

enum {
    ROWS = 2, /* Of the mesh. */
    COLUMNS = 3,
    BATCH = 2,
    LENGTH = 7,
    VOCABULARY = 29,
    WIDTH = 14,
    HEADS = 5, /* Neither axis divides them. */
    HEAD_WIDTH = 4,
    HIDDEN = 38,
    LARGEST = WIDTH * HIDDEN, /* Of the inputs. */
    STEPS = 6
};

static const double learning_rate = 0.25;

/* It has no layout, so the search places it. */
#define INPUT(text, type, is_frozen, ...)                                                          \
    {                                                                                              \
        sizeof(tsr_graph_input), (text), .shape = (const int64_t[]){__VA_ARGS__},                  \
                                         .ndim = sizeof((int[]){__VA_ARGS__}) / sizeof(int),       \
                                         .dtype = (type), .frozen = (is_frozen)                    \
    }

enum {
    TOKENS,
    TARGETS,
    MASK,
    FIRST_WEIGHT
};

static const tsr_graph_input inputs[] = {
    [TOKENS] = INPUT("tokens", TSR_I32, true, BATCH, LENGTH),
    [TARGETS] = INPUT("targets", TSR_I32, true, BATCH, LENGTH),
    [MASK] = INPUT("mask", TSR_F64, true, LENGTH, LENGTH),
    INPUT("embedding", TSR_F64, false, VOCABULARY, WIDTH),
    INPUT("gain1", TSR_F64, false, WIDTH),
    INPUT("w_query", TSR_F64, false, WIDTH, (HEADS * HEAD_WIDTH)),
    INPUT("w_key", TSR_F64, false, WIDTH, (HEADS * HEAD_WIDTH)),
    INPUT("w_value", TSR_F64, false, WIDTH, (HEADS * HEAD_WIDTH)),
    INPUT("w_out", TSR_F64, false, (HEADS * HEAD_WIDTH), WIDTH),
    INPUT("gain2", TSR_F64, false, WIDTH),
    INPUT("w_gate", TSR_F64, false, WIDTH, HIDDEN),
    INPUT("w_up", TSR_F64, false, WIDTH, HIDDEN),
    INPUT("w_down", TSR_F64, false, HIDDEN, WIDTH),
};

static const tsr_label_size heads = {'h', HEADS};

#define OP(name, text, ...) .output = (name), .equation = (text), .inputs = {__VA_ARGS__}
#define HEAD_COUNT .sizes = &heads, .size_count = 1
#define ADDS .combine = TSR_COMBINE_SUM
#define NOT_LINEAR .combine = TSR_COMBINE_OTHER

static const operation operations[] = {
    {pick, {OP("x0", "bs,vd->bsd", "tokens", "embedding"), .index = "v"}},

    {rms_norm, {OP("norm1", "bsd,d->bsd", "x0", "gain1"), NOT_LINEAR, .whole = "d"}},
    {multiply, {OP("query", "bsd,dn->bsn", "norm1", "w_query")}},
    {multiply, {OP("key", "bsd,dn->bsn", "norm1", "w_key")}},
    {multiply, {OP("value", "bsd,dn->bsn", "norm1", "w_value")}},
    {multiply, {OP("q", "bs(he)->bhse", "query"), HEAD_COUNT}},
    {multiply, {OP("k", "bs(he)->bhse", "key"), HEAD_COUNT}},
    {multiply, {OP("v", "bs(he)->bhse", "value"), HEAD_COUNT}},
    {multiply, {OP("scores", "bhse,bhte->bhst", "q", "k")}},
    {masked_softmax, {OP("focus", "bhst,st->bhst", "scores", "mask"), NOT_LINEAR, .whole = "t"}},
    {multiply, {OP("mixed", "bhst,bhte->bs(he)", "focus", "v")}},
    {multiply, {OP("attention", "bsn,nd->bsd", "mixed", "w_out")}},
    {add, {OP("x1", "bsd,bsd->bsd", "x0", "attention"), ADDS}},

    {rms_norm, {OP("norm2", "bsd,d->bsd", "x1", "gain2"), NOT_LINEAR, .whole = "d"}},
    {multiply, {OP("gate", "bsd,df->bsf", "norm2", "w_gate")}},
    {multiply, {OP("up", "bsd,df->bsf", "norm2", "w_up")}},
    {swiglu, {OP("gated", "bsf,bsf->bsf", "gate", "up"), NOT_LINEAR}},
    {multiply, {OP("mlp", "bsf,fd->bsd", "gated", "w_down")}},
    {add, {OP("x2", "bsd,bsd->bsd", "x1", "mlp"), ADDS}},

    /* The embedding is used again, so its gradient has two terms. */
    {multiply, {OP("logits", "bsd,vd->bsv", "x2", "embedding")}},
    {negative_log_softmax, {OP("surprise", "bsv->bsv", "logits"), NOT_LINEAR, .whole = "v"}},
    {pick, {OP("loss", "bs,bsv->", "targets", "surprise"), .index = "v", .reduction = TSR_AVG}},
};

static const model transformer = {sizeof inputs / sizeof *inputs, inputs,
                                  sizeof operations / sizeof *operations, operations};

/* At a GPU's rates, a model this small is quickest unsharded. This machine is slow to compute. */
static const tsr_einsum_opts machine = {
    sizeof machine, .flop_rate = 1e8, .memory_rate = 1e10, .link_rate = 1e9, .latency = 1e-6,
};

/* What one training run gives. */
typedef struct record {
    double flops;
    uint64_t memory_bytes;
    bool cuts_heads;
    double losses[STEPS];
    double gradients[STEPS][sizeof inputs / sizeof *inputs][LARGEST];
} record;

static int size_of(int input)
{
    return (int)(inputs[input].shape[0] * (inputs[input].ndim > 1 ? inputs[input].shape[1] : 1));
}

/* From -1 to 1, and the same on every rank. */
static double noise(int seed, int i)
{
    return sin(seed * 1009.0 + i * (i + 7.0));
}

static double direction(int input, int i)
{
    return noise(-input, i);
}

/* Loads a weight's first values, shifted along a fixed direction. */
static tsr_status load_weight(const trainer *t, int input, double shift)
{
    double values[LARGEST];
    for (int i = 0; i < size_of(input); i++)
        values[i] = (inputs[input].ndim == 1) + 0.3 * noise(input, i) + shift * direction(input, i);
    return trainer_load(t, input, values);
}

static tsr_status load(const trainer *t)
{
    int32_t text[BATCH * LENGTH + 1];
    double mask[LENGTH * LENGTH];
    for (int i = 0; i <= BATCH * LENGTH; i++)
        text[i] = (i * i + 3 * i) % VOCABULARY;
    for (int i = 0; i < LENGTH * LENGTH; i++)
        mask[i] = i % LENGTH <= i / LENGTH ? 0 : -INFINITY;
    TRY(trainer_load(t, TOKENS, text));
    TRY(trainer_load(t, TARGETS, text + 1));
    TRY(trainer_load(t, MASK, mask));
    for (int input = FIRST_WEIGHT; input < transformer.input_count; input++)
        TRY(load_weight(t, input, 0));
    return TSR_OK;
}

static tsr_status train(const trainer *t, record *out)
{
    out->flops = t->solution->flops;
    out->memory_bytes = t->solution->memory_bytes;
    for (size_t i = 0; i < t->solution->forward_count; i++)
        out->cuts_heads |= memchr(t->solution->instructions[i]->cuts, 'h', TSR_MAX_AXES) != NULL;
    TRY(load(t));
    for (int step = 0; step < STEPS; step++) {
        TRY(trainer_forward(t, &out->losses[step]));
        TRY(trainer_backward(t));
        for (int input = FIRST_WEIGHT; input < transformer.input_count; input++)
            TRY(trainer_gather(t, t->solution->tensors[input]->gradient,
                               out->gradients[step][input]));
        trainer_update(t, learning_rate);
    }
    return TSR_OK;
}

/* Each first gradient must give the slope of the loss, which the forward pass alone can measure. */
static tsr_status check_slopes(const trainer *t, const record *r)
{
    const double shift = 1e-5;
    TRY(load(t));
    for (int input = FIRST_WEIGHT; input < transformer.input_count; input++) {
        double losses[2];
        for (int side = 0; side < 2; side++) {
            TRY(load_weight(t, input, side ? shift : -shift));
            TRY(trainer_forward(t, &losses[side]));
        }
        TRY(load_weight(t, input, 0));
        const double measured = (losses[1] - losses[0]) / (2 * shift);
        double slope = 0;
        for (int i = 0; i < size_of(input); i++)
            slope += r->gradients[0][input][i] * direction(input, i);
        if (!(fabs(slope - measured) < 1e-5 * fabs(measured)))
            return tsr_fail(TSR_ERR_MISMATCH, "along %s the loss has slope %g, not %g",
                            inputs[input].name, measured, slope);
    }
    return TSR_OK;
}

static tsr_status train_alone(tsr_context *context, record *out)
{
    tsr_mesh *mesh;
    TRY(tsr_mesh_create(1, (int[]){1}, (int[]){tsr_context_rank(context)}, NULL, &mesh));
    trainer t;
    tsr_status status = trainer_open(context, mesh, &transformer, &machine, &t);
    if (status == TSR_OK)
        status = train(&t, out);
    if (status == TSR_OK)
        status = check_slopes(&t, out);
    trainer_close(&t);
    tsr_mesh_destroy(mesh);
    return status;
}

static tsr_status compare(const record *sharded, const record *alone)
{
    for (int step = 0; step < STEPS; step++) {
        if (!(fabs(sharded->losses[step] - alone->losses[step]) < 1e-12))
            return tsr_fail(TSR_ERR_MISMATCH, "the losses differ at step %d", step);
        if (step > 0 && alone->losses[step] >= alone->losses[step - 1])
            return tsr_fail(TSR_ERR_MISMATCH, "the loss does not fall at step %d", step);
        for (int input = FIRST_WEIGHT; input < transformer.input_count; input++) {
            const double *got = sharded->gradients[step][input];
            for (int i = 0; i < size_of(input); i++)
                if (!(fabs(got[i] - alone->gradients[step][input][i]) < 1e-12))
                    return tsr_fail(TSR_ERR_MISMATCH, "the gradients of %s differ at step %d",
                                    inputs[input].name, step);
        }
    }
    if (sharded->flops > alone->flops / 4)
        return tsr_fail(TSR_ERR_MISMATCH, "one rank does over a quarter of the arithmetic");
    return sharded->cuts_heads ? TSR_OK : tsr_fail(TSR_ERR_MISMATCH, "the heads are not cut");
}

static tsr_status print_solution(const tsr_solution *s, uint64_t limit)
{
    if (limit)
        printf("\nWithin %" PRIu64 " bytes:\n", limit);
    else
        printf("With no limit on memory:\n");
    for (int input = FIRST_WEIGHT; input < transformer.input_count; input++) {
        char *text;
        TRY(tsr_layout_to_text(s->tensors[input]->value->layout, &text));
        printf("  %-10s %s\n", inputs[input].name, text);
        tsr_text_free(text);
    }
    int moves = 0;
    int moves_again = 0;
    printf("  The labels that the axes cut:");
    for (size_t i = 0, shown = 0; i < s->instruction_count; i++) {
        const tsr_instruction *next = s->instructions[i];
        moves += next->kind == TSR_INSTRUCTION_MOVE;
        moves_again += i >= s->forward_count && !next->result->is_gradient;
        if (next->kind == TSR_INSTRUCTION_APPLY)
            printf("%s%10s %c%c", shown++ % 6 ? "" : "\n  ", next->name,
                   next->cuts[0] ? next->cuts[0] : '-', next->cuts[1] ? next->cuts[1] : '-');
    }
    printf("\n  A step has %d moves, of which %d fetch a tensor again for the backward pass.\n",
           moves, moves_again);
    printf("  A rank needs %" PRIu64 " bytes, receives %" PRIu64 " and does %.0f operations.\n",
           s->memory_bytes, s->max_recv_bytes, s->flops);
    return TSR_OK;
}

static tsr_status train_sharded(tsr_context *context, uint64_t limit, record *out)
{
    tsr_einsum_opts opts = machine;
    opts.memory_limit = limit;
    tsr_mesh *mesh;
    TRY(tsr_mesh_create(2, (int[]){ROWS, COLUMNS}, NULL, NULL, &mesh));
    trainer t;
    tsr_status status = trainer_open(context, mesh, &transformer, &opts, &t);
    if (status == TSR_OK && tsr_context_rank(context) == 0)
        status = print_solution(t.solution, limit);
    if (status == TSR_OK)
        status = train(&t, out);
    trainer_close(&t);
    tsr_mesh_destroy(mesh);
    return status;
}

static tsr_status run(tsr_context *context, record *alone, record *quickest, record *limited)
{
    TRY(train_alone(context, alone));
    TRY(train_sharded(context, 0, quickest));
    TRY(compare(quickest, alone));
    TRY(train_sharded(context, quickest->memory_bytes * 3 / 4, limited));
    TRY(compare(limited, alone));
    TRY(tsr_context_barrier(context));
    if (tsr_context_rank(context) > 0)
        return TSR_OK;
    printf("\nstep  loss, quickest  within the limit      one rank\n");
    for (int step = 0; step < STEPS; step++)
        printf("%4d  %14.9f  %16.9f  %12.9f\n", step, quickest->losses[step], limited->losses[step],
               alone->losses[step]);
    printf("Checked: every loss and gradient matches one rank's, which does %.0f operations.\n",
           alone->flops);
    return TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    (void)user;
    if (tsr_context_size(context) != ROWS * COLUMNS)
        return tsr_fail(TSR_ERR_INVALID, "it needs %d ranks, but %d are running", ROWS * COLUMNS,
                        tsr_context_size(context));
    record *records = calloc(3, sizeof *records);
    if (!records)
        return tsr_fail(TSR_ERR_NOMEM, "out of memory");
    const tsr_status status = run(context, &records[0], &records[1], &records[2]);
    free(records);
    return status;
}

int main(int argc, char **argv)
{
    if (argc == 1)
        return launch(ROWS * COLUMNS, rank_main, NULL);
    fprintf(stderr, "Usage: transformer\nIt runs on six threads, or under mpirun -np 6.\n");
    return strcmp(argv[1], "--help") ? 2 : 0;
}
