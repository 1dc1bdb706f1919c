#include "placement/placement.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"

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

bool tsr_placement_is_replicate(tsr_placement placement)
{
    return placement.kind == TSR_REPLICATE;
}

bool tsr_placement_is_shard(tsr_placement placement)
{
    return placement.kind == TSR_SHARD;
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

static tsr_status check_shard(const tsr_placement *shard)
{
    if (shard->block < 0)
        return tsri_fail(TSR_ERR_INVALID, "block is negative: %" PRId64, shard->block);
    if (shard->split_factor < 0)
        return tsri_fail(TSR_ERR_INVALID, "split_factor is negative: %" PRId64,
                         shard->split_factor);
    TSRI_TRY(check_lengths("sizes", shard->size_count, shard->sizes));
    TSRI_TRY(check_lengths("sections", shard->section_count, shard->sections));
    if (shard->sizes &&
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
        return TSR_OK;
    case TSR_SHARD:
        return check_shard(placement);
    case TSR_PARTIAL:
        if (!tsr_op_name(placement->op))
            return tsri_fail(TSR_ERR_INVALID, "%d is not a reduction", (int)placement->op);
        return TSR_OK;
    }
    return tsri_fail(TSR_ERR_INVALID, "%d is not a kind of placement", (int)placement->kind);
}

tsr_placement tsri_placement_normalise(tsr_placement placement)
{
    tsr_placement normal = {.kind = placement.kind};
    if (placement.kind == TSR_PARTIAL)
        normal.op = placement.op;
    if (placement.kind != TSR_SHARD)
        return normal;
    normal.dim = placement.dim;
    normal.repeat = placement.repeat != 0;
    normal.block = placement.block ? placement.block : 1;
    normal.split_factor = placement.split_factor ? placement.split_factor : 1;
    if (placement.sections && placement.section_count > 0) {
        normal.sections = placement.sections;
        normal.section_count = placement.section_count;
    }
    if (placement.sizes && placement.size_count > 0) {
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
