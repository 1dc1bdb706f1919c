/* Two cycles repeat together with the least common multiple of their periods. So each operation
 * works out one such period, by unrolling the longer cycle, and repeats the result. Sums of a phase
 * and an offset are unsigned, since they may pass INT64_MAX. */
#include "placement/spans.h"

#include <string.h>

/* The last span whose index, or else position, at its start is at most `key`; or the first. */
static inline const tsri_span *find_span(const tsri_spans *spans, int64_t key, bool by_position)
{
    const tsri_span *first = spans->list;
    for (size_t count = spans->count; count > 1;) {
        const tsri_span *middle = first + count / 2;
        bool reached = (by_position ? middle->position : middle->begin) <= key;
        count = reached ? count - count / 2 : count / 2;
        first = reached ? middle : first;
    }
    return first;
}

/* The spans of a set. One that has no list is put in `room`. */
static inline const tsri_span *spans_of(const tsri_spans *spans, tsri_span *room)
{
    if (spans->list)
        return spans->list;
    *room = tsri_spans_item(spans, 0);
    return room;
}

/* The indices of its cycle that come before a span's phase. */
static uint64_t skipped(const tsri_span *span)
{
    return (uint64_t)tsri_spans_below(&span->cycle->held, span->phase);
}

static int64_t span_below(const tsri_span *span, int64_t index)
{
    int64_t offset = TSRI_MIN(index, span->end) - span->begin;
    if (offset <= 0 || !span->cycle)
        return TSRI_MAX(offset, 0);
    const tsri_spans *held = &span->cycle->held;
    uint64_t period = (uint64_t)span->cycle->period;
    uint64_t at = (uint64_t)span->phase + (uint64_t)offset;
    return (int64_t)(at / period * (uint64_t)held->length +
                     (uint64_t)tsri_spans_below(held, (int64_t)(at % period)) - skipped(span));
}

int64_t tsri_spans_below(const tsri_spans *spans, int64_t index)
{
    if (!spans->list)
        return TSRI_MAX(TSRI_MIN(index, spans->hull.end) - spans->hull.begin, 0);
    const tsri_span *span = find_span(spans, index, false);
    return span->position + span_below(span, index);
}

/* Turns a position of a span that has a cycle into one of the cycle. Returns the index at which
 * that period begins. */
static int64_t enter_cycle(const tsri_span *span, int64_t *position)
{
    uint64_t held = (uint64_t)span->cycle->held.length;
    uint64_t at = skipped(span) + (uint64_t)*position;
    *position = (int64_t)(at % held);
    return (int64_t)((uint64_t)(span->begin - span->phase) +
                     at / held * (uint64_t)span->cycle->period);
}

static int64_t span_at(const tsri_span *span, int64_t position)
{
    if (!span->cycle)
        return span->begin + position;
    int64_t origin = enter_cycle(span, &position);
    return origin + tsri_spans_at(&span->cycle->held, position);
}

int64_t tsri_spans_at(const tsri_spans *spans, int64_t position)
{
    if (!spans->list)
        return spans->hull.begin + position;
    const tsri_span *span = find_span(spans, position, true);
    return span_at(span, position - span->position);
}

static int64_t phase_at(const tsri_span *span, int64_t index)
{
    return (int64_t)(((uint64_t)span->phase + (uint64_t)(index - span->begin)) %
                     (uint64_t)span->cycle->period);
}

/* The part of a span from one position up to another. */
static tsri_span slice(const tsri_span *span, int64_t from, int64_t to)
{
    if (from >= to)
        return (tsri_span){0};
    tsri_span part = {span_at(span, from), span_at(span, to - 1) + 1, .length = to - from};
    if (span->cycle && part.end - part.begin > part.length) {
        part.cycle = span->cycle;
        part.phase = phase_at(span, part.begin);
    }
    return part;
}

