/* Reading a mapping's document. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/status.h"
#include "mapping/mapping.h"

enum {
    MOST_CONSTANT_DIGITS = 18
};

static const char *const document_keys[] = {"version",    "description", "inverse",
                                            "parameters", "offsets",     "rules"};
enum {
    VERSION,
    DESCRIPTION,
    INVERSE,
    PARAMETERS,
    OFFSETS,
    RULES
};

static const char *const rule_keys[] = {"from", "to", "steps", "if", "fallback"};
enum {
    SOURCES,
    TARGETS,
    STEPS,
    CONDITION,
    FALLBACK
};

static const char *const step_keys[] = {"op",   "dim",    "dims",     "ratio", "groups",
                                        "over", "length", "multiple", "from",  "to"};
enum {
    OP,
    DIM,
    DIMS,
    RATIO,
    GROUPS,
    OVER,
    LENGTH,
    MULTIPLE,
    FROM,
    TO
};

const char *const tsri_operation_names[] = {"concatenate", "split",   "interleave", "deinterleave",
                                            "stack",       "unstack", "pad",        "trim",
                                            "transpose",   "reshape"};

/* A bit for each key that an operation takes. */
static unsigned keys_of(tsri_operation operation)
{
    switch (operation) {
    case TSRI_CONCATENATE:
    case TSRI_SPLIT:
        return 1U << DIM | 1U << RATIO;
    case TSRI_INTERLEAVE:
    case TSRI_DEINTERLEAVE:
        return 1U << DIM | 1U << RATIO | 1U << GROUPS;
    case TSRI_STACK:
    case TSRI_UNSTACK:
        return 1U << DIM | 1U << OVER;
    case TSRI_PAD:
    case TSRI_TRIM:
        return 1U << DIM | 1U << LENGTH | 1U << MULTIPLE;
    case TSRI_TRANSPOSE:
        return 1U << DIMS;
    case TSRI_RESHAPE:
        break;
    }
    return 1U << DIM | 1U << FROM | 1U << TO;
}

/* The string lives as long as the rules. */
static tsr_status read_string(tsri_rules *rules, const tsri_json *value, const char **out)
{
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    *out = tsri_word_copy((tsri_word){text, strlen(text)}, &rules->arena);
    free(text);
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}

/* Makes room for the items of an array. */
static tsr_status make_room(tsri_rules *rules, const tsri_json *array, int least, int most,
                            size_t size, int *count, void **out)
{
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    size_t length = tsri_json_length(array);
    if (length < (size_t)least || length > (size_t)most)
        return tsri_json_fail(array, "%zu entries; it takes %d to %d", length, least, most);
    *count = (int)length;
    *out = tsri_arena_alloc(&rules->arena, length * size);
    return *out ? TSR_OK : TSR_ERR_NOMEM;
}

static int find_parameter(const tsri_rules *rules, tsri_word name)
{
    for (int i = 0; i < rules->parameter_count; i++)
        if (strlen(rules->parameter_names[i]) == name.length &&
            strncasecmp(rules->parameter_names[i], name.text, name.length) == 0)
            return i;
    return -1;
}

static tsr_status add_alternative(tsri_rules *rules, tsri_word name, tsri_number *number)
{
    if (!name.length || name.length >= TSRI_JSON_WORD_BYTES ||
        memchr(name.text, ' ', name.length) || number->count == TSRI_MAX_ALTERNATIVES)
        return tsri_fail(TSR_ERR_INVALID,
                         "expected up to %d names of parameters with | between them, each of 1 to "
                         "%d bytes and without spaces",
                         TSRI_MAX_ALTERNATIVES, TSRI_JSON_WORD_BYTES - 1);
    int index = find_parameter(rules, name);
    if (index < 0) {
        if (rules->parameter_count == TSRI_MAX_PARAMETERS)
            return tsri_fail(TSR_ERR_INVALID, "a mapping has at most %d parameters",
                             TSRI_MAX_PARAMETERS);
        index = rules->parameter_count;
        if (!(rules->parameter_names[index] = tsri_word_copy(name, &rules->arena)))
            return TSR_ERR_NOMEM;
        rules->parameter_count++;
    }
    number->parameters[number->count++] = index;
    return TSR_OK;
}

