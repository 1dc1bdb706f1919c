/* Overlap of strided buffers is decided exactly: compared with brute force, through tsr_reshard. */
#include <tessera/tessera.h>

#include "base/integer.h"
#include "support/table.h"

enum {
    ARENA_BYTES = 8192,
    TRIALS = 20000
};

/* A copy on one rank, between two views of one array. The first of each pair is the source. */
typedef struct views {
    const char *name;
    int ndim;
    tsr_dtype dtype;
    int64_t shape[TSR_MAX_DIMS];
    int64_t offsets[2]; /* In bytes. */
    int64_t strides[2][TSR_MAX_DIMS];
    const char *refusal;
} views;

static tsr_context *context;

static tsr_status copy(const views *v, char *memory)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_mesh_create(1, (int[]){1}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, v->ndim, v->shape, 0, NULL, NULL, &layout));
    const tsr_move move = {.from = layout, .to = layout, .dtype = v->dtype, .name = "w"};
    tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
    opts.strides = &(tsr_strides){v->strides[0], v->strides[1]};
    char *target = memory + v->offsets[1];
    const tsr_status status =
        tsr_reshard(context, 1, &move, &(tsr_buffers){memory + v->offsets[0], target}, &opts);
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
    return status;
}

static int64_t element_count(const views *v)
{
    int64_t count = 1;
    for (int d = 0; d < v->ndim; d++)
        count *= v->shape[d];
    return count;
}

/* Of a byte of the source (0) or the target (1), counted in row-major order. */
static int64_t offset_of(const views *v, int side, int64_t byte)
{
    const int64_t size = (int64_t)tsr_dtype_size(v->dtype);
    int64_t offset = v->offsets[side] + byte % size;
    int64_t element = byte / size;
    for (int d = v->ndim - 1; d >= 0; element /= v->shape[d--])
        offset += element % v->shape[d] * v->strides[side][d] * size;
    return offset;
}

enum outcome {
    DISJOINT,
    SELF_OVERLAP,
    PAIR_OVERLAP
};

/* Marks every byte, then checks that the library refuses or copies accordingly. */
static enum outcome check_by_brute_force(const views *v, size_t arena_bytes)
{
    const int64_t bytes = element_count(v) * (int64_t)tsr_dtype_size(v->dtype);
    char *written = calloc(3, arena_bytes);
    char *memory = written + arena_bytes;
    char *want = memory + arena_bytes;
    enum outcome outcome = DISJOINT;
    for (int64_t byte = 0; byte < bytes; byte++) {
        outcome = written[offset_of(v, 1, byte)] ? SELF_OVERLAP : outcome;
        written[offset_of(v, 1, byte)] = 1;
    }
    for (int64_t byte = 0; byte < bytes; byte++) {
        const int64_t at = offset_of(v, 0, byte);
        outcome = outcome == DISJOINT && written[at] ? PAIR_OVERLAP : outcome;
        memory[at] = want[at] = (char)(1 + at % 127);
    }
    for (int64_t byte = 0; byte < bytes && outcome == DISJOINT; byte++)
        want[offset_of(v, 1, byte)] = memory[offset_of(v, 0, byte)];

    if (outcome == DISJOINT)
        assert_ok(copy(v, memory));
    else
        assert_refused(copy(v, memory), TSR_ERR_INVALID,
                       outcome == SELF_OVERLAP ? "\"w\": the target's strides make"
                                               : "\"w\": the target at");
    assert_true(memcmp(memory, want, arena_bytes) == 0);
    free(written);
    return outcome;
}

static int64_t below(uint64_t *state, int64_t limit)
{
    *state = tsri_hash(*state, 1);
    return (int64_t)(*state % (uint64_t)limit);
}

