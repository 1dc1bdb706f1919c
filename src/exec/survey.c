/* What a schedule asks of a run, and what this rank can offer the others. */
#include "base/memory.h"
#include "exec/state.h"

static bool uses_net(const tsri_run *run, const tsri_phase *phase, int rank)
{
    return rank != run->context->rank && !tsri_run_peer(run, phase, rank);
}

static size_t net_peers(const tsri_run *run, const tsri_phase *phase, const tsri_channel *channel)
{
    size_t count = 0;
    for (int i = 0; i < channel->peer_count; i++)
        count += uses_net(run, phase, channel->peers[i]);
    return count;
}

/* The size of a phase in one direction. */
typedef struct phase_size {
    int channels;
    int connections;
    int most_terms;
} phase_size;

static void measure_net_channel(tsri_run *run, const tsri_stage *stage, const tsri_phase *phase,
                                tsri_channel *channel, bool outbound)
{
    const tsri_group *group = stage->send_group;
    run->uses_net = true;
    tsri_channel_measure_staging(run->device, channel, run->schedule.buffers + stage->first_buffer,
                                 outbound);
    if (phase->beats)
        channel->staged_bytes = tsri_beats_most_staged(run, stage, phase, channel, outbound);
    run->offer.as_expected &= !channel->stages_unexpectedly;
    for (int i = 0; run->offer.group_steps && i < channel->peer_count; i++)
        if (uses_net(run, phase, channel->peers[i]) &&
            (!group || tsri_member_index(group->size, group->members, channel->peers[i]) < 0))
            run->offer.group_steps &= ~(1U << stage->step);
}

static tsr_status measure_channels(tsri_run *run, const tsri_stage *stage, const tsri_phase *phase,
                                   bool outbound, phase_size *most)
{
    phase_size size = {.most_terms = most->most_terms};
    for (tsri_channel *c = outbound ? phase->outbound : phase->inbound; c; c = c->next) {
        for (int i = 0; !run->device->net && i < c->peer_count; i++)
            if (uses_net(run, phase, c->peers[i]))
                return tsri_unreachable(c->peers[i]);
        if (net_peers(run, phase, c))
            measure_net_channel(run, stage, phase, c, outbound);
        size.channels++;
        size.connections += c->peer_count;
        size.most_terms = TSRI_MAX(size.most_terms, c->peer_count);
    }
    *most = (phase_size){TSRI_MAX(most->channels, size.channels),
                         TSRI_MAX(most->connections, size.connections), size.most_terms};
    return TSR_OK;
}

/* With no configuration, every channel has chunks of `longest`, which is the worst case. So may
 * those of any beat. */
static size_t staging(const tsri_run *run, const tsri_phase *phase, const tsri_run_config *config,
                      size_t longest)
{
    size_t bytes = 0;
    for (int outbound = 0; outbound < 2; outbound++) {
        for (const tsri_channel *c = outbound ? phase->outbound : phase->inbound; c; c = c->next) {
            size_t chunk = config && !phase->beats
                               ? tsri_channel_chunk_bytes(run->device->net, c, *config)
                               : longest;
            bytes += net_peers(run, phase, c) *
                     tsri_channel_staging(c, chunk, config && config->as_expected);
        }
    }
    return bytes;
}

size_t tsri_phase_staging(const tsri_run *run, const tsri_phase *phase)
{
    return run->uses_net ? staging(run, phase, &run->config, run->config.chunk_bytes) : 0;
}

static size_t round_down(uint64_t bytes)
{
    return bytes - bytes % (bytes > TSRI_PAGE_BYTES ? TSRI_PAGE_BYTES : TSRI_PART_ALIGNMENT);
}

static bool fits(const tsri_run *run, const tsri_phase *phase, uint32_t chunk_bytes)
{
    return staging(run, phase, NULL, chunk_bytes) <= run->spec.staging_budget;
}

