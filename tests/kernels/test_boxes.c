/* Random boxes: padded, permuted, reversed, broadcast and unaligned, with guard bytes around and
 * inside the output. Inputs end where their allocations do, so that ASan sees a stray read. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "kernels/compare.h"
#include "kernels/oracle.h"
#include "support/test.h"

enum {
    GUARD_BYTES = 128,
    POOL = 509 /* Distinct values in a trial. */
};

enum kind {
    FILL,
    COPY,
    CAST,
    REDUCE
};

static struct box_case {
    const char *name;
    enum kind kind;
    int trials;
    int elements; /* The most in a box. */
    int most_dims;
    int most_levels;
    int most_terms; /* In a level. */
} cases[] = {
    {"small fills", FILL, 1000, 200, TSR_MAX_DIMS, 0, 0},
    {"large fills", FILL, 150, 20000, 2, 0, 0},
    {"small copies", COPY, 2000, 300, TSR_MAX_DIMS, 0, 0},
    {"large copies", COPY, 500, 40000, 3, 0, 0},
    {"small casts", CAST, 2000, 200, 4, 0, 0},
    {"large casts", CAST, 300, 8000, 3, 0, 0},
    {"small reductions", REDUCE, 4000, 200, 3, 1, 3},
    {"large reductions", REDUCE, 300, 8000, 2, 1, 3},
    {"wide reductions", REDUCE, 300, 300, 3, 1, 20},
    {"thousands of inputs", REDUCE, 10, 40, 2, 1, 4000},
    {"nested reductions", REDUCE, 500, 200, 3, 3, 4},
    {"deep reductions", REDUCE, 40, 1500, 2, TSR_MAX_AXES, 2},
};

typedef struct box_trial {
    uint64_t random;
    tsri_task task;
    tsri_reduction reduction;
    bool plain; /* Operands are row-major, perhaps padded. */
    char pool[POOL][TSRI_MAX_ELEMENT_BYTES];
} box_trial;

static int below(box_trial *trial, int64_t bound)
{
    return (int)(next_random(&trial->random) % (uint64_t)bound);
}

/* Half are of the types that have the most kernels. */
static tsr_dtype choose_dtype(box_trial *trial)
{
    return below(trial, 2) ? TSR_F8E4M3 + below(trial, 5)
                           : 1 + below(trial, TSRI_ARITHMETIC_END - 1);
}

static tsr_op choose_op(box_trial *trial, tsr_dtype dtype)
{
    const tsr_op op = below(trial, 3) ? (tsr_op)below(trial, TSRI_OP_END) : TSR_SUM;
    return tsri_op_check(op, dtype) == TSR_OK ? op : TSR_SUM;
}

static void choose_arithmetic(box_trial *trial, const struct box_case *c)
{
    tsri_task *task = &trial->task;
    task->in_dtype = task->result_dtype = task->out_dtype = choose_dtype(trial);
    task->input_count = c->kind == FILL ? 0 : 1;
    task->streaming = below(trial, 2);
    do
        task->fill = choose_op(trial, task->out_dtype);
    while (task->fill == TSR_AVG);
    if (c->kind == REDUCE) {
        task->reduction = &trial->reduction;
        trial->reduction.level_count = 1 + below(trial, c->most_levels);
        for (int level = 0; level < trial->reduction.level_count; level++) {
            trial->reduction.levels[level].op = choose_op(trial, task->in_dtype);
            trial->reduction.levels[level].count = 1 + below(trial, c->most_terms);
            task->input_count *= trial->reduction.levels[level].count;
        }
        if (tsri_dtype_accumulator(task->in_dtype) == TSR_F32 && below(trial, 3) == 0)
            task->result_dtype = task->out_dtype = TSR_F8E4M3 + below(trial, 5);
    }
    if (c->kind == CAST || (c->kind == REDUCE && below(trial, 4) == 0))
        task->out_dtype = tsri_dtype_is_complex(task->in_dtype)
                              ? (tsr_dtype)(TSR_C64 + below(trial, 2))
                              : choose_dtype(trial);
}

static void choose_extents(box_trial *trial, const struct box_case *c)
{
    tsri_task *task = &trial->task;
    task->ndim = below(trial, 50) ? 1 + below(trial, c->most_dims) : 0;
    int64_t room = c->elements;
    for (int dim = task->ndim - 1; dim >= 0; dim--) {
        /* Every order of magnitude is as likely as the next, and powers of two are common. */
        const double share = dim == 0 ? 1 : below(trial, 1000) / 1000.0;
        int64_t extent = 1 + below(trial, (int64_t)pow((double)room, share));
        if (below(trial, 4) == 0)
            extent = INT64_C(1) << ilogb((double)extent);
        task->extent[dim] = extent;
        room /= extent;
    }
}