static tsri_span clip(const tsri_span *span, int64_t begin, int64_t end)
{
    if (begin <= span->begin && span->end <= end)
        return *span;
    return slice(span, span_below(span, begin), span_below(span, end));
}

static tsri_span shifted(tsri_span span, int64_t by)
{
    span.begin += by;
    span.end += by;
    return span;
}

/* Of a span that has a cycle: the span of that cycle which begins at a position. */
static tsri_span unrolled(const tsri_span *span, int64_t position)
{
    const tsri_spans *held = &span->cycle->held;
    int64_t left = span->length - position;
    int64_t origin = enter_cycle(span, &position);
    tsri_span inner = held->list ? *find_span(held, position, true) : tsri_spans_item(held, 0);
    position -= inner.position;
    return shifted(slice(&inner, position, position + TSRI_MIN(inner.length - position, left)),
                   origin);
}

/* The first index from `index` on that the set lacks. */
static int64_t next_gap(const tsri_spans *spans, int64_t index)
{
    while (index >= spans->hull.begin && index < spans->hull.end) {
        if (!spans->list)
            return spans->hull.end;
        const tsri_span *span = find_span(spans, index, false);
        int64_t steps = span->end - index;
        if (steps > 0 && span->cycle) {
            int64_t phase = phase_at(span, index);
            steps = TSRI_MIN(steps, next_gap(&span->cycle->held, phase) - phase);
        }
        if (steps <= 0)
            break;
        index += steps;
    }
    return index;
}

tsri_interval tsri_spans_interval_at(const tsri_spans *spans, int64_t position)
{
    int64_t begin = tsri_spans_at(spans, position);
    return (tsri_interval){begin, next_gap(spans, begin)};
}

typedef struct builder {
    tsri_arena *arena;
    size_t expected; /* Spans. */
    tsri_span *list;
    size_t count;
    size_t capacity;
    int64_t length;
} builder;

static inline bool has_room(builder *b)
{
    if (b->list && b->count < b->capacity)
        return true;
    size_t capacity = TSRI_MAX(2 * b->capacity, TSRI_MAX(b->expected, 2));
    tsri_span *list = b->arena->failed ? NULL : tsri_arena_alloc(b->arena, capacity * sizeof *list);
    if (!list)
        return false;
    if (b->list)
        memcpy(list, b->list, b->count * sizeof *list);
    b->list = list;
    b->capacity = capacity;
    return true;
}

static inline void append_interval(builder *b, int64_t begin, int64_t end)
{
    if (begin >= end)
        return;
    tsri_span *last = b->count ? &b->list[b->count - 1] : NULL;
    if (last && !last->cycle && last->end == begin) {
        last->end = end;
        last->length += end - begin;
    } else if (has_room(b)) {
        b->list[b->count++] = (tsri_span){begin, end, end - begin, .position = b->length};
    }
    b->length += end - begin;
}

/* Unrolls a cycle that does not come round twice. Periods then halve from each level to the next,
 * which bounds the depth of every recursion here. */
static void append(builder *b, tsri_span span)
{
    if (!span.cycle) {
        append_interval(b, span.begin, span.end);
    } else if ((span.end - span.begin) / 2 < span.cycle->period) {
        for (int64_t at = 0; at < span.length;) {
            tsri_span inner = unrolled(&span, at);
            append(b, inner);
            at += inner.length;
        }
    } else if (has_room(b)) {
        span.position = b->length;
        b->list[b->count++] = span;
        b->length += span.length;
    }
}

static inline tsri_spans finish(const builder *b)
{
    if (!b->count || b->arena->failed)
        return (tsri_spans){0};
    tsri_interval hull = {b->list[0].begin, b->list[b->count - 1].end};
    if (hull.end - hull.begin == b->length)
        return tsri_spans_of(hull.begin, hull.end);
    return (tsri_spans){hull, b->length, b->list, b->count};
}

