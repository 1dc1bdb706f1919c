#include "reshard/relocation.h"

#include <search.h>

#include "base/status.h"

/* Addresses from here are in scratch. No buffer is as long. */
static const uint64_t scratch_base = UINT64_C(1) << 62;

typedef struct piece {
    tsri_range place;
    tsri_range home;
} piece;

typedef struct tsri_vacancy {
    struct tsri_vacancy *next;
    tsri_range range;
} vacancy;

static uint64_t length(tsri_range range)
{
    return range.end - range.begin;
}

static bool failed(const tsri_relocation *r)
{
    return r->arena.failed || tsri_builder_failed(r->builder);
}

/* Ranges that overlap are equal, so a search finds one of those that meet its key. */
static int compare(const void *left, const void *right)
{
    const tsri_range *a = left;
    const tsri_range *b = right;
    return (a->begin >= b->end) - (a->end <= b->begin);
}

/* After a failure nothing is found, which ends every loop. */
static tsri_range *find(const tsri_relocation *r, void *const *tree, tsri_range key)
{
    tsri_range **node = key.begin < key.end && !failed(r) ? tfind(&key, tree, compare) : NULL;
    return node ? *node : NULL;
}

static void insert(tsri_relocation *r, void **tree, tsri_range *range)
{
    if (!tsearch(range, tree, compare))
        tsri_builder_note(r->builder,
                          tsri_fail(TSR_ERR_NOMEM, "no memory to plan a move in place"));
}

static piece *find_by_home(const tsri_relocation *r, tsri_range key)
{
    tsri_range *home = find(r, &r->homes, key);
    return home ? (piece *)((char *)home - offsetof(piece, home)) : NULL;
}

static void give(tsri_relocation *r, tsri_range range)
{
    if (!length(range))
        return;
    tsri_range *node = NULL;
    for (tsri_range *next;
         (next =
              find(r, &r->free, (tsri_range){range.begin - (range.begin > 0), range.end + 1}));) {
        tdelete(next, &r->free, compare);
        range = (tsri_range){TSRI_MIN(range.begin, next->begin), TSRI_MAX(range.end, next->end)};
        node = next;
    }
    node = node ? node : tsri_arena_alloc(&r->arena, sizeof *node);
    if (node) {
        *node = range;
        insert(r, &r->free, node);
    }
}

/* Takes a range out of the free space, if all of it is free. */
static bool take(tsri_relocation *r, tsri_range range)
{
    tsri_range *around = find(r, &r->free, range);
    if (!around || around->begin > range.begin || around->end < range.end)
        return false;
    tsri_range after = {range.end, around->end};
    if (around->begin < range.begin)
        around->end = range.begin;
    else
        tdelete(around, &r->free, compare);
    give(r, after);
    return true;
}

static piece *add_piece(tsri_relocation *r, uint64_t place, tsri_range home)
{
    piece *p = tsri_arena_alloc(&r->arena, sizeof *p);
    if (p) {
        *p = (piece){{place, place + length(home)}, home};
        insert(r, &r->places, &p->place);
        insert(r, &r->homes, &p->home);
    }
    return p;
}

/* Leaves a piece with at most `bytes`, and makes the rest another. */
static void split(tsri_relocation *r, piece *p, uint64_t bytes)
{
    if (!bytes || bytes >= length(p->home))
        return;
    tsri_range rest = {p->home.begin + bytes, p->home.end};
    p->home.end = rest.begin;
    p->place.end = p->place.begin + bytes;
    add_piece(r, p->place.end, rest);
}

void tsri_add_byte_copy(tsri_builder *builder, size_t from_buffer, uint64_t from, size_t to_buffer,
                        uint64_t to, uint64_t bytes, size_t repeat)
{
    tsri_part model = {.count = (int64_t)bytes,
                       .from_buffer = from_buffer,
                       .to_buffer = to_buffer,
                       .repeat = repeat,
                       .box_count = 1,
                       .ndim = 1,
                       .from_dtype = TSR_U8,
                       .wire_dtype = TSR_U8,
                       .result_dtype = TSR_U8,
                       .to_dtype = TSR_U8};
    int64_t *box;
    tsri_part *part = bytes ? tsri_builder_new_part(builder, &model, &box) : NULL;
    if (!part)
        return;
    box[0] = (int64_t)bytes;
    box[1] = (int64_t)from;
    box[2] = (int64_t)to;
    tsri_builder_receive(builder, part, 1, &builder->rank);
}

/* Copies a piece to `to`, if there is room for it there. */
static void move(tsri_relocation *r, piece *p, uint64_t to)
{
    tsri_range from = p->place;
    if (!take(r, (tsri_range){to, to + length(from)}))
        return;
    tsri_add_byte_copy(r->builder, from.begin < scratch_base ? r->buffer : r->scratch,
                       from.begin % scratch_base, to < scratch_base ? r->buffer : r->scratch,
                       to % scratch_base, length(from), 1);
    tdelete(&p->place, &r->places, compare);
    p->place = (tsri_range){to, to + length(from)};
    if (to == p->home.begin)
        tdelete(&p->home, &r->homes, compare);
    else
        insert(r, &r->places, &p->place);
    vacancy *v = tsri_arena_alloc(&r->arena, sizeof *v);
    if (v) {
        *v = (vacancy){r->vacated, from};
        r->vacated = v;
    }
}

