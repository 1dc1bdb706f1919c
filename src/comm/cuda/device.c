/* The CUDA device table: memory, tasks and the order of runs. */
#include "base/integer.h"
#include "base/memory.h"
#include "comm/caller.h"
#include "comm/cuda/gpu.h"
#include "comm/lock.h"

/* The end of a run is the watchdog's event where it can be, which saves recording another. */
typedef struct run_event {
    cudaEvent_t event;
    bool recorded;
    tsri_run_mark mark;
    bool captured; /* The last run was, so the above are of an earlier one. */
    bool in_graph; /* Some run was. */
} run_event;

tsr_status tsri_gpu_check_peers(const tsr_context *context)
{
    return context->services->check_node(context, context->world, false);
}

static tsr_status check_current(const tsri_gpu *gpu)
{
    int current;
    TSRI_TRY(tsri_cuda_status(cudaGetDevice(&current), "find the current device"));
    if (current != gpu->ordinal)
        return tsri_fail(TSR_ERR_INVALID, "device %d is current, but the context is on device %d",
                         current, gpu->ordinal);
    return TSR_OK;
}

static tsr_status allocate(void *self, tsr_memory memory, size_t bytes, void **out)
{
    tsri_gpu *gpu = self;
    TSRI_TRY(check_current(gpu));
    if (memory == TSR_MEMORY_PINNED)
        return tsri_cuda_status(cudaHostAlloc(out, bytes, cudaHostAllocPortable),
                                "allocate pinned memory");
    if (gpu->heap.base && tsri_heap_alloc(&gpu->heap, bytes, out) == TSR_OK)
        return TSR_OK;
    tsri_allocation *list =
        tsri_grow(gpu->buffers, &gpu->buffer_capacity, gpu->buffer_count + 1, sizeof *list);
    if (!list)
        return TSR_ERR_NOMEM;
    gpu->buffers = list;
    tsr_status status = tsri_cuda_status(cudaMalloc(out, bytes), "allocate");
    if (status != TSR_OK)
        return tsri_fail(status, "%zu bytes on device %d: %s", bytes, gpu->ordinal,
                         tsr_last_error());
    list[gpu->buffer_count++] = (tsri_allocation){*out, bytes};
    return TSR_OK;
}

static tsr_status check_transports(const tsri_gpu *gpu)
{
    if (atomic_load(&gpu->context->health.state) != TSRI_HEALTHY) /* The context has the cause. */
        return tsri_fail(TSR_ERR_SYSTEM, "the context has failed");
    TSRI_TRY(tsri_nccl_check(gpu->nccl, true));
    return tsri_ipc_check(gpu->ipc);
}

/* Errors are looked for after the query: a wait that gives up lets the stream finish. */
static tsr_status read_query(const tsri_gpu *gpu, cudaError_t answer, bool *finished)
{
    *finished = false;
    if (answer != cudaErrorNotReady)
        TSRI_TRY(tsri_cuda_status(answer, "finish a run"));
    TSRI_TRY(check_transports(gpu));
    *finished = answer == cudaSuccess;
    return TSR_OK;
}

static tsr_status probe_last_run(void *user, bool *finished)
{
    const tsri_gpu *gpu = user;
    return read_query(gpu, cudaEventQuery(gpu->last_run), finished);
}

/* Comes before a call that waits for the device with no deadline. A failure here fails the
 * context, which frees the streams. */
static void finish_runs(tsri_gpu *gpu)
{
    if (gpu->last_run && gpu->context->status == TSR_OK &&
        cudaEventQuery(gpu->last_run) == cudaErrorNotReady)
        (void)gpu->context->services->poll(gpu->context, gpu->last_group, "an earlier run",
                                           probe_last_run, gpu);
}

static void synchronize(void *self)
{
    tsri_gpu *gpu = self;
    finish_runs(gpu);
    if (gpu->last_run)
        (void)cudaEventSynchronize(gpu->last_run);
}

static tsr_status release(void *self, tsr_memory memory, void *data)
{
    tsri_gpu *gpu = self;
    finish_runs(gpu);
    if (memory == TSR_MEMORY_PINNED)
        return tsri_cuda_status(cudaFreeHost(data), "free pinned memory");
    for (size_t i = gpu->buffer_count; i-- > 0;) {
        if (gpu->buffers[i].data == data) {
            gpu->buffers[i] = gpu->buffers[--gpu->buffer_count];
            return tsri_cuda_status(cudaFree(data), "free device memory");
        }
    }
    return tsri_heap_free(&gpu->heap, data);
}

