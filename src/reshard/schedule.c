/* The stages and phases of a plan: each wave of moves has a stage for each step. */
#include "base/options.h"
#include "base/table.h"
#include "reshard/lowering.h"

/* Reductions with one signature take each term of a cell from the same rank, so they can share
 * channels. All copies can, and have signature 0. */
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

static void begin_phase(tsri_lowering *l, bool reduces)
{
    tsri_builder_begin_phase(&l->builder, l->phase_count++, reduces);
    l->pace = (tsri_pace){0};
}

/* Makes the open phase, which has one hop's copies, a pipeline if any of them is relayed in one. */
static void set_pace(tsri_lowering *l, const tsri_wave *wave, int h)
{
    tsri_relay_work work = {0};
    for (const tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        int windows = l->in_place ? l->in_place->routes[set->route_index].window_count : 1;
        if (h < set->route->hop_count)
            tsri_relay_work_add(&work, l->plan, &set->route->hops[h], (double)set->count / windows);
    }
    l->pace =
        tsri_relay_pace(l->plan, &work, l->device && tsri_net_is_stream_ordered(l->device->net));
    if (l->pace.beats)
        tsri_builder_pipeline(&l->builder, l->pace.beats, work.depth + 1);
}

static void add_hop(tsri_lowering *l, const tsri_move_set *set, int h, int window)
{
    tsri_lower_hop(l, set, h, window, TSRI_FROM_SOURCE);
    if (tsri_hop_is_pipelined(&set->route->hops[h]))
        tsri_lower_hop(l, set, h, window, TSRI_PIPELINED);
}

typedef struct pending_hop {
    const tsri_move_set *set;
    uint64_t signature;
} pending_hop;

/* One phase for each signature, and then one in which ranks forward the rest of their imports. */
void tsri_lower_wave_hop(tsri_lowering *l, const tsri_wave *wave, int h, int window)
{
    const tsri_move_set *end = wave->sets + wave->set_count;
    tsri_arena_mark mark = l->scratch.top;
    pending_hop *pending = tsri_arena_alloc(&l->scratch, wave->set_count * sizeof *pending);
    size_t count = 0;
    for (const tsri_move_set *set = wave->sets; pending && set < end; set++)
        if (h < set->route->hop_count)
            pending[count++] = (pending_hop){set, signature(&set->route->hops[h])};
    while (count && !tsri_lowering_failed(l)) {
        uint64_t wanted = pending[0].signature;
        size_t left = 0;
        begin_phase(l, wanted != 0);
        if (!wanted)
            set_pace(l, wave, h);
        for (size_t i = 0; i < count && !tsri_lowering_failed(l); i++) {
            if (pending[i].signature == wanted)
                add_hop(l, pending[i].set, h, window);
            else
                pending[left++] = pending[i];
        }
        count = left;
    }
    tsri_arena_rewind(&l->scratch, mark);
    begin_phase(l, false);
    for (const tsri_move_set *set = wave->sets; set < end && !tsri_lowering_failed(l); set++)
        if (h < set->route->hop_count && set->route->hops[h].relays &&
            !set->route->hops[h].overlaps)
            tsri_lower_hop(l, set, h, window, TSRI_FAN_OUT);
}

/* Runs every window but window 0, which goes with the hops of the other moves. */
static void add_other_windows(tsri_lowering *l, const tsri_move_set *set)
{
    for (int window = 1; window < set->route->windows.count && !tsri_lowering_failed(l); window++) {
        for (int h = 0; h < TSRI_WINDOW_HOPS; h++) {
            begin_phase(l, tsri_hop_reduces(&set->route->hops[h]));
            tsri_lower_hop(l, set, h, window, TSRI_FROM_SOURCE);
        }
    }
}

static void add_hops(tsri_lowering *l, const tsri_wave *wave, tsri_step_hops hops)
{
    for (int h = hops.first; h < hops.end; h++) {
        for (size_t i = 0; h == 0 && i < wave->set_count; i++)
            add_other_windows(l, &wave->sets[i]);
        tsri_lower_wave_hop(l, wave, h, 0);
    }
}

void tsri_lower_wave_fills(tsri_lowering *l, const tsri_wave *wave, int window)
{
    begin_phase(l, false);
    for (size_t i = 0; i < wave->set_count && !tsri_lowering_failed(l); i++)
        tsri_lower_fills(l, &wave->sets[i], window);
}

