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

typedef struct rank_mismatches {
    int pair_mismatches; /* Counts each direction of each pair whose transfers differ. */
    size_t differences;  /* Operations blamed on it. */
    const tsri_trace_entry *earliest;
    span others; /* Those who differ from `earliest`. */
} rank_mismatches;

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
            continue; /* The end of an exchange has no match, and a failed plan is reported. */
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

static bool is_mismatched(span operation)
{
    return operation.first->content != operation.first[operation.count - 1].content;
}

static void count_pair_mismatches(const side *sides, const side *end, rank_mismatches *by_rank)
{
    const side *counted = NULL;
    for (span at; sides < end; sides += at.count) {
        at = leading(sides, end, false);
        if (sides->key[2] != IS_PAIR || !is_mismatched(at) ||
            (counted && counted->key[0] == sides->key[0]))
            continue;
        counted = sides;
        by_rank[sides[0].rank].pair_mismatches++;
        by_rank[sides[1].rank].pair_mismatches++;
    }
}

/* The ranks with the higher score are taken to be right. In a collective they are the majority. In
 * a pair it is the rank that has fewer mismatches with other peers. */
static int64_t score(span agreeing, const rank_mismatches *by_rank)
{
    return agreeing.first->key[2] == IS_PAIR ? -by_rank[agreeing.first->rank].pair_mismatches
                                             : (int64_t)agreeing.count;
}

static void blame(span operation, rank_mismatches *by_rank)
{
    const side *end = operation.first + operation.count;
    span best = leading(operation.first, end, true);
    span second = {0};
    for (span agreeing = best; agreeing.first + agreeing.count < end;) {
        agreeing = leading(agreeing.first + agreeing.count, end, true);
        if (score(agreeing, by_rank) > score(best, by_rank)) {
            second = best;
            best = agreeing;
        } else if (!second.first || score(agreeing, by_rank) > score(second, by_rank)) {
            second = agreeing;
        }
    }
    bool tie = second.first && score(best, by_rank) == score(second, by_rank);
    for (const side *at = operation.first; at < end; at++) {
        bool in_best = at->content == best.first->content;
        if (in_best && !tie)
            continue;
        rank_mismatches *rank = &by_rank[at->rank];
        rank->differences++;
        if (!rank->earliest || at->entry < rank->earliest) {
            rank->earliest = at->entry;
            rank->others = in_best ? second : best;
        }
    }
}

static void report(tsr_trace *trace, int rank, const rank_mismatches *blamed, int *scratch)
{
    for (size_t i = 0; i < blamed->others.count; i++)
        scratch[i] = blamed->others.first[i].rank;
    tsri_add_finding(trace, TSRI_FOUND_MISMATCH, true, rank, "issued %s where %s issued %s%s",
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
    rank_mismatches *by_rank =
        tsri_trace_array(&trace->arena, (size_t)trace->size, sizeof *by_rank);
    if (!sides || !scratch || !by_rank)
        return;

    side *end = sides;
    for (int rank = 0; rank < trace->size; rank++)
        end += trace->dumps[rank] ? add_sides(trace->dumps[rank], end) : 0;
    qsort(sides, (size_t)(end - sides), sizeof *sides, compare_sides);

    count_pair_mismatches(sides, end, by_rank);
    for (span at = {sides, 0}; at.first < end; at.first += at.count) {
        at = leading(at.first, end, false);
        if (is_mismatched(at))
            blame(at, by_rank);
    }
    for (int rank = 0; rank < trace->size; rank++)
        if (by_rank[rank].earliest)
            report(trace, rank, &by_rank[rank], scratch);
}
