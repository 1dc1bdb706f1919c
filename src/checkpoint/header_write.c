#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/json_write.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/header.h"

enum {
    DATA_ALIGNMENT = 64
};

static void print_string(tsri_text *out, const char *prefix, const char *string)
{
    tsri_json_print(out, prefix, tsri_json_new_string(string), JSON_ENCODE_ANY);
}

static const char *name_of(const tsr_checkpoint *catalog, size_t tensor)
{
    return catalog->tensors[tensor]->listed.info.name;
}

/* Naming a tensor of each extra file lets the message do so if that file goes missing. */
static void print_files(const tsr_checkpoint *catalog, tsri_text *out)
{
    size_t model_files = 0;
    tsri_text extra = {0};
    for (size_t i = 0; i < catalog->file_count; i++) {
        const tsri_file *file = &catalog->files[i];
        if (file->is_extra)
            print_string(&extra, extra.length ? "," : "[",
                         file->count ? name_of(catalog, file->first) : "");
        else
            model_files++;
    }
    tsri_text_add(&extra, extra.length ? "]" : "[]");
    tsri_text_add(out, ",\"" TSRI_KEY_PREFIX "files\":\"%zu\"", model_files);
    out->failed |= extra.failed;
    if (!extra.failed)
        print_string(out, ",\"" TSRI_KEY_PREFIX "extra\":", extra.data);
    free(extra.data);
}

static void print_schemes(const tsr_checkpoint *catalog, const tsri_file *file, tsri_text *out)
{
    bool has_any = false;
    for (size_t i = 0; i < file->count; i++)
        has_any |= catalog->tensors[file->first + i]->scheme.kind != TSR_SCHEME_NONE;
    if (!has_any)
        return;
    tsri_text_add(out, ",\"" TSRI_KEY_PREFIX "schemes\":\"");
    for (size_t i = 0; i < file->count; i++) {
        const tsr_scheme *scheme = &catalog->tensors[file->first + i]->scheme;
        char *text = NULL;
        out->failed |= scheme->kind && tsr_scheme_to_text(scheme, &text) != TSR_OK;
        tsri_text_add(out, "%s;", text ? text : "");
        tsr_text_free(text);
    }
    tsri_text_add(out, "\"");
}

static void print_metadata(const tsr_checkpoint *catalog, size_t index, uint64_t save,
                           tsri_text *out)
{
    const tsri_file *file = &catalog->files[index];
    tsri_text_add(out, ",\"" TSRI_KEY_PREFIX "save\":\"%016" PRIx64 "\"", save);
    if (!file->is_extra)
        print_files(catalog, out);
    tsri_text_add(out, ",\"" TSRI_KEY_PREFIX "checksums\":\"");
    for (size_t i = 0; i < file->count; i++)
        tsri_text_add(out, "%016" PRIx64, catalog->tensors[file->first + i]->checksum);
    tsri_text_add(out, "\"");
    print_schemes(catalog, file, out);
    if (catalog->values && index == catalog->file_count - 1)
        print_string(out, ",\"" TSRI_KEY_PREFIX "values\":", catalog->values);
    for (size_t i = catalog->stored_count; i < catalog->name_count; i++) {
        if (catalog->tensors[i]->file == index) {
            print_string(out, ",", name_of(catalog, i));
            print_string(out, ":", catalog->tensors[i]->listed.tied_to);
        }
    }
}

static void print_tensor(const tsri_stored *tensor, tsri_text *out)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    print_string(out, ",", info->name);
    tsri_text_add(out, ":{\"dtype\":\"%s\",\"shape\":[", tsri_stored_dtype_name(info->dtype));
    for (int d = 0; d < info->ndim; d++)
        tsri_text_add(out, "%s%" PRIu64, d ? "," : "",
                      (uint64_t)info->shape[d]
                          << (info->dtype == TSR_F4E2M1X2 && d == info->ndim - 1));
    tsri_text_add(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", tensor->offset,
                  tensor->offset + tensor->listed.bytes);
}

tsr_status tsri_header_print(const tsr_checkpoint *catalog, size_t index, uint64_t save,
                             tsri_text *out)
{
    const tsri_file *file = &catalog->files[index];
    tsri_text_add(out,
                  "%*s{\"" TSRI_METADATA "\":{\"format\":\"pt\",\"" TSRI_KEY_PREFIX
                  "version\":\"1\",\"" TSRI_KEY_PREFIX "header\":\"",
                  TSRI_LENGTH_BYTES, "");
    size_t checksum_at = out->length;
    tsri_text_add(out, "%0*d\"", TSRI_HEX_DIGITS, 0);
    print_metadata(catalog, index, save, out);
    tsri_text_add(out, "}");
    for (size_t i = 0; i < file->count; i++)
        print_tensor(catalog->tensors[file->first + i], out);
    tsri_text_add(out, "}%*s", (int)(-(out->length + 1) % DATA_ALIGNMENT), "");
    if (out->failed)
        return TSR_ERR_NOMEM;

    size_t bytes = out->length - TSRI_LENGTH_BYTES;
    if (bytes > TSRI_MAX_HEADER_BYTES)
        return tsri_fail(TSR_ERR_INVALID,
                         "%s: the names and the extra text need a header of %zu bytes; the "
                         "limit is %d",
                         catalog->folder, bytes, TSRI_MAX_HEADER_BYTES);
    for (int i = 0; i < TSRI_LENGTH_BYTES; i++)
        out->data[i] = (char)((uint64_t)bytes >> CHAR_BIT * i);
    char digits[TSRI_HEX_DIGITS + 1];
    (void)snprintf(digits, sizeof digits, "%016" PRIx64,
                   (uint64_t)XXH3_64bits(out->data + TSRI_LENGTH_BYTES, bytes));
    memcpy(out->data + checksum_at, digits, TSRI_HEX_DIGITS);
    return TSR_OK;
}

void tsri_index_print(const tsr_checkpoint *catalog, const char *staging, tsri_text *out)
{
    uint64_t total = 0;
    for (size_t i = 0; i < catalog->file_count; i++)
        total += catalog->files[i].is_extra ? 0 : catalog->files[i].data_bytes;
    tsri_text_add(
        out, "{\n  \"metadata\": {\n    \"total_size\": %" PRIu64 "\n  },\n  \"weight_map\": {",
        total);
    for (size_t i = 0; i < catalog->stored_count && !catalog->tensors[i]->listed.is_extra; i++) {
        size_t file = catalog->tensors[i]->file;
        print_string(out, i ? ",\n    " : "\n    ", name_of(catalog, i));
        if (staging)
            tsri_text_add(out, ": \"%s/%zu.safetensors\"", staging, file);
        else
            tsri_text_add(out, ": \"%s\"", catalog->files[file].name);
    }
    tsri_text_add(out, "\n  }\n}\n");
}
