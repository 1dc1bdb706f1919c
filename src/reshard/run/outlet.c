/* The sending end of a lane. */
#include <string.h>

#include "comm/shm/attach.h"
#include "reshard/run/link.h"

static void count_sent(tsri_flow *flow, const tsri_cursor *cursor, int64_t count)
{
    flow->traffic.send_pieces += cursor->done == 0;
    flow->traffic.send_bytes += (uint64_t)count * cursor->part->wire_size;
}

/* Packs as much of the current part as fits in [*end, capacity), and moves `end` past it. */
static tsr_status pack(tsri_cursor *cursor, tsri_flow *flow, char *data, size_t capacity,
                       size_t *end)
{
    const tsri_part *part = cursor->part;
    const tsri_view *tensor = tsri_flow_view(flow, part, part->from_store);
    int64_t count =
        TSRI_MIN(tsri_cursor_left(cursor), (int64_t)((capacity - *end) / part->wire_size));
    count_sent(flow, cursor, count);
    tsri_view input;
    tsri_task task;
    tsri_task_begin(&task, part, 1, &input, part->wire_dtype);
    while (count) {
        tsri_slice slice;
        slice.extent = task.extent;
        tsri_cursor_take(cursor, count, &slice);
        tsri_view_at(tensor->data, tensor->stride, part->ndim, slice.from, &input);
        tsri_view_packed(data + *end, part->ndim, slice.extent, part->wire_size, &task.out);
        TSRI_TRY(tsri_flow_add(flow, &task));
        *end += (size_t)slice.count * part->wire_size;
        count -= slice.count;
    }
    return TSR_OK;
}

static tsr_status fill_message(tsri_outlet *outlet, tsri_flow *flow)
{
    tsri_cursor *cursor = &outlet->window.cursor;
    tsri_message *message = tsri_window_begin(&outlet->window, flow, true);
    if (message->in_place) {
        int64_t count = (int64_t)(message->bytes / cursor->part->wire_size);
        count_sent(flow, cursor, count);
        tsri_cursor_skip(cursor, count);
        return TSR_OK;
    }
    for (size_t end = 0; end < message->bytes; end = tsri_round_up(end, TSRI_PART_ALIGNMENT))
        TSRI_TRY(pack(cursor, flow, message->data, message->bytes, &end));
    return TSR_OK;
}

/* Whether the device lends the part at the cursor. One that has begun to be packed is not. */
static bool lends(const tsri_outlet *outlet, const tsri_flow *flow, tsri_loan *loan)
{
    const tsri_part *part = outlet->window.cursor.part;
    if (!part || outlet->window.cursor.done || flow->packets)
        return false;
    const tsri_view *tensor = tsri_flow_view(flow, part, part->from_store);
    int outer;
    tsri_offer offer = {tensor->data, tsri_part_bytes(part),
                        tsri_run_bytes(part->ndim, part->boxes, tensor->stride,
                                       tsr_dtype_size(part->from_dtype), &outer),
                        flow->method.attach};
    for (int d = 0; d < part->ndim; d++)
        loan->stride[d] = tensor->stride[d];
    return flow->device->lend(flow->device->self, outlet->peer, &offer, loan);
}

