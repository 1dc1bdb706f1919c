/* The order in which the stand-in NCCL runs the parts of a group. */
#include "emulation/nccl_ranks.h"

static int set_up(void **state)
{
    (void)state;
    create_ranks(true);
    connect_ranks();
    return 0;
}

static void send_to(int rank, int peer, const ncclComm_t *among)
{
    succeeds(ncclSend(buffers[rank], 1, ncclInt, peer, among[rank], streams[rank]));
}

static void receive_from(int rank, int peer, const ncclComm_t *among)
{
    succeeds(ncclRecv(buffers[rank] + 1 + peer, 1, ncclInt, peer, among[rank], streams[rank]));
}

static void assert_hangs(int rank)
{
    assert_int_equal(cudaStreamSynchronize(streams[rank]), cudaErrorLaunchTimeout);
}

static void any_order_within_matching_groups_passes(void **state)
{
    (void)state;
    for (int rank = 0; rank < RANKS; rank++) {
        put(rank, 0, &(int){rank + 5}, sizeof(int));
        succeeds(ncclGroupStart());
        for (int peer = RANKS; peer-- > 0;)
            for (int i = 0; i <= peer; i++)
                receive_from(rank, peer, comms);
        for (int peer = 0; peer < RANKS; peer++)
            for (int i = 0; i <= rank; i++)
                send_to(rank, peer, comms);
        succeeds(ncclGroupEnd());
    }
    for (int rank = 0; rank < RANKS; rank++)
        for (int peer = 0; peer < RANKS; peer++)
            assert_int_equal(read_int(buffers[rank] + 1 + peer, streams[rank]), peer + 5);
}

/* Rank 0's send to rank 1 is in an earlier round than its receive from it. */
static void exchange_grouped_on_one_side(bool sends_first)
{
    succeeds(ncclGroupStart());
    receive_from(0, 1, comms);
    send_to(0, 1, comms);
    succeeds(ncclGroupEnd());
    (sends_first ? send_to : receive_from)(1, 0, comms);
    (sends_first ? receive_from : send_to)(1, 0, comms);
}

static void a_round_waits_for_the_one_before(void **state)
{
    (void)state;
    exchange_grouped_on_one_side(false);
    succeeds(cudaStreamSynchronize(streams[0]));
    exchange_grouped_on_one_side(true);
    assert_hangs(0);
}

/* Rank 0's second send to rank 1 is in a later pass than its receive from it. */
static void a_second_send_waits_for_the_whole_first_pass(void **state)
{
    (void)state;
    succeeds(ncclGroupStart());
    send_to(0, 1, comms);
    send_to(0, 1, comms);
    receive_from(0, 1, comms);
    succeeds(ncclGroupEnd());
    receive_from(1, 0, comms);
    receive_from(1, 0, comms);
    send_to(1, 0, comms);
    assert_hangs(0);
}

static void collectives_come_before_transfers(void **state)
{
    (void)state;
    receive_from(1, 0, comms);
    succeeds(ncclGroupStart());
    send_to(0, 1, comms);
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(ncclAllReduce(buffers[rank], buffers[rank], 1, ncclInt, ncclSum, comms[rank],
                               streams[rank]));
    succeeds(ncclGroupEnd());
    assert_hangs(0);
}

static void split_off_a_pair(ncclComm_t pair[RANKS], int blocking)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(ncclCommSplit(comms[rank], rank < 2 ? 0 : NCCL_SPLIT_NOCOLOR, rank, &pair[rank],
                               &config));
    succeeds(ncclGroupEnd());
}

static void abort_pair(const ncclComm_t *pair)
{
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        succeeds(ncclCommAbort(pair[rank]));
        succeeds(ncclCommAbort(comms[rank]));
        comms[rank] = NULL;
    }
    succeeds(ncclGroupEnd());
}

static void communicators_on_one_stream_take_turns(void **state)
{
    (void)state;
    ncclComm_t pair[RANKS];
    split_off_a_pair(pair, true);
    for (int crossed = 0; crossed < 2; crossed++) {
        succeeds(ncclGroupStart());
        send_to(0, 1, comms);
        send_to(0, 1, pair);
        receive_from(1, 0, crossed ? pair : comms);
        receive_from(1, 0, crossed ? comms : pair);
        succeeds(ncclGroupEnd());
        assert_int_equal(cudaStreamSynchronize(streams[0]),
                         crossed ? cudaErrorLaunchTimeout : cudaSuccess);
    }
    abort_pair(pair);
}

static void opposite_ranks_must_connect_both_ways_alike(void **state)
{
    (void)state;
    ncclComm_t pair[RANKS];
    split_off_a_pair(pair, false);
    succeeds(ncclGroupStart());
    send_to(0, 1, pair);
    receive_from(0, 1, pair);
    assert_int_equal(ncclGroupEnd(), ncclInProgress);
    assert_int_equal(ncclRecv(buffers[1], 1, ncclInt, 0, pair[1], streams[1]), ncclInProgress);
    assert_int_equal(settle(pair[1]), ncclInternalError);
    assert_non_null(strstr(ncclGetLastError(NULL), "different groups"));
    abort_pair(pair);
}

#define CONNECTED(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(any_order_within_matching_groups_passes),
        CONNECTED(a_round_waits_for_the_one_before),
        CONNECTED(a_second_send_waits_for_the_whole_first_pass),
        CONNECTED(collectives_come_before_transfers),
        CONNECTED(communicators_on_one_stream_take_turns),
        CONNECTED(opposite_ranks_must_connect_both_ways_alike),
    };
    emu_hold_background(true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
