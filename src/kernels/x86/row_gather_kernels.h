/* Kernels for short rows, several to a vector. Defines row_gather_copy_rows(),
 * row_gather_stream_rows() and row_gather_fold(). */
#ifndef TSRI_KERNELS_X86_ROW_GATHER_KERNELS_H
#define TSRI_KERNELS_X86_ROW_GATHER_KERNELS_H

#include "kernels/simd/copy.h"
#include "kernels/simd/fold.h"
#include "kernels/x86/row_gather.h"

enum {
    MIN_GATHERED_ROWS = 32,  /* Copying fewer rows does not repay computing the masks. */
    MIN_ROWS_PER_GATHER = 3, /* With fewer rows to a vector, plain moves are as fast. */
};

/* Returns false if plain moves are faster. */
static inline bool copy_gathered(char *out, int64_t out_step, const char *in, int64_t in_step,
                                 int64_t bytes, int64_t rows)
{
    if (rows < MIN_GATHERED_ROWS || bytes * MIN_ROWS_PER_GATHER > VECTOR_BYTES)
        return false;
    const int rows_per_gather =
        TSRI_MIN(row_gather_capacity(bytes, out_step), row_gather_capacity(bytes, in_step));
    if (rows_per_gather < MIN_ROWS_PER_GATHER)
        return false;
    row_gather to = row_gather_of(bytes, out_step, rows_per_gather);
    row_gather from = row_gather_of(bytes, in_step, rows_per_gather);
    int64_t row = 0;
    for (; row + rows_per_gather < rows; row += rows_per_gather)
        row_gather_store(&to, out + row * out_step, row_gather_load(&from, in + row * in_step));
    row_gather_limit(&to, bytes, out_step, rows - row);
    row_gather_limit(&from, bytes, in_step, rows - row);
    row_gather_store(&to, out + row * out_step, row_gather_load(&from, in + row * in_step));
    return true;
}

static void row_gather_copy_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                 int64_t bytes, int64_t rows)
{
    if (!copy_gathered(out, out_step, in, in_step, bytes, rows))
        vector_copy_rows(out, out_step, in, in_step, bytes, rows);
}

static void row_gather_stream_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                   int64_t bytes, int64_t rows)
{
    (bytes < VECTOR_BYTES ? row_gather_copy_rows : vector_stream_rows)(out, out_step, in, in_step,
                                                                       bytes, rows);
}

/* `count` successive gathers of `rows_per_gather` rows each. */
typedef struct row_gather_run {
    row_gather from;
    row_gather to;
    int64_t first_row;
    int64_t rows_per_gather;
    int64_t count;
} row_gather_run;

/* Gathers each input into a vector, folds those as one long row, and scatters the result. */
TSRI_INLINE void fold_gathered(const tsri_fold *fold, fold_variant variant,
                               const row_gather_run *run)
{
    /* Local copies can stay in registers, because no store can change them. */
    const row_gather from = run->from;
    const row_gather to = run->to;
    const int64_t in_step = run->rows_per_gather * fold->in[0].step;
    const int64_t out_step = run->rows_per_gather * fold->out_step;
    char *out = fold->out + run->first_row * fold->out_step;

    vec terms[TSRI_FOLD_INPUTS][2];
    const char *in[TSRI_FOLD_INPUTS];
    fold_row gathered;
    start_rows(variant, fold, &gathered);
    gathered.carry = NULL;
    for (int i = 0; i < gathered.count; i++) {
        in[i] = gathered.in[i] + run->first_row * gathered.step[i];
        gathered.in[i] = (const char *)terms[i];
    }
    for (int64_t left = run->count; left > 0; left--, out += out_step) {
        for (int i = 0; i < gathered.count; i++) {
            terms[i][0] = row_gather_load(&from, in[i]);
            if (tsri_dtype_size(variant.in) > tsri_dtype_size(variant.out))
                terms[i][1] = terms[i][0];
            in[i] += in_step;
        }
        vec result[GROUP];
        fold_elements(variant, &gathered, 0, unit_of(variant.in, variant.out), result);
        row_gather_store(&to, out, result[0]);
    }
}

#define ROW_GATHER_LOOP(kind, in, out)                                                             \
    static void row_gather_##kind##_##in##_to_##out(const tsri_fold *fold,                         \
                                                    const row_gather_run *run)                     \
    {                                                                                              \
        fold_gathered(fold, (fold_variant){kind, TSR_##in, TSR_##out}, run);                       \
    }
#define ROW_GATHER_ENTRY(kind, in, out)                                                            \
    [kind][TSR_##in][TSR_##out] = row_gather_##kind##_##in##_to_##out,

/* The common types. fp8 converts so slowly that packing it into full vectors first is faster. */
/* clang-format off */
#define ROW_GATHER_VARIANTS(X)                                                                         \
    X(GENERAL, F32, F32) X(GENERAL, BF16, BF16) X(GENERAL, F16, F16) X(GENERAL, F64, F64)          \
    X(GENERAL, I32, I32) X(GENERAL, I64, I64)                                                      \
    X(PAIR, F32, F32) X(PAIR, BF16, BF16) X(PAIR, F16, F16)                                        \
    X(MEAN, F32, F32) X(MEAN, BF16, BF16) X(MEAN, F16, F16)                                        \
    X(PAIR_MEAN, F32, F32) X(PAIR_MEAN, BF16, BF16) X(PAIR_MEAN, F16, F16)                         \
    X(SINGLE, F32, BF16) X(SINGLE, BF16, F32) X(SINGLE, F32, F16) X(SINGLE, F16, F32)
/* clang-format on */

ROW_GATHER_VARIANTS(ROW_GATHER_LOOP)

typedef void row_gather_loop(const tsri_fold *fold, const row_gather_run *run);

static bool row_gather_fold(const tsri_fold *fold)
{
    static row_gather_loop *const loops[FOLD_KINDS][TSRI_DTYPE_END][TSRI_DTYPE_END] = {
        ROW_GATHER_VARIANTS(ROW_GATHER_ENTRY)};
    row_gather_loop *loop = loops[kind_of(fold)][fold->in_dtype][fold->out_dtype];
    loop = loop ? loop : loops[general_kind_of(fold)][fold->in_dtype][fold->out_dtype];
    for (int i = 1; i < fold->count; i++)
        if (fold->in[i].step != fold->in[0].step)
            return false;
    const int64_t in_step = fold->in[0].step;
    const int64_t in_bytes = fold->width * tsri_dtype_size(fold->in_dtype);
    const int64_t out_bytes = fold->width * tsri_dtype_size(fold->out_dtype);
    const int rows_per_gather = TSRI_MIN(row_gather_capacity(in_bytes, in_step),
                                         row_gather_capacity(out_bytes, fold->out_step));
    if (!loop || rows_per_gather == 0)
        return false;

    row_gather_run run;
    run.from = row_gather_of(in_bytes, in_step, rows_per_gather);
    run.to = row_gather_of(out_bytes, fold->out_step, rows_per_gather);
    run.first_row = 0;
    run.rows_per_gather = rows_per_gather;
    run.count = fold->rows / rows_per_gather;
    loop(fold, &run);
    const int64_t rest = fold->rows % rows_per_gather;
    if (rest > 0) {
        row_gather_limit(&run.from, in_bytes, in_step, rest);
        row_gather_limit(&run.to, out_bytes, fold->out_step, rest);
        run.first_row = fold->rows - rest;
        run.count = 1;
        loop(fold, &run);
    }
    return true;
}

#endif
