/* Random mappings on random layouts, run on threads in both directions, against the oracle. */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/sync.h>

#include "mapping/oracle.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "support/test.h"

enum {
    RANKS = 6,
    SAMPLES = 300,
    MOST_HELD = 2 * MOST_TENSORS,
    UNTOUCHED = -77
};

/* A tensor or a box of it, and each rank's memory. */
typedef struct held {
    const dense *whole;
    tsr_layout *layout;
    bool is_box;
    int64_t offset[TSR_MAX_DIMS];
    int partial_axis; /* Or -1. */
    int32_t *memory[RANKS];
    int64_t strides[RANKS][TSR_MAX_DIMS];
} held;

typedef struct trial {
    const tsr_mapping *mapping;
    size_t counts[2];
    held tensors[2][MOST_HELD];
} trial;

static tsr_layout *draw_layout(random_moves *r, int ndim, const int64_t *shape)
{
    tsr_mesh *mesh;
    tsr_layout *plain;
    assert_ok(tsr_mesh_create(1, &(int){RANKS}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, ndim, shape, 0, NULL, NULL, &plain));
    r->often_fused = random_below(&r->state, 3) == 0;
    r->often_dealt = random_below(&r->state, 4) == 0;
    tsr_layout *layout = (tsr_layout *)random_move_after(r, plain, TSR_I32).to;
    tsr_layout_destroy(plain);
    tsr_mesh_destroy(mesh);
    return layout;
}

/* Turns the first Replicate axis into a sum. */
static void make_partial(held *h)
{
    const tsr_mesh *mesh = tsr_layout_mesh(h->layout);
    int count = tsr_mesh_axis_count(mesh);
    tsr_placement placements[TSR_MAX_AXES];
    for (int axis = 0; axis < count; axis++) {
        placements[axis] = tsr_layout_placements(h->layout)[axis];
        if (h->partial_axis < 0 && tsr_placement_is_replicate(placements[axis]))
            placements[h->partial_axis = axis] = tsr_partial(TSR_SUM);
    }
    tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
    opts.order = tsr_layout_order(h->layout);
    opts.split = tsr_layout_split(h->layout);
    tsr_layout *layout;
    assert_ok(tsr_layout_create(mesh, h->whole->ndim, tsr_layout_shape(h->layout), count,
                                placements, &opts, &layout));
    tsr_layout_destroy(h->layout);
    h->layout = layout;
}

/* The index in the whole tensor of a rank's local index. */
static int64_t global_index(const held *h, int rank, int dim, int64_t local)
{
    static tsr_range ranges[MOST_ELEMENTS];
    size_t count;
    assert_ok(tsr_layout_ranges(h->layout, rank, dim, MOST_ELEMENTS, ranges, &count));
    const tsr_range *range = ranges;
    for (; local >= range->end - range->begin; range++)
        local -= range->end - range->begin;
    return h->offset[dim] + range->begin + local;
}

/* A Partial's later terms are 1, and its first is the rest. */
static int32_t term_of(const held *h, int rank, int32_t value)
{
    const tsr_mesh *mesh = tsr_layout_mesh(h->layout);
    if (h->partial_axis < 0)
        return value;
    if (tsr_mesh_coordinate(mesh, rank, h->partial_axis) > 0)
        return 1;
    return value + 1 - tsr_mesh_axis_size(mesh, h->partial_axis);
}

/* Writes a rank's values, or compares them and marks them as untouched. */
static bool visit(const held *h, int rank, bool writes)
{
    static int64_t indices[TSR_MAX_DIMS][MOST_ELEMENTS];
    int ndim = h->whole->ndim;
    int64_t shape[TSR_MAX_DIMS];
    assert_ok(tsr_layout_local_shape(h->layout, rank, shape));
    for (int d = 0; d < ndim; d++)
        for (int64_t i = 0; i < shape[d]; i++)
            indices[d][i] = global_index(h, rank, d, i);
    int64_t local[TSR_MAX_DIMS] = {0};
    do {
        int64_t index[TSR_MAX_DIMS];
        int32_t *element = h->memory[rank];
        for (int d = 0; d < ndim; d++) {
            index[d] = indices[d][local[d]];
            element += local[d] * h->strides[rank][d];
        }
        int32_t value = term_of(h, rank, *dense_at(h->whole, index));
        if (!writes && *element != value)
            return false;
        *element = writes ? value : UNTOUCHED;
    } while (next_index(ndim, shape, local));
    return true;
}

/* Row-major or column-major, with or without gaps, in twice the room. */
static void allocate(random_moves *r, held *h, int rank)
{
    int64_t count = tsr_layout_local_count(h->layout, rank);
    int64_t shape[TSR_MAX_DIMS];
    if (!count)
        return;
    assert_ok(tsr_layout_local_shape(h->layout, rank, shape));
    int64_t stride = 1 + random_below(&r->state, 2);
    bool by_columns = random_below(&r->state, 3) == 0;
    for (int i = 0; i < h->whole->ndim; i++) {
        int d = by_columns ? i : h->whole->ndim - 1 - i;
        h->strides[rank][d] = stride;
        stride *= shape[d];
    }
    h->memory[rank] = malloc(2 * (size_t)count * sizeof(int32_t));
    assert_non_null(h->memory[rank]);
    for (int64_t i = 0; i < 2 * count; i++)
        h->memory[rank][i] = UNTOUCHED;
}

