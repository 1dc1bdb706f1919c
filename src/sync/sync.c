/* The public calls of a sync. */
#include <string.h>

#include "base/options.h"
#include "comm/agree.h"
#include "comm/caller.h"
#include "comm/lock.h"
#include "reshard/lowering.h"
#include "sync/steps.h"
#include "sync/weight.h"

static tsr_status vote(tsr_context *context, tsr_status status, uint64_t hash)
{
    return tsri_context_agree(context, "agreement on a sync", status, hash,
                              "the options, the schemes or the lists of tensors; every rank gives "
                              "the whole lists, in one order");
}

static size_t tensor_count(const tsr_sync *sync)
{
    return sync->tensor_counts[TSR_SIDE_SOURCE] + sync->tensor_counts[TSR_SIDE_TARGET];
}

static const tsr_named_tensor *tensor_at(const tsr_sync *sync, const tsr_named_tensor *sources,
                                         const tsr_named_tensor *targets, size_t index)
{
    size_t source_count = sync->tensor_counts[TSR_SIDE_SOURCE];
    return index < source_count ? &sources[index] : &targets[index - source_count];
}

static uint8_t roles_of(const tsr_named_tensor *tensor)
{
    uint8_t roles = 1U << TSRI_ROLE_VALUES;
    for (tsri_role role = 0; tensor->quantization && role < TSRI_ROLES; role++)
        roles |= (tsri_tensor_in_role(tensor, role) != NULL) << role;
    return roles;
}

static tsr_status check_lists(const tsr_sync *sync, const tsr_named_tensor *sources,
                              const tsr_named_tensor *targets)
{
    if (sync->tensor_counts[TSR_SIDE_SOURCE] && !sources)
        return tsri_fail(TSR_ERR_INVALID, "the sources are NULL");
    if (sync->tensor_counts[TSR_SIDE_TARGET] && !targets)
        return tsri_fail(TSR_ERR_INVALID, "the targets are NULL");
    return TSR_OK;
}

static tsr_status plan(tsr_sync *sync, const tsr_named_tensor *sources,
                       const tsr_named_tensor *targets, const tsr_sync_opts *opts)
{
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_sync_opts, opts, &sync->opts));
    TSRI_TRY(check_lists(sync, sources, targets));
    if (!(sync->roles = tsri_calloc(tensor_count(sync), sizeof *sync->roles)))
        return TSR_ERR_NOMEM;
    size_t first_target = TSRI_FIRST_CALLER_ARRAY;
    size_t end = first_target;
    for (size_t i = 0; i < tensor_count(sync); i++) {
        sync->roles[i] = roles_of(tensor_at(sync, sources, targets, i));
        end += (size_t)__builtin_popcount(sync->roles[i]);
        first_target = i < sync->tensor_counts[TSR_SIDE_SOURCE] ? end : first_target;
    }
    TSRI_TRY(tsri_steps_plan(sync, sources, targets));
    return sync->group ? tsri_checker_init(&sync->checker, &sync->program, first_target, end)
                       : TSR_OK;
}

tsr_status tsr_sync_create(tsr_context *context, size_t source_count,
                           const tsr_named_tensor *sources, size_t target_count,
                           const tsr_named_tensor *targets, const tsr_sync_opts *opts,
                           tsr_sync **out)
{
    if (out)
        *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_check(context));
    if (!out)
        return vote(context, tsri_fail(TSR_ERR_INVALID, "%s: out is NULL", __func__), 0);
    tsr_sync *sync = tsri_calloc(1, sizeof *sync);
    if (!sync)
        return vote(context, TSR_ERR_NOMEM, 0);
    *sync = (tsr_sync){.context = context, .tensor_counts = {source_count, target_count}};
    tsr_status status = plan(sync, sources, targets, opts);
    status = vote(context, status, status == TSR_OK ? tsri_steps_hash(sync) : 0);
    if (status == TSR_OK)
        status = tsri_steps_prepare(sync);
    if (status == TSR_OK)
        *out = sync;
    else
        tsr_sync_destroy(sync);
    return status;
}

void tsr_sync_destroy(tsr_sync *sync)
{
    if (!sync || sync->context->fork_guard.inherited)
        return;
    tsr_context *context = sync->context;
    TSRI_LOCK(context);
    for (tsri_step *step = sync->steps; step && step < sync->steps + sync->step_count; step++) {
        tsr_executor_destroy(step->executor);
        tsri_run_destroy(step->run);
        tsr_plan_destroy(step->plan);
    }
    tsri_scratch_drop_buffer(context, &sync->scratch);
    tsri_checker_finish(&sync->checker);
    tsri_program_finish(&sync->program);
    tsr_layout_destroy(sync->everyone);
    free(sync->roles);
    free(sync->steps);
    free(sync->moves);
    free(sync->strides);
    free(sync->buffers);
    free(sync);
}

static tsri_run *run_of(const tsri_step *step)
{
    return step->executor ? step->executor->run : step->run;
}

