/* Finds the stages in which every move is a collective of equal, rectangular pieces. Each rank
 * judges its own part; a step is native only if all of them can. */
#include "comm/shm/attach.h"
#include "reshard/run/executor.h"

enum {
    /* A reduction in place keeps this much staging at most, for buffers that are misaligned. */
    SPARE_STAGING_BYTES = 4 << 20
};

typedef struct survey {
    tsr_executor *executor;
    const tsri_route *route;
    const tsri_hop *first;
    const tsri_hop *last;
    tsri_collective *collective;
    tsri_arena scratch;
} survey;

/* A rank's cell in the tensor's own dimensions. False unless it is one box with elements. */
static bool find_box(survey *s, const tsri_tiling *tiling, int rank, tsri_piece *box)
{
    int position = tsr_mesh_position(tiling->mesh, rank);
    if (position < 0)
        return false;
    tsri_arena_mark mark = s->scratch.top;
    tsri_region cell;
    tsri_tiling_cell(tiling, position, &s->scratch, &cell);
    bool is_box = tsri_region_volume(&cell) > 0;
    for (int d = 0; d < tiling->ndim; d++) {
        is_box &= cell.dim[d].count == 1;
        box->start[d] = cell.dim[d].hull.begin;
        box->extent[d] = cell.dim[d].length;
    }
    tsri_arena_rewind(&s->scratch, mark);
    return is_box;
}

static int64_t volume(const tsri_piece *box, int ndim)
{
    int64_t count = 1;
    for (int d = 0; d < ndim; d++)
        count *= box->extent[d];
    return count;
}

/* What goes from one rank to another, placed in the local tensor that holds `within`. */
static bool find_piece(survey *s, int from, int to, const tsri_piece *within, tsri_piece *piece)
{
    tsri_piece have = {0};
    tsri_piece need = {0};
    if (!find_box(s, &s->first->from, from, &have) || !find_box(s, &s->last->to, to, &need))
        return false;
    for (int d = 0; d < s->first->from.ndim; d++) {
        int64_t begin = TSRI_MAX(have.start[d], need.start[d]);
        int64_t end = TSRI_MIN(have.start[d] + have.extent[d], need.start[d] + need.extent[d]);
        piece->start[d] = begin - within->start[d];
        piece->extent[d] = TSRI_MAX(end - begin, 0);
    }
    return true;
}

static bool is_contiguous(const tsri_native_move *move, const tsri_side *side,
                          const int64_t *stride)
{
    size_t size = tsr_dtype_size(move->dtype);
    bool contiguous = side->dtype == move->dtype;
    for (int i = 0; i < side->piece_count; i++) {
        int64_t offset = 0;
        for (int d = 0; d < move->ndim; d++)
            offset += (side->pieces[i].start[d] - side->pieces[0].start[d]) * stride[d];
        int outer;
        tsri_run_bytes(move->ndim, side->pieces[i].extent, stride, size, &outer);
        contiguous &= outer == 0 && offset == i * move->count * (int64_t)size;
    }
    return contiguous;
}

static bool describe_side(survey *s, tsri_native_move *move, bool is_input)
{
    const tsri_collective *collective = s->collective;
    const tsri_group *group = collective->group;
    int rank = s->executor->context->rank;
    bool is_wide =
        collective->trace.op == (is_input ? TSRI_TRACE_REDUCE_SCATTER : TSRI_TRACE_ALL_GATHER);
    tsri_side *side = is_input ? &move->input : &move->output;
    side->piece_count = is_wide ? group->size : 1;
    side->store = is_input ? s->first->from_store : s->last->to_store;
    side->dtype = is_input ? s->first->from_dtype : s->last->to_dtype;
    side->pieces = tsri_arena_alloc(&s->executor->schedule.arena,
                                    (size_t)side->piece_count * sizeof *side->pieces);
    tsri_piece local = {0};
    if (!side->pieces || !find_box(s, tsri_store_tiling(s->route, side->store), rank, &local))
        return false;
    for (int i = 0; i < side->piece_count; i++) {
        int other = is_wide ? group->members[i] : rank;
        if (!find_piece(s, is_input ? rank : other, is_input ? other : rank, &local,
                        &side->pieces[i]) ||
            volume(&side->pieces[i], move->ndim) != move->count)
            return false;
    }
    const tsri_view *views = &s->executor->flow.views[collective->move * TSRI_STORE_COUNT];
    side->contiguous = is_contiguous(move, side, views[side->store].stride);
    return true;
}

/* Whether the hops make one reduction, over just the group's members, that the wire defines as
 * Tessera does. */
static bool wire_can_reduce(const survey *s)
{
    const tsri_reduction *reduction = &s->first->reduction;
    int terms = 1;
    for (int level = 0; level < reduction->level_count; level++)
        terms *= reduction->levels[level].op == reduction->levels[0].op
                     ? reduction->levels[level].count
                     : 0;
    for (const tsri_hop *hop = s->first + 1; hop <= s->last; hop++)
        terms *= !tsri_hop_reduces(hop);
    return terms == s->collective->group->size && !s->executor->plan->opts.reproducible &&
           s->first->result_dtype == s->first->from_dtype &&
           s->executor->flow.device->wire->collectives->reduces(s->first->from_dtype,
                                                                reduction->levels[0].op);
}

