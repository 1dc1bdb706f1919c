/* Minimising a sum of tables over discrete variables, by bucket elimination.
 *
 * Variables are removed one at a time. The factors that mention one, its *bucket*, are replaced by
 * a *message*: their least sum for each setting of their other variables. A bucket that would be
 * too large is split into mini-buckets, whose messages are lower bounds. Either way the messages
 * then guide a branch and bound, whose first leaf is the minimum if no bucket was split.
 *
 * Buckets with the same tables in the same pattern share one message. */
#ifndef TSRI_GRAPH_ELIMINATION_H
#define TSRI_GRAPH_ELIMINATION_H

#include "graph/memo.h"

enum {
    TSRI_MAX_SCOPE = 24 /* The variables of one factor. */
};

typedef struct tsri_variable tsri_variable;

/* All zeros is a problem with no variables. */
typedef struct tsri_elimination {
    tsri_memo memo; /* Its arena holds everything else too. */
    int count;
    int *sizes;  /* The number of values of each variable; 1 until the caller sets it. */
    int *values; /* The current setting. */
    tsri_variable *variables;
    int *order; /* Those that have been eliminated. */
    int eliminated;
    double constant; /* After elimination, a lower bound on the sum. */
    uint64_t work;   /* Entries read to make the messages. */
} tsri_elimination;

tsr_status tsri_elimination_open(int variable_count, tsri_elimination *out);
void tsri_elimination_close(tsri_elimination *e);

/* Adds a factor. Its variables are distinct and have at least two values each, and the first varies
 * fastest in `table`, which is borrowed. An entry may be INFINITY. */
tsr_status tsri_elimination_add(tsri_elimination *e, int count, const int *scope,
                                const double *table);

tsr_status tsri_elimination_run(tsri_elimination *e);

/* Is given a setting of all the variables. It may lower the bound. */
typedef tsr_status (*tsri_setting_visit)(void *user, const int *values, double *bound);

/* Visits the settings whose sums are below the bound, the most promising first. It stops after
 * `most_settings` of them, or as much work, and `finished` is then false. */
tsr_status tsri_elimination_visit(tsri_elimination *e, double bound, uint64_t most_settings,
                                  tsri_setting_visit visit, void *user, bool *finished);

#endif
