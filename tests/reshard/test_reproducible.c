/* What a topology or a cap may not change: with `reproducible`, any byte of any target. */
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/integer.h"
#include "base/status.h"
#include "reshard/random_move.h"
#include "support/layouts.h"

enum {
    RANKS = 8,
    COUNT = 6000,
    LEAST_LIMIT = 256 * (RANKS - 1)
};

static tsr_status run_with(tsr_context *context, const tsr_move *move, tsr_plan_opts opts,
                           const tsr_buffers *buffers)
{
    tsr_plan *plan;
    tsr_executor *executor = NULL;
    opts.struct_size = sizeof opts;
    opts.reproducible = 1;
    tsr_status status = tsr_plan_create(1, move, &opts, &plan);
    if (status == TSR_OK)
        status = tsr_executor_create(context, plan, NULL, &executor);
    if (status == TSR_OK)
        status = tsr_executor_run(executor, buffers, NULL);
    tsr_executor_destroy(executor);
    tsr_plan_destroy(plan);
    return status;
}

/* Replicas must be equal, so a rank's values depend on its coordinates along Partial axes alone. */
static float value_of(const tsr_layout *layout, int rank)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    int position = TSRI_MAX(tsr_mesh_position(mesh, rank), 0);
    uint64_t hash = 0;
    for (int axis = tsr_mesh_axis_count(mesh) - 1; axis >= 0; axis--) {
        int size = tsr_mesh_axis_size(mesh, axis);
        if (tsr_layout_placements(layout)[axis].kind == TSR_PARTIAL)
            hash = tsri_hash(hash, (uint64_t)(position % size));
        position /= size;
    }
    return 1.0F / (float)(3 + hash % 1000);
}

static tsr_status compare_settings(tsr_context *context, const tsr_move *move)
{
    static const tsr_plan_opts settings[] = {{.ranks_per_node = 1},
                                             {.ranks_per_node = 2},
                                             {.ranks_per_node = 4},
                                             {.scratch_limit = LEAST_LIMIT}};
    int rank = tsr_context_rank(context);
    size_t held = (size_t)TSRI_MAX(tsr_layout_local_count(move->from, rank), 0);
    size_t wanted = (size_t)TSRI_MAX(tsr_layout_local_count(move->to, rank), 0);
    float *source = calloc(held + 2 * wanted + 1, sizeof *source);
    if (!source)
        return TSR_ERR_NOMEM;
    float *want = source + held;
    float *got = want + wanted;
    for (size_t i = 0; i < held; i++)
        source[i] = value_of(move->from, rank);
    tsr_status status = run_with(context, move, (tsr_plan_opts){0}, &(tsr_buffers){source, want});
    for (size_t i = 0; i < TSRI_COUNT(settings) && status == TSR_OK; i++) {
        status = run_with(context, move, settings[i], &(tsr_buffers){source, got});
        if (status == TSR_OK && memcmp((char *)got, (char *)want, wanted * sizeof *got) != 0)
            status = tsr_fail(TSR_ERR_MISMATCH, "rank %d has other bits in setting %zu", rank, i);
    }
    free(source);
    return status;
}

static tsr_status compare_random_moves(tsr_context *context, void *user)
{
    (void)user;
    random_moves source = {.state = 1, .ranks = RANKS, .scale = 1};
    for (int compared = 0; compared < 60;) {
        tsr_move move = random_move(&source);
        bool into_partial = false;
        for (int axis = 0; axis < tsr_mesh_axis_count(tsr_layout_mesh(move.to)); axis++)
            into_partial |= tsr_layout_placements(move.to)[axis].kind == TSR_PARTIAL;
        bool applies = into_partial && move.dtype == TSR_F32 && move.to_dtype == TSR_F32;
        tsr_status status = applies ? compare_settings(context, &move) : TSR_OK;
        compared += applies;
        destroy_move(&move);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

static void partial_targets_hold_the_same_terms(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(RANKS, NULL, compare_random_moves, NULL));
}

/* The average of all six terms is exact, but not that of either node's three. */
static tsr_status average_in_nodes(tsr_context *context, void *user)
{
    static const float terms[] = {7, 0, 0, -4, 0, 0};
    float source[COUNT];
    float target[COUNT];
    for (int i = 0; i < COUNT; i++)
        source[i] = terms[tsr_context_rank(context)] * (float)i;
    TSRI_TRY(tsr_reshard(context, 1, user, &(tsr_buffers){source, target}, NULL));
    for (int i = 0; i < COUNT; i++)
        if (target[i] != (float)i / 2)
            return tsr_fail(TSR_ERR_MISMATCH, "element %d is %a", i, target[i]);
    return TSR_OK;
}

static void an_average_of_exact_sums_is_rounded_once(void **state)
{
    (void)state;
    tsr_move move = {layout_of("[6000]", "'mesh': [6], 'placements': ['P(avg)']"),
                     layout_of("[6000]", "'mesh': [6]"), TSR_F32, 0, NULL};
    tsr_context_opts opts = {.struct_size = sizeof opts, .ranks_per_node = 3};
    assert_ok(tsr_launch_threads(6, &opts, average_in_nodes, &move));
    destroy_move(&move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partial_targets_hold_the_same_terms),
        cmocka_unit_test(an_average_of_exact_sums_is_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
