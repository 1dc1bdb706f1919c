/* Name patterns. `*` stands for any text, `{layer}` for a number and `{weight|bias}` for one of
 * those words. Each is a variable, which has one value in all the patterns of a rule. */
#ifndef TSRI_MAPPING_PATTERN_H
#define TSRI_MAPPING_PATTERN_H

#include "base/arena.h"

enum {
    TSRI_MAX_VARIABLES = 4, /* Of one rule. */
    TSRI_MAX_PATTERN_BYTES = 256,
    TSRI_MAX_NAME_BYTES = 1024,
    TSRI_NAME_BUFFER_BYTES = 2048, /* Holds a pattern that is filled in from a name. */
    TSRI_NUMBER_BUFFER_BYTES = 24
};

/* Part of a string. */
typedef struct tsri_word {
    const char *text;
    size_t length;
} tsri_word;

/* A word for each variable of a rule: how it is spelt in patterns, or its value. */
typedef struct tsri_variables {
    tsri_word words[TSRI_MAX_VARIABLES];
} tsri_variables;

typedef enum tsri_token_kind {
    TSRI_TOKEN_END,
    TSRI_TOKEN_LITERAL,
    TSRI_TOKEN_ANY,
    TSRI_TOKEN_NUMBER,
    TSRI_TOKEN_CHOICE
} tsri_token_kind;

typedef struct tsri_token {
    tsri_token_kind kind;
    int variable;
    tsri_word word; /* Without braces. */
} tsri_token;

typedef struct tsri_pattern {
    unsigned variables; /* A bit for each one that it has. */
    unsigned numbers;   /* Those that are numbers. */
    tsri_token tokens[2 * TSRI_MAX_VARIABLES + 2];
} tsri_pattern;

/* Borrows `text`, and adds its new variables to `spellings`. */
tsr_status tsri_pattern_parse(const char *text, tsri_variables *spellings, tsri_pattern *out);

/* The variable that is spelt so, without braces, or -1. */
int tsri_variable_find(const tsri_variables *spellings, tsri_word spelling);

/* The values borrow from `name`, which is within the limit. */
bool tsri_pattern_match(const tsri_pattern *pattern, const char *name, tsri_variables *values);

void tsri_pattern_fill(const tsri_pattern *pattern, const tsri_variables *values,
                       char name[TSRI_NAME_BUFFER_BYTES]);

int64_t tsri_word_to_number(tsri_word digits);
tsri_word tsri_word_of_number(int64_t number, char buffer[TSRI_NUMBER_BUFFER_BYTES]);

/* A copy that ends in a zero byte; NULL if the arena fails. */
char *tsri_word_copy(tsri_word word, tsri_arena *arena);

#endif
