#include "collective/check.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "collective/steps.h"

enum {
    WORDS = TSRI_CHECKED_RANKS / 64
};

/* What an element holds: some ranks' inputs at one place, combined in some way. */
typedef struct symbol {
    uint64_t ranks[WORDS];
    uint64_t grouping;       /* A hash of the way; 0 for nothing yet. */
    int64_t origin;          /* The place, in the longer buffer. */
    int written;             /* One more than the last round that writes it, */
    const tsri_step *writer; /* and the step that does. */
} symbol;

typedef struct rank_state {
    tsr_call call;
    tsr_steps steps;
    symbol *areas[TSR_AREA_SCRATCH + 1];
    size_t first; /* The round's steps. */
    size_t end;
} rank_state;

typedef struct checker {
    rank_state *ranks;
    int size;
    int round;
    tsri_proof *proof;
    /* For the receiver in hand, by sender: */
    size_t *next_sends;       /* where to look for its next send, */
    const tsri_step **takers; /* and the last step that took from it. */
    const symbol **sources;   /* By term. */
} checker;

static const char *const area_names[] = {"input", "output", "scratch"};

#define fault(c, rank, format, ...)                                                                \
    tsri_fail(TSR_ERR_INVALID, "rank %d, round %d: " format, (rank), (c)->round, __VA_ARGS__)

static symbol input_symbol(int rank, int64_t origin)
{
    symbol s = {.grouping = tsri_hash(1, (uint64_t)rank) | 1, .origin = origin};
    s.ranks[rank / 64] = 1ULL << rank % 64;
    return s;
}

/* The lowest rank that is in both sets, or in only one of them; -1 if there is none. */
static int first_rank(const symbol *a, const symbol *b, bool in_both)
{
    for (int i = 0; i < WORDS; i++) {
        uint64_t word = in_both ? a->ranks[i] & b->ranks[i] : a->ranks[i] ^ b->ranks[i];
        if (word)
            return 64 * i + __builtin_ctzll(word);
    }
    return -1;
}

static void combine(symbol *total, const symbol *term)
{
    for (int i = 0; i < WORDS; i++)
        total->ranks[i] |= term->ranks[i];
    total->grouping = tsri_hash(total->grouping, term->grouping) | 1;
    total->origin = term->origin;
}

static tsr_status mark_writes(const checker *c, int rank)
{
    const rank_state *r = &c->ranks[rank];
    for (size_t i = r->first; i < r->end; i++) {
        const tsri_step *step = &r->steps.items[i];
        for (int64_t at = step->to.at;
             step->to.area != TSR_AREA_PEER && at < step->to.at + step->count; at++) {
            symbol *s = &r->areas[step->to.area][at];
            if (s->written == c->round + 1)
                return fault(c, rank, "two steps write %s %" PRId64, area_names[step->to.area], at);
            s->written = c->round + 1;
            s->writer = step;
        }
    }
    return TSR_OK;
}

static tsr_status read_local(const checker *c, int rank, const tsri_step *step, tsr_place place,
                             const symbol **out)
{
    *out = c->ranks[rank].areas[place.area] + place.at;
    for (int64_t i = 0; i < step->count; i++) {
        const symbol *s = *out + i;
        bool own = s->writer == step && step->reduces && step->to.at == place.at;
        if (s->written == c->round + 1 && !own)
            return fault(c, rank, "%s %" PRId64 " is both read and written", area_names[place.area],
                         place.at + i);
        if (!s->grouping)
            return fault(c, rank, "%s %" PRId64 " is read before it is written",
                         area_names[place.area], place.at + i);
    }
    return TSR_OK;
}

/* The sender's next send to the receiver in this round; NULL if it has no more. */
static const tsri_step *next_send(const checker *c, int sender, int receiver)
{
    const rank_state *r = &c->ranks[sender];
    while (c->next_sends[sender] < r->end) {
        const tsri_step *step = &r->steps.items[c->next_sends[sender]++];
        if (step->to.area == TSR_AREA_PEER && step->to.at == receiver)
            return step;
    }
    return NULL;
}

