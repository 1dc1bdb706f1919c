/* tsr_reshard(): a bounded cache of executors, most recently used first. */
#include <string.h>

#include "base/options.h"
#include "reshard/run/executor.h"

enum {
    MOST_IDLE_SCRATCH = 256 << 20 /* Held by the entries other than the last one used. */
};

typedef struct entry {
    struct entry *next;
    tsr_executor *executor;
    uint64_t key;
} entry;

typedef struct request {
    size_t count;
    const tsr_move *moves;
    tsr_reshard_opts opts;
} request;

static void destroy_entries(tsr_context *context, void *first)
{
    (void)context;
    for (entry *e = first, *next; e; e = next) {
        next = e->next;
        tsr_executor_destroy(e->executor);
        free(e);
    }
}

static uint64_t hash_strides(uint64_t hash, const int64_t *strides, int ndim)
{
    for (int d = 0; strides && d < ndim; d++)
        hash = tsri_hash(hash, (uint64_t)strides[d]);
    return tsri_hash(hash, strides != NULL);
}

static tsr_status find_key(const request *r, uint64_t *key)
{
    *key = tsri_hash(r->opts.scratch_limit,
                     (uint64_t)r->opts.memory << 1 | (r->opts.reproducible != 0));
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

static bool serves(const entry *e, const request *r, uint64_t key)
{
    const tsr_plan *plan = e->executor->plan;
    const tsr_context *context = e->executor->context;
    if (plan->opts.round_cost != context->round_cost ||
        plan->opts.cross_node_cost != context->cross_node_cost)
        return false;
    if (e->key != key || plan->move_count != r->count)
        return false;
    for (size_t i = 0; i < r->count; i++)
        if (!tsri_move_equal(&plan->moves[i], &r->moves[i]))
            return false;
    return true;
}

/* Takes the entry for a request out of the cache; NULL if there is none. */
static entry *take_entry(tsr_context *context, const request *r, uint64_t key)
{
    entry *before = NULL;
    entry *e = context->plan_cache.data;
    for (; e && !serves(e, r, key); e = e->next)
        before = e;
    if (e && before)
        before->next = e->next;
    else if (e)
        context->plan_cache.data = e->next;
    if (e)
        e->next = NULL;
    return e;
}

static void keep_entry(tsr_context *context, entry *newest)
{
    newest->next = context->plan_cache.data;
    context->plan_cache = (tsri_attachment){newest, destroy_entries};
    size_t scratch = 0;
    entry *last = newest;
    for (int kept = 1; last->next && kept < context->opts.plan_cache_size; kept++) {
        scratch += tsr_executor_scratch_bytes(last->next->executor);
        if (scratch > MOST_IDLE_SCRATCH)
            break;
        last = last->next;
    }
    destroy_entries(context, last->next);
    last->next = NULL;
}

/* A cap covers the scratch that idle entries hold too. `executor` is not in the cache just now. */
static void evict_over_cap(const tsr_executor *executor)
{
    tsr_context *context = executor->context;
    size_t limit = executor->plan->opts.scratch_limit;
    size_t room = limit - TSRI_MIN(limit, tsr_executor_scratch_bytes(executor));
    entry head = {.next = context->plan_cache.data};
    for (entry **link = &head.next; limit && *link;) {
        entry *e = *link;
        size_t bytes = tsr_executor_scratch_bytes(e->executor);
        if (bytes <= room) {
            room -= bytes;
            link = &e->next;
        } else {
            *link = e->next;
            e->next = NULL;
            destroy_entries(context, e);
        }
    }
    context->plan_cache.data = head.next;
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
                               .reproducible = r->opts.reproducible};
    TSRI_TRY(tsr_context_fill_plan_opts(context, &plan_opts));
    tsr_executor_opts executor_opts = {.strides = r->opts.strides, .memory = r->opts.memory};
    *out = tsri_calloc(1, sizeof **out);
    if (!*out)
        return TSR_ERR_NOMEM;
    (*out)->key = key;
    tsr_plan *plan;
    TSRI_TRY(tsr_plan_create(r->count, r->moves, &plan_opts, &plan));
    tsr_status status = tsri_executor_new(context, plan, &executor_opts, &(*out)->executor);
    if (status == TSR_OK)
        (*out)->executor->make_room = evict_over_cap;
    tsr_plan_destroy(plan);
    return status;
}

/* A graph would outlive the entry, and with it the scratch. */
static tsr_status admit(const tsr_executor *executor, void *stream)
{
    bool captured;
    TSRI_TRY(tsri_executor_admit(executor, stream, &captured));
    if (captured)
        return tsri_fail(TSR_ERR_INVALID,
                         "tsr_reshard() cannot be captured in a graph; tsr_executor_start() can");
    return TSR_OK;
}

tsr_status tsr_reshard(tsr_context *context, size_t count, const tsr_move *moves,
                       const tsr_buffers *buffers, const tsr_reshard_opts *opts)
{
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_context_check(context));
    request r = {.count = count, .moves = moves};
    uint64_t key = 0;
    tsr_status status = TSRI_READ_OPTIONS(tsr_reshard_opts, opts, &r.opts);
    if (status == TSR_OK)
        status = find_key(&r, &key);
    entry *e = status == TSR_OK ? take_entry(context, &r, key) : NULL;
    bool cached = e != NULL;
    if (status == TSR_OK && !cached)
        status = new_entry(context, &r, key, &e);
    tsr_executor *executor = e ? e->executor : NULL;
    if (cached)
        executor->tensors.named = moves;
    if (status == TSR_OK)
        status = tsri_tensors_bind(&executor->tensors, executor->flow.device, buffers);
    if (status == TSR_OK)
        status = admit(executor, r.opts.stream);

    status = tsri_executor_agree(context, executor, status, count, moves);
    if (cached)
        executor->tensors.named = executor->plan->moves;
    if (e && (cached || status == TSR_OK))
        keep_entry(context, e);
    else
        destroy_entries(context, e);
    TSRI_TRY(status);
    TSRI_TRY(tsr_executor_start(executor, buffers, r.opts.stream));
    return r.opts.memory == TSR_MEMORY_HOST ? tsr_executor_wait(executor) : TSR_OK;
}
