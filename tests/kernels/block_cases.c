#include "kernels/block_cases.h"

#include "base/integer.h"
#include "kernels/blocks.h"
#include "support/test.h"

enum {
    GUARD_BYTES = 64
};

static uint32_t pick(block_arena *arena, int64_t limit)
{
    return (uint32_t)(tsri_hash(0, arena->random++) % (uint64_t)limit);
}

#define PICK(arena, array) (array)[pick(arena, TSRI_COUNT(array))]

/* Random bytes, aligned to 64, with more on both sides. */
static char *take(block_arena *arena, int64_t bytes)
{
    char *start = arena->data + arena->used;
    const size_t total = tsri_round_up((uint64_t)bytes, 64) + 2 * GUARD_BYTES;
    for (size_t at = 0; at < total; at += 8) {
        const uint64_t bits = tsri_hash(0, arena->random++);
        memcpy(start + at, &bits, 8);
    }
    arena->used += total;
    return start + GUARD_BYTES;
}

/* Mostly with aligned and contiguous rows. Anything else keeps multiples of `alignment`. */
static tsri_matrix random_matrix(block_arena *arena, int64_t rows, int64_t columns, int64_t size,
                                 int64_t alignment)
{
    const int64_t extent[2] = {rows, columns};
    const uint32_t layout = pick(arena, 12);
    const int inner = layout == 0 || (layout == 1 && pick(arena, 2)) ? 0 : 1;
    const bool shifted = layout <= 2;
    tsri_matrix matrix;
    matrix.stride[inner] = size + (layout == 1 ? alignment * pick(arena, 3) : 0);
    int64_t step = extent[inner] * matrix.stride[inner];
    if (shifted)
        step += alignment * pick(arena, 5);
    else if (layout > 3 && step >= 16)
        step = (int64_t)tsri_round_up((uint64_t)step, 16);
    matrix.stride[!inner] = step;
    matrix.data =
        take(arena, step * extent[!inner] + 16) + (shifted ? alignment * pick(arena, 4) : 0);
    for (int dim = 0; dim < 2; dim++) {
        if (shifted && pick(arena, 6) == 0) {
            matrix.data += (extent[dim] - 1) * matrix.stride[dim];
            matrix.stride[dim] *= -1;
        }
    }
    return matrix;
}

static void choose_scheme(block_arena *arena, tsri_block_task *task)
{
    static const tsr_dtype floats[] = {TSR_F32, TSR_BF16, TSR_F16};
    static const int64_t blocks[][2] = {{128, 128}, {128, 128}, {1, 128}, {1, 8},  {1, 256},
                                        {1, 512},   {16, 16},   {3, 5},   {2, 48}, {200, 300}};
    static const int64_t groups[] = {8, 32, 128, 7, 24, INT64_C(1) << 62};
    const tsr_scheme_kind kind =
        1 + pick(arena, task->op == TSRI_DEQUANTIZE ? TSR_SCHEME_AWQ : TSR_SCHEME_NVFP4);
    task->scheme.kind = kind;
    task->wide_dtype = PICK(arena, floats);
    task->scale_dtype = PICK(arena, floats);
    task->block[0] = kind == TSR_SCHEME_FP8_TENSOR ? INT64_C(1) << 62 : 1;
    task->block[1] = kind >= TSR_SCHEME_INT4 ? PICK(arena, groups) : INT64_C(1) << 62;
    if (kind == TSR_SCHEME_FP8_BLOCK)
        memcpy(task->block, PICK(arena, blocks), sizeof task->block);
    if (kind <= TSR_SCHEME_FP8_BLOCK && pick(arena, 3) == 0) {
        task->scheme.rule = TSR_SCALE_POW2;
        task->scale_dtype = pick(arena, 2) ? TSR_F8E8M0 : task->scale_dtype;
    } else if (tsri_is_mx(kind)) {
        task->scheme.rule = pick(arena, 3);
        task->scale_dtype = TSR_F8E8M0;
        task->block[1] = 32;
    } else if (kind == TSR_SCHEME_NVFP4) {
        task->scheme.reciprocal = (int32_t)pick(arena, 2);
        task->scale_dtype = TSR_F8E4M3;
        task->block[1] = 16;
    }
}

