#include "placement/placement.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/ranges.h"

tsr_placement tsr_replicate(void)
{
    return (tsr_placement){.kind = TSR_REPLICATE};
}

tsr_placement tsr_shard(int dim)
{
    return (tsr_placement){.kind = TSR_SHARD, .dim = dim};
}

tsr_placement tsr_partial(tsr_op op)
{
    return (tsr_placement){.kind = TSR_PARTIAL, .op = op};
}

tsr_placement tsr_shard_cyclic(int dim, int64_t block)
{
    return (tsr_placement){.kind = TSR_SHARD_CYCLIC, .dim = dim, .block = block};
}

tsr_placement tsr_shard_zigzag(int dim)
{
    return (tsr_placement){.kind = TSR_SHARD_ZIGZAG, .dim = dim};
}

tsr_placement tsr_shard_blocks(int dim, int count, const int64_t *sections, const int64_t *blocks)
{
    return (tsr_placement){.kind = TSR_SHARD_BLOCKS,
                           .dim = dim,
                           .split_factor = sections ? 0 : count,
                           .sections = sections,
                           .sizes = blocks,
                           .section_count = sections ? count : 0,
                           .size_count = count};
}

tsr_placement tsr_shard_ranges(int count, const tsr_range *ranges)
{
    bool fits = count >= 0 && count <= TSRI_MAX_RANGES;
    return (tsr_placement){.kind = TSR_SHARD_RANGES,
                           .sizes = (const int64_t *)ranges,
                           .size_count = fits ? count * TSRI_RANGE_FIELDS : -1};
}

bool tsr_placement_is_replicate(tsr_placement placement)
{
    return placement.kind == TSR_REPLICATE;
}

bool tsr_placement_is_shard(tsr_placement placement)
{
    return tsri_placement_shards(&placement);
}

bool tsr_placement_is_partial(tsr_placement placement)
{
    return placement.kind == TSR_PARTIAL;
}

static tsr_status check_lengths(const char *name, int count, const int64_t *lengths)
{
    if (!lengths && count != 0)
        return tsri_fail(TSR_ERR_INVALID, "%s is NULL but its count is %d", name, count);
    if (lengths && (count < 1 || count > TSR_MAX_RANKS))
        return tsri_fail(TSR_ERR_INVALID, "%s has %d entries; it takes 1 to %d", name, count,
                         TSR_MAX_RANKS);
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        if (lengths[i] < 0)
            return tsri_fail(TSR_ERR_INVALID, "%s[%d] is negative: %" PRId64, name, i, lengths[i]);
        if (!tsri_checked_add(total, lengths[i], &total))
            return tsri_fail(TSR_ERR_INVALID, "%s[%d], %" PRId64 ", takes their sum past 64 bits",
                             name, i, lengths[i]);
    }
    return TSR_OK;
}

static tsr_status check_blocks(const tsr_placement *shard)
{
    int64_t sections = shard->sections ? shard->section_count : TSRI_MAX(shard->split_factor, 1);
    if (shard->size_count != sections)
        return tsri_fail(TSR_ERR_INVALID, "block has %" PRId32 " entries for %" PRId64 " section%s",
                         shard->size_count, sections, sections == 1 ? "" : "s");
    if (!shard->sizes)
        return tsri_fail(TSR_ERR_INVALID, "the list of blocks is NULL");
    if (sections > TSR_MAX_RANKS)
        return tsri_fail(TSR_ERR_INVALID, "block has more than %d entries", TSR_MAX_RANKS);
    for (int i = 0; i < shard->size_count; i++)
        if (shard->sizes[i] < 1)
            return tsri_fail(TSR_ERR_INVALID, "block[%d] is not positive: %" PRId64, i,
                             shard->sizes[i]);
    return TSR_OK;
}

static tsr_status check_shard(const tsr_placement *shard)
{
    if (shard->block < 0)
        return tsri_fail(TSR_ERR_INVALID, "block is negative: %" PRId64, shard->block);
    if (shard->split_factor < 0)
        return tsri_fail(TSR_ERR_INVALID, "split_factor is negative: %" PRId64,
                         shard->split_factor);
    TSRI_TRY(check_lengths("sections", shard->section_count, shard->sections));
    TSRI_TRY(shard->kind == TSR_SHARD_BLOCKS
                 ? check_blocks(shard)
                 : check_lengths("sizes", shard->size_count, shard->sizes));
    if (shard->kind == TSR_SHARD && shard->sizes &&
        (shard->sections || shard->split_factor > 1 || shard->block > 1 || shard->repeat))
        return tsri_fail(TSR_ERR_INVALID, "sizes gives the exact lengths, so it excludes "
                                          "sections, split_factor, block and repeat");
    if (shard->sections && shard->split_factor > 1)
        return tsri_fail(TSR_ERR_INVALID, "sections excludes split_factor, which is %" PRId64,
                         shard->split_factor);
    return TSR_OK;
}

