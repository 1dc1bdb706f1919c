#include "collective/blocks.h"

/* The phases of a round. Without buffering there is only the second. */
enum {
    SAVE,
    MOVE,
    RESTORE,
    PHASES
};

/* Some bytes of an input or an output. */
typedef struct span {
    uint64_t at;
    uint64_t bytes;
} span;

static bool is_sliced(const tsri_block_exchange *e, const tsri_blocks *b, int rank)
{
    return rank != e->group->rank && (b->counts->sliced[rank] || b->counts->sliced[e->group->rank]);
}

static uint64_t block_bytes(const tsri_blocks *b, tsr_area area, int rank)
{
    return b->starts[area][rank + 1] - b->starts[area][rank];
}

/* What a round moves of the block for or from a rank. */
static span span_of(const tsri_block_exchange *e, const tsri_blocks *b, tsr_area area, int rank,
                    uint64_t round)
{
    uint64_t bytes = block_bytes(b, area, rank);
    uint64_t each = is_sliced(e, b, rank) ? e->slice_bytes : bytes;
    uint64_t skipped = TSRI_MIN(tsri_saturating_mul(round, each), bytes);
    return (span){b->starts[area][rank] + skipped, TSRI_MIN(each, bytes - skipped)};
}

static void lay_out(tsri_block_exchange *e, tsri_blocks *b)
{
    const tsri_counts *counts = b->counts;
    uint64_t *in = b->starts[TSR_AREA_INPUT];
    uint64_t *out = b->starts[TSR_AREA_OUTPUT];
    int size = e->group->size;
    b->moves = !b->has_native;
    for (int rank = 0; rank < size; rank++) {
        uint64_t sent = (uint64_t)counts->sent[rank] * b->element_bytes;
        uint64_t received = (uint64_t)counts->received[rank] * b->element_bytes;
        in[rank + 1] = in[rank] + sent;
        out[rank + 1] = out[rank] + received;
        b->moves |= counts->sliced[rank];
        if (is_sliced(e, b, rank)) {
            uint64_t slices = (TSRI_MAX(sent, received) + e->slice_bytes - 1) / e->slice_bytes;
            e->rounds = TSRI_MAX(e->rounds, slices);
        }
    }
    b->buffering = !b->in_place                     ? TSRI_UNBUFFERED
                   : counts->sliced[e->group->rank] ? TSRI_BUFFER_SLICES
                   : in[size] <= out[size]          ? TSRI_BUFFER_INPUT
                                                    : TSRI_BUFFER_OUTPUT;
    e->buffers |= b->in_place;
}

/* Where the slice for the rank `distance` places on waits. */
static char *saved_slice(const tsri_block_exchange *e, char *scratch, int distance)
{
    return scratch + (uint64_t)(distance - 1) * e->slice_bytes;
}

static void save(const tsri_block_exchange *e, const tsri_blocks *b, uint64_t round,
                 tsri_refill *refill)
{
    char *scratch = refill->scratch + b->scratch_offset;
    int size = e->group->size;
    if (b->buffering == TSRI_BUFFER_INPUT && round == 0)
        tsri_variable_copy(refill->phase, b->input, scratch, b->starts[TSR_AREA_INPUT][size]);
    for (int distance = 1; b->buffering == TSRI_BUFFER_SLICES && distance < size; distance++) {
        span s = span_of(e, b, TSR_AREA_INPUT, tsri_group_rank_after(e->group, distance), round);
        tsri_variable_copy(refill->phase, b->input + s.at, saved_slice(e, scratch, distance),
                           s.bytes);
    }
}

/* An empty buffer may be NULL, so only a span with bytes has an address. */
static char *address(char *buffer, span s)
{
    return s.bytes ? buffer + s.at : NULL;
}

/* Each rank starts with the one after it, so that not all descend on the same peer. */
static void move(const tsri_block_exchange *e, const tsri_blocks *b, uint64_t round,
                 tsri_refill *refill)
{
    const tsr_group *group = e->group;
    char *scratch = b->in_place ? refill->scratch + b->scratch_offset : NULL;
    char *input = b->buffering == TSRI_BUFFER_INPUT ? scratch : b->input;
    char *output = b->buffering == TSRI_BUFFER_OUTPUT ? scratch : b->output;
    bool sliced = b->buffering == TSRI_BUFFER_SLICES;
    for (int distance = 0; distance < group->size; distance++) {
        int to = tsri_group_rank_after(group, distance);
        int from = tsri_group_rank_after(group, group->size - distance);
        span in = span_of(e, b, TSR_AREA_INPUT, to, round);
        span out = span_of(e, b, TSR_AREA_OUTPUT, from, round);
        if (distance) {
            tsri_variable_send(refill->phase, to,
                               sliced ? saved_slice(e, scratch, distance) : address(input, in),
                               in.bytes);
            tsri_variable_receive(refill->phase, from, address(output, out), out.bytes);
        } else if (!sliced) {
            tsri_variable_copy(refill->phase, address(input, in), address(output, out), in.bytes);
        }
        /* A slice replaces one that has just been read, so its lines are in the cache. */
        refill->written_bytes += sliced ? 0 : out.bytes;
    }
}

static void restore(const tsri_block_exchange *e, const tsri_blocks *b, uint64_t round,
                    tsri_refill *refill)
{
    if (b->buffering == TSRI_BUFFER_OUTPUT && round == e->rounds - 1)
        tsri_variable_copy(refill->phase, refill->scratch + b->scratch_offset, b->output,
                           b->starts[TSR_AREA_OUTPUT][e->group->size]);
}

tsr_status tsri_exchange_blocks(void *exchange, tsri_refill *refill)
{
    tsri_block_exchange *e = exchange;
    if (!e->phases) {
        e->rounds = 1;
        e->buffers = false;
        for (size_t call = 0; call < e->call_count; call++)
            lay_out(e, &e->calls[call]);
    }
    uint64_t round = e->buffers ? e->phases / PHASES : e->phases;
    uint64_t phase = e->buffers ? e->phases % PHASES : MOVE;
    e->phases++;
    if (round == e->rounds) {
        refill->result = TSRI_END_STAGE;
        return TSR_OK;
    }
    refill->serial = (uint32_t)tsri_hash(1, round);
    for (const tsri_blocks *b = e->calls; b < e->calls + e->call_count; b++) {
        if (phase == SAVE && b->in_place)
            save(e, b, round, refill);
        if (phase == MOVE && b->moves)
            move(e, b, round, refill);
        if (phase == RESTORE)
            restore(e, b, round, refill);
    }
    return TSR_OK;
}
