/* Reductions, and casts between types with one accumulator. Defines vector_fold(). */
#ifndef TSRI_KERNELS_SIMD_FOLD_H
#define TSRI_KERNELS_SIMD_FOLD_H

#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/simd/arithmetic.h"
#include "kernels/simd/copy.h"
#include "kernels/simd/formats.h"
#include "kernels/simd/fp8_sum.h"
#include "kernels/simd/mean.h"

enum {
    GROUP = 4,      /* Vectors that a loop has in flight. */
    ROWS_AHEAD = 16 /* How far to prefetch. */
};

/* Only GENERAL and MEAN take a carry. */
typedef enum fold_kind {
    GENERAL,   /* Anything but an average that accumulates in f32. */
    MEAN,      /* Any such average. */
    SINGLE,    /* A sum of one input. */
    PAIR,      /* A sum of two. */
    MANY,      /* A sum of more, of fp8 to itself. */
    PAIR_MEAN, /* An average of two. */
    MIN_MAX,   /* Max or min, of a narrow type to itself. */
    FOLD_KINDS
} fold_kind;

/* What a loop is compiled for; constant wherever it is used. */
typedef struct fold_variant {
    fold_kind kind;
    tsr_dtype in;
    tsr_dtype out;
} fold_variant;

/* A local copy of what one row of a fold needs. It can stay in registers, whereas the compiler must
 * reload a tsri_fold after every store. */
typedef struct fold_row {
    tsr_op op;
    int count;
    int divisor;
    const char *carry;
    int64_t carry_step;
    const char *in[TSRI_FOLD_INPUTS];
    int64_t step[TSRI_FOLD_INPUTS];
} fold_row;

TSRI_INLINE bool is_pair(fold_variant variant)
{
    return variant.kind == PAIR || variant.kind == PAIR_MEAN;
}

TSRI_INLINE void start_rows(fold_variant variant, const tsri_fold *fold, fold_row *row)
{
    row->op = fold->op;
    row->count = variant.kind == SINGLE ? 1 : is_pair(variant) ? 2 : fold->count;
    row->divisor = fold->divisor;
    row->carry = variant.kind == GENERAL || variant.kind == MEAN ? fold->carry : NULL;
    row->carry_step =
        fold->width *
        tsri_dtype_size(variant.kind == MEAN ? TSR_F64 : tsri_dtype_accumulator(variant.in));
    int i = 0;
    do {
        row->in[i] = fold->in[i].data;
        row->step[i] = fold->in[i].step;
    } while (++i < row->count);
}

TSRI_INLINE void next_fold_row(fold_row *row)
{
    if (row->carry)
        row->carry += row->carry_step;
    for (int i = 0; i < row->count; i++) {
        row->in[i] += row->step[i];
        __builtin_prefetch(row->in[i] + ROWS_AHEAD * row->step[i]);
    }
}

/* The elements in a vector of totals. */
TSRI_INLINE int64_t items_per_vector(fold_variant variant)
{
    return VECTOR_BYTES / tsri_dtype_size(variant.kind == MIN_MAX
                                              ? variant.in
                                              : tsri_dtype_accumulator(variant.in));
}

/* A unit is the fewest elements that fill whole vectors of both types. */
TSRI_INLINE int64_t unit_of(tsr_dtype in, tsr_dtype out)
{
    return VECTOR_BYTES >> __builtin_ctz((unsigned)(tsri_dtype_size(in) | tsri_dtype_size(out)));
}

TSRI_INLINE value_hints value_hints_of(fold_variant variant)
{
    return (value_hints){.round_trip = is_pair(variant),
                         .few_bits = variant.kind == SINGLE && tsri_dtype_size(variant.in) == 1};
}

/* Combines in the accumulator type `dtype`. Every reduction of bool is an any or an all, and
 * finish_totals() turns those into 0 or 1. */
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
        const vec flip = vec_splat(tsri_dtype_size(dtype), order_flip(op, dtype));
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

