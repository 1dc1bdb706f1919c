#include "mapping/steps.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/layout.h"

/* One step as it runs. */
typedef struct action {
    const tsr_mapping *mapping;
    const tsri_match *match;
    const tsri_rule_step *step;
    const tsri_hints *after; /* NULL if there are no targets. */
    tsri_piece_pool *pool;
} action;

bool tsri_shape_equal(const tsri_shape *a, const tsri_shape *b)
{
    return a->ndim == b->ndim &&
           memcmp(a->lengths, b->lengths, (size_t)a->ndim * sizeof *a->lengths) == 0;
}

const char *tsri_shape_text(const tsri_shape *shape, char text[TSRI_SHAPE_TEXT_BYTES])
{
    char *at = stpcpy(text, "[");
    for (int d = 0; d < shape->ndim; d++)
        at += sprintf(at, "%s%" PRId64, d ? ", " : "", shape->lengths[d]);
    memcpy(at, "]", 2);
    return text;
}

static tsr_status require_dim(int dim, int span, int ndim, int *out)
{
    *out = tsri_find_dim(dim, span, ndim);
    if (*out >= 0)
        return TSR_OK;
    return tsri_fail(TSR_ERR_INVALID, "a tensor of %d dimensions has no dimension %d", ndim,
                     dim < 0 ? dim + 1 - span : dim + span - 1);
}

static tsr_status new_grid(size_t rows, int width, tsri_piece_pool *pool, tsri_grid *out)
{
    size_t bytes = rows * (size_t)width * sizeof(tsri_assembly);
    *out = (tsri_grid){rows, width, tsri_arena_alloc(&pool->arena, bytes)};
    return out->cells ? TSR_OK : TSR_ERR_NOMEM;
}

/* Refuses tensors that differ outside `dim`, which may be -1. */
static tsr_status check_alike(const tsri_shape *a, const tsri_shape *b, int dim)
{
    tsri_shape other = *b;
    if (dim >= 0)
        other.lengths[dim] = a->lengths[dim];
    if (tsri_shape_equal(a, &other))
        return TSR_OK;
    char texts[2][TSRI_SHAPE_TEXT_BYTES];
    return tsri_fail(TSR_ERR_INVALID, "the shapes %s and %s do not fit together",
                     tsri_shape_text(a, texts[0]), tsri_shape_text(b, texts[1]));
}

/* Refuses a shape that would be too large with this length. */
static tsr_status check_resized(tsri_shape shape, int dim, int64_t length)
{
    shape.lengths[dim] = length;
    return tsri_shape_check(shape.ndim, shape.lengths);
}

/* A step that states no ratio has equal parts. */
static bool knows_ratio(const action *a)
{
    for (int i = 0; i < a->step->ratio.count; i++)
        if (tsri_number_value(a->mapping, &a->step->ratio.items[i]) == TSRI_UNSET)
            return false;
    return true;
}

/* Divides a length in the step's ratio, or equally. */
static tsr_status divide(const action *a, int64_t total, tsri_shape *lengths)
{
    *lengths = (tsri_shape){.ndim = a->step->parts};
    int64_t common = 0;
    for (int i = 0; i < lengths->ndim; i++) {
        lengths->lengths[i] = 1;
        if (a->step->ratio.count)
            TSRI_TRY(
                tsri_number_require(a->mapping, &a->step->ratio.items[i], &lengths->lengths[i]));
        common = tsri_gcd(common, lengths->lengths[i]);
    }
    uint64_t sum = 0;
    for (int i = 0; common && i < lengths->ndim; i++)
        sum = tsri_saturating_add(sum, (uint64_t)(lengths->lengths[i] / common));
    char text[TSRI_SHAPE_TEXT_BYTES];
    if (!sum || (uint64_t)total % sum != 0)
        return tsri_fail(TSR_ERR_INVALID, "%" PRId64 " does not divide in the ratio %s", total,
                         tsri_shape_text(lengths, text));
    for (int i = 0; i < lengths->ndim; i++)
        lengths->lengths[i] = lengths->lengths[i] / common * (int64_t)((uint64_t)total / sum);
    return TSR_OK;
}

