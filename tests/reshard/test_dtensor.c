/* Ranks only record what they see: cmocka's assertions belong to the main thread. */
#include <tessera/dtensor.h>

#include "base/status.h"
#include "support/layouts.h"
#include "support/table.h"

enum {
    RANKS = 4,
    MOST_ELEMENTS = 40
};

typedef struct record {
    int64_t local_count;
    float local[MOST_ELEMENTS];
    float full[MOST_ELEMENTS];
    tsr_status status;
    char message[TSRI_MESSAGE_BYTES];
} record;

typedef struct trial {
    tsr_layout *first;
    tsr_layout *second;
    float values[MOST_ELEMENTS];
    record ranks[RANKS];
} trial;

/* Element i is i - 3: of both signs, so that no wrong identity element goes unnoticed. */
static void run(trial *t, tsr_rank_main rank_main)
{
    for (int i = 0; i < MOST_ELEMENTS; i++)
        t->values[i] = (float)(i - 3);
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 60};
    assert_ok(tsr_launch_threads(RANKS, &opts, rank_main, t));
}

static void finish(trial *t)
{
    tsr_layout_destroy(t->first);
    tsr_layout_destroy(t->second);
}

static tsr_status observe(tsr_dtensor *tensor, record *r)
{
    r->local_count = tsr_dtensor_local_count(tensor);
    if (r->local_count > 0)
        memcpy(r->local, tsr_dtensor_local(tensor), (size_t)r->local_count * sizeof(float));
    tsr_status status = tsr_dtensor_full(tensor, r->full);
    tsr_dtensor_destroy(tensor);
    return status;
}

static tsr_status distribute(tsr_context *context, void *user)
{
    trial *t = user;
    tsr_dtensor *tensor;
    TSRI_TRY(tsr_dtensor_from_full(context, t->first, TSR_F32, t->values, &tensor));
    if (t->second) {
        tsr_dtensor *source = tensor;
        tsr_status status = tsr_dtensor_reshard(source, t->second, &tensor);
        tsr_dtensor_destroy(source);
        TSRI_TRY(status);
    }
    if (tsr_dtensor_dtype(tensor) != TSR_F32 ||
        !tsr_layout_equal(tsr_dtensor_layout(tensor), t->second ? t->second : t->first))
        return tsr_fail(TSR_ERR_INVALID, "the tensor has the wrong dtype or layout");
    return observe(tensor, &t->ranks[tsr_context_rank(context)]);
}

#define ON(mesh, placements) "'mesh':" mesh ",'placements':" placements

static const struct layout_case {
    const char *name;
    const char *shape;
    const char *first;
    const char *second; /* Resharded to; or NULL. */
    int elements;
    int rank; /* Ends up holding the next two. */
    int count;
    float local[10];
} cases[] = {
    {"rows", "[2,10]", ON("[2]", "['S0']"), NULL, 20, 1, 10, {7, 8, 9, 10, 11, 12, 13, 14, 15, 16}},
    {"columns", "[2,5]", ON("[2]", "['S1']"), NULL, 10, 1, 4, {0, 1, 5, 6}},
    {"empty shard", "[2]", ON("[4]", "['S0']"), NULL, 2, 3, 0, {0}},
    {"scalar", "[]", ON("[3]", "['R']"), NULL, 1, 2, 1, {-3}},
    {"fused", "[8]", ON("[2]", "['S0(split_factor=2)']"), NULL, 8, 1, 4, {-1, 0, 3, 4}},
    {"sum", "[5]", ON("[4]", "['P']"), NULL, 5, 0, 5, {-3, -2, -1, 0, 1}},
    {"average", "[5]", ON("[4]", "['P(avg)']"), NULL, 5, 3, 5, {-3, -2, -1, 0, 1}},
    {"product", "[5]", ON("[3]", "['P(prod)']"), NULL, 5, 0, 5, {-3, -2, -1, 0, 1}},
    {"max of sums", "[5]", ON("[2,2]", "['P','P(max)']"), NULL, 5, 0, 5, {-3, -2, -1, 0, 1}},
    {"sum of minima", "[5]", ON("[2,2]", "['P(min)','P']"), NULL, 5, 0, 5, {-3, -2, -1, 0, 1}},
    {"rows to columns",
     "[4,4]",
     ON("[4]", "['S0']"),
     ON("[4]", "['S1']"),
     16,
     2,
     4,
     {-1, 3, 7, 11}},
    {"to other ranks",
     "[6]",
     ON("[2]", "['P']"),
     ON("[2]", "['S0'],'ranks':[3,2]"),
     6,
     2,
     3,
     {0, 1, 2}},
};