TSRI_INLINE void finish_totals(tsr_op op, int divisor, tsr_dtype dtype, int vectors, vec *totals)
{
    if (dtype == TSR_BOOL || op == TSR_ANY || op == TSR_ALL) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_truth(dtype, vec_is_zero(dtype, totals[k]));
    } else if (dtype == TSR_F64 && op == TSR_AVG) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = (vec)((vec_f64)totals[k] / (double)divisor);
    }
}

TSRI_INLINE void accumulate(fold_variant variant, const fold_row *row, int64_t x, int vectors,
                            vec *totals)
{
    const tsr_dtype accumulator = tsri_dtype_accumulator(variant.in);
    const value_hints hints = value_hints_of(variant);
    const int64_t offset = x * tsri_dtype_size(variant.in);
    const char *carry = row->carry;
    vec terms[GROUP];
    if (carry)
        vec_widen(accumulator, hints, carry + x * tsri_dtype_size(accumulator), vectors, totals);
    else
        vec_widen(variant.in, hints, row->in[0] + offset, vectors, totals);
    if (variant.kind == PAIR) {
        vec_widen(variant.in, hints, row->in[1] + offset, vectors, terms);
        combine_terms(TSR_SUM, accumulator, vectors, totals, terms);
    } else if (variant.kind == PAIR_MEAN) {
        vec_widen(variant.in, hints, row->in[1] + offset, vectors, terms);
        UNROLLED
        for (int k = 0; k < vectors; k++)
            totals[k] = vec_mean_of_two(variant.in, totals[k], terms[k]);
    } else if (variant.kind == GENERAL) {
        for (int i = carry ? 0 : 1; i < row->count; i++) {
            /* A tile of fp8 is too short for the hardware to see the stream. */
            if (variant.in == TSR_F8E4M3 || variant.in == TSR_F8E5M2)
                __builtin_prefetch(row->in[i] + offset + PREFETCH_BYTES);
            vec_widen(variant.in, hints, row->in[i] + offset, vectors, terms);
            combine_terms(row->op, accumulator, vectors, totals, terms);
        }
        finish_totals(row->op, row->divisor, accumulator, vectors, totals);
    }
}

/* Gives two vectors of f64 for each of the `vectors` of f32. */
TSRI_INLINE void sum_in_f64(fold_variant variant, const fold_row *row, int64_t x, int vectors,
                            vec *sums)
{
    const value_hints hints = value_hints_of(variant);
    const int64_t offset = x * tsri_dtype_size(variant.in);
    const char *carry = row->carry;
    vec terms[GROUP];
    if (carry) {
        vec_widen(TSR_F64, hints, carry + x * tsri_dtype_size(TSR_F64), 2 * vectors, sums);
    } else {
        vec_widen(variant.in, hints, row->in[0] + offset, vectors, terms);
        vec_add_in_f64(true, vectors, terms, sums);
    }
    for (int i = carry ? 0 : 1; i < row->count; i++) {
        vec_widen(variant.in, hints, row->in[i] + offset, vectors, terms);
        vec_add_in_f64(false, vectors, terms, sums);
    }
}

TSRI_INLINE void min_max_codes(fold_variant variant, const fold_row *row, int64_t x, int vectors,
                               vec *codes)
{
    const int64_t offset = x * tsri_dtype_size(variant.in);
    vec_min_max so_far[GROUP];
    UNROLLED
    for (int k = 0; k < vectors; k++) {
        const vec first = vec_load(row->in[0] + offset + k * VECTOR_BYTES);
        so_far[k] = (vec_min_max){first, first, first};
    }
    for (int i = 1; i < row->count; i++) {
        const char *in = row->in[i] + offset;
        UNROLLED
        for (int k = 0; k < vectors; k++)
            so_far[k] = vec_min_max_update(variant.in, so_far[k], vec_load(in + k * VECTOR_BYTES));
    }
    UNROLLED
    for (int k = 0; k < vectors; k++)
        codes[k] = vec_min_max_result(row->op, variant.in, so_far[k]);
}

