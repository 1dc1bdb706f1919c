#include "exec/builder.h"

#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "exec/native.h"

void tsri_schedule_finish(tsri_schedule *schedule)
{
    (void)tsri_arena_finish(&schedule->arena);
    free(schedule->buffers);
    *schedule = (tsri_schedule){0};
}

void tsri_builder_init(tsri_builder *builder, tsri_schedule *schedule, int rank, int rank_limit)
{
    *schedule = (tsri_schedule){0};
    *builder = (tsri_builder){.schedule = schedule, .rank = rank};
    builder->by_peer[0] = tsri_calloc(2 * (size_t)rank_limit, sizeof(tsri_channel *));
    if (builder->by_peer[0])
        builder->by_peer[1] = builder->by_peer[0] + rank_limit;
    else
        builder->status = TSR_ERR_NOMEM;
}

tsr_status tsri_builder_finish(tsri_builder *builder)
{
    tsri_builder_end_phase(builder);
    free(builder->by_peer[0]);
    return builder->status;
}

void tsri_builder_note(tsri_builder *builder, tsr_status status)
{
    if (builder->status == TSR_OK)
        builder->status = status;
}

void *tsri_builder_alloc(tsri_builder *builder, size_t bytes)
{
    if (tsri_builder_failed(builder))
        return NULL;
    void *memory = tsri_arena_alloc(&builder->schedule->arena, bytes);
    if (!memory)
        builder->status = TSR_ERR_NOMEM;
    return memory;
}

size_t tsri_builder_add_buffer(tsri_builder *builder, const tsri_buffer *buffer)
{
    tsri_schedule *schedule = builder->schedule;
    if (tsri_builder_failed(builder))
        return 0;
    tsri_buffer *buffers = tsri_grow(schedule->buffers, &builder->buffer_capacity,
                                     schedule->buffer_count + 1, sizeof *buffers);
    if (!buffers) {
        builder->status = TSR_ERR_NOMEM;
        return 0;
    }
    schedule->buffers = buffers;
    buffers[schedule->buffer_count] = *buffer;
    return schedule->buffer_count++;
}

tsri_stage *tsri_builder_begin_stage(tsri_builder *builder, const tsri_stage *model)
{
    tsri_builder_end_phase(builder);
    tsri_stage *stage = tsri_builder_alloc(builder, sizeof *stage);
    if (!stage)
        return NULL;
    *stage = *model;
    stage->next = NULL;
    stage->is_copy = model->phases || model->groups;
    *(builder->stage ? &builder->stage->next : &builder->schedule->stages) = stage;
    builder->stage = stage;
    builder->phase_tail = &stage->phases;
    return stage;
}

void tsri_builder_end_phase(tsri_builder *builder)
{
    const tsri_channel *lists[] = {builder->phase.inbound, builder->phase.outbound};
    tsri_phase *phase = lists[0] || lists[1] ? tsri_builder_alloc(builder, sizeof *phase) : NULL;
    if (phase) {
        *phase = builder->phase;
        *builder->phase_tail = phase;
        builder->phase_tail = &phase->next;
        for (int outbound = 0; outbound < 2; outbound++)
            for (const tsri_channel *channel = lists[outbound]; channel; channel = channel->next)
                for (int i = 0; i < channel->peer_count; i++)
                    builder->by_peer[outbound][channel->peers[i]] = NULL;
    }
    builder->phase.inbound = builder->phase.outbound = NULL;
}

void tsri_builder_begin_phase(tsri_builder *builder, uint32_t serial, bool reduces)
{
    tsri_builder_end_phase(builder);
    builder->phase = (tsri_phase){.serial = serial, .reduces = reduces};
    builder->tails[0] = &builder->phase.inbound;
    builder->tails[1] = &builder->phase.outbound;
}

void tsri_builder_pipeline(tsri_builder *builder, int spread, int longest_delay)
{
    builder->phase.spread = (uint16_t)spread;
    builder->phase.beats = (uint32_t)(spread + longest_delay);
}

tsri_part *tsri_builder_new_part(tsri_builder *builder, const tsri_part *model, int64_t **boxes)
{
    size_t map_bytes = tsri_part_is_scattered(model) ? sizeof(tsri_index_map) : 0;
    size_t box_bytes = (size_t)model->box_count * model->ndim * (3 * sizeof(int64_t) + map_bytes);
    tsri_part *part = tsri_builder_alloc(builder, sizeof *part + box_bytes);
    if (!part)
        return NULL;
    *part = *model;
    part->boxes = *boxes = (int64_t *)(part + 1);
    part->wire_size = (uint8_t)tsr_dtype_size(model->wire_dtype);
    return part;
}

tsri_part *tsri_builder_new_row(tsri_builder *builder, const tsri_part *model)
{
    int64_t *box;
    tsri_part *part = tsri_builder_new_part(builder, model, &box);
    if (part) {
        box[0] = model->count;
        box[1] = box[2] = 0;
    }
    return part;
}

static bool has_peers(const tsri_channel *channel, int count, const int *peers)
{
    return channel->peer_count == count &&
           (!count || memcmp(channel->peers, peers, (size_t)count * sizeof *peers) == 0);
}

static tsri_channel *find_channel(const tsri_builder *builder, bool outbound, int count,
                                  const int *peers)
{
    int other = 0;
    while (other < count && peers[other] == builder->rank)
        other++;
    tsri_channel *channel = count ? builder->by_peer[outbound][peers[other % count]] : NULL;
    if (channel && has_peers(channel, count, peers))
        return channel;
    /* Only a channel with no other rank in it can be missing from the index. */
    channel = other == count ? builder->phase.inbound : NULL;
    while (channel && !has_peers(channel, count, peers))
        channel = channel->next;
    return channel;
}

