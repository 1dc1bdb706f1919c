#include "mapping/oracle.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reshard/random_move.h"

/* The tensors between two steps: `rows` of `width` each. All have one shape but for `cut_dim`. */
typedef struct draft {
    uint64_t *state;
    form now;
    int rows;
    int width;
    int cut_dim; /* Or -1. */
    bool is_stacked;
    bool needs_stack;
    char steps[3072];
} draft;

int64_t dense_count(const dense *tensor)
{
    int64_t count = 1;
    for (int d = 0; d < tensor->ndim; d++)
        count *= tensor->shape[d];
    return count;
}

int32_t *dense_at(const dense *tensor, const int64_t *index)
{
    int64_t flat = 0;
    for (int d = 0; d < tensor->ndim; d++)
        flat = flat * tensor->shape[d] + index[d];
    return tensor->values + flat;
}

bool next_index(int ndim, const int64_t *shape, int64_t *index)
{
    for (int d = ndim - 1; d >= 0; index[d--] = 0)
        if (++index[d] < shape[d])
            return true;
    return false;
}

static dense zeros_like(dense tensor)
{
    tensor.values = calloc((size_t)dense_count(&tensor) + 1, sizeof *tensor.values);
    if (!tensor.values)
        abort();
    return tensor;
}

static void free_form(form *f)
{
    for (int i = 0; i < f->count; i++)
        free(f->tensors[i].values);
}

static void replace(draft *d, const form *next)
{
    free_form(&d->now);
    d->now = *next;
}

__attribute__((format(printf, 2, 3))) static void say(draft *d, const char *format, ...)
{
    size_t used = strlen(d->steps);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(d->steps + used, sizeof d->steps - used, format, arguments);
    va_end(arguments);
}

static void say_list(draft *d, const char *key, int count, const int64_t *values, int open)
{
    say(d, ", \"%s\": [", key);
    for (int i = 0; i < count; i++)
        say(d, "%s%" PRId64, i ? ", " : "", i == open ? -1 : values[i]);
    say(d, "]");
}

static void begin_step(draft *d, const char *op)
{
    say(d, "%s{\"op\": \"%s\"", *d->steps ? "}, " : "", op);
}

static int below(draft *d, int64_t bound)
{
    return random_below(d->state, (int)bound);
}

static void say_dim(draft *d, int dim, int span, int ndim)
{
    say(d, ", \"dim\": %d", below(d, 3) ? dim : dim + span - 1 - ndim);
}

static int64_t random_divisor(draft *d, int64_t number)
{
    for (;;) {
        int64_t divisor = 1 + below(d, number);
        if (number % divisor == 0)
            return divisor;
    }
}

/* Copies between a whole and its parts, which lie in it group by group. */
static void weave(const dense *whole, int count, const dense *parts, int dim, int64_t groups,
                  bool into_whole)
{
    int64_t before = 0;
    for (const dense *part = parts; part < parts + count; part++) {
        int64_t each = part->shape[dim] / groups;
        int64_t index[TSR_MAX_DIMS] = {0};
        do {
            int64_t there[TSR_MAX_DIMS];
            memcpy(there, index, sizeof there);
            there[dim] =
                index[dim] / each * (whole->shape[dim] / groups) + before + index[dim] % each;
            if (into_whole)
                *dense_at(whole, there) = *dense_at(part, index);
            else
                *dense_at(part, index) = *dense_at(whole, there);
        } while (next_index(part->ndim, part->shape, index));
        before += each;
    }
}

static void join(draft *d)
{
    dense whole = d->now.tensors[0];
    int dim = d->cut_dim >= 0 ? d->cut_dim : below(d, whole.ndim);
    int64_t groups = random_divisor(d, whole.shape[dim]);
    int64_t lengths[MOST_TENSORS];
    whole.shape[dim] = 0;
    for (int i = 0; i < d->width; i++) {
        whole.shape[dim] += lengths[i] = d->now.tensors[i].shape[dim];
        groups = lengths[i] % groups ? 1 : groups;
    }
    form next = {.count = d->rows};
    for (int row = 0; row < d->rows; row++) {
        next.tensors[row] = zeros_like(whole);
        weave(&next.tensors[row], d->width, &d->now.tensors[row * d->width], dim, groups, true);
    }
    begin_step(d, groups > 1 ? "interleave" : "concatenate");
    say_dim(d, dim, 1, whole.ndim);
    say_list(d, "ratio", d->width, lengths, -1);
    if (groups > 1)
        say(d, ", \"groups\": %" PRId64, groups);
    replace(d, &next);
    d->width = 1;
    d->cut_dim = -1;
}

