#include "mapping/mapping.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/json.h"
#include "base/json_write.h"
#include "base/status.h"

tsr_status tsr_mapping_from_json(const char *text, tsr_mapping **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(text);
    return tsri_mapping_read(text, strlen(text), "mapping", out);
}

tsr_status tsr_mapping_load(const char *name, tsr_mapping **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(name);
    for (const tsri_builtin *builtin = tsri_builtins; builtin->name; builtin++)
        if (strcasecmp(name, builtin->name) == 0)
            return tsri_mapping_read(builtin->text, strlen(builtin->text), builtin->name, out);
    if (access(name, F_OK) != 0)
        return tsri_fail(TSR_ERR_INVALID,
                         "the mapping \"%.256s\" is not a file, nor transformers, vllm or megatron",
                         name);
    char *text;
    size_t bytes;
    TSRI_TRY(tsri_json_read_file(name, &text, &bytes));
    tsr_status status = tsri_mapping_read(text, bytes, name, out);
    free(text);
    return status;
}

void tsr_mapping_destroy(tsr_mapping *mapping)
{
    if (mapping && mapping->rules && tsri_release(&mapping->rules->references)) {
        (void)tsri_arena_finish(&mapping->rules->arena);
        free(mapping->rules);
    }
    free(mapping);
}

/* Gives a changed copy on the stack a life of its own. */
static tsr_status keep(const tsr_mapping *changed, tsr_mapping **out)
{
    *out = tsri_duplicate(changed, 1, sizeof *changed);
    if (!*out)
        return TSR_ERR_NOMEM;
    tsri_retain(&changed->rules->references);
    return TSR_OK;
}

tsr_status tsr_mapping_with_config(const tsr_mapping *mapping, const char *config,
                                   tsr_mapping **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mapping);
    TSRI_REQUIRE(config);
    tsr_mapping changed = *mapping;
    TSRI_TRY(tsri_mapping_read_config(&changed, config));
    return keep(&changed, out);
}

/* The rules' own spelling of a variable that is a number; no text if they have none. */
static tsri_word find_counter(const tsri_rules *rules, const char *variable)
{
    for (int i = 0; i < rules->count; i++) {
        const tsri_rule *rule = &rules->directions[0][i];
        int v = tsri_variable_find(&rule->spellings, (tsri_word){variable, strlen(variable)});
        if (v >= 0 && rule->sides[TSR_SIDE_TARGET].items[0].numbers >> v & 1)
            return rule->spellings.words[v];
    }
    return (tsri_word){0};
}

tsr_status tsri_mapping_set_offset(tsr_mapping *mapping, const char *variable, int64_t offset)
{
    tsri_word word = find_counter(mapping->rules, variable);
    if (!word.text)
        return tsri_fail(TSR_ERR_INVALID, "no rule has {%.64s} in its \"to\"", variable);
    if (offset < 0 || offset > TSRI_MAX_OFFSET)
        return tsri_fail(TSR_ERR_INVALID, "the offset of %.64s is %" PRId64 ", not 0 to %d",
                         variable, offset, TSRI_MAX_OFFSET);
    int i = 0;
    while (i < mapping->offset_count && mapping->offsets[i].variable.text != word.text)
        i++;
    if (i == TSRI_MAX_OFFSETS)
        return tsri_fail(TSR_ERR_INVALID, "a mapping has at most %d offsets", TSRI_MAX_OFFSETS);
    mapping->offsets[i] = (tsri_offset){word, offset};
    mapping->offset_count += i == mapping->offset_count;
    return TSR_OK;
}

tsr_status tsr_mapping_with_offset(const tsr_mapping *mapping, const char *variable, int64_t offset,
                                   tsr_mapping **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mapping);
    TSRI_REQUIRE(variable);
    tsr_mapping changed = *mapping;
    TSRI_TRY(tsri_mapping_set_offset(&changed, variable, offset));
    return keep(&changed, out);
}

tsr_status tsr_mapping_inverse(const tsr_mapping *mapping, tsr_mapping **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (!mapping)
        return TSR_OK;
    tsr_mapping changed = *mapping;
    changed.is_inverted = !mapping->is_inverted;
    return keep(&changed, out);
}

