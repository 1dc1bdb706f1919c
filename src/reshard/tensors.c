#include "reshard/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/status.h"
#include "exec/cursor.h"
#include "plan/store.h"

/* No address space is larger, and sums of two such spans cannot overflow. */
static const int64_t longest_span = INT64_C(1) << 60;

static const char *side_name(size_t index)
{
    return index % 2 == TSRI_SOURCE ? "source" : "target";
}

tsr_status tsri_tensors_blame(const tsri_tensors *tensors, size_t index)
{
    size_t move = index / 2;
    (void)tsri_move_blame(&tensors->named[move], move, tensors->plan->move_count, TSR_ERR_INVALID);
    return TSR_ERR_INVALID;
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
    if (strides && index % 2 == TSRI_TARGET)
        return tsri_target_strides_check(local, view);
    return TSR_OK;
}

static tsr_status describe_move(tsri_tensors *tensors, size_t move, int rank,
                                const tsr_strides *strides, tsri_arena *arena)
{
    const tsri_route *route = tsri_plan_route(tensors->plan, move);
    const tsr_move *given = &tensors->plan->moves[move];
    for (tsri_store side = TSRI_SOURCE; side <= TSRI_TARGET && route->hop_count; side++) {
        size_t index = tsri_tensor_index(move, side);
        tsri_local *local = &tensors->locals[index];
        bool is_target = side == TSRI_TARGET;
        tsri_region cell;
        if (!tsri_store_cell(route, side, rank, arena, &cell) || !tsri_region_volume(&cell))
            continue;
        local->ndim = (uint8_t)route->source.ndim;
        local->size = (uint8_t)tsr_dtype_size(is_target ? given->to_dtype : given->dtype);
        local->count = 1;
        for (int d = 0; d < local->ndim; d++) {
            local->shape[d] = cell.dim[d].length;
            local->count *= local->shape[d];
        }
        if (set_strides(tensors, index, is_target ? strides->target : strides->source) != TSR_OK)
            return tsri_tensors_blame(tensors, index);
        tensors->by_address[tensors->buffer_count++] = index;
        if (is_target)
            tensors->target_bytes += (uint64_t)local->count * local->size;
    }
    return TSR_OK;
}

tsr_status tsri_tensors_init(tsri_tensors *tensors, const tsr_plan *plan, int rank,
                             const tsr_strides *strides)
{
    size_t count = plan->move_count;
    *tensors = (tsri_tensors){.plan = plan,
                              .named = plan->moves,
                              .locals = tsri_calloc(2 * count, sizeof(tsri_local)),
                              .views = tsri_calloc(2 * count, sizeof(tsri_view)),
                              .arguments = tsri_calloc(2 * count, sizeof(char *)),
                              .by_address = tsri_calloc(2 * count, sizeof(size_t))};
    if (!tensors->locals || !tensors->views || !tensors->arguments || !tensors->by_address)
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
    return status;
}

void tsri_tensors_finish(tsri_tensors *tensors)
{
    free(tensors->locals);
    free(tensors->views);
    free(tensors->arguments);
    free(tensors->by_address);
}

tsr_status tsri_tensors_check_packed(const tsri_tensors *tensors)
{
    for (size_t i = 0; i < tensors->buffer_count; i++) {
        size_t index = tensors->by_address[i];
        const tsri_local *local = &tensors->locals[index];
        tsri_view packed = {0};
        tsri_view_packed(NULL, local->ndim, local->shape, local->size, &packed);
        if (memcmp(packed.stride, tensors->views[index].stride, sizeof packed.stride) != 0) {
            tsr_fail(TSR_ERR_INVALID, "in place, the %s must be row-major", side_name(index));
            return tsri_tensors_blame(tensors, index);
        }
    }
    return TSR_OK;
}

void tsri_tensors_join(tsri_tensors *tensors)
{
    size_t count = 0;
    for (size_t i = 0; i < tensors->buffer_count; i++) {
        size_t index = tensors->by_address[i];
        size_t target = tsri_tensor_index(index / 2, TSRI_TARGET);
        tsri_local *local = &tensors->locals[target];
        if (index == target || !local->count) {
            tensors->by_address[count++] = index;
            continue;
        }
        local->shape[0] = local->high = TSRI_MAX(local->high, tensors->locals[index].high);
        local->ndim = local->size = 1;
        tensors->views[target].stride[0] = 1;
    }
    tensors->buffer_count = count;
    tensors->in_place = true;
}

