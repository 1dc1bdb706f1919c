#include "checkpoint/open.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/weights.h"

typedef struct opener {
    tsr_checkpoint *catalog;
    int directory;
    tsri_text ties;
    tsri_origin origin; /* Of the first file that Tessera wrote. */
    size_t origin_file;
    size_t own_files; /* Of the model. */
} opener;

static void finish_opener(opener *o)
{
    free(o->ties.data);
    free(o->origin.extra.data);
}

/* Names the files that people most often take for a safetensors file. */
static const char *guess_kind(const unsigned char *start)
{
    if (!memcmp(start, "version ", TSRI_LENGTH_BYTES))
        return "it looks like a Git LFS pointer";
    if (!memcmp(start, "PK\3\4", 4) || start[0] == 0x80)
        return "it looks like a file of torch.save()";
    return memcmp(start, "GGUF", 4) == 0 ? "it looks like a GGUF file" : NULL;
}

static tsr_status read_header_text(int descriptor, uint64_t file_bytes, char **text, size_t *bytes)
{
    unsigned char start[TSRI_LENGTH_BYTES];
    if (file_bytes < sizeof start)
        return tsri_fail(TSR_ERR_INVALID, "%" PRIu64 " bytes are too few for a safetensors file",
                         file_bytes);
    TSRI_TRY(tsri_io_read(descriptor, start, sizeof start, 0));
    uint64_t length = 0;
    for (int i = 0; i < TSRI_LENGTH_BYTES; i++)
        length |= (uint64_t)start[i] << CHAR_BIT * i;
    if (length > TSRI_MAX_HEADER_BYTES && guess_kind(start))
        return tsri_fail(TSR_ERR_INVALID, "not a safetensors file: %s", guess_kind(start));
    if (length > TSRI_MAX_HEADER_BYTES)
        return tsri_fail(TSR_ERR_INVALID,
                         "not a safetensors file: it claims a header of %" PRIu64
                         " bytes, and the limit is %d",
                         length, TSRI_MAX_HEADER_BYTES);
    if (length > file_bytes - sizeof start)
        return tsri_fail(TSR_ERR_INVALID,
                         "the file is cut short: it has %" PRIu64 " bytes and a header of %" PRIu64,
                         file_bytes, length);
    *bytes = (size_t)length;
    *text = tsri_calloc(*bytes + 1, 1);
    return *text ? tsri_io_read(descriptor, *text, *bytes, sizeof start) : TSR_ERR_NOMEM;
}

/* Files of two saves must not pass for one checkpoint. Takes over `origin`. */
static tsr_status note_origin(opener *o, tsri_origin *origin)
{
    const tsr_checkpoint *catalog = o->catalog;
    const tsri_file *file = &catalog->files[catalog->file_count - 1];
    o->own_files += origin->is_ours && !file->is_extra;
    if (origin->is_ours && !o->origin.is_ours) {
        o->origin = *origin;
        o->origin_file = catalog->file_count - 1;
        *origin = (tsri_origin){0};
    } else if (catalog->verifies && (origin->is_ours || file->is_extra) &&
               origin->save != o->origin.save) {
        tsr_fail(TSR_ERR_INVALID, "the file is of another save than %s",
                 catalog->files[o->origin_file].name);
        return file->count
                   ? tsri_catalog_blame(catalog, catalog->tensors[file->first], TSR_ERR_INVALID)
                   : tsri_io_blame(catalog->folder, file->name, TSR_ERR_INVALID);
    }
    return TSR_OK;
}

