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
static inline tsri_interval part_of_section(const tsri_cut *cut, int64_t section, int64_t length,
                                            int part, bool first_only)
{
    const tsr_placement *shard = cut->fused;
    if (!shard)
        return tsri_split_part(length, cut->parts, part, cut->split);
    if (has_sizes(cut)) {
        const int64_t *totals = shard->sizes + shard->size_count;
        return (tsri_interval){totals[part], totals[part + 1]};
    }
    int64_t block = block_of(shard, section);
    int64_t blocks = block == 1 ? length : tsri_ceil_div(length, block);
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

/* The first or the second of the two intervals that a zigzag gives a part. */
static tsri_interval zigzag_half(const tsri_cut *cut, int64_t length, int part, bool second)
{
    int64_t halves = 2 * (int64_t)cut->parts;
    return tsri_split_part(length, halves, second ? halves - 1 - part : part, cut->split);
}

static tsri_spans positions_in_sections(const tsri_cut *cut, int64_t length, int part,
                                        bool first_only, tsri_arena *arena)
{
    size_t count = length ? (size_t)tsri_cut_section_count(cut, length) : 0;
    tsri_interval *positions = tsri_arena_alloc(arena, count * sizeof *positions);
    if (!positions)
        return (tsri_spans){0};
    int64_t start = 0;
    for (int64_t s = 0; s < (int64_t)count; s++) {
        int64_t section = section_length(cut, length, s);
        tsri_interval held = part_of_section(cut, s, section, part, first_only);
        positions[s] = (tsri_interval){start + held.begin, start + held.end};
        start += section;
    }
    return tsri_spans_of_intervals(count, positions, arena);
}

static tsri_spans positions_of(const tsri_cut *cut, int64_t length, int part, bool first_only,
                               tsri_arena *arena)
{
    if (is_kind(cut, TSR_SHARD_ZIGZAG)) {
        tsri_interval halves[] = {zigzag_half(cut, length, part, false),
                                  zigzag_half(cut, length, part, true)};
        return tsri_spans_of_intervals(2, halves, arena);
    }
    if (cut->fused && cut->fused->kind != TSR_SHARD_CYCLIC)
        return positions_in_sections(cut, length, part, first_only, arena);
    tsri_interval first = cut->fused ? first_block(cut, length, part)
                                     : tsri_split_part(length, cut->parts, part, cut->split);
    return tsri_cut_cycles(cut, length)
               ? tsri_spans_strided(first, cut->fused->block * cut->parts, length, arena)
               : tsri_spans_of(first.begin, first.end);
}

tsri_spans tsri_cut_general(const tsri_cut *cut, const tsri_spans *indices, int part,
                            bool first_only, tsri_arena *arena)
{
    tsri_spans positions = positions_of(cut, indices->length, part, first_only, arena);
    return tsri_spans_select(indices, &positions, arena);
}

static int64_t length_of(tsri_interval interval)
{
    return interval.end - interval.begin;
}

int64_t tsri_cut_length(const tsri_cut *cut, int64_t length, int part)
{
    if (is_kind(cut, TSR_SHARD_ZIGZAG))
        return length_of(zigzag_half(cut, length, part, false)) +
               length_of(zigzag_half(cut, length, part, true));
    if (is_kind(cut, TSR_SHARD_CYCLIC)) {
        int64_t rounds = length / cut->fused->block / cut->parts;
        int64_t whole = rounds * cut->fused->block;
        return whole + length_of(first_block(cut, length - whole * cut->parts, part));
    }
    int64_t total = 0;
    for (int64_t s = 0; s < tsri_cut_section_count(cut, length); s++)
        total += length_of(part_of_section(cut, s, section_length(cut, length, s), part, false));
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
