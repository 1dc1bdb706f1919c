#include "checkpoint/draft.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/config_stage.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/slabs.h"
#include "checkpoint/weights.h"

tsr_status tsri_draft_arrange(tsri_draft *draft, const char *folder, size_t count,
                              const tsri_entry *entries, const tsri_arrangement *how)
{
    if (!folder || !*folder)
        return tsri_fail(TSR_ERR_INVALID, "the folder's name is %s", folder ? "empty" : "NULL");
    TSRI_TRY(tsri_catalog_create(folder, &draft->catalog));
    draft->staging.path = draft->catalog->folder;
    draft->changes_schemes = how->quantize.kind != TSR_SCHEME_NONE;
    for (size_t i = 0; i < count; i++)
        draft->changes_schemes |= entries[i].is_dequantized;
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
    TSRI_TRY(tsri_config_stage(&draft->staging, catalog, draft->changes_schemes));
    for (size_t i = 0; i < catalog->file_count; i++)
        TSRI_TRY(blame_file(draft, i, create_file(draft, i)));
    return TSR_OK;
}

bool tsri_draft_takes(const tsri_stored *tensor)
{
    return tensor->listed.bytes &&
           !(tensor->owner && tensor->owner->made_from && tensor->role < TSRI_ROLES);
}

tsr_status tsri_draft_expect(tsri_draft *draft, const tsri_chunks *chunks)
{
    draft->maxima = tsri_calloc(draft->catalog->scale_count, sizeof *draft->maxima);
    draft->parts = tsri_calloc(chunks->longest_slab, 1);
    return draft->maxima && draft->parts ? TSR_OK : TSR_ERR_NOMEM;
}

bool tsri_draft_needs_maxima(const tsri_draft *draft)
{
    bool any = false;
    for (size_t i = 0; i < draft->catalog->weight_count; i++)
        any |= draft->catalog->weights[i]->made_from &&
               tsri_matrix_scale_count(draft->catalog->weights[i]);
    return any;
}

bool tsri_draft_measures(const tsri_chunk *chunk)
{
    return chunk->bytes && chunk->tensor->role == TSRI_VIEW &&
           tsri_matrix_scale_count(chunk->tensor->owner);
}

tsr_status tsri_draft_measure(void *draft, const tsri_chunk *chunk, char *data)
{
    if (tsri_draft_measures(chunk)) {
        const tsri_slab slab = tsri_slab_of(chunk);
        tsri_slab_measure(&slab, data, ((tsri_draft *)draft)->maxima);
    }
    return TSR_OK;
}

/* The host is little-endian, as the file is. */
static void fill_note(const tsri_chunk *chunk, char *data)
{
    const tsr_stored_weight *weight = &chunk->tensor->owner->listed;
    const size_t size = tsr_dtype_size(chunk->tensor->listed.info.dtype);
    for (size_t at = 0; at < chunk->bytes; at += size) {
        int64_t index = (int64_t)((chunk->offset + at) / size);
        int64_t value = tsri_note_at(&weight->info, &weight->scheme, index);
        memcpy(data + at, &value, size);
    }
}

tsr_status tsri_draft_take(tsri_draft *draft, const tsri_chunk *chunk, char *data,
                           tsri_chunk_visit visit, void *user)
{
    if (chunk->tensor->role == TSRI_NOTE)
        fill_note(chunk, data);
    if (chunk->tensor->role != TSRI_VIEW) {
        draft->sums[chunk->tensor->index] += tsri_chunk_checksum(chunk, data);
        return visit(user, chunk, data);
    }
    const tsri_slab slab = tsri_slab_of(chunk);
    tsri_slab_quantize(&slab, data, draft->maxima, draft->parts);
    for (const tsri_slab_part *part = slab.parts; part < slab.parts + TSRI_ROLES; part++)
        if (part->is_first)
            TSRI_TRY(tsri_draft_take(draft, &part->range, draft->parts + part->place, visit, user));
    return TSR_OK;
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

tsr_status tsri_draft_write(void *user, const tsri_chunk *chunk, char *data)
{
    tsri_draft *draft = user;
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
    free(draft->maxima);
    free(draft->parts);
}
