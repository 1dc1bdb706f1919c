#include "checkpoint/supply.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/ranks.h"
#include "checkpoint/slabs.h"
#include "checkpoint/weights.h"
#include "sync/matrix.h"

enum {
    E4M3_ONE = 0x38
};

typedef struct tsri_rescaling {
    bool is_claimed;
    bool is_needed;
    float scales[2]; /* Its own, and then the target's. */
} rescaling;

tsr_status tsri_supply_init(const tsr_checkpoint *catalog, tsri_supply *out)
{
    size_t count = tsri_index_count(catalog);
    *out = (tsri_supply){.wide = tsri_calloc(catalog->weight_count, sizeof(tsr_dtype)),
                         .rescalings = tsri_calloc(catalog->scale_count, sizeof(rescaling)),
                         .is_used = tsri_calloc(count, sizeof(bool)),
                         .is_whole = tsri_calloc(count, sizeof(bool)),
                         .is_by_slabs = tsri_calloc(count, sizeof(bool))};
    TSRI_TRY(tsri_reader_init(catalog, &out->reader));
    return out->wide && out->rescalings && out->is_used && out->is_whole && out->is_by_slabs
               ? TSR_OK
               : TSR_ERR_NOMEM;
}

void tsri_supply_finish(tsri_supply *supply)
{
    tsri_reader_finish(&supply->reader);
    free(supply->wide);
    free(supply->rescalings);
    free(supply->is_used);
    free(supply->is_whole);
    free(supply->is_by_slabs);
    free(supply->parts);
    *supply = (tsri_supply){0};
}

tsr_status tsri_supply_expect(tsri_supply *supply, const tsri_wholes *sources, size_t source,
                              tsr_dtype dtype)
{
    const tsri_stored *stored = sources->stored[source];
    if (!sources->tensors[source].quantization)
        return stored->listed.weight && dtype != stored->listed.info.dtype
                   ? tsri_refuse_values(supply->reader.catalog, stored)
                   : TSR_OK;
    const size_t weight = stored->owner->index;
    if (dtype)
        supply->wide[weight] = tsri_view_dtype(supply->wide[weight], dtype);
    return TSR_OK;
}

/* A scale of any type is what it makes of a value of 1. */
static tsr_status read_scale(tsri_supply *supply, const tsri_stored *scales, int64_t entry,
                             float *out)
{
    const size_t size = tsr_dtype_size(scales->listed.info.dtype);
    char bytes[sizeof(float)];
    char one = E4M3_ONE;
    tsri_chunk range = {scales, (uint64_t)entry * size, .bytes = size};
    TSRI_TRY(tsri_reader_read(&supply->reader, &range, false, bytes));
    float value = 0;
    tsri_matrix_dequantize(&(tsri_host_matrix){{.kind = TSR_SCHEME_FP8_TENSOR},
                                               {1, 1},
                                               (char *)&value,
                                               TSR_F32,
                                               {&one, bytes},
                                               scales->listed.info.dtype});
    *out = value;
    return TSR_OK;
}

static tsr_status claim(tsri_supply *supply, const tsri_stored_weight *weight, int64_t entry,
                        rescaling wanted)
{
    rescaling *own = &supply->rescalings[weight->first_scale + (size_t)entry];
    if (own->is_claimed && (own->is_needed != wanted.is_needed ||
                            (own->is_needed && own->scales[1] != wanted.scales[1])))
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "%.200s would be rescaled for one target and otherwise for another; load "
                         "them in two calls",
                         weight->listed.info.name);
    *own = wanted;
    return TSR_OK;
}

static tsr_status choose_rival(tsri_supply *supply, const tsri_wholes *sources,
                               const tsri_carried *first, const tsri_carried *end,
                               const tsri_carried **best)
{
    float largest = 0;
    for (int is_known = 0; is_known <= 1; is_known++) {
        for (const tsri_carried *c = first; c < end; c++) {
            const tsri_stored_weight *weight = sources->stored[c->piece.source]->owner;
            float own = 0;
            if (end - first > 1)
                TSRI_TRY(read_scale(supply, weight->parts[c->role], c->entry, &own));
            if (is_known) {
                TSRI_TRY(claim(supply, weight, c->entry,
                               (rescaling){true, own != largest, {own, largest}}));
            } else if (c == first ||
                       (weight->listed.scheme.reciprocal ? own < largest : own > largest)) {
                largest = own;
                *best = c;
            }
        }
    }
    return TSR_OK;
}

