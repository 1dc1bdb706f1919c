/* The built-in algorithms, and what they share. Each lists the steps of any collective that the
 * table in registry.c gives it. */
#ifndef TSRI_COLLECTIVE_ALGORITHMS_H
#define TSRI_COLLECTIVE_ALGORITHMS_H

#include "base/integer.h"
#include "collective/call.h"

tsr_status tsri_one_shot_steps(void *user, const tsr_call *call, tsr_steps *steps);
tsr_status tsri_two_phase_steps(void *user, const tsr_call *call, tsr_steps *steps);
tsr_status tsri_ring_steps(void *user, const tsr_call *call, tsr_steps *steps);
tsr_status tsri_two_level_steps(void *user, const tsr_call *call, tsr_steps *steps);

bool tsri_two_level_accepts(void *user, const tsr_call *call);

#define TSRI_INPUT(at) ((tsr_place){TSR_AREA_INPUT, (at)})
#define TSRI_OUTPUT(at) ((tsr_place){TSR_AREA_OUTPUT, (at)})
#define TSRI_SCRATCH(at) ((tsr_place){TSR_AREA_SCRATCH, (at)})
#define TSRI_PEER(rank) ((tsr_place){TSR_AREA_PEER, (rank)})

/* Elements of the call's longer buffer. */
typedef struct tsri_span {
    int64_t at;
    int64_t count;
} tsri_span;

/* The rank `distance` after this one, going round; `distance` is at least minus twice the size. */
static inline int tsri_rank_after(const tsr_call *call, int distance)
{
    return (call->rank + distance + 2 * call->size) % call->size;
}

static inline tsri_span tsri_block(const tsr_call *call, int rank)
{
    return (tsri_span){call->blocks[rank], tsri_block_length(call->blocks, rank)};
}

static inline int64_t tsri_longest_block(const tsr_call *call)
{
    int64_t longest = 0;
    for (int rank = 0; rank < call->size; rank++)
        longest = TSRI_MAX(longest, tsri_block_length(call->blocks, rank));
    return longest;
}

/* The elements in a slice of about `bytes`, such that `count` elements make at most `most`. */
static inline int64_t tsri_slice_length(const tsr_call *call, int64_t count, int64_t bytes,
                                        int most)
{
    int64_t length = TSRI_MAX(bytes / (int64_t)tsr_dtype_size(call->dtype),
                              (int64_t)tsri_round_up((uint64_t)tsri_ceil_div(count, most), 64));
    return TSRI_MAX(TSRI_MIN(length, count), 1);
}

/* Empty for an index before the first slice or after the last. */
static inline tsri_span tsri_slice_of(tsri_span span, int64_t length, int64_t index)
{
    int64_t skipped = index < 0 ? span.count : TSRI_MIN(index * length, span.count);
    return (tsri_span){span.at + skipped, TSRI_MIN(length, span.count - skipped)};
}

/* Where an element of this rank's own block lies in its input, and in its output. */
static inline tsr_place tsri_own_input(const tsr_call *call, int64_t at)
{
    return TSRI_INPUT(at -
                      (tsri_collective_gathers(call->collective) ? call->blocks[call->rank] : 0));
}

static inline tsr_place tsri_own_output(const tsr_call *call, int64_t at)
{
    return TSRI_OUTPUT(at -
                       (tsri_collective_scatters(call->collective) ? call->blocks[call->rank] : 0));
}

#endif
