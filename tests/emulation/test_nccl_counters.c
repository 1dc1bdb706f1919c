/* What the stand-in NCCL counts. */
#include <pthread.h>

#include "emulation/nccl_ranks.h"

static void assert_counted(emu_counters want)
{
    emu_counters got = emu_thread_counters();
    assert_memory_equal(&got, &want, sizeof want);
    emu_reset_thread_counters();
}

static int set_up(void **state)
{
    (void)state;
    create_ranks(true);
    connect_ranks();
    emu_reset_thread_counters();
    return 0;
}

static void a_collective_counts_its_optimal_volume(void **state)
{
    (void)state;
    int *in = buffers[0];
    int *out = in + INTS;
    emu_counters one = {
        .nccl_groups = 1, .nccl_collectives = 1, .nccl_sent_bytes = 48, .nccl_received_bytes = 48};
    emu_counters want = one;
    want.nccl_all_gathers = 1;
    succeeds(ncclAllGather(in, out, 6, ncclInt, comms[0], streams[0]));
    assert_counted(want);
    want = one;
    want.nccl_reduce_scatters = 1;
    succeeds(ncclReduceScatter(in, out, 12, ncclFloat16, ncclSum, comms[0], streams[0]));
    assert_counted(want);
    want = one;
    want.nccl_all_reduces = 1;
    succeeds(ncclAllReduce(in, out, 9, ncclInt, ncclSum, comms[0], streams[0]));
    assert_counted(want);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    want = one;
    want.nccl_all_to_alls = 1;
    succeeds(ncclAlltoAll(in, out, 6, ncclInt, comms[0], streams[0]));
    assert_counted(want);
#endif
    for (int root = 0; root < 2; root++) {
        want = one;
        want.nccl_broadcasts = 1;
        *(root == 0 ? &want.nccl_received_bytes : &want.nccl_sent_bytes) = 0;
        succeeds(ncclBroadcast(in, out, 12, ncclInt, root, comms[0], streams[0]));
        assert_counted(want);
    }
}

static void nested_groups_count_once_and_empty_ones_never(void **state)
{
    (void)state;
    succeeds(ncclGroupStart());
    succeeds(ncclAllGather(buffers[0], buffers[0], 0, ncclInt, comms[0], streams[0]));
    succeeds(ncclGroupEnd());
    assert_counted((emu_counters){0});
    succeeds(ncclGroupStart());
    succeeds(ncclGroupStart());
    succeeds(send_right(0, 5));
    succeeds(ncclSend(buffers[0], 9, ncclInt, 0, comms[0], streams[0]));
    succeeds(ncclGroupEnd());
    succeeds(ncclRecv(buffers[0] + 9, 9, ncclInt, 0, comms[0], streams[0]));
    succeeds(receive_left(0, 2));
    succeeds(ncclGroupEnd());
    assert_counted((emu_counters){.nccl_groups = 1,
                                  .nccl_sends = 2,
                                  .nccl_receives = 2,
                                  .nccl_sent_bytes = 20,
                                  .nccl_received_bytes = 8,
                                  .nccl_largest_send_comm = RANKS});
}

static void a_non_blocking_group_counts_a_thread(void **state)
{
    (void)state;
    create_ranks(false);
    emu_reset_thread_counters();
    assert_int_equal(send_right(0, 1), ncclInProgress);
    assert_int_equal(receive_left(1, 1), ncclInProgress);
    succeeds(settle(comms[0]));
    succeeds(settle(comms[1]));
    assert_int_equal(emu_thread_counters().threads, 2);
}

static void *do_nothing(void *user)
{
    return user;
}

static void the_programs_own_threads_count(void **state)
{
    (void)state;
    pthread_t thread;
    emu_reset_thread_counters();
    succeeds(pthread_create(&thread, NULL, do_nothing, NULL));
    succeeds(pthread_join(thread, NULL));
    assert_counted((emu_counters){.threads = 1});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_collective_counts_its_optimal_volume, set_up, tear_down),
        cmocka_unit_test_setup_teardown(nested_groups_count_once_and_empty_ones_never, set_up,
                                        tear_down),
        TEST(a_non_blocking_group_counts_a_thread),
        cmocka_unit_test(the_programs_own_threads_count),
    };
    emu_hold_background(true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