/* `tensor` is one that the file should have, for the message, or "". */
static tsr_status add_file(opener *o, const char *name, bool is_extra, const char *tensor)
{
    tsr_checkpoint *catalog = o->catalog;
    TSRI_TRY(tsri_catalog_add_file(catalog, name, is_extra));
    tsri_file *file = &catalog->files[catalog->file_count - 1];
    int descriptor;
    char *text = NULL;
    size_t bytes = 0;
    tsr_status status = tsri_io_open(o->directory, name, &file->seen, &descriptor);
    if (status == TSR_OK)
        status = read_header_text(descriptor, (uint64_t)file->seen.st_size, &text, &bytes);
    tsri_io_close(descriptor);
    if (status != TSR_OK && *tensor)
        tsr_fail(status, "tensor \"%.200s\": %s", tensor, tsr_last_error());
    status = tsri_io_blame(catalog->folder, name, status);

    tsri_origin origin = {0};
    file->data_start = TSRI_LENGTH_BYTES + bytes;
    if (status == TSR_OK)
        status =
            tsri_header_parse(catalog, text, bytes, (uint64_t)file->seen.st_size - file->data_start,
                              &origin, &o->ties);
    if (status == TSR_OK)
        status = note_origin(o, &origin);
    free(origin.extra.data);
    free(text);
    return status;
}

static tsr_status read_index(const opener *o, const char *name, tsri_index *index)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", o->catalog->folder, name);
    char *text;
    size_t bytes;
    tsr_status status =
        tsri_io_blame(o->catalog->folder, name,
                      tsri_io_read_file(o->directory, name, TSRI_MAX_HEADER_BYTES, &text, &bytes));
    if (status == TSR_OK)
        status = tsri_index_parse(text, bytes, path, index);
    free(text);
    return status;
}

/* An index has no checksum, but says nothing that the headers do not. */
static tsr_status check_index(const opener *o, const char *index_name, const tsri_index *index)
{
    const tsr_checkpoint *catalog = o->catalog;
    size_t count = 0;
    for (const char *file = NULL, *name; (name = tsri_list_next(&index->entries, file)); count++) {
        file = tsri_list_next(&index->entries, name);
        const tsri_stored *tensor = tsri_catalog_find(catalog, name);
        if (!tensor || strcmp(tensor->listed.file, file) != 0)
            return tsri_fail(TSR_ERR_INVALID, "%s/%s: tensor \"%.200s\": it is not in %.200s",
                             catalog->folder, index_name, name, file);
    }
    if (!catalog->verifies || !o->own_files)
        return TSR_OK;
    for (size_t i = 0; o->own_files != o->origin.model_files && i < catalog->stored_count; i++)
        if (!catalog->tensors[i]->listed.has_checksum)
            return tsri_catalog_blame(
                catalog, catalog->tensors[i],
                tsri_fail(TSR_ERR_INVALID, "the file was not saved with the others"));
    uint64_t total = 0;
    for (size_t i = 0; i < catalog->file_count; i++)
        total += catalog->files[i].data_bytes;
    if (o->own_files != o->origin.model_files ||
        (o->own_files == catalog->file_count &&
         (count != catalog->stored_count || !index->has_total || index->total_size != total)))
        return tsri_fail(TSR_ERR_INVALID, "%s/%s: the index has changed since it was saved",
                         catalog->folder, index_name);
    return TSR_OK;
}

static tsr_status add_indexed_files(opener *o, const char *name)
{
    tsri_index index = {0};
    tsr_status status = read_index(o, name, &index);
    for (const char *tensor = NULL, *file;
         status == TSR_OK && (file = tsri_list_next(&index.files, tensor));) {
        tensor = tsri_list_next(&index.files, file);
        status = add_file(o, file, false, tensor);
    }
    if (status == TSR_OK)
        status = check_index(o, name, &index);
    tsri_index_finish(&index);
    return status;
}

/* The N of a name that ends in "-of-N.safetensors", or 0. */
static unsigned long shard_count(const char *name)
{
    const char *dash = strrchr(name, '-');
    char *end;
    if (!dash || dash - name < 3 || strncmp(dash - 3, "-of", 3) != 0)
        return 0;
    unsigned long count = strtoul(dash + 1, &end, 10);
    return strcmp(end, ".safetensors") == 0 ? count : 0;
}

