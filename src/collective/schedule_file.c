/* Algorithms written as JSON. A schedule cuts each block into chunks, and each step moves one. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/memory.h"
#include "collective/check.h"
#include "collective/registry.h"

enum {
    SCHEDULE_VERSION = 1,
    MOST_CHUNKS = 4096,
    MOST_ROUNDS = 4096,
    LAST_PLACE = 1 << 20
};

typedef struct entry {
    tsr_place to;
    size_t first_term;
    int term_count;
    int round;
    bool reduces;
    int64_t chunk; /* Which of a block's chunks it moves; the check finds that out. */
} entry;

typedef struct schedule {
    int size;
    int64_t chunks;
    size_t firsts[TSRI_CHECKED_RANKS + 1]; /* By rank: an index into `entries`. */
    entry *entries;
    size_t entry_count;
    size_t entry_capacity;
    tsr_place *terms;
    size_t term_count;
    size_t term_capacity;
    char name[TSRI_JSON_WORD_BYTES];
} schedule;

static void destroy_schedule(void *user)
{
    schedule *s = user;
    free(s->entries);
    free(s->terms);
    free(s);
}

static bool accepts(void *user, const tsr_call *call)
{
    return call->size == ((const schedule *)user)->size && !call->uneven;
}

/* A block's chunks have `length` elements, but the last are short or empty. A collective with a
 * root is written for root 0. Its ranks and blocks are turned to suit any other. */
static tsr_place locate(const schedule *s, const tsr_call *call, tsr_place place, int64_t block,
                        int64_t length)
{
    bool turns = tsri_area_is_rooted(call->collective, place.area) &&
                 !tsri_collective_is_whole(call->collective);
    int64_t index = turns ? (place.at / s->chunks + call->root) % s->size : place.at / s->chunks;
    if (place.area == TSR_AREA_PEER)
        place.at = (place.at + call->root) % s->size;
    else if (place.area == TSR_AREA_SCRATCH)
        place.at *= length;
    else
        place.at = index * block + place.at % s->chunks * length;
    return place;
}

static tsr_status list_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    const schedule *s = user;
    int64_t block = call->blocks[tsri_collective_is_whole(call->collective) ? call->size : 1];
    int64_t length = tsri_ceil_div(block, s->chunks);
    int rank = (call->rank - call->root + s->size) % s->size;
    int round = 0;
    for (size_t i = s->firsts[rank]; i < s->firsts[rank + 1]; i++) {
        const entry *e = &s->entries[i];
        for (; round < e->round; round++)
            tsr_steps_next_round(steps);
        tsr_place terms[TSRI_CHECKED_RANKS] = {0};
        for (int t = 0; t < e->term_count; t++)
            terms[t] = locate(s, call, s->terms[e->first_term + (size_t)t], block, length);
        int64_t count = TSRI_MAX(TSRI_MIN(length, block - e->chunk * length), 0);
        tsr_place to = locate(s, call, e->to, block, length);
        if (e->reduces)
            tsr_steps_reduce(steps, e->term_count, terms, to, count);
        else
            tsr_steps_copy(steps, terms[0], to, count);
    }
    return TSR_OK;
}

static tsr_status read_place(const schedule *s, const tsri_json *value, tsr_place *out)
{
    static const char *const areas[] = {"input", "output", "scratch", "rank"};
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(value, word));
    for (tsr_area area = TSR_AREA_INPUT; area <= TSR_AREA_PEER; area++) {
        size_t length = strlen(areas[area]);
        if (strncasecmp(word, areas[area], length) != 0)
            continue;
        const char *digits = word + length + strspn(word + length, " ");
        char *end;
        *out = (tsr_place){area, strtoll(digits, &end, 10)};
        int64_t last = area == TSR_AREA_PEER ? s->size - 1 : LAST_PLACE;
        if (!isdigit((unsigned char)*digits) || *end)
            break;
        return out->at <= last
                   ? TSR_OK
                   : tsri_json_fail(value, "\"%s\" is beyond %s %" PRId64, word, areas[area], last);
    }
    return tsri_json_fail(value,
                          "\"%s\" is not a place such as \"input 0\", \"output 1\", \"scratch 0\" "
                          "or \"rank 2\"",
                          word);
}

static tsr_status read_term(schedule *s, const tsri_json *value, entry *e)
{
    if (e->term_count == s->size)
        return tsri_json_fail(value, "there are more terms than the %d ranks", s->size);
    tsr_place *terms = tsri_grow(s->terms, &s->term_capacity, s->term_count + 1, sizeof *terms);
    if (!terms)
        return TSR_ERR_NOMEM;
    s->terms = terms;
    e->term_count++;
    return read_place(s, value, &terms[s->term_count++]);
}

