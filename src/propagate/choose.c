/* Choosing among the shardings of one operator. */
#include "propagate/rules.h"
#include "propagate/strategy.h"

enum {
    KEY_LENGTH = 5
};

typedef enum goal {
    FROM_INPUTS,
    FROM_OUTPUT,
    QUICKEST
} goal;

/* Lower keys are better, and the first element that differs decides. */
typedef struct ranked {
    double key[KEY_LENGTH];
    tsr_strategy strategy;
} ranked;

typedef struct chooser {
    goal goal;
    tsri_operator op;
    tsri_space space;
    tsri_pricer pricer;
    size_t tried;
    uint64_t least_memory; /* Of those over the limit. */
    size_t count;
    size_t capacity;
    ranked *found;
} chooser;

static int compare_keys(const void *a, const void *b)
{
    const double *left = ((const ranked *)a)->key;
    const double *right = ((const ranked *)b)->key;
    for (int i = 0; i < KEY_LENGTH; i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

/* The number of axes on which the result's placement is not the wanted one. */
static int misses(const tsr_layout *output, const tsr_layout *wanted)
{
    int count = 0;
    for (int axis = 0; axis < wanted->mesh->axis_count; axis++)
        count += !tsr_placement_equal(output->placements[axis], wanted->placements[axis]);
    return count;
}

static ranked rank_candidate(const chooser *c, const tsri_candidate *candidate)
{
    const tsr_strategy *s = &candidate->strategy;
    double seconds = tsri_strategy_seconds(s);
    double bytes = (double)s->max_recv_bytes;
    double arrival = (double)c->tried;
    if (c->goal == QUICKEST)
        return (ranked){{seconds, bytes, (double)s->memory_bytes, arrival}, *s};
    if (c->goal == FROM_INPUTS)
        return (ranked){{bytes, __builtin_popcount(candidate->moved), seconds, arrival}, *s};
    bool output_moves = candidate->moved >> s->input_count;
    return (ranked){{misses(s->output, c->op.einsum.wanted), output_moves, bytes, seconds, arrival},
                    *s};
}

static tsr_status consider(void *user, tsr_layout *const *layouts)
{
    chooser *c = user;
    tsri_candidate candidate;
    TSRI_TRY(tsri_search_check_size((double)++c->tried));
    TSRI_TRY(tsri_candidate_make(&c->pricer, &c->op, layouts, &candidate));
    if (candidate.refused)
        return TSR_OK;
    uint64_t memory = candidate.strategy.memory_bytes;
    if (memory > c->pricer.opts.memory_limit) {
        c->least_memory = c->least_memory ? TSRI_MIN(c->least_memory, memory) : memory;
        return TSR_OK;
    }
    ranked *found = tsri_grow(c->found, &c->capacity, c->count + 1, sizeof *found);
    if (!found)
        return TSR_ERR_NOMEM;
    c->found = found;
    found[c->count++] = rank_candidate(c, &candidate);
    return TSR_OK;
}

static tsr_status walk(chooser *c)
{
    TSRI_TRY(tsri_search_check_size(tsri_space_size(&c->op, &c->space)));
    return tsri_space_walk(&c->op, &c->space, consider, c);
}

static tsr_status find_candidates(chooser *c)
{
    if (c->goal == QUICKEST) {
        tsri_space_of_all(&c->op, &c->space);
        return walk(c);
    }
    if (c->goal == FROM_OUTPUT && !c->op.einsum.wanted)
        return tsri_fail(TSR_ERR_INVALID, "propagating backward needs a wanted layout");
    if (c->goal == FROM_OUTPUT)
        c->op.mesh = c->op.einsum.wanted->mesh;
    tsri_rule rule = c->goal == FROM_INPUTS ? tsri_rule_forward : tsri_rule_backward;
    for (int relaxed = 0; relaxed < 2 && c->count == 0; relaxed++) {
        rule(&c->op, relaxed, &c->space);
        TSRI_TRY(walk(c));
    }
    return TSR_OK;
}

static tsr_status list_best(chooser *c, const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                            tsr_strategies **out)
{
    TSRI_TRY(tsri_pricer_open(opts, true, &c->pricer));
    TSRI_TRY(tsri_operator_init(einsum, NULL, NULL, &c->op));
    TSRI_TRY(find_candidates(c));
    if (c->count == 0) {
        tsri_search_set_error(&c->pricer, c->least_memory);
        return TSR_ERR_INVALID;
    }
    qsort(c->found, c->count, sizeof *c->found, compare_keys);
    size_t count = c->goal == QUICKEST ? c->count : 1;
    TSRI_TRY(tsri_strategies_create(count, out));
    for (size_t i = 0; i < count; i++)
        tsri_strategies_set(*out, i, &c->found[i].strategy);
    return TSR_OK;
}

static tsr_status choose(goal aim, const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                         tsr_strategies **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(einsum);
    chooser *c = tsri_calloc(1, sizeof *c);
    if (!c)
        return TSR_ERR_NOMEM;
    c->goal = aim;
    tsr_status status = list_best(c, einsum, opts, out);
    tsri_pricer_close(&c->pricer);
    free(c->found);
    free(c);
    return status;
}

tsr_status tsr_einsum_from_inputs(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                  tsr_strategies **out)
{
    return choose(FROM_INPUTS, einsum, opts, out);
}

tsr_status tsr_einsum_from_output(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                  tsr_strategies **out)
{
    return choose(FROM_OUTPUT, einsum, opts, out);
}

tsr_status tsr_einsum_search(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                             tsr_strategies **out)
{
    return choose(QUICKEST, einsum, opts, out);
}
