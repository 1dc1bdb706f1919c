/* Sorting a wave's moves into sets of equal ones, and laying out their buffers. */
#include <string.h>

#include "exec/cursor.h"
#include "reshard/lowering.h"

enum {
    STORE_ALIGNMENT = 64
};

static bool same_strides(const tsri_view *a, const tsri_view *b)
{
    return memcmp(a->stride, b->stride, sizeof a->stride) == 0;
}

static void add_tensors(tsri_lowering *l, tsri_move_set *set, const size_t *moves, tsri_store side)
{
    const tsri_view *first = &l->tensors->views[tsri_tensor_index(moves[0], side)];
    for (size_t i = 0; i < set->count; i++) {
        size_t index = tsri_tensor_index(moves[i], side);
        tsri_buffer buffer = {.view = l->tensors->views[index], .argument = (int64_t)index};
        set->mixed_strides |= !same_strides(first, &buffer.view);
        tsri_builder_add_buffer(&l->builder, &buffer);
    }
}

static void add_stores(tsri_lowering *l, tsri_wave *wave, const tsri_move_set *set,
                       const tsri_hop *filler)
{
    tsri_arena_mark mark = l->scratch.top;
    tsri_buffer buffer = {.argument = TSRI_IN_SCRATCH};
    uint64_t bytes = 0;
    tsri_region cell;
    if (tsri_store_cell(set->route, filler->to_store, l->rank, &l->scratch, &cell) &&
        tsri_region_volume(&cell)) {
        int64_t shape[TSR_MAX_DIMS] = {0};
        bytes = tsr_dtype_size(filler->to_dtype);
        for (int d = 0; d < filler->to.ndim; d++) {
            shape[d] = cell.dim[d].length;
            bytes *= (uint64_t)shape[d];
        }
        tsri_view_packed(NULL, filler->to.ndim, shape, tsr_dtype_size(filler->to_dtype),
                         &buffer.view);
    }
    tsri_arena_rewind(&l->scratch, mark);
    for (size_t i = 0; i < set->count; i++) {
        buffer.offset = wave->scratch_bytes;
        wave->scratch_bytes += tsri_round_up(bytes, STORE_ALIGNMENT);
        tsri_builder_add_buffer(&l->builder, &buffer);
    }
}

static void add_buffers(tsri_lowering *l, tsri_wave *wave, tsri_move_set *set, const size_t *moves)
{
    for (tsri_store side = TSRI_SOURCE; side <= TSRI_TARGET; side++) {
        set->buffers[side] = wave->buffer_count;
        wave->buffer_count += set->count;
        add_tensors(l, set, moves, side);
    }
    const tsri_route *route = set->route;
    for (const tsri_hop *hop = route->hops; hop < route->hops + route->hop_count; hop++) {
        if (hop->to_store == TSRI_TARGET)
            continue;
        set->buffers[hop->to_store] = wave->buffer_count;
        wave->buffer_count += set->count;
        add_stores(l, wave, set, hop);
    }
}

/* Lists the moves of each set in turn. Until it has its buffers, a set counts them in that field.
 */
static void sort_moves(tsri_lowering *l, tsri_wave *wave, size_t first, size_t end)
{
    size_t listed = 0;
    for (tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        set->buffers[0] = listed;
        listed += set->count;
    }
    for (size_t move = first; move < end; move++)
        l->moves_by_set[wave->sets[l->set_of_route[l->plan->route_of[move]] - 1].buffers[0]++] =
            move;
}

void tsri_wave_gather(tsri_lowering *l, size_t index, tsri_arena *arena, tsri_wave *wave)
{
    const tsr_plan *plan = l->plan;
    size_t first = index ? plan->wave_ends[index - 1] : 0;
    size_t end = plan->wave_ends[index];
    size_t most_sets = TSRI_MIN(end - first, plan->route_count);
    *wave = (tsri_wave){.sets = tsri_arena_alloc(arena, most_sets * sizeof *wave->sets),
                        .first_buffer = l->builder.schedule->buffer_count};
    if (!wave->sets) {
        tsri_builder_note(&l->builder, TSR_ERR_NOMEM);
        return;
    }
    for (size_t move = first; move < end; move++) {
        size_t *number = &l->set_of_route[plan->route_of[move]];
        if (!*number) {
            wave->sets[wave->set_count++] = (tsri_move_set){.route = tsri_plan_route(plan, move)};
            *number = wave->set_count;
        }
        wave->sets[*number - 1].count++;
    }
    sort_moves(l, wave, first, end);
    const size_t *moves = l->moves_by_set;
    for (tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        l->set_of_route[plan->route_of[*moves]] = 0;
        wave->hash = tsri_hash(tsri_hash(wave->hash, plan->route_of[*moves]), set->count);
        if (l->tensors)
            add_buffers(l, wave, set, moves);
        moves += set->count;
    }
}

bool tsri_waves_equal(const tsri_schedule *schedule, const tsri_wave *a, const tsri_wave *b)
{
    bool equal = a->set_count == b->set_count;
    for (size_t i = 0; equal && i < a->set_count; i++)
        equal = a->sets[i].route == b->sets[i].route && a->sets[i].count == b->sets[i].count;
    for (size_t i = 0; equal && i < a->buffer_count; i++)
        equal = same_strides(&schedule->buffers[a->first_buffer + i].view,
                             &schedule->buffers[b->first_buffer + i].view);
    return equal;
}
