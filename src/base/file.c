#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

tsr_status tsri_file_fail(const char *verb, const char *path)
{
    char buffer[128];
    tsr_status status = errno == ENOMEM ? TSR_ERR_NOMEM : TSR_ERR_SYSTEM;
    return tsr_fail(status, "cannot %s %s: %s", verb, path,
                    strerror_r(errno, buffer, sizeof buffer));
}

typedef struct owned_file {
    FILE *file; /* Unbuffered. */
    pid_t owner;
} owned_file;

/* A child that is forked meanwhile flushes its copy of the buffer when it exits. */
static ssize_t write_as_owner(void *cookie, const char *data, size_t bytes)
{
    const owned_file *owned = cookie;
    return (ssize_t)(getpid() == owned->owner ? fwrite(data, 1, bytes, owned->file) : bytes);
}

/* Gives the errno of a failure, or 0. */
static int write_buffered(FILE *file, tsri_file_writer writer, const void *source)
{
    (void)setvbuf(file, NULL, _IONBF, 0);
    owned_file owned = {file, getpid()};
    FILE *buffered = fopencookie(&owned, "w", (cookie_io_functions_t){.write = write_as_owner});
    if (!buffered)
        return ENOMEM;
    bool complete = writer(buffered, source);
    int error = ferror(buffered) || fflush(buffered) ? errno : complete ? 0 : ENOMEM;
    (void)fclose(buffered);
    return error;
}

/* Closes `file`, which may be NULL. A failure sets errno. */
static bool write_file(FILE *file, tsri_file_writer writer, const void *source)
{
    if (!file)
        return false;
    int error = write_buffered(file, writer, source);
    if (fclose(file) && !error)
        return false;
    errno = error;
    return !error;
}

/* The name is unlike the file's own, because PyTorch's analyser would open a leftover whose name
 * had "rank_" in it or ended in a digit. */
static void name_temporary(const char *path, char *out, size_t bytes)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    const char *slash = strrchr(path, '/');
    (void)snprintf(out, bytes, "%.*s.%lx-%lx-%lx.part", slash ? (int)(slash + 1 - path) : 0, path,
                   (unsigned long)gettid(), (unsigned long)now.tv_sec, (unsigned long)now.tv_nsec);
}

tsr_status tsri_file_replace(const char *path, tsri_file_writer writer, const void *source)
{
    struct stat old;
    bool exists = lstat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return write_file(fopen(path, "we"), writer, source) ? TSR_OK
                                                             : tsri_file_fail("write", path);
    char temporary[PATH_MAX + 64];
    name_temporary(path, temporary, sizeof temporary);
    FILE *file = fopen(temporary, "wxe");
    if (!file)
        return tsri_file_fail("write", path);
    if (exists) /* This fails on a file system without permissions, where none can be lost. */
        (void)fchmod(fileno(file), old.st_mode & ACCESSPERMS);
    if (write_file(file, writer, source) && rename(temporary, path) == 0)
        return TSR_OK;
    tsr_status status = tsri_file_fail("write", path);
    (void)unlink(temporary);
    return status;
}

tsr_status tsri_make_directories(const char *path)
{
    char above[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof above)
        return tsr_fail(TSR_ERR_INVALID, "the path %.64s... is too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        (void)snprintf(above, sizeof above, "%.*s", (int)end, path);
        if (mkdir(above, 0777) != 0 && errno != EEXIST)
            return tsri_file_fail("make the directory", above);
    }
    return TSR_OK;
}
