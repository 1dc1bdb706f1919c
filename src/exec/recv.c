/* The receiving end of a channel: turns the chunks that come into tasks that write the targets. */
#include "base/inline.h"
#include "comm/shm/attach.h"
#include "exec/scatter.h"
#include "exec/state.h"

tsr_status tsri_recv_post(tsri_recv_conn *conn, tsri_run *run)
{
    tsri_pipeline *pipeline = &conn->pipeline;
    if (!tsri_pipeline_has_room(pipeline))
        return TSR_OK;
    (void)tsri_pipeline_begin(pipeline, run);
    run->progressed = true;
    return tsri_pipeline_post(pipeline, run, conn->rank);
}

static tsri_chunk *oldest_chunk(tsri_recv_conn *conn)
{
    return &conn->pipeline.chunks[conn->pipeline.ended % TSRI_CHUNKS_IN_FLIGHT];
}

static tsr_status open_message(tsri_recv_conn *conn, tsri_run *run)
{
    tsri_chunk *chunk = oldest_chunk(conn);
    bool arrived = conn->pipeline.ended != conn->pipeline.begun;
    if (chunk->pending)
        TSRI_TRY(tsri_pipeline_test(&conn->pipeline, run, &arrived));
    if (arrived) {
        tsri_message message = tsri_chunk_next(chunk, &conn->pipeline, run);
        conn->state = message.in_place ? TSRI_RECV_IN_PLACE : TSRI_RECV_PACKED;
        conn->data = message.data;
        conn->bytes = message.bytes;
        run->progressed = true;
    }
    return TSR_OK;
}

static tsr_status open_conn(tsri_recv_conn *conn, tsri_run *run)
{
    const tsri_device *device = run->device;
    tsri_peer *peer = conn->peer;
    if (!peer)
        return open_message(conn, run);
    TSRI_TRY(tsri_peer_inbox(peer, run->lane, &conn->mailbox));
    const tsri_slot *slot = conn->mailbox ? tsri_mailbox_peek(conn->mailbox, &conn->data) : NULL;
    if (!slot)
        return TSR_OK;
    if (slot->tag != conn->pipeline.tag)
        return tsri_out_of_step(conn->rank);
    int index = (int)(conn->mailbox->taken % TSRI_SLOT_BUFFERS);
    if (device->await)
        TSRI_TRY(device->await(device->self, peer, TSRI_POSTED, index, run->stream, slot->fence));
    run->progressed = true;
    conn->state = slot->view_count ? TSRI_RECV_EXPOSED : TSRI_RECV_PACKED;
    conn->views_left = slot->view_count;
    if (conn->rank < run->context->rank)
        run->tuner.chosen = slot->attaching;
    conn->view = &slot->first_view;
    conn->next_view = (const tsri_remote_view *)conn->data;
    if (device->slot_data && !slot->view_count)
        conn->data = device->slot_data(device->self, peer, false, index, &conn->bytes);
    conn->bytes = slot->bytes;
    return TSR_OK;
}

tsr_status tsri_recv_release(tsri_recv_conn *conn, tsri_run *run)
{
    const tsri_device *device = run->device;
    tsri_peer *peer = conn->peer;
    conn->state = TSRI_RECV_EMPTY;
    if (!peer) {
        conn->pipeline.ended++;
        return TSR_OK;
    }
    int index = (int)(conn->mailbox->taken % TSRI_SLOT_BUFFERS);
    if (device->signal)
        TSRI_TRY(device->signal(device->self, peer, TSRI_RELEASED, index, run->stream,
                                &conn->mailbox->inbound->fences[index]));
    run->unflushed = true;
    tsri_peer_release(peer, conn->mailbox);
    return TSR_OK;
}

/* A stretch of one tensor that every connection can supply. */
typedef struct stretch {
    const tsri_part *part;
    const tsri_buffer *source; /* Of this rank's first term. */
    const tsri_view *target;
    int64_t count;
    int remote_count;  /* Connections that are read by cross-memory attach. */
    bool reads_peers;  /* Some connection is read in the sender's own buffer. */
    bool needs_kernel; /* Otherwise the data goes straight into the target, or is there already. */
} stretch;

tsr_status tsri_recv_open(tsri_recv_channel *channel, tsri_run *run, bool *ready)
{
    *ready = true;
    for (tsri_recv_conn *conn = channel->conns; conn < channel->conns + channel->count; conn++) {
        if (conn->state == TSRI_RECV_EMPTY)
            TSRI_TRY(open_conn(conn, run));
        *ready &= conn->state != TSRI_RECV_EMPTY && conn->state != TSRI_RECV_CONSUMED;
    }
    return TSR_OK;
}

