/* Processes of one node reading each other's device memory.
 *
 * Each rank exports one allocation, once: its counters, its outbound slots and its heap. A buffer
 * in the heap is read in place; any other is packed into the slots. The mailboxes tell a reader
 * what to enqueue, and flags tell its device when. */
#include <time.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "comm/cuda/gpu.h"
#include "kernels/cuda/flags.h"

enum {
    SLOT_BYTES = 2 << 20,
    GRANULE_BYTES = 2 << 20, /* Exporting less would expose the allocations beside it. */
    UNMAP_TIMEOUT_NS = 2000000000
};

/* For one peer, by tsri_signal. The peer writes `raised` and nothing else. */
typedef struct counters {
    alignas(TSRI_LINE) uint64_t raised[2];
    alignas(TSRI_LINE) uint64_t signalled[2];
    uint64_t awaited[2];
    uint64_t gave_up; /* Only in this rank's own entry. */
} counters;

struct tsri_ipc {
    tsri_gpu *gpu;
    int own; /* Among the node's peers. */
    bool holds_signals;
    tsri_cuda_flags flags; /* Those that are held back. */
    char *arenas[];        /* By peer, as mapped here. */
};

static int index_of(const tsri_ipc *ipc, const tsri_peer *peer)
{
    return (int)(peer - ipc->gpu->context->peers);
}

static counters *counters_of(const tsri_ipc *ipc, int owner, int peer)
{
    return (counters *)ipc->arenas[owner] + peer;
}

static size_t slots_offset(int peer_count)
{
    return tsri_round_up((size_t)peer_count * sizeof(counters), GRANULE_BYTES);
}

static size_t heap_offset(int peer_count)
{
    return slots_offset(peer_count) + (size_t)(peer_count - 1) * TSRI_SLOT_BUFFERS * SLOT_BYTES;
}

static char *slot_data(void *self, const tsri_peer *peer, bool outbound, int slot, size_t *bytes)
{
    const tsri_gpu *gpu = self;
    const tsri_ipc *ipc = gpu->ipc;
    int sender = outbound ? ipc->own : index_of(ipc, peer);
    int reader = outbound ? index_of(ipc, peer) : ipc->own;
    *bytes = SLOT_BYTES;
    return ipc->arenas[sender] + slots_offset(gpu->context->peer_count) +
           (size_t)((reader - (reader > sender)) * TSRI_SLOT_BUFFERS + slot) * SLOT_BYTES;
}

static bool expose(void *self, const tsri_peer *peer, const tsri_send_source *source,
                   tsri_remote_view *view)
{
    const tsri_gpu *gpu = self;
    (void)peer;
    view->address = (uintptr_t)source->data - (uintptr_t)gpu->ipc->arenas[gpu->ipc->own];
    return tsri_heap_holds(&gpu->heap, source->data);
}

static tsr_status resolve(void *self, const tsri_peer *peer, const tsri_remote_view *view,
                          char **data, bool *remote)
{
    const tsri_ipc *ipc = ((tsri_gpu *)self)->ipc;
    *data = ipc->arenas[index_of(ipc, peer)] + view->address;
    *remote = false;
    return TSR_OK;
}

tsr_status tsri_ipc_flush(tsri_ipc *ipc, bool awaits_too)
{
    if (!ipc || !ipc->flags.count || !(awaits_too || ipc->holds_signals))
        return TSR_OK;
    ipc->flags.timeout_ns = ipc->gpu->context->timeout_ns;
    cudaError_t error = tsri_cuda_flags_launch(&ipc->flags, ipc->gpu->batch.stream);
    ipc->flags.count = 0;
    ipc->holds_signals = false;
    return tsri_cuda_status(error, "launch a kernel for flags");
}

/* Holding flags back lets one launch serve every peer. A signal may overtake a wait in it, since
 * it speaks only of tasks, and adding a task launches the waits before it. */
