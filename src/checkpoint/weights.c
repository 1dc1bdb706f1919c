#include "checkpoint/weights.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "checkpoint/reader.h"
#include "checkpoint/wholes.h"

#define REORDERED "Tessera does not read groups that g_idx has reordered"

typedef struct finder {
    tsr_checkpoint *catalog;
    tsri_config config;
    bool has_read_config;
    tsri_reader reader; /* Once the config has been read. */
    tsri_arena names;
} finder;

static bool has_name(const void *weight, const void *name)
{
    return strcmp(((const tsri_stored_weight *)weight)->listed.info.name, name) == 0;
}

tsri_stored_weight *tsri_weight_named(const tsr_checkpoint *catalog, const char *name)
{
    return tsri_table_find(&catalog->weight_names, tsri_hash_text(0, name), has_name, name);
}

int64_t tsri_matrix_scale_count(const tsri_stored_weight *weight)
{
    const tsri_stored *part = weight->parts[tsri_scheme_matrix_role(&weight->listed.scheme)];
    return part ? (int64_t)(part->listed.bytes / tsr_dtype_size(part->listed.info.dtype)) : 0;
}

tsri_storage tsri_weight_storage(const tsri_stored_weight *weight)
{
    const tsri_stored *scale = weight->parts[tsri_scheme_matrix_role(&weight->listed.scheme)];
    tsri_storage storage = {weight->listed.scheme, weight->naming,
                            .has_scalar = scale && !scale->listed.info.ndim};
    for (int role = 0; role <= TSRI_NOTE; role++)
        if (weight->parts[role])
            storage.dtypes[role] = weight->parts[role]->listed.info.dtype;
    return storage;
}

tsr_status tsri_refuse_values(const tsr_checkpoint *catalog, const tsri_stored *values)
{
    const tsr_stored_weight *weight = values->listed.weight;
    if (weight->refusal)
        tsr_fail(TSR_ERR_UNSUPPORTED, "it is quantised, and cannot be dequantised: %s",
                 weight->refusal);
    else
        tsr_fail(TSR_ERR_UNSUPPORTED,
                 "it is quantised, so load it as %s with its scales, or load %.200s as f16, bf16 "
                 "or f32",
                 tsr_dtype_name(weight->info.dtype), weight->info.name);
    return tsri_catalog_blame(catalog, values, TSR_ERR_UNSUPPORTED);
}

static tsri_stored_weight *keep(tsr_checkpoint *catalog, const tsri_stored_weight *given)
{
    tsri_stored_weight *weight = tsri_arena_alloc(&catalog->arena, sizeof *weight);
    const char *name = tsri_catalog_text(catalog, given->listed.info.name);
    if (!weight || !name)
        return NULL;
    *weight = *given;
    weight->listed.info.name = name;
    return weight;
}

static tsr_status list(tsr_checkpoint *catalog, tsri_stored_weight *weight)
{
    tsri_stored_weight **weights =
        (tsri_stored_weight **)tsri_grow((void *)catalog->weights, &catalog->weight_capacity,
                                         catalog->weight_count + 1, sizeof(tsri_stored_weight *));
    if (!weights)
        return TSR_ERR_NOMEM;
    catalog->weights = weights;
    weights[catalog->weight_count++] = weight;
    const char *name = weight->listed.info.name;
    return tsri_weight_named(catalog, name)
               ? TSR_OK
               : tsri_table_add(&catalog->weight_names, tsri_hash_text(0, name), weight);
}

tsr_status tsri_weights_add(tsr_checkpoint *catalog, const tsri_stored_weight *given)
{
    tsri_stored_weight *weight = keep(catalog, given);
    if (!weight)
        return TSR_ERR_NOMEM;
    weight->index = catalog->weight_count;
    weight->first_scale = catalog->scale_count;
    catalog->scale_count += (size_t)tsri_matrix_scale_count(weight);
    for (int role = 0; role <= TSRI_NOTE; role++) {
        if (weight->parts[role]) {
            catalog->tensors[weight->parts[role]->index]->owner = weight;
            catalog->tensors[weight->parts[role]->index]->role = role;
        }
    }
    catalog->tensors[weight->parts[TSRI_ROLE_VALUES]->index]->listed.weight = &weight->listed;
    return list(catalog, weight);
}

