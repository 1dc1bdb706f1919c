/* Preparing and destroying executors. */
#include "reshard/run/executor.h"

#include "base/options.h"
#include "comm/shm/attach.h"

tsri_peer *tsri_executor_peer(const tsr_executor *executor, const tsri_phase *phase, int rank)
{
    const tsri_device *device = executor->flow.device;
    /* The terms of a reduction advance together, and a wire in stream order cannot wait for those
     * that come another way. */
    bool wire_only = phase->reduces && executor->spans_nodes && device->wire && device->wire->begin;
    return device->uses_peers && !wire_only ? tsri_context_peer(executor->context, rank) : NULL;
}

static bool uses_wire(const tsr_executor *executor, const tsri_phase *phase, int rank)
{
    return rank != executor->context->rank && !tsri_executor_peer(executor, phase, rank);
}

static void find_staged_bytes(const tsr_executor *executor, tsri_lane *lane, bool outbound)
{
    for (tsri_part *part = lane->first; part; part = part->next) {
        const tsri_view *tensor =
            tsri_flow_view(&executor->flow, part, outbound ? part->from_store : part->to_store);
        bool as_it_travels = outbound ? part->from_dtype == part->wire_dtype
                                      : part->to_dtype == part->wire_dtype && !part->reduction;
        int outer;
        tsri_run_bytes(part->ndim, part->boxes, tensor->stride, part->wire_size, &outer);
        part->contiguous = as_it_travels && part->box_count == 1 && outer == 0;
        if (!tsri_travels_in_place(executor->flow.device, part, lane->first))
            lane->staged_bytes += tsri_round_up(tsri_part_bytes(part), TSRI_PART_ALIGNMENT);
    }
}

typedef struct census {
    int lanes;
    int links;
    int wire_links;
    int widest;
} census;

static tsr_status survey_lanes(const tsr_executor *executor, const tsri_phase *phase, bool outbound,
                               census *out)
{
    *out = (census){0};
    for (tsri_lane *lane = outbound ? phase->outbound : phase->inbound; lane; lane = lane->next) {
        int wire_links = 0;
        for (int i = 0; i < lane->peer_count; i++) {
            wire_links += uses_wire(executor, phase, lane->peers[i]);
            if (wire_links && !executor->flow.device->wire)
                return tsri_unreachable(lane->peers[i]);
        }
        if (wire_links)
            find_staged_bytes(executor, lane, outbound);
        out->lanes++;
        out->links += lane->peer_count;
        out->wire_links += wire_links;
        out->widest = TSRI_MAX(out->widest, lane->peer_count);
    }
    return TSR_OK;
}

static tsr_status allocate_links(tsr_executor *executor)
{
    census most = {0};
    int most_outlets = 0;
    for (const tsri_stage *stage = executor->schedule.stages; stage; stage = stage->next) {
        for (const tsri_phase *phase = stage->phases; phase; phase = phase->next) {
            census in;
            census out;
            TSRI_TRY(survey_lanes(executor, phase, false, &in));
            TSRI_TRY(survey_lanes(executor, phase, true, &out));
            most = (census){TSRI_MAX(most.lanes, in.lanes), TSRI_MAX(most.links, in.links),
                            TSRI_MAX(most.wire_links, in.wire_links + out.wire_links),
                            TSRI_MAX(most.widest, in.widest)};
            most_outlets = TSRI_MAX(most_outlets, out.links);
        }
    }
    const tsri_device *device = executor->flow.device;
    if (device->most_terms && most.widest > device->most_terms)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a reduction has %d terms; the device takes %d",
                         most.widest, device->most_terms);
    if (device->mark_create)
        TSRI_TRY(device->mark_create(device->self, &executor->mark));
    tsri_links *links = &executor->links;
    executor->wire_links = most.wire_links;
    links->outlets = tsri_calloc((size_t)most_outlets, sizeof *links->outlets);
    links->inlets = tsri_calloc((size_t)most.links, sizeof *links->inlets);
    links->sinks = tsri_calloc((size_t)most.lanes, sizeof *links->sinks);
    executor->flow.inputs = tsri_calloc((size_t)most.widest, sizeof *executor->flow.inputs);
    return links->outlets && links->inlets && links->sinks && executor->flow.inputs ? TSR_OK
                                                                                    : TSR_ERR_NOMEM;
}

