/* Reading and writing whole files. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <tessera/base.h>

/* The name of a file in messages: "-" is standard input. */
const char *file_label(const char *path);

/* Reads at most 256 MiB. Release `text` with free(), even after a failure. */
tsr_status file_read(const char *path, char **text, size_t *bytes);

/* The length of the byte-order mark that the text starts with, if any. */
size_t file_mark_bytes(const char *text, size_t bytes);

/* Finds out early, without touching the file, whether file_replace() is likely to be refused. */
tsr_status file_check_writable(const char *path);

/* Writes the text and a newline. A plain file is replaced whole or not at all, and keeps its
 * permissions; a link, a pipe or a device is written through. */
tsr_status file_replace(const char *path, const char *text);

bool file_is_same(const char *a, const char *b);

/* Fails with "cannot VERB PATH: " and the meaning of errno. */
tsr_status file_fail(const char *verb, const char *path);

#endif
