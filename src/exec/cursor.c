#include "exec/cursor.h"

/* Finds the box of the element that is `count` after the cursor. */
static void find_box(tsri_cursor *cursor, int64_t count)
{
    if (!cursor->done) {
        cursor->box = 0;
        cursor->done_in_box = cursor->part->skipped;
    }
    cursor->done_in_box += count;
    while (cursor->done_in_box >= tsri_part_box_volume(cursor->part, cursor->box))
        cursor->done_in_box -= tsri_part_box_volume(cursor->part, cursor->box++);
}

void tsri_cursor_skip(tsri_cursor *cursor, int64_t count)
{
    if (count == tsri_cursor_left(cursor)) {
        *cursor = (tsri_cursor){.part = cursor->part, .repetition = cursor->repetition};
        tsri_cursor_next(cursor);
        return;
    }
    find_box(cursor, count);
    cursor->done += count;
}

void tsri_cursor_take_some(tsri_cursor *cursor, int64_t limit, tsri_slice *slice)
{
    if (cursor->part->skipped)
        find_box(cursor, 0);
    int ndim = cursor->part->ndim;
    const int64_t *extent = tsri_box_extent(cursor->part, cursor->box);
    int64_t offset = cursor->done_in_box;
    int64_t count = 1;
    bool growing = true; /* The slice has all of every dimension so far. */
    for (int d = ndim - 1; d >= 0; d--) {
        int64_t index = offset ? offset % extent[d] : 0;
        offset = offset ? offset / extent[d] : 0;
        int64_t length = growing ? extent[d] - index : 1;
        if (count * length > limit)
            length = limit / count;
        growing &= length == extent[d];
        count *= length;
        slice->extent[d] = length;
        slice->starts[0][d] = extent[ndim + d] + index;
        slice->starts[1][d] = extent[2 * ndim + d] + index;
    }
    slice->count = count;
    slice->box = cursor->box;
    slice->from = slice->starts[0];
    slice->to = slice->starts[1];
    tsri_cursor_skip(cursor, count);
}
