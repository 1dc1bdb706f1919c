#include "reshard/tracked.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "check/holding.h"
#include "reshard/random_move.h"

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

void tracked_open(const tsr_layout *layout, tsr_dtype dtype, tracked *out)
{
    *out = (tracked){.layout = layout, .dtype = dtype, .count = 1};
    for (int dim = 0; dim < tsr_layout_ndim(layout); dim++)
        out->count *= (size_t)tsr_layout_shape(layout)[dim];
    out->values = zeroed(out->count, sizeof *out->values);
    for (int rank = 0; rank < TRACKED_MOST_RANKS; rank++) {
        size_t bytes = (size_t)tsr_layout_local_count(layout, rank) * tsr_dtype_size(dtype);
        /* In every type this is finite, and large enough to change a sum. */
        out->locals[rank] = memset(zeroed(bytes, 1), rank % 2 ? 0x5b : 0xdb, bytes);
    }
}

void tracked_close(tracked *t)
{
    for (int rank = 0; rank < TRACKED_MOST_RANKS; rank++)
        free(t->locals[rank]);
    free(t->values);
    tsr_layout_destroy((tsr_layout *)t->layout);
}

/* `slot` is the element's index times the number of terms, plus the term's index. */
typedef tsr_status visitor(void *user, size_t slot, char *copy, size_t size);

static tsr_status visit_copies(const tracked *t, visitor *visit, void *user)
{
    const tsr_mesh *mesh = tsr_layout_mesh(t->layout);
    const term_levels levels = term_levels_of(t->layout);
    const size_t size = tsr_dtype_size(t->dtype);
    tsr_status status = TSR_OK;
    for (int position = 0; status == TSR_OK && position < tsr_mesh_size(mesh); position++) {
        char *local = t->locals[tsr_mesh_rank(mesh, position)];
        holding held;
        status = holding_open(t->layout, position, &held);
        int term = 0;
        for (int level = levels.count - 1; level >= 0; level--)
            term = term * levels.at[level].size + held.coordinate[levels.at[level].axis];
        for (int64_t at = 0; status == TSR_OK && at < held.count;) {
            int64_t element;
            for (int64_t run = holding_run(&held, at, &element); run && status == TSR_OK; run--)
                status = visit(user, (size_t)(element++ * levels.term_count + term),
                               local + (size_t)at++ * size, size);
        }
        holding_close(&held);
    }
    return status;
}

static tsr_status write_copy(void *terms, size_t slot, char *copy, size_t size)
{
    memcpy(copy, (char *)terms + slot * size, size);
    return TSR_OK;
}

static tsr_status collect_copy(void *user, size_t slot, char *copy, size_t size)
{
    const char **first = user;
    if (first[slot] && memcmp(first[slot], copy, size) != 0)
        return tsri_fail(TSR_ERR_MISMATCH, "two copies of term %zu differ", slot);
    first[slot] = copy;
    return TSR_OK;
}

tsr_status tracked_adopt(tracked *t)
{
    const term_levels levels = term_levels_of(t->layout);
    const char **copies = zeroed(t->count * (size_t)levels.term_count, sizeof *copies);
    tsr_status status = visit_copies(t, collect_copy, copies);
    for (size_t element = 0; status == TSR_OK && element < t->count; element++) {
        number terms[TRACKED_MOST_RANKS];
        for (int i = 0; i < levels.term_count; i++)
            terms[i] = number_load(t->dtype, copies[element * (size_t)levels.term_count + i]);
        /* Wide arithmetic is exact here, and owes nothing to the way that the kernels round. */
        t->values[element] = number_reduce(&levels, t->dtype, true, terms);
    }
    free(copies);
    return status;
}

tsr_status tracked_check(const tracked *from, tracked *to)
{
    TSRI_TRY(tracked_adopt(to));
    for (size_t i = 0; i < to->count; i++) {
        const number got = to->values[i];
        const number want = number_cast(to->dtype, from->dtype, from->values[i]);
        if (!number_near(got, want, 0))
            return tsri_fail(TSR_ERR_MISMATCH, "element %zu is %.20Lg%+Lgi, not %.20Lg%+Lgi", i,
                             got.re, got.im, want.re, want.im);
    }
    return TSR_OK;
}

/* Floating-point terms are `step` times a whole number of at most `most`. */
typedef struct term_range {
    int step;
    int most;
    bool has_imaginary;
} term_range;

static term_range exact_range(const term_levels *levels, int precision)
{
    term_range range = {1, 1 << TSRI_MIN(precision, 20), true};
    bool adds = false;
    bool multiplies = false;
    for (int level = 0; level < levels->count; level++) {
        const tsr_op op = levels->at[level].op;
        if (op == TSR_SUM || op == TSR_AVG)
            range.most /= levels->at[level].size;
        if (op == TSR_AVG)
            range.step *= levels->at[level].size;
        adds |= op == TSR_SUM || op == TSR_AVG;
        multiplies |= op == TSR_PROD || op == TSR_ANY || op == TSR_ALL;
    }
    return multiplies ? (term_range){1, !adds, false} : range;
}

static long double draw_whole(term_range range, uint64_t *random)
{
    if (random_below(random, 16) == 0)
        return 0;
    return (long double)range.step * (1 + random_below(random, range.most)) *
           (random_below(random, 2) ? 1 : -1);
}

static void draw_term(const tracked *t, const term_levels *levels, term_range range,
                      uint64_t *random, char *out)
{
    const number_format *format = number_format_of(t->dtype);
    if (format->precision && levels->term_count > 1) {
        const number value = {draw_whole(range, random),
                              range.has_imaginary ? draw_whole(range, random) : 0};
        number_store(t->dtype, t->dtype, value, out);
        return;
    }
    const bool zero = random_below(random, 8) == 0;
    for (size_t i = 0; i < tsr_dtype_size(t->dtype); i++)
        out[i] = (char)(zero ? 0 : random_below(random, t->dtype == TSR_BOOL ? 2 : 256));
    if (format->precision > 24) { /* An average of f64 is exact only if its sum is. */
        const tsr_dtype narrower = format->is_complex ? TSR_C64 : TSR_F32;
        number_store(t->dtype, narrower, number_load(narrower, out), out);
    }
}

bool tracked_fill(tracked *t, uint64_t *random)
{
    const term_levels levels = term_levels_of(t->layout);
    const int precision = number_format_of(t->dtype)->precision;
    const term_range range = exact_range(&levels, precision);
    if (precision && levels.term_count > 1 && range.most == 0)
        return false;
    const size_t size = tsr_dtype_size(t->dtype);
    const size_t count = t->count * (size_t)levels.term_count;
    char *terms = zeroed(count, size);
    for (size_t i = 0; i < count; i++)
        draw_term(t, &levels, range, random, terms + i * size);
    if (visit_copies(t, write_copy, terms) != TSR_OK || tracked_adopt(t) != TSR_OK)
        abort();
    free(terms);
    return true;
}