static tsr_status hold(tsri_ipc *ipc, tsri_cuda_flag flag)
{
    bool fits = ipc->flags.count < TSRI_CUDA_MAX_FLAGS;
    for (int i = 0; i < ipc->flags.count; i++)
        fits &= ipc->flags.list[i].sequence != flag.sequence;
    if (!fits)
        TSRI_TRY(tsri_ipc_flush(ipc, true));
    ipc->flags.list[ipc->flags.count++] = flag;
    ipc->holds_signals |= !flag.awaits;
    return TSR_OK;
}

static tsr_status raise_flag(void *self, const tsri_peer *peer, tsri_signal what, int slot,
                             void *stream, uint64_t *fence)
{
    tsri_ipc *ipc = ((tsri_gpu *)self)->ipc;
    int other = index_of(ipc, peer);
    (void)slot;
    (void)stream;
    *fence = 0;
    return hold(ipc, (tsri_cuda_flag){&counters_of(ipc, other, ipc->own)->raised[what],
                                      &counters_of(ipc, ipc->own, other)->signalled[what],
                                      peer->rank, false});
}

static tsr_status await_flag(void *self, const tsri_peer *peer, tsri_signal what, int slot,
                             void *stream, uint64_t fence)
{
    tsri_ipc *ipc = ((tsri_gpu *)self)->ipc;
    counters *own = counters_of(ipc, ipc->own, index_of(ipc, peer));
    (void)slot;
    (void)stream;
    (void)fence;
    return hold(ipc, (tsri_cuda_flag){&own->raised[what], &own->awaited[what], peer->rank, true});
}

tsr_status tsri_ipc_check(const tsri_ipc *ipc)
{
    uint64_t late = ipc ? __atomic_load_n(&ipc->flags.status->late_rank, __ATOMIC_ACQUIRE) : 0;
    if (late)
        return tsri_fail(TSR_ERR_TIMEOUT, "the device timed out after %g s waiting for rank %d",
                         ipc->gpu->context->opts.timeout_seconds, (int)late - 1);
    return TSR_OK;
}

void tsri_ipc_abort(tsri_ipc *ipc)
{
    if (ipc)
        __atomic_store_n(&ipc->flags.status->aborted, 1, __ATOMIC_RELEASE);
}

/* What a rank tells its peers. Device numbers differ between processes. */
typedef struct arena_address {
    cudaIpcMemHandle_t handle;
    char bus_id[32];
} arena_address;

static tsr_status create_arena(tsri_gpu *gpu, size_t heap_bytes, arena_address *address)
{
    const tsr_context *context = gpu->context;
    int count = context->peer_count;
    tsri_ipc *ipc = gpu->ipc = tsri_calloc(1, sizeof *ipc + (size_t)count * sizeof(char *));
    if (!ipc)
        return TSR_ERR_NOMEM;
    ipc->gpu = gpu;
    while (context->peers[ipc->own].rank != context->rank)
        ipc->own++;
    TSRI_TRY(tsri_cuda_status(tsri_cuda_flags_preload(), "load the kernel for flags"));
    TSRI_TRY(tsri_cuda_status(cudaHostAlloc((void **)&ipc->flags.status, sizeof *ipc->flags.status,
                                            cudaHostAllocPortable),
                              "allocate pinned memory"));
    *ipc->flags.status = (tsri_cuda_wait_status){0};

    char **arena = &ipc->arenas[ipc->own];
    heap_bytes = tsri_round_up(TSRI_MIN(heap_bytes, SIZE_MAX / 2), GRANULE_BYTES);
    TSRI_TRY(tsri_cuda_status(cudaMalloc((void **)arena, heap_offset(count) + heap_bytes),
                              "allocate the IPC heap"));
    gpu->heap =
        (tsri_heap){.base = *arena + heap_offset(count), .bytes = heap_bytes, .on_device = true};
    ipc->flags.gave_up = &counters_of(ipc, ipc->own, ipc->own)->gave_up;
    TSRI_TRY(tsri_cuda_status(cudaMemsetAsync(*arena, 0, (size_t)count * sizeof(counters), NULL),
                              "clear the flags"));
    TSRI_TRY(tsri_cuda_status(cudaStreamSynchronize(NULL), "clear the flags"));
    TSRI_TRY(tsri_cuda_status(
        cudaDeviceGetPCIBusId(address->bus_id, sizeof address->bus_id, gpu->ordinal),
        "identify the device"));
    return tsri_cuda_status(cudaIpcGetMemHandle(&address->handle, *arena), "export device memory");
}

