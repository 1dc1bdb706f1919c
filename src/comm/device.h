/* What the executor needs of a kind of memory: running tasks on a stream, and reaching the other
 * ranks' memory of that kind. The host is a device whose stream runs each task as it is added. */
#ifndef TSRI_COMM_DEVICE_H
#define TSRI_COMM_DEVICE_H

#include <tessera/context.h>

#include "comm/group.h"
#include "comm/shm/peers.h"
#include "kernels/kernel.h"

/* Pieces lie in the order of the group's members. A reduction's are aligned to their elements. */
typedef struct tsri_collective_call {
    tsri_trace_op kind; /* All-gather, reduce-scatter or all-reduce. */
    const tsri_group *group;
    const char *input;
    char *output;
    size_t count; /* Elements in one piece. */
    tsr_dtype dtype;
    tsr_op op;
} tsri_collective_call;

/* A wire's own collectives. */
typedef struct tsri_collective_ops {
    /* Whether its reduction is Tessera's, but for the grouping of terms. */
    bool (*reduces)(tsr_dtype dtype, tsr_op op);
    /* Whether the group has a communicator, or may be given one. */
    bool (*has_room)(void *user, const tsri_group *group);
    /* Collective over the group: sets its communicator. */
    tsr_status (*connect)(void *user, tsri_group *group);
    /* The calls of one set share a group. */
    tsr_status (*post)(void *user, const tsri_collective_call *call);
} tsri_collective_ops;

/* Messages to ranks that are not peers. */
typedef struct tsri_wire {
    const tsr_transport *transport; /* Its send, receive, test and cancel are used. */
    tsr_memory memory;              /* Where messages must lie. */
    size_t chunk_bytes;             /* The longest message worth sending. */
    size_t large_bytes;             /* A part this long travels alone, with no copy if it can. */
    /* Optional, for a wire that works in stream order: they bracket each set of transfers. Every
     * rank posts chunk i of each lane in set i. A transfer that tests as done precedes the
     * stream's later work. If `overlap` is set, transfers run beside the stream, and while `more`
     * are to come a set tests as done only once the next has been posted. */
    tsr_status (*begin)(void *user, void *stream, bool overlap);
    tsr_status (*end)(void *user, bool more);
    const tsri_collective_ops *collectives; /* Optional, for such a wire. */
} tsri_wire;

/* Where a reader finds one tensor in a peer's buffers. */
typedef struct tsri_loan {
    uint64_t address; /* These two are the device's own. */
    uint64_t key;
    int64_t stride[TSR_MAX_DIMS];
} tsri_loan;

/* What a sender knows of a part that it could lend. */
typedef struct tsri_offer {
    const char *data; /* The first element of its local tensor. */
    uint64_t bytes;
    int64_t run_bytes; /* How much of the part's first box lies together. */
    bool may_attach;
} tsri_offer;

typedef enum tsri_signal {
    TSRI_POSTED,  /* The slot's data or loans may be read. */
    TSRI_RELEASED /* They have been. */
} tsri_signal;

typedef struct tsri_device {
    void *self;
    tsr_memory memory;
    const tsri_wire *wire; /* NULL if only peers can be reached. */
    bool uses_peers;       /* Whether peers are reached through their mailboxes. */
    size_t quantum;        /* Bytes of one lane to receive between two chunks that are sent. */

    /* Also asked for pinned memory, if that is what the wire needs. */
    tsr_status (*allocate)(void *self, tsr_memory memory, size_t bytes, void **out);
    tsr_status (*release)(void *self, tsr_memory memory, void *data);

    /* Tasks added between two flushes are independent. The task is not kept. */
    tsr_status (*add)(void *self, const tsri_task *task, void *stream);

    /* Sets the loan's address and key, or declines, in which case the part is packed. */
    bool (*lend)(void *self, const tsri_peer *peer, const tsri_offer *offer, tsri_loan *loan);
    /* Sets `remote` if the address is in the peer's process, for tsri_attach_read(). */
    tsr_status (*borrow)(void *self, const tsri_peer *peer, const tsri_loan *loan, char **data,
                         bool *remote);

    /* The rest is zero on the host. */
    int most_terms; /* Of one task. */
    /* Refuses a buffer that the device cannot reach. */
    tsr_status (*check)(void *self, const void *data);
    /* A mark is the end of an executor's last run. Destroying it waits for that. */
    tsr_status (*mark_create)(void *self, void **mark);
    void (*mark_destroy)(void *self, void *mark);
    /* Refuses a stream that cannot take a run now, and says whether it is being captured. */
    tsr_status (*admit)(void *self, void *stream, bool communicates, bool *captured);
    /* These bracket the enqueueing of an admitted run, which follows the context's earlier ones. */
    tsr_status (*enter)(void *self, void *stream, bool captured);
    tsr_status (*leave)(void *self, void *stream, void *mark);
    /* Whether the run has finished; one that was captured has. Reports asynchronous errors. */
    tsr_status (*reached)(void *self, void *mark, bool *reached);
    tsr_status (*flush)(void *self, void *stream);
    /* Whether the stream has finished all that was flushed. Reports asynchronous errors. */
    tsr_status (*idle)(void *self, void *stream, bool *idle);
    /* Where a slot's packed data lies, if not in its payload; NULL if everything is lent. */
    char *(*staging)(void *self, const tsri_peer *peer, bool outbound, int slot, size_t *bytes);
    /* `signal` follows a flush and gives a fence, which travels with the slot. The other rank
     * passes it to `await`, after which its stream's work follows the signaller's. A signal may be
     * held back until the next flush. */
    tsr_status (*signal)(void *self, const tsri_peer *peer, tsri_signal what, int slot,
                         void *stream, uint64_t *fence);
    tsr_status (*await)(void *self, const tsri_peer *peer, tsri_signal what, int slot, void *stream,
                        uint64_t fence);
    /* The context has failed: unblock the streams. */
    void (*abort)(void *self);
    void (*close)(void *self);
} tsri_device;

/* Sets up the context's host device, once its peers and transport are known. */
void tsri_host_device_init(tsr_context *context);

#endif
