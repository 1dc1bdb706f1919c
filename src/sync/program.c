#include "sync/program.h"

#include <string.h>

#include "base/status.h"
#include "placement/geometry.h"
#include "plan/plan.h"

enum {
    ALIGNMENT = 16,
    ZEROS_BYTES = 16,
    WAVE_BYTES = 64 << 20,
    MOST_TASKS = 1 << 22,
    /* Under a limit that shortens the waves. Each wave takes executors and tags. */
    MOST_WAVES = 1 << 12,
    MOST_WINDOWS = 1 << 16
};

static tsr_status reach_wave(tsri_program *p, size_t wave)
{
    if (wave < p->wave_count)
        return TSR_OK;
    uint8_t *steps = tsri_grow(p->task_steps, &p->wave_capacity, wave + 1, sizeof *steps);
    p->task_steps = steps ? steps : p->task_steps;
    uint64_t *staged = tsri_grow(p->staged, &p->staged_capacity, wave + 1, sizeof *staged);
    p->staged = staged ? staged : p->staged;
    if (!steps || !staged)
        return TSR_ERR_NOMEM;
    for (; p->wave_count <= wave; p->wave_count++)
        staged[p->wave_count] = steps[p->wave_count] = 0;
    return TSR_OK;
}

tsr_status tsri_program_init(tsri_program *p, int rank, int rank_count, size_t limit)
{
    *p = (tsri_program){.rank = rank,
                        .rank_count = rank_count,
                        .scratch_limit = limit,
                        .wave_bytes = limit ? TSRI_MIN(limit / 8 * 3, WAVE_BYTES) : WAVE_BYTES,
                        .takes_part = tsri_calloc((size_t)rank_count, sizeof(bool)),
                        .list.slicer.rank = rank,
                        .cleared_bytes = ZEROS_BYTES,
                        .unit_ranks = tsri_calloc((size_t)rank_count, sizeof(int)),
                        .uses = tsri_calloc((size_t)rank_count, sizeof(tsri_rank_use))};
    if (!p->takes_part || !p->unit_ranks || !p->uses)
        return TSR_ERR_NOMEM;
    for (size_t array = 0; p->array_count < TSRI_FIRST_CALLER_ARRAY;)
        TSRI_TRY(tsri_program_add_array(p, &(tsr_named_tensor){0}, (tsri_address){0}, &array));
    return reach_wave(p, 0);
}

void tsri_program_finish(tsri_program *p)
{
    free(p->takes_part);
    free(p->arrays);
    free(p->homes);
    free(p->tasks);
    free(p->task_steps);
    free(p->unit_ranks);
    free(p->uses);
    free(p->staged);
    tsri_move_list_free(&p->list);
    tsri_table_free(&p->coarsened, NULL);
    (void)tsri_arena_finish(&p->arena);
}

/* Whether any rank has tasks, other than clearing the source of padding. */
static bool computes(const tsri_program *p)
{
    return p->wave_count > 1 || p->task_steps[0] & ~(1U << TSRI_CLEAR_STEP);
}

uint64_t tsri_program_area_bytes(const tsri_program *p)
{
    return tsri_saturating_add(2 * p->cleared_bytes, p->staging_bytes);
}

static bool has_areas(const tsri_program *p)
{
    return p->task_steps[0] || p->wave_count > 1;
}

/* The areas get half. Waves keep to 3/8, which leaves room for the maxima. */
size_t tsri_program_limit_of_moves(const tsri_program *p)
{
    size_t limit = p->scratch_limit;
    size_t rest = computes(p) ? limit / 2 : limit - TSRI_MIN(limit, 2 * ZEROS_BYTES);
    return has_areas(p) ? TSRI_MAX(rest - rest % ALIGNMENT, limit > 0) : limit;
}

size_t tsri_program_better_limit(const tsri_program *p)
{
    const uint64_t limit = p->scratch_limit;
    if (p->is_cramped)
        return limit * 4;
    if (!limit || !has_areas(p))
        return 0;
    uint64_t areas = 0;
    uint64_t cleared = 0;
    int members = 0;
    for (int rank = 0; rank <= p->highest_rank; rank++) {
        uint64_t own = tsri_saturating_add(ZEROS_BYTES, p->uses[rank].maxima);
        members += p->takes_part[rank];
        cleared = TSRI_MAX(cleared, own);
        areas = TSRI_MAX(areas,
                         tsri_saturating_add(tsri_saturating_mul(2, own), p->uses[rank].fullest));
    }
    const uint64_t moves = TSRI_MAX(tsri_least_staging(members), ALIGNMENT);
    uint64_t enough = computes(p) ? tsri_saturating_mul(2, TSRI_MAX(areas, moves)) : areas + moves;
    if (enough <= limit)
        return 0;
    /* Fuller waves will take 3/8 of the new limit, so the maxima must fit in 1/8. */
    return computes(p) ? TSRI_MAX(enough, tsri_saturating_mul(16, cleared)) : enough;
}

