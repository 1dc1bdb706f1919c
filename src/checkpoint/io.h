/* Whole reads and writes. Nothing is mapped, so a short file or a bad disk is an error and never a
 * signal. A message gives only the cause, and the caller adds the file's name. */
#ifndef TSRI_CHECKPOINT_IO_H
#define TSRI_CHECKPOINT_IO_H

#include <sys/stat.h>

#include "base/text.h"

/* Fails with "cannot VERB it: " and the meaning of errno. */
tsr_status tsri_io_fail(const char *verb);

/* Puts "FOLDER/NAME: " before this thread's message. */
tsr_status tsri_io_blame(const char *folder, const char *name, tsr_status status);

/* Refuses what is not a regular file, without waiting for a pipe. `out` is -1 after a failure. */
tsr_status tsri_io_open(int directory, const char *name, struct stat *facts, int *out);

/* Accepts -1. */
void tsri_io_close(int descriptor);

tsr_status tsri_io_read(int descriptor, void *data, size_t bytes, uint64_t offset);
tsr_status tsri_io_write(int descriptor, const void *data, size_t bytes, uint64_t offset);

/* Reads a file of at most `limit` bytes, and adds a zero. Release `text` with free(), even after a
 * failure. */
tsr_status tsri_io_read_file(int directory, const char *name, size_t limit, char **text,
                             size_t *bytes);

/* Makes a new file with the text, and syncs it. */
tsr_status tsri_io_write_file(int directory, const char *name, const tsri_text *text);

/* Whether there is such an entry. An error other than its absence counts as one. */
bool tsri_io_exists(int directory, const char *name);

/* A list of names is a text in which each ends in a zero. */
void tsri_list_add(tsri_text *names, const char *name);
bool tsri_list_has(const tsri_text *names, const char *name);
tsr_status tsri_list_sort(tsri_text *names);

/* The name after `name`, or the first after NULL; NULL after the last. */
const char *tsri_list_next(const tsri_text *names, const char *name);

/* Appends the entries of a directory that match a shell pattern. Only a dot in the pattern
 * matches a leading one. */
tsr_status tsri_io_list(int directory, const char *pattern, tsri_text *names);

#endif
