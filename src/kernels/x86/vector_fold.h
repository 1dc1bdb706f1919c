/* Reductions and casts, a group of vectors at a time. Defines vector_fold() and vector_cast(). */
#ifndef TSRI_KERNELS_X86_VECTOR_FOLD_H
#define TSRI_KERNELS_X86_VECTOR_FOLD_H

#include "kernels/host.h"
#include "kernels/x86/vector_arithmetic.h"
#include "kernels/x86/vector_copy.h"

/* What a loop is compiled for; constant wherever it is used. */
typedef struct fold_variant {
    tsr_dtype in;
    tsr_dtype out;
    int addends; /* A plain sum of this many inputs, or 0 for any fold. */
} fold_variant;

/* A place in the fold. Loops take the first two inputs from here, where they stay in registers
 * although a store might, for all the compiler knows, change the fold. */
typedef struct fold_row {
    int64_t index;
    const char *in[2];
} fold_row;

TSRI_INLINE void load_terms(tsr_dtype dtype, const char *row, int64_t x, int vectors, vec *terms)
{
    UNROLLED
    for (int k = 0; k < vectors; k++)
        terms[k] = vec_widen(dtype, row + (x + k * vec_lanes(dtype)) * tsri_scalar_size(dtype));
}

/* In the accumulator type `dtype`. Any and all, which is all that bool has, end as 0 or 1. */
TSRI_INLINE void combine_terms(tsr_op op, tsr_dtype dtype, int vectors, vec *totals,
                               const vec *terms)
{
    if (dtype != TSR_BOOL && __builtin_expect(op == TSR_SUM || op == TSR_AVG, 1)) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_add(dtype, totals[k], terms[k]);
    } else if (dtype != TSR_BOOL && op == TSR_PROD) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_multiply(dtype, totals[k], terms[k]);
    } else if (dtype != TSR_BOOL && (op == TSR_MAX || op == TSR_MIN)) {
        const vec flip = vec_splat(tsri_scalar_size(dtype), order_flip(op, dtype));
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_min(dtype, totals[k] ^ flip, terms[k] ^ flip) ^ flip;
    } else if (op == TSR_ANY || op == TSR_SUM || op == TSR_MAX) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] |= terms[k];
    } else {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] &= ~vec_is_zero(dtype, terms[k]);
    }
}

TSRI_INLINE void finish_totals(const tsri_fold *fold, tsr_dtype dtype, int vectors, vec *totals)
{
    if (dtype == TSR_BOOL || fold->op == TSR_ANY || fold->op == TSR_ALL) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_truth(dtype, vec_is_zero(dtype, totals[k]));
    } else if (dtype >= TSR_F32 && fold->op == TSR_AVG) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = dtype == TSR_F32 ? (vec)((vec_f32)totals[k] / (float)fold->divisor)
                                         : (vec)((vec_f64)totals[k] / (double)fold->divisor);
    }
}

/* The output's bytes from element `x` on, for 1 or GROUP vectors of accumulators. */
TSRI_INLINE void fold_vectors(const tsri_fold *fold, fold_variant variant, fold_row row, int64_t x,
                              int vectors, vec totals[GROUP])
{
    const tsr_dtype accumulator = tsri_scalar_accumulator(variant.in);
    vec terms[GROUP];
    if (variant.addends == 0) {
        if (fold->carry)
            load_terms(accumulator, fold->carry, row.index * fold->width + x, vectors, totals);
        else
            load_terms(variant.in, row.in[0], x, vectors, totals);
        for (int i = fold->carry ? 0 : 1; i < fold->count; i++) {
            load_terms(variant.in, fold->in[i].data + row.index * fold->in[i].step, x, vectors,
                       terms);
            combine_terms(fold->op, accumulator, vectors, totals, terms);
        }
        finish_totals(fold, accumulator, vectors, totals);
    } else {
        load_terms(variant.in, row.in[0], x, vectors, totals);
    }
    if (variant.addends == 2) {
        load_terms(variant.in, row.in[1], x, vectors, terms);
        combine_terms(TSR_SUM, accumulator, vectors, totals, terms);
    }
    UNROLLED
    for (int k = vectors; k < GROUP; k++)
        totals[k] = totals[0];
    vec_round_group(variant.out, totals);
}

