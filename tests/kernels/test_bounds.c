/* Short rows and transposes touch no byte outside their boxes. ASan does not see masked loads and
 * stores, so operands lie against unmapped pages, and another thread writes between the rows. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/integer.h"
#include "kernels/compare.h"
#include "support/test.h"

enum {
    MOST_INPUTS = 3,
    REGION_BYTES = 1 << 17, /* Whole pages of any size. */
    LONGEST_ROW = 72
};

static const struct operation {
    int inputs;
    tsr_op op;
    tsr_dtype from;
    tsr_dtype to;
} operations[] = {
    {0, TSR_MAX, TSR_I16, TSR_I16},     {1, TSR_SUM, TSR_U8, TSR_U8},
    {1, TSR_SUM, TSR_F16, TSR_F16},     {1, TSR_SUM, TSR_F32, TSR_F32},
    {1, TSR_SUM, TSR_F64, TSR_F64},     {1, TSR_SUM, TSR_C128, TSR_C128},
    {1, TSR_SUM, TSR_F32, TSR_BF16},    {1, TSR_SUM, TSR_BF16, TSR_F32},
    {1, TSR_SUM, TSR_F32, TSR_F16},     {1, TSR_SUM, TSR_F16, TSR_F32},
    {1, TSR_SUM, TSR_BF16, TSR_F8E4M3}, {1, TSR_SUM, TSR_I64, TSR_I32},
    {2, TSR_SUM, TSR_F32, TSR_F32},     {2, TSR_AVG, TSR_BF16, TSR_BF16},
    {2, TSR_SUM, TSR_F16, TSR_F16},     {2, TSR_SUM, TSR_F8E4M3, TSR_F8E4M3},
    {3, TSR_PROD, TSR_F32, TSR_F32},    {3, TSR_MAX, TSR_BF16, TSR_BF16},
    {3, TSR_AVG, TSR_F16, TSR_F16},     {2, TSR_MIN, TSR_F64, TSR_F64},
    {3, TSR_MIN, TSR_I32, TSR_I32},     {2, TSR_SUM, TSR_I64, TSR_I64},
};

/* A region for each input and one for the output, each between unmapped ones. */
static char *region(void *memory, int index)
{
    return (char *)memory + (2 * index + 1) * REGION_BYTES;
}

