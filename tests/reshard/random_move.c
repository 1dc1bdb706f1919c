#include "reshard/random_move.h"

#include <stdlib.h>

#include "base/integer.h"

enum {
    MOST_RANKS = 128,
    MOST_AXES = 4,
    MOST_RANGES = MOST_RANKS * (TSR_MAX_DIMS + 1)
};

typedef struct draft {
    int axis_count;
    int size;
    int shape[MOST_AXES];
    int ranks[MOST_RANKS];
} draft;

int random_below(uint64_t *state, int bound)
{
    *state = tsri_hash(*state, 1);
    return (int)(*state % (uint64_t)bound);
}

static bool one_in(random_moves *r, int n)
{
    return random_below(&r->state, n) == 0;
}

static void shuffle(random_moves *r, int count, int *items)
{
    for (int i = 0; i < count; i++) {
        int j = random_below(&r->state, i + 1);
        items[i] = i;
        items[i] = items[j];
        items[j] = i;
    }
}

static void factor(random_moves *r, draft *mesh)
{
    int left = mesh->size;
    mesh->axis_count = 1 + random_below(&r->state, MOST_AXES);
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        int size = axis + 1 == mesh->axis_count ? left : 2 + random_below(&r->state, 3);
        mesh->shape[axis] = left % size == 0 ? size : 1;
        left /= mesh->shape[axis];
    }
}

static draft random_mesh(random_moves *r, int ranks)
{
    draft mesh = {.size = one_in(r, 2) ? ranks : 1 + random_below(&r->state, ranks)};
    int first = random_below(&r->state, ranks - mesh.size + 1);
    factor(r, &mesh);
    for (int i = 0; i < mesh.size; i++)
        mesh.ranks[i] = first + i;
    if (one_in(r, 3))
        shuffle(r, ranks, mesh.ranks);
    return mesh;
}

static void random_lengths(random_moves *r, int64_t total, int count, int64_t *lengths)
{
    for (int i = 0; i < count; i++) {
        int most = (int)TSRI_MIN(total, 2 * total / (count - i) + 1);
        lengths[i] = i + 1 == count ? total : random_below(&r->state, most + 1);
        total -= lengths[i];
    }
}

static tsr_placement random_shard(random_moves *r, int dim, int64_t length, int parts,
                                  int64_t *lengths)
{
    if (one_in(r, r->often_dealt ? 2 : 10))
        return tsr_shard_cyclic(
            dim, 1 + random_below(&r->state, one_in(r, 2) ? 3 : (int)length / 4 + 1));
    if (one_in(r, r->often_dealt ? 3 : 20))
        return tsr_shard_zigzag(dim);
    tsr_placement shard = tsr_shard(dim);
    int kind = random_below(&r->state, r->often_fused ? 5 : 12);
    if (kind == 0) {
        random_lengths(r, length, parts, lengths);
        shard.sizes = lengths;
        shard.size_count = parts;
        return shard;
    }
    if (kind == 1) {
        random_lengths(r, length, 3, lengths);
        shard.sections = lengths;
        shard.section_count = 3;
    }
    shard.split_factor = kind == 2 ? 2 + random_below(&r->state, 2) : 0;
    if (kind <= 4 && !one_in(r, 3)) {
        shard.block = 1 + random_below(&r->state, (int)length / 2 + 2);
        shard.repeat = one_in(r, 2) || (r->often_fused && one_in(r, 2));
    }
    if ((kind == 1 || kind == 2) && one_in(r, 3)) {
        int64_t *blocks = lengths + 3;
        for (int i = 0; i < 3; i++)
            blocks[i] = 1 + random_below(&r->state, (int)length / 3 + 2);
        int32_t repeat = shard.repeat;
        shard = tsr_shard_blocks(dim, 3, shard.sections, blocks);
        shard.repeat = repeat;
    }
    return shard;
}

/* Gives `count` coordinates parts of a box. Halving it again and again, across any dimension, makes
 * parts that are not a grid. Now and then both halves get the middle, or all of it. */
