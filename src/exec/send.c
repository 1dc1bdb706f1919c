/* The sending end of a channel. */
#include <string.h>

#include "exec/scatter.h"
#include "exec/state.h"

static void count_sent(tsri_run *run, const tsri_cursor *cursor, int64_t count)
{
    run->traffic.send_parts += !cursor->done && !cursor->part->skipped;
    run->traffic.send_bytes += (uint64_t)count * cursor->part->wire_size;
}

/* A task that would pack a slice if it were plain. */
typedef struct packing {
    tsri_run *run;
    const tsri_task *plain;
} packing;

static tsr_status pack_strided_box(void *user, const tsri_strided_box *box)
{
    const packing *p = user;
    tsri_task task = *p->plain;
    tsri_view input = *task.inputs;
    task.inputs = &input;
    tsri_strided_box_shape(box, &task);
    tsri_strided_box_view(box, TSRI_SENDER, &input);
    tsri_strided_box_view(box, TSRI_PACKED, &task.out);
    return tsri_run_add_task(p->run, &task);
}

/* Packs as much of this repetition as fits in [*end, capacity), and moves `end` past it. */
static tsr_status pack(tsri_cursor *cursor, tsri_run *run, char *data, size_t capacity, size_t *end)
{
    const tsri_part *part = cursor->part;
    const tsri_view *tensor = &tsri_run_source(run, cursor)->view;
    int64_t count =
        TSRI_MIN(tsri_cursor_left(cursor), (int64_t)((capacity - *end) / part->wire_size));
    count_sent(run, cursor, count);
    tsri_view input;
    tsri_task task;
    tsri_task_begin(&task, part, 1, &input, part->wire_dtype);
    while (count) {
        tsri_slice slice;
        slice.extent = task.extent;
        tsri_cursor_take(cursor, count, &slice);
        tsri_view_at(tensor->data, tensor->stride, part->ndim, slice.from, &input);
        tsri_view_packed(data + *end, part->ndim, slice.extent, part->wire_size, &task.out);
        TSRI_TRY(part->scattered[TSRI_SENDER]
                     ? tsri_slice_scatter(part, &slice, pack_strided_box, &(packing){run, &task})
                     : tsri_run_add_task(run, &task));
        *end += (size_t)slice.count * part->wire_size;
        count -= slice.count;
    }
    return TSR_OK;
}

static tsr_status fill_message(tsri_cursor *cursor, tsri_run *run, const tsri_message *message)
{
    if (message->in_place)
        count_sent(run, cursor, (int64_t)(message->bytes / cursor->part->wire_size));
    for (size_t end = 0; !message->in_place && end < message->bytes;
         end = tsri_round_up(end, TSRI_PART_ALIGNMENT))
        TSRI_TRY(pack(cursor, run, message->data, message->bytes, &end));
    return TSR_OK;
}

static tsr_status fill_chunk(tsri_pipeline *pipeline, tsri_run *run)
{
    for (tsri_chunk rest = tsri_pipeline_begin(pipeline, run); tsri_chunk_has_more(&rest, run);) {
        tsri_cursor cursor = rest.cursor;
        tsri_message message = tsri_chunk_next(&rest, pipeline, run);
        TSRI_TRY(fill_message(&cursor, run, &message));
    }
    return TSR_OK;
}

/* Whether the device exposes the part at the cursor. One that has begun to be packed is not. */
static bool exposes(const tsri_send_conn *conn, const tsri_run *run, tsri_remote_view *view)
{
    const tsri_part *part = conn->pipeline.cursor.part;
    if (!conn->may_expose || !part || conn->pipeline.cursor.done || conn->mailbox->is_overflow)
        return false;
    const tsri_view *tensor = &tsri_run_source(run, &conn->pipeline.cursor)->view;
    tsri_send_source source = {tensor->data, tsri_part_bytes(part),
                               tsri_part_contiguous_bytes(part, 0, tensor->stride),
                               run->tuner.attach};
    for (int d = 0; d < part->ndim; d++)
        view->stride[d] = tensor->stride[d];
    return run->device->expose(run->device->self, conn->peer, &source, view);
}