static void shorten_chunk_to_fit(tsri_run *run, const tsri_phase *phase)
{
    uint32_t too_long = run->offer.chunk_bytes / TSRI_PART_ALIGNMENT;
    uint32_t fitting = 1;
    if (fits(run, phase, run->offer.chunk_bytes))
        return;
    while (fitting + 1 < too_long) {
        uint32_t middle = fitting + (too_long - fitting) / 2;
        *(fits(run, phase, middle * TSRI_PART_ALIGNMENT) ? &fitting : &too_long) = middle;
    }
    run->offer.chunk_bytes = (uint32_t)round_down((uint64_t)fitting * TSRI_PART_ALIGNMENT);
}

/* A group of peers has no use for a communicator. */
static bool is_all_peers(const tsri_run *run, const tsri_group *group)
{
    bool all = run->device->uses_peers;
    for (int i = 0; all && i < group->size; i++)
        all = group->members[i] == run->context->rank ||
              tsri_context_peer(run->context, group->members[i]);
    return all;
}

static void begin_offer(tsri_run *run)
{
    const tsri_net *net = run->device->net;
    const tsri_schedule *schedule = &run->schedule;
    bool in_stream_order = tsri_net_is_stream_ordered(net);
    run->message_bytes = round_down(run->context->opts.max_message_bytes);
    /* In stream order a launch is costly, so a budget alone limits the chunks. */
    bool by_budget = !net || (in_stream_order && run->spec.staging_budget < UINT64_MAX);
    size_t longest = by_budget ? SIZE_MAX : net->chunk_bytes * (run->spec.long_chunks ? 2 : 1);
    run->offer = (tsri_run_config){
        .chunk_bytes = (uint32_t)TSRI_MIN(run->message_bytes, longest),
        .native_steps = (uint8_t)(schedule->native_steps & ~schedule->costly_steps),
        .group_steps = in_stream_order ? (uint8_t)~schedule->world_steps : 0,
        .as_expected = in_stream_order};
}

tsr_status tsri_run_survey(tsri_run *run)
{
    phase_size in = {0};
    phase_size out = {0};
    begin_offer(run);
    TSRI_TRY(tsri_beats_make_room(run));
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next) {
        if (stage->send_group && is_all_peers(run, stage->send_group))
            run->offer.group_steps &= ~(1U << stage->step);
        for (const tsri_phase *p = stage->is_copy ? NULL : stage->phases; p; p = p->next) {
            TSRI_TRY(measure_channels(run, stage, p, false, &in));
            TSRI_TRY(measure_channels(run, stage, p, true, &out));
            if (run->uses_net)
                shorten_chunk_to_fit(run, p);
        }
    }
    if (run->device->most_terms && in.most_terms > run->device->most_terms)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a reduction has %d terms; the device takes %d",
                         in.most_terms, run->device->most_terms);
    run->sends = tsri_calloc((size_t)out.connections, sizeof *run->sends);
    run->recvs = tsri_calloc((size_t)in.connections, sizeof *run->recvs);
    run->recv_channels = tsri_calloc((size_t)in.channels, sizeof *run->recv_channels);
    run->inputs = tsri_calloc((size_t)in.most_terms, sizeof *run->inputs);
    return run->sends && run->recvs && run->recv_channels && run->inputs ? TSR_OK : TSR_ERR_NOMEM;
}

tsri_run_config tsri_run_propose(const tsri_run *run)
{
    const tsri_net *net = run->device->net;
    tsri_run_config config = run->offer;
    for (const tsri_stage *s = run->schedule.stages; s && net && net->native; s = s->next) {
        void *user = net->transport->user;
        for (const tsri_group_work *work = s->groups; work; work = work->next)
            if (work->first_call && !net->native->has_room(user, work->group))
                config.native_steps &= ~(1U << s->step);
        if (s->send_group && !net->native->has_room(user, s->send_group))
            config.group_steps &= ~(1U << s->step);
    }
    return config;
}
