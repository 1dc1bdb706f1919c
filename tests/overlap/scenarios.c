#include "overlap/scenarios.h"

#include <stdlib.h>

#include "overlap/ranks.h"

enum {
    RANKS = OVERLAP_RANKS,
    RANK_SUM = RANKS * (RANKS - 1) / 2,
    LONG = 300000 /* More elements than a mailbox holds. */
};

static void a_32_mib_move_completes_while_its_caller_sleeps(tsr_context *context)
{
    enum {
        COUNT = 8 << 20
    };
    int32_t *source = new_ramp(COUNT / RANKS, tsr_context_rank(context) * (COUNT / RANKS));
    int32_t *target = calloc(COUNT, sizeof *target);
    tsr_executor *executor;
    require_ok(prepare_replication(context, RANKS, COUNT, "S0", false, &executor));
    require_ok(tsr_executor_start(executor, &(tsr_buffers){source, target}, NULL));
    sleep_until_idle(context);
    require(is_ramp(target, COUNT, 0, 1));
    require_ok(tsr_executor_wait(executor));
    tsr_executor_destroy(executor);
    free(source);
    free(target);
}

static void a_first_request_completes_while_its_caller_sleeps(tsr_context *context)
{
    int32_t *values = new_ramp(LONG, tsr_context_rank(context));
    tsr_request *request;
    require_ok(tsr_all_reduce(world_of(context), values, values, LONG, TSR_I32, TSR_SUM,
                              STARTING(&request)));
    sleep_until_idle(context);
    require(is_ramp(values, LONG, RANK_SUM, RANKS));
    require_ok(tsr_request_wait(request));
    free(values);
}

/* Rank 0 starts them all before the barrier, and the others after it. */
static void every_collective_starts_without_the_other_ranks(tsr_context *context)
{
    int rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int32_t own = rank;
    int32_t *row = new_ramp(RANKS, 10 * rank);
    int32_t gathered[RANKS], exchanged[RANKS], scattered, reduced, broadcast;
    tsr_request *r[6];
    if (rank != 0)
        require_ok(tsr_barrier(world));
    require_ok(tsr_all_gather(world, &own, gathered, 1, TSR_I32, STARTING(&r[0])));
    require_ok(tsr_reduce_scatter(world, row, &scattered, 1, TSR_I32, TSR_SUM, STARTING(&r[1])));
    require_ok(tsr_all_reduce(world, &own, &reduced, 1, TSR_I32, TSR_SUM, STARTING(&r[2])));
    require_ok(tsr_all_to_all(world, row, exchanged, 1, TSR_I32, STARTING(&r[3])));
    require_ok(tsr_broadcast(world, &own, &broadcast, 1, TSR_I32, 2, STARTING(&r[4])));
    require_ok(tsr_barrier_start(world, &r[5]));
    for (int i = 0; rank == 0 && i < 6; i++) {
        bool done;
        require(tsr_request_test(r[i], &done) == TSR_OK && !done);
    }
    if (rank == 0)
        require_ok(tsr_barrier(world));
    for (bool done = false; !done;)
        require_ok(tsr_request_test(r[3], &done));
    for (int i = 6; i-- > 0;)
        require_ok(tsr_request_wait(r[i]));
    require(is_ramp(gathered, RANKS, 0, 1) && is_ramp(exchanged, RANKS, rank, 10));
    require(scattered == 10 * RANK_SUM + RANKS * rank && reduced == RANK_SUM && broadcast == 2);
    free(row);
}

/* A blocking call of that shape runs among them, and the choices are dropped while they fly. */
static void calls_of_one_shape_are_in_flight_together(tsr_context *context)
{
    enum {
        CALLS = 4
    };
    tsr_group *world = world_of(context);
    int32_t *values[CALLS + 1];
    tsr_request *requests[CALLS + 1] = {0};
    for (int i = 0; i <= CALLS; i++) {
        values[i] = new_ramp(LONG, tsr_context_rank(context) + i);
        require_ok(tsr_all_reduce(world, values[i], values[i], LONG, TSR_I32, TSR_SUM,
                                  i == 2 ? NULL : STARTING(&requests[i])));
    }
    require_ok(tsr_context_set_selector(context, NULL, NULL));
    for (int i = CALLS; i >= 0; i--) {
        require_ok(tsr_request_wait(requests[i]));
        require(is_ramp(values[i], LONG, RANK_SUM + RANKS * i, RANKS));
        free(values[i]);
    }
}

static void coalesced_calls_have_one_request(tsr_context *context)
{
    int rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int32_t sums[2] = {rank, 2 * rank};
    int32_t sent[2] = {rank, -rank};
    int32_t got[2];
    tsr_request *reductions;
    tsr_request *transfers;
    require_ok(tsr_coalesce_begin(world));
    for (int i = 0; i < 2; i++)
        require_ok(
            tsr_all_reduce(world, &sums[i], &sums[i], 1, TSR_I32, TSR_SUM, STARTING(&reductions)));
    require(!reductions && tsr_coalesce_end(world) == TSR_OK && reductions);
    require_ok(tsr_coalesce_begin(world));
    for (int i = 0; i < 2; i++) {
        require_ok(tsr_receive(world, &got[i], 1, TSR_I32, rank ^ 1, STARTING(&transfers)));
        require_ok(tsr_send(world, &sent[i], 1, TSR_I32, rank ^ 1, STARTING(&transfers)));
    }
    require_ok(tsr_coalesce_end(world));
    require_ok(tsr_request_wait(transfers));
    require_ok(tsr_request_wait(reductions));
    require(sums[0] == RANK_SUM && sums[1] == 2 * RANK_SUM);
    require(got[0] == (rank ^ 1) && got[1] == -(rank ^ 1));
}