static tsr_status measure(tsri_recv_channel *channel, const tsri_run *run, size_t budget,
                          stretch *s)
{
    const tsri_device *device = run->device;
    const tsri_part *part = channel->cursor.part;
    *s = (stretch){.part = part,
                   .source = tsri_run_source(run, &channel->cursor),
                   .target = &tsri_run_target(run, &channel->cursor)->view,
                   .needs_kernel = true};
    uint64_t bytes =
        TSRI_MIN((uint64_t)tsri_cursor_left(&channel->cursor) * part->wire_size, budget);
    for (tsri_recv_conn *conn = channel->conns; conn < channel->conns + channel->count; conn++) {
        if (conn->state == TSRI_RECV_EXPOSED) {
            TSRI_TRY(
                device->resolve(device->self, conn->peer, conn->view, &conn->data, &conn->remote));
            s->remote_count += conn->remote;
            s->reads_peers = true;
        } else if (conn->state != TSRI_RECV_LOCAL) {
            bytes = TSRI_MIN(bytes, conn->bytes);
            s->needs_kernel = conn->state != TSRI_RECV_IN_PLACE;
        }
    }
    s->count = TSRI_MAX((int64_t)(bytes / part->wire_size), 1);
    if (!s->remote_count)
        return TSR_OK;
    size_t size = tsr_dtype_size(part->from_dtype);
    s->needs_kernel = part->reduction || part->from_dtype != part->to_dtype ||
                      tsri_part_contiguous_bytes(part, channel->cursor.box, s->target->stride) <
                          TSRI_LEAST_ATTACH_RUN;
    if (s->needs_kernel)
        s->count =
            TSRI_MIN(s->count, (int64_t)(TSRI_BOUNCE_BYTES / size / (size_t)s->remote_count));
    return TSR_OK;
}

/* A slice that is `offset` elements into a stretch. */
typedef struct arrival {
    const tsri_recv_channel *channel;
    tsri_run *run;
    const stretch *stretch;
    tsri_slice slice;
    int64_t offset;
    tsri_task task; /* Has the slice's extent. */
} arrival;

/* The view of the slice in a tensor or, if `box` is not NULL, that of a strided box within it. */
TSRI_INLINE void view_in_tensor(const arrival *a, const tsri_strided_box *box, tsri_side side,
                                char *data, const int64_t *stride, tsri_view *view)
{
    tsri_view_at(data, stride, a->stretch->part->ndim,
                 side == TSRI_SENDER ? a->slice.from : a->slice.to, view);
    if (box)
        tsri_strided_box_view(box, side, view);
}

/* Points the task at each connection's data. */
TSRI_INLINE tsr_status gather_inputs(const arrival *a, const tsri_strided_box *box, tsri_task *task)
{
    const stretch *s = a->stretch;
    const tsri_part *part = s->part;
    char *bounce = a->run->context->bounce;
    size_t own_terms = 0;
    for (int i = 0; i < a->channel->count; i++) {
        const tsri_recv_conn *conn = &a->channel->conns[i];
        tsri_view *input = &a->run->inputs[i];
        if (conn->state == TSRI_RECV_LOCAL) {
            const tsri_view *tensor = &s->source[own_terms++ * part->repeat].view;
            view_in_tensor(a, box, TSRI_SENDER, tensor->data, tensor->stride, input);
        } else if (conn->state != TSRI_RECV_EXPOSED) {
            tsri_view_packed(conn->data + a->offset * part->wire_size, part->ndim, a->slice.extent,
                             part->wire_size, input);
            if (box)
                tsri_strided_box_view(box, TSRI_PACKED, input);
            task->in_dtype = part->wire_dtype;
        } else if (!conn->remote) {
            view_in_tensor(a, box, TSRI_SENDER, conn->data, conn->view->stride, input);
        } else {
            size_t size = tsr_dtype_size(part->from_dtype);
            tsri_view remote;
            view_in_tensor(a, box, TSRI_SENDER, conn->data, conn->view->stride, &remote);
            tsri_view_packed(bounce, task->ndim, task->extent, size, input);
            TSRI_TRY(tsri_attach_read(conn->peer, task->ndim, task->extent, size, &remote,
                                      s->needs_kernel ? input : &task->out));
            bounce += s->needs_kernel ? (size_t)a->slice.count * size : 0;
        }
    }
    return TSR_OK;
}

