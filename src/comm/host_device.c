/* The host as a device. The thresholds were tuned with bench/reshard.c. */
#include "base/integer.h"
#include "comm/context.h"
#include "comm/shm/attach.h"

enum {
    QUANTUM_BYTES = 128 << 10,
    CHUNK_BYTES = 1 << 20,
    LARGE_BYTES = 32 << 10,
    /* Exposing a buffer saves a copy but makes the sender wait for the reader. */
    LEAST_EXPOSED_BYTES = 1024
};

enum view_key {
    SAME_PROCESS,
    IN_HEAP,
    BY_ATTACH
};

static tsr_status allocate(void *self, tsr_memory memory, size_t bytes, void **out)
{
    (void)memory;
    return tsri_host_heap_alloc(&((tsr_context *)self)->heap, bytes, out);
}

static tsr_status release(void *self, tsr_memory memory, void *data)
{
    (void)memory;
    return tsri_host_heap_free(&((tsr_context *)self)->heap, data);
}

static tsr_status add(void *self, const tsri_task *task, void *stream)
{
    (void)stream;
    tsri_host_run(((tsr_context *)self)->kernels, task);
    return TSR_OK;
}

static tsr_status add_blocks(void *self, const tsri_block_task *task, void *stream)
{
    (void)stream;
    tsri_host_run_blocks(((tsr_context *)self)->kernels, task);
    return TSR_OK;
}

static bool expose(void *self, const tsri_peer *peer, const tsri_send_source *source,
                   tsri_remote_view *view)
{
    const tsr_context *context = self;
    if (source->bytes < LEAST_EXPOSED_BYTES)
        return false;
    view->address = (uintptr_t)source->data;
    view->key = SAME_PROCESS;
    if (!peer->pid)
        return true;
    const tsri_extent *extent = tsri_host_heap_find(&context->heap, source->data);
    if (extent &&
        extent->offset + extent->heap.bytes <= atomic_load(&peer->ordered.outbound->heap_mapped)) {
        view->key = IN_HEAP;
        view->address += extent->offset - (uintptr_t)extent->heap.base;
        return true;
    }
    view->key = BY_ATTACH;
    return source->may_attach && peer->attachable && source->bytes >= TSRI_LEAST_ATTACH_BYTES &&
           source->contiguous_bytes >= TSRI_LEAST_ATTACH_RUN;
}

static tsr_status resolve(void *self, const tsri_peer *peer, const tsri_remote_view *view,
                          char **data, bool *remote)
{
    (void)self;
    *data = view->key == IN_HEAP ? (char *)peer->heap + view->address
                                 : (char *)(uintptr_t)view->address;
    *remote = view->key == BY_ATTACH;
    return TSR_OK;
}

void tsri_host_device_init(tsr_context *context)
{
    context->kernels = tsri_host_kernels_best();
    context->host_net = (tsri_net){.transport = &context->transport,
                                   .memory = TSR_MEMORY_HOST,
                                   .chunk_bytes = CHUNK_BYTES,
                                   .large_bytes = LARGE_BYTES};
    context->devices[TSR_MEMORY_HOST] =
        (tsri_device){.self = context,
                      .memory = TSR_MEMORY_HOST,
                      .net = context->transport.send ? &context->host_net : NULL,
                      .uses_peers = true,
                      .quantum = QUANTUM_BYTES,
                      .allocate = allocate,
                      .release = release,
                      .add = add,
                      .add_blocks = add_blocks,
                      .expose = expose,
                      .resolve = resolve};
}
