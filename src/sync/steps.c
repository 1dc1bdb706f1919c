#include "sync/steps.h"

#include <string.h>

#include "base/options.h"
#include "sync/lower.h"

enum {
    ELEMENTS_AT_ONCE = 1 << 22 /* On the host, between chances for other jobs and interrupts. */
};

static void bind_task(const tsri_program *p, tsri_sync_task *t)
{
    tsri_block_task *task = &t->task;
    const void *global = tsri_program_address(p, t->operands[TSRI_GLOBAL_IN]);
    task->wide.data = tsri_program_address(p, t->operands[TSRI_WIDE]);
    task->values.data = tsri_program_address(p, t->operands[TSRI_VALUES]);
    task->scales.data = tsri_program_address(p, t->operands[TSRI_SCALES]);
    task->zero_points.data = tsri_program_address(p, t->operands[TSRI_ZERO_POINTS]);
    task->maxima.data = tsri_program_address(p, t->operands[TSRI_MAXIMA]);
    task->global_maximum = task->op == TSRI_QUANTIZE ? global : NULL;
    task->global_scale = task->op == TSRI_QUANTIZE ? NULL : global;
    task->global_out = tsri_program_address(p, t->operands[TSRI_GLOBAL_OUT]);
    task->factors = (const void *)tsri_program_address(p, t->operands[TSRI_FACTORS]);
}

void tsri_step_bind(const tsri_step *step)
{
    tsr_sync *sync = step->sync;
    const tsri_program *p = &sync->program;
    for (size_t i = 0; !step->plan && i < step->count; i++)
        bind_task(p, &p->tasks[step->first + i]);
    for (size_t i = 0; step->plan && i < step->count; i++) {
        const tsri_slices *at = &p->list.items[step->first + i].slices;
        sync->buffers[i] =
            (tsr_buffers){tsri_program_address(p, (tsri_address){at->source, at->source_offset}),
                          tsri_program_address(p, (tsri_address){at->target, at->target_offset})};
    }
    if (step->plan)
        sync->buffers[step->count] = (tsr_buffers){0};
}

static tsr_status clear(const tsr_sync *sync, void *stream)
{
    const tsri_task task = {.ndim = 1,
                            .extent = {(int64_t)sync->program.cleared_bytes},
                            .out = {sync->program.arrays[TSRI_CLEARED_AREA].data, {1}},
                            .fill = TSR_SUM,
                            .in_dtype = TSR_U8,
                            .result_dtype = TSR_U8,
                            .out_dtype = TSR_U8};
    return sync->device->add(sync->device->self, &task, stream);
}

static tsr_status compute(void *user, void *stream, bool *done)
{
    tsri_step *step = user;
    const tsri_device *device = step->sync->device;
    if (step->kind == TSRI_CLEAR_STEP)
        TSRI_TRY(clear(step->sync, stream));
    for (int64_t elements = 0; step->done < step->count && elements < ELEMENTS_AT_ONCE;) {
        const tsri_block_task *task = &step->sync->program.tasks[step->first + step->done++].task;
        TSRI_TRY(device->add_blocks(device->self, task, stream));
        elements += task->extent[0] * task->extent[1];
    }
    if (!(*done = step->done == step->count))
        return TSR_OK;
    step->done = 0;
    return device->streams ? device->streams->flush(device->self, stream) : TSR_OK;
}

/* A stable counting sort of items by their steps. `ends` gets where each step's items end. */
static tsr_status sort_by_step(void *items, size_t count, size_t size, size_t step_offset,
                               size_t step_count, size_t *ends)
{
    char *copy = tsri_duplicate(items, count, size);
    if (!copy)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < count; i++)
        ends[*(size_t *)(copy + i * size + step_offset)]++;
    for (size_t step = 0, begin = 0; step < step_count; step++) {
        begin += ends[step];
        ends[step] = begin - ends[step];
    }
    for (size_t i = 0; i < count; i++)
        memcpy((char *)items + ends[*(size_t *)(copy + i * size + step_offset)]++ * size,
               copy + i * size, size);
    free(copy);
    return TSR_OK;
}

