/* Making a quantised target. The ranks that hold its sources quantise them and send the results.
 *
 * What cannot be quantised where it lies is first *gathered* in staging, in the target's layout. */
#include "base/status.h"
#include "placement/tiling.h"
#include "sync/lower.h"

enum {
    MOST_BOXES = 4096 /* Of one rank in one source. Each is a task. */
};

typedef struct quantizer {
    tsri_program *program;
    const tsri_weight *target;
    tsri_wide_boxes boxes;
    tsri_cells cells;
    tsri_cells matrices; /* The blocks of the global scale. */
    tsri_arena arena;
} quantizer;

/* The address of the first entry that begins in the box; all zeros if none does. */
static tsri_address first_entry(const tsri_holding *holding, const tsri_range_box *box,
                                tsri_matrix *matrix)
{
    const tsri_component *component = &holding->component;
    int64_t corner[TSR_MAX_DIMS];
    for (int d = 0; d < component->ndim; d++) {
        corner[d] = tsri_ceil_div(box->begin[d], component->divisor[d]) * component->divisor[d];
        if (corner[d] >= box->end[d])
            return (tsri_address){0};
    }
    return tsri_holding_at(holding, corner, matrix);
}

static tsr_status add_box(quantizer *q, const tsri_wide_box *box)
{
    tsri_program *p = q->program;
    tsri_holding wide;
    tsri_holding staged[TSRI_ROLE_ZERO_POINTS];
    tsri_arena_rewind(&q->arena, (tsri_arena_mark){0});
    tsri_program_begin_unit(p);
    for (tsri_role role = 0; role < TSRI_ROLE_ZERO_POINTS; role++)
        TSRI_TRY(tsri_stage_beside(p, box, &q->target->components[role], TSR_SIDE_TARGET,
                                   TSRI_SEND_STEP, &q->arena, &staged[role]));
    tsri_program_expect_tasks(p, TSRI_QUANTIZE_STEP, tsri_weight_hash(p, q->target));
    TSRI_TRY(tsri_holding_of(p, &box->wide, &q->arena, &wide));
    tsri_box_walk walk = tsri_walk_of(&box->wide, wide.region.dim);
    walk.by_matrix = true;
    for (tsri_cells_bound(&q->cells, &walk); !wide.is_empty && tsri_walk_next(&walk);) {
        const int64_t *index = walk.box.begin;
        tsri_sync_task t =
            tsri_weight_task(p, q->target, TSRI_QUANTIZE, &walk.box, q->cells.blocks);
        t.step = TSRI_QUANTIZE_STEP;
        t.task.wide_dtype = p->arrays[box->wide.array].dtype;
        t.operands[TSRI_WIDE] = tsri_holding_at(&wide, index, &t.task.wide);
        t.operands[TSRI_VALUES] = tsri_holding_at(&staged[TSRI_ROLE_VALUES], index, &t.task.values);
        t.operands[TSRI_SCALES] = first_entry(&staged[TSRI_ROLE_SCALES], &walk.box, &t.task.scales);
        t.operands[TSRI_GLOBAL_OUT] = first_entry(&staged[TSRI_ROLE_GLOBAL_SCALE], &walk.box, NULL);
        t.operands[TSRI_MAXIMA] = tsri_cells_maximum(&q->cells, index, &t.task.maxima);
        t.operands[TSRI_GLOBAL_IN] = tsri_cells_maximum(&q->matrices, index, NULL);
        TSRI_TRY(tsri_program_add_task(p, &t));
    }
    return tsri_program_end_unit(p);
}

static tsr_status add_boxes(quantizer *q, tsri_teams *teams)
{
    const tsri_component *scales = &q->target->components[TSRI_ROLE_SCALES];
    const tsri_component *global = &q->target->components[TSRI_ROLE_GLOBAL_SCALE];
    /* A device reads a block that is a whole matrix in two passes anyway. */
    bool is_per_tensor = q->target->scheme.kind == TSR_SCHEME_FP8_TENSOR;
    TSRI_TRY(tsri_cells_find(q->program, teams, q->target, scales->divisor, is_per_tensor,
                             &q->boxes, &q->cells));
    if (global->array)
        TSRI_TRY(tsri_cells_find(q->program, teams, q->target, global->divisor, true, &q->boxes,
                                 &q->matrices));
    for (size_t i = 0; i < q->boxes.count; i++)
        TSRI_TRY(add_box(q, &q->boxes.items[i]));
    return TSR_OK;
}

/* Ends the open unit, in which the maxima wait for what is gathered. */
static tsr_status add_gathered_boxes(quantizer *q)
{
    tsri_teams teams = {0};
    TSRI_TRY(tsri_teams_close(q->program, &teams, add_boxes(q, &teams)));
    return tsri_program_end_unit(q->program);
}

static tsr_status cut(quantizer *q, size_t array, bool is_padding, const tsri_piece *piece)
{
    const tsri_boxing how = {.array = array,
                             .side = TSR_SIDE_TARGET,
                             .ndim = q->target->ndim,
                             .blocks = q->target->components[TSRI_ROLE_SCALES].divisor,
                             .most = q->program->depth ? UINT64_MAX
                                                       : tsri_weight_window(q->program, q->target),
                             .is_padding = is_padding};
    return tsri_cut_into_boxes(q->program, &how, piece, &q->boxes);
}

