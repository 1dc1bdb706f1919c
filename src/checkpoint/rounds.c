/* Running a transfer. A failure is carried to the next vote, where all ranks learn of it. */
#include "base/clock.h"
#include "base/memory.h"
#include "checkpoint/ranks.h"
#include "checkpoint/transfer.h"
#include "comm/lock.h"
#include "reshard/executor.h"
#include "sync/weight.h"

enum {
    INTERRUPT_NS = 50000000
};

/* The moves of one round in one kind of memory. */
typedef struct batch {
    size_t count;
    tsr_move *moves;
    tsr_strides *strides;
    tsr_buffers *buffers;
    tsr_layout **layouts; /* Of the chunks, on their owners. */
    tsr_plan *plan;
} batch;

static void finish_batch(batch *b)
{
    for (size_t i = 0; b->layouts && i < b->count; i++)
        tsr_layout_destroy(b->layouts[i]);
    tsr_plan_destroy(b->plan);
    free(b->moves);
    free(b->strides);
    free(b->buffers);
    free((void *)b->layouts);
}

static tsr_status add_move(const tsri_transfer *t, const tsri_link *link, batch *b, size_t i)
{
    char *window = t->window.block->data;
    char *in_tensor = window;
    if (link->tensor != TSR_PADDING) {
        char *data = tsri_tensor_in_role(&t->tensors[link->tensor], link->role)->data;
        in_tensor = data ? data + link->tensor_offset : NULL;
    }
    tsr_move *move = &b->moves[i];
    *move = *link->move;
    b->strides[i] = *link->strides;
    if (link->chunk == TSRI_NO_CHUNK) {
        b->buffers[i] = (tsr_buffers){window, in_tensor};
        return TSR_OK;
    }
    const tsri_duty *duty = &t->duties[link->chunk];
    char *in_chunk =
        duty->owner == t->context->rank ? window + duty->place + link->chunk_offset : NULL;
    TSRI_TRY(tsri_layout_on(duty->owner, tsr_layout_ndim(move->to), tsr_layout_shape(move->to),
                            &b->layouts[i]));
    if (t->is_save)
        move->to = b->layouts[i];
    if (!t->is_save || link->tensor == TSR_PADDING)
        move->from = b->layouts[i];
    b->buffers[i] =
        t->is_save ? (tsr_buffers){in_tensor, in_chunk} : (tsr_buffers){in_chunk, in_tensor};
    return TSR_OK;
}

static tsr_status plan_batch(const tsri_transfer *t, const tsri_link *links, batch *b)
{
    b->moves = tsri_calloc(b->count, sizeof *b->moves);
    b->strides = tsri_calloc(b->count, sizeof *b->strides);
    b->buffers = tsri_calloc(b->count, sizeof *b->buffers);
    b->layouts = (tsr_layout **)tsri_calloc(b->count, sizeof(tsr_layout *));
    if (!b->moves || !b->strides || !b->buffers || !b->layouts)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < b->count; i++)
        TSRI_TRY(add_move(t, &links[i], b, i));
    /* A Partial tensor is saved with the same bits whatever the back end. */
    tsr_plan_opts opts = {sizeof opts, t->moves_limit, .reproducible = t->is_save};
    TSRI_TRY(tsr_context_fill_plan_opts(t->context, &opts));
    return tsr_plan_create(b->count, b->moves, &opts, &b->plan);
}

static tsr_status run_batch(const tsri_transfer *t, const batch *b, tsr_memory memory)
{
    tsr_executor_opts opts = {sizeof opts, b->strides, .memory = memory};
    tsr_executor *executor;
    TSRI_TRY(tsr_executor_create(t->context, b->plan, &opts, &executor));
    /* A load's targets are too long for the cache, which the window needs; a save's is the window.
     */
    if (executor->run)
        tsri_run_expect_written(executor->run, t->is_save ? 0 : t->round_count * t->window_bytes);
    tsr_status status = tsr_executor_run(executor, b->buffers, t->stream);
    if (status != TSR_OK) /* The other ranks may have started. */
        tsr_context_abort(t->context, tsr_last_error());
    tsr_executor_destroy(executor);
    return status;
}

tsr_status tsri_check_interrupt(tsr_context *context)
{
    const tsr_context_opts *opts = &context->opts;
    TSRI_LOCK(context);
    if (!opts->check_interrupt || tsri_now_ns() - context->interrupt_checked_ns < INTERRUPT_NS)
        return TSR_OK;
    context->interrupt_checked_ns = tsri_now_ns();
    if (opts->check_interrupt(opts->interrupt_user) != TSR_OK)
        tsri_context_abort(context, tsr_last_error());
    return tsri_context_check(context);
}

typedef struct runner {
    const tsri_transfer *transfer;
    tsri_chunk_visit visit;
    void *user;
    tsr_status status; /* Since the last vote. */
    size_t next_own;
    size_t next_link;
} runner;

static void visit_round(runner *r, size_t round)
{
    const tsri_transfer *t = r->transfer;
    for (; r->status == TSR_OK && r->next_own < t->own_count; r->next_own++) {
        size_t chunk = t->own[r->next_own];
        if (t->duties[chunk].round != round)
            break;
        r->status = r->visit(r->user, &t->chunks.items[chunk],
                             t->window.block->data + t->duties[chunk].place);
    }
    if (r->status == TSR_OK)
        r->status = tsri_check_interrupt(t->context);
}

/* Fails only if a vote does. */
static tsr_status move_round(runner *r, size_t round)
{
    const tsri_transfer *t = r->transfer;
    while (r->next_link < t->link_count && t->links[r->next_link].round == round) {
        const tsri_link *first = &t->links[r->next_link];
        batch b = {0};
        for (; r->next_link < t->link_count && first[b.count].round == round &&
               first[b.count].memory == first->memory;
             r->next_link++)
            b.count++;
        tsr_status vote =
            tsri_ranks_vote(t->context, r->status == TSR_OK ? plan_batch(t, first, &b) : r->status);
        if (vote == TSR_OK)
            r->status = run_batch(t, &b, first->memory);
        finish_batch(&b);
        TSRI_TRY(vote);
    }
    return TSR_OK;
}

tsr_status tsri_transfer_run(tsri_transfer *t, tsr_status status, tsri_chunk_visit visit,
                             void *user)
{
    runner r = {t, visit, user, .status = status};
    for (size_t round = 0; round < t->round_count; round++) {
        if (!t->is_save)
            visit_round(&r, round);
        TSRI_TRY(move_round(&r, round));
        if (t->is_save)
            visit_round(&r, round);
    }
    return tsri_ranks_vote(t->context, r.status);
}
