/* Test data for collectives: each rank's input repeats a short pattern, so that any stretch of any
 * result can be checked at the speed of memcmp(). Sums and products are exact in any order. */
#ifndef CHECK_PATTERN_H
#define CHECK_PATTERN_H

#include "check/number.h"

enum {
    PATTERN_LENGTH = 251 /* A prime, so that a slice in the wrong place is seen. */
};

typedef struct pattern {
    tsr_dtype dtype;
    /* Grouping changes the last bits of an average, and the sign of a complex zero. */
    bool approximate;
    char elements[PATTERN_LENGTH * NUMBER_MAX_BYTES];
} pattern;

/* The input of one of `size` ranks. For a collective that reduces nothing, `op` is TSR_SUM. */
void pattern_of_rank(tsr_dtype dtype, tsr_op op, int size, int rank, pattern *out);

/* The reduction of all their inputs. */
tsr_status pattern_of_total(tsr_dtype dtype, tsr_op op, int size, pattern *out);

/* These work on `count` elements of the endless sequence, from the one at `first`. */
void pattern_fill(const pattern *p, int64_t first, int64_t count, void *data);
int64_t pattern_count_wrong(const pattern *p, int64_t first, int64_t count, const void *data);

#endif