static tsr_status gather(quantizer *q, size_t count, const tsri_fill *fills)
{
    tsri_program *p = q->program;
    tsr_dtype dtype = TSR_DTYPE_NONE;
    for (const tsri_fill *f = fills; f < fills + count; f++) {
        if (!f->source)
            continue;
        tsr_dtype own = p->arrays[f->source->components->array].dtype;
        dtype = !f->source->scheme.kind && tsri_is_wide(own) && (!dtype || dtype == own) ? own
                                                                                         : TSR_F32;
    }
    const tsr_layout *layout;
    size_t gathered;
    tsri_program_begin_unit(p);
    TSRI_TRY(tsri_weight_layout(p, q->target, &layout));
    TSRI_TRY(tsri_program_stage(p, q->target->name, layout, dtype ? dtype : TSR_BF16, &gathered));
    for (const tsri_fill *f = fills; f < fills + count; f++)
        TSRI_TRY(tsri_add_plain(p, f, gathered, TSRI_GATHER_STEP));
    tsri_range_box whole = {0};
    for (int d = 0; d < q->target->ndim; d++)
        whole.end[d] = q->target->shape[d];
    tsri_piece piece = tsri_piece_of_box(q->target->ndim, &whole);
    q->boxes.count = 0;
    TSRI_TRY(cut(q, gathered, false, &piece));
    return add_gathered_boxes(q);
}

/* Padding is quantised by the ranks that hold it in the target. */
static tsr_status cut_fill(quantizer *q, const tsri_fill *fill)
{
    if (fill->source)
        return cut(q, fill->source->components->array, false, fill->piece);
    tsr_named_tensor zeros = {.name = q->target->name};
    size_t array;
    TSRI_TRY(tsri_weight_layout(q->program, q->target, &zeros.layout));
    TSRI_TRY(
        tsri_program_add_array(q->program, &zeros, (tsri_address){TSRI_CLEARED_AREA, 0}, &array));
    tsri_piece piece = tsri_piece_on_target(fill->piece);
    return cut(q, array, true, &piece);
}

static bool is_usable(const tsri_program *p, const tsri_weight *source)
{
    const tsr_named_tensor *array = &p->arrays[source->components->array];
    return !source->scheme.kind && tsri_is_wide(array->dtype) &&
           !tsri_layout_is_partial(array->layout);
}

static bool is_scattered(quantizer *q, const tsr_layout *layout)
{
    tsri_tiling tiling;
    tsri_region first;
    tsri_tiling_of_layout(layout, &tiling);
    tsri_tiling_cell(&tiling, 0, &q->arena, &first);
    uint64_t count = 1;
    for (int d = 0; d < layout->ndim; d++)
        count *= (uint64_t)tsri_spans_interval_count(&first.dim[d], &q->arena);
    return count > MOST_BOXES;
}

/* Where a shard ends inside a packed byte, its neighbour sends it the byte's other element. That
 * opens a unit, if none is open. */
static tsr_status align_to_bytes(quantizer *q, tsri_wide_box *box, int64_t packing)
{
    tsri_program *p = q->program;
    const tsr_named_tensor wide = p->arrays[box->wide.array];
    const int dim = box->wide.dim[q->target->ndim - 1];
    tsri_miscut miscut;
    TSRI_TRY(tsri_find_miscut(wide.layout, dim, packing, &miscut));
    if (miscut.rank < 0)
        return TSR_OK;
    if (!p->depth)
        tsri_program_begin_unit(p);
    tsri_coarsening how = tsri_no_coarsening();
    how.divisor[dim] = how.factor[dim] = packing;
    const tsr_layout *layout;
    size_t source = box->wide.array;
    TSRI_TRY(tsri_program_coarsen(p, wide.layout, &how, &layout));
    TSRI_TRY(tsri_program_stage(p, q->target->name, layout, wide.dtype, &box->wide.array));
    return tsri_program_move(p, TSRI_GATHER_STEP, NULL, source, box->wide.array);
}

static tsr_status quantize(quantizer *q, tsri_teams *teams, size_t count, const tsri_fill *fills)
{
    tsri_program *p = q->program;
    for (const tsri_fill *f = fills; f < fills + count; f++)
        if (f->source && !is_usable(p, f->source))
            return gather(q, count, fills);
    for (const tsri_fill *f = fills; f < fills + count; f++)
        TSRI_TRY(cut_fill(q, f));
    const int last = q->target->ndim - 1;
    const int64_t packing = q->target->components[TSRI_ROLE_VALUES].divisor[last];
    tsri_wide_box *const end = q->boxes.items + q->boxes.count;
    for (const tsri_wide_box *b = q->boxes.items; b < end; b++)
        if (b->box.begin[last] % packing || b->box.end[last] % packing ||
            is_scattered(q, p->arrays[b->wide.array].layout))
            return gather(q, count, fills);
    for (tsri_wide_box *b = q->boxes.items; packing > 1 && b < end; b++)
        TSRI_TRY(align_to_bytes(q, b, packing));
    return p->depth ? add_gathered_boxes(q) : add_boxes(q, teams);
}

tsr_status tsri_add_quantized(tsri_program *program, tsri_teams *teams, const tsri_weight *target,
                              size_t count, const tsri_fill *fills)
{
    quantizer q = {.program = program, .target = target};
    tsr_status status = quantize(&q, teams, count, fills);
    free(q.boxes.items);
    tsri_cells_finish(&q.cells);
    tsri_cells_finish(&q.matrices);
    tsr_status finished = tsri_arena_finish(&q.arena);
    return status != TSR_OK ? status : finished;
}
