#include "checkpoint/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/config_stage.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/open.h"

#define PREFIX ".tessera-save-"

/* A list: the name that each staged file will take, then "", then the other files at stake. */
#define JOURNAL "journal"
#define FINAL_INDEX "index"
#define STAGED_INDEX "staged-index" /* It points into the staging directory. */

enum {
    OPEN_DIRECTORY = O_RDONLY | O_DIRECTORY | O_CLOEXEC
};

typedef struct staged_name {
    char text[40];
} staged_name;

static staged_name name_staged(size_t file)
{
    staged_name name;
    (void)snprintf(name.text, sizeof name.text, "%zu.safetensors", file);
    return name;
}

int tsri_staging_open_file(const tsri_staging *staging, size_t file, int flags)
{
    return openat(staging->directory, name_staged(file).text, O_WRONLY | O_CLOEXEC | flags, 0666);
}

/* A file system that cannot sync a directory says EINVAL. */
static tsr_status sync_directory(const tsri_staging *staging, int directory)
{
    return fsync(directory) == 0 || errno == EINVAL ? TSR_OK
                                                    : tsri_file_fail("sync", staging->path);
}

static tsr_status read_journal(int directory, tsri_text *journal)
{
    return tsri_io_read_file(directory, JOURNAL, TSRI_MAX_HEADER_BYTES, &journal->data,
                             &journal->length);
}

/* An index may name any file, but a sweep removes only weights, and none in another directory. */
static bool may_remove(const char *name)
{
    return !fnmatch("*.safetensors", name, FNM_PATHNAME) ||
           !fnmatch("extra-*.tensors", name, FNM_PATHNAME) || !strcmp(name, TSRI_INDEX_FILE);
}

static bool is_in_use(const char *directory, const tsri_text *live)
{
    for (const char *name = NULL; (name = tsri_list_next(live, name));)
        if (strncmp(name, directory, strlen(directory)) == 0)
            return true;
    return false;
}

/* Whether a save has put its single file or an index in the folder. */
static bool has_moved_root(int directory, const tsri_text *journal)
{
    if (strcmp(journal->data, TSRI_SINGLE_FILE) == 0)
        return !tsri_io_exists(directory, name_staged(0).text);
    return !tsri_io_exists(directory, FINAL_INDEX) || !tsri_io_exists(directory, STAGED_INDEX);
}

/* Removes what a save has put in the folder or replaced, unless it is `live`; NULL stands for any
 * file. Until the root has moved, a name in the journal may still be someone else's file. False if
 * the staging directory must stay. */
static bool remove_journalled(int folder, const char *save, int directory, const tsri_text *live)
{
    tsri_text journal = {0};
    bool is_done = read_journal(directory, &journal) == TSR_OK;
    bool has_replaced = is_done && has_moved_root(directory, &journal);
    size_t file = 0;
    for (const char *name = NULL;
         is_done && (name = tsri_list_next(&journal, name)) && (*name || has_replaced); file++) {
        if (may_remove(name) &&
            (has_replaced || !tsri_io_exists(directory, name_staged(file).text)))
            is_done = live && (tsri_list_has(live, name) || unlinkat(folder, name, 0) == 0 ||
                               errno == ENOENT);
    }
    free(journal.data);
    return is_done && (!has_replaced || (live && !is_in_use(save, live)));
}

/* A save that has no journal has nothing outside its directory. The journal goes first, since it is
 * read by which of the staged files are gone. */
static void sweep_one(int folder, const char *name, const tsri_text *live)
{
    int directory = openat(folder, name, OPEN_DIRECTORY | O_NOFOLLOW);
    tsri_text files = {0};
    if (directory >= 0 &&
        (!tsri_io_exists(directory, JOURNAL) || (remove_journalled(folder, name, directory, live) &&
                                                 unlinkat(directory, JOURNAL, 0) == 0)) &&
        tsri_io_list(directory, "*", &files) == TSR_OK) {
        for (const char *file = NULL; (file = tsri_list_next(&files, file));)
            (void)unlinkat(directory, file, 0);
        (void)unlinkat(folder, name, AT_REMOVEDIR);
    }
    free(files.data);
    tsri_io_close(directory);
}

void tsri_staging_sweep(const tsri_staging *staging)
{
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    tsri_text saves = {0};
    tsri_text live = {0};
    if (tsri_io_list(staging->folder, PREFIX "*", &saves) == TSR_OK && saves.length) {
        /* A commit must be on the disk before the files that it replaced leave it. */
        bool is_known =
            sync_directory(staging, staging->folder) == TSR_OK &&
            tsri_checkpoint_files(staging->folder, staging->path, false, &live) == TSR_OK;
        for (const char *name = NULL; (name = tsri_list_next(&saves, name));)
            sweep_one(staging->folder, name, is_known ? &live : NULL);
    }
    free(saves.data);
    free(live.data);
    (void)tsr_fail(TSR_OK, "%s", message);
}

