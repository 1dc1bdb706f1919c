/* The flight recorder: one rank's most recent operations, numbered as PyTorch's c10d numbers them.
 *
 * Only tsri_recorder_init() allocates. Ranks are the context's throughout, never a group's. */
#ifndef TSRI_TRACE_RECORDER_H
#define TSRI_TRACE_RECORDER_H

#include <tessera/base.h>

#include "base/status.h"

enum {
    TSRI_TRACE_DEFAULT_ENTRIES = 2048,
    TSRI_TRACE_MAX_ENTRIES = 1 << 16,
    TSRI_TRACE_MAX_AWAITED = 32,
    TSRI_NO_STEP = -1 /* For an operation that is not a step of a plan. */
};

typedef enum tsri_trace_op {
    TSRI_TRACE_AGREE, /* Carries the hash of the plan that this rank asked for. */
    TSRI_TRACE_BARRIER,
    TSRI_TRACE_ALL_GATHER,
    TSRI_TRACE_REDUCE_SCATTER,
    TSRI_TRACE_ALL_REDUCE,
    TSRI_TRACE_ALL_TO_ALL,
    TSRI_TRACE_BROADCAST,
    TSRI_TRACE_REDUCE,
    TSRI_TRACE_GATHER,
    TSRI_TRACE_SCATTER,
    /* The rest are not collectives. */
    TSRI_TRACE_SEND,
    TSRI_TRACE_RECEIVE,
    TSRI_TRACE_COALESCED, /* Closes a batch and carries its state. */
    TSRI_TRACE_OP_END
} tsri_trace_op;

/* A group's counters, to be embedded in the registry. Once added, it must neither move nor be
 * freed while the recorder may be dumped. */
typedef struct tsri_trace_group {
    struct tsri_trace_group *next;
    const int *members; /* Borrowed, in the group's order; NULL for 0, 1, 2, ... */
    int size;
    int id;        /* Counts this rank's groups. */
    uint64_t name; /* A hash of the members, or 0 for all ranks in order. */
    int64_t collective_seq_id;
    int64_t p2p_seq_id;
    int64_t op_id;
    int64_t last_enqueued; /* A collective_seq_id, or -1. */
    int64_t last_started;
    int64_t last_completed;
} tsri_trace_group;

/* What this rank puts into a collective and gets out of it. */
typedef struct tsri_trace_collective {
    tsri_trace_op op;
    tsr_dtype input_dtype; /* TSR_DTYPE_NONE if there is no tensor. */
    tsr_dtype output_dtype;
    int64_t input_count;
    int64_t output_count;
} tsri_trace_collective;

typedef struct tsri_trace_entry {
    const tsri_trace_group *group;
    int64_t collective_seq_id;
    int64_t p2p_seq_id;
    int64_t op_id;
    uint64_t plan_hash;
    int64_t input_count;
    int64_t output_count;
    int64_t pair_seq_id; /* A transfer's number among those from its sender to its receiver. */
    uint64_t created;    /* Ticks; 0 for not yet. */
    uint64_t started;
    uint64_t completed;
    uint64_t thread;
    int32_t peer;
    int32_t step;
    uint8_t op;
    uint8_t input_dtype;
    uint8_t output_dtype;
    bool is_p2p;
    bool is_member; /* Of a batch: its state is that of the next TSRI_TRACE_COALESCED. */
} tsri_trace_entry;

/* Ranks with nothing to transfer skip an exchange, so p2p_seq_id cannot pair a send with its
 * receive. These counts can, however much the ring has forgotten. */
typedef struct tsri_trace_pair {
    int64_t sends;
    int64_t receives;
} tsri_trace_pair;

typedef struct tsri_trace_failure {
    tsr_status status; /* TSR_OK if there has been none. */
    int awaited_count;
    int awaited[TSRI_TRACE_MAX_AWAITED];
    int64_t recorded; /* Entries made before it. */
    uint64_t time;    /* Ticks. */
    char message[TSRI_MESSAGE_BYTES];
} tsri_trace_failure;

/* Names an operation, even after the ring has dropped it. All zeros names none. */
typedef struct tsri_ticket {
    tsri_trace_group *group;
    tsri_trace_entry *entry;
    int64_t record_id;
    int64_t collective_seq_id; /* 0 for an exchange. */
} tsri_ticket;

