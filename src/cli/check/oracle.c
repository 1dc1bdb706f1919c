#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/expected.h"

tsr_status oracle_create(const tsr_move *move, uint64_t seed, oracle **out)
{
    oracle *check = *out = calloc(1, sizeof *check);
    if (!check)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the check");
    check->move = *move;
    if (move->to_dtype == TSR_DTYPE_NONE)
        check->move.to_dtype = move->dtype;
    check->recipe = terms_recipe_for(&check->move, seed);
    check->target_levels = term_levels_of(move->to);
    check->is_plain_copy = check->move.to_dtype == move->dtype && !check->recipe.levels.count &&
                           !check->target_levels.count;
    return TSR_OK;
}

void oracle_destroy(oracle *check)
{
    if (check)
        free(check->given);
    free(check);
}

void oracle_name_index(const oracle *check, int64_t element, char *text, size_t capacity)
{
    const int ndim = tsr_layout_ndim(check->move.from);
    int64_t index[TSR_MAX_DIMS] = {0};
    for (int dim = ndim - 1; dim >= 0; dim--) {
        index[dim] = element % tsr_layout_shape(check->move.from)[dim];
        element /= tsr_layout_shape(check->move.from)[dim];
    }
    snprintf(text, capacity, "[");
    for (int dim = 0; dim < ndim; dim++)
        snprintf(text + strlen(text), capacity - strlen(text), "%s%lld", dim ? ", " : "",
                 (long long)index[dim]);
    snprintf(text + strlen(text), capacity - strlen(text), "]");
}

/* Points the slot of each term that `position` holds at its bytes in the input. */
static tsr_status collect_terms(const oracle *check, int position, const char **slots)
{
    const term_levels *levels = &check->recipe.levels;
    const size_t size = tsr_dtype_size(check->move.dtype);
    holding held;
    tsr_status status = holding_open(check->move.from, position, &held);
    int term = 0;
    for (int level = levels->count - 1; level >= 0; level--)
        term = term * levels->at[level].size + held.coordinate[levels->at[level].axis];

    for (int64_t local = 0; status == TSR_OK && local < held.count; local++) {
        int64_t element;
        holding_run(&held, local, &element);
        const char **slot = &slots[element * levels->term_count + term];
        const char *bytes = (const char *)check->inputs[position] + (size_t)local * size;
        if (*slot && memcmp(*slot, bytes, size) != 0) {
            char index[200];
            oracle_name_index(check, element, index, sizeof index);
            status = tsr_fail(TSR_ERR_INVALID,
                              "input %d disagrees with an earlier replica at element %s", position,
                              index);
        }
        *slot = bytes;
    }
    holding_close(&held);
    return status;
}

/* Up to f32, such a mean is exact on every route. */
static bool is_mean_of_equals(const oracle *check, const number *terms)
{
    const term_levels *levels = &check->recipe.levels;
    bool exact = number_format_of(check->move.dtype)->precision <= FLT_MANT_DIG;
    for (int level = 0; level < levels->count; level++)
        exact &= levels->at[level].op == TSR_AVG;
    for (int term = 1; exact && term < levels->term_count; term++)
        exact = number_near(terms[term], terms[0], 0);
    return exact;
}

/* The reduction of the terms' sizes, to which errors are proportional; 0 if nothing is rounded. */
static long double magnitude_of(const oracle *check, const char *const *slots, number *terms)
{
    term_levels levels = check->recipe.levels;
    bool rounds = false;
    for (int level = 0; level < levels.count; level++) {
        const tsr_op op = levels.at[level].op;
        rounds |= op == TSR_SUM || op == TSR_AVG || op == TSR_PROD;
        if (op == TSR_MIN)
            levels.at[level].op = TSR_MAX;
    }
    if (!rounds || !number_format_of(check->move.dtype)->precision)
        return 0;

    for (int term = 0; term < levels.term_count; term++) {
        const number value = number_load(check->move.dtype, slots[term]);
        terms[term] = (number){fabsl(value.re) + fabsl(value.im), 0};
    }
    return number_reduce(&levels, check->move.dtype, true, terms).re;
}