static bool is_local(const tsri_route *route, tsri_step_hops hops)
{
    bool local = true;
    for (int h = hops.first; h < TSRI_MIN(hops.end, route->hop_count); h++)
        local &= route->hops[h].pattern.kind == TSR_STEP_LOCAL;
    return local;
}

/* The sets of a wave that are local in those hops, or the others. They are kept in the scratch. */
static tsri_wave select_sets(tsri_lowering *l, const tsri_wave *wave, tsri_step_hops hops,
                             bool local)
{
    tsri_wave some = *wave;
    some.sets = tsri_arena_alloc(&l->scratch, wave->set_count * sizeof *some.sets);
    some.set_count = 0;
    for (size_t i = 0; some.sets && i < wave->set_count; i++)
        if (is_local(wave->sets[i].route, hops) == local)
            some.sets[some.set_count++] = wave->sets[i];
    return some;
}

static bool begin_stage(tsri_lowering *l, tsri_wave *wave, int step, uint32_t serial)
{
    const tsri_stage *stage = tsri_builder_begin_stage(
        &l->builder, &(tsri_stage){.name = tsr_step_kind_name(tsr_plan_step_kind(l->plan, step)),
                                   .step = step,
                                   .first_buffer = wave->first_buffer,
                                   .serial = serial,
                                   .scratch_bytes = wave->scratch_bytes});
    wave->stages = wave->stages ? wave->stages : stage;
    wave->stage_count++;
    return !tsri_lowering_failed(l);
}

/* Native calls replace all the phases of their stage. So if there may be any, the moves that are
 * local in this step get a stage of their own. */
static void add_step(tsri_lowering *l, tsri_wave *wave, int step, tsri_step_hops hops,
                     uint32_t serial)
{
    unsigned *native_steps = &l->builder.schedule->native_steps;
    bool splits = l->has_native && hops.kind != TSR_STEP_EXCHANGE && hops.kind != TSR_STEP_LOCAL;
    tsri_arena_mark mark = l->scratch.top;
    tsri_wave moving = splits ? select_sets(l, wave, hops, false) : *wave;
    tsri_wave staying = splits ? select_sets(l, wave, hops, true) : (tsri_wave){0};
    if (!begin_stage(l, wave, step, serial))
        return;
    add_hops(l, &moving, hops);
    bool wants_calls = (*native_steps >> step & 1) != 0;
    if (l->context && hops.kind != TSR_STEP_LOCAL &&
        !tsri_lower_step(l, &moving, hops, wants_calls))
        *native_steps &= ~(1U << step);
    if (staying.set_count && begin_stage(l, wave, l->plan->step_count, serial))
        add_hops(l, &staying, hops);
    tsri_arena_rewind(&l->scratch, mark);
}

/* The local work that follows the last step has a stage too. */
static void add_stages(tsri_lowering *l, tsri_wave *wave, uint32_t serial)
{
    const tsr_plan *plan = l->plan;
    tsri_step_hops hops = {0};
    for (int step = 0; step <= plan->step_count && !tsri_lowering_failed(l); step++) {
        hops = (tsri_step_hops){tsr_plan_step_kind(plan, step), hops.end, hops.end};
        while (hops.end < TSRI_MAX_HOPS && plan->hop_steps[hops.end] == step)
            hops.end++;
        add_step(l, wave, step, hops, serial);
    }
    if (!tsri_lowering_failed(l))
        tsri_lower_wave_fills(l, wave, 0);
    tsri_builder_end_phase(&l->builder);
}

/* Each window goes through all the steps, so they are one stage. */
static void add_stage_in_place(tsri_lowering *l, tsri_wave *wave, uint32_t serial)
{
    if (begin_stage(l, wave, 0, serial))
        tsri_lower_in_place(l, wave);
    tsri_builder_end_phase(&l->builder);
    wave->window_buffer_count =
        l->builder.schedule->buffer_count - wave->first_buffer - wave->buffer_count;
}

static void repeat_stages(tsri_lowering *l, const tsri_wave *earlier, const tsri_wave *wave,
                          uint32_t serial)
{
    for (size_t i = 0; i < earlier->window_buffer_count; i++) {
        tsri_buffer same =
            l->builder.schedule->buffers[earlier->first_buffer + earlier->buffer_count + i];
        tsri_builder_add_buffer(&l->builder, &same);
    }
    const tsri_stage *stage = earlier->stages;
    for (int i = 0; i < earlier->stage_count && !tsri_lowering_failed(l);
         i++, stage = stage->next) {
        tsri_stage model = *stage;
        model.first_buffer = wave->first_buffer;
        model.serial = serial;
        tsri_builder_begin_stage(&l->builder, &model);
    }
}

