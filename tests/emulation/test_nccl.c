/* The stand-in NCCL, with one thread driving every rank. */
#include "emulation/nccl_ranks.h"
#include "emulation/probes.h"

static void a_grouped_ring_passes_and_an_ungrouped_one_deadlocks(void **state)
{
    (void)state;
    create_ranks(true);
    pass_round_the_ring(INTS);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(read_int(buffers[rank] + 2 * INTS - 1, streams[rank]), (rank + 2) % RANKS);
    for (int rank = 0; rank < RANKS; rank++) {
        succeeds(send_right(rank, 1));
        succeeds(receive_left(rank, 1));
    }
    assert_int_equal(cudaStreamSynchronize(streams[0]), cudaErrorLaunchTimeout);
    assert_int_equal(settle(comms[0]), ncclInternalError);
}

static void a_first_use_blocks_the_host_until_the_peer_comes(void **state)
{
    (void)state;
    create_ranks(true);
    assert_int_equal(send_right(0, 1), ncclInternalError);
    assert_non_null(strstr(ncclGetLastError(NULL), "deadlock"));
}

static void unequal_counts_are_an_error(void **state)
{
    (void)state;
    create_ranks(true);
    pass_round_the_ring(INTS - 1);
    assert_int_equal(cudaStreamSynchronize(streams[0]), cudaErrorLaunchTimeout);
    assert_int_equal(settle(comms[1]), ncclInvalidUsage);
}

static void reduce_on(int rank, int at, size_t count)
{
    int *data = buffers[rank] + at;
    succeeds(ncclAllReduce(data, data, count, ncclInt, ncclSum, comms[rank], streams[rank]));
}

/* Every rank makes the same two calls, and the first `grouping` ranks put them in one group. */
static void reduce_twice(int grouping)
{
    create_ranks(true);
    connect_ranks();
    for (int rank = 0; rank < RANKS; rank++) {
        put(rank, 0, (int[]){1, 2, 3}, 3 * sizeof(int));
        if (rank < grouping)
            succeeds(ncclGroupStart());
        reduce_on(rank, 0, 1);
        reduce_on(rank, 1, 2);
        if (rank < grouping)
            succeeds(ncclGroupEnd());
    }
}

static void collectives_grouped_alike_pass(void **state)
{
    (void)state;
    reduce_twice(RANKS);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(read_int(buffers[rank] + 2, streams[rank]), 3 * RANKS);
}

static void collectives_grouped_differently_are_an_error(void **state)
{
    (void)state;
    reduce_twice(1);
    assert_int_equal(cudaStreamSynchronize(streams[0]), cudaErrorLaunchTimeout);
    assert_true(any_rank_has(ncclInvalidUsage));
}

/* To NCCL they are no part of the collectives' schedule. */
static void only_some_ranks_may_add_transfers_to_a_group(void **state)
{
    (void)state;
    create_ranks(true);
    connect_ranks();
    for (int rank = 0; rank < RANKS; rank++) {
        put(rank, 0, (int[]){rank + 5, 1}, 2 * sizeof(int));
        succeeds(ncclGroupStart());
        reduce_on(rank, 1, 1);
        if (rank < 2)
            succeeds(rank == 0 ? send_right(0, 1) : receive_left(1, 1));
        succeeds(ncclGroupEnd());
    }
    assert_int_equal(read_int(buffers[1] + INTS, streams[1]), 5);
    assert_int_equal(read_int(buffers[2] + 1, streams[2]), RANKS);
}

static void an_injected_error_hangs_the_stream_until_the_abort(void **state)
{
    (void)state;
    create_ranks(true);
    emu_break_next_nccl_operation();
    pass_round_the_ring(INTS);
    for (int i = 0; i < 20; i++)
        assert_int_equal(cudaStreamQuery(streams[0]), cudaErrorNotReady);
    assert_int_equal(settle(comms[0]), ncclRemoteError);
    succeeds(ncclCommAbort(comms[0]));
    comms[0] = NULL;
    succeeds(cudaStreamSynchronize(streams[0]));
}

