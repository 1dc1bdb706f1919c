#include "reshard/run/tensors.h"

#include <inttypes.h>

#include "base/status.h"
#include "reshard/run/cursor.h"

/* No address space is larger, and sums of two such spans cannot overflow. */
static const int64_t longest_span = INT64_C(1) << 60;

static const char *side_name(size_t index)
{
    return index % TSRI_STORE_COUNT == TSRI_SOURCE ? "source" : "target";
}

static tsr_status blame(const tsri_tensors *tensors, size_t index)
{
    size_t move = index / TSRI_STORE_COUNT;
    (void)tsri_move_blame(&tensors->named[move], move, tensors->plan->move_count, TSR_ERR_INVALID);
    return TSR_ERR_INVALID;
}

static tsr_dtype store_dtype(const tsr_move *move, const tsri_route *route, tsri_store store)
{
    for (int h = 0; h < route->hop_count; h++)
        if (route->hops[h].to_store == store)
            return route->hops[h].to_dtype;
    return move->dtype;
}

static tsr_status set_strides(tsri_tensors *tensors, size_t index, const int64_t *strides)
{
    tsri_local *local = &tensors->locals[index];
    tsri_view *view = &tensors->views[index];
    tsri_view_packed(NULL, local->ndim, local->shape, local->size, view);
    local->high = local->size;
    for (int d = 0; d < local->ndim; d++) {
        int64_t span = 0;
        if (local->shape[d] > 1 &&
            ((strides && !tsri_checked_mul(strides[d], local->size, &view->stride[d])) ||
             !tsri_checked_mul(view->stride[d], local->shape[d] - 1, &span) ||
             span < -longest_span || span > longest_span))
            span = longest_span;
        *(span < 0 ? &local->low : &local->high) += span;
        if (local->high - local->low > longest_span)
            return tsri_fail(TSR_ERR_INVALID,
                             "dimension %d of the %s, of length %" PRId64 " and stride %" PRId64
                             ", overflows the address space",
                             d, side_name(index), local->shape[d],
                             strides ? strides[d] : view->stride[d] / local->size);
    }
    if (strides && index % TSRI_STORE_COUNT == TSRI_TARGET)
        return tsri_target_strides_check(local, view);
    return TSR_OK;
}

static tsr_status describe_move(tsri_tensors *tensors, size_t move, int rank,
                                const tsr_strides *strides, tsri_arena *arena)
{
    const tsri_route *route = tsri_plan_route(tensors->plan, move);
    for (tsri_store store = 0; store < TSRI_STORE_COUNT && route->hop_count; store++) {
        size_t index = move * TSRI_STORE_COUNT + store;
        tsri_local *local = &tensors->locals[index];
        tsri_region cell;
        if (!tsri_store_cell(route, store, rank, arena, &cell) || !tsri_region_volume(&cell))
            continue;
        local->ndim = (uint8_t)route->source.ndim;
        local->size =
            (uint8_t)tsr_dtype_size(store_dtype(&tensors->plan->moves[move], route, store));
        local->count = 1;
        for (int d = 0; d < local->ndim; d++) {
            local->shape[d] = cell.dim[d].length;
            local->count *= local->shape[d];
        }
        const int64_t *given = store == TSRI_SOURCE   ? strides->source
                               : store == TSRI_TARGET ? strides->target
                                                      : NULL;
        if (set_strides(tensors, index, given) != TSR_OK)
            return blame(tensors, index);
        if (store <= TSRI_TARGET)
            tensors->by_address[tensors->buffer_count++] = index;
        if (store == TSRI_TARGET)
            tensors->target_bytes += (uint64_t)local->count * local->size;
    }
    return TSR_OK;
}

void tsri_tensors_place_stores(tsri_tensors *tensors, char *memory)
{
    const tsr_plan *plan = tensors->plan;
    for (size_t wave = 0, move = 0; wave < plan->wave_count; wave++) {
        uint64_t offset = 0;
        for (; move < plan->wave_ends[wave]; move++) {
            for (tsri_store store = TSRI_NODE_SUMS; store < TSRI_STORE_COUNT; store++) {
                size_t index = move * TSRI_STORE_COUNT + store;
                tensors->views[index].data = memory ? memory + offset : NULL;
                offset += tsri_round_up((uint64_t)tensors->locals[index].high, 64);
            }
        }
        tensors->store_bytes = TSRI_MAX(tensors->store_bytes, offset);
    }
}