/* Finishes a set whose indices count from `origin`. */
static tsri_spans finish_from(builder *b, int64_t origin)
{
    for (size_t i = 0; i < b->count; i++)
        b->list[i] = shifted(b->list[i], -origin);
    return finish(b);
}

/* Appends what a cycle leaves of an interval. Its `held` may be empty or whole. */
static void append_cycle(builder *b, tsri_cycle cycle, tsri_interval along, int64_t phase)
{
    if (cycle.held.length == cycle.period) {
        append_interval(b, along.begin, along.end);
        return;
    }
    tsri_cycle *kept = cycle.held.length ? tsri_arena_alloc(b->arena, sizeof *kept) : NULL;
    if (!kept)
        return;
    *kept = cycle;
    tsri_span loose = {along.begin, along.end, .cycle = kept, .phase = phase};
    append(b, slice(&loose, 0, span_below(&loose, along.end)));
}

tsri_spans tsri_spans_of_intervals(size_t count, const tsri_interval *intervals, tsri_arena *arena)
{
    builder out = {arena, .expected = count};
    for (size_t i = 0; i < count; i++)
        append_interval(&out, intervals[i].begin, intervals[i].end);
    return finish(&out);
}

tsri_spans tsri_spans_strided(tsri_interval block, int64_t period, int64_t limit, tsri_arena *arena)
{
    builder out = {.arena = arena};
    append_cycle(&out, (tsri_cycle){period, tsri_spans_of(block.begin, block.end)},
                 (tsri_interval){0, limit}, 0);
    return finish(&out);
}

/* The period with which two cycles repeat together; 0 unless it fits twice in `extent`. */
static int64_t joint_period(int64_t a, int64_t b, int64_t extent)
{
    uint64_t period = tsri_lcm((uint64_t)a, (uint64_t)b);
    return period <= (uint64_t)extent / 2 ? (int64_t)period : 0;
}

/* Counts the indices that are in both spans, and appends them to `out` if that is not NULL. */
static int64_t meet(const tsri_span *a, const tsri_span *b, builder *out);

static int64_t meet_unrolled(const tsri_span *a, const tsri_span *b, int64_t begin, int64_t end,
                             builder *out)
{
    bool a_is_longer = a->cycle->period >= b->cycle->period;
    const tsri_span *other = a_is_longer ? b : a;
    tsri_span longer = clip(a_is_longer ? a : b, begin, end);
    if (!longer.cycle)
        return meet(&longer, other, out);
    int64_t common = 0;
    for (int64_t at = 0; at < longer.length && !(out && out->arena->failed);) {
        tsri_span inner = unrolled(&longer, at);
        common += meet(&inner, other, out);
        at += inner.length;
    }
    return common;
}

static int64_t meet(const tsri_span *a, const tsri_span *b, builder *out)
{
    int64_t begin = TSRI_MAX(a->begin, b->begin);
    int64_t end = TSRI_MIN(a->end, b->end);
    if (begin >= end)
        return 0;
    if (!a->cycle || !b->cycle) {
        const tsri_span *thinner = a->cycle ? a : b;
        int64_t from = span_below(thinner, begin);
        int64_t to = span_below(thinner, end);
        if (out)
            append(out, slice(thinner, from, to));
        return to - from;
    }
    int64_t period = joint_period(a->cycle->period, b->cycle->period, end - begin);
    if (!period)
        return meet_unrolled(a, b, begin, end, out);
    builder once = {.arena = out ? out->arena : NULL};
    int64_t each = meet_unrolled(a, b, begin, begin + period, out ? &once : NULL);
    if (out)
        append_cycle(out, (tsri_cycle){period, finish_from(&once, begin)},
                     (tsri_interval){begin, end}, 0);
    return (end - begin) / period * each +
           meet_unrolled(a, b, begin, begin + (end - begin) % period, NULL);
}

