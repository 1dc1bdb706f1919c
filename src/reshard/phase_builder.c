#include "reshard/phase_builder.h"

#include "plan/routing.h"
#include "reshard/part.h"

/* One round of one hop, as this rank sees it. */
typedef struct hop_round {
    tsri_phase_builder *builder;
    tsri_arena *scratch;
    const tsri_route *route;
    const tsri_hop *hop;
    int window;
    bool relay;
    bool windowed;   /* It fills or drains a store that has windows. */
    tsri_node node;  /* This rank's. */
    tsri_part model; /* What all its parts have in common. */
} hop_round;

/* Regions that this rank receives from one holder. */
typedef struct delivery {
    const tsri_regions *regions;
    int rank;
    int cell; /* The holder's, with its coordinates on term axes cleared. */
    int64_t term;
} delivery;

static tsri_part *new_part(tsri_phase_builder *builder, const tsri_part *model,
                           const tsri_regions *regions, const tsri_region *from,
                           const tsri_region *to)
{
    return tsri_part_new(model, regions, from, to, &builder->schedule->arena, &builder->scratch);
}

static tsri_lane *new_lane(tsri_phase_builder *builder, tsri_lane **list, int peer_count)
{
    tsri_lane *lane = tsri_arena_alloc(&builder->schedule->arena,
                                       sizeof *lane + (size_t)peer_count * sizeof(int));
    if (lane) {
        *lane = (tsri_lane){.next = *list, .peer_count = peer_count};
        *list = lane;
    }
    return lane;
}

static void append_part(tsri_lane *lane, tsri_part *part)
{
    *(lane->last ? &lane->last->next : &lane->first) = part;
    lane->last = part;
    lane->bytes += tsri_part_bytes(part);
}

static bool store_cell(const hop_round *r, tsri_store store, int rank, tsri_region *cell)
{
    return tsri_store_window(r->route, store, rank, r->window, r->scratch, cell);
}

/* The part of a transfer that passes through this round's window. */
static const tsri_regions *in_window(const hop_round *r, const tsri_regions *regions, int sender,
                                     int receiver)
{
    tsri_store store = r->route->hops[0].to_store;
    tsri_region window;
    if (!store_cell(r, store, r->model.to_store == store ? receiver : sender, &window))
        return NULL;
    for (int d = r->model.ndim; d < window.ndim; d++) /* It takes any terms. */
        tsri_spans_set(&window.dim[d], 0, INT64_MAX);
    return tsri_regions_within(regions, &window, r->scratch);
}

/* Adds one part that comes from each of the `count` holders. */
static void receive(const hop_round *r, const delivery *holders, int count, const tsri_region *own)
{
    tsri_phase_builder *builder = r->builder;
    tsri_region theirs;
    const tsri_regions *regions = r->windowed
                                      ? in_window(r, holders->regions, holders->rank, builder->rank)
                                      : holders->regions;
    if (!regions || !store_cell(r, r->model.from_store, holders->rank, &theirs))
        return;
    tsri_part *part = new_part(builder, &r->model, regions, &theirs, own);
    tsri_lane **lane = &builder->lanes[2 * (size_t)holders->rank];
    if (!*lane)
        *lane = new_lane(builder, &builder->phase.inbound, count);
    if (!part || !*lane)
        return;
    append_part(*lane, part);
    tsr_traffic *traffic = &builder->schedule->traffic;
    for (int i = 0; i < count; i++) {
        (*lane)->peers[i] = holders[i].rank;
        if (holders[i].rank != builder->rank) {
            traffic->recv_bytes = tsri_saturating_add(traffic->recv_bytes, tsri_part_bytes(part));
            traffic->recv_pieces++;
        }
    }
}

static void send(const hop_round *r, int peer, const tsri_regions *regions, const tsri_region *own)
{
    tsri_phase_builder *builder = r->builder;
    if (r->windowed)
        regions = in_window(r, regions, builder->rank, peer);
    if (!regions)
        return;
    tsri_part *part = new_part(builder, &r->model, regions, own, NULL);
    tsri_lane **lane = &builder->lanes[2 * (size_t)peer + 1];
    if (!*lane)
        *lane = new_lane(builder, &builder->phase.outbound, 1);
    if (!part || !*lane)
        return;
    (*lane)->peers[0] = peer;
    append_part(*lane, part);
    tsr_traffic *traffic = &builder->schedule->traffic;
    traffic->send_bytes = tsri_saturating_add(traffic->send_bytes, tsri_part_bytes(part));
    traffic->send_pieces++;
}

typedef struct deliveries {
    delivery *items; /* Terms wait here until they are sorted. */
    size_t count;
    size_t capacity;
    tsri_region own;
} deliveries;