static bool has_op(const oracle *check, tsr_op op)
{
    bool found = false;
    for (int level = 0; level < check->recipe.levels.count; level++)
        found |= check->recipe.levels.at[level].op == op;
    return found;
}

/* A cast may round the two ends of the allowed range further apart. */
static long double slack_after_cast(const oracle *check, number total, long double slack)
{
    const tsr_dtype from = check->move.dtype;
    const tsr_dtype to = check->move.to_dtype;
    if (!(slack > 0) || isinf(slack))
        return slack > 0 ? slack : 0;
    const number low = number_cast(to, from, (number){total.re - slack, total.im - slack});
    const number high = number_cast(to, from, (number){total.re + slack, total.im + slack});
    return fmaxl(high.re - low.re, high.im - low.im);
}

/* Each term and each step rounds once, perhaps to a subnormal number. */
static long double native_error(const oracle *check, long double magnitude)
{
    const number_format *format = number_format_of(check->move.dtype);
    const long double smallest = format->bias ? ldexpl(2, 1 - format->bias - format->precision) : 0;
    const int roundings = check->recipe.levels.term_count + 2;
    if (magnitude > format->highest)
        return INFINITY;
    return magnitude > 0 ? roundings * (ldexpl(magnitude, -format->precision) + smallest) : 0;
}

static given_value reduce_given(const oracle *check, const char *const *slots, bool reproducible,
                                number *terms)
{
    const tsr_dtype from = check->move.dtype;
    const int term_count = check->recipe.levels.term_count;
    const long double magnitude = magnitude_of(check, slots, terms);
    long double native = native_error(check, magnitude);
    for (int term = 0; term < term_count; term++) {
        terms[term] = number_load(from, slots[term]);
        if (isnan(terms[term].re) && (has_op(check, TSR_MAX) || has_op(check, TSR_MIN)))
            native = INFINITY;
    }
    long double slack = 0;
    if (!reproducible && term_count >= 3 && !is_mean_of_equals(check, terms))
        slack = ldexpl(magnitude * term_count, 1 - number_format_of(from)->precision);
    const number total =
        number_cast(from, from, number_reduce(&check->recipe.levels, from, false, terms));
    return (given_value){number_cast(check->move.to_dtype, from, total),
                         slack_after_cast(check, total, slack),
                         slack_after_cast(check, total, fmaxl(native, slack))};
}

void oracle_allow_native_reductions(oracle *check)
{
    check->allows_native = true;
}

/* Generated terms have the sign of their total, and only scaling them is inexact. */
long double oracle_slack(const oracle *check, int64_t element)
{
    if (check->given)
        return check->allows_native ? check->given[element].native_slack
                                    : check->given[element].slack;
    if (!check->allows_native || !has_op(check, TSR_AVG))
        return 0;
    const number_whole whole = terms_total(&check->recipe, element);
    const number total = {(long double)whole.re, (long double)whole.im};
    return slack_after_cast(check, total, native_error(check, fabsl(total.re) + fabsl(total.im)));
}

static tsr_status tabulate_given(oracle *check, bool reproducible)
{
    const size_t term_count = (size_t)check->recipe.levels.term_count;
    size_t count = 1;
    for (int dim = 0; dim < tsr_layout_ndim(check->move.from); dim++)
        count *= (size_t)tsr_layout_shape(check->move.from)[dim];

    const char **slots = calloc(count + 1, term_count * sizeof *slots);
    number *terms = calloc(term_count, sizeof *terms);
    check->given = calloc(count + 1, sizeof *check->given);
    tsr_status status = TSR_ERR_NOMEM;
    if (slots && terms && check->given)
        status = TSR_OK;
    else
        tsr_fail(status, "no memory to check %zu given values", count);

    const int positions = tsr_mesh_size(tsr_layout_mesh(check->move.from));
    for (int position = 0; status == TSR_OK && position < positions; position++)
        status = collect_terms(check, position, slots);
    for (size_t element = 0; status == TSR_OK && element < count; element++)
        check->given[element] =
            reduce_given(check, &slots[element * term_count], reproducible, terms);
    free(slots);
    free(terms);
    return status;
}

