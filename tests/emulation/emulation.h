/* What a test may ask of the stand-in CUDA and NCCL libraries. README.md says what they check. */
#ifndef TESTS_EMULATION_EMULATION_H
#define TESTS_EMULATION_EMULATION_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the calling thread has asked for so far. Captured work counts once, when it is captured. */
typedef struct emu_counters {
    uint64_t launches;
    uint64_t copies;       /* Copies and fills. */
    uint64_t allocations;  /* Of memory, streams, events and communicators. */
    uint64_t device_waits; /* cudaDeviceSynchronize(), and calls that imply it. */
    uint64_t host_waits;   /* Every call that may block on the device. */
    uint64_t threads;      /* pthread_create(), and one for each non-blocking NCCL group. */
    uint64_t nccl_groups;  /* Those that launch something. A call outside a group is one. */
    uint64_t nccl_sends;
    uint64_t nccl_receives;
    uint64_t nccl_collectives; /* Of every kind. */
    uint64_t nccl_all_gathers;
    uint64_t nccl_reduce_scatters;
    uint64_t nccl_all_reduces;
    uint64_t nccl_all_to_alls;
    uint64_t nccl_broadcasts;
    uint64_t nccl_sent_bytes;        /* To other ranks. README.md gives a collective's share. */
    uint64_t nccl_received_bytes;    /* From other ranks. */
    uint64_t nccl_largest_send_comm; /* The most ranks in a communicator given to ncclSend(). */
} emu_counters;

emu_counters emu_thread_counters(void);
void emu_reset_thread_counters(void);

/* Allocations, mappings, streams, events, graphs and communicators that the process still holds. */
int64_t emu_live_objects(void);

/* Restarts the random choices: the order of streams, blocks and threads. */
void emu_seed(uint64_t seed);

/* Makes one of this thread's calls fail: the first after `skip` whose name starts with `prefix`.
 * NULL withdraws the request. Returns whether the previous request was still waiting. */
bool emu_fail_call(const char *prefix, int skip);

/* The next ncclCommInitRankConfig() for this rank fails, on whichever thread it is called. If
 * `late`, it gives a handle first, and fails where it would have joined the other ranks. */
void emu_fail_next_nccl_init(int rank, bool late);

/* The next NCCL operation that this thread issues never ends, and raises an asynchronous error. */
void emu_break_next_nccl_operation(void);

/* Makes NCCL act as the release with this NCCL_VERSION() code. 0 restores the default. */
void emu_set_nccl_version(int code);

/* By default an aborted NCCL kernel releases its peers with garbage. Otherwise they hang. */
void emu_set_abort_releases_peers(bool releases);

/* From now on this thread's kernel launches block while its device has this much unfinished work,
 * as CUDA's do at about a thousand. 0, the default, sets no limit. */
void emu_set_launch_queue_depth(int depth);

/* How long nothing may move before a wait is reported as a deadlock. */
void emu_set_deadlock_seconds(double seconds);

/* While held, work runs only inside calls that wait for it or ask about it. */
void emu_hold_background(bool hold);

#ifdef __cplusplus
}
#endif

#endif