/* A box with `whole_blocks` begins at the corner of one. */
static void choose_box(block_arena *arena, tsri_block_task *task, int64_t elements,
                       bool whole_blocks)
{
    const int64_t widths[] = {40, 300, 300, 1200, elements / 3};
    int64_t columns = 1 + pick(arena, PICK(arena, widths));
    if (pick(arena, 2))
        columns = (int64_t)tsri_round_up((uint64_t)columns, 32);
    task->extent[0] = 1 + pick(arena, TSRI_MIN(300, elements / columns + 1));
    task->extent[1] = columns;
    for (int dim = 0; dim < 2; dim++) {
        const int64_t block = task->block[dim] > 1000 ? 0 : task->block[dim];
        const int64_t inside = pick(arena, 2) ? pick(arena, 200) : 8 * pick(arena, 20);
        task->origin[dim] =
            block * pick(arena, 3) + (whole_blocks || pick(arena, 3) == 0 ? 0 : inside);
    }
    if (task->op == TSRI_QUANTIZE && tsri_code_of(task->scheme.kind) == TSRI_CODE_E2M1) {
        task->origin[1] &= ~1;
        task->extent[1] += task->extent[1] & 1;
    }
    for (int dim = 0; dim < 2; dim++) /* A block that covers the weight may be just as large. */
        if (task->block[dim] > 1000 && pick(arena, 2))
            task->block[dim] = task->origin[dim] + task->extent[dim];
}

/* `few_bits` makes ties likely. One value in `rarity` is special. */
static float random_value(block_arena *arena, int exponent, bool few_bits, int64_t rarity)
{
    static const uint32_t specials[] = {0,          1,          0x007fffff, 0x00800000, 0x7f7fffff,
                                        0x7f7f0000, 0x7f800000, 0x7f800001, 0x7fc00000, 0x7fffffff};
    const uint32_t bits = pick(arena, INT64_C(1) << 32);
    if (pick(arena, rarity) == 0)
        return tsri_f32_from_bits(PICK(arena, specials) | (bits & TSRI_F32_SIGN));
    exponent -= (int)(bits >> 23 & 1 ? bits >> 24 & 1 : bits >> 24 & 31);
    if (exponent < -1)
        return tsri_f32_from_bits(bits & TSRI_F32_SIGN);
    const uint32_t fraction = few_bits ? TSRI_MIN(bits & 0x7c0000, 0x600000) : bits & 0x7fffff;
    return tsri_f32_from_bits((bits & TSRI_F32_SIGN) | (uint32_t)TSRI_MAX(exponent, 0) << 23 |
                              fraction);
}

static void fill(block_arena *arena, const tsri_matrix *matrix, tsr_dtype dtype, int64_t rows,
                 int64_t columns)
{
    static const int exponents[] = {127, 127, 127, 122, 122, 135, 142, 110, 102,
                                    -2,  0,   3,   10,  20,  75,  160, 254};
    const int exponent = PICK(arena, exponents);
    const bool few_bits = pick(arena, 2);
    const int64_t rarity = pick(arena, 3) ? INT32_MAX : rows * columns / 4 + 1;
    for (int64_t row = 0; row < rows; row++) {
        const int own = exponent - (pick(arena, 8) ? 0 : (int)pick(arena, 150));
        for (int64_t column = 0; column < columns; column++) {
            const float value = random_value(arena, own, few_bits, rarity);
            uint32_t bits = tsri_float_round(dtype, value);
            if (tsri_f32_is_nan(value) && tsri_dtype_size(dtype) > 1) /* Not the canonical one. */
                bits |= (tsri_f32_bits(value) >> (32 - 8 * tsri_dtype_size(dtype))) | 1;
            tsri_bits_store(dtype, tsri_matrix_at(matrix, row, column), bits);
        }
    }
}

/* Raises maxima to those of the task's box, as other ranks might and its own must. */
static void raise_maxima(block_arena *arena, tsri_block_task task, const int64_t blocks[2])
{
    const bool others = pick(arena, 2);
    for (int64_t i = 0; i < blocks[0]; i++)
        for (int64_t j = 0; j < blocks[1]; j++)
            tsri_bits_store(TSR_U32, tsri_matrix_at(&task.maxima, i, j),
                            others ? tsri_maximum_of(random_value(arena, 130, false, 50)) : 0);
    if (task.op == TSRI_QUANTIZE) {
        task.op = TSRI_FIND_MAXIMA;
        tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
    }
}

static void add_global_maximum(block_arena *arena, tsri_block_task *task)
{
    tsri_block_task whole = *task;
    whole.block[0] = whole.block[1] = INT64_C(1) << 62;
    whole.maxima = (tsri_matrix){take(arena, 4), {0, 0}};
    raise_maxima(arena, whole, (const int64_t[]){1, 1});
    task->global_maximum = (const uint32_t *)whole.maxima.data;
    task->global_out = pick(arena, 4) ? take(arena, 8) + pick(arena, 4) : NULL;
}

static const float *random_factors(block_arena *arena, int64_t count)
{
    char *factors = take(arena, 4 * count);
    for (int64_t i = 0; i < count; i++)
        tsri_bits_store(TSR_F32, factors + 4 * i,
                        tsri_maximum_of(random_value(arena, 125, false, 12)));
    return (const float *)factors;
}

