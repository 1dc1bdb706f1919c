/* The quickest strategies for a chain of operators, by dynamic programming. A path's *state* is the
 * layout of its last result and whether the result was moved there. Each state keeps its Pareto
 * front: the paths that no other beats in both time and memory. With no memory limit, that is one
 * path. */
#include <string.h>

#include "propagate/rules.h"
#include "propagate/strategy.h"

enum {
    MOST_PATHS = 1 << 21 /* In a whole search, counting those that were beaten later. */
};

typedef struct path {
    const struct path *before; /* NULL for the empty path. */
    struct path *next;         /* The next of its front, which is slower and smaller. */
    const tsri_interned *result;
    bool result_moved;
    double seconds;
    uint64_t memory;
    tsr_layout *layouts[]; /* The last operator's; they are the pricer's. */
} path;

/* The paths through the operators so far. Each state has a list, which may be NULL. */
typedef struct pareto_fronts {
    size_t count;
    size_t capacity;
    path **lists;
} pareto_fronts;

typedef struct chain_search {
    tsri_pricer pricer;
    tsri_operator op;
    tsri_space space;
    pareto_fronts done;
    pareto_fronts next;
    const path *extended; /* The front that the operator is being added to. */
    size_t path_count;
    uint64_t least_memory; /* Of the paths over the limit. */
} chain_search;

static tsr_status front_of(pareto_fronts *s, size_t index, path ***out)
{
    if (index >= s->count) {
        path **lists = tsri_grow(s->lists, &s->capacity, index + 1, sizeof *lists);
        if (!lists)
            return TSR_ERR_NOMEM;
        memset(lists + s->count, 0, (index + 1 - s->count) * sizeof *lists);
        s->lists = lists;
        s->count = index + 1;
    }
    *out = &s->lists[index];
    return TSR_OK;
}

static bool is_ahead(const path *a, const path *b)
{
    return a->seconds < b->seconds || (a->seconds == b->seconds && a->memory <= b->memory);
}

static tsr_status add_path(chain_search *c, const path *added, const tsr_strategy *strategy)
{
    bool limited = c->pricer.opts.memory_limit < UINT64_MAX;
    path **link;
    TSRI_TRY(front_of(&c->next, 2 * added->result->index + added->result_moved, &link));
    for (; *link && is_ahead(*link, added); link = &(*link)->next)
        if (!limited || (*link)->memory <= added->memory)
            return TSR_OK;
    if (++c->path_count > MOST_PATHS)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "there are more than %d paths to compare; search a shorter chain",
                         MOST_PATHS);
    size_t inputs = (size_t)strategy->input_count;
    path *kept = tsri_arena_alloc(&c->pricer.arena, sizeof *kept + (inputs + 1) * sizeof(void *));
    if (!kept)
        return TSR_ERR_NOMEM;
    *kept = *added;
    memcpy(kept->layouts, strategy->inputs, inputs * sizeof *kept->layouts);
    kept->layouts[inputs] = (tsr_layout *)strategy->output;
    kept->next = limited ? *link : NULL;
    while (kept->next && kept->next->memory >= kept->memory)
        kept->next = kept->next->next;
    *link = kept;
    return TSR_OK;
}

static tsr_status extend(void *user, tsr_layout *const *layouts)
{
    chain_search *c = user;
    tsri_candidate candidate;
    TSRI_TRY(tsri_candidate_make(&c->pricer, &c->op, layouts, &candidate));
    for (const path *p = candidate.refused ? NULL : c->extended; p; p = p->next) {
        path longer = {.before = p,
                       .result = candidate.final,
                       .result_moved = candidate.moved >> candidate.strategy.input_count,
                       .seconds = p->seconds + tsri_strategy_seconds(&candidate.strategy),
                       .memory = tsri_saturating_add(p->memory, candidate.strategy.memory_bytes)};
        if (longer.memory <= c->pricer.opts.memory_limit)
            TSRI_TRY(add_path(c, &longer, &candidate.strategy));
        else if (!c->least_memory || longer.memory < c->least_memory)
            c->least_memory = longer.memory;
    }
    return TSR_OK;
}

