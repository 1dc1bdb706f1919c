#include "placement/cut.h"

#include <inttypes.h>

#include "base/status.h"

static bool is_kind(const tsri_cut *cut, tsr_placement_kind kind)
{
    return cut->fused && cut->fused->kind == kind;
}

static bool has_sizes(const tsri_cut *cut)
{
    return is_kind(cut, TSR_SHARD) && cut->fused->sizes;
}

static int64_t block_of(const tsr_placement *shard, int64_t section)
{
    return shard->kind == TSR_SHARD_BLOCKS ? shard->sizes[section] : shard->block;
}

int64_t tsri_cut_section_count(const tsri_cut *cut, int64_t length)
{
    if (!cut->fused || has_sizes(cut))
        return 1;
    return cut->fused->sections ? cut->fused->section_count
                                : TSRI_MIN(cut->fused->split_factor, length);
}

static int64_t section_length(const tsri_cut *cut, int64_t length, int64_t section)
{
    if (!cut->fused || has_sizes(cut))
        return length;
    if (cut->fused->sections)
        return cut->fused->sections[section];
    tsri_interval range =
        tsri_split_part(length, cut->fused->split_factor, section, TSR_SPLIT_CHUNK);
    return range.end - range.begin;
}

/* A part's positions within one section of `length` indices. */
static tsri_interval part_of_section(const tsri_cut *cut, int64_t section, int64_t length, int part,
                                     bool first_only)
{
    const tsr_placement *shard = cut->fused;
    if (!shard)
        return tsri_split_part(length, cut->parts, part, cut->split);
    if (has_sizes(cut)) {
        const int64_t *totals = shard->sizes + shard->size_count;
        return (tsri_interval){totals[part], totals[part + 1]};
    }
    int64_t block = block_of(shard, section);
    int64_t blocks = tsri_ceil_div(length, block);
    tsri_interval held;
    if (shard->repeat && blocks > 0 && blocks < cut->parts) {
        int64_t copies = cut->parts / blocks;
        held.begin = part / copies;
        held.end = held.begin + (!first_only || part % copies == 0);
    } else {
        held = tsri_split_part(blocks, cut->parts, part, cut->split);
    }
    return (tsri_interval){held.begin < blocks ? held.begin * block : length,
                           held.end < blocks ? held.end * block : length};
}

/* A part's block in the first round of a cyclic cut. */
static tsri_interval first_block(const tsri_cut *cut, int64_t length, int part)
{
    uint64_t block = (uint64_t)cut->fused->block;
    uint64_t begin = TSRI_MIN(tsri_saturating_mul(block, (uint64_t)part), (uint64_t)length);
    return (tsri_interval){(int64_t)begin, (int64_t)TSRI_MIN(begin + block, (uint64_t)length)};
}

/* The number of intervals that a part gets, if the cut does not cycle. */
static int64_t interval_count(const tsri_cut *cut, int64_t length)
{
    return is_kind(cut, TSR_SHARD_ZIGZAG) ? 2 : tsri_cut_section_count(cut, length);
}

/* Gives one of those intervals. Call it for each in turn, with `start` at 0 for the first. */
static tsri_interval next_interval(const tsri_cut *cut, int64_t length, int part, bool first_only,
                                   int64_t index, int64_t *start)
{
    int64_t halves = 2 * (int64_t)cut->parts;
    if (is_kind(cut, TSR_SHARD_ZIGZAG))
        return tsri_split_part(length, halves, index ? halves - 1 - part : part, cut->split);
    if (is_kind(cut, TSR_SHARD_CYCLIC))
        return first_block(cut, length, part);
    int64_t section = section_length(cut, length, index);
    tsri_interval held = part_of_section(cut, index, section, part, first_only);
    held = (tsri_interval){*start + held.begin, *start + held.end};
    *start += section;
    return held;
}

static tsri_spans positions_of(const tsri_cut *cut, int64_t length, int part, bool first_only,
                               tsri_arena *arena)
{
    if (tsri_cut_cycles(cut, length))
        return tsri_spans_strided(first_block(cut, length, part), cut->fused->block * cut->parts,
                                  length, arena);
    int64_t count = length ? interval_count(cut, length) : 0;
    int64_t start = 0;
    if (count == 1) {
        tsri_interval held = next_interval(cut, length, part, first_only, 0, &start);
        return tsri_spans_of(held.begin, held.end);
    }
    tsri_interval *intervals = tsri_arena_alloc(arena, (size_t)count * sizeof *intervals);
    for (int64_t i = 0; intervals && i < count; i++)
        intervals[i] = next_interval(cut, length, part, first_only, i, &start);
    return tsri_spans_of_intervals(intervals ? (size_t)count : 0, intervals, arena);
}