static bool is_grouped(const tsri_rule_step *step)
{
    return step->operation == TSRI_INTERLEAVE || step->operation == TSRI_DEINTERLEAVE;
}

/* Checks the lengths of the parts, and gives the number of groups that each is cut into. Lengths
 * that are out of ratio show that the groups are another model's. Where there are no targets, they
 * would also make a result that the inverse cuts elsewhere. */
static tsr_status count_groups(const action *a, const tsri_shape *lengths, int64_t total,
                               int64_t *groups)
{
    char texts[2][TSRI_SHAPE_TEXT_BYTES];
    if (knows_ratio(a) && (!a->after || (is_grouped(a->step) && a->step->ratio.count))) {
        tsri_shape expected;
        TSRI_TRY(divide(a, total, &expected));
        if (!tsri_shape_equal(lengths, &expected))
            return tsri_fail(TSR_ERR_INVALID, "the lengths are %s, but the ratio gives %s",
                             tsri_shape_text(lengths, texts[0]),
                             tsri_shape_text(&expected, texts[1]));
    }
    *groups = 1;
    if (!is_grouped(a->step))
        return TSR_OK;
    int64_t common = 0;
    for (int i = 0; i < lengths->ndim; i++)
        common = tsri_gcd(common, lengths->lengths[i]);
    *groups = TSRI_MAX(common, 1);
    if (a->step->groups.count || a->step->groups.constant != TSRI_UNSET)
        TSRI_TRY(tsri_number_require(a->mapping, &a->step->groups, groups));
    if (*groups == 0 || common % *groups != 0)
        return tsri_fail(TSR_ERR_INVALID, "the lengths %s do not make %" PRId64 " groups",
                         tsri_shape_text(lengths, texts[0]), *groups);
    *groups = total ? *groups : 1;
    return TSR_OK;
}

/* Concatenating is interleaving in one group. */
static tsr_status join(const action *a, tsri_assembly *parts, tsri_assembly *out)
{
    int dim;
    TSRI_TRY(require_dim(a->step->dim, 1, parts[0].shape.ndim, &dim));
    tsri_shape lengths = {.ndim = a->step->parts};
    int64_t total = 0;
    for (int i = 0; i < lengths.ndim; i++) {
        TSRI_TRY(check_alike(&parts[0].shape, &parts[i].shape, dim));
        lengths.lengths[i] = parts[i].shape.lengths[dim];
        if (!tsri_checked_add(total, lengths.lengths[i], &total))
            return tsri_fail(TSR_ERR_INVALID, "the length overflows 64 bits");
    }
    TSRI_TRY(check_resized(parts[0].shape, dim, total));
    int64_t groups;
    TSRI_TRY(count_groups(a, &lengths, total, &groups));
    for (int i = 0; i < lengths.ndim; i++) {
        if (groups > 1)
            TSRI_TRY(tsri_assembly_unflatten(&parts[i], dim, groups, lengths.lengths[i] / groups,
                                             a->pool));
        if (i > 0)
            tsri_assembly_append(&parts[0], dim + (groups > 1), &parts[i]);
    }
    if (groups > 1)
        tsri_assembly_flatten(&parts[0], dim);
    *out = parts[0];
    return TSR_OK;
}

static tsr_status find_lengths(const action *a, int64_t total, tsri_shape *lengths)
{
    *lengths = (tsri_shape){.ndim = a->step->parts};
    uint64_t sum = 0;
    for (int i = 0; i < lengths->ndim; i++) {
        lengths->lengths[i] = tsri_hinted_length(a->after, i, a->step->dim);
        if (lengths->lengths[i] == TSRI_UNKNOWN)
            return divide(a, total, lengths);
        sum = tsri_saturating_add(sum, (uint64_t)lengths->lengths[i]);
    }
    char text[TSRI_SHAPE_TEXT_BYTES];
    if (sum != (uint64_t)total)
        return tsri_fail(TSR_ERR_INVALID, "the targets' lengths %s do not add up to %" PRId64,
                         tsri_shape_text(lengths, text), total);
    return TSR_OK;
}

