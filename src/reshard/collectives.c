/* The stages that are named collectives: what they record, and the native calls that can replace
 * their phases. Those need equal, rectangular blocks. Each rank judges its own part, and a step is
 * native only if all of them can. */
#include "comm/context.h"
#include "reshard/lowering.h"

/* One set of moves in one such stage. */
typedef struct collective {
    tsri_lowering *lowering;
    const tsri_move_set *set;
    tsr_step_kind kind;
    const tsri_hop *first;
    const tsri_hop *last;
    tsri_group *group;
} collective;

typedef struct box {
    int64_t extent[TSR_MAX_DIMS];
    int64_t start[TSR_MAX_DIMS];
    int64_t volume;
} box;

static tsr_status find_group(const tsri_lowering *l, const tsri_hop *hop, tsri_group **out)
{
    int *members = l->context->member_buffer;
    int position = tsr_mesh_position(hop->from.mesh, l->rank);
    int size = tsri_axis_set_size(&hop->pattern.group);
    for (int i = 0; i < size; i++)
        members[i] =
            tsri_mesh_rank(hop->from.mesh, tsri_axis_set_member(&hop->pattern.group, position, i));
    qsort(members, (size_t)size, sizeof *members, tsri_compare_ranks);
    return tsri_group_find(l->context, size, members, out);
}

static int64_t cell_count(tsri_lowering *l, const tsri_tiling *tiling)
{
    tsri_arena_mark mark = l->scratch.top;
    tsri_region cell;
    tsri_tiling_cell(tiling, tsr_mesh_position(tiling->mesh, l->rank), &l->scratch, &cell);
    cell.ndim = tsri_term_dim(tiling);
    tsri_arena_rewind(&l->scratch, mark);
    return (int64_t)tsri_region_volume(&cell);
}

/* Sets the group, unless the moves are local or this rank has no part in them. */
static void trace(collective *c)
{
    static const tsri_trace_op ops[] = {[TSR_STEP_ALL_GATHER] = TSRI_TRACE_ALL_GATHER,
                                        [TSR_STEP_REDUCE_SCATTER] = TSRI_TRACE_REDUCE_SCATTER,
                                        [TSR_STEP_ALL_REDUCE] = TSRI_TRACE_ALL_REDUCE,
                                        [TSR_STEP_ALL_TO_ALL] = TSRI_TRACE_ALL_TO_ALL};
    tsri_lowering *l = c->lowering;
    const tsri_hop *in = c->first;
    while (in <= c->last && in->pattern.kind == TSR_STEP_LOCAL)
        in++;
    if (in > c->last || tsr_mesh_position(in->from.mesh, l->rank) < 0)
        return;
    tsri_builder_note(&l->builder, find_group(l, in, &c->group));
    tsri_trace_collective what = {ops[c->kind], in->from_dtype, c->last->to_dtype,
                                  cell_count(l, &in->from), cell_count(l, &c->last->to)};
    tsri_builder_trace_collectives(&l->builder, c->group, what, c->set->count);
}

/* A rank's cell in the tensor's own dimensions. False unless it is one box with elements. */
static bool find_box(tsri_lowering *l, const tsri_tiling *tiling, int rank, box *out)
{
    int position = tsr_mesh_position(tiling->mesh, rank);
    if (position < 0)
        return false;
    tsri_arena_mark mark = l->scratch.top;
    tsri_region cell;
    tsri_tiling_cell(tiling, position, &l->scratch, &cell);
    bool is_box = tsri_region_volume(&cell) > 0;
    out->volume = 1;
    for (int d = 0; d < tiling->ndim; d++) {
        is_box &= cell.dim[d].count == 1;
        out->start[d] = cell.dim[d].hull.begin;
        out->extent[d] = cell.dim[d].length;
        out->volume *= out->extent[d];
    }
    tsri_arena_rewind(&l->scratch, mark);
    return is_box;
}

/* Writes the block that goes from one rank to another, as it lies in the local tensor that holds
 * `within`. Returns its elements, or -1 if it is not a box. */
static int64_t write_block(const collective *c, int from, int to, const box *within, int64_t *block)
{
    int ndim = c->first->from.ndim;
    box have = {0};
    box need = {0};
    if (!find_box(c->lowering, &c->first->from, from, &have) ||
        !find_box(c->lowering, &c->last->to, to, &need))
        return -1;
    int64_t volume = 1;
    for (int d = 0; d < ndim; d++) {
        int64_t begin = TSRI_MAX(have.start[d], need.start[d]);
        int64_t end = TSRI_MIN(have.start[d] + have.extent[d], need.start[d] + need.extent[d]);
        block[d] = TSRI_MAX(end - begin, 0);
        block[ndim + d] = begin - within->start[d];
        volume *= block[d];
    }
    return volume;
}

