#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/members.h"

typedef struct stored_dtype {
    const char *name;
    tsr_dtype dtype;
    int bits;
} stored_dtype;

static const stored_dtype dtypes[] = {
    {"BF16", TSR_BF16, 16},
    {"F32", TSR_F32, 32},
    {"F16", TSR_F16, 16},
    {"F64", TSR_F64, 64},
    {"C64", TSR_C64, 64},
    {"BOOL", TSR_BOOL, 8},
    {"I8", TSR_I8, 8},
    {"I16", TSR_I16, 16},
    {"I32", TSR_I32, 32},
    {"I64", TSR_I64, 64},
    {"U8", TSR_U8, 8},
    {"U16", TSR_U16, 16},
    {"U32", TSR_U32, 32},
    {"U64", TSR_U64, 64},
    {"F8_E4M3", TSR_F8E4M3, 8},
    {"F8_E5M2", TSR_F8E5M2, 8},
    {"F8_E8M0", TSR_F8E8M0, 8},
    {"F8_E4M3FNUZ", TSR_F8E4M3FNUZ, 8},
    {"F8_E5M2FNUZ", TSR_F8E5M2FNUZ, 8},
    {"F4", TSR_F4E2M1X2, 4},
    {"F6_E2M3", TSR_DTYPE_NONE, 6},
    {"F6_E3M2", TSR_DTYPE_NONE, 6},
};

const char *tsri_stored_dtype_name(tsr_dtype dtype)
{
    for (size_t i = 0; dtype && i < TSRI_COUNT(dtypes); i++)
        if (dtypes[i].dtype == dtype)
            return dtypes[i].name;
    return NULL;
}

typedef struct entry {
    tsr_tensor_info info; /* It owns the name. */
    uint64_t begin;
    uint64_t end;
    size_t position; /* In the header. */
    tsr_scheme scheme;
} entry;

/* Tessera's keys in the metadata, after their prefix. */
enum {
    VERSION,
    HEADER,
    SAVE,
    FILES,
    EXTRA,
    CHECKSUMS,
    VALUES,
    SCHEMES,
    KEY_COUNT
};

static const char *const keys[KEY_COUNT] = {"version", "header",    "save",   "files",
                                            "extra",   "checksums", "values", "schemes"};

typedef struct parser {
    tsr_checkpoint *catalog;
    char path[PATH_MAX];
    tsri_json metadata;
    tsri_json own[KEY_COUNT];
    bool is_ours;
    entry *entries;
    size_t count;
    size_t capacity;
} parser;

static bool read_count(const tsri_json *value, int64_t *out)
{
    return tsri_json_integer(value, 0, INT64_MAX, out) == TSR_OK;
}

/* A shape counts values, and two of F4 make one element. */
static tsr_status read_shape(const tsri_json *shape, const stored_dtype *type,
                             tsr_tensor_info *info, uint64_t *bytes)
{
    if (shape->kind != TSRI_JSON_ARRAY)
        return REFUSE("its shape is not a list");
    int64_t bits = type->bits;
    bool is_empty = false;
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(shape); tsri_json_step(shape, &cursor, &item);) {
        int64_t length;
        if (!read_count(&item, &length) || !tsri_checked_mul(bits, length ? length : 1, &bits))
            return REFUSE("dimension %d has an impossible length", info->ndim);
        is_empty |= length == 0;
        if (info->ndim++ < TSR_MAX_DIMS)
            info->shape[info->ndim - 1] = length;
    }
    if (!is_empty && bits % CHAR_BIT)
        return REFUSE("its values do not fill whole bytes");
    *bytes = is_empty ? 0 : (uint64_t)bits / CHAR_BIT;

    info->dtype = info->ndim <= TSR_MAX_DIMS ? type->dtype : TSR_DTYPE_NONE;
    if (info->dtype == TSR_F4E2M1X2 && info->shape[info->ndim - 1] % 2 == 0)
        info->shape[info->ndim - 1] /= 2;
    else if (info->dtype == TSR_F4E2M1X2 || !info->dtype)
        *info = (tsr_tensor_info){.name = info->name};
    return TSR_OK;
}