static bool same_peers(const tsr_steps *steps, const tsri_step *a, const tsri_step *b)
{
    const tsr_place *x = tsri_step_terms(steps, a);
    const tsr_place *y = tsri_step_terms(steps, b);
    bool same = a->term_count == b->term_count;
    for (int i = 0; same && i < a->term_count; i++)
        same = (x[i].area == TSR_AREA_PEER ? x[i].at : -1) ==
               (y[i].area == TSR_AREA_PEER ? y[i].at : -1);
    return same;
}

static tsr_status read_peer(const checker *c, int rank, const tsri_step *step, int peer,
                            const symbol **out)
{
    if (c->takers[peer] == step)
        return fault(c, rank, "a step takes two terms from rank %d; receive one first", peer);
    if (c->takers[peer] && !same_peers(&c->ranks[rank].steps, c->takers[peer], step))
        return fault(c, rank, "two steps take from rank %d, and their other terms differ", peer);
    c->takers[peer] = step;
    const tsri_step *send = next_send(c, peer, rank);
    if (!send)
        return fault(c, rank, "deadlock: it waits for rank %d, which does not send in that round",
                     peer);
    if (send->count != step->count)
        return fault(c, rank, "it receives %" PRId64 " element(s), and rank %d sends %" PRId64,
                     step->count, peer, send->count);
    return read_local(c, peer, send, *tsri_step_terms(&c->ranks[peer].steps, send), out);
}

static tsr_status write_element(const checker *c, int rank, const tsri_step *step, int64_t i)
{
    symbol total = {0};
    for (int term = 0; term < step->term_count; term++) {
        const symbol *s = c->sources[term] + i;
        if (term && s->origin != total.origin)
            return fault(c, rank, "it combines element %" PRId64 " with element %" PRId64,
                         total.origin, s->origin);
        if (first_rank(&total, s, true) >= 0)
            return fault(c, rank, "it counts the input of rank %d twice",
                         first_rank(&total, s, true));
        combine(&total, s);
    }
    if (step->term_count == 1)
        total.grouping = c->sources[0][i].grouping;
    total.written = c->round + 1;
    total.writer = step;
    c->ranks[rank].areas[step->to.area][step->to.at + i] = total;
    return TSR_OK;
}

static tsr_status run_step(const checker *c, int rank, size_t index)
{
    const tsr_steps *steps = &c->ranks[rank].steps;
    const tsri_step *step = &steps->items[index];
    const tsr_place *terms = tsri_step_terms(steps, step);
    if (step->term_count > c->size)
        return fault(c, rank, "a step has %d terms, more than there are ranks", step->term_count);
    for (int i = 0; i < step->term_count; i++)
        TSRI_TRY(terms[i].area == TSR_AREA_PEER
                     ? read_peer(c, rank, step, (int)terms[i].at, &c->sources[i])
                     : read_local(c, rank, step, terms[i], &c->sources[i]));
    if (c->proof->observe)
        c->proof->observe(c->proof->user, rank, index, c->sources[0]->origin);
    for (int64_t i = 0; step->to.area != TSR_AREA_PEER && i < step->count; i++)
        TSRI_TRY(write_element(c, rank, step, i));
    return TSR_OK;
}

static tsr_status run_rank(const checker *c, int rank)
{
    for (int peer = 0; peer < c->size; peer++) {
        c->next_sends[peer] = c->ranks[peer].first;
        c->takers[peer] = NULL;
    }
    for (size_t i = c->ranks[rank].first; i < c->ranks[rank].end; i++)
        TSRI_TRY(run_step(c, rank, i));
    for (int peer = 0; peer < c->size; peer++)
        if (next_send(c, peer, rank))
            return fault(c, peer,
                         "deadlock: it sends to rank %d, which does not receive in that round",
                         rank);
    return TSR_OK;
}

