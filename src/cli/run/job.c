#include "run/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cases/cases.h"
#include "common/print.h"
#include "common/timing.h"

int job_ranks_needed(const tsr_case *c)
{
    int needed = 0;
    for (int side = 0; side < 2 && !c->error && c->move.from; side++) {
        const tsr_mesh *mesh = tsr_layout_mesh(side ? c->move.to : c->move.from);
        for (int position = 0; position < tsr_mesh_size(mesh); position++)
            if (tsr_mesh_rank(mesh, position) >= needed)
                needed = tsr_mesh_rank(mesh, position) + 1;
    }
    return needed;
}

static tsr_status check_world(const team *ranks, const tsr_case *c)
{
    const int needed = job_ranks_needed(c);
    if (needed <= ranks->size)
        return TSR_OK;
    if (ranks->launcher->max_threads)
        return tsr_fail(TSR_ERR_INVALID,
                        "it needs %d ranks, and at most %d run as threads; `tessera plan` takes "
                        "any number",
                        needed, ranks->launcher->max_threads);
    return tsr_fail(TSR_ERR_INVALID, "it needs %d ranks, but only %d were launched", needed,
                    ranks->size);
}

/* What the ranks on this host hold of a move. */
static double bytes_on_host(const job *work, const tsr_move *move)
{
    double bytes = 0;
    for (int rank = 0; rank < work->ranks->size; rank++) {
        const double source =
            (double)tsr_layout_local_count(move->from, rank) * (double)tsr_dtype_size(move->dtype);
        const double target =
            (double)tsr_layout_local_count(move->to, rank) * (double)tsr_dtype_size(move->to_dtype);
        if (team_shares_host(work->ranks, rank))
            bytes += work->in_place ? fmax(source, target) : source + target;
    }
    return bytes;
}

static tsr_status make_oracle(const job *work, job_case *c, uint64_t seed)
{
    if (!c->given->input)
        return oracle_create(&c->move, seed, &c->check);
    tsr_status status = values_read_input(c->given, &c->input);
    if (status == TSR_OK && work->ranks->rank == 0)
        status = values_allocate(c->move.to, c->move.to_dtype, &c->output);
    if (status == TSR_OK)
        status = oracle_create_given(&c->move, (const void *const *)c->input.at,
                                     work->plan_opts.reproducible, &c->check);
    return status;
}

/* Makes every check that can refuse one case. `room` is the memory that earlier cases have left. */
static tsr_status check_case(const job *work, job_case *c, double *room)
{
    tsr_status status = case_require_move(c->given);
    if (status == TSR_OK)
        status = check_world(work->ranks, c->given);
    if (status == TSR_OK)
        status = tsr_plan_create(1, &c->given->move, &work->plan_opts, &c->plan);
    if (status != TSR_OK)
        return status;
    c->move = *tsr_plan_move(c->plan, 0);

    const double bytes = bytes_on_host(work, &c->move);
    if (bytes > *room)
        return tsr_fail(TSR_ERR_NOMEM,
                        "its buffers need %s on this host, which has room for %s; `tessera plan` "
                        "needs none",
                        format_bytes(bytes).text, format_bytes(*room).text);
    *room -= bytes;
    status = make_oracle(work, c, (uint64_t)(c - work->cases));
    if (status == TSR_OK && work->plan_opts.native_reductions)
        oracle_allow_native_reductions(c->check);
    return status;
}

/* Sets `failed`, and keeps the last error as the case's message. */
static void fail_case(const job *work, job_case *c, bool *failed)
{
    *failed = true;
    if (work->ranks->rank == 0 && !c->message)
        c->message = strdup(tsr_last_error());
}

static size_t local_bytes(const job *work, const tsr_layout *layout, tsr_dtype dtype)
{
    return (size_t)tsr_layout_local_count(layout, work->ranks->rank) * tsr_dtype_size(dtype);
}

static tsr_status allocate(const job *work, size_t bytes, buffer *out)
{
    out->bytes = bytes;
    return bytes ? work->storage->allocate(work->ranks->context, out) : TSR_OK;
}