/* CUDA defines atomics between two devices only where their link has them. It cannot be asked
 * about a device that is hidden from this process. */
static tsr_status check_atomics(const tsri_gpu *gpu, int rank, const char *bus_id)
{
    int device;
    int supported = true;
    if (cudaDeviceGetByPCIBusId(&device, bus_id) != cudaSuccess)
        (void)cudaGetLastError();
    else if (device != gpu->ordinal)
        TSRI_TRY(tsri_cuda_status(cudaDeviceGetP2PAttribute(&supported,
                                                            cudaDevP2PAttrNativeAtomicSupported,
                                                            gpu->ordinal, device),
                                  "ask about atomics"));
    return supported ? TSR_OK
                     : tsri_fail(TSR_ERR_UNSUPPORTED,
                                 "device %d has no native atomics to rank %d's, as NVLink would "
                                 "give, so `ipc` cannot order their streams; leave it off",
                                 gpu->ordinal, rank);
}

static tsr_status map_arenas(tsri_ipc *ipc, const arena_address *addresses)
{
    const tsr_context *context = ipc->gpu->context;
    for (int i = 0; i < context->peer_count; i++) {
        int rank = context->peers[i].rank;
        if (i == ipc->own)
            continue;
        TSRI_TRY(check_atomics(ipc->gpu, rank, addresses[rank].bus_id));
        TSRI_TRY(
            tsri_cuda_status(cudaIpcOpenMemHandle((void **)&ipc->arenas[i], addresses[rank].handle,
                                                  cudaIpcMemLazyEnablePeerAccess),
                             "map another process's device memory"));
    }
    return TSR_OK;
}

tsr_status tsri_ipc_open(tsri_gpu *gpu, size_t heap_bytes)
{
    tsr_context *context = gpu->context;
    arena_address own = {0};
    arena_address *addresses;
    bool alone = context->peer_count < 2;
    tsr_status status = alone ? TSR_OK : create_arena(gpu, heap_bytes, &own);
    if (!alone && status == TSR_OK)
        atomic_store(&context->segment->maps_devices, true);
    tsri_control voters = tsri_gpu_all_ranks(context);
    TSRI_TRY(
        context->services->vote_and_gather(&voters, status, &own, sizeof own, (void **)&addresses));
    if (!alone) {
        status = map_arenas(gpu->ipc, addresses);
        gpu->device.uses_peers = true;
        gpu->device.expose = expose;
        gpu->device.resolve = resolve;
        gpu->device.slot_data = slot_data;
        gpu->device.signal = raise_flag;
        gpu->device.await = await_flag;
    }
    free(addresses);
    return status;
}

static bool peers_unmap_in_time(const tsr_context *context)
{
    int64_t deadline = tsri_now_ns() + TSRI_MIN(context->timeout_ns, UNMAP_TIMEOUT_NS);
    for (int i = 0; i < context->peer_count; i++) {
        while (atomic_load(&context->peers[i].segment->maps_devices)) {
            if (tsri_now_ns() > deadline)
                return false;
            (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        }
    }
    return true;
}

/* CUDA forbids freeing what another process has mapped, so a late peer costs the arena until this
 * process ends. */
void tsri_ipc_close(tsri_ipc *ipc)
{
    if (!ipc)
        return;
    const tsr_context *context = ipc->gpu->context;
    for (int i = 0; i < context->peer_count; i++)
        if (i != ipc->own && ipc->arenas[i])
            (void)cudaIpcCloseMemHandle(ipc->arenas[i]);
    atomic_store(&context->segment->maps_devices, false);
    if (peers_unmap_in_time(context))
        (void)cudaFree(ipc->arenas[ipc->own]);
    (void)cudaFreeHost(ipc->flags.status);
    free(ipc);
}
