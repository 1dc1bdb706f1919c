/* A program written against version 1.0: one layer of a small auto-parallel framework, y = x w, on
 * a 2x2 mesh of threads. Every 1.x must build and pass it as it stands, so never edit it. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tessera/tessera.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tsr_status tried = (call);                                                                 \
        if (tried != TSR_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

#define EXPECT(condition)                                                                          \
    TRY((condition) ? TSR_OK                                                                       \
                    : tsr_fail(TSR_ERR_INVALID, "line %d: not %s (last error: %s)", __LINE__,      \
                               #condition, tsr_last_error()))

enum {
    RANKS = 4,
    BATCH = 7, /* No extent divides evenly. */
    INNER = 5,
    WIDTH = 9,
    ROOM = 64 /* Elements; enough for any whole tensor. */
};

typedef struct model {
    tsr_mesh *mesh;
    tsr_layout *x; /* The batch over dp, the features over tp. */
    tsr_layout *w; /* FSDP inside TP. */
    tsr_layout *y;
    tsr_strategies *strategies;
    const tsr_strategy *chosen;
    atomic_int live_blocks; /* Of the framework's allocator. */
} model;

/* One rank's part of a matrix. */
typedef struct shard {
    tsr_box box;
    int64_t strides[2];
    float data[ROOM];
} shard;

typedef float (*formula)(int64_t row, int64_t column);

static float x_value(int64_t row, int64_t column)
{
    return (float)(3 * row - column);
}

static float w_value(int64_t row, int64_t column)
{
    return (float)(row + 2 * column - 7);
}

static float y_value(int64_t row, int64_t column)
{
    float sum = 0;
    for (int k = 0; k < INNER; k++)
        sum += x_value(row, k) * w_value(k, column);
    return sum;
}

static float *at(shard *s, int64_t row, int64_t column)
{
    return &s->data[row * s->strides[0] + column * s->strides[1]];
}

static tsr_status make_shard(const tsr_layout *layout, int rank, bool column_major, shard *s)
{
    size_t count;
    memset(s, 0, sizeof *s);
    TRY(tsr_layout_boxes(layout, rank, 1, &s->box, &count));
    EXPECT(count == 1 && s->box.shape[0] * s->box.shape[1] == tsr_layout_local_count(layout, rank));
    s->strides[0] = column_major ? 1 : s->box.shape[1];
    s->strides[1] = column_major ? s->box.shape[0] : 1;
    return TSR_OK;
}

static void fill(shard *s, formula value)
{
    for (int64_t i = 0; i < s->box.shape[0]; i++)
        for (int64_t j = 0; j < s->box.shape[1]; j++)
            *at(s, i, j) = value(s->box.offset[0] + i, s->box.offset[1] + j);
}

static bool holds(shard *s, formula value)
{
    for (int64_t i = 0; i < s->box.shape[0]; i++)
        for (int64_t j = 0; j < s->box.shape[1]; j++)
            if (*at(s, i, j) != value(s->box.offset[0] + i, s->box.offset[1] + j))
                return false;
    return true;
}

static void multiply(shard *x, shard *w, shard *y)
{
    for (int64_t i = 0; i < y->box.shape[0]; i++)
        for (int64_t j = 0; j < y->box.shape[1]; j++)
            for (int64_t k = 0; k < x->box.shape[1]; k++)
                *at(y, i, j) += *at(x, i, k) * *at(w, k, j);
}

static void *allocate(void *user, tsr_memory memory, size_t bytes)
{
    model *m = user;
    if (memory != TSR_MEMORY_HOST)
        return NULL;
    m->live_blocks++;
    return malloc(bytes);
}

static void release(void *user, tsr_memory memory, void *pointer)
{
    model *m = user;
    (void)memory;
    m->live_blocks--;
    free(pointer);
}

static tsr_status describe(model *m)
{
    TRY(tsr_mesh_create(2, (int[]){2, 2}, NULL, (const char *[]){"dp", "tp"}, &m->mesh));
    TRY(tsr_layout_from_partition_spec(m->mesh, 2, (int64_t[]){BATCH, INNER}, 2,
                                       (const char *[]){"dp", "tp"}, TSR_SPLIT_CHUNK, &m->x));
    tsr_layout_opts tp_first = TSR_LAYOUT_OPTS_INIT;
    tp_first.order = (int[]){1, 0};
    TRY(tsr_layout_create(m->mesh, 2, (int64_t[]){INNER, WIDTH}, 2,
                          (tsr_placement[]){tsr_shard(0), tsr_shard(0)}, &tp_first, &m->w));
    EXPECT(tsr_layout_num_shard(m->w) == RANKS);

    int count;
    tsr_placement *placements;
    TRY(tsr_placements_from_text("[Shard(dim=0), Shard(dim=1)]", &count, &placements));
    tsr_status status =
        tsr_layout_create(m->mesh, 2, (int64_t[]){BATCH, WIDTH}, count, placements, NULL, &m->y);
    tsr_placements_free(placements);
    return status;
}

