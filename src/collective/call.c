#include "collective/call.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    CUT_ALIGNMENT = 16 /* Elements: blocks of f32 then share no cache line. */
};

static const char *const names[TSRI_COLLECTIVE_END] = {"all_gather", "reduce_scatter", "all_reduce",
                                                       "all_to_all", "broadcast",      "reduce",
                                                       "gather",     "scatter"};

const char *tsr_collective_name(tsr_collective collective)
{
    return (unsigned)collective < TSRI_COLLECTIVE_END ? names[collective] : NULL;
}

static bool spells(const char *text, const char *name)
{
    for (; *name; name++) {
        if (*name == '_')
            text += *text == '_' || *text == '-';
        else if (tolower((unsigned char)*text++) != *name)
            return false;
    }
    return !*text;
}

tsr_status tsr_collective_from_text(const char *text, tsr_collective *out)
{
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(out);
    for (int i = 0; i < TSRI_COLLECTIVE_END; i++) {
        if (spells(text, names[i])) {
            *out = (tsr_collective)i;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID,
                     "\"%.64s\" is not all_gather, reduce_scatter, all_reduce, all_to_all, "
                     "broadcast, reduce, gather or scatter",
                     text);
}

int64_t tsri_call_shift(const tsr_call *call)
{
    return tsri_collective_gathers(call->collective)    ? call->blocks[call->rank]
           : tsri_collective_scatters(call->collective) ? -call->blocks[call->rank]
                                                        : 0;
}

static tsr_status join_blocks(int size, int64_t count, const int64_t *counts, int64_t *blocks)
{
    blocks[0] = 0;
    for (int rank = 0; rank < size; rank++) {
        int64_t length = counts ? counts[rank] : count;
        if (length < 0 && counts)
            return tsri_fail(TSR_ERR_INVALID, "the count for rank %d is %" PRId64, rank, length);
        if (length < 0)
            return tsri_fail(TSR_ERR_INVALID, "the count is %" PRId64, length);
        if (length > TSRI_MOST_ELEMENTS - blocks[rank])
            return tsri_fail(TSR_ERR_INVALID, "a count of %" PRId64 " makes the buffer too long",
                             length);
        blocks[rank + 1] = blocks[rank] + length;
    }
    return TSR_OK;
}

static void split_whole(int size, int64_t count, int64_t *blocks)
{
    int64_t length = (int64_t)tsri_round_up((uint64_t)tsri_ceil_div(count, size),
                                            count >= size * CUT_ALIGNMENT * 16 ? CUT_ALIGNMENT : 1);
    for (int rank = 0; rank <= size; rank++)
        blocks[rank] = TSRI_MIN(rank * length, count);
}

tsr_status tsri_call_cut(tsr_call *call, int64_t count, const int64_t *counts,
                         const int64_t *receive_counts, int64_t *room)
{
    bool whole = tsri_collective_is_whole(call->collective);
    call->blocks = call->receive_blocks = room;
    call->uneven = counts != NULL;
    TSRI_TRY(join_blocks(whole ? 1 : call->size, count, counts, room));
    if (whole)
        split_whole(call->size, count, room);
    call->bytes = receive_counts ? 0 : (uint64_t)room[call->size] * tsr_dtype_size(call->dtype);
    if (!receive_counts)
        return TSR_OK;
    call->receive_blocks = room + call->size + 1;
    return join_blocks(call->size, 0, receive_counts, room + call->size + 1);
}

tsr_status tsri_number_nodes(int size, int *nodes, int limit, int *node_count)
{
    int *numbers = tsri_calloc((size_t)limit, sizeof *numbers); /* One more than each. */
    if (!numbers)
        return TSR_ERR_NOMEM;
    *node_count = 0;
    for (int rank = 0; rank < size; rank++) {
        if (!numbers[nodes[rank]])
            numbers[nodes[rank]] = ++*node_count;
        nodes[rank] = numbers[nodes[rank]] - 1;
    }
    free(numbers);
    return TSR_OK;
}
