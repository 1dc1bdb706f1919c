/* What `tessera infer` found for a case, and the ways to print it. */
#ifndef CLI_INFER_H
#define CLI_INFER_H

#include <tessera/cases.h>

#include "common/print.h"

typedef struct inference {
    const tsr_case *source;
    const char *method; /* How the strategies were found, for people. */
    /* One for each operator of a chain; for a lone operator, the best first. */
    const tsr_strategies *strategies;
    size_t ranked; /* How many of a lone operator's to list; 0 unless it was searched. */
    const tsr_plan_opts *plan_opts;
} inference;

/* The figures of the chosen strategies, added up; the first's inputs and the last's output. */
tsr_strategy inference_total(const inference *found);

tsr_status inference_print_text(const inference *found);
tsr_status inference_print_json(const inference *found);

/* A graph's solution, under its case's name. With `folds`, rows that repeat are printed once. */
tsr_status solution_print_text(const char *name, const tsr_solution *solution, bool folds);
tsr_status solution_print_json(const char *name, const tsr_solution *solution);
tsr_status solution_print_dot(const char *name, const tsr_solution *solution);

/* A layout object, as a case file has it; NULL for want of memory. */
json_t *layout_object(const tsr_layout *layout);

#endif