/* With no index, the checkpoint is the files that are not numbered, or else a full set of those
 * that are. Numbered files of Tessera's lack an index only if their save did not finish. */
static tsr_status add_loose_files(opener *o, const tsri_text *names)
{
    const tsr_checkpoint *catalog = o->catalog;
    unsigned long wanted = 0;
    for (const char *name = NULL; (name = tsri_list_next(names, name));)
        if (!shard_count(name))
            TSRI_TRY(add_file(o, name, false, ""));
    if (catalog->file_count)
        return TSR_OK;
    for (const char *name = NULL; (name = tsri_list_next(names, name));) {
        wanted = shard_count(name) > wanted ? shard_count(name) : wanted;
        TSRI_TRY(add_file(o, name, false, ""));
    }
    if (!catalog->file_count)
        return tsri_fail(TSR_ERR_INVALID, "%s: the folder has no safetensors file",
                         catalog->folder);
    if (catalog->file_count < wanted || (o->own_files && catalog->verifies))
        return tsri_fail(TSR_ERR_INVALID,
                         "%s/" TSRI_INDEX_FILE " is missing, and the folder has %zu of %lu files",
                         catalog->folder, catalog->file_count, wanted);
    return TSR_OK;
}

/* Chooses as transformers does, where it would find a checkpoint. */
static tsr_status add_model_files(opener *o)
{
    if (tsri_io_exists(o->directory, TSRI_SINGLE_FILE))
        return add_file(o, TSRI_SINGLE_FILE, false, "");
    if (tsri_io_exists(o->directory, TSRI_INDEX_FILE))
        return add_indexed_files(o, TSRI_INDEX_FILE);
    tsri_text indexes = {0};
    tsri_text files = {0};
    tsr_status status = tsri_io_list(o->directory, "*.safetensors.index*.json", &indexes);
    if (status == TSR_OK)
        status = tsri_io_list(o->directory, "*.safetensors", &files);
    if (status == TSR_OK)
        status = tsri_list_sort(&files);
    const char *first = tsri_list_next(&indexes, NULL);
    if (status != TSR_OK)
        status = tsri_io_blame(o->catalog->folder, "", status);
    else if (first && tsri_list_next(&indexes, first))
        status = tsri_fail(TSR_ERR_INVALID, "%s: the folder has both %s and %s; name one of them",
                           o->catalog->folder, first, tsri_list_next(&indexes, first));
    else
        status = first ? add_indexed_files(o, first) : add_loose_files(o, &files);
    free(indexes.data);
    free(files.data);
    return status;
}

static tsr_status add_extra_files(opener *o)
{
    const char *tensor = NULL;
    for (size_t i = 0; (tensor = tsri_list_next(&o->origin.extra, tensor)); i++) {
        char name[TSRI_FILE_NAME_BYTES];
        tsri_extra_file_name(o->origin.save, i, o->origin.extra_files, name);
        tsr_status status = add_file(o, name, true, tensor);
        if (status == TSR_ERR_SYSTEM)
            return tsri_fail(status, "%s (for the model alone, name its file or its index)",
                             tsr_last_error());
        TSRI_TRY(status);
    }
    return TSR_OK;
}

static tsr_status add_ties(opener *o)
{
    for (const char *original = NULL, *name; (name = tsri_list_next(&o->ties, original));) {
        original = tsri_list_next(&o->ties, name);
        if (!tsri_catalog_find(o->catalog, name))
            TSRI_TRY(
                tsri_catalog_add_tie(o->catalog, name, tsri_catalog_find(o->catalog, original)));
    }
    return TSR_OK;
}

