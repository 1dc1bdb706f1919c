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

static number value_of(tsr_dtype dtype, tsr_op op, int size, int rank, int index)
{
    const number_format *format = number_format_of(dtype);
    const uint64_t random = scramble(rank, index);
    const bool rare = random % (2 * (uint64_t)size) == 0;
    if (op == TSR_ANY || op == TSR_ALL || dtype == TSR_BOOL)
        return (number){rare == (op == TSR_ALL || op == TSR_MIN || op == TSR_PROD) ? 0
                        : dtype == TSR_BOOL                                        ? 1
                                                                                   : 3,
                        0};
    const int sign = format->lowest < 0 && random >> 20 & 1 ? -1 : 1;
    if (op == TSR_PROD)
        return (number){sign * (random % (uint64_t)size < 2 && rank < 8 ? 3 : 1), 0};
    return (number){(long double)sign * (long double)(1 + random % 100),
                    format->is_complex ? (long double)(random >> 8 & 63) : 0};
}

void pattern_of_rank(tsr_dtype dtype, tsr_op op, int size, int rank, pattern *out)
{
    out->dtype = dtype;
    out->approximate = false;
    for (int i = 0; i < PATTERN_LENGTH; i++)
        number_store(dtype, dtype, value_of(dtype, op, size, rank, i),
                     out->elements + (size_t)i * tsr_dtype_size(dtype));
}

tsr_status pattern_of_total(tsr_dtype dtype, tsr_op op, int size, pattern *out)
{
    const term_levels levels = {1, size, {{0, size, op}}};
    number *terms = calloc((size_t)size, sizeof *terms);
    if (!terms)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the terms of %d ranks", size);
    out->dtype = dtype;
    out->approximate = op == TSR_AVG || (op == TSR_PROD && number_format_of(dtype)->is_complex);
    for (int i = 0; i < PATTERN_LENGTH; i++) {
        for (int rank = 0; rank < size; rank++)
            terms[rank] = number_cast(dtype, dtype, value_of(dtype, op, size, rank, i));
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
    return number_near(number_load(p->dtype, got), value, rounding + cancellation);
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