tsr_status oracle_create_given(const tsr_move *move, const void *const *inputs, bool reproducible,
                               oracle **out)
{
    tsr_status status = oracle_create(move, 0, out);
    if (!*out)
        return status;
    (*out)->inputs = inputs;
    status = tabulate_given(*out, reproducible);
    if (status != TSR_OK) {
        oracle_destroy(*out);
        *out = NULL;
    }
    return status;
}

/* The bytes of the whole tensor are one random stream, read here from any offset. */
static void write_random_bits(const oracle *check, int64_t first, int64_t count, char *out)
{
    const uint64_t seed = check->recipe.seed;
    const uint64_t mask = check->move.dtype == TSR_BOOL ? 0x0101010101010101U : UINT64_MAX;
    const size_t size = tsr_dtype_size(check->move.dtype);
    const size_t end = (size_t)(first + count) * size;
    for (size_t at = (size_t)first * size; at < end;) {
        for (; at % 8 == 0 && at + 8 <= end; at += 8, out += 8) {
            const uint64_t word = terms_scramble(seed, at / 8) & mask;
            memcpy(out, &word, 8);
        }
        if (at < end) {
            *out++ = (char)((terms_scramble(seed, at / 8) & mask) >> at % 8 * 8);
            at++;
        }
    }
}

void oracle_expect(const oracle *check, int64_t first, int64_t count, char *out)
{
    const tsr_dtype to = check->move.to_dtype;
    const size_t size = tsr_dtype_size(to);
    if (check->is_plain_copy && !check->given) {
        write_random_bits(check, first, count, out);
        return;
    }
    for (int64_t element = first; element < first + count; element++, out += size) {
        if (check->given)
            number_store(to, to, check->given[element].value, out);
        else
            number_store_whole(to, terms_total(&check->recipe, element), out);
    }
}

static void generate_source(const oracle *check, const holding *held, char *source)
{
    const tsr_dtype dtype = check->move.dtype;
    const size_t size = tsr_dtype_size(dtype);
    for (int64_t local = 0; local < held->count;) {
        int64_t first;
        const int64_t run = holding_run(held, local, &first);
        char *out = source + (size_t)local * size;
        local += run;
        if (check->is_plain_copy) {
            write_random_bits(check, first, run, out);
            continue;
        }
        for (int64_t element = first; element < first + run; element++, out += size)
            number_store_whole(dtype, terms_term(&check->recipe, element, held->coordinate), out);
    }
}

tsr_status oracle_fill(const oracle *check, int rank, void *source)
{
    const int position = tsr_mesh_position(tsr_layout_mesh(check->move.from), rank);
    if (position < 0)
        return TSR_OK;
    holding held;
    const tsr_status status = holding_open(check->move.from, position, &held);
    if (status == TSR_OK && !check->inputs)
        generate_source(check, &held, source);
    else if (status == TSR_OK && held.count > 0)
        memcpy(source, check->inputs[position],
               (size_t)held.count * tsr_dtype_size(check->move.dtype));
    holding_close(&held);
    return status;
}

/* A term that decides its reduction. Arbitrary bytes would not do: in a sum of floats they may be
 * too small to count, and in a maximum too low. False if any bytes but zeros will do. */
static bool deciding_term(tsr_op op, const number_format *format, number *out)
{
    if (op == TSR_ALL || (op == TSR_PROD && !format->precision))
        *out = (number){0, 0};
    else if (format->precision)
        *out = (number){NAN, 0};
    else
        *out = (number){op == TSR_MIN ? format->lowest : format->highest, 0};
    return format->precision || op != TSR_SUM;
}

void oracle_spoil(const oracle *check, void *target, size_t bytes)
{
    const tsr_dtype dtype = check->move.to_dtype;
    const size_t size = tsr_dtype_size(dtype);
    number term;
    if (bytes == 0)
        return;
    memset(target, 0xa5, bytes);
    if (!check->target_levels.count ||
        !deciding_term(check->target_levels.at[0].op, number_format_of(dtype), &term))
        return;
    number_store(dtype, dtype, term, target);
    for (size_t done = size; done < bytes; done *= 2)
        memcpy((char *)target + done, target, done < bytes - done ? done : bytes - done);
}
