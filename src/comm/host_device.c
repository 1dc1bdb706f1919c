/* The host as a device. The thresholds were tuned with bench/reshard.c. */
#include "base/integer.h"
#include "comm/context.h"
#include "comm/shm/attach.h"

enum {
    QUANTUM_BYTES = 128 << 10,
    CHUNK_BYTES = 1 << 20,
    LARGE_BYTES = 32 << 10,
    /* A loan saves a copy but makes the sender wait for the reader. */
    LEAST_LOAN_BYTES = 1024
};

enum loan_key {
    SAME_PROCESS,
    IN_HEAP,
    BY_ATTACH
};

static tsr_status allocate(void *self, tsr_memory memory, size_t bytes, void **out)
{
    (void)memory;
    return tsri_heap_alloc(&((tsr_context *)self)->heap, bytes, out);
}

static tsr_status release(void *self, tsr_memory memory, void *data)
{
    (void)memory;
    return tsri_heap_free(&((tsr_context *)self)->heap, data);
}

static tsr_status add(void *self, const tsri_task *task, void *stream)
{
    (void)stream;
    tsri_host_run(((tsr_context *)self)->kernels, task);
    return TSR_OK;
}

static bool lend(void *self, const tsri_peer *peer, const tsri_offer *offer, tsri_loan *loan)
{
    const tsr_context *context = self;
    const tsri_heap *heap = &context->heap;
    loan->address = (uintptr_t)offer->data;
    if (!peer->pid) {
        loan->key = SAME_PROCESS;
    } else if (tsri_heap_holds(heap, offer->data)) {
        loan->key = IN_HEAP;
        loan->address -= (uintptr_t)heap->base;
    } else {
        loan->key = BY_ATTACH;
        return offer->may_attach && peer->attachable && offer->bytes >= TSRI_LEAST_ATTACH_BYTES &&
               offer->run_bytes >= TSRI_LEAST_ATTACH_RUN;
    }
    return offer->bytes >= LEAST_LOAN_BYTES;
}

static tsr_status borrow(void *self, const tsri_peer *peer, const tsri_loan *loan, char **data,
                         bool *remote)
{
    (void)self;
    *data = loan->key == IN_HEAP ? (char *)peer->heap + loan->address
                                 : (char *)(uintptr_t)loan->address;
    *remote = loan->key == BY_ATTACH;
    return TSR_OK;
}

void tsri_host_device_init(tsr_context *context)
{
    context->kernels = tsri_host_kernels_best();
    context->host_wire = (tsri_wire){.transport = &context->transport,
                                     .memory = TSR_MEMORY_HOST,
                                     .chunk_bytes = CHUNK_BYTES,
                                     .large_bytes = LARGE_BYTES};
    context->devices[TSR_MEMORY_HOST] =
        (tsri_device){.self = context,
                      .memory = TSR_MEMORY_HOST,
                      .wire = context->transport.send ? &context->host_wire : NULL,
                      .uses_peers = true,
                      .quantum = QUANTUM_BYTES,
                      .allocate = allocate,
                      .release = release,
                      .add = add,
                      .lend = lend,
                      .borrow = borrow};
}