static void split(draft *d)
{
    dense part = d->now.tensors[0];
    int dim = below(d, part.ndim);
    int64_t groups = random_divisor(d, part.shape[dim]);
    int64_t left = part.shape[dim] / groups;
    int width = 2 + below(d, 2);
    if (left < width)
        return;
    int64_t ratio[3] = {0};
    for (int i = 0; i < width; left -= ratio[i++])
        ratio[i] = i + 1 == width ? left : 1 + below(d, left - (width - 1 - i));
    form next = {.count = d->rows * width};
    for (int i = 0; i < next.count; i++) {
        part.shape[dim] = groups * ratio[i % width];
        next.tensors[i] = zeros_like(part);
    }
    for (int row = 0; row < d->rows; row++)
        weave(&d->now.tensors[row], width, &next.tensors[row * width], dim, groups, false);
    begin_step(d, groups > 1 ? "deinterleave" : "split");
    say_dim(d, dim, 1, part.ndim);
    say_list(d, "ratio", width, ratio, -1);
    if (groups > 1)
        say(d, ", \"groups\": %" PRId64, groups);
    replace(d, &next);
    d->width = width;
    d->cut_dim = dim;
}

/* The same values with `removed` dimensions from `dim` on replaced by `added` others. */
static dense respelled(dense tensor, int dim, int removed, int added, const int64_t *lengths)
{
    memmove(tensor.shape + dim + added, tensor.shape + dim + removed,
            (size_t)(tensor.ndim - dim - removed) * sizeof *lengths);
    memcpy(tensor.shape + dim, lengths, (size_t)added * sizeof *lengths);
    tensor.ndim += added - removed;
    return tensor;
}

static void stack(draft *d)
{
    int dim = below(d, d->now.tensors[0].ndim + 1);
    form next = {.count = d->width};
    for (int i = 0; i < d->width; i++) {
        dense parts[MOST_TENSORS];
        for (int row = 0; row < d->rows; row++)
            parts[row] = respelled(d->now.tensors[row * d->width + i], dim, 0, 1, &(int64_t){1});
        next.tensors[i] = zeros_like(respelled(d->now.tensors[i], dim, 0, 1, &(int64_t){d->rows}));
        weave(&next.tensors[i], d->rows, parts, dim, 1, true);
    }
    begin_step(d, "stack");
    say_dim(d, dim, 1, next.tensors[0].ndim);
    say(d, ", \"over\": \"e\"");
    replace(d, &next);
    d->cut_dim += d->cut_dim >= dim;
    d->rows = 1;
    d->needs_stack = false;
}

static void transpose(draft *d)
{
    int a = below(d, d->now.tensors[0].ndim);
    int b = below(d, d->now.tensors[0].ndim);
    form next = d->now;
    for (int i = 0; i < next.count; i++) {
        const dense *from = &d->now.tensors[i];
        next.tensors[i].shape[a] = from->shape[b];
        next.tensors[i].shape[b] = from->shape[a];
        next.tensors[i] = zeros_like(next.tensors[i]);
        int64_t index[TSR_MAX_DIMS] = {0};
        do {
            int64_t there[TSR_MAX_DIMS];
            memcpy(there, index, sizeof there);
            there[a] = index[b];
            there[b] = index[a];
            *dense_at(&next.tensors[i], there) = *dense_at(from, index);
        } while (next_index(from->ndim, from->shape, index));
    }
    begin_step(d, "transpose");
    say(d, ", \"dims\": [%d, %d]", a, b - next.tensors[0].ndim);
    replace(d, &next);
    if (d->cut_dim == a || d->cut_dim == b)
        d->cut_dim = a + b - d->cut_dim;
}