tsr_status tsri_tensors_init(tsri_tensors *tensors, const tsr_plan *plan, int rank,
                             const tsr_strides *strides)
{
    size_t count = plan->move_count;
    *tensors = (tsri_tensors){.plan = plan,
                              .named = plan->moves,
                              .locals = tsri_calloc(count * TSRI_STORE_COUNT, sizeof(tsri_local)),
                              .views = tsri_calloc(count * TSRI_STORE_COUNT, sizeof(tsri_view)),
                              .by_address = tsri_calloc(2 * count, sizeof(size_t))};
    if (!tensors->locals || !tensors->views || !tensors->by_address)
        return TSR_ERR_NOMEM;
    tsri_arena arena = {0};
    tsr_status status = TSR_OK;
    for (size_t move = 0; move < count && status == TSR_OK; move++) {
        tsri_arena_mark mark = arena.top;
        status = describe_move(tensors, move, rank, strides ? &strides[move] : &(tsr_strides){0},
                               &arena);
        tsri_arena_rewind(&arena, mark);
    }
    TSRI_TRY(tsri_arena_finish(&arena));
    tsri_tensors_place_stores(tensors, NULL);
    return status;
}

void tsri_tensors_finish(tsri_tensors *tensors)
{
    free(tensors->locals);
    free(tensors->views);
    free(tensors->by_address);
}

static uintptr_t address(const tsri_tensors *tensors, size_t index, bool high)
{
    const tsri_local *local = &tensors->locals[index];
    return (uintptr_t)tensors->views[index].data + (uintptr_t)(high ? local->high : local->low);
}

/* Shell sort: qsort() may allocate, and the order of the last run is usually nearly right. */
static void sort_by_address(tsri_tensors *tensors)
{
    size_t *order = tensors->by_address;
    for (size_t gap = tensors->buffer_count; gap > 1;) {
        gap = gap < 5 ? 1 : (5 * gap - 1) / 11;
        for (size_t i = gap; i < tensors->buffer_count; i++) {
            size_t index = order[i];
            size_t at = i;
            for (; at >= gap &&
                   address(tensors, order[at - gap], false) > address(tensors, index, false);
                 at -= gap)
                order[at] = order[at - gap];
            order[at] = index;
        }
    }
}

static tsr_status check_overlap(const tsri_tensors *tensors, size_t target, size_t other)
{
    tsri_overlap found = tsri_tensors_overlap(&tensors->locals[target], &tensors->views[target],
                                              &tensors->locals[other], &tensors->views[other]);
    if (found == TSRI_OVERLAP_NONE)
        return TSR_OK;
    if (target / TSRI_STORE_COUNT == other / TSRI_STORE_COUNT)
        tsr_fail(TSR_ERR_INVALID, "the target at %p overlaps the source at %p",
                 (void *)tensors->views[target].data, (void *)tensors->views[other].data);
    else
        tsr_fail(TSR_ERR_INVALID, "the target at %p overlaps the %s of tensor %zu at %p",
                 (void *)tensors->views[target].data, side_name(other), other / TSRI_STORE_COUNT,
                 (void *)tensors->views[other].data);
    if (found == TSRI_OVERLAP_UNDECIDED)
        tsr_fail(TSR_ERR_INVALID, "the strides are too intricate to rule out that %s",
                 tsr_last_error());
    return blame(tensors, target);
}

static tsr_status check_buffers(tsri_tensors *tensors, const tsri_device *device)
{
    sort_by_address(tensors);
    for (size_t i = 0; i < tensors->buffer_count; i++) {
        size_t a = tensors->by_address[i];
        if (!tensors->views[a].data) {
            tsr_fail(TSR_ERR_INVALID, "the %s is NULL, but this rank's has %" PRId64 " elements",
                     side_name(a), tensors->locals[a].count);
            return blame(tensors, a);
        }
        if (device->check && device->check(device->self, tensors->views[a].data) != TSR_OK) {
            tsr_fail(TSR_ERR_INVALID, "the %s: %s", side_name(a), tsr_last_error());
            return blame(tensors, a);
        }
        for (size_t j = i + 1; j < tensors->buffer_count; j++) {
            size_t b = tensors->by_address[j];
            if (address(tensors, b, false) >= address(tensors, a, true))
                break;
            bool a_written = a % TSRI_STORE_COUNT == TSRI_TARGET;
            if (a_written || b % TSRI_STORE_COUNT == TSRI_TARGET)
                TSRI_TRY(check_overlap(tensors, a_written ? a : b, a_written ? b : a));
        }
    }
    return TSR_OK;
}

tsr_status tsri_tensors_bind(tsri_tensors *tensors, const tsri_device *device,
                             const tsr_buffers *buffers)
{
    if (!tensors->buffer_count)
        return TSR_OK;
    if (!buffers)
        return tsri_fail(TSR_ERR_INVALID, "buffers is NULL");
    for (size_t move = 0; move < tensors->plan->move_count; move++) {
        tsri_view *views = &tensors->views[move * TSRI_STORE_COUNT];
        tensors->checked &= views[TSRI_SOURCE].data == buffers[move].source &&
                            views[TSRI_TARGET].data == buffers[move].target;
        views[TSRI_SOURCE].data = (char *)buffers[move].source;
        views[TSRI_TARGET].data = buffers[move].target;
    }
    if (!tensors->checked)
        TSRI_TRY(check_buffers(tensors, device));
    tensors->checked = true;
    return TSR_OK;
}
