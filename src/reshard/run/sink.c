/* Turns what a lane's inlets hold into tasks that write this rank's tensors. */
#include "comm/shm/attach.h"
#include "reshard/run/link.h"

/* A stretch of one part that every inlet can supply. */
typedef struct stretch {
    const tsri_part *part;
    int64_t count;
    int remote_count; /* Inlets that are read by cross-memory attach. */
    bool borrows;
    bool needs_kernel; /* Else the data goes straight into the target, or is there already. */
} stretch;

tsr_status tsri_sink_open(tsri_sink *sink, tsri_flow *flow, bool *ready)
{
    *ready = true;
    for (tsri_inlet *inlet = sink->inlets; inlet < sink->inlets + sink->inlet_count; inlet++) {
        if (inlet->state == TSRI_INLET_EMPTY)
            TSRI_TRY(tsri_inlet_open(inlet, flow));
        *ready &= inlet->state != TSRI_INLET_EMPTY && inlet->state != TSRI_INLET_SPENT;
    }
    return TSR_OK;
}

static tsr_status measure(tsri_sink *sink, const tsri_flow *flow, size_t budget, stretch *s)
{
    const tsri_device *device = flow->device;
    const tsri_part *part = sink->cursor.part;
    *s = (stretch){.part = part, .needs_kernel = true};
    uint64_t bytes = TSRI_MIN((uint64_t)tsri_cursor_left(&sink->cursor) * part->wire_size, budget);
    for (tsri_inlet *inlet = sink->inlets; inlet < sink->inlets + sink->inlet_count; inlet++) {
        if (inlet->state == TSRI_INLET_LENT) {
            TSRI_TRY(device->borrow(device->self, inlet->peer, inlet->loan, &inlet->data,
                                    &inlet->remote));
            s->remote_count += inlet->remote;
            s->borrows = true;
        } else if (inlet->state != TSRI_INLET_OWN) {
            bytes = TSRI_MIN(bytes, inlet->bytes);
            s->needs_kernel = inlet->state != TSRI_INLET_IN_PLACE;
        }
    }
    s->count = TSRI_MAX((int64_t)(bytes / part->wire_size), 1);
    if (!s->remote_count)
        return TSR_OK;
    size_t size = tsr_dtype_size(part->from_dtype);
    const tsri_view *target = tsri_flow_view(flow, part, part->to_store);
    int outer;
    s->needs_kernel = part->reduction || part->from_dtype != part->to_dtype ||
                      tsri_run_bytes(part->ndim, tsri_box_extent(part, sink->cursor.box),
                                     target->stride, size, &outer) < TSRI_LEAST_ATTACH_RUN;
    if (s->needs_kernel)
        s->count =
            TSRI_MIN(s->count, (int64_t)(TSRI_BOUNCE_BYTES / size / (size_t)s->remote_count));
    return TSR_OK;
}

/* Points the task at each inlet's data for a slice that is `offset` elements into the stretch. */
static tsr_status gather_inputs(const tsri_sink *sink, tsri_flow *flow, const stretch *s,
                                const tsri_slice *slice, int64_t offset, tsri_task *task)
{
    const tsri_part *part = s->part;
    char *bounce = flow->context->bounce;
    unsigned own_store = part->from_store;
    for (int i = 0; i < sink->inlet_count; i++) {
        const tsri_inlet *inlet = &sink->inlets[i];
        tsri_view *input = &flow->inputs[i];
        if (inlet->state == TSRI_INLET_OWN) {
            const tsri_view *tensor = tsri_flow_view(flow, part, own_store++);
            tsri_view_at(tensor->data, tensor->stride, part->ndim, slice->from, input);
        } else if (inlet->state != TSRI_INLET_LENT) {
            tsri_view_packed(inlet->data + offset * part->wire_size, part->ndim, slice->extent,
                             part->wire_size, input);
            task->in_dtype = part->wire_dtype;
        } else if (!inlet->remote) {
            tsri_view_at(inlet->data, inlet->loan->stride, part->ndim, slice->from, input);
        } else {
            size_t size = tsr_dtype_size(part->from_dtype);
            tsri_view remote;
            tsri_view_at(inlet->data, inlet->loan->stride, part->ndim, slice->from, &remote);
            tsri_view_packed(bounce, part->ndim, slice->extent, size, input);
            TSRI_TRY(tsri_attach_read(inlet->peer, part->ndim, slice->extent, size, &remote,
                                      s->needs_kernel ? input : &task->out));
            bounce += s->needs_kernel ? (size_t)slice->count * size : 0;
        }
    }
    return TSR_OK;
}

