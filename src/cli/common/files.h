/* Reading and writing whole files. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include "base/file.h"

/* The name of a file in messages: "-" is standard input. */
const char *file_label(const char *path);

/* Reads at most 256 MiB, and leaves room for a zero. Release `text` with free(), even after a
 * failure. */
tsr_status file_read(const char *path, char **text, size_t *bytes);

/* The length of the byte-order mark that the text starts with, if any. */
size_t file_mark_bytes(const char *text, size_t bytes);

/* Finds out early, without touching the file, whether file_save_text() is likely to be refused. */
tsr_status file_check_writable(const char *path);

/* Replaces a file with the text and a newline, by tsri_file_replace(). */
tsr_status file_save_text(const char *path, const char *text);

bool file_is_same(const char *a, const char *b);

#endif
