#include "reshard/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "reshard/random_move.h"

enum {
    GUARD = 32,
    PADDING = 0xa5
};

static void copy_host(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

const trial_memory trial_host_memory = {TSR_MEMORY_HOST, malloc, free, copy_host};

/* A local tensor inside a larger block of memory. */
typedef struct tensor {
    int ndim;
    size_t size;
    int64_t count;
    int64_t shape[TSR_MAX_DIMS];
    int64_t stride[TSR_MAX_DIMS];
    size_t origin;
    size_t bytes;
    char *block;
    char *image; /* What the block held before the run. */
} tensor;

typedef struct trial {
    const trial_rank *rank;
    const trial_opts *opts;
    size_t count;
    const tsr_move *moves;
    tensor *tensors; /* Source, target, source, ... */
    tsr_strides *strides;
    tsr_buffers *buffers;
    oracle **oracles;
} trial;

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static void lay_out(tensor *t, const tsr_layout *layout, tsr_dtype dtype, int rank,
                    uint64_t *random)
{
    *t = (tensor){.ndim = tsr_layout_ndim(layout),
                  .size = tsr_dtype_size(dtype),
                  .count = tsr_layout_local_count(layout, rank),
                  .origin = GUARD};
    if (!t->count || tsr_layout_local_shape(layout, rank, t->shape) != TSR_OK)
        return;
    int turn = random && t->ndim && !random_below(random, 3) ? random_below(random, t->ndim) : 0;
    int64_t span = 1;
    for (int i = t->ndim - 1; i >= 0; i--) {
        int d = (i + turn) % t->ndim;
        span += random && !random_below(random, 4);
        bool reversed = random && !random_below(random, 6);
        t->stride[d] = reversed ? -span : span;
        t->origin += reversed ? (size_t)(span * (t->shape[d] - 1)) * t->size : 0;
        span *= t->shape[d];
    }
    t->origin += random && !random_below(random, 3) ? (size_t)random_below(random, GUARD / 2) : 0;
    t->bytes = (size_t)span * t->size + 2 * (size_t)GUARD;
}

/* Copies between a row-major array and the tensor's elements in an image of its block. */
static void transfer(const tensor *t, char *dense, char *image, bool to_image)
{
    int64_t index[TSR_MAX_DIMS] = {0};
    int outer = t->ndim && t->stride[t->ndim - 1] == 1 ? t->ndim - 1 : t->ndim;
    size_t run = outer < t->ndim ? (size_t)t->shape[outer] * t->size : t->size;
    for (char *end = dense + (size_t)t->count * t->size; dense < end; dense += run) {
        char *element = image + t->origin;
        for (int d = 0; d < outer; d++)
            element += index[d] * t->stride[d] * (int64_t)t->size;
        memcpy(to_image ? element : dense, to_image ? dense : element, run);
        for (int d = outer - 1; d >= 0 && ++index[d] == t->shape[d]; d--)
            index[d] = 0;
    }
}

static tsr_status fill(const trial *t, size_t index, uint64_t seed)
{
    const trial_rank *rank = t->rank;
    tensor *x = &t->tensors[index];
    if (index % 2 == 0)
        TSRI_TRY(oracle_create(&t->moves[index / 2], seed + index, &t->oracles[index / 2]));
    if (index % 2 == 0 && t->opts->native_reductions)
        oracle_allow_native_reductions(t->oracles[index / 2]);
    if (!x->count)
        return TSR_OK;
    x->image = memset(zeroed(x->bytes, 1), PADDING, x->bytes);
    char *dense = zeroed((size_t)x->count, x->size);
    tsr_status status = TSR_OK;
    if (index % 2)
        oracle_spoil(t->oracles[index / 2], dense, (size_t)x->count * x->size);
    else
        status = oracle_fill(t->oracles[index / 2], tsr_context_rank(rank->context), dense);
    transfer(x, dense, x->image, true);
    free(dense);
    TSRI_TRY(status);
    if (t->opts->in_place && index % 2 && x[-1].count) { /* The source's block holds both. */
        x->block = x[-1].block;
        x[-1].block = NULL;
        t->buffers[index / 2].target = x->block + x->origin;
        return TSR_OK;
    }
    if (t->opts->shared)
        TSRI_TRY(tsr_buffer_alloc(rank->context, rank->memory->kind, x->bytes, (void **)&x->block));
    else
        x->block = rank->memory->allocate(x->bytes);
    rank->memory->copy(x->block, x->image, x->bytes);
    if (index % 2)
        t->buffers[index / 2].target = x->block + x->origin;
    else
        t->buffers[index / 2].source = x->block + x->origin;
    return TSR_OK;
}

static tsr_status verify(const trial *t, size_t index)
{
    const tensor *x = &t->tensors[index];
    if (x->count && !x->block)
        return TSR_OK;
    int rank = tsr_context_rank(t->rank->context);
    char *after = zeroed(x->bytes, 1);
    char *dense = zeroed((size_t)x->count, x->size);
    tsr_status status = TSR_OK;
    if (x->count)
        t->rank->memory->copy(after, x->block, x->bytes);
    if (index % 2 && tsr_mesh_position(tsr_layout_mesh(t->moves[index / 2].to), rank) >= 0) {
        transfer(x, dense, after, false);
        if (x->count)
            transfer(x, dense, x->image, true);
        status = oracle_verify(t->oracles[index / 2], rank, dense, t->rank->link);
    }
    if (x->count && t->opts->in_place) /* What follows a shorter target is undefined. */
        memcpy(x->image + GUARD, after + GUARD, x->bytes - 2 * (size_t)GUARD);
    if (status == TSR_OK && x->count && memcmp(after, x->image, x->bytes) != 0)
        status =
            tsri_fail(TSR_ERR_MISMATCH, "%s was written", index % 2 ? "padding" : "the source");
    free(after);
    free(dense);
    return status == TSR_OK ? TSR_OK
                            : tsr_fail(status, "move %zu: %s", index / 2, tsr_last_error());
}

static void clear(const trial *t)
{
    for (size_t i = 0; i < 2 * t->count; i++) {
        tensor *x = &t->tensors[i];
        if (t->opts->shared)
            (void)tsr_buffer_free(t->rank->context, t->rank->memory->kind, x->block);
        else if (x->block)
            t->rank->memory->release(x->block);
        free(x->image);
        x->block = x->image = NULL;
        oracle_destroy(t->oracles[i / 2]);
        t->oracles[i / 2] = NULL;
    }
}

static tsr_status check_accounts(const trial *t, const tsr_plan *plan, const tsr_executor *executor,
                                 uint64_t scratch_bound)
{
    tsr_traffic planned = TSR_TRAFFIC_INIT;
    tsr_traffic counted = TSR_TRAFFIC_INIT;
    TSRI_TRY(tsr_executor_traffic(executor, &counted));
    TSRI_TRY(tsr_plan_rank_traffic(plan, tsr_context_rank(t->rank->context), &planned));
    /* A back end's own all-reduce may divide the work in another way. */
    bool exact = t->rank->memory->kind == TSR_MEMORY_HOST ||
                 tsr_plan_step_kind(plan, 0) != TSR_STEP_ALL_REDUCE;
    if (exact && !t->opts->in_place &&
        (planned.recv_pieces != counted.recv_pieces || planned.send_pieces != counted.send_pieces))
        return tsri_fail(TSR_ERR_MISMATCH, "the pieces that were counted are not those planned");
    if (exact &&
        (planned.recv_bytes != counted.recv_bytes || planned.send_bytes != counted.send_bytes))
        return tsri_fail(
            TSR_ERR_MISMATCH,
            "received %" PRIu64 " and sent %" PRIu64 ", planned %" PRIu64 " and %" PRIu64,
            counted.recv_bytes, counted.send_bytes, planned.recv_bytes, planned.send_bytes);
    size_t scratch = tsr_executor_scratch_bytes(executor);
    if (scratch > scratch_bound ||
        (t->opts->scratch_limit && scratch_bound > t->opts->scratch_limit))
        return tsri_fail(TSR_ERR_MISMATCH, "scratch is %zu, and the plan's bound %" PRIu64, scratch,
                         scratch_bound);
    return TSR_OK;
}

static tsr_status run_once(const trial *t, tsr_executor *executor, uint64_t seed)
{
    const trial_rank *rank = t->rank;
    tsr_reshard_opts eager = {sizeof eager,
                              t->opts->strided ? t->strides : NULL,
                              rank->stream,
                              t->opts->scratch_limit,
                              rank->memory->kind,
                              .reproducible = t->opts->reproducible,
                              .native_reductions = t->opts->native_reductions,
                              .check_once = t->opts->check_once,
                              .in_place = t->opts->in_place};
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < 2 * t->count && status == TSR_OK; i++)
        status = fill(t, i, seed);
    if (status == TSR_OK)
        status = executor ? tsr_executor_run(executor, t->buffers, rank->stream)
                          : tsr_reshard(rank->context, t->count, t->moves, t->buffers, &eager);
    bool ran = status == TSR_OK;
    for (size_t i = 0; i < 2 * t->count && ran; i++) { /* The others need this rank's pieces. */
        tsr_status verdict = verify(t, i);
        status = status == TSR_OK ? verdict : status;
    }
    clear(t);
    return status;
}