TSRI_INLINE tsr_status write_box(const arrival *a, const tsri_strided_box *box, tsri_task *task)
{
    const stretch *s = a->stretch;
    view_in_tensor(a, box, TSRI_RECEIVER, s->target->data, s->target->stride, &task->out);
    TSRI_TRY(gather_inputs(a, box, task));
    task->result_dtype = s->part->reduction ? s->part->result_dtype : task->in_dtype;
    return s->needs_kernel ? tsri_run_add_task(a->run, task) : TSR_OK;
}

static tsr_status write_strided_box(void *user, const tsri_strided_box *box)
{
    const arrival *a = user;
    tsri_task task = a->task;
    tsri_strided_box_shape(box, &task);
    return write_box(a, box, &task);
}

static tsr_status write_stretch(tsri_recv_channel *channel, tsri_run *run, const stretch *s)
{
    const tsri_part *part = s->part;
    arrival a;
    a.channel = channel;
    a.run = run;
    a.stretch = s;
    a.slice.extent = a.task.extent;
    tsri_task_begin(&a.task, part, channel->count, run->inputs, part->to_dtype);
    a.task.reduction = part->reduction;
    a.task.streaming = run->streaming;
    for (a.offset = 0; a.offset < s->count; a.offset += a.slice.count) {
        tsri_cursor_take(&channel->cursor, s->count - a.offset, &a.slice);
        TSRI_TRY(tsri_part_is_scattered(part)
                     ? tsri_slice_scatter(part, &a.slice, write_strided_box, &a)
                     : write_box(&a, NULL, &a.task));
    }
    return TSR_OK;
}

static tsr_status check_senders(const tsri_recv_channel *channel)
{
    for (const tsri_recv_conn *conn = channel->conns; conn < channel->conns + channel->count;
         conn++)
        if (conn->state == TSRI_RECV_EXPOSED)
            TSRI_TRY(tsri_peer_check_failure(conn->peer));
    return TSR_OK;
}

/* A sender that fails hands its buffers back to its caller. A thread first waits for those who are
 * reading them. What was read from a process meanwhile is not trusted. */
static tsr_status write_from_peers(tsri_recv_channel *channel, tsri_run *run, const stretch *s)
{
    if (!run->reading)
        atomic_fetch_add(&run->context->segment->reading, 1);
    run->reading = true;
    tsr_status status = check_senders(channel);
    if (status == TSR_OK)
        status = write_stretch(channel, run, s);
    tsri_peer_fence(); /* The states must not be read before the data. */
    return status == TSR_OK ? check_senders(channel) : status;
}

static tsr_status consume(tsri_recv_conn *conn, tsri_run *run, const tsri_part *part, size_t bytes,
                          bool part_ended)
{
    run->traffic.recv_bytes += bytes;
    run->traffic.recv_parts += part_ended && !part->skipped;
    if (conn->state == TSRI_RECV_EXPOSED) {
        if (part_ended)
            conn->view = conn->next_view++;
        conn->views_left -= part_ended;
        if (conn->views_left)
            return TSR_OK;
    } else {
        /* A message is aligned, unless it is in place, in which case the part ends with it. */
        uintptr_t end = (uintptr_t)conn->data + bytes;
        size_t used = part_ended ? bytes + (tsri_round_up(end, TSRI_PART_ALIGNMENT) - end) : bytes;
        if (used < conn->bytes) {
            conn->data += used;
            conn->bytes -= used;
            return TSR_OK;
        }
    }
    if (!conn->peer && tsri_chunk_has_more(oldest_chunk(conn), run)) {
        conn->state = TSRI_RECV_EMPTY;
        return TSR_OK;
    }
    conn->state = TSRI_RECV_CONSUMED;
    return run->device->streams ? TSR_OK : tsri_recv_release(conn, run);
}

tsr_status tsri_recv_drain(tsri_recv_channel *channel, tsri_run *run, size_t budget)
{
    while (budget && channel->cursor.part) {
        bool ready;
        TSRI_TRY(tsri_recv_open(channel, run, &ready));
        if (!ready)
            break;
        stretch s;
        TSRI_TRY(measure(channel, run, budget, &s));
        TSRI_TRY(s.reads_peers ? write_from_peers(channel, run, &s)
                               : write_stretch(channel, run, &s));
        size_t bytes = (size_t)s.count * s.part->wire_size;
        for (tsri_recv_conn *conn = channel->conns; conn < channel->conns + channel->count; conn++)
            if (conn->state != TSRI_RECV_LOCAL)
                TSRI_TRY(consume(conn, run, s.part, bytes, !channel->cursor.done));
        budget -= TSRI_MIN(budget, bytes);
        run->progressed = true;
    }
    return TSR_OK;
}
