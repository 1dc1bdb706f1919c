/* What one rank sends, receives and fills in a hop. */
#include "base/inline.h"
#include "plan/relay_tree.h"
#include "plan/routing.h"
#include "reshard/lowering.h"

/* One round of one hop, as this rank sees it. */
typedef struct hop_round {
    tsri_lowering *lowering;
    int rank;
    tsri_arena *scratch;
    const tsri_move_set *set;
    const tsri_route *route;
    const tsri_hop *hop;
    tsri_store from_store;
    int window;
    bool relay;      /* It reads the targets. */
    int delay;       /* Of the parts that are being added to a pipeline. */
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

static bool store_cell(const hop_round *r, tsri_store store, int rank, tsri_region *cell)
{
    if (r->lowering->in_place)
        return tsri_in_place_cell(r->lowering, r->set, store, rank, r->window, cell);
    return tsri_store_window(r->route, store, rank, r->window, r->scratch, cell);
}

/* The part of a transfer that passes through this round's window. */
static const tsri_regions *in_window(const hop_round *r, const tsri_regions *regions, int sender,
                                     int receiver)
{
    if (r->lowering->in_place)
        return tsri_in_place_regions(r->lowering, r->set, r->window, regions);
    tsri_store store = r->route->hops[0].to_store;
    tsri_region window;
    if (!store_cell(r, store, r->hop->to_store == store ? receiver : sender, &window))
        return NULL;
    for (int d = r->model.ndim; d < window.ndim; d++) /* It takes any terms. */
        tsri_spans_set(&window.dim[d], 0, INT64_MAX);
    return tsri_regions_within(regions, &window, r->scratch);
}

/* Whether a part's one box is contiguous in a row-major tensor that holds `cell`. */
static bool is_contiguous_in(const tsri_part *part, const tsri_region *cell)
{
    int d = 0;
    while (d < part->ndim && part->boxes[d] == 1)
        d++;
    while (++d < part->ndim)
        if (part->boxes[d] != cell->dim[d].length)
            return false;
    return true;
}

/* Only a net with collectives of its own launches several large parts at once, and so asks. */
static bool may_travel_in_place(const hop_round *r, const tsri_part *part,
                                const tsri_regions *regions)
{
    bool is_box = part && r->lowering->has_native && !regions->next;
    for (int d = 0; is_box && d < part->ndim; d++)
        is_box = !regions->region.dim[d].list;
    return is_box && !part->reduction && !r->windowed && part->from_dtype == part->wire_dtype &&
           part->to_dtype == part->wire_dtype &&
           tsri_part_bytes(part) >= r->lowering->device->net->large_bytes;
}

/* A fraction of 2^64 that spreads neighbouring blocks of a tensor, and unlike tensors, evenly. */
static uint64_t stagger(const hop_round *r, const tsri_region *region)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t blocks = r->set->route_index;
    for (int d = 0; d < r->model.ndim; d++)
        blocks += (uint64_t)(region->dim[d].hull.begin / region->dim[d].length);
    return blocks * golden;
}

/* A part is passed on as it came, so its pieces depend on nothing but its regions. What comes from
 * a store with windows is only a window of what is passed on, and so comes first. This is out
 * of line, so that other parts do not pay for its registers. */
__attribute__((noinline)) static tsri_timing timing_of(const hop_round *r, const tsri_part *part,
                                                       const tsri_regions *regions)
{
    const tsri_pace *pace = &r->lowering->pace;
    if (r->windowed && !r->lowering->in_place)
        return (tsri_timing){.pieces = 1};
    uint64_t bytes = tsri_saturating_mul(
        (uint64_t)part->count, part->repeat * tsr_dtype_size(tsri_hop_wire_dtype(r->hop)));
    uint64_t beats = (uint64_t)pace->beats;
    return (tsri_timing){.delay = (uint32_t)r->delay,
                         .pieces =
                             (uint16_t)TSRI_MAX(TSRI_MIN(bytes / pace->piece_bytes, beats), 1),
                         .offset = (uint16_t)((stagger(r, &regions->region) >> 32) * beats >> 32)};
}

