/* Files that are replaced whole or not at all. */
#ifndef TSRI_TRACE_FILE_H
#define TSRI_TRACE_FILE_H

#include <stdio.h>

#include <tessera/base.h>

/* Returns false if it ran out of memory. It need not check its writes. */
typedef bool (*tsri_file_writer)(FILE *file, const void *source);

/* A path that names a device, a pipe or a link is written through, not replaced. */
tsr_status tsri_file_replace(const char *path, tsri_file_writer writer, const void *source);

/* Makes a directory and those above it. Other ranks may be doing the same. */
tsr_status tsri_make_directories(const char *path);

/* Fails with "cannot VERB PATH: " and the meaning of errno. */
tsr_status tsri_fail_on_file(const char *verb, const char *path);

#endif