/* A workspace holds nothing between runs. */
static void spoil_workspace(const trial *t, const tsr_executor_opts *opts)
{
    char *junk = opts->workspace ? malloc(opts->workspace_bytes) : NULL;
    if (junk)
        t->rank->memory->copy(opts->workspace, memset(junk, 0xa5, opts->workspace_bytes),
                              opts->workspace_bytes);
    free(junk);
}

static tsr_status run_plan(const trial *t, const tsr_plan *plan)
{
    const trial_rank *rank = t->rank;
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_cost(plan, &cost));
    if (cost.rounds < t->opts->least_rounds)
        return tsri_fail(TSR_ERR_MISMATCH, "the plan has only %" PRIu64 " rounds", cost.rounds);
    if (t->opts->in_place)
        cost.scratch_bytes = t->opts->scratch_limit ? t->opts->scratch_limit : UINT64_MAX;
    tsr_executor_opts opts = {.struct_size = sizeof opts,
                              .in_place = t->opts->in_place,
                              .strides = t->opts->strided ? t->strides : NULL,
                              .memory = rank->memory->kind};
    if (t->opts->workspace && cost.scratch_bytes && cost.scratch_bytes < UINT64_MAX) {
        opts.workspace = rank->memory->allocate(cost.scratch_bytes);
        opts.workspace_bytes = cost.scratch_bytes;
    }
    tsr_executor *executor = NULL;
    tsr_status status =
        t->opts->eager ? TSR_OK : tsr_executor_create(rank->context, plan, &opts, &executor);
    for (uint64_t run = 0; run < 2 && status == TSR_OK; run++) {
        spoil_workspace(t, &opts);
        status = run_once(t, executor, t->opts->seed + run * 7919);
    }
    if (status == TSR_OK && executor)
        status = check_accounts(t, plan, executor, cost.scratch_bytes);
    tsr_executor_destroy(executor);
    if (opts.workspace)
        rank->memory->release(opts.workspace);
    return status;
}

