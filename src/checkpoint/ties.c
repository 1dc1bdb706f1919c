#include "checkpoint/ties.h"

#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/chunks.h"
#include "mapping/lowering.h"
#include "sync/weight.h"

tsr_status tsri_entry_of(const tsr_named_tensor *tensor, tsri_entry *out)
{
    *out =
        (tsri_entry){.info = {tensor->name, tensor->dtype, tsr_layout_ndim(tensor->layout), {0}}};
    tsr_tensor_info *info = &out->info;
    memcpy(info->shape,
           tensor->whole_shape ? tensor->whole_shape : tsr_layout_shape(tensor->layout),
           (size_t)info->ndim * sizeof *info->shape);
    if (!tensor->quantization)
        return TSR_OK;
    tsr_scheme scheme;
    tsr_dtype dtypes[TSRI_ROLES] = {0};
    TSRI_TRY(tsri_scheme_check(&tensor->quantization->scheme, &scheme));
    for (tsri_role role = 0; role < TSRI_ROLES; role++)
        if (tsri_tensor_in_role(tensor, role))
            dtypes[role] = tsri_tensor_in_role(tensor, role)->dtype;
    out->storage = tsri_storage_of(&scheme, dtypes);
    info->dtype = out->storage.dtypes[TSRI_ROLE_VALUES];
    return tsr_scheme_weight_shape(&scheme, info->ndim, info->shape, info->shape);
}

static bool has_name(const void *entry, const void *name)
{
    return strcmp(((const tsri_entry *)entry)->info.name, name) == 0;
}

static const tsri_entry *find(const tsri_table *table, const char *name)
{
    return tsri_table_find(table, tsri_hash_text(0, name), has_name, name);
}

static bool are_alike(const tsr_tensor_info *a, const tsr_tensor_info *b)
{
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape);
}

tsr_status tsri_ties_resolve(size_t count, tsri_entry *entries)
{
    tsri_table table = {0};
    TSRI_TRY(tsri_table_reserve(&table, count));
    for (size_t i = 0; i < count; i++) {
        entries[i].is_repeat = find(&table, entries[i].info.name) != NULL;
        if (!entries[i].is_repeat)
            tsri_table_insert(&table, tsri_hash_text(0, entries[i].info.name), &entries[i]);
    }
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < count && status == TSR_OK; i++) {
        tsri_entry *entry = &entries[i];
        const tsri_entry *original = entry->tied_to ? find(&table, entry->tied_to) : entry;
        if (original && !original->tied_to && are_alike(&entry->info, &original->info) &&
            !memcmp(&entry->storage.scheme, &original->storage.scheme, sizeof(tsr_scheme)))
            entry->original = (size_t)(original - entries);
        else
            status = tsri_fail(TSR_ERR_INVALID, "tensor \"%.200s\" is tied to \"%.200s\", which %s",
                               entry->info.name, entry->tied_to,
                               !original           ? "is not in the list"
                               : original->tied_to ? "is itself tied"
                                                   : "has another shape or dtype");
    }
    tsri_table_free(&table, NULL);
    return status;
}

/* What a mapping makes of one tensor alone. */
typedef struct image {
    tsr_tensor_info *target;
    tsri_lowered *lowering; /* NULL unless that is one whole tensor. */
} image;

static tsr_status find_image(const tsr_mapping *mapping, const tsr_tensor_info *source, image *out)
{
    size_t count;
    TSRI_TRY(tsr_mapping_derive(mapping, 1, source, &count, &out->target));
    if (count != 1)
        return TSR_OK;
    tsr_layout *from = NULL;
    tsr_layout *to = NULL;
    tsr_status status = tsri_layout_on(0, source->ndim, source->shape, &from);
    if (status == TSR_OK)
        status = tsri_layout_on(0, out->target->ndim, out->target->shape, &to);
    if (status == TSR_OK)
        status = tsri_mapping_lower(
            mapping, 0, 1, &(tsr_named_tensor){source->name, from, .dtype = source->dtype}, 1,
            &(tsr_named_tensor){out->target->name, to, .dtype = out->target->dtype}, false,
            &out->lowering);
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
    return status;
}

static bool strides_equal(const int64_t *a, const int64_t *b, int ndim)
{
    return a && b ? !memcmp(a, b, (size_t)ndim * sizeof *a) : a == b;
}

static bool move_alike(const tsri_lowered *a, const tsri_lowered *b)
{
    bool alike = a && b && a->count == b->count;
    for (size_t i = 0; alike && i < a->count; i++) {
        const tsr_layout *layout = a->moves[i].to;
        tsr_strides x = a->strides[i];
        tsr_strides y = b->strides[i];
        alike = tsr_layout_equal(layout, b->moves[i].to) &&
                !memcmp(a->slices + i, b->slices + i, sizeof(tsri_slices)) &&
                strides_equal(x.source, y.source, tsr_layout_ndim(layout)) &&
                strides_equal(x.target, y.target, tsr_layout_ndim(layout));
    }
    return alike;
}

tsr_status tsri_ties_map(const tsr_mapping *mapping, const tsr_tensor_info *tied,
                         const tsr_tensor_info *original, char *names[2])
{
    image images[2] = {0};
    names[0] = names[1] = NULL;
    tsr_status status = find_image(mapping, tied, &images[0]);
    if (status == TSR_OK)
        status = find_image(mapping, original, &images[1]);
    if (status == TSR_OK && move_alike(images[0].lowering, images[1].lowering) &&
        are_alike(images[0].target, images[1].target)) {
        names[0] = tsri_strdup(images[0].target->name);
        names[1] = tsri_strdup(images[1].target->name);
        status = names[0] && names[1] ? TSR_OK : TSR_ERR_NOMEM;
    }
    for (int i = 0; i < 2; i++) {
        tsr_tensor_infos_free(images[i].target);
        tsri_lowered_destroy(images[i].lowering);
    }
    /* A tensor that the mapping joins with others has no image alone. */
    return status == TSR_ERR_NOMEM ? status : TSR_OK;
}
