/* Ranks as threads: a reader's kernel reads the owner's buffer, between two events.
 *
 * One event serves all slots of a FIFO. A wait may then meet a later record than the one that
 * it was told of, but only one of the same phase, which is already enqueued. */
#include "base/memory.h"
#include "comm/cuda/gpu.h"

/* Shared by the ranks: one may wait for an event after its recorder has destroyed its context. */
struct tsri_events {
    tsri_refcount references;
    size_t count;
    cudaEvent_t list[]; /* By recorder, then peer, then signal. */
};

static cudaEvent_t *event_of(const tsri_gpu *gpu, int recorder, int peer, tsri_signal what)
{
    size_t fifo = (size_t)recorder * (size_t)gpu->context->size + (size_t)peer;
    return &gpu->events->list[2 * fifo + what];
}

static bool expose(void *self, const tsri_peer *peer, const tsri_send_source *source,
                   tsri_remote_view *view)
{
    (void)peer;
    view->address = (uintptr_t)source->data;
    view->key = (uint64_t)((const tsri_gpu *)self)->ordinal;
    return true;
}

/* Peer access does not extend to pools or to virtual memory, and a kernel that read those would
 * ruin CUDA for the whole process. */
static tsr_status resolve(void *self, const tsri_peer *peer, const tsri_remote_view *view,
                          char **data, bool *remote)
{
    const tsri_gpu *gpu = self;
    *data = (char *)(uintptr_t)view->address;
    *remote = false;
    if (view->key == (uint64_t)gpu->ordinal ||
        gpu->device.streams->check_buffer(self, *data) == TSR_OK)
        return TSR_OK;
    TSRI_TRY(tsri_gpu_check_peers(gpu->context));
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "device %d cannot read rank %d's buffer at %p; give it access to the "
                     "buffer's pool or mapping, or choose TSR_CUDA_NCCL",
                     gpu->ordinal, peer->rank, (void *)*data);
}

static tsr_status record(void *self, const tsri_peer *peer, tsri_signal what, int slot,
                         void *stream, uint64_t *fence)
{
    const tsri_gpu *gpu = self;
    (void)slot;
    cudaEvent_t event = *event_of(gpu, gpu->context->rank, peer->rank, what);
    *fence = (uintptr_t)event;
    cudaError_t error = cudaEventRecord(event, stream);
    if (error != cudaSuccess) /* The owner then has no other way to know that the reads are over. */
        (void)cudaStreamSynchronize(stream);
    return tsri_cuda_status(error, "signal another rank");
}

static tsr_status await(void *self, const tsri_peer *peer, tsri_signal what, int slot, void *stream,
                        uint64_t fence)
{
    (void)self;
    (void)peer;
    (void)what;
    (void)slot;
    return tsri_cuda_status(cudaStreamWaitEvent(stream, (cudaEvent_t)(uintptr_t)fence, 0),
                            "wait for another rank");
}

/* A failed rank's buffers go back to its caller, so its readers' kernels must have ended. */
void tsri_events_abort(const tsri_gpu *gpu)
{
    for (int rank = 0; gpu->events && rank < gpu->context->size; rank++)
        (void)cudaEventSynchronize(*event_of(gpu, rank, gpu->context->rank, TSRI_RELEASED));
}

tsr_status tsri_events_open(tsri_gpu *gpu)
{
    tsr_context *context = gpu->context;
    size_t count = 2 * (size_t)context->size * (size_t)context->size;
    if (context->rank == 0) {
        gpu->events = tsri_calloc(1, sizeof *gpu->events + count * sizeof(cudaEvent_t));
        if (gpu->events)
            gpu->events->count = count;
        /* A rank cannot take its own reference: rank 0 may have failed and freed them by then. */
        for (int rank = 1; gpu->events && rank < context->size; rank++)
            tsri_retain(&gpu->events->references);
    }
    tsri_events *shared = gpu->events;
    tsri_control control = tsri_gpu_all_ranks(context);
    TSRI_TRY(context->services->broadcast(&control, 0, &shared, sizeof shared));
    if (!shared)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate %zu events", count);
    gpu->events = shared;
    gpu->device.uses_peers = true;
    gpu->device.expose = expose;
    gpu->device.resolve = resolve;
    gpu->device.signal = record;
    gpu->device.await = await;
    for (int i = 0; i < 2 * context->size; i++)
        TSRI_TRY(
            tsri_cuda_status(cudaEventCreateWithFlags(event_of(gpu, context->rank, i / 2, i % 2),
                                                      cudaEventDisableTiming),
                             "create an event"));
    return TSR_OK;
}

void tsri_events_close(tsri_events *events)
{
    if (!events || !tsri_release(&events->references))
        return;
    for (size_t i = 0; i < events->count; i++)
        if (events->list[i])
            (void)cudaEventDestroy(events->list[i]);
    free(events);
}
