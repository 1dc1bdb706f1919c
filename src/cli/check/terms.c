#include "check/terms.h"

#include <stdlib.h>

enum {
    LARGEST_VALUE = 1 << 30,
    SMALLEST_AVERAGED_RANGE = 4
};

typedef number_whole whole;

/* One term's place in its level. All terms of the level share `key`. */
typedef struct place {
    uint64_t key;
    int size;
    int coordinate;
    terms_range range;
} place;

static bool is_logical(tsr_op op)
{
    return op == TSR_ANY || op == TSR_ALL;
}

/* Values that the source type holds exactly and the target type holds without overflow. */
static terms_range widest_range(const tsr_move *move, const term_levels *levels)
{
    const number_format *from = number_format_of(move->dtype);
    const number_format *to = number_format_of(move->to_dtype);
    int64_t high = from->highest < LARGEST_VALUE ? (int64_t)from->highest : LARGEST_VALUE;
    if (from->precision && high > INT64_C(1) << from->precision)
        high = INT64_C(1) << from->precision;
    /* The sum inside an average must be exact too. */
    for (int level = 0; level < levels->count; level++)
        if (levels->at[level].op == TSR_AVG)
            high /= levels->at[level].size;
    if (from->precision && high < SMALLEST_AVERAGED_RANGE)
        high = SMALLEST_AVERAGED_RANGE;
    if (high > to->highest)
        high = (int64_t)to->highest;
    return (terms_range){from->lowest < 0 && to->lowest < 0 ? -high : 0, high};
}

terms_recipe terms_recipe_for(const tsr_move *move, uint64_t seed)
{
    terms_recipe recipe = {.seed = terms_scramble(seed, 0),
                           .is_complex = number_format_of(move->dtype)->is_complex,
                           .levels = term_levels_of(move->from)};
    const terms_range truth = {0, 1};
    recipe.ranges[0] = widest_range(move, &recipe.levels);
    for (int level = 0; level < recipe.levels.count; level++)
        recipe.ranges[level + 1] =
            is_logical(recipe.levels.at[level].op) ? truth : recipe.ranges[level];

    const term_levels target = term_levels_of(move->to);
    for (int level = 0; level < target.count; level++)
        if (is_logical(target.at[level].op))
            recipe.ranges[recipe.levels.count] = truth;
    return recipe;
}

/* A number from `low` to `high`, fixed by `key` and `purpose`. */
static int64_t draw(uint64_t key, uint64_t purpose, int64_t low, int64_t high)
{
    return low + (int64_t)((terms_scramble(key, purpose) >> 32) * (uint64_t)(high - low + 1) >> 32);
}

enum purpose {
    FIRST_HOLDER,
    SECOND_HOLDER,
    AMOUNT,
    REAL_PART,
    IMAGINARY_PART,
    PER_COORDINATE
};

static bool is_holder(const place *at, enum purpose holder)
{
    return at->coordinate == draw(at->key, holder, 0, at->size - 1);
}

static int64_t draw_own(const place *at, int64_t low, int64_t high)
{
    return draw(at->key, PER_COORDINATE + (uint64_t)at->coordinate, low, high);
}

/* Terms have the sign of their sum, so no partial sum is larger. Half is spread over all. */
static int64_t term_of_sum(int64_t total, const place *at)
{
    const int64_t share = llabs(total) / 2 / at->size;
    const int64_t rest = llabs(total) - share * at->size;
    const int64_t first = draw(at->key, AMOUNT, 0, rest);
    const int64_t term = share + (is_holder(at, FIRST_HOLDER) ? first : 0) +
                         (is_holder(at, SECOND_HOLDER) ? rest - first : 0);
    return total < 0 ? -term : term;
}

static int64_t term_of_average(int64_t mean, const place *at)
{
    const int64_t room = at->range.high - llabs(mean);
    const int64_t shift = draw(at->key, AMOUNT, 0, room < llabs(mean) ? room : llabs(mean));
    return mean + (is_holder(at, FIRST_HOLDER) ? shift : 0) -
           (is_holder(at, SECOND_HOLDER) ? shift : 0);
}

/* Each term is turned by its own power of -1, or of i, and the next term turns it back. */
static whole term_of_product(whole total, bool is_complex, const place *at)
{
    int64_t factor = draw(at->key, AMOUNT, 1, at->range.high < 4 ? 1 : 4);
    while (total.re % factor != 0 || total.im % factor != 0)
        factor--;
    whole term = {1, 0};
    if (is_holder(at, FIRST_HOLDER))
        term = (whole){total.re / factor, total.im / factor};
    if (is_holder(at, SECOND_HOLDER))
        term = (whole){term.re * factor, term.im * factor};
    if (at->range.low == 0)
        return term;

    place next = *at;
    next.coordinate = (at->coordinate + 1) % at->size;
    const int64_t turns = (draw_own(at, 0, 3) - draw_own(&next, 0, 3)) * (is_complex ? 1 : 2);
    for (int64_t turn = (turns + 8) % 4; turn > 0; turn--)
        term = (whole){-term.im, term.re};
    return term;
}

/* The holder decides the result. Most others would give the opposite one. */
static int64_t term_of_logic(tsr_op op, bool result, const place *at)
{
    const bool deciding = op == TSR_ANY;
    const bool truth = result == deciding && is_holder(at, FIRST_HOLDER) ? deciding : !deciding;
    return truth ? draw_own(at, 1, at->range.high) : 0;
}

static whole take_term(tsr_op op, whole total, bool is_complex, const place *at)
{
    switch (op) {
    case TSR_SUM:
        return (whole){term_of_sum(total.re, at), is_complex ? term_of_sum(total.im, at) : 0};
    case TSR_AVG:
        return (whole){term_of_average(total.re, at), term_of_average(total.im, at)};
    case TSR_PROD:
        return term_of_product(total, is_complex, at);
    case TSR_MAX:
        return is_holder(at, FIRST_HOLDER) ? total
                                           : (whole){draw_own(at, at->range.low, total.re), 0};
    case TSR_MIN:
        return is_holder(at, FIRST_HOLDER) ? total
                                           : (whole){draw_own(at, total.re, at->range.high), 0};
    default:
        return (whole){term_of_logic(op, total.re != 0, at), 0};
    }
}

static whole draw_total(const terms_recipe *recipe, uint64_t key)
{
    const terms_range range = recipe->ranges[recipe->levels.count];
    const bool has_imaginary = recipe->is_complex && range.high > 1;
    return (whole){draw(key, REAL_PART, range.low, range.high),
                   has_imaginary ? draw(key, IMAGINARY_PART, range.low, range.high) : 0};
}

whole terms_total(const terms_recipe *recipe, int64_t element)
{
    return draw_total(recipe, terms_scramble(recipe->seed, (uint64_t)element));
}

whole terms_term(const terms_recipe *recipe, int64_t element, const int *coordinate)
{
    uint64_t key = terms_scramble(recipe->seed, (uint64_t)element);
    whole value = draw_total(recipe, key);
    for (int level = recipe->levels.count - 1; level >= 0; level--) {
        const place at = {key, recipe->levels.at[level].size,
                          coordinate[recipe->levels.at[level].axis], recipe->ranges[level]};
        value = take_term(recipe->levels.at[level].op, value, recipe->is_complex, &at);
        key = terms_scramble(~key, (uint64_t)at.coordinate);
    }
    return value;
}
