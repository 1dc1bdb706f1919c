#include "checkpoint/maker.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/carry.h"
#include "checkpoint/ranks.h"
#include "checkpoint/slabs.h"
#include "checkpoint/weights.h"
#include "sync/weight.h"

enum {
    /* Half of the scratch is the moves'. A slab and an old chunk are each there in two forms. */
    SHARES = 8,
    PART_NAME_BYTES = 256
};

static tsr_status begin(tsri_maker *m, const tsr_checkpoint *catalog)
{
    TSRI_TRY(tsri_catalog_create(catalog->folder, &m->made));
    TSRI_TRY(tsri_supply_init(catalog, &m->filler.supply));
    m->tensors = tsri_calloc(m->transfer.count, sizeof *m->tensors);
    m->readers = tsri_calloc(tsri_index_count(catalog), sizeof *m->readers);
    return m->tensors && m->readers ? TSR_OK : TSR_ERR_NOMEM;
}

/* Targets may repeat a name, so the parts' names have numbers. */
static tsr_status add_weight(tsri_maker *m, size_t index, bool is_extra)
{
    tsr_checkpoint *made = m->made;
    const tsr_named_tensor *tensor = &m->transfer.tensors[index];
    if (!made->file_count || made->files[made->file_count - 1].is_extra != is_extra)
        TSRI_TRY(tsri_catalog_add_file(made, "", is_extra));
    tsri_entry entry;
    TSRI_TRY(tsri_entry_of(tensor, &entry));
    tsri_stored_weight weight = {.listed = {entry.info, .scheme = entry.storage.scheme}};
    for (tsri_role role = 0; role < TSRI_ROLES; role++) {
        const tsr_named_tensor *part = tsri_tensor_in_role(tensor, role);
        if (!part)
            continue;
        char name[PART_NAME_BYTES];
        (void)snprintf(name, sizeof name, "%.200s (%zu)", tensor->name, index * TSRI_ROLES + role);
        tsr_tensor_info info = {name, part->dtype, .ndim = tsr_layout_ndim(part->layout)};
        memcpy(info.shape, tsr_layout_shape(part->layout), (size_t)info.ndim * sizeof *info.shape);
        tsri_stored *added;
        TSRI_TRY(tsri_catalog_add_tensor(made, &info, tsri_info_bytes(&info), &added));
        weight.parts[role] = added;
    }
    m->tensors[made->weight_count] = index;
    return tsri_weights_add(made, &weight);
}

tsr_status tsri_maker_add(tsri_maker *m, const tsr_checkpoint *catalog, const tsri_wholes *sources,
                          size_t source, size_t tensor)
{
    const tsri_stored *stored = sources->stored[source];
    const bool is_weight = sources->tensors[source].quantization != NULL;
    if (!m->made)
        TSRI_TRY(begin(m, catalog));
    if (!m->made->weight_count || m->tensors[m->made->weight_count - 1] != tensor)
        TSRI_TRY(add_weight(m, tensor, stored->listed.is_extra));
    tsri_stored_weight *weight = m->made->weights[m->made->weight_count - 1];
    weight->made_from =
        tsri_view_dtype(weight->made_from, is_weight ? TSR_F32 : stored->listed.info.dtype);
    const tsr_tensor_info *from = is_weight ? &stored->owner->listed.info : &stored->listed.info;
    const tsr_tensor_info *to = &weight->listed.info;
    if (from->ndim >= 2 && from->shape[from->ndim - 1] == to->shape[to->ndim - 1] &&
        !(is_weight && tsri_slab_dim(stored->owner) == from->ndim - 1)) {
        int64_t rows = is_weight ? tsri_slab_unit(stored->owner) : tsri_rows_in_block(stored);
        weight->source_rows = tsri_lcm(TSRI_MAX(weight->source_rows, 1), (uint64_t)rows);
        m->readers[is_weight ? catalog->stored_count + stored->owner->index : stored->index] =
            weight->index + 1;
    }
    return tsri_supply_expect(&m->filler.supply, sources, source, TSR_F32);
}