static bool describe_operand(const collective *c, tsri_native_call *call, bool is_input)
{
    tsri_lowering *l = c->lowering;
    bool per_member = c->kind == (is_input ? TSR_STEP_REDUCE_SCATTER : TSR_STEP_ALL_GATHER);
    int count = per_member ? c->group->size : 1;
    size_t length = 2 * (size_t)call->ndim;
    int64_t *blocks = tsri_builder_alloc(&l->builder, (size_t)count * length * sizeof *blocks);
    tsri_store store = is_input ? c->first->from_store : c->last->to_store;
    *(is_input ? &call->input : &call->output) =
        (tsri_operand){.buffer = c->set->buffers[store],
                       .blocks = blocks,
                       .block_count = count,
                       .dtype = is_input ? c->first->from_dtype : c->last->to_dtype};
    box local = {0};
    bool equal = blocks && find_box(l, tsri_store_tiling(c->set->route, store), l->rank, &local);
    for (int i = 0; equal && i < count; i++) {
        int other = per_member ? c->group->members[i] : l->rank;
        equal = write_block(c, is_input ? l->rank : other, is_input ? other : l->rank, &local,
                            blocks + (size_t)i * length) == (int64_t)call->args.count;
    }
    return equal;
}

/* Whether the hops make one reduction, over just the group's members, that the net defines as
 * Tessera does. */
static bool net_can_reduce(const collective *c)
{
    const tsri_lowering *l = c->lowering;
    const tsri_reduction *reduction = &c->first->reduction;
    int terms = 1;
    for (int level = 0; level < reduction->level_count; level++)
        terms *= reduction->levels[level].op == reduction->levels[0].op
                     ? reduction->levels[level].count
                     : 0;
    for (const tsri_hop *hop = c->first + 1; hop <= c->last; hop++)
        terms *= !tsri_hop_reduces(hop);
    return terms == c->group->size && !l->plan->opts.reproducible &&
           c->first->result_dtype == c->first->from_dtype &&
           l->device->net->native->reduces(c->first->from_dtype, reduction->levels[0].op);
}

static bool has_peer(const tsri_lowering *l, const tsri_group *group)
{
    bool found = false;
    for (int i = 0; l->device->uses_peers && i < group->size; i++)
        found |= tsri_context_peer(l->context, group->members[i]) != NULL;
    return found;
}

static bool describe_call(const collective *c, tsri_native_call *call)
{
    tsri_lowering *l = c->lowering;
    const tsri_hop *end = c->set->route->hops + c->set->route->hop_count;
    bool reduces = c->kind != TSR_STEP_ALL_GATHER;
    box need = {0};
    if (!c->group || c->kind == TSR_STEP_ALL_TO_ALL || c->first->pattern.kind == TSR_STEP_LOCAL ||
        (c->first != c->last && c->kind != TSR_STEP_ALL_REDUCE) ||
        (c->last + 1 < end && c->last[1].continues) ||
        (reduces ? !net_can_reduce(c) : tsri_hop_reduces(c->first)) || has_peer(l, c->group) ||
        !find_box(l, &c->last->to, l->rank, &need))
        return false;
    int sources = reduces ? 1 : c->group->size;
    *call = (tsri_native_call){.args = {.kind = !reduces ? TSRI_NATIVE_ALL_GATHER
                                                : c->kind == TSR_STEP_ALL_REDUCE
                                                    ? TSRI_NATIVE_ALL_REDUCE
                                                    : TSRI_NATIVE_REDUCE_SCATTER,
                                        .group = c->group,
                                        .count = (size_t)(need.volume / sources),
                                        .dtype = tsri_hop_wire_dtype(c->first),
                                        .op = c->first->reduction.levels[0].op},
                               .ndim = c->first->from.ndim};
    return need.volume % sources == 0 && describe_operand(c, call, true) &&
           describe_operand(c, call, false);
}

static bool takes_part(const collective *c)
{
    bool found = false;
    for (const tsri_hop *hop = c->first; hop <= c->last; hop++)
        found |= tsr_mesh_position(hop->from.mesh, c->lowering->rank) >= 0 ||
                 tsr_mesh_position(hop->to.mesh, c->lowering->rank) >= 0;
    return found;
}

bool tsri_lower_collectives(tsri_lowering *l, const tsri_wave *wave, tsri_step_hops hops,
                            bool wants_calls)
{
    tsri_stage *stage = l->builder.stage;
    bool native = wants_calls;
    size_t bytes = 0;
    size_t count = 0;
    for (const tsri_move_set *set = wave->sets; set < wave->sets + wave->set_count; set++) {
        const tsri_route *route = set->route;
        native &= hops.end < TSRI_MAX_HOPS || !route->fills.count;
        if (route->hop_count <= hops.first)
            continue;
        collective c = {l, set, hops.kind, &route->hops[hops.first],
                        .last = &route->hops[TSRI_MIN(hops.end, route->hop_count) - 1]};
        trace(&c);
        if (!native || !takes_part(&c))
            continue;
        tsri_native_call call;
        native = describe_call(&c, &call);
        if (!native)
            continue;
        tsri_builder_add_calls(&l->builder, &call, set->count);
        if (c.first->from_store > TSRI_TARGET || c.last->to_store > TSRI_TARGET)
            stage->native_scratch_bytes = wave->scratch_bytes;
        bytes += set->count * call.args.count * tsr_dtype_size(call.args.dtype);
        count += set->count;
    }
    /* Many small tensors are better coalesced into one message for each peer. */
    return native && stage->native_staging_bytes <= l->plan->staging_budget &&
           (count <= 1 || bytes / count >= l->device->net->large_bytes);
}
