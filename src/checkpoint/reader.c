#include "checkpoint/reader.h"

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/io.h"

enum {
    VERIFY_BYTES = 1 << 20
};

tsr_status tsri_reader_init(const tsr_checkpoint *catalog, tsri_reader *out)
{
    *out = (tsri_reader){catalog, -1, .sums = tsri_calloc(catalog->stored_count, sizeof(uint64_t))};
    return out->sums ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_reader_finish(tsri_reader *reader)
{
    if (reader->catalog)
        tsri_io_close(reader->descriptor);
    free(reader->sums);
}

static tsr_status open_file(tsri_reader *reader, size_t index)
{
    if (reader->descriptor >= 0 && reader->file == index)
        return TSR_OK;
    const tsri_file *file = &reader->catalog->files[index];
    struct stat now;
    tsri_io_close(reader->descriptor);
    reader->file = index;
    TSRI_TRY(tsri_io_open(reader->catalog->directory, file->name, &now, &reader->descriptor));
    if (now.st_size == file->seen.st_size && now.st_mtim.tv_sec == file->seen.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == file->seen.st_mtim.tv_nsec)
        return TSR_OK;
    tsri_io_close(reader->descriptor);
    reader->descriptor = -1;
    return tsri_fail(TSR_ERR_INVALID, "the file has changed since the checkpoint was opened");
}

tsr_status tsri_reader_read(tsri_reader *reader, const tsri_chunk *chunk, bool is_first, char *data)
{
    const tsr_checkpoint *catalog = reader->catalog;
    const tsri_stored *tensor = chunk->tensor;
    tsr_status status = open_file(reader, tensor->file);
    if (status == TSR_OK)
        status =
            tsri_io_read(reader->descriptor, data, chunk->bytes,
                         catalog->files[tensor->file].data_start + tensor->offset + chunk->offset);
    if (status == TSR_OK && is_first && tsri_is_verified(catalog, tensor))
        reader->sums[tensor->index] += tsri_chunk_checksum(chunk, data);
    return tsri_catalog_blame(catalog, tensor, status);
}

tsr_status tsri_reader_check(const tsri_reader *reader, const tsri_stored *tensor)
{
    if (!tsri_is_verified(reader->catalog, tensor) ||
        reader->sums[tensor->index] == tensor->checksum)
        return TSR_OK;
    tsr_fail(TSR_ERR_INVALID, "its bytes do not match its checksum");
    return tsri_catalog_blame(reader->catalog, tensor, TSR_ERR_INVALID);
}

tsr_status tsri_unsupported_tensor(const tsr_checkpoint *catalog, const tsri_stored *tensor)
{
    tsr_fail(TSR_ERR_UNSUPPORTED,
             "Tessera holds no F6, no F4 with an odd last dimension and at most %d dimensions",
             TSR_MAX_DIMS);
    return tsri_catalog_blame(catalog, tensor, TSR_ERR_UNSUPPORTED);
}

static tsr_status verify(tsri_reader *reader, char *buffer, tsr_progress_report progress,
                         void *user)
{
    const tsr_checkpoint *catalog = reader->catalog;
    uint64_t total = 0;
    for (size_t i = 0; i < catalog->file_count; i++)
        total += catalog->files[i].data_bytes;
    uint64_t done = 0;
    for (size_t i = 0; i < catalog->stored_count; i++) {
        for (tsri_chunk chunk = {.tensor = catalog->tensors[i]};
             tsri_chunk_advance(&chunk, VERIFY_BYTES);) {
            TSRI_TRY(tsri_reader_read(reader, &chunk, true, buffer));
            done += chunk.bytes;
            if (progress)
                TSRI_TRY(progress(user, done, total));
        }
        TSRI_TRY(tsri_reader_check(reader, catalog->tensors[i]));
    }
    return TSR_OK;
}

tsr_status tsr_checkpoint_verify(const tsr_checkpoint *checkpoint, tsr_progress_report progress,
                                 void *user)
{
    TSRI_REQUIRE(checkpoint);
    tsri_reader reader;
    char *buffer = tsri_calloc(VERIFY_BYTES, 1);
    tsr_status status = tsri_reader_init(checkpoint, &reader);
    if (status == TSR_OK)
        status = buffer ? verify(&reader, buffer, progress, user) : TSR_ERR_NOMEM;
    tsri_reader_finish(&reader);
    free(buffer);
    return status;
}
