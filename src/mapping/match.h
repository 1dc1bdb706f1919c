/* Finding the sources that a rule takes. */
#ifndef TSRI_MAPPING_MATCH_H
#define TSRI_MAPPING_MATCH_H

#include "base/table.h"
#include "mapping/mapping.h"

enum {
    TSRI_MAX_STACK = 1 << 14 /* Tensors that a step stacks or unstacks. */
};

/* One use of a rule, such as that on one layer. */
typedef struct tsri_match {
    const tsri_rule *rule;
    tsri_variables values;
    const char *key;                 /* The name of its first source. */
    size_t rows;                     /* How many it stacks, or 1; 0 if it lacks a source. */
    const tsr_tensor_info **sources; /* By row, then pattern. */
    const char *missing;             /* The first name that was sought in vain, or NULL. */
    bool has_any_source;
    void *user;
} tsri_match;

/* It borrows the mapping, the sources and the names that it is asked about. */
typedef struct tsri_matcher {
    const tsr_mapping *mapping;
    tsri_table sources; /* By name. */
    tsri_table matches;
    tsri_arena arena;
} tsri_matcher;

void tsri_matcher_finish(tsri_matcher *matcher);

/* Tables of tensors by name. `earlier` receives the one that already has the name, which stays, or
 * else NULL. */
tsr_status tsri_names_add(tsri_table *table, const tsr_tensor_info *info,
                          const tsr_tensor_info **earlier);
const tsr_tensor_info *tsri_names_find(const tsri_table *table, const char *name);

/* The one match of a rule with these values of its variables, whatever a counter's is. */
tsr_status tsri_matcher_find(tsri_matcher *matcher, const tsri_rule *rule,
                             const tsri_variables *values, tsri_match **out);

/* The first rule, other than a fallback, that has a pattern for a name on one side; or NULL. */
const tsri_rule *tsri_first_rule_for(const tsr_mapping *mapping, tsr_side side, const char *name,
                                     tsri_variables *values);

/* The number that the counter of a side has, or 0 if there is none. */
size_t tsri_row_of(const tsri_patterns *patterns, const tsri_variables *values);

void tsri_match_name(const tsri_match *match, tsr_side side, size_t row, int pattern,
                     char name[TSRI_NAME_BUFFER_BYTES]);

#endif
