#include "bench/rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tessera/cuda.h>

#include "check/pattern.h"
#include "cli.h"
#include "common/print.h"

const flag rig_flag_table[] = {
    {"--backend", "NAME", FLAG_TEXT, offsetof(rig_flags, backend),
     "local (threads, the default), or mpi or nccl under mpirun"},
    {"--device", "NAME", FLAG_TEXT, offsetof(rig_flags, device), "cpu (the default) or cuda"},
    {"--buffers", "KIND", FLAG_TEXT, offsetof(rig_flags, buffers),
     "user (malloc, the default) or shared (Tessera's allocator)"},
    {"--ranks", "N", FLAG_COUNT, offsetof(rig_flags, ranks), "threads to start; 2 by default"},
    {"--ranks-per-node", "N", FLAG_COUNT, offsetof(rig_flags, ranks_per_node),
     "treat each host as nodes of N ranks"},
    {"--no-peer-memory", NULL, FLAG_SWITCH, offsetof(rig_flags, no_peer_memory),
     "use the back end between processes on one host too"},
    {"--cuda-ipc", NULL, FLAG_SWITCH, offsetof(rig_flags, cuda_ipc),
     "let processes on one host read each other's GPU memory"},
    {"--dtype", "TYPE", FLAG_TEXT, offsetof(rig_flags, dtype), "f32 by default"},
    {"--op", "NAME", FLAG_TEXT, offsetof(rig_flags, op), "the reduction; sum by default"},
    {"--schedule", "FILE", FLAG_TEXT, offsetof(rig_flags, schedule),
     "add the algorithm in a JSON schedule"},
    {"--timeout", "SECONDS", FLAG_SECONDS, offsetof(rig_flags, timeout),
     "the longest wait for another rank; 600 by default"},
    {0},
};

tsr_status rig_read_flags(const rig_flags *flags, rig *model, team *world)
{
    model->opts = (tsr_collective_opts)TSR_COLLECTIVE_OPTS_INIT;
    if (team_init(flags->backend, flags->timeout, world) != TSR_OK ||
        storage_find(flags->device, flags->buffers, &model->storage) != TSR_OK ||
        tsr_dtype_from_text(flags->dtype ? flags->dtype : "f32", &model->dtype) != TSR_OK ||
        tsr_op_from_text(flags->op ? flags->op : "sum", &model->op) != TSR_OK)
        return TSR_ERR_INVALID;
    model->opts.memory = model->storage->memory;
    const bool nccl = flags->backend && !strcmp(flags->backend, "nccl");
    if (model->opts.memory != TSR_MEMORY_CUDA && (nccl || flags->cuda_ipc))
        return tsr_fail(TSR_ERR_INVALID, "%s needs --device cuda",
                        nccl ? "--backend nccl" : "--cuda-ipc");
    if (flags->ranks && !world->launcher->max_threads)
        return tsr_fail(TSR_ERR_INVALID, "--ranks is for threads; mpirun sets the number here");
    return TSR_OK;
}

int rig_launch(const char *verb, const rig_flags *flags, team *world, team_main rank_main,
               void *user)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = flags->timeout;
    opts.ranks_per_node = flags->ranks_per_node;
    opts.no_peer_memory = flags->no_peer_memory;
    if (team_open(world) != TSR_OK)
        return print_failure(verb);
    const int size = !world->launcher->max_threads ? world->size : flags->ranks ? flags->ranks : 2;
    const tsr_status status = world->launcher->launch(world, size, &opts, rank_main, user);
    const int exit_status = status == TSR_OK ? CLI_EXIT_OK : print_failure(verb);
    team_close(world);
    return exit_status;
}