tsr_status tsri_supply_settle_rivals(tsri_supply *supply, const tsri_wholes *sources,
                                     tsri_survey *survey)
{
    size_t kept = 0;
    for (size_t i = 0, end; i < survey->copy_count; i = end) {
        const tsri_carried *best = &survey->copies[i];
        for (end = i + 1; survey->copies[end - 1].has_rival;)
            end++;
        const size_t source = best->piece.source;
        if (source != TSR_PADDING &&
            best->role == tsri_scheme_matrix_role(&sources->stored[source]->owner->listed.scheme))
            TSRI_TRY(choose_rival(supply, sources, best, survey->copies + end, &best));
        survey->copies[kept] = *best;
        survey->copies[kept++].has_rival = false;
    }
    survey->copy_count = kept;
    return TSR_OK;
}

/* The part whose numbers lie right under the weight's matrix scales. */
static bool is_under_matrix_scales(const tsri_stored *tensor)
{
    const tsri_stored_weight *weight = tensor->owner;
    return weight && tsri_matrix_scale_count(weight) &&
           tensor->role == (int)tsri_scheme_matrix_role(&weight->listed.scheme) - 1;
}

bool tsri_supply_rescales(const tsri_supply *supply, const tsri_stored *tensor)
{
    const tsri_stored_weight *weight = tensor->owner;
    bool any = false;
    for (int64_t i = 0; is_under_matrix_scales(tensor) && i < tsri_matrix_scale_count(weight); i++)
        any |= supply->rescalings[weight->first_scale + (size_t)i].is_needed;
    return any;
}

static void rescale(const tsri_supply *supply, const tsri_chunk *chunk, char *data)
{
    const tsri_stored_weight *weight = chunk->tensor->owner;
    const uint64_t covered =
        chunk->tensor->listed.bytes / (uint64_t)tsri_matrix_scale_count(weight);
    for (size_t at = 0, bytes; at < chunk->bytes; at += bytes) {
        const uint64_t offset = chunk->offset + at;
        const rescaling *r = &supply->rescalings[weight->first_scale + offset / covered];
        bytes = TSRI_MIN(chunk->bytes - at, covered - offset % covered);
        if (r->is_needed)
            tsri_matrix_rescale(&weight->listed.scheme, data + at, (int64_t)bytes, r->scales);
    }
}

tsr_status tsri_supply_settle(tsri_supply *supply, const tsri_chunks *chunks)
{
    const tsr_checkpoint *catalog = supply->reader.catalog;
    for (size_t i = 0; i < catalog->stored_count; i++)
        supply->is_whole[i] = supply->is_used[i] && tsri_is_verified(catalog, catalog->tensors[i]);
    for (size_t view = catalog->stored_count; view < tsri_index_count(catalog); view++) {
        for (tsri_role role = 0; supply->is_used[view] && role < TSRI_ROLES; role++) {
            const tsri_stored *part = catalog->weights[view - catalog->stored_count]->parts[role];
            if (!part || !tsri_is_verified(catalog, part))
                continue;
            /* Slabs are whole blocks only of a part whose scheme is recorded. */
            supply->is_by_slabs[part->index] = part->scheme.kind && !supply->is_used[part->index];
            supply->is_whole[supply->is_by_slabs[part->index] ? view : part->index] = true;
        }
    }
    supply->parts = tsri_calloc(chunks->longest_slab, 1);
    return supply->parts ? TSR_OK : TSR_ERR_NOMEM;
}

tsr_status tsri_supply_read(tsri_supply *supply, const tsri_chunk *chunk, bool is_first, char *data)
{
    if (chunk->tensor->role != TSRI_VIEW) {
        TSRI_TRY(tsri_reader_read(&supply->reader, chunk, is_first, data));
        if (is_under_matrix_scales(chunk->tensor))
            rescale(supply, chunk, data);
        return TSR_OK;
    }
    const tsri_slab slab = tsri_slab_of(chunk);
    for (const tsri_slab_part *part = slab.parts; part < slab.parts + TSRI_ROLES; part++)
        if (part->range.tensor)
            TSRI_TRY(tsri_reader_read(&supply->reader, &part->range,
                                      is_first && part->is_first &&
                                          supply->is_by_slabs[part->range.tensor->index],
                                      supply->parts + part->place));
    tsri_slab_dequantize(&slab, supply->parts, data);
    return TSR_OK;
}

tsr_status tsri_supply_verify(tsri_supply *supply, tsr_context *context)
{
    const tsr_checkpoint *catalog = supply->reader.catalog;
    if (context && catalog->verifies)
        TSRI_TRY(tsri_ranks_sum(context, catalog->stored_count, supply->reader.sums));
    for (size_t i = 0; i < catalog->stored_count; i++)
        if (supply->is_whole[i] || supply->is_by_slabs[i])
            TSRI_TRY(tsri_reader_check(&supply->reader, catalog->tensors[i]));
    return TSR_OK;
}
