/* Files of results: a row of JSON for each size, with mscclpp-test's keys. */
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include <jansson.h>
#include <stdio.h>

#include <tessera/algorithm.h>

typedef struct result_row {
    tsr_collective collective;
    int kernel;
    int ranks;
    int ranks_per_node;
    size_t size; /* As asked for, before it is cut to whole elements. */
    const char *algorithm;
    double us;
    double baseline_us;   /* 0 if none was timed. */
    double bandwidth;     /* GB/s. */
    double bus_bandwidth; /* GB/s. */
} result_row;

/* Opens a file for results_append(). */
tsr_status results_open(const char *path, FILE **out);
tsr_status results_append(FILE *file, const char *path, const result_row *row);

/* Adds a file's rows to an object, each under a key such as "allreduce kernel=0 ranks=2 ...", in
 * place of any earlier one. Other programs write such files too, so unknown keys are ignored. */
tsr_status results_read(const char *path, json_t *rows);

/* A row's member, in any letter case; NULL if it is absent. */
json_t *results_member(json_t *row, const char *key);

#endif
