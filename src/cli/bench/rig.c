#include "bench/rig.h"

#include <string.h>

#include <tessera/cuda.h>

#include "check/pattern.h"
#include "cli.h"
#include "common/print.h"
#include "common/timing.h"

enum {
    DEFAULT_THREADS = 2
};

const flag rig_flag_table[] = {
    {"--dtype", "TYPE", FLAG_TEXT, offsetof(rig_flags, dtype), "f32 by default"},
    {"--op", "NAME", FLAG_TEXT, offsetof(rig_flags, op), "the reduction; sum by default"},
    {"--schedule", "FILE", FLAG_TEXT, offsetof(rig_flags, schedule),
     "add the algorithm in a JSON schedule"},
    {"--threads", "N", FLAG_COUNT, offsetof(rig_flags, threads),
     "ranks to start with --backend local; 2 by default"},
    {"--ranks-per-node", "N", FLAG_COUNT, offsetof(rig_flags, setup.ranks_per_node),
     "take each N consecutive ranks as a node"},
    {0},
};

tsr_status rig_read_flags(rig_flags *flags, size_t usual_min, size_t usual_max, rig *model)
{
    if (!flags->max_bytes)
        flags->max_bytes = flags->min_bytes > usual_max ? flags->min_bytes : usual_max;
    if (!flags->min_bytes)
        flags->min_bytes = flags->max_bytes < usual_min ? flags->max_bytes : usual_min;
    if (flags->min_bytes > flags->max_bytes)
        return tsr_fail(TSR_ERR_INVALID, "-b %zu is more than -e %zu", flags->min_bytes,
                        flags->max_bytes);
    if (setup_read(&flags->setup) != TSR_OK ||
        tsr_dtype_from_text(flags->dtype ? flags->dtype : "f32", &model->dtype) != TSR_OK ||
        tsr_op_from_text(flags->op ? flags->op : "sum", &model->op) != TSR_OK)
        return TSR_ERR_INVALID;
    if (flags->threads && !flags->setup.world.launcher->max_threads)
        return tsr_fail(TSR_ERR_INVALID,
                        "--threads is for --backend local; mpirun starts the ranks here");
    model->storage = flags->setup.storage;
    model->opts = (tsr_collective_opts)TSR_COLLECTIVE_OPTS_INIT;
    model->opts.memory = model->storage->memory;
    return TSR_OK;
}

int rig_launch(const char *verb, rig_flags *flags, team_main rank_main, void *user)
{
    setup *s = &flags->setup;
    tsr_status status = team_open(&s->world);
    if (status != TSR_OK)
        return print_failure(verb, status);
    status = setup_launch(s, flags->threads ? flags->threads : DEFAULT_THREADS, rank_main, user);
    const int exit_status = status == TSR_OK ? CLI_EXIT_OK : setup_print_failure(s, verb, status);
    team_close(&s->world);
    return exit_status;
}