/* Marks values with this thread's message. */
static tsr_status refuse(tsr_checkpoint *catalog, tsri_stored *values, const char *name)
{
    tsri_stored_weight refused = {
        .listed = {values->listed.info, .refusal = tsri_catalog_text(catalog, tsr_last_error())}};
    refused.listed.info.name = name;
    tsri_stored_weight *kept = refused.listed.refusal ? keep(catalog, &refused) : NULL;
    values->listed.weight = kept ? &kept->listed : NULL;
    return kept ? TSR_OK : TSR_ERR_NOMEM;
}

static bool can_be_values(const tsri_stored *tensor)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    bool is_packed = tensor->scheme.kind || tsri_ends_with(info->name, "_packed") ||
                     tsri_ends_with(info->name, "weight");
    return (!tensor->listed.is_extra || tensor->scheme.kind) && info->ndim >= 2 &&
           tensor->listed.bytes && info->dtype != TSR_BOOL &&
           (tsr_dtype_size(info->dtype) == 1 || (info->dtype == TSR_I32 && is_packed));
}

/* Masks are bytes too, and the scales of nvfp4 are fp8. Stacked experts have any name. */
bool tsri_looks_like_values(const tsri_stored *tensor)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    return can_be_values(tensor) &&
           (tsri_ends_with(info->name, "weight") || tsri_ends_with(info->name, "_packed") ||
            tsri_ends_with(info->name, "_blocks") ||
            ((info->dtype == TSR_F8E4M3 || info->dtype == TSR_I8) && !strstr(info->name, "scale") &&
             !tsri_ends_with(info->name, "_zero_point")));
}

/* Finds the parts under the first naming that has scales. */
static bool find_parts(finder *f, const tsri_stored *values, tsri_stored_weight *out)
{
    for (tsri_naming naming = 0; naming < TSRI_NAMINGS; naming++) {
        const char *name = tsri_weight_name(values->listed.info.name, naming, &f->names);
        *out = (tsri_stored_weight){.listed.info = values->listed.info, .naming = naming};
        out->listed.info.name = name;
        for (int role = 0; name && role <= TSRI_NOTE; role++) {
            const char *own = tsri_part_name(name, naming, role, &f->names);
            const tsri_stored *part = own ? tsri_catalog_find(f->catalog, own) : NULL;
            if (part && part->listed.info.dtype &&
                part->listed.is_extra == values->listed.is_extra &&
                !memcmp(&part->scheme, &values->scheme, sizeof part->scheme) &&
                (!part->scheme.kind || !part->owner))
                out->parts[role] = f->catalog->tensors[part->index];
        }
        if (out->parts[TSRI_ROLE_VALUES] && out->parts[TSRI_ROLE_SCALES])
            return true;
    }
    return false;
}

/* Sets the weight's scheme and shape, if its parts fit them. */
static tsr_status try_scheme(tsri_stored_weight *weight, tsri_declared declared)
{
    const tsr_tensor_info *values = &weight->parts[TSRI_ROLE_VALUES]->listed.info;
    tsr_stored_weight *listed = &weight->listed;
    TSRI_TRY(
        tsr_scheme_weight_shape(&declared.scheme, values->ndim, values->shape, listed->info.shape));
    if (declared.is_by_row && tsri_scheme_is_int4(&declared.scheme))
        declared.scheme.block[1] =
            (int32_t)TSRI_MIN(listed->info.shape[values->ndim - 1], INT32_MAX);
    TSRI_TRY(tsri_scheme_check(&declared.scheme, &listed->scheme));
    if (declared.has_zero_points && !weight->parts[TSRI_ROLE_ZERO_POINTS])
        return tsri_fail(TSR_ERR_INVALID, "its zero points are missing");
    return tsri_weight_check(weight);
}

static bool have_same_blocks(const tsr_stored_weight *a, const tsr_stored_weight *b)
{
    bool same = !memcmp(a->info.shape, b->info.shape, sizeof a->info.shape) &&
                a->scheme.reciprocal == b->scheme.reciprocal;
    for (int i = 0; i < 2; i++) {
        int64_t length = a->info.shape[a->info.ndim - 2 + i];
        same &= TSRI_MIN(tsri_scheme_divisor(&a->scheme, TSRI_ROLE_SCALES, i), length) ==
                TSRI_MIN(tsri_scheme_divisor(&b->scheme, TSRI_ROLE_SCALES, i), length);
    }
    return same;
}

