/* A mapping as it has been read.
 *
 * Each step has an inverse with the same arguments, so a rule is inverted by swapping its two lists
 * of patterns and running its steps backward. Both directions are kept. */
#ifndef TSRI_MAPPING_MAPPING_H
#define TSRI_MAPPING_MAPPING_H

#include <tessera/mapping.h>

#include "base/json.h"
#include "base/memory.h"
#include "mapping/pattern.h"

enum {
    TSRI_MAX_MAPPING_BYTES = 1 << 20,
    TSRI_MAX_RULES = 1024,
    TSRI_MAX_STEPS = 16,      /* Of one rule. */
    TSRI_MAX_PARTS = 8,       /* Patterns on one side of a rule, or tensors that a step joins. */
    TSRI_MAX_PARAMETERS = 32, /* Of a mapping. */
    TSRI_MAX_OFFSETS = 4,
    TSRI_MAX_OFFSET = 1 << 28,
    TSRI_MAX_ALTERNATIVES = 4,
    TSRI_UNSET = -2 /* A parameter or a number that has no value. */
};

/* A number in a document: the first of some parameters that has a value, or else a constant. */
typedef struct tsri_number {
    int count;
    int parameters[TSRI_MAX_ALTERNATIVES];
    int64_t constant; /* Or TSRI_UNSET. */
} tsri_number;

typedef struct tsri_numbers {
    int count;
    const tsri_number *items;
} tsri_numbers;

/* An operation and its inverse differ in the lowest bit, up to TSRI_TRIM. */
typedef enum tsri_operation {
    TSRI_CONCATENATE,
    TSRI_SPLIT,
    TSRI_INTERLEAVE,
    TSRI_DEINTERLEAVE,
    TSRI_STACK,
    TSRI_UNSTACK,
    TSRI_PAD,
    TSRI_TRIM,
    TSRI_TRANSPOSE,
    TSRI_RESHAPE
} tsri_operation;

extern const char *const tsri_operation_names[TSRI_RESHAPE + 1];

typedef struct tsri_rule_step {
    tsri_operation operation;
    int dim;
    int other_dim; /* Of a transpose. */
    int parts;     /* That it joins or makes. */
    tsri_numbers ratio;
    tsri_number groups;
    tsri_number length; /* Without padding. */
    tsri_number multiple;
    tsri_numbers from; /* Of a reshape; one may be -1. */
    tsri_numbers to;
} tsri_rule_step;

/* One side of a rule. */
typedef struct tsri_patterns {
    int count;
    const tsri_pattern *items;
    int counter; /* The variable that the other side has stacked, or -1. */
} tsri_patterns;

typedef struct tsri_rule {
    int number; /* In the document, from 0. */
    tsri_variables spellings;
    tsri_patterns sides[2]; /* By tsr_side. */
    int step_count;
    tsri_rule_step *steps;
    tsri_number condition;
    bool is_fallback;
} tsri_rule;

/* What the copies of a mapping share. */
typedef struct tsri_rules {
    tsri_refcount references;
    tsri_arena arena;
    const char *text; /* The JSON array. */
    int count;
    tsri_rule *directions[2]; /* As written, and inverted. */
    int parameter_count;
    const char *parameter_names[TSRI_MAX_PARAMETERS];
} tsri_rules;

typedef struct tsri_offset {
    tsri_word variable; /* Borrowed from the rules. */
    int64_t value;
} tsri_offset;

struct tsr_mapping {
    tsri_rules *rules;
    bool is_inverted;
    int64_t parameters[TSRI_MAX_PARAMETERS];
    int offset_count;
    tsri_offset offsets[TSRI_MAX_OFFSETS]; /* Of the side that is written as "to". */
};

typedef struct tsri_builtin {
    const char *name;
    const char *text;
} tsri_builtin;

/* Ends with a NULL name. */
extern const tsri_builtin tsri_builtins[];

/* `file` names the text in messages. */
tsr_status tsri_mapping_read(const char *text, size_t bytes, const char *file, tsr_mapping **out);

/* A count, or true or false. */
tsr_status tsri_parameter_read(const tsri_json *value, int64_t *out);

/* Sets the parameters that have no value from the text of a config. */
tsr_status tsri_mapping_read_config(tsr_mapping *mapping, const char *text);

tsr_status tsri_mapping_set_offset(tsr_mapping *mapping, const char *variable, int64_t offset);

/* Steps through the rules whose conditions hold, in the mapping's direction. Start with NULL; NULL
 * also marks the end. Accepts a NULL mapping. */
const tsri_rule *tsri_mapping_next_rule(const tsr_mapping *mapping, const tsri_rule *rule);

/* TSRI_UNSET if it has no value. */
int64_t tsri_number_value(const tsr_mapping *mapping, const tsri_number *number);

/* Refuses a number that has no value, and says how to give it one. */
tsr_status tsri_number_require(const tsr_mapping *mapping, const tsri_number *number, int64_t *out);

/* The index of the first pattern that matches, or -1. */
int tsri_patterns_match(const tsri_patterns *patterns, const char *name, tsri_variables *values);

/* Refuses a name that is NULL or too long for the mapping. */
tsr_status tsri_mapping_check_name(const tsr_mapping *mapping, const char *name);

#endif
