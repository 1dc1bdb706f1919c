/* Finds the short phases of a run, and lists their messages and tasks. */
#include "exec/state.h"

enum {
    MOST_BYTES = 128 << 10, /* Of any channel, so that a pass does a bounded amount of work. */
    MOST_PIECES = 256 /* Tasks and messages in a run, so that a large schedule stays compact. */
};

typedef struct preparation {
    tsri_run *run;
    tsri_arena *arena;
    tsri_buffer *buffers; /* From the stage's first. */
    const tsri_phase *phase;
    tsri_short_phase *made;
    size_t staged_bytes; /* By the phase so far. */
    int pieces;

    /* The channel in hand. */
    const tsri_channel *channel;
    bool outbound;
    tsri_short_channel *made_channel;
    tsri_short_task **next_task;
} preparation;

static tsri_short_address in_tensor(tsri_buffer *buffer, int ndim, const int64_t *start,
                                    tsri_view *view)
{
    tsri_short_address address = {&buffer->view.data, 0};
    *view = buffer->view;
    for (int d = 0; d < ndim; d++)
        address.offset += start[d] * view->stride[d];
    return address;
}

static tsri_short_address in_message(tsri_short_message *message, const tsri_part *part,
                                     const int64_t *extent, size_t offset, tsri_view *view)
{
    tsri_view_packed(NULL, part->ndim, extent, part->wire_size, view);
    return (tsri_short_address){&message->data, (int64_t)offset};
}

/* The task that send.c or recv.c would make of one box, which lies at `offset` in the messages. */
static bool add_task(preparation *p, const tsri_part *part, size_t repetition,
                     const int64_t *extent, size_t offset)
{
    int count = p->outbound ? 1 : p->channel->peer_count;
    if (count > TSRI_FOLD_INPUTS || ++p->pieces > MOST_PIECES)
        return false;
    tsri_short_task *made =
        tsri_arena_alloc(p->arena, sizeof *made + (size_t)count * sizeof *made->inputs);
    if (!made)
        return false;
    int ndim = part->ndim;
    tsri_short_message *message = p->made_channel->messages;
    size_t source = part->from_buffer + repetition;
    tsri_view inputs[TSRI_FOLD_INPUTS];
    tsri_task task;
    tsri_task_begin(&task, part, count, inputs, p->outbound ? part->wire_dtype : part->to_dtype);
    for (int d = 0; d < ndim; d++)
        task.extent[d] = extent[d];
    for (int i = 0; i < count; i++) {
        if (p->outbound || p->channel->peers[i] == p->run->context->rank) {
            made->inputs[i] = in_tensor(&p->buffers[source], ndim, extent + ndim, &inputs[i]);
            source += part->repeat;
        } else {
            made->inputs[i] = in_message(message++, part, extent, offset, &inputs[i]);
            task.in_dtype = part->wire_dtype;
        }
    }
    if (p->outbound) {
        made->out = in_message(message, part, extent, offset, &task.out);
    } else {
        made->out = in_tensor(&p->buffers[part->to_buffer + repetition], ndim,
                              extent + 2 * (size_t)ndim, &task.out);
        task.reduction = part->reduction;
        task.result_dtype = part->reduction ? part->result_dtype : task.in_dtype;
    }
    made->next = NULL;
    *p->next_task = made;
    p->next_task = &made->next;
    return tsri_host_prepare(p->run->context->kernels, &task, &made->call);
}

/* Sets the lengths. A channel that travels in place takes no task. */
static bool add_parts(preparation *p, bool in_place)
{
    tsri_short_channel *made = p->made_channel;
    size_t end = 0;
    for (const tsri_part *part = p->channel->first; part; part = part->next) {
        if (tsri_part_is_scattered(part))
            return false;
        for (size_t repetition = 0; repetition < part->repeat; repetition++) {
            end = tsri_round_up(end, TSRI_PART_ALIGNMENT);
            made->parts += (uint32_t)made->message_count;
            for (uint32_t box = 0; box < part->box_count; box++) {
                if (!in_place && !add_task(p, part, repetition, tsri_box_extent(part, box), end))
                    return false;
                end += (size_t)tsri_part_box_volume(part, box) * part->wire_size;
            }
        }
    }
    made->message_bytes = (uint32_t)end;
    made->bytes = (uint32_t)(p->channel->bytes * (uint64_t)made->message_count);
    return true;
}

/* Over a net, a large part has a message of its own. */
static bool is_small(const preparation *p, const tsri_short_message *message)
{
    return message->peer ? p->channel->bytes <= TSRI_SHORT_BYTES
                         : p->channel->bytes < p->run->device->net->large_bytes ||
                               tsri_channel_is_single(p->channel);
}