static tsr_status take_addresses(tsr_sync *sync, const tsr_named_tensor *sources,
                                 const tsr_named_tensor *targets)
{
    tsri_program *p = &sync->program;
    size_t array = TSRI_FIRST_CALLER_ARRAY;
    for (size_t i = 0; i < tensor_count(sync); i++) {
        const tsr_named_tensor *tensor = tensor_at(sync, sources, targets, i);
        if (roles_of(tensor) != sync->roles[i])
            return tsri_fail(TSR_ERR_INVALID,
                             "%s has gained or lost scales since the sync was made",
                             p->arrays[array].name);
        for (tsri_role role = 0; sync->roles[i] >> role; role++) {
            if (!(sync->roles[i] >> role & 1))
                continue;
            void *data = tsri_tensor_in_role(tensor, role)->data;
            sync->is_bound &= p->arrays[array].data == data;
            p->arrays[array++].data = data;
        }
    }
    for (; !sync->is_bound && array < p->array_count; array++)
        p->arrays[array].data = tsri_program_address(p, p->homes[array]);
    return TSR_OK;
}

/* Nothing may start until every step has passed. */
static tsr_status bind(tsr_sync *sync, void *stream, bool *captured)
{
    const tsri_device *device = sync->device;
    if (sync->group) {
        TSRI_TRY(tsri_checker_check(&sync->checker, &sync->program, device));
        TSRI_TRY(tsri_check_thread_for_run(sync->context, device, sync->group->size,
                                           sync->group->members));
    }
    if (sync->group && device->streams)
        TSRI_TRY(
            device->streams->check_stream(device->self, stream, sync->group->size > 1, captured));
    for (const tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        if (!run_of(step))
            continue;
        if (step->executor && !sync->group)
            TSRI_TRY(tsri_executor_check_thread(step->executor));
        if (sync->is_bound)
            continue;
        tsri_step_bind(step);
        if (step->executor)
            TSRI_TRY(tsri_executor_bind(step->executor, sync->buffers, stream, captured));
    }
    sync->is_bound = sync->opts.memory == TSR_MEMORY_HOST; /* A stream is checked each time. */
    return TSR_OK;
}

tsr_status tsr_sync_start(tsr_sync *sync, const tsr_named_tensor *sources,
                          const tsr_named_tensor *targets, void *stream)
{
    TSRI_REQUIRE(sync);
    TSRI_LOCK(sync->context);
    TSRI_TRY(tsri_context_check(sync->context));
    const tsri_run *last = sync->step_count ? run_of(&sync->steps[sync->step_count - 1]) : NULL;
    if (!last)
        return TSR_OK;
    if (tsri_run_in_flight(last))
        return tsri_fail(TSR_ERR_INVALID,
                         "this sync's last run is still in flight; wait for it first");
    bool captured = false;
    TSRI_TRY(check_lists(sync, sources, targets));
    TSRI_TRY(take_addresses(sync, sources, targets));
    TSRI_TRY(bind(sync, stream, &captured));
    sync->waited = 0;
    for (const tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        tsri_run_id id = {sync->program.hash, TSRI_NO_TAG};
        if (step->executor)
            id = (tsri_run_id){step->plan->hash, step->executor->tag};
        TSRI_TRY(tsri_run_start(run_of(step), id, stream, captured));
    }
    return TSR_OK;
}

static tsr_status finish_steps(tsr_sync *sync, bool waits, bool *done)
{
    TSRI_LOCK(sync->context);
    for (*done = true; sync->waited < sync->step_count && *done; sync->waited += *done) {
        const tsri_step *step = &sync->steps[sync->waited];
        if (step->executor) {
            TSRI_TRY(waits ? tsr_executor_wait(step->executor)
                           : tsr_executor_test(step->executor, done));
        } else if (step->run) {
            TSRI_TRY(tsri_fork_check(sync->context));
            TSRI_TRY(tsri_has_jobs(sync->context) ? tsri_check_thread(sync->context, 0, NULL)
                                                  : TSR_OK);
            TSRI_TRY(waits ? tsri_run_wait(step->run) : tsri_run_test(step->run, done));
        }
    }
    return TSR_OK;
}

tsr_status tsr_sync_test(tsr_sync *sync, bool *done)
{
    TSRI_REQUIRE(sync);
    TSRI_REQUIRE(done);
    tsr_status status = finish_steps(sync, false, done);
    *done &= status == TSR_OK;
    return status;
}

tsr_status tsr_sync_wait(tsr_sync *sync)
{
    TSRI_REQUIRE(sync);
    return finish_steps(sync, true, &(bool){false});
}

tsr_status tsr_sync_traffic(const tsr_sync *sync, tsr_traffic *traffic)
{
    TSRI_REQUIRE(sync);
    TSRI_REQUIRE(traffic);
    TSRI_LOCK(sync->context);
    tsri_traffic total = {0};
    for (const tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++)
        if (run_of(step))
            tsri_traffic_add(&total, tsri_run_traffic(run_of(step)));
    return tsri_write_traffic(&total, traffic);
}

size_t tsr_sync_scratch_bytes(const tsr_sync *sync)
{
    size_t shared = 0;
    for (size_t i = 0; sync && !sync->workspace_bytes && i < sync->step_count; i++)
        shared = TSRI_MAX(shared, tsr_executor_scratch_bytes(sync->steps[i].executor));
    return shared + (sync ? sync->scratch.bytes : 0);
}
