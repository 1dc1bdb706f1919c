/* Reductions and casts in portable C: loops around scalar.h, compiled once for each type. */
#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/scalar.h"

/* A switch that calls `function(T, ...)`, where the constant T equals `dtype`. It has no default,
 * so the compiler reports a tsr_dtype that has no row in TSRI_DTYPES. */
#define UNPACK(...) __VA_ARGS__
#define CALL(constant, function, ...) function(constant, __VA_ARGS__)
#define EXPAND_CALL(...) CALL(__VA_ARGS__)
#define DTYPE_CASE(call, id, ...)                                                                  \
    case TSR_##id:                                                                                 \
        EXPAND_CALL(TSR_##id, UNPACK call);                                                        \
        break;
#define IGNORED_CASE(arg, id, ...) case TSR_##id:
#define WITH_CONSTANT_DTYPE(dtype, ...)                                                            \
    switch (dtype) {                                                                               \
        TSRI_ARITHMETIC_DTYPES(DTYPE_CASE, (__VA_ARGS__))                                          \
        TSRI_COPY_ONLY_DTYPES(IGNORED_CASE, )                                                      \
    case TSR_DTYPE_NONE:                                                                           \
        break;                                                                                     \
    }

enum {
    BLOCK = 128 /* Elements in flight between two loops. */
};

TSRI_INLINE tsri_scalar load_at(tsr_dtype dtype, const char *data, int64_t index)
{
    return tsri_scalar_load(dtype, data + index * tsri_dtype_size(dtype));
}

TSRI_INLINE void store_at(tsr_dtype dtype, char *data, int64_t index, tsri_scalar x)
{
    tsri_scalar_store(dtype, data + index * tsri_dtype_size(dtype), x);
}

/* `averages` is a constant in every loop, since it decides the type of the running totals. */
TSRI_INLINE tsr_dtype total_dtype(tsr_dtype dtype, bool averages)
{
    return tsri_total_dtype(averages ? TSR_AVG : TSR_SUM, tsri_dtype_accumulator(dtype));
}

TSRI_INLINE tsri_scalar load_term(tsr_dtype dtype, bool averages, const char *in, int64_t index)
{
    return tsri_scalar_begin(averages ? TSR_AVG : TSR_SUM, tsri_dtype_accumulator(dtype),
                             tsri_scalar_widen(dtype, load_at(dtype, in, index)));
}

TSRI_INLINE void begin_loop(tsr_dtype dtype, bool averages, char *totals, const char *in,
                            int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        store_at(total_dtype(dtype, averages), totals, i, load_term(dtype, averages, in, i));
}

TSRI_INLINE void combine_loop(tsr_dtype dtype, bool averages, tsr_op op, char *restrict totals,
                              const char *in, int64_t count)
{
    const tsr_dtype total = total_dtype(dtype, averages);
    for (int64_t i = 0; i < count; i++)
        store_at(total, totals, i,
                 tsri_scalar_combine(op, total, load_at(total, totals, i),
                                     load_term(dtype, averages, in, i)));
}

TSRI_INLINE void round_loop(tsr_dtype dtype, tsr_op op, int divisor, char *out, const char *totals,
                            int64_t count)
{
    const tsr_dtype accumulator = tsri_dtype_accumulator(dtype);
    for (int64_t i = 0; i < count; i++) {
        const tsri_scalar total = load_at(tsri_total_dtype(op, accumulator), totals, i);
        store_at(dtype, out, i,
                 tsri_scalar_round(dtype, tsri_scalar_finish(op, accumulator, total, divisor)));
    }
}

static void begin(tsr_dtype dtype, tsr_op op, char *totals, const char *in, int64_t count)
{
    if (op == TSR_AVG) {
        WITH_CONSTANT_DTYPE(dtype, begin_loop, true, totals, in, count)
    } else {
        WITH_CONSTANT_DTYPE(dtype, begin_loop, false, totals, in, count)
    }
}

/* The common operators get loops of their own, which a compiler can vectorise. */
static void combine(tsr_dtype dtype, tsr_op op, char *totals, const char *in, int64_t count)
{
    if (op == TSR_SUM) {
        WITH_CONSTANT_DTYPE(dtype, combine_loop, false, TSR_SUM, totals, in, count)
    } else if (op == TSR_AVG) {
        WITH_CONSTANT_DTYPE(dtype, combine_loop, true, TSR_SUM, totals, in, count)
    } else if (op == TSR_MAX) {
        WITH_CONSTANT_DTYPE(dtype, combine_loop, false, TSR_MAX, totals, in, count)
    } else if (op == TSR_MIN) {
        WITH_CONSTANT_DTYPE(dtype, combine_loop, false, TSR_MIN, totals, in, count)
    } else {
        WITH_CONSTANT_DTYPE(dtype, combine_loop, false, op, totals, in, count)
    }
}

/* An average with more terms to come ends as one of f64, with a divisor of 1. */
static void finish(const tsri_fold *fold, char *out, const char *totals, int64_t count)
{
    if (fold->op == TSR_AVG) {
        WITH_CONSTANT_DTYPE(fold->out_dtype, round_loop, TSR_AVG, fold->divisor, out, totals, count)
    } else if (fold->op == TSR_ANY || fold->op == TSR_ALL) {
        WITH_CONSTANT_DTYPE(fold->out_dtype, round_loop, TSR_ANY, 1, out, totals, count)
    } else {
        WITH_CONSTANT_DTYPE(fold->out_dtype, round_loop, TSR_SUM, 1, out, totals, count)
    }
}

static void reference_fold(const tsri_fold *fold)
{
    const int64_t in_size = tsri_dtype_size(fold->in_dtype);
    const int64_t out_size = tsri_dtype_size(fold->out_dtype);
    const int64_t carry_size = tsri_dtype_size(total_dtype(fold->in_dtype, fold->op == TSR_AVG));
    char totals[BLOCK * sizeof(tsri_scalar)];
    for (int64_t row = 0; row < fold->rows; row++) {
        for (int64_t x = 0; x < fold->width; x += BLOCK) {
            const int64_t count = TSRI_MIN(BLOCK, fold->width - x);
            if (fold->carry)
                memcpy(totals, fold->carry + (row * fold->width + x) * carry_size,
                       (size_t)(count * carry_size));
            for (int i = 0; i < fold->count; i++) {
                const char *in = fold->in[i].data + row * fold->in[i].step + x * in_size;
                if (i == 0 && !fold->carry)
                    begin(fold->in_dtype, fold->op, totals, in, count);
                else
                    combine(fold->in_dtype, fold->op, totals, in, count);
            }
            finish(fold, fold->out + row * fold->out_step + x * out_size, totals, count);
        }
    }
}

/* A type that holds every value of `dtype`. Casting through it gives the same bits as casting
 * directly, with five loops for each type in place of sixteen. */
TSRI_INLINE tsr_dtype widest(tsr_dtype dtype)
{
    if (tsri_dtype_is_inexact(dtype))
        return tsri_dtype_is_complex(dtype) ? TSR_C128 : TSR_F64;
    return dtype == TSR_U64 ? TSR_U64 : TSR_I64;
}

TSRI_INLINE void cast_loop(tsr_dtype to, tsr_dtype from, char *out, const char *in, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        store_at(to, out, i, tsri_scalar_cast(to, from, load_at(from, in, i)));
}

TSRI_INLINE void to_widest_loop(tsr_dtype from, char *out, const char *in, int64_t count)
{
    cast_loop(widest(from), from, out, in, count);
}

TSRI_INLINE void from_widest_loop(tsr_dtype to, tsr_dtype from, char *out, const char *in,
                                  int64_t count)
{
    if (from == TSR_C128)
        cast_loop(to, TSR_C128, out, in, count);
    else if (from == TSR_F64)
        cast_loop(to, TSR_F64, out, in, count);
    else if (from == TSR_U64)
        cast_loop(to, TSR_U64, out, in, count);
    else
        cast_loop(to, TSR_I64, out, in, count);
}

static void cast_block(tsr_dtype to, tsr_dtype from, char *out, const char *in, int64_t count)
{
    char wide[BLOCK * sizeof(tsri_scalar)];
    if (from != widest(from)) {
        char *target = to == widest(from) ? out : wide;
        WITH_CONSTANT_DTYPE(from, to_widest_loop, target, in, count)
        in = wide;
    }
    if (to != widest(from)) {
        WITH_CONSTANT_DTYPE(to, from_widest_loop, widest(from), out, in, count)
    }
}

void tsri_reference_cast(const tsri_fold *cast)
{
    if (tsri_dtype_accumulator(cast->in_dtype) == tsri_dtype_accumulator(cast->out_dtype)) {
        reference_fold(cast);
        return;
    }
    const int64_t in_size = tsri_dtype_size(cast->in_dtype);
    const int64_t out_size = tsri_dtype_size(cast->out_dtype);
    for (int64_t row = 0; row < cast->rows; row++)
        for (int64_t x = 0; x < cast->width; x += BLOCK)
            cast_block(cast->out_dtype, cast->in_dtype,
                       cast->out + row * cast->out_step + x * out_size,
                       cast->in[0].data + row * cast->in[0].step + x * in_size,
                       TSRI_MIN(BLOCK, cast->width - x));
}

const tsri_host_kernels tsri_reference_kernels = {
    .name = "reference",
    .copy_rows = tsri_reference_copy_rows,
    .stream_rows = tsri_reference_copy_rows,
    .copy_plane = tsri_reference_copy_plane,
    .fold = reference_fold,
    .cast = tsri_reference_cast,
};
