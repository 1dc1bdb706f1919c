#include "reshard/executor.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/options.h"
#include "comm/caller.h"
#include "comm/lock.h"
#include "reshard/lowering.h"

enum {
    /* Destroying an executor shrinks shared scratch that is this many times what is still used. */
    SCRATCH_SLACK = 4,
    /* In place, the host's windows stay in cache, and a device's are worth their launches. */
    HOST_WINDOW_BYTES = 2 << 20,
    DEVICE_WINDOW_BYTES = 64 << 20
};

static tsr_status create_run(tsr_executor *executor, const tsr_executor_opts *opts,
                             const tsri_in_place_plan *in_place)
{
    tsr_context *context = executor->context;
    tsri_lowering lowering = {.plan = executor->plan,
                              .in_place = in_place,
                              .rank = context->rank,
                              .context = context,
                              .group = executor->group,
                              .device = executor->device,
                              .tensors = &executor->tensors};
    tsri_schedule schedule;
    tsr_status status = tsri_lower_plan(&lowering, &schedule);
    if (status != TSR_OK) {
        tsri_schedule_finish(&schedule);
        return status;
    }
    char name[TSRI_RUN_NAME_BYTES];
    (void)snprintf(name, sizeof name, "plan %016" PRIx64, executor->plan->hash);
    tsri_run_spec spec = {.device = executor->device,
                          .group = executor->group,
                          .name = name,
                          .staging_budget = lowering.staging_budget,
                          .workspace = opts->workspace,
                          .workspace_bytes = opts->workspace_bytes,
                          .lane = executor->independent ? executor->group->lane : NULL};
    return tsri_run_create(context, &spec, &schedule, &executor->run);
}

static tsr_status create_run_in_place(tsr_executor *executor, const tsr_executor_opts *opts)
{
    TSRI_TRY(tsri_tensors_check_packed(&executor->tensors));
    tsri_in_place_plan in_place;
    tsr_status status =
        tsri_in_place_init(&in_place, executor->plan,
                           executor->device->streams ? DEVICE_WINDOW_BYTES : HOST_WINDOW_BYTES);
    if (status == TSR_OK)
        status = create_run(executor, opts, &in_place);
    tsri_in_place_finish(&in_place);
    tsri_tensors_join(&executor->tensors);
    return status;
}

static tsr_status open_lane(const tsr_executor *executor)
{
    tsri_group_lane *lane;
    if (executor->device->streams)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "only runs on the host can be independent");
    return tsri_group_lane_open(executor->context, executor->group, &lane);
}

/* A hashed tag could be that of an ordered run, which an independent one may overlap. */
static tsr_status acquire_tag(tsr_executor *executor)
{
    tsri_control members =
        tsri_control_over(executor->context, executor->group, "agreement on a plan");
    TSRI_TRY(tsri_tag_acquire(&members, &executor->tag));
    if (executor->independent && executor->tag == TSRI_NO_TAG)
        return tsri_fail(TSR_ERR_NOMEM, "the ranks have no tag left for an independent executor");
    return TSR_OK;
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
    TSRI_TRY(tsri_context_device(context, opts->memory, &executor->device));
    if ((uintptr_t)opts->workspace % TSRI_SCRATCH_ALIGNMENT != 0)
        return tsri_fail(TSR_ERR_INVALID, "the workspace at %p is not aligned to %d bytes",
                         opts->workspace, TSRI_SCRATCH_ALIGNMENT);
    if (executor->independent)
        TSRI_TRY(open_lane(executor));
    TSRI_TRY(tsri_tensors_init(&executor->tensors, plan, context->rank, opts->strides));
    return executor->in_place ? create_run_in_place(executor, opts)
                              : create_run(executor, opts, NULL);
}

tsr_status tsri_executor_new(tsr_context *context, const tsr_plan *plan,
                             const tsr_executor_opts *opts, tsr_executor **out)
{
    *out = tsri_calloc(1, sizeof **out);
    if (!*out)
        return TSR_ERR_NOMEM;
    (*out)->context = context;
    (*out)->plan = tsri_plan_share(plan);
    (*out)->in_place = opts->in_place != 0;
    (*out)->independent = opts->independent != 0;
    return build(*out, opts);
}

tsr_status tsri_executor_create(tsr_context *context, const tsr_plan *plan,
                                const tsr_executor_opts *given, bool forgoes_groups,
                                tsr_executor **out)
{
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_check(context));
    tsr_executor_opts opts;
    tsr_executor *executor = NULL;
    tsr_status status = TSRI_READ_OPTIONS(tsr_executor_opts, given, &opts);
    if (!plan || !out)
        status =
            tsri_fail(TSR_ERR_INVALID, "tsr_executor_create: %s is NULL", plan ? "out" : "plan");
    if (status == TSR_OK)
        status = tsri_executor_new(context, plan, &opts, &executor);
    if (status == TSR_OK && forgoes_groups && executor->run)
        tsri_run_forgo_groups(executor->run);
    status = tsri_executor_agree(context, executor, status, plan ? plan->move_count : 0,
                                 plan ? plan->moves : NULL);
    if (status == TSR_OK && executor && executor->group)
        status = acquire_tag(executor);
    if (status == TSR_OK && out)
        *out = executor;
    else
        tsr_executor_destroy(executor);
    return status;
}