/* Begins another phase. Returns the ranges that the last one vacated, which are now free. */
static const vacancy *next_phase(tsri_relocation *r)
{
    const vacancy *vacated = r->vacated;
    r->vacated = NULL;
    for (const vacancy *v = vacated; v; v = v->next)
        give(r, v->range);
    tsri_builder_begin_phase(r->builder, 0, false);
    return vacated;
}

/* Sends home, where that is free, the pieces that lie in `range`, or that belong in it. */
static void send_home(tsri_relocation *r, tsri_range range, bool by_home)
{
    piece *p = by_home ? find_by_home(r, range) : (piece *)find(r, &r->places, range);
    if (!p)
        return;
    tsri_range found = by_home ? p->home : p->place;
    send_home(r, (tsri_range){range.begin, found.begin}, by_home);
    move(r, p, p->home.begin);
    send_home(r, (tsri_range){found.end, range.end}, by_home);
}

/* Moves the pieces that lie in `zone` to free space outside it, in `preferred` if there is any. */
static void evict(tsri_relocation *r, tsri_range zone, tsri_range preferred)
{
    const tsri_range choices[] = {preferred, {0, zone.begin}, {zone.end, UINT64_MAX}};
    const tsri_range *choice = choices;
    for (piece *p; (p = (piece *)find(r, &r->places, zone));) {
        const tsri_range *room = find(r, &r->free, *choice);
        if (p->place.begin < zone.begin) {
            split(r, p, zone.begin - p->place.begin);
        } else if (room) {
            uint64_t to = TSRI_MAX(room->begin, choice->begin);
            split(r, p, TSRI_MIN(zone.end - p->place.begin, TSRI_MIN(room->end, choice->end) - to));
            move(r, p, to);
        } else if (++choice == choices + TSRI_COUNT(choices)) {
            tsri_builder_note(r->builder,
                              tsri_fail(TSR_ERR_INVALID, "a move in place has run out of room"));
        }
    }
}

static tsri_range window_area(const tsri_relocation *r, uint64_t bytes)
{
    return (tsri_range){scratch_base + r->spill_bytes, scratch_base + r->spill_bytes + bytes};
}

void tsri_relocation_begin(tsri_relocation *r)
{
    give(r, (tsri_range){r->source_bytes, TSRI_MAX(r->source_bytes, r->target_bytes)});
    give(r, (tsri_range){scratch_base, scratch_base + r->spill_bytes});
}

void tsri_relocation_release(tsri_relocation *r, tsri_range range)
{
    give(r, range);
}

void tsri_relocation_arrive(tsri_relocation *r, tsri_range home)
{
    add_piece(r, window_area(r, r->arrived).end, home);
    r->arrived += length(home);
}

void tsri_relocation_end_window(tsri_relocation *r)
{
    tsri_range window = window_area(r, r->arrived);
    next_phase(r);
    send_home(r, window, false);
    /* The space past the source is home to pieces that are still to come. */
    evict(r, window, (tsri_range){0, r->source_bytes});
    r->vacated = NULL; /* The next window goes there. */
    r->most_arrived = TSRI_MAX(r->most_arrived, r->arrived);
    r->arrived = 0;
}

/* Each piece that goes home frees the home of others. */
static void follow_chains(tsri_relocation *r, tsri_range start)
{
    next_phase(r);
    send_home(r, start, true);
    while (r->vacated)
        for (const vacancy *v = next_phase(r); v; v = v->next)
            send_home(r, v->range, true);
}

static void keep(void *range)
{
    (void)range;
}

/* Pieces of one size form cycles, and each is copied about once. For any others, clearing a zone at
 * a time bounds the work. */
void tsri_relocation_finish(tsri_relocation *r)
{
    give(r, window_area(r, r->most_arrived));
    follow_chains(r, (tsri_range){0, r->target_bytes});
    for (uint64_t at = 0; r->homes && !failed(r); at += r->most_arrived) {
        tsri_range zone = {at, at + r->most_arrived};
        if (!find_by_home(r, zone))
            continue;
        evict(r, zone, (tsri_range){scratch_base, UINT64_MAX});
        piece *last = find_by_home(r, (tsri_range){zone.end - 1, zone.end});
        if (last)
            split(r, last, zone.end - last->home.begin);
        follow_chains(r, zone);
    }
    tdestroy(r->free, keep);
    tdestroy(r->places, keep);
    tdestroy(r->homes, keep);
    tsri_builder_note(r->builder, tsri_arena_finish(&r->arena));
}
