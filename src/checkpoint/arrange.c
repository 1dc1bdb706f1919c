#include "checkpoint/arrange.h"

#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/json_write.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/sections.h"
#include "checkpoint/weights.h"

enum {
    /* The hub's library reads a header of at most 25 MB. */
    MOST_HEADER_BYTES = 20000000,
    ENTRY_BYTES = 160, /* About what a tensor takes there, besides its name. */
    WIDEST_ELEMENT = 8
};

static tsr_status check_utf8(const char *text, const char *what)
{
    json_t *string = tsri_json_new_string(text);
    if (!string)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a JSON value");
    bool is_valid = strcmp(json_string_value(string), text) == 0;
    json_decref(string);
    return is_valid ? TSR_OK : tsri_fail(TSR_ERR_INVALID, "%s not UTF-8", what);
}

static tsr_status check_storable(const tsr_tensor_info *info)
{
    TSRI_TRY(check_utf8(info->name, "its name is"));
    if (strcmp(info->name, TSRI_METADATA) == 0)
        return tsri_fail(TSR_ERR_INVALID, "safetensors keeps that name for itself");
    if (!tsri_stored_dtype_name(info->dtype))
        return tsri_fail(TSR_ERR_UNSUPPORTED, "safetensors has no type for %s",
                         tsr_dtype_name(info->dtype));
    if (info->dtype == TSR_F4E2M1X2 && !info->ndim)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "safetensors has no scalar of two values");
    if (tsri_info_bytes(info) > INT64_MAX / TSRI_MAX_NAMES)
        return tsri_fail(TSR_ERR_INVALID, "it is larger than the limit of 8 TiB");
    return TSR_OK;
}

/* Ranks write faster into several files than into one, so a large model gets several. */
static uint64_t default_file_bytes(size_t count, const tsr_tensor_info *infos)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += tsri_info_bytes(&infos[i]);
    return TSRI_MIN(TSRI_MAX(total / 8, UINT64_C(512) << 20), UINT64_C(5000000000));
}

/* The end of the file that starts with tensor `begin`. */
static size_t end_of_file(size_t count, const tsr_tensor_info *infos, size_t begin, uint64_t limit)
{
    uint64_t data = 0;
    size_t header = 0;
    size_t end = begin;
    for (; end < count; end++) {
        data += tsri_info_bytes(&infos[end]);
        header += ENTRY_BYTES + strlen(infos[end].name);
        if (end > begin && (data > limit || header > MOST_HEADER_BYTES))
            break;
    }
    return end;
}

/* Wider elements come first, which aligns every tensor. */
static tsr_status add_tensors(tsr_checkpoint *catalog, size_t count, const tsr_tensor_info *infos)
{
    tsri_stored *added;
    for (size_t size = WIDEST_ELEMENT; size; size /= 2)
        for (size_t i = 0; i < count; i++)
            if (tsr_dtype_size(infos[i].dtype) == size)
                TSRI_TRY(tsri_catalog_add_tensor(catalog, &infos[i], tsri_info_bytes(&infos[i]),
                                                 &added));
    return TSR_OK;
}

/* The model has a file even if it has no tensor. */
static tsr_status add_files(tsr_checkpoint *catalog, size_t count, const tsr_tensor_info *infos,
                            bool is_extra, uint64_t limit)
{
    for (size_t i = 0; i < count; i++) {
        tsr_status status = check_storable(&infos[i]);
        if (status != TSR_OK)
            return tsri_fail(status, "tensor \"%.200s\": %s", infos[i].name, tsr_last_error());
    }
    limit = limit ? limit : default_file_bytes(count, infos);
    size_t files = 0;
    for (size_t at = 0; at < count; at = end_of_file(count, infos, at, limit))
        files++;
    for (size_t file = 0, at = 0; file < TSRI_MAX(files, (size_t)!is_extra); file++) {
        char name[TSRI_FILE_NAME_BYTES] = TSRI_SINGLE_FILE;
        if (is_extra)
            tsri_extra_file_name(0, file, files, name);
        else if (files > 1)
            (void)snprintf(name, sizeof name, "model-%05u-of-%05u.safetensors", (unsigned)file + 1,
                           (unsigned)files);
        TSRI_TRY(tsri_catalog_add_file(catalog, name, is_extra));
        size_t end = end_of_file(count, infos, at, limit);
        if (end > at)
            TSRI_TRY(add_tensors(catalog, end - at, infos + at));
        at = end;
    }
    return TSR_OK;
}

typedef struct arranger {
    const tsri_arrangement *how;
    tsri_section sections[2]; /* The model, and the extra tensors. */
    tsri_text ties;           /* A list: each tied name, and then its original's. */
} arranger;

/* A tie is a key of the metadata, and some of those are taken. */
static bool can_be_key(const char *name)
{
    return strcmp(name, "format") != 0 &&
           strncmp(name, TSRI_KEY_PREFIX, strlen(TSRI_KEY_PREFIX)) != 0;
}

