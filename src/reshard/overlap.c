/* Whether strided tensors share memory. Views may interleave, as those of a fused weight do.
 *
 * Each question is a linear Diophantine equation with bounded unknowns. That is NP-complete, so the
 * search has a limit, but the slices of an array are decided in a few steps. */
#include <stdlib.h>

#include "base/status.h"
#include "reshard/tensors.h"

enum {
    MAX_STEPS = 1 << 18,
    MAX_TERMS = 2 * (TSR_MAX_DIMS + 1)
};

/* A term of a sum: `stride` times any number from 0 to `most`. */
typedef struct term {
    int64_t stride;
    int64_t most;
} term;

typedef struct sum {
    int count;
    term terms[MAX_TERMS]; /* By descending stride. */
} sum;

/* The multiples of one term that the other terms might complete to a total. */
typedef struct candidates {
    int index;
    int64_t low;
    int64_t high;
    int64_t period; /* One multiple in this many leaves a rest that the others' gcd divides. */
} candidates;

static void add_term(sum *s, int64_t stride, int64_t most)
{
    if (most == 0)
        return;
    int at = s->count++;
    for (; at > 0 && s->terms[at - 1].stride < stride; at--)
        s->terms[at] = s->terms[at - 1];
    s->terms[at] = (term){stride, most};
}

static void remove_term(sum *s, int index)
{
    for (s->count--; index < s->count; index++)
        s->terms[index] = s->terms[index + 1];
}

/* Adds the offsets of a tensor's bytes from its lowest. */
static void add_tensor(sum *s, const tsri_local *local, const tsri_view *view)
{
    for (int d = 0; d < local->ndim; d++)
        if (local->shape[d] > 1)
            add_term(s, llabs(view->stride[d]), local->shape[d] - 1);
    add_term(s, 1, local->size - 1);
}

/* Drops zero strides, and joins two terms where the smaller fills the gaps of the larger. */
static void simplify(sum *s)
{
    while (s->count > 0 && s->terms[s->count - 1].stride == 0)
        s->count--;
    for (int small = s->count - 1; small > 0; small--) {
        for (int large = small - 1; large >= 0; large--) {
            const int64_t ratio = s->terms[large].stride / s->terms[small].stride;
            if (s->terms[large].stride % s->terms[small].stride || ratio - 1 > s->terms[small].most)
                continue;
            s->terms[small--].most += ratio * s->terms[large].most;
            remove_term(s, large);
        }
    }
}

/* The least x >= 0 with a * x = b (mod m), for coprime a and m. */
static int64_t divide_modulo(int64_t b, int64_t a, int64_t m)
{
    int64_t inverse = 0;
    int64_t next = 1;
    for (int64_t r = m, next_r = a % m; next_r != 0;) {
        const int64_t quotient = r / next_r;
        const int64_t rest = r % next_r;
        const int64_t factor = inverse - quotient * next;
        r = next_r;
        next_r = rest;
        inverse = next;
        next = factor;
    }
    return (int64_t)(__extension__(__int128)(inverse + m) * b % m);
}

/* Finds the term with the fewest candidates, among two or more. False if `total` is out of reach.
 * `gcd[i]` and `reach[i]` are those of the terms from `i` on. */
static bool choose_term(const sum *s, const int64_t *gcd, const int64_t *reach, int64_t total,
                        candidates *out)
{
    int64_t fewest = INT64_MAX;
    int64_t gcd_before = 0;
    for (int i = 0; i < s->count; i++) {
        const term t = s->terms[i];
        /* The earlier terms cannot change this remainder. */
        if (i > 0 && total % gcd_before > reach[i])
            return false;
        const int64_t needed = total - (reach[0] - t.stride * t.most);
        const candidates c = {.index = i,
                              .low = needed > 0 ? tsri_ceil_div(needed, t.stride) : 0,
                              .high = TSRI_MIN(t.most, total / t.stride),
                              .period = tsri_gcd(gcd_before, gcd[i + 1]) / gcd[0]};
        if (c.low > c.high)
            return false;
        if ((c.high - c.low) / c.period < fewest) {
            fewest = (c.high - c.low) / c.period;
            *out = c;
        }
        gcd_before = tsri_gcd(gcd_before, t.stride);
    }
    return true;
}

