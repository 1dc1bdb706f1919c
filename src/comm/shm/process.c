#include "comm/shm/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STATE_FIELD = 3,
    THREADS_FIELD = 20,
    START_TIME_FIELD = 22
};

typedef struct process {
    bool ended; /* Its parent has yet to wait for it. */
    uint64_t start_time;
} process;

static bool read_process(pid_t pid, process *out)
{
    char text[512];
    (void)snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    const char *at = strrchr(text, ')'); /* The name before it may hold anything. */
    for (int field = STATE_FIELD; at && (at = strchr(at, ' ')); field++) {
        at++;
        if (field == STATE_FIELD)
            out->ended = *at == 'Z' || *at == 'X';
        if (field == THREADS_FIELD) /* The state is only the first thread's. */
            out->ended &= strtol(at, NULL, 10) <= 1;
        if (field == START_TIME_FIELD) {
            out->start_time = strtoull(at, NULL, 10);
            return true;
        }
    }
    return false;
}

uint64_t tsri_process_start_time(pid_t pid)
{
    process found = {0};
    return read_process(pid, &found) ? found.start_time : 0;
}

bool tsri_process_has_ended(pid_t pid, uint64_t start_time)
{
    process found = {0};
    if (!read_process(pid, &found))
        return kill(pid, 0) != 0 && errno == ESRCH;
    return found.ended || (start_time && found.start_time != start_time);
}
