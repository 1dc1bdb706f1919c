#include "checkpoint/filler.h"

#include "base/memory.h"
#include "base/status.h"

typedef struct tsri_filler_move {
    const tsr_move *move;
    const tsr_strides *strides;
    tsri_slices slices; /* Between chunks. */
} filler_move;

tsr_status tsri_filler_add(tsri_filler *f, tsri_lowered *lowering, const tsri_named_chunks *sources,
                           const tsri_named_chunks *targets)
{
    f->lowerings[f->lowering_count++] = lowering;
    size_t count = lowering->count;
    filler_move *moves =
        tsri_grow(f->moves, &f->move_capacity, f->move_count + count + 1, sizeof *moves);
    if (!moves)
        return TSR_ERR_NOMEM;
    f->moves = moves;
    for (size_t i = 0; i < count; i++) {
        tsri_slices slices = lowering->slices[i];
        slices.target = targets->chunks[slices.target];
        if (slices.source != TSR_PADDING)
            slices.source = sources->chunks[slices.source];
        moves[f->move_count++] = (filler_move){&lowering->moves[i], &lowering->strides[i], slices};
    }
    return TSR_OK;
}

tsr_status tsri_filler_map(tsri_filler *f, const tsr_mapping *mapping, bool is_extra,
                           const tsri_chunks *targets)
{
    tsri_named_chunks from = {0};
    tsri_named_chunks to = {0};
    tsri_lowered *lowering;
    tsr_status status = tsri_chunks_name(&f->old, is_extra, TSRI_WIDE_SOURCES, &from);
    if (status == TSR_OK &&
        (status = tsri_chunks_name(targets, is_extra, TSRI_WIDE_TARGETS, &to)) == TSR_OK &&
        (status = tsri_mapping_lower(is_extra ? NULL : mapping, 0, from.count, from.tensors,
                                     to.count, to.tensors, false, &lowering)) == TSR_OK)
        status = tsri_filler_add(f, lowering, &from, &to);
    tsri_named_chunks_finish(&from);
    tsri_named_chunks_finish(&to);
    return status;
}

/* A new chunk's moves are of one lowering, so their addresses keep their order. */
static int by_chunks(const void *a, const void *b)
{
    const filler_move *x = a;
    const filler_move *y = b;
    if (x->slices.target != y->slices.target)
        return x->slices.target < y->slices.target ? -1 : 1;
    if (x->slices.source != y->slices.source)
        return x->slices.source < y->slices.source ? -1 : 1;
    return (x->move > y->move) - (x->move < y->move);
}

tsr_status tsri_filler_settle(tsri_filler *f, size_t new_count)
{
    f->in_hand = SIZE_MAX;
    f->first_moves = tsri_calloc(new_count + 1, sizeof *f->first_moves);
    f->summers = tsri_calloc(f->old.count, sizeof *f->summers);
    f->source = tsri_calloc(f->old.longest, 1);
    if (!f->first_moves || !f->summers || !f->source)
        return TSR_ERR_NOMEM;
    if (f->move_count)
        qsort(f->moves, f->move_count, sizeof *f->moves, by_chunks);
    for (size_t i = 0; i < f->old.count; i++)
        f->summers[i] = SIZE_MAX;
    for (size_t i = f->move_count; i--;) {
        const tsri_slices *slices = &f->moves[i].slices;
        f->first_moves[slices->target + 1]++;
        if (slices->source != TSR_PADDING) {
            f->summers[slices->source] = i;
            f->supply.is_used[f->old.items[slices->source].tensor->index] = true;
        }
    }
    for (size_t i = 0; i < new_count; i++)
        f->first_moves[i + 1] += f->first_moves[i];
    TSRI_TRY(tsri_supply_settle(&f->supply, &f->old));
    return tsr_context_create_threads(1, NULL, &f->context);
}

static tsr_status fetch(tsri_filler *f, size_t chunk, bool is_first)
{
    if (f->in_hand == chunk && !is_first)
        return TSR_OK;
    f->in_hand = SIZE_MAX;
    TSRI_TRY(tsri_supply_read(&f->supply, &f->old.items[chunk], is_first, f->source));
    f->in_hand = chunk;
    return TSR_OK;
}

tsr_status tsri_filler_fill(tsri_filler *f, size_t chunk, bool is_final, char *data)
{
    static const uint64_t zeros[2];
    for (size_t i = f->first_moves[chunk]; i < f->first_moves[chunk + 1]; i++) {
        const filler_move *m = &f->moves[i];
        tsr_buffers buffers = {.source = zeros};
        buffers.target = data + m->slices.target_offset;
        if (m->slices.source != TSR_PADDING) {
            TSRI_TRY(fetch(f, m->slices.source, is_final && f->summers[m->slices.source] == i));
            buffers.source = f->source + m->slices.source_offset;
        }
        tsr_reshard_opts opts = {sizeof opts, .strides = m->strides};
        TSRI_TRY(tsr_reshard(f->context, 1, m->move, &buffers, &opts));
    }
    return TSR_OK;
}

tsr_status tsri_filler_read_rest(tsri_filler *f, int rank, int ranks)
{
    for (size_t i = (size_t)rank; i < f->old.count; i += (size_t)ranks)
        if (f->summers[i] == SIZE_MAX && f->supply.is_whole[f->old.items[i].tensor->index])
            TSRI_TRY(fetch(f, i, true));
    return TSR_OK;
}

void tsri_filler_finish(tsri_filler *f)
{
    tsr_context_destroy(f->context);
    for (int i = 0; i < f->lowering_count; i++)
        tsri_lowered_destroy(f->lowerings[i]);
    tsri_chunks_finish(&f->old);
    tsri_supply_finish(&f->supply);
    free(f->moves);
    free(f->first_moves);
    free(f->summers);
    free(f->source);
}
