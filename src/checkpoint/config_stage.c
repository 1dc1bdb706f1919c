#include "checkpoint/config_stage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/config.h"
#include "checkpoint/io.h"
#include "checkpoint/weights.h"

#define OLD "config-old"
#define MARKED "config-marked"
#define NEW "config-new"

/* Release `text` with free(). It is NULL if the file cannot be read. */
static tsr_status read_text(int directory, const char *name, char **text)
{
    size_t bytes;
    tsr_status status = tsri_io_read_file(directory, name, TSRI_MAX_HEADER_BYTES, text, &bytes);
    if (status != TSR_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}

/* Whether the model has parts of quantised weights that are saved as plain tensors. Only the
 * caller's config can tell their scheme. */
static bool has_loose_parts(const tsr_checkpoint *catalog)
{
    for (size_t i = 0; i < catalog->stored_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        if (!tensor->owner && !tensor->listed.is_extra &&
            (tensor->listed.weight || tsri_looks_like_values(tensor) ||
             strstr(tensor->listed.info.name, "weight_scale")))
            return true;
    }
    return false;
}

/* A config that fits is kept, since it may say more than Tessera's would, as of activations. */
static tsr_status is_untrue(int folder, const tsr_checkpoint *catalog, bool *out)
{
    tsri_config config;
    TSRI_TRY(tsri_config_read(folder, &config));
    bool has_weights = false;
    bool fits = true;
    for (size_t i = 0; i < catalog->weight_count && fits; i++) {
        if (!catalog->weights[i]->parts[TSRI_ROLE_VALUES]->listed.is_extra) {
            has_weights = true;
            TSRI_TRY(tsri_weight_fits(catalog->weights[i], &config, &fits));
        }
    }
    *out = has_weights ? !fits : config.count > 0;
    return TSR_OK;
}

static tsr_status stage(const tsri_staging *staging, const char *name, const char *head,
                        const char *body)
{
    tsri_text text = {0};
    tsri_text_add(&text, "%s%s", head, body);
    tsr_status status = tsri_io_write_file(staging->directory, name, &text);
    free(text.data);
    struct stat facts; /* A file system without permissions has none to lose. */
    if (status == TSR_OK && fstatat(staging->folder, TSRI_CONFIG_FILE, &facts, 0) == 0)
        (void)fchmodat(staging->directory, name, facts.st_mode & ACCESSPERMS, 0);
    return tsri_io_blame(staging->path, TSRI_CONFIG_FILE, status);
}

static tsr_status stage_texts(const tsri_staging *staging, const tsr_checkpoint *catalog,
                              bool changes_schemes, const char *old)
{
    const bool is_unfinished = tsri_config_is_unfinished(old);
    const char *body = old + (is_unfinished ? strlen(TSRI_UNFINISHED_LINE) : 0);
    bool rewrites = changes_schemes;
    if (!rewrites && !has_loose_parts(catalog) && !(rewrites = is_unfinished))
        TSRI_TRY(is_untrue(staging->folder, catalog, &rewrites));
    if (!rewrites && !is_unfinished)
        return TSR_OK;
    char *revised = NULL;
    tsr_status status = rewrites ? tsr_checkpoint_config(catalog, body, &revised) : TSR_OK;
    if (status != TSR_OK)
        return tsri_fail(status,
                         "cannot set the " TSRI_CONFIG_KEY " of %s/" TSRI_CONFIG_FILE ": %s",
                         staging->path, tsr_last_error());
    if ((status = stage(staging, OLD, "", old)) == TSR_OK &&
        (status = stage(staging, MARKED, TSRI_UNFINISHED_LINE, body)) == TSR_OK)
        status = stage(staging, NEW, "", rewrites ? revised : body);
    tsr_text_free(revised);
    return status;
}

tsr_status tsri_config_stage(const tsri_staging *staging, const tsr_checkpoint *catalog,
                             bool changes_schemes)
{
    if (!tsri_io_exists(staging->folder, TSRI_CONFIG_FILE))
        return TSR_OK;
    char *old;
    tsr_status status = read_text(staging->folder, TSRI_CONFIG_FILE, &old);
    if (status == TSR_OK)
        status = stage_texts(staging, catalog, changes_schemes, old);
    else if (status == TSR_ERR_NOMEM || changes_schemes || catalog->weight_count)
        status = tsri_io_blame(staging->path, TSRI_CONFIG_FILE, status);
    else
        status = TSR_OK; /* A plain save does not depend on the config. */
    free(old);
    return status;
}

/* The caller of a save in the background may have written another config since, which stays. */
tsr_status tsri_config_mark(const tsri_staging *staging, bool *is_marked)
{
    *is_marked = false;
    if (!tsri_io_exists(staging->directory, NEW) ||
        !tsri_io_exists(staging->folder, TSRI_CONFIG_FILE))
        return TSR_OK;
    char *old;
    char *now = NULL;
    tsr_status status = read_text(staging->directory, OLD, &old);
    if (status == TSR_OK)
        status = read_text(staging->folder, TSRI_CONFIG_FILE, &now);
    status = tsri_io_blame(staging->path, TSRI_CONFIG_FILE, status);
    if (old && now && strcmp(old, now) == 0) {
        status = tsri_staging_move_in(staging, MARKED, TSRI_CONFIG_FILE);
        *is_marked = status == TSR_OK;
    }
    free(old);
    free(now);
    return status;
}

tsr_status tsri_config_commit(const tsri_staging *staging)
{
    tsr_status status =
        unlinkat(staging->folder, TSRI_MODELOPT_FILE, 0) == 0 || errno == ENOENT
            ? tsri_staging_move_in(staging, NEW, TSRI_CONFIG_FILE)
            : tsri_io_blame(staging->path, TSRI_MODELOPT_FILE, tsri_io_fail("remove"));
    return status == TSR_OK ? TSR_OK
                            : tsri_fail(status, "the tensors are saved, but not their config: %s",
                                        tsr_last_error());
}

void tsri_config_restore(const tsri_staging *staging)
{
    (void)renameat(staging->directory, OLD, staging->folder, TSRI_CONFIG_FILE);
}
