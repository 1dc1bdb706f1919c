/* What an oracle expects of each element; shared by the filling and the verifying halves. */
#ifndef CHECK_EXPECTED_H
#define CHECK_EXPECTED_H

#include "check/holding.h"
#include "check/oracle.h"
#include "check/terms.h"

typedef struct given_value {
    number value; /* In the target type. */
    long double slack;
} given_value;

struct oracle {
    tsr_move move;
    terms_recipe recipe;
    term_levels target_levels;
    bool is_plain_copy; /* No Partial on either side, and no cast. */
    const void *const *inputs;
    given_value *given; /* For each global element, or NULL if values are generated. */
};

/* Writes `count` expected elements of the target type, from the global position `first` on. */
void oracle_expect(const oracle *check, int64_t first, int64_t count, char *out);

/* Writes "[2, 5]" for a row-major global position. */
void oracle_name_index(const oracle *check, int64_t element, char *text, size_t capacity);

#endif
