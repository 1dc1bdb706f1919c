/* The context as the layers above see it. */
#ifndef TSRI_COMM_CONTEXT_H
#define TSRI_COMM_CONTEXT_H

#include "comm/audit.h"
#include "comm/device.h"
#include "comm/diagnosis.h"
#include "comm/fork.h"
#include "comm/group.h"
#include "comm/inbox.h"
#include "comm/lane.h"
#include "comm/progress.h"
#include "comm/progress_thread.h"
#include "comm/scratch.h"
#include "comm/shm/host_heap.h"
#include "comm/tags.h"
#include "comm/vote.h"

enum {
    TSRI_BOUNCE_BYTES = 256 << 10
};

/* Something that an upper layer or a bootstrap keeps in the context. */
typedef struct tsri_attachment {
    void *data;
    void (*destroy)(tsr_context *context, void *data);
} tsri_attachment;

/* What a device that lives in another library may call, since libtessera exports no internals. */
typedef struct tsri_services {
    size_t context_bytes; /* Tells a library that was built from other sources. */
    __typeof__(tsri_vote) *vote;
    __typeof__(tsri_vote_and_gather) *vote_and_gather;
    __typeof__(tsri_control_broadcast) *broadcast;
    __typeof__(tsri_context_poll) *poll;
    __typeof__(tsri_hand_over) *hand_over;
    /* Any thread may call these. */
    __typeof__(tsri_wait_for_lock) *wait_for_lock;
    __typeof__(tsri_check_node) *check_node;
    __typeof__(tsri_publish_device_wait) *publish_device_wait;
    __typeof__(tsri_context_raise) *raise;
} tsri_services;

struct tsr_context {
    const tsri_services *services;
    int rank;
    int size;
    tsr_context_opts opts; /* With the defaults filled in. */
    int64_t timeout_ns;
    tsr_transport transport; /* All zeros for threads. */
    int *nodes;              /* By rank. */
    int host_rank;           /* The lower ranks on this host. */
    bool crowded;            /* More ranks run on this rank's cores than there are cores. */
    bool over_quota;         /* More share one of its CPU quotas than that has cores. */

    tsri_segment *segment; /* NULL if there is no peer memory. */
    int peer_count;
    tsri_peer *peers;          /* Ascending, this rank included. */
    tsri_peer **peer_of;       /* By rank; NULL for this rank and those that are not peers. */
    tsri_attachment mailboxes; /* Owns the segments. */
    tsri_host_heap heap;
    char sharing_failure[192]; /* Why this node's processes share no memory; empty if they do. */
    char *bounce;              /* For what is read by cross-memory attach on its way to a kernel. */

    const tsri_host_kernels *kernels;
    tsri_net host_net;
    tsri_device devices[TSR_MEMORY_CUDA + 1]; /* One that is absent is all zeros. */

    atomic_uintptr_t holder; /* The thread that has the lock, or 0: see lock.h. */
    atomic_int lock_waiters;
    tsri_progress_thread *progress_thread; /* NULL if there is none. */
    atomic_uint *asleep; /* The futex on which the holder sleeps: the segment's, if there is one. */
    atomic_uint own_asleep;
    int64_t interrupt_checked_ns;

    tsri_queue ordered;
    tsri_queue independent;
    tsri_lane *transfer_lanes;    /* Two for each rank; NULL until they are needed. */
    tsri_mailbox *lane_mailboxes; /* Of all the peers; NULL until they are needed. */
    tsri_inbox inbox;
    bool checks_caller;        /* A call may be refused for its thread or process: see caller.h. */
    bool queue_uses_transport; /* Kept only with `checks_caller`. */
    tsr_status status;
    char failure[TSRI_MESSAGE_BYTES];
    tsri_health health;

    tsri_recorder recorder;
    tsri_group *groups;
    tsri_group *world;
    char *control_buffer;
    char *setup_buffer; /* A control message for each rank, while only `all_gather` reaches them. */
    int *member_buffer; /* Room for every rank, so that a rank with no memory can still vote. */
    tsri_attachment plan_cache;
    tsri_attachment collectives;
    tsri_scratch_pool scratch;
    tsri_tags tags;
    tsri_neighbour *neighbours; /* Of the audit. */
    tsri_fork_guard fork_guard;

    /* From the tuning, for tsr_plan_opts. */
    double round_cost;
    double cross_node_cost;
};

/* A context that reaches no other rank yet. */
tsr_status tsri_context_new(int rank, int size, const tsr_context_opts *given, tsr_context **out);

/* Enters the peers, whose ranks, segments and slot sizes are set, and sets up the host device. */
void tsri_context_connect(tsr_context *context);

static inline bool tsri_has_jobs(const tsr_context *context)
{
    return context->ordered.first || context->independent.first;
}

static inline tsri_peer *tsri_context_peer(const tsr_context *context, int rank)
{
    return context->peer_of[rank];
}

/* The device for buffers in `memory`, or the reason that there is none. */
tsr_status tsri_context_device(const tsr_context *context, tsr_memory memory,
                               const tsri_device **out);

/* Failures that every kind of transfer can have. */
tsr_status tsri_out_of_step(int peer);
tsr_status tsri_unreachable(int peer);

#endif
