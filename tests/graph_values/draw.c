/* A sample's mesh, machine, inputs and layouts. */
#include <math.h>

#include "graph_values/sample.h"
#include "support/test.h"

int sample_length(sample *s)
{
    static const int lengths[] = {1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12, 12};
    return one_in(s, 150) ? 0 : lengths[draw(s, TSRI_COUNT(lengths))];
}

int sample_add_input(sample *s, int ndim, const int64_t *shape)
{
    static const tsr_dtype dtypes[] = {TSR_I32, TSR_BF16, TSR_F64};
    node *input = &s->nodes[s->count];
    *input = (node){.ndim = ndim, .index = NO_LABEL, .is_frozen = one_in(s, 6)};
    input->dtype = one_in(s, 4) ? dtypes[draw(s, 3)] : TSR_F32;
    memcpy(input->shape, shape, (size_t)ndim * sizeof *shape);
    return s->count++;
}

static void shuffle(sample *s, int count, int *items)
{
    for (int i = 0; i < count; i++) {
        int other = draw(s, i + 1);
        items[i] = i;
        items[i] = items[other];
        items[other] = i;
    }
}

static void draw_mesh(sample *s)
{
    static const int shapes[][3] = {{2},    {2},       {3},       {3},    {4},
                                    {5},    {1, 3},    {2, 2},    {2, 3}, {3, 2},
                                    {2, 4}, {2, 1, 3}, {2, 2, 2}, {4},    {6}};
    const int *shape = shapes[draw(s, TSRI_COUNT(shapes))];
    int axis_count = 1 + (shape[1] > 0) + (shape[2] > 0);
    int ranks[MOST_RANKS];
    shuffle(s, MOST_RANKS, ranks);
    assert_ok(tsr_mesh_create(axis_count, shape, one_in(s, 4) ? ranks : NULL, NULL, &s->mesh));
    shuffle(s, axis_count, s->order);
    s->split = one_in(s, 2) ? TSR_SPLIT_CHUNK : (tsr_split)(1 + draw(s, 2));
}

/* `lengths` has room for what the placement borrows. It may not suit the tensor. */
static tsr_placement draw_placement(sample *s, const node *n, int size, int64_t *lengths)
{
    static const tsr_op ops[] = {TSR_SUM, TSR_AVG, TSR_MAX};
    if (!n->ndim || (s->favours_terms ? !one_in(s, 6) : one_in(s, 3))) {
        tsr_op op = ops[draw(s, 3)];
        return one_in(s, 4) ? tsr_replicate()
                            : tsr_partial(op == TSR_AVG && n->dtype == TSR_I32 ? TSR_SUM : op);
    }
    tsr_placement shard = tsr_shard(draw(s, n->ndim));
    int left = (int)n->shape[shard.dim];
    int way = draw(s, 14);
    int count = way == 0 ? size : 2;
    for (int i = 0; i < count; left -= (int)lengths[i++])
        lengths[i] = i == count - 1 ? left : draw(s, left + 1);
    if (way == 0) {
        shard.sizes = lengths;
        shard.size_count = count;
    } else if (way == 1) {
        shard.sections = lengths;
        shard.section_count = count;
    } else if (way == 2) {
        shard.split_factor = 2;
    } else if (way <= 4) {
        shard.block = 2 + draw(s, 3);
        shard.repeat = way == 4;
    }
    return way == 5   ? tsr_shard_cyclic(shard.dim, 1 + draw(s, 2))
           : way == 6 ? tsr_shard_zigzag(shard.dim)
                      : shard;
}

static tsr_layout *draw_on_other_mesh(sample *s, const node *n)
{
    tsr_layout *copies;
    assert_ok(tsr_layout_create(s->mesh, n->ndim, n->shape, 0, NULL, NULL, &copies));
    bool deals = one_in(s, 2);
    random_moves from = {tsri_hash(s->state, 2), MOST_RANKS,      .scale = 1,
                         .no_partial = true,     .no_cast = true, .often_dealt = deals};
    tsr_move move = random_move_after(&from, copies, n->dtype);
    tsr_layout_destroy(copies);
    return (tsr_layout *)move.to;
}

