#include "mapping/pattern.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"

enum {
    MOST_DIGITS = 9,
    MOST_CHOICES = 8
};

int tsri_variable_find(const tsri_variables *spellings, tsri_word spelling)
{
    for (int v = 0; v < TSRI_MAX_VARIABLES; v++) {
        tsri_word known = spellings->words[v];
        if (known.text && known.length == spelling.length &&
            memcmp(known.text, spelling.text, known.length) == 0)
            return v;
    }
    return -1;
}

static tsr_status read_variable(const char *at, tsri_token *token, const char **end)
{
    if (*at == '*') {
        *token = (tsri_token){.kind = TSRI_TOKEN_ANY, .word = {at, 1}};
        *end = at + 1;
        return TSR_OK;
    }
    size_t length = strcspn(at + 1, "{}*");
    if (*at != '{' || at[1 + length] != '}' || length == 0)
        return tsri_fail(TSR_ERR_INVALID, "braces must be as in {layer} or {weight|bias}");
    int choices = 1;
    for (size_t i = 1; i <= length; i++)
        choices += at[i] == '|';
    if (choices > MOST_CHOICES)
        return tsri_fail(TSR_ERR_INVALID, "%d choices; the limit is %d", choices, MOST_CHOICES);
    *token = (tsri_token){.kind = choices > 1 ? TSRI_TOKEN_CHOICE : TSRI_TOKEN_NUMBER,
                          .word = {at + 1, length}};
    *end = at + length + 2;
    return TSR_OK;
}

static tsr_status add_variable(tsri_token *token, tsri_variables *spellings, tsri_pattern *pattern)
{
    int v = tsri_variable_find(spellings, token->word);
    if (v < 0) {
        for (v = 0; v < TSRI_MAX_VARIABLES && spellings->words[v].text;)
            v++;
        if (v == TSRI_MAX_VARIABLES)
            return tsri_fail(TSR_ERR_INVALID, "a rule has at most %d variables", v);
        spellings->words[v] = token->word;
    }
    if (pattern->variables >> v & 1)
        return tsri_fail(TSR_ERR_INVALID, "a pattern has %.*s twice", (int)token->word.length,
                         token->word.text);
    token->variable = v;
    pattern->variables |= 1U << v;
    pattern->numbers |= (unsigned)(token->kind == TSRI_TOKEN_NUMBER) << v;
    return TSR_OK;
}

tsr_status tsri_pattern_parse(const char *text, tsri_variables *spellings, tsri_pattern *out)
{
    *out = (tsri_pattern){0};
    if (!*text || strlen(text) > TSRI_MAX_PATTERN_BYTES)
        return tsri_fail(TSR_ERR_INVALID, "a pattern has 1 to %d bytes", TSRI_MAX_PATTERN_BYTES);
    for (tsri_token *token = out->tokens; *text; token++) {
        size_t length = strcspn(text, "{}*");
        if (length) {
            *token = (tsri_token){.kind = TSRI_TOKEN_LITERAL, .word = {text, length}};
            text += length;
            continue;
        }
        TSRI_TRY(read_variable(text, token, &text));
        TSRI_TRY(add_variable(token, spellings, out));
    }
    return TSR_OK;
}

static bool match_from(const tsri_token *token, const char *name, tsri_variables *values);

static bool match_with(const tsri_token *token, const char *name, size_t length,
                       tsri_variables *values)
{
    values->words[token->variable] = (tsri_word){name, length};
    return match_from(token + 1, name + length, values);
}

static bool match_choice(const tsri_token *token, const char *name, tsri_variables *values)
{
    const char *end = token->word.text + token->word.length;
    for (const char *choice = token->word.text; choice <= end;) {
        size_t length = strcspn(choice, "|}");
        if (strncmp(name, choice, length) == 0 && match_with(token, name, length, values))
            return true;
        choice += length + 1;
    }
    return false;
}

static bool match_from(const tsri_token *token, const char *name, tsri_variables *values)
{
    size_t length = 0;
    switch (token->kind) {
    case TSRI_TOKEN_LITERAL:
        return *name == *token->word.text &&
               strncmp(name, token->word.text, token->word.length) == 0 &&
               match_from(token + 1, name + token->word.length, values);
    case TSRI_TOKEN_ANY:
        while (!match_with(token, name, length, values))
            if (!name[length++])
                return false;
        return true;
    case TSRI_TOKEN_NUMBER: /* With a leading zero, one number would have two names. */
        length = strspn(name, "0123456789");
        return length > 0 && length <= MOST_DIGITS && (*name != '0' || length == 1) &&
               match_with(token, name, length, values);
    case TSRI_TOKEN_CHOICE:
        return match_choice(token, name, values);
    case TSRI_TOKEN_END:
        break;
    }
    return !*name;
}

bool tsri_pattern_match(const tsri_pattern *pattern, const char *name, tsri_variables *values)
{
    return match_from(pattern->tokens, name, values);
}

void tsri_pattern_fill(const tsri_pattern *pattern, const tsri_variables *values,
                       char name[TSRI_NAME_BUFFER_BYTES])
{
    for (const tsri_token *token = pattern->tokens; token->kind != TSRI_TOKEN_END; token++) {
        tsri_word word =
            token->kind == TSRI_TOKEN_LITERAL ? token->word : values->words[token->variable];
        name = mempcpy(name, word.text, word.length);
    }
    *name = '\0';
}

int64_t tsri_word_to_number(tsri_word digits)
{
    int64_t number = 0;
    for (size_t i = 0; i < digits.length; i++)
        number = 10 * number + (digits.text[i] - '0');
    return number;
}

tsri_word tsri_word_of_number(int64_t number, char buffer[TSRI_NUMBER_BUFFER_BYTES])
{
    return (tsri_word){buffer,
                       (size_t)snprintf(buffer, TSRI_NUMBER_BUFFER_BYTES, "%" PRId64, number)};
}

char *tsri_word_copy(tsri_word word, tsri_arena *arena)
{
    char *copy = tsri_arena_alloc(arena, word.length + 1);
    if (copy)
        *(char *)mempcpy(copy, word.text, word.length) = '\0';
    return copy;
}
