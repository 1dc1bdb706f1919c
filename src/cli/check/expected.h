/* What an oracle expects of each element; shared by the filling and the verifying halves. */
#ifndef CHECK_EXPECTED_H
#define CHECK_EXPECTED_H

#include "check/holding.h"
#include "check/oracle.h"
#include "check/terms.h"

typedef struct given_value {
    number value; /* In the target type. */
    long double slack;
    long double native_slack; /* Infinite if any result will do. */
} given_value;

struct oracle {
    tsr_move move;
    terms_recipe recipe;
    term_levels target_levels;
    bool is_plain_copy; /* No Partial on either side, and no cast. */
    bool allows_native; /* See oracle_allow_native_reductions(). */
    const void *const *inputs;
    given_value *given; /* For each global element, or NULL if values are generated. */
};

/* Writes `count` expected elements of the target type, from the global position `first` on. */
void oracle_expect(const oracle *check, int64_t first, int64_t count, char *out);

/* How far the element at a global position may be from what is expected. */
long double oracle_slack(const oracle *check, int64_t element);

/* Writes "[2, 5]" for a row-major global position. */
void oracle_name_index(const oracle *check, int64_t element, char *text, size_t capacity);

#endif
