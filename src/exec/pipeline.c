/* How a channel is cut into chunks and messages for a net. All that decides a cut is known to both
 * ends. */
#include "comm/shm/attach.h"
#include "exec/state.h"

enum {
    /* In stream order, a channel's staged bytes are cut into this many chunks, so that kernels and
     * transfers overlap. A launch is costly, so chunks are not made shorter than the least. */
    OVERLAPPING_CHUNKS = 6,
    LEAST_OVERLAPPING_BYTES = 4 << 20,
    MOST_MESSAGES = 1024 /* Of one chunk in stream order. */
};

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
    if (!as_it_travels || part->box_count > 1 ||
        part->scattered[outbound ? TSRI_SENDER : TSRI_RECEIVER] ||
        device->net->memory != device->memory ||
        !(is_large(device->net, part) || tsri_channel_is_single(channel)))
        return false;
    int outer;
    tsri_contiguous_bytes(part->ndim, part->boxes, tensor->stride, part->wire_size, &outer);
    return outer == 0;
}

static bool is_expected_in_place(const tsri_net *net, const tsri_part *part)
{
    return part->expected_in_place && is_large(net, part);
}

void tsri_channel_measure_staging(const tsri_device *device, tsri_channel *channel,
                                  const tsri_buffer *buffers, bool outbound)
{
    for (const tsri_part *part = channel->first; part; part = part->next) {
        const tsri_view *tensor = &buffers[outbound ? part->from_buffer : part->to_buffer].view;
        uint64_t bytes = part->repeat * tsri_round_up(tsri_part_bytes(part), TSRI_PART_ALIGNMENT);
        bool staged =
            part->mixed_strides || !travels_in_place(device, channel, part, tensor, outbound);
        bool expected = is_expected_in_place(device->net, part);
        channel->staged_bytes += staged ? bytes : 0;
        channel->expected_staged_bytes += expected ? 0 : bytes;
        channel->stages_unexpectedly |= staged && expected;
    }
}

size_t tsri_channel_chunk_bytes(const tsri_net *net, const tsri_channel *channel,
                                tsri_run_config config)
{
    if (!tsri_net_is_stream_ordered(net))
        return config.chunk_bytes;
    uint64_t bytes = config.as_expected ? channel->expected_staged_bytes
                                        : TSRI_MAX(channel->expected_staged_bytes, channel->bytes);
    uint64_t chunks = TSRI_MIN(bytes / LEAST_OVERLAPPING_BYTES, OVERLAPPING_CHUNKS);
    if (chunks < 2)
        return config.chunk_bytes;
    return TSRI_MIN(config.chunk_bytes, tsri_round_up(bytes / chunks + 1, TSRI_PAGE_BYTES));
}

void tsri_pipeline_open(tsri_pipeline *pipeline, const tsri_run *run, const tsri_channel *channel,
                        bool outbound, char **staging)
{
    pipeline->channel = channel;
    pipeline->outbound = outbound;
    pipeline->cursor.part = channel->first;
    pipeline->chunk_bytes = tsri_channel_chunk_bytes(run->device->net, channel, run->config);
    size_t bytes = tsri_channel_staging(channel, pipeline->chunk_bytes, run->config.as_expected);
    pipeline->staging = *staging;
    pipeline->next_staging = bytes == channel->staged_bytes ? *staging : NULL;
    if (bytes)
        *staging += bytes;
}

tsri_chunk tsri_pipeline_begin(tsri_pipeline *pipeline, const tsri_run *run)
{
    unsigned index = pipeline->begun++ % TSRI_CHUNKS_IN_FLIGHT;
    char *staging = pipeline->next_staging;
    if (!staging && pipeline->channel->staged_bytes)
        staging = pipeline->staging + index * pipeline->chunk_bytes;
    return pipeline->chunks[index] = (tsri_chunk){
               .cursor = pipeline->cursor,
               .staging = staging,
               .room = pipeline->chunk_bytes,
               .messages_left = tsri_net_is_stream_ordered(run->device->net) ? MOST_MESSAGES : 1};
}

static bool takes_room(const tsri_run *run, const tsri_part *part)
{
    return !run->config.as_expected || !is_expected_in_place(run->device->net, part);
}