static tsr_status check_buffer(void *self, const void *data)
{
    (void)self;
    struct cudaPointerAttributes attributes;
    TSRI_TRY(tsri_cuda_status(cudaPointerGetAttributes(&attributes, data), "look up a buffer"));
    if (attributes.devicePointer != data)
        return tsri_fail(TSR_ERR_INVALID, "%p is not memory that the device can reach", data);
    return TSR_OK;
}

static tsr_status add(void *self, const tsri_task *task, void *stream)
{
    tsri_gpu *gpu = self;
    (void)stream;
    TSRI_TRY(tsri_ipc_flush(gpu->ipc, true));
    return tsri_cuda_batch_add(&gpu->batch, task);
}

static tsr_status add_blocks(void *self, const tsri_block_task *task, void *stream)
{
    tsri_gpu *gpu = self;
    (void)stream;
    TSRI_TRY(tsri_ipc_flush(gpu->ipc, true));
    return tsri_cuda_batch_add_blocks(&gpu->batch, task);
}

static tsr_status flush(void *self, void *stream)
{
    tsri_gpu *gpu = self;
    (void)stream;
    TSRI_TRY(tsri_ipc_flush(gpu->ipc, false));
    return tsri_cuda_batch_flush(&gpu->batch);
}

static tsr_status query(void *self, void *stream, bool *finished)
{
    TSRI_TRY(tsri_ipc_flush(((tsri_gpu *)self)->ipc, true));
    return read_query(self, cudaStreamQuery(stream), finished);
}

/* NULL if there is nothing to wait for. A needless query could spoil the caller's capture. */
static cudaEvent_t pending_event(const tsri_gpu *gpu, const run_event *m)
{
    if (m->mark.event)
        return tsri_watchdog_has_retired(gpu->watchdog, m->mark.count) ? NULL : m->mark.event;
    return m->recorded ? m->event : NULL;
}

static tsr_status event_query(void *self, void *opaque, bool *finished)
{
    const tsri_gpu *gpu = self;
    const run_event *m = opaque;
    cudaEvent_t event = m->captured ? NULL : pending_event(gpu, m);
    TSRI_TRY(read_query(gpu, event ? cudaEventQuery(event) : cudaSuccess, finished));
    return event && *finished ? tsri_watchdog_retire(gpu->watchdog, m->mark.count) : TSR_OK;
}

static tsr_status event_create(void *self, void **out)
{
    TSRI_TRY(check_current(self));
    run_event *m = tsri_calloc(1, sizeof *m);
    if (!m)
        return TSR_ERR_NOMEM;
    tsr_status status = tsri_cuda_status(
        cudaEventCreateWithFlags(&m->event, cudaEventDisableTiming), "create an event");
    if (status == TSR_OK)
        *out = m;
    else
        free(m);
    return status;
}

static void event_destroy(void *self, void *opaque)
{
    tsri_gpu *gpu = self;
    run_event *m = opaque;
    cudaEvent_t event = pending_event(gpu, m);
    if (event && cudaEventQuery(event) == cudaErrorNotReady) {
        finish_runs(gpu);
        (void)cudaEventSynchronize(event);
    }
    if (m->in_graph)
        tsri_watchdog_count_graphs(gpu->watchdog, -1);
    if (gpu->last_run == m->event)
        gpu->last_run = NULL;
    (void)cudaEventDestroy(m->event);
    free(m);
}

static tsr_status check_stream(void *self, void *stream, bool communicates, bool *captured)
{
    const tsri_gpu *gpu = self;
    enum cudaStreamCaptureStatus capture;
    TSRI_TRY(check_current(gpu));
    if (tsri_cuda_status(cudaStreamIsCapturing(stream, &capture), "use the stream") != TSR_OK)
        return TSR_ERR_INVALID;
    *captured = capture != cudaStreamCaptureStatusNone;
    if (*captured && communicates && (gpu->events || gpu->net.memory == TSR_MEMORY_PINNED))
        return tsri_fail(TSR_ERR_INVALID,
                         "a run %s cannot be captured in a graph; one over NCCL can",
                         gpu->events ? "between threads" : "through host staging");
    return TSR_OK;
}

