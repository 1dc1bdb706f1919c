/* Moves a model from its training layout to its inference layout, in one plan.
 *
 * Every rank loads its FSDP shard of each tensor. The upper half of the ranks then receive them
 * split for tensor parallelism, and compare what they got with the file.
 *
 *     weight_sync model.safetensors                 8 ranks as threads
 *     mpirun -np 6 weight_sync model.safetensors    any number of processes */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "launch.h"
#include "safetensors.h"

enum {
    HEAD = 64, /* The head size of every GPT-2 model. */
    MAX_SECTIONS = 3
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

static tsr_placement inference_placement(const stored_tensor *tensor)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (tensor->ndim == rules[i].ndim && fnmatch(rules[i].pattern, tensor->name, 0) == 0)
            return rules[i].placement;
    return tsr_replicate();
}

typedef struct sync_state {
    const safetensors *file;
    int rank;
    tsr_mesh *trainers;
    tsr_mesh *servers;
    tsr_move *moves;
    tsr_buffers *buffers;
    tsr_plan *plan;
    tsr_executor *executor;
} sync_state;

static size_t local_bytes(const sync_state *s, const tsr_layout *layout, tsr_dtype dtype)
{
    return (size_t)tsr_layout_local_count(layout, s->rank) * tsr_dtype_size(dtype);
}

static tsr_status allocate(size_t count, size_t size, void **out)
{
    *out = calloc(count + 1, size);
    return *out ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "cannot allocate %zu bytes", count * size);
}

/* Copies this rank's part of a tensor from the file. The layout splits at most one dimension. */
static tsr_status load(const sync_state *s, const stored_tensor *tensor, const tsr_layout *layout,
                       char *out)
{
    const size_t bytes = local_bytes(s, layout, tensor->dtype);
    if (bytes == tensor->bytes || bytes == 0) {
        memcpy(out, tensor->data, bytes);
        return TSR_OK;
    }
    tsr_box boxes[MAX_SECTIONS];
    size_t box_count;
    TRY(tsr_layout_boxes(layout, s->rank, MAX_SECTIONS, boxes, &box_count));
    const int split = tsr_layout_placements(layout)[0].dim;
    size_t slice = tsr_dtype_size(tensor->dtype);
    for (int dim = split + 1; dim < tensor->ndim; dim++)
        slice *= (size_t)tensor->shape[dim];

    for (size_t row = 0; row < tensor->bytes; row += (size_t)tensor->shape[split] * slice) {
        for (const tsr_box *box = boxes; box < boxes + box_count; box++) {
            const size_t length = (size_t)box->shape[split] * slice;
            memcpy(out, tensor->data + row + (size_t)box->offset[split] * slice, length);
            out += length;
        }
    }
    return TSR_OK;
}

static tsr_status add_move(sync_state *s, size_t index)
{
    const stored_tensor *tensor = &s->file->tensors[index];
    const tsr_placement fsdp = tensor->ndim > 0 ? tsr_shard(0) : tsr_replicate();
    const tsr_placement tp = inference_placement(tensor);
    tsr_move *move = &s->moves[index];
    *move = (tsr_move){.dtype = tensor->dtype, .name = tensor->name};
    tsr_layout *layout;
    TRY(tsr_layout_create(s->trainers, tensor->ndim, tensor->shape, 1, &fsdp, NULL, &layout));
    move->from = layout;
    TRY(tsr_layout_create(s->servers, tensor->ndim, tensor->shape, 1, &tp, NULL, &layout));
    move->to = layout;

    void *source;
    const size_t target_bytes = local_bytes(s, move->to, move->dtype);
    TRY(allocate(target_bytes, 1, &s->buffers[index].target));
    /* Or a bias of zeros would pass the check without arriving. */
    memset(s->buffers[index].target, 0xff, target_bytes);
    TRY(allocate(local_bytes(s, move->from, move->dtype), 1, &source));
    s->buffers[index].source = source;
    return load(s, tensor, move->from, source);
}

