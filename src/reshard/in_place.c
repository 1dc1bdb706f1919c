/* The phases of a wave in place: see plan/in_place.h. */
#include "exec/cursor.h"
#include "reshard/lowering.h"
#include "reshard/relocation.h"

static const tsri_in_place_route *windows_of(const tsri_lowering *l, const tsri_move_set *set)
{
    return &l->in_place->routes[set->route_index];
}

bool tsri_in_place_cell(tsri_lowering *l, const tsri_move_set *set, tsri_store store, int rank,
                        int window, tsri_region *cell)
{
    const tsri_tiling *tiling = tsri_store_tiling(set->route, store);
    int position = tiling ? tsr_mesh_position(tiling->mesh, rank) : -1;
    if (position < 0)
        return false;
    tsri_tiling_cell(tiling, position, &l->scratch, cell);
    if (store != TSRI_SOURCE)
        (void)tsri_window_clip(windows_of(l, set), window, &l->scratch, cell);
    return true;
}

const tsri_regions *tsri_in_place_regions(tsri_lowering *l, const tsri_move_set *set, int window,
                                          const tsri_regions *regions)
{
    tsri_regions *first = NULL;
    for (tsri_regions **tail = &first; regions; regions = regions->next) {
        tsri_region part = regions->region;
        if (tsri_window_clip(windows_of(l, set), window, &l->scratch, &part) &&
            (*tail = tsri_regions_of(&part, &l->scratch)))
            tail = &(*tail)->next;
    }
    return first;
}

/* Returns the index within the wave of the first of `count` buffers, which lie one after another in
 * scratch from `*offset`. */
static size_t add_scratch(tsri_lowering *l, const tsri_wave *wave, tsri_view view, uint64_t bytes,
                          size_t count, uint64_t *offset)
{
    size_t first = l->builder.schedule->buffer_count - wave->first_buffer;
    for (size_t i = 0; i < count; i++, *offset += tsri_round_up(bytes, TSRI_STORE_ALIGNMENT))
        tsri_builder_add_buffer(&l->builder, &(tsri_buffer){view, TSRI_IN_SCRATCH, *offset});
    return first;
}

/* Points a set's target and its other stores at scratch, for one window. */
static void add_stores(tsri_lowering *l, const tsri_wave *wave, tsri_move_set *set, int window,
                       uint64_t *offset)
{
    const tsri_route *route = set->route;
    for (tsri_store store = TSRI_TARGET; store < TSRI_STORE_COUNT; store++) {
        const tsri_hop *filler = route->hops + route->hop_count - 1;
        while (filler > route->hops && filler->to_store != store)
            filler--;
        tsri_arena_mark mark = l->scratch.top;
        tsri_region cell;
        if (tsri_in_place_cell(l, set, store, l->rank, window, &cell)) {
            tsri_view view = {0};
            uint64_t bytes = tsri_view_of_cell(&cell, filler->to.ndim, filler->to_dtype, &view);
            set->buffers[store] = add_scratch(l, wave, view, bytes, set->count, offset);
        }
        tsri_arena_rewind(&l->scratch, mark);
    }
}

static void add_window(tsri_lowering *l, const tsri_wave *wave, int window)
{
    for (int hop = 0; hop < TSRI_MAX_HOPS; hop++)
        tsri_lower_wave_hop(l, wave, hop, window);
    tsri_lower_wave_fills(l, wave, window);
}

static uint64_t local_bytes(const tsri_lowering *l, const tsri_move_set *set, tsri_store side)
{
    const tsri_local *local = &l->tensors->locals[tsri_tensor_index(set->first_move, side)];
    return (uint64_t)local->count * local->size;
}

/* Moves that fit in scratch whole run together, and are then copied back. */
static void add_whole_moves(tsri_lowering *l, const tsri_wave *wave)
{
    uint64_t offset = 0;
    tsri_move_set *end = wave->sets + wave->set_count;
    for (tsri_move_set *set = wave->sets; set < end; set++)
        add_stores(l, wave, set, 0, &offset);
    l->builder.stage->scratch_bytes = offset;
    add_window(l, wave, 0);
    tsri_builder_begin_phase(&l->builder, 0, false);
    for (const tsri_move_set *set = wave->sets; set < end && !tsri_lowering_failed(l); set++) {
        uint64_t bytes = local_bytes(l, set, TSRI_TARGET);
        if (!bytes)
            continue;
        offset =
            l->builder.schedule->buffers[wave->first_buffer + set->buffers[TSRI_TARGET]].offset;
        size_t from = add_scratch(l, wave, tsri_byte_view(), bytes, set->count, &offset);
        tsri_add_byte_copy(&l->builder, from, 0, set->byte_buffers, 0, bytes, set->count);
    }
}

/* Visits the stretches of memory that a window has of a local tensor, in ascending order. */
typedef struct stretches {
    tsri_relocation *relocation;
    void (*visit)(tsri_relocation *r, tsri_range range);
    int ndim;
    size_t counts[TSR_MAX_DIMS];
    tsri_interval *positions[TSR_MAX_DIMS];
    tsri_view view;
    tsri_range open; /* Not yet visited, since the next may adjoin it. */
} stretches;

static void add_stretch(stretches *s, tsri_range range)
{
    if (range.begin != s->open.end) {
        if (s->open.begin < s->open.end)
            s->visit(s->relocation, s->open);
        s->open.begin = range.begin;
    }
    s->open.end = range.end;
}

