/* Links: one end of a lane while a phase runs.
 *
 * A lane's stream travels in chunks. A packed chunk holds stretches of consecutive parts, each
 * starting at a multiple of TSRI_PART_ALIGNMENT. Between peers the sender chooses each chunk, and
 * lends whole parts where it can. A wire carries no headers: both ends derive the same chunks. */
#ifndef TSRI_RESHARD_RUN_LINK_H
#define TSRI_RESHARD_RUN_LINK_H

#include "comm/context.h"
#include "comm/control.h"
#include "reshard/run/cursor.h"
#include "reshard/run/method.h"

typedef struct tsri_message {
    void *request;
    char *data;
    size_t bytes;
    bool in_place; /* `data` is in the tensor itself. */
    bool pending;
} tsri_message;

/* The chunks of a link over a wire, from the one in use to the last that has been begun. */
typedef struct tsri_window {
    const tsri_part *first;
    tsri_cursor cursor; /* Where the next chunk begins. */
    char *staging;
    size_t staging_bytes;
    size_t next_offset;
    uint32_t tag; /* Tells the lane's chunks from those of any other phase; never 0. */
    unsigned begun;
    unsigned ended;
    tsri_message messages[TSRI_CHUNKS_IN_FLIGHT];
} tsri_window;

typedef struct tsri_outlet {
    int rank;
    tsri_peer *peer;    /* NULL over a wire. */
    bool filled;        /* A chunk waits to be posted. */
    tsri_slot *slot;    /* That chunk, for a peer. */
    uint64_t settled;   /* The peer's slots up to here need no more attention, */
    uint64_t to_settle; /* and those up to here must be released before the phase ends. */
    tsri_window window; /* For a peer, only the cursor and the tag are used. */
} tsri_outlet;

typedef enum tsri_inlet_state {
    TSRI_INLET_OWN, /* The source is this rank. */
    TSRI_INLET_EMPTY,
    TSRI_INLET_PACKED,
    TSRI_INLET_IN_PLACE,
    TSRI_INLET_LENT,
    TSRI_INLET_SPENT /* To be released after the next flush. */
} tsri_inlet_state;

typedef struct tsri_inlet {
    int rank;
    tsri_inlet_state state;
    tsri_peer *peer; /* NULL over a wire. */
    char *data;      /* What is left of a packed chunk, or the tensor that is lent. */
    size_t bytes;
    const tsri_loan *loan;
    uint32_t loans_left;
    bool remote; /* `data` is an address in the peer. */
    tsri_window window;
} tsri_inlet;

/* An inbound lane: its inlets advance together. */
typedef struct tsri_sink {
    tsri_cursor cursor;
    int inlet_count;
    tsri_inlet *inlets;
} tsri_sink;

/* What the links of a running phase share. */
typedef struct tsri_flow {
    tsr_context *context;
    const tsri_device *device;
    void *stream;
    const tsri_view *views; /* By move, then by tsri_store. */
    tsri_view *inputs;      /* Room for the terms of the widest reduction. */
    size_t chunk_bytes;     /* Over the wire. */
    tsri_method method;
    bool packets;
    bool streaming;
    bool unflushed; /* Tasks have been added since the last flush. */
    bool borrowing; /* On a device, until the reads are enqueued and signalled. */
    bool progressed;
    tsr_traffic traffic;
} tsri_flow;

static inline const tsri_view *tsri_flow_view(const tsri_flow *flow, const tsri_part *part,
                                              unsigned store)
{
    return &flow->views[part->move * TSRI_STORE_COUNT + store];
}

/* Sets all but a task's extent and output. Zeroing the whole would cost as much as a small copy. */
static inline void tsri_task_begin(tsri_task *task, const tsri_part *part, int input_count,
                                   const tsri_view *inputs, tsr_dtype out_dtype)
{
    task->ndim = part->ndim;
    task->input_count = input_count;
    task->inputs = inputs;
    task->reduction = NULL;
    task->fill = part->fill;
    task->in_dtype = task->result_dtype = part->from_dtype;
    task->out_dtype = out_dtype;
    task->streaming = false;
}

static inline tsr_status tsri_flow_add(tsri_flow *flow, const tsri_task *task)
{
    flow->unflushed = true;
    return flow->device->add(flow->device->self, task, flow->stream);
}

static inline void tsri_flow_stop_borrowing(tsri_flow *flow)
{
    if (!flow->borrowing)
        return;
    atomic_uint *count = &flow->context->segment->borrowing;
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_release);
    flow->borrowing = false;
}

/* Whether a part goes over the wire straight from or to this rank's tensor. */
bool tsri_travels_in_place(const tsri_device *device, const tsri_part *part,
                           const tsri_part *first);

/* Begins the next message of a window that has room, at its cursor, which is not moved. */
tsri_message *tsri_window_begin(tsri_window *window, const tsri_flow *flow, bool outbound);

/* Whether the oldest message has completed. */
tsr_status tsri_window_test(tsri_window *window, const tsri_flow *flow, bool *done);

/* Cancels what is in flight. Returns false if the transport may still touch its memory. */
bool tsri_window_cancel(tsri_window *window, const tsr_transport *transport);

static inline int tsri_window_wire_tag(const tsri_window *window)
{
    return 1 + (int)(window->tag % (TSRI_TAG_LIMIT - 1));
}

static inline bool tsri_window_has_room(const tsri_window *window)
{
    return window->cursor.part && window->begun - window->ended < TSRI_CHUNKS_IN_FLIGHT;
}

/* Packs or lends the next chunk, if there is room for one. */
tsr_status tsri_outlet_fill(tsri_outlet *outlet, tsri_flow *flow);

/* Sends the chunk that has been filled and flushed. */
tsr_status tsri_outlet_post(tsri_outlet *outlet, tsri_flow *flow);

/* Notes which chunks the other end is done with. */
tsr_status tsri_outlet_reap(tsri_outlet *outlet, tsri_flow *flow);

static inline bool tsri_outlet_done(const tsri_outlet *outlet)
{
    return !outlet->window.cursor.part && !outlet->filled && outlet->settled >= outlet->to_settle &&
           outlet->window.begun == outlet->window.ended;
}

/* Over a wire, asks for the next chunk, if there is room for one. */
tsr_status tsri_inlet_post(tsri_inlet *inlet, tsri_flow *flow);

/* Gives an empty inlet its next chunk, if that has come. */
tsr_status tsri_inlet_open(tsri_inlet *inlet, tsri_flow *flow);

/* Hands back a spent chunk. */
tsr_status tsri_inlet_release(tsri_inlet *inlet, tsri_flow *flow);

/* Opens the sink's inlets, and says whether all have something to read. */
tsr_status tsri_sink_open(tsri_sink *sink, tsri_flow *flow, bool *ready);

/* Copies or reduces what has come, up to `budget` bytes. */
tsr_status tsri_sink_drain(tsri_sink *sink, tsri_flow *flow, size_t budget);

#endif