/* For rows of at least one vector of accumulators. If streaming, they start on a cache line. */
TSRI_INLINE void fold_rows(const tsri_fold *fold, fold_variant variant)
{
    const int64_t size = tsri_scalar_size(variant.out);
    const int64_t lanes = vec_lanes(variant.in);
    const int64_t width = fold->width;
    const int64_t last = width - lanes;
    const bool ragged = width % (GROUP * lanes) != 0;
    const bool streaming = fold->streaming;
    fold_row row = {0, {NULL, NULL}};
    for (; row.index < fold->rows; row.index++) {
        char *out = fold->out + row.index * fold->out_step;
        for (int i = 0; i < (variant.addends == 2 ? 2 : 1); i++)
            row.in[i] = fold->in[i].data + row.index * fold->in[i].step;

        /* The last vector may overlap the one before, so in place it must be read first. */
        vec group[GROUP];
        vec tail = {0};
        if (ragged) {
            fold_vectors(fold, variant, row, last, 1, group);
            tail = group[0];
        }
        int64_t x = 0;
        for (; x + GROUP * lanes <= width; x += GROUP * lanes) {
            fold_vectors(fold, variant, row, x, GROUP, group);
            vec_put(out + x * size, group, (int)(GROUP * lanes * size / VECTOR_BYTES), streaming);
        }
        if (!ragged)
            continue;
        for (; x < last; x += lanes) {
            fold_vectors(fold, variant, row, x, 1, group);
            vec_store_first(out + x * size, group[0], lanes * size);
        }
        vec_store_first(out + last * size, tail, lanes * size);
    }
}

