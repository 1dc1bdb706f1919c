/* How a lane is cut into messages for a wire. */
#include "reshard/run/link.h"

/* A lane's only part has nothing to be coalesced with, however small it is. */
static bool travels_alone(const tsri_wire *wire, const tsri_part *part, bool only)
{
    return only || tsri_part_bytes(part) >= wire->large_bytes;
}

bool tsri_travels_in_place(const tsri_device *device, const tsri_part *part, const tsri_part *first)
{
    return part->contiguous && device->wire->memory == device->memory &&
           travels_alone(device->wire, part, part == first && !part->next);
}

static size_t chunk_bytes(const tsri_window *window, const tsri_flow *flow)
{
    const tsri_part *part = window->cursor.part;
    uint64_t bytes = (uint64_t)tsri_cursor_left(&window->cursor) * part->wire_size;
    if (travels_alone(flow->device->wire, part, false))
        return TSRI_MIN(bytes, flow->chunk_bytes);
    for (part = part->next; part && !travels_alone(flow->device->wire, part, false);
         part = part->next) {
        if (tsri_round_up(bytes, TSRI_PART_ALIGNMENT) >= flow->chunk_bytes)
            break;
        bytes = tsri_round_up(bytes, TSRI_PART_ALIGNMENT) + tsri_part_bytes(part);
    }
    return TSRI_MIN(bytes, flow->chunk_bytes);
}

static char *place_in_tensor(const tsri_cursor *cursor, const tsri_flow *flow, bool outbound)
{
    const tsri_part *part = cursor->part;
    const tsri_view *tensor =
        tsri_flow_view(flow, part, outbound ? part->from_store : part->to_store);
    tsri_view box;
    tsri_view_at(tensor->data, tensor->stride, part->ndim,
                 part->boxes + (size_t)(outbound ? 1 : 2) * part->ndim, &box);
    return box.data + cursor->done * part->wire_size;
}

/* Staging holds either all that a lane stages, or a chunk for each message in flight. */
static char *place_in_staging(tsri_window *window, const tsri_flow *flow, size_t bytes)
{
    if (window->staging_bytes == TSRI_CHUNKS_IN_FLIGHT * flow->chunk_bytes)
        return window->staging + window->begun % TSRI_CHUNKS_IN_FLIGHT * flow->chunk_bytes;
    char *data = window->staging + window->next_offset;
    window->next_offset += tsri_round_up(bytes, TSRI_PART_ALIGNMENT);
    return data;
}

tsri_message *tsri_window_begin(tsri_window *window, const tsri_flow *flow, bool outbound)
{
    tsri_message *message = &window->messages[window->begun % TSRI_CHUNKS_IN_FLIGHT];
    *message = (tsri_message){
        .bytes = chunk_bytes(window, flow),
        .in_place = tsri_travels_in_place(flow->device, window->cursor.part, window->first)};
    message->data = message->in_place ? place_in_tensor(&window->cursor, flow, outbound)
                                      : place_in_staging(window, flow, message->bytes);
    window->begun++;
    return message;
}

tsr_status tsri_window_test(tsri_window *window, const tsri_flow *flow, bool *done)
{
    const tsr_transport *transport = flow->device->wire->transport;
    tsri_message *message = &window->messages[window->ended % TSRI_CHUNKS_IN_FLIGHT];
    *done = false;
    if (!message->pending)
        return TSR_OK;
    tsr_status status = transport->test(transport->user, message->request, done);
    message->pending = status == TSR_OK && !*done;
    return status;
}

bool tsri_window_cancel(tsri_window *window, const tsr_transport *transport)
{
    bool safe = true;
    for (tsri_message *m = window->messages; m < window->messages + TSRI_CHUNKS_IN_FLIGHT; m++) {
        if (m->pending)
            safe &= transport->cancel && transport->cancel(transport->user, m->request);
        m->pending = false;
    }
    return safe;
}
