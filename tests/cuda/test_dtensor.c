/* Tensors in device memory, against the same calls on the host. The ranks are threads; with an
 * argument, "nccl", "ipc" or "staged", they are the processes of mpirun. */
#include <stdio.h>
#include <stdlib.h>

#ifdef HAVE_MPI
#include <tessera/mpi.h>
#endif

#include "base/integer.h"
#include "cuda/gpu.h"
#include "faults/processes.h"
#include "support/layouts.h"

enum {
    RANKS = 4,
    ELEMENTS = 37 * 10,
    BYTES = ELEMENTS * sizeof(float)
};

static const char *const layouts[] = {
    "'mesh': [4], 'placements': ['S0']",
    "'mesh': [2, 2], 'placements': ['P', 'S1']",
    "'mesh': [3], 'ranks': [3, 0, 2], 'placements': ['S1']",
    "'mesh': [2, 2], 'placements': ['P(max)', 'R']",
    "'mesh': [1], 'ranks': [1]",
    "'mesh': [4]",
};

typedef struct rank_state {
    tsr_context *context;
    tsr_dtensor_opts opts;
    float *pinned; /* Uploads from it are truly asynchronous. */
    float *device;
} rank_state;

static void upload(const rank_state *r, const void *values, size_t bytes)
{
    expect(cudaStreamSynchronize(r->opts.stream) == cudaSuccess);
    if (bytes)
        memcpy(r->pinned, values, bytes);
    expect(cudaMemcpyAsync(r->device, r->pinned, BYTES, cudaMemcpyDefault, r->opts.stream) ==
           cudaSuccess);
}

static void expect_on_device(const rank_state *r, const void *device, const void *want,
                             size_t bytes)
{
    float got[ELEMENTS];
    expect_ok(tsr_context_wait_stream(r->context, r->opts.stream));
    gpu_memory.copy(got, device, bytes);
    expect(memcmp(got, want, bytes) == 0);
}

static size_t local_bytes(const tsr_dtensor *tensor)
{
    return (size_t)tsr_dtensor_local_count(tensor) * sizeof(float);
}

static void expect_same_local(const rank_state *r, const tsr_dtensor *device,
                              const tsr_dtensor *host)
{
    expect(local_bytes(device) == local_bytes(host));
    struct cudaPointerAttributes where;
    if (!local_bytes(host)) {
        expect(tsr_dtensor_local(device) == NULL);
        return;
    }
    expect(cudaPointerGetAttributes(&where, tsr_dtensor_local(device)) == cudaSuccess);
    expect(where.type == cudaMemoryTypeDevice);
    expect_on_device(r, tsr_dtensor_local(device), tsr_dtensor_local(host), local_bytes(host));
}

/* Nothing but the stream orders the upload, the making of the tensor and its move. The source goes
 * while that move may be in flight. */
static void check_pair(const rank_state *r, const tsr_layout *from, const tsr_layout *to, int round)
{
    float values[ELEMENTS];
    tsr_dtensor *host[2];
    tsr_dtensor *device[2];
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = (float)(i - 100 + round);
    expect_ok(tsr_dtensor_from_full(r->context, from, TSR_F32, values, &host[0]));
    expect_ok(tsr_dtensor_reshard(host[0], to, &host[1]));
    if (round % 2) {
        upload(r, values, BYTES);
        expect_ok(
            tsr_dtensor_from_full_with(r->context, from, TSR_F32, r->device, &r->opts, device));
    } else {
        upload(r, tsr_dtensor_local(host[0]), local_bytes(host[0]));
        expect_ok(tsr_dtensor_from_local_with(r->context, from, TSR_F32, NULL, r->device, &r->opts,
                                              device));
    }
    expect_ok(tsr_dtensor_reshard(device[0], to, &device[1]));
    tsr_dtensor_destroy(device[0]);
    expect(cudaMemsetAsync(r->device, 0, BYTES, r->opts.stream) == cudaSuccess);
    expect_ok(tsr_dtensor_full(device[1], r->device));
    if (tsr_mesh_position(tsr_layout_mesh(to), tsr_context_rank(r->context)) >= 0)
        expect_on_device(r, r->device, values, BYTES);
    expect_same_local(r, device[1], host[1]);
    tsr_dtensor_destroy(device[1]);
    tsr_dtensor_destroy(host[0]);
    tsr_dtensor_destroy(host[1]);
}

