#include "trace/file.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/status.h"

tsr_status tsri_fail_on_file(const char *verb, const char *path)
{
    char buffer[128];
    tsr_status status = errno == ENOMEM ? TSR_ERR_NOMEM : TSR_ERR_SYSTEM;
    return tsri_fail(status, "cannot %s %s: %s", verb, path,
                     strerror_r(errno, buffer, sizeof buffer));
}

static bool write_file(const char *path, const char *mode, tsri_file_writer writer,
                       const void *source)
{
    FILE *file = fopen(path, mode);
    if (!file)
        return false;
    bool complete = writer(file, source);
    int error = ferror(file) || fflush(file) ? errno : complete ? 0 : ENOMEM;
    if (fclose(file) && !error)
        return false;
    errno = error;
    return !error;
}

tsr_status tsri_file_replace(const char *path, tsri_file_writer writer, const void *source)
{
    struct stat existing;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return write_file(path, "we", writer, source) ? TSR_OK : tsri_fail_on_file("write", path);

    /* PyTorch's analyser would open a leftover whose name had "rank_" in it or ended in a digit. */
    const char *slash = strrchr(path, '/');
    char partial[PATH_MAX + 64];
    (void)snprintf(partial, sizeof partial, "%.*s.%lx-%lx.part",
                   slash ? (int)(slash + 1 - path) : 0, path, (unsigned long)gettid(),
                   (unsigned long)tsri_now_ns());
    if (write_file(partial, "wxe", writer, source) && rename(partial, path) == 0)
        return TSR_OK;
    tsr_status status = tsri_fail_on_file("write", path);
    (void)unlink(partial);
    return status;
}

tsr_status tsri_make_directories(const char *path)
{
    char above[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof above)
        return tsri_fail(TSR_ERR_INVALID, "the path %.64s... is too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        (void)snprintf(above, sizeof above, "%.*s", (int)end, path);
        if (mkdir(above, 0777) != 0 && errno != EEXIST)
            return tsri_fail_on_file("make the directory", above);
    }
    return TSR_OK;
}