/* An integer, or text such as "num_key_value_heads|num_attention_heads|1". */
static tsr_status read_number(tsri_rules *rules, const tsri_json *value, int64_t least,
                              tsri_number *out)
{
    *out = (tsri_number){.constant = TSRI_UNSET};
    if (value->kind != TSRI_JSON_STRING)
        return tsri_json_integer(value, least, INT64_MAX, &out->constant);
    const char *text;
    TSRI_TRY(read_string(rules, value, &text));
    for (;; text++) {
        tsri_word word = {text, strcspn(text, "|")};
        text += word.length;
        if (!*text && word.length && word.length <= MOST_CONSTANT_DIGITS &&
            strspn(word.text, "0123456789") == word.length)
            out->constant = tsri_word_to_number(word);
        else
            TSRI_TRY(tsri_json_blame(value, add_alternative(rules, word, out)));
        if (!*text)
            return TSR_OK;
    }
}

static tsr_status read_optional(tsri_rules *rules, const tsri_json *value, int64_t otherwise,
                                tsri_number *out)
{
    *out = (tsri_number){.constant = otherwise};
    return value->kind ? read_number(rules, value, 0, out) : TSR_OK;
}

static tsr_status read_numbers(tsri_rules *rules, const tsri_json *array, int64_t least,
                               tsri_numbers *out)
{
    void *room;
    TSRI_TRY(make_room(rules, array, 1, TSRI_MAX_PARTS, sizeof *out->items, &out->count, &room));
    out->items = room;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    int open = 0;
    for (tsri_number *number = room; tsri_json_step(array, &cursor, &item); number++) {
        TSRI_TRY(read_number(rules, &item, least, number));
        if (number->constant == -1 && open++)
            return tsri_json_fail(array, "only one length can be -1");
    }
    return TSR_OK;
}

static tsr_status read_dim(const tsri_json *value, int *out)
{
    int64_t dim = 0;
    if (value->kind)
        TSRI_TRY(tsri_json_integer(value, -TSR_MAX_DIMS, TSR_MAX_DIMS - 1, &dim));
    *out = (int)dim;
    return TSR_OK;
}

static tsr_status read_two_dims(const tsri_json *array, tsri_rule_step *step)
{
    step->dim = -2;
    step->other_dim = -1;
    if (!array->kind)
        return TSR_OK;
    tsri_json first;
    tsri_json second;
    tsri_json_cursor cursor = tsri_json_enter(array);
    if (array->kind != TSRI_JSON_ARRAY || tsri_json_length(array) != 2 ||
        !tsri_json_step(array, &cursor, &first) || !tsri_json_step(array, &cursor, &second))
        return tsri_json_fail(array, "expected two dimensions");
    TSRI_TRY(read_dim(&first, &step->dim));
    return read_dim(&second, &step->other_dim);
}

static tsr_status read_operation(const tsri_json *members, tsri_operation *out)
{
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(&members[OP], word));
    size_t i = 0;
    while (i < TSRI_COUNT(tsri_operation_names) && strcasecmp(word, tsri_operation_names[i]) != 0)
        i++;
    if (i == TSRI_COUNT(tsri_operation_names))
        return tsri_json_fail(&members[OP],
                              "unknown operation \"%s\"; use concatenate, split, interleave, "
                              "deinterleave, stack, unstack, pad, trim, transpose or reshape",
                              word);
    *out = (tsri_operation)i;
    for (size_t key = OP + 1; key < TSRI_COUNT(step_keys); key++)
        if (members[key].kind && !(keys_of(*out) >> key & 1))
            return tsri_json_fail(&members[key], "%s does not take it", tsri_operation_names[i]);
    return TSR_OK;
}

