/* Whether an executor stages private buffers or lends them by cross-memory attach.
 *
 * Staging copies twice, through cache; attach copies once, but pins every page. Which is faster
 * depends on the machine and on where the system has put the ranks, so a few runs in every period
 * time the two. All ranks try the same one in the same run. A reader takes whatever its sender
 * chose, but a rank that both stages and attaches does double work, so each adopts the choice of
 * the lower ranks that send to it. */
#ifndef TSRI_RESHARD_RUN_METHOD_H
#define TSRI_RESHARD_RUN_METHOD_H

#include "base/integer.h"

enum {
    /* Periods grow, since early trials are the likeliest to be misled, by page faults. */
    TSRI_METHOD_FIRST_PERIOD = 16,
    TSRI_METHOD_LONGEST_PERIOD = 256,
    /* Staged, then each twice in a row: after a switch, the first run meets a cold cache. */
    TSRI_METHOD_TRIALS = 5
};

/* All zeros is ready for the first run. */
typedef struct tsri_method {
    unsigned period;
    unsigned runs; /* Of this period. */
    bool attach;
    bool chosen; /* Between trials. */
    bool timed;  /* The owner adds this run's working time, not its waits, to `busy_ns`. */
    int64_t busy_ns;
    int64_t least_ns[2]; /* Of this period's trials, by `attach`. */
} tsri_method;

/* Sets `attach` and `timed` for the next run. */
static inline void tsri_method_next(tsri_method *method)
{
    if (method->runs == method->period) {
        method->period = TSRI_MIN(TSRI_MAX(2 * method->period, TSRI_METHOD_FIRST_PERIOD),
                                  TSRI_METHOD_LONGEST_PERIOD);
        method->runs = 0;
    }
    unsigned run = method->runs++;
    if (method->timed)
        method->least_ns[method->attach] =
            TSRI_MIN(method->least_ns[method->attach], method->busy_ns);
    if (run == 0)
        method->least_ns[0] = method->least_ns[1] = INT64_MAX;
    method->busy_ns = 0;
    method->timed = run < TSRI_METHOD_TRIALS;
    if (run == TSRI_METHOD_TRIALS)
        method->chosen = method->least_ns[1] < method->least_ns[0];
    method->attach = method->timed ? run == 1 || run == 2 : method->chosen;
}

#endif
