#include "mapping/match.h"

#include <string.h>

#include "base/status.h"

void tsri_matcher_finish(tsri_matcher *matcher)
{
    tsri_table_free(&matcher->sources, NULL);
    tsri_table_free(&matcher->matches, NULL);
    (void)tsri_arena_finish(&matcher->arena);
}

static bool has_name(const void *info, const void *name)
{
    return strcmp(((const tsr_tensor_info *)info)->name, name) == 0;
}

const tsr_tensor_info *tsri_names_find(const tsri_table *table, const char *name)
{
    return tsri_table_find(table, tsri_hash_text(0, name), has_name, name);
}

tsr_status tsri_names_add(tsri_table *table, const tsr_tensor_info *info,
                          const tsr_tensor_info **earlier)
{
    *earlier = tsri_names_find(table, info->name);
    return *earlier ? TSR_OK : tsri_table_add(table, tsri_hash_text(0, info->name), info);
}

const tsri_rule *tsri_first_rule_for(const tsr_mapping *mapping, tsr_side side, const char *name,
                                     tsri_variables *values)
{
    const tsri_rule *rule = tsri_mapping_next_rule(mapping, NULL);
    while (rule && (rule->is_fallback || tsri_patterns_match(&rule->sides[side], name, values) < 0))
        rule = tsri_mapping_next_rule(mapping, rule);
    return rule;
}

size_t tsri_row_of(const tsri_patterns *patterns, const tsri_variables *values)
{
    return patterns->counter < 0 ? 0
                                 : (size_t)tsri_word_to_number(values->words[patterns->counter]);
}

void tsri_match_name(const tsri_match *match, tsr_side side, size_t row, int pattern,
                     char name[TSRI_NAME_BUFFER_BYTES])
{
    const tsri_patterns *patterns = &match->rule->sides[side];
    tsri_variables values = match->values;
    char digits[TSRI_NUMBER_BUFFER_BYTES];
    if (patterns->counter >= 0)
        values.words[patterns->counter] = tsri_word_of_number((int64_t)row, digits);
    tsri_pattern_fill(&patterns->items[pattern], &values, name);
}

/* Looks up one row of sources, and gives how many of them there are. */
static tsr_status find_row(tsri_matcher *matcher, tsri_match *match, size_t row,
                           const tsr_tensor_info **sources, int *found)
{
    *found = 0;
    for (int i = 0; i < match->rule->sides[TSR_SIDE_SOURCE].count; i++) {
        char name[TSRI_NAME_BUFFER_BYTES];
        tsri_match_name(match, TSR_SIDE_SOURCE, row, i, name);
        sources[i] = tsri_names_find(&matcher->sources, name);
        *found += sources[i] != NULL;
        if (!sources[i] && !match->missing &&
            !(match->missing = tsri_word_copy((tsri_word){name, strlen(name)}, &matcher->arena)))
            return TSR_ERR_NOMEM;
    }
    return TSR_OK;
}

static tsr_status find_sources(tsri_matcher *matcher, tsri_match *match)
{
    const tsri_patterns *patterns = &match->rule->sides[TSR_SIDE_SOURCE];
    size_t width = (size_t)patterns->count;
    size_t capacity = 0;
    int found = 0;
    do {
        if (match->rows == capacity) {
            capacity = 4 * capacity + 1;
            void *larger = tsri_arena_alloc(&matcher->arena, capacity * width * sizeof(void *));
            if (!larger)
                return TSR_ERR_NOMEM;
            if (match->rows)
                memcpy(larger, match->sources, match->rows * width * sizeof(void *));
            match->sources = larger;
        }
        TSRI_TRY(
            find_row(matcher, match, match->rows, match->sources + match->rows * width, &found));
        match->has_any_source |= found > 0;
        match->rows += !match->missing;
        if (match->rows > TSRI_MAX_STACK)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "%s: a step stacks at most %d tensors",
                             match->key, TSRI_MAX_STACK);
    } while (!match->missing && patterns->counter >= 0);
    if (match->missing && found)
        match->rows = 0;
    return TSR_OK;
}

static bool is_same_match(const void *item, const void *key)
{
    const tsri_match *a = item;
    const tsri_match *b = key;
    return a->rule == b->rule && strcmp(a->key, b->key) == 0;
}

tsr_status tsri_matcher_find(tsri_matcher *matcher, const tsri_rule *rule,
                             const tsri_variables *values, tsri_match **out)
{
    char key[TSRI_NAME_BUFFER_BYTES];
    tsri_match sought = {.rule = rule, .values = *values, .key = key};
    tsri_match_name(&sought, TSR_SIDE_SOURCE, 0, 0, key);
    uint64_t hash = tsri_hash_text((uint64_t)rule->number, key);
    *out = tsri_table_find(&matcher->matches, hash, is_same_match, &sought);
    if (*out)
        return TSR_OK;
    tsri_match *match = *out = tsri_arena_alloc(&matcher->arena, sizeof *match);
    sought.key = tsri_word_copy((tsri_word){key, strlen(key)}, &matcher->arena);
    if (!match || !sought.key)
        return TSR_ERR_NOMEM;
    *match = sought;
    TSRI_TRY(find_sources(matcher, match));
    return tsri_table_add(&matcher->matches, hash, match);
}
