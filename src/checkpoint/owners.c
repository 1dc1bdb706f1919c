/* Which rank reads or writes each chunk, and when. Every rank works out the same answer. */
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "checkpoint/transfer.h"
#include "comm/lock.h"

enum {
    CHUNK_ALIGNMENT = 64
};

typedef struct rank_state {
    uint64_t load; /* The bytes that it owns. */
    int64_t held;  /* Elements of the chunk at hand. */
    size_t round;  /* The last in which it has a chunk, */
    size_t used;   /* and how much of that window is taken. */
} rank_state;

typedef struct scheduler {
    tsri_transfer *transfer;
    rank_state *ranks;
    int *holders; /* Of the chunk at hand. */
    int holder_count;
    size_t longest_window; /* Of this rank. */
} scheduler;

static int compare(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

/* The links of one tensor and chunk are in one lowering, so the addresses keep their order. */
static int by_chunk(const void *a, const void *b)
{
    const tsri_link *x = a;
    const tsri_link *y = b;
    if (x->chunk != y->chunk)
        return compare(x->chunk, y->chunk);
    return x->tensor != y->tensor ? compare(x->tensor, y->tensor)
                                  : compare((uintptr_t)x->move, (uintptr_t)y->move);
}

static int by_round(const void *a, const void *b)
{
    const tsri_link *x = a;
    const tsri_link *y = b;
    if (x->round != y->round)
        return compare(x->round, y->round);
    return x->memory != y->memory ? compare(x->memory, y->memory) : by_chunk(a, b);
}

static void add_holders(scheduler *s, const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    for (int position = 0; position < tsr_mesh_size(mesh); position++) {
        int rank = tsr_mesh_rank(mesh, position);
        int64_t count = tsr_layout_local_count(layout, rank);
        if (count && !s->ranks[rank].held)
            s->holders[s->holder_count++] = rank;
        s->ranks[rank].held += count;
    }
}

/* The least loaded of the ranks that hold about as much of the chunk as any does. So replicas share
 * the work, and a shard stays where it is. */
static int choose_owner(scheduler *s)
{
    if (!s->holder_count)
        for (; s->holder_count < s->transfer->context->size; s->holder_count++)
            s->holders[s->holder_count] = s->holder_count;
    int64_t most = 0;
    for (int i = 0; i < s->holder_count; i++)
        most = TSRI_MAX(most, s->ranks[s->holders[i]].held);
    int owner = -1;
    for (int i = 0; i < s->holder_count; i++) {
        rank_state *rank = &s->ranks[s->holders[i]];
        if (rank->held >= most - most / 2 && (owner < 0 || rank->load < s->ranks[owner].load))
            owner = s->holders[i];
        rank->held = 0;
    }
    s->holder_count = 0;
    return owner;
}

static void choose_owners(scheduler *s, const bool *whole)
{
    tsri_transfer *t = s->transfer;
    size_t next = 0;
    for (size_t i = 0; i < t->chunks.count; i++) {
        const tsri_chunk *chunk = &t->chunks.items[i];
        bool is_wanted = chunk->bytes && whole[chunk->tensor->index];
        for (; next < t->link_count && t->links[next].chunk == i; next++) {
            is_wanted = true;
            if (t->links[next].tensor != TSR_PADDING)
                add_holders(s, tsri_tensor_side(t, &t->links[next]));
        }
        t->duties[i].owner = is_wanted ? choose_owner(s) : -1;
        if (is_wanted)
            s->ranks[t->duties[i].owner].load += chunk->bytes;
    }
}

static void place_chunk(scheduler *s, size_t index)
{
    tsri_transfer *t = s->transfer;
    tsri_duty *duty = &t->duties[index];
    rank_state *owner = &s->ranks[duty->owner];
    size_t bytes = tsri_round_up(t->chunks.items[index].bytes, CHUNK_ALIGNMENT);
    if (TSRI_ZEROS_BYTES + owner->used + bytes > t->window_bytes) {
        owner->round++;
        owner->used = 0;
    }
    duty->round = owner->round;
    duty->place = TSRI_ZEROS_BYTES + owner->used;
    owner->used += bytes;
    t->round_count = TSRI_MAX(t->round_count, duty->round + 1);
    if (duty->owner == t->context->rank) {
        t->own[t->own_count++] = index;
        s->longest_window = TSRI_MAX(s->longest_window, duty->place + bytes);
    }
}

/* A local file system lets only one write into a file at a time. So in a save, each rank starts at
 * its own point in the checkpoint, and goes round. */
static void place_chunks(scheduler *s)
{
    tsri_transfer *t = s->transfer;
    size_t stagger = t->is_save ? t->chunks.count / (size_t)t->context->size : 0;
    t->round_count = 1;
    for (int is_wrapped = 0; is_wrapped <= 1; is_wrapped++)
        for (size_t i = 0; i < t->chunks.count; i++)
            if (t->duties[i].owner >= 0 && (i < stagger * (size_t)t->duties[i].owner) == is_wrapped)
                place_chunk(s, i);
}

static tsr_status schedule(scheduler *s, const bool *whole)
{
    tsri_transfer *t = s->transfer;
    if (t->link_count)
        qsort(t->links, t->link_count, sizeof *t->links, by_chunk);
    choose_owners(s, whole);
    place_chunks(s);
    for (size_t i = 0; i < t->link_count; i++)
        t->links[i].round =
            t->links[i].chunk == TSRI_NO_CHUNK ? 0 : t->duties[t->links[i].chunk].round;
    if (t->link_count)
        qsort(t->links, t->link_count, sizeof *t->links, by_round);

    /* A device's kernels reach pinned memory, so one window serves tensors of both kinds. */
    TSRI_LOCK(t->context);
    TSRI_TRY(tsri_context_check(t->context));
    TSRI_TRY(tsri_scratch_claim(t->context, NULL,
                                t->uses[TSR_MEMORY_CUDA] ? TSR_MEMORY_PINNED : TSR_MEMORY_HOST,
                                s->longest_window, &t->window));
    memset(t->window.block->data, 0, TSRI_ZEROS_BYTES);
    return TSR_OK;
}

tsr_status tsri_transfer_schedule(tsri_transfer *t, const bool *whole)
{
    size_t ranks = (size_t)t->context->size;
    scheduler s = {.transfer = t,
                   .ranks = tsri_calloc(ranks, sizeof *s.ranks),
                   .holders = tsri_calloc(ranks, sizeof *s.holders),
                   .longest_window = TSRI_ZEROS_BYTES};
    t->duties = tsri_calloc(t->chunks.count, sizeof *t->duties);
    t->own = tsri_calloc(t->chunks.count, sizeof *t->own);
    tsr_status status =
        s.ranks && s.holders && t->duties && t->own ? schedule(&s, whole) : TSR_ERR_NOMEM;
    free(s.ranks);
    free(s.holders);
    return status;
}
