/* What a run needs of a kind of memory: a way to run tasks, and ways to reach the other ranks'
 * memory of that kind. The host is a device with no streams: it runs each task as it is added. */
#ifndef TSRI_COMM_DEVICE_H
#define TSRI_COMM_DEVICE_H

#include "comm/net.h"
#include "comm/shm/peers.h"
#include "kernels/block_task.h"

/* What a device needs in order to choose between exposing data and having it packed. */
typedef struct tsri_send_source {
    const char *data; /* The first element of the local tensor. */
    uint64_t bytes;
    int64_t contiguous_bytes; /* The length of the first contiguous run. */
    bool may_attach;
} tsri_send_source;

typedef enum tsri_signal {
    TSRI_POSTED,  /* The slot's data may be read. */
    TSRI_RELEASED /* The slot's data has been read. */
} tsri_signal;

/* The calls of a device that works asynchronously, on streams. */
typedef struct tsri_stream_ops {
    /* An event marks the end of a run. Destroying it waits for that run. */
    tsr_status (*event_create)(void *self, void **event);
    void (*event_destroy)(void *self, void *event);
    /* Whether the run has finished. A captured run counts as finished. Reports asynchronous
     * errors. */
    tsr_status (*event_query)(void *self, void *event, bool *finished);

    /* Refuses a buffer that the device cannot reach. */
    tsr_status (*check_buffer)(void *self, const void *data);
    /* Refuses a stream that cannot take a run now, and says whether it is being captured. */
    tsr_status (*check_stream)(void *self, void *stream, bool communicates, bool *captured);

    /* A run is enqueued between `begin_run` and `end_run`, behind the context's earlier runs. The
     * device watches it until it ends, and may raise a failure with the run's group and name. */
    tsr_status (*begin_run)(void *self, void *stream, bool captured, const tsri_group *group,
                            const char *name);
    tsr_status (*end_run)(void *self, void *stream, void *event);
    /* Launches the tasks that have been added. */
    tsr_status (*flush)(void *self, void *stream);
    /* Whether the stream has finished all that was flushed. Reports asynchronous errors. */
    tsr_status (*query)(void *self, void *stream, bool *finished);
    /* Waits for the context's runs. If the deadline passes, the context fails, which ends them. */
    void (*synchronize)(void *self);
} tsri_stream_ops;

typedef struct tsri_device {
    void *self;
    tsr_memory memory;
    const tsri_stream_ops *streams; /* NULL on the host. */
    const tsri_net *net;            /* NULL if only peers can be reached. */
    bool uses_peers;                /* Peers are reached through their mailboxes. */
    /* Why a device falls back from reading peers, or its net from a faster one; else NULL. */
    const char *peers_fallback;
    const char *net_fallback;
    size_t quantum; /* The bytes to receive on one channel between two chunks that are sent. */
    int most_terms; /* Of one task; 0 for no limit. */

    /* Also asked for pinned memory, if the net needs that. */
    tsr_status (*allocate)(void *self, tsr_memory memory, size_t bytes, void **out);
    tsr_status (*release)(void *self, tsr_memory memory, void *data);

    /* Tasks added between two flushes are independent. The task is not kept. */
    tsr_status (*add)(void *self, const tsri_task *task, void *stream);
    /* Likewise, except that tasks of TSRI_FIND_MAXIMA may share entries. */
    tsr_status (*add_blocks)(void *self, const tsri_block_task *task, void *stream);

    /* Lets a peer read the source in place, by setting the view's address and key. If it returns
     * false, the data is packed. */
    bool (*expose)(void *self, const tsri_peer *peer, const tsri_send_source *source,
                   tsri_remote_view *view);
    /* Gives the address of what a peer has exposed. Sets `remote` if that address is in the peer's
     * process, for tsri_attach_read(). */
    tsr_status (*resolve)(void *self, const tsri_peer *peer, const tsri_remote_view *view,
                          char **data, bool *remote);
    /* Optional: where a slot's packed data lies, if not in the slot's own buffer. */
    char *(*slot_data)(void *self, const tsri_peer *peer, bool outbound, int slot, size_t *bytes);

    /* A device with streams that uses peers orders its streams with theirs. `signal` follows a
     * flush and gives a fence, which travels with the slot. The peer passes the fence to `await`,
     * and its stream then follows the signaller's. A signal may wait for the next flush. */
    tsr_status (*signal)(void *self, const tsri_peer *peer, tsri_signal what, int slot,
                         void *stream, uint64_t *fence);
    tsr_status (*await)(void *self, const tsri_peer *peer, tsri_signal what, int slot, void *stream,
                        uint64_t fence);

    /* Optional: unblocks the streams once the context has failed. */
    void (*abort)(void *self);
    void (*close)(void *self); /* Optional. */
} tsri_device;

/* Sets up the context's host device, once its peers and transport are known. */
void tsri_host_device_init(tsr_context *context);

#endif
