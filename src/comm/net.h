/* A net carries messages to the ranks that are not peers: MPI, the caller's callbacks or NCCL. */
#ifndef TSRI_COMM_NET_H
#define TSRI_COMM_NET_H

#include <tessera/context.h>

#include "comm/group.h"

/* The collectives that a net may have of its own. */
typedef enum tsri_native_kind {
    TSRI_NATIVE_ALL_GATHER,
    TSRI_NATIVE_REDUCE_SCATTER,
    TSRI_NATIVE_ALL_REDUCE,
    TSRI_NATIVE_ALL_TO_ALL,
    TSRI_NATIVE_BROADCAST,
    TSRI_NATIVE_REDUCE,
    TSRI_NATIVE_GATHER,
    TSRI_NATIVE_SCATTER
} tsri_native_kind;

static inline bool tsri_native_reduces(tsri_native_kind kind)
{
    return kind == TSRI_NATIVE_REDUCE_SCATTER || kind == TSRI_NATIVE_ALL_REDUCE ||
           kind == TSRI_NATIVE_REDUCE;
}

/* One such collective, apart from its buffers. */
typedef struct tsri_native_args {
    tsri_native_kind kind;
    tsri_group *group;
    size_t count; /* Elements in one rank's block. */
    tsr_dtype dtype;
    tsr_op op;
    int root; /* An index into the members. */
} tsri_native_args;

typedef struct tsri_native_ops {
    /* Whether the net has the call, of which only the kind, dtype and op are read. A reduction must
     * be Tessera's, apart from the grouping of terms, unless `any_arithmetic`. */
    bool (*supports)(void *user, const tsri_native_args *args, bool any_arithmetic);
    /* Whether the group has a communicator, or may be given one. */
    bool (*has_room)(void *user, const tsri_group *group);
    /* Collective over the group: sets its communicator. */
    tsr_status (*connect)(void *user, tsri_group *group);
    /* Blocks lie in the order of the group's members, and a reduction's are aligned to their
     * elements. All members post the same calls between a `group_start` and its `group_end`. */
    tsr_status (*post)(void *user, const tsri_native_args *args, const char *input, char *output);
} tsri_native_ops;

typedef struct tsri_net {
    const tsr_transport *transport; /* Its send, receive, test and cancel are used. */
    tsr_memory memory;              /* Where messages must lie. */
    size_t chunk_bytes;             /* The longest worth staging at once. */
    size_t large_bytes;             /* A part this long travels alone, with no copy if it can. */

    /* Only a net that works in stream order has the rest. It launches what is posted between
     * `group_start` and `group_end` together, and every rank posts chunk i of each channel in its
     * launch i. A transfer that tests as done precedes the stream's later work.
     *
     * Transfers use the communicator of `group`, or with NULL that of all ranks. With `overlap`,
     * they run beside the stream. While `more` are to come, a launch then tests as done only once
     * the next has been posted. */
    tsr_status (*group_start)(void *user, const tsri_group *group, void *stream, bool overlap);
    tsr_status (*group_end)(void *user, bool more);
    const tsri_native_ops *native;
} tsri_net;

static inline bool tsri_net_is_stream_ordered(const tsri_net *net)
{
    return net && net->group_start;
}

#endif