static void every_rank_receives_and_then_sends(tsr_context *context)
{
    int rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int32_t *sent = new_ramp(LONG, rank);
    for (int blocking = 0; blocking < 2; blocking++) {
        int32_t *got = new_ramp(LONG, -1);
        tsr_request *receive;
        tsr_request *send = NULL;
        require_ok(tsr_receive(world, got, LONG, TSR_I32, rank ^ 1, STARTING(&receive)));
        require_ok(
            tsr_send(world, sent, LONG, TSR_I32, rank ^ 1, blocking ? NULL : STARTING(&send)));
        require_ok(tsr_request_wait(receive));
        require_ok(tsr_request_wait(send));
        require(is_ramp(got, LONG, rank ^ 1, 1));
        free(got);
    }
    free(sent);
}

/* The two ends block in different calls. The receivers start only after the first two sends. */
static void transfers_match_in_order(tsr_context *context)
{
    enum {
        CALLS = 6
    };
    int rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int32_t *values[CALLS];
    tsr_request *requests[CALLS] = {0};
    for (int i = 0; i < CALLS; i++) {
        values[i] = new_ramp(LONG, rank % 2 ? -1 : i);
        if (i == (rank % 2 ? 0 : 2))
            require_ok(tsr_barrier(world));
        if (rank % 2)
            require_ok(tsr_receive(world, values[i], LONG, TSR_I32, rank - 1,
                                   i % 2 ? NULL : STARTING(&requests[i])));
        else
            require_ok(tsr_send(world, values[i], LONG, TSR_I32, rank + 1,
                                i == 2 ? NULL : STARTING(&requests[i])));
    }
    for (int i = 0; i < CALLS; i++) {
        require_ok(tsr_request_wait(requests[i]));
        require(is_ramp(values[i], LONG, i, 1));
        free(values[i]);
    }
}

/* Ranks 0 and 1 share all four groups, and each rank starts in another. */
static void ranks_interleave_groups_as_they_like(tsr_context *context)
{
    static const struct {
        int count;
        int ranks[RANKS];
    } sets[] = {{2, {0, 1}}, {3, {0, 1, 2}}, {3, {0, 1, 3}}, {4, {0, 1, 2, 3}}};
    int rank = tsr_context_rank(context);
    for (int round = 0; round < 2; round++) {
        int32_t *values[4] = {0};
        int32_t sums[4] = {0};
        tsr_request *requests[4] = {0};
        for (int turn = 0; turn < 4; turn++) {
            int s = (rank + turn) % 4;
            for (int i = 0; i < sets[s].count; i++) {
                sums[s] += sets[s].ranks[i] + s;
                if (sets[s].ranks[i] != rank)
                    continue;
                values[s] = new_ramp(LONG, rank + s);
                require_ok(tsr_all_reduce(group_of(context, sets[s].count, sets[s].ranks),
                                          values[s], values[s], LONG, TSR_I32, TSR_SUM,
                                          STARTING(&requests[s])));
            }
        }
        for (int s = 0; s < 4; s++) {
            require_ok(tsr_request_wait(requests[s]));
            require(!values[s] || is_ramp(values[s], LONG, sums[s], sets[s].count));
            free(values[s]);
        }
    }
}

/* The slow run reduces, so the early ranks hold each other's terms and scratch while they wait. */
static void a_slow_run_holds_up_no_other(tsr_context *context)
{
    int rank = tsr_context_rank(context);
    tsr_executor *slow;
    tsr_executor *own[2];
    require_ok(prepare_replication(context, RANKS, LONG, "P", true, &slow));
    require_ok(prepare_replication(context, 2, LONG, "P", false, &own[0]));
    require_ok(prepare_replication(context, 2, LONG, "P", true, &own[1]));
    int32_t *terms = new_ramp(LONG, rank);
    int32_t *sum = new_ramp(LONG, -1);
    if (rank >= 2)
        require_ok(tsr_context_barrier(context));
    require_ok(tsr_executor_start(slow, &(tsr_buffers){terms, sum}, NULL));
    for (int step = 0; rank < 2 && step < 4; step++) {
        int32_t *step_terms = new_ramp(LONG, 100 * step);
        int32_t *step_sum = new_ramp(LONG, -1);
        bool done;
        require_ok(tsr_executor_run(own[step % 2], &(tsr_buffers){step_terms, step_sum}, NULL));
        require(is_ramp(step_sum, LONG, 200 * step, 2));
        require(tsr_executor_test(slow, &done) == TSR_OK && !done);
        free(step_terms);
        free(step_sum);
    }
    if (rank < 2)
        require_ok(tsr_context_barrier(context));
    require_ok(tsr_executor_wait(slow));
    require(is_ramp(sum, LONG, RANK_SUM, RANKS));
    tsr_executor_destroy(slow);
    tsr_executor_destroy(own[0]);
    tsr_executor_destroy(own[1]);
    free(terms);
    free(sum);
}

