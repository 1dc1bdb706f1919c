/* Test data for collectives: each rank's input repeats a short pattern, so that any stretch of any
 * result can be checked at the speed of memcmp(). Sums and products are exact in any order. */
#ifndef CHECK_PATTERN_H
#define CHECK_PATTERN_H

#include "check/number.h"

enum {
    PATTERN_LENGTH = 251 /* A prime, so that a slice in the wrong place is seen. */
};

/* What decides the ranks' inputs. */
typedef struct pattern_spec {
    tsr_dtype dtype;
    tsr_op op; /* TSR_SUM for a collective that reduces nothing. */
    int size;
    bool native; /* Every step may round to `dtype`, and an average may scale each term. */
} pattern_spec;

typedef struct pattern {
    tsr_dtype dtype;
    /* Grouping changes the last bits of an average, and the sign of a complex zero. */
    bool approximate;
    long double scaling_error;
    char elements[PATTERN_LENGTH * NUMBER_MAX_BYTES];
} pattern;

/* The input of one rank. */
void pattern_of_rank(pattern_spec spec, int rank, pattern *out);

/* The reduction of all their inputs. */
tsr_status pattern_of_total(pattern_spec spec, pattern *out);

/* These work on `count` elements of the endless sequence, from the one at `first`. */
void pattern_fill(const pattern *p, int64_t first, int64_t count, void *data);
int64_t pattern_count_wrong(const pattern *p, int64_t first, int64_t count, const void *data);

#endif