typedef struct wave_key {
    const tsri_schedule *schedule;
    tsri_wave wave;
} wave_key;

static bool matches_wave(const void *item, const void *key)
{
    const wave_key *wanted = key;
    return tsri_waves_equal(wanted->schedule, item, &wanted->wave);
}

/* A wave that equals an earlier one, as a model's layers do, shares its stages. */
static void add_waves(tsri_lowering *l)
{
    tsri_table lowered = {0};
    tsri_arena arena = {0};
    for (size_t i = 0, end = 0; end < l->plan->move_count && !tsri_lowering_failed(l); i++) {
        size_t first = end;
        end = l->in_place ? tsri_in_place_wave_end(l->in_place, l->plan, first)
                          : l->plan->wave_ends[i];
        uint32_t serial = (uint32_t)tsri_hash(0, i);
        tsri_arena_mark mark = arena.top;
        wave_key key = {.schedule = l->builder.schedule};
        tsri_wave_gather(l, first, end, &arena, &key.wave);
        if (tsri_lowering_failed(l))
            break;
        const tsri_wave *earlier = tsri_table_find(&lowered, key.wave.hash, matches_wave, &key);
        if (earlier) {
            repeat_stages(l, earlier, &key.wave, serial);
            tsri_arena_rewind(&arena, mark);
            continue;
        }
        l->phase_count = 0;
        (l->in_place ? add_stage_in_place : add_stages)(l, &key.wave, serial);
        tsri_wave *kept = tsri_arena_alloc(&arena, sizeof *kept);
        if (kept)
            *kept = key.wave;
        tsri_builder_note(&l->builder,
                          kept ? tsri_table_add(&lowered, kept->hash, kept) : TSR_ERR_NOMEM);
    }
    tsri_table_free(&lowered, NULL);
    (void)tsri_arena_finish(&arena);
}

tsr_status tsri_lower_plan(tsri_lowering *l, tsri_schedule *schedule)
{
    const tsr_plan *plan = l->plan;
    tsri_builder_init(&l->builder, schedule, l->rank, plan->rank_limit);
    l->has_native = l->device && l->device->net && l->device->net->native;
    schedule->native_steps = l->has_native ? (1U << plan->step_count) - 1 : 0;
    /* In place, what is written is soon read again, or has just been read. */
    schedule->written_bytes = l->tensors && !l->in_place ? l->tensors->target_bytes : 0;
    l->staging_budget = l->in_place ? l->in_place->staging_budget : plan->staging_budget;
    l->set_of_route = tsri_calloc(plan->route_count, sizeof *l->set_of_route);
    l->moves_by_set = tsri_calloc(plan->move_count, sizeof *l->moves_by_set);
    if (!l->set_of_route || !l->moves_by_set)
        tsri_builder_note(&l->builder, TSR_ERR_NOMEM);
    else if (l->rank < plan->rank_limit)
        add_waves(l);
    free(l->set_of_route);
    free(l->moves_by_set);
    tsri_builder_note(&l->builder, tsri_arena_finish(&l->scratch));
    return tsri_builder_finish(&l->builder);
}

tsr_status tsri_write_traffic(const tsri_traffic *moved, tsr_traffic *out)
{
    tsr_traffic traffic = {.recv_bytes = moved->recv_bytes,
                           .send_bytes = moved->send_bytes,
                           .recv_pieces = moved->recv_parts,
                           .send_pieces = moved->send_parts};
    return TSRI_WRITE_RESULT(tsr_traffic, &traffic, out);
}

tsr_status tsr_plan_rank_traffic(const tsr_plan *plan, int rank, tsr_traffic *traffic)
{
    TSRI_REQUIRE(plan);
    TSRI_REQUIRE(traffic);
    if (rank < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is negative", rank);
    tsri_schedule schedule;
    tsr_status status = tsri_lower_plan(&(tsri_lowering){.plan = plan, .rank = rank}, &schedule);
    tsri_traffic total = {0};
    for (const tsri_stage *stage = schedule.stages; stage; stage = stage->next)
        tsri_traffic_add(&total, &stage->traffic);
    tsri_schedule_finish(&schedule);
    return status == TSR_OK ? tsri_write_traffic(&total, traffic) : status;
}