static tsr_status write_stretch(tsri_sink *sink, tsri_flow *flow, const stretch *s)
{
    const tsri_part *part = s->part;
    const tsri_view *target = tsri_flow_view(flow, part, part->to_store);
    tsri_task task;
    tsri_task_begin(&task, part, sink->inlet_count, flow->inputs, part->to_dtype);
    task.reduction = part->reduction;
    task.streaming = flow->streaming;
    for (int64_t offset = 0; offset < s->count;) {
        tsri_slice slice;
        slice.extent = task.extent;
        tsri_cursor_take(&sink->cursor, s->count - offset, &slice);
        tsri_view_at(target->data, target->stride, part->ndim, slice.to, &task.out);
        TSRI_TRY(gather_inputs(sink, flow, s, &slice, offset, &task));
        task.result_dtype = part->reduction ? part->result_dtype : task.in_dtype;
        if (s->needs_kernel)
            TSRI_TRY(tsri_flow_add(flow, &task));
        offset += slice.count;
    }
    return TSR_OK;
}

static tsr_status check_lenders(const tsri_sink *sink)
{
    for (const tsri_inlet *inlet = sink->inlets; inlet < sink->inlets + sink->inlet_count; inlet++)
        if (inlet->state == TSRI_INLET_LENT)
            TSRI_TRY(tsri_peer_check_failure(inlet->peer));
    return TSR_OK;
}

/* A lender that fails hands its buffers back to its caller. A thread first waits for those who
 * are reading them; what was read from a process meanwhile is not trusted. */
static tsr_status write_borrowed(tsri_sink *sink, tsri_flow *flow, const stretch *s)
{
    if (!flow->borrowing)
        atomic_fetch_add(&flow->context->segment->borrowing, 1);
    flow->borrowing = true;
    tsr_status status = check_lenders(sink);
    if (status == TSR_OK)
        status = write_stretch(sink, flow, s);
    return status == TSR_OK ? check_lenders(sink) : status;
}

static tsr_status consume(tsri_inlet *inlet, tsri_flow *flow, size_t bytes, bool part_ended)
{
    flow->traffic.recv_bytes += bytes;
    flow->traffic.recv_pieces += part_ended;
    if (inlet->state == TSRI_INLET_LENT) {
        inlet->loan += part_ended;
        inlet->loans_left -= part_ended;
        if (inlet->loans_left)
            return TSR_OK;
    } else {
        /* A chunk is aligned, unless it is in place, in which case the part ends with it. */
        uintptr_t end = (uintptr_t)inlet->data + bytes;
        size_t used = part_ended ? bytes + (tsri_round_up(end, TSRI_PART_ALIGNMENT) - end) : bytes;
        if (used < inlet->bytes) {
            inlet->data += used;
            inlet->bytes -= used;
            return TSR_OK;
        }
    }
    inlet->state = TSRI_INLET_SPENT;
    return flow->device->flush ? TSR_OK : tsri_inlet_release(inlet, flow);
}

tsr_status tsri_sink_drain(tsri_sink *sink, tsri_flow *flow, size_t budget)
{
    while (budget && sink->cursor.part) {
        bool ready;
        TSRI_TRY(tsri_sink_open(sink, flow, &ready));
        if (!ready)
            break;
        stretch s;
        TSRI_TRY(measure(sink, flow, budget, &s));
        TSRI_TRY(s.borrows ? write_borrowed(sink, flow, &s) : write_stretch(sink, flow, &s));
        size_t bytes = (size_t)s.count * s.part->wire_size;
        for (tsri_inlet *inlet = sink->inlets; inlet < sink->inlets + sink->inlet_count; inlet++)
            if (inlet->state != TSRI_INLET_OWN)
                TSRI_TRY(consume(inlet, flow, bytes, sink->cursor.part != s.part));
        budget -= TSRI_MIN(budget, bytes);
        flow->progressed = true;
    }
    return TSR_OK;
}
