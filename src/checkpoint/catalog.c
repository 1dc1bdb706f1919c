#include "checkpoint/catalog.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

tsr_status tsri_catalog_create(const char *folder, tsr_checkpoint **out)
{
    tsr_checkpoint *catalog = *out = tsri_calloc(1, sizeof *catalog);
    if (!catalog)
        return TSR_ERR_NOMEM;
    catalog->directory = -1;
    catalog->path = catalog->folder = tsri_catalog_text(catalog, folder);
    return catalog->folder ? TSR_OK : TSR_ERR_NOMEM;
}

void tsr_checkpoint_close(tsr_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    if (checkpoint->directory >= 0)
        (void)close(checkpoint->directory);
    free(checkpoint->files);
    free(checkpoint->tensors);
    free((void *)checkpoint->weights);
    tsri_table_free(&checkpoint->names, NULL);
    tsri_table_free(&checkpoint->weight_names, NULL);
    checkpoint->arena.failed = false; /* The message of a failure is already set. */
    (void)tsri_arena_finish(&checkpoint->arena);
    free(checkpoint);
}

const char *tsri_catalog_text(tsr_checkpoint *catalog, const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = tsri_arena_alloc(&catalog->arena, bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

tsr_status tsri_catalog_add_file(tsr_checkpoint *catalog, const char *name, bool is_extra)
{
    if (catalog->file_count == TSRI_MAX_FILES)
        return tsri_fail(TSR_ERR_INVALID, "%s: more files than the limit of %d", catalog->folder,
                         TSRI_MAX_FILES);
    tsri_file *files =
        tsri_grow(catalog->files, &catalog->file_capacity, catalog->file_count + 1, sizeof *files);
    if (!files)
        return TSR_ERR_NOMEM;
    catalog->files = files;
    name = tsri_catalog_text(catalog, name);
    if (!name)
        return TSR_ERR_NOMEM;
    files[catalog->file_count++] =
        (tsri_file){.name = name, .first = catalog->stored_count, .is_extra = is_extra};
    return TSR_OK;
}

static bool has_name(const void *item, const void *name)
{
    return strcmp(((const tsri_stored *)item)->listed.info.name, name) == 0;
}

const tsri_stored *tsri_catalog_find(const tsr_checkpoint *catalog, const char *name)
{
    return tsri_table_find(&catalog->names, tsri_hash_text(0, name), has_name, name);
}

static tsr_status add_name(tsr_checkpoint *catalog, const tsri_stored *given, tsri_stored **out)
{
    const char *name = given->listed.info.name;
    const tsri_stored *other = tsri_catalog_find(catalog, name);
    if (other)
        return tsri_catalog_blame(
            catalog, given,
            tsri_fail(TSR_ERR_INVALID, "%.128s has that name already", other->listed.file));
    if (catalog->name_count == TSRI_MAX_NAMES)
        return tsri_fail(TSR_ERR_INVALID, "%s: more tensors than the limit of %d", catalog->folder,
                         TSRI_MAX_NAMES);
    tsri_stored **tensors = tsri_grow(catalog->tensors, &catalog->name_capacity,
                                      catalog->name_count + 1, sizeof(tsri_stored *));
    if (!tensors)
        return TSR_ERR_NOMEM;
    catalog->tensors = tensors;
    tsri_stored *tensor = *out = tsri_arena_alloc(&catalog->arena, sizeof *tensor);
    name = tsri_catalog_text(catalog, name);
    if (!tensor || !name)
        return TSR_ERR_NOMEM;
    *tensor = *given;
    tensor->listed.info.name = name;
    TSRI_TRY(tsri_table_add(&catalog->names, tsri_hash_text(0, name), tensor));
    tensors[catalog->name_count++] = tensor;
    return TSR_OK;
}

tsr_status tsri_catalog_add_tensor(tsr_checkpoint *catalog, const tsr_tensor_info *info,
                                   uint64_t bytes, tsri_stored **out)
{
    tsri_file *file = &catalog->files[catalog->file_count - 1];
    tsri_stored tensor = {
        .listed = {.info = *info, .file = file->name, .bytes = bytes, .is_extra = file->is_extra},
        .index = catalog->stored_count,
        .file = catalog->file_count - 1,
        .offset = file->data_bytes};
    TSRI_TRY(add_name(catalog, &tensor, out));
    catalog->stored_count++;
    file->count++;
    file->data_bytes += bytes;
    return TSR_OK;
}

tsr_status tsri_catalog_add_tie(tsr_checkpoint *catalog, const char *name,
                                const tsri_stored *original)
{
    tsri_stored tie = *original;
    tie.listed.info.name = name;
    tie.listed.tied_to = original->listed.info.name;
    tsri_stored *added;
    return add_name(catalog, &tie, &added);
}

uint64_t tsri_catalog_hash(const tsr_checkpoint *catalog)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        const tsr_tensor_info *info = &tensor->listed.info;
        hash = tsri_hash(tsri_hash_text(hash, info->name), info->dtype);
        hash = tsri_hash_bytes(hash, info->shape, (size_t)info->ndim * sizeof *info->shape);
        hash = tsri_hash(hash, 2 * tensor->file + (tensor->listed.is_extra != 0));
        hash = tsri_hash(tsri_hash(hash, tensor->index), tensor->checksum);
        if (tensor->scheme.kind)
            hash = tsri_hash_bytes(hash, &tensor->scheme, sizeof tensor->scheme);
    }
    return hash;
}

tsr_status tsri_catalog_blame(const tsr_checkpoint *catalog, const tsri_stored *tensor,
                              tsr_status status)
{
    if (status == TSR_OK)
        return TSR_OK;
    return tsri_fail(status, "%s/%s: tensor \"%.200s\": %s", catalog->folder,
                     catalog->files[tensor->file].name, tensor->listed.info.name, tsr_last_error());
}

/* It does not end in ".safetensors", since some engines load every file that does. */
void tsri_extra_file_name(uint64_t save, size_t index, size_t count,
                          char name[TSRI_FILE_NAME_BYTES])
{
    (void)snprintf(name, TSRI_FILE_NAME_BYTES, "extra-%05u-of-%05u.%016" PRIx64 ".tensors",
                   (unsigned)index + 1, (unsigned)count, save);
}

size_t tsr_checkpoint_tensor_count(const tsr_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->name_count : 0;
}

const tsr_stored_tensor *tsr_checkpoint_tensor(const tsr_checkpoint *checkpoint, size_t index)
{
    return checkpoint && index < checkpoint->name_count ? &checkpoint->tensors[index]->listed
                                                        : NULL;
}

const tsr_stored_tensor *tsr_checkpoint_find(const tsr_checkpoint *checkpoint, const char *name)
{
    const tsri_stored *tensor = checkpoint && name ? tsri_catalog_find(checkpoint, name) : NULL;
    return tensor ? &tensor->listed : NULL;
}

const char *tsr_checkpoint_extra_text(const tsr_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->values : NULL;
}
