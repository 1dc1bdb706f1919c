/* A progress bar over bytes, shown if standard error is a terminal. */
#ifndef CLI_BAR_H
#define CLI_BAR_H

#include <tessera/base.h>

typedef struct bar {
    const char *activity;
    bool enabled;
    bool visible;
    double start;
    double shown;
} bar;

bar bar_start(const char *activity);

/* A tsr_progress_report whose `user` is the bar. */
tsr_status bar_show(void *user, uint64_t done, uint64_t total);

/* Call before other output. */
void bar_clear(bar *line);

#endif
