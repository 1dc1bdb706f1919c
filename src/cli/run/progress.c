#include "run/progress.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    QUIET_NS = 500000000,
    REFRESH_NS = 100000000
};

uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

progress progress_start(size_t job_count)
{
    return (progress){
        .enabled = isatty(STDERR_FILENO), .start_ns = monotonic_ns(), .job_count = job_count};
}

void progress_show(progress *line, const char *activity, size_t step, size_t steps,
                   const char *name)
{
    const uint64_t now = line->enabled ? monotonic_ns() : 0;
    if (!line->enabled || now - line->start_ns < QUIET_NS ||
        (line->visible && activity == line->activity && now - line->shown_ns < REFRESH_NS))
        return;
    char count[48] = "";
    if (steps > 1)
        snprintf(count, sizeof count, " %zu/%zu", step + 1, steps);
    fprintf(stderr, "\r\033[K[%zu/%zu] %s%s %.40s", line->job, line->job_count, activity, count,
            name);
    line->visible = true;
    line->activity = activity;
    line->shown_ns = now;
}

void progress_clear(progress *line)
{
    if (line->visible)
        fputs("\r\033[K", stderr);
    line->visible = false;
}
