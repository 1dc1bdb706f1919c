/* How one mesh axis splits the indices of one dimension. Explicit ranges are in ranges.h. */
#ifndef TSRI_PLACEMENT_CUT_H
#define TSRI_PLACEMENT_CUT_H

#include <tessera/layout.h>

#include "base/integer.h"
#include "placement/region.h"

typedef struct tsri_cut {
    const tsr_placement *fused; /* The rule, if it is more than a plain split; else NULL. */
    int parts;
    uint8_t split; /* A tsr_split. Only the cyclic cuts that stand for a flat one are flat. */
    /* Repeated blocks are taken out of all but their first holder's cells. That happens after any
     * later cuts, which must see the lengths that the layout gives them. */
    bool first_only;
} tsri_cut;

/* One part of `length` items split plainly. */
static inline tsri_interval tsri_split_part(int64_t length, int64_t parts, int64_t part,
                                            tsr_split split)
{
    int64_t share = length / parts;
    int64_t extra = length % parts;
    if (!extra)
        return (tsri_interval){part * share, (part + 1) * share};
    if (split == TSR_SPLIT_BALANCED) {
        int64_t begin = part * share + TSRI_MIN(part, extra);
        return (tsri_interval){begin, begin + share + (part < extra)};
    }
    uint64_t step = (uint64_t)share + 1;
    return (tsri_interval){(int64_t)TSRI_MIN((uint64_t)part * step, (uint64_t)length),
                           (int64_t)TSRI_MIN((uint64_t)(part + 1) * step, (uint64_t)length)};
}

/* With `first_only`, leaves out the blocks that an earlier part holds too. */
tsri_spans tsri_cut_general(const tsri_cut *cut, const tsri_spans *indices, int part,
                            bool first_only, tsri_arena *arena);

/* Narrows `indices` to those that go to one part. */
static inline void tsri_cut_apply(const tsri_cut *cut, int part, tsri_arena *arena,
                                  tsri_spans *indices)
{
    if (cut->fused || indices->list) {
        *indices = tsri_cut_general(cut, indices, part, false, arena);
        return;
    }
    tsri_interval local = tsri_split_part(indices->length, cut->parts, part, cut->split);
    tsri_spans_set(indices, indices->hull.begin + local.begin, indices->hull.begin + local.end);
}

/* The number of indices, out of `length`, that go to one part. */
int64_t tsri_cut_length(const tsri_cut *cut, int64_t length, int part);

/* A range of parts that includes every part with one of the local positions. The positions must
 * exist. */
tsri_interval tsri_cut_parts_within(const tsri_cut *cut, int64_t length, tsri_interval positions);

/* An upper bound on the sections that are not empty. */
int64_t tsri_cut_section_count(const tsri_cut *cut, int64_t length);

/* Whether the cut, given `length` indices, goes round its parts more than once. */
static inline bool tsri_cut_cycles(const tsri_cut *cut, int64_t length)
{
    return cut->fused && cut->fused->kind == TSR_SHARD_CYCLIC && cut->split != TSR_SPLIT_FLAT &&
           cut->fused->block < tsri_ceil_div(length, cut->parts);
}

/* Whether parts may share indices. */
static inline bool tsri_cut_repeats(const tsri_cut *cut)
{
    return cut->fused && cut->fused->repeat && !cut->first_only;
}

/* Whether two parts may share some of their indices but not all. */
bool tsri_cut_overlaps_partly(const tsri_cut *cut);

bool tsri_cut_equal(const tsri_cut *a, const tsri_cut *b);

/* Checks that the cut can split `length` indices. */
tsr_status tsri_cut_check(const tsri_cut *cut, int64_t length);

#endif
