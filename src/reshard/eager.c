/* tsr_reshard(): a move with no preparation by the caller, through a cache of executors. */
#include "base/options.h"
#include "comm/lock.h"
#include "reshard/executor.h"

typedef struct entry {
    tsri_cache_entry cached;
    tsr_executor *executor;
} entry;

typedef struct eager_state {
    tsri_cache cache;
    tsri_table agreed; /* For `check_once`. */
} eager_state;

typedef struct request {
    size_t count;
    const tsr_move *moves;
    tsr_reshard_opts opts;
} request;

static void destroy_entry(tsri_cache_entry *cached)
{
    if (cached)
        tsri_executor_free(((entry *)cached)->executor);
    free(cached);
}

static void destroy_state(tsr_context *context, void *data)
{
    (void)context;
    eager_state *state = data;
    tsri_cache_clear(&state->cache);
    tsri_table_free(&state->agreed, free);
    free(state);
}

/* Makes it if need be. NULL if there is no memory for that. */
static eager_state *get_state(tsr_context *context)
{
    eager_state *state = context->plan_cache.data;
    if (!state && (state = tsri_calloc(1, sizeof *state))) {
        state->cache.capacity = (size_t)context->opts.plan_cache_size;
        state->cache.destroy = destroy_entry;
        context->plan_cache = (tsri_attachment){state, destroy_state};
    }
    return state;
}

static uint64_t hash_strides(uint64_t hash, const int64_t *strides, int ndim)
{
    for (int d = 0; strides && d < ndim; d++)
        hash = tsri_hash(hash, (uint64_t)strides[d]);
    return tsri_hash(hash, strides != NULL);
}

static tsr_status find_key(const request *r, uint64_t *key)
{
    const tsr_reshard_opts *opts = &r->opts;
    *key = tsri_hash(opts->scratch_limit,
                     (uint64_t)opts->memory << 5 | (opts->in_place != 0) << 4 |
                         (opts->partial_on_zero != 0) << 3 | (opts->reproducible != 0) << 2 |
                         (opts->native_reductions != 0) << 1 | (opts->check_once != 0));
    if (r->count && !r->moves)
        return tsri_fail(TSR_ERR_INVALID, "tsr_reshard: moves is NULL");
    for (size_t i = 0; i < r->count; i++) {
        const tsr_move *move = &r->moves[i];
        if (!move->from || !move->to)
            return tsri_move_blame(move, i, r->count, tsri_move_check(move));
        *key = tsri_hash(*key, tsri_move_hash(move));
        if (r->opts.strides)
            *key = hash_strides(hash_strides(*key, r->opts.strides[i].source, move->from->ndim),
                                r->opts.strides[i].target, move->to->ndim);
    }
    return TSR_OK;
}

static bool serves(const tsri_cache_entry *cached, const void *wanted)
{
    const tsr_executor *executor = ((const entry *)cached)->executor;
    const tsr_plan *plan = executor->plan;
    const request *r = wanted;
    bool same = plan->move_count == r->count &&
                plan->opts.round_cost == executor->context->round_cost &&
                plan->opts.cross_node_cost == executor->context->cross_node_cost;
    for (size_t i = 0; same && i < r->count; i++)
        same = tsri_move_equal(&plan->moves[i], &r->moves[i]);
    return same;
}

tsr_status tsr_context_fill_plan_opts(const tsr_context *context, tsr_plan_opts *opts)
{
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(opts);
    tsr_plan_opts full;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_plan_opts, opts, &full));
    full.nodes = context->nodes;
    full.nodes_length = context->size;
    full.ranks_per_node = 0;
    full.round_cost = context->round_cost;
    full.cross_node_cost = context->cross_node_cost;
    return TSRI_WRITE_RESULT(tsr_plan_opts, &full, opts);
}

