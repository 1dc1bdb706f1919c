/* Sets of indices along one dimension.
 *
 * A set is an ascending list of spans. A span is an interval, either whole or thinned by a cycle
 * that repeats along it. A cycle is again a set, so block-cyclic shards, their intersections and
 * their further cuts all take room that depends on their periods and not on their lengths. */
#ifndef TSRI_PLACEMENT_SPANS_H
#define TSRI_PLACEMENT_SPANS_H

#include "base/arena.h"
#include "base/integer.h"

/* Half-open. */
typedef struct tsri_interval {
    int64_t begin;
    int64_t end;
} tsri_interval;

typedef struct tsri_cycle tsri_cycle;

typedef struct tsri_span {
    int64_t begin;           /* Its first index. */
    int64_t end;             /* One past its last index. */
    int64_t length;          /* The number of its indices. */
    int64_t position;        /* The number of indices in the spans before it. */
    const tsri_cycle *cycle; /* NULL if it has the whole interval. */
    int64_t phase;           /* Where `begin` falls in the cycle. */
} tsri_span;

/* One interval needs no storage. Any other set lives in an arena, and comes out empty if the arena
 * fails. A set has more than one form, so nothing that ranks must agree on may depend on `list`. */
typedef struct tsri_spans {
    tsri_interval hull;    /* From the first index to the last. */
    int64_t length;        /* Indices in all. */
    const tsri_span *list; /* NULL if the set is its hull. */
    size_t count;
} tsri_spans;

/* In a list, a span is at least twice as long as its cycle's period. */
struct tsri_cycle {
    int64_t period;
    tsri_spans held; /* Some but not all of [0, period). */
};

/* Hot loops set spans in place: copying one that was just built stalls the processor. */
static inline void tsri_spans_set(tsri_spans *spans, int64_t begin, int64_t end)
{
    bool any = begin < end;
    spans->hull.begin = any ? begin : 0;
    spans->hull.end = any ? end : 0;
    spans->length = any ? end - begin : 0;
    spans->list = NULL;
    spans->count = any;
}

static inline tsri_spans tsri_spans_of(int64_t begin, int64_t end)
{
    tsri_spans spans;
    tsri_spans_set(&spans, begin, end);
    return spans;
}

static inline tsri_span tsri_spans_item(const tsri_spans *spans, size_t i)
{
    return spans->list ? spans->list[i]
                       : (tsri_span){spans->hull.begin, spans->hull.end, .length = spans->length};
}

/* The intervals ascend, and may be empty or touch. */
tsri_spans tsri_spans_of_intervals(size_t count, const tsri_interval *intervals, tsri_arena *arena);

/* The indices below `limit` that lie in `block`, or a multiple of `period` after it. The block lies
 * within [0, period). */
tsri_spans tsri_spans_strided(tsri_interval block, int64_t period, int64_t limit,
                              tsri_arena *arena);

/* How many indices lie below `index`: its position, if it is one of them. */
int64_t tsri_spans_below(const tsri_spans *spans, int64_t index);

/* The index at a position, which must exist. */
int64_t tsri_spans_at(const tsri_spans *spans, int64_t position);

/* The longest interval of the set that begins at a position, which must exist. */
tsri_interval tsri_spans_interval_at(const tsri_spans *spans, int64_t position);

/* The number of intervals, none touching another, that make up the set. */
int64_t tsri_spans_interval_count(const tsri_spans *spans, tsri_arena *arena);

/* The indices at the given positions, which must exist. */
tsri_spans tsri_spans_select(const tsri_spans *spans, const tsri_spans *positions,
                             tsri_arena *arena);

/* Where the result has a cycle, `a` and `b` both repeat with its period along that span. It may
 * share their storage, as the result of any call here may. */
tsri_spans tsri_spans_intersect(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena);

tsri_spans tsri_spans_subtract(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena);

int64_t tsri_spans_overlap_general(const tsri_spans *a, const tsri_spans *b);

/* The number of indices in both. */
static inline int64_t tsri_spans_overlap(const tsri_spans *a, const tsri_spans *b)
{
    int64_t hulls = TSRI_MIN(a->hull.end, b->hull.end) - TSRI_MAX(a->hull.begin, b->hull.begin);
    if (hulls <= 0)
        return 0;
    return !a->list && !b->list ? hulls : tsri_spans_overlap_general(a, b);
}

#endif
