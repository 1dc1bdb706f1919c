/* Kernels for short rows, a window at a time. Defines window_copy_rows(), window_stream_rows() and
 * window_fold(). */
#ifndef TSRI_KERNELS_X86_WINDOW_KERNELS_H
#define TSRI_KERNELS_X86_WINDOW_KERNELS_H

#include "kernels/x86/vector_copy.h"
#include "kernels/x86/vector_fold.h"
#include "kernels/x86/window.h"

enum {
    FEW_ROWS = 32,     /* Too few to pay for working out the windows of a copy. */
    FEW_IN_WINDOW = 3, /* Fewer are as fast one at a time. */
};

/* Returns false if plain moves are faster. */
static inline bool copy_windows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                int64_t bytes, int64_t rows)
{
    if (rows < FEW_ROWS || bytes * FEW_IN_WINDOW > VECTOR_BYTES)
        return false;
    const int together = TSRI_MIN(window_rows(bytes, out_step), window_rows(bytes, in_step));
    if (together < FEW_IN_WINDOW)
        return false;
    window to = window_of(bytes, out_step, together);
    window from = window_of(bytes, in_step, together);
    int64_t row = 0;
    for (; row + together < rows; row += together)
        window_scatter(&to, out + row * out_step, window_gather(&from, in + row * in_step));
    window_limit(&to, bytes, out_step, rows - row);
    window_limit(&from, bytes, in_step, rows - row);
    window_scatter(&to, out + row * out_step, window_gather(&from, in + row * in_step));
    return true;
}

static void window_copy_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                             int64_t bytes, int64_t rows)
{
    if (!copy_windows(out, out_step, in, in_step, bytes, rows))
        vector_copy_rows(out, out_step, in, in_step, bytes, rows);
}

static void window_stream_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                               int64_t bytes, int64_t rows)
{
    (bytes < VECTOR_BYTES ? window_copy_rows : vector_stream_rows)(out, out_step, in, in_step,
                                                                   bytes, rows);
}

/* A run of `count` windows, each `together` rows after the one before. */
typedef struct window_run {
    window from;
    window to;
    int64_t first_row;
    int64_t together;
    int64_t count;
} window_run;

/* Folds each window as if it were the start of a unit of a long row. */
TSRI_INLINE void fold_windows(const tsri_fold *fold, fold_variant variant, const window_run *run)
{
    /* Copies, which no store can change. */
    const window from = run->from;
    const window to = run->to;
    const int64_t in_step = run->together * fold->in[0].step;
    const int64_t out_step = run->together * fold->out_step;
    char *out = fold->out + run->first_row * fold->out_step;

    vec terms[TSRI_FOLD_INPUTS][2];
    const char *in[TSRI_FOLD_INPUTS];
    fold_row staged;
    start_rows(variant, fold, &staged);
    staged.carry = NULL;
    for (int i = 0; i < staged.count; i++) {
        in[i] = staged.in[i] + run->first_row * staged.step[i];
        staged.in[i] = (const char *)terms[i];
    }
    for (int64_t left = run->count; left > 0; left--, out += out_step) {
        for (int i = 0; i < staged.count; i++) {
            terms[i][0] = window_gather(&from, in[i]);
            if (tsri_dtype_size(variant.in) > tsri_dtype_size(variant.out))
                terms[i][1] = terms[i][0];
            in[i] += in_step;
        }
        vec result[GROUP];
        fold_elements(variant, &staged, 0, unit_of(variant.in, variant.out), result);
        window_scatter(&to, out, result[0]);
    }
}

#define WINDOW_LOOP(kind, in, out)                                                                 \
    static void windows_##kind##_##in##_to_##out(const tsri_fold *fold, const window_run *run)     \
    {                                                                                              \
        fold_windows(fold, (fold_variant){kind, TSR_##in, TSR_##out}, run);                        \
    }
#define WINDOW_ENTRY(kind, in, out) [kind][TSR_##in][TSR_##out] = windows_##kind##_##in##_to_##out,

/* The common types. fp8 takes so long to convert that it gains more from full vectors. */
/* clang-format off */
#define WINDOW_VARIANTS(X)                                                                         \
    X(GENERAL, F32, F32) X(GENERAL, BF16, BF16) X(GENERAL, F16, F16) X(GENERAL, F64, F64)          \
    X(GENERAL, I32, I32) X(GENERAL, I64, I64)                                                      \
    X(PAIR, F32, F32) X(PAIR, BF16, BF16) X(PAIR, F16, F16)                                        \
    X(SINGLE, F32, BF16) X(SINGLE, BF16, F32) X(SINGLE, F32, F16) X(SINGLE, F16, F32)
/* clang-format on */

WINDOW_VARIANTS(WINDOW_LOOP)

typedef void window_loop(const tsri_fold *fold, const window_run *run);

static bool window_fold(const tsri_fold *fold)
{
    static window_loop *const loops[FOLD_KINDS][TSRI_DTYPE_END][TSRI_DTYPE_END] = {
        WINDOW_VARIANTS(WINDOW_ENTRY)};
    window_loop *loop = loops[kind_of(fold)][fold->in_dtype][fold->out_dtype];
    loop = loop ? loop : loops[GENERAL][fold->in_dtype][fold->out_dtype];
    for (int i = 1; i < fold->count; i++)
        if (fold->in[i].step != fold->in[0].step)
            return false;
    const int64_t in_step = fold->in[0].step;
    const int64_t in_bytes = fold->width * tsri_dtype_size(fold->in_dtype);
    const int64_t out_bytes = fold->width * tsri_dtype_size(fold->out_dtype);
    const int together =
        TSRI_MIN(window_rows(in_bytes, in_step), window_rows(out_bytes, fold->out_step));
    if (!loop || together == 0)
        return false;

    window_run run;
    run.from = window_of(in_bytes, in_step, together);
    run.to = window_of(out_bytes, fold->out_step, together);
    run.first_row = 0;
    run.together = together;
    run.count = fold->rows / together;
    loop(fold, &run);
    const int64_t rest = fold->rows % together;
    if (rest > 0) {
        window_limit(&run.from, in_bytes, in_step, rest);
        window_limit(&run.to, out_bytes, fold->out_step, rest);
        run.first_row = fold->rows - rest;
        run.count = 1;
        loop(fold, &run);
    }
    return true;
}

#endif