static void check_refusals(const rank_state *r, const tsr_layout *layout)
{
    static const float on_host[ELEMENTS];
    tsr_dtensor *tensor;
    tsr_dtensor_opts bad = r->opts;
    bool odd = tsr_context_rank(r->context) == 1;
    expect_refused(
        tsr_dtensor_from_local_with(r->context, layout, TSR_F32, NULL, on_host, &r->opts, &tensor),
        TSR_ERR_INVALID, "device can reach");
    bad.memory = odd ? TSR_MEMORY_PINNED : TSR_MEMORY_CUDA;
    expect_refused(
        tsr_dtensor_from_full_with(r->context, layout, TSR_F32, r->device, &bad, &tensor),
        odd ? TSR_ERR_INVALID : TSR_ERR_PEER, "neither host nor CUDA");
    expect(tensor == NULL);

    /* The capture survives. */
    cudaGraph_t graph;
    expect(cudaStreamBeginCapture(r->opts.stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
    expect_refused(tsr_dtensor_from_local_with(r->context, layout, TSR_F32, NULL, r->device,
                                               &r->opts, &tensor),
                   TSR_ERR_INVALID, "captured");
    expect(cudaStreamEndCapture(r->opts.stream, &graph) == cudaSuccess);
    expect(cudaGraphDestroy(graph) == cudaSuccess);
    expect_ok(tsr_context_barrier(r->context));
}

static tsr_status run_rank(tsr_context *context, void *way)
{
    trial_rank rank = {.context = context};
    bool staged = strcmp(way, "staged") == 0;
    expect_ok(gpu_open(&rank, (tsr_cuda_opts){.transport = staged ? TSR_CUDA_STAGED : TSR_CUDA_AUTO,
                                              .ipc = strcmp(way, "ipc") == 0,
                                              .ipc_heap_bytes = 2 << 20,
                                              .choose_device = true}));
    tsr_path path = TSR_PATH_INIT;
    expect_ok(tsr_context_path(context, TSR_MEMORY_CUDA, tsr_context_rank(context) ^ 1, &path));
    /* Threads fall back where their devices cannot reach each other. */
    expect(path.fallback ? strcmp(way, "events") == 0 : strcmp(path.name, way) == 0);

    rank_state r = {context,
                    {sizeof r.opts, .stream = rank.stream, .memory = TSR_MEMORY_CUDA},
                    .device = gpu_memory.allocate(BYTES)};
    expect(cudaHostAlloc((void **)&r.pinned, BYTES, cudaHostAllocPortable) == cudaSuccess);
    tsr_layout *all[TSRI_COUNT(layouts)];
    for (size_t i = 0; i < TSRI_COUNT(all); i++)
        expect_ok(try_layout("[37, 10]", layouts[i], &all[i]));
    check_refusals(&r, all[0]);
    for (size_t i = 0; i < TSRI_COUNT(all); i++)
        for (size_t j = 0; j < TSRI_COUNT(all); j++)
            check_pair(&r, all[i], all[j], (int)(i * (TSRI_COUNT(all) + 1) + j));
    for (size_t i = 0; i < TSRI_COUNT(all); i++)
        tsr_layout_destroy(all[i]);
    gpu_close(&rank);
    gpu_memory.release(r.device);
    expect(cudaFreeHost(r.pinned) == cudaSuccess);
    return tsr_context_barrier(context);
}

int main(int argc, char **argv)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 120};
    if (!gpu_count())
        return GPU_SKIPPED;
    if (argc == 1) {
        expect_ok(tsr_launch_threads(RANKS, &opts, run_rank, "events"));
        return 0;
    }
#ifdef HAVE_MPI
    tsr_context *context;
    gpu_share_among_processes();
    MPI_Init(NULL, NULL);
    expect_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    expect_ok(run_rank(context, argv[1]));
    tsr_context_destroy(context);
    return MPI_Finalize();
#else
    return fprintf(stderr, "%s needs MPI\n", argv[1]) > 0;
#endif
}
