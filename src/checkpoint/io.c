#include "checkpoint/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/status.h"

tsr_status tsri_io_fail(const char *verb)
{
    return tsri_file_fail(verb, "it") == TSR_ERR_NOMEM ? TSR_ERR_NOMEM : TSR_ERR_SYSTEM;
}

tsr_status tsri_io_blame(const char *folder, const char *name, tsr_status status)
{
    return status == TSR_OK ? TSR_OK
                            : tsri_fail(status, "%s/%.200s: %s", folder, name, tsr_last_error());
}

tsr_status tsri_io_open(int directory, const char *name, struct stat *facts, int *out)
{
    *out = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*out < 0)
        return tsri_io_fail("open");
    tsr_status status = fstat(*out, facts) == 0 ? TSR_OK : tsri_io_fail("read");
    if (status == TSR_OK && S_ISREG(facts->st_mode))
        return TSR_OK;
    (void)close(*out);
    *out = -1;
    return status == TSR_OK ? tsri_fail(TSR_ERR_INVALID, "not a regular file") : status;
}

void tsri_io_close(int descriptor)
{
    if (descriptor >= 0)
        (void)close(descriptor);
}

tsr_status tsri_io_read(int descriptor, void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count =
            pread(descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return tsri_io_fail("read");
        if (count == 0)
            return tsri_fail(TSR_ERR_INVALID, "the file is cut short before byte %" PRIu64,
                             offset + done);
        done += count > 0 ? (size_t)count : 0;
    }
    return TSR_OK;
}

tsr_status tsri_io_write(int descriptor, const void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count =
            pwrite(descriptor, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return tsri_io_fail("write");
        done += count > 0 ? (size_t)count : 0;
    }
    return TSR_OK;
}

tsr_status tsri_io_read_file(int directory, const char *name, size_t limit, char **text,
                             size_t *bytes)
{
    *text = NULL;
    struct stat facts;
    int descriptor;
    TSRI_TRY(tsri_io_open(directory, name, &facts, &descriptor));
    *bytes = (size_t)facts.st_size;
    tsr_status status = TSR_ERR_NOMEM;
    if (*bytes > limit)
        status = tsri_fail(TSR_ERR_INVALID, "larger than the limit of %zu bytes", limit);
    else if ((*text = tsri_calloc(*bytes + 1, 1)))
        status = tsri_io_read(descriptor, *text, *bytes, 0);
    (void)close(descriptor);
    return status;
}

tsr_status tsri_io_write_file(int directory, const char *name, const tsri_text *text)
{
    if (text->failed)
        return TSR_ERR_NOMEM;
    int descriptor = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return tsri_io_fail("make");
    tsr_status status = tsri_io_write(descriptor, text->data, text->length, 0);
    if (status == TSR_OK && fsync(descriptor) != 0)
        status = tsri_io_fail("sync");
    (void)close(descriptor);
    return status;
}

bool tsri_io_exists(int directory, const char *name)
{
    struct stat facts;
    return fstatat(directory, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

void tsri_list_add(tsri_text *names, const char *name)
{
    tsri_text_add_bytes(names, name, strlen(name) + 1);
}

const char *tsri_list_next(const tsri_text *names, const char *name)
{
    size_t at = name ? (size_t)(name - names->data) + strlen(name) + 1 : 0;
    return at < names->length && memchr(names->data + at, 0, names->length - at) ? names->data + at
                                                                                 : NULL;
}

bool tsri_list_has(const tsri_text *names, const char *name)
{
    for (const char *other = NULL; (other = tsri_list_next(names, other));)
        if (strcmp(other, name) == 0)
            return true;
    return false;
}

tsr_status tsri_io_list(int directory, const char *pattern, tsri_text *names)
{
    int descriptor = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = descriptor < 0 ? NULL : fdopendir(descriptor);
    for (const struct dirent *entry; stream && (errno = 0, entry = readdir(stream));)
        if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
            tsri_list_add(names, entry->d_name);
    tsr_status status = !stream || errno ? tsri_io_fail("list") : TSR_OK;
    if (stream)
        (void)closedir(stream);
    else
        tsri_io_close(descriptor);
    return names->failed ? TSR_ERR_NOMEM : status;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

tsr_status tsri_list_sort(tsri_text *names)
{
    size_t count = 0;
    for (const char *name = NULL; (name = tsri_list_next(names, name));)
        count++;
    const char **order = (const char **)tsri_calloc(count, sizeof *order);
    if (!order)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < count; i++)
        order[i] = tsri_list_next(names, i ? order[i - 1] : NULL);
    qsort((void *)order, count, sizeof *order, by_name);
    tsri_text sorted = {0};
    for (size_t i = 0; i < count; i++)
        tsri_list_add(&sorted, order[i]);
    free((void *)order);
    free(names->data);
    *names = sorted;
    return sorted.failed ? TSR_ERR_NOMEM : TSR_OK;
}