static void deliver(const hop_round *r, deliveries *list, int rank, const tsri_regions *regions)
{
    const tsri_tiling *from = &r->hop->from;
    if (!regions)
        return;
    delivery item = {.regions = regions, .rank = rank};
    if (!r->model.reduction) {
        if (rank != r->builder->rank || r->model.from_store != r->model.to_store)
            receive(r, &item, 1, &list->own);
        return;
    }
    int position = tsr_mesh_position(from->mesh, rank);
    item.term = regions->region.dim[tsri_term_dim(from)].hull.begin;
    for (const tsri_axis *axis = from->axes; axis < from->axes + from->axis_count; axis++)
        if (axis->dim != TSRI_REPLICATED && axis->dim != tsri_term_dim(from))
            item.cell += tsri_axis_coordinate(axis, position) * axis->stride;
    delivery *items = tsri_grow(list->items, &list->capacity, list->count + 1, sizeof item);
    r->scratch->failed |= !items;
    if (items) {
        list->items = items;
        items[list->count++] = item;
    }
}

static int compare_terms(const void *left, const void *right)
{
    const delivery *a = left;
    const delivery *b = right;
    return a->cell != b->cell ? a->cell - b->cell : (int)(a->term - b->term);
}

static void deliver_imports(const hop_round *r, deliveries *list, const tsri_node_member *self)
{
    const tsri_tiling *senders = &r->hop->senders;
    const tsri_regions *imports = self->imports;
    int count;
    const int *cells = tsri_tiling_cells_within(
        senders, imports->next ? &self->wanted : &imports->region, r->scratch, &count);
    int replica = tsri_import_replica(r->hop, self->position);
    for (int i = 0; i < count; i++) {
        tsri_arena_mark mark = r->scratch->top;
        tsri_region cell;
        tsri_tiling_cell(senders, cells[i], r->scratch, &cell);
        const tsri_regions *regions = tsri_regions_within(imports, &cell, r->scratch);
        deliver(r, list, tsri_mesh_rank(senders->mesh, cells[i] + replica), regions);
        /* Of the terms of a cell, only the first one's regions are read again. */
        if (!r->model.reduction || cell.dim[tsri_term_dim(senders)].hull.begin > 0)
            tsri_arena_rewind(r->scratch, mark);
    }
}

static void add_receives(const hop_round *r, const tsri_node_member *self)
{
    deliveries list = {0};
    if (self->position < 0 || !store_cell(r, r->model.to_store, self->rank, &list.own))
        return;
    for (const tsri_nearby *near = tsri_node_sources(&r->node, self, r->relay, r->scratch); near;
         near = near->next)
        deliver(r, &list, near->rank, near->regions);
    if (self->imports && !r->relay)
        deliver_imports(r, &list, self);
    if (list.count && !r->scratch->failed) {
        size_t terms = (size_t)r->hop->from.shape[tsri_term_dim(&r->hop->from)];
        qsort(list.items, list.count, sizeof *list.items, compare_terms);
        for (size_t i = 0; i + terms <= list.count; i += terms)
            receive(r, &list.items[i], (int)terms, &list.own);
    }
    free(list.items);
}

static void add_sends_within_node(const hop_round *r, const tsri_region *own)
{
    const tsri_node *node = &r->node;
    for (int i = 0; i < node->count; i++) {
        const tsri_node_member *m = &node->members[i];
        if (m->rank == r->builder->rank)
            continue;
        tsri_arena_mark mark = r->scratch->top;
        for (const tsri_nearby *near = tsri_node_sources(node, m, r->relay, r->scratch); near;
             near = near->next)
            if (near->rank == r->builder->rank)
                send(r, m->rank, near->regions, own);
        tsri_arena_rewind(r->scratch, mark);
    }
}

static void add_exports(const hop_round *r, const tsri_region *own)
{
    const tsri_hop *hop = r->hop;
    int position = tsr_mesh_position(hop->from.mesh, r->builder->rank);
    if (position < 0)
        return;
    tsri_region offer;
    tsri_tiling_cell(&hop->senders, position, r->scratch, &offer);
    int replica = position - tsri_tiling_cell_id(&hop->senders, position);
    int count;
    const int *cells = tsri_tiling_cells_within(&hop->to, &offer, r->scratch, &count);
    int replicas = tsri_tiling_replica_count(&hop->to);
    for (int k = 0; k < replicas && count; k++) {
        int offset = tsri_tiling_replica_offset(&hop->to, k);
        for (int i = 0; i < count; i++) {
            if (tsri_import_replica(hop, cells[i] + offset) != replica)
                continue;
            tsri_arena_mark mark = r->scratch->top;
            send(r, tsri_mesh_rank(hop->to.mesh, cells[i] + offset),
                 tsri_imports_from(hop, cells[i] + offset, position, &offer, r->scratch), own);
            tsri_arena_rewind(r->scratch, mark);
        }
    }
}

