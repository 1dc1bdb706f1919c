/* Finds operations that ranks numbered alike but issued differently. */
#include <stdlib.h>

#include "base/integer.h"
#include "trace/phrase.h"

/* One rank's side of an operation. Sides with equal keys belong together. */
typedef struct side {
    uint64_t key[3]; /* The group or pair; the number in it; the place in a batch, or IS_PAIR. */
    uint64_t content;
    const tsri_trace_entry *entry;
    int rank;
} side;

#define IS_PAIR UINT64_MAX

typedef struct span {
    const side *first;
    size_t count;
} span;

typedef struct suspect {
    int quarrels;       /* Directions of pairs in which a transfer differs. */
    size_t differences; /* Operations blamed on it. */
    const tsri_trace_entry *earliest;
    span others; /* Those who differ from `earliest`. */
} suspect;

static int compare_sides(const void *left, const void *right)
{
    const side *a = left;
    const side *b = right;
    for (size_t i = 0; i < TSRI_COUNT(a->key); i++)
        if (a->key[i] != b->key[i])
            return a->key[i] < b->key[i] ? -1 : 1;
    if (a->content != b->content)
        return a->content < b->content ? -1 : 1;
    return a->rank - b->rank;
}

static uint64_t content_of(const tsri_trace_entry *entry)
{
    tsri_payload payload = tsri_entry_payload(entry);
    uint64_t hash = tsri_hash(entry->plan_hash, (uint64_t)entry->step);
    hash = tsri_hash(hash, entry->is_p2p ? TSRI_TRACE_SEND : entry->op);
    return tsri_hash(tsri_hash(hash, (uint64_t)payload.count), payload.dtype);
}

/* Places in a batch count from its end, because the ring may have dropped its beginning. */
static size_t add_sides(const tsri_dump *dump, side *sides)
{
    size_t count = 0;
    uint64_t place = 0;
    for (size_t i = dump->entry_count; i-- > 0;) {
        const tsri_trace_entry *entry = &dump->entries[i];
        place = entry->is_member ? place + 1 : 0;
        side next = {{entry->group->name, (uint64_t)entry->collective_seq_id, place},
                     content_of(entry),
                     entry,
                     dump->rank};
        if (entry->peer >= 0) {
            uint64_t sender = (uint64_t)(entry->op == TSRI_TRACE_SEND ? dump->rank : entry->peer);
            uint64_t receiver = (uint64_t)(dump->rank + entry->peer) - sender;
            next.key[0] = sender << 32 | receiver;
            next.key[1] = (uint64_t)entry->pair_seq_id;
            next.key[2] = IS_PAIR;
        } else if (entry->is_p2p || (entry->op == TSRI_TRACE_AGREE && !entry->plan_hash)) {
            continue; /* An exchange's end has no twin. A rank without a plan has said why. */
        }
        sides[count++] = next;
    }
    return count;
}

/* The sides from `first` on that share its key and, if asked, its content. */
static span leading(const side *first, const side *end, bool same_content)
{
    const side *next = first;
    while (next < end && next->key[0] == first->key[0] && next->key[1] == first->key[1] &&
           next->key[2] == first->key[2] && (!same_content || next->content == first->content))
        next++;
    return (span){first, (size_t)(next - first)};
}

static bool is_divided(span operation)
{
    return operation.first->content != operation.first[operation.count - 1].content;
}

static void count_quarrels(const side *sides, const side *end, suspect *suspects)
{
    const side *counted = NULL;
    for (span at; sides < end; sides += at.count) {
        at = leading(sides, end, false);
        if (sides->key[2] != IS_PAIR || !is_divided(at) ||
            (counted && counted->key[0] == sides->key[0]))
            continue;
        counted = sides;
        suspects[sides[0].rank].quarrels++;
        suspects[sides[1].rank].quarrels++;
    }
}

/* In a collective the majority is right. In a pair, it is the rank with fewer other quarrels. */
static int64_t standing(span party, const suspect *suspects)
{
    return party.first->key[2] == IS_PAIR ? -suspects[party.first->rank].quarrels
                                          : (int64_t)party.count;
}

static void blame(span operation, suspect *suspects)
{
    const side *end = operation.first + operation.count;
    span best = leading(operation.first, end, true);
    span second = {0};
    for (span party = best; party.first + party.count < end;) {
        party = leading(party.first + party.count, end, true);
        if (standing(party, suspects) > standing(best, suspects)) {
            second = best;
            best = party;
        } else if (!second.first || standing(party, suspects) > standing(second, suspects)) {
            second = party;
        }
    }
    bool tie = second.first && standing(best, suspects) == standing(second, suspects);
    for (const side *at = operation.first; at < end; at++) {
        bool in_best = at->content == best.first->content;
        if (in_best && !tie)
            continue;
        suspect *rank = &suspects[at->rank];
        rank->differences++;
        if (!rank->earliest || at->entry < rank->earliest) {
            rank->earliest = at->entry;
            rank->others = in_best ? second : best;
        }
    }
}

static void report(tsr_trace *trace, int rank, const suspect *blamed, int *scratch)
{
    for (size_t i = 0; i < blamed->others.count; i++)
        scratch[i] = blamed->others.first[i].rank;
    tsri_note(trace, TSRI_FOUND_MISMATCH, true, rank, "issued %s where %s issued %s%s",
              tsri_phrase_operation(blamed->earliest).text,
              tsri_phrase_ranks((tsri_ranks){blamed->others.count, scratch}).text,
              tsri_phrase_operation(blamed->others.first->entry).text,
              blamed->differences > 1 ? ", and differed again later" : "");
}

void tsri_find_mismatches(tsr_trace *trace)
{
    size_t count = 0;
    for (int rank = 0; rank < trace->size; rank++)
        count += trace->dumps[rank] ? trace->dumps[rank]->entry_count : 0;
    side *sides = tsri_trace_array(&trace->arena, count, sizeof *sides);
    int *scratch = tsri_trace_array(&trace->arena, count, sizeof *scratch);
    suspect *suspects = tsri_trace_array(&trace->arena, (size_t)trace->size, sizeof *suspects);
    if (!sides || !scratch || !suspects)
        return;

    side *end = sides;
    for (int rank = 0; rank < trace->size; rank++)
        end += trace->dumps[rank] ? add_sides(trace->dumps[rank], end) : 0;
    qsort(sides, (size_t)(end - sides), sizeof *sides, compare_sides);

    count_quarrels(sides, end, suspects);
    for (span at = {sides, 0}; at.first < end; at.first += at.count) {
        at = leading(at.first, end, false);
        if (is_divided(at))
            blame(at, suspects);
    }
    for (int rank = 0; rank < trace->size; rank++)
        if (suspects[rank].earliest)
            report(trace, rank, &suspects[rank], scratch);
}
