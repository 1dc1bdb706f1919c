/* Whether strided tensors share memory. Views may interleave, as those of a fused weight do. */
#include <stdlib.h>

#include "reshard/tensors.h"

enum {
    MOST_TRIES = 4096
};

/* A term of a sum: `stride` times any number from 0 to `most`. */
typedef struct term {
    int64_t stride;
    int64_t most;
} term;

typedef struct sum {
    int count;
    term terms[2 * (TSR_MAX_DIMS + 1)]; /* By descending stride. */
} sum;

static void add_term(sum *s, int64_t stride, int64_t most)
{
    int at = s->count++;
    for (; at > 0 && s->terms[at - 1].stride < stride; at--)
        s->terms[at] = s->terms[at - 1];
    s->terms[at] = (term){stride, most};
}

/* Adds the offsets of a tensor's bytes from its lowest. */
static void add_tensor(sum *s, const tsri_local *local, const tsri_view *view)
{
    for (int d = 0; d < local->ndim; d++)
        if (local->shape[d] > 1)
            add_term(s, llabs(view->stride[d]), local->shape[d] - 1);
    add_term(s, 1, local->size - 1);
}

/* Whether the terms from `first` on, which add up to at most `reach`, can make `total`. */
static bool reaches(const sum *s, int first, int64_t reach, int64_t total, int *tries)
{
    if (first == s->count || s->terms[first].stride == 0)
        return total == 0;
    term t = s->terms[first++];
    for (; first < s->count && s->terms[first].stride == t.stride; first++)
        t.most += s->terms[first].most;
    reach -= t.stride * t.most;
    for (int64_t n = TSRI_MIN(t.most, total / t.stride); n >= 0 && total - n * t.stride <= reach;
         n--) {
        if (--*tries < 0)
            return false;
        if (reaches(s, first, reach, total - n * t.stride, tries))
            return true;
    }
    return false;
}

bool tsri_tensors_overlap(const tsri_local *a, const tsri_view *a_view, const tsri_local *b,
                          const tsri_view *b_view)
{
    /* A common byte is some way above a's lowest and the rest of the way below b's highest. */
    int64_t total = (int64_t)((uintptr_t)b_view->data + (uintptr_t)(b->high - 1) -
                              ((uintptr_t)a_view->data + (uintptr_t)a->low));
    int64_t reach = (a->high - a->low - 1) + (b->high - b->low - 1);
    sum s = {0};
    add_tensor(&s, a, a_view);
    add_tensor(&s, b, b_view);
    int tries = MOST_TRIES;
    return total >= 0 && reaches(&s, 0, reach, total, &tries);
}

bool tsri_strides_nest(const tsri_local *local, const tsri_view *view)
{
    sum s = {0};
    add_tensor(&s, local, view);
    int64_t reach = 0;
    for (int i = s.count - 1; i >= 0; i--) {
        if (s.terms[i].most && s.terms[i].stride <= reach)
            return false;
        reach += s.terms[i].stride * s.terms[i].most;
    }
    return true;
}