/* What a strategy search does, with no communicator. */
static tsr_status propagate(model *m)
{
    tsr_layout *gathered;
    TRY(tsr_layout_from_partition_spec(m->mesh, 2, tsr_layout_shape(m->w), 1,
                                       (const char *[]){"tp"}, TSR_SPLIT_CHUNK, &gathered));
    tsr_einsum matmul = {.equation = "bk,kn->bn", .inputs = {m->x, gathered}, .dtype = TSR_F32};
    tsr_plan_opts topology = TSR_PLAN_OPTS_INIT;
    topology.ranks_per_node = 2;
    tsr_einsum_opts opts = TSR_EINSUM_OPTS_INIT;
    opts.plan = &topology;
    tsr_status status = tsr_einsum_from_inputs(&matmul, &opts, &m->strategies);
    tsr_layout_destroy(gathered);
    TRY(status);

    EXPECT(tsr_strategies_count(m->strategies) == 1);
    m->chosen = tsr_strategies_at(m->strategies, 0);
    EXPECT(tsr_layout_equal(m->chosen->inputs[0], m->x) && m->chosen->max_recv_bytes == 0);
    EXPECT(tsr_placements_equal(2, tsr_layout_placements(m->chosen->output), 2,
                                (tsr_placement[]){tsr_shard(0), tsr_partial(TSR_SUM)}));
    return TSR_OK;
}

static tsr_status query_cost(const model *m)
{
    tsr_move gather = {.from = m->w, .to = m->chosen->inputs[1], .dtype = TSR_F32};
    tsr_plan *plan, *backward = NULL;
    tsr_cost cost = TSR_COST_INIT;
    TRY(tsr_plan_create(1, &gather, NULL, &plan));
    tsr_status status = tsr_plan_cost(plan, &cost);
    if (status == TSR_OK)
        status = tsr_plan_backward(plan, TSR_GRADIENT_TERMS, &backward);
    tsr_step_kind forward_kind = tsr_plan_step_kind(plan, 0);
    tsr_step_kind backward_kind = tsr_plan_step_kind(backward, 0);
    tsr_plan_destroy(plan);
    tsr_plan_destroy(backward);
    TRY(status);
    EXPECT(forward_kind == TSR_STEP_ALL_GATHER && backward_kind == TSR_STEP_REDUCE_SCATTER);
    EXPECT(cost.total_bytes == sizeof(float) * INNER * WIDTH);
    EXPECT(cost.max_recv_bytes == sizeof(float) * 2 * WIDTH);
    EXPECT(cost.floor_bytes == cost.max_recv_bytes);
    return TSR_OK;
}

/* Scratch comes from a new `*workspace`, or from the context's allocator if that is NULL. */
static tsr_status prepare(tsr_context *context, tsr_move move, const tsr_strides *strides,
                          void **workspace, tsr_executor **out)
{
    tsr_plan_opts plan_opts = TSR_PLAN_OPTS_INIT;
    tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
    tsr_cost cost = TSR_COST_INIT;
    tsr_plan *plan;
    TRY(tsr_context_fill_plan_opts(context, &plan_opts));
    TRY(tsr_plan_create(1, &move, &plan_opts, &plan));
    tsr_status status = tsr_plan_cost(plan, &cost);
    opts.strides = strides;
    if (workspace && cost.scratch_bytes) {
        opts.workspace = *workspace = malloc(cost.scratch_bytes);
        opts.workspace_bytes = cost.scratch_bytes;
    }
    if (status == TSR_OK)
        status = tsr_executor_create(context, plan, &opts, out);
    tsr_plan_destroy(plan);
    return status;
}

typedef struct layer {
    shard x, stored_w, w, terms, y;
    tsr_executor *gather;
    tsr_executor *reduce;
    void *workspace;
} layer;