/* Records the variable that a stack or an unstack counts with. */
static tsr_status read_counter(const tsri_json *over, tsr_side side, tsri_rule *rule)
{
    if (rule->sides[TSR_SIDE_SOURCE].counter >= 0 || rule->sides[TSR_SIDE_TARGET].counter >= 0)
        return tsri_json_fail(over, "a rule has at most one stack or unstack");
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(over, word));
    int v = tsri_variable_find(&rule->spellings, (tsri_word){word, strlen(word)});
    if (v < 0 || !(rule->sides[side].items[0].numbers >> v & 1) ||
        rule->sides[!side].items[0].variables >> v & 1)
        return tsri_json_fail(over, "{%s} must be a number in \"%s\", and not in \"%s\"", word,
                              rule_keys[side], rule_keys[!side]);
    rule->sides[side].counter = v;
    return TSR_OK;
}

/* Follows the number of tensors through a step. */
static tsr_status count_parts(const tsri_json *object, const tsri_rule *rule, tsri_rule_step *step,
                              int *count)
{
    if (step->operation > TSRI_DEINTERLEAVE)
        return TSR_OK;
    const char *name = tsri_operation_names[step->operation];
    if (step->operation == TSRI_CONCATENATE || step->operation == TSRI_INTERLEAVE) {
        if (step->ratio.count && step->ratio.count != *count)
            return tsri_json_fail(object, "%s has a ratio of %d for %d tensors", name,
                                  step->ratio.count, *count);
        step->parts = *count;
        *count = 1;
        return TSR_OK;
    }
    if (*count != 1)
        return tsri_json_fail(object, "%s takes one tensor, not %d", name, *count);
    *count = step->parts =
        step->ratio.count ? step->ratio.count : rule->sides[TSR_SIDE_TARGET].count;
    return TSR_OK;
}

static tsr_status read_step(tsri_rules *rules, const tsri_json *object, tsri_rule *rule,
                            tsri_rule_step *step)
{
    tsri_json members[TSRI_COUNT(step_keys)];
    *step = (tsri_rule_step){0};
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(step_keys), step_keys, members));
    TSRI_TRY(read_operation(members, &step->operation));
    TSRI_TRY(read_dim(&members[DIM], &step->dim));
    TSRI_TRY(read_optional(rules, &members[GROUPS], TSRI_UNSET, &step->groups));
    TSRI_TRY(read_optional(rules, &members[LENGTH], TSRI_UNSET, &step->length));
    TSRI_TRY(read_optional(rules, &members[MULTIPLE], 1, &step->multiple));
    if (members[RATIO].kind)
        TSRI_TRY(read_numbers(rules, &members[RATIO], 1, &step->ratio));
    switch (step->operation) {
    case TSRI_STACK:
        return read_counter(&members[OVER], TSR_SIDE_SOURCE, rule);
    case TSRI_UNSTACK:
        return read_counter(&members[OVER], TSR_SIDE_TARGET, rule);
    case TSRI_TRANSPOSE:
        return read_two_dims(&members[DIMS], step);
    case TSRI_RESHAPE:
        TSRI_TRY(read_numbers(rules, &members[FROM], -1, &step->from));
        return read_numbers(rules, &members[TO], -1, &step->to);
    default:
        return TSR_OK;
    }
}

static tsr_status read_steps(tsri_rules *rules, const tsri_json *array, tsri_rule *rule, int *count)
{
    void *room;
    TSRI_TRY(
        make_room(rules, array, 0, TSRI_MAX_STEPS, sizeof *rule->steps, &rule->step_count, &room));
    rule->steps = room;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (tsri_rule_step *step = room; tsri_json_step(array, &cursor, &item); step++) {
        TSRI_TRY(read_step(rules, &item, rule, step));
        TSRI_TRY(count_parts(&item, rule, step, count));
    }
    return TSR_OK;
}

static tsr_status read_pattern(tsri_rules *rules, const tsri_json *value, tsri_rule *rule,
                               tsri_pattern *out)
{
    const char *text;
    TSRI_TRY(read_string(rules, value, &text));
    return tsri_json_blame(value, tsri_pattern_parse(text, &rule->spellings, out));
}

