/* Algorithms in which a rank sends to one other and receives from one other at a time. */
#include "collective/algorithms/algorithms.h"

enum {
    SLICE_BYTES = 256 << 10,
    MOST_SLICES = 256
};

/* A block's total sets out from the rank after its owner and gains a term at each stop. */
static void reduce_round_the_ring(const tsr_call *call, tsr_steps *steps)
{
    int64_t longest = tsri_longest_block(call);
    tsri_span block = tsri_block(call, tsri_rank_after(call, -1));
    tsr_place total = TSRI_INPUT(block.at);
    if (call->size == 1)
        tsr_steps_reduce(steps, 1, &total, TSRI_OUTPUT(0), block.count);
    for (int stop = 1; stop < call->size; stop++) {
        tsr_steps_copy(steps, total, TSRI_PEER(tsri_rank_after(call, 1)), block.count);
        block = tsri_block(call, tsri_rank_after(call, -1 - stop));
        total = stop == call->size - 1 ? tsri_own_output(call, block.at)
                                       : TSRI_SCRATCH((stop - 1) % 2 * longest);
        tsr_place terms[] = {TSRI_PEER(tsri_rank_after(call, -1)), TSRI_INPUT(block.at)};
        tsr_steps_reduce(steps, 2, terms, total, block.count);
        tsr_steps_next_round(steps);
    }
}

static void gather_round_the_ring(const tsr_call *call, tsr_steps *steps)
{
    tsri_span block = tsri_block(call, call->rank);
    tsr_place held = TSRI_OUTPUT(block.at);
    if (call->collective == TSR_ALL_GATHER) {
        tsr_steps_copy(steps, TSRI_INPUT(0), held, block.count);
        held = TSRI_INPUT(0);
    }
    for (int stop = 1; stop < call->size; stop++) {
        tsr_steps_copy(steps, held, TSRI_PEER(tsri_rank_after(call, 1)), block.count);
        block = tsri_block(call, tsri_rank_after(call, -stop));
        held = TSRI_OUTPUT(block.at);
        tsr_steps_copy(steps, TSRI_PEER(tsri_rank_after(call, -1)), held, block.count);
        tsr_steps_next_round(steps);
    }
}

/* In round d, each rank sends to the one d places on. */
static void exchange_by_distance(const tsr_call *call, tsr_steps *steps)
{
    tsri_span own = tsri_block(call, call->rank);
    tsr_steps_copy(steps, TSRI_INPUT(own.at), TSRI_OUTPUT(call->receive_blocks[call->rank]),
                   own.count);
    for (int distance = 1; distance < call->size; distance++) {
        int to = tsri_rank_after(call, distance);
        int from = tsri_rank_after(call, -distance);
        tsr_steps_copy(steps, TSRI_INPUT(call->blocks[to]), TSRI_PEER(to),
                       tsri_block_length(call->blocks, to));
        tsr_steps_copy(steps, TSRI_PEER(from), TSRI_OUTPUT(call->receive_blocks[from]),
                       tsri_block_length(call->receive_blocks, from));
        tsr_steps_next_round(steps);
    }
}

/* Slices follow each other down a chain from the root. */
static void broadcast_down_a_chain(const tsr_call *call, tsr_steps *steps)
{
    tsri_span whole = {0, call->blocks[call->size]};
    int64_t length = tsri_slice_length(call, whole.count, SLICE_BYTES, MOST_SLICES);
    int place = tsri_rank_after(call, -call->root);
    for (int64_t round = 0; (round - place) * length < whole.count; round++) {
        tsri_span out = tsri_slice_of(whole, length, round - place);
        tsri_span in = place ? tsri_slice_of(whole, length, round - place + 1) : out;
        if (place < call->size - 1)
            tsr_steps_copy(steps, place ? TSRI_OUTPUT(out.at) : TSRI_INPUT(out.at),
                           TSRI_PEER(tsri_rank_after(call, 1)), out.count);
        tsr_steps_copy(steps, place ? TSRI_PEER(tsri_rank_after(call, -1)) : TSRI_INPUT(in.at),
                       TSRI_OUTPUT(in.at), in.count);
        tsr_steps_next_round(steps);
    }
}

/* The totals of slices follow each other up a chain that ends at the root. */
static void reduce_up_a_chain(const tsr_call *call, tsr_steps *steps)
{
    tsri_span whole = {0, call->blocks[call->size]};
    int64_t length = tsri_slice_length(call, whole.count, SLICE_BYTES, MOST_SLICES);
    int place = tsri_rank_after(call, -call->root - 1);
    bool is_root = call->rank == call->root;
    if (call->size == 1)
        tsr_steps_reduce(steps, 1, &TSRI_INPUT(0), TSRI_OUTPUT(0), whole.count);
    for (int64_t index = -place; index * length < whole.count; index++) {
        tsri_span out = tsri_slice_of(whole, length, index);
        tsri_span in = tsri_slice_of(whole, length, index + 1);
        tsr_place terms[] = {TSRI_PEER(tsri_rank_after(call, -1)), TSRI_INPUT(in.at)};
        if (!is_root)
            tsr_steps_copy(steps, place ? TSRI_SCRATCH(index % 2 * length) : TSRI_INPUT(out.at),
                           TSRI_PEER(tsri_rank_after(call, 1)), out.count);
        if (place)
            tsr_steps_reduce(steps, 2, terms,
                             is_root ? TSRI_OUTPUT(in.at) : TSRI_SCRATCH((index + 1) % 2 * length),
                             in.count);
        tsr_steps_next_round(steps);
    }
}

/* In round d, the root of a gather or a scatter meets the rank d places on. */
static void meet_the_root_in_turn(const tsr_call *call, tsr_steps *steps)
{
    bool is_root = call->rank == call->root;
    for (int distance = 0; distance < call->size; distance++) {
        int owner = (call->root + distance) % call->size;
        bool is_owner = call->rank == owner;
        tsri_span block = tsri_block(call, owner);
        if (call->collective == TSR_GATHER && (is_root || is_owner))
            tsr_steps_copy(steps, is_owner ? TSRI_INPUT(0) : TSRI_PEER(owner),
                           is_root ? TSRI_OUTPUT(block.at) : TSRI_PEER(call->root), block.count);
        else if (is_root || is_owner)
            tsr_steps_copy(steps, is_root ? TSRI_INPUT(block.at) : TSRI_PEER(call->root),
                           is_owner ? TSRI_OUTPUT(0) : TSRI_PEER(owner), block.count);
        if (distance)
            tsr_steps_next_round(steps);
    }
}

tsr_status tsri_ring_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    (void)user;
    if (call->collective == TSR_REDUCE)
        reduce_up_a_chain(call, steps);
    if (call->collective == TSR_GATHER || call->collective == TSR_SCATTER)
        meet_the_root_in_turn(call, steps);
    if (call->collective == TSR_REDUCE_SCATTER || call->collective == TSR_ALL_REDUCE)
        reduce_round_the_ring(call, steps);
    if (call->collective == TSR_ALL_GATHER || call->collective == TSR_ALL_REDUCE)
        gather_round_the_ring(call, steps);
    if (call->collective == TSR_ALL_TO_ALL)
        exchange_by_distance(call, steps);
    if (call->collective == TSR_BROADCAST)
        broadcast_down_a_chain(call, steps);
    return TSR_OK;
}
