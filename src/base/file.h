/* Files that are replaced whole or not at all.
 *
 * The program compiles file.c too, so it may use only libc and the public headers. */
#ifndef TSRI_BASE_FILE_H
#define TSRI_BASE_FILE_H

#include <stdio.h>

#include <tessera/base.h>

/* Returns false if it ran out of memory. It need not check its writes. */
typedef bool (*tsri_file_writer)(FILE *file, const void *source);

/* Writes a temporary file and renames it. A file that is replaced keeps its permissions. A link, a
 * pipe or a device is written through, not replaced. */
tsr_status tsri_file_replace(const char *path, tsri_file_writer writer, const void *source);

/* Makes a directory and those above it. Other ranks may be doing the same. */
tsr_status tsri_make_directories(const char *path);

/* Fails with "cannot VERB PATH: " and the meaning of errno. */
tsr_status tsri_file_fail(const char *verb, const char *path);

#endif