static tsr_status new_entry(tsr_context *context, const request *r, uint64_t key, entry **out)
{
    tsr_plan_opts plan_opts = {.struct_size = sizeof plan_opts,
                               .scratch_limit = r->opts.scratch_limit,
                               .reproducible = r->opts.reproducible,
                               .native_reductions = r->opts.native_reductions,
                               .partial_on_zero = r->opts.partial_on_zero};
    TSRI_TRY(tsr_context_fill_plan_opts(context, &plan_opts));
    tsr_executor_opts executor_opts = {
        .strides = r->opts.strides, .memory = r->opts.memory, .in_place = r->opts.in_place};
    *out = tsri_calloc(1, sizeof **out);
    if (!*out)
        return TSR_ERR_NOMEM;
    tsr_plan *plan;
    TSRI_TRY(tsr_plan_create(r->count, r->moves, &plan_opts, &plan));
    tsr_status status = tsri_executor_new(context, plan, &executor_opts, &(*out)->executor);
    tsr_plan_destroy(plan);
    if (!(*out)->executor)
        return status;
    (*out)->executor->cache = &get_state(context)->cache;
    (*out)->executor->check_once = r->opts.check_once != 0;
    (*out)->cached = (tsri_cache_entry){.key = key, .run = (*out)->executor->run};
    return status;
}

/* Gives the cached entry, or else a new one, which may be half built after a failure. */
static tsr_status find_entry(tsr_context *context, const request *r, entry **out, bool *is_new)
{
    uint64_t key;
    TSRI_TRY(find_key(r, &key));
    eager_state *state = get_state(context);
    if (!state)
        return TSR_ERR_NOMEM;
    *out = (entry *)tsri_cache_find(&state->cache, key, serves, r);
    *is_new = !*out;
    return *is_new ? new_entry(context, r, key, out) : TSR_OK;
}

static tsr_status bind(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    bool captured;
    TSRI_TRY(tsri_executor_bind(executor, buffers, stream, &captured));
    if (captured) /* A graph would outlive the entry, and with it the scratch. */
        return tsri_fail(TSR_ERR_INVALID,
                         "tsr_reshard() cannot be captured in a graph; tsr_executor_start() can");
    return TSR_OK;
}

static tsr_status agree(tsr_context *context, tsr_executor *executor, tsr_status status,
                        const request *r)
{
    /* A thread is refused before the vote, when the call has not met the other ranks. */
    if (executor && executor->run && context->checks_caller)
        TSRI_TRY(tsri_executor_check_thread(executor));
    /* Even a half-built executor knows whether the others will vote. */
    if (executor && executor->device && executor->check_once)
        return tsri_executor_agree_once(executor, &get_state(context)->agreed, status);
    return tsri_executor_agree(context, executor, status, r->count, r->moves);
}

tsr_status tsr_reshard(tsr_context *context, size_t count, const tsr_move *moves,
                       const tsr_buffers *buffers, const tsr_reshard_opts *opts)
{
    TSRI_REQUIRE(context);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_check(context));
    request r = {.count = count, .moves = moves};
    entry *e = NULL;
    bool is_new = false;
    tsr_status status = TSRI_READ_OPTIONS(tsr_reshard_opts, opts, &r.opts);
    if (status == TSR_OK)
        status = find_entry(context, &r, &e, &is_new);
    tsr_executor *executor = e ? e->executor : NULL;
    if (status == TSR_OK && executor) {
        executor->tensors.named = moves;
        status = bind(executor, buffers, r.opts.stream);
    }
    status = agree(context, executor, status, &r);
    if (executor)
        executor->tensors.named = executor->plan->moves;
    if (is_new && status == TSR_OK)
        tsri_cache_add(&get_state(context)->cache, &e->cached);
    else if (is_new)
        destroy_entry((tsri_cache_entry *)e);
    if (status != TSR_OK || !executor || !executor->run)
        return status;
    tsri_run_id id = {executor->plan->hash, executor->check_once ? TSRI_NO_TAG : TSRI_VOTED_TAG};
    TSRI_TRY(tsri_run_start(executor->run, id, r.opts.stream, false));
    return executor->device->streams ? TSR_OK : tsri_run_wait(executor->run);
}
