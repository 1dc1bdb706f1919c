/* The receiving end of a lane, from one rank. */
#include "reshard/run/link.h"

tsr_status tsri_inlet_post(tsri_inlet *inlet, tsri_flow *flow)
{
    tsri_window *window = &inlet->window;
    if (!tsri_window_has_room(window))
        return TSR_OK;
    tsri_message *message = tsri_window_begin(window, flow, false);
    for (size_t end = 0; end < message->bytes; end = tsri_round_up(end, TSRI_PART_ALIGNMENT)) {
        size_t size = window->cursor.part->wire_size;
        int64_t count =
            TSRI_MIN(tsri_cursor_left(&window->cursor), (int64_t)((message->bytes - end) / size));
        tsri_cursor_skip(&window->cursor, count);
        end += (size_t)count * size;
    }
    const tsr_transport *transport = flow->device->wire->transport;
    TSRI_TRY(transport->receive(transport->user, inlet->rank, tsri_window_wire_tag(window),
                                message->data, message->bytes, &message->request));
    message->pending = flow->progressed = true;
    return TSR_OK;
}

static tsr_status open_message(tsri_inlet *inlet, tsri_flow *flow)
{
    bool arrived;
    TSRI_TRY(tsri_window_test(&inlet->window, flow, &arrived));
    if (arrived) {
        const tsri_message *message =
            &inlet->window.messages[inlet->window.ended % TSRI_CHUNKS_IN_FLIGHT];
        inlet->state = message->in_place ? TSRI_INLET_IN_PLACE : TSRI_INLET_PACKED;
        inlet->data = message->data;
        inlet->bytes = message->bytes;
        flow->progressed = true;
    }
    return TSR_OK;
}

tsr_status tsri_inlet_open(tsri_inlet *inlet, tsri_flow *flow)
{
    const tsri_device *device = flow->device;
    tsri_peer *peer = inlet->peer;
    if (!peer)
        return open_message(inlet, flow);
    const tsri_slot *slot = flow->packets ? tsri_peer_collect_packets(peer, &inlet->data)
                                          : tsri_peer_peek(peer, &inlet->data);
    if (!slot)
        return TSR_OK;
    if (slot->tag != inlet->window.tag)
        return tsri_out_of_step(inlet->rank);
    int index = (int)(peer->taken % TSRI_SLOTS);
    if (device->await)
        TSRI_TRY(device->await(device->self, peer, TSRI_POSTED, index, flow->stream, slot->fence));
    flow->progressed = true;
    inlet->state = slot->loan_count ? TSRI_INLET_LENT : TSRI_INLET_PACKED;
    inlet->loans_left = slot->loan_count;
    if (inlet->rank < flow->context->rank)
        flow->method.chosen = slot->attaching;
    inlet->loan = (const tsri_loan *)inlet->data;
    if (device->staging && !slot->loan_count)
        inlet->data = device->staging(device->self, peer, false, index, &inlet->bytes);
    inlet->bytes = slot->bytes;
    return TSR_OK;
}

tsr_status tsri_inlet_release(tsri_inlet *inlet, tsri_flow *flow)
{
    const tsri_device *device = flow->device;
    tsri_peer *peer = inlet->peer;
    inlet->state = TSRI_INLET_EMPTY;
    if (!peer) {
        inlet->window.ended++;
        return TSR_OK;
    }
    int index = (int)(peer->taken % TSRI_SLOTS);
    if (device->signal)
        TSRI_TRY(device->signal(device->self, peer, TSRI_RELEASED, index, flow->stream,
                                &peer->inbound->fences[index]));
    flow->unflushed = true;
    tsri_peer_release(peer);
    return TSR_OK;
}