/* Computes the output for `count` elements from `x` on. `count` is one unit or one group.
 * `result` has room for GROUP vectors, or twice that if it takes an average's running totals. */
TSRI_INLINE void fold_elements(fold_variant variant, const fold_row *row, int64_t x, int64_t count,
                               vec *result)
{
    const int vectors = (int)(count / items_per_vector(variant));
    if (variant.kind == MIN_MAX) {
        min_max_codes(variant, row, x, vectors, result);
    } else if (variant.kind == MEAN && variant.out == TSR_F64) {
        sum_in_f64(variant, row, x, vectors, result);
    } else if (variant.kind == MEAN) {
        vec sums[2 * GROUP];
        sum_in_f64(variant, row, x, vectors, sums);
        vec_means_of_sums(row->divisor, vectors, sums, result);
        vec_round(variant.out, value_hints_of(variant), vectors, result);
    } else if (variant.kind == SINGLE && vec_casts_directly(variant.in, variant.out)) {
        vec_cast_directly(variant.in, variant.out, row->in[0] + x * tsri_dtype_size(variant.in),
                          result);
    } else {
        accumulate(variant, row, x, vectors, result);
        vec_round(variant.out, value_hints_of(variant), vectors, result);
    }
}

/* For rows of at least a unit. If streaming, they start on a cache line. */
TSRI_INLINE void fold_rows(const tsri_fold *fold, fold_variant variant)
{
    const int64_t size = tsri_dtype_size(variant.out);
    const int64_t unit = unit_of(variant.in, variant.out);
    const int64_t group = GROUP * items_per_vector(variant);
    const int64_t width = fold->width;
    const int64_t last = width - unit;
    const bool ragged = width % group != 0;
    const bool streaming = fold->streaming;
    const int64_t out_step = fold->out_step;
    char *out = fold->out;
    fold_row row;
    start_rows(variant, fold, &row);
    for (int64_t rows = fold->rows; rows > 0; rows--, out += out_step, next_fold_row(&row)) {
        /* The last unit may overlap the one before, so in place it must be read first. */
        vec result[2 * GROUP];
        vec tail[2 * GROUP] = {{0}};
        if (ragged)
            fold_elements(variant, &row, last, unit, tail);
        int64_t x = 0;
        for (; x + group <= width; x += group) {
            fold_elements(variant, &row, x, group, result);
            vec_put(out + x * size, result, (int)(group * size / VECTOR_BYTES), streaming);
        }
        if (!ragged)
            continue;
        for (; unit < group && x < last; x += unit) {
            fold_elements(variant, &row, x, unit, result);
            vec_put(out + x * size, result, (int)(unit * size / VECTOR_BYTES), false);
        }
        vec_put(out + last * size, tail, (int)(unit * size / VECTOR_BYTES), false);
    }
}

/* A pair goes to the instruction set's own adder first. */
TSRI_INLINE void sum_fp8(fold_variant variant, const fold_row *row, int64_t x, int vectors,
                         vec *codes)
{
    const bool pair = is_pair(variant);
    const bool halve = variant.kind == PAIR_MEAN;
    bool done = pair;
    UNROLLED
    for (int k = 0; k < vectors; k++) {
        const int64_t offset = x + k * VECTOR_BYTES;
        done &= pair && vec_add_fp8(variant.in, halve, vec_load(row->in[0] + offset),
                                    vec_load(row->in[1] + offset), &codes[k]);
    }
    if (!done)
        vec_sum_fp8(&(fp8_terms){variant.in, pair, halve, row->count, row->in}, x, vectors, codes);
}

/* What fold_rows() does, for sums of fp8. As a branch of that, they would make every other loop
 * slower to compile. */
