/* Moves a model from its training layout to its inference layout, in one plan.
 *
 * Every rank loads its FSDP shard of each tensor. The upper half of the ranks then receive them
 * split for tensor parallelism, and compare what they got with the file.
 *
 *     weight_sync MODEL                 8 ranks as threads; MODEL is a safetensors file or folder
 *     mpirun -np 6 weight_sync MODEL    any number of processes */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "launch.h"

enum {
    HEAD = 64 /* The head size of every GPT-2 model. */
};

/* GPT-2 stores matrices as [in, out]; most other models as [out, in]. The first match counts. */
static const struct rule {
    const char *pattern;
    int ndim;
    tsr_placement placement;
} rules[] = {
    /* Q, K and V lie side by side. Each is split on its own, by whole heads. */
    {"*attn.c_attn.weight", 2, {TSR_SHARD, .dim = 1, .split_factor = 3, .block = HEAD}},
    {"*attn.c_attn.bias", 1, {TSR_SHARD, .dim = 0, .split_factor = 3, .block = HEAD}},
    {"*attn.c_proj.weight", 2, {TSR_SHARD, .dim = 0, .block = HEAD}},
    {"*mlp.c_fc.weight", 2, {TSR_SHARD, .dim = 1}},
    {"*mlp.c_fc.bias", 1, {TSR_SHARD, .dim = 0}},
    {"*wpe.weight", 2, {.kind = TSR_REPLICATE}},
    {"*o_proj.weight", 2, {TSR_SHARD, .dim = 1}},
    {"*down_proj.weight", 2, {TSR_SHARD, .dim = 1}},
    {"*", 2, {TSR_SHARD, .dim = 0}},
};

static tsr_placement inference_placement(const tsr_tensor_info *tensor)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (tensor->ndim == rules[i].ndim && fnmatch(rules[i].pattern, tensor->name, 0) == 0)
            return rules[i].placement;
    return tsr_replicate();
}

typedef struct sync_state {
    const tsr_checkpoint *file;
    size_t count;
    uint64_t bytes;
    int rank;
    tsr_mesh *trainers;
    tsr_mesh *servers;
    tsr_named_tensor *sources;
    tsr_named_tensor *expected; /* The targets, as the file has them. */
    tsr_move *moves;
    tsr_buffers *buffers;
    tsr_plan *plan;
    tsr_executor *executor;
} sync_state;

static size_t local_bytes(const sync_state *s, const tsr_named_tensor *tensor)
{
    return (size_t)tsr_layout_local_count(tensor->layout, s->rank) * tsr_dtype_size(tensor->dtype);
}

static tsr_status allocate(size_t count, size_t size, void **out)
{
    *out = calloc(count + 1, size);
    return *out ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu bytes", count * size);
}

static tsr_status make_tensor(const sync_state *s, const tsr_tensor_info *info,
                              const tsr_mesh *mesh, tsr_placement placement, tsr_named_tensor *out)
{
    tsr_layout *layout;
    TRY(tsr_layout_create(mesh, info->ndim, info->shape, 1, &placement, NULL, &layout));
    *out = (tsr_named_tensor){.name = info->name, .layout = layout, .dtype = info->dtype};
    return allocate(local_bytes(s, out), 1, &out->data);
}

static tsr_status add_move(sync_state *s, size_t index, const tsr_tensor_info *info)
{
    tsr_named_tensor *source = &s->sources[index];
    tsr_named_tensor *expected = &s->expected[index];
    TRY(make_tensor(s, info, s->trainers, info->ndim > 0 ? tsr_shard(0) : tsr_replicate(), source));
    TRY(make_tensor(s, info, s->servers, inference_placement(info), expected));
    s->moves[index] = (tsr_move){source->layout, expected->layout, info->dtype, .name = info->name};
    s->buffers[index].source = source->data;
    TRY(allocate(local_bytes(s, expected), 1, &s->buffers[index].target));
    /* Or a bias of zeros would pass the check without arriving. */
    memset(s->buffers[index].target, 0xff, local_bytes(s, expected));
    return TSR_OK;
}

static tsr_status verify(tsr_context *context, const sync_state *s)
{
    TRY(tsr_checkpoint_load(context, s->file, s->count, s->expected, NULL));
    for (size_t i = 0; i < s->count; i++)
        if (memcmp(s->expected[i].data, s->buffers[i].target, local_bytes(s, &s->expected[i])) != 0)
            return tsr_fail(TSR_ERR_MISMATCH, "%s differs from the file on rank %d",
                            s->moves[i].name, s->rank);
    return tsr_context_barrier(context);
}

