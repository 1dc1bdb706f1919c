/* The scenarios of overlap with ranks as threads, and what needs more ranks than they have. */
#include <stdlib.h>

#include "comm/context.h"
#include "overlap/ranks.h"
#include "overlap/scenarios.h"
#include "support/test.h"
#include "support/thread_transport.h"

static const tsr_context_opts plain = {sizeof plain, .timeout_seconds = 60};

static tsr_status run_rank(tsr_context *context, void *user)
{
    ((const overlap_scenario *)user)->run(context);
    return tsr_context_barrier(context);
}

static void run_scenario(void **state)
{
    const overlap_scenario *scenario = *state;
    tsr_context_opts opts = plain;
    for (opts.progress_thread = scenario->needs_thread; opts.progress_thread < 2;
         opts.progress_thread++) {
        assert_ok(tsr_launch_threads(OVERLAP_RANKS, &opts, run_rank, *state));
        assert_ok(launch_on_transport(OVERLAP_RANKS, &opts, run_rank, *state));
    }
}

enum {
    TREE_RANKS = 2 * TSRI_CONTROL_FAN + 3,
    LANES = TSRI_LANE_MAILBOXES + 3
};

static tsr_status vote_in_a_tree(tsr_context *context, void *unused)
{
    (void)unused;
    int rank = tsr_context_rank(context);
    int32_t value = rank;
    tsr_request *odd;
    tsr_request *usual;
    require_ok(tsr_all_reduce(world_of(context), &value, &value, 1, TSR_I32,
                              rank == 20 ? TSR_MIN : TSR_MAX, STARTING(&odd)));
    require_ok(
        tsr_all_reduce(world_of(context), &value, &value, 1, TSR_I32, TSR_MAX, STARTING(&usual)));
    require_refused(tsr_request_wait(odd), TSR_ERR_MISMATCH, "rank 20 started all_reduce (min");
    require_ok(tsr_request_wait(usual));
    require(value == TREE_RANKS - 1);
    return TSR_OK;
}

static void many_ranks_vote_in_a_lane(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(TREE_RANKS, &plain, vote_in_a_tree, NULL));
}

/* Lane i has ranks 0, 1 and i + 2. Rank 0 fills its mailboxes to rank 1 before that starts. */
static tsr_status crowd_the_mailboxes(tsr_context *context, void *unused)
{
    (void)unused;
    int rank = tsr_context_rank(context);
    int32_t values[LANES];
    tsr_request *requests[LANES] = {0};
    if (rank != 0)
        require_ok(tsr_context_barrier(context));
    for (int turn = 0; turn < LANES; turn++) {
        int i = rank == 1 ? LANES - 1 - turn : turn;
        values[i] = i;
        if (rank < 2 || rank == i + 2)
            require_ok(tsr_all_reduce(group_of(context, 3, (int[]){0, 1, i + 2}), &values[i],
                                      &values[i], 1, TSR_I32, TSR_SUM, STARTING(&requests[i])));
    }
    if (rank == 0)
        require_ok(tsr_context_barrier(context));
    for (int i = 0; i < LANES; i++)
        require(!requests[i] || (tsr_request_wait(requests[i]) == TSR_OK && values[i] == 3 * i));
    return TSR_OK;
}

static void more_lanes_than_mailboxes_take_turns(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(LANES + 2, &plain, crowd_the_mailboxes, NULL));
}

enum {
    MANY_LANES = 16,
    LONG = 20000 /* More elements than a mailbox holds. */
};

/* Lane i has ranks 0 to 2, and those after them that the bits of i name. Returns the ranks' sum. */
static int32_t start_reduction(tsr_context *context, int lane, int32_t **values,
                               tsr_request **request)
{
    int rank = tsr_context_rank(context);
    int ranks[7];
    int count = 0;
    int32_t sum = 0;
    for (int r = 0; r < 7; r++)
        if (r < 3 || lane >> (r - 3) & 1)
            sum += ranks[count++] = r;
    *values = NULL;
    *request = NULL;
    if (rank >= 3 && !(lane >> (rank - 3) & 1))
        return 0;
    *values = new_ramp(LONG, rank);
    require_ok(tsr_all_reduce(group_of(context, count, ranks), *values, *values, LONG, TSR_I32,
                              TSR_SUM, STARTING(request)));
    return sum;
}

