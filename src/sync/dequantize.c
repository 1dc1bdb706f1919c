/* Filling a plain array. A quantised source travels as it is, and is dequantised where it arrives.
 */
#include "base/status.h"
#include "sync/lower.h"

static tsr_status add_tasks(tsri_program *p, const tsri_weight *source, const tsri_wide_box *box,
                            const tsri_holding *staged, tsri_sync_step step, tsri_arena *arena)
{
    tsri_holding wide;
    TSRI_TRY(tsri_holding_of(p, &box->wide, arena, &wide));
    tsri_box_walk walk = tsri_walk_of(&box->wide, wide.region.dim);
    walk.by_matrix = true;
    while (!wide.is_empty && tsri_walk_next(&walk)) {
        const int64_t *index = walk.box.begin;
        tsri_sync_task t = tsri_weight_task(p, source, TSRI_DEQUANTIZE, &walk.box,
                                            source->components[TSRI_ROLE_SCALES].divisor);
        t.step = step;
        t.task.wide_dtype = p->arrays[box->wide.array].dtype;
        t.operands[TSRI_WIDE] = tsri_holding_at(&wide, index, &t.task.wide);
        t.operands[TSRI_VALUES] = tsri_holding_at(&staged[TSRI_ROLE_VALUES], index, &t.task.values);
        t.operands[TSRI_SCALES] = tsri_holding_at(&staged[TSRI_ROLE_SCALES], index, &t.task.scales);
        t.operands[TSRI_ZERO_POINTS] =
            tsri_holding_at(&staged[TSRI_ROLE_ZERO_POINTS], index, &t.task.zero_points);
        t.operands[TSRI_GLOBAL_IN] = tsri_holding_at(&staged[TSRI_ROLE_GLOBAL_SCALE], index, NULL);
        TSRI_TRY(tsri_program_add_task(p, &t));
    }
    return TSR_OK;
}

static tsr_status add_box(tsri_program *p, const tsri_weight *source, const tsri_wide_box *box,
                          tsri_sync_step step, tsri_arena *arena)
{
    tsri_holding staged[TSRI_ROLES];
    tsri_program_begin_unit(p);
    for (tsri_role role = 0; role < TSRI_ROLES; role++)
        TSRI_TRY(tsri_stage_beside(p, box, &source->components[role], TSR_SIDE_SOURCE, step, arena,
                                   &staged[role]));
    tsri_program_expect_tasks(p, step + 1, tsri_weight_hash(p, source));
    TSRI_TRY(add_tasks(p, source, box, staged, step + 1, arena));
    return tsri_program_end_unit(p);
}

tsr_status tsri_add_plain(tsri_program *p, const tsri_fill *fill, size_t array, tsri_sync_step step)
{
    const tsri_weight *source = fill->source;
    if (!source || !source->scheme.kind)
        return tsri_program_move(p, step, fill->piece,
                                 source ? source->components->array : TSR_PADDING, array);
    if (!tsri_is_wide(p->arrays[array].dtype) || tsri_layout_is_partial(p->arrays[array].layout))
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "its source %s is quantised, so it must be quantised too, or be f16, bf16 "
                         "or f32 and not Partial",
                         source->name);
    const tsri_boxing how = {.array = array,
                             .side = TSR_SIDE_SOURCE,
                             .ndim = source->ndim,
                             .blocks = source->components[TSRI_ROLE_SCALES].divisor,
                             .most = tsri_weight_window(p, source)};
    tsri_wide_boxes boxes = {0};
    tsri_arena arena = {0};
    tsr_status status = tsri_cut_into_boxes(p, &how, fill->piece, &boxes);
    for (size_t i = 0; i < boxes.count && status == TSR_OK; i++) {
        status = add_box(p, source, &boxes.items[i], step, &arena);
        tsri_arena_rewind(&arena, (tsri_arena_mark){0});
    }
    free(boxes.items);
    (void)tsri_arena_finish(&arena);
    return status;
}
