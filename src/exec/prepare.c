/* Creating and configuring a run, and getting its scratch. */
#include <stdio.h>

#include "base/memory.h"
#include "exec/state.h"

static tsr_status populate(tsri_run *run, const tsri_run_spec *spec)
{
    const tsr_context *context = run->context;
    const tsri_device *device = run->device = spec->device;
    run->spec = *spec;
    run->spec.name = run->name;
    run->lane = spec->is_transfer ? TSRI_TRANSFER_LANE : spec->lane ? spec->lane->id : TSRI_NO_LANE;
    (void)snprintf(run->name, sizeof run->name, "%s", spec->name);
    run->streaming = run->schedule.written_bytes >= TSRI_STREAMING_BYTES;
    for (int i = 0; i < spec->group->size; i++)
        run->spans_nodes |=
            context->nodes[spec->group->members[i]] != context->nodes[context->rank];
    TSRI_TRY(tsri_run_survey(run));
    TSRI_TRY(tsri_short_prepare(run));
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
        tsri_context_abort(run->context, "an executor was destroyed during its run");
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
    free(run->beats.parts);
    free(run->beats.channels);
    free(run);
}

tsr_status tsri_run_configure(tsri_run *run, tsri_run_config config)
{
    TSRI_TRY(tsri_run_wait(run));
    drop_scratch(run);
    run->config = config;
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
            size_t staging = stage->variable ? tsri_variable_staging(run, stage->variable)
                                             : tsri_phase_staging(run, phase);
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

static tsri_scratch_pool *pool_of(const tsri_run *run)
{
    if (run->spec.never_shares)
        return NULL;
    return run->spec.lane ? &run->spec.lane->scratch : &run->context->scratch;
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
        status = tsri_scratch_claim(context, pool_of(run), device->memory,
                                    claim_bytes(run, device_bytes(run)), &run->claim);
    else if (run->spec.workspace_bytes < device_bytes(run))
        status = tsri_fail(TSR_ERR_INVALID, "the workspace has %zu bytes, and this rank needs %zu",
                           run->spec.workspace_bytes, device_bytes(run));
    if (status == TSR_OK && staging_is_apart(run))
        status = tsri_scratch_claim(context, pool_of(run), device->net->memory,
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

void tsri_run_forgo_groups(tsri_run *run)
{
    run->offer.native_steps = run->offer.group_steps = 0;
}

bool tsri_run_is_ready(const tsri_run *run)
{
    return run->ready;
}

bool tsri_run_has_config(const tsri_run *run, tsri_run_config config)
{
    return run->ready && run->config.chunk_bytes == config.chunk_bytes &&
           tsri_run_config_flags(run->config) == tsri_run_config_flags(config);
}

tsri_run_config tsri_run_get_config(const tsri_run *run)
{
    return run->config;
}

static void add_usage(const tsri_run *run, const tsri_claim *claim, tsr_memory memory, size_t bytes,
                      tsri_scratch_usage *usage)
{
    if (claim->link) {
        usage->shared += bytes;
        usage->shared_blocks += claim->block->bytes;
    }
    if (!run->ready)
        usage->shortfall += tsri_scratch_shortfall(pool_of(run), memory, claim_bytes(run, bytes));
}

size_t tsri_run_scratch_bytes(const tsri_run *run)
{
    return run->buffer_bytes + run->staging_bytes;
}

tsri_scratch_usage tsri_run_scratch_usage(const tsri_run *run)
{
    tsri_scratch_usage usage = {.needed = tsri_run_scratch_bytes(run)};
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

void tsri_run_expect_written(tsri_run *run, uint64_t bytes)
{
    run->streaming = bytes >= TSRI_STREAMING_BYTES;
}