static void finish_reduction(int lane, int32_t *values, tsr_request *request, int32_t sum)
{
    require_ok(tsr_request_wait(request));
    require(!values || is_ramp(values, LONG, sum, 3 + __builtin_popcount((unsigned)lane)));
    free(values);
}

/* Ranks 0 and 2 start all lanes in opposite orders before rank 1 starts any, so it has the terms of
 * different lanes from each. If `*one_by_one`, it also waits for each before it starts the next.
 * The second round has no votes. */
static tsr_status reduce_in_many_lanes(tsr_context *context, void *one_by_one)
{
    int rank = tsr_context_rank(context);
    bool waits = rank == 1 && *(bool *)one_by_one;
    for (int round = 0; round < 2; round++) {
        int32_t *values[MANY_LANES];
        int32_t sums[MANY_LANES];
        tsr_request *requests[MANY_LANES];
        if (rank == 1)
            require_ok(tsr_context_barrier(context));
        for (int turn = 0; turn < MANY_LANES; turn++) {
            int i = rank == 0 ? turn : MANY_LANES - 1 - turn;
            sums[i] = start_reduction(context, i, &values[i], &requests[i]);
            if (waits)
                finish_reduction(i, values[i], requests[i], sums[i]);
        }
        if (rank != 1)
            require_ok(tsr_context_barrier(context));
        for (int i = 0; !waits && i < MANY_LANES; i++)
            finish_reduction(i, values[i], requests[i], sums[i]);
        require_ok(tsr_context_barrier(context));
    }
    return TSR_OK;
}

static void no_lane_waits_for_the_mailbox_of_another(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(7, &plain, reduce_in_many_lanes, &(bool){false}));
    assert_ok(tsr_launch_threads(7, &plain, reduce_in_many_lanes, &(bool){true}));
}

static tsr_status run_short_of_tags(tsr_context *context, void *unused)
{
    (void)unused;
    int32_t value = 1;
    tsr_request *request;
    tsr_executor *executor;
    tsr_group *world = world_of(context);
    if (tsr_context_rank(context) == 1)
        memset(context->tags.owned, 0xff, sizeof context->tags.owned);
    require_ok(tsr_all_reduce(world, &value, &value, 1, TSR_I32, TSR_SUM, STARTING(&request)));
    require_refused(tsr_request_wait(request), TSR_ERR_NOMEM, "no tag left");
    require_refused(prepare_replication(context, 2, 2, "S0", true, &executor), TSR_ERR_NOMEM,
                    "no tag left");
    for (size_t i = 0; tsr_context_rank(context) == 0 && i < TSRI_OWNED_TAGS / 64; i++)
        require(!context->tags.owned[i]);
    if (tsr_context_rank(context) == 1)
        memset(context->tags.owned, 0xfe, sizeof context->tags.owned);
    require_ok(tsr_all_reduce(world, &value, &value, 1, TSR_I32, TSR_SUM, STARTING(&request)));
    require_ok(tsr_request_wait(request));
    require(value == 2 && last_sent_tag() % 8 == 0);
    return TSR_OK;
}

static void a_lane_takes_only_a_tag_that_is_free_on_all_ranks(void **state)
{
    (void)state;
    assert_ok(launch_on_transport(2, &plain, run_short_of_tags, NULL));
}

int main(void)
{
    int failures = 0;
    for (const overlap_scenario *s = overlap_scenarios; s->name; s++) {
        const struct CMUnitTest test[] = {{s->name, run_scenario, .initial_state = (void *)s}};
        failures += cmocka_run_group_tests(test, NULL, NULL);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_ranks_vote_in_a_lane),
        cmocka_unit_test(more_lanes_than_mailboxes_take_turns),
        cmocka_unit_test(no_lane_waits_for_the_mailbox_of_another),
        cmocka_unit_test(a_lane_takes_only_a_tag_that_is_free_on_all_ranks)};
    return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