static tsr_status read_entry(const tsri_json *value, entry *out)
{
    tsri_json dtype = member(value, "dtype");
    tsri_json shape = member(value, "shape");
    tsri_json offsets = member(value, "data_offsets");
    if (dtype.kind != TSRI_JSON_STRING || !shape.kind || offsets.kind != TSRI_JSON_ARRAY)
        return REFUSE("needs dtype, shape and data_offsets");
    const stored_dtype *type = dtypes;
    while (!is_key(&dtype, type->name))
        if (++type == dtypes + TSRI_COUNT(dtypes))
            return REFUSE("unknown dtype %.*s", (int)TSRI_MIN(dtype.end - dtype.begin, 32),
                          dtype.begin);
    uint64_t bytes;
    TSRI_TRY(read_shape(&shape, type, &out->info, &bytes));

    tsri_json item;
    int64_t begin;
    int64_t end;
    tsri_json_cursor cursor = tsri_json_enter(&offsets);
    if (!tsri_json_step(&offsets, &cursor, &item) || !read_count(&item, &begin) ||
        !tsri_json_step(&offsets, &cursor, &item) || !read_count(&item, &end) ||
        tsri_json_step(&offsets, &cursor, &item))
        return REFUSE("its data_offsets are not two counts of bytes");
    out->begin = (uint64_t)begin;
    out->end = (uint64_t)end;
    if (end < begin || out->end - out->begin != bytes)
        return REFUSE("its shape needs %" PRIu64 " bytes, but it has %" PRId64 " to %" PRId64,
                      bytes, begin, end);
    return TSR_OK;
}

static tsr_status blame(const parser *p, const char *name, tsr_status status)
{
    return status == TSR_OK
               ? TSR_OK
               : tsri_fail(status, "%s: tensor \"%.200s\": %s", p->path, name, tsr_last_error());
}

static tsr_status read_entries(parser *p, const tsri_json *header)
{
    tsri_json key;
    tsri_json value;
    for (tsri_json_cursor at = tsri_json_enter(header); next_member(header, &at, &key, &value);) {
        if (is_key(&key, TSRI_METADATA))
            continue;
        if (p->count == TSRI_MAX_NAMES)
            return REFUSE("%s: more tensors than the limit of %d", p->path, TSRI_MAX_NAMES);
        entry *entries = tsri_grow(p->entries, &p->capacity, p->count + 1, sizeof *entries);
        if (!entries)
            return TSR_ERR_NOMEM;
        p->entries = entries;
        char *name;
        TSRI_TRY(tsri_json_string(&key, &name));
        entries[p->count] = (entry){.info.name = name, .position = p->count};
        TSRI_TRY(blame(p, name, read_entry(&value, &entries[p->count++])));
    }
    return TSR_OK;
}

static tsr_status find_own_keys(parser *p)
{
    if (p->metadata.kind && p->metadata.kind != TSRI_JSON_OBJECT)
        return REFUSE("%s: " TSRI_METADATA " is not an object", p->path);
    tsri_json key;
    tsri_json value;
    for (tsri_json_cursor at = tsri_json_enter(&p->metadata);
         next_member(&p->metadata, &at, &key, &value);) {
        for (int i = 0; i < KEY_COUNT && value.kind == TSRI_JSON_STRING; i++) {
            char name[TSRI_JSON_WORD_BYTES];
            (void)snprintf(name, sizeof name, TSRI_KEY_PREFIX "%s", keys[i]);
            if (is_key(&key, name)) {
                p->own[i] = value;
                p->is_ours = true;
            }
        }
    }
    return TSR_OK;
}

/* Reads number `index` of a string that has `count`. */
static bool read_hex(const tsri_json *string, size_t count, size_t index, uint64_t *out)
{
    if (!string->kind || (size_t)(string->end - string->begin) != count * TSRI_HEX_DIGITS + 2)
        return false;
    static const char digits[TSRI_HEX_DIGITS] = "0123456789abcdef";
    *out = 0;
    for (size_t i = 0; i < TSRI_HEX_DIGITS; i++) {
        const char *digit =
            memchr(digits, string->begin[1 + index * TSRI_HEX_DIGITS + i], sizeof digits);
        if (!digit)
            return false;
        *out = *out << 4 | (uint64_t)(digit - digits);
    }
    return true;
}

static tsr_status check_version(const parser *p)
{
    const tsri_json *version = &p->own[VERSION];
    if (!version->kind || is_key(version, "1"))
        return TSR_OK;
    return tsri_fail(TSR_ERR_UNSUPPORTED, "%s: this library reads version 1, not %.*s", p->path,
                     (int)TSRI_MIN(version->end - version->begin - 2, 32), version->begin + 1);
}