static tsr_status make_meshes(int size, sync_state *s)
{
    void *memory;
    TRY(tsr_mesh_create(1, &size, NULL, (const char *[]){"fsdp"}, &s->trainers));
    TRY(allocate((size_t)size, sizeof(int), &memory));
    int *ranks = memory;
    const int count = (size + 1) / 2;
    for (int i = 0; i < count; i++)
        ranks[i] = size - count + i;
    const tsr_status status =
        tsr_mesh_create(1, &count, ranks, (const char *[]){"tp"}, &s->servers);
    free(ranks);
    return status;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static tsr_status report(const sync_state *s, double elapsed)
{
    tsr_cost cost = TSR_COST_INIT;
    TRY(tsr_plan_cost(s->plan, &cost));
    printf("%zu tensors, %.1f MB: FSDP on %d ranks to tensor-parallel on %d\n", s->count,
           (double)s->bytes / 1e6, tsr_mesh_size(s->trainers), tsr_mesh_size(s->servers));
    printf("One plan of %d step(s) took %.1f ms. The busiest rank receives %llu bytes; the floor "
           "is %llu.\n",
           tsr_plan_step_count(s->plan), elapsed * 1e3, (unsigned long long)cost.max_recv_bytes,
           (unsigned long long)cost.floor_bytes);
    printf("Verified: every shard of all %zu tensors equals the file.\n", s->count);
    return TSR_OK;
}

static tsr_status synchronise(tsr_context *context, sync_state *s)
{
    TRY(make_meshes(tsr_context_size(context), s));
    for (size_t i = 0; i < s->count; i++) {
        const tsr_stored_tensor *stored = tsr_checkpoint_tensor(s->file, i);
        s->bytes += stored->bytes;
        if (add_move(s, i, &stored->info) != TSR_OK)
            return tsr_fail(TSR_ERR_INVALID, "%s: %s", stored->info.name, tsr_last_error());
    }
    TRY(tsr_checkpoint_load(context, s->file, s->count, s->sources, NULL));

    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.scratch_limit = 16 << 20;
    TRY(tsr_context_fill_plan_opts(context, &opts));
    TRY(tsr_plan_create(s->count, s->moves, &opts, &s->plan));
    TRY(tsr_executor_create(context, s->plan, NULL, &s->executor));

    /* A trainer keeps the executor, and repeats only this run after each step. */
    const double start = seconds();
    TRY(tsr_executor_run(s->executor, s->buffers, NULL));
    TRY(tsr_context_barrier(context));
    const double elapsed = seconds() - start;

    TRY(verify(context, s));
    return s->rank == 0 ? report(s, elapsed) : TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    const size_t count = tsr_checkpoint_tensor_count(user);
    sync_state s = {.file = user,
                    .count = count,
                    .rank = tsr_context_rank(context),
                    .sources = calloc(count + 1, sizeof *s.sources),
                    .expected = calloc(count + 1, sizeof *s.expected),
                    .moves = calloc(count + 1, sizeof *s.moves),
                    .buffers = calloc(count + 1, sizeof *s.buffers)};
    const bool allocated = s.sources && s.expected && s.moves && s.buffers;
    const tsr_status status =
        allocated ? synchronise(context, &s) : tsr_fail(TSR_ERR_NOMEM, "no memory for the moves");

    tsr_executor_destroy(s.executor);
    tsr_plan_destroy(s.plan);
    for (size_t i = 0; allocated && i < count; i++) {
        tsr_layout_destroy((tsr_layout *)s.sources[i].layout);
        tsr_layout_destroy((tsr_layout *)s.expected[i].layout);
        free(s.sources[i].data);
        free(s.expected[i].data);
        free(s.buffers[i].target);
    }
    free(s.sources);
    free(s.expected);
    free(s.moves);
    free(s.buffers);
    tsr_mesh_destroy(s.trainers);
    tsr_mesh_destroy(s.servers);
    return status;
}

int main(int argc, char **argv)
{
    static const char usage[] = "Usage: weight_sync FILE.safetensors | FOLDER\n";
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
    if (argc != 2 || argv[1][0] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    tsr_checkpoint *file;
    int exit_status = EXIT_FAILURE;
    if (tsr_checkpoint_open(argv[1], NULL, &file) == TSR_OK)
        exit_status = launch(8, rank_main, file);
    else
        fprintf(stderr, "error: %s\n", tsr_last_error());
    tsr_checkpoint_close(file);
    return exit_status;
}
