/* Ranks that start their runs in different orders get an error, never each other's data. */
#include <stdatomic.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "base/status.h"
#include "comm/context.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/thread_transport.h"

static const tsr_context_opts impatient = {sizeof impatient, .timeout_seconds = 1};
static const tsr_context_opts patient = {sizeof patient, .timeout_seconds = 60};

static tsr_status prepare_gather(tsr_context *context, int64_t each, tsr_executor **out)
{
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d]", 2 * (int)each);
    tsr_move move = {layout_of(shape, "'mesh': [2], 'placements': ['S0']"),
                     layout_of(shape, "'mesh': [2]"), TSR_I32, TSR_I32, NULL};
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(1, &move, NULL, &plan);
    destroy_move(&move);
    if (status == TSR_OK)
        status = tsr_executor_create(context, plan, NULL, out);
    tsr_plan_destroy(plan);
    return status;
}

/* Two layers have equal plans. Rank r runs layer r first. */
static tsr_status swap_layers(tsr_context *context, void *unused)
{
    (void)unused;
    int rank = tsr_context_rank(context);
    tsr_executor *layers[2] = {0};
    tsr_status status = prepare_gather(context, 1, &layers[0]);
    if (status == TSR_OK)
        status = prepare_gather(context, 1, &layers[1]);
    for (int turn = 0; turn < 2 && status == TSR_OK; turn++) {
        int32_t layer = rank ^ turn;
        int32_t both[2];
        status = tsr_executor_run(layers[layer], &(tsr_buffers){&layer, both}, NULL);
    }
    tsr_executor_destroy(layers[0]);
    tsr_executor_destroy(layers[1]);
    return status;
}

static void equal_plans_do_not_meet_in_peer_memory(void **state)
{
    (void)state;
    assert_int_not_equal(tsr_launch_threads(2, &patient, swap_layers, NULL), TSR_OK);
    assert_non_null(strstr(tsr_last_error(), "another operation"));
}

static void equal_plans_do_not_meet_on_a_transport(void **state)
{
    (void)state;
    assert_int_not_equal(launch_on_transport(2, &impatient, swap_layers, NULL), TSR_OK);
    assert_non_null(strstr(tsr_last_error(), "timed out"));
}

enum {
    OPERATIONS = 800 /* Hashes of this many would almost surely share one of 32,767 tags. */
};

static tsr_status claim_last_tag(bool *taken)
{
    int tag = last_sent_tag();
    if (taken[tag])
        return tsr_fail(TSR_ERR_MISMATCH, "tag %d is used twice", tag);
    taken[tag] = true;
    return TSR_OK;
}

/* Halfway, one rank's search for tags comes round to those that are already owned. */
static tsr_status use_many_operations(tsr_context *context, void *unused)
{
    (void)unused;
    static _Thread_local int32_t source[OPERATIONS], target[2 * OPERATIONS];
    bool taken[TSRI_TAG_LIMIT] = {false};
    tsr_executor *executors[OPERATIONS] = {0};
    tsr_group *group;
    tsr_status status = tsr_context_group(context, NULL, TSR_ALL_AXES, &group);
    for (int i = 0; i < OPERATIONS && status == TSR_OK; i++) {
        if (i == OPERATIONS / 2 && tsr_context_rank(context) == 1)
            context->tags.next = TSRI_OWNED_TAGS;
        status = prepare_gather(context, i + 1, &executors[i]);
        if (status == TSR_OK)
            status = tsr_executor_run(executors[i], &(tsr_buffers){source, target}, NULL);
        if (status == TSR_OK)
            status = claim_last_tag(taken);
        for (int call = 0; call < 2 && i % 16 == 0 && status == TSR_OK; call++)
            status = tsr_all_gather(group, source, target, i + 1, TSR_I32, NULL);
        if (i % 16 == 0 && status == TSR_OK)
            status = claim_last_tag(taken);
    }
    for (int i = 0; i < OPERATIONS; i++)
        tsr_executor_destroy(executors[i]);
    return status;
}

static void live_operations_never_share_a_tag(void **state)
{
    (void)state;
    assert_ok(launch_on_transport(2, &patient, use_many_operations, NULL));
}

static atomic_int cancelled;

static bool count_cancel(void *user, void *request)
{
    (void)user, (void)request;
    cancelled++;
    return false;
}

/* The move is local, so nothing but the comparison of calls holds rank 0 back. */
static tsr_status call_late_on_rank_1(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_move move = {layout_of("[1]", "'mesh': [2]"), layout_of("[1]", "'mesh': [2]"),
                     .dtype = TSR_I32};
    tsr_reshard_opts opts = {sizeof opts, .check_once = true};
    int32_t values[2] = {0};
    tsr_status status = TSR_OK;
    context->transport.cancel = count_cancel;
    for (int call = 0; call < 2 && status == TSR_OK; call++) {
        if (call == 1 && tsr_context_rank(context) == 1)
            usleep(200000);
        status = tsr_reshard(context, 1, &move, &(tsr_buffers){values, values + 1}, &opts);
    }
    destroy_move(&move);
    return status;
}

/* MPI would hand a message that nobody took to the next communicator. */
static void a_context_takes_its_last_messages_before_it_ends(void **state)
{
    (void)state;
    assert_ok(launch_on_transport(2, &patient, call_late_on_rank_1, NULL));
    assert_int_equal(cancelled, 0);
}

static atomic_bool is_far_ahead;

/* In peer memory nothing holds rank 0 back. Rank 1 has shown the digest of one call meanwhile. */
static tsr_status run_far_ahead(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_move move = {layout_of("[1]", "'mesh': [2]"), layout_of("[1]", "'mesh': [2]"),
                     .dtype = TSR_I32};
    tsr_reshard_opts opts = {sizeof opts, .check_once = true};
    int32_t values[2] = {0};
    tsr_status status = TSR_OK;
    for (int call = 0; call < 70000 && status == TSR_OK; call++) {
        if (call == 2)
            status = tsr_context_barrier(context);
        while (call == 2 && tsr_context_rank(context) == 1 && !is_far_ahead)
            usleep(1000);
        if (status == TSR_OK)
            status = tsr_reshard(context, 1, &move, &(tsr_buffers){values, values + 1}, &opts);
    }
    is_far_ahead = true;
    destroy_move(&move);
    return status;
}

static void a_long_lead_is_no_mismatch(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(2, &patient, run_far_ahead, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_plans_do_not_meet_in_peer_memory),
        cmocka_unit_test(equal_plans_do_not_meet_on_a_transport),
        cmocka_unit_test(live_operations_never_share_a_tag),
        cmocka_unit_test(a_context_takes_its_last_messages_before_it_ends),
        cmocka_unit_test(a_long_lead_is_no_mismatch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