static size_t staging_for(const tsri_native_move *move, bool reduces)
{
    size_t piece_bytes = (size_t)move->count * tsr_dtype_size(move->dtype);
    size_t most = piece_bytes * (size_t)TSRI_MAX(move->input.piece_count, move->output.piece_count);
    int pieces = TSRI_MAX(move->input.contiguous ? 0 : move->input.piece_count,
                          move->output.contiguous ? 0 : move->output.piece_count);
    return reduces && most <= SPARE_STAGING_BYTES ? most : piece_bytes * (size_t)pieces;
}

static bool describe_move(survey *s)
{
    tsri_collective *collective = s->collective;
    tsri_native_move *move = tsri_arena_alloc(&s->executor->schedule.arena, sizeof *move);
    bool reduces = collective->trace.op != TSRI_TRACE_ALL_GATHER;
    tsri_piece need = {0};
    if (!move || s->first->pattern.kind == TSR_STEP_LOCAL ||
        (s->first != s->last && collective->trace.op != TSRI_TRACE_ALL_REDUCE) ||
        (reduces ? !wire_can_reduce(s) : tsri_hop_reduces(s->first)) ||
        !find_box(s, &s->last->to, s->executor->context->rank, &need))
        return false;
    for (int i = 0; i < collective->group->size; i++)
        if (s->executor->flow.device->uses_peers &&
            tsri_context_peer(s->executor->context, collective->group->members[i]))
            return false;
    int64_t count = volume(&need, s->first->from.ndim);
    int sources = reduces ? 1 : collective->group->size;
    *move = (tsri_native_move){.ndim = s->first->from.ndim,
                               .count = count / sources,
                               .dtype = tsri_hop_wire_dtype(s->first),
                               .op = s->first->reduction.levels[0].op};
    if (count % sources != 0 || !describe_side(s, move, true) || !describe_side(s, move, false))
        return false;
    move->staging_bytes = staging_for(move, reduces);
    collective->native = move;
    return true;
}

static bool takes_part(const survey *s)
{
    int rank = s->executor->context->rank;
    bool found = false;
    for (const tsri_hop *hop = s->first; hop <= s->last; hop++)
        found |= tsr_mesh_position(hop->from.mesh, rank) >= 0 ||
                 tsr_mesh_position(hop->to.mesh, rank) >= 0;
    return found;
}

/* `next` is the stage's first collective. */
static bool describe_stage(survey *s, const tsri_stage *stage, size_t next)
{
    tsr_executor *executor = s->executor;
    size_t staging = 0;
    size_t bytes = 0;
    size_t count = 0;
    for (size_t move = stage->first_move; move < stage->end_move; move++) {
        s->route = tsri_plan_route(executor->plan, move);
        if (stage->end_hop == TSRI_MAX_HOPS && s->route->fills.count)
            return false;
        if (s->route->hop_count <= stage->first_hop)
            continue;
        s->first = &s->route->hops[stage->first_hop];
        s->last = &s->route->hops[TSRI_MIN(stage->end_hop, s->route->hop_count) - 1];
        if (!takes_part(s))
            continue;
        if (next == executor->collective_count)
            return false;
        s->collective = &executor->collectives[next++];
        if (s->collective->stage != stage || s->collective->move != move || !describe_move(s))
            return false;
        tsri_native_move *native = s->collective->native;
        native->staging_offset = tsri_round_up(staging, TSRI_PART_ALIGNMENT);
        staging = native->staging_offset + native->staging_bytes;
        bytes += (size_t)native->count * tsr_dtype_size(native->dtype);
        count++;
    }
    /* Many small tensors are better coalesced into one message for each peer. */
    return staging <= executor->plan->staging_budget &&
           (count <= 1 || bytes / count >= executor->flow.device->wire->large_bytes);
}

tsr_status tsri_native_survey(tsr_executor *executor)
{
    const tsri_wire *wire = executor->flow.device->wire;
    if (!wire || !wire->collectives)
        return TSR_OK;
    survey s = {.executor = executor};
    unsigned refused = 0;
    size_t next = 0;
    for (const tsri_stage *stage = executor->schedule.stages; stage; stage = stage->next) {
        bool named = stage->kind == TSR_STEP_ALL_GATHER || stage->kind == TSR_STEP_REDUCE_SCATTER ||
                     stage->kind == TSR_STEP_ALL_REDUCE;
        *(named && describe_stage(&s, stage, next) ? &executor->native_candidates : &refused) |=
            1U << stage->step;
        while (next < executor->collective_count && executor->collectives[next].stage == stage)
            next++;
    }
    executor->native_candidates &= ~refused;
    TSRI_TRY(tsri_arena_finish(&s.scratch));
    return executor->schedule.arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}
