/* What planning each case alone gives. A model repeats a few moves thousands of times, and a plan
 * takes time for each rank, so equal moves are planned once. */
#ifndef CLI_OUTCOMES_H
#define CLI_OUTCOMES_H

#include <jansson.h>

#include "cases/cases.h"
#include "common/gpu_work.h"

typedef struct wanted_figures {
    bool totals;
    bool gpu_work;
    int rank; /* As for gpu_work_of(). */
} wanted_figures;

typedef struct plan_figures {
    tsr_cost cost;
    gpu_work gpu;
    json_t *collectives; /* Release it with json_decref(). */
} plan_figures;

tsr_status plan_figures_of(const tsr_plan *plan, wanted_figures wanted, plan_figures *out);

typedef struct outcomes {
    const case_list *cases;
    const tsr_plan_opts *opts;
    wanted_figures wanted;
    size_t *move_of;       /* By case: an index into `moves`. */
    struct outcome *moves; /* One for each distinct move. */
    size_t move_count;
} outcomes;

/* Borrows `cases` and `opts`. Call outcomes_close() even after a failure. */
tsr_status outcomes_open(const case_list *cases, const tsr_plan_opts *opts, wanted_figures wanted,
                         outcomes *out);
void outcomes_close(outcomes *all);

/* NULL, with the message set, if the case is refused. The figures are zero unless wanted. */
const plan_figures *outcomes_at(outcomes *all, size_t index);

#endif