/* An old chunk that lies in one slab is read once. */
static tsr_status cut_old(tsri_maker *m)
{
    const tsri_transfer *t = &m->transfer;
    const tsr_checkpoint *catalog = m->filler.supply.reader.catalog;
    int64_t *steps = tsri_calloc(tsri_index_count(catalog), sizeof *steps);
    if (!steps)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < tsri_index_count(catalog); i++) {
        if (m->readers[i]) {
            const size_t *first = &t->chunks.first[m->made->stored_count + m->readers[i] - 1];
            if (first[1] - first[0] > 1)
                steps[i] = tsri_slab_of(&t->chunks.items[*first]).extent[0];
        }
    }
    tsri_cutting how = t->cutting;
    how.rank = 0;
    how.wide = m->filler.supply.wide;
    how.steps = steps;
    tsr_status status = tsri_chunks_cut(catalog, &how, &m->filler.old);
    free(steps);
    return status;
}

/* The box of a part that a range of its bytes is. */
static tsr_status add_box(const tsri_slab_part *part, int rank, tsri_arena *arena,
                          tsr_named_tensor *out)
{
    const tsr_tensor_info *info = &part->range.tensor->listed.info;
    int64_t *corner = tsri_arena_alloc(arena, sizeof info->shape);
    if (!corner)
        return TSR_ERR_NOMEM;
    int64_t shape[TSR_MAX_DIMS];
    int64_t first = (int64_t)(part->range.offset / tsr_dtype_size(info->dtype));
    int64_t count = (int64_t)(part->range.bytes / tsr_dtype_size(info->dtype));
    for (int d = info->ndim - 1; d >= 0; d--) {
        corner[d] = first % info->shape[d];
        shape[d] = TSRI_MIN(count, info->shape[d]);
        first /= info->shape[d];
        count /= shape[d];
    }
    tsr_layout *layout;
    TSRI_TRY(tsri_layout_on(rank, info->ndim, shape, &layout));
    *out = (tsr_named_tensor){info->name, layout,
                              tsr_dtype_size(info->dtype) == 1 ? TSR_U8 : info->dtype,
                              .whole_shape = info->shape, .offset = corner};
    return TSR_OK;
}

/* From here on, a chunk is its slab's parts. */
static tsr_status name_slabs(tsri_maker *m, tsri_arena *arena, tsri_named_chunks *out)
{
    tsri_chunks *chunks = &m->transfer.chunks;
    const size_t first = chunks->first[m->made->stored_count];
    const size_t room = (chunks->count - first) * TSRI_ROLES;
    TSRI_TRY(tsri_named_chunks_init(room, out));
    if (!(out->places = tsri_calloc(room, sizeof *out->places)))
        return TSR_ERR_NOMEM;
    for (size_t i = first; i < chunks->count; i++) {
        const tsri_slab slab = tsri_slab_of(&chunks->items[i]);
        chunks->items[i].bytes = slab.bytes;
        for (const tsri_slab_part *part = slab.parts; part < slab.parts + TSRI_ROLES; part++) {
            if (!part->is_first)
                continue;
            TSRI_TRY(add_box(part, tsr_context_rank(m->transfer.context), arena,
                             &out->tensors[out->count]));
            out->chunks[out->count] = i;
            out->places[out->count++] = part->place;
        }
    }
    return TSR_OK;
}

/* The parts are listed as `made` has them. */
static tsr_status name_targets(const tsri_maker *m, tsri_parts *out)
{
    const size_t count = m->made->weight_count;
    tsr_named_tensor *tensors = tsri_calloc(count, sizeof *tensors);
    for (size_t i = 0; tensors && i < count; i++)
        tensors[i] = m->transfer.tensors[m->tensors[i]];
    tsr_status status =
        tensors ? tsri_parts_of_tensors(count, tensors, m->tensors, out) : TSR_ERR_NOMEM;
    for (size_t i = 0; status == TSR_OK && i < out->named.count; i++)
        out->named.tensors[i].name = m->made->tensors[i]->listed.info.name;
    free(tensors);
    return status;
}

