#include "run/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "common/timing.h"

static const double quiet_seconds = 0.5;
static const double refresh_seconds = 0.1;

progress progress_start(size_t job_count)
{
    return (progress){
        .enabled = isatty(STDERR_FILENO), .start = timing_seconds(), .job_count = job_count};
}

void progress_show(progress *line, const char *activity, size_t step, size_t steps,
                   const char *name)
{
    const double now = line->enabled ? timing_seconds() : 0;
    if (!line->enabled || now - line->start < quiet_seconds ||
        (line->visible && activity == line->activity && now - line->shown < refresh_seconds))
        return;
    char count[48] = "";
    if (steps > 1)
        snprintf(count, sizeof count, " %zu/%zu", step + 1, steps);
    fprintf(stderr, "\r\033[K[%zu/%zu] %s%s %.40s", line->job, line->job_count, activity, count,
            name);
    line->visible = true;
    line->activity = activity;
    line->shown = now;
}

void progress_clear(progress *line)
{
    if (line->visible)
        fputs("\r\033[K", stderr);
    line->visible = false;
}
