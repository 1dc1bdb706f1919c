/* The terms that `partial_on_zero` leaves on each rank. */
#include <tessera/tessera.h>

#include "base/status.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

#define ON(placements) "'mesh':[2,2],'placements':'" placements "'"

enum {
    RANKS = 4,
    LENGTH = 4
};

/* Rank r starts with 10 * r + 1, 10 * r + 2 and so on. */
static const struct terms_case {
    const char *name, *from, *to;
    float terms[RANKS][LENGTH];
} cases[] = {
    {"from Shard", ON("S0,S0"), ON("P,P"), {{1, 11, 21, 31}}},
    {"beside a Shard", ON("S0,S0"), ON("S0,P"), {{1, 11}, {0}, {21, 31}}},
    {"a product",
     ON("S0,S0"),
     ON("P(prod),R"),
     {{1, 11, 21, 31}, {1, 11, 21, 31}, {1, 1, 1, 1}, {1, 1, 1, 1}}},
    {"kept terms stay", ON("P,S0"), ON("P,P"), {{1, 2, 11, 12}, {0}, {21, 22, 31, 32}}},
    {"another reduction", ON("P(max),S0"), ON("P,S0"), {{21, 22}, {31, 32}}},
    {"another mesh",
     ON("S0,S0"),
     "'mesh':[2],'ranks':[3,0],'placements':'P'",
     {[3] = {1, 11, 21, 31}}},
    {"an average holds copies",
     ON("S0,S0"),
     ON("S0,P(avg)"),
     {{1, 11}, {1, 11}, {21, 31}, {21, 31}}},
};

typedef struct run {
    tsr_move move;
    float by_reshard[RANKS][LENGTH];
    float by_dtensor[RANKS][LENGTH];
} run;

static tsr_status move_dtensor(tsr_context *context, const tsr_move *move, const float *source,
                               float *target)
{
    const tsr_dtensor_opts opts = {sizeof opts, .partial_on_zero = 1};
    tsr_dtensor *before;
    tsr_dtensor *after;
    TSRI_TRY(
        tsr_dtensor_from_local_with(context, move->from, TSR_F32, NULL, source, &opts, &before));
    const tsr_status status = tsr_dtensor_reshard(before, move->to, &after);
    if (tsr_dtensor_local_count(after))
        memcpy(target, tsr_dtensor_local(after),
               (size_t)tsr_dtensor_local_count(after) * sizeof *target);
    tsr_dtensor_destroy(before);
    tsr_dtensor_destroy(after);
    return status;
}

static tsr_status run_rank(tsr_context *context, void *user)
{
    run *r = user;
    const int rank = tsr_context_rank(context);
    const float first = 10 * (float)rank;
    const float source[] = {first + 1, first + 2, first + 3, first + 4};
    const tsr_buffers buffers = {source, r->by_reshard[rank]};
    /* This leaves a plan without the option in the cache. */
    TSRI_TRY(tsr_reshard(context, 1, &r->move, &buffers, NULL));
    TSRI_TRY(tsr_reshard(context, 1, &r->move, &buffers,
                         &(tsr_reshard_opts){sizeof(tsr_reshard_opts), .partial_on_zero = 1}));
    return move_dtensor(context, &r->move, source, r->by_dtensor[rank]);
}

static void check_terms(void **state)
{
    const struct terms_case *c = *state;
    run r = {.move = {layout_of("[4]", c->from), layout_of("[4]", c->to), .dtype = TSR_F32}};
    assert_ok(tsr_launch_threads(RANKS, NULL, run_rank, &r));
    for (int rank = 0; rank < RANKS; rank++) {
        for (int i = 0; i < LENGTH; i++) {
            assert_true(r.by_reshard[rank][i] == c->terms[rank][i]);
            assert_true(r.by_dtensor[rank][i] == c->terms[rank][i]);
        }
    }
    destroy_move(&r.move);
}

static tsr_status disagree(tsr_context *context, void *user)
{
    const float source = 1;
    float target[LENGTH];
    const tsr_reshard_opts opts = {sizeof opts, .partial_on_zero = tsr_context_rank(context) == 2};
    return tsr_reshard(context, 1, user, &(tsr_buffers){&source, target}, &opts);
}

static void ranks_that_differ_in_it_are_told(void **state)
{
    (void)state;
    tsr_move move = {layout_of("[4]", ON("S0,S0")), layout_of("[4]", ON("P,P")), .dtype = TSR_F32};
    assert_refused(tsr_launch_threads(RANKS, NULL, disagree, &move), TSR_ERR_MISMATCH,
                   "partial_on_zero, and rank");
    destroy_move(&move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranks_that_differ_in_it_are_told)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(cases, check_terms);
}
