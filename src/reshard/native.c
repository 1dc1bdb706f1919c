/* Finds the native call that can replace the phases of a step. It needs equal, rectangular blocks.
 * Each rank judges its own part, and a step is native only if all of them can. */
#include "base/dtype.h"
#include "comm/context.h"
#include "reshard/lowering.h"

enum {
    LEAST_BROADCAST_RANKS = 3 /* Between two, a send does the same. */
};

typedef struct box {
    int64_t extent[TSR_MAX_DIMS];
    int64_t start[TSR_MAX_DIMS];
    int64_t volume;
} box;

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
        is_box &= !cell.dim[d].list;
        out->start[d] = cell.dim[d].hull.begin;
        out->extent[d] = cell.dim[d].length;
        out->volume *= out->extent[d];
    }
    tsri_arena_rewind(&l->scratch, mark);
    return is_box;
}

/* Writes the block that goes from one rank to another, as it lies in the local tensor that holds
 * `within`. Returns its elements, or -1 if it is not a box. */
static int64_t write_block(tsri_lowering *l, const tsri_set_step *step, int from, int to,
                           const box *within, int64_t *block)
{
    int ndim = step->first->from.ndim;
    box have = {0};
    box need = {0};
    if (!find_box(l, &step->first->from, from, &have) || !find_box(l, &step->last->to, to, &need))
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

/* Whether the operand has a block for each member of the group. */
static bool is_per_member(tsri_native_kind kind, bool is_input)
{
    return kind == TSRI_NATIVE_ALL_TO_ALL ||
           kind == (is_input ? TSRI_NATIVE_REDUCE_SCATTER : TSRI_NATIVE_ALL_GATHER);
}

static bool describe_operand(tsri_lowering *l, const tsri_set_step *step, tsri_native_call *call,
                             bool is_input)
{
    const tsri_group *group = call->args.group;
    tsri_operand *operand = is_input ? &call->input : &call->output;
    tsri_store store = is_input ? step->first->from_store : step->last->to_store;
    const tsri_tiling *tiling = tsri_store_tiling(step->set->route, store);
    *operand = (tsri_operand){.buffer = step->set->buffers[store],
                              .dtype = is_input ? step->first->from_dtype : step->last->to_dtype};
    int other = l->rank;
    if (call->args.kind == TSRI_NATIVE_BROADCAST) {
        other = is_input ? tsri_mesh_rank(step->last->to.mesh, 0) : group->members[call->args.root];
        operand->unused = tsr_mesh_position(tiling->mesh, l->rank) < 0;
        if (operand->unused)
            return true;
    }
    bool per_member = is_per_member(call->args.kind, is_input);
    size_t length = 2 * (size_t)call->ndim;
    operand->block_count = per_member ? group->size : 1;
    int64_t *blocks =
        tsri_builder_alloc(&l->builder, (size_t)operand->block_count * length * sizeof *blocks);
    operand->blocks = blocks;
    box local = {0};
    bool equal = blocks && find_box(l, tiling, l->rank, &local);
    for (int i = 0; equal && i < operand->block_count; i++) {
        other = per_member ? group->members[i] : other;
        equal = write_block(l, step, is_input ? l->rank : other, is_input ? other : l->rank, &local,
                            blocks + (size_t)i * length) == (int64_t)call->args.count;
    }
    return equal;
}

/* Whether the hops, which may reduce within nodes first, make one reduction over just the group's
 * members that rounds to the source's type. */
static bool find_reduction(const tsri_set_step *step, tsri_native_args *args)
{
    int64_t terms = 1;
    tsr_dtype result_dtype = TSR_DTYPE_NONE;
    args->op = step->first->reduction.levels[0].op;
    args->dtype = step->first->from_dtype;
    for (const tsri_hop *hop = step->first; hop <= step->last; hop++) {
        const tsri_reduction *reduction = &hop->reduction;
        for (int level = 0; level < reduction->level_count; level++)
            terms *= reduction->levels[level].op == args->op ? reduction->levels[level].count : 0;
        result_dtype = tsri_hop_reduces(hop) ? hop->result_dtype : result_dtype;
    }
    return tsri_hop_reduces(step->first) && terms == args->group->size &&
           result_dtype == args->dtype;
}

/* Whether the group's members, which a communicator has in ascending order, are in term order. */
static bool terms_ascend(const tsri_lowering *l, const tsri_set_step *step)
{
    const tsr_mesh *mesh = step->first->from.mesh;
    int position = tsr_mesh_position(mesh, l->rank);
    bool ascend = true;
    for (int i = 0; ascend && i < step->group->size; i++)
        ascend = tsri_mesh_rank(mesh, tsri_axis_set_member(&step->first->pattern.group, position,
                                                           i)) == step->group->members[i];
    return ascend;
}

/* Copies of a result must have the same bits, but a net may add floats in another order on each
 * communicator and for each block. `native_reductions` trusts it with groups that are alike. */
static bool keeps_copies_equal(const tsri_lowering *l, const tsri_set_step *step,
                               const tsri_native_args *args)
{
    const tsri_tiling *to = &step->last->to;
    int size = args->group->size;
    if (!tsri_dtype_is_inexact(args->dtype) || args->op == TSR_MAX || args->op == TSR_MIN ||
        size <= 2)
        return true;
    if (tsri_tiling_repeats(to))
        return false;
    return tsri_tiling_replica_count(to) <= (args->kind == TSRI_NATIVE_ALL_REDUCE ? size : 1) ||
           (l->plan->opts.native_reductions && terms_ascend(l, step));
}

/* An exchange from one rank to replicas on a mesh. The root need not be one of them. */
static bool find_broadcast(tsri_lowering *l, const tsri_set_step *step, tsri_native_args *args)
{
    const tsri_hop *hop = step->first;
    const tsr_mesh *mesh = hop->to.mesh;
    if (hop->from.mesh->size > 1 || tsri_tiling_replica_count(&hop->to) != mesh->size)
        return false;
    int *members = l->context->member_buffer;
    int root = tsri_mesh_rank(hop->from.mesh, 0);
    int size = 0;
    for (; size < mesh->size; size++)
        members[size] = tsri_mesh_rank(mesh, size);
    if (tsr_mesh_position(mesh, root) < 0)
        members[size++] = root;
    if (size < LEAST_BROADCAST_RANKS)
        return false;
    qsort(members, (size_t)size, sizeof *members, tsri_compare_ranks);
    args->root = tsri_member_index(size, members, root);
    tsri_builder_note(&l->builder, tsri_group_find(l->context, size, members, &args->group));
    return args->group != NULL;
}

/* Sets all the arguments but the count. */
static bool find_args(tsri_lowering *l, const tsri_set_step *step, tsri_native_args *args)
{
    static const tsri_native_kind kinds[] = {[TSR_STEP_ALL_GATHER] = TSRI_NATIVE_ALL_GATHER,
                                             [TSR_STEP_REDUCE_SCATTER] = TSRI_NATIVE_REDUCE_SCATTER,
                                             [TSR_STEP_ALL_REDUCE] = TSRI_NATIVE_ALL_REDUCE,
                                             [TSR_STEP_ALL_TO_ALL] = TSRI_NATIVE_ALL_TO_ALL,
                                             [TSR_STEP_EXCHANGE] = TSRI_NATIVE_BROADCAST};
    const tsri_route *route = step->set->route;
    bool is_cut_short = step->last + 1 < route->hops + route->hop_count && step->last[1].continues;
    *args = (tsri_native_args){
        .kind = kinds[step->kind], .group = step->group, .dtype = tsri_hop_wire_dtype(step->first)};
    if (step->first->pattern.kind == TSR_STEP_LOCAL || step->first->continues || is_cut_short)
        return false;
    if (tsri_native_reduces(args->kind))
        return args->group && !l->plan->opts.reproducible && find_reduction(step, args) &&
               keeps_copies_equal(l, step, args);
    if (step->first != step->last || tsri_hop_reduces(step->first) ||
        tsri_store_has_windows(route, step->first->from_store))
        return false;
    return args->kind == TSRI_NATIVE_BROADCAST ? find_broadcast(l, step, args)
                                               : args->group != NULL;
}

static bool has_peer(const tsri_lowering *l, const tsri_group *group)
{
    bool found = false;
    for (int i = 0; l->device->uses_peers && i < group->size; i++)
        found |= tsri_context_peer(l->context, group->members[i]) != NULL;
    return found;
}

bool tsri_describe_native_call(tsri_lowering *l, const tsri_set_step *step, tsri_native_call *call)
{
    const tsri_net *net = l->device->net;
    const tsri_tiling *to = &step->last->to;
    *call = (tsri_native_call){.ndim = to->ndim, .in_place = l->in_place != NULL};
    tsri_native_args *args = &call->args;
    if (!find_args(l, step, args) || has_peer(l, args->group) ||
        !net->native->supports(net->transport->user, args, l->plan->opts.native_reductions != 0))
        return false;
    box need = {0};
    int receiver = args->kind == TSRI_NATIVE_BROADCAST ? tsri_mesh_rank(to->mesh, 0) : l->rank;
    int blocks = is_per_member(args->kind, false) ? args->group->size : 1;
    if (!find_box(l, to, receiver, &need) || need.volume % blocks != 0)
        return false;
    args->count = (size_t)(need.volume / blocks);
    return describe_operand(l, step, call, true) && describe_operand(l, step, call, false);
}