/* Moves on to the next round that has any step. False if there is none. */
static bool next_round(checker *c)
{
    c->round = -1;
    for (rank_state *r = c->ranks; r < c->ranks + c->size; r++) {
        r->first = r->end;
        if (r->first < r->steps.count &&
            (c->round < 0 || r->steps.items[r->first].round < c->round))
            c->round = r->steps.items[r->first].round;
    }
    for (rank_state *r = c->ranks; r < c->ranks + c->size; r++)
        while (r->end < r->steps.count && r->steps.items[r->end].round == c->round)
            r->end++;
    return c->round >= 0;
}

/* What belongs at an element of the output. `block` is the one that held the element before. */
static symbol wanted_at(const tsr_call *call, int64_t at, int *block)
{
    while (!tsri_collective_reduces(call->collective) && at >= call->blocks[*block + 1])
        ++*block;
    if (call->collective == TSR_ALL_TO_ALL)
        return input_symbol(*block, call->blocks[call->rank] + at - call->blocks[*block]);
    if (tsri_area_is_rooted(call->collective, TSR_AREA_INPUT))
        return input_symbol(call->root, at - tsri_call_shift(call));
    if (!tsri_collective_reduces(call->collective))
        return input_symbol(*block, at);
    symbol total = {0};
    for (int rank = 0; rank < call->size; rank++) {
        symbol term = input_symbol(rank, at - tsri_call_shift(call));
        combine(&total, &term);
    }
    return total;
}

static tsr_status check_output(const checker *c, int rank)
{
    const tsr_call *call = &c->ranks[rank].call;
    int block = 0;
    for (int64_t at = 0; at < tsri_call_length(call, TSR_AREA_OUTPUT); at++) {
        const symbol *s = &c->ranks[rank].areas[TSR_AREA_OUTPUT][at];
        symbol wanted = wanted_at(call, at, &block);
        int odd = first_rank(s, &wanted, false);
        if (!s->grouping)
            return tsri_fail(TSR_ERR_INVALID, "rank %d never writes output %" PRId64, rank, at);
        if (s->origin != wanted.origin)
            return tsri_fail(TSR_ERR_INVALID,
                             "rank %d: output %" PRId64 " comes from element %" PRId64
                             ", not %" PRId64,
                             rank, at, s->origin, wanted.origin);
        if (odd >= 0)
            return tsri_fail(TSR_ERR_INVALID, "rank %d: output %" PRId64 " %s the input of rank %d",
                             rank, at, s->ranks[odd / 64] >> odd % 64 & 1 ? "wrongly has" : "lacks",
                             odd);
        if (call->collective == TSR_ALL_REDUCE &&
            s->grouping != c->ranks->areas[TSR_AREA_OUTPUT][at].grouping)
            return tsri_fail(TSR_ERR_INVALID,
                             "rank %d and rank 0 combine the terms of output %" PRId64
                             " in different orders, so their bits could differ",
                             rank, at);
        c->proof->regroups |= c->size > 1 && tsri_collective_reduces(call->collective) &&
                              s->grouping != wanted.grouping;
    }
    return TSR_OK;
}

static tsr_status prepare_rank(rank_state *r, const tsr_algorithm *algorithm, int64_t *budget)
{
    TSRI_TRY(tsri_steps_list(algorithm, &r->call, false, &r->steps));
    for (tsr_area area = TSR_AREA_INPUT; area <= TSR_AREA_SCRATCH; area++) {
        int64_t length =
            area == TSR_AREA_SCRATCH ? r->steps.scratch_length : tsri_call_length(&r->call, area);
        *budget -= length;
        if (*budget < 0)
            return tsri_fail(TSR_ERR_INVALID, "the buffers have over %d elements in all to follow",
                             TSRI_CHECKED_ELEMENTS);
        r->areas[area] = tsri_calloc((size_t)length, sizeof(symbol));
        if (!r->areas[area])
            return TSR_ERR_NOMEM;
    }
    for (int64_t at = 0; at < tsri_call_length(&r->call, TSR_AREA_INPUT); at++)
        r->areas[TSR_AREA_INPUT][at] =
            input_symbol(r->call.rank, at + TSRI_MAX(tsri_call_shift(&r->call), 0));
    return TSR_OK;
}

