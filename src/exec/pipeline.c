/* How a channel is cut into messages for a net. */
#include "comm/shm/attach.h"
#include "exec/state.h"

static bool is_large(const tsri_net *net, const tsri_part *part)
{
    return tsri_part_bytes(part) >= net->large_bytes;
}

/* Whether a part goes over the net straight from or to this rank's tensor. A small one is packed
 * with its neighbours, if it has any. */
static bool travels_in_place(const tsri_device *device, const tsri_channel *channel,
                             const tsri_part *part, const tsri_view *tensor, bool outbound)
{
    bool as_it_travels = outbound ? part->from_dtype == part->wire_dtype
                                  : part->to_dtype == part->wire_dtype && !part->reduction;
    if (!as_it_travels || part->box_count > 1 || device->net->memory != device->memory ||
        !(is_large(device->net, part) || tsri_channel_is_single(channel)))
        return false;
    int outer;
    tsri_contiguous_bytes(part->ndim, part->boxes, tensor->stride, part->wire_size, &outer);
    return outer == 0;
}

uint64_t tsri_channel_staged_bytes(const tsri_device *device, const tsri_channel *channel,
                                   const tsri_buffer *buffers, bool outbound)
{
    uint64_t bytes = 0;
    for (const tsri_part *part = channel->first; part; part = part->next) {
        const tsri_view *tensor = &buffers[outbound ? part->from_buffer : part->to_buffer].view;
        if (part->mixed_strides || !travels_in_place(device, channel, part, tensor, outbound))
            bytes += part->repeat * tsri_round_up(tsri_part_bytes(part), TSRI_PART_ALIGNMENT);
    }
    return bytes;
}

/* The length of the message at a cursor. It depends only on what both ends know. */
static size_t message_bytes(const tsri_run *run, tsri_cursor cursor)
{
    const tsri_net *net = run->device->net;
    uint64_t bytes = (uint64_t)tsri_cursor_left(&cursor) * cursor.part->wire_size;
    if (is_large(net, cursor.part))
        return TSRI_MIN(bytes, run->chunk_bytes);
    for (tsri_cursor_next(&cursor); cursor.part && !is_large(net, cursor.part);
         tsri_cursor_next(&cursor)) {
        if (tsri_round_up(bytes, TSRI_PART_ALIGNMENT) >= run->chunk_bytes)
            break;
        bytes = tsri_round_up(bytes, TSRI_PART_ALIGNMENT) + tsri_part_bytes(cursor.part);
    }
    return TSRI_MIN(bytes, run->chunk_bytes);
}

static char *place_in_tensor(const tsri_cursor *cursor, const tsri_view *tensor, bool outbound)
{
    const tsri_part *part = cursor->part;
    tsri_view box;
    tsri_view_at(tensor->data, tensor->stride, part->ndim,
                 part->boxes + (size_t)(outbound ? 1 : 2) * part->ndim, &box);
    return box.data + cursor->done * part->wire_size;
}

/* Staging holds either all that a channel stages, or a chunk for each message in flight. */
static char *place_in_staging(tsri_pipeline *pipeline, const tsri_run *run, size_t bytes)
{
    if (pipeline->staging_bytes == TSRI_CHUNKS_IN_FLIGHT * run->chunk_bytes)
        return pipeline->staging + pipeline->begun % TSRI_CHUNKS_IN_FLIGHT * run->chunk_bytes;
    char *data = pipeline->staging + pipeline->next_offset;
    pipeline->next_offset += tsri_round_up(bytes, TSRI_PART_ALIGNMENT);
    return data;
}

tsri_message *tsri_pipeline_begin(tsri_pipeline *pipeline, const tsri_run *run, bool outbound)
{
    const tsri_cursor *cursor = &pipeline->cursor;
    const tsri_view *tensor = &(outbound ? tsri_run_source : tsri_run_target)(run, cursor)->view;
    tsri_message *message = &pipeline->messages[pipeline->begun % TSRI_CHUNKS_IN_FLIGHT];
    *message = (tsri_message){.bytes = message_bytes(run, *cursor),
                              .in_place = travels_in_place(run->device, pipeline->channel,
                                                           cursor->part, tensor, outbound)};
    message->data = message->in_place ? place_in_tensor(cursor, tensor, outbound)
                                      : place_in_staging(pipeline, run, message->bytes);
    pipeline->begun++;
    return message;
}

tsr_status tsri_pipeline_test(tsri_pipeline *pipeline, const tsri_run *run, bool *done)
{
    const tsr_transport *transport = run->device->net->transport;
    tsri_message *message = &pipeline->messages[pipeline->ended % TSRI_CHUNKS_IN_FLIGHT];
    *done = false;
    if (!message->pending)
        return TSR_OK;
    tsr_status status = transport->test(transport->user, message->request, done);
    message->pending = status == TSR_OK && !*done;
    return status;
}

bool tsri_pipeline_cancel(tsri_pipeline *pipeline, const tsr_transport *transport)
{
    bool safe = true;
    for (tsri_message *m = pipeline->messages; m < pipeline->messages + TSRI_CHUNKS_IN_FLIGHT;
         m++) {
        if (m->pending)
            safe &= transport->cancel && transport->cancel(transport->user, m->request);
        m->pending = false;
    }
    return safe;
}