/* Sets `name` to the file in the folder that the path names, or to NULL. */
static tsr_status open_folder(tsr_checkpoint *catalog, const char **name)
{
    const char *path = catalog->path;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return tsri_file_fail("open", path);
    const char *slash = strrchr(path, '/');
    *name = S_ISDIR(facts.st_mode) ? NULL : slash ? slash + 1 : path;
    char *folder = (char *)tsri_catalog_text(catalog, *name && !slash ? "." : path);
    if (!folder)
        return TSR_ERR_NOMEM;
    if (slash && (*name || !slash[1]))
        folder[slash - path] = '\0';
    catalog->folder = folder;
    catalog->directory = open(*folder ? folder : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return catalog->directory >= 0 ? TSR_OK : tsri_file_fail("open", folder);
}

static tsr_status read_catalog(opener *o)
{
    const char *name = NULL;
    TSRI_TRY(open_folder(o->catalog, &name));
    o->directory = o->catalog->directory;
    o->catalog->is_of_file = name != NULL;
    const char *suffix = name ? strrchr(name, '.') : NULL;
    if (suffix && strcmp(suffix, ".json") == 0) {
        TSRI_TRY(add_indexed_files(o, name));
    } else if (name) {
        TSRI_TRY(add_file(o, name, false, ""));
    } else {
        TSRI_TRY(add_model_files(o));
        TSRI_TRY(add_extra_files(o));
    }
    TSRI_TRY(add_ties(o));
    return tsri_weights_find(o->catalog);
}

tsr_status tsr_checkpoint_open(const char *path, const tsr_checkpoint_opts *given,
                               tsr_checkpoint **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(path);
    tsr_checkpoint_opts opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_checkpoint_opts, given, &opts));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_checkpoint_opts, &opts));
    opener o = {0};
    tsr_status status = tsri_catalog_create(path, &o.catalog);
    if (status == TSR_OK) {
        o.catalog->verifies = !opts.no_verify;
        status = read_catalog(&o);
    }
    finish_opener(&o);
    if (status == TSR_OK)
        *out = o.catalog;
    else
        tsr_checkpoint_close(o.catalog);
    return status;
}

/* Appends the extra files that a file of the model names. */
static tsr_status list_extra_files(opener *o, const char *file, tsri_text *names)
{
    TSRI_TRY(add_file(o, file, false, ""));
    for (size_t i = 0; i < o->origin.extra_files; i++) {
        char name[TSRI_FILE_NAME_BYTES];
        tsri_extra_file_name(o->origin.save, i, o->origin.extra_files, name);
        tsri_list_add(names, name);
    }
    return TSR_OK;
}

static tsr_status list_indexed_files(opener *o, tsri_text *names)
{
    tsri_index index = {0};
    tsr_status status = read_index(o, TSRI_INDEX_FILE, &index);
    for (const char *file = NULL; status == TSR_OK && (file = tsri_list_next(&index.files, file));
         file = tsri_list_next(&index.files, file))
        tsri_list_add(names, file);
    if (status == TSR_OK && index.files.length)
        status = list_extra_files(o, index.files.data, names);
    tsri_index_finish(&index);
    return status;
}

/* `root` is the single file or the index. */
static tsr_status list_files(int directory, const char *folder, const char *root, tsri_text *names,
                             bool *is_ours)
{
    if (!tsri_io_exists(directory, root))
        return TSR_OK;
    tsri_list_add(names, root);
    opener o = {.directory = directory};
    tsr_status status = tsri_catalog_create(folder, &o.catalog);
    if (status == TSR_OK)
        status = strcmp(root, TSRI_INDEX_FILE) == 0 ? list_indexed_files(&o, names)
                                                    : list_extra_files(&o, root, names);
    *is_ours = o.origin.is_ours;
    finish_opener(&o);
    tsr_checkpoint_close(o.catalog);
    return names->failed ? TSR_ERR_NOMEM : status;
}

tsr_status tsri_checkpoint_files(int directory, const char *folder, bool with_hidden,
                                 tsri_text *names)
{
    bool is_ours = false;
    tsr_status single = list_files(directory, folder, TSRI_SINGLE_FILE, names, &is_ours);
    if (is_ours && !with_hidden)
        return single;
    tsr_status indexed = list_files(directory, folder, TSRI_INDEX_FILE, names, &is_ours);
    return single != TSR_OK ? single : indexed;
}
