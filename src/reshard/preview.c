/* tsr_plan_gpu_work(): the real executor, run on a device that only counts. */
#include "base/options.h"
#include "comm/counting_device.h"
#include "reshard/executor.h"

enum {
    MOST_RANKS_ASKED = 64,
    /* A run walks each of these. */
    MOST_PIECES = 1 << 28,
    MOST_CHUNKS = 1 << 24
};

/* Of every buffer and of the scratch. Nothing is read or written there. */
static char *const nowhere = (char *)(UINT64_C(1) << 40);

typedef struct preview {
    tsri_counting_device counter;
    tsr_context *context;
    tsr_executor *executor;
} preview;

/* Close it even after a failure. */
static tsr_status open_preview(preview *p, const tsr_plan *plan, int rank)
{
    *p = (preview){0};
    TSRI_TRY(tsri_context_new(rank, plan->rank_limit, NULL, &p->context));
    p->context->devices[TSR_MEMORY_CUDA] = tsri_counting_device_init(&p->counter);
    tsr_executor_opts opts = {
        .workspace = nowhere, .workspace_bytes = SIZE_MAX, .memory = TSR_MEMORY_CUDA};
    return tsri_executor_new(p->context, plan, &opts, &p->executor);
}

static void close_preview(const preview *p)
{
    tsri_executor_free(p->executor);
    tsr_context_destroy(p->context);
}

/* Does what the vote would. */
static tsr_status settle(const tsr_plan *plan, tsri_run_config *config)
{
    int asked = TSRI_MIN(plan->member_count, MOST_RANKS_ASKED);
    tsr_status status = TSR_OK;
    for (int i = 0; i < asked && status == TSR_OK; i++) {
        preview other;
        int64_t index = (int64_t)i * (plan->member_count - 1) / TSRI_MAX(asked - 1, 1);
        status = open_preview(&other, plan, plan->members[index]);
        if (status == TSR_OK) {
            tsri_run_config offer = tsri_run_propose(other.executor->run);
            *config =
                tsri_run_config_from(TSRI_MIN(config->chunk_bytes, offer.chunk_bytes),
                                     tsri_run_config_flags(*config) & tsri_run_config_flags(offer));
        }
        close_preview(&other);
    }
    return status;
}

static uint64_t tensor_bytes(const tsri_tensors *tensors)
{
    uint64_t source_bytes = 0;
    for (size_t move = 0; move < tensors->plan->move_count; move++) {
        const tsri_local *source = &tensors->locals[tsri_tensor_index(move, TSRI_SOURCE)];
        source_bytes = tsri_saturating_add(source_bytes, (uint64_t)source->count * source->size);
    }
    return TSRI_MAX(source_bytes, tensors->target_bytes);
}

static tsr_status count_work(preview *p, tsr_gpu_work *work)
{
    tsr_executor *executor = p->executor;
    tsri_run_config config = tsri_run_propose(executor->run);
    TSRI_TRY(settle(executor->plan, &config));
    TSRI_TRY(tsri_executor_prepare(executor, config));
    for (size_t i = 0; i < 2 * executor->plan->move_count; i++)
        executor->tensors.arguments[i] = nowhere;
    tsri_run_bind(executor->run, executor->tensors.arguments);
    TSRI_TRY(tsri_run_start(executor->run, (tsri_run_id){0}, NULL, false));
    const tsri_counting_device *counter = &p->counter;
    *work = (tsr_gpu_work){.collectives = counter->collectives,
                           .sends = counter->sends,
                           .receives = counter->receives,
                           .groups = counter->groups,
                           .kernels = counter->kernels,
                           .kernel_bytes = counter->kernel_bytes,
                           .tensor_bytes = tensor_bytes(&executor->tensors),
                           .scratch_bytes = tsr_executor_scratch_bytes(executor)};
    return TSR_OK;
}

/* The chunks are estimated as if all the ranks shared the staging. */
static tsr_status check_length(const tsr_plan *plan, int rank)
{
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    TSRI_TRY(tsr_plan_rank_traffic(plan, rank, &traffic));
    uint64_t chunk = TSRI_MAX(plan->staging_budget / 4 / (uint64_t)plan->member_count, 1);
    uint64_t chunks = traffic.send_bytes / chunk / 2 + traffic.recv_bytes / chunk / 2;
    if (traffic.send_pieces + traffic.recv_pieces > MOST_PIECES || chunks > MOST_CHUNKS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "rank %d has too many transfers to count them", rank);
    return TSR_OK;
}

tsr_status tsr_plan_gpu_work(const tsr_plan *plan, int rank, tsr_gpu_work *work)
{
    TSRI_REQUIRE(plan);
    TSRI_REQUIRE(work);
    if (rank < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is negative", rank);
    tsr_gpu_work counted = {0};
    if (tsri_member_index(plan->member_count, plan->members, rank) >= 0) {
        TSRI_TRY(check_length(plan, rank));
        preview own;
        tsr_status status = open_preview(&own, plan, rank);
        if (status == TSR_OK)
            status = count_work(&own, &counted);
        close_preview(&own);
        TSRI_TRY(status);
    }
    return TSRI_WRITE_RESULT(tsr_gpu_work, &counted, work);
}