void tsri_phase_add_hop(tsri_phase_builder *builder, size_t move, int hop_index, int window,
                        bool relay)
{
    const tsri_route *route = tsri_plan_route(builder->plan, move);
    const tsri_hop *hop = &route->hops[hop_index];
    tsr_dtype wire_dtype = relay ? hop->to_dtype : tsri_hop_wire_dtype(hop);
    tsr_dtype from_dtype = relay ? hop->to_dtype : hop->from_dtype;
    hop_round r = {builder,
                   &builder->scratch,
                   route,
                   hop,
                   window,
                   relay,
                   .model = {.reduction = tsri_hop_reduces(hop) ? &hop->reduction : NULL,
                             .move = move,
                             .ndim = (uint8_t)hop->from.ndim,
                             .from_store = relay ? hop->to_store : hop->from_store,
                             .to_store = hop->to_store,
                             .from_dtype = from_dtype,
                             .wire_dtype = wire_dtype,
                             .result_dtype = hop->result_dtype,
                             .to_dtype = hop->to_dtype,
                             .wire_size = (uint8_t)tsr_dtype_size(wire_dtype)}};
    r.windowed = tsri_store_has_windows(route, r.model.from_store) ||
                 tsri_store_has_windows(route, r.model.to_store);
    builder->phase.reduces = tsri_hop_reduces(hop);
    tsri_arena_mark mark = builder->scratch.top;
    r.node = tsri_node_of(hop, builder->rank, r.scratch);
    const tsri_node_member *self = tsri_node_find(&r.node, builder->rank);
    if (self)
        add_receives(&r, self);
    tsri_region own;
    if (hop->pattern.kind != TSR_STEP_LOCAL &&
        store_cell(&r, r.model.from_store, builder->rank, &own)) {
        add_sends_within_node(&r, &own);
        if (!relay)
            add_exports(&r, &own);
    }
    tsri_arena_rewind(&builder->scratch, mark);
}

/* What a rank's cell is after the first cuts of `carriers`, in the tensor's own dimensions. */
static bool carried(tsri_tiling carriers, int axis_count, int rank, tsri_arena *arena,
                    tsri_region *cell)
{
    int position = tsr_mesh_position(carriers.mesh, rank);
    if (position < 0)
        return false;
    carriers.axis_count = axis_count;
    tsri_tiling_cell(&carriers, position, arena, cell);
    bool any = tsri_region_volume(cell) > 0;
    cell->ndim = carriers.ndim;
    return any;
}

void tsri_phase_add_fills(tsri_phase_builder *builder, size_t move)
{
    const tsri_route *route = tsri_plan_route(builder->plan, move);
    tsri_arena *scratch = &builder->scratch;
    tsri_arena_mark mark = scratch->top;
    tsri_region own;
    if (!route->fills.count || !tsri_store_cell(route, TSRI_TARGET, builder->rank, scratch, &own))
        return;
    const tsri_hop *last = &route->hops[route->hop_count - 1];
    own.ndim = last->to.ndim;
    tsri_region left = own;
    bool any_left = true;
    for (int k = 0; k < route->fills.count && any_left; k++) {
        tsri_regions *regions = tsri_regions_of(&left, scratch);
        any_left =
            carried(last->to, route->fills.levels[k].axis_count, builder->rank, scratch, &left);
        if (any_left)
            regions = tsri_regions_subtract(regions, &left, scratch);
        if (!regions)
            continue;
        tsri_part model = {.move = move,
                           .ndim = (uint8_t)own.ndim,
                           .to_store = TSRI_TARGET,
                           .from_dtype = last->to_dtype,
                           .wire_dtype = last->to_dtype,
                           .result_dtype = last->to_dtype,
                           .to_dtype = last->to_dtype,
                           .fill = route->fills.levels[k].op,
                           .wire_size = (uint8_t)tsr_dtype_size(last->to_dtype)};
        tsri_part *part = new_part(builder, &model, regions, NULL, &own);
        if (part && (builder->phase.inbound || new_lane(builder, &builder->phase.inbound, 0)))
            append_part(builder->phase.inbound, part);
    }
    tsri_arena_rewind(scratch, mark);
}

tsri_phase *tsri_phase_take(tsri_phase_builder *builder)
{
    tsri_phase taken = builder->phase;
    builder->phase = (tsri_phase){.serial = taken.serial + 1};
    if ((!taken.inbound && !taken.outbound) || builder->schedule->arena.failed)
        return NULL;
    for (const tsri_lane *lane = taken.inbound; lane; lane = lane->next)
        if (lane->peer_count)
            builder->lanes[2 * (size_t)lane->peers[0]] = NULL;
    for (const tsri_lane *lane = taken.outbound; lane; lane = lane->next)
        builder->lanes[2 * (size_t)lane->peers[0] + 1] = NULL;
    tsri_phase *phase = tsri_arena_alloc(&builder->schedule->arena, sizeof *phase);
    if (phase)
        *phase = taken;
    return phase;
}