/* Returns false if the channel does not fit in one slot. */
static bool place_message(preparation *p, tsri_short_message *message, bool in_place)
{
    size_t bytes = tsri_round_up(p->made_channel->message_bytes, TSRI_PART_ALIGNMENT);
    const tsri_peer *peer = message->peer;
    if (peer)
        return bytes <=
               (p->run->lane == TSRI_NO_LANE ? peer->ordered.slot_bytes : peer->lane_slot_bytes);
    p->made->net_bytes = TSRI_MAX(p->made->net_bytes, (uint32_t)bytes);
    if (in_place) {
        const tsri_part *part = p->channel->first;
        tsri_view unused;
        message->place =
            in_tensor(&p->buffers[p->outbound ? part->from_buffer : part->to_buffer], part->ndim,
                      part->boxes + (size_t)(p->outbound ? 1 : 2) * part->ndim, &unused);
    } else {
        message->place = (tsri_short_address){&p->run->staging, (int64_t)p->staged_bytes};
        p->staged_bytes += bytes;
    }
    return true;
}

static tsri_short_channel *prepare_channel(preparation *p)
{
    const tsri_channel *channel = p->channel;
    p->pieces += channel->peer_count;
    if (channel->bytes > MOST_BYTES || p->pieces > MOST_PIECES)
        return NULL;
    tsri_short_channel *made = p->made_channel = tsri_arena_alloc(
        p->arena, sizeof *made + (size_t)channel->peer_count * sizeof *made->messages);
    if (!made)
        return NULL;
    *made = (tsri_short_channel){.signature = channel->signature};
    p->next_task = &made->tasks;
    bool in_place = false;
    for (const int *rank = channel->peers; rank < channel->peers + channel->peer_count; rank++) {
        if (*rank == p->run->context->rank)
            continue;
        tsri_short_message *message = &made->messages[made->message_count++];
        *message =
            (tsri_short_message){.rank = *rank, .peer = tsri_run_peer(p->run, p->phase, *rank)};
        if (!is_small(p, message))
            return NULL;
        in_place |= !message->peer && !channel->staged_bytes;
    }
    bool fits = add_parts(p, in_place);
    for (int i = 0; fits && i < made->message_count; i++)
        fits = place_message(p, &made->messages[i], in_place);
    return fits ? made : NULL;
}

static bool prepare_channels(preparation *p, bool outbound, tsri_short_channel **link)
{
    p->outbound = outbound;
    for (p->channel = outbound ? p->phase->outbound : p->phase->inbound; p->channel;
         p->channel = p->channel->next) {
        *link = prepare_channel(p);
        if (!*link)
            return false;
        link = &(*link)->next;
    }
    return true;
}

static tsri_short_phase *prepare_phase(preparation *p, const tsri_phase *phase)
{
    tsri_arena_mark mark = p->arena->top;
    int pieces = p->pieces;
    p->phase = phase;
    p->staged_bytes = 0;
    p->made = phase->beats ? NULL : tsri_arena_alloc(p->arena, sizeof *p->made);
    if (!p->made)
        return NULL;
    *p->made = (tsri_short_phase){0};
    if (prepare_channels(p, true, &p->made->outbound) &&
        prepare_channels(p, false, &p->made->inbound))
        return p->made;
    tsri_arena_rewind(p->arena, mark);
    p->pieces = pieces;
    return NULL;
}

static bool has_lone_phase(const tsri_run *run)
{
    const tsri_stage *stage = run->schedule.stages;
    return stage && !stage->next && stage->phases && !stage->phases->next && !stage->groups &&
           !stage->scratch_bytes && !run->uses_net && run->lane == TSRI_NO_LANE;
}

tsr_status tsri_short_prepare(tsri_run *run)
{
    if (run->device->streams)
        return TSR_OK;
    /* A copy of a stage has the same phases, with other buffers. */
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next)
        if (stage->is_copy)
            return TSR_OK;
    preparation p = {.run = run, .arena = &run->schedule.arena};
    run->is_short = true;
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next) {
        p.buffers = run->schedule.buffers + stage->first_buffer;
        for (tsri_phase *phase = stage->phases; phase; phase = phase->next) {
            phase->as_short = stage->variable ? NULL : prepare_phase(&p, phase);
            run->is_short &= phase->as_short != NULL;
        }
    }
    run->has_lone_phase = run->is_short && has_lone_phase(run);
    return p.arena->failed ? TSR_ERR_NOMEM : TSR_OK;
}