static tsr_status read_step(schedule *s, const tsri_json *step, int round)
{
    static const char *const keys[] = {"op", "from", "to"};
    tsri_json values[TSRI_COUNT(keys)];
    char op[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_members(step, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(tsri_json_word(&values[0], op));
    entry e = {.first_term = s->term_count, .round = round, .reduces = !strcasecmp(op, "reduce")};
    bool sends = !strcasecmp(op, "send");
    bool receives = !strcasecmp(op, "receive");
    if (!e.reduces && !sends && !receives && strcasecmp(op, "copy") != 0)
        return tsri_json_fail(&values[0], "\"%s\" is not copy, reduce, send or receive", op);
    TSRI_TRY(read_place(s, &values[2], &e.to));
    if (e.reduces) {
        tsri_json term;
        TSRI_TRY(tsri_json_expect(&values[1], TSRI_JSON_ARRAY));
        for (tsri_json_cursor at = tsri_json_enter(&values[1]);
             tsri_json_step(&values[1], &at, &term);)
            TSRI_TRY(read_term(s, &term, &e));
    } else {
        TSRI_TRY(read_term(s, &values[1], &e));
        if (receives != (s->terms[e.first_term].area == TSR_AREA_PEER))
            return tsri_json_fail(&values[1], "a receive is from a rank; a copy or send is not");
    }
    if (sends != (e.to.area == TSR_AREA_PEER))
        return tsri_json_fail(&values[2], "a send is to a rank, and no other step is");
    entry *entries = tsri_grow(s->entries, &s->entry_capacity, s->entry_count + 1, sizeof e);
    if (!entries)
        return TSR_ERR_NOMEM;
    s->entries = entries;
    entries[s->entry_count++] = e;
    return TSR_OK;
}

static tsr_status read_rounds(schedule *s, const tsri_json *rounds)
{
    TSRI_TRY(tsri_json_expect(rounds, TSRI_JSON_ARRAY));
    tsri_json_cursor at = tsri_json_enter(rounds);
    tsri_json steps;
    for (int round = 0; tsri_json_step(rounds, &at, &steps); round++) {
        if (round == MOST_ROUNDS)
            return tsri_json_fail(&steps, "there are over %d rounds", MOST_ROUNDS);
        TSRI_TRY(tsri_json_expect(&steps, TSRI_JSON_ARRAY));
        tsri_json step;
        for (tsri_json_cursor in = tsri_json_enter(&steps); tsri_json_step(&steps, &in, &step);)
            TSRI_TRY(read_step(s, &step, round));
    }
    return TSR_OK;
}

static tsr_status read_schedule(const tsri_json *root, schedule *s, tsr_algorithm *algorithm)
{
    enum {
        VERSION,
        NAME,
        COLLECTIVE,
        CHUNKS,
        MIN_BYTES,
        MAX_BYTES,
        RANKS,
        KEY_COUNT
    };
    static const char *const keys[] = {"version",   "name",      "collective", "chunks",
                                       "min_bytes", "max_bytes", "ranks"};
    tsri_json values[KEY_COUNT];
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_check_version(root, SCHEDULE_VERSION));
    TSRI_TRY(tsri_json_members(root, KEY_COUNT, keys, values));
    TSRI_TRY(tsri_json_word(&values[NAME], s->name));
    TSRI_TRY(tsri_json_word(&values[COLLECTIVE], word));
    TSRI_TRY(tsri_json_blame(&values[COLLECTIVE],
                             tsr_collective_from_text(word, &algorithm->collective)));
    s->chunks = 1;
    if (values[CHUNKS].kind != TSRI_JSON_ABSENT)
        TSRI_TRY(tsri_json_integer(&values[CHUNKS], 1, MOST_CHUNKS, &s->chunks));
    if (values[MIN_BYTES].kind != TSRI_JSON_ABSENT) {
        TSRI_TRY(tsri_json_unsigned(&values[MIN_BYTES], &algorithm->min_bytes));
        algorithm->max_bytes = UINT64_MAX;
    }
    if (values[MAX_BYTES].kind != TSRI_JSON_ABSENT)
        TSRI_TRY(tsri_json_unsigned(&values[MAX_BYTES], &algorithm->max_bytes));
    if (algorithm->max_bytes < algorithm->min_bytes)
        return tsri_json_fail(&values[MAX_BYTES], "it is less than min_bytes");

    const tsri_json *ranks = &values[RANKS];
    TSRI_TRY(tsri_json_expect(ranks, TSRI_JSON_ARRAY));
    size_t size = tsri_json_length(ranks);
    if (size < 1 || size > TSRI_CHECKED_RANKS)
        return tsri_json_fail(ranks, "there are %zu; the range is 1 to %d", size,
                              TSRI_CHECKED_RANKS);
    s->size = (int)size;
    tsri_json_cursor at = tsri_json_enter(ranks);
    tsri_json rounds;
    for (int rank = 0; tsri_json_step(ranks, &at, &rounds); rank++) {
        TSRI_TRY(read_rounds(s, &rounds));
        s->firsts[rank + 1] = s->entry_count;
    }
    return TSR_OK;
}

static void note_chunk(void *user, int rank, size_t step, int64_t origin)
{
    schedule *s = user;
    s->entries[s->firsts[rank] + step].chunk = origin % s->chunks;
}

/* Checks the call with one element to a chunk. That holds for any count, so long as no chunk is
 * ever put in the place of a shorter one. */
static tsr_status prove(schedule *s, tsri_algorithm_entry *parsed)
{
    tsr_algorithm *algorithm = &parsed->algorithm;
    tsri_proof proof = {.observe = note_chunk, .user = s};
    TSRI_TRY(tsri_check_even(algorithm, s->size, NULL, s->chunks, 0, &proof));
    /* Turning a reduce to another root changes the order of its terms, but not their weights. */
    algorithm->regroups = proof.regroups || algorithm->collective == TSR_REDUCE;
    parsed->averages = !proof.regroups;
    for (int rank = 0; rank < s->size; rank++) {
        for (size_t i = s->firsts[rank]; i < s->firsts[rank + 1]; i++) {
            const entry *e = &s->entries[i];
            if (e->to.area == TSR_AREA_OUTPUT && e->to.at % s->chunks != e->chunk)
                return tsri_fail(TSR_ERR_INVALID,
                                 "rank %d, round %d: output %" PRId64 " is given chunk %" PRId64
                                 " of a block, whose length may differ; use scratch",
                                 rank, e->round, e->to.at, e->chunk);
        }
    }
    return TSR_OK;
}

static uint64_t hash_schedule(const schedule *s)
{
    uint64_t hash = (uint64_t)s->chunks;
    for (size_t i = 0; i < s->entry_count; i++)
        hash = tsri_hash(tsri_hash(hash, (uint64_t)s->entries[i].round),
                         (uint64_t)s->entries[i].to.at << 2 | s->entries[i].to.area);
    for (size_t i = 0; i < s->term_count; i++)
        hash = tsri_hash(hash, (uint64_t)s->terms[i].at << 2 | s->terms[i].area);
    return hash;
}

static tsr_status blame(const char *file, tsr_status status)
{
    return status == TSR_ERR_INVALID ? tsri_fail(status, "%s: %s", file, tsr_last_error()) : status;
}

tsr_status tsri_algorithm_parse(const char *text, size_t bytes, const char *file,
                                tsri_algorithm_entry *parsed)
{
    tsri_json root;
    TSRI_TRY(tsri_json_parse(text, bytes, file, &root));
    schedule *s = tsri_calloc(1, sizeof *s);
    if (!s)
        return TSR_ERR_NOMEM;
    *parsed = (tsri_algorithm_entry){.algorithm = {.struct_size = sizeof(tsr_algorithm),
                                                   .name = s->name,
                                                   .accepts = accepts,
                                                   .list_steps = list_steps,
                                                   .user = s},
                                     .release = destroy_schedule};
    tsr_status status = read_schedule(&root, s, &parsed->algorithm);
    if (status == TSR_OK)
        status = blame(file, prove(s, parsed));
    if (status == TSR_OK)
        parsed->version = hash_schedule(s);
    else
        destroy_schedule(s);
    return status;
}

tsr_status tsr_context_add_schedule(tsr_context *context, const char *path)
{
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(path);
    char *text;
    size_t bytes;
    tsri_algorithm_entry parsed;
    TSRI_TRY(tsri_json_read_file(path, &text, &bytes));
    tsr_status status = tsri_algorithm_parse(text, bytes, path, &parsed);
    free(text);
    TSRI_TRY(status);
    return blame(path, tsri_algorithm_add(context, &parsed));
}
