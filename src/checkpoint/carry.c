#include "checkpoint/carry.h"

#include "base/memory.h"
#include "base/status.h"
#include "sync/weight.h"

/* The types of one byte that a part may have differ only in name. */
static void unify_bytes(tsri_named_chunks *named)
{
    for (size_t i = 0; i < named->count; i++)
        if (tsr_dtype_size(named->tensors[i].dtype) == 1)
            named->tensors[i].dtype = TSR_U8;
}

static void name_parts(const tsri_chunks *chunks, const tsri_wholes *wholes, tsri_parts *out)
{
    for (size_t i = 0; i < wholes->count * TSRI_ROLES; i++) {
        const tsri_stored *part = wholes->tensors[i / TSRI_ROLES].quantization
                                      ? wholes->stored[i / TSRI_ROLES]->owner->parts[i % TSRI_ROLES]
                                      : NULL;
        if (part)
            tsri_chunks_name_one(chunks, part, part->listed.info.name, &out->named);
        out->first[i + 1] = out->named.count;
    }
}

tsr_status tsri_parts_of_chunks(const tsri_chunks *chunks, const tsri_wholes *wholes,
                                tsri_parts *out)
{
    *out = (tsri_parts){.first = tsri_calloc(wholes->count * TSRI_ROLES + 1, sizeof(size_t))};
    if (!out->first)
        return TSR_ERR_NOMEM;
    name_parts(chunks, wholes, out);
    TSRI_TRY(tsri_named_chunks_init(out->named.count, &out->named));
    name_parts(chunks, wholes, out);
    unify_bytes(&out->named);
    return TSR_OK;
}

tsr_status tsri_parts_of_tensors(size_t count, const tsr_named_tensor *tensors,
                                 const size_t *indices, tsri_parts *out)
{
    *out = (tsri_parts){.first = tsri_calloc(count * TSRI_ROLES + 1, sizeof(size_t))};
    if (!out->first)
        return TSR_ERR_NOMEM;
    tsri_named_chunks *named = &out->named;
    TSRI_TRY(tsri_named_chunks_init(count * TSRI_ROLES, named));
    for (size_t i = 0; i < count * TSRI_ROLES; i++) {
        const tsr_named_tensor *tensor = &tensors[i / TSRI_ROLES];
        const tsr_named_tensor *part = tsri_tensor_in_role(tensor, (tsri_role)(i % TSRI_ROLES));
        if (part && tensor->quantization) {
            named->chunks[named->count] = indices[i / TSRI_ROLES] * TSRI_ROLES + i % TSRI_ROLES;
            named->tensors[named->count++] = (tsr_named_tensor){
                tensor->name, part->layout, part->dtype, .strides = part->strides};
        }
        out->first[i + 1] = named->count;
    }
    unify_bytes(named);
    return TSR_OK;
}

void tsri_parts_finish(tsri_parts *parts)
{
    tsri_named_chunks_finish(&parts->named);
    free(parts->first);
    parts->first = NULL;
}

static tsr_status lower(tsri_move_list *list, const tsri_survey *survey, const tsri_parts *sources,
                        const tsri_parts *targets)
{
    const size_t *first = sources->first;
    for (size_t i = 0; i < sources->named.count; i++) {
        while (first[1] <= i)
            first++;
        if (list->sources[i].offset)
            TSRI_TRY(tsri_boxes_add(&list->boxes, list->sources, *first, i));
    }
    TSRI_TRY(tsri_boxes_sort(&list->boxes, list->sources));
    for (size_t i = 0; i < survey->copy_count; i++) {
        const tsri_carried *copy = &survey->copies[i];
        const size_t *boxes = &targets->first[copy->target * TSRI_ROLES + copy->role];
        if (copy->has_rival)
            return tsri_fail(
                TSR_ERR_UNSUPPORTED,
                "the mapping joins weights that have a scale each into %.200s, which a "
                "save cannot store bit for bit",
                list->targets[*boxes].name);
        tsri_piece piece = copy->piece;
        piece.next = NULL;
        if (piece.source != TSR_PADDING)
            piece.source = sources->first[piece.source * TSRI_ROLES + copy->role];
        for (size_t box = boxes[0]; box < boxes[1]; box++)
            TSRI_TRY(tsri_move_list_add(list, &(tsri_assembly){.pieces = {&piece, &piece}}, box));
    }
    return TSR_OK;
}

tsr_status tsri_carry_lower(const tsri_survey *survey, int rank, const tsri_parts *sources,
                            const tsri_parts *targets, tsri_lowered **out)
{
    *out = NULL;
    tsri_move_list list = {
        .sources = sources->named.tensors, .targets = targets->named.tensors, .slicer.rank = rank};
    return tsri_move_list_finish(&list, lower(&list, survey, sources, targets), out);
}

tsr_status tsri_carry_require(const tsri_survey *survey, const tsri_wholes *targets)
{
    for (size_t i = 0; i < survey->use_count; i++) {
        const tsr_named_tensor *target = &targets->tensors[survey->uses[i].target];
        if (target->quantization && !survey->uses[i].is_carried)
            return tsri_fail(TSR_ERR_INVALID,
                             "the mapping makes %.200s of tensors that differ in their schemes",
                             target->name);
    }
    return TSR_OK;
}