static void walk(stretches *s, int dim, uint64_t base)
{
    uint64_t stride = (uint64_t)s->view.stride[dim];
    for (const tsri_interval *p = s->positions[dim]; p < s->positions[dim] + s->counts[dim]; p++) {
        tsri_range range = {base + (uint64_t)p->begin * stride, base + (uint64_t)p->end * stride};
        if (dim == s->ndim - 1 && range.begin < range.end)
            add_stretch(s, range);
        for (uint64_t at = range.begin; dim < s->ndim - 1 && at < range.end; at += stride)
            walk(s, dim + 1, at);
    }
}

static void visit_stretches(tsri_lowering *l, const tsri_move_set *set, tsri_store side, int window,
                            tsri_relocation *relocation)
{
    const tsri_tiling *tiling = tsri_store_tiling(set->route, side);
    stretches s = {.relocation = relocation,
                   .visit = side == TSRI_SOURCE ? tsri_relocation_release : tsri_relocation_arrive,
                   .ndim = windows_of(l, set)->cut_dims,
                   .view = l->tensors->views[tsri_tensor_index(set->first_move, side)]};
    if (!local_bytes(l, set, side))
        return;
    tsri_arena_mark mark = l->scratch.top;
    tsri_region cell;
    tsri_tiling_cell(tiling, tsr_mesh_position(tiling->mesh, l->rank), &l->scratch, &cell);
    for (int d = 0; d < s.ndim; d++) {
        tsri_interval *list = s.positions[d] = tsri_window_intervals(
            windows_of(l, set), window, d, cell.dim[d].hull, &l->scratch, &s.counts[d]);
        for (size_t i = 0; i < s.counts[d]; i++)
            list[i] = (tsri_interval){tsri_spans_below(&cell.dim[d], list[i].begin),
                                      tsri_spans_below(&cell.dim[d], list[i].end)};
    }
    if (!l->scratch.failed)
        walk(&s, 0, 0);
    add_stretch(&s, (tsri_range){UINT64_MAX, UINT64_MAX});
    tsri_arena_rewind(&l->scratch, mark);
}

static void add_windowed_move(tsri_lowering *l, const tsri_wave *wave)
{
    tsri_move_set *set = wave->sets;
    const tsri_in_place_route *windows = windows_of(l, set);
    tsri_stage *stage = l->builder.stage;
    tsri_relocation relocation = {.builder = &l->builder,
                                  .buffer = set->byte_buffers,
                                  .scratch =
                                      add_scratch(l, wave, tsri_byte_view(), 0, 1, &(uint64_t){0}),
                                  .source_bytes = local_bytes(l, set, TSRI_SOURCE),
                                  .target_bytes = local_bytes(l, set, TSRI_TARGET),
                                  .spill_bytes = windows->spill_bytes};
    tsri_relocation_begin(&relocation);
    for (int window = 0; window < windows->window_count && !tsri_lowering_failed(l); window++) {
        uint64_t offset = windows->spill_bytes;
        add_stores(l, wave, set, window, &offset);
        stage->scratch_bytes = TSRI_MAX(stage->scratch_bytes, offset);
        add_window(l, wave, window);
        visit_stretches(l, set, TSRI_SOURCE, window, &relocation);
        visit_stretches(l, set, TSRI_TARGET, window, &relocation);
        tsri_relocation_end_window(&relocation);
    }
    tsri_relocation_finish(&relocation);
}

/* Whether native calls would leave nothing else to do. */
static bool is_one_step(const tsr_plan *plan, const tsri_wave *wave)
{
    bool one = plan->step_count == 1;
    for (const tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        const tsri_hop *last = &set->route->hops[set->route->hop_count - 1];
        one &= !set->route->fills.count && last->pattern.kind != TSR_STEP_LOCAL;
    }
    return one;
}

/* The sets that have work, in the scratch. */
static tsri_wave busy_sets(tsri_lowering *l, const tsri_wave *wave)
{
    tsri_wave busy = *wave;
    busy.sets = tsri_arena_alloc(&l->scratch, wave->set_count * sizeof *busy.sets);
    busy.set_count = 0;
    for (size_t i = 0; busy.sets && i < wave->set_count; i++)
        if (windows_of(l, &wave->sets[i])->window_bytes)
            busy.sets[busy.set_count++] = wave->sets[i];
    return busy;
}

void tsri_lower_in_place(tsri_lowering *l, const tsri_wave *wave)
{
    tsri_arena_mark mark = l->scratch.top;
    tsri_wave in_scratch = busy_sets(l, wave);
    tsri_wave in_buffers = busy_sets(l, wave);
    if (in_scratch.set_count && windows_of(l, in_scratch.sets)->window_count > 1)
        add_windowed_move(l, &in_scratch);
    else
        add_whole_moves(l, &in_scratch);
    bool one_step = is_one_step(l->plan, &in_buffers);
    tsri_step_hops hops = {TSR_STEP_EXCHANGE, 0, TSRI_MAX_HOPS};
    if (l->plan->step_count == 1)
        hops.kind = tsr_plan_step_kind(l->plan, 0);
    unsigned *native_steps = &l->builder.schedule->native_steps;
    if (!tsri_lowering_failed(l) && l->plan->step_count &&
        !tsri_lower_step(l, &in_buffers, hops, one_step && *native_steps))
        *native_steps = 0;
    tsri_arena_rewind(&l->scratch, mark);
}