static void random_views_agree_with_brute_force(void **state)
{
    (void)state;
    static const tsr_dtype dtypes[] = {TSR_U8, TSR_U8, TSR_BF16, TSR_F32, TSR_F64};
    uint64_t random = 0;
    int seen[3] = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        views v = {.ndim = (int)below(&random, 5), .dtype = dtypes[below(&random, 5)]};
        const int64_t size = (int64_t)tsr_dtype_size(v.dtype);
        const int64_t longest = v.ndim ? 16 / v.ndim : 1;
        const int64_t widest = 1 + below(&random, 200 / size);
        const int64_t factor = 1 + below(&random, TSRI_MIN(widest, 4));
        for (int d = 0; d < v.ndim; d++) {
            v.shape[d] = 1 + below(&random, longest);
            for (int side = 0; side < 2; side++)
                v.strides[side][d] = (below(&random, 2 * widest + 1) - widest) / factor * factor;
        }
        for (int side = 0; side < 2; side++)
            v.offsets[side] = ARENA_BYTES / 2 + below(&random, 2 * widest * size);
        seen[check_by_brute_force(&v, ARENA_BYTES)]++;
    }
    for (int outcome = 0; outcome < 3; outcome++)
        assert_in_range(seen[outcome], TRIALS / 10, TRIALS);
}

/* Views with long dimensions, where a search that tried each index would give up. */
static void long_random_views_agree_with_brute_force(void **state)
{
    (void)state;
    uint64_t random = 1;
    int seen[3] = {0};
    for (int trial = 0; trial < 200; trial++) {
        views v = {.ndim = 2, .dtype = TSR_U8, .shape = {5000 + below(&random, 5000), 2}};
        for (int side = 0; side < 2; side++) {
            v.offsets[side] = below(&random, 20000);
            v.strides[side][0] = 2 + 2 * below(&random, 4);
            v.strides[side][1] = 1 + below(&random, 100000);
        }
        seen[check_by_brute_force(&v, 200000)]++;
    }
    assert_true(seen[DISJOINT] > 10 && seen[PAIR_OVERLAP] > 10 && seen[SELF_OVERLAP] > 0);
}

static const views known[] = {
    {"one base pointer", 2, TSR_F32, {10000, 2}, {0, 0}, {{2, 20001}, {4, 40001}}, "overlaps"},
    {"strides that do not nest", 2, TSR_F32, {3, 2}, {0, 24}, {{2, 1}, {2, 3}}, NULL},
    {"even and odd bytes", 2, TSR_U8, {10000, 2}, {0, 1}, {{2, 20002}, {4, 40002}}, NULL},
    {"stepped slices of two column blocks",
     3,
     TSR_U8,
     {30, 30, 30},
     {0, 100},
     {{2 * 20000, 3 * 200, 2}, {3 * 20000, 2 * 200, 3}},
     NULL},
};

static void check_known(void **state)
{
    const views *v = *state;
    assert_int_equal(check_by_brute_force(v, 2 << 20), v->refusal ? PAIR_OVERLAP : DISJOINT);
}

/* Such views span terabytes, which a refusal never touches. */
static void views_past_the_limit_of_the_search_are_refused(void **state)
{
    (void)state;
    static char memory[2];
    uint64_t random = 2;
    views v = {.ndim = TSR_MAX_DIMS, .dtype = TSR_U8, .offsets = {0, 1}};
    for (int d = 0; d < v.ndim; d++) {
        v.shape[d] = 16;
        v.strides[1][d] = (INT64_C(1) << 50) + below(&random, INT64_C(1) << 50);
    }
    assert_refused(copy(&v, memory), TSR_ERR_INVALID,
                   "\"w\": the target's strides are too intricate");
    for (int d = 0; d < v.ndim; d++) {
        v.shape[d] = 4;
        v.strides[0][d] = (INT64_C(1) << 50) + below(&random, INT64_C(1) << 50);
    }
    assert_refused(copy(&v, memory), TSR_ERR_INVALID,
                   "too intricate to rule out that the target at");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_views_agree_with_brute_force),
        cmocka_unit_test(long_random_views_agree_with_brute_force),
        cmocka_unit_test(views_past_the_limit_of_the_search_are_refused),
    };
    if (tsr_context_create_threads(1, NULL, &context) != TSR_OK)
        return 1;
    const int failures = RUN_TABLE(known, check_known) + cmocka_run_group_tests(tests, NULL, NULL);
    tsr_context_destroy(context);
    return failures;
}
