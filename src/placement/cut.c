#include "placement/cut.h"

#include <inttypes.h>

#include "base/status.h"

int64_t tsri_cut_section_count(const tsri_cut *cut, int64_t length)
{
    if (!cut->fused || cut->fused->sizes)
        return 1;
    return cut->fused->sections ? cut->fused->section_count
                                : TSRI_MIN(cut->fused->split_factor, length);
}

static int64_t section_length(const tsri_cut *cut, int64_t length, int64_t section)
{
    if (!cut->fused || cut->fused->sizes)
        return length;
    if (cut->fused->sections)
        return cut->fused->sections[section];
    tsri_interval range =
        tsri_split_part(length, cut->fused->split_factor, section, TSR_SPLIT_CHUNK);
    return range.end - range.begin;
}

/* A part's positions within one section of `length` indices. */
static tsri_interval part_of_section(const tsri_cut *cut, int64_t length, int part, bool first_only)
{
    const tsr_placement *shard = cut->fused;
    if (!shard)
        return tsri_split_part(length, cut->parts, part, cut->split);
    if (shard->sizes) {
        const int64_t *totals = shard->sizes + shard->size_count;
        return (tsri_interval){totals[part], totals[part + 1]};
    }
    int64_t blocks = tsri_ceil_div(length, shard->block);
    tsri_interval held;
    if (shard->repeat && blocks > 0 && blocks < cut->parts) {
        int64_t copies = cut->parts / blocks;
        held.begin = part / copies;
        held.end = held.begin + (!first_only || part % copies == 0);
    } else {
        held = tsri_split_part(blocks, cut->parts, part, cut->split);
    }
    return (tsri_interval){held.begin < blocks ? held.begin * shard->block : length,
                           held.end < blocks ? held.end * shard->block : length};
}

tsri_spans tsri_cut_general(const tsri_cut *cut, const tsri_spans *indices, int part,
                            bool first_only, tsri_arena *arena)
{
    size_t count = indices->count ? (size_t)tsri_cut_section_count(cut, indices->length) : 0;
    tsri_interval *positions = tsri_arena_alloc(arena, count * sizeof *positions);
    if (!positions)
        return (tsri_spans){0};
    int64_t start = 0;
    for (size_t s = 0; s < count; s++) {
        int64_t length = section_length(cut, indices->length, (int64_t)s);
        tsri_interval held = part_of_section(cut, length, part, first_only);
        positions[s] = (tsri_interval){start + held.begin, start + held.end};
        start += length;
    }
    return tsri_spans_select(indices, count, positions, arena);
}

int64_t tsri_cut_length(const tsri_cut *cut, int64_t length, int part)
{
    int64_t total = 0;
    for (int64_t s = 0; s < tsri_cut_section_count(cut, length); s++) {
        tsri_interval held = part_of_section(cut, section_length(cut, length, s), part, false);
        total += held.end - held.begin;
    }
    return total;
}

static int64_t part_holding(const tsri_cut *cut, int64_t length, int64_t position)
{
    if (cut->split == TSR_SPLIT_CHUNK)
        return position / tsri_ceil_div(length, cut->parts);
    int64_t share = length / cut->parts;
    int64_t extra = length % cut->parts;
    return position < extra * (share + 1) ? position / (share + 1) : (position - extra) / share;
}

tsri_interval tsri_cut_parts_within(const tsri_cut *cut, int64_t length, tsri_interval positions)
{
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
        int64_t blocks = tsri_ceil_div(shard->sections[s], shard->block);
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
    if (shard->sizes && shard->sizes[shard->size_count + cut->parts] != length)
        return tsri_fail(TSR_ERR_INVALID, "the sizes add up to %" PRId64 ", not %" PRId64,
                         shard->sizes[shard->size_count + cut->parts], length);
    int64_t total = 0;
    for (int64_t s = 0; s < tsri_cut_section_count(cut, length); s++) {
        int64_t section = section_length(cut, length, s);
        int64_t blocks = tsri_ceil_div(section, shard->block);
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
