/* From actions to an executor's phases, lanes and parts.
 *
 * Every part has views of its own, which start at its first element: the target, then each local
 * term. So a receiver need not know where in a peer's buffer its data lies. */
#include <string.h>

#include "collective/program.h"

typedef struct builder {
    tsri_program *program;
    tsri_schedule *schedule;
    int rank;
    tsri_view *views;
    size_t move; /* The next part's. */
    int *peers;  /* The terms' ranks of the action in hand. */
    /* The phase in hand. */
    tsri_phase *phase;
    tsri_lane **tails[2]; /* These two are inbound, then outbound. */
    tsri_lane **lanes[2]; /* By rank. */
} builder;

static int compare_actions(const void *left, const void *right)
{
    const tsri_action *a = left;
    const tsri_action *b = right;
    return a->when != b->when ? (a->when > b->when) - (a->when < b->when)
                              : (a->order > b->order) - (a->order < b->order);
}

static size_t local_terms(const tsri_action *action)
{
    size_t count = 0;
    for (int i = 0; i < action->term_count; i++)
        count += action->terms[i].buffer != TSRI_NO_BUFFER;
    return count;
}

static size_t moves_taken(const tsri_action *action)
{
    return local_terms(action) / TSRI_STORE_COUNT + 1;
}

static bool has_peers(const tsri_lane *lane, int count, const int *peers)
{
    return lane->peer_count == count &&
           memcmp(lane->peers, peers, (size_t)count * sizeof(int)) == 0;
}

static tsr_status find_lane(builder *b, bool outbound, int count, tsri_lane **out)
{
    int other = 0;
    while (other < count && b->peers[other] == b->rank)
        other++;
    tsri_lane *lane = other < count ? b->lanes[outbound][b->peers[other]] : b->phase->inbound;
    while (other == count && lane && !has_peers(lane, count, b->peers))
        lane = lane->next;
    *out = lane;
    if (lane && has_peers(lane, count, b->peers))
        return TSR_OK;

    lane = tsri_arena_alloc(&b->schedule->arena, sizeof *lane + (size_t)count * sizeof(int));
    if (!lane)
        return TSR_ERR_NOMEM;
    *lane = (tsri_lane){.peer_count = count};
    for (int i = 0; i < count; i++) {
        int peer = lane->peers[i] = b->peers[i];
        if (peer != b->rank && b->lanes[outbound][peer])
            return tsri_fail(TSR_ERR_INVALID,
                             "a round takes from rank %d twice in a step, or in steps whose other "
                             "terms differ",
                             peer);
        b->lanes[outbound][peer] = lane;
    }
    *out = *b->tails[outbound] = lane;
    b->tails[outbound] = &lane->next;
    return TSR_OK;
}

static void bind(builder *b, size_t store, tsri_operand operand, tsr_dtype dtype)
{
    tsri_view *view = &b->views[b->move * TSRI_STORE_COUNT + store];
    view->stride[0] = (int64_t)tsr_dtype_size(dtype);
    b->program->bindings[b->program->binding_count++] = (tsri_binding){view, operand};
}

static tsr_status add_part(builder *b, tsri_lane *lane, const tsri_action *action)
{
    struct {
        tsri_part part;
        int64_t box[3];
        tsri_reduction reduction;
    } *made = tsri_arena_alloc(&b->schedule->arena, sizeof *made);
    if (!made)
        return TSR_ERR_NOMEM;
    memcpy(made->box, (int64_t[]){action->count, 0, 0}, sizeof made->box);
    made->reduction = (tsri_reduction){1, {{action->op, action->term_count}}};
    uint8_t dtype = (uint8_t)action->from_dtype;
    made->part = (tsri_part){.reduction = action->reduces ? &made->reduction : NULL,
                             .boxes = made->box,
                             .count = action->count,
                             .move = b->move,
                             .box_count = 1,
                             .ndim = 1,
                             .to_store = 0,
                             .from_store = 1,
                             .from_dtype = dtype,
                             .wire_dtype = dtype,
                             .result_dtype = dtype,
                             .to_dtype = (uint8_t)action->to_dtype,
                             .wire_size = (uint8_t)tsr_dtype_size(dtype)};
    *(lane->first ? &lane->last->next : &lane->first) = &made->part;
    lane->last = &made->part;
    lane->bytes += tsri_part_bytes(&made->part);
    lane->signature = (uint32_t)tsri_hash(lane->signature, (uint64_t)action->count << 5 | dtype);
    return TSR_OK;
}

