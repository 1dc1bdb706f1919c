/* What follows from a call's arguments. */
#ifndef TSRI_COLLECTIVE_CALL_H
#define TSRI_COLLECTIVE_CALL_H

#include <tessera/algorithm.h>

enum {
    TSRI_COLLECTIVE_END = TSR_SCATTER + 1
};

/* In one buffer, so that sums of a few lengths in bytes cannot overflow. */
#define TSRI_MOST_ELEMENTS (INT64_MAX / 1024)

static inline bool tsri_collective_reduces(tsr_collective collective)
{
    return collective == TSR_REDUCE_SCATTER || collective == TSR_ALL_REDUCE ||
           collective == TSR_REDUCE;
}

/* The buffer is one whole, which a call's count measures, and not a block for each rank. */
static inline bool tsri_collective_is_whole(tsr_collective collective)
{
    return collective == TSR_ALL_REDUCE || collective == TSR_BROADCAST || collective == TSR_REDUCE;
}

/* The input is this rank's block alone. */
static inline bool tsri_collective_gathers(tsr_collective collective)
{
    return collective == TSR_ALL_GATHER || collective == TSR_GATHER;
}

/* The output is this rank's block alone. */
static inline bool tsri_collective_scatters(tsr_collective collective)
{
    return collective == TSR_REDUCE_SCATTER || collective == TSR_SCATTER;
}

/* Only the root has this buffer. */
static inline bool tsri_area_is_rooted(tsr_collective collective, tsr_area area)
{
    return area == TSR_AREA_INPUT ? collective == TSR_BROADCAST || collective == TSR_SCATTER
                                  : collective == TSR_REDUCE || collective == TSR_GATHER;
}

static inline int64_t tsri_block_length(const int64_t *blocks, int rank)
{
    return blocks[rank + 1] - blocks[rank];
}

/* This rank's buffers, in elements. */
static inline int64_t tsri_call_length(const tsr_call *call, tsr_area area)
{
    if (area == TSR_AREA_INPUT ? tsri_collective_gathers(call->collective)
                               : tsri_collective_scatters(call->collective))
        return tsri_block_length(call->blocks, call->rank);
    if (tsri_area_is_rooted(call->collective, area) && call->rank != call->root)
        return 0;
    return (area == TSR_AREA_INPUT ? call->blocks : call->receive_blocks)[call->size];
}

/* In place, how many elements after the output's start the input starts. */
int64_t tsri_call_shift(const tsr_call *call);

/* Sets the blocks, bytes and `uneven` of a call whose collective, dtype and size are set. The two
 * lists may be NULL. `room` holds 2 * (size + 1) numbers. */
tsr_status tsri_call_cut(tsr_call *call, int64_t count, const int64_t *counts,
                         const int64_t *receive_counts, int64_t *room);

/* Renumbers nodes from 0 in order of appearance. Each is from 0 to below `limit`. */
tsr_status tsri_number_nodes(int size, int *nodes, int limit, int *node_count);

#endif