static void carve(random_moves *r, int ndim, tsr_box box, int count, tsr_box *boxes)
{
    if (count == 1) {
        *boxes = box;
        return;
    }
    int dim = random_below(&r->state, ndim);
    int first = 1 + random_below(&r->state, count - 1);
    int64_t length = box.shape[dim];
    int64_t cut = TSRI_MIN(length * first / count + random_below(&r->state, 2), length);
    bool copies = one_in(r, 4 * count);
    int64_t halo = copies ? cut : TSRI_MIN(one_in(r, 2 * count), cut);
    box.shape[dim] = copies ? length : cut;
    carve(r, ndim, box, first, boxes);
    box.offset[dim] += cut - halo;
    box.shape[dim] = length - cut + halo;
    carve(r, ndim, box, count - first, boxes + first);
}

/* One dimension is rotated, which gives some coordinates two ranges in it. */
static tsr_placement random_ranges(random_moves *r, int ndim, const int64_t *shape, int parts,
                                   tsr_range *ranges)
{
    tsr_box whole = {0};
    tsr_box boxes[MOST_RANKS];
    for (int d = 0; d < ndim; d++)
        whole.shape[d] = shape[d];
    carve(r, ndim, whole, parts, boxes);
    int rotated = random_below(&r->state, ndim);
    int64_t by = random_below(&r->state, (int)shape[rotated] + 1);
    int count = 0;
    for (int part = 0; part < parts; part++) {
        for (int d = 0; d < ndim; d++) {
            int64_t begin = boxes[part].offset[d] + (d == rotated ? by : 0);
            int64_t end = begin + boxes[part].shape[d];
            if (end > shape[d])
                ranges[count++] =
                    (tsr_range){part, d, TSRI_MAX(begin - shape[d], 0), end - shape[d]};
            if (begin < shape[d] || end <= shape[d])
                ranges[count++] = (tsr_range){part, d, begin, TSRI_MIN(end, shape[d])};
        }
    }
    return tsr_shard_ranges(count, ranges);
}

/* NULL if the placements that were drawn do not fit. Some are copied from `like`. */
static tsr_layout *random_layout(random_moves *r, const draft *d, int ndim, const int64_t *shape,
                                 tsr_op op, const tsr_layout *like)
{
    tsr_placement placements[MOST_AXES];
    int64_t lengths[MOST_AXES][MOST_RANKS];
    tsr_range ranges[MOST_RANGES];
    bool is_flat = one_in(r, 8);
    bool has_ranges = false;
    for (int axis = 0; axis < d->axis_count; axis++) {
        int kind = random_below(&r->state, r->no_partial ? 3 : 4);
        int dim = random_below(&r->state, TSRI_MAX(ndim, 1));
        if (like && one_in(r, 2))
            placements[axis] = tsr_layout_placements(like)[axis];
        else if (kind == 3)
            placements[axis] =
                tsr_partial(one_in(r, 4) ? (tsr_op)random_below(&r->state, TSR_ALL + 1) : op);
        else if (kind == 0 || ndim == 0)
            placements[axis] = tsr_replicate();
        else if (is_flat)
            placements[axis] = tsr_shard(dim);
        else if (!has_ranges && (has_ranges = one_in(r, r->often_dealt ? 4 : 12)))
            placements[axis] = random_ranges(r, ndim, shape, d->shape[axis], ranges);
        else
            placements[axis] = random_shard(r, dim, shape[dim], d->shape[axis], lengths[axis]);
    }
    int order[MOST_AXES];
    shuffle(r, d->axis_count, order);
    tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
    opts.order = one_in(r, 3) ? order : NULL;
    opts.split = is_flat ? TSR_SPLIT_FLAT : one_in(r, 3) ? TSR_SPLIT_BALANCED : TSR_SPLIT_CHUNK;
    tsr_mesh *mesh;
    tsr_layout *layout = NULL;
    if (tsr_mesh_create(d->axis_count, d->shape, d->ranks, NULL, &mesh) != TSR_OK)
        abort();
    (void)tsr_layout_create(mesh, ndim, shape, d->axis_count, placements, &opts, &layout);
    tsr_mesh_destroy(mesh);
    return layout;
}

/* A layout on the source's mesh, on its ranks with other axes, or on any mesh. */
static tsr_layout *random_target(random_moves *r, draft mesh, int ndim, const int64_t *shape,
                                 tsr_op op, const tsr_layout *source)
{
    int relation = random_below(&r->state, 5);
    if (relation == 0)
        factor(r, &mesh);
    else if (relation <= 2)
        mesh = random_mesh(r, r->ranks);
    return random_layout(r, &mesh, ndim, shape, op, relation > 2 ? source : NULL);
}

