/* Ranks of the stand-in NCCL that one thread drives, each on its own device. */
#ifndef TESTS_EMULATION_NCCL_RANKS_H
#define TESTS_EMULATION_NCCL_RANKS_H

#include <nccl.h>

#include "emulation/helpers.h"

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

enum {
    RANKS = 3,
    INTS = 100000
};

static ncclComm_t comms[RANKS];
static cudaStream_t streams[RANKS];
static int *buffers[RANKS];

static inline ncclResult_t settle(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress)
        succeeds(ncclCommGetAsyncError(comm, &state));
    return state;
}

static inline void create_ranks(int blocking)
{
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    emu_set_deadlock_seconds(0.05);
    succeeds(ncclGetUniqueId(&id));
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        succeeds(cudaSetDevice(rank));
        streams[rank] = new_stream();
        buffers[rank] = new_buffer(NULL, 2 * INTS * sizeof(int));
        succeeds(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config));
    }
    assert_int_equal(ncclGroupEnd(), blocking ? ncclSuccess : ncclInProgress);
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(settle(comms[rank]));
}

static inline int tear_down(void **state)
{
    (void)state;
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(ncclCommAbort(comms[rank]));
    for (int rank = 0; rank < RANKS; rank++) {
        succeeds(cudaFree(buffers[rank]));
        succeeds(cudaStreamDestroy(streams[rank]));
    }
    assert_int_equal(emu_live_objects(), 0);
    return 0;
}

static inline void put(int rank, int at, const void *value, size_t bytes)
{
    succeeds(cudaMemcpyAsync(buffers[rank] + at, value, bytes, cudaMemcpyDefault, streams[rank]));
}

static inline ncclResult_t send_right(int rank, size_t count)
{
    return ncclSend(buffers[rank], count, ncclInt, (rank + 1) % RANKS, comms[rank], streams[rank]);
}

static inline ncclResult_t receive_left(int rank, size_t count)
{
    int left = (rank + RANKS - 1) % RANKS;
    return ncclRecv(buffers[rank] + INTS, count, ncclInt, left, comms[rank], streams[rank]);
}

static inline void pass_round_the_ring(size_t received_count)
{
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        put(rank, INTS - 1, &rank, sizeof rank);
        succeeds(send_right(rank, INTS));
        succeeds(receive_left(rank, received_count));
    }
    succeeds(ncclGroupEnd());
}

/* Makes every connection, so that no later call waits for another rank's. */
static inline void connect_ranks(void)
{
    succeeds(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        int *data = buffers[rank];
        succeeds(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comms[rank], streams[rank]));
        for (int peer = 0; peer < RANKS; peer++) {
            succeeds(ncclSend(data, 0, ncclInt, peer, comms[rank], streams[rank]));
            succeeds(ncclRecv(data, 0, ncclInt, peer, comms[rank], streams[rank]));
        }
    }
    succeeds(ncclGroupEnd());
    for (int rank = 0; rank < RANKS; rank++)
        succeeds(cudaStreamSynchronize(streams[rank]));
}

static inline bool any_rank_has(ncclResult_t error)
{
    for (int rank = 0; rank < RANKS; rank++)
        if (settle(comms[rank]) == error)
            return true;
    return false;
}

#endif