static void misuse_is_refused(void **state)
{
    (void)state;
    create_ranks(true);
    int host = 0;
    int *own = buffers[0];
    assert_int_equal(ncclSend(&host, 1, ncclInt, 1, comms[0], streams[0]), ncclInvalidArgument);
    assert_int_equal(ncclSend(own, 1, ncclInt, 0, comms[0], streams[0]), ncclInvalidUsage);
    assert_int_equal(ncclSend(own, 1, ncclInt, 1, comms[0], streams[1]), ncclUnhandledCudaError);
    succeeds(ncclGroupStart());
    assert_int_equal(ncclAllGather(own + 1, own, 1, ncclInt, comms[0], streams[0]),
                     ncclInvalidArgument);
    assert_int_equal(ncclGroupEnd(), ncclInvalidArgument);
}

static void two_ranks_cannot_share_a_device(void **state)
{
    (void)state;
    ncclUniqueId id;
    ncclComm_t pair[2];
    succeeds(ncclGetUniqueId(&id));
    succeeds(ncclGroupStart());
    succeeds(ncclCommInitRank(&pair[0], 2, id, 0));
    succeeds(ncclCommInitRank(&pair[1], 2, id, 1));
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    succeeds(ncclCommAbort(pair[0]));
    succeeds(ncclCommAbort(pair[1]));
}

/* Bits of the three terms and of NCCL's result. */
static const struct {
    ncclDataType_t type;
    ncclRedOp_t op;
    uint32_t terms[RANKS];
    uint32_t want;
} reductions[] = {
    {ncclInt32, ncclProd, {2, 3, 5}, 30},
    {ncclUint8, ncclAvg, {200, 200, 200}, 29},                       /* The sum wraps. */
    {ncclFloat32, ncclMax, {0x7fc00000, 0x3f800000, 0}, 0x3f800000}, /* NaN loses. */
    {ncclBfloat16, ncclSum, {0x3f80, 0x4380, 0x3f80}, 0x4380},       /* 256 + 1 + 1 stays 256. */
    {ncclFloat16, ncclSum, {0x3c00, 0x6800, 0x3c00}, 0x6800},        /* So does 2048. */
    {ncclFloat16, ncclMin, {0x4000, 0x7e00, 0x3c00}, 0x3c00},
    {ncclFloat16, ncclAvg, {0x7b00, 0x7b00, 0x7b00}, 0x7aff}, /* Scaled first, so no overflow. */
    {ncclBfloat16, ncclAvg, {0x40a0, 0, 0}, 0x3fd6},          /* 5 times a rounded third. */
};

static void reductions_have_nccl_arithmetic(void **state)
{
    (void)state;
    create_ranks(true);
    for (size_t i = 0; i < sizeof reductions / sizeof *reductions; i++) {
        succeeds(ncclGroupStart());
        for (int rank = 0; rank < RANKS; rank++) {
            put(rank, 0, &reductions[i].terms[rank], sizeof(uint32_t));
            succeeds(ncclAllReduce(buffers[rank], buffers[rank], 1, reductions[i].type,
                                   reductions[i].op, comms[rank], streams[rank]));
        }
        succeeds(ncclGroupEnd());
        for (int rank = 0; rank < RANKS; rank++)
            assert_int_equal(read_int(buffers[rank], streams[rank]), reductions[i].want);
    }
}