static tsr_status simulate(checker *c, const tsr_algorithm *algorithm, const tsr_call *call)
{
    int64_t budget = TSRI_CHECKED_ELEMENTS;
    for (int rank = 0; rank < c->size; rank++) {
        c->ranks[rank].call = *call;
        c->ranks[rank].call.rank = rank;
        TSRI_TRY(prepare_rank(&c->ranks[rank], algorithm, &budget));
    }
    while (next_round(c)) {
        for (int rank = 0; rank < c->size; rank++)
            TSRI_TRY(mark_writes(c, rank));
        for (int rank = 0; rank < c->size; rank++)
            TSRI_TRY(run_rank(c, rank));
    }
    for (int rank = 0; rank < c->size; rank++)
        TSRI_TRY(check_output(c, rank));
    return TSR_OK;
}

tsr_status tsri_check(const tsr_algorithm *algorithm, const tsr_call *call, tsri_proof *proof)
{
    size_t size = (size_t)call->size;
    checker c = {.ranks = tsri_calloc(size, sizeof *c.ranks),
                 .size = call->size,
                 .proof = proof,
                 .next_sends = tsri_calloc(size, sizeof *c.next_sends),
                 .takers = tsri_calloc(size, sizeof(tsri_step *)),
                 .sources = tsri_calloc(size, sizeof(symbol *))};
    proof->regroups = false;
    tsr_status status = c.ranks && c.next_sends && c.takers && c.sources
                            ? simulate(&c, algorithm, call)
                            : TSR_ERR_NOMEM;
    for (size_t rank = 0; c.ranks && rank < size; rank++) {
        tsri_steps_finish(&c.ranks[rank].steps);
        for (tsr_area area = TSR_AREA_INPUT; area <= TSR_AREA_SCRATCH; area++)
            free(c.ranks[rank].areas[area]);
    }
    free(c.ranks);
    free(c.next_sends);
    free(c.takers);
    free(c.sources);
    return status;
}

tsr_status tsri_check_even(const tsr_algorithm *algorithm, int size, const int *nodes,
                           int64_t count, int root, tsri_proof *proof)
{
    int numbered[TSRI_CHECKED_RANKS] = {0};
    int64_t room[2 * (TSRI_CHECKED_RANKS + 1)];
    if (size < 1 || size > TSRI_CHECKED_RANKS)
        return tsri_fail(TSR_ERR_INVALID, "cannot check %d ranks; the range is 1 to %d", size,
                         TSRI_CHECKED_RANKS);
    if (root < 0 || root >= size)
        return tsri_fail(TSR_ERR_INVALID, "the root, %d, is not one of the %d ranks", root, size);
    for (int rank = 0; nodes && rank < size; rank++)
        while (nodes[numbered[rank]] != nodes[rank])
            numbered[rank]++;
    tsr_call call = {.collective = algorithm->collective,
                     .dtype = TSR_F32,
                     .size = size,
                     .root = root,
                     .nodes = numbered};
    TSRI_TRY(tsri_number_nodes(size, numbered, size, &call.node_count));
    TSRI_TRY(tsri_call_cut(&call, count, NULL, NULL, room));
    if (algorithm->accepts && !algorithm->accepts(algorithm->user, &call))
        return tsri_fail(TSR_ERR_UNSUPPORTED, "the algorithm does not accept this call");
    return tsri_check(algorithm, &call, proof);
}

tsr_status tsr_algorithm_check(const tsr_algorithm *algorithm, int size, const int *nodes,
                               int64_t count, int root)
{
    TSRI_REQUIRE(algorithm);
    tsr_algorithm copy;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_algorithm, algorithm, &copy));
    if (!tsr_collective_name(copy.collective))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a collective", (int)copy.collective);
    if (!copy.list_steps)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "the algorithm has no steps to check");
    tsri_proof proof = {0};
    TSRI_TRY(tsri_check_even(&copy, size, nodes, count, root, &proof));
    if (proof.regroups && !copy.regroups)
        return tsri_fail(TSR_ERR_INVALID, "the algorithm regroups terms, and does not say so");
    return TSR_OK;
}
