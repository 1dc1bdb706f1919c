#include "mapping/boxes.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "placement/layout.h"

tsr_status tsri_boxes_add(tsri_boxes *boxes, const tsr_named_tensor *sources, size_t tensor,
                          size_t source)
{
    const tsr_named_tensor *part = &sources[source];
    if (!part->layout->element_count)
        return TSR_OK;
    tsri_box *items = tsri_grow(boxes->items, &boxes->capacity, boxes->count + 1, sizeof *items);
    if (!items)
        return TSR_ERR_NOMEM;
    boxes->items = items;
    tsri_box box = {tensor, source, 0, 0};
    for (int d = 0; d < part->layout->ndim; d++) {
        box.first = box.first * part->whole_shape[d] + part->offset[d];
        box.last = box.last * part->whole_shape[d] + part->offset[d] + part->layout->shape[d] - 1;
    }
    items[boxes->count++] = box;
    return TSR_OK;
}

static int by_position(const void *a, const void *b)
{
    const tsri_box *x = a;
    const tsri_box *y = b;
    if (x->tensor != y->tensor)
        return x->tensor < y->tensor ? -1 : 1;
    return (x->first > y->first) - (x->first < y->first);
}

static bool are_disjoint(const tsr_named_tensor *a, const tsr_named_tensor *b)
{
    for (int d = 0; d < a->layout->ndim; d++)
        if (TSRI_MAX(a->offset[d], b->offset[d]) >=
            TSRI_MIN(a->offset[d] + a->layout->shape[d], b->offset[d] + b->layout->shape[d]))
            return true;
    return false;
}

tsr_status tsri_boxes_sort(tsri_boxes *boxes, const tsr_named_tensor *sources)
{
    tsri_box *items = boxes->items;
    if (boxes->count)
        qsort(items, boxes->count, sizeof *items, by_position);
    for (size_t i = 1; i < boxes->count; i++) {
        tsri_box *box = &items[i];
        for (size_t k = i; k-- && items[k].tensor == box->tensor && items[k].last >= box->first;) {
            if (!are_disjoint(&sources[box->source], &sources[items[k].source]))
                return tsri_fail(TSR_ERR_INVALID, "two sources named %s overlap",
                                 sources[box->source].name);
            box->last = TSRI_MAX(box->last, items[k].last);
        }
    }
    return TSR_OK;
}

void tsri_boxes_find(const tsri_boxes *boxes, const tsr_named_tensor *sources,
                     const tsri_piece *piece, size_t *begin, size_t *end)
{
    const tsr_named_tensor *source = &sources[piece->source];
    int64_t first = 0;
    int64_t last = 0;
    for (int d = 0; d < source->layout->ndim; d++) {
        first = first * source->whole_shape[d] + piece->offset[TSR_SIDE_SOURCE][d];
        last = last * source->whole_shape[d] + tsri_piece_last(piece, TSR_SIDE_SOURCE, d);
    }
    const tsri_box *items = boxes->items;
    size_t at = 0;
    for (size_t above = boxes->count; at < above;) {
        size_t middle = at + (above - at) / 2;
        if (items[middle].tensor < piece->source ||
            (items[middle].tensor == piece->source && items[middle].last < first))
            at = middle + 1;
        else
            above = middle;
    }
    *begin = at;
    while (at < boxes->count && items[at].tensor == piece->source && items[at].first <= last)
        at++;
    *end = at;
}
