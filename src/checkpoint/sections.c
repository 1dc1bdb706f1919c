#include "checkpoint/sections.h"

#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/choice.h"
#include "checkpoint/io.h"
#include "checkpoint/supply.h"
#include "checkpoint/weights.h"

typedef struct tsri_form {
    tsri_storage storage;
    bool is_dequantized;
    tsr_dtype made_from;
} form;

tsr_status tsri_section_init(size_t room, tsri_section *out)
{
    *out = (tsri_section){.entries = (const tsri_entry **)tsri_calloc(room, sizeof(tsri_entry *))};
    return out->entries ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_section_finish(tsri_section *s)
{
    free((void *)s->entries);
    tsr_tensor_infos_free(s->mapped);
    free(s->forms);
    free(s->tensors);
    free((void *)s->schemes);
    tsri_table_free(&s->matrices, NULL);
    (void)tsri_arena_finish(&s->arena);
}

static bool has_name(const void *info, const void *name)
{
    return strcmp(((const tsr_tensor_info *)info)->name, name) == 0;
}

static const tsr_tensor_info *find(const tsri_section *s, const char *name)
{
    return tsri_table_find(&s->matrices, tsri_hash_text(0, name), has_name, name);
}

static tsr_status list_matrices(tsri_section *s, bool quantizes)
{
    for (size_t i = 0; i < s->mapped_count; i++) {
        const tsr_tensor_info *info = &s->mapped[i];
        if ((quantizes || s->forms[i].storage.scheme.kind) && !find(s, info->name))
            TSRI_TRY(tsri_table_add(&s->matrices, tsri_hash_text(0, info->name), info));
    }
    return TSR_OK;
}

/* What the mapping makes of a quantised entry is stored as that entry would be. */
static tsr_status inherit(tsri_section *s, const tsr_mapping *mapping, const tsr_tensor_info *infos)
{
    tsri_wholes from;
    tsri_wholes to = {0};
    tsri_survey survey = {0};
    tsr_status status = tsri_wholes_of_infos(s->entry_count, infos, &from);
    if (status == TSR_OK &&
        (status = tsri_wholes_of_infos(s->mapped_count, s->mapped, &to)) == TSR_OK)
        status =
            tsri_survey_make(mapping, 1, from.count, from.tensors, to.count, to.tensors, &survey);
    for (size_t i = 0; status == TSR_OK && i < survey.use_count; i++) {
        const tsri_entry *entry = s->entries[survey.uses[i].source];
        form *own = &s->forms[survey.uses[i].target];
        own->is_dequantized |= entry->is_dequantized;
        if (!own->storage.scheme.kind)
            own->storage = entry->storage;
    }
    tsri_wholes_finish(&from);
    tsri_wholes_finish(&to);
    tsri_survey_finish(&survey);
    return status;
}

static tsr_status map(tsri_section *s, const tsr_mapping *mapping)
{
    tsr_tensor_info *infos = tsri_calloc(s->entry_count, sizeof *infos);
    if (!infos)
        return TSR_ERR_NOMEM;
    bool has_quantized = false;
    for (size_t i = 0; i < s->entry_count; i++) {
        infos[i] = s->entries[i]->info;
        has_quantized |= s->entries[i]->storage.scheme.kind || s->entries[i]->is_dequantized;
    }
    tsr_status status =
        tsr_mapping_derive(mapping, s->entry_count, infos, &s->mapped_count, &s->mapped);
    if (status == TSR_OK && !(s->forms = tsri_calloc(s->mapped_count, sizeof *s->forms)))
        status = TSR_ERR_NOMEM;
    if (status == TSR_OK && has_quantized)
        status = inherit(s, mapping, infos);
    free(infos);
    return status;
}

/* transformers takes the blocks under weight_scale_inv to be of one size, and so misreads a weight
 * with edge blocks. Under the names of compressed-tensors it does not. */
static void rename_for_edges(tsri_section *s)
{
    bool has_edges = false;
    for (size_t i = 0; i < s->mapped_count; i++) {
        const tsri_storage *storage = &s->forms[i].storage;
        for (int side = 0; storage->scheme.kind == TSR_SCHEME_FP8_BLOCK && side < 2; side++) {
            int64_t length = s->mapped[i].shape[s->mapped[i].ndim - 2 + side];
            has_edges |=
                length > storage->scheme.block[side] && length % storage->scheme.block[side];
        }
    }
    for (size_t i = 0; has_edges && i < s->mapped_count; i++)
        if (s->forms[i].storage.scheme.kind == TSR_SCHEME_FP8_BLOCK)
            s->forms[i].storage.naming = TSRI_NAMING_SCALE;
}

static tsr_status choose(tsri_section *s, const tsri_arrangement *how, const tsri_text *tied)
{
    tsr_scheme scheme;
    TSRI_TRY(tsri_scheme_check(&how->quantize, &scheme));
    const char *name = tsri_scheme_traits_of(scheme.kind)->name;
    if (tsri_scheme_is_int4(&scheme))
        return tsri_fail(TSR_ERR_UNSUPPORTED, "%s is moved and dequantised, but never made", name);
    bool *chosen = tsri_arena_alloc(&s->arena, s->mapped_count + 1);
    if (!chosen)
        return TSR_ERR_NOMEM;
    TSRI_TRY(tsri_choose_linear(&scheme, how->unquantized, s->mapped_count, s->mapped, chosen));
    for (const char *own = NULL; (own = tsri_list_next(tied, own));)
        if (find(s, own))
            chosen[find(s, own) - s->mapped] = false;
    bool has_any = false;
    for (size_t i = 0; i < s->mapped_count; i++) {
        form *own = &s->forms[i];
        if (chosen[i]) {
            own->storage = tsri_storage_of(&scheme, NULL);
            own->made_from =
                tsri_view_dtype(TSR_DTYPE_NONE, own->is_dequantized ? TSR_F32 : s->mapped[i].dtype);
        }
        has_any |= own->storage.scheme.kind != TSR_SCHEME_NONE;
    }
    rename_for_edges(s);
    return has_any ? TSR_OK
                   : tsri_fail(TSR_ERR_INVALID,
                               "there is nothing to quantise: no matrix of floats that %s fits is "
                               "named as a linear layer's weight, such as fc.weight",
                               name);
}

tsr_status tsri_section_plan(tsri_section *s, const tsri_arrangement *how, const tsri_text *tied)
{
    TSRI_TRY(map(s, how->mapping));
    TSRI_TRY(list_matrices(s, how->quantize.kind != TSR_SCHEME_NONE));
    if (how->quantize.kind)
        TSRI_TRY(choose(s, how, tied));
    else if (how->unquantized)
        return tsri_fail(TSR_ERR_INVALID, "unquantized is given without quantize");
    size_t room = 0;
    for (size_t i = 0; i < s->mapped_count; i++)
        room += s->forms[i].storage.scheme.kind ? TSRI_NOTE + 1 : 1;
    s->tensors = tsri_calloc(room, sizeof *s->tensors);
    s->schemes = (const tsr_scheme **)tsri_calloc(room, sizeof(tsr_scheme *));
    if (!s->tensors || !s->schemes)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < s->mapped_count; i++) {
        const tsri_storage *storage = &s->forms[i].storage;
        tsr_tensor_info info = s->mapped[i];
        if (storage->scheme.kind && info.ndim < 2)
            return tsri_fail(TSR_ERR_INVALID,
                             "the mapping makes %.200s a vector, but it is quantised", info.name);
        for (int role = 0; role <= TSRI_NOTE; role++) {
            if (storage->dtypes[role]) {
                s->schemes[s->tensor_count] = &storage->scheme;
                s->tensors[s->tensor_count++] = tsri_part_info(&info, storage, role, &s->arena);
            }
        }
        if (how->dtype && tsri_is_wide_float(info.dtype))
            info.dtype = how->dtype;
        if (!storage->scheme.kind)
            s->tensors[s->tensor_count++] = info;
    }
    return s->arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

void tsri_section_record(const tsri_section *s, tsr_checkpoint *catalog)
{
    for (size_t i = 0; i < s->tensor_count; i++)
        if (s->schemes[i])
            catalog->tensors[tsri_catalog_find(catalog, s->tensors[i].name)->index]->scheme =
                *s->schemes[i];
}

tsr_status tsri_section_mark(tsri_section *s, tsr_checkpoint *catalog)
{
    for (size_t i = 0; i < s->mapped_count; i++) {
        const tsr_tensor_info *info = &s->mapped[i];
        tsri_stored_weight *weight = tsri_weight_named(catalog, info->name);
        if (!s->forms[i].storage.scheme.kind)
            continue;
        if (!weight || weight->naming != s->forms[i].storage.naming)
            return tsri_fail(TSR_ERR_INVALID,
                             "tensor \"%.200s\": its parts could not be told from other tensors",
                             info->name);
        if (memcmp(weight->listed.info.shape, info->shape, (size_t)info->ndim * sizeof(int64_t)) !=
            0)
            return tsri_fail(TSR_ERR_INVALID, "the mapping cuts %.200s inside a packed word",
                             info->name);
        weight->made_from = s->forms[i].made_from;
    }
    for (size_t i = 0; i < s->mapped_count; i++) {
        const char *name = s->mapped[i].name;
        const char *first = s->forms[i].made_from ? tsri_fused_with(name, &s->arena) : NULL;
        const tsri_stored_weight *leader = first ? tsri_weight_named(catalog, first) : NULL;
        if (leader && leader->made_from)
            tsri_weight_named(catalog, name)->first_scale = leader->first_scale;
    }
    return s->arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

const tsri_storage *tsri_section_storage(const tsri_section *s, const char *name)
{
    const tsr_tensor_info *info = find(s, name);
    const tsri_storage *storage = info ? &s->forms[info - s->mapped].storage : NULL;
    return storage && storage->scheme.kind ? storage : NULL;
}
