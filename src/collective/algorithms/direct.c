/* Algorithms in which every rank talks to every other at once, and terms combine in rank order.
 * Each rank starts with the one after it, so that not all descend on the same peer. */
#include "base/memory.h"
#include "collective/algorithms/algorithms.h"
#include "collective/steps.h"

enum {
    SLICE_BYTES =
        256 << 10, /* Of a block: what was reduced is still in cache when it is fetched. */
    MOST_SLICES = 1024
};

static void send_to_all(const tsr_call *call, tsr_steps *steps, tsr_place from, int64_t count)
{
    for (int i = 1; i < call->size; i++)
        tsr_steps_copy(steps, from, TSRI_PEER(tsri_rank_after(call, i)), count);
}

/* Gives each other rank a slice of its block of the input. */
static void scatter(const tsr_call *call, tsr_steps *steps, int64_t length, int64_t index)
{
    for (int i = 1; i < call->size; i++) {
        int peer = tsri_rank_after(call, i);
        tsri_span slice = tsri_slice_of(tsri_block(call, peer), length, index);
        tsr_steps_copy(steps, TSRI_INPUT(slice.at), TSRI_PEER(peer), slice.count);
    }
}

/* Takes a slice of each other rank's block of the output. */
static void gather(const tsr_call *call, tsr_steps *steps, int64_t length, int64_t index)
{
    for (int i = 1; i < call->size; i++) {
        int peer = tsri_rank_after(call, -i);
        tsri_span block = {call->receive_blocks[peer],
                           tsri_block_length(call->receive_blocks, peer)};
        tsri_span slice = tsri_slice_of(block, length, index);
        tsr_steps_copy(steps, TSRI_PEER(peer), TSRI_OUTPUT(slice.at), slice.count);
    }
}

static tsr_status reduce_all(const tsr_call *call, tsr_steps *steps, tsri_span span, tsr_place to)
{
    tsr_place *terms = tsri_calloc((size_t)call->size, sizeof *terms);
    if (!terms)
        return TSR_ERR_NOMEM;
    for (int rank = 0; rank < call->size; rank++)
        terms[rank] = rank == call->rank ? TSRI_INPUT(span.at) : TSRI_PEER(rank);
    tsr_steps_reduce(steps, call->size, terms, to, span.count);
    free(terms);
    return TSR_OK;
}

tsr_status tsri_one_shot_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    (void)user;
    tsri_span own = tsri_block(call, call->rank);
    tsri_span whole = {0, call->blocks[call->size]};
    bool is_root = call->rank == call->root;
    tsr_place root = TSRI_PEER(call->root);
    switch (call->collective) {
    case TSR_ALL_GATHER:
        send_to_all(call, steps, TSRI_INPUT(0), own.count);
        tsr_steps_copy(steps, TSRI_INPUT(0), TSRI_OUTPUT(own.at), own.count);
        gather(call, steps, INT64_MAX, 0);
        return TSR_OK;
    case TSR_REDUCE_SCATTER:
        scatter(call, steps, INT64_MAX, 0);
        return reduce_all(call, steps, own, TSRI_OUTPUT(0));
    case TSR_ALL_REDUCE:
        send_to_all(call, steps, TSRI_INPUT(0), whole.count);
        return reduce_all(call, steps, whole, TSRI_OUTPUT(0));
    case TSR_REDUCE:
        if (is_root)
            return reduce_all(call, steps, whole, TSRI_OUTPUT(0));
        tsr_steps_copy(steps, TSRI_INPUT(0), root, whole.count);
        return TSR_OK;
    case TSR_GATHER:
        tsr_steps_copy(steps, TSRI_INPUT(0), is_root ? TSRI_OUTPUT(own.at) : root, own.count);
        if (is_root)
            gather(call, steps, INT64_MAX, 0);
        return TSR_OK;
    case TSR_SCATTER:
        if (is_root)
            scatter(call, steps, INT64_MAX, 0);
        tsr_steps_copy(steps, is_root ? TSRI_INPUT(own.at) : root, TSRI_OUTPUT(0), own.count);
        return TSR_OK;
    case TSR_ALL_TO_ALL:
        scatter(call, steps, INT64_MAX, 0);
        tsr_steps_copy(steps, TSRI_INPUT(own.at), TSRI_OUTPUT(call->receive_blocks[call->rank]),
                       own.count);
        gather(call, steps, INT64_MAX, 0);
        return TSR_OK;
    default:
        if (is_root)
            send_to_all(call, steps, TSRI_INPUT(0), whole.count);
        tsr_steps_copy(steps, is_root ? TSRI_INPUT(0) : root, TSRI_OUTPUT(0), whole.count);
        return TSR_OK;
    }
}

/* The root deals out the blocks, and each rank passes its own on. */
static void broadcast_in_two(const tsr_call *call, tsr_steps *steps)
{
    tsri_span own = tsri_block(call, call->rank);
    bool is_root = call->rank == call->root;
    if (is_root) {
        scatter(call, steps, INT64_MAX, 0);
        tsr_steps_copy(steps, TSRI_INPUT(0), TSRI_OUTPUT(0), call->blocks[call->size]);
    } else {
        tsr_steps_copy(steps, TSRI_PEER(call->root), TSRI_OUTPUT(own.at), own.count);
    }
    tsr_steps_next_round(steps);
    for (int i = 1; i < call->size; i++)
        if (tsri_rank_after(call, i) != call->root)
            tsr_steps_copy(steps, is_root ? TSRI_INPUT(own.at) : TSRI_OUTPUT(own.at),
                           TSRI_PEER(tsri_rank_after(call, i)), own.count);
    if (!is_root)
        gather(call, steps, INT64_MAX, 0);
}

tsr_status tsri_two_phase_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    (void)user;
    if (call->collective == TSR_BROADCAST) {
        broadcast_in_two(call, steps);
        return TSR_OK;
    }
    int64_t longest = tsri_longest_block(call);
    bool has_output = call->collective == TSR_ALL_REDUCE || call->rank == call->root;
    bool cached = call->memory == TSR_MEMORY_HOST && call->node_count == 1 && !steps->on_wire;
    int64_t length = tsri_slice_length(call, longest, SLICE_BYTES, cached ? MOST_SLICES : 1);
    for (int64_t index = 0; index * length < longest; index++) {
        tsri_span own = tsri_slice_of(tsri_block(call, call->rank), length, index);
        tsr_place total = has_output ? TSRI_OUTPUT(own.at) : TSRI_SCRATCH(0);
        scatter(call, steps, length, index);
        if (reduce_all(call, steps, own, total) != TSR_OK)
            return TSR_ERR_NOMEM;
        tsr_steps_next_round(steps);
        if (call->collective == TSR_ALL_REDUCE)
            send_to_all(call, steps, total, own.count);
        if (has_output)
            gather(call, steps, length, index);
        else
            tsr_steps_copy(steps, total, TSRI_PEER(call->root), own.count);
        tsr_steps_next_round(steps);
    }
    return TSR_OK;
}
