#include "checkpoint/bar.h"

#include <stdio.h>
#include <unistd.h>

#include "common/print.h"
#include "common/timing.h"

static const double refresh_seconds = 0.1;
static const char full[] = "####################";

bar bar_start(const char *activity)
{
    return (bar){activity, isatty(STDERR_FILENO), .start = timing_seconds()};
}

tsr_status bar_show(void *user, uint64_t done, uint64_t total)
{
    bar *line = user;
    const double now = line->enabled ? timing_seconds() : 0;
    if (!line->enabled || !done || (line->visible && now - line->shown < refresh_seconds))
        return TSR_OK;
    const int width = sizeof full - 1;
    const double share = (double)done / (double)total;
    fprintf(stderr, "\r\033[K%s [%-*.*s] %3d%% of %s, %.0f s left", line->activity, width,
            (int)(share * width), full, (int)(share * 100), format_bytes((double)total).text,
            (now - line->start) * (1 / share - 1));
    line->visible = true;
    line->shown = now;
    return TSR_OK;
}

void bar_clear(bar *line)
{
    if (line->visible)
        fputs("\r\033[K", stderr);
    line->visible = false;
}