static tsr_status allocate(rig *r, size_t bytes)
{
    const int *nodes = tsr_context_nodes(r->ranks->context);
    double needed = 0;
    for (int rank = 0; rank < r->ranks->size; rank++)
        if (r->ranks->launcher->max_threads || nodes[rank] == nodes[r->ranks->rank])
            needed += 2.0 * (double)bytes;
    if (needed > storage_host_bytes())
        return tsr_fail(TSR_ERR_NOMEM, "the buffers need %s on a host that has %s",
                        format_bytes(needed).text, format_bytes(storage_host_bytes()).text);
    tsr_status status = TSR_OK;
    for (buffer *b = r->buffers; status == TSR_OK && b < r->buffers + 2; b++) {
        b->bytes = bytes;
        status = r->storage->allocate(r->ranks->context, b);
        if (status == TSR_OK)
            memset(b->host, 0, bytes);
        if (status == TSR_OK && r->storage->upload)
            status = r->storage->upload(b);
    }
    return status;
}

tsr_status rig_open(rig *r, const rig_flags *flags, team *ranks, size_t max_bytes)
{
    r->ranks = ranks;
    tsr_status status = TSR_OK;
    if (r->storage->open)
        status = r->storage->open(ranks->context, flags->backend ? flags->backend : "local",
                                  flags->cuda_ipc);
    if (status == TSR_OK && r->baseline && r->baseline->open)
        status = r->baseline->open(r);
    if (status == TSR_OK)
        status = tsr_context_group(ranks->context, NULL, TSR_ALL_AXES, &r->group);
    if (status == TSR_OK && flags->schedule)
        status = tsr_context_add_schedule(ranks->context, flags->schedule);
    if (status == TSR_OK)
        status = allocate(r, max_bytes);
    return team_agree(ranks, status);
}

void rig_close(rig *r)
{
    if (r->baseline && r->baseline->close)
        r->baseline->close(r);
    for (int i = 0; r->ranks && i < 2; i++)
        r->storage->release(r->ranks->context, &r->buffers[i]);
}

static int block_count(const rig *r)
{
    const bool whole = r->collective == TSR_ALL_REDUCE || r->collective == TSR_BROADCAST;
    return whole ? 1 : tsr_group_size(r->group);
}

/* Where a buffer starts within its allocation: in place, the shorter is a block of the longer. */
static size_t start_of(const rig *r, tsr_collective shorter_in)
{
    const size_t block = r->bytes / (size_t)block_count(r);
    return r->in_place && r->collective == shorter_in ? block * (size_t)tsr_group_rank(r->group)
                                                      : 0;
}

void rig_resize(rig *r, size_t bytes)
{
    const size_t unit = tsr_dtype_size(r->dtype) * (size_t)block_count(r);
    r->count = (int64_t)(bytes / unit);
    r->bytes = bytes / unit * unit;
    r->input = (char *)r->buffers[r->in_place].data + start_of(r, TSR_ALL_GATHER);
    r->output = (char *)r->buffers[1].data + start_of(r, TSR_REDUCE_SCATTER);
}

tsr_status rig_call_tessera(const rig *r)
{
    switch (r->collective) {
    case TSR_ALL_GATHER:
        return tsr_all_gather(r->group, r->input, r->output, r->count, r->dtype, &r->opts);
    case TSR_REDUCE_SCATTER:
        return tsr_reduce_scatter(r->group, r->input, r->output, r->count, r->dtype, r->op,
                                  &r->opts);
    case TSR_ALL_REDUCE:
        return tsr_all_reduce(r->group, r->input, r->output, r->count, r->dtype, r->op, &r->opts);
    case TSR_ALL_TO_ALL:
        return tsr_all_to_all(r->group, r->input, r->output, r->count, r->dtype, &r->opts);
    default:
        return tsr_broadcast(r->group, r->input, r->output, r->count, r->dtype, 0, &r->opts);
    }
}

/* Uploads or downloads the part of a buffer that is in use. */
static tsr_status transfer(const rig *r, tsr_status (*copy)(const buffer *), int which)
{
    buffer part = r->buffers[which];
    part.bytes = r->bytes;
    return copy && part.bytes ? copy(&part) : TSR_OK;
}