static tsr_status upload(const job *work, const buffer *both)
{
    return work->storage->upload && both->bytes ? work->storage->upload(both) : TSR_OK;
}

/* Spoils the target. In place, the source is then written over it. */
static tsr_status reset_target(const job *work, const job_case *c)
{
    if (c->is_refused)
        return TSR_OK;
    oracle_spoil(c->check, c->target.host, local_bytes(work, c->move.to, c->move.to_dtype));
    const tsr_status status =
        work->in_place ? oracle_fill(c->check, work->ranks->rank, c->target.host) : TSR_OK;
    return status == TSR_OK ? upload(work, &c->target) : status;
}

static tsr_status fill(const job *work, job_case *c)
{
    const size_t source = local_bytes(work, c->move.from, c->move.dtype);
    const size_t target = local_bytes(work, c->move.to, c->move.to_dtype);
    tsr_status status =
        allocate(work, work->in_place && source > target ? source : target, &c->target);
    if (status == TSR_OK && !work->in_place) {
        status = allocate(work, source, &c->source);
        if (status == TSR_OK)
            status = oracle_fill(c->check, work->ranks->rank, c->source.host);
        if (status == TSR_OK)
            status = upload(work, &c->source);
    }
    return status == TSR_OK ? reset_target(work, c) : status;
}

static tsr_status plan_live_cases(job *work)
{
    tsr_move *moves = calloc(work->count, sizeof *moves);
    work->buffers = calloc(work->count, sizeof *work->buffers);
    if (!moves || !work->buffers) {
        free(moves);
        return tsr_fail(TSR_ERR_NOMEM, "no memory for %zu moves", work->count);
    }
    size_t live = 0;
    for (const job_case *c = work->cases; c < work->cases + work->count; c++) {
        if (!c->is_refused) {
            moves[live] = c->move;
            work->buffers[live++] =
                (tsr_buffers){work->in_place ? c->target.data : c->source.data, c->target.data};
        }
    }
    const tsr_status status = tsr_plan_create(live, moves, &work->plan_opts, &work->plan);
    free(moves);
    return status;
}

/* Refuses the cases that cannot run, and prepares the plan of the others. */
static void prepare(job *work)
{
    team *ranks = work->ranks;
    double room = storage_host_bytes();
    for (size_t i = 0; i < work->count && ranks->failure == TSR_OK; i++) {
        job_case *c = &work->cases[i];
        progress_show(work->progress, "filling", i, work->count, c->given->name);
        tsr_status status = check_case(work, c, &room);
        if (status == TSR_OK)
            status = fill(work, c);
        if (team_agree(ranks, status) == TSR_OK)
            work->live_count++;
        else
            fail_case(work, c, &c->is_refused);
    }
    if (work->live_count == 0)
        return;

    tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
    opts.memory = work->storage->memory;
    opts.in_place = work->in_place;
    if (team_agree(ranks, plan_live_cases(work)) == TSR_OK) {
        const tsr_status status =
            tsr_executor_create(ranks->context, work->plan, &opts, &work->executor);
        if (status == TSR_ERR_TIMEOUT)
            team_fail(ranks, status);
        if (team_agree(ranks, status) == TSR_OK)
            return;
    }
    work->live_count = 0;
    for (job_case *c = work->cases; c < work->cases + work->count; c++)
        fail_case(work, c, &c->is_refused);
}

static void send_piece(void *user, int rank, const void *data, size_t bytes)
{
    team_send(user, rank, data, bytes);
}

static void receive_piece(void *user, int rank, size_t offset, size_t bytes, void *data)
{
    (void)offset;
    team_receive(user, rank, data, bytes);
}