static tsr_layout *replicated_target(random_moves *r, int ndim, const int64_t *shape, tsr_op op)
{
    for (;;) {
        draft mesh = random_mesh(r, r->ranks);
        tsr_layout *layout = random_layout(r, &mesh, ndim, shape, op, NULL);
        for (int axis = 0; layout && axis < mesh.axis_count; axis++)
            if (tsr_layout_placements(layout)[axis].kind == TSR_REPLICATE && mesh.shape[axis] > 1)
                return layout;
        tsr_layout_destroy(layout);
    }
}

static tsr_op random_op(random_moves *r)
{
    return one_in(r, 2) ? TSR_SUM : (tsr_op)random_below(&r->state, TSR_ALL + 1);
}

static tsr_dtype random_cast(random_moves *r, tsr_dtype dtype)
{
    return r->no_cast || !one_in(r, 5) ? dtype : (tsr_dtype)(1 + random_below(&r->state, TSR_C128));
}

static bool is_accepted(const tsr_move *move)
{
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(1, move, NULL, &plan);
    tsr_plan_destroy(plan);
    return status == TSR_OK;
}

static tsr_move draw_move(random_moves *r)
{
    static const int extents[] = {1, 2, 3, 4, 5, 7, 8, 8, 12, 12};
    int64_t shape[TSR_MAX_DIMS];
    int ndim = one_in(r, 40) ? TSR_MAX_DIMS : one_in(r, 20) ? 0 : 1 + random_below(&r->state, 3);
    for (int d = 0; d < ndim; d++) {
        shape[d] = one_in(r, 80) ? 0 : extents[random_below(&r->state, ndim > 3 ? 3 : 10)];
        if (ndim <= 3 && d >= ndim - 2)
            shape[d] = shape[d] * r->scale + (r->scale > 1 && one_in(r, 4));
    }
    tsr_op op = random_op(r);
    tsr_move move = {.dtype = one_in(r, 3) ? TSR_F32
                                           : (tsr_dtype)(1 + random_below(&r->state, TSR_C128))};
    move.to_dtype = random_cast(r, move.dtype);

    draft mesh = random_mesh(r, r->to_replicas ? r->ranks / 3 : r->ranks);
    move.from = random_layout(r, &mesh, ndim, shape, op, NULL);
    move.to = r->to_replicas ? replicated_target(r, ndim, shape, op)
                             : random_target(r, mesh, ndim, shape, op, move.from);
    return move;
}

tsr_move random_move(random_moves *from)
{
    for (;;) {
        tsr_move move = draw_move(from);
        if (is_accepted(&move))
            return move;
        destroy_move(&move);
    }
}

tsr_move random_move_after(random_moves *from, const tsr_layout *layout, tsr_dtype dtype)
{
    const tsr_mesh *given = tsr_layout_mesh(layout);
    draft mesh = {.axis_count = tsr_mesh_axis_count(given), .size = tsr_mesh_size(given)};
    tsr_op op = random_op(from);
    for (int axis = 0; axis < mesh.axis_count; axis++) {
        const tsr_placement *placement = &tsr_layout_placements(layout)[axis];
        mesh.shape[axis] = tsr_mesh_axis_size(given, axis);
        if (placement->kind == TSR_PARTIAL && one_in(from, 2))
            op = placement->op;
    }
    for (int position = 0; position < mesh.size; position++)
        mesh.ranks[position] = tsr_mesh_rank(given, position);
    for (;;) {
        tsr_move move = {.from = layout, .dtype = dtype, .to_dtype = random_cast(from, dtype)};
        move.to = random_target(from, mesh, tsr_layout_ndim(layout), tsr_layout_shape(layout), op,
                                layout);
        if (is_accepted(&move))
            return move;
        tsr_layout_destroy((tsr_layout *)move.to);
    }
}

void destroy_move(const tsr_move *move)
{
    tsr_layout_destroy((tsr_layout *)move->from);
    tsr_layout_destroy((tsr_layout *)move->to);
}