static void a_mismatch_reaches_every_wait_and_the_lane_goes_on(tsr_context *context)
{
    int rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int64_t counts[RANKS] = {1, 1, 1, 1};
    int64_t expected[RANKS] = {1, 1, 1, rank == 1 ? 2 : 1};
    int32_t values[2] = {rank, rank};
    int32_t row[RANKS] = {0};
    int32_t got[RANKS + 1];
    tsr_request *r[3];
    tsr_collective_opts uneven = {sizeof uneven, counts, expected, .request = &r[1]};
    require_ok(tsr_all_reduce(world, values, values, rank == 2 ? 2 : 1, TSR_I32, TSR_SUM,
                              STARTING(&r[0])));
    require_ok(tsr_all_to_all(world, row, got, 0, TSR_I32, &uneven));
    require_ok(tsr_all_reduce(world, values, values, 2, TSR_I32, TSR_SUM, STARTING(&r[2])));
    require_refused(tsr_request_wait(r[0]), TSR_ERR_MISMATCH,
                    "rank 2 started all_reduce (sum of 2 i32");
    require_refused(tsr_request_wait(r[1]), TSR_ERR_MISMATCH, "receive_counts");
    require_ok(tsr_request_wait(r[2]));
    require(values[0] == RANK_SUM && values[1] == RANK_SUM);
}

static void rooted_collectives_have_requests(tsr_context *context)
{
    int32_t rank = tsr_context_rank(context);
    tsr_group *world = world_of(context);
    int32_t *row = new_ramp(RANKS, 10 * rank);
    int32_t gathered[RANKS], sum, block;
    tsr_request *r[3];
    require_ok(tsr_reduce(world, &rank, &sum, 1, TSR_I32, TSR_SUM, 1, STARTING(&r[0])));
    require_ok(tsr_gather(world, &rank, gathered, 1, TSR_I32, 2, STARTING(&r[1])));
    require_ok(tsr_scatter(world, row, &block, 1, TSR_I32, 3, STARTING(&r[2])));
    for (int i = 3; i-- > 0;)
        require_ok(tsr_request_wait(r[i]));
    require(rank != 1 || sum == RANK_SUM);
    require((rank != 2 || is_ramp(gathered, RANKS, 0, 1)) && block == 30 + rank);
    free(row);
}

/* In call c, each rank sends c + 1 elements to every rank. The second call has too little room. */
static void requests_keep_their_own_changing_counts(tsr_context *context)
{
    enum {
        CALLS = 3
    };
    int rank = tsr_context_rank(context);
    int32_t *input = new_ramp((int64_t)RANKS * CALLS, 100 * rank);
    int32_t outputs[CALLS][RANKS * CALLS];
    int64_t found[CALLS][RANKS];
    tsr_request *r[CALLS];
    for (int c = 0; c < CALLS; c++) {
        int64_t counts[RANKS] = {c + 1, c + 1, c + 1, c + 1};
        tsr_collective_opts opts = {sizeof opts, counts, .discovered_counts = found[c],
                                    .capacity = c == 1 ? RANKS : RANKS * CALLS, .request = &r[c]};
        require_ok(tsr_all_to_all(world_of(context), input, outputs[c], 0, TSR_I32, &opts));
    }
    require_refused(tsr_request_wait(r[1]), TSR_ERR_MISMATCH, "its capacity is 4");
    for (int c = 0; c < CALLS; c += 2) {
        require_ok(tsr_request_wait(r[c]));
        for (int from = 0, at = 0; from < RANKS; from++, at += c + 1)
            require(found[c][from] == c + 1 &&
                    is_ramp(&outputs[c][at], c + 1, 100 * from + rank * (c + 1), 1));
    }
    free(input);
}

const overlap_scenario overlap_scenarios[] = {
#define SCENARIO(function, needs_thread)                                                           \
    {                                                                                              \
#function, function, needs_thread                                                          \
    }
    SCENARIO(a_32_mib_move_completes_while_its_caller_sleeps, true),
    SCENARIO(a_first_request_completes_while_its_caller_sleeps, true),
    SCENARIO(every_collective_starts_without_the_other_ranks, false),
    SCENARIO(calls_of_one_shape_are_in_flight_together, false),
    SCENARIO(coalesced_calls_have_one_request, false),
    SCENARIO(every_rank_receives_and_then_sends, false),
    SCENARIO(transfers_match_in_order, false),
    SCENARIO(ranks_interleave_groups_as_they_like, false),
    SCENARIO(a_slow_run_holds_up_no_other, false),
    SCENARIO(a_mismatch_reaches_every_wait_and_the_lane_goes_on, false),
    SCENARIO(rooted_collectives_have_requests, false),
    SCENARIO(requests_keep_their_own_changing_counts, false),
    {0}};
