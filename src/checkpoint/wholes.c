#include "checkpoint/wholes.h"

#include "base/memory.h"
#include "base/status.h"
#include "sync/weight.h"

typedef struct quantized {
    tsr_quantization quantization;
    tsr_named_tensor parts[TSRI_ROLES];
} quantized;

static tsr_status init(size_t room, tsri_wholes *out)
{
    *out = (tsri_wholes){.tensors = tsri_calloc(room, sizeof *out->tensors),
                         .stored = (const tsri_stored **)tsri_calloc(room, sizeof(tsri_stored *))};
    return out->tensors && out->stored ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status describe(const tsr_tensor_info *info, tsr_named_tensor *out)
{
    tsr_layout *layout;
    TSRI_TRY(tsri_layout_on(0, info->ndim, info->shape, &layout));
    *out = (tsr_named_tensor){info->name, layout, .dtype = info->dtype};
    return TSR_OK;
}

static tsr_status add(tsri_wholes *wholes, const tsr_tensor_info *info, const tsri_stored *stored)
{
    wholes->stored[wholes->count] = stored;
    return describe(info, &wholes->tensors[wholes->count++]);
}

static tsr_status add_weight(tsri_wholes *wholes, const tsri_stored_weight *weight)
{
    const tsri_stored *values = weight->parts[TSRI_ROLE_VALUES];
    tsr_tensor_info info = weight->made_from ? weight->listed.info : values->listed.info;
    info.name = weight->listed.info.name;
    info.dtype = weight->made_from ? weight->made_from : info.dtype;
    TSRI_TRY(add(wholes, &info, values));
    if (weight->made_from)
        return TSR_OK;
    quantized *q = tsri_arena_alloc(&wholes->arena, sizeof *q);
    if (!q)
        return TSR_ERR_NOMEM;
    *q = (quantized){.quantization = {sizeof q->quantization, weight->listed.scheme}};
    wholes->tensors[wholes->count - 1].quantization = &q->quantization;
    const tsr_named_tensor **places[] = {
        NULL, &q->quantization.scales, &q->quantization.global_scale, &q->quantization.zero_points};
    for (tsri_role role = TSRI_ROLE_SCALES; role < TSRI_ROLES; role++) {
        if (weight->parts[role]) {
            *places[role] = &q->parts[role];
            TSRI_TRY(describe(&weight->parts[role]->listed.info, &q->parts[role]));
        }
    }
    return TSR_OK;
}

tsr_status tsri_wholes_of_catalog(const tsr_checkpoint *catalog, bool is_extra,
                                  tsri_listing listing, tsri_wholes *out)
{
    TSRI_TRY(init(catalog->name_count + catalog->weight_count, out));
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        if ((tensor->listed.is_extra != 0) == is_extra && tensor->listed.info.dtype &&
            tsri_is_listed(tensor, listing))
            TSRI_TRY(add(out, &tensor->listed.info, tensor));
    }
    for (size_t i = 0; i < catalog->weight_count; i++) {
        const tsri_stored_weight *weight = catalog->weights[i];
        if ((weight->parts[TSRI_ROLE_VALUES]->listed.is_extra != 0) == is_extra &&
            (listing == TSRI_WIDE_SOURCES || weight->index == i))
            TSRI_TRY(add_weight(out, weight));
    }
    return TSR_OK;
}

tsr_status tsri_wholes_of_infos(size_t count, const tsr_tensor_info *infos, tsri_wholes *out)
{
    TSRI_TRY(init(count, out));
    for (size_t i = 0; i < count; i++)
        TSRI_TRY(add(out, &infos[i], NULL));
    return TSR_OK;
}

void tsri_wholes_finish(tsri_wholes *wholes)
{
    for (size_t i = 0; i < wholes->count; i++) {
        for (tsri_role role = 0; role < TSRI_ROLES; role++) {
            const tsr_named_tensor *part = tsri_tensor_in_role(&wholes->tensors[i], role);
            tsr_layout_destroy(part ? (tsr_layout *)part->layout : NULL);
        }
    }
    free(wholes->tensors);
    free((void *)wholes->stored);
    (void)tsri_arena_finish(&wholes->arena);
    *wholes = (tsri_wholes){0};
}

tsr_status tsri_quantized_check(const tsr_named_tensor *tensor, int rank_count)
{
    tsri_survey survey;
    tsr_status status = tsri_survey_make(NULL, rank_count, 1, tensor, 0, NULL, &survey);
    tsri_survey_finish(&survey);
    return status;
}

tsr_status tsri_weight_check(const tsri_stored_weight *weight)
{
    tsri_wholes one;
    tsr_status status = init(1, &one);
    if (status == TSR_OK && (status = add_weight(&one, weight)) == TSR_OK)
        status = tsri_quantized_check(one.tensors, 1);
    tsri_wholes_finish(&one);
    return status;
}
