#include "check/pattern.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint64_t scramble(int rank, int index)
{
    uint64_t x = ((uint64_t)rank << 32 | (uint64_t)index) + 1;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 31) * 0x94d049bb133111ebU;
    return x >> 24;
}

static uint64_t largest_term(pattern_spec spec)
{
    const long double exact = ldexpl(1, number_format_of(spec.dtype)->precision) / spec.size;
    return spec.native && exact < 100 ? (uint64_t)fmaxl(exact, 1) : 100;
}

static number value_of(pattern_spec spec, int rank, int index)
{
    const tsr_op op = spec.op;
    const number_format *format = number_format_of(spec.dtype);
    const uint64_t random = scramble(rank, index);
    const bool rare = random % (2 * (uint64_t)spec.size) == 0;
    if (op == TSR_ANY || op == TSR_ALL || spec.dtype == TSR_BOOL)
        return (number){rare == (op == TSR_ALL || op == TSR_MIN || op == TSR_PROD) ? 0
                        : spec.dtype == TSR_BOOL                                   ? 1
                                                                                   : 3,
                        0};
    const int sign = format->lowest < 0 && random >> 20 & 1 ? -1 : 1;
    const int factor = spec.native ? 2 : 3;
    if (op == TSR_PROD)
        return (number){sign * (random % (uint64_t)spec.size < 2 && rank < 8 ? factor : 1), 0};
    return (number){(long double)sign * (long double)(1 + random % largest_term(spec)),
                    format->is_complex ? (long double)(random >> 8 & 63) : 0};
}

void pattern_of_rank(pattern_spec spec, int rank, pattern *out)
{
    out->dtype = spec.dtype;
    out->approximate = false;
    for (int i = 0; i < PATTERN_LENGTH; i++)
        number_store(spec.dtype, spec.dtype, value_of(spec, rank, i),
                     out->elements + (size_t)i * tsr_dtype_size(spec.dtype));
}

/* Scaling by a power of two is exact. Otherwise each term and each step rounds once. */
static long double scaling_error(pattern_spec spec)
{
    if (!spec.native || spec.op != TSR_AVG || (spec.size & (spec.size - 1)) == 0)
        return 0;
    return ldexpl((long double)largest_term(spec) * (spec.size + 2),
                  -number_format_of(spec.dtype)->precision);
}

tsr_status pattern_of_total(pattern_spec spec, pattern *out)
{
    const tsr_dtype dtype = spec.dtype;
    const term_levels levels = {1, spec.size, {{0, spec.size, spec.op}}};
    number *terms = calloc((size_t)spec.size, sizeof *terms);
    if (!terms)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the terms of %d ranks", spec.size);
    out->dtype = dtype;
    out->approximate =
        spec.op == TSR_AVG || (spec.op == TSR_PROD && number_format_of(dtype)->is_complex);
    out->scaling_error = scaling_error(spec);
    for (int i = 0; i < PATTERN_LENGTH; i++) {
        for (int rank = 0; rank < spec.size; rank++)
            terms[rank] = number_cast(dtype, dtype, value_of(spec, rank, i));
        number_store(dtype, dtype, number_reduce(&levels, dtype, false, terms),
                     out->elements + (size_t)i * tsr_dtype_size(dtype));
    }
    free(terms);
    return TSR_OK;
}

/* The elements up to the end of the pattern or of the stretch. */
static size_t run_length(int64_t at, int64_t end)
{
    const int64_t rest = PATTERN_LENGTH - at % PATTERN_LENGTH;
    return (size_t)(rest < end - at ? rest : end - at);
}

void pattern_fill(const pattern *p, int64_t first, int64_t count, void *data)
{
    const size_t size = tsr_dtype_size(p->dtype);
    for (int64_t at = first, end = first + count; at < end; at += (int64_t)run_length(at, end))
        memcpy((char *)data + (size_t)(at - first) * size,
               p->elements + (size_t)(at % PATTERN_LENGTH) * size, run_length(at, end) * size);
}

static bool is_close(const pattern *p, const char *got, const char *wanted)
{
    const number value = number_load(p->dtype, wanted);
    const int precision = number_format_of(p->dtype)->precision;
    const long double rounding = ldexpl(fabsl(value.re) + fabsl(value.im), 1 - precision);
    const long double cancellation = ldexpl(1024, precision > 24 ? -precision : -24);
    return number_near(number_load(p->dtype, got), value,
                       rounding + cancellation + p->scaling_error);
}

int64_t pattern_count_wrong(const pattern *p, int64_t first, int64_t count, const void *data)
{
    const size_t size = tsr_dtype_size(p->dtype);
    int64_t wrong = 0;
    for (int64_t at = first, end = first + count; at < end; at += (int64_t)run_length(at, end)) {
        const char *got = (const char *)data + (size_t)(at - first) * size;
        const char *wanted = p->elements + (size_t)(at % PATTERN_LENGTH) * size;
        const size_t bytes = run_length(at, end) * size;
        if (memcmp(got, wanted, bytes) == 0)
            continue;
        for (size_t i = 0; i < bytes; i += size)
            wrong += memcmp(got + i, wanted + i, size) != 0 &&
                     !(p->approximate && is_close(p, got + i, wanted + i));
    }
    return wrong;
}