/* A tie that the checkpoint cannot note is stored as a tensor of its own. */
static tsr_status add_entry(arranger *a, const tsri_entry *entry, const tsri_entry *original)
{
    char *names[2] = {0};
    tsr_status status = TSR_OK;
    if (entry != original && entry->is_extra == original->is_extra)
        status = tsri_ties_map(entry->is_extra ? NULL : a->how->mapping, &entry->info,
                               &original->info, names);
    if (status == TSR_OK && names[0] && can_be_key(names[0])) {
        status = check_utf8(names[0], "the name of a tied tensor is");
        tsri_list_add(&a->ties, names[0]);
        tsri_list_add(&a->ties, names[1]);
    } else {
        tsri_section *section = &a->sections[entry->is_extra];
        section->entries[section->entry_count++] = entry;
    }
    free(names[0]);
    free(names[1]);
    return a->ties.failed ? TSR_ERR_NOMEM : status;
}

static tsr_status add_tie(tsr_checkpoint *catalog, const char *name, const char *original)
{
    const tsri_stored *stored = tsri_catalog_find(catalog, original);
    if (!stored)
        return tsri_fail(
            TSR_ERR_INVALID,
            "tensor \"%.200s\" is tied to \"%.200s\", which the mapping joins to others", name,
            original);
    return tsri_catalog_add_tie(catalog, name, stored);
}

/* Each part of a quantised weight is tied. */
static tsr_status add_ties(tsr_checkpoint *catalog, arranger *a, const char *name,
                           const char *original)
{
    const tsri_storage *storage = tsri_section_storage(&a->sections[0], original);
    storage = storage ? storage : tsri_section_storage(&a->sections[1], original);
    if (!storage)
        return add_tie(catalog, name, original);
    for (int role = 0; role <= TSRI_NOTE; role++) {
        const char *own = tsri_part_name(name, storage->naming, role, &catalog->arena);
        const char *other = tsri_part_name(original, storage->naming, role, &catalog->arena);
        if (storage->dtypes[role])
            TSRI_TRY(own && other ? add_tie(catalog, own, other) : TSR_ERR_NOMEM);
    }
    return TSR_OK;
}

static tsr_status arrange(tsr_checkpoint *catalog, size_t count, const tsri_entry *entries,
                          arranger *a)
{
    tsr_dtype dtype = a->how->dtype;
    if (dtype && !tsri_is_wide_float(dtype) && dtype != TSR_F8E4M3 && dtype != TSR_F8E5M2)
        return tsri_fail(TSR_ERR_INVALID,
                         "floats can be stored as f64, f32, f16, bf16, f8e4m3 or f8e5m2, not as %s",
                         tsr_dtype_name(dtype) ? tsr_dtype_name(dtype) : "an unknown type");
    for (size_t i = 0; i < count; i++)
        if (!entries[i].is_repeat)
            TSRI_TRY(add_entry(a, &entries[i], &entries[entries[i].original]));
    for (int is_extra = 0; is_extra <= 1; is_extra++) {
        tsri_section *section = &a->sections[is_extra];
        TSRI_TRY(tsri_section_plan(section, is_extra ? &(tsri_arrangement){0} : a->how, &a->ties));
        TSRI_TRY(add_files(catalog, section->tensor_count, section->tensors, is_extra,
                           a->how->max_file_bytes));
        tsri_section_record(section, catalog);
    }
    for (const char *original = NULL, *name; (name = tsri_list_next(&a->ties, original));) {
        original = tsri_list_next(&a->ties, name);
        TSRI_TRY(add_ties(catalog, a, name, original));
    }
    TSRI_TRY(tsri_weights_find(catalog));
    TSRI_TRY(tsri_section_mark(&a->sections[0], catalog));
    return tsri_section_mark(&a->sections[1], catalog);
}

tsr_status tsri_arrange(tsr_checkpoint *catalog, size_t count, const tsri_entry *entries,
                        const tsri_arrangement *how)
{
    arranger a = {.how = how};
    tsr_status status = tsri_section_init(count, &a.sections[0]);
    if (status == TSR_OK && (status = tsri_section_init(count, &a.sections[1])) == TSR_OK)
        status = arrange(catalog, count, entries, &a);
    tsri_section_finish(&a.sections[0]);
    tsri_section_finish(&a.sections[1]);
    free(a.ties.data);
    return status;
}

tsr_status tsri_arrange_values(tsr_checkpoint *catalog, const char *values)
{
    if (!values)
        return TSR_OK;
    TSRI_TRY(check_utf8(values, "extra_text is"));
    catalog->values = tsri_catalog_text(catalog, values);
    if (!catalog->values)
        return TSR_ERR_NOMEM;
    char name[TSRI_FILE_NAME_BYTES];
    tsri_extra_file_name(0, 0, 1, name);
    return catalog->files[catalog->file_count - 1].is_extra
               ? TSR_OK
               : tsri_catalog_add_file(catalog, name, true);
}