static tsri_channel *new_channel(tsri_builder *builder, bool outbound, int count, const int *peers)
{
    tsri_channel *channel =
        tsri_builder_alloc(builder, sizeof *channel + (size_t)count * sizeof *peers);
    if (!channel)
        return NULL;
    *channel = (tsri_channel){.peer_count = count};
    for (int i = 0; i < count; i++) {
        if (peers[i] != builder->rank && builder->by_peer[outbound][peers[i]]) {
            builder->status = tsr_fail(TSR_ERR_INVALID,
                                       "a round takes from rank %d twice in a step, or in steps "
                                       "whose other terms differ",
                                       peers[i]);
            return NULL;
        }
        channel->peers[i] = peers[i];
        builder->by_peer[outbound][peers[i]] = channel;
    }
    *builder->tails[outbound] = channel;
    builder->tails[outbound] = &channel->next;
    return channel;
}

static void add_part(tsri_builder *builder, tsri_part *part, bool outbound, int count,
                     const int *peers)
{
    if (!part || tsri_builder_failed(builder))
        return;
    tsri_channel *channel = find_channel(builder, outbound, count, peers);
    if (!channel)
        channel = new_channel(builder, outbound, count, peers);
    if (!channel)
        return;
    tsri_channel_append(channel, part);

    uint64_t bytes = tsri_saturating_mul(tsri_part_bytes(part), part->repeat);
    uint64_t others = 0;
    for (int i = 0; i < count; i++)
        others += peers[i] != builder->rank;
    tsri_traffic traffic = {0};
    *(outbound ? &traffic.send_bytes : &traffic.recv_bytes) = tsri_saturating_mul(bytes, others);
    *(outbound ? &traffic.send_parts : &traffic.recv_parts) = part->repeat * others;
    tsri_traffic_add(&builder->stage->traffic, &traffic);
}

void tsri_builder_send(tsri_builder *builder, tsri_part *part, int peer)
{
    add_part(builder, part, true, 1, &peer);
}

void tsri_builder_receive(tsri_builder *builder, tsri_part *part, int peer_count, const int *peers)
{
    add_part(builder, part, false, peer_count, peers);
}

static tsri_group_work *work_on(tsri_builder *builder, tsri_group *group)
{
    if (tsri_builder_failed(builder))
        return NULL;
    tsri_group_work **link = &builder->stage->groups;
    while (*link && (*link)->group != group)
        link = &(*link)->next;
    if (*link)
        return *link;
    *link = tsri_builder_alloc(builder, sizeof **link);
    if (*link)
        **link = (tsri_group_work){.group = group};
    return *link;
}

void tsri_builder_add_calls(tsri_builder *builder, const tsri_native_call *model, size_t repeat)
{
    tsri_group_work *work = work_on(builder, model->args.group);
    tsri_native_call *calls = tsri_builder_alloc(builder, repeat * sizeof *calls);
    for (size_t i = 0; work && calls && i < repeat; i++) {
        tsri_stage *stage = builder->stage;
        tsri_native_call *call = &calls[i];
        *call = *model;
        call->input.buffer += i;
        call->output.buffer += i;
        tsri_native_plan_staging(call, i ? call - 1 : NULL,
                                 builder->schedule->buffers + stage->first_buffer);
        call->staging_offset = tsri_round_up(stage->native_staging_bytes, TSRI_PART_ALIGNMENT);
        stage->native_staging_bytes = call->staging_offset + call->staging_bytes;
        *(work->last_call ? &work->last_call->next : &work->first_call) = call;
        work->last_call = call;
    }
}

static void add_item(tsri_builder *builder, tsri_group *group, tsri_trace_item model)
{
    tsri_group_work *work = work_on(builder, group);
    tsri_trace_item *item = tsri_builder_alloc(builder, sizeof *item);
    if (!work || !item)
        return;
    *item = model;
    *(work->last_item ? &work->last_item->next : &work->first_item) = item;
    work->last_item = item;
}

void tsri_builder_trace_collectives(tsri_builder *builder, tsri_group *group,
                                    tsri_trace_collective what, size_t repeat)
{
    add_item(builder, group, (tsri_trace_item){.what = what, .repeat = repeat});
}

/* A channel with one tensor is counted in its elements, and any other in bytes. */
static void trace_channels(tsri_builder *builder, tsri_group *group, const tsri_channel *channel,
                           tsri_trace_op op)
{
    for (; channel; channel = channel->next) {
        bool single = tsri_channel_is_single(channel);
        int64_t count = single ? channel->first->count : (int64_t)channel->bytes;
        tsr_dtype dtype = single ? channel->first->wire_dtype : TSR_U8;
        for (int i = 0; i < channel->peer_count; i++)
            if (channel->peers[i] != builder->rank)
                add_item(builder, group,
                         (tsri_trace_item){.what = {op, dtype, dtype, count, count},
                                           .repeat = 1,
                                           .peer = channel->peers[i]});
    }
}

void tsri_builder_trace_transfers(tsri_builder *builder, tsri_group *group)
{
    tsri_builder_end_phase(builder);
    if (tsri_builder_failed(builder))
        return;
    for (const tsri_phase *phase = builder->stage->phases; phase; phase = phase->next) {
        trace_channels(builder, group, phase->outbound, TSRI_TRACE_SEND);
        trace_channels(builder, group, phase->inbound, TSRI_TRACE_RECEIVE);
    }
}