/* Whether the terms, whose strides are positive, can make `total`. */
static tsri_overlap search(const sum *s, int64_t total, int *steps)
{
    if (++*steps > MAX_STEPS)
        return TSRI_OVERLAP_UNDECIDED;
    int64_t gcd[MAX_TERMS + 1] = {0};
    int64_t reach[MAX_TERMS + 1] = {0};
    for (int i = s->count - 1; i >= 0; i--) {
        gcd[i] = tsri_gcd(s->terms[i].stride, gcd[i + 1]);
        reach[i] = reach[i + 1] + s->terms[i].stride * s->terms[i].most;
    }
    if (total < 0 || total > reach[0] || (gcd[0] && total % gcd[0]))
        return TSRI_OVERLAP_NONE;
    if (s->count < 2)
        return TSRI_OVERLAP_FOUND;
    candidates c = {.period = 1};
    if (!choose_term(s, gcd, reach, total, &c))
        return TSRI_OVERLAP_NONE;

    const int64_t stride = s->terms[c.index].stride;
    const int64_t residue = divide_modulo(total / gcd[0], stride / gcd[0], c.period);
    sum rest = *s;
    remove_term(&rest, c.index);
    tsri_overlap found = TSRI_OVERLAP_NONE;
    for (int64_t n = c.low + (residue - c.low % c.period + c.period) % c.period;
         n <= c.high && !found; n += c.period)
        found = search(&rest, total - n * stride, steps);
    return found;
}

tsri_overlap tsri_tensors_overlap(const tsri_local *a, const tsri_view *a_view, const tsri_local *b,
                                  const tsri_view *b_view)
{
    /* A common byte is some way above a's lowest and the rest of the way below b's highest. */
    int64_t total = (int64_t)((uintptr_t)b_view->data + (uintptr_t)(b->high - 1) -
                              ((uintptr_t)a_view->data + (uintptr_t)a->low));
    sum s = {0};
    add_tensor(&s, a, a_view);
    add_tensor(&s, b, b_view);
    simplify(&s);
    int steps = 0;
    return search(&s, total, &steps);
}

/* Two indices share a byte if their difference d has sum(d[i] * stride[i]) = 0. This looks for a d
 * whose first nonzero entry is `first`. That entry runs from 1 to `most`, and each later one from
 * -most to `most`; the unknowns are shifted to start at 0. */
static tsri_overlap search_differences(const sum *tensor, int first, int *steps)
{
    int64_t total = -tensor->terms[first].stride;
    for (int i = first + 1; i < tensor->count; i++)
        total += tensor->terms[i].stride * tensor->terms[i].most;
    if (total < 0) /* The usual case: this stride steps over all the smaller ones. */
        return TSRI_OVERLAP_NONE;
    sum s = {0};
    add_term(&s, tensor->terms[first].stride, tensor->terms[first].most - 1);
    for (int i = first + 1; i < tensor->count; i++)
        add_term(&s, tensor->terms[i].stride, 2 * tensor->terms[i].most);
    simplify(&s);
    return search(&s, total, steps);
}

tsr_status tsri_target_strides_check(const tsri_local *local, const tsri_view *view)
{
    sum tensor = {0};
    add_tensor(&tensor, local, view);
    int steps = 0;
    for (int first = tensor.count - 1; first >= 0; first--) {
        const tsri_overlap found = search_differences(&tensor, first, &steps);
        if (found == TSRI_OVERLAP_FOUND)
            return tsri_fail(TSR_ERR_INVALID, "the target's strides make its elements overlap");
        if (found == TSRI_OVERLAP_UNDECIDED)
            return tsri_fail(TSR_ERR_INVALID, "the target's strides are too intricate to rule out "
                                              "that its elements overlap");
    }
    return TSR_OK;
}
