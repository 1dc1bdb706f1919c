/* Choosing a device and a transport, together with the other ranks. */
#include <stdio.h>

#include "base/memory.h"
#include "base/options.h"
#include "comm/caller.h"
#include "comm/cuda/gpu.h"
#include "comm/lock.h"

enum {
    STAGED_CHUNK_BYTES = 4 << 20,
    STAGED_LARGE_BYTES = 1 << 20,
    DEFAULT_IPC_HEAP_BYTES = 256 << 20
};

typedef struct choices {
    int32_t ordinal;
    int32_t transport;
    int32_t ipc;
    int32_t borrows;
    int32_t lacks_nccl;
} choices;

tsr_status tsri_gpu_check_version(void)
{
    int loaded = tsr_version();
    if (loaded == TSR_VERSION)
        return TSR_OK;
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "libtessera_cuda %d.%d.%d needs libtessera of the same version, not %d.%d.%d",
                     TSR_VERSION_MAJOR, TSR_VERSION_MINOR, TSR_VERSION_PATCH, loaded / 10000,
                     loaded / 100 % 100, loaded % 100);
}

tsr_status tsri_gpu_agree(tsr_context *context, tsr_status status)
{
    tsri_control voters = tsri_gpu_all_ranks(context);
    return context->services->vote(&voters, status, NULL);
}

static tsr_status read_options(const tsr_context *context, const tsr_cuda_opts *given,
                               tsr_cuda_opts *opts)
{
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_cuda_opts, given, opts));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_cuda_opts, opts));
    if (context->devices[TSR_MEMORY_CUDA].self)
        return tsri_fail(TSR_ERR_INVALID, "CUDA is already enabled on this context");
    if ((unsigned)opts->transport > TSR_CUDA_STAGED)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a CUDA transport", (int)opts->transport);
    if (opts->nccl_comm && (opts->transport == TSR_CUDA_STAGED || opts->choose_device))
        return tsri_fail(TSR_ERR_INVALID, "nccl_comm settles the transport and the device");
    if (opts->transport == TSR_CUDA_STAGED && !context->devices[TSR_MEMORY_HOST].net)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "staging needs a context whose transport can send");
    if (opts->nccl_comm)
        opts->transport = TSR_CUDA_NCCL;
    if (!opts->ipc_heap_bytes)
        opts->ipc_heap_bytes = DEFAULT_IPC_HEAP_BYTES;
    return TSR_OK;
}

/* Its absence is an error only if it was asked for. */
static tsr_status find_nccl(tsri_gpu *gpu, tsr_cuda_transport transport)
{
    int version;
    tsr_status status = transport == TSR_CUDA_STAGED ? TSR_OK : tsri_nccl_find(&version);
    if (status != TSR_OK)
        (void)snprintf(gpu->why_no_nccl, sizeof gpu->why_no_nccl, "%s", tsr_last_error());
    return transport == TSR_CUDA_NCCL ? status : TSR_OK;
}

static bool all_have_nccl(tsri_gpu *gpu, const choices *all)
{
    for (int rank = 0; !*gpu->why_no_nccl && rank < gpu->context->size; rank++)
        if (all[rank].lacks_nccl)
            (void)snprintf(gpu->why_no_nccl, sizeof gpu->why_no_nccl,
                           "rank %d has no NCCL 2.27 or later", rank);
    return !*gpu->why_no_nccl;
}

static tsr_status find_device(const tsr_context *context, bool choose, int *ordinal)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        return tsri_fail(
            TSR_ERR_UNSUPPORTED,
            "CUDA is unavailable: there is no NVIDIA driver, or it is too old for CUDA %d.%d",
            CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    if (error != cudaSuccess || count == 0)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "CUDA is unavailable: %s",
                         cudaGetErrorString(error ? error : cudaErrorNoDevice));
    if (choose)
        TSRI_TRY(tsri_cuda_status(cudaSetDevice(context->host_rank % count), "choose a device"));
    TSRI_TRY(tsri_cuda_status(cudaGetDevice(ordinal), "find the current device"));
    return tsri_cuda_preload_kernels();
}

static bool are_threads(const tsr_context *context)
{
    return context->transport.size == 0;
}

/* The same answer on every rank, if they are threads: only those number their devices alike. */
static tsr_status find_peer_access(const tsr_context *context, const choices *all, int *can)
{
    *can = true;
    for (int a = 0; *can && a < context->size; a++)
        for (int b = 0; *can && b < context->size; b++)
            if (all[a].ordinal != all[b].ordinal)
                TSRI_TRY(
                    tsri_cuda_status(cudaDeviceCanAccessPeer(can, all[a].ordinal, all[b].ordinal),
                                     "ask about peer access"));
    return TSR_OK;
}