static int map_regions(void **state)
{
    *state = mmap(NULL, (2 * MOST_INPUTS + 3) * REGION_BYTES, PROT_NONE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(*state != MAP_FAILED);
    uint64_t random = 0;
    for (int i = 0; i <= MOST_INPUTS; i++) {
        assert_int_equal(mprotect(region(*state, i), REGION_BYTES, PROT_READ | PROT_WRITE), 0);
        for (int at = 0; at < REGION_BYTES; at++)
            region(*state, i)[at] = (char)next_random(&random);
    }
    return 0;
}

static int unmap_regions(void **state)
{
    return munmap(*state, (2 * MOST_INPUTS + 3) * REGION_BYTES);
}

typedef struct box {
    int64_t extent[2];
    int64_t in_stride[2];
    int64_t out_stride[2];
    bool at_end; /* Of the regions; otherwise at their starts. */
    bool in_place;
} box;

static int64_t span_of(const box *b, const int64_t stride[2], tsr_dtype dtype)
{
    return (b->extent[0] - 1) * stride[0] + (b->extent[1] - 1) * stride[1] +
           (int64_t)tsr_dtype_size(dtype);
}

static void check_box(void *memory, const struct operation *c, const box *b)
{
    const int64_t in_offset = b->at_end ? REGION_BYTES - span_of(b, b->in_stride, c->from) : 0;
    const int64_t out_span = span_of(b, b->out_stride, c->to);
    const int64_t watched = out_span + 2 * LONGEST_ROW;
    char *target = region(memory, MOST_INPUTS);
    tsri_view inputs[MOST_INPUTS];
    for (int i = 0; i < MOST_INPUTS; i++)
        inputs[i] = (tsri_view){region(memory, i) + in_offset, {b->in_stride[0], b->in_stride[1]}};
    const tsri_reduction reduction = {1, {{c->op, c->inputs}}};
    const tsri_task task = {
        .ndim = 2,
        .input_count = c->inputs,
        .extent = {b->extent[0], b->extent[1]},
        .out = {target + (b->at_end ? REGION_BYTES - out_span : 0),
                {b->out_stride[0], b->out_stride[1]}},
        .inputs = inputs,
        .reduction = c->inputs > 1 ? &reduction : NULL,
        .fill = c->op,
        .in_dtype = c->from,
        .result_dtype = c->from,
        .out_dtype = c->to,
    };
    if (b->in_place)
        inputs[1] = task.out;
    /* Fresh values, so that an element left unwritten shows, and sums do not settle on NaN. */
    target += b->at_end ? REGION_BYTES - watched : 0;
    memcpy(target, region(memory, 0) + 1, (size_t)watched);
    char label[80];
    snprintf(label, sizeof label, "%d rows of %d, steps %d and %d", (int)b->extent[0],
             (int)b->extent[1], (int)b->in_stride[0], (int)b->out_stride[0]);
    assert_matches_oracle(label, &task, target, (size_t)watched);
}

static void short_rows_stay_in_bounds(void **state)
{
    uint64_t random = 0;
    for (const struct operation *c = operations; c < operations + TSRI_COUNT(operations); c++) {
        const int64_t in_size = (int64_t)tsr_dtype_size(c->from);
        const int64_t out_size = (int64_t)tsr_dtype_size(c->to);
        for (int64_t width = 1; width * in_size <= LONGEST_ROW; width++) {
            const int64_t in_gaps[] = {0, 1, width * in_size, 61, 130};
            const int64_t out_gaps[] = {0, 1, width * out_size, 61, 130};
            for (int i = 0; i < 25; i++) {
                const uint64_t noise = next_random(&random);
                const box b = {.extent = {1 + (int64_t)(noise % 100), width},
                               .in_stride = {width * in_size + in_gaps[i / 5], in_size},
                               .out_stride = {width * out_size + out_gaps[i % 5], out_size},
                               .at_end = noise >> 32 & 1,
                               .in_place = c->inputs > 1 && noise >> 62 == 0};
                check_box(*state, c, &b);
            }
        }
    }
}

static void transposes_stay_in_bounds(void **state)
{
    static const int64_t extents[] = {3, 8, 17, 32, 64, 67};
    enum {
        COUNT = TSRI_COUNT(extents)
    };
    for (const struct operation *c = operations; c < operations + TSRI_COUNT(operations); c++) {
        const int64_t in_size = (int64_t)tsr_dtype_size(c->from);
        const int64_t out_size = (int64_t)tsr_dtype_size(c->to);
        for (int i = 0; i < COUNT * COUNT; i++) {
            const int64_t rows = extents[i / COUNT];
            const int64_t width = extents[i % COUNT];
            const box b = {.extent = {rows, width},
                           .in_stride = {in_size, rows * in_size},
                           .out_stride = {width * out_size, out_size},
                           .at_end = (i + (c - operations)) % 2};
            check_box(*state, c, &b);
        }
    }
}

enum {
    SHARED_ROWS = 256,
    SHARED_ROW_BYTES = 12,
    /* The threads stop when they have run this often at the same moment, or lack a core each. */
    OVERLAPPING_RUNS = 4000,
    MOST_RUNS = 100000
};

/* One of two threads, which own alternate rows of `out`. */
typedef struct sharer {
    const tsri_host_kernels *kernels;
    atomic_int *runs; /* Of both threads. */
    atomic_int *overlaps;
    int input_count;
    char *out;
    int wrong_rows;
} sharer;

static void *write_own_rows(void *argument)
{
    sharer *self = argument;
    int32_t values[2][SHARED_ROWS][3] = {0};
    const tsri_view inputs[] = {{(char *)values[0], {SHARED_ROW_BYTES, 4}},
                                {(char *)values[1], {SHARED_ROW_BYTES, 4}}};
    const tsri_reduction sum = {1, {{TSR_SUM, 2}}};
    const tsri_task task = {.ndim = 2,
                            .input_count = self->input_count,
                            .extent = {SHARED_ROWS, 3},
                            .out = {self->out, {2 * SHARED_ROW_BYTES, 4}},
                            .inputs = inputs,
                            .reduction = self->input_count > 1 ? &sum : NULL,
                            .in_dtype = TSR_I32,
                            .result_dtype = TSR_I32,
                            .out_dtype = TSR_I32};
    while (*self->overlaps < OVERLAPPING_RUNS && *self->runs < MOST_RUNS) {
        const int run = ++*self->runs;
        memset(values[0], run, sizeof values[0]);
        tsri_host_run(self->kernels, &task);
        for (int row = 0; row < SHARED_ROWS; row++)
            self->wrong_rows +=
                memcmp(self->out + 2 * row * SHARED_ROW_BYTES, values[0], SHARED_ROW_BYTES) != 0;
        *self->overlaps += *self->runs != run;
    }
    return NULL;
}

static void gaps_are_not_written_back(void **state)
{
    for (int i = 0; tsri_host_kernels_at(i); i++) {
        atomic_int runs = 0;
        atomic_int overlaps = 0;
        char *out = region(*state, MOST_INPUTS);
        sharer copier = {tsri_host_kernels_at(i), &runs, &overlaps, 1, out, 0};
        sharer adder = {copier.kernels, &runs, &overlaps, 2, out + SHARED_ROW_BYTES, 0};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, write_own_rows, &copier), 0);
        write_own_rows(&adder);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_int_equal(copier.wrong_rows + adder.wrong_rows, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_rows_stay_in_bounds),
        cmocka_unit_test(transposes_stay_in_bounds),
        cmocka_unit_test(gaps_are_not_written_back),
    };
    return cmocka_run_group_tests(tests, map_regions, unmap_regions);
}