static tsr_status allocate(rig *r, size_t bytes)
{
    double needed = 0;
    for (int rank = 0; rank < r->ranks->size; rank++)
        if (team_shares_host(r->ranks, rank))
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

tsr_status rig_open(rig *r, const rig_flags *flags, team *ranks)
{
    r->ranks = ranks;
    tsr_status status = r->baseline && r->baseline->open ? r->baseline->open(r) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_context_group(ranks->context, NULL, TSR_ALL_AXES, &r->group);
    if (status == TSR_OK && flags->schedule)
        status = tsr_context_add_schedule(ranks->context, flags->schedule);
    if (status == TSR_OK)
        status = allocate(r, flags->max_bytes);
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
    const bool whole = r->collective == TSR_ALL_REDUCE || r->collective == TSR_BROADCAST ||
                       r->collective == TSR_REDUCE;
    return whole ? 1 : tsr_group_size(r->group);
}

static bool gathers(const rig *r)
{
    return r->collective == TSR_ALL_GATHER || r->collective == TSR_GATHER;
}

static bool scatters(const rig *r)
{
    return r->collective == TSR_REDUCE_SCATTER || r->collective == TSR_SCATTER;
}

/* Whether an input has a block for each rank. */
static bool has_block_per_rank(const rig *r)
{
    return scatters(r) || r->collective == TSR_ALL_TO_ALL;
}

/* Where a buffer starts within its allocation: in place, the shorter is a block of the longer. */
static size_t start_of(const rig *r, bool is_shorter)
{
    const size_t block = r->bytes / (size_t)block_count(r);
    return r->in_place && is_shorter ? block * (size_t)tsr_group_rank(r->group) : 0;
}

void rig_resize(rig *r, size_t bytes)
{
    const size_t unit = tsr_dtype_size(r->dtype) * (size_t)block_count(r);
    r->count = (int64_t)(bytes / unit);
    r->bytes = bytes / unit * unit;
    r->input = (char *)r->buffers[r->in_place].data + start_of(r, gathers(r));
    r->output = (char *)r->buffers[1].data + start_of(r, scatters(r));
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
    case TSR_REDUCE:
        return tsr_reduce(r->group, r->input, r->output, r->count, r->dtype, r->op, 0, &r->opts);
    case TSR_GATHER:
        return tsr_gather(r->group, r->input, r->output, r->count, r->dtype, 0, &r->opts);
    case TSR_SCATTER:
        return tsr_scatter(r->group, r->input, r->output, r->count, r->dtype, 0, &r->opts);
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

static pattern_spec spec_of(const rig *r)
{
    return (pattern_spec){r->dtype, rig_reduces(r) ? r->op : TSR_SUM, tsr_group_size(r->group),
                          r->opts.native_reductions != 0};
}

/* Block k of an input starts at element k of the pattern, so blocks differ whatever their length.
 */
static tsr_status fill(const rig *r)
{
    pattern own;
    pattern_of_rank(spec_of(r), tsr_group_rank(r->group), &own);
    memset(r->buffers[1].host, 0x77, r->bytes);
    char *input = (char *)r->buffers[r->in_place].host + start_of(r, gathers(r));
    for (int block = 0; block < (has_block_per_rank(r) ? block_count(r) : 1); block++)
        pattern_fill(&own, block, r->count,
                     input + r->bytes / (size_t)block_count(r) * (size_t)block);
    const tsr_status status = transfer(r, r->storage->upload, 0);
    return status == TSR_OK ? transfer(r, r->storage->upload, 1) : status;
}

static int output_blocks(const rig *r)
{
    if ((r->collective == TSR_REDUCE || r->collective == TSR_GATHER) && tsr_group_rank(r->group))
        return 0;
    return scatters(r) ? 1 : block_count(r);
}

static tsr_status count_wrong(const rig *r, int64_t *wrong)
{
    const int64_t first = has_block_per_rank(r) ? tsr_group_rank(r->group) : 0;
    const char *output = (char *)r->buffers[1].host + start_of(r, scatters(r));
    tsr_status status = transfer(r, r->storage->download, 1);
    for (int block = 0; status == TSR_OK && block < output_blocks(r); block++) {
        pattern wanted;
        if (rig_reduces(r))
            status = pattern_of_total(spec_of(r), &wanted);
        else
            pattern_of_rank(spec_of(r), block, &wanted);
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

tsr_status rig_verify(const rig *r, double *wrong)
{
    int64_t own = 0;
    tsr_status status = team_agree(r->ranks, fill(r));
    if (status == TSR_OK)
        status = repeat(r, rig_call_tessera, 1);
    if (status == TSR_OK)
        status = count_wrong(r, &own);
    status = team_agree(r->ranks, status);
    *wrong = (double)own;
    team_summarise(r->ranks, TEAM_SUM, wrong, 1);
    return status;
}

tsr_status rig_time(const rig *r, rig_call call, int count, double *seconds)
{
    /* There are two barriers. A rank may be asleep at the first, but all leave the second
     * together. */
    tsr_status status = tsr_context_barrier(r->ranks->context);
    if (status == TSR_OK)
        status = tsr_context_barrier(r->ranks->context);
    const double start = timing_seconds();
    if (status == TSR_OK)
        status = repeat(r, call, count);
    *seconds = count ? (timing_seconds() - start) / count : 0;
    return status;
}
