#include "plan/hop.h"

#include "base/dtype.h"
#include "plan/refine.h"

enum {
    MOST_EXTRA_MESSAGES = 8 /* Even sharing may multiply the messages by at most this. */
};

tsr_dtype tsri_hop_relay_dtype(const tsri_hop *hop)
{
    tsr_dtype from = hop->from_dtype;
    tsr_dtype to = hop->to_dtype;
    bool reversible = tsri_dtype_is_complex(from) == tsri_dtype_is_complex(to) &&
                      (tsri_dtype_is_inexact(to) || !tsri_dtype_is_inexact(from));
    return reversible && tsr_dtype_size(from) < tsr_dtype_size(to) ? from : to;
}

uint64_t tsri_hop_missing(const tsri_hop *hop, int rank, tsri_arena *arena)
{
    int position = tsr_mesh_position(hop->to.mesh, rank);
    if (position < 0)
        return 0;
    tsri_arena_mark mark = arena->top;
    tsri_region need;
    tsri_tiling_cell(&hop->to, position, arena, &need);
    uint64_t missing = tsri_region_volume(&need);
    if (hop->from.mesh != hop->to.mesh)
        position = tsr_mesh_position(hop->from.mesh, rank);
    if (missing && missing < UINT64_MAX && position >= 0) {
        tsri_region have;
        tsri_tiling_cell(&hop->from, position, arena, &have);
        missing -= tsri_region_overlap(&need, &have);
    }
    tsri_arena_rewind(arena, mark);
    return missing;
}

/* Whether every cell has the dimension's one index. */
static bool is_one_index(const tsri_tiling *tiling, int dim)
{
    bool is_cut = false;
    for (int i = 0; i < tiling->axis_count; i++)
        is_cut |= tsri_axis_cuts(tiling, &tiling->axes[i], dim);
    return tiling->shape[dim] == 1 && !is_cut;
}

const uint64_t *tsri_hop_all_missing(const tsri_hop *hop, tsri_arena *arena)
{
    const tsr_mesh *mesh = hop->to.mesh;
    uint64_t *needed = tsri_arena_alloc(arena, 2 * (size_t)mesh->size * sizeof *needed);
    if (!needed)
        return NULL;
    if (hop->from.mesh != mesh) {
        for (int at = 0; at < mesh->size; at++)
            needed[at] = tsri_hop_missing(hop, tsri_mesh_rank(mesh, at), arena);
        return needed;
    }
    uint64_t *held = needed + mesh->size;
    for (int at = 0; at < mesh->size; at++)
        needed[at] = held[at] = 1;
    for (int dim = 0; dim <= tsri_term_dim(&hop->to); dim++) {
        if (is_one_index(&hop->to, dim) && is_one_index(&hop->from, dim))
            continue;
        tsri_arena_mark mark = arena->top;
        const tsri_spans *const *need = tsri_tiling_dim_spans(&hop->to, dim, arena);
        const tsri_spans *const *have = tsri_tiling_dim_spans(&hop->from, dim, arena);
        if (!need || !have)
            return NULL;
        for (int at = 0; at < mesh->size; at++) {
            uint64_t common = (uint64_t)tsri_spans_overlap(need[at], have[at]);
            needed[at] = tsri_saturating_mul(needed[at], (uint64_t)need[at]->length);
            held[at] = tsri_saturating_mul(held[at], common);
        }
        tsri_arena_rewind(arena, mark);
    }
    for (int at = 0; at < mesh->size; at++)
        needed[at] -= held[at];
    return needed;
}

static bool communicates(const tsri_hop *hop, tsri_arena *arena)
{
    for (int position = hop->to.mesh->size - 1; position >= 0; position--)
        if (tsri_hop_missing(hop, tsri_mesh_rank(hop->to.mesh, position), arena))
            return true;
    return false;
}

/* How many of an axis's `size` replicas get receivers of their own. The others send slices. */
static int replica_groups(int size, int receivers)
{
    int even = (int)tsri_gcd(size, receivers);
    int most = TSRI_MIN(size, receivers);
    while (size % most != 0)
        most--;
    return most > even * MOST_EXTRA_MESSAGES ? most : even;
}

