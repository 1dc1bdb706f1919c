#include "reshard/schedule.h"

#include "base/options.h"
#include "base/status.h"
#include "reshard/phase_builder.h"

/* Reductions with one signature take each term of a cell from the same rank, so they can share
 * lanes. All copies can, and have signature 0. */
static uint64_t signature(const tsri_hop *hop)
{
    if (!tsri_hop_reduces(hop))
        return 0;
    const tsri_tiling *from = &hop->from;
    uint64_t hash =
        tsri_hash(tsri_hash(from->mesh->order_hash, !hop->topology), hop->to.mesh->order_hash);
    for (const tsri_axis *axis = from->axes; axis < from->axes + from->axis_count; axis++)
        if (axis->dim == TSRI_REPLICATED || axis->dim == tsri_term_dim(from))
            hash = tsri_hash(hash, (uint64_t)axis->stride << 32 | (uint64_t)axis->cut.parts << 1 |
                                       (axis->dim == TSRI_REPLICATED));
    return hash | 1;
}

typedef struct stage_builder {
    tsri_phase_builder phases;
    tsri_stage *stage;
    tsri_phase **tail;
    size_t *pending;      /* Room for every move. */
    uint64_t *signatures; /* By route. */
} stage_builder;

static bool failed(const stage_builder *b)
{
    return b->phases.scratch.failed || b->phases.schedule->arena.failed;
}

static void close_phase(stage_builder *b)
{
    *b->tail = tsri_phase_take(&b->phases);
    if (*b->tail)
        b->tail = &(*b->tail)->next;
}

static void add_hop(stage_builder *b, int h)
{
    const tsr_plan *plan = b->phases.plan;
    size_t count = 0;
    for (size_t move = b->stage->first_move; move < b->stage->end_move; move++) {
        const tsri_route *route = tsri_plan_route(plan, move);
        if (h < route->hop_count) {
            b->pending[count++] = move;
            b->signatures[plan->route_of[move]] = signature(&route->hops[h]);
        }
    }
    while (count && !failed(b)) {
        uint64_t wanted = b->signatures[plan->route_of[b->pending[0]]];
        size_t left = 0;
        for (size_t i = 0; i < count && !failed(b); i++) {
            if (b->signatures[plan->route_of[b->pending[i]]] == wanted)
                tsri_phase_add_hop(&b->phases, b->pending[i], h, 0, false);
            else
                b->pending[left++] = b->pending[i];
        }
        count = left;
        close_phase(b);
    }
    for (size_t move = b->stage->first_move; move < b->stage->end_move && !failed(b); move++) {
        const tsri_route *route = tsri_plan_route(plan, move);
        if (h < route->hop_count && route->hops[h].relays)
            tsri_phase_add_hop(&b->phases, move, h, 0, true);
    }
    close_phase(b);
}

/* Runs every window but window 0, which goes with the hops of the other moves. */
static void add_other_windows(stage_builder *b, size_t move)
{
    int count = tsri_plan_route(b->phases.plan, move)->windows.count;
    for (int window = 1; window < count && !failed(b); window++) {
        for (int h = 0; h < TSRI_WINDOW_HOPS; h++) {
            tsri_phase_add_hop(&b->phases, move, h, window, false);
            close_phase(b);
        }
    }
}

static void fill_stage(stage_builder *b, tsri_stage *stage)
{
    b->stage = stage;
    b->tail = &stage->phases;
    for (int h = stage->first_hop; h < stage->end_hop; h++) {
        for (size_t move = stage->first_move; h == 0 && move < stage->end_move; move++)
            add_other_windows(b, move);
        add_hop(b, h);
    }
    if (stage->end_hop < TSRI_MAX_HOPS)
        return;
    for (size_t move = stage->first_move; move < stage->end_move && !failed(b); move++)
        tsri_phase_add_fills(&b->phases, move);
    close_phase(b);
}

static void add_stages(stage_builder *b)
{
    const tsr_plan *plan = b->phases.plan;
    tsri_stage **tail = &b->phases.schedule->stages;
    for (size_t wave = 0; wave < plan->wave_count; wave++) {
        for (int step = 0, hop = 0; step <= plan->step_count; step++) {
            tsri_stage *stage = tsri_arena_alloc(&b->phases.schedule->arena, sizeof *stage);
            if (!stage || failed(b))
                return;
            *stage = (tsri_stage){.kind = tsr_plan_step_kind(plan, step),
                                  .step = step,
                                  .first_hop = hop,
                                  .first_move = wave ? plan->wave_ends[wave - 1] : 0,
                                  .end_move = plan->wave_ends[wave]};
            while (hop < TSRI_MAX_HOPS && plan->hop_steps[hop] == step)
                hop++;
            stage->end_hop = hop;
            if (stage->first_hop == TSRI_MAX_HOPS)
                break;
            fill_stage(b, stage);
            *tail = stage;
            tail = &stage->next;
        }
    }
}

tsr_status tsri_schedule_init(tsri_schedule *schedule, const tsr_plan *plan, int rank)
{
    *schedule = (tsri_schedule){0};
    stage_builder b = {.phases = {.plan = plan, .rank = rank, .schedule = schedule},
                       .pending = tsri_calloc(plan->move_count, sizeof *b.pending),
                       .signatures = tsri_calloc(plan->route_count, sizeof *b.signatures)};
    b.phases.lanes = tsri_calloc(2 * (size_t)plan->rank_limit, sizeof(tsri_lane *));
    bool ready = b.pending && b.signatures && b.phases.lanes;
    if (ready && rank < plan->rank_limit)
        add_stages(&b);
    ready &= !failed(&b);
    (void)tsri_arena_finish(&b.phases.scratch);
    free(b.phases.lanes);
    free(b.pending);
    free(b.signatures);
    return ready ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_schedule_finish(tsri_schedule *schedule)
{
    (void)tsri_arena_finish(&schedule->arena);
    schedule->stages = NULL;
}

tsr_status tsr_plan_rank_traffic(const tsr_plan *plan, int rank, tsr_traffic *traffic)
{
    TSRI_REQUIRE(plan);
    TSRI_REQUIRE(traffic);
    if (rank < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is negative", rank);
    tsri_schedule schedule;
    tsr_status status = tsri_schedule_init(&schedule, plan, rank);
    if (status == TSR_OK)
        status = TSRI_WRITE_RESULT(tsr_traffic, &schedule.traffic, traffic);
    tsri_schedule_finish(&schedule);
    return status;
}
