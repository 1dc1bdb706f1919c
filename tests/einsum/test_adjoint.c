/* Backward plans: <Ax, y> = <x, A'y>, with both plans run on threads. */
#include <math.h>

#include <tessera/reshard.h>

#include "base/status.h"
#include "einsum/terms.h"
#include "placement/layout.h"
#include "reshard/random_move.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"

enum {
    RANKS = 6,
    MOVES = 300
};

/* A batch and its backward plan. Buffers are by direction, then rank, then move. */
typedef struct round_trip {
    tsr_plan *plans[2];
    tsr_buffers buffers[2][RANKS][MOVES];
} round_trip;

static tsr_status rank_main(tsr_context *context, void *user)
{
    const round_trip *trip = user;
    for (int way = 0; way < 2; way++) {
        tsr_executor *executor;
        TSRI_TRY(tsr_executor_create(context, trip->plans[way], NULL, &executor));
        tsr_status status =
            tsr_executor_run(executor, trip->buffers[way][tsr_context_rank(context)], NULL);
        tsr_executor_destroy(executor);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

/* The sum over all ranks of the local inner products of a move's source with the backward move's
 * target, or of its target with that move's source. A term of an average has its share of the
 * gradient, and so has each copy of a gradient that is held whole. */
static double pairing(const round_trip *trip, size_t move, bool at_source, tsr_gradient kind)
{
    const tsr_move *forward = tsr_plan_move(trip->plans[0], move);
    const tsr_layout *layout = at_source ? forward->from : forward->to;
    double terms = 1;
    double averaged = 1;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        terms *= layout->placements[axis].kind == TSR_PARTIAL ? layout->mesh->shape[axis] : 1;
        averaged *= layout->placements[axis].op == TSR_AVG ? layout->mesh->shape[axis] : 1;
    }
    struct {
        double sum;
        double holders;
    } *elements = calloc((size_t)layout->element_count + 1, sizeof *elements);
    assert_non_null(elements);
    for (int rank = 0; rank < RANKS; rank++) {
        const tsr_buffers *there = &trip->buffers[0][rank][move];
        const tsr_buffers *back = &trip->buffers[1][rank][move];
        const double *values = at_source ? there->source : there->target;
        const double *gradient = at_source ? back->target : back->source;
        int64_t *indices = global_indices(layout, rank);
        for (int64_t i = 0; i < tsr_layout_local_count(layout, rank); i++) {
            elements[indices[i]].sum += values[i] * gradient[i];
            elements[indices[i]].holders++;
        }
        free(indices);
    }
    double total = 0;
    for (int64_t i = 0; i < layout->element_count; i++)
        total += elements[i].sum * (kind == TSR_GRADIENT_COPIES ? terms / elements[i].holders : 1);
    free(elements);
    return total / averaged;
}

static void check_identity(size_t count, const tsr_move *moves, tsr_gradient kind)
{
    round_trip *trip = calloc(1, sizeof *trip);
    assert_non_null(trip);
    assert_ok(tsr_plan_create(count, moves, NULL, &trip->plans[0]));
    assert_ok(tsr_plan_backward(trip->plans[0], kind, &trip->plans[1]));
    for (size_t n = 0; n < 2 * count * RANKS; n++) {
        int rank = (int)(n / 2 % RANKS);
        const tsr_move *move = tsr_plan_move(trip->plans[n % 2], n / 2 / RANKS);
        trip->buffers[n % 2][rank][n / 2 / RANKS] =
            (tsr_buffers){local_terms(move->from, rank, n % 2), local_terms(move->to, rank, 2)};
    }
    assert_ok(tsr_launch_threads(RANKS, NULL, rank_main, trip));
    for (size_t i = 0; i < count; i++) {
        double at_target = pairing(trip, i, false, kind);
        double at_source = pairing(trip, i, true, kind);
        if (!(fabs(at_target - at_source) <= 1e-9 * (1 + fabs(at_source))))
            fail_msg("move %zu: <Ax, y> is %.17g and <x, A'y> %.17g", i, at_target, at_source);
    }
    for (size_t n = 0; n < 2 * count * RANKS; n++) {
        const tsr_buffers *buffers = &trip->buffers[n % 2][n / 2 % RANKS][n / 2 / RANKS];
        free((void *)buffers->source);
        free(buffers->target);
    }
    tsr_plan_destroy(trip->plans[0]);
    tsr_plan_destroy(trip->plans[1]);
    free(trip);
}

static bool is_linear(const tsr_layout *layout)
{
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        if (layout->placements[axis].op != TSR_SUM && layout->placements[axis].op != TSR_AVG)
            return false;
    return true;
}

static tsr_status plan_backward(const tsr_move *move, tsr_gradient kind, tsr_plan **out)
{
    tsr_plan *plan;
    *out = NULL;
    TSRI_TRY(tsr_plan_create(1, move, NULL, &plan));
    tsr_status status = tsr_plan_backward(plan, kind, out);
    tsr_plan_destroy(plan);
    return status;
}

static void random_moves_have_adjoints(void **state)
{
    (void)state;
    for (tsr_gradient kind = TSR_GRADIENT_TERMS; kind <= TSR_GRADIENT_COPIES; kind++) {
        random_moves draw = {.state = 7 + kind, .ranks = RANKS, .scale = 1, .no_cast = true};
        tsr_move moves[MOVES];
        int unsupported = 0;
        for (size_t count = 0; count < MOVES;) {
            tsr_move move = random_move(&draw);
            move.dtype = move.to_dtype = TSR_F64;
            tsr_plan *plan = NULL;
            if (is_linear(move.from) && is_linear(move.to))
                unsupported += plan_backward(&move, kind, &plan) != TSR_OK;
            if (plan)
                moves[count++] = move;
            else
                destroy_move(&move);
            tsr_plan_destroy(plan);
        }
        assert_in_range(unsupported, 0, kind == TSR_GRADIENT_TERMS ? MOVES / 15 : 0);
        check_identity(MOVES, moves, kind);
        for (size_t i = 0; i < MOVES; i++)
            destroy_move(&moves[i]);
    }
}

#define HEADS "{'shard': 0, 'block': 6, 'repeat': true}"

static const struct known_case {
    const char *name;
    const char *from;
    const char *to;
    tsr_gradient kind;
    tsr_step_kind step;
} known[] = {
    {"all-gather", "'S0'", "'R'", TSR_GRADIENT_TERMS, TSR_STEP_REDUCE_SCATTER},
    {"all-gather, copies", "'S0'", "'R'", TSR_GRADIENT_COPIES, TSR_STEP_LOCAL},
    {"reduce-scatter", "'P'", "'S1'", TSR_GRADIENT_TERMS, TSR_STEP_ALL_GATHER},
    {"all-reduce", "'P'", "'R'", TSR_GRADIENT_TERMS, TSR_STEP_ALL_REDUCE},
    {"all-reduce, copies", "'P'", "'R'", TSR_GRADIENT_COPIES, TSR_STEP_LOCAL},
    {"slice", "'R'", "'S0'", TSR_GRADIENT_TERMS, TSR_STEP_LOCAL},
    {"slice, copies", "'R'", "'S0'", TSR_GRADIENT_COPIES, TSR_STEP_ALL_GATHER},
    {"all-to-all", "'S0'", "'S1'", TSR_GRADIENT_TERMS, TSR_STEP_ALL_TO_ALL},
    {"into repeated heads", "'S0'", HEADS, TSR_GRADIENT_TERMS, TSR_STEP_EXCHANGE},
};

static tsr_move move_of(const char *from, const char *to)
{
    char members[2][256];
    (void)snprintf(members[0], sizeof members[0], "'mesh': [6], 'placements': [%s]", from);
    (void)snprintf(members[1], sizeof members[1], "'mesh': [6], 'placements': [%s]", to);
    return (tsr_move){layout_of("[12,6]", members[0]), layout_of("[12,6]", members[1]), TSR_F64,
                      TSR_DTYPE_NONE, "w"};
}

static void check_known(void **state)
{
    const struct known_case *c = *state;
    tsr_move move = move_of(c->from, c->to);
    tsr_plan *plan;
    assert_ok(plan_backward(&move, c->kind, &plan));
    assert_int_equal(tsr_plan_step_count(plan), c->step != TSR_STEP_LOCAL);
    assert_int_equal(tsr_plan_step_kind(plan, 0), c->step);
    check_identity(1, &move, c->kind);
    tsr_plan_destroy(plan);
    destroy_move(&move);
}

static void casts_back_and_refuses_clearly(void **state)
{
    (void)state;
    tsr_move move = move_of("'P(max)'", "{'shard': 0, 'sections': [6,6], 'block': 3, 'repeat': 1}");
    move.to_dtype = TSR_BF16;
    tsr_plan *plan;
    assert_ok(plan_backward(&move, TSR_GRADIENT_TERMS, &plan));
    const tsr_move *back = tsr_plan_move(plan, 0);
    assert_true(back->dtype == TSR_BF16 && back->to_dtype == TSR_F64);
    assert_text("[S0(sections=[6,6],block=3), P] on 2x3", tsr_layout_to_text, back->from);
    assert_text("[R] on 6", tsr_layout_to_text, back->to);
    tsr_plan_destroy(plan);
    assert_refused(plan_backward(&move, (tsr_gradient)2, &plan), TSR_ERR_INVALID, "2 is not");
    destroy_move(&move);

    move = move_of("'R'", "{'shard': 0, 'sections': [6,3,3], 'repeat': true}");
    assert_refused(plan_backward(&move, TSR_GRADIENT_TERMS, &plan), TSR_ERR_UNSUPPORTED,
                   "tensor \"w\": no layout holds the terms");
    assert_null(plan);
    check_identity(1, &move, TSR_GRADIENT_COPIES);
    destroy_move(&move);
}

static tsr_status plan_and_destroy(void *move)
{
    tsr_plan *plan;
    tsr_status status = plan_backward(move, TSR_GRADIENT_TERMS, &plan);
    tsr_plan_destroy(plan);
    return status;
}

static void survives_failed_allocations(void **state)
{
    (void)state;
    tsr_move move = move_of("'S1'", HEADS);
    assert_survives_each_failed_allocation(plan_and_destroy, &move);
    destroy_move(&move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_moves_have_adjoints),
                                       cmocka_unit_test(casts_back_and_refuses_clearly),
                                       cmocka_unit_test(survives_failed_allocations)};
    return RUN_TABLE(known, check_known) + cmocka_run_group_tests(tests, NULL, NULL);
}
