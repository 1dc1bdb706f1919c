/* How a save takes the place of a folder's checkpoint, whole or not at all.
 *
 * The new files are written in a staging directory inside the folder, with a journal of the names
 * that they will take and of the files that they replace. Readers start from the single file, or
 * else the index, so one rename or removal of those commits the save. A sweep then removes whatever
 * a save has moved in or replaced and the folder's checkpoint does not use, so it serves after a
 * commit, a failure and a kill alike. */
#ifndef TSRI_CHECKPOINT_STAGING_H
#define TSRI_CHECKPOINT_STAGING_H

#include "checkpoint/catalog.h"

typedef struct tsri_staging {
    const char *path; /* Of the folder; borrowed. */
    int folder;       /* -1 until it is open, as is `directory`. */
    int directory;
    bool is_locked;
    char name[32];
} tsri_staging;

#define TSRI_STAGING_INIT(folder_path) ((tsri_staging){(folder_path), -1, -1, false, ""})

/* For one rank: makes the folder, locks it against other saves, sweeps it and makes the staging
 * directory. */
tsr_status tsri_staging_create(tsri_staging *staging);

/* For the other ranks, once they have the name. */
tsr_status tsri_staging_join(tsri_staging *staging);

/* Opens a staged file for writing, by its index in the catalog. Fails as open() does. */
int tsri_staging_open_file(const tsri_staging *staging, size_t file, int flags);

/* Writes the journal and the index, once the files have their names. */
tsr_status tsri_staging_seal(const tsri_staging *staging, const tsr_checkpoint *catalog);

/* Notes that a rank has synced all that it writes. `is_last` is set on at most one rank, and only
 * when all have. A file system that caches its listings may leave it set on none. */
tsr_status tsri_staging_arrive(const tsri_staging *staging, int rank, int ranks, bool *is_last);

/* Renames a staged file into the folder. A link there is replaced, and not written through. */
tsr_status tsri_staging_move_in(const tsri_staging *staging, const char *staged, const char *name);

/* For any one rank, once the staging is sealed and synced: commits the save, and sweeps. */
tsr_status tsri_staging_commit(const tsri_staging *staging);

/* Does what it can, and keeps this thread's message. No rank may still be committing. */
void tsri_staging_sweep(const tsri_staging *staging);

void tsri_staging_unlock(tsri_staging *staging);
void tsri_staging_close(tsri_staging *staging);

#endif
