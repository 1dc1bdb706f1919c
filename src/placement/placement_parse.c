/* Reading placements from text.
 *
 *   list      = ["[" | "("] item {"," item} [","] ["]" | ")"]
 *   item      = [quote] placement [quote]
 *   placement = kind [dim] ["(" [argument {"," argument}] ")"] ["[" order "]"]
 *             | "Ranges(" box {"," box} ")"
 *   argument  = dim | reduction | "repeat" | "zigzag" | name "=" value
 *   box       = "[" indices {"," indices} "]"
 *   indices   = ":" | begin ":" end {"+" begin ":" end}
 *
 * PyTorch prints a spec's placements with nothing between them, as in "S(0)[0]RS(0)[1]".
 */
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "placement/placement.h"
#include "placement/ranges.h"

enum {
    WORD_BYTES = 32
};

enum shard_argument {
    DIM,
    SIZES,
    SECTIONS,
    SPLIT_FACTOR,
    BLOCK,
    REPEAT,
    CYCLIC,
    ZIGZAG,
    ARGUMENT_COUNT
};

static const char *const argument_names[ARGUMENT_COUNT] = {
    "dim", "sizes", "sections", "split_factor", "block", "repeat", "cyclic", "zigzag"};

typedef struct parser {
    const char *at;
    int64_t *free_lengths; /* Where the next list of lengths goes. */
} parser;