static void add_values(block_arena *arena, tsri_block_task *task)
{
    int64_t entries[2];
    for (int dim = 0; dim < 2; dim++)
        entries[dim] = 1 + tsri_entry_index(task, dim, tsri_entry_shift(task->scheme.kind, dim),
                                            task->extent[dim] - 1);
    task->values = random_matrix(arena, entries[0], entries[1],
                                 task->scheme.kind >= TSR_SCHEME_INT4 ? 4 : 1, 1);
}

static void add_operands(block_arena *arena, tsri_block_task *task, bool has_maxima)
{
    const int64_t *extent = task->extent;
    const int64_t blocks[2] = {tsri_block_index(task, 0, extent[0] - 1) + 1,
                               tsri_block_index(task, 1, extent[1] - 1) + 1};
    const bool two_levels = task->scheme.kind == TSR_SCHEME_NVFP4 && pick(arena, 4);
    task->wide = random_matrix(arena, extent[0], extent[1], tsri_dtype_size(task->wide_dtype), 1);
    if (task->op != TSRI_DEQUANTIZE)
        fill(arena, &task->wide, task->wide_dtype, extent[0], extent[1]);
    if (has_maxima) {
        task->maxima = random_matrix(arena, blocks[0], blocks[1], 4, 4);
        raise_maxima(arena, *task, blocks);
    }
    if (task->op == TSRI_FIND_MAXIMA)
        return;
    add_values(arena, task);
    if (task->op == TSRI_DEQUANTIZE || pick(arena, 8))
        task->scales =
            random_matrix(arena, blocks[0], blocks[1], tsri_dtype_size(task->scale_dtype), 1);
    if (task->op == TSRI_QUANTIZE) {
        if (two_levels)
            add_global_maximum(arena, task);
        return;
    }
    if (pick(arena, 4))
        fill(arena, &task->scales, task->scale_dtype, blocks[0], blocks[1]);
    if (two_levels)
        task->global_scale = random_factors(arena, 1);
    if (task->scheme.kind >= TSR_SCHEME_INT4 && pick(arena, 3))
        task->zero_points =
            random_matrix(arena, tsri_entry_index(task, 0, 3, extent[0] - 1) + 1, blocks[1], 4, 1);
}

tsri_block_task random_block_task(block_arena *arena, tsri_block_op op, int64_t elements)
{
    const size_t start = arena->used;
    const bool has_maxima = op == TSRI_FIND_MAXIMA || (op == TSRI_QUANTIZE && pick(arena, 3) == 0);
    tsri_block_task task = {.op = op};
    choose_scheme(arena, &task);
    choose_box(arena, &task, elements, op == TSRI_QUANTIZE && !has_maxima);
    if (op == TSRI_RESCALE) {
        task.values = random_matrix(arena, task.extent[0], task.extent[1], 1, 1);
        task.factor_count = 1 + pick(arena, 4);
        task.factors = random_factors(arena, task.factor_count);
        task.global_scale = task.factors + pick(arena, task.factor_count);
        task.global_out = pick(arena, 4) ? take(arena, 8) + pick(arena, 4) : NULL;
    } else {
        add_operands(arena, &task, has_maxima);
    }
    assert_true(arena->used - start <= BLOCK_CASE_BYTES);
    return task;
}

static void *moved(const void *pointer, const char *from, char *to)
{
    return pointer ? to + ((const char *)pointer - from) : NULL;
}

tsri_block_task moved_block_task(const tsri_block_task *task, const char *from, char *to)
{
    tsri_block_task copy = *task;
    tsri_matrix *matrices[] = {&copy.wide, &copy.values, &copy.scales, &copy.maxima,
                               &copy.zero_points};
    for (size_t i = 0; i < TSRI_COUNT(matrices); i++)
        matrices[i]->data = moved(matrices[i]->data, from, to);
    copy.global_maximum = moved(task->global_maximum, from, to);
    copy.global_scale = moved(task->global_scale, from, to);
    copy.global_out = moved(task->global_out, from, to);
    copy.factors = moved(task->factors, from, to);
    return copy;
}

void assert_same_arena(const char *label, const tsri_block_task *task, const block_arena *expected,
                       const char *actual)
{
    if (memcmp(expected->data, actual, expected->used) == 0)
        return;
    size_t at = 0;
    while (expected->data[at] == actual[at])
        at++;
    fail_msg("%s gives %02x for %02x at byte %zu, before seed %ju: op %d, scheme %d, rule %d, %s, "
             "%jd x %jd at (%jd, %jd) in blocks of %jd x %jd",
             label, (uint8_t)actual[at], (uint8_t)expected->data[at], at,
             (uintmax_t)expected->random, task->op, task->scheme.kind, task->scheme.rule,
             tsr_dtype_name(task->wide_dtype), (intmax_t)task->extent[0], (intmax_t)task->extent[1],
             (intmax_t)task->origin[0], (intmax_t)task->origin[1], (intmax_t)task->block[0],
             (intmax_t)task->block[1]);
}