static tsr_status check_room(tsri_program *p, bool is_too_many)
{
    p->is_cramped = is_too_many && p->wave_bytes < WAVE_BYTES;
    return p->is_cramped ? tsri_fail(TSR_ERR_INVALID, "the scratch limit is too low") : TSR_OK;
}

tsr_status tsri_program_add_window(tsri_program *p, uint64_t expected)
{
    TSRI_TRY(check_room(p, expected > MOST_WAVES || ++p->window_count > MOST_WINDOWS));
    if (expected > MOST_WINDOWS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a shard would be cut into more than %d windows",
                         MOST_WINDOWS);
    return TSR_OK;
}

static tsr_status keep_description(tsri_program *p, tsr_named_tensor *array)
{
    if (array->layout->mesh->highest_rank >= p->rank_count)
        return tsri_fail(TSR_ERR_INVALID, "a mesh names rank %d, but there are only %d ranks",
                         array->layout->mesh->highest_rank, p->rank_count);
    p->highest_rank = TSRI_MAX(p->highest_rank, array->layout->mesh->highest_rank);
    TSRI_TRY(tsri_slicer_keep(&p->list.slicer, array->layout, &array->layout));
    size_t bytes = (size_t)array->layout->ndim * sizeof(int64_t);
    int64_t *strides = array->strides ? tsri_arena_alloc(&p->arena, bytes) : NULL;
    array->strides = strides ? memcpy(strides, array->strides, bytes) : NULL;
    bytes = strlen(array->name) + 1;
    char *name = tsri_arena_alloc(&p->arena, bytes);
    array->name = name ? memcpy(name, array->name, bytes) : NULL;
    return p->arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

tsr_status tsri_program_add_array(tsri_program *p, const tsr_named_tensor *tensor,
                                  tsri_address home, size_t *out)
{
    tsr_named_tensor array = {.name = tensor->name,
                              .layout = tensor->layout,
                              .dtype = tensor->dtype,
                              .strides = tensor->strides};
    if (array.layout)
        TSRI_TRY(keep_description(p, &array));
    size_t count = p->array_count + 1;
    tsr_named_tensor *arrays = tsri_grow(p->arrays, &p->array_capacity[0], count, sizeof *arrays);
    p->list.sources = p->list.targets = p->arrays = arrays ? arrays : p->arrays;
    tsri_address *homes = tsri_grow(p->homes, &p->array_capacity[1], count, sizeof *homes);
    p->homes = homes ? homes : p->homes;
    if (!arrays || !homes)
        return TSR_ERR_NOMEM;
    arrays[p->array_count] = array;
    homes[p->array_count] = home;
    *out = p->array_count++;
    return TSR_OK;
}

uint64_t tsri_staged_bytes(uint64_t count, tsr_dtype dtype)
{
    uint64_t bytes = tsri_saturating_mul(count, tsr_dtype_size(dtype));
    return tsri_round_up(TSRI_MIN(bytes, UINT64_C(1) << 62), ALIGNMENT);
}

uint64_t tsri_program_local_bytes(const tsri_program *p, size_t array)
{
    return tsri_staged_bytes((uint64_t)tsr_layout_local_count(p->arrays[array].layout, p->rank),
                             p->arrays[array].dtype);
}

uint64_t tsri_longest_shard(const tsr_layout *layout)
{
    uint64_t count = 1;
    for (int d = 0; d < layout->ndim; d++)
        count *= (uint64_t)tsri_layout_lengths(layout, d).longest;
    return count;
}

tsr_status tsri_program_stage(tsri_program *p, const char *name, const tsr_layout *layout,
                              tsr_dtype dtype, size_t *out)
{
    /* All ranks must choose the same waves, so each is charged the longest shard. */
    const uint64_t longest = tsri_longest_shard(layout);
    for (int position = 0; longest && position < layout->mesh->size; position++) {
        int rank = tsri_mesh_rank(layout->mesh, position);
        tsri_rank_use *use = &p->uses[rank];
        if (!use->pending)
            p->unit_ranks[p->unit_rank_count++] = rank;
        use->pending = tsri_saturating_add(use->pending, tsri_staged_bytes(longest, dtype));
    }
    tsr_named_tensor tensor = {.name = name, .layout = layout, .dtype = dtype};
    return tsri_program_add_array(p, &tensor, (tsri_address){TSRI_STAGING_AREA, 0}, out);
}

tsr_status tsri_program_move(tsri_program *p, tsri_sync_step step, const tsri_piece *piece,
                             size_t source, size_t target)
{
    size_t first = p->list.count;
    if (piece) {
        tsri_piece from_array = *piece;
        from_array.source = source;
        TSRI_TRY(tsri_move_list_add_piece(&p->list, &from_array, target));
    } else {
        TSRI_TRY(tsri_move_list_add_whole(&p->list, source, target));
    }
    for (tsri_lowered_move *m = p->list.items + first; m < p->list.items + p->list.count; m++) {
        m->number = step;
        if (source == TSR_PADDING)
            m->slices.source = TSRI_CLEARED_AREA;
    }
    if (source == TSR_PADDING)
        p->task_steps[0] |= 1U << TSRI_CLEAR_STEP;
    return TSR_OK;
}

void tsri_program_expect_tasks(tsri_program *p, tsri_sync_step step, uint64_t what)
{
    bool is_in_unit = p->depth && step != TSRI_CLEAR_STEP;
    *(is_in_unit ? &p->unit_steps : &p->task_steps[0]) |= 1U << step;
    p->hash = tsri_hash(tsri_hash(p->hash, step), what);
}

tsr_status tsri_program_add_task(tsri_program *p, const tsri_sync_task *task)
{
    if (p->task_count == MOST_TASKS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "the layouts scatter the weights into over %d boxes",
                         MOST_TASKS);
    tsri_sync_task *grown =
        tsri_grow(p->tasks, &p->task_capacity, p->task_count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    p->tasks = grown;
    grown[p->task_count++] = *task;
    return TSR_OK;
}

void tsri_program_begin_unit(tsri_program *p)
{
    if (p->depth++)
        return;
    p->first_array = p->array_count;
    p->first_move = p->list.count;
    p->first_task = p->task_count;
    p->unit_steps = 0;
    p->unit_rank_count = 0;
}

static size_t choose_wave(tsri_program *p)
{
    size_t wave = 0;
    for (int i = 0; i < p->unit_rank_count; i++) {
        const tsri_rank_use *use = &p->uses[p->unit_ranks[i]];
        bool is_full = use->bytes && tsri_saturating_add(use->bytes, use->pending) > p->wave_bytes;
        wave = TSRI_MAX(wave, use->wave + is_full);
    }
    for (int i = 0; i < p->unit_rank_count; i++) {
        tsri_rank_use *use = &p->uses[p->unit_ranks[i]];
        use->bytes = tsri_saturating_add(use->wave == wave ? use->bytes : 0, use->pending);
        use->fullest = TSRI_MAX(use->fullest, use->bytes);
        use->wave = wave;
        use->pending = 0;
    }
    return wave;
}

tsr_status tsri_program_end_unit(tsri_program *p)
{
    if (--p->depth)
        return TSR_OK;
    size_t wave = choose_wave(p);
    TSRI_TRY(check_room(p, wave >= MOST_WAVES));
    TSRI_TRY(reach_wave(p, wave));
    p->task_steps[wave] |= p->unit_steps;
    for (size_t i = p->first_array; i < p->array_count; i++) {
        if (p->homes[i].array != TSRI_STAGING_AREA)
            continue;
        p->homes[i].offset = (int64_t)p->staged[wave];
        p->staged[wave] = tsri_saturating_add(p->staged[wave], tsri_program_local_bytes(p, i));
    }
    p->staging_bytes = TSRI_MAX(p->staging_bytes, p->staged[wave]);
    for (size_t i = p->first_move; i < p->list.count; i++)
        p->list.items[i].number += wave * TSRI_SYNC_STEPS;
    for (size_t i = p->first_task; i < p->task_count; i++)
        p->tasks[i].step += wave * TSRI_SYNC_STEPS;
    return TSR_OK;
}

tsr_status tsri_program_adopt(tsri_program *p, tsr_status status, tsr_layout *layout,
                              const tsr_layout **out)
{
    if (status == TSR_OK)
        status = tsri_slicer_keep(&p->list.slicer, layout, out);
    tsr_layout_destroy(layout);
    return status;
}

typedef struct coarsened {
    const tsr_layout *layout;
    tsri_coarsening how;
    const tsr_layout *result;
} coarsened;

static bool is_coarsened(const void *item, const void *key)
{
    const coarsened *a = item;
    const coarsened *b = key;
    return memcmp(&a->how, &b->how, sizeof a->how) == 0 && tsr_layout_equal(a->layout, b->layout);
}

tsr_status tsri_program_coarsen(tsri_program *p, const tsr_layout *layout,
                                const tsri_coarsening *how, const tsr_layout **out)
{
    coarsened key = {layout, *how, NULL};
    uint64_t hash = tsri_hash_bytes(layout->hash, how, sizeof *how);
    coarsened *found = tsri_table_find(&p->coarsened, hash, is_coarsened, &key);
    if (!found) {
        tsr_layout *made = NULL;
        tsr_status status = tsri_coarsen(layout, how, &made);
        TSRI_TRY(tsri_program_adopt(p, status, made, &key.result));
        if (!(found = tsri_arena_alloc(&p->arena, sizeof *found)))
            return TSR_ERR_NOMEM;
        *found = key;
        TSRI_TRY(tsri_table_add(&p->coarsened, hash, found));
    }
    *out = found->result;
    return TSR_OK;
}
