/* A pipelined phase runs as a series of ordinary phases, its beats. Each is cut from the schedule's
 * parts when its turn comes. All ranks meet the beats in one order, so a pipeline cannot deadlock
 * on any net on which phases cannot. */
#include "base/memory.h"
#include "exec/state.h"

enum {
    CUT_ELEMENTS = 64, /* Long pieces are multiples of this, so that kernels stay aligned. */
    PARTS_OF_PIECE = 3 /* The end of a repetition, whole ones, and the start of one. */
};

typedef struct place {
    size_t repetition;
    int64_t element;
} place;

static place start_of_piece(const tsri_part *part, uint32_t piece)
{
    uint64_t pieces = part->timing.pieces;
    uint64_t count = (uint64_t)part->count;
    uint64_t rest = part->repeat * piece % pieces;
    uint64_t element = count / pieces * rest + count % pieces * rest / pieces;
    uint64_t unit = count / pieces >= CUT_ELEMENTS ? CUT_ELEMENTS : 1;
    return (place){part->repeat * piece / pieces, (int64_t)(element - element % unit)};
}

/* Appends `count` elements of each of `repeat` repetitions, unless that is nothing. */
static void add_range(tsri_channel *channel, tsri_part **room, const tsri_part *whole, place from,
                      int64_t count, size_t repeat)
{
    if (!count || !repeat)
        return;
    tsri_part *part = (*room)++;
    *part = *whole;
    part->next = NULL;
    part->from_buffer += from.repetition;
    part->to_buffer += from.repetition;
    part->repeat = repeat;
    part->skipped = from.element;
    part->count = count;
    part->is_cut = count < whole->count;
    tsri_channel_append(channel, part);
}

/* Appends the piece of a part that travels in a beat, if any does. */
static void add_piece(tsri_channel *channel, tsri_part **room, const tsri_part *part,
                      uint32_t spread, uint32_t beat)
{
    tsri_timing timing = part->timing;
    uint32_t own = beat - timing.delay;
    if (beat < timing.delay || own >= spread)
        return;
    /* The first piece that is due in this beat or a later one: see tsri_timing. */
    uint32_t piece = (own * timing.pieces + spread - 1 - timing.offset) / spread;
    if (piece * spread + timing.offset >= (own + 1) * timing.pieces)
        return;
    place from = start_of_piece(part, piece);
    place to = start_of_piece(part, piece + 1);
    if (from.element && from.repetition < to.repetition) {
        add_range(channel, room, part, from, part->count - from.element, 1);
        from = (place){from.repetition + 1, 0};
    }
    add_range(channel, room, part, from, part->count, to.repetition - from.repetition);
    from.repetition = to.repetition;
    add_range(channel, room, part, from, to.element - from.element, 1);
}

/* Fills in the next free channel of the run's beat, and returns it unless it has nothing. */
static tsri_channel *cut_channel(tsri_run *run, const tsri_buffer *buffers,
                                 const tsri_channel *whole, bool outbound)
{
    tsri_beats *beats = &run->beats;
    tsri_channel *channel = (tsri_channel *)beats->free_channel;
    *channel = (tsri_channel){.peer_count = whole->peer_count};
    for (const tsri_part *part = whole->first; part; part = part->next)
        add_piece(channel, &beats->free_part, part, beats->whole->spread, beats->next);
    if (!channel->first)
        return NULL;
    beats->free_channel += TSRI_BEAT_CHANNEL_BYTES;
    int peer = channel->peers[0] = whole->peers[0];
    if (peer != run->context->rank && !tsri_run_peer(run, beats->whole, peer))
        tsri_channel_measure_staging(run->device, channel, buffers, outbound);
    return channel;
}

static void free_beat(tsri_beats *beats)
{
    beats->free_part = beats->parts;
    beats->free_channel = beats->channels;
}

bool tsri_beats_next(tsri_run *run)
{
    tsri_beats *beats = &run->beats;
    const tsri_phase *whole = beats->whole;
    tsri_phase *phase = &beats->phase;
    for (bool any = false; !any; beats->next++) {
        if (beats->next == whole->beats) {
            beats->whole = NULL;
            return false;
        }
        free_beat(beats);
        *phase = (tsri_phase){.next = whole->next, .serial = whole->serial + (beats->next << 16)};
        for (int outbound = 0; outbound < 2; outbound++) {
            tsri_channel **tail = outbound ? &phase->outbound : &phase->inbound;
            for (const tsri_channel *c = outbound ? whole->outbound : whole->inbound; c;
                 c = c->next)
                if ((*tail = cut_channel(run, run->buffers, c, outbound)))
                    tail = &(*tail)->next;
        }
        any = phase->inbound || phase->outbound;
    }
    run->phase = phase;
    return true;
}

tsr_status tsri_beats_make_room(tsri_run *run)
{
    size_t most_parts = 0;
    size_t most_channels = 0;
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next) {
        for (const tsri_phase *p = stage->is_copy ? NULL : stage->phases; p; p = p->next) {
            size_t parts = 0;
            size_t channels = 0;
            for (int outbound = 0; p->beats && outbound < 2; outbound++)
                for (const tsri_channel *c = outbound ? p->outbound : p->inbound; c;
                     c = c->next, channels++)
                    for (const tsri_part *part = c->first; part; part = part->next)
                        parts += part->timing.pieces > 1 && part->repeat > 1 ? PARTS_OF_PIECE : 1;
            most_parts = TSRI_MAX(most_parts, parts);
            most_channels = TSRI_MAX(most_channels, channels);
        }
    }
    if (!most_parts)
        return TSR_OK;
    run->beats.parts = tsri_calloc(most_parts, sizeof(tsri_part));
    run->beats.channels = tsri_calloc(most_channels, TSRI_BEAT_CHANNEL_BYTES);
    return run->beats.parts && run->beats.channels ? TSR_OK : TSR_ERR_NOMEM;
}

uint64_t tsri_beats_most_staged(tsri_run *run, const tsri_stage *stage, const tsri_phase *phase,
                                const tsri_channel *channel, bool outbound)
{
    const tsri_buffer *buffers = run->schedule.buffers + stage->first_buffer;
    tsri_beats *beats = &run->beats;
    uint64_t most = 0;
    beats->whole = phase;
    for (beats->next = 0; beats->next < phase->beats; beats->next++) {
        free_beat(beats);
        const tsri_channel *cut = cut_channel(run, buffers, channel, outbound);
        most = cut ? TSRI_MAX(most, cut->staged_bytes) : most;
    }
    beats->whole = NULL;
    return most;
}