static tsr_status fill_slot(tsri_outlet *outlet, tsri_flow *flow, char *payload)
{
    const tsri_device *device = flow->device;
    tsri_cursor *cursor = &outlet->window.cursor;
    tsri_slot *slot = outlet->slot;
    size_t capacity = flow->packets ? TSRI_PACKET_SLOT_BYTES : outlet->peer->slot_bytes;
    tsri_loan loan = {0};
    uint32_t loans = 0;
    for (; (loans + 1) * sizeof loan <= capacity && lends(outlet, flow, &loan); loans++) {
        memcpy(payload + loans * sizeof loan, &loan,
               offsetof(tsri_loan, stride) + cursor->part->ndim * sizeof(int64_t));
        count_sent(flow, cursor, cursor->part->count);
        tsri_cursor_skip(cursor, cursor->part->count);
    }
    size_t bytes = 0;
    if (!loans) {
        int index = (int)(outlet->peer->posted % TSRI_SLOTS);
        char *data = device->staging
                         ? device->staging(device->self, outlet->peer, true, index, &capacity)
                         : payload;
        do {
            bytes = tsri_round_up(bytes, TSRI_PART_ALIGNMENT);
            TSRI_TRY(pack(cursor, flow, data, capacity, &bytes));
        } while (cursor->part && tsri_round_up(bytes, TSRI_PART_ALIGNMENT) < capacity &&
                 !lends(outlet, flow, &loan));
    }
    slot->tag = outlet->window.tag;
    slot->bytes = (uint32_t)bytes;
    slot->loan_count = loans;
    slot->attaching = flow->method.attach;
    return TSR_OK;
}

tsr_status tsri_outlet_fill(tsri_outlet *outlet, tsri_flow *flow)
{
    if (outlet->filled || !tsri_window_has_room(&outlet->window))
        return TSR_OK;
    char *payload = NULL;
    if (outlet->peer) {
        /* A device must first have awaited the slot's last reader. */
        if (flow->device->await && outlet->peer->posted - outlet->settled == TSRI_SLOTS)
            return TSR_OK;
        outlet->slot = tsri_peer_reserve(outlet->peer, &payload);
        if (!outlet->slot)
            return TSR_OK;
    }
    outlet->filled = flow->progressed = true;
    return outlet->peer ? fill_slot(outlet, flow, payload) : fill_message(outlet, flow);
}

tsr_status tsri_outlet_post(tsri_outlet *outlet, tsri_flow *flow)
{
    const tsri_device *device = flow->device;
    if (!outlet->filled)
        return TSR_OK;
    outlet->filled = false;
    flow->progressed = true;
    if (!outlet->peer) {
        const tsr_transport *transport = device->wire->transport;
        tsri_message *message =
            &outlet->window.messages[(outlet->window.begun - 1) % TSRI_CHUNKS_IN_FLIGHT];
        TSRI_TRY(transport->send(transport->user, outlet->rank,
                                 tsri_window_wire_tag(&outlet->window), message->data,
                                 message->bytes, &message->request));
        message->pending = true;
        return TSR_OK;
    }
    if (device->signal)
        TSRI_TRY(device->signal(device->self, outlet->peer, TSRI_POSTED,
                                (int)(outlet->peer->posted % TSRI_SLOTS), flow->stream,
                                &outlet->slot->fence));
    flow->unflushed = true;
    if (device->await || outlet->slot->loan_count)
        outlet->to_settle = outlet->peer->posted + 1;
    if (flow->packets)
        tsri_peer_spread_packets(outlet->peer, outlet->slot);
    tsri_peer_post(outlet->peer, outlet->slot);
    return TSR_OK;
}

tsr_status tsri_outlet_reap(tsri_outlet *outlet, tsri_flow *flow)
{
    const tsri_device *device = flow->device;
    for (bool done = true; done && outlet->window.ended != outlet->window.begun;) {
        TSRI_TRY(tsri_window_test(&outlet->window, flow, &done));
        outlet->window.ended += done;
        flow->progressed |= done;
    }
    if (outlet->settled >= outlet->to_settle)
        return TSR_OK;
    tsri_peer *peer = outlet->peer;
    tsri_peer_reclaim(peer);
    for (; outlet->settled < peer->reclaimed; outlet->settled++) {
        int index = (int)(outlet->settled % TSRI_SLOTS);
        if (device->await)
            TSRI_TRY(device->await(device->self, peer, TSRI_RELEASED, index, flow->stream,
                                   peer->outbound->fences[index]));
        flow->progressed = true;
    }
    return TSR_OK;
}