static tsr_status fill(const rig *r)
{
    pattern own;
    pattern_of_rank(r->dtype, rig_reduces(r) ? r->op : TSR_SUM, tsr_group_size(r->group),
                    tsr_group_rank(r->group), &own);
    memset(r->buffers[1].host, 0x77, r->bytes);
    pattern_fill(&own, 0, r->count * (r->collective == TSR_ALL_GATHER ? 1 : block_count(r)),
                 (char *)r->buffers[r->in_place].host + start_of(r, TSR_ALL_GATHER));
    const tsr_status status = transfer(r, r->storage->upload, 0);
    return status == TSR_OK ? transfer(r, r->storage->upload, 1) : status;
}

static tsr_status count_wrong(const rig *r, int64_t *wrong)
{
    const int size = tsr_group_size(r->group);
    const bool dealt = r->collective == TSR_REDUCE_SCATTER || r->collective == TSR_ALL_TO_ALL;
    const int64_t first = dealt ? r->count * tsr_group_rank(r->group) : 0;
    const char *output = (char *)r->buffers[1].host + start_of(r, TSR_REDUCE_SCATTER);
    tsr_status status = transfer(r, r->storage->download, 1);
    for (int block = 0; status == TSR_OK && block < (rig_reduces(r) ? 1 : block_count(r));
         block++) {
        pattern wanted;
        if (rig_reduces(r))
            status = pattern_of_total(r->dtype, r->op, size, &wanted);
        else
            pattern_of_rank(r->dtype, TSR_SUM, size, block, &wanted);
        if (status == TSR_OK)
            *wrong += pattern_count_wrong(&wanted, first, r->count, output);
        output += r->bytes / (size_t)block_count(r);
    }
    return status;
}

static tsr_status repeat(const rig *r, rig_call call, int count)
{
    tsr_status status = TSR_OK;
    for (int i = 0; status == TSR_OK && i < count; i++)
        status = call(r);
#ifdef CLI_HAVE_CUDA
    if (status == TSR_OK && r->opts.memory == TSR_MEMORY_CUDA)
        status = tsr_context_wait_stream(r->ranks->context, r->opts.stream);
#endif
    return status;
}

tsr_status rig_verify(const rig *r, rig_call call, double *wrong)
{
    int64_t own = 0;
    tsr_status status = team_agree(r->ranks, fill(r));
    if (status == TSR_OK)
        status = repeat(r, call, 1);
    if (status == TSR_OK)
        status = count_wrong(r, &own);
    status = team_agree(r->ranks, status);
    *wrong = rig_summarise(r->ranks, RIG_SUM, (double)own);
    return status;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

tsr_status rig_time(const rig *r, rig_call call, int count, double *seconds)
{
    /* A rank may come to the first from a sleep; all leave the second together. */
    tsr_status status = tsr_context_barrier(r->ranks->context);
    if (status == TSR_OK)
        status = tsr_context_barrier(r->ranks->context);
    const double start = now();
    if (status == TSR_OK)
        status = repeat(r, call, count);
    *seconds = count ? (now() - start) / count : 0;
    return status;
}

double rig_summarise(team *ranks, rig_summary how, double value)
{
    if (ranks->rank != 0)
        team_send(ranks, 0, &value, sizeof value);
    for (int rank = 1; ranks->rank == 0 && rank < ranks->size; rank++) {
        double theirs;
        team_receive(ranks, rank, &theirs, sizeof theirs);
        value = how == RIG_FIRST   ? value
                : how == RIG_LEAST ? fmin(value, theirs)
                : how == RIG_MOST  ? fmax(value, theirs)
                                   : value + theirs;
    }
    team_broadcast(ranks, &value, sizeof value);
    return how == RIG_MEAN ? value / ranks->size : value;
}

static int compare_values(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double rig_median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