static void reduce_scatter_then_all_gather_in_place(void **state)
{
    (void)state;
    create_ranks(true);
    for (int gather = 0; gather < 2; gather++) {
        succeeds(ncclGroupStart());
        for (int rank = 0; rank < RANKS; rank++) {
            int *all = buffers[rank];
            if (gather) {
                succeeds(ncclAllGather(all + rank, all, 1, ncclInt, comms[rank], streams[rank]));
                continue;
            }
            put(rank, 0, (int[]){rank, 10 * rank, 100 * rank}, RANKS * sizeof(int));
            succeeds(ncclReduceScatter(all, all + rank, 1, ncclInt, ncclSum, comms[rank],
                                       streams[rank]));
        }
        succeeds(ncclGroupEnd());
    }
    for (int rank = 0; rank < RANKS; rank++)
        for (int i = 0, want = 3; i < RANKS; i++, want *= 10)
            assert_int_equal(read_int(buffers[rank] + i, streams[rank]), want);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
static void an_all_to_all_transposes_and_has_no_form_in_place(void **state)
{
    (void)state;
    create_ranks(true);
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        put(rank, 0, (int[]){rank, 10 + rank, 20 + rank}, RANKS * sizeof(int));
        succeeds(ncclAlltoAll(buffers[rank], buffers[rank] + RANKS, 1, ncclInt, comms[rank],
                              streams[rank]));
    }
    succeeds(ncclGroupEnd());
    for (int rank = 0; rank < RANKS; rank++)
        for (int i = 0; i < RANKS; i++)
            assert_int_equal(read_int(buffers[rank] + RANKS + i, streams[rank]), 10 * rank + i);
    assert_int_equal(ncclAlltoAll(buffers[0], buffers[0], 1, ncclInt, comms[0], streams[0]),
                     ncclInvalidArgument);
}
#endif

static void a_broadcast_reads_only_the_root(void **state)
{
    (void)state;
    create_ranks(true);
    put(1, 0, &(int){7}, sizeof(int));
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(ncclBroadcast(rank == 1 ? buffers[1] : NULL, buffers[rank], 1, ncclInt, 1,
                               comms[rank], streams[rank]));
    succeeds(ncclGroupEnd());
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(read_int(buffers[rank], streams[rank]), 7);
}

static void a_non_blocking_call_is_enqueued_only_once_polled(void **state)
{
    (void)state;
    create_ranks(false);
    succeeds(cudaSetDevice(0));
    assert_int_equal(send_right(0, 1), ncclInProgress);
    assert_int_equal(send_right(0, 1), ncclInvalidArgument);
    succeeds(probe_increment(buffers[0], streams[0]));
    assert_int_equal(receive_left(1, 1), ncclInProgress);
    succeeds(settle(comms[0]));
    succeeds(settle(comms[1]));
    assert_int_equal(read_int(buffers[1] + INTS, streams[1]), 1);
}

static void a_split_orders_by_key_and_fills_its_handle_late(void **state)
{
    (void)state;
    create_ranks(false);
    ncclComm_t parts[RANKS];
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(
            ncclCommSplit(comms[rank], rank ? 7 : NCCL_SPLIT_NOCOLOR, -rank, &parts[rank], NULL));
    assert_int_equal(ncclGroupEnd(), ncclInProgress);
    assert_null(parts[1]);
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(settle(comms[rank]));
    assert_null(parts[0]);
    for (int rank = 1; rank < RANKS; rank++) {
        int new_rank;
        succeeds(ncclCommUserRank(parts[rank], &new_rank));
        assert_int_equal(new_rank, 2 - rank);
        succeeds(ncclCommDestroy(parts[rank]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_grouped_ring_passes_and_an_ungrouped_one_deadlocks),
        TEST(a_first_use_blocks_the_host_until_the_peer_comes),
        TEST(unequal_counts_are_an_error),
        TEST(collectives_grouped_alike_pass),
        TEST(collectives_grouped_differently_are_an_error),
        TEST(only_some_ranks_may_add_transfers_to_a_group),
        TEST(an_injected_error_hangs_the_stream_until_the_abort),
        TEST(misuse_is_refused),
        cmocka_unit_test(two_ranks_cannot_share_a_device),
        TEST(reductions_have_nccl_arithmetic),
        TEST(reduce_scatter_then_all_gather_in_place),
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
        TEST(an_all_to_all_transposes_and_has_no_form_in_place),
#endif
        TEST(a_broadcast_reads_only_the_root),
        TEST(a_non_blocking_call_is_enqueued_only_once_polled),
        TEST(a_split_orders_by_key_and_fills_its_handle_late),
    };
    emu_hold_background(true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