TSRI_INLINE tsri_part *new_part(const hop_round *r, const tsri_regions *regions,
                                const tsri_region *from, const tsri_region *to)
{
    tsri_part *part = tsri_part_of_regions(r->lowering, &r->model, regions, from, to);
    if (part && r->lowering->pace.beats)
        part->timing = timing_of(r, part, regions);
    return part;
}

/* Adds one part that comes from each of the `count` holders. */
static void receive(const hop_round *r, const delivery *holders, int count, const tsri_region *own)
{
    tsri_region theirs;
    const tsri_regions *regions =
        r->windowed ? in_window(r, holders->regions, holders->rank, r->rank) : holders->regions;
    if (!regions || !store_cell(r, r->from_store, holders->rank, &theirs))
        return;
    int *peers = tsri_arena_alloc(r->scratch, (size_t)count * sizeof *peers);
    if (!peers)
        return;
    for (int i = 0; i < count; i++)
        peers[i] = holders[i].rank;
    tsri_part *part = new_part(r, regions, &theirs, own);
    if (may_travel_in_place(r, part, regions))
        part->expected_in_place = is_contiguous_in(part, &theirs) && is_contiguous_in(part, own);
    tsri_builder_receive(&r->lowering->builder, part, count, peers);
}

static void send(const hop_round *r, int peer, const tsri_regions *regions, const tsri_region *own)
{
    if (r->windowed)
        regions = in_window(r, regions, r->rank, peer);
    if (!regions)
        return;
    tsri_part *part = new_part(r, regions, own, NULL);
    tsri_region theirs;
    if (may_travel_in_place(r, part, regions) && store_cell(r, r->hop->to_store, peer, &theirs))
        part->expected_in_place = is_contiguous_in(part, own) && is_contiguous_in(part, &theirs);
    tsri_builder_send(&r->lowering->builder, part, peer);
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
        if (rank != r->rank || r->from_store != r->hop->to_store)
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

/* The ids of the senders' cells in which a member's imports may lie. */
static const int *import_cells(const hop_round *r, const tsri_node_member *member, int *count)
{
    const tsri_regions *imports = member->imports;
    *count = 0;
    if (!imports)
        return NULL;
    return tsri_tiling_cells_within(
        &r->hop->senders, imports->next ? &member->wanted : &imports->region, r->scratch, count);
}

static void deliver_imports(const hop_round *r, deliveries *list, const tsri_node_member *self)
{
    const tsri_tiling *senders = &r->hop->senders;
    int count;
    const int *cells = import_cells(r, self, &count);
    int replica = tsri_import_replica(r->hop, self->position);
    for (int i = 0; i < count; i++) {
        tsri_arena_mark mark = r->scratch->top;
        tsri_region cell;
        tsri_tiling_cell(senders, cells[i], r->scratch, &cell);
        const tsri_regions *regions = tsri_member_imports(r->hop, self, &cell, r->scratch);
        deliver(r, list, tsri_mesh_rank(senders->mesh, cells[i] + replica), regions);
        /* Of the terms of a cell, only the first one's regions are read again. */
        if (!r->model.reduction || cell.dim[tsri_term_dim(senders)].hull.begin > 0)
            tsri_arena_rewind(r->scratch, mark);
    }
}

static void add_receives(const hop_round *r, const tsri_node_member *self)
{
    deliveries list = {0};
    if (self->position < 0 || !store_cell(r, r->hop->to_store, self->rank, &list.own))
        return;
    for (const tsri_nearby *near = tsri_node_sources(&r->node, self, r->relay, r->scratch); near;
         near = near->next)
        deliver(r, &list, near->rank, near->regions);
    if (!r->relay && tsri_relay_is_root(r->hop, self->position))
        for (int strand = 0; strand < tsri_hop_strands(r->hop); strand++)
            deliver_imports(r, &list, tsri_member_strand(r->hop, self, strand, r->scratch));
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
        if (m->rank == r->rank)
            continue;
        tsri_arena_mark mark = r->scratch->top;
        for (const tsri_nearby *near = tsri_node_sources(node, m, r->relay, r->scratch); near;
             near = near->next)
            if (near->rank == r->rank)
                send(r, m->rank, near->regions, own);
        tsri_arena_rewind(r->scratch, mark);
    }
}