/* A result that was moved lies in memory that no operator has counted yet. */
static tsr_status follow(const path *before, const tsr_einsum *einsum, tsri_operator *op)
{
    TSRI_TRY(tsri_operator_init(einsum, before->result ? before->result->layout : NULL, NULL, op));
    if (before->result_moved)
        memset(op->chained, 0, sizeof op->chained);
    return TSR_OK;
}

static tsr_status add_operator(chain_search *c, const tsr_einsum *einsum)
{
    double states = 0;
    for (size_t i = 0; i < c->done.count; i++)
        states += c->done.lists[i] != NULL;
    c->next.count = 0;
    c->least_memory = 0;
    for (size_t i = 0; i < c->done.count; i++) {
        c->extended = c->done.lists[i];
        if (!c->extended)
            continue;
        TSRI_TRY(follow(c->extended, einsum, &c->op));
        tsri_space_of_all(&c->op, &c->space);
        TSRI_TRY(tsri_search_check_size(states * tsri_space_size(&c->op, &c->space)));
        TSRI_TRY(tsri_space_walk(&c->op, &c->space, extend, c));
    }
    if (c->next.count == 0) {
        tsri_search_set_error(&c->pricer, c->least_memory);
        return TSR_ERR_INVALID;
    }
    pareto_fronts spare = c->done;
    c->done = c->next;
    c->next = spare;
    return TSR_OK;
}

/* Prices the chosen path again, this time keeping what each rank receives. */
static tsr_status describe(const path *last, size_t count, const tsr_einsum *chain,
                           tsri_pricer *pricer, tsr_strategies *list)
{
    for (const path *p = last; p->before; p = p->before) {
        tsri_operator op;
        tsri_candidate candidate;
        TSRI_TRY(follow(p->before, &chain[--count], &op));
        TSRI_TRY(tsri_candidate_make(pricer, &op, p->layouts, &candidate));
        tsri_strategies_set(list, count, &candidate.strategy);
    }
    return TSR_OK;
}

static tsr_status find_best(chain_search *c, size_t count, const tsr_einsum *chain, path *empty,
                            const path **best)
{
    path **first;
    TSRI_TRY(front_of(&c->done, 0, &first));
    *first = empty;
    for (size_t i = 0; i < count; i++) {
        tsr_status status = add_operator(c, &chain[i]);
        if (status == TSR_OK && chain[i].dtype != chain[0].dtype)
            status = tsri_fail(TSR_ERR_INVALID, "it is %s, but the chain is %s",
                               tsr_dtype_name(chain[i].dtype), tsr_dtype_name(chain[0].dtype));
        if (status != TSR_OK)
            return tsri_fail(status, "operator %zu: %s", i, tsr_last_error());
    }
    *best = c->done.lists[c->done.count - 1];
    for (size_t i = c->done.count - 1; i-- > 0;)
        if (c->done.lists[i] && is_ahead(c->done.lists[i], *best))
            *best = c->done.lists[i];
    return TSR_OK;
}

static tsr_status search(chain_search *c, size_t count, const tsr_einsum *chain,
                         const tsr_einsum_opts *opts, tsr_strategies **out)
{
    TSRI_TRY(tsri_pricer_open(opts, false, &c->pricer));
    path *empty = tsri_arena_alloc(&c->pricer.arena, sizeof *empty);
    if (!empty)
        return TSR_ERR_NOMEM;
    *empty = (path){0};
    const path *best = NULL;
    TSRI_TRY(find_best(c, count, chain, empty, &best));
    TSRI_TRY(tsri_strategies_create(count, out));
    tsri_pricer detailed;
    tsr_status status = tsri_pricer_open(opts, true, &detailed);
    if (status == TSR_OK)
        status = describe(best, count, chain, &detailed, *out);
    tsri_pricer_close(&detailed);
    return status;
}

tsr_status tsr_einsum_search_chain(size_t count, const tsr_einsum *chain,
                                   const tsr_einsum_opts *opts, tsr_strategies **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (count)
        TSRI_REQUIRE(chain);
    chain_search *c = tsri_calloc(1, sizeof *c);
    if (!c)
        return TSR_ERR_NOMEM;
    tsr_status status = search(c, count, chain, opts, out);
    if (status != TSR_OK) {
        tsr_strategies_destroy(*out);
        *out = NULL;
    }
    tsri_pricer_close(&c->pricer);
    free(c->done.lists);
    free(c->next.lists);
    free(c);
    return status;
}