tsr_status tsri_placement_check(const tsr_placement *placement)
{
    switch (placement->kind) {
    case TSR_REPLICATE:
    case TSR_SHARD_ZIGZAG:
        return TSR_OK;
    case TSR_SHARD:
    case TSR_SHARD_BLOCKS:
        return check_shard(placement);
    case TSR_SHARD_CYCLIC:
        if (placement->block < 0)
            return tsri_fail(TSR_ERR_INVALID, "cyclic is negative: %" PRId64, placement->block);
        return TSR_OK;
    case TSR_SHARD_RANGES:
        return tsri_ranges_check(placement);
    case TSR_PARTIAL:
        if (!tsr_op_name(placement->op))
            return tsri_fail(TSR_ERR_INVALID, "%d is not a reduction", (int)placement->op);
        return TSR_OK;
    }
    return tsri_fail(TSR_ERR_INVALID, "%d is not a kind of placement", (int)placement->kind);
}

tsr_status tsri_placement_from_keys(const tsri_shard_keys *keys, tsr_placement *out)
{
    *out = keys->shard;
    bool has_more = tsri_placement_is_fused_or_ragged(out) || keys->blocks;
    if ((keys->cyclic > 0) + keys->zigzag + has_more > 1)
        return tsri_fail(TSR_ERR_INVALID, "%s excludes every other way to shape a Shard",
                         keys->cyclic ? "cyclic" : "zigzag");
    if (keys->cyclic) {
        *out = tsr_shard_cyclic(out->dim, keys->cyclic);
    } else if (keys->zigzag) {
        *out = tsr_shard_zigzag(out->dim);
    } else if (keys->blocks && out->sizes) {
        return tsri_fail(TSR_ERR_INVALID, "sizes gives the exact lengths, so it excludes block");
    } else if (keys->blocks) {
        out->kind = TSR_SHARD_BLOCKS;
        out->sizes = keys->blocks;
        out->size_count = keys->block_count;
    }
    return tsri_placement_check(out);
}

tsr_placement tsri_placement_normalise(tsr_placement placement)
{
    tsr_placement normal = {.kind = placement.kind};
    if (placement.kind == TSR_PARTIAL)
        normal.op = placement.op;
    if (!tsri_placement_shards(&placement))
        return normal;
    bool has_block = placement.kind == TSR_SHARD || placement.kind == TSR_SHARD_CYCLIC;
    bool has_sections = placement.kind == TSR_SHARD || placement.kind == TSR_SHARD_BLOCKS;
    normal.dim = placement.kind == TSR_SHARD_RANGES ? 0 : placement.dim;
    normal.repeat = has_sections && placement.repeat;
    normal.block = has_block && placement.block ? placement.block : 1;
    normal.split_factor = has_sections && placement.split_factor ? placement.split_factor : 1;
    if (has_sections && placement.sections && placement.section_count > 0) {
        normal.sections = placement.sections;
        normal.section_count = placement.section_count;
    }
    if ((has_sections || placement.kind == TSR_SHARD_RANGES) && placement.sizes &&
        placement.size_count > 0) {
        normal.sizes = placement.sizes;
        normal.size_count = placement.size_count;
    }
    return normal;
}

static bool same_lengths(int a_count, const int64_t *a, int b_count, const int64_t *b)
{
    return a_count == b_count && (!a || !b || memcmp(a, b, (size_t)a_count * sizeof *a) == 0);
}

bool tsr_placement_equal(tsr_placement a, tsr_placement b)
{
    a = tsri_placement_normalise(a);
    b = tsri_placement_normalise(b);
    return a.kind == b.kind && a.op == b.op && a.dim == b.dim && a.repeat == b.repeat &&
           a.block == b.block && a.split_factor == b.split_factor &&
           same_lengths(a.section_count, a.sections, b.section_count, b.sections) &&
           same_lengths(a.size_count, a.sizes, b.size_count, b.sizes);
}

static uint64_t hash_list(uint64_t hash, int count, const int64_t *values)
{
    hash = tsri_hash(hash, (uint64_t)count);
    for (int i = 0; i < count; i++)
        hash = tsri_hash(hash, (uint64_t)values[i]);
    return hash;
}

uint64_t tsr_placement_hash(tsr_placement placement)
{
    tsr_placement p = tsri_placement_normalise(placement);
    const int64_t fields[] = {p.kind, p.op, p.dim, p.repeat, p.block, p.split_factor};
    uint64_t hash = hash_list(0, (int)TSRI_COUNT(fields), fields);
    return hash_list(hash_list(hash, p.section_count, p.sections), p.size_count, p.sizes);
}

bool tsr_placements_equal(int a_count, const tsr_placement *a, int b_count, const tsr_placement *b)
{
    for (int i = 0; i < a_count || i < b_count; i++)
        if (!tsr_placement_equal(a && i < a_count ? a[i] : tsr_replicate(),
                                 b && i < b_count ? b[i] : tsr_replicate()))
            return false;
    return true;
}