static void verify(job *work)
{
    team *ranks = work->ranks;
    const oracle_link link = {ranks, send_piece, receive_piece};
    for (size_t i = 0; i < work->count && ranks->failure == TSR_OK; i++) {
        job_case *c = &work->cases[i];
        if (c->is_refused)
            continue;
        progress_show(work->progress, "verifying", i, work->count, c->given->name);
        if (work->storage->download && c->target.bytes)
            team_fail(ranks, work->storage->download(&c->target));
        const tsr_status status = oracle_verify(c->check, ranks->rank, c->target.host, &link);
        if (status != TSR_ERR_MISMATCH)
            team_fail(ranks, status);
        if (team_agree(ranks, status) != TSR_OK)
            fail_case(work, c, &c->is_wrong);
    }
}

static void collect_output(const job *work, job_case *c)
{
    team *ranks = work->ranks;
    const tsr_mesh *mesh = tsr_layout_mesh(c->move.to);
    if (ranks->rank != 0)
        team_send(ranks, 0, c->target.host, local_bytes(work, c->move.to, c->move.to_dtype));
    for (int position = 0; position < c->output.count; position++) {
        const size_t bytes = values_bytes(c->move.to, c->move.to_dtype, position);
        if (tsr_mesh_rank(mesh, position) != 0)
            team_receive(ranks, tsr_mesh_rank(mesh, position), c->output.at[position], bytes);
        else if (bytes > 0)
            memcpy(c->output.at[position], c->target.host, bytes);
    }
}

static tsr_status time_runs(job *work, const char *name)
{
    const size_t count = (size_t)work->repeat;
    double *times = calloc(count, sizeof *times);
    if (!times)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to time %zu runs", count);
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < count; i++) {
        progress_show(work->progress, "timing", i, count, name);
        for (size_t k = 0; status == TSR_OK && (i == 0 || work->in_place) && k < work->count; k++)
            status = reset_target(work, &work->cases[k]);
        if (status == TSR_OK)
            status = tsr_context_barrier(work->ranks->context);
        const double start = timing_seconds();
        if (status == TSR_OK)
            status = tsr_executor_run(work->executor, work->buffers, NULL);
        times[i] = timing_seconds() - start;
    }
    if (status == TSR_OK) {
        team_summarise(work->ranks, TEAM_MOST, times, count);
        work->median_us = round(timing_median(times, count) * 1e9) / 1e3;
    }
    free(times);
    return status;
}

tsr_status job_run(job *work)
{
    team *ranks = work->ranks;
    work->plan_opts.nodes = tsr_context_nodes(ranks->context);
    work->plan_opts.nodes_length = ranks->size;
    work->plan_opts.ranks_per_node = 0;
    prepare(work);
    if (work->live_count == 0 || ranks->failure != TSR_OK)
        return team_status(ranks);

    const char *name = work->count == 1 ? work->cases[0].given->name : "the batch";
    progress_show(work->progress, "moving", 0, 1, name);
    if (team_fail(ranks, tsr_executor_run(work->executor, work->buffers, NULL)) != TSR_OK)
        return ranks->failure;
    tsr_traffic counted = TSR_TRAFFIC_INIT;
    team_fail(ranks, tsr_executor_traffic(work->executor, &counted));
    double figures[] = {(double)counted.recv_bytes, (double)counted.send_bytes,
                        (double)tsr_executor_scratch_bytes(work->executor)};
    team_summarise(ranks, TEAM_MOST, figures, sizeof figures / sizeof *figures);
    work->figures = (job_figures){figures[0], figures[1], figures[2]};

    verify(work);
    if (work->repeat > 0 && ranks->failure == TSR_OK) {
        team_fail(ranks, time_runs(work, name));
        verify(work);
    }
    for (job_case *c = work->cases; c < work->cases + work->count; c++)
        if (!c->is_refused && c->given->input)
            collect_output(work, c);
    return team_status(ranks);
}

void job_close(job *work)
{
    tsr_executor_destroy(work->executor);
    tsr_plan_destroy(work->plan);
    free(work->buffers);
    for (job_case *c = work->cases; c < work->cases + work->count; c++) {
        work->storage->release(work->ranks->context, &c->source);
        work->storage->release(work->ranks->context, &c->target);
        oracle_destroy(c->check);
        tsr_plan_destroy(c->plan);
        values_free(&c->input);
        values_free(&c->output);
        free(c->message);
    }
}