/* Turns a replica axis into cuts, along the receivers' own cuts if it can: that adds no message. */
static void cut_between_replicas(tsri_tiling *senders, int stride, const tsri_tiling *to)
{
    int size = tsri_tiling_axis(senders, stride)->cut.parts;
    for (int dim = 0; dim < senders->ndim && size > 1; dim++) {
        int outer = (int)tsri_gcd(size, tsri_refinement_ratio(senders, dim, to));
        if (outer > 1) {
            size /= outer;
            tsri_tiling_factor(senders, stride, size);
            tsri_tiling_assign(senders, stride * size, dim);
        }
    }
    if (size > 1)
        tsri_refine_evenly(senders, stride, to, 0);
}

static int count_importers(const tsri_hop *hop)
{
    const tsri_topology *topology = hop->topology;
    int node = topology->node_of[tsri_mesh_rank(hop->to.mesh, 0)];
    int count = 0;
    for (int i = topology->first[node]; i < topology->first[node + 1]; i++) {
        int position = tsr_mesh_position(hop->to.mesh, topology->ranks[i]);
        count += position >= 0 && tsri_tiling_cell_id(&hop->to, position) == 0;
    }
    return count;
}

/* Decides which replica sends to which receiver. A replica sends only along its own line of the
 * mesh if the whole pattern repeats on each line. It also does so in a reduction, whose terms must
 * arrive in pieces of one shape. Otherwise the replicas divide the receivers among themselves. With
 * more replicas than receivers, each sends a slice. */
static void share_sending(tsri_hop *hop)
{
    hop->senders = hop->from;
    hop->own_axes = hop->spread_axes = 0;
    tsri_tiling_drop_repeats(&hop->senders);
    bool aligned = tsri_aligned(&hop->from, &hop->to);
    bool all_own = tsri_hop_reduces(hop) || hop->pattern.kind != TSR_STEP_EXCHANGE;
    int receivers = 1;
    for (int i = 0; i < hop->to.axis_count; i++) {
        const tsri_axis *axis = &hop->to.axes[i];
        bool in_both =
            aligned && tsri_tiling_axis(&hop->from, axis->stride)->dim == TSRI_REPLICATED;
        if (axis->dim == TSRI_REPLICATED && !in_both) {
            hop->spread_axes |= 1U << i;
            receivers *= axis->cut.parts;
        }
    }
    receivers = hop->twins ? 1 : TSRI_MAX(receivers / hop->importers, 1);

    tsri_strides replicas = {0};
    tsri_strides own = {0};
    tsri_axes_on(&hop->from, TSRI_REPLICATED, &replicas);
    for (int i = 0; i < replicas.count; i++) {
        int stride = replicas.stride[i];
        if (all_own || (aligned && tsri_tiling_axis(&hop->to, stride)->dim == TSRI_REPLICATED)) {
            own.stride[own.count++] = stride;
            continue;
        }
        int size = tsri_tiling_axis(&hop->senders, stride)->cut.parts;
        int apart = replica_groups(size, receivers);
        receivers /= apart;
        tsri_tiling_factor(&hop->senders, stride, apart);
        if (apart < size)
            cut_between_replicas(&hop->senders, stride * apart, &hop->to);
    }
    for (int i = 0; i < own.count; i++)
        hop->own_axes |= 1U << (tsri_tiling_axis(&hop->senders, own.stride[i]) - hop->senders.axes);
}

void tsri_hop_finish(tsri_hop *hop, tsri_arena *arena)
{
    hop->pattern = communicates(hop, arena) ? tsri_pattern_of(&hop->from, &hop->to)
                                            : (tsri_pattern){.kind = TSR_STEP_LOCAL};
    hop->relays = hop->topology && !tsri_hop_reduces(hop) && hop->to_store == TSRI_TARGET &&
                  (tsri_tiling_replica_count(&hop->to) > 1 || tsri_tiling_repeats(&hop->to));
    hop->importers = hop->relays ? count_importers(hop) : 1;
    hop->twins = NULL;
    hop->fan_out = 0;
    hop->overlaps = false;
    hop->link_bytes = 0;
    share_sending(hop);
}

void tsri_hop_use_trees(tsri_hop *hop, int fan_out)
{
    hop->fan_out = fan_out;
    share_sending(hop);
}
