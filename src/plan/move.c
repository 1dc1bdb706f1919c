#include "plan/move.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "base/status.h"
#include "base/table.h"
#include "placement/geometry.h"

enum {
    SEEN_SLOTS = 256
};

static tsr_status check_shapes(const tsr_move *move)
{
    const tsr_layout *from = move->from;
    const tsr_layout *to = move->to;
    if (from->ndim != to->ndim)
        return tsri_fail(TSR_ERR_INVALID, "the source has %d dimensions and the target %d",
                         from->ndim, to->ndim);
    int64_t bytes = (int64_t)TSRI_MAX(tsr_dtype_size(move->dtype), tsr_dtype_size(move->to_dtype));
    for (int d = 0; d < from->ndim; d++) {
        if (from->shape[d] != to->shape[d])
            return tsri_fail(TSR_ERR_INVALID,
                             "dimension %d has length %" PRId64 " in the source and %" PRId64
                             " in the target",
                             d, from->shape[d], to->shape[d]);
        if (!tsri_checked_mul(bytes, TSRI_MAX(from->shape[d], 1), &bytes))
            return tsri_fail(
                TSR_ERR_INVALID,
                "the size in bytes overflows 64 bits at dimension %d, of length %" PRId64, d,
                from->shape[d]);
    }
    return TSR_OK;
}

/* What one rank sends another is cut by the sections of both layouts. */
static tsr_status check_boxes(const tsr_move *move)
{
    int ranks = TSRI_MAX(move->from->mesh->size, move->to->mesh->size);
    uint64_t boxes = 1; /* At most the product of the two layouts' own. */
    for (int d = 0; d < move->from->ndim; d++)
        boxes *= (uint64_t)(move->from->most_intervals[d] + move->to->most_intervals[d] - 1);
    if (boxes > (uint64_t)(TSRI_MAX_MESH_BOXES / ranks))
        return tsri_fail(TSR_ERR_INVALID,
                         "the sections of the two layouts may cut a transfer into %" PRIu64
                         " boxes; the limit for a mesh of %d is %d",
                         boxes, ranks, TSRI_MAX_MESH_BOXES / ranks);
    return TSR_OK;
}

static bool is_logical(tsr_op op)
{
    return op == TSR_ANY || op == TSR_ALL;
}

static tsr_status check_reductions(const tsr_move *move)
{
    bool zero_or_one = move->dtype == TSR_BOOL;
    for (int axis = 0; axis < move->from->mesh->axis_count; axis++) {
        const tsr_placement *p = &move->from->placements[axis];
        if (p->kind == TSR_PARTIAL) {
            TSRI_TRY(tsri_op_check(p->op, move->dtype));
            zero_or_one = move->dtype == TSR_BOOL || is_logical(p->op);
        }
    }
    int logical_axis = -1;
    for (int axis = 0; axis < move->to->mesh->axis_count; axis++) {
        const tsr_placement *p = &move->to->placements[axis];
        if (p->kind != TSR_PARTIAL)
            continue;
        TSRI_TRY(tsri_op_check(p->op, move->to_dtype));
        if (is_logical(p->op))
            logical_axis = axis;
        else if (logical_axis >= 0) /* Its identity would have to pass through any or all. */
            zero_or_one = false;
    }
    if (logical_axis >= 0 && move->to_dtype != TSR_BOOL && !zero_or_one)
        return tsri_fail(TSR_ERR_INVALID,
                         "Partial(%s) on target axis %d gives only 0 or 1, so it cannot keep %s "
                         "values; cast to bool",
                         tsr_op_name(move->to->placements[logical_axis].op), logical_axis,
                         tsr_dtype_name(move->to_dtype));
    return TSR_OK;
}