static tsr_status check_one_buffer(const tsri_tensors *tensors, const tsr_buffers *buffers)
{
    for (size_t move = 0; tensors->in_place && move < tensors->plan->move_count; move++) {
        size_t source = tsri_tensor_index(move, TSRI_SOURCE);
        if (tensors->locals[source].count &&
            tensors->locals[tsri_tensor_index(move, TSRI_TARGET)].count &&
            buffers[move].source != buffers[move].target) {
            tsr_fail(TSR_ERR_INVALID, "in place, the source at %p must be the target at %p",
                     buffers[move].source, buffers[move].target);
            return tsri_tensors_blame(tensors, source);
        }
    }
    return TSR_OK;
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
    const char *own = tensors->named[target / 2].name;
    const char *name = tensors->named[other / 2].name;
    if (target / 2 == other / 2)
        tsr_fail(TSR_ERR_INVALID, "the target at %p overlaps the source at %p",
                 (void *)tensors->views[target].data, (void *)tensors->views[other].data);
    else if (name && (!own || strcmp(name, own) != 0))
        tsr_fail(TSR_ERR_INVALID, "the target at %p overlaps the %s of tensor \"%.100s\" at %p",
                 (void *)tensors->views[target].data, side_name(other), name,
                 (void *)tensors->views[other].data);
    else
        tsr_fail(TSR_ERR_INVALID, "the target at %p overlaps the %s of tensor %zu at %p",
                 (void *)tensors->views[target].data, side_name(other), other / 2,
                 (void *)tensors->views[other].data);
    if (found == TSRI_OVERLAP_UNDECIDED)
        tsr_fail(TSR_ERR_INVALID, "the strides are too intricate to rule out that %s",
                 tsr_last_error());
    return tsri_tensors_blame(tensors, target);
}

static tsr_status check_buffers(tsri_tensors *tensors, const tsri_device *device)
{
    sort_by_address(tensors);
    for (size_t i = 0; i < tensors->buffer_count; i++) {
        size_t a = tensors->by_address[i];
        if (!tensors->views[a].data) {
            tsr_fail(TSR_ERR_INVALID, "the %s is NULL, but this rank's has %" PRId64 " elements",
                     side_name(a), tensors->locals[a].count);
            return tsri_tensors_blame(tensors, a);
        }
        if (device->streams &&
            device->streams->check_buffer(device->self, tensors->views[a].data) != TSR_OK) {
            tsr_fail(TSR_ERR_INVALID, "the %s: %s", side_name(a), tsr_last_error());
            return tsri_tensors_blame(tensors, a);
        }
        for (size_t j = i + 1; j < tensors->buffer_count; j++) {
            size_t b = tensors->by_address[j];
            if (address(tensors, b, false) >= address(tensors, a, true))
                break;
            bool a_written = a % 2 == TSRI_TARGET;
            if (a_written || b % 2 == TSRI_TARGET)
                TSRI_TRY(check_overlap(tensors, a_written ? a : b, a_written ? b : a));
        }
    }
    return TSR_OK;
}

bool tsri_tensors_are_bound(const tsri_tensors *tensors, const tsr_buffers *buffers)
{
    bool same = tensors->checked && buffers;
    for (size_t move = 0; same && move < tensors->plan->move_count; move++)
        same = tensors->arguments[tsri_tensor_index(move, TSRI_SOURCE)] == buffers[move].source &&
               tensors->arguments[tsri_tensor_index(move, TSRI_TARGET)] == buffers[move].target;
    return same;
}

tsr_status tsri_tensors_bind(tsri_tensors *tensors, const tsri_device *device,
                             const tsr_buffers *buffers)
{
    if (!tensors->buffer_count)
        return TSR_OK;
    if (!buffers)
        return tsri_fail(TSR_ERR_INVALID, "buffers is NULL");
    TSRI_TRY(check_one_buffer(tensors, buffers));
    for (size_t i = 0; i < 2 * tensors->plan->move_count; i++)
        tensors->views[i].data = tensors->arguments[i] =
            i % 2 == TSRI_TARGET ? buffers[i / 2].target : (char *)buffers[i / 2].source;
    tsr_status status = check_buffers(tensors, device);
    tensors->checked = status == TSR_OK;
    return status;
}