/* Mostly modest numbers, so that long reductions do not all end as NaN. */
static void choose_values(box_trial *trial)
{
    static const long double special[] = {0, -0.0L, 1, -1, INFINITY, -INFINITY, NAN};
    const int rarity = 4 * TSRI_MAX(trial->task.input_count, 1);
    for (int i = 0; i < POOL; i++) {
        const uint64_t noise[2] = {next_random(&trial->random), next_random(&trial->random)};
        number value = {(int32_t)noise[0] * 0x1p-28L, (int32_t)noise[1] * 0x1p-28L};
        const int choice = below(trial, rarity);
        if (choice == 0)
            value = (number){special[noise[0] % 7], special[noise[1] % 7]};
        if (choice == 1)
            memcpy(trial->pool[i], noise, sizeof noise);
        else
            oracle_write(trial->task.in_dtype, trial->pool[i], value);
    }
}

/* Sets the strides of `view`, and returns how many bytes it spans and where it starts in them. */
static int64_t choose_strides(box_trial *trial, int64_t size, bool is_input, tsri_view *view,
                              int64_t *start)
{
    const tsri_task *task = &trial->task;
    const bool wild = !trial->plain && below(trial, 2);
    const bool padded = below(trial, 2);
    int order[TSR_MAX_DIMS] = {0};
    for (int i = 0; i < task->ndim; i++) {
        const int other = trial->plain ? i : below(trial, i + 1);
        order[i] = order[other];
        order[other] = task->ndim - 1 - i;
    }
    int64_t span = size;
    *start = 0;
    for (int i = 0; i < task->ndim; i++) {
        int64_t stride = span;
        if ((wild || (padded && i > 0)) && below(trial, 2))
            stride = below(trial, 2) && i > 0 ? (int64_t)tsri_round_up((uint64_t)span + 1, 64)
                                              : span + 1 + below(trial, 9);
        if (wild && is_input && below(trial, 6) == 0)
            stride = 0;
        const int64_t reach = stride * (task->extent[order[i]] - 1);
        const bool reversed = wild && below(trial, 4) == 0;
        view->stride[order[i]] = reversed ? -stride : stride;
        *start += reversed ? reach : 0;
        span += reach;
    }
    return span;
}

/* Returns the allocation behind `view`. */
static char *make_operand(box_trial *trial, tsr_dtype dtype, bool is_input, tsri_view *view,
                          size_t *bytes)
{
    const int64_t size = (int64_t)tsr_dtype_size(dtype);
    const int64_t guard = is_input ? 0 : GUARD_BYTES;
    const int64_t lead = guard + below(trial, 64) / (below(trial, 3) ? size : 1) * size;
    const int64_t skew = below(trial, 4) == 0 ? below(trial, size) : 0;
    int64_t start = 0;
    const int64_t span = choose_strides(trial, size, is_input, view, &start);
    *bytes = (size_t)(lead + skew + span + guard);
    char *memory = malloc(*bytes);
    assert_non_null(memory);
    memset(memory, 0xa5, *bytes);
    for (int64_t at = 0; at + size <= span; at += size)
        memcpy(memory + lead + skew + at, trial->pool[below(trial, POOL)], (size_t)size);
    view->data = memory + lead + skew + start;
    return memory;
}

static void run_trial(const struct box_case *c, int index)
{
    box_trial trial = {.random = tsri_hash((uint64_t)(c - cases), (uint64_t)index)};
    tsri_task *task = &trial.task;
    choose_arithmetic(&trial, c);
    choose_extents(&trial, c);
    choose_values(&trial);
    trial.plain = below(&trial, 2);

    const int count = task->input_count;
    tsri_view *inputs = test_calloc((size_t)count + 1, sizeof *inputs);
    char **memory = test_calloc((size_t)count + 1, sizeof *memory);
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        memory[i] = make_operand(&trial, task->in_dtype, true, &inputs[i], &bytes);
    memory[count] = make_operand(&trial, task->out_dtype, false, &task->out, &bytes);
    if (task->reduction && task->in_dtype == task->out_dtype && below(&trial, 3) == 0)
        inputs[below(&trial, count)] = task->out;
    task->inputs = inputs;

    char label[32];
    snprintf(label, sizeof label, "trial %d", index);
    assert_matches_oracle(label, task, memory[count], bytes);
    for (int i = 0; i <= count; i++)
        free(memory[i]);
    test_free(memory);
    test_free(inputs);
}

static void check_boxes(void **state)
{
    const struct box_case *c = *state;
    for (int index = 0; index < c->trials; index++)
        run_trial(c, index);
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(cases)];
    for (size_t i = 0; i < TSRI_COUNT(cases); i++)
        tests[i] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = check_boxes, .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