static tsr_status build(tsr_executor *executor, const tsr_executor_opts *opts)
{
    tsr_context *context = executor->context;
    const tsr_plan *plan = executor->plan;
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_executor_opts, opts));
    if (plan->rank_limit > context->size)
        return tsri_fail(TSR_ERR_INVALID, "a mesh names rank %d, but there are only %d ranks",
                         plan->rank_limit - 1, context->size);
    if (tsri_member_index(plan->member_count, plan->members, context->rank) < 0)
        return TSR_OK;
    TSRI_TRY(tsri_group_find(context, plan->member_count, plan->members, &executor->group));
    TSRI_TRY(tsri_context_device(context, opts->memory, &executor->flow.device));
    if ((uintptr_t)opts->workspace % TSRI_PART_ALIGNMENT != 0)
        return tsri_fail(TSR_ERR_INVALID, "the workspace at %p is not aligned to %d bytes",
                         opts->workspace, TSRI_PART_ALIGNMENT);
    executor->workspace = opts->workspace;
    executor->workspace_bytes = opts->workspace_bytes;
    for (int i = 0; i < plan->member_count; i++)
        executor->spans_nodes |= context->nodes[plan->members[i]] != context->nodes[context->rank];

    TSRI_TRY(tsri_tensors_init(&executor->tensors, plan, context->rank, opts->strides));
    executor->flow.context = context;
    executor->flow.views = executor->tensors.views;
    executor->flow.streaming = executor->tensors.target_bytes >= TSRI_STREAMING_BYTES;
    TSRI_TRY(tsri_schedule_init(&executor->schedule, plan, context->rank));
    TSRI_TRY(tsri_stages_list_collectives(executor));
    TSRI_TRY(tsri_native_survey(executor));
    return allocate_links(executor);
}

tsr_status tsri_executor_new(tsr_context *context, const tsr_plan *plan,
                             const tsr_executor_opts *opts, tsr_executor **out)
{
    *out = tsri_calloc(1, sizeof **out);
    if (!*out)
        return TSR_ERR_NOMEM;
    (*out)->context = context;
    (*out)->plan = tsri_plan_share(plan);
    (*out)->hash = plan->hash;
    return build(*out, opts);
}

static size_t phase_staging(const tsr_executor *executor, const tsri_phase *phase,
                            size_t chunk_bytes)
{
    size_t bytes = 0;
    for (int outbound = 0; outbound < 2; outbound++)
        for (const tsri_lane *lane = outbound ? phase->outbound : phase->inbound; lane;
             lane = lane->next)
            for (int i = 0; i < lane->peer_count; i++)
                if (uses_wire(executor, phase, lane->peers[i]))
                    bytes += tsri_lane_staging(lane, chunk_bytes);
    return bytes;
}

static bool staging_is_apart(const tsr_executor *executor)
{
    const tsri_device *device = executor->flow.device;
    return device->wire && device->wire->memory != device->memory;
}

static tsr_status get_scratch(tsr_executor *executor)
{
    const tsri_device *device = executor->flow.device;
    size_t stores = executor->tensors.store_bytes;
    size_t needed = stores + (staging_is_apart(executor) ? 0 : executor->staging_bytes);
    if (executor->workspace && executor->workspace_bytes < needed)
        return tsri_fail(TSR_ERR_INVALID, "the workspace has %zu bytes, and this rank needs %zu",
                         executor->workspace_bytes, needed);
    if (!executor->workspace) {
        executor->owns_workspace = true;
        TSRI_TRY(tsri_scratch_alloc(executor->context, device, device->memory, needed,
                                    (void **)&executor->workspace));
    }
    tsri_tensors_place_stores(&executor->tensors, executor->workspace);
    if (staging_is_apart(executor))
        return tsri_scratch_alloc(executor->context, device, device->wire->memory,
                                  executor->staging_bytes, (void **)&executor->staging);
    executor->staging = needed ? executor->workspace + stores : NULL;
    return TSR_OK;
}