static tsr_status verify(const sync_state *s, size_t index)
{
    const tsr_move *move = &s->moves[index];
    const size_t bytes = local_bytes(s, move->to, move->dtype);
    void *wanted;
    TRY(allocate(bytes, 1, &wanted));
    tsr_status status = load(s, &s->file->tensors[index], move->to, wanted);
    if (status == TSR_OK && memcmp(wanted, s->buffers[index].target, bytes) != 0)
        status =
            tsr_fail(TSR_ERR_MISMATCH, "%s differs from the file on rank %d", move->name, s->rank);
    free(wanted);
    return status;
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
    printf("%zu tensors, %.1f MB: FSDP on %d ranks to tensor-parallel on %d\n", s->file->count,
           (double)s->file->bytes / 1e6, tsr_mesh_size(s->trainers), tsr_mesh_size(s->servers));
    printf("One plan of %d step(s) took %.1f ms. The busiest rank receives %llu bytes; the floor "
           "is %llu.\n",
           tsr_plan_step_count(s->plan), elapsed * 1e3, (unsigned long long)cost.max_recv_bytes,
           (unsigned long long)cost.floor_bytes);
    printf("Verified: every shard of all %zu tensors equals the file.\n", s->file->count);
    return TSR_OK;
}

static tsr_status synchronise(tsr_context *context, sync_state *s)
{
    TRY(make_meshes(tsr_context_size(context), s));
    for (size_t i = 0; i < s->file->count; i++)
        if (add_move(s, i) != TSR_OK)
            return tsr_fail(TSR_ERR_INVALID, "%s: %s", s->moves[i].name, tsr_last_error());

    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.scratch_limit = 16 << 20;
    TRY(tsr_context_fill_plan_opts(context, &opts));
    TRY(tsr_plan_create(s->file->count, s->moves, &opts, &s->plan));
    TRY(tsr_executor_create(context, s->plan, NULL, &s->executor));

    /* A trainer keeps the executor, and repeats only this run after each step. */
    const double start = seconds();
    TRY(tsr_executor_run(s->executor, s->buffers, NULL));
    TRY(tsr_context_barrier(context));
    const double elapsed = seconds() - start;

    for (size_t i = 0; i < s->file->count; i++)
        TRY(verify(s, i));
    TRY(tsr_context_barrier(context));
    return s->rank == 0 ? report(s, elapsed) : TSR_OK;
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    const safetensors *file = user;
    sync_state s = {.file = file,
                    .rank = tsr_context_rank(context),
                    .moves = calloc(file->count, sizeof *s.moves),
                    .buffers = calloc(file->count, sizeof *s.buffers)};
    const bool allocated = s.moves && s.buffers;
    const tsr_status status =
        allocated ? synchronise(context, &s) : tsr_fail(TSR_ERR_NOMEM, "no memory for the moves");

    tsr_executor_destroy(s.executor);
    tsr_plan_destroy(s.plan);
    for (size_t i = 0; allocated && i < file->count; i++) {
        tsr_layout_destroy((tsr_layout *)s.moves[i].from);
        tsr_layout_destroy((tsr_layout *)s.moves[i].to);
        free((void *)s.buffers[i].source);
        free(s.buffers[i].target);
    }
    free(s.moves);
    free(s.buffers);
    tsr_mesh_destroy(s.trainers);
    tsr_mesh_destroy(s.servers);
    return status;
}

int main(int argc, char **argv)
{
    static const char usage[] = "Usage: weight_sync FILE.safetensors\n";
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
    if (argc != 2 || argv[1][0] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    safetensors file;
    int exit_status = EXIT_FAILURE;
    if (safetensors_open(argv[1], &file) == TSR_OK)
        exit_status = launch(8, rank_main, &file);
    else
        fprintf(stderr, "error: %s\n", tsr_last_error());
    safetensors_close(&file);
    return exit_status;
}