/* The header's checksum is that of its text with zeros in place of the checksum. A program that
 * writes a file again may keep the metadata but drop or reorder tensors. So a changed header, if it
 * is read at all, loses its schemes, which go by position. */
static tsr_status verify_header(parser *p, char *text, size_t bytes)
{
    uint64_t stored;
    if (read_hex(&p->own[HEADER], 1, 0, &stored)) {
        memset(text + (p->own[HEADER].begin + 1 - text), '0', TSRI_HEX_DIGITS);
        if (XXH3_64bits(text, bytes) == stored)
            return TSR_OK;
        p->own[SCHEMES] = (tsri_json){0};
    }
    if (!p->catalog->verifies)
        return TSR_OK;
    return REFUSE(
        "%s: the header does not match its checksum, so it has changed since it was saved",
        p->path);
}

static tsr_status read_extra(const parser *p, const char *text, tsri_origin *origin)
{
    tsri_json list;
    TSRI_TRY(tsri_json_parse(text, strlen(text), p->path, &list));
    TSRI_TRY(tsri_json_expect(&list, TSRI_JSON_ARRAY));
    tsri_json item;
    for (tsri_json_cursor at = tsri_json_enter(&list); tsri_json_step(&list, &at, &item);) {
        char *name;
        TSRI_TRY(tsri_json_string(&item, &name));
        tsri_list_add(&origin->extra, name);
        free(name);
        if (++origin->extra_files > TSRI_MAX_FILES)
            return REFUSE("%s: more files than the limit of %d", p->path, TSRI_MAX_FILES);
    }
    return origin->extra.failed ? TSR_ERR_NOMEM : TSR_OK;
}

static tsr_status read_origin(const parser *p, tsri_origin *origin)
{
    origin->is_ours = read_hex(&p->own[SAVE], 1, 0, &origin->save);
    if (p->own[FILES].kind)
        origin->model_files = strtoull(p->own[FILES].begin + 1, NULL, 10);
    char *text = NULL;
    tsr_status status = TSR_OK;
    if (origin->is_ours && p->own[EXTRA].kind &&
        (status = tsri_json_string(&p->own[EXTRA], &text)) == TSR_OK)
        status = read_extra(p, text, origin);
    free(text);
    if (status != TSR_OK || !p->own[VALUES].kind)
        return status;
    TSRI_TRY(tsri_json_string(&p->own[VALUES], &text));
    p->catalog->values = tsri_catalog_text(p->catalog, text);
    free(text);
    return p->catalog->values ? TSR_OK : TSR_ERR_NOMEM;
}

/* There is a text for each tensor, in the header's order, and a semicolon ends each. */
static tsr_status read_schemes(parser *p)
{
    char *text = NULL;
    tsr_status status = p->own[SCHEMES].kind ? tsri_json_string(&p->own[SCHEMES], &text) : TSR_OK;
    char *rest = text;
    for (entry *e = p->entries; text && status == TSR_OK && e < p->entries + p->count; e++) {
        const char *scheme = strsep(&rest, ";");
        if (!rest)
            status = blame(p, e->info.name, REFUSE("its scheme is missing"));
        else if (*scheme)
            status = blame(p, e->info.name, tsr_scheme_from_text(scheme, &e->scheme));
    }
    free(text);
    return status;
}

static int by_offset(const void *a, const void *b)
{
    const entry *x = a;
    const entry *y = b;
    if (x->begin != y->begin)
        return x->begin < y->begin ? -1 : 1;
    if (x->end != y->end)
        return x->end < y->end ? -1 : 1;
    return x->position < y->position ? -1 : 1;
}

/* The reference reader accepts a name that is given twice alike. */
static bool is_repeated(const tsr_checkpoint *catalog, const entry *e)
{
    const tsri_stored *other = tsri_catalog_find(catalog, e->info.name);
    return other && other->file == catalog->file_count - 1 && other->offset == e->begin &&
           other->listed.info.dtype == e->info.dtype && other->listed.info.ndim == e->info.ndim &&
           !memcmp(other->listed.info.shape, e->info.shape, sizeof e->info.shape);
}

