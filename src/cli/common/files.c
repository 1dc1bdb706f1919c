#include "common/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = 256 << 20
};

const char *file_label(const char *path)
{
    return strcmp(path, "-") ? path : "standard input";
}

static tsr_status read_stream(FILE *stream, const char *label, char **text, size_t *bytes)
{
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(*text, capacity + 1);
        if (!grown)
            return tsr_fail(TSR_ERR_NOMEM, "no memory to read %s", label);
        *text = grown;
        *bytes += fread(grown + *bytes, 1, capacity + 1 - *bytes, stream);
        if (ferror(stream))
            return tsri_file_fail("read", label);
        if (*bytes <= capacity)
            return TSR_OK;
        if (capacity >= MAX_FILE_BYTES)
            return tsr_fail(TSR_ERR_INVALID, "%s is larger than the limit of %d MiB", label,
                            MAX_FILE_BYTES >> 20);
    }
}

tsr_status file_read(const char *path, char **text, size_t *bytes)
{
    *text = NULL;
    *bytes = 0;
    FILE *stream = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    if (!stream)
        return tsri_file_fail("open", path);
    const tsr_status status = read_stream(stream, file_label(path), text, bytes);
    if (stream != stdin)
        fclose(stream);
    return status;
}

size_t file_mark_bytes(const char *text, size_t bytes)
{
    return bytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

tsr_status file_check_writable(const char *path)
{
    struct stat info;
    if (stat(path, &info) == 0) {
        errno = EISDIR;
        return !S_ISDIR(info.st_mode) && access(path, W_OK) == 0 ? TSR_OK
                                                                 : tsri_file_fail("write", path);
    }
    const char *slash = strrchr(path, '/');
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    return *path && access(directory, W_OK) == 0 ? TSR_OK : tsri_file_fail("write", path);
}

static bool write_line(FILE *file, const void *text)
{
    fputs(text, file);
    fputc('\n', file);
    return true;
}

tsr_status file_save_text(const char *path, const char *text)
{
    return tsri_file_replace(path, write_line, text);
}

bool file_is_same(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