static void reshape(draft *d)
{
    const dense first = d->now.tensors[0];
    int dim = below(d, first.ndim);
    int removed = 1 + below(d, first.ndim - dim);
    int added = 1 + below(d, 3);
    if (first.ndim + added - removed > 4 || (d->cut_dim >= dim && d->cut_dim < dim + removed))
        return;
    int64_t left = 1;
    for (int i = 0; i < removed; i++)
        left *= first.shape[dim + i];
    int64_t lengths[3];
    for (int i = 0; i < added; left /= lengths[i++])
        lengths[i] = i + 1 == added ? left : random_divisor(d, left);
    for (int i = 0; i < d->now.count; i++)
        d->now.tensors[i] = respelled(d->now.tensors[i], dim, removed, added, lengths);
    begin_step(d, "reshape");
    say_dim(d, dim, removed, first.ndim);
    say_list(d, "from", removed, first.shape + dim, below(d, 4));
    say_list(d, "to", added, lengths, below(d, 4));
    d->cut_dim += d->cut_dim > dim ? added - removed : 0;
}

static void pad(draft *d)
{
    int dim = below(d, d->now.tensors[0].ndim);
    int64_t length = d->now.tensors[0].shape[dim];
    int64_t multiple = 1 + below(d, 5);
    if (dim == d->cut_dim || dense_count(&d->now.tensors[0]) > MOST_ELEMENTS / 100)
        return;
    form next = d->now;
    for (int i = 0; i < next.count; i++) {
        next.tensors[i].shape[dim] = (length + multiple - 1) / multiple * multiple;
        next.tensors[i] = zeros_like(next.tensors[i]);
        weave(&next.tensors[i], 1, &d->now.tensors[i], dim, 1, true);
    }
    begin_step(d, "pad");
    say_dim(d, dim, 1, next.tensors[0].ndim);
    say(d, ", \"length\": %" PRId64 ", \"multiple\": %" PRId64, length, multiple);
    replace(d, &next);
}

static void draw_sources(draft *d, form *out)
{
    static const int extents[] = {1, 2, 3, 4, 6, 6, 8, 12, 24};
    dense tensor = {.ndim = 1 + below(d, 3)};
    for (int dim = 0; dim < tensor.ndim; dim++)
        tensor.shape[dim] = extents[below(d, dim == 2 ? 4 : 9)];
    d->cut_dim = d->width > 1 ? below(d, tensor.ndim) : -1;
    int64_t lengths[] = {2 + 2 * below(d, 6), 2 + 2 * below(d, 2), 2 + 2 * below(d, 2)};
    int32_t value = 0;
    out->count = d->now.count = d->rows * d->width;
    for (int i = 0; i < out->count; i++) {
        if (d->cut_dim >= 0)
            tensor.shape[d->cut_dim] = lengths[i % d->width];
        (void)snprintf(tensor.name, sizeof tensor.name, "s%d.%d", i % d->width, i / d->width);
        out->tensors[i] = zeros_like(tensor);
        d->now.tensors[i] = zeros_like(tensor);
        for (int64_t k = 0; k < dense_count(&tensor); k++)
            out->tensors[i].values[k] = d->now.tensors[i].values[k] = ++value;
    }
}

static void draw_step(draft *d)
{
    int kind = below(d, 7);
    if (kind <= 1)
        (d->width > 1 ? join : split)(d);
    else if (kind == 2 && d->needs_stack)
        stack(d);
    else if (kind == 3)
        pad(d);
    else
        (kind == 4 ? transpose : reshape)(d);
}

void sample_draw(uint64_t *state, sample *out)
{
    draft d = {.state = state, .rows = 1};
    d.width = 1 + below(&d, 3);
    d.needs_stack = d.is_stacked = below(&d, 3) == 0;
    if (d.needs_stack)
        d.rows += below(&d, 3);
    char *at = out->document + sprintf(out->document, "{\"rules\": [{\"from\": [");
    for (int i = 0; i < d.width; i++)
        at += sprintf(at, "%s\"s%d.%s\"", i ? ", " : "", i, d.is_stacked ? "{e}" : "0");
    draw_sources(&d, &out->sources);
    for (int steps = below(&d, 7); steps > 0; steps--)
        draw_step(&d);
    if (d.needs_stack)
        stack(&d);
    at += sprintf(at, "], \"to\": [");
    for (int i = 0; i < d.width; i++) {
        (void)snprintf(d.now.tensors[i].name, sizeof d.now.tensors[i].name, "t%d", i);
        at += sprintf(at, "%s\"t%d\"", i ? ", " : "", i);
    }
    (void)sprintf(at, "], \"steps\": [%s%s]}]}", d.steps, *d.steps ? "}" : "");
    out->targets = d.now;
}

void sample_free(sample *s)
{
    free_form(&s->sources);
    free_form(&s->targets);
}
