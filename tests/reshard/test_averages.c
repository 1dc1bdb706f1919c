/* The mean of equal terms is that term on every route and in every collective algorithm, however
 * large the term is and however its sums would round. */
#include <math.h>

#include <tessera/tessera.h>

#include "base/integer.h"
#include "base/status.h"
#include "check/number.h"
#include "plan/plan.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

enum {
    COUNT = 6000,
    BYTES = COUNT * 8
};

static const struct average_case {
    const char *name;
    tsr_dtype dtype;
    int ranks, ranks_per_node;
    const char *source;
} cases[] = {
    {"f32 on 2", TSR_F32, 2, 0, "'mesh': [2], 'placements': ['P(avg)']"},
    {"bf16 on 3", TSR_BF16, 3, 0, "'mesh': [3], 'placements': ['P(avg)']"},
    {"f32 on 8", TSR_F32, 8, 0, "'mesh': [8], 'placements': ['P(avg)']"},
    {"c64 on 3x4", TSR_C64, 12, 0, "'mesh': [3, 4], 'placements': ['P(avg)', 'P(avg)']"},
    {"f32 on 3 nodes", TSR_F32, 12, 4, "'mesh': [12], 'placements': ['P(avg)']"},
    {"bf16 on 2 nodes", TSR_BF16, 8, 4, "'mesh': [2, 4], 'placements': ['P(avg)', 'P(avg)']"},
    {"f16 on 3 nodes", TSR_F16, 12, 4, "'mesh': [12], 'placements': ['P(avg)']"},
};

typedef struct run {
    const struct average_case *c;
    const tsr_plan *plan;
    char terms[BYTES]; /* Every rank's. */
} run;

static void draw_terms(tsr_dtype dtype, char *terms)
{
    const long double largest = number_format_of(dtype)->highest;
    uint64_t random = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const long double fraction = ldexpl(random_below(&random, 1 << 30), -30);
        const number value = {i % 2 ? fraction : largest * fraction, -largest};
        number_store(dtype, dtype, value, terms + i * tsr_dtype_size(dtype));
    }
}

/* `means` must be the `count` terms from `first`. */
static tsr_status compare(const run *r, const char *how, const char *means, size_t first,
                          size_t count)
{
    const size_t size = tsr_dtype_size(r->c->dtype);
    size_t changed = 0;
    for (size_t i = 0; i < count; i++)
        changed += memcmp(means + i * size, r->terms + (first + i) * size, size) != 0;
    return changed ? tsri_fail(TSR_ERR_MISMATCH, "%s changed %zu of %zu", how, changed, count)
                   : TSR_OK;
}

static tsr_status run_plan(tsr_context *context, void *user)
{
    const run *r = user;
    const int rank = tsr_context_rank(context);
    const size_t count = (size_t)tsr_layout_local_count(tsr_plan_move(r->plan, 0)->to, rank);
    char means[BYTES];
    tsr_executor *executor;
    TSRI_TRY(tsr_executor_create(context, r->plan, NULL, &executor));
    const tsr_status status = tsr_executor_run(executor, &(tsr_buffers){r->terms, means}, NULL);
    tsr_executor_destroy(executor);
    TSRI_TRY(status);
    return compare(r, "the move", means, count == COUNT ? 0 : (size_t)rank * count, count);
}

static void every_route_keeps_the_term(void **state)
{
    const struct average_case *c = *state;
    run r = {.c = c};
    draw_terms(c->dtype, r.terms);
    bool reduced_in_nodes = false;
    for (int i = 0; i < 6; i++) {
        char target[64];
        (void)snprintf(target, sizeof target, "'mesh': [%d], 'placements': ['%s']", c->ranks,
                       i % 2 ? "R" : "S0");
        const tsr_move move = {layout_of("[6000]", c->source), layout_of("[6000]", target),
                               c->dtype, c->dtype, NULL};
        const tsr_plan_opts opts = {sizeof opts, .scratch_limit = i / 2 == 1 ? 8192 : 0,
                                    .ranks_per_node = c->ranks_per_node,
                                    .reproducible = i / 2 == 2};
        tsr_plan *plan;
        assert_ok(tsr_plan_create(1, &move, &opts, &plan));
        r.plan = plan;
        reduced_in_nodes |= tsri_plan_route(plan, 0)->hops[0].to_store == TSRI_NODE_SUMS;
        assert_ok(tsr_launch_threads(c->ranks, NULL, run_plan, &r));
        tsr_plan_destroy(plan);
        destroy_move(&move);
    }
    assert_int_equal(reduced_in_nodes, c->ranks_per_node > 0);
}

static tsr_status run_algorithms(tsr_context *context, void *user)
{
    const run *r = user;
    const size_t block = COUNT / (size_t)r->c->ranks;
    char means[BYTES];
    tsr_group *group;
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    static const char *const names[] = {"one_shot", "packets", "two_level", "two_phase"};
    for (size_t i = 0; i < TSRI_COUNT(names); i++) {
        const tsr_collective_opts opts = {sizeof opts, .algorithm = names[i]};
        TSRI_TRY(tsr_all_reduce(group, r->terms, means, COUNT, r->c->dtype, TSR_AVG, &opts));
        TSRI_TRY(compare(r, names[i], means, 0, COUNT));
        if (strcmp(names[i], "two_phase") == 0) /* It has no reduce-scatter. */
            continue;
        TSRI_TRY(tsr_reduce_scatter(group, r->terms, means, (int64_t)block, r->c->dtype, TSR_AVG,
                                    &opts));
        TSRI_TRY(compare(r, names[i], means, (size_t)tsr_group_rank(group) * block, block));
    }
    return TSR_OK;
}

static void every_algorithm_keeps_the_term(void **state)
{
    run r = {.c = *state};
    draw_terms(r.c->dtype, r.terms);
    const tsr_context_opts opts = {sizeof opts, .ranks_per_node = r.c->ranks_per_node};
    assert_ok(tsr_launch_threads(r.c->ranks, &opts, run_algorithms, &r));
}

int main(void)
{
    return RUN_TABLE(cases, every_route_keeps_the_term) +
           RUN_TABLE(cases, every_algorithm_keeps_the_term);
}