static void release_scratch(tsr_executor *executor)
{
    const tsri_device *device = executor->flow.device;
    if (!device || !executor->plan || executor->staging_lost)
        return;
    if (staging_is_apart(executor))
        tsri_scratch_free(executor->context, device, device->wire->memory, executor->staging);
    if (executor->owns_workspace) {
        tsri_scratch_free(executor->context, device, device->memory, executor->workspace);
        executor->workspace = NULL;
    }
    executor->staging = NULL;
    executor->staging_bytes = executor->flow.chunk_bytes = 0;
}

static size_t stage_staging(const tsr_executor *executor, const tsri_stage *stage,
                            size_t chunk_bytes)
{
    if (tsri_stage_is_native(executor, stage))
        return tsri_native_staging(executor, stage);
    size_t bytes = 0;
    for (const tsri_phase *phase = stage->phases; phase; phase = phase->next)
        bytes = TSRI_MAX(bytes, phase_staging(executor, phase, chunk_bytes));
    return bytes;
}

/* Sets the staging's size, and returns the chunk length. */
static size_t size_staging(tsr_executor *executor, uint64_t budget, int wire_links)
{
    const tsri_wire *wire = executor->flow.device->wire;
    uint64_t chunk = executor->context->opts.max_message_bytes;
    if (wire && wire_links)
        chunk = TSRI_MIN(TSRI_MIN(chunk, wire->chunk_bytes),
                         budget / TSRI_CHUNKS_IN_FLIGHT / (uint64_t)wire_links);
    chunk -= chunk % (chunk > 4096 ? 4096 : TSRI_PART_ALIGNMENT);
    for (const tsri_stage *stage = executor->schedule.stages; stage; stage = stage->next)
        executor->staging_bytes =
            TSRI_MAX(executor->staging_bytes, stage_staging(executor, stage, chunk));
    return chunk;
}

tsr_status tsri_executor_equip(tsr_executor *executor, int wire_links, unsigned native_steps)
{
    TSRI_TRY(tsr_executor_wait(executor));
    release_scratch(executor);
    executor->native_steps = native_steps;
    size_t chunk = size_staging(executor, executor->plan->staging_budget, wire_links);
    if (executor->make_room)
        executor->make_room(executor);
    TSRI_TRY(get_scratch(executor));
    executor->flow.chunk_bytes = chunk;
    return TSR_OK;
}

tsr_status tsri_executor_adopt(tsr_executor *executor)
{
    executor->flow.context = executor->context;
    TSRI_TRY(allocate_links(executor));
    executor->flow.chunk_bytes = size_staging(executor, UINT64_MAX, 1);
    return TSR_OK;
}

tsr_status tsr_executor_create(tsr_context *context, const tsr_plan *plan,
                               const tsr_executor_opts *given, tsr_executor **out)
{
    if (out)
        *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_context_check(context));
    tsr_executor_opts opts;
    tsr_executor *executor = NULL;
    tsr_status status = TSRI_READ_OPTIONS(tsr_executor_opts, given, &opts);
    if (!plan || !out)
        status = tsri_fail(TSR_ERR_INVALID, "%s: %s is NULL", __func__, plan ? "out" : "plan");
    if (status == TSR_OK)
        status = tsri_executor_new(context, plan, &opts, &executor);
    status = tsri_executor_agree(context, executor, status, plan ? plan->move_count : 0,
                                 plan ? plan->moves : NULL);
    if (status == TSR_OK && out)
        *out = executor;
    else
        tsr_executor_destroy(executor);
    return status;
}

void tsr_executor_destroy(tsr_executor *executor)
{
    if (!executor)
        return;
    const tsri_device *device = executor->flow.device;
    if (executor->started && !executor->job.done)
        tsr_context_abort(executor->context, "an executor was destroyed during its run");
    if (executor->mark) {
        (void)tsr_executor_wait(executor); /* Unlike the device's own wait, it has a deadline. */
        device->mark_destroy(device->self, executor->mark);
    }
    release_scratch(executor);
    tsri_schedule_finish(&executor->schedule);
    tsri_tensors_finish(&executor->tensors);
    tsr_plan_destroy(executor->plan);
    free(executor->collectives);
    free(executor->flow.inputs);
    free(executor->links.outlets);
    free(executor->links.inlets);
    free(executor->links.sinks);
    free(executor);
}

size_t tsr_executor_scratch_bytes(const tsr_executor *executor)
{
    return executor ? executor->tensors.store_bytes + executor->staging_bytes : 0;
}
