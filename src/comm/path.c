/* tsr_context_path(): telling the caller how data reaches a rank. */
#include <stdarg.h>
#include <stdio.h>

#include "base/options.h"
#include "comm/lock.h"

__attribute__((format(printf, 3, 4))) static tsr_path path_of(const char *name, bool fallback,
                                                              const char *format, ...)
{
    tsr_path path = {.struct_size = sizeof path, .name = name, .fallback = fallback};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path.reason, sizeof path.reason, format, arguments);
    va_end(arguments);
    return path;
}

static tsr_path through_shared_memory(const tsr_context *context, const tsri_peer *peer)
{
    static const char name[] = "shared_memory";
    const tsri_host_heap *heap = &context->heap;
    if (heap->private_heap.count)
        return path_of(name, true,
                       "%zu of rank %d's buffers are copied, not read in place: its shared heap "
                       "has %zu bytes, and `ulimit -f` or `ulimit -v` leaves it no room for them",
                       heap->private_heap.count, context->rank, heap->bytes);
    bool outbound = atomic_load(&peer->ordered.outbound->heap_unmappable);
    if (outbound || atomic_load(&peer->ordered.inbound->heap_unmappable))
        return path_of(name, true,
                       "rank %d's newer buffers are copied, not read in place: rank %d has no "
                       "address space left to map them",
                       outbound ? context->rank : peer->rank,
                       outbound ? peer->rank : context->rank);
    return path_of(name, false, "both are processes of one %s%s",
                   context->transport.send ? "node" : "host",
                   peer->attachable ? "" : ", though the system forbids cross-memory attach");
}

static tsr_path host_path(const tsr_context *context, int rank)
{
    const tsri_peer *peer = tsri_context_peer(context, rank);
    if (peer)
        return peer->pid ? through_shared_memory(context, peer)
                         : path_of("threads", false, "both are threads of one process");
    const char *name = context->transport.send ? "transport" : "none";
    bool same_node = context->nodes[rank] == context->nodes[context->rank];
    if (same_node && context->opts.no_peer_memory)
        return path_of(name, false, "no_peer_memory is set");
    if (same_node)
        return path_of(name, true, "%s", context->sharing_failure);
    return path_of(name, false, "it is on another node%s",
                   context->transport.send ? "" : ", and the transport cannot send");
}

static tsr_path device_path(const tsr_context *context, const tsri_device *device, int rank)
{
    const tsri_peer *peer = tsri_context_peer(context, rank);
    if (peer && device->uses_peers)
        return peer->pid ? path_of("ipc", false, "ipc is set, and both are on one node")
                         : path_of("events", false, "their devices read each other's memory");
    bool nccl = tsri_net_is_stream_ordered(device->net);
    const char *name = nccl ? "nccl" : device->net ? "staged" : "none";
    bool near = peer || context->nodes[rank] == context->nodes[context->rank];
    const char *fallback = near && device->peers_fallback ? device->peers_fallback : NULL;
    if (device->net_fallback || fallback)
        return path_of(name, true, "%s", device->net_fallback ? device->net_fallback : fallback);
    return path_of(name, false, "%s",
                   !nccl  ? "the CUDA options ask for staging"
                   : near ? "the CUDA options leave it to NCCL"
                          : "it is on another node");
}

tsr_status tsr_context_path(const tsr_context *context, tsr_memory memory, int rank, tsr_path *path)
{
    const tsri_device *device;
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(path);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_fork_check(context));
    TSRI_TRY(tsri_context_device(context, memory, &device));
    if (rank < 0 || rank >= context->size)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not one of the context's %d", rank,
                         context->size);
    tsr_path found = rank == context->rank       ? path_of("local", false, "it is this rank")
                     : memory == TSR_MEMORY_HOST ? host_path(context, rank)
                                                 : device_path(context, device, rank);
    return TSRI_WRITE_RESULT(tsr_path, &found, path);
}