static int64_t meet_all(const tsri_spans *a, const tsri_spans *b, builder *out)
{
    tsri_span room[2];
    const tsri_span *x = spans_of(a, &room[0]);
    const tsri_span *y = spans_of(b, &room[1]);
    int64_t common = 0;
    for (const tsri_span *x_end = x + a->count, *y_end = y + b->count; x < x_end && y < y_end;) {
        int64_t begin = TSRI_MAX(x->begin, y->begin);
        int64_t end = TSRI_MIN(x->end, y->end);
        if (x->cycle || y->cycle) {
            common += meet(x, y, out);
        } else if (begin < end) {
            common += end - begin;
            if (out)
                append_interval(out, begin, end);
        }
        x += x->end == end;
        y += y->end == end;
    }
    return common;
}

/* A quick test of whether a set has all of an interval within its hull. It may say no wrongly. */
static inline bool includes(const tsri_spans *spans, tsri_interval interval)
{
    const tsri_span *span = spans->list ? find_span(spans, interval.begin, false) : NULL;
    return !span || (!span->cycle && interval.end <= span->end);
}

int64_t tsri_spans_overlap_general(const tsri_spans *a, const tsri_spans *b)
{
    if (a->list && b->list)
        return meet_all(a, b, NULL);
    const tsri_spans *listed = a->list ? a : b;
    tsri_interval whole = a->list ? b->hull : a->hull;
    if (whole.begin >= listed->hull.begin && includes(listed, whole))
        return whole.end - whole.begin;
    return tsri_spans_below(listed, whole.end) - tsri_spans_below(listed, whole.begin);
}

tsri_spans tsri_spans_intersect(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena)
{
    tsri_interval hull = {TSRI_MAX(a->hull.begin, b->hull.begin),
                          TSRI_MIN(a->hull.end, b->hull.end)};
    if (hull.begin >= hull.end || (includes(a, hull) && includes(b, hull)))
        return tsri_spans_of(hull.begin, hull.end);
    builder out = {arena, .expected = TSRI_MAX(a->count, b->count)};
    meet_all(a, b, &out);
    return finish(&out);
}

/* The indices of an interval that a set lacks. The interval includes the set. */
static tsri_spans complement(const tsri_spans *spans, tsri_interval within, tsri_arena *arena)
{
    builder out = {arena, .expected = spans->count + 1};
    for (size_t i = 0; i < spans->count; i++) {
        tsri_span span = tsri_spans_item(spans, i);
        append_interval(&out, within.begin, span.begin);
        within.begin = span.end;
        if (!span.cycle)
            continue;
        int64_t period = span.cycle->period;
        tsri_cycle gaps = {period,
                           complement(&span.cycle->held, (tsri_interval){0, period}, arena)};
        append_cycle(&out, gaps, (tsri_interval){span.begin, span.end}, span.phase);
    }
    append_interval(&out, within.begin, within.end);
    return finish(&out);
}

static tsri_spans remove_interval(const tsri_spans *spans, tsri_interval hole, tsri_arena *arena)
{
    if (!spans->list && hole.begin <= spans->hull.begin)
        return tsri_spans_of(TSRI_MAX(hole.end, spans->hull.begin), spans->hull.end);
    if (!spans->list && hole.end >= spans->hull.end)
        return tsri_spans_of(spans->hull.begin, TSRI_MIN(hole.begin, spans->hull.end));
    builder out = {arena, .expected = spans->count + 1};
    tsri_span room;
    const tsri_span *span = spans_of(spans, &room);
    for (const tsri_span *end = span + spans->count; span < end; span++) {
        if (span->cycle) {
            append(&out, clip(span, 0, hole.begin));
            append(&out, clip(span, hole.end, INT64_MAX));
        } else {
            append_interval(&out, span->begin, TSRI_MIN(span->end, hole.begin));
            append_interval(&out, TSRI_MAX(span->begin, hole.end), span->end);
        }
    }
    return finish(&out);
}