static bool has_moves(tsri_sync_step kind)
{
    return kind == TSRI_GATHER_STEP || kind == TSRI_SHARE_STEP || kind == TSRI_SEND_STEP;
}

static tsr_status list_steps(tsr_sync *sync)
{
    tsri_program *p = &sync->program;
    size_t count = p->wave_count * TSRI_SYNC_STEPS;
    size_t *move_ends = tsri_calloc(2 * count, sizeof *move_ends);
    sync->steps = tsri_calloc(count, sizeof *sync->steps);
    tsr_status status = move_ends && sync->steps ? TSR_OK : TSR_ERR_NOMEM;
    if (status == TSR_OK)
        status = sort_by_step(p->list.items, p->list.count, sizeof(tsri_lowered_move),
                              offsetof(tsri_lowered_move, number), count, move_ends);
    if (status == TSR_OK)
        status = sort_by_step(p->tasks, p->task_count, sizeof(tsri_sync_task),
                              offsetof(tsri_sync_task, step), count, move_ends + count);
    for (size_t i = 0; i < count && status == TSR_OK; i++) {
        tsri_sync_step kind = i % TSRI_SYNC_STEPS;
        const size_t *ends = has_moves(kind) ? move_ends : move_ends + count;
        size_t first = i ? ends[i - 1] : 0;
        if (ends[i] > first || p->task_steps[i / TSRI_SYNC_STEPS] >> kind & 1)
            sync->steps[sync->step_count++] =
                (tsri_step){sync, kind, first, .count = ends[i] - first};
    }
    free(move_ends);
    return status;
}

static tsr_status find_everyone(tsr_sync *sync)
{
    const bool *used = sync->program.takes_part;
    tsr_context *context = sync->context;
    int *ranks = tsri_calloc((size_t)context->size, sizeof *ranks);
    if (!ranks)
        return TSR_ERR_NOMEM;
    int count = 0;
    for (int rank = 0; rank < context->size; rank++)
        if (used[rank])
            ranks[count++] = rank;
    tsr_mesh *mesh = NULL;
    tsr_status status = tsr_mesh_create(1, &count, ranks, NULL, &mesh);
    if (status == TSR_OK)
        status = tsr_layout_create(mesh, 1, &(int64_t){0}, 0, NULL, NULL, &sync->everyone);
    if (status == TSR_OK && used[context->rank])
        status = tsri_group_find(context, count, ranks, &sync->group);
    if (status == TSR_OK && used[context->rank])
        status = tsri_context_device(context, sync->opts.memory, &sync->device);
    tsr_mesh_destroy(mesh);
    free(ranks);
    return status;
}

/* Lists moves in the sync's `moves` and `strides`. */
static void list_moves(tsr_sync *sync, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sync->moves[i] = sync->program.list.items[first + i].move;
        sync->strides[i] = sync->program.list.items[first + i].strides;
    }
    sync->moves[count] = (tsr_move){sync->everyone, sync->everyone, .dtype = TSR_U8};
    sync->strides[count] = (tsr_strides){0};
}

static tsr_status plan_steps(tsr_sync *sync)
{
    const size_t total = sync->program.list.count;
    sync->moves = tsri_calloc(total + 1, sizeof *sync->moves);
    sync->strides = tsri_calloc(total + 1, sizeof *sync->strides);
    sync->buffers = tsri_calloc(total + 1, sizeof *sync->buffers);
    if (!sync->moves || !sync->strides || !sync->buffers)
        return TSR_ERR_NOMEM;
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    TSRI_TRY(tsr_context_fill_plan_opts(sync->context, &opts));
    opts.scratch_limit = tsri_program_limit_of_moves(&sync->program);
    opts.reproducible = sync->opts.reproducible;
    opts.native_reductions = sync->opts.native_reductions;
    for (tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        if (!has_moves(step->kind))
            continue;
        list_moves(sync, step->first, step->count);
        TSRI_TRY(tsr_plan_create(step->count + (sync->everyone != NULL), sync->moves, &opts,
                                 &step->plan));
        tsr_cost cost = TSR_COST_INIT;
        if (opts.scratch_limit && sync->everyone)
            TSRI_TRY(tsr_plan_cost(step->plan, &cost));
        sync->workspace_bytes = TSRI_MAX(sync->workspace_bytes, cost.scratch_bytes);
    }
    return TSR_OK;
}