tsri_spans tsri_cut_general(const tsri_cut *cut, const tsri_spans *indices, int part,
                            bool first_only, tsri_arena *arena)
{
    tsri_spans positions = positions_of(cut, indices->length, part, first_only, arena);
    return tsri_spans_select(indices, &positions, arena);
}

int64_t tsri_cut_length(const tsri_cut *cut, int64_t length, int part)
{
    int64_t total = 0;
    int64_t start = 0;
    if (tsri_cut_cycles(cut, length)) {
        int64_t period = cut->fused->block * cut->parts;
        total = length / period * cut->fused->block;
        length %= period;
    }
    for (int64_t i = 0, count = interval_count(cut, length); i < count; i++) {
        tsri_interval held = next_interval(cut, length, part, false, i, &start);
        total += held.end - held.begin;
    }
    return total;
}

static int64_t part_holding(const tsri_cut *cut, int64_t length, int64_t position)
{
    if (cut->split != TSR_SPLIT_BALANCED)
        return position / tsri_ceil_div(length, cut->parts);
    int64_t share = length / cut->parts;
    int64_t extra = length % cut->parts;
    return position < extra * (share + 1) ? position / (share + 1) : (position - extra) / share;
}

tsri_interval tsri_cut_parts_within(const tsri_cut *cut, int64_t length, tsri_interval positions)
{
    if (is_kind(cut, TSR_SHARD_CYCLIC)) {
        int64_t first = positions.begin / cut->fused->block;
        int64_t last = (positions.end - 1) / cut->fused->block;
        if (first / cut->parts == last / cut->parts)
            return (tsri_interval){first % cut->parts, last % cut->parts + 1};
    }
    if (cut->fused)
        return (tsri_interval){0, cut->parts};
    return (tsri_interval){part_holding(cut, length, positions.begin),
                           part_holding(cut, length, positions.end - 1) + 1};
}

bool tsri_cut_overlaps_partly(const tsri_cut *cut)
{
    if (!tsri_cut_repeats(cut))
        return false;
    const tsr_placement *shard = cut->fused;
    if (!shard->sections) /* The lengths of the sections depend on the cuts before. */
        return shard->split_factor > 1;
    for (int64_t s = 0; s < shard->section_count; s++) {
        int64_t blocks = tsri_ceil_div(shard->sections[s], block_of(shard, s));
        if (blocks > 0 && blocks < cut->parts)
            return shard->section_count > 1;
    }
    return false;
}

bool tsri_cut_equal(const tsri_cut *a, const tsri_cut *b)
{
    if (a->parts != b->parts || a->split != b->split || !a->fused != !b->fused ||
        tsri_cut_repeats(a) != tsri_cut_repeats(b))
        return false;
    return a->fused == b->fused || tsr_placement_equal(*a->fused, *b->fused);
}

tsr_status tsri_cut_check(const tsri_cut *cut, int64_t length)
{
    const tsr_placement *shard = cut->fused;
    if (!shard)
        return TSR_OK;
    if (has_sizes(cut) && shard->sizes[shard->size_count + cut->parts] != length)
        return tsri_fail(TSR_ERR_INVALID, "the sizes add up to %" PRId64 ", not %" PRId64,
                         shard->sizes[shard->size_count + cut->parts], length);
    int64_t total = 0;
    for (int64_t s = 0; s < tsri_cut_section_count(cut, length); s++) {
        int64_t section = section_length(cut, length, s);
        int64_t blocks = tsri_ceil_div(section, block_of(shard, s));
        if (shard->repeat && blocks > 0 && blocks < cut->parts && cut->parts % blocks != 0)
            return tsri_fail(TSR_ERR_INVALID,
                             "%" PRId64 " blocks cannot be repeated evenly over %d ranks", blocks,
                             cut->parts);
        if (!tsri_checked_add(total, section, &total))
            return tsri_fail(TSR_ERR_INVALID, "the sum of the sections overflows 64 bits");
    }
    if (total != length)
        return tsri_fail(TSR_ERR_INVALID, "the sections add up to %" PRId64 ", not %" PRId64, total,
                         length);
    return TSR_OK;
}
