/* Connections: this rank's ends of a phase's channels, one for each peer and direction.
 *
 * A channel's stream travels in chunks. Packed data holds stretches of consecutive parts, each
 * starting at a multiple of TSRI_PART_ALIGNMENT. Through a mailbox the sender chooses each chunk,
 * and exposes whole parts where it can. A net carries no headers: both ends derive the chunks, and
 * the messages of which they consist. */
#ifndef TSRI_EXEC_CONNECTION_H
#define TSRI_EXEC_CONNECTION_H

#include "exec/cursor.h"
#include "exec/run.h"

enum {
    TSRI_PAGE_BYTES = 4096
};

typedef struct tsri_message {
    char *data;
    size_t bytes;
    bool in_place; /* `data` is in the tensor itself. */
} tsri_message;

/* The messages that a connection posts at once: one, unless the net is in stream order. They are
 * not stored. tsri_chunk_next() derives them again from a copy of this. */
typedef struct tsri_chunk {
    tsri_cursor cursor;
    char *staging; /* For the next message that is staged. */
    size_t room;   /* For the messages that either end may stage. */
    unsigned messages_left;
    bool pending;
    void *request; /* Of the last message. */
} tsri_chunk;

/* The chunks of a connection over a net, from the one in use to the last that has been begun. */
typedef struct tsri_pipeline {
    tsri_cursor cursor; /* Where the next chunk begins. */
    const tsri_channel *channel;
    bool outbound;
    size_t chunk_bytes;
    char *staging;
    char *next_staging; /* NULL if the chunks take turns in two buffers. */
    uint32_t tag;       /* See tsri_run_channel_tag(). */
    unsigned begun;
    unsigned ended;
    tsri_chunk chunks[TSRI_CHUNKS_IN_FLIGHT];
} tsri_pipeline;

typedef struct tsri_send_conn {
    int rank;
    bool filled;            /* A chunk waits to be posted. */
    bool may_expose;        /* See TSRI_SHORT_BYTES. */
    tsri_peer *peer;        /* NULL over a net. */
    tsri_mailbox *mailbox;  /* Of the last chunk; NULL before the first. */
    tsri_slot *slot;        /* The filled chunk, for a peer. */
    uint64_t settled;       /* The mailbox's slots below this need no more attention. */
    uint64_t to_settle;     /* The slots below this must be released before the phase ends. */
    tsri_pipeline pipeline; /* For a peer, only the cursor and the tag are used. */
} tsri_send_conn;

typedef enum tsri_recv_state {
    TSRI_RECV_LOCAL, /* The sender is this rank. */
    TSRI_RECV_EMPTY,
    TSRI_RECV_PACKED,
    TSRI_RECV_IN_PLACE,
    TSRI_RECV_EXPOSED,
    TSRI_RECV_CONSUMED /* To be released after the next flush. */
} tsri_recv_state;

typedef struct tsri_recv_conn {
    int rank;
    tsri_recv_state state;
    tsri_peer *peer;       /* NULL over a net. */
    tsri_mailbox *mailbox; /* Of the chunk that is open. */
    char *data;            /* What is left of a packed chunk, or the tensor that is exposed. */
    size_t bytes;
    const tsri_remote_view *view;
    const tsri_remote_view *next_view;
    uint32_t views_left;
    bool remote; /* `data` is an address in the peer's process. */
    tsri_pipeline pipeline;
} tsri_recv_conn;

/* An inbound channel. Its connections advance together. */
typedef struct tsri_recv_channel {
    tsri_cursor cursor;
    int count;
    tsri_recv_conn *conns;
} tsri_recv_channel;

/* Sets what a channel that goes over a net stages. */
void tsri_channel_measure_staging(const tsri_device *device, tsri_channel *channel,
                                  const tsri_buffer *buffers, bool outbound);

/* The most that either end stages of one chunk. */
size_t tsri_channel_chunk_bytes(const tsri_net *net, const tsri_channel *channel,
                                tsri_run_config config);

/* The staging that one of a channel's connections takes over a net. With `as_expected`, chunks do
 * not bound a part that is expected to travel in place, so an end that stages one holds it all. */
static inline size_t tsri_channel_staging(const tsri_channel *channel, size_t chunk_bytes,
                                          bool as_expected)
{
    if (as_expected && channel->stages_unexpectedly)
        return channel->staged_bytes;
    return TSRI_MIN(channel->staged_bytes, TSRI_CHUNKS_IN_FLIGHT * chunk_bytes);
}

static inline bool tsri_pipeline_has_room(const tsri_pipeline *pipeline)
{
    return pipeline->cursor.part && pipeline->begun - pipeline->ended < TSRI_CHUNKS_IN_FLIGHT;
}

/* Takes the channel's staging from `*staging`. */
void tsri_pipeline_open(tsri_pipeline *pipeline, const tsri_run *run, const tsri_channel *channel,
                        bool outbound, char **staging);

/* Begins the next chunk of a pipeline that has room. Returns a copy of it. */
tsri_chunk tsri_pipeline_begin(tsri_pipeline *pipeline, const tsri_run *run);

/* Sends or receives the messages of the chunk that was begun last, and moves the cursor past it. */
tsr_status tsri_pipeline_post(tsri_pipeline *pipeline, const tsri_run *run, int peer);

bool tsri_chunk_has_more(const tsri_chunk *chunk, const tsri_run *run);

/* Gives the next message of a chunk that has more, and moves past it. */
tsri_message tsri_chunk_next(tsri_chunk *chunk, const tsri_pipeline *pipeline, const tsri_run *run);

/* Whether the oldest chunk, if it is pending, has now completed. */
tsr_status tsri_pipeline_test(tsri_pipeline *pipeline, const tsri_run *run, bool *done);

/* Cancels what is in flight. Returns false if the transport may still touch its memory. */
bool tsri_pipeline_cancel(tsri_pipeline *pipeline, const tsr_transport *transport);

/* Packs or exposes the next chunk, if there is room for one. */
tsr_status tsri_send_fill(tsri_send_conn *conn, tsri_run *run);

/* Sends the chunk that has been filled and flushed. */
tsr_status tsri_send_post(tsri_send_conn *conn, tsri_run *run);

/* Notes which chunks the other end is done with. */
tsr_status tsri_send_reap(tsri_send_conn *conn, tsri_run *run);

static inline bool tsri_send_done(const tsri_send_conn *conn)
{
    return !conn->pipeline.cursor.part && !conn->filled && conn->settled >= conn->to_settle &&
           conn->pipeline.begun == conn->pipeline.ended;
}

/* Over a net, asks for the next chunk, if there is room for one. */
tsr_status tsri_recv_post(tsri_recv_conn *conn, tsri_run *run);

/* Hands back a consumed chunk. */
tsr_status tsri_recv_release(tsri_recv_conn *conn, tsri_run *run);

/* Gives the channel's empty connections their next chunks, and says whether all now have one. */
tsr_status tsri_recv_open(tsri_recv_channel *channel, tsri_run *run, bool *ready);

/* Copies or reduces what has come, up to `budget` bytes. */
tsr_status tsri_recv_drain(tsri_recv_channel *channel, tsri_run *run, size_t budget);

#endif