tsr_status tsri_weight_fits(const tsri_stored_weight *weight, const tsri_config *config, bool *out)
{
    *out = false;
    if (weight->listed.scheme.kind != TSR_SCHEME_FP8_TENSOR &&
        config->is_fp8 != (weight->naming == TSRI_NAMING_SCALE_INV))
        return TSR_OK;
    for (const tsri_declared *d = config->schemes; d < config->schemes + config->count; d++) {
        tsri_stored_weight tried = *weight;
        tsr_status status = try_scheme(&tried, *d);
        if (status == TSR_ERR_NOMEM)
            return status;
        *out |= status == TSR_OK && have_same_blocks(&tried.listed, &weight->listed) &&
                d->has_zero_points == (weight->parts[TSRI_ROLE_ZERO_POINTS] != NULL);
    }
    return TSR_OK;
}

static tsr_status choose_declared(const tsri_config *config, tsri_stored_weight *weight)
{
    bool has_found = false;
    for (const tsri_declared *d = config->schemes; d < config->schemes + config->count; d++) {
        tsri_stored_weight tried = *weight;
        tsr_status status = try_scheme(&tried, *d);
        if (status == TSR_ERR_NOMEM)
            return status;
        if (status == TSR_OK && has_found && !have_same_blocks(&tried.listed, &weight->listed))
            return tsri_fail(TSR_ERR_INVALID, "its tensors fit two of the schemes in config.json");
        if (status == TSR_OK && !has_found)
            *weight = tried;
        has_found |= status == TSR_OK;
    }
    if (has_found && weight->listed.scheme.kind == TSR_SCHEME_NVFP4 &&
        (!weight->parts[TSRI_ROLE_GLOBAL_SCALE] ||
         weight->listed.scheme.reciprocal != (weight->naming == TSRI_NAMING_PACKED)))
        return tsri_fail(TSR_ERR_INVALID, "it lacks the global scale that config.json calls for");
    if (has_found)
        return TSR_OK;
    if (*config->refusal)
        return tsri_fail(TSR_ERR_INVALID, "%s", config->refusal);
    return config->count
               ? tsri_fail(TSR_ERR_INVALID, "it does not fit config.json: %s", tsr_last_error())
               : tsri_fail(TSR_ERR_INVALID,
                           "no " TSRI_CONFIG_KEY " in a config.json beside it gives its scheme");
}

static bool has_sibling(finder *f, const char *name, const char *suffix)
{
    char *sibling = tsri_arena_alloc(&f->names, strlen(name) + strlen(suffix) + 1);
    if (sibling)
        (void)stpcpy(stpcpy(sibling, name), suffix);
    return sibling && tsri_catalog_find(f->catalog, sibling);
}

/* A note that differs tells of reordered groups, or of values that are padded. */
static tsr_status check_note(finder *f, const tsri_stored_weight *weight)
{
    const tsri_stored *note = weight->parts[TSRI_NOTE];
    const tsr_dtype dtype = note->listed.info.dtype;
    union {
        int32_t narrow[TSRI_BLOCK_BYTES / sizeof(int32_t)];
        int64_t wide[TSRI_BLOCK_BYTES / sizeof(int64_t)];
    } data;
    bool is_good = dtype == TSR_I32 || dtype == TSR_I64;
    int64_t index = 0;
    for (tsri_chunk chunk = {.tensor = note}; is_good && tsri_chunk_advance(&chunk, sizeof data);) {
        TSRI_TRY(tsri_reader_read(&f->reader, &chunk, false, (char *)&data));
        for (size_t i = 0; i < chunk.bytes / tsr_dtype_size(dtype); i++)
            is_good &= (dtype == TSR_I32 ? data.narrow[i] : data.wide[i]) ==
                       tsri_note_at(&weight->listed.info, &weight->listed.scheme, index++);
    }
    if (is_good)
        return TSR_OK;
    return tsri_fail(TSR_ERR_INVALID, "%s",
                     weight->naming == TSRI_NAMING_QWEIGHT
                         ? REORDERED
                         : "its weight_shape is not the shape that the packed values have");
}

