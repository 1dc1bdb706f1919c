/* Writing placements as text. */
#include <inttypes.h>

#include "base/dtype.h"
#include "base/status.h"
#include "placement/placement.h"
#include "placement/ranges.h"

static const char *const paddle_op_names[TSRI_OP_END] = {
    [TSR_SUM] = "SUM", [TSR_MAX] = "MAX", [TSR_MIN] = "MIN", [TSR_PROD] = "PRODUCT",
    [TSR_AVG] = "AVG", [TSR_ANY] = "ANY", [TSR_ALL] = "ALL",
};

static void write_lengths(int count, const int64_t *lengths, const char *comma, int most_shown,
                          tsri_text *text)
{
    for (int i = 0; i < count && i < most_shown; i++)
        tsri_text_add(text, "%s%" PRId64, i ? comma : "[", lengths[i]);
    if (count > most_shown)
        tsri_text_add(text, "%s...", comma);
    tsri_text_add(text, "]");
}

static void write_shard(const tsr_placement *shard, bool paddle, int most_shown, tsri_text *text)
{
    const char *comma = paddle ? ", " : ",";
    const char *before = paddle ? comma : "(";
    tsri_text_add(text, "%s%" PRId32, paddle ? "Shard(dim=" : "S", shard->dim);
    if (shard->kind == TSR_SHARD_CYCLIC) {
        tsri_text_add(text, "%scyclic=%" PRId64, before, shard->block);
    } else if (shard->kind == TSR_SHARD_ZIGZAG) {
        tsri_text_add(text, "%szigzag%s", before, paddle ? "=True" : "");
    } else if (shard->kind == TSR_SHARD && shard->sizes) {
        tsri_text_add(text, "%ssizes=", before);
        write_lengths(shard->size_count, shard->sizes, comma, most_shown, text);
    } else if (shard->sections) {
        tsri_text_add(text, "%ssections=", before);
        write_lengths(shard->section_count, shard->sections, comma, most_shown, text);
        before = comma;
    } else if (shard->split_factor > 1) {
        tsri_text_add(text, "%ssplit_factor=%" PRId64, before, shard->split_factor);
        before = comma;
    }
    if (shard->kind == TSR_SHARD_BLOCKS) {
        tsri_text_add(text, "%sblock=", before);
        write_lengths(shard->size_count, shard->sizes, comma, most_shown, text);
        before = comma;
    } else if (shard->kind == TSR_SHARD && shard->block > 1) {
        tsri_text_add(text, "%sblock=%" PRId64, before, shard->block);
        before = comma;
    }
    if (shard->repeat)
        tsri_text_add(text, "%srepeat%s", before, paddle ? "=True" : "");
    if (paddle || tsri_placement_is_fused_or_ragged(shard))
        tsri_text_add(text, ")");
}

static void write_ranges(const tsr_placement *placement, const char *comma, int most_shown,
                         tsri_text *text)
{
    int count = tsri_range_count(placement);
    tsr_range before = {.coordinate = -1};
    for (int i = 0; i < count && i < most_shown; i++) {
        tsr_range range = tsri_range_at(placement, i);
        if (range.coordinate != before.coordinate) {
            tsri_text_add(text, "%s%s[", i ? "]" : "Ranges(", i ? comma : "");
            before.dim = -1;
        } else {
            tsri_text_add(text, "%s", range.dim == before.dim ? "+" : comma);
        }
        for (int64_t whole = before.dim + 1; whole < range.dim; whole++)
            tsri_text_add(text, ":%s", comma);
        tsri_text_add(text, "%" PRId64 ":%" PRId64, range.begin, range.end);
        before = range;
    }
    tsri_text_add(text, "%s)", count > most_shown ? " ..." : "]");
}

void tsri_placement_write(tsr_placement placement, tsr_spelling spelling, int most_shown,
                          tsri_text *text)
{
    bool paddle = spelling == TSR_SPELLING_PADDLE;
    placement = tsri_placement_normalise(placement);
    if (placement.kind == TSR_SHARD_RANGES)
        write_ranges(&placement, paddle ? ", " : ",", most_shown, text);
    else if (tsri_placement_shards(&placement))
        write_shard(&placement, paddle, most_shown, text);
    else if (placement.kind == TSR_REPLICATE)
        tsri_text_add(text, "%s", paddle ? "Replicate()" : "R");
    else if (paddle)
        tsri_text_add(text, "Partial(reduce_type=%s)", paddle_op_names[placement.op]);
    else if (placement.op == TSR_SUM)
        tsri_text_add(text, "P");
    else
        tsri_text_add(text, "P(%s)", tsr_op_name(placement.op));
}

tsr_status tsr_placements_to_text(int count, const tsr_placement *placements, tsr_spelling spelling,
                                  char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (count < 0)
        return tsri_fail(TSR_ERR_INVALID, "the number of placements is negative: %d", count);
    if (count > 0)
        TSRI_REQUIRE(placements);
    if (spelling != TSR_SPELLING_PADDLE && spelling != TSR_SPELLING_SHORT)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a spelling", (int)spelling);
    for (int i = 0; i < count; i++)
        TSRI_TRY(tsri_placement_check(&placements[i]));

    tsri_text text = {0};
    for (int i = 0; i < count; i++) {
        if (i > 0)
            tsri_text_add(&text, "%s", spelling == TSR_SPELLING_PADDLE ? ", " : ",");
        tsri_placement_write(placements[i], spelling, INT32_MAX, &text);
    }
    return tsri_text_finish(&text, out);
}

tsr_status tsr_placement_to_text(tsr_placement placement, tsr_spelling spelling, char **out)
{
    return tsr_placements_to_text(1, &placement, spelling, out);
}