tsr_status tsr_executor_create(tsr_context *context, const tsr_plan *plan,
                               const tsr_executor_opts *opts, tsr_executor **out)
{
    if (out)
        *out = NULL;
    TSRI_REQUIRE(context);
    return tsri_executor_create(context, plan, opts, false, out);
}

void tsri_executor_free(tsr_executor *executor)
{
    if (!executor)
        return;
    tsri_run_destroy(executor->run);
    tsri_tag_release(executor->context, executor->tag);
    tsri_tensors_finish(&executor->tensors);
    tsr_plan_destroy(executor->plan);
    free(executor);
}

void tsr_executor_destroy(tsr_executor *executor)
{
    if (!executor || executor->context->fork_guard.inherited)
        return;
    tsr_context *context = executor->context;
    TSRI_LOCK(context);
    tsri_executor_free(executor);
    tsri_scratch_trim(context, SCRATCH_SLACK);
}

size_t tsr_executor_scratch_bytes(const tsr_executor *executor)
{
    return executor && executor->run ? tsri_run_scratch_bytes(executor->run) : 0;
}

tsr_status tsri_executor_check_alignment(const tsr_executor *executor)
{
    size_t index;
    if (!executor->tensors.checked || tsri_run_check_alignment(executor->run, &index) == TSR_OK)
        return TSR_OK;
    return tsri_tensors_blame(&executor->tensors, index);
}

inline tsr_status tsri_executor_bind(tsr_executor *executor, const tsr_buffers *buffers,
                                     void *stream, bool *captured)
{
    const tsri_device *device = executor->device;
    *captured = false;
    if (!executor->run)
        return TSR_OK;
    if (device->streams)
        TSRI_TRY(device->streams->check_stream(device->self, stream, executor->group->size > 1,
                                               captured));
    if (!tsri_tensors_are_bound(&executor->tensors, buffers)) {
        TSRI_TRY(tsri_tensors_bind(&executor->tensors, device, buffers));
        tsri_run_bind(executor->run, executor->tensors.arguments);
    }
    return device->streams ? tsri_executor_check_alignment(executor) : TSR_OK;
}

__attribute__((noinline)) tsr_status tsri_executor_check_thread(const tsr_executor *executor)
{
    return tsri_check_thread_for_run(executor->context, executor->device, executor->group->size,
                                     executor->group->members);
}

static inline tsr_status start(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_TRY(tsri_context_check(executor->context));
    if (!executor->run)
        return TSR_OK;
    if (tsri_run_in_flight(executor->run))
        return tsri_fail(TSR_ERR_INVALID,
                         "this executor's last run is still in flight; wait for it first");
    if (executor->context->checks_caller)
        TSRI_TRY(tsri_executor_check_thread(executor));
    bool captured;
    TSRI_TRY(tsri_executor_bind(executor, buffers, stream, &captured));
    return tsri_run_start(executor->run, (tsri_run_id){executor->plan->hash, executor->tag}, stream,
                          captured);
}

tsr_status tsr_executor_start(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_REQUIRE(executor);
    TSRI_LOCK(executor->context);
    return start(executor, buffers, stream);
}

/* Waiting advances the context's queue. */
__attribute__((noinline)) static tsr_status check_caller(const tsr_executor *executor)
{
    tsr_context *context = executor->context;
    if (context->status != TSR_OK)
        return tsri_fork_check(context);
    bool waits = tsri_has_jobs(context) && executor->run &&
                 (executor->device->streams || tsri_run_in_flight(executor->run));
    return waits ? tsri_check_thread(context, 0, NULL) : TSR_OK;
}

tsr_status tsr_executor_test(tsr_executor *executor, bool *done)
{
    TSRI_REQUIRE(executor);
    TSRI_REQUIRE(done);
    TSRI_LOCK(executor->context);
    *done = false;
    if (executor->context->checks_caller)
        TSRI_TRY(check_caller(executor));
    *done = true;
    return executor->run ? tsri_run_test(executor->run, done) : TSR_OK;
}

tsr_status tsr_executor_wait(tsr_executor *executor)
{
    TSRI_REQUIRE(executor);
    TSRI_LOCK(executor->context);
    if (executor->context->checks_caller)
        TSRI_TRY(check_caller(executor));
    return executor->run ? tsri_run_wait(executor->run) : TSR_OK;
}

tsr_status tsr_executor_run(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    TSRI_REQUIRE(executor);
    TSRI_LOCK(executor->context);
    TSRI_TRY(start(executor, buffers, stream));
    return executor->run ? tsri_run_wait(executor->run) : TSR_OK;
}

tsr_status tsr_executor_traffic(const tsr_executor *executor, tsr_traffic *traffic)
{
    TSRI_REQUIRE(executor);
    TSRI_REQUIRE(traffic);
    TSRI_LOCK(executor->context);
    return tsri_write_traffic(executor->run ? tsri_run_traffic(executor->run) : &(tsri_traffic){0},
                              traffic);
}