/* The result is reduced while the weight is gathered again, as for the next step. */
static tsr_status run_layer(tsr_context *context, const model *m, layer *l)
{
    int rank = tsr_context_rank(context);
    TRY(make_shard(m->x, rank, false, &l->x));
    TRY(make_shard(m->w, rank, false, &l->stored_w));
    TRY(make_shard(m->chosen->inputs[1], rank, true, &l->w));
    TRY(make_shard(m->chosen->output, rank, false, &l->terms));
    TRY(make_shard(m->y, rank, false, &l->y));
    fill(&l->x, x_value);
    fill(&l->stored_w, w_value);
    TRY(prepare(context, (tsr_move){m->w, m->chosen->inputs[1], TSR_F32, TSR_DTYPE_NONE, "w"},
                &(tsr_strides){.target = l->w.strides}, NULL, &l->gather));
    TRY(prepare(context, (tsr_move){m->chosen->output, m->y, TSR_F32, TSR_DTYPE_NONE, "y"}, NULL,
                &l->workspace, &l->reduce));

    TRY(tsr_executor_run(l->gather, &(tsr_buffers){l->stored_w.data, l->w.data}, NULL));
    multiply(&l->x, &l->w, &l->terms);
    shard next_w = l->w;
    memset(next_w.data, 0, sizeof next_w.data);
    TRY(tsr_executor_start(l->reduce, &(tsr_buffers){l->terms.data, l->y.data}, NULL));
    TRY(tsr_executor_start(l->gather, &(tsr_buffers){l->stored_w.data, next_w.data}, NULL));
    for (bool done = false; !done;)
        TRY(tsr_executor_test(l->gather, &done));
    TRY(tsr_executor_wait(l->reduce));
    EXPECT(holds(&l->y, y_value) && holds(&next_w, w_value));

    tsr_traffic moved = TSR_TRAFFIC_INIT;
    TRY(tsr_executor_traffic(l->gather, &moved));
    int64_t lacked =
        tsr_layout_local_count(m->chosen->inputs[1], rank) - tsr_layout_local_count(m->w, rank);
    EXPECT(moved.recv_bytes == sizeof(float) * (uint64_t)lacked);
    return TSR_OK;
}

static tsr_status sum_loss(tsr_context *context, const model *m, const shard *y)
{
    double loss = 0, expected = 0;
    for (int i = 0; i < ROOM; i++)
        loss += (double)y->data[i];
    for (int i = 0; i < BATCH * WIDTH; i++)
        expected += (double)y_value(i / WIDTH, i % WIDTH);
    tsr_collective_opts opts = TSR_COLLECTIVE_OPTS_INIT;
    opts.reproducible = 1;
    for (int axis = 0; axis < tsr_mesh_axis_count(m->mesh); axis++) {
        tsr_group *line;
        TRY(tsr_context_group(context, m->mesh, axis, &line));
        TRY(tsr_all_reduce(line, &loss, &loss, 1, TSR_F64, TSR_SUM, &opts));
    }
    EXPECT(loss == expected);
    return TSR_OK;
}

/* Rank 1 asks for another type, then fails outside Tessera; the job carries on. */
static tsr_status recover(tsr_context *context, const model *m, const shard *w)
{
    bool faulty = tsr_context_rank(context) == 1;
    double target[ROOM] = {0};
    tsr_buffers buffers = {w->data, target};
    tsr_move move = {m->w, m->chosen->inputs[1], TSR_F32, faulty ? TSR_F16 : TSR_F64, "w"};
    EXPECT(tsr_reshard(context, 1, &move, &buffers, NULL) == TSR_ERR_MISMATCH);
    EXPECT(strstr(tsr_last_error(), "rank 1") && target[0] == 0);

    move.to_dtype = TSR_F64;
    if (faulty)
        EXPECT(tsr_reshard_decline(context, 1, &move, tsr_fail(TSR_ERR_NOMEM, "pool is empty")) ==
               TSR_ERR_NOMEM);
    else
        EXPECT(tsr_reshard(context, 1, &move, &buffers, NULL) == TSR_ERR_PEER);
    EXPECT(strstr(tsr_last_error(), "pool is empty"));
    TRY(tsr_context_status(context));

    shard gathered;
    TRY(make_shard(move.to, tsr_context_rank(context), false, &gathered));
    TRY(tsr_reshard(context, 1, &move, &buffers, NULL));
    for (int i = 0; i < ROOM; i++)
        gathered.data[i] = (float)target[i];
    EXPECT(holds(&gathered, w_value));
    return TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    layer l = {0};
    tsr_status status = run_layer(context, user, &l);
    tsr_executor_destroy(l.gather);
    tsr_executor_destroy(l.reduce);
    free(l.workspace);
    TRY(status);
    TRY(sum_loss(context, user, &l.y));
    return recover(context, user, &l.stored_w);
}

static tsr_status run(model *m)
{
    EXPECT(tsr_version() >= TSR_MAKE_VERSION(1, 0, 0) && TSR_VERSION_MAJOR == 1);
    TRY(describe(m));
    TRY(propagate(m));
    TRY(query_cost(m));
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 60;
    opts.allocate = allocate;
    opts.release = release;
    opts.allocator_user = m;
    TRY(tsr_launch_threads(RANKS, &opts, rank_main, m));
    EXPECT(m->live_blocks == 0);
    return TSR_OK;
}

int main(void)
{
    model m = {0};
    tsr_status status = run(&m);
    if (status != TSR_OK)
        (void)fprintf(stderr, "%s: %s\n", tsr_status_name(status), tsr_last_error());
    tsr_strategies_destroy(m.strategies);
    tsr_layout_destroy(m.x);
    tsr_layout_destroy(m.w);
    tsr_layout_destroy(m.y);
    tsr_mesh_destroy(m.mesh);
    return status != TSR_OK;
}
