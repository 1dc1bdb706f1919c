/* Output that the verbs share. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include <tessera/plan.h>

#include "common/json_line.h"

typedef struct short_text {
    char text[176];
} short_text;

/* "512 B", "1.50 MiB". */
short_text format_bytes(double bytes);

/* "8x8", "scalar". */
short_text format_shape(int ndim, const int64_t *shape);

/* Prints "[S0, R] on 2x4", with no newline. */
void print_layout(const tsr_layout *layout);

/* The names of the communicating steps, as a JSON array. */
json_t *plan_collectives(const tsr_plan *plan);

/* Reports a refused case: a result line, or a message on standard error. */
void print_refusal(bool json, const char *name, const char *error);

/* What the ranks did to each other is a failure; anything else kept the program from an answer. */
int exit_status_of(tsr_status status);

/* Prints the last error, and returns the exit status of `status`. */
int print_failure(const char *verb, tsr_status status);

#endif
