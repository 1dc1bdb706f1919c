/* Counts what the solutions that were checked have really done. */
#ifndef TESTS_GRAPH_VALUES_COVERAGE_H
#define TESTS_GRAPH_VALUES_COVERAGE_H

#include "graph_values/sample.h"

enum {
    MOST_FEATURES = 80
};

/* All zeros is empty. A feature is listed once it has been looked for, even if it was not found. */
typedef struct coverage {
    int count;
    const char *names[MOST_FEATURES];
    long times[MOST_FEATURES];
} coverage;

void coverage_add(const sample *s, const tsr_solution *solution, coverage *to);

#endif