/* One pattern, or an array of them. */
static tsr_status read_patterns(tsri_rules *rules, const tsri_json *value, tsri_rule *rule,
                                tsri_patterns *out)
{
    *out = (tsri_patterns){.count = 1, .counter = -1};
    void *room;
    if (value->kind != TSRI_JSON_ARRAY) {
        out->items = room = tsri_arena_alloc(&rules->arena, sizeof *out->items);
        return room ? read_pattern(rules, value, rule, room) : TSR_ERR_NOMEM;
    }
    TSRI_TRY(make_room(rules, value, 1, TSRI_MAX_PARTS, sizeof *out->items, &out->count, &room));
    out->items = room;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(value);
    for (tsri_pattern *pattern = room; tsri_json_step(value, &cursor, &item); pattern++) {
        TSRI_TRY(read_pattern(rules, &item, rule, pattern));
        if (pattern->variables != out->items[0].variables)
            return tsri_json_fail(&item, "the patterns of a list must have the same variables");
    }
    return TSR_OK;
}

/* Each side's names must follow from the other's. */
static tsr_status check_variables(const tsri_json *object, const tsri_rule *rule)
{
    for (int side = 0; side < 2; side++) {
        unsigned only =
            rule->sides[side].items[0].variables & ~rule->sides[!side].items[0].variables;
        for (int v = 0; v < TSRI_MAX_VARIABLES; v++)
            if (only >> v & 1 && v != rule->sides[side].counter)
                return tsri_json_fail(object, "only \"%s\" has %.*s, and no step stacks over it",
                                      rule_keys[side], (int)rule->spellings.words[v].length,
                                      rule->spellings.words[v].text);
    }
    return TSR_OK;
}

static tsr_status read_rule(tsri_rules *rules, const tsri_json *object, tsri_rule *rule)
{
    tsri_json members[TSRI_COUNT(rule_keys)];
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(rule_keys), rule_keys, members));
    TSRI_TRY(read_patterns(rules, &members[SOURCES], rule, &rule->sides[TSR_SIDE_SOURCE]));
    TSRI_TRY(read_patterns(rules, &members[TARGETS], rule, &rule->sides[TSR_SIDE_TARGET]));
    TSRI_TRY(read_optional(rules, &members[CONDITION], 1, &rule->condition));
    if (members[FALLBACK].kind)
        TSRI_TRY(tsri_json_bool(&members[FALLBACK], &rule->is_fallback));
    int count = rule->sides[TSR_SIDE_SOURCE].count;
    if (members[STEPS].kind)
        TSRI_TRY(read_steps(rules, &members[STEPS], rule, &count));
    if (count != rule->sides[TSR_SIDE_TARGET].count)
        return tsri_json_fail(object, "the steps give %d tensor%s, but \"to\" names %d", count,
                              count == 1 ? "" : "s", rule->sides[TSR_SIDE_TARGET].count);
    return check_variables(object, rule);
}

static tsr_status invert_rule(const tsri_rule *rule, tsri_arena *arena, tsri_rule *out)
{
    *out = *rule;
    out->sides[TSR_SIDE_SOURCE] = rule->sides[TSR_SIDE_TARGET];
    out->sides[TSR_SIDE_TARGET] = rule->sides[TSR_SIDE_SOURCE];
    out->steps = tsri_arena_alloc(arena, (size_t)rule->step_count * sizeof *out->steps);
    if (!out->steps)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < rule->step_count; i++) {
        const tsri_rule_step *step = &rule->steps[rule->step_count - 1 - i];
        out->steps[i] = *step;
        out->steps[i].from = step->to;
        out->steps[i].to = step->from;
        if (step->operation <= TSRI_TRIM)
            out->steps[i].operation = (tsri_operation)(step->operation ^ 1U);
    }
    return TSR_OK;
}