static tsr_status split(const action *a, tsri_assembly *whole, tsri_assembly *parts)
{
    int dim;
    TSRI_TRY(require_dim(a->step->dim, 1, whole->shape.ndim, &dim));
    int64_t total = whole->shape.lengths[dim];
    tsri_shape lengths;
    int64_t groups;
    TSRI_TRY(find_lengths(a, total, &lengths));
    TSRI_TRY(count_groups(a, &lengths, total, &groups));
    if (groups > 1)
        TSRI_TRY(tsri_assembly_unflatten(whole, dim, groups, total / groups, a->pool));
    int64_t begin = 0;
    for (int i = 0; i < lengths.ndim; i++) {
        int64_t end = begin + lengths.lengths[i] / groups;
        TSRI_TRY(tsri_assembly_slice(whole, dim + (groups > 1), begin, end, a->pool, &parts[i]));
        if (groups > 1)
            tsri_assembly_flatten(&parts[i], dim);
        begin = end;
    }
    return TSR_OK;
}

static tsr_status stack(const action *a, tsri_grid *grid)
{
    for (int i = 0; i < grid->width; i++) {
        tsri_assembly *head = &grid->cells[i];
        const tsri_shape each = head->shape;
        int dim;
        TSRI_TRY(require_dim(a->step->dim, 1, each.ndim + 1, &dim));
        if (tsri_hinted_length(a->after, i, a->step->dim) > (int64_t)grid->rows)
            return tsri_fail(TSR_ERR_INVALID, "there is no source %s", a->match->missing);
        tsri_assembly_unsqueeze(head, dim);
        TSRI_TRY(check_resized(head->shape, dim, (int64_t)grid->rows));
        for (size_t row = 1; row < grid->rows; row++) {
            tsri_assembly *next = &grid->cells[row * (size_t)grid->width + (size_t)i];
            TSRI_TRY(check_alike(&each, &next->shape, -1));
            tsri_assembly_unsqueeze(next, dim);
            tsri_assembly_append(head, dim, next);
        }
    }
    grid->rows = 1;
    return TSR_OK;
}

static tsr_status unstack(const action *a, tsri_grid *grid)
{
    const tsri_grid stacked = *grid;
    for (int i = 0; i < stacked.width; i++) {
        int dim;
        TSRI_TRY(require_dim(a->step->dim, 1, stacked.cells[i].shape.ndim, &dim));
        int64_t rows = stacked.cells[i].shape.lengths[dim];
        if (rows > TSRI_MAX_STACK)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "%" PRId64 " tensors; the limit is %d", rows,
                             TSRI_MAX_STACK);
        if (i == 0)
            TSRI_TRY(new_grid((size_t)rows, stacked.width, a->pool, grid));
        if ((size_t)rows != grid->rows)
            return tsri_fail(TSR_ERR_INVALID, "the stacks have %zu and %" PRId64 " tensors",
                             grid->rows, rows);
        for (int64_t row = 0; row < rows; row++) {
            tsri_assembly *one = &grid->cells[row * stacked.width + i];
            TSRI_TRY(tsri_assembly_slice(&stacked.cells[i], dim, row, row + 1, a->pool, one));
            tsri_assembly_squeeze(one, dim);
        }
    }
    return TSR_OK;
}

static tsr_status round_up(const action *a, int64_t length, int64_t *out)
{
    int64_t multiple;
    int64_t stated = tsri_number_value(a->mapping, &a->step->length);
    TSRI_TRY(tsri_number_require(a->mapping, &a->step->multiple, &multiple));
    if (stated != TSRI_UNSET && stated != length) /* The inverse would not give it back. */
        return tsri_fail(TSR_ERR_INVALID, "the length is %" PRId64 ", not %" PRId64, length,
                         stated);
    if (multiple < 1 || !tsri_checked_mul(tsri_ceil_div(length, multiple), multiple, out))
        return tsri_fail(TSR_ERR_INVALID, "cannot pad to a multiple of %" PRId64, multiple);
    return TSR_OK;
}

