/* Up to f32, the mean of equal terms is that term, and that of finite terms is finite. */
#include <math.h>

#include "base/integer.h"
#include "kernels/compare.h"
#include "kernels/oracle.h"
#include "support/table.h"

enum {
    ROWS = 40,
    COLUMNS = 75,
    BYTES = ROWS * COLUMNS * 8,
    MOST_TERMS = 1001
};

static const struct mean_case {
    const char *name;
    tsr_dtype dtype;
    long double largest;
} cases[] = {
    {"f8e4m3", TSR_F8E4M3, 448},      {"f8e5m2", TSR_F8E5M2, 57344},
    {"f16", TSR_F16, 65504},          {"bf16", TSR_BF16, 0x1.fep127},
    {"f32", TSR_F32, 0x1.fffffep127}, {"c64", TSR_C64, 0x1.fffffep127},
};

/* One fold, several with totals carried between them, and levels above the first. */
static const tsri_reduction reductions[] = {
    {1, {{TSR_AVG, 1}}},
    {1, {{TSR_AVG, 2}}},
    {1, {{TSR_AVG, 3}}},
    {1, {{TSR_AVG, 7}}},
    {1, {{TSR_AVG, 8}}},
    {1, {{TSR_AVG, 9}}},
    {1, {{TSR_AVG, 24}}},
    {1, {{TSR_AVG, MOST_TERMS}}},
    {2, {{TSR_AVG, 2}, {TSR_AVG, 7}}},
    {3, {{TSR_AVG, 11}, {TSR_AVG, 3}, {TSR_AVG, 2}}},
};

/* Random finite values, of which every fourth is at least half the largest. */
static void fill(const struct mean_case *c, uint64_t *random, char *data)
{
    const size_t size = tsr_dtype_size(c->dtype);
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++) {
        const uint64_t bits = next_random(random);
        number value = oracle_read(c->dtype, (const char *)&bits);
        if (i % 4 == 0 || !isfinite(value.re) || !isfinite(value.im))
            value = (number){c->largest * (long double)(4 + bits % 5) / 8, -c->largest};
        oracle_write(c->dtype, data + i * size, value);
    }
}

/* Averages the first `columns` of each row, with terms taken from `a` and `b` in turn. */
static void average(const struct mean_case *c, const tsri_reduction *reduction, int64_t columns,
                    char *a, char *b)
{
    static char out[BYTES];
    static tsri_view inputs[MOST_TERMS];
    const int64_t size = (int64_t)tsr_dtype_size(c->dtype);
    tsri_task task = {.ndim = 2,
                      .input_count = 1,
                      .extent = {ROWS, columns},
                      .out = {out, {columns * size, size}},
                      .inputs = inputs,
                      .reduction = reduction,
                      .in_dtype = c->dtype,
                      .result_dtype = c->dtype,
                      .out_dtype = c->dtype};
    for (int level = 0; level < reduction->level_count; level++)
        task.input_count *= reduction->levels[level].count;
    for (int i = 0; i < task.input_count; i++)
        inputs[i] = (tsri_view){i % 2 ? b : a, {(columns + (columns < COLUMNS)) * size, size}};
    if (task.input_count == MOST_TERMS)
        task.extent[0] = 2;
    assert_matches_oracle(c->name, &task, out, sizeof out);

    for (int index = 0; tsri_host_kernels_at(index); index++) {
        tsri_host_run(tsri_host_kernels_at(index), &task);
        for (int64_t i = 0; i < task.extent[0] * columns; i++) {
            const number mean = oracle_read(c->dtype, out + i * size);
            assert_true(isfinite(mean.re) && isfinite(mean.im));
            if (a == b)
                assert_memory_equal(out + i * size,
                                    a + i / columns * inputs->stride[0] + i % columns * size, size);
        }
    }
}

static void means_keep_their_promises(void **state)
{
    static char terms[2][BYTES];
    uint64_t random = 1;
    fill(*state, &random, terms[0]);
    fill(*state, &random, terms[1]);
    for (size_t i = 0; i < 2 * TSRI_COUNT(reductions); i++) {
        const int64_t columns = i % 2 ? 3 : COLUMNS; /* Short rows have kernels of their own. */
        average(*state, &reductions[i / 2], columns, terms[0], terms[0]);
        average(*state, &reductions[i / 2], columns, terms[0], terms[1]);
    }
}

int main(void)
{
    return RUN_TABLE(cases, means_keep_their_promises);
}
