/* Turns regions of a tensor into the boxes of a part. */
#include <inttypes.h>

#include "reshard/lowering.h"

/* Writes the boxes of one region, and returns where the next ones go. */
static int64_t *write_boxes(int64_t *box, const tsri_region *region, int ndim,
                            const tsri_region *const cells[2], tsri_arena *scratch)
{
    const int64_t *starts[2][TSR_MAX_DIMS];
    for (int side = 0; side < 2; side++)
        for (int d = 0; d < ndim; d++)
            starts[side][d] =
                cells[side] && cells[side]->dim[d].count > 1
                    ? tsri_spans_locate(&region->dim[d], &cells[side]->dim[d], scratch)
                    : NULL;
    size_t choice[TSR_MAX_DIMS] = {0};
    do {
        for (int d = 0; d < ndim; d++) {
            tsri_interval interval = tsri_spans_items(&region->dim[d])[choice[d]];
            box[d] = interval.end - interval.begin;
            for (int side = 0; side < 2; side++)
                box[(side + 1) * ndim + d] = starts[side][d] ? starts[side][d][choice[d]]
                                             : cells[side]
                                                 ? interval.begin - cells[side]->dim[d].hull.begin
                                                 : 0;
        }
        box += 3 * (size_t)ndim;
    } while (tsri_region_next_box(region, ndim, choice));
    return box;
}

tsri_part *tsri_part_of_regions(tsri_lowering *l, const tsri_part *model,
                                const tsri_regions *regions, const tsri_region *from,
                                const tsri_region *to)
{
    uint64_t box_count = 0; /* Neither sum exceeds the elements of the tensor. */
    int64_t count = 0;
    for (const tsri_regions *r = regions; r; r = r->next) {
        uint64_t boxes = 1;
        int64_t volume = 1;
        for (int d = 0; d < model->ndim; d++) {
            boxes *= r->region.dim[d].count;
            volume *= r->region.dim[d].length;
        }
        box_count += boxes;
        count += volume;
    }
    if (box_count > UINT32_MAX)
        tsri_builder_note(&l->builder,
                          tsr_fail(TSR_ERR_NOMEM,
                                   "cannot list the %" PRIu64 " boxes of one transfer", box_count));
    tsri_part sized = *model;
    sized.box_count = (uint32_t)box_count;
    sized.count = count;
    int64_t *box;
    tsri_part *part = tsri_builder_new_part(&l->builder, &sized, &box);
    const tsri_region *const cells[2] = {from, to};
    for (const tsri_regions *r = regions; part && r; r = r->next)
        box = write_boxes(box, &r->region, model->ndim, cells, &l->scratch);
    return part;
}