static tsr_status pad(const action *a, int part, tsri_assembly *assembly)
{
    int dim;
    TSRI_TRY(require_dim(a->step->dim, 1, assembly->shape.ndim, &dim));
    int64_t length = assembly->shape.lengths[dim];
    int64_t padded = tsri_hinted_length(a->after, part, a->step->dim);
    if (padded == TSRI_UNKNOWN)
        TSRI_TRY(round_up(a, length, &padded));
    if (padded < length)
        return tsri_fail(TSR_ERR_INVALID, "a length of %" PRId64 " does not fit in %" PRId64,
                         length, padded);
    TSRI_TRY(check_resized(assembly->shape, dim, padded));
    tsri_shape shape = assembly->shape;
    shape.lengths[dim] = padded - length;
    tsri_assembly zeros;
    TSRI_TRY(tsri_assembly_of(TSR_PADDING, &shape, a->pool, &zeros));
    tsri_assembly_append(assembly, dim, &zeros);
    return TSR_OK;
}

static tsr_status trim(const action *a, int part, tsri_assembly *assembly)
{
    int dim;
    TSRI_TRY(require_dim(a->step->dim, 1, assembly->shape.ndim, &dim));
    int64_t stated = tsri_number_value(a->mapping, &a->step->length);
    int64_t length = tsri_hinted_length(a->after, part, a->step->dim);
    if (length == TSRI_UNKNOWN)
        TSRI_TRY(tsri_number_require(a->mapping, &a->step->length, &length));
    if (length > assembly->shape.lengths[dim])
        return tsri_fail(TSR_ERR_INVALID, "a length of %" PRId64 " cannot fill %" PRId64,
                         assembly->shape.lengths[dim], length);
    if (length < TSRI_MIN(stated, assembly->shape.lengths[dim]))
        return tsri_fail(TSR_ERR_INVALID,
                         "the target's length is %" PRId64 ", but the padding begins at %" PRId64,
                         length, stated);
    return tsri_assembly_slice(assembly, dim, 0, length, a->pool, assembly);
}

/* Gives the lengths that a list stands for, so that their product is `total`. */
static tsr_status fit_lengths(const action *a, const tsri_numbers *numbers, int64_t total,
                              tsri_shape *out)
{
    *out = (tsri_shape){.ndim = numbers->count};
    uint64_t product = 1;
    int open = -1;
    for (int i = 0; i < numbers->count; i++) {
        TSRI_TRY(tsri_number_require(a->mapping, &numbers->items[i], &out->lengths[i]));
        if (out->lengths[i] < 0)
            open = i;
        else
            product = tsri_saturating_mul(product, (uint64_t)out->lengths[i]);
    }
    char text[TSRI_SHAPE_TEXT_BYTES];
    if (open < 0 ? product != (uint64_t)total : !product || (uint64_t)total % product != 0)
        return tsri_fail(TSR_ERR_INVALID, "%" PRId64 " indices cannot be %s", total,
                         tsri_shape_text(out, text));
    if (open >= 0)
        out->lengths[open] = (int64_t)((uint64_t)total / product);
    return TSR_OK;
}

static tsr_status reshape(const action *a, tsri_assembly *assembly)
{
    int dim;
    TSRI_TRY(require_dim(a->step->dim, a->step->from.count, assembly->shape.ndim, &dim));
    tsri_shape found = tsri_shape_of(a->step->from.count, assembly->shape.lengths + dim);
    for (int i = 1; i < found.ndim; i++)
        tsri_assembly_flatten(assembly, dim);
    int64_t total = assembly->shape.lengths[dim];
    tsri_shape from;
    tsri_shape to;
    char texts[2][TSRI_SHAPE_TEXT_BYTES];
    TSRI_TRY(fit_lengths(a, &a->step->from, total, &from));
    if (!tsri_shape_equal(&found, &from))
        return tsri_fail(TSR_ERR_INVALID, "the lengths are %s, not %s",
                         tsri_shape_text(&found, texts[0]), tsri_shape_text(&from, texts[1]));
    TSRI_TRY(fit_lengths(a, &a->step->to, total, &to));
    TSRI_TRY(tsri_shape_check(to.ndim, to.lengths));
    if (assembly->shape.ndim + to.ndim - 1 > TSR_MAX_DIMS)
        return tsri_fail(TSR_ERR_INVALID, "a tensor has at most %d dimensions", TSR_MAX_DIMS);
    for (int i = 0; i + 1 < to.ndim; i++) {
        int64_t inner = 1;
        for (int j = i + 1; j < to.ndim; j++)
            inner *= to.lengths[j];
        TSRI_TRY(tsri_assembly_unflatten(assembly, dim + i, to.lengths[i], inner, a->pool));
    }
    return tsri_shape_check(assembly->shape.ndim, assembly->shape.lengths);
}