bool tsri_chunk_has_more(const tsri_chunk *chunk, const tsri_run *run)
{
    return chunk->messages_left && chunk->cursor.part &&
           (chunk->room || !takes_room(run, chunk->cursor.part));
}

/* Moves past a large part or a series of small ones, as far as `limit` allows. Returns the bytes.
 */
static size_t take_message(const tsri_net *net, tsri_cursor *cursor, size_t limit)
{
    bool alone = is_large(net, cursor->part);
    size_t start = 0;
    size_t end;
    do {
        size_t size = cursor->part->wire_size;
        int64_t count = TSRI_MIN(tsri_cursor_left(cursor), (int64_t)((limit - start) / size));
        tsri_cursor_skip(cursor, count);
        end = start + (size_t)count * size;
        start = tsri_round_up(end, TSRI_PART_ALIGNMENT);
    } while (!alone && start < limit && cursor->part && !is_large(net, cursor->part));
    return end;
}

static char *place_in_tensor(const tsri_cursor *cursor, const tsri_view *tensor, bool outbound)
{
    const tsri_part *part = cursor->part;
    tsri_view box;
    tsri_view_at(tensor->data, tensor->stride, part->ndim,
                 part->boxes + (size_t)(outbound ? 1 : 2) * part->ndim, &box);
    return box.data + (part->skipped + cursor->done) * part->wire_size;
}

tsri_message tsri_chunk_next(tsri_chunk *chunk, const tsri_pipeline *pipeline, const tsri_run *run)
{
    tsri_cursor *cursor = &chunk->cursor;
    bool outbound = pipeline->outbound;
    const tsri_view *tensor = &(outbound ? tsri_run_source : tsri_run_target)(run, cursor)->view;
    bool counted = takes_room(run, cursor->part);
    tsri_message message = {.in_place = travels_in_place(run->device, pipeline->channel,
                                                         cursor->part, tensor, outbound)};
    message.data = message.in_place ? place_in_tensor(cursor, tensor, outbound) : chunk->staging;
    message.bytes =
        take_message(run->device->net, cursor, counted ? chunk->room : run->message_bytes);
    size_t taken = tsri_round_up(message.bytes, TSRI_PART_ALIGNMENT);
    chunk->room -= counted ? taken : 0;
    if (!message.in_place)
        chunk->staging += taken;
    chunk->messages_left--;
    return message;
}

tsr_status tsri_pipeline_post(tsri_pipeline *pipeline, const tsri_run *run, int peer)
{
    const tsr_transport *transport = run->device->net->transport;
    int tag = tsri_run_net_tag(run, pipeline->tag);
    tsri_chunk *chunk = &pipeline->chunks[(pipeline->begun - 1) % TSRI_CHUNKS_IN_FLIGHT];
    tsri_chunk rest = *chunk;
    while (tsri_chunk_has_more(&rest, run)) {
        tsri_message m = tsri_chunk_next(&rest, pipeline, run);
        TSRI_TRY(
            pipeline->outbound
                ? transport->send(transport->user, peer, tag, m.data, m.bytes, &chunk->request)
                : transport->receive(transport->user, peer, tag, m.data, m.bytes, &chunk->request));
        chunk->pending = true;
    }
    pipeline->cursor = rest.cursor;
    if (pipeline->next_staging)
        pipeline->next_staging = rest.staging;
    return TSR_OK;
}

tsr_status tsri_pipeline_test(tsri_pipeline *pipeline, const tsri_run *run, bool *done)
{
    const tsr_transport *transport = run->device->net->transport;
    tsri_chunk *chunk = &pipeline->chunks[pipeline->ended % TSRI_CHUNKS_IN_FLIGHT];
    *done = false;
    if (!chunk->pending)
        return TSR_OK;
    tsr_status status = transport->test(transport->user, chunk->request, done);
    chunk->pending = status == TSR_OK && !*done;
    return status;
}

bool tsri_pipeline_cancel(tsri_pipeline *pipeline, const tsr_transport *transport)
{
    bool safe = true;
    for (tsri_chunk *c = pipeline->chunks; c < pipeline->chunks + TSRI_CHUNKS_IN_FLIGHT; c++) {
        if (c->pending)
            safe &= transport->cancel && transport->cancel(transport->user, c->request);
        c->pending = false;
    }
    return safe;
}