static tsr_status begin_run(void *self, void *stream, bool captured, const tsri_group *group,
                            const char *name)
{
    tsri_gpu *gpu = self;
    gpu->capturing = captured;
    TSRI_TRY(check_transports(gpu));
    tsri_cuda_batch_begin(&gpu->batch, stream);
    if (!captured && gpu->last_run)
        TSRI_TRY(
            tsri_cuda_status(cudaStreamWaitEvent(stream, gpu->last_run, 0), "follow the last run"));
    if (!captured)
        gpu->last_group = group;
    return tsri_watchdog_begin(gpu->watchdog, stream, captured, group, name);
}

static tsr_status end_run(void *self, void *stream, void *opaque)
{
    tsri_gpu *gpu = self;
    run_event *m = opaque;
    if (gpu->context->status != TSR_OK && !gpu->capturing)
        tsri_nccl_join_side_stream(gpu->nccl, stream);
    TSRI_TRY(tsri_ipc_flush(gpu->ipc, true));
    m->captured = gpu->capturing;
    if (m->captured && !m->in_graph) {
        m->in_graph = true;
        tsri_watchdog_count_graphs(gpu->watchdog, 1);
    }
    tsri_run_mark mark;
    tsr_status status = tsri_watchdog_end(gpu->watchdog, stream, &mark);
    if (m->captured)
        return status;
    m->mark = mark;
    m->recorded = !mark.event;
    gpu->last_run = mark.event ? mark.event : m->event;
    if (m->recorded)
        TSRI_TRY(tsri_cuda_status(cudaEventRecord(m->event, stream), "mark the end of a run"));
    return status;
}

static void abort_gpu(void *self)
{
    tsri_gpu *gpu = self;
    tsri_ipc_abort(gpu->ipc); /* First, since NCCL waits for kernels that may be behind a flag. */
    tsri_nccl_abort(gpu->nccl);
    tsri_events_abort(gpu);
}

static void close_gpu(void *self)
{
    tsri_gpu *gpu = self;
    tsri_watchdog_close(gpu->watchdog);
    tsri_heap_finish(&gpu->heap);
    tsri_events_close(gpu->events);
    tsri_ipc_close(gpu->ipc);
    tsri_nccl_close(gpu->nccl);
    while (gpu->buffer_count)
        (void)cudaFree(gpu->buffers[--gpu->buffer_count].data);
    free(gpu->buffers);
    free(gpu);
}

void tsri_gpu_init_device(tsri_gpu *gpu)
{
    static const tsri_stream_ops streams = {.event_create = event_create,
                                            .event_destroy = event_destroy,
                                            .event_query = event_query,
                                            .check_buffer = check_buffer,
                                            .check_stream = check_stream,
                                            .begin_run = begin_run,
                                            .end_run = end_run,
                                            .flush = flush,
                                            .query = query,
                                            .synchronize = synchronize};
    gpu->device = (tsri_device){.self = gpu,
                                .memory = TSR_MEMORY_CUDA,
                                .streams = &streams,
                                .quantum = SIZE_MAX,
                                .most_terms = TSRI_CUDA_MAX_INPUTS,
                                .allocate = allocate,
                                .release = release,
                                .add = add,
                                .add_blocks = add_blocks,
                                .abort = abort_gpu,
                                .close = close_gpu};
}

typedef struct stream_wait {
    tsri_gpu *gpu;
    void *stream;
} stream_wait;

static tsr_status probe_stream(void *user, bool *done)
{
    const stream_wait *wait = user;
    return query(wait->gpu, wait->stream, done);
}

tsr_status tsr_context_wait_stream(tsr_context *context, void *stream)
{
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_gpu_check_version());
    stream_wait wait = {context->devices[TSR_MEMORY_CUDA].self, stream};
    if (!wait.gpu)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "CUDA is not enabled on this context");
    TSRI_LOCK(context);
    TSRI_TRY(tsri_check_thread(context, 0, NULL));
    return context->services->poll(context, context->world, "a stream", probe_stream, &wait);
}