static tsr_layout *draw_layout(sample *s, const node *n)
{
    if (!s->favours_terms && one_in(s, 5))
        return draw_on_other_mesh(s, n);
    int axis_count = tsr_mesh_axis_count(s->mesh);
    for (;;) {
        tsr_placement placements[TSR_MAX_AXES];
        int64_t lengths[TSR_MAX_AXES][MOST_RANKS];
        for (int axis = 0; axis < axis_count; axis++)
            placements[axis] =
                draw_placement(s, n, tsr_mesh_axis_size(s->mesh, axis), lengths[axis]);
        int order[TSR_MAX_AXES];
        shuffle(s, axis_count, order);
        tsr_layout_opts opts = {sizeof opts, s->order, s->split, 0};
        if (one_in(s, 4))
            opts = (tsr_layout_opts){sizeof opts, order, (tsr_split)draw(s, 3), 0};
        tsr_layout *layout;
        if (tsr_layout_create(s->mesh, n->ndim, n->shape, axis_count, placements, &opts, &layout) ==
            TSR_OK)
            return layout;
    }
}

/* The library refuses some, such as those of a diagonal. */
static void draw_pins(sample *s, node *op)
{
    for (int axis = 0; axis < tsr_mesh_axis_count(s->mesh); axis++) {
        int label = draw(s, op->label_count);
        bool is_free = one_in(s, 4) || has(op->ellipsis | op->whole, label);
        op->cuts[axis] = is_free ? '?' : op->lengths[label] == 1 ? '-' : (char)('a' + label);
    }
}

static double draw_rate(sample *s, int least_exponent, int most_exponent)
{
    return pow(10, least_exponent + draw(s, most_exponent - least_exponent + 1));
}

void sample_draw(uint64_t seed, sample *s)
{
    *s = (sample){.state = tsri_hash(seed, 0), .rates = TSR_EINSUM_OPTS_INIT};
    draw_mesh(s);
    s->backward = !one_in(s, 4);
    s->rates.flop_rate = draw_rate(s, 5, 9);
    s->rates.memory_rate = draw_rate(s, 7, 11);
    s->favours_terms = one_in(s, 3);
    s->rates.latency = draw_rate(s, -9, -5);
    s->rates.link_rate = s->favours_terms ? 1 : draw_rate(s, 6, 10);
    int64_t shape[3];
    for (int dim = 0; dim < 3; dim++)
        shape[dim] = sample_length(s);
    sample_add_input(s, 1 + draw(s, shape[0] * shape[1] * shape[2] > MOST_ELEMENTS ? 2 : 3), shape);
    for (int left = 1 + draw(s, s->favours_terms ? 3 : 6); left > 0; left--)
        sample_add_operator(s);
    for (node *n = s->nodes; n < s->nodes + s->count; n++) {
        /* A free input needs no move, which leaves terms the more to gain by passing. */
        if (s->favours_terms && !n->input_count && n > s->nodes && !one_in(s, 4))
            continue;
        if (!n->input_count && ((s->favours_terms && n == s->nodes) || one_in(s, 2)))
            n->given = draw_layout(s, n);
        if (one_in(s, n->input_count && !s->favours_terms ? 3 : 16))
            n->wanted = draw_layout(s, n);
        if (n->label_count && one_in(s, s->favours_terms ? 8 : 2))
            draw_pins(s, n);
    }
}

void sample_release(sample *s)
{
    for (node *n = s->nodes; n < s->nodes + s->count; n++) {
        tsr_layout_destroy(n->given);
        tsr_layout_destroy(n->wanted);
    }
    tsr_mesh_destroy(s->mesh);
}
