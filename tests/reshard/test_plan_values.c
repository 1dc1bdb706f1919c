/* Routes that random moves seldom take, run on threads and verified element by element.
 * TESSERA_TEST_SEED picks other moves. */
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/status.h"
#include "check/oracle.h"
#include "plan/plan.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "support/table.h"

enum {
    RANKS = 8,
    MOVES = 30,
    LEAST_LIMIT = 256 * (RANKS - 1)
};

static bool has_terms(const tsri_tiling *tiling)
{
    return tiling->shape[tsri_term_dim(tiling)] > 1;
}

static bool leaves_terms_in_place(const tsri_route *route)
{
    return route->hop_count && has_terms(&route->source) &&
           route->hops[0].to.mesh != route->target.mesh && route->hops[0].to_store == TSRI_TARGET;
}

static bool keeps_some_terms(const tsri_route *route)
{
    const tsri_hop *first = route->hops;
    return route->hop_count && tsri_hop_reduces(first) &&
           first->from.shape[tsri_kept_dim(&first->from)] > 1 &&
           !tsri_mesh_same_order(route->source.mesh, route->target.mesh);
}

static bool has_windows(const tsri_route *route)
{
    return route->windows.count > 1;
}

static bool sums_nodes_in_windows(const tsri_route *route)
{
    return has_windows(route) && route->hops[0].to_store == TSRI_NODE_SUMS;
}

static const struct family {
    const char *name;
    bool (*includes)(const tsri_route *route);
    int scale, ranks_per_node;
    size_t scratch_limit;
} families[] = {
    {"terms left in place", leaves_terms_in_place, 1, 0, 0},
    {"some terms kept between meshes", keeps_some_terms, 4, 0, 0},
    {"windows", has_windows, 3, 0, LEAST_LIMIT + 128},
    {"windows between nodes", has_windows, 12, 2, LEAST_LIMIT + 2048},
    {"windows of sums within nodes", sums_nodes_in_windows, 12, 4, LEAST_LIMIT + 2048},
};

typedef struct run {
    const tsr_plan *plan;
    const oracle *check;
    void *targets[RANKS];
} run;

static void *local_tensor(const tsr_layout *layout, tsr_dtype dtype, int rank)
{
    void *memory = calloc((size_t)tsr_layout_local_count(layout, rank) + 1, tsr_dtype_size(dtype));
    if (!memory)
        abort();
    return memory;
}

static tsr_status run_rank(tsr_context *context, void *user)
{
    run *r = user;
    int rank = tsr_context_rank(context);
    const tsr_move *move = tsr_plan_move(r->plan, 0);
    void *source = local_tensor(move->from, move->dtype, rank);
    r->targets[rank] = local_tensor(move->to, move->to_dtype, rank);
    tsr_executor *executor = NULL;
    tsr_status status = oracle_fill(r->check, rank, source);
    if (status == TSR_OK)
        status = tsr_executor_create(context, r->plan, NULL, &executor);
    if (status == TSR_OK)
        status = tsr_executor_run(executor, &(tsr_buffers){source, r->targets[rank]}, NULL);
    size_t limit = r->plan->opts.scratch_limit;
    if (status == TSR_OK && limit && tsr_executor_scratch_bytes(executor) > limit)
        status = tsri_fail(TSR_ERR_MISMATCH, "rank %d exceeds the scratch limit", rank);
    tsr_executor_destroy(executor);
    free(source);
    return status;
}

static void verify(const tsr_plan *plan, uint64_t seed)
{
    oracle *check;
    assert_ok(oracle_create(tsr_plan_move(plan, 0), seed, &check));
    run r = {.plan = plan, .check = check};
    tsr_status status = tsr_launch_threads(RANKS, NULL, run_rank, &r);
    if (status == TSR_OK)
        status = oracle_verify_all(check, (const void *const *)r.targets);
    char *text = NULL;
    if (status != TSR_OK && tsr_plan_to_text(plan, &text) == TSR_OK)
        print_error("%s", text);
    assert_ok(status);
    for (int rank = 0; rank < RANKS; rank++)
        free(r.targets[rank]);
    oracle_destroy(check);
}

static void targets_are_exact(void **state)
{
    const struct family *family = *state;
    const char *seed = getenv("TESSERA_TEST_SEED");
    random_moves source = {
        .state = seed ? strtoull(seed, NULL, 10) : 0, .ranks = RANKS, .scale = family->scale};
    tsr_plan_opts opts = {.struct_size = sizeof opts,
                          .scratch_limit = family->scratch_limit,
                          .ranks_per_node = family->ranks_per_node};
    int found = 0;
    for (int drawn = 0; found < test_draws(MOVES) && drawn < 5000 * MOVES; drawn++) {
        tsr_move move = random_move(&source);
        tsr_plan *plan;
        assert_ok(tsr_plan_create(1, &move, &opts, &plan));
        if (family->includes(tsri_plan_route(plan, 0))) {
            verify(plan, source.state);
            found++;
        }
        tsr_plan_destroy(plan);
        destroy_move(&move);
    }
    assert_int_equal(found, test_draws(MOVES));
}

int main(void)
{
    return RUN_TABLE(families, targets_are_exact);
}