typedef struct tsri_recorder {
    tsri_trace_entry *ring; /* Entry n is at n % capacity. */
    tsri_trace_entry *next;
    int64_t capacity;
    int64_t recorded;
    tsri_trace_pair *pairs;   /* By peer. */
    tsri_trace_group *groups; /* Newest first. */
    int rank;
    int size;
    int64_t timeout_ms;
    uint64_t job; /* The owner may set it to a number that only this context's ranks share. */
    uint64_t first_tick;
    int64_t first_ns; /* The time of day at `first_tick`. */
    tsri_trace_failure failure;
    tsri_ticket on_device; /* The last operation put on a stream. */
} tsri_recorder;

/* A coalesced batch while it is being recorded: either transfers or collectives. */
typedef struct tsri_batch {
    tsri_recorder *recorder;
    tsri_trace_group *group;
    uint64_t plan_hash;
    uint64_t created; /* 0 while it is empty. */
    uint64_t thread;
    int step;
    bool is_p2p;
} tsri_batch;

/* `entries` is 0 for the default. Finishing is safe after a failure, and on all zeros. */
tsr_status tsri_recorder_init(tsri_recorder *recorder, int rank, int size, int entries,
                              double timeout_seconds);
void tsri_recorder_finish(tsri_recorder *recorder);

/* Initialises `group`. The same members in the same order are added only once. */
void tsri_recorder_add_group(tsri_recorder *recorder, int size, const int *members,
                             tsri_trace_group *group);

/* Every member of the group records it. `plan_hash` is 0 outside a plan. */
tsri_ticket tsri_record_collective(tsri_recorder *recorder, tsri_trace_group *group,
                                   uint64_t plan_hash, int step, tsri_trace_collective collective);

/* Nothing else is recorded between opening a batch and closing it. A batch may be longer than the
 * ring. An empty one leaves no trace and gives an empty ticket. */
void tsri_batch_open(tsri_recorder *recorder, tsri_trace_group *group, uint64_t plan_hash, int step,
                     tsri_batch *batch);
void tsri_batch_collective(tsri_batch *batch, tsri_trace_collective collective);
tsri_ticket tsri_batch_close(tsri_batch *batch);

/* The two ends record the transfers between them in the same order, with the same count and type.
 * `peer` is a member of the batch's group. */
void tsri_batch_send(tsri_batch *batch, int peer, int64_t count, tsr_dtype dtype);
void tsri_batch_receive(tsri_batch *batch, int peer, int64_t count, tsr_dtype dtype);

/* An operation begins as it is recorded, so that also becomes the time at which it started. */
void tsri_record_completed(tsri_recorder *recorder, const tsri_ticket *ticket);

/* The same for the collective that was recorded last, if it was too quick to be worth timing. */
static inline void tsri_record_completed_at_once(const tsri_ticket *ticket)
{
    ticket->group->last_started = ticket->group->last_completed = ticket->collective_seq_id;
    ticket->entry->started = ticket->entry->completed = ticket->entry->created;
}

/* The host is done with an operation, which counts as completed even if it is only on a stream. */
static inline void tsri_record_issued(tsri_recorder *recorder, const tsri_ticket *ticket,
                                      bool on_device)
{
    tsri_record_completed(recorder, ticket);
    if (on_device && ticket->group)
        recorder->on_device = *ticket;
}

/* The device is stuck. It runs operations in order, so it has not completed the last one. */
void tsri_record_stuck(tsri_recorder *recorder);

/* Notes a failure and the peers that this rank was waiting for. It replaces an earlier one only
 * if an operation was recorded in between: otherwise the earlier one is its cause. */
void tsri_record_failure(tsri_recorder *recorder, tsr_status status, const char *message,
                         int awaited_count, const int *awaited);

/* Turns ticks into the time of day, by the rate that they have had since the recorder began. */
typedef struct tsri_trace_clock {
    uint64_t first_tick;
    int64_t first_ns;
    int64_t now_ns;
    double ns_per_tick;
} tsri_trace_clock;

tsri_trace_clock tsri_recorder_clock(const tsri_recorder *recorder);

/* 0 for 0. */
int64_t tsri_trace_clock_ns(const tsri_trace_clock *clock, uint64_t ticks);

#endif
