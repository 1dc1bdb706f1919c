#include "checkpoint/storage.h"

#include <string.h>

#include "base/integer.h"

#define WEIGHT "weight"

/* What follows the weight's name. The last naming's take the place of "weight". */
static const char *const suffixes[TSRI_NAMINGS][TSRI_NOTE + 1] = {
    [TSRI_NAMING_SCALE_INV] = {"", "_scale_inv"},
    [TSRI_NAMING_SCALE] = {"", "_scale", "_scale_2", "_zero_point"},
    [TSRI_NAMING_PACKED] = {"_packed", "_scale", "_global_scale", "_zero_point", "_shape"},
    [TSRI_NAMING_QWEIGHT] = {"qweight", "scales", NULL, "qzeros", "g_idx"},
};

static tsri_naming naming_of(const tsr_scheme *scheme)
{
    if (tsri_scheme_traits_of(scheme->kind)->is_transposed)
        return TSRI_NAMING_QWEIGHT;
    if (scheme->kind == TSR_SCHEME_MXFP4 || scheme->kind == TSR_SCHEME_INT4 || scheme->reciprocal)
        return TSRI_NAMING_PACKED;
    return scheme->kind == TSR_SCHEME_FP8_BLOCK ? TSRI_NAMING_SCALE_INV : TSRI_NAMING_SCALE;
}

tsri_storage tsri_storage_of(const tsr_scheme *scheme, const tsr_dtype *dtypes)
{
    const tsri_scheme_traits *traits = tsri_scheme_traits_of(scheme->kind);
    tsri_storage storage = {*scheme, naming_of(scheme),
                            .has_scalar = scheme->kind == TSR_SCHEME_NVFP4 && !scheme->reciprocal};
    if (dtypes)
        memcpy(storage.dtypes, dtypes, TSRI_ROLES * sizeof *dtypes);
    storage.dtypes[TSRI_ROLE_VALUES] = traits->values_dtype;
    if (!dtypes || tsri_scheme_is_mx(scheme))
        storage.dtypes[TSRI_ROLE_SCALES] = traits->scales_dtype;
    if (!dtypes && scheme->kind == TSR_SCHEME_NVFP4)
        storage.dtypes[TSRI_ROLE_GLOBAL_SCALE] = TSR_F32;
    if (scheme->kind == TSR_SCHEME_INT4 || scheme->kind == TSR_SCHEME_GPTQ)
        storage.dtypes[TSRI_NOTE] = scheme->kind == TSR_SCHEME_INT4 ? TSR_I64 : TSR_I32;
    return storage;
}

bool tsri_ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static const char *join(const char *stem, size_t length, const char *middle, const char *end,
                        tsri_arena *arena)
{
    char *name = tsri_arena_alloc(arena, length + strlen(middle) + strlen(end) + 1);
    if (name)
        (void)stpcpy(stpcpy(mempcpy(name, stem, length), middle), end);
    return name;
}

const char *tsri_part_name(const char *weight, tsri_naming naming, int role, tsri_arena *arena)
{
    const char *suffix = suffixes[naming][role];
    size_t length = strlen(weight);
    if (!suffix || naming != TSRI_NAMING_QWEIGHT)
        return suffix ? join(weight, length, "", suffix, arena) : NULL;
    if (strcmp(weight, WEIGHT) == 0 || tsri_ends_with(weight, "." WEIGHT))
        return join(weight, length - strlen(WEIGHT), "", suffix, arena);
    return join(weight, length, "_", suffix, arena);
}

const char *tsri_weight_name(const char *values, tsri_naming naming, tsri_arena *arena)
{
    const char *suffix = suffixes[naming][TSRI_ROLE_VALUES];
    if (!tsri_ends_with(values, suffix))
        return NULL;
    size_t length = strlen(values) - strlen(suffix);
    if (naming != TSRI_NAMING_QWEIGHT)
        return join(values, length, "", "", arena);
    if (!length || values[length - 1] == '.')
        return join(values, length, "", WEIGHT, arena);
    return values[length - 1] == '_' ? join(values, length - 1, "", "", arena) : NULL;
}

tsr_tensor_info tsri_part_info(const tsr_tensor_info *weight, const tsri_storage *storage, int role,
                               tsri_arena *arena)
{
    const tsr_scheme *scheme = &storage->scheme;
    const int ndim = weight->ndim;
    tsr_tensor_info part = {tsri_part_name(weight->name, storage->naming, role, arena),
                            storage->dtypes[role], .ndim = 1};
    if (role == TSRI_NOTE) {
        part.shape[0] = storage->naming == TSRI_NAMING_QWEIGHT ? weight->shape[ndim - 1] : ndim;
    } else if (role == (int)tsri_scheme_matrix_role(scheme) && ndim == 2) {
        part.shape[0] = part.ndim = !storage->has_scalar;
    } else {
        part.ndim = ndim;
        memcpy(part.shape, weight->shape, sizeof part.shape);
        for (int i = 0; i < 2; i++)
            part.shape[ndim - 2 + (i ^ tsri_scheme_traits_of(scheme->kind)->is_transposed)] =
                tsri_ceil_div(weight->shape[ndim - 2 + i],
                              tsri_scheme_divisor(scheme, (tsri_role)role, i));
    }
    return part;
}

int64_t tsri_note_at(const tsr_tensor_info *weight, const tsr_scheme *scheme, int64_t index)
{
    if (tsri_scheme_traits_of(scheme->kind)->is_transposed)
        return index / scheme->block[1];
    return index < weight->ndim ? weight->shape[index] : -1;
}

int64_t tsri_matrix_count(const tsr_tensor_info *weight)
{
    int64_t count = 1;
    for (int d = 0; d < weight->ndim - 2; d++)
        count *= weight->shape[d];
    return count;
}

uint64_t tsri_info_bytes(const tsr_tensor_info *info)
{
    uint64_t bytes = tsr_dtype_size(info->dtype);
    for (int d = 0; d < info->ndim; d++)
        bytes = tsri_saturating_mul(bytes, (uint64_t)info->shape[d]);
    return bytes;
}
