/* The file that `tune` keeps, with an entry for each topology. */
#ifndef CLI_TUNING_FILE_H
#define CLI_TUNING_FILE_H

#include <jansson.h>

#include <tessera/base.h>

/* Reads what is there already. Refuses a file that is not understood or cannot be written, so that
 * no work is wasted. Release `out` with json_decref(), even after a failure. */
tsr_status tuning_file_open(const char *path, json_t **out);

/* A new entry for the topology, in place of any that the file has; NULL with no memory. */
json_t *tuning_file_new_entry(json_t *file, const char *topology);

tsr_status tuning_file_save(const char *path, const json_t *file);

#endif
