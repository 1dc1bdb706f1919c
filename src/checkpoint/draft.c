#include "checkpoint/draft.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"

tsr_status tsri_draft_arrange(tsri_draft *draft, const char *folder, size_t count,
                              const tsri_entry *entries, const tsri_arrangement *how)
{
    if (!folder || !*folder)
        return tsri_fail(TSR_ERR_INVALID, "the folder's name is %s", folder ? "empty" : "NULL");
    TSRI_TRY(tsri_catalog_create(folder, &draft->catalog));
    draft->staging.path = draft->catalog->folder;
    TSRI_TRY(tsri_arrange(draft->catalog, count, entries, how));
    draft->sums = tsri_calloc(draft->catalog->stored_count, sizeof *draft->sums);
    return draft->sums ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status blame_file(const tsri_draft *draft, size_t file, tsr_status status)
{
    return tsri_io_blame(draft->catalog->folder, draft->catalog->files[file].name, status);
}

static tsr_status create_file(const tsri_draft *draft, size_t index)
{
    const tsri_file *file = &draft->catalog->files[index];
    int descriptor = tsri_staging_open_file(&draft->staging, index, O_CREAT | O_EXCL);
    if (descriptor < 0)
        return tsri_io_fail("make");
    tsr_status status = ftruncate(descriptor, (off_t)(file->data_start + file->data_bytes)) == 0
                            ? TSR_OK
                            : tsri_io_fail("write");
    (void)close(descriptor);
    return status;
}

tsr_status tsri_draft_create(tsri_draft *draft, const char *values)
{
    tsr_checkpoint *catalog = draft->catalog;
    TSRI_TRY(tsri_arrange_values(catalog, values));
    for (size_t i = 0; i < catalog->file_count; i++) {
        tsri_text header = {0};
        tsr_status status = tsri_header_print(catalog, i, 0, &header);
        catalog->files[i].data_start = header.length;
        free(header.data);
        TSRI_TRY(status);
    }
    TSRI_TRY(tsri_staging_create(&draft->staging));
    for (size_t i = 0; i < catalog->file_count; i++)
        TSRI_TRY(blame_file(draft, i, create_file(draft, i)));
    return TSR_OK;
}

void tsri_draft_sum(tsri_draft *draft, const tsri_chunk *chunk, const char *data)
{
    draft->sums[chunk->tensor->index] += tsri_chunk_checksum(chunk, data);
}

tsr_status tsri_draft_sync(tsri_draft *draft)
{
    if (draft->descriptor < 0)
        return TSR_OK;
    tsr_status status = fsync(draft->descriptor) == 0 ? TSR_OK : tsri_io_fail("sync");
    (void)close(draft->descriptor);
    draft->descriptor = -1;
    return blame_file(draft, draft->file, status);
}

/* A file is synced through the descriptor that wrote it, which alone is sure to hear of errors. */
static tsr_status turn_to(tsri_draft *draft, size_t file)
{
    if (draft->descriptor >= 0 && draft->file == file)
        return TSR_OK;
    TSRI_TRY(tsri_draft_sync(draft));
    draft->file = file;
    draft->descriptor = tsri_staging_open_file(&draft->staging, file, 0);
    return draft->descriptor >= 0 ? TSR_OK : blame_file(draft, file, tsri_io_fail("open"));
}

tsr_status tsri_draft_write(tsri_draft *draft, const tsri_chunk *chunk, const char *data)
{
    const tsri_stored *tensor = chunk->tensor;
    uint64_t offset =
        draft->catalog->files[tensor->file].data_start + tensor->offset + chunk->offset;
    TSRI_TRY(turn_to(draft, tensor->file));
    TSRI_TRY(tsri_catalog_blame(draft->catalog, tensor,
                                tsri_io_write(draft->descriptor, data, chunk->bytes, offset)));
    /* The disk works while the next chunks are gathered, and the sync finds little left to do. */
    (void)sync_file_range(draft->descriptor, (off_t)offset, (off_t)chunk->bytes,
                          SYNC_FILE_RANGE_WRITE);
    return TSR_OK;
}

static tsr_status write_header(tsri_draft *draft, size_t file, uint64_t save)
{
    tsri_text header = {0};
    tsr_status status = tsri_header_print(draft->catalog, file, save, &header);
    if (status == TSR_OK && (status = turn_to(draft, file)) == TSR_OK)
        status = blame_file(draft, file,
                            tsri_io_write(draft->descriptor, header.data, header.length, 0));
    free(header.data);
    return status;
}

/* A save is named by its contents, so equal states give equal files under any layout. */
tsr_status tsri_draft_seal(tsri_draft *draft)
{
    tsr_checkpoint *catalog = draft->catalog;
    for (size_t i = 0; i < catalog->stored_count; i++)
        catalog->tensors[i]->checksum = draft->sums[i];
    uint64_t save = tsri_catalog_hash(catalog);
    if (catalog->values)
        save = tsri_hash_text(save, catalog->values);
    size_t model_files = 0;
    for (size_t i = 0; i < catalog->file_count; i++) {
        tsri_file *file = &catalog->files[i];
        model_files += !file->is_extra;
        if (file->is_extra) {
            char name[TSRI_FILE_NAME_BYTES];
            tsri_extra_file_name(save, i - model_files, catalog->file_count - model_files, name);
            const char *copy = tsri_catalog_text(catalog, name);
            if (!copy)
                return TSR_ERR_NOMEM;
            file->name = copy;
        }
        TSRI_TRY(write_header(draft, i, save));
    }
    TSRI_TRY(tsri_draft_sync(draft));
    return tsri_staging_seal(&draft->staging, catalog);
}

void tsri_draft_discard(tsri_draft *draft)
{
    tsri_io_close(draft->descriptor);
    draft->descriptor = -1;
    if (draft->staging.is_locked)
        tsri_staging_sweep(&draft->staging);
    tsri_staging_unlock(&draft->staging);
}

void tsri_draft_finish(tsri_draft *draft)
{
    tsri_io_close(draft->descriptor);
    tsri_staging_close(&draft->staging);
    tsr_checkpoint_close(draft->catalog);
    free(draft->sums);
}