static tsr_status name_plan(const tsr_plan *plan, const trial_opts *opts, int rank,
                            tsr_status status)
{
    char *text = NULL;
    tsr_fail(status, "rank %d, seed %" PRIu64 ": %s", rank, opts->seed, tsr_last_error());
    if (tsr_plan_to_text(plan, &text) == TSR_OK)
        tsr_fail(status, "%s\n%s", tsr_last_error(), text);
    tsr_text_free(text);
    return status;
}

static tsr_status try_limit(const trial_rank *rank, size_t count, const tsr_move *moves,
                            const trial_opts *opts)
{
    int own = tsr_context_rank(rank->context);
    tsr_plan_opts plan_opts = {.struct_size = sizeof plan_opts,
                               .scratch_limit = opts->scratch_limit,
                               .nodes =
                                   opts->ranks_per_node ? NULL : tsr_context_nodes(rank->context),
                               .nodes_length = tsr_context_size(rank->context),
                               .ranks_per_node = opts->ranks_per_node,
                               .round_cost = opts->round_cost,
                               .reproducible = opts->reproducible,
                               .native_reductions = opts->native_reductions};
    tsr_plan *plan;
    TSRI_TRY(tsr_plan_create(count, moves, &plan_opts, &plan));
    trial t = {rank,
               opts,
               count,
               moves,
               zeroed(2 * count, sizeof(tensor)),
               zeroed(count, sizeof(tsr_strides)),
               zeroed(count, sizeof(tsr_buffers)),
               zeroed(count, sizeof(oracle *))};
    uint64_t random = opts->seed * 1000 + (uint64_t)own;
    for (size_t i = 0; i < count; i++) {
        const tsr_move *move = tsr_plan_move(plan, i);
        lay_out(&t.tensors[2 * i], move->from, move->dtype, own, opts->strided ? &random : NULL);
        lay_out(&t.tensors[2 * i + 1], move->to, move->to_dtype, own,
                opts->strided ? &random : NULL);
        if (opts->in_place)
            t.tensors[2 * i].bytes = t.tensors[2 * i + 1].bytes =
                TSRI_MAX(t.tensors[2 * i].bytes, t.tensors[2 * i + 1].bytes);
        t.strides[i] = (tsr_strides){t.tensors[2 * i].stride, t.tensors[2 * i + 1].stride};
    }
    tsr_status status = run_plan(&t, plan);
    if (status != TSR_OK)
        status = name_plan(plan, opts, own, status);
    free(t.tensors);
    free(t.strides);
    free(t.buffers);
    free(t.oracles);
    tsr_plan_destroy(plan);
    return status;
}

tsr_status trial_run(const trial_rank *rank, size_t count, const tsr_move *moves,
                     const trial_opts *opts)
{
    static const char refusal[] = "in place, this needs ";
    tsr_status status = try_limit(rank, count, moves, opts);
    const char *needed = status != TSR_OK ? strstr(tsr_last_error(), refusal) : NULL;
    if (!needed || !opts->may_lack_scratch)
        return status;
    trial_opts more = *opts;
    more.scratch_limit = strtoull(needed + strlen(refusal), NULL, 10);
    return try_limit(rank, count, moves, &more);
}