/* Makes a directory and those above it, so that they outlast a power cut. */
static tsr_status make_folder(const char *path)
{
    if (access(path, F_OK) == 0 || errno != ENOENT || !*path)
        return TSR_OK; /* Opening it tells what is wrong. */
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s", path);
    const char *parent = dirname(copy);
    if (strcmp(parent, path) != 0)
        TSRI_TRY(make_folder(parent));
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return tsri_file_fail("make the directory", path);
    int above = open(parent, OPEN_DIRECTORY); /* It may be closed to readers. */
    tsr_status status =
        above < 0 || fsync(above) == 0 || errno == EINVAL ? TSR_OK : tsri_file_fail("sync", parent);
    tsri_io_close(above);
    return status;
}

tsr_status tsri_staging_create(tsri_staging *staging)
{
    TSRI_TRY(make_folder(staging->path));
    staging->folder = open(staging->path, OPEN_DIRECTORY);
    if (staging->folder < 0)
        return tsri_file_fail("open the folder", staging->path);
    /* Some network file systems have no such locks. */
    if (flock(staging->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return tsri_fail(TSR_ERR_INVALID, "%s: another save to this folder is under way",
                         staging->path);
    staging->is_locked = true;
    tsri_staging_sweep(staging);
    (void)snprintf(staging->name, sizeof staging->name, PREFIX "%016" PRIx64,
                   tsri_hash((uint64_t)getpid(), (uint64_t)tsri_now_ns()));
    if (mkdirat(staging->folder, staging->name, 0777) != 0 ||
        (staging->directory = openat(staging->folder, staging->name, OPEN_DIRECTORY)) < 0)
        return tsri_file_fail("write in", staging->path);
    return TSR_OK;
}

tsr_status tsri_staging_join(tsri_staging *staging)
{
    staging->folder = open(staging->path, OPEN_DIRECTORY);
    if (staging->folder >= 0 &&
        (staging->directory = openat(staging->folder, staging->name, OPEN_DIRECTORY)) >= 0)
        return TSR_OK;
    if (errno == ENOENT)
        return tsri_fail(TSR_ERR_SYSTEM,
                         "%s is not the folder that rank 0 saves to; all ranks must share one",
                         staging->path);
    return tsri_file_fail("open the folder", staging->path);
}

/* Releases the text. */
static tsr_status write_note(const tsri_staging *staging, const char *name, tsri_text *text)
{
    tsr_status status = tsri_io_write_file(staging->directory, name, text);
    free(text->data);
    return status == TSR_OK ? TSR_OK
                            : tsri_fail(status, "%s/%s/%s: %s", staging->path, staging->name, name,
                                        tsr_last_error());
}

static tsr_status write_index(const tsri_staging *staging, const tsr_checkpoint *catalog,
                              bool is_staged)
{
    tsri_text text = {0};
    tsri_index_print(catalog, is_staged ? staging->name : NULL, &text);
    if (text.length <= TSRI_MAX_HEADER_BYTES)
        return write_note(staging, is_staged ? STAGED_INDEX : FINAL_INDEX, &text);
    free(text.data);
    return tsri_fail(TSR_ERR_INVALID, "%s: the index would pass the limit of %d bytes",
                     staging->path, TSRI_MAX_HEADER_BYTES);
}

tsr_status tsri_staging_seal(const tsri_staging *staging, const tsr_checkpoint *catalog)
{
    if (strcmp(catalog->files[0].name, TSRI_SINGLE_FILE) != 0) {
        TSRI_TRY(write_index(staging, catalog, false));
        TSRI_TRY(write_index(staging, catalog, true));
    }
    tsri_text journal = {0};
    for (size_t i = 0; i < catalog->file_count; i++)
        tsri_list_add(&journal, catalog->files[i].name);
    tsri_list_add(&journal, "");
    tsri_list_add(&journal, TSRI_INDEX_FILE);
    /* A damaged checkpoint is replaced too, with as many of its files as are known. */
    journal.failed |=
        tsri_checkpoint_files(staging->folder, staging->path, true, &journal) == TSR_ERR_NOMEM;
    TSRI_TRY(write_note(staging, JOURNAL, &journal));
    return sync_directory(staging, staging->directory);
}

/* Whoever removes rank 0's mark has the commit to itself. */
tsr_status tsri_staging_arrive(const tsri_staging *staging, int rank, int ranks, bool *is_last)
{
    char mark[32];
    (void)snprintf(mark, sizeof mark, "done-%d", rank);
    int descriptor = openat(staging->directory, mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return tsri_file_fail("write in", staging->path);
    (void)close(descriptor);
    tsri_text marks = {0};
    (void)tsri_io_list(staging->directory, "done-*", &marks);
    for (const char *name = NULL; (name = tsri_list_next(&marks, name));)
        ranks--;
    free(marks.data);
    *is_last = ranks == 0 && unlinkat(staging->directory, "done-0", 0) == 0;
    return TSR_OK;
}

tsr_status tsri_staging_move_in(const tsri_staging *staging, const char *staged, const char *name)
{
    if (renameat(staging->directory, staged, staging->folder, name) == 0)
        return TSR_OK;
    return tsri_io_blame(staging->path, name, tsri_io_fail("replace"));
}

/* What a root stands on is on the disk before the root is. */
static tsr_status replace_root(const tsri_staging *staging, const char *staged, const char *root)
{
    TSRI_TRY(sync_directory(staging, staging->folder));
    TSRI_TRY(tsri_staging_move_in(staging, staged, root));
    return sync_directory(staging, staging->folder);
}

/* A single file hides an index, so if there is one, its removal is the commit. */
static tsr_status commit_index(const tsri_staging *staging, const char *staged)
{
    TSRI_TRY(replace_root(staging, staged, TSRI_INDEX_FILE));
    if (!tsri_io_exists(staging->folder, TSRI_SINGLE_FILE))
        return TSR_OK;
    if (unlinkat(staging->folder, TSRI_SINGLE_FILE, 0) != 0)
        return tsri_io_blame(staging->path, TSRI_SINGLE_FILE, tsri_io_fail("remove"));
    return sync_directory(staging, staging->folder);
}

/* For shards whose names the earlier checkpoint may be using. The save is committed where it lies.
 * Giving it the usual names is then only tidying, which a file system may not allow. */
static tsr_status commit_staged(const tsri_staging *staging, const tsri_text *journal,
                                size_t shards)
{
    TSRI_TRY(commit_index(staging, STAGED_INDEX));
    const char *name = NULL;
    for (size_t i = 0; i < shards; i++) {
        name = tsri_list_next(journal, name);
        (void)unlinkat(staging->folder, name, 0);
        if (linkat(staging->directory, name_staged(i).text, staging->folder, name, 0) != 0)
            return TSR_OK;
    }
    (void)replace_root(staging, FINAL_INDEX, TSRI_INDEX_FILE);
    return TSR_OK;
}

/* With no index, readers take all the numbered files, so new ones must not appear among them. */
static bool has_loose_shards(int folder)
{
    tsri_text names = {0};
    bool found = !tsri_io_exists(folder, TSRI_INDEX_FILE) &&
                 (tsri_io_list(folder, "*-of-*.safetensors", &names) != TSR_OK || names.length);
    free(names.data);
    return found;
}

static tsr_status commit(const tsri_staging *staging, const tsri_text *journal)
{
    size_t shards = 0;
    bool is_taken = false;
    const char *name = NULL;
    /* An extra file's name says what is in it, so it replaces nothing but its equal. */
    for (size_t i = 0; (name = tsri_list_next(journal, name)) && *name; i++) {
        if (fnmatch("extra-*", name, 0) == 0) {
            TSRI_TRY(tsri_staging_move_in(staging, name_staged(i).text, name));
        } else {
            shards++;
            is_taken |= tsri_io_exists(staging->folder, name);
        }
    }
    if (shards == 1)
        return replace_root(staging, name_staged(0).text, TSRI_SINGLE_FILE);
    if (is_taken || has_loose_shards(staging->folder))
        return commit_staged(staging, journal, shards);
    name = NULL;
    for (size_t i = 0; i < shards; i++) {
        name = tsri_list_next(journal, name);
        TSRI_TRY(tsri_staging_move_in(staging, name_staged(i).text, name));
    }
    return commit_index(staging, FINAL_INDEX);
}

/* Each rename of a root syncs the folder first, and so the mark. */
static tsr_status commit_with_config(const tsri_staging *staging, const tsri_text *journal)
{
    bool is_marked;
    TSRI_TRY(tsri_config_mark(staging, &is_marked));
    tsr_status status = commit(staging, journal);
    if (is_marked && status != TSR_OK && !has_moved_root(staging->directory, journal))
        tsri_config_restore(staging);
    if (!is_marked || status != TSR_OK)
        return status;
    TSRI_TRY(tsri_config_commit(staging));
    return sync_directory(staging, staging->folder);
}

tsr_status tsri_staging_commit(const tsri_staging *staging)
{
    tsri_text journal = {0};
    tsr_status status =
        tsri_io_blame(staging->path, staging->name, read_journal(staging->directory, &journal));
    if (status == TSR_OK)
        status = commit_with_config(staging, &journal);
    free(journal.data);
    if (status == TSR_OK)
        tsri_staging_sweep(staging);
    return status;
}

/* Closing the folder would not do, since a forked child may have it open too. */
void tsri_staging_unlock(tsri_staging *staging)
{
    if (staging->is_locked)
        (void)flock(staging->folder, LOCK_UN);
    staging->is_locked = false;
}

void tsri_staging_close(tsri_staging *staging)
{
    tsri_staging_unlock(staging);
    tsri_io_close(staging->directory);
    tsri_io_close(staging->folder);
    *staging = TSRI_STAGING_INIT(staging->path);
}