static tsr_status enable_peer_access(const tsri_gpu *gpu, const choices *all)
{
    for (int rank = 0; rank < gpu->context->size; rank++) {
        if (all[rank].ordinal == gpu->ordinal)
            continue;
        cudaError_t error = cudaDeviceEnablePeerAccess(all[rank].ordinal, 0);
        if (error != cudaErrorPeerAccessAlreadyEnabled)
            TSRI_TRY(tsri_cuda_status(error, "reach another device"));
        (void)cudaGetLastError();
    }
    return TSR_OK;
}

static tsr_status open_transports(tsri_gpu *gpu, const tsr_cuda_opts *opts, const choices *all)
{
    tsr_context *context = gpu->context;
    for (int rank = 1; rank < context->size; rank++)
        if (all[rank].transport != all->transport || all[rank].ipc != all->ipc ||
            all[rank].borrows != all->borrows)
            return tsri_fail(TSR_ERR_MISMATCH, "rank %d and rank 0 give different CUDA options",
                             rank);
    bool automatic = opts->transport == TSR_CUDA_AUTO;
    int direct = false;
    if (automatic && are_threads(context))
        TSRI_TRY(tsri_gpu_agree(context, find_peer_access(context, all, &direct)));
    if (direct) {
        TSRI_TRY(tsri_gpu_agree(context, enable_peer_access(gpu, all)));
        return tsri_events_open(gpu);
    }
    if (automatic && are_threads(context))
        gpu->device.peers_fallback = "the devices cannot read each other's memory";
    else if (opts->ipc && !are_threads(context) && !context->opts.no_peer_memory)
        gpu->device.peers_fallback = "IPC needs shared memory, which this node lacks";
    if (opts->ipc && !are_threads(context))
        TSRI_TRY(tsri_gpu_agree(context, tsri_ipc_open(gpu, opts->ipc_heap_bytes)));
    if (automatic && (context->size == 1 || (gpu->ipc && context->peer_count == context->size)))
        return TSR_OK;
    if (opts->transport != TSR_CUDA_STAGED && all_have_nccl(gpu, all))
        return tsri_nccl_open(gpu, opts->nccl_comm);
    if (automatic && !context->transport.send)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "this needs NCCL: %s", gpu->why_no_nccl);
    gpu->net = (tsri_net){.transport = &context->transport,
                          .memory = TSR_MEMORY_PINNED,
                          .chunk_bytes = STAGED_CHUNK_BYTES,
                          .large_bytes = STAGED_LARGE_BYTES};
    gpu->device.net = &gpu->net;
    context->checks_caller = context->transport.check_thread != NULL;
    gpu->device.net_fallback = automatic ? gpu->why_no_nccl : NULL;
    return TSR_OK;
}

static tsr_status connect_ranks(tsri_gpu *gpu, const tsr_cuda_opts *opts, tsr_status status)
{
    tsr_context *context = gpu->context;
    tsri_control voters = tsri_gpu_all_ranks(context);
    choices own = {gpu->ordinal, opts->transport, opts->ipc != 0, opts->nccl_comm != NULL,
                   *gpu->why_no_nccl != '\0'};
    choices *all;
    TSRI_TRY(context->services->vote_and_gather(&voters, status, &own, sizeof own, (void **)&all));
    status = open_transports(gpu, opts, all);
    free(all);
    if (status == TSR_OK && (gpu->ipc || gpu->nccl))
        status = tsri_watchdog_open(gpu);
    return tsri_gpu_agree(context, status);
}

tsr_status tsr_context_enable_cuda(tsr_context *context, const tsr_cuda_opts *given)
{
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_gpu_check_version());
    if (context->services->context_bytes != sizeof *context)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "libtessera and libtessera_cuda are from different builds");
    if (context->fork_guard.inherited) /* CUDA must not be touched. */
        return tsr_context_status(context);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_check_thread_for(context, context->world));
    tsr_cuda_opts opts = {0};
    tsri_gpu *gpu = tsri_calloc(1, sizeof *gpu);
    if (!gpu)
        return tsri_gpu_agree(context, TSR_ERR_NOMEM);
    gpu->context = context;
    tsri_gpu_init_device(gpu);
    tsr_status status = read_options(context, given, &opts);
    if (status == TSR_OK)
        status = find_nccl(gpu, opts.transport);
    if (status == TSR_OK)
        status = find_device(context, opts.choose_device, &gpu->ordinal);
    status = connect_ranks(gpu, &opts, status);
    if (status == TSR_OK)
        context->devices[TSR_MEMORY_CUDA] = gpu->device;
    else
        gpu->device.close(gpu);
    return status;
}