static tsr_status link_parts(tsri_maker *m)
{
    tsri_transfer *t = &m->transfer;
    tsri_arena arena = {0};
    tsri_named_chunks slabs = {0};
    tsri_parts targets = {0};
    tsr_status status = name_slabs(m, &arena, &slabs);
    if (status == TSR_OK && (status = name_targets(m, &targets)) == TSR_OK)
        status = tsri_transfer_map(t, NULL, &targets.named, &slabs, false);
    for (size_t i = 0; i < slabs.count; i++)
        tsr_layout_destroy((tsr_layout *)slabs.tensors[i].layout);
    tsri_named_chunks_finish(&slabs);
    tsri_parts_finish(&targets);
    (void)tsri_arena_finish(&arena);
    return status;
}

/* The filler's moves are on rank 0 of a context of its own. */
static tsr_status map_slabs(tsri_maker *m, const tsr_mapping *mapping)
{
    tsri_cutting how = m->transfer.cutting;
    tsri_chunks slabs;
    how.rank = 0;
    tsr_status status = tsri_chunks_cut(m->made, &how, &slabs);
    for (int is_extra = 0; status == TSR_OK && is_extra <= 1; is_extra++)
        status = tsri_filler_map(&m->filler, mapping, is_extra, &slabs);
    tsri_chunks_finish(&slabs);
    return status;
}

tsr_status tsri_maker_prepare(tsri_maker *m, const tsr_mapping *mapping, uint64_t *hash)
{
    tsri_transfer *t = &m->transfer;
    if (!m->made)
        return TSR_OK;
    t->wants_long_chunks = true;
    TSRI_TRY(tsri_transfer_cut(t, m->made, NULL, SHARES));
    TSRI_TRY(cut_old(m));
    TSRI_TRY(map_slabs(m, mapping));
    TSRI_TRY(tsri_filler_settle(&m->filler, t->chunks.count));
    TSRI_TRY(link_parts(m));
    *hash = tsri_hash(tsri_hash(*hash, tsri_transfer_hash(t)), m->filler.move_count);
    return TSR_OK;
}

static tsr_status measure(tsri_maker *m)
{
    const tsri_transfer *t = &m->transfer;
    for (size_t i = 0; i < t->own_count; i++) {
        const tsri_slab slab = tsri_slab_of(&t->chunks.items[t->own[i]]);
        if (slab.scale == SIZE_MAX)
            continue;
        TSRI_TRY(tsri_filler_fill(&m->filler, t->own[i], false, m->wide));
        tsri_slab_measure(&slab, m->wide, m->maxima);
        TSRI_TRY(tsri_check_interrupt(t->context));
    }
    return TSR_OK;
}

static tsr_status make_slab(void *user, const tsri_chunk *chunk, char *data)
{
    tsri_maker *m = user;
    TSRI_TRY(
        tsri_filler_fill(&m->filler, (size_t)(chunk - m->transfer.chunks.items), true, m->wide));
    const tsri_slab slab = tsri_slab_of(chunk);
    tsri_slab_quantize(&slab, m->wide, m->maxima, data);
    return TSR_OK;
}

tsr_status tsri_maker_run(tsri_maker *m)
{
    tsri_transfer *t = &m->transfer;
    if (!m->made)
        return TSR_OK;
    bool *whole = tsri_calloc(tsri_index_count(m->made), sizeof *whole);
    m->maxima = tsri_calloc(m->made->scale_count, sizeof *m->maxima);
    m->wide = tsri_calloc(t->chunks.longest, 1);
    tsr_status status =
        whole && m->maxima && m->wide ? tsri_transfer_schedule(t, whole) : TSR_ERR_NOMEM;
    free(whole);
    TSRI_TRY(tsri_ranks_vote(t->context, status == TSR_OK ? measure(m) : status));
    TSRI_TRY(tsri_ranks_max(t->context, m->made->scale_count, m->maxima));
    status = tsri_filler_read_rest(&m->filler, tsr_context_rank(t->context),
                                   tsr_context_size(t->context));
    TSRI_TRY(tsri_transfer_run(t, status, make_slab, m));
    return tsri_supply_verify(&m->filler.supply, t->context);
}

void tsri_maker_finish(tsri_maker *m)
{
    tsri_transfer_finish(&m->transfer);
    tsri_filler_finish(&m->filler);
    tsr_checkpoint_close(m->made);
    free(m->tensors);
    free(m->readers);
    free(m->maxima);
    free(m->wide);
}