TSRI_INLINE void sum_fp8_rows(const tsri_fold *fold, fold_variant variant)
{
    const int64_t group = FP8_SUM_VECTORS * VECTOR_BYTES;
    const int64_t width = fold->width;
    const int64_t last = width - VECTOR_BYTES;
    const bool ragged = width % group != 0;
    const bool streaming = fold->streaming;
    char *out = fold->out;
    fold_row row;
    start_rows(variant, fold, &row);
    for (int64_t rows = fold->rows; rows > 0; rows--, out += fold->out_step, next_fold_row(&row)) {
        vec codes[FP8_SUM_VECTORS];
        vec tail = {0};
        if (ragged)
            sum_fp8(variant, &row, last, 1, &tail);
        int64_t x = 0;
        for (; x + group <= width; x += group) {
            sum_fp8(variant, &row, x, FP8_SUM_VECTORS, codes);
            vec_put(out + x, codes, FP8_SUM_VECTORS, streaming);
        }
        for (; x < last; x += VECTOR_BYTES) {
            sum_fp8(variant, &row, x, 1, codes);
            vec_store(out + x, codes[0]);
        }
        if (ragged)
            vec_store(out + last, tail);
    }
}

/* Each use compiles one loop, as a function of its own. */
#define LOOP_OF(rows, kind, in, out)                                                               \
    static void fold_##kind##_##in##_to_##out(const tsri_fold *fold)                               \
    {                                                                                              \
        rows(fold, (fold_variant){kind, TSR_##in, TSR_##out});                                     \
    }
#define FOLD_LOOP(kind, in, out) LOOP_OF(fold_rows, kind, in, out)
#define FP8_SUM_LOOP(kind, in, out) LOOP_OF(sum_fp8_rows, kind, in, out)
#define FOLD_ENTRY(kind, in, out) [kind][TSR_##in][TSR_##out] = fold_##kind##_##in##_to_##out,

/* clang-format off */
#define NARROW_VARIANTS(X, type, other1, other2, other3)                                           \
    X(GENERAL, type, type) X(GENERAL, type, F32) X(GENERAL, F32, type)                             \
    X(MEAN, type, type) X(MEAN, type, F32) X(MEAN, F32, type) X(MEAN, type, F64)                   \
    X(MIN_MAX, type, type) X(SINGLE, type, F32) X(SINGLE, F32, type)                               \
    X(SINGLE, type, other1) X(SINGLE, type, other2) X(SINGLE, type, other3)
#define FOLD_VARIANTS(X)                                                                           \
    X(GENERAL, BOOL, BOOL) X(GENERAL, F32, F32) X(GENERAL, F64, F64) X(PAIR, F32, F32)             \
    X(MEAN, F32, F32) X(MEAN, F32, F64) X(PAIR_MEAN, F32, F32)                                     \
    X(GENERAL, I8, I8) X(GENERAL, I16, I16) X(GENERAL, I32, I32) X(GENERAL, I64, I64)              \
    X(GENERAL, U8, U8) X(GENERAL, U16, U16) X(GENERAL, U32, U32) X(GENERAL, U64, U64)              \
    X(PAIR, BF16, BF16) X(PAIR_MEAN, BF16, BF16) X(PAIR, F16, F16) X(PAIR_MEAN, F16, F16)          \
    NARROW_VARIANTS(X, BF16, F16, F8E4M3, F8E5M2) NARROW_VARIANTS(X, F16, BF16, F8E4M3, F8E5M2)    \
    NARROW_VARIANTS(X, F8E4M3, BF16, F16, F8E5M2) NARROW_VARIANTS(X, F8E5M2, BF16, F16, F8E4M3)
#define FP8_SUM_VARIANTS(X)                                                                        \
    X(PAIR, F8E4M3, F8E4M3) X(PAIR_MEAN, F8E4M3, F8E4M3) X(MANY, F8E4M3, F8E4M3)                   \
    X(PAIR, F8E5M2, F8E5M2) X(PAIR_MEAN, F8E5M2, F8E5M2) X(MANY, F8E5M2, F8E5M2)
/* clang-format on */

FOLD_VARIANTS(FOLD_LOOP)
FP8_SUM_VARIANTS(FP8_SUM_LOOP)

typedef void fold_loop(const tsri_fold *fold);

static inline fold_kind kind_of(const tsri_fold *fold)
{
    if (fold->op == TSR_AVG)
        return !fold->carry && fold->count == 2 && fold->divisor == 2 ? PAIR_MEAN : MEAN;
    if (fold->carry)
        return GENERAL;
    if (fold->op == TSR_SUM)
        return fold->count == 1 ? SINGLE : fold->count == 2 ? PAIR : MANY;
    return fold->op == TSR_MAX || fold->op == TSR_MIN ? MIN_MAX : GENERAL;
}

/* The kind that serves where the types have no loop of the fold's own kind. */
static inline fold_kind general_kind_of(const tsri_fold *fold)
{
    return fold->op == TSR_AVG && fold->in_dtype != TSR_F64 ? MEAN : GENERAL;
}

/* NULL if there is none for the types. */
static inline fold_loop *find_loop(const tsri_fold *fold)
{
    static fold_loop *const loops[FOLD_KINDS][TSRI_DTYPE_END][TSRI_DTYPE_END] = {
        FOLD_VARIANTS(FOLD_ENTRY) FP8_SUM_VARIANTS(FOLD_ENTRY)};
    fold_loop *special = loops[kind_of(fold)][fold->in_dtype][fold->out_dtype];
    return special ? special : loops[general_kind_of(fold)][fold->in_dtype][fold->out_dtype];
}

/* Runs `loop` on columns `start` to `end` of a fold that has no carry. */
static void fold_columns(fold_loop *loop, const tsri_fold *fold, int64_t start, int64_t end,
                         bool streaming)
{
    tsri_fold part = *fold;
    part.width = end - start;
    part.streaming = streaming;
    part.out += start * tsri_dtype_size(fold->out_dtype);
    for (int i = 0; i < fold->count; i++)
        part.in[i].data += start * tsri_dtype_size(fold->in_dtype);
    loop(&part);
}

/* Uses streaming stores from a column at which every row starts a cache line, if there is one. */
static void fold_streaming(fold_loop *loop, const tsri_fold *fold)
{
    const int64_t size = tsri_dtype_size(fold->out_dtype);
    const int64_t gap = (int64_t)(-(uintptr_t)fold->out % TSRI_CACHE_LINE);
    /* TSRI_CACHE_LINE more elements keep the alignment and make the head at least a unit. */
    const int64_t head = gap == 0 ? 0 : gap / size + TSRI_CACHE_LINE;
    if (fold->carry || gap % size != 0 || fold->out_step % TSRI_CACHE_LINE != 0 ||
        fold->width < head + TSRI_CACHE_LINE || !worth_streaming(fold->width * size, fold->rows)) {
        fold_columns(loop, fold, 0, fold->width, false);
        return;
    }
    if (head > 0)
        fold_columns(loop, fold, 0, head, false);
    fold_columns(loop, fold, head, fold->width, true);
    vec_stream_fence();
}

/* Restates a complex fold as a real one of twice the width. Only for sums, averages and casts. */
static inline tsri_fold parts_of(const tsri_fold *fold)
{
    tsri_fold parts = *fold;
    parts.in_dtype = tsri_dtype_part(fold->in_dtype);
    parts.out_dtype = tsri_dtype_part(fold->out_dtype);
    parts.width *= 2;
    return parts;
}

static void vector_fold(const tsri_fold *fold)
{
    fold_loop *loop = find_loop(fold);
    if (loop && fold->width >= unit_of(fold->in_dtype, fold->out_dtype)) {
        if (fold->streaming)
            fold_streaming(loop, fold);
        else
            loop(fold);
    } else if (tsri_dtype_is_complex(fold->in_dtype) &&
               (fold->op == TSR_SUM || fold->op == TSR_AVG)) {
        const tsri_fold parts = parts_of(fold);
        vector_fold(&parts);
    } else {
        NARROWER_KERNELS.fold(fold);
    }
}

#endif