tsr_status tsr_mapping_to_json(const tsr_mapping *mapping, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mapping);
    const tsri_rules *rules = mapping->rules;
    tsri_text text = {0};
    tsri_text_add(&text, "{\"version\": 1, \"inverse\": %s, \"parameters\": {",
                  mapping->is_inverted ? "true" : "false");
    const char *comma = "";
    for (int i = 0; i < rules->parameter_count; i++) {
        if (mapping->parameters[i] == TSRI_UNSET)
            continue;
        tsri_json_print(&text, comma, json_string(rules->parameter_names[i]), JSON_ENCODE_ANY);
        tsri_text_add(&text, ": %" PRId64, mapping->parameters[i]);
        comma = ", ";
    }
    tsri_text_add(&text, "}, \"offsets\": {");
    for (int i = 0; i < mapping->offset_count; i++) {
        tsri_word variable = mapping->offsets[i].variable;
        tsri_json_print(&text, i ? ", " : "", json_stringn(variable.text, variable.length),
                        JSON_ENCODE_ANY);
        tsri_text_add(&text, ": %" PRId64, mapping->offsets[i].value);
    }
    tsri_text_add(&text, "}, \"rules\": %s}", rules->text);
    return tsri_text_finish(&text, out);
}

int64_t tsri_number_value(const tsr_mapping *mapping, const tsri_number *number)
{
    for (int i = 0; i < number->count; i++)
        if (mapping->parameters[number->parameters[i]] != TSRI_UNSET)
            return mapping->parameters[number->parameters[i]];
    return number->constant;
}

tsr_status tsri_number_require(const tsr_mapping *mapping, const tsri_number *number, int64_t *out)
{
    *out = tsri_number_value(mapping, number);
    if (*out != TSRI_UNSET)
        return TSR_OK;
    if (!number->count)
        return tsri_fail(TSR_ERR_INVALID, "it has no length, and no target's shape gives one");
    return tsri_fail(TSR_ERR_INVALID, "it needs %s; give the mapping the model's config",
                     mapping->rules->parameter_names[number->parameters[0]]);
}

const tsri_rule *tsri_mapping_next_rule(const tsr_mapping *mapping, const tsri_rule *rule)
{
    for (int i = rule ? rule->number + 1 : 0; mapping && i < mapping->rules->count; i++) {
        rule = &mapping->rules->directions[mapping->is_inverted][i];
        if (tsri_number_value(mapping, &rule->condition) > 0)
            return rule;
    }
    return NULL;
}

int tsri_patterns_match(const tsri_patterns *patterns, const char *name, tsri_variables *values)
{
    for (int i = 0; i < patterns->count; i++)
        if (tsri_pattern_match(&patterns->items[i], name, values))
            return i;
    return -1;
}

tsr_status tsri_mapping_check_name(const tsr_mapping *mapping, const char *name)
{
    if (!name)
        return tsri_fail(TSR_ERR_INVALID, "a tensor's name is NULL");
    if (mapping && strlen(name) > TSRI_MAX_NAME_BYTES)
        return tsri_fail(TSR_ERR_INVALID, "the name %.64s... passes a mapping's limit of %d bytes",
                         name, TSRI_MAX_NAME_BYTES);
    return TSR_OK;
}

/* Writes the name with the offsets added, if a pattern of the rule matches it. */
static bool renumber(const tsr_mapping *mapping, const tsri_rule *rule, tsr_side side,
                     const char *name, char *renumbered)
{
    tsri_variables values;
    int found = tsri_patterns_match(&rule->sides[side], name, &values);
    if (found < 0)
        return false;
    const tsri_pattern *pattern = &rule->sides[side].items[found];
    char digits[TSRI_MAX_OFFSETS][TSRI_NUMBER_BUFFER_BYTES];
    for (int i = 0; i < mapping->offset_count; i++) {
        int v = tsri_variable_find(&rule->spellings, mapping->offsets[i].variable);
        if (v >= 0 && pattern->numbers >> v & 1)
            values.words[v] = tsri_word_of_number(
                tsri_word_to_number(values.words[v]) + mapping->offsets[i].value, digits[i]);
    }
    tsri_pattern_fill(pattern, &values, renumbered);
    return true;
}

tsr_status tsr_mapping_global_name(const tsr_mapping *mapping, tsr_side side, const char *name,
                                   char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_TRY(tsri_mapping_check_name(mapping, name));
    if (side != TSR_SIDE_SOURCE && side != TSR_SIDE_TARGET)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a side", (int)side);
    char renumbered[TSRI_NAME_BUFFER_BYTES];
    const tsri_rule *rule = NULL;
    if (mapping && mapping->offset_count && (side == TSR_SIDE_SOURCE) == mapping->is_inverted)
        do
            rule = tsri_mapping_next_rule(mapping, rule);
        while (rule && !renumber(mapping, rule, side, name, renumbered));
    *out = tsri_strdup(rule ? renumbered : name);
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}