/* Each use compiles one loop, as a function of its own. */
#define FOLD_LOOP(in, out, addends)                                                                \
    static void fold_##in##_to_##out##_##addends(const tsri_fold *fold)                            \
    {                                                                                              \
        fold_rows(fold, (fold_variant){TSR_##in, TSR_##out, addends});                             \
    }
#define FOLD_ENTRY(in, out, addends)                                                               \
    [addends][TSR_##in][TSR_##out] = fold_##in##_to_##out##_##addends,

/* clang-format off */
#define FOLD_VARIANTS(X)                                                                           \
    /* Any fold, to the same type and to and from the accumulator. */                              \
    X(BOOL, BOOL, 0) X(F32, F32, 0) X(F64, F64, 0)                                                 \
    X(I8, I8, 0) X(I16, I16, 0) X(I32, I32, 0) X(I64, I64, 0)                                      \
    X(U8, U8, 0) X(U16, U16, 0) X(U32, U32, 0) X(U64, U64, 0)                                      \
    X(BF16, BF16, 0) X(F16, F16, 0) X(F8E4M3, F8E4M3, 0) X(F8E5M2, F8E5M2, 0)                      \
    X(BF16, F32, 0) X(F16, F32, 0) X(F8E4M3, F32, 0) X(F8E5M2, F32, 0)                             \
    X(F32, BF16, 0) X(F32, F16, 0) X(F32, F8E4M3, 0) X(F32, F8E5M2, 0)                             \
    /* Casts. */                                                                                   \
    X(F32, BF16, 1) X(F32, F16, 1) X(F32, F8E4M3, 1) X(F32, F8E5M2, 1)                             \
    X(BF16, F32, 1) X(BF16, F16, 1) X(BF16, F8E4M3, 1) X(BF16, F8E5M2, 1)                          \
    X(F16, F32, 1) X(F16, BF16, 1) X(F16, F8E4M3, 1) X(F16, F8E5M2, 1)                             \
    X(F8E4M3, F32, 1) X(F8E4M3, BF16, 1) X(F8E4M3, F16, 1) X(F8E4M3, F8E5M2, 1)                    \
    X(F8E5M2, F32, 1) X(F8E5M2, BF16, 1) X(F8E5M2, F16, 1) X(F8E5M2, F8E4M3, 1)                    \
    /* Sums of two. */                                                                             \
    X(F32, F32, 2) X(BF16, BF16, 2) X(F16, F16, 2) X(F8E4M3, F8E4M3, 2) X(F8E5M2, F8E5M2, 2)
/* clang-format on */

FOLD_VARIANTS(FOLD_LOOP)

typedef void fold_loop(const tsri_fold *fold);

/* NULL if the reference must do it. */
static fold_loop *find_loop(const tsri_fold *fold)
{
    static fold_loop *const loops[3][TSR_C128 + 1][TSR_C128 + 1] = {FOLD_VARIANTS(FOLD_ENTRY)};
    if (fold->op == TSR_SUM && !fold->carry && fold->count <= 2 &&
        loops[fold->count][fold->in_dtype][fold->out_dtype])
        return loops[fold->count][fold->in_dtype][fold->out_dtype];
    return loops[0][fold->in_dtype][fold->out_dtype];
}

/* Runs `loop` on columns `start` to `end` of a fold that has no carry. */
static void fold_columns(fold_loop *loop, const tsri_fold *fold, int64_t start, int64_t end,
                         bool streaming)
{
    tsri_fold part = *fold;
    part.width = end - start;
    part.streaming = streaming;
    part.out += start * tsri_scalar_size(fold->out_dtype);
    for (int i = 0; i < fold->count; i++)
        part.in[i].data += start * tsri_scalar_size(fold->in_dtype);
    loop(&part);
}

/* Streams from the first whole cache line of each row, if that is the same column in all. */
static void fold_streaming(fold_loop *loop, const tsri_fold *fold)
{
    const int64_t size = tsri_scalar_size(fold->out_dtype);
    const int64_t gap = (int64_t)(-(uintptr_t)fold->out % TSRI_CACHE_LINE);
    if (fold->carry || gap % size != 0 || fold->out_step % TSRI_CACHE_LINE != 0 ||
        !worth_streaming(fold->width * size, fold->rows)) {
        fold_columns(loop, fold, 0, fold->width, false);
        return;
    }
    const int64_t head = gap == 0 ? 0 : (gap + TSRI_CACHE_LINE) / size; /* A vector or more. */
    if (head > 0)
        fold_columns(loop, fold, 0, head, false);
    fold_columns(loop, fold, head, fold->width, true);
    _mm_sfence();
}

/* Returns false if there is no loop for the types, or the rows are too short. */
static bool try_fold(const tsri_fold *fold)
{
    fold_loop *loop = find_loop(fold);
    if (!loop ||
        fold->width * tsri_scalar_size(tsri_scalar_accumulator(fold->in_dtype)) < VECTOR_BYTES)
        return false;
    if (fold->streaming)
        fold_streaming(loop, fold);
    else
        loop(fold);
    return true;
}

static void vector_fold(const tsri_fold *fold)
{
    if (try_fold(fold))
        return;
    if (fold->in_dtype >= TSR_C64 && (fold->op == TSR_SUM || fold->op == TSR_AVG)) {
        tsri_fold parts = *fold;
        parts.in_dtype = parts.out_dtype = fold->in_dtype == TSR_C64 ? TSR_F32 : TSR_F64;
        parts.width *= 2;
        if (try_fold(&parts))
            return;
    }
    NARROWER_KERNELS.fold(fold);
}

static void vector_cast(const tsri_fold *cast)
{
    if (!try_fold(cast))
        NARROWER_KERNELS.cast(cast);
}

#endif
