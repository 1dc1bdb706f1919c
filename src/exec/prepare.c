/* Creating and configuring a run, and getting its scratch. */
#include <stdio.h>

#include "base/memory.h"
#include "exec/state.h"

enum {
    STREAMING_BYTES = 8 << 20, /* A run that writes this much bypasses the cache. */
    PAGE_BYTES = 4096
};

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
    int net_connections;
    int most_terms;
} phase_size;

static tsr_status measure_channels(const tsri_run *run, const tsri_stage *stage,
                                   const tsri_phase *phase, bool outbound, phase_size *out)
{
    *out = (phase_size){0};
    for (tsri_channel *c = outbound ? phase->outbound : phase->inbound; c; c = c->next) {
        for (int i = 0; !run->device->net && i < c->peer_count; i++)
            if (uses_net(run, phase, c->peers[i]))
                return tsri_unreachable(c->peers[i]);
        int over_net = (int)net_peers(run, phase, c);
        if (over_net)
            c->staged_bytes = tsri_channel_staged_bytes(
                run->device, c, run->schedule.buffers + stage->first_buffer, outbound);
        out->channels++;
        out->connections += c->peer_count;
        out->net_connections += over_net;
        out->most_terms = TSRI_MAX(out->most_terms, c->peer_count);
    }
    return TSR_OK;
}

static tsr_status allocate_connections(tsri_run *run)
{
    phase_size most = {0};
    int most_sends = 0;
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next) {
        for (const tsri_phase *p = stage->is_copy ? NULL : stage->phases; p; p = p->next) {
            phase_size in;
            phase_size out;
            TSRI_TRY(measure_channels(run, stage, p, false, &in));
            TSRI_TRY(measure_channels(run, stage, p, true, &out));
            most = (phase_size){
                TSRI_MAX(most.channels, in.channels), TSRI_MAX(most.connections, in.connections),
                TSRI_MAX(most.net_connections, in.net_connections + out.net_connections),
                TSRI_MAX(most.most_terms, in.most_terms)};
            most_sends = TSRI_MAX(most_sends, out.connections);
        }
    }
    if (run->device->most_terms && most.most_terms > run->device->most_terms)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a reduction has %d terms; the device takes %d",
                         most.most_terms, run->device->most_terms);
    run->net_connections = (uint32_t)most.net_connections;
    run->sends = tsri_calloc((size_t)most_sends, sizeof *run->sends);
    run->recvs = tsri_calloc((size_t)most.connections, sizeof *run->recvs);
    run->recv_channels = tsri_calloc((size_t)most.channels, sizeof *run->recv_channels);
    run->inputs = tsri_calloc((size_t)most.most_terms, sizeof *run->inputs);
    return run->sends && run->recvs && run->recv_channels && run->inputs ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status populate(tsri_run *run, const tsri_run_spec *spec)
{
    const tsr_context *context = run->context;
    const tsri_device *device = run->device = spec->device;
    run->spec = *spec;
    run->spec.name = run->name;
    (void)snprintf(run->name, sizeof run->name, "%s", spec->name);
    run->streaming = run->schedule.written_bytes >= STREAMING_BYTES;
    for (int i = 0; i < spec->group->size; i++)
        run->spans_nodes |=
            context->nodes[spec->group->members[i]] != context->nodes[context->rank];
    TSRI_TRY(allocate_connections(run));
    return device->streams ? device->streams->event_create(device->self, &run->event) : TSR_OK;
}

tsr_status tsri_run_create(tsr_context *context, const tsri_run_spec *spec, tsri_schedule *schedule,
                           tsri_run **out)
{
    *out = NULL;
    tsri_run *run = tsri_calloc(1, sizeof *run);
    if (!run) {
        tsri_schedule_finish(schedule);
        return TSR_ERR_NOMEM;
    }
    run->context = context;
    run->schedule = *schedule;
    *schedule = (tsri_schedule){0};
    tsr_status status = populate(run, spec);
    if (status == TSR_OK)
        *out = run;
    else
        tsri_run_destroy(run);
    return status;
}

static void drop_scratch(tsri_run *run)
{
    tsri_scratch_drop(run->context, &run->claim);
    tsri_scratch_drop(run->context, &run->staging_claim);
    run->ready = false;
    run->scratch = NULL;
}

void tsri_run_destroy(tsri_run *run)
{
    if (!run)
        return;
    if (tsri_run_in_flight(run))
        tsr_context_abort(run->context, "an executor was destroyed during its run");
    if (run->event) {
        (void)tsri_run_wait(run); /* Unlike the device's own wait, it has a deadline. */
        run->device->streams->event_destroy(run->device->self, run->event);
    }
    drop_scratch(run);
    tsri_schedule_finish(&run->schedule);
    free(run->sends);
    free(run->recvs);
    free(run->recv_channels);
    free(run->inputs);
    free(run);
}

static size_t phase_staging(const tsri_run *run, const tsri_phase *phase)
{
    size_t bytes = 0;
    for (int outbound = 0; outbound < 2; outbound++)
        for (const tsri_channel *c = outbound ? phase->outbound : phase->inbound; c; c = c->next)
            bytes += net_peers(run, phase, c) * tsri_channel_staging(c, run->chunk_bytes);
    return bytes;
}