static void add_exports(const hop_round *r, int strand, const tsri_region *own)
{
    const tsri_hop *hop = r->hop;
    int position = tsr_mesh_position(hop->from.mesh, r->rank);
    if (position < 0)
        return;
    tsri_region offer;
    tsri_tiling_cell(&hop->senders, position, r->scratch, &offer);
    int replica = position - tsri_tiling_cell_id(&hop->senders, position);
    int count;
    const int *cells = tsri_tiling_cells_within(&hop->to, &offer, r->scratch, &count);
    int replicas = tsri_tiling_replica_count(&hop->to);
    tsri_node_memo memo = {0};
    for (int k = 0; k < replicas && count; k++) {
        int offset = tsri_tiling_replica_offset(&hop->to, k);
        for (int i = 0; i < count; i++) {
            if (tsri_import_replica(hop, cells[i] + offset) != replica ||
                !tsri_relay_is_root(hop, cells[i] + offset))
                continue;
            tsri_arena_mark mark = r->scratch->top;
            send(r, tsri_mesh_rank(hop->to.mesh, cells[i] + offset),
                 tsri_imports_from(hop, cells[i] + offset, strand, position, &offer, &memo,
                                   r->scratch),
                 own);
            tsri_arena_rewind(r->scratch, mark);
        }
    }
    tsri_builder_note(&r->lowering->builder, tsri_arena_finish(&memo.arena));
}

/* Whether two members forward their imports to each other in the pipeline. */
static bool overlap(const hop_round *r, const tsri_node_member *a, const tsri_node_member *b)
{
    return r->hop->overlaps && a != b && a->wanted_id == b->wanted_id;
}

/* Adds this rank's share in passing on some of one strand of an importer's imports. */
static void pass_on(hop_round *r, const tsri_node_member *self, const tsri_node_member *importer,
                    int strand, const tsri_regions *regions, const tsri_region *own)
{
    const tsri_hop *hop = r->hop;
    int depth = tsri_relay_depth(hop, importer->position, strand);
    int parent = importer == self ? tsri_relay_parent(hop, self->position, strand) : importer->rank;
    r->delay = depth + (importer != self);
    if (parent >= 0)
        receive(r, &(delivery){.regions = regions, .rank = parent}, 1, own);
    if (importer != self)
        return;
    r->delay = depth + 1;
    for (int i = 0, child; (child = tsri_relay_child(hop, self->position, strand, i)) >= 0; i++)
        send(r, child, regions, own);
    for (const tsri_node_member *m = r->node.members; m < r->node.members + r->node.count; m++)
        if (overlap(r, self, m))
            send(r, m->rank, regions, own);
}

/* Imports are passed on in the parts in which the source sent them, each a beat later. */
static void add_pipelined(hop_round *r, const tsri_node_member *self, int strand)
{
    tsri_region own;
    if (self->position < 0 || !store_cell(r, r->from_store, r->rank, &own))
        return;
    for (const tsri_node_member *m = r->node.members; m < r->node.members + r->node.count; m++) {
        if (m != self && !overlap(r, self, m))
            continue;
        const tsri_node_member *importer = tsri_member_strand(r->hop, m, strand, r->scratch);
        int count;
        const int *cells = import_cells(r, importer, &count);
        for (int i = 0; i < count; i++) {
            tsri_arena_mark mark = r->scratch->top;
            tsri_region cell;
            tsri_tiling_cell(&r->hop->senders, cells[i], r->scratch, &cell);
            pass_on(r, self, m, strand, tsri_member_imports(r->hop, importer, &cell, r->scratch),
                    &own);
            tsri_arena_rewind(r->scratch, mark);
        }
    }
}