/* Holds a tensor whole, or as two boxes. */
static void hold(random_moves *r, const dense *whole, tsr_side side, trial *t)
{
    int dim = random_below(&r->state, whole->ndim);
    bool in_boxes = random_below(&r->state, 5) == 0;
    int64_t cut = random_below(&r->state, (int)whole->shape[dim] + 1);
    for (int box = 0; box <= in_boxes; box++) {
        held *h = &t->tensors[side][t->counts[side]++];
        *h = (held){.whole = whole, .is_box = in_boxes, .partial_axis = -1};
        int64_t shape[TSR_MAX_DIMS];
        memcpy(shape, whole->shape, sizeof shape);
        h->offset[dim] = box ? cut : 0;
        if (in_boxes)
            shape[dim] = box ? shape[dim] - cut : cut;
        h->layout = draw_layout(r, whole->ndim, shape);
        if (side == TSR_SIDE_SOURCE && random_below(&r->state, 4) == 0)
            make_partial(h);
        for (int rank = 0; rank < RANKS; rank++) {
            allocate(r, h, rank);
            if (side == TSR_SIDE_SOURCE && h->memory[rank])
                (void)visit(h, rank, true);
        }
    }
}

static tsr_status run_rank(tsr_context *context, void *user)
{
    const trial *t = user;
    int rank = tsr_context_rank(context);
    tsr_named_tensor named[2][MOST_HELD];
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < t->counts[side]; i++) {
            const held *h = &t->tensors[side][i];
            named[side][i] = (tsr_named_tensor){.name = h->whole->name,
                                                .layout = h->layout,
                                                .dtype = TSR_I32,
                                                .data = h->memory[rank],
                                                .strides = h->strides[rank],
                                                .whole_shape = h->is_box ? h->whole->shape : NULL,
                                                .offset = h->is_box ? h->offset : NULL};
        }
    }
    tsr_sync_opts opts = TSR_SYNC_OPTS_INIT;
    opts.mapping = t->mapping;
    tsr_sync *sync;
    tsr_status status =
        tsr_sync_create(context, t->counts[0], named[0], t->counts[1], named[1], &opts, &sync);
    if (status == TSR_OK)
        status = tsr_sync_start(sync, named[0], named[1], NULL);
    if (status == TSR_OK)
        status = tsr_sync_wait(sync);
    tsr_sync_destroy(sync);
    return status;
}

static bool is_right(const held *h, int rank)
{
    bool right = visit(h, rank, false);
    for (int64_t i = 0; i < 2 * tsr_layout_local_count(h->layout, rank); i++)
        right &= h->memory[rank][i] == UNTOUCHED;
    return right;
}

static void check_values(random_moves *r, const tsr_mapping *mapping, const form *sources,
                         const form *targets, const char *what)
{
    static trial t;
    t = (trial){.mapping = mapping};
    for (int i = 0; i < sources->count; i++)
        hold(r, &sources->tensors[i], TSR_SIDE_SOURCE, &t);
    for (int i = 0; i < targets->count; i++)
        if (i == 0 || random_below(&r->state, 8))
            hold(r, &targets->tensors[i], TSR_SIDE_TARGET, &t);
    if (tsr_launch_threads(RANKS, NULL, run_rank, &t) != TSR_OK)
        fail_msg("%s: %s", what, tsr_last_error());
    for (int side = 0; side < 2; side++) {
        for (held *h = t.tensors[side]; h < t.tensors[side] + t.counts[side]; h++) {
            for (int rank = 0; rank < RANKS; rank++) {
                if (h->memory[rank] && !is_right(h, rank))
                    fail_msg("%s: %s is wrong on rank %d", what, h->whole->name, rank);
                free(h->memory[rank]);
            }
            tsr_layout_destroy(h->layout);
        }
    }
}

static void check_shapes(const tsr_mapping *mapping, const form *sources, const form *targets)
{
    tsr_tensor_info infos[MOST_TENSORS];
    for (int i = 0; i < sources->count; i++) {
        const dense *source = &sources->tensors[i];
        infos[i] = (tsr_tensor_info){source->name, TSR_I32, source->ndim, {0}};
        memcpy(infos[i].shape, source->shape, sizeof source->shape);
    }
    size_t count;
    tsr_tensor_info *derived;
    assert_ok(tsr_mapping_derive(mapping, (size_t)sources->count, infos, &count, &derived));
    assert_int_equal(count, targets->count);
    for (size_t i = 0; i < count; i++) {
        const dense *target = &targets->tensors[i];
        assert_string_equal(derived[i].name, target->name);
        assert_int_equal(derived[i].ndim, target->ndim);
        assert_memory_equal(derived[i].shape, target->shape,
                            (size_t)target->ndim * sizeof(int64_t));
    }
    tsr_tensor_infos_free(derived);
}

static void random_mappings_agree_with_the_oracle(void **state)
{
    (void)state;
    const char *given = getenv("TESSERA_TEST_SEED");
    uint64_t first = (given ? strtoull(given, NULL, 10) : 0) * SAMPLES;
    for (uint64_t seed = first; seed < first + (uint64_t)test_draws(SAMPLES); seed++) {
        random_moves r = {
            .state = seed + 1, .ranks = RANKS, .scale = 1, .no_partial = true, .no_cast = true};
        static sample s;
        sample_draw(&r.state, &s);
        char what[sizeof s.document + 64];
        (void)snprintf(what, sizeof what, "sample %llu, %s", (unsigned long long)seed, s.document);
        tsr_mapping *mapping;
        tsr_mapping *inverse;
        assert_ok(tsr_mapping_from_json(s.document, &mapping));
        assert_ok(tsr_mapping_inverse(mapping, &inverse));
        check_shapes(mapping, &s.sources, &s.targets);
        check_shapes(inverse, &s.targets, &s.sources);
        check_values(&r, mapping, &s.sources, &s.targets, what);
        check_values(&r, inverse, &s.targets, &s.sources, what);
        tsr_mapping_destroy(mapping);
        tsr_mapping_destroy(inverse);
        sample_free(&s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_mappings_agree_with_the_oracle)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
