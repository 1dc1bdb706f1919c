/* Checkpoints from and into device memory, against the host's values. The ranks are threads; with
 * an argument, "nccl", "ipc" or "staged", they are the processes of mpirun. */
#include <tessera/collective.h>
#ifdef HAVE_MPI
#include <tessera/mpi.h>
#endif

#include "checkpoint/model.h"
#include "cuda/gpu.h"
#include "faults/processes.h"

#define EMBED "model.embed_tokens.weight"
#define ON_DEVICE .traits.memory = TSR_MEMORY_CUDA

static const tensor_spec saved[] = {
    {EMBED, TSR_F32, "[100, 90]", ON("4", "'S0'"), ON_DEVICE},
    {"sum", TSR_F32, "[50, 70]", ON("2, 2", "'P', 'S1'"), true, ON_DEVICE},
    {"step", TSR_I64, "[]", ON("4", "'R'"), EXTRA},
    {0},
};

static const tensor_spec loaded[] = {
    {EMBED, TSR_BF16, "[100, 90]", ON("3", "'S1'"), true, ON_DEVICE},
    {"sum", TSR_F32, "[50, 70]", ON("4", "'R'"), ON_DEVICE},
    {"step", TSR_I64, "[]", ON("4", "'R'"), EXTRA},
    {0},
};

static const tensor_spec padded[] = {{EMBED, TSR_F32, "[128, 90]", ON("4", "'S0'"), ON_DEVICE},
                                     {0}};

/* A model on the host, and the same with its tensors on the device. */
typedef struct twins {
    model host;
    tsr_named_tensor tensors[MOST_TENSORS];
} twins;

static bool is_on_device(const twins *t, size_t i)
{
    return t->host.bytes[i] && t->host.traits[i].memory == TSR_MEMORY_CUDA;
}

static void upload(const tensor_spec *specs, int rank, int version, twins *out)
{
    expect_ok(model_make(specs, rank, version, &out->host));
    for (size_t i = 0; i < out->host.count; i++) {
        out->tensors[i] = out->host.tensors[i];
        if (is_on_device(out, i)) {
            out->tensors[i].data = gpu_memory.allocate(out->host.bytes[i]);
            gpu_memory.copy(out->tensors[i].data, out->host.tensors[i].data, out->host.bytes[i]);
        }
    }
}

static void download(twins *t)
{
    for (size_t i = 0; i < t->host.count; i++) {
        if (is_on_device(t, i)) {
            gpu_memory.copy(t->host.tensors[i].data, t->tensors[i].data, t->host.bytes[i]);
            gpu_memory.release(t->tensors[i].data);
        }
    }
}

static void load(const trial_rank *rank, const char *folder, twins *t, tsr_load_opts opts)
{
    tsr_checkpoint *checkpoint;
    opts.struct_size = sizeof opts;
    opts.traits = t->host.traits;
    opts.stream = rank->stream;
    expect_ok(tsr_checkpoint_open(folder, NULL, &checkpoint));
    expect_ok(tsr_checkpoint_load(rank->context, checkpoint, t->host.count, t->tensors, &opts));
    tsr_checkpoint_close(checkpoint);
    download(t);
}

static void check_round_trip(const trial_rank *rank, const char *folder, int version)
{
    int own = tsr_context_rank(rank->context);
    size_t limit = version == 1 ? 64 << 10 : 0;
    twins t;
    upload(saved, own, version, &t);
    tsr_save_opts opts = {sizeof opts, t.host.traits, .stream = rank->stream,
                          .scratch_limit = limit};
    tsr_save *save = NULL;
    expect_ok(version == 1
                  ? tsr_checkpoint_save(rank->context, folder, t.host.count, t.tensors, &opts)
                  : tsr_save_start(rank->context, folder, t.host.count, t.tensors, &opts, &save));
    download(&t);
    model_free(&t.host);
    if (save)
        expect_ok(tsr_save_wait(save));
    tsr_save_destroy(save);

    upload(loaded, own, 0, &t);
    load(rank, folder, &t, (tsr_load_opts){.scratch_limit = limit});
    expect_ok(model_check(&t.host, version));
    model_free(&t.host);
}

static void check_padding(const trial_rank *rank, const char *folder)
{
    tsr_mapping *mapping;
    twins t;
    expect_ok(tsr_mapping_load("vllm", &mapping));
    upload(padded, tsr_context_rank(rank->context), 0, &t);
    load(rank, folder, &t, (tsr_load_opts){.mapping = mapping});
    const float *values = t.host.tensors[0].data;
    for (int i = 0; i < 32 * 90; i++)
        expect(t.host.rank == 3 && i >= 4 * 90 ? values[i] == 0 : values[i] < 251);
    model_free(&t.host);
    tsr_mapping_destroy(mapping);
}

static tsr_status run_rank(tsr_context *context, void *way)
{
    trial_rank rank = {.context = context};
    bool staged = strcmp(way, "staged") == 0;
    expect_ok(gpu_open(&rank, (tsr_cuda_opts){.transport = staged ? TSR_CUDA_STAGED : TSR_CUDA_AUTO,
                                              .ipc = strcmp(way, "ipc") == 0,
                                              .ipc_heap_bytes = 2 << 20,
                                              .choose_device = true}));
    bool is_first = tsr_context_rank(context) == 0;
    test_path folder = is_first ? test_make_directory() : (test_path){""};
    tsr_group *all;
    expect_ok(tsr_context_group(context, NULL, TSR_ALL_AXES, &all));
    expect_ok(tsr_broadcast(all, &folder, &folder, sizeof folder, TSR_U8, 0, NULL));
    check_round_trip(&rank, folder.text, 1);
    check_round_trip(&rank, folder.text, 2);
    check_padding(&rank, folder.text);
    gpu_close(&rank);
    expect_ok(tsr_context_barrier(context));
    if (is_first)
        test_remove_directory(folder.text);
    return TSR_OK;
}

int main(int argc, char **argv)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 120};
    if (!gpu_count())
        return GPU_SKIPPED;
    if (argc == 1) {
        expect_ok(tsr_launch_threads(4, &opts, run_rank, "events"));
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