static void add_transfers(const hop_round *r, const tsri_node_member *self)
{
    if (self)
        add_receives(r, self);
    tsri_region own;
    if (r->hop->pattern.kind == TSR_STEP_LOCAL || !store_cell(r, r->from_store, r->rank, &own))
        return;
    add_sends_within_node(r, &own);
    for (int strand = 0; !r->relay && strand < tsri_hop_strands(r->hop); strand++)
        add_exports(r, strand, &own);
}

void tsri_lower_hop(tsri_lowering *l, const tsri_move_set *set, int hop_index, int window,
                    tsri_round round)
{
    bool relay = round != TSRI_FROM_SOURCE;
    const tsri_route *route = set->route;
    const tsri_hop *hop = &route->hops[hop_index];
    tsri_store from_store = relay ? hop->to_store : hop->from_store;
    hop_round r = {
        .lowering = l,
        .rank = l->rank,
        .scratch = &l->scratch,
        .set = set,
        .route = route,
        .hop = hop,
        .from_store = from_store,
        .window = window,
        .relay = relay,
        .windowed = l->in_place || tsri_store_has_windows(route, from_store) ||
                    tsri_store_has_windows(route, hop->to_store),
        .model = {.reduction = tsri_hop_reduces(hop) ? &hop->reduction : NULL,
                  .from_buffer = set->buffers[from_store],
                  .to_buffer = set->buffers[hop->to_store],
                  .repeat = set->count,
                  .ndim = (uint8_t)hop->from.ndim,
                  .from_dtype = relay ? hop->to_dtype : hop->from_dtype,
                  .wire_dtype = relay ? tsri_hop_relay_dtype(hop) : tsri_hop_wire_dtype(hop),
                  .result_dtype = hop->result_dtype,
                  .to_dtype = hop->to_dtype,
                  .mixed_strides = set->mixed_strides}};
    tsri_arena_mark mark = l->scratch.top;
    r.node = tsri_node_of(hop, l->rank, r.scratch);
    const tsri_node_member *self = tsri_node_find(&r.node, l->rank);
    if (round != TSRI_PIPELINED)
        add_transfers(&r, self);
    for (int strand = 0; round == TSRI_PIPELINED && self && strand < tsri_hop_strands(hop);
         strand++)
        add_pipelined(&r, self, strand);
    tsri_arena_rewind(&l->scratch, mark);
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

void tsri_lower_fills(tsri_lowering *l, const tsri_move_set *set, int window)
{
    const tsri_route *route = set->route;
    tsri_arena *scratch = &l->scratch;
    tsri_arena_mark mark = scratch->top;
    tsri_region own;
    if (!route->fills.count || !tsri_store_cell(route, TSRI_TARGET, l->rank, scratch, &own))
        return;
    const tsri_hop *last = &route->hops[route->hop_count - 1];
    own.ndim = last->to.ndim;
    tsri_region left = own;
    bool any_left = true;
    if (l->in_place)
        any_left = tsri_in_place_cell(l, set, TSRI_TARGET, l->rank, window, &own);
    for (int k = 0; k < route->fills.count && any_left; k++) {
        tsri_regions *regions = tsri_regions_of(&left, scratch);
        any_left = carried(last->to, route->fills.levels[k].axis_count, l->rank, scratch, &left);
        if (any_left)
            regions = tsri_regions_subtract(regions, &left, scratch);
        const tsri_regions *filled =
            l->in_place ? tsri_in_place_regions(l, set, window, regions) : regions;
        if (!filled)
            continue;
        tsri_part model = {.to_buffer = set->buffers[TSRI_TARGET],
                           .repeat = set->count,
                           .ndim = (uint8_t)last->to.ndim,
                           .from_dtype = last->to_dtype,
                           .wire_dtype = last->to_dtype,
                           .result_dtype = last->to_dtype,
                           .to_dtype = last->to_dtype,
                           .fill = route->fills.levels[k].op};
        tsri_builder_receive(&l->builder, tsri_part_of_regions(l, &model, filled, NULL, &own), 0,
                             NULL);
    }
    tsri_arena_rewind(scratch, mark);
}