static tsr_status take_scratch(tsr_sync *sync)
{
    tsri_program *p = &sync->program;
    uint64_t offset = tsri_round_up(sync->workspace_bytes, TSRI_SCRATCH_ALIGNMENT);
    TSRI_TRY(tsri_scratch_claim(sync->context, NULL, sync->opts.memory,
                                tsri_saturating_add(offset, tsri_program_area_bytes(p)),
                                &sync->scratch));
    for (size_t area = TSRI_CLEARED_AREA; area <= TSRI_STAGING_AREA; area++) {
        p->arrays[area].data = sync->scratch.block->data + offset;
        offset += p->cleared_bytes;
    }
    return TSR_OK;
}

static tsr_status create_runs(tsr_sync *sync)
{
    tsri_group_lane *lane = NULL;
    if (sync->opts.independent && !sync->device->streams)
        TSRI_TRY(tsri_group_lane_open(sync->context, sync->group, &lane));
    for (tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        const tsri_run_spec spec = {.device = sync->device,
                                    .group = sync->group,
                                    .name = "the kernels of a sync",
                                    .lane = lane,
                                    .compute = compute,
                                    .compute_user = step};
        if (!step->plan)
            TSRI_TRY(tsri_run_create(sync->context, &spec, &(tsri_schedule){0}, &step->run));
    }
    return TSR_OK;
}

tsr_status tsri_steps_plan(tsr_sync *sync, const tsr_named_tensor *sources,
                           const tsr_named_tensor *targets)
{
    TSRI_TRY(tsri_program_init(&sync->program, sync->context->rank, sync->context->size,
                               sync->opts.scratch_limit));
    TSRI_TRY(tsri_sync_lower(&sync->program, sync->opts.mapping,
                             sync->tensor_counts[TSR_SIDE_SOURCE], sources,
                             sync->tensor_counts[TSR_SIDE_TARGET], targets));
    TSRI_TRY(list_steps(sync));
    if (sync->step_count > 1 || (sync->step_count && !has_moves(sync->steps->kind)))
        TSRI_TRY(find_everyone(sync));
    TSRI_TRY(plan_steps(sync));
    if (!sync->group)
        return TSR_OK;
    TSRI_TRY(take_scratch(sync));
    return create_runs(sync);
}

uint64_t tsri_steps_hash(const tsr_sync *sync)
{
    uint64_t hash = sync->program.hash;
    for (const tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        const tsr_plan *plan = step->plan;
        hash = tsri_hash(hash, plan ? tsri_members_hash(plan->member_count, plan->members) : 0);
    }
    return tsri_hash(hash, tsr_layout_hash(sync->everyone));
}

tsr_status tsri_steps_prepare(tsr_sync *sync)
{
    for (tsri_step *step = sync->steps; step < sync->steps + sync->step_count; step++) {
        if (!step->plan)
            continue;
        list_moves(sync, step->first, step->count);
        tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
        opts.strides = sync->strides;
        opts.memory = sync->opts.memory;
        opts.independent = sync->opts.independent;
        if (sync->group && sync->workspace_bytes) {
            opts.workspace = sync->scratch.block->data;
            opts.workspace_bytes = sync->workspace_bytes;
        }
        /* Teams are many and their maxima few, so none is worth a communicator. */
        TSRI_TRY(tsri_executor_create(sync->context, step->plan, &opts,
                                      step->kind == TSRI_SHARE_STEP, &step->executor));
    }
    return TSR_OK;
}