static tsr_status fill_slot(tsri_send_conn *conn, tsri_run *run, char *payload)
{
    const tsri_device *device = run->device;
    tsri_cursor *cursor = &conn->pipeline.cursor;
    tsri_slot *slot = conn->slot;
    size_t capacity = conn->mailbox->slot_bytes;
    tsri_remote_view view = {0};
    uint32_t views = 0;
    for (; (views + 1) * sizeof view <= capacity && exposes(conn, run, &view); views++) {
        memcpy(views ? payload + (views - 1) * sizeof view : (char *)&slot->first_view, &view,
               offsetof(tsri_remote_view, stride) + cursor->part->ndim * sizeof(int64_t));
        count_sent(run, cursor, cursor->part->count);
        tsri_cursor_skip(cursor, cursor->part->count);
    }
    size_t bytes = 0;
    if (!views) {
        int index = (int)(conn->mailbox->posted % TSRI_SLOT_BUFFERS);
        char *data = device->slot_data
                         ? device->slot_data(device->self, conn->peer, true, index, &capacity)
                         : payload;
        do {
            bytes = tsri_round_up(bytes, TSRI_PART_ALIGNMENT);
            TSRI_TRY(pack(cursor, run, data, capacity, &bytes));
        } while (cursor->part && tsri_round_up(bytes, TSRI_PART_ALIGNMENT) < capacity &&
                 !exposes(conn, run, &view));
    }
    slot->tag = conn->pipeline.tag;
    slot->bytes = (uint32_t)bytes;
    slot->view_count = views;
    slot->attaching = run->tuner.attach;
    return TSR_OK;
}

/* A lane gets another mailbox only once all its slots have been released. */
static void find_mailbox(tsri_send_conn *conn, const tsri_run *run)
{
    tsri_mailbox *mailbox = tsri_peer_outbox(conn->peer, run->lane);
    if (mailbox != conn->mailbox) {
        conn->mailbox = mailbox;
        conn->settled = mailbox->posted;
        conn->to_settle = 0;
    }
}

tsr_status tsri_send_fill(tsri_send_conn *conn, tsri_run *run)
{
    if (conn->filled || !tsri_pipeline_has_room(&conn->pipeline))
        return TSR_OK;
    char *payload = NULL;
    if (conn->peer) {
        find_mailbox(conn, run);
        /* A device must first have awaited the slot's last reader. */
        if (run->device->await && conn->mailbox->posted - conn->settled == TSRI_SLOT_BUFFERS)
            return TSR_OK;
        conn->slot = tsri_mailbox_reserve(conn->mailbox, conn->mailbox->slot_bytes, &payload);
        if (!conn->slot)
            return TSR_OK;
    }
    conn->filled = run->progressed = true;
    return conn->peer ? fill_slot(conn, run, payload) : fill_chunk(&conn->pipeline, run);
}

tsr_status tsri_send_post(tsri_send_conn *conn, tsri_run *run)
{
    const tsri_device *device = run->device;
    if (!conn->filled)
        return TSR_OK;
    conn->filled = false;
    run->progressed = true;
    if (!conn->peer)
        return tsri_pipeline_post(&conn->pipeline, run, conn->rank);
    if (device->signal)
        TSRI_TRY(device->signal(device->self, conn->peer, TSRI_POSTED,
                                (int)(conn->mailbox->posted % TSRI_SLOT_BUFFERS), run->stream,
                                &conn->slot->fence));
    run->unflushed = true;
    if (device->await || conn->slot->view_count)
        conn->to_settle = conn->mailbox->posted + 1;
    tsri_peer_post(conn->peer, conn->mailbox, conn->slot);
    return TSR_OK;
}

tsr_status tsri_send_reap(tsri_send_conn *conn, tsri_run *run)
{
    const tsri_device *device = run->device;
    for (bool done = true; done && conn->pipeline.ended != conn->pipeline.begun;) {
        TSRI_TRY(tsri_pipeline_test(&conn->pipeline, run, &done));
        conn->pipeline.ended += done;
        run->progressed |= done;
    }
    if (conn->settled >= conn->to_settle)
        return TSR_OK;
    tsri_mailbox *mailbox = conn->mailbox;
    tsri_mailbox_reclaim(mailbox);
    for (; conn->settled < mailbox->reclaimed; conn->settled++) {
        int index = (int)(conn->settled % TSRI_SLOT_BUFFERS);
        if (device->await)
            TSRI_TRY(device->await(device->self, conn->peer, TSRI_RELEASED, index, run->stream,
                                   mailbox->outbound->fences[index]));
        run->progressed = true;
    }
    return TSR_OK;
}