static char peek(parser *p)
{
    p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool take(parser *p, char c)
{
    bool found = peek(p) == c;
    p->at += found;
    return found;
}

static tsr_status expected(parser *p, const char *what)
{
    if (!peek(p))
        return tsri_fail(TSR_ERR_INVALID, "expected %s at the end", what);
    return tsri_fail(TSR_ERR_INVALID, "expected %s at \"%.24s\"", what, p->at);
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool at_integer(parser *p)
{
    return is_digit(peek(p)) || (*p->at == '-' && is_digit(p->at[1]));
}

/* Empty if no word is next. */
static void read_word(parser *p, char word[WORD_BYTES])
{
    size_t length = 0;
    for (peek(p); is_letter(*p->at) && length < WORD_BYTES - 1; p->at++)
        word[length++] = *p->at;
    word[length] = '\0';
}

static bool take_word(parser *p, const char *name)
{
    parser ahead = *p;
    char word[WORD_BYTES];
    read_word(&ahead, word);
    if (strcasecmp(word, name) != 0)
        return false;
    *p = ahead;
    return true;
}

static tsr_status read_integer(parser *p, int64_t least, int64_t most, const char *what,
                               int64_t *out)
{
    if (!at_integer(p))
        return expected(p, what);
    const char *c = p->at + (*p->at == '-');
    int64_t sign = *p->at == '-' ? -1 : 1;
    int64_t value = 0;
    for (; is_digit(*c); c++)
        if (!tsri_checked_mul(value, 10, &value) ||
            !tsri_checked_add(value, sign * (*c - '0'), &value))
            return expected(p, "an integer that fits 64 bits");
    if (value < least || value > most)
        return expected(p, what);
    p->at = c;
    *out = value;
    return TSR_OK;
}

static tsr_status read_dim(parser *p, int32_t *dim)
{
    int64_t value = 0;
    TSRI_TRY(read_integer(p, INT32_MIN, INT32_MAX, "a dimension", &value));
    *dim = (int32_t)value;
    return TSR_OK;
}

/* The bracket that closes the one just taken, or 0 if none is next. */
static char take_opener(parser *p)
{
    if (take(p, '['))
        return ']';
    return take(p, '(') ? ')' : '\0';
}

static tsr_status read_lengths(parser *p, int32_t *count, const int64_t **lengths)
{
    char closer = take_opener(p);
    if (!closer)
        return expected(p, "a list such as [8, 4, 4]");
    *lengths = p->free_lengths;
    do {
        if (*count == TSR_MAX_RANKS)
            return tsri_fail(TSR_ERR_INVALID, "a list has more than %d entries", TSR_MAX_RANKS);
        TSRI_TRY(read_integer(p, 0, INT64_MAX, "a length", p->free_lengths));
        p->free_lengths++;
        ++*count;
    } while (take(p, ',') && peek(p) != closer);
    return take(p, closer) ? TSR_OK : expected(p, "a comma or the end of the list");
}

static tsr_status read_flag(parser *p, int32_t *flag)
{
    *flag = take_word(p, "true") || take(p, '1');
    return *flag || take_word(p, "false") || take(p, '0') ? TSR_OK : expected(p, "true or false");
}

/* A flag that is only named is true. */
static tsr_status read_shard_value(parser *p, enum shard_argument argument, bool only_named,
                                   tsri_shard_keys *keys)
{
    tsr_placement *shard = &keys->shard;
    int32_t flag = 1;
    if (only_named && argument != REPEAT && argument != ZIGZAG)
        return expected(p, "'='");
    switch (argument) {
    case DIM:
        return read_dim(p, &shard->dim);
    case SIZES:
        return read_lengths(p, &shard->size_count, &shard->sizes);
    case SECTIONS:
        return read_lengths(p, &shard->section_count, &shard->sections);
    case SPLIT_FACTOR:
        return read_integer(p, 1, INT64_MAX, "a positive split_factor", &shard->split_factor);
    case BLOCK:
        if (peek(p) == '[' || peek(p) == '(')
            return read_lengths(p, &keys->block_count, &keys->blocks);
        return read_integer(p, 1, INT64_MAX, "a positive block", &shard->block);
    case CYCLIC:
        return read_integer(p, 1, INT64_MAX, "a positive length of block", &keys->cyclic);
    default:
        if (!only_named)
            TSRI_TRY(read_flag(p, &flag));
        keys->zigzag |= argument == ZIGZAG && flag;
        shard->repeat |= argument == REPEAT && flag;
        return TSR_OK;
    }
}

static tsr_status refuse_shard_order(void)
{
    return tsri_fail(TSR_ERR_INVALID, "shard_order is not part of a placement here; give the "
                                      "layout an order of mesh axes");
}

static enum shard_argument read_argument_name(parser *p)
{
    if (take_word(p, "sf"))
        return SPLIT_FACTOR;
    enum shard_argument argument = DIM;
    while (argument < ARGUMENT_COUNT && !take_word(p, argument_names[argument]))
        argument++;
    return argument;
}

static tsr_status read_shard_argument(parser *p, bool strided, bool *seen, tsri_shard_keys *keys)
{
    if (take_word(p, "shard_order"))
        return refuse_shard_order();
    bool positional = at_integer(p);
    enum shard_argument argument = strided && seen[DIM] ? SPLIT_FACTOR : DIM;
    if (!positional)
        argument = read_argument_name(p);
    if (argument == ARGUMENT_COUNT)
        return expected(p, "dim, sizes, sections, split_factor, block, repeat, cyclic or zigzag");
    if (seen[argument])
        return tsri_fail(TSR_ERR_INVALID, "%s is given twice", argument_names[argument]);
    seen[argument] = true;
    return read_shard_value(p, argument, !positional && !take(p, '='), keys);
}

/* `strided` is for PyTorch's _StridedShard(dim, split_factor). */
static tsr_status read_shard(parser *p, bool strided, tsr_placement *shard)
{
    bool seen[ARGUMENT_COUNT] = {false};
    tsri_shard_keys keys = {.shard = tsr_shard(0)};
    if (at_integer(p))
        TSRI_TRY(read_shard_argument(p, strided, seen, &keys));
    if (take(p, '(') && !take(p, ')')) {
        do
            TSRI_TRY(read_shard_argument(p, strided, seen, &keys));
        while (take(p, ','));
        if (!take(p, ')'))
            return expected(p, "',' or ')'");
    }
    if (!seen[DIM])
        return tsri_fail(TSR_ERR_INVALID, "a Shard needs its dimension, as in S0 or Shard(dim=0)");
    if (strided && !seen[SPLIT_FACTOR])
        return tsri_fail(TSR_ERR_INVALID, "a _StridedShard needs its split_factor");
    return tsri_placement_from_keys(&keys, shard);
}

/* Adds the ranges of one dimension, unless it is whole. */
static tsr_status read_indices(parser *p, int coordinate, int dim, tsr_placement *placement)
{
    if (take(p, ':'))
        return peek(p) >= '0' && peek(p) <= '9'
                   ? tsri_fail(TSR_ERR_INVALID, "a range needs its start too, as in 0:4")
                   : TSR_OK;
    do {
        int64_t fields[TSRI_RANGE_FIELDS] = {coordinate, dim};
        if (tsri_range_count(placement) == TSRI_MAX_RANGES)
            return tsri_fail(TSR_ERR_INVALID, "more than %d ranges", TSRI_MAX_RANGES);
        TSRI_TRY(read_integer(p, 0, INT64_MAX, "a range such as 0:4", &fields[2]));
        if (!take(p, ':'))
            return expected(p, "':'");
        TSRI_TRY(read_integer(p, 0, INT64_MAX, "the end of the range", &fields[3]));
        memcpy(p->free_lengths, fields, sizeof fields);
        p->free_lengths += TSRI_RANGE_FIELDS;
        placement->size_count += TSRI_RANGE_FIELDS;
    } while (take(p, '+'));
    return TSR_OK;
}

static tsr_status read_box(parser *p, int coordinate, tsr_placement *placement)
{
    int32_t count_before = placement->size_count;
    if (!take(p, '['))
        return expected(p, "a coordinate's ranges, such as [0:4, 2:8]");
    for (int dim = 0; dim == 0 || take(p, ','); dim++) {
        if (dim == TSR_MAX_DIMS)
            return tsri_fail(TSR_ERR_INVALID, "more than %d dimensions", TSR_MAX_DIMS);
        TSRI_TRY(read_indices(p, coordinate, dim, placement));
    }
    if (!take(p, ']'))
        return expected(p, "'+', ',' or ']'");
    if (placement->size_count == count_before)
        return tsri_fail(TSR_ERR_INVALID, "coordinate %d needs a range with both its ends",
                         coordinate);
    return TSR_OK;
}

static tsr_status read_ranges(parser *p, tsr_placement *placement)
{
    *placement = (tsr_placement){.kind = TSR_SHARD_RANGES, .sizes = p->free_lengths};
    if (!take(p, '('))
        return expected(p, "'('");
    for (int coordinate = 0; coordinate == 0 || (take(p, ',') && peek(p) != ')'); coordinate++)
        TSRI_TRY(read_box(p, coordinate, placement));
    return take(p, ')') ? tsri_placement_check(placement) : expected(p, "',' or ')'");
}

static tsr_status read_partial(parser *p, tsr_placement *partial)
{
    *partial = tsr_partial(TSR_SUM);
    if (!take(p, '(') || take(p, ')'))
        return TSR_OK;
    /* The second name and the quotes are PyTorch's. */
    if ((take_word(p, "reduce_type") || take_word(p, "reduce_op")) && !take(p, '='))
        return expected(p, "'='");
    char quote = peek(p);
    bool quoted = take(p, '\'') || take(p, '"');
    if (!is_letter(peek(p)))
        return expected(p, "a reduction");
    char word[WORD_BYTES];
    read_word(p, word);
    TSRI_TRY(tsr_op_from_text(word, &partial->op));
    if (quoted && !take(p, quote))
        return expected(p, "a closing quote");
    return take(p, ')') ? TSR_OK : expected(p, "')'");
}

/* Of a placement in one of PyTorch's specs. */
static bool is_initial(char c)
{
    return c == 'R' || c == 'S' || c == 'P' || c == '_';
}

static tsr_status read_placement(parser *p, tsr_placement *placement)
{
    if (take_word(p, "S") || take_word(p, "Shard"))
        return read_shard(p, false, placement);
    if (take_word(p, "_S") || take_word(p, "_StridedShard"))
        return read_shard(p, true, placement);
    if (take_word(p, "P") || take_word(p, "Partial"))
        return read_partial(p, placement);
    if (take_word(p, "Ranges"))
        return read_ranges(p, placement);
    if (peek(p) == 'R' && is_initial(p->at[1]))
        p->at++;
    else if (!take_word(p, "R") && !take_word(p, "Replicate"))
        return expected(p, "R, S<dim>, P, P(<reduction>), Replicate, Shard, Partial or Ranges");
    *placement = tsr_replicate();
    return !take(p, '(') || take(p, ')') ? TSR_OK : expected(p, "')'");
}

/* In a spec, "[1]" marks the second axis to split a dimension. Only the usual order can be kept. */
static tsr_status read_order(parser *p, int axis, const tsr_placement *placements)
{
    int64_t order = 0;
    if (placements[axis].kind != TSR_SHARD || !take(p, '['))
        return TSR_OK;
    TSRI_TRY(read_integer(p, 0, TSR_MAX_AXES, "an order", &order));
    for (int i = 0; i < axis; i++)
        order -= placements[i].kind == TSR_SHARD && placements[i].dim == placements[axis].dim;
    if (order != 0)
        return refuse_shard_order();
    return take(p, ']') ? TSR_OK : expected(p, "']'");
}

static tsr_status read_item(parser *p, int axis, tsr_placement *placements)
{
    char quote = peek(p);
    bool quoted = take(p, '\'') || take(p, '"');
    TSRI_TRY(read_placement(p, &placements[axis]));
    TSRI_TRY(read_order(p, axis, placements));
    return !quoted || take(p, quote) ? TSR_OK : expected(p, "a closing quote");
}

static tsr_status read_list(parser *p, int *count, tsr_placement *placements)
{
    char closer = take_opener(p);
    while (peek(p) != closer) {
        if (*count == TSR_MAX_AXES)
            return tsri_fail(TSR_ERR_INVALID, "more than %d placements", TSR_MAX_AXES);
        TSRI_TRY(read_item(p, (*count)++, placements));
        bool joined = is_initial(*p->at) && strchr("R)]", p->at[-1]);
        if (!joined && !take(p, ','))
            break;
    }
    if (closer && !take(p, closer))
        return expected(p, "a comma or the end of the list");
    return peek(p) ? expected(p, "a comma or nothing more") : TSR_OK;
}

tsr_status tsr_placements_from_text(const char *text, int *count, tsr_placement **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(count);
    /* A length takes at least two characters, and the four numbers of a range take four. */
    size_t most_lengths =
        TSRI_MIN(strlen(text), (size_t)TSR_MAX_AXES * TSRI_RANGE_FIELDS * TSRI_MAX_RANGES);
    tsr_placement *placements =
        tsri_calloc(1, TSR_MAX_AXES * sizeof *placements + most_lengths * sizeof(int64_t));
    if (!placements)
        return TSR_ERR_NOMEM;

    parser p = {.at = text, .free_lengths = (int64_t *)(placements + TSR_MAX_AXES)};
    int found = 0;
    if (read_list(&p, &found, placements) != TSR_OK) {
        free(placements);
        return tsri_fail(TSR_ERR_INVALID, "bad placement in \"%.80s\": %s", text, tsr_last_error());
    }
    *count = found;
    *out = placements;
    return TSR_OK;
}

void tsr_placements_free(tsr_placement *placements)
{
    free(placements);
}