static tsr_status read_rules(tsri_rules *rules, const tsri_json *array)
{
    void *room;
    TSRI_TRY(
        make_room(rules, array, 0, TSRI_MAX_RULES, 2 * sizeof(tsri_rule), &rules->count, &room));
    rules->directions[0] = room;
    rules->directions[1] = rules->directions[0] + rules->count;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (int i = 0; tsri_json_step(array, &cursor, &item); i++) {
        (void)snprintf(item.path, sizeof item.path, "rules[%d]", i);
        rules->directions[0][i] = (tsri_rule){.number = i};
        TSRI_TRY(read_rule(rules, &item, &rules->directions[0][i]));
        TSRI_TRY(invert_rule(&rules->directions[0][i], &rules->arena, &rules->directions[1][i]));
    }
    tsri_word text = {array->begin, (size_t)(array->end - array->begin)};
    rules->text = tsri_word_copy(text, &rules->arena);
    return rules->text ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status set_parameter(tsr_mapping *mapping, const char *name, int64_t value)
{
    int index = find_parameter(mapping->rules, (tsri_word){name, strlen(name)});
    if (index < 0)
        return tsri_fail(TSR_ERR_INVALID, "no rule uses %.64s", name);
    if (mapping->parameters[index] != TSRI_UNSET)
        return tsri_fail(TSR_ERR_INVALID, "duplicate key \"%.64s\"", name);
    mapping->parameters[index] = value;
    return TSR_OK;
}

static tsr_status set_offset(tsr_mapping *mapping, const char *variable, int64_t value)
{
    const int count = mapping->offset_count;
    TSRI_TRY(tsri_mapping_set_offset(mapping, variable, value));
    return mapping->offset_count > count
               ? TSR_OK
               : tsri_fail(TSR_ERR_INVALID, "duplicate key \"%.64s\"", variable);
}

/* Reads an object whose members are counts. */
static tsr_status read_settings(tsr_mapping *mapping, const tsri_json *object,
                                tsr_status (*set)(tsr_mapping *, const char *, int64_t))
{
    if (object->kind)
        TSRI_TRY(tsri_json_expect(object, TSRI_JSON_OBJECT));
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (tsri_json_step(object, &cursor, &key) && tsri_json_step(object, &cursor, &value)) {
        char *name;
        int64_t count = 0;
        TSRI_TRY(tsri_parameter_read(&value, &count));
        TSRI_TRY(tsri_json_string(&key, &name));
        tsr_status status = set(mapping, name, count);
        free(name);
        TSRI_TRY(tsri_json_blame(&key, status));
    }
    return TSR_OK;
}

static tsr_status read_document(const tsri_json *document, tsr_mapping *mapping)
{
    tsri_json members[TSRI_COUNT(document_keys)];
    TSRI_TRY(tsri_json_check_version(document, 1));
    TSRI_TRY(tsri_json_members(document, TSRI_COUNT(document_keys), document_keys, members));
    if (!(mapping->rules = tsri_calloc(1, sizeof *mapping->rules)))
        return TSR_ERR_NOMEM;
    TSRI_TRY(read_rules(mapping->rules, &members[RULES]));
    if (members[INVERSE].kind)
        TSRI_TRY(tsri_json_bool(&members[INVERSE], &mapping->is_inverted));
    for (int i = 0; i < TSRI_MAX_PARAMETERS; i++)
        mapping->parameters[i] = TSRI_UNSET;
    TSRI_TRY(read_settings(mapping, &members[PARAMETERS], set_parameter));
    return read_settings(mapping, &members[OFFSETS], set_offset);
}

tsr_status tsri_mapping_read(const char *text, size_t bytes, const char *file, tsr_mapping **out)
{
    if (bytes > TSRI_MAX_MAPPING_BYTES)
        return tsri_fail(TSR_ERR_INVALID, "%s: a mapping has at most %d bytes, not %zu", file,
                         TSRI_MAX_MAPPING_BYTES, bytes);
    tsri_json document;
    TSRI_TRY(tsri_json_parse(text, bytes, file, &document));
    tsr_mapping *mapping = tsri_calloc(1, sizeof *mapping);
    if (!mapping)
        return TSR_ERR_NOMEM;
    tsr_status status = read_document(&document, mapping);
    if (status == TSR_OK)
        *out = mapping;
    else
        tsr_mapping_destroy(mapping);
    return status;
}