static tsr_status understand(finder *f, const tsri_stored *values, tsri_stored_weight *weight)
{
    const char *name = weight->listed.info.name;
    const tsri_stored *namesake = tsri_catalog_find(f->catalog, name);
    if ((namesake && namesake != values) || tsri_weight_named(f->catalog, name))
        return tsri_fail(TSR_ERR_INVALID, "another tensor is named %.200s", name);
    if (values->scheme.kind)
        return try_scheme(weight, (tsri_declared){.scheme = values->scheme});
    if (has_sibling(f, name, "_g_idx"))
        return tsri_fail(TSR_ERR_INVALID, REORDERED);
    TSRI_TRY(choose_declared(&f->config, weight));
    return weight->parts[TSRI_NOTE] ? check_note(f, weight) : TSR_OK;
}

static tsr_status find_weight(finder *f, tsri_stored *values)
{
    if (!values->scheme.kind && !f->has_read_config) {
        TSRI_TRY(tsri_config_read(f->catalog->directory, &f->config));
        TSRI_TRY(tsri_reader_init(f->catalog, &f->reader));
        f->has_read_config = true;
    }
    tsri_stored_weight weight;
    if (!find_parts(f, values, &weight))
        return TSR_OK;
    tsr_status status = understand(f, values, &weight);
    if (status == TSR_OK || status == TSR_ERR_NOMEM)
        return status == TSR_OK ? tsri_weights_add(f->catalog, &weight) : status;
    return refuse(f->catalog, values, weight.listed.info.name);
}

/* Narrow weights of a quantised model have scales somewhere, though none were found. */
static tsr_status refuse_stray(finder *f, tsri_stored *values)
{
    const char *name = values->listed.info.name;
    if (!values->scheme.kind &&
        !(tsri_looks_like_values(values) && (f->config.is_quantized || *f->config.refusal)))
        return TSR_OK;
    tsr_fail(TSR_ERR_INVALID, "%s",
             *f->config.refusal && !values->scheme.kind
                 ? f->config.refusal
                 : "the files that were opened have no scales under a name that Tessera knows");
    return refuse(f->catalog, values, name);
}

/* A name that is tied to values is that of a weight too. */
static tsr_status find_tie(finder *f, tsri_stored *tie)
{
    const tsri_stored *original = f->catalog->tensors[tie->index];
    tie->owner = original->owner;
    tie->role = original->role;
    if (!original->listed.weight)
        return TSR_OK;
    const char *own = tie->listed.info.name;
    const char *name = tie->owner ? tsri_weight_name(own, tie->owner->naming, &f->names) : NULL;
    const tsri_stored *namesake = name ? tsri_catalog_find(f->catalog, name) : NULL;
    if (!name || (namesake && namesake != tie) || tsri_weight_named(f->catalog, name)) {
        tsr_fail(TSR_ERR_INVALID, "%s",
                 tie->owner ? "it is tied to quantised values" : original->listed.weight->refusal);
        return refuse(f->catalog, tie, own);
    }
    tsri_stored_weight alias = *tie->owner;
    alias.listed.info.name = name;
    tsri_stored_weight *kept = keep(f->catalog, &alias);
    tie->listed.weight = kept ? &kept->listed : NULL;
    return kept ? list(f->catalog, kept) : TSR_ERR_NOMEM;
}

static tsr_status find_all(finder *f)
{
    tsr_checkpoint *catalog = f->catalog;
    for (int are_strays = 0; are_strays <= 1; are_strays++) {
        for (size_t i = 0; i < catalog->stored_count; i++) {
            tsri_stored *tensor = catalog->tensors[i];
            tsri_arena_rewind(&f->names, (tsri_arena_mark){0});
            if (!tensor->owner && !tensor->listed.weight && can_be_values(tensor))
                TSRI_TRY(are_strays ? refuse_stray(f, tensor) : find_weight(f, tensor));
        }
    }
    for (size_t i = catalog->stored_count; i < catalog->name_count; i++)
        TSRI_TRY(find_tie(f, catalog->tensors[i]));
    return TSR_OK;
}

tsr_status tsri_weights_find(tsr_checkpoint *catalog)
{
    finder f = {.catalog = catalog};
    tsr_status status = find_all(&f);
    tsri_reader_finish(&f.reader);
    tsr_status finished = tsri_arena_finish(&f.names);
    return status != TSR_OK ? status : finished;
}