static void check_case(void **state)
{
    const struct layout_case *c = *state;
    trial t = {.first = layout_of(c->shape, c->first),
               .second = c->second ? layout_of(c->shape, c->second) : NULL};
    run(&t, distribute);
    assert_int_equal(t.ranks[c->rank].local_count, c->count);
    for (int i = 0; i < c->count; i++)
        assert_true(t.ranks[c->rank].local[i] == c->local[i]);
    const tsr_mesh *mesh = tsr_layout_mesh(t.second ? t.second : t.first);
    for (int rank = 0; rank < RANKS; rank++) {
        int written = tsr_mesh_position(mesh, rank) < 0 ? 0 : c->elements;
        for (int i = 0; i < MOST_ELEMENTS; i++)
            assert_true(t.ranks[rank].full[i] == (i < written ? t.values[i] : 0));
    }
    finish(&t);
}

/* What tsr_dtensor_from_full() runs is this move. */
static void a_full_tensor_is_distributed_without_communication(void **state)
{
    (void)state;
    tsr_layout *whole = layout_of("[6]", ON("[2,2,2]", "[]"));
    tsr_layout *terms = layout_of("[6]", ON("[2,2,2]", "['P(max)','S0','P']"));
    tsr_plan *plan;
    assert_ok(
        tsr_plan_create(1, &(tsr_move){.from = whole, .to = terms, .dtype = TSR_F32}, NULL, &plan));
    assert_int_equal(tsr_plan_step_count(plan), 0);
    tsr_plan_destroy(plan);
    tsr_layout_destroy(whole);
    tsr_layout_destroy(terms);
}

static void note(record *r, tsr_status status)
{
    r->status = status;
    (void)snprintf(r->message, sizeof r->message, "%s", tsr_last_error());
}

static tsr_status assemble(tsr_context *context, void *user)
{
    trial *t = user;
    int rank = tsr_context_rank(context);
    const float *mine = rank < 2 ? t->values + 20 * rank : NULL;
    tsr_dtensor *tensor;
    note(&t->ranks[rank], tsr_dtensor_from_local(context, t->first, TSR_F32,
                                                 (const int64_t[]){10, 2}, mine, &tensor));
    tsr_dtensor_destroy(tensor);
    TSRI_TRY(tsr_dtensor_from_local(context, t->first, TSR_F32, (const int64_t[]){2, 10}, mine,
                                    &tensor));
    return observe(tensor, &t->ranks[rank]);
}

static void local_tensors_of_the_right_shape_are_kept_and_joined(void **state)
{
    (void)state;
    trial t = {.first = layout_of("[4,10]", ON("[2]", "['S0']"))};
    run(&t, assemble);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(t.ranks[rank].status, TSR_ERR_INVALID);
        assert_non_null(strstr(t.ranks[rank].message, "length 10 in dimension 0"));
        assert_memory_equal(t.ranks[rank].local, t.values + 20 * rank, 20 * sizeof(float));
        assert_memory_equal(t.ranks[rank].full, t.values, sizeof t.values);
    }
    assert_int_equal(t.ranks[2].local_count, 0);
    finish(&t);
}

static tsr_status fail_on_rank_1_then_succeed(tsr_context *context, void *user)
{
    trial *t = user;
    int rank = tsr_context_rank(context);
    tsr_dtensor *tensor;
    tsr_dtype dtype = rank == 1 ? (tsr_dtype)99 : TSR_F32;
    note(&t->ranks[rank], tsr_dtensor_from_full(context, t->first, dtype, t->values, &tensor));
    tsr_dtensor_destroy(tensor);
    return distribute(context, user);
}

static void a_failure_on_one_rank_reaches_the_others(void **state)
{
    (void)state;
    trial t = {.first = layout_of("[8]", ON("[4]", "['S0']"))};
    run(&t, fail_on_rank_1_then_succeed);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(t.ranks[rank].status, rank == 1 ? TSR_ERR_INVALID : TSR_ERR_PEER);
        assert_non_null(strstr(t.ranks[rank].message, "99 is not a dtype"));
        assert_memory_equal(t.ranks[rank].full, t.values, 8 * sizeof(float));
    }
    finish(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_tensor_is_distributed_without_communication),
        cmocka_unit_test(local_tensors_of_the_right_shape_are_kept_and_joined),
        cmocka_unit_test(a_failure_on_one_rank_reaches_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(cases, check_case);
}