tsri_spans tsri_spans_subtract(const tsri_spans *a, const tsri_spans *b, tsri_arena *arena)
{
    if (!b->list)
        return remove_interval(a, b->hull, arena);
    tsri_spans outside = complement(b, (tsri_interval){0, INT64_MAX}, arena);
    return tsri_spans_intersect(a, &outside, arena);
}

int64_t tsri_spans_interval_count(const tsri_spans *spans, tsri_arena *arena)
{
    /* An interval ends at each index that has no successor in the set. */
    builder before = {arena, .expected = spans->count};
    for (size_t i = 0; i < spans->count; i++) {
        tsri_span span = tsri_spans_item(spans, i);
        append(&before, shifted(clip(&span, 1, INT64_MAX), -1));
    }
    tsri_spans predecessors = finish(&before);
    return spans->length - tsri_spans_overlap(spans, &predecessors);
}

/* Appends the indices of `span` at the positions `wanted`, which must exist. */
static void pick(const tsri_span *span, const tsri_span *wanted, builder *out);

/* The same for a part of a set, of which the first index has the position `first`. */
static inline void pick_within(const tsri_span *span, int64_t first, const tsri_span *wanted,
                               builder *out)
{
    if (!span->cycle && !wanted->cycle) {
        append_interval(out,
                        span->begin + TSRI_MIN(TSRI_MAX(wanted->begin - first, 0), span->length),
                        span->begin + TSRI_MIN(wanted->end - first, span->length));
        return;
    }
    tsri_span inside = clip(wanted, first, first + span->length);
    if (inside.length) {
        inside = shifted(inside, -first);
        pick(span, &inside, out);
    }
}

static void pick_unrolled(const tsri_span *span, const tsri_span *wanted, builder *out)
{
    if (!wanted->cycle) {
        pick(span, wanted, out);
    } else if (wanted->cycle->period >= span->cycle->held.length) {
        for (int64_t at = 0; at < wanted->length && !out->arena->failed;) {
            tsri_span inner = unrolled(wanted, at);
            pick(span, &inner, out);
            at += inner.length;
        }
    } else {
        for (int64_t at = wanted->begin; at < wanted->end && !out->arena->failed;) {
            tsri_span inner = unrolled(span, at);
            pick_within(&inner, at, wanted, out);
            at += inner.length;
        }
    }
}

static void pick(const tsri_span *span, const tsri_span *wanted, builder *out)
{
    if (!span->cycle || !wanted->cycle) {
        append(out, span->cycle ? slice(span, wanted->begin, wanted->end)
                                : shifted(*wanted, span->begin));
        return;
    }
    int64_t held = span->cycle->held.length;
    int64_t positions = joint_period(held, wanted->cycle->period, wanted->end - wanted->begin);
    if (!positions) {
        pick_unrolled(span, wanted, out);
        return;
    }
    builder once = {.arena = out->arena};
    tsri_span first = clip(wanted, wanted->begin, wanted->begin + positions);
    pick_unrolled(span, &first, &once);
    tsri_interval along = {span_at(span, wanted->begin), span_at(span, wanted->end - 1) + 1};
    tsri_cycle cycle = {positions / held * span->cycle->period, finish_from(&once, along.begin)};
    append_cycle(out, cycle, along, 0);
}

tsri_spans tsri_spans_select(const tsri_spans *spans, const tsri_spans *positions,
                             tsri_arena *arena)
{
    if (!spans->list && spans->count && spans->hull.begin == 0)
        return *positions;
    builder out = {arena, .expected = positions->count};
    size_t i =
        spans->list ? (size_t)(find_span(spans, positions->hull.begin, true) - spans->list) : 0;
    for (size_t j = 0; i < spans->count && j < positions->count;) {
        tsri_span span = tsri_spans_item(spans, i);
        tsri_span wanted = tsri_spans_item(positions, j);
        pick_within(&span, span.position, &wanted, &out);
        i += span.position + span.length <= wanted.end;
        j += wanted.end <= span.position + span.length;
    }
    return finish(&out);
}