static tsr_status transpose(const action *a, tsri_assembly *assembly)
{
    int dim;
    int other;
    TSRI_TRY(require_dim(a->step->dim, 1, assembly->shape.ndim, &dim));
    TSRI_TRY(require_dim(a->step->other_dim, 1, assembly->shape.ndim, &other));
    tsri_assembly_transpose(assembly, dim, other);
    return TSR_OK;
}

/* Runs a step that changes the number of tensors in a row. */
static tsr_status regroup(const action *a, int width,
                          tsr_status (*run)(const action *, tsri_assembly *, tsri_assembly *),
                          tsri_grid *grid)
{
    const tsri_grid before = *grid;
    TSRI_TRY(new_grid(before.rows, width, a->pool, grid));
    for (size_t row = 0; row < before.rows; row++)
        TSRI_TRY(
            run(a, before.cells + row * (size_t)before.width, grid->cells + row * (size_t)width));
    return TSR_OK;
}

static tsr_status edit(const action *a, int part, tsri_assembly *assembly)
{
    switch (a->step->operation) {
    case TSRI_PAD:
        return pad(a, part, assembly);
    case TSRI_TRIM:
        return trim(a, part, assembly);
    case TSRI_TRANSPOSE:
        return transpose(a, assembly);
    default:
        return reshape(a, assembly);
    }
}

static tsr_status run_step(const action *a, tsri_grid *grid)
{
    switch (a->step->operation) {
    case TSRI_CONCATENATE:
    case TSRI_INTERLEAVE:
        return regroup(a, 1, join, grid);
    case TSRI_SPLIT:
    case TSRI_DEINTERLEAVE:
        return regroup(a, a->step->parts, split, grid);
    case TSRI_STACK:
        return stack(a, grid);
    case TSRI_UNSTACK:
        return unstack(a, grid);
    default:
        for (size_t i = 0; i < grid->rows * (size_t)grid->width; i++)
            TSRI_TRY(edit(a, (int)(i % (size_t)grid->width), &grid->cells[i]));
        return TSR_OK;
    }
}

tsr_status tsri_match_run(const tsr_mapping *mapping, const tsri_match *match,
                          const tsr_tensor_info *base, const tsri_hints *wanted,
                          tsri_piece_pool *pool, tsri_grid *out)
{
    const tsri_rule *rule = match->rule;
    tsri_hints after[TSRI_MAX_STEPS];
    for (int s = rule->step_count - 1; wanted && s >= 0; s--) {
        if (s + 1 < rule->step_count)
            after[s] = tsri_hints_before(mapping, &rule->steps[s + 1], &after[s + 1]);
        else
            after[s] = *wanted;
    }
    TSRI_TRY(new_grid(match->rows, rule->sides[TSR_SIDE_SOURCE].count, pool, out));
    for (size_t i = 0; i < out->rows * (size_t)out->width; i++) {
        const tsr_tensor_info *source = match->sources[i];
        tsri_shape shape = tsri_shape_of(source->ndim, source->shape);
        out->cells[i] = (tsri_assembly){.shape = shape};
        if (wanted)
            TSRI_TRY(tsri_assembly_of((size_t)(source - base), &shape, pool, &out->cells[i]));
    }
    for (int s = 0; s < rule->step_count; s++) {
        const action a = {mapping, match, &rule->steps[s], wanted ? &after[s] : NULL, pool};
        tsr_status status = run_step(&a, out);
        if (status != TSR_OK)
            return tsri_fail(status, "rules[%d] cannot %s %s: %s", rule->number,
                             tsri_operation_names[a.step->operation], match->key, tsr_last_error());
    }
    return TSR_OK;
}