/* Every connection over the net gets an equal share of the budget. */
static size_t chunk_length(const tsri_run *run, uint32_t net_connections)
{
    const tsri_net *net = run->device->net;
    uint64_t bytes = run->context->opts.max_message_bytes;
    if (net && net_connections)
        bytes = TSRI_MIN(TSRI_MIN(bytes, net->chunk_bytes),
                         run->spec.staging_budget / TSRI_CHUNKS_IN_FLIGHT / net_connections);
    return bytes - bytes % (bytes > PAGE_BYTES ? PAGE_BYTES : TSRI_PART_ALIGNMENT);
}

tsr_status tsri_run_configure(tsri_run *run, tsri_run_config config)
{
    TSRI_TRY(tsri_run_wait(run));
    drop_scratch(run);
    run->native_steps = config.native_steps;
    run->chunk_bytes = chunk_length(run, config.net_connections);
    run->buffer_bytes = run->staging_bytes = 0;
    for (const tsri_stage *stage = run->schedule.stages; stage; stage = stage->next) {
        if (stage->is_copy)
            continue;
        if (tsri_stage_is_native(run, stage)) {
            run->buffer_bytes = TSRI_MAX(run->buffer_bytes, stage->native_scratch_bytes);
            run->staging_bytes = TSRI_MAX(run->staging_bytes, stage->native_staging_bytes);
            continue;
        }
        for (const tsri_phase *phase = stage->phases; phase; phase = phase->next) {
            size_t staging = phase_staging(run, phase);
            run->buffer_bytes = TSRI_MAX(run->buffer_bytes, stage->scratch_bytes);
            run->staging_bytes = TSRI_MAX(run->staging_bytes, staging);
        }
    }
    return TSR_OK;
}

static bool staging_is_apart(const tsri_run *run)
{
    return run->device->net && run->device->net->memory != run->device->memory;
}

/* The bytes of scratch in the device's own memory. */
static size_t device_bytes(const tsri_run *run)
{
    return run->buffer_bytes + (staging_is_apart(run) ? 0 : run->staging_bytes);
}

static size_t claim_bytes(const tsri_run *run, size_t bytes)
{
    return bytes && run->spec.always_shares ? TSRI_MAX(bytes, TSRI_LEAST_SHARED_SCRATCH) : bytes;
}

tsr_status tsri_run_get_scratch(tsri_run *run)
{
    tsr_context *context = run->context;
    const tsri_device *device = run->device;
    tsr_status status = TSR_OK;
    if (!run->spec.workspace)
        status = tsri_scratch_claim(context, device->memory, claim_bytes(run, device_bytes(run)),
                                    &run->claim);
    else if (run->spec.workspace_bytes < device_bytes(run))
        status = tsri_fail(TSR_ERR_INVALID, "the workspace has %zu bytes, and this rank needs %zu",
                           run->spec.workspace_bytes, device_bytes(run));
    if (status == TSR_OK && staging_is_apart(run))
        status = tsri_scratch_claim(context, device->net->memory,
                                    claim_bytes(run, run->staging_bytes), &run->staging_claim);
    if (status != TSR_OK) {
        drop_scratch(run);
        return status;
    }
    run->ready = true;
    tsri_run_place_scratch(run);
    return TSR_OK;
}

void tsri_run_place_scratch(tsri_run *run)
{
    char *scratch = run->claim.block ? run->claim.block->data : run->spec.workspace;
    if (run->staging_claim.block)
        run->staging = run->staging_claim.block->data;
    else
        run->staging = scratch ? scratch + run->buffer_bytes : NULL;
    if (scratch == run->scratch)
        return;
    run->scratch = scratch;
    tsri_buffer *buffers = run->schedule.buffers;
    for (size_t i = 0; scratch && i < run->schedule.buffer_count; i++)
        if (buffers[i].argument == TSRI_IN_SCRATCH && buffers[i].offset < run->buffer_bytes)
            buffers[i].view.data = scratch + buffers[i].offset;
}

bool tsri_run_is_ready(const tsri_run *run)
{
    return run->ready;
}

unsigned tsri_run_native_steps(const tsri_run *run)
{
    return run->native_steps;
}

static void add_usage(const tsri_run *run, const tsri_claim *claim, tsr_memory memory, size_t bytes,
                      tsri_scratch_usage *usage)
{
    if (claim->link) {
        usage->shared += bytes;
        usage->shared_blocks += claim->block->bytes;
    }
    if (!run->ready)
        usage->shortfall += tsri_scratch_shortfall(run->context, memory, claim_bytes(run, bytes));
}

tsri_scratch_usage tsri_run_scratch_usage(const tsri_run *run)
{
    tsri_scratch_usage usage = {.needed = run->buffer_bytes + run->staging_bytes};
    if (!run->spec.workspace)
        add_usage(run, &run->claim, run->device->memory, device_bytes(run), &usage);
    if (staging_is_apart(run))
        add_usage(run, &run->staging_claim, run->device->net->memory, run->staging_bytes, &usage);
    return usage;
}

void tsri_run_keep_scratch(const tsri_run *run)
{
    tsri_scratch_keep(run->context, &run->claim);
    tsri_scratch_keep(run->context, &run->staging_claim);
}