static tsr_status add_tensors(parser *p, uint64_t data_bytes)
{
    tsr_checkpoint *catalog = p->catalog;
    const tsri_file *file = &catalog->files[catalog->file_count - 1];
    if (p->count)
        qsort(p->entries, p->count, sizeof *p->entries, by_offset);
    for (size_t i = 0; i < p->count; i++) {
        const entry *e = &p->entries[i];
        if (is_repeated(catalog, e))
            continue;
        if (e->begin != file->data_bytes)
            return blame(p, e->info.name, REFUSE("it overlaps the one before it, or leaves a gap"));
        if (e->end > data_bytes)
            return blame(p, e->info.name,
                         REFUSE("the file is cut short: the tensor ends at byte %" PRIu64
                                " of the data, which has only %" PRIu64,
                                e->end, data_bytes));
        tsri_stored *tensor;
        TSRI_TRY(tsri_catalog_add_tensor(catalog, &e->info, e->end - e->begin, &tensor));
        tensor->scheme = e->scheme;
        tensor->listed.has_checksum =
            e->info.dtype && read_hex(&p->own[CHECKSUMS], p->count, e->position, &tensor->checksum);
        if (p->is_ours && catalog->verifies && !tensor->listed.has_checksum)
            return blame(p, e->info.name, REFUSE("its checksum is missing"));
    }
    if (file->data_bytes != data_bytes)
        return REFUSE("%s: %" PRIu64 " bytes follow the last tensor", p->path,
                      data_bytes - file->data_bytes);
    return TSR_OK;
}

/* safetensors' save_model() also notes a tied name as a key whose value is a tensor's name. In
 * another writer's file, a key that has no dot is more likely some other note. */
static tsr_status read_ties(const parser *p, tsri_text *ties)
{
    tsri_json key;
    tsri_json value;
    for (tsri_json_cursor at = tsri_json_enter(&p->metadata);
         next_member(&p->metadata, &at, &key, &value);) {
        if (value.kind != TSRI_JSON_STRING || is_key(&key, "format") ||
            !strncmp(key.begin + 1, TSRI_KEY_PREFIX, strlen(TSRI_KEY_PREFIX)))
            continue;
        char *name = NULL;
        char *original = NULL;
        tsr_status status = tsri_json_string(&key, &name);
        if (status == TSR_OK)
            status = tsri_json_string(&value, &original);
        if (status == TSR_OK && (p->is_ours || strchr(name, '.')) &&
            tsri_catalog_find(p->catalog, original)) {
            tsri_list_add(ties, name);
            tsri_list_add(ties, original);
        }
        free(name);
        free(original);
        if (status == TSR_ERR_NOMEM || ties->failed)
            return TSR_ERR_NOMEM;
    }
    return TSR_OK;
}

static tsr_status parse(parser *p, char *text, size_t bytes, uint64_t data_bytes,
                        tsri_origin *origin, tsri_text *ties)
{
    tsri_json header;
    size_t start = 0;
    while (start < bytes && isspace((unsigned char)text[start]))
        start++;
    if (start == bytes || text[start] != '{')
        return REFUSE("%s: not a safetensors file: its header is not a JSON object", p->path);
    TSRI_TRY(tsri_json_parse(text, bytes, p->path, &header));
    p->metadata = member(&header, TSRI_METADATA);
    TSRI_TRY(find_own_keys(p));
    TSRI_TRY(check_version(p));
    TSRI_TRY(read_entries(p, &header));
    if (p->is_ours)
        TSRI_TRY(verify_header(p, text, bytes));
    TSRI_TRY(read_origin(p, origin));
    TSRI_TRY(p->count ? read_schemes(p) : TSR_OK);
    TSRI_TRY(add_tensors(p, data_bytes));
    return read_ties(p, ties);
}

tsr_status tsri_header_parse(tsr_checkpoint *catalog, char *text, size_t bytes, uint64_t data_bytes,
                             tsri_origin *origin, tsri_text *ties)
{
    parser p = {.catalog = catalog};
    (void)snprintf(p.path, sizeof p.path, "%s/%s", catalog->folder,
                   catalog->files[catalog->file_count - 1].name);
    *origin = (tsri_origin){0};
    tsr_status status = parse(&p, text, bytes, data_bytes, origin, ties);
    for (size_t i = 0; i < p.count; i++)
        free((char *)p.entries[i].info.name);
    free(p.entries);
    return status;
}
