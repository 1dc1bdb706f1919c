/* One line on a terminal that says what a long run is doing. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <tessera/base.h>

/* All zeros shows nothing. */
typedef struct progress {
    bool enabled;
    bool visible;
    double start;
    size_t job; /* From 1. */
    size_t job_count;
    const char *activity;
    double shown;
} progress;

/* Enabled if standard error is a terminal. */
progress progress_start(size_t job_count);

/* Shows "[2/11] verifying 3/8 q_proj", once the program has run for half a second. */
void progress_show(progress *line, const char *activity, size_t step, size_t steps,
                   const char *name);

/* Call before other output. */
void progress_clear(progress *line);

#endif
