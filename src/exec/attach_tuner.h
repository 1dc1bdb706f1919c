/* Chooses whether a run copies private buffers through the mailboxes or exposes them for
 * cross-memory attach.
 *
 * The mailboxes copy twice, through cache. Attach copies once, but pins every page. Which is faster
 * depends on the machine and on where the system has put the ranks, so a few runs in every period
 * time the two. All ranks try the same one in the same run. A reader takes whatever its sender
 * chose, but a rank that uses both does double work, so each adopts the choice of the lower ranks
 * that send to it.
 *
 * A rank that only sends has no work at all under attach, so it times its whole run, waits and all.
 */
#ifndef TSRI_EXEC_ATTACH_TUNER_H
#define TSRI_EXEC_ATTACH_TUNER_H

#include "base/integer.h"

enum {
    /* Periods grow, since early trials are the likeliest to be misled, by page faults. */
    TSRI_TUNER_FIRST_PERIOD = 16,
    TSRI_TUNER_LONGEST_PERIOD = 256,
    /* The mailboxes, then each way twice: the first run after a switch meets a cold cache. */
    TSRI_TUNER_TRIALS = 5
};

/* All zeros is ready for the first run. */
typedef struct tsri_attach_tuner {
    unsigned period;
    unsigned runs; /* Of this period. */
    bool attach;
    bool chosen; /* Between trials. */
    bool timed;  /* The owner reports this run's work to tsri_attach_tuner_count(). */
    int64_t busy_ns;
    int64_t first_ns;    /* When this run's work began, or 0. */
    int64_t least_ns[2]; /* Of this period's trials, by `attach`. */
} tsri_attach_tuner;

/* Sets `attach` and `timed` for the next run. */
static inline void tsri_attach_tuner_next(tsri_attach_tuner *tuner)
{
    if (tuner->runs == tuner->period) {
        tuner->period = TSRI_MIN(TSRI_MAX(2 * tuner->period, TSRI_TUNER_FIRST_PERIOD),
                                 TSRI_TUNER_LONGEST_PERIOD);
        tuner->runs = 0;
    }
    unsigned run = tuner->runs++;
    if (tuner->timed)
        tuner->least_ns[tuner->attach] = TSRI_MIN(tuner->least_ns[tuner->attach], tuner->busy_ns);
    if (run == 0)
        tuner->least_ns[0] = tuner->least_ns[1] = INT64_MAX;
    tuner->busy_ns = tuner->first_ns = 0;
    tuner->timed = run < TSRI_TUNER_TRIALS;
    if (run == TSRI_TUNER_TRIALS)
        tuner->chosen = tuner->least_ns[1] < tuner->least_ns[0];
    tuner->attach = tuner->timed ? run == 1 || run == 2 : tuner->chosen;
}

/* Counts a stretch of work. `only_sent` is for the last of a run that has received nothing. */
static inline void tsri_attach_tuner_count(tsri_attach_tuner *tuner, int64_t began_ns,
                                           int64_t ended_ns, bool only_sent)
{
    if (!tuner->first_ns)
        tuner->first_ns = began_ns;
    tuner->busy_ns = only_sent ? ended_ns - tuner->first_ns : tuner->busy_ns + ended_ns - began_ns;
}

#endif