tsr_status tsri_move_check(const tsr_move *move)
{
    if (!move->from || !move->to)
        return tsri_fail(TSR_ERR_INVALID, "the %s layout is NULL",
                         move->from ? "target" : "source");
    if (!tsr_dtype_size(move->dtype))
        return tsri_fail(TSR_ERR_INVALID, "dtype %d is not a type", (int)move->dtype);
    if (!tsr_dtype_size(move->to_dtype))
        return tsri_fail(TSR_ERR_INVALID, "to_dtype %d is not a type", (int)move->to_dtype);
    TSRI_TRY(tsri_cast_check(move->dtype, move->to_dtype));
    TSRI_TRY(check_shapes(move));
    TSRI_TRY(check_boxes(move));
    if (move->from->is_cyclic && move->to->is_cyclic)
        TSRI_TRY(tsri_check_periods(2, (const tsr_layout *[]){move->from, move->to}));
    return check_reductions(move);
}

uint64_t tsri_move_hash(const tsr_move *move)
{
    return tsri_hash(
        tsri_hash(move->from->hash, (uint64_t)move->dtype << 8 | tsri_move_to_dtype(move)),
        move->to->hash);
}

bool tsri_move_equal(const tsr_move *a, const tsr_move *b)
{
    return a->dtype == b->dtype && tsri_move_to_dtype(a) == tsri_move_to_dtype(b) &&
           (a->from == b->from || tsr_layout_equal(a->from, b->from)) &&
           (a->to == b->to || tsr_layout_equal(a->to, b->to));
}

tsr_status tsri_move_blame(const tsr_move *move, size_t index, size_t count, tsr_status status)
{
    if (move->name)
        return tsr_fail(status, "tensor \"%.100s\": %s", move->name, tsr_last_error());
    return count > 1 ? tsr_fail(status, "tensor %zu: %s", index, tsr_last_error()) : status;
}

/* Records that the ranks from `begin` to `end` are members, as `ends[begin]`. */
static void add_range(int *ends, int limit, int begin, int end)
{
    if (begin < limit)
        ends[begin] = TSRI_MAX(ends[begin], end);
}

/* Only a mesh with gaps takes time for each rank, so `seen` remembers those. It starts again when
 * it is full. */
static void add_mesh(int *ends, int limit, const tsr_mesh *mesh, tsri_table *seen)
{
    if (!tsri_mesh_has_gaps(mesh)) {
        add_range(ends, limit, mesh->lowest_rank, mesh->highest_rank + 1);
        return;
    }
    if (tsri_table_find(seen, (uintptr_t)mesh, NULL, NULL))
        return;
    seen->count %= SEEN_SLOTS / 2;
    if (seen->count == 0)
        memset(seen->slots, 0, SEEN_SLOTS * sizeof *seen->slots);
    tsri_table_insert(seen, (uintptr_t)mesh, mesh);
    for (int position = 0; position < mesh->size; position++)
        add_range(ends, limit, mesh->ranks[position], mesh->ranks[position] + 1);
}

int tsri_moves_members(size_t count, const tsr_move *moves, int limit, int *ranks)
{
    tsri_table_slot slots[SEEN_SLOTS];
    tsri_table seen = {.capacity = SEEN_SLOTS, .slots = slots};
    memset(ranks, 0, (size_t)limit * sizeof *ranks);
    for (size_t i = 0; i < 2 * count; i++) {
        const tsr_layout *layout = i % 2 ? moves[i / 2].to : moves[i / 2].from;
        if (layout)
            add_mesh(ranks, limit, layout->mesh, &seen);
    }
    int found = 0;
    for (int rank = 0, end = 0; rank < limit; rank++) {
        end = TSRI_MAX(end, ranks[rank]);
        if (rank < end)
            ranks[found++] = rank;
    }
    return found;
}

void tsri_move_describe(const tsr_move *move, tsri_text *text)
{
    tsri_text_add(text, "%s ", tsr_dtype_name(move->dtype));
    tsri_text_add_list(text, (size_t)move->from->ndim, move->from->shape);
    tsri_text_add(text, " from ");
    tsri_layout_describe(move->from, text);
    tsri_text_add(text, " to ");
    tsri_layout_describe(move->to, text);
    if (move->to_dtype != move->dtype)
        tsri_text_add(text, " as %s", tsr_dtype_name(move->to_dtype));
}