static tsr_status add_action(builder *b, const tsri_action *action)
{
    bool outbound = action->to.buffer == TSRI_NO_BUFFER;
    size_t store = 1;
    for (int i = 0; i < action->term_count; i++) {
        bool local = action->terms[i].buffer != TSRI_NO_BUFFER;
        b->peers[i] = local ? b->rank : (int)action->terms[i].at;
        b->schedule->traffic.recv_pieces += !local;
        if (local)
            bind(b, store++, action->terms[i], action->from_dtype);
    }
    b->schedule->traffic.send_pieces += outbound;
    if (outbound)
        b->peers[0] = (int)action->to.at;
    else
        bind(b, 0, action->to, action->to_dtype);
    tsri_lane *lane;
    TSRI_TRY(find_lane(b, outbound, action->term_count, &lane));
    TSRI_TRY(add_part(b, lane, action));
    b->move += moves_taken(action);
    return TSR_OK;
}

static tsr_status begin_phase(builder *b, const tsri_action *first, tsri_phase **link)
{
    for (int outbound = 0; b->phase && outbound < 2; outbound++)
        for (const tsri_lane *lane = outbound ? b->phase->outbound : b->phase->inbound; lane;
             lane = lane->next)
            for (int i = 0; i < lane->peer_count; i++)
                b->lanes[outbound][lane->peers[i]] = NULL;
    *link = b->phase = tsri_arena_alloc(&b->schedule->arena, sizeof *b->phase);
    if (!b->phase)
        return TSR_ERR_NOMEM;
    *b->phase = (tsri_phase){.reduces = first->in_reduction,
                             .packets = first->packets,
                             .serial = (uint32_t)tsri_hash(0, first->when)};
    b->tails[0] = &b->phase->inbound;
    b->tails[1] = &b->phase->outbound;
    return TSR_OK;
}

static tsr_status add_phases(builder *b, const tsri_actions *actions)
{
    size_t moves = 0;
    size_t bindings = 0;
    for (size_t i = 0; i < actions->count; i++) {
        moves += moves_taken(&actions->items[i]);
        bindings += local_terms(&actions->items[i]) + 1;
    }
    tsri_arena *arena = &b->schedule->arena;
    size_t view_bytes = moves * TSRI_STORE_COUNT * sizeof *b->views;
    tsri_stage *stage = tsri_arena_alloc(arena, sizeof *stage);
    b->program->executor->flow.views = b->views = tsri_arena_alloc(arena, view_bytes);
    b->program->bindings = tsri_arena_alloc(arena, bindings * sizeof(tsri_binding));
    if (!stage || !b->views || !b->program->bindings)
        return TSR_ERR_NOMEM;
    memset(b->views, 0, view_bytes);
    *stage = (tsri_stage){.kind = TSR_STEP_LOCAL}; /* So that the executor records nothing. */
    b->schedule->stages = stage;
    for (size_t i = 0; i < actions->count; i++) {
        const tsri_action *action = &actions->items[i];
        if (!b->phase || action->when != action[-1].when)
            TSRI_TRY(begin_phase(b, action, b->phase ? &b->phase->next : &stage->phases));
        TSRI_TRY(add_action(b, action));
    }
    return TSR_OK;
}

tsr_status tsri_program_schedule(tsri_program *program, tsri_actions *actions)
{
    tsr_executor *executor = program->executor;
    size_t size = (size_t)executor->context->size;
    int widest = 0;
    uint64_t written = 0;
    for (size_t i = 0; i < actions->count; i++)
        widest = TSRI_MAX(widest, actions->items[i].term_count);
    for (size_t i = 0; i < program->shape.request_count; i++)
        written += (uint64_t)program->shape.requests[i].lengths[TSR_AREA_OUTPUT] *
                   tsr_dtype_size(program->shape.requests[i].dtype);
    executor->flow.streaming = written >= TSRI_STREAMING_BYTES;
    if (actions->count)
        qsort(actions->items, actions->count, sizeof *actions->items, compare_actions);

    builder b = {
        .program = program,
        .schedule = &executor->schedule,
        .rank = executor->context->rank,
        .peers = tsri_calloc((size_t)widest, sizeof(int)),
        .lanes = {tsri_calloc(size, sizeof(tsri_lane *)), tsri_calloc(size, sizeof(tsri_lane *))}};
    tsr_status status =
        b.peers && b.lanes[0] && b.lanes[1] ? add_phases(&b, actions) : TSR_ERR_NOMEM;
    free(b.peers);
    free(b.lanes[0]);
    free(b.lanes[1]);
    return status;
}
