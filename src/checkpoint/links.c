/* The first steps of a transfer: from the caller's tensors to links. */
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "checkpoint/transfer.h"
#include "comm/lock.h"
#include "plan/move.h"
#include "sync/weight.h"

enum {
    /* A few ranks of one node do best with windows that stay in cache. More ranks take longer to
     * plan a round, and other nodes and devices to start one. */
    WINDOW_BYTES_PER_RANK = 1 << 20,
    WIDEST_WINDOW_BYTES = 64 << 20
};

static tsr_status check_tensor(tsri_transfer *t, const tsr_named_tensor *tensor, tsr_memory memory)
{
    const tsri_device *device;
    TSRI_TRY(tsri_context_device(t->context, memory, &device));
    t->uses[memory] = true;
    if (!tensor->layout)
        return tsri_fail(TSR_ERR_INVALID, "its layout is NULL");
    if (!tsr_dtype_size(tensor->dtype))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a dtype", (int)tensor->dtype);
    const tsr_mesh *mesh = tsr_layout_mesh(tensor->layout);
    for (int position = 0; position < tsr_mesh_size(mesh); position++)
        if (tsr_mesh_rank(mesh, position) >= t->context->size)
            return tsri_fail(TSR_ERR_INVALID, "its mesh names rank %d, but there are only %d ranks",
                             tsr_mesh_rank(mesh, position), t->context->size);
    int64_t count = tsr_layout_local_count(tensor->layout, t->context->rank);
    if (count && !tensor->data)
        return tsri_fail(TSR_ERR_INVALID,
                         "its data is NULL, but this rank has %" PRId64 " elements", count);
    return count && device->streams ? device->streams->check_buffer(device->self, tensor->data)
                                    : TSR_OK;
}

static tsr_status check_parts(tsri_transfer *t, const tsr_named_tensor *tensor, tsr_memory memory)
{
    TSRI_TRY(tsri_quantization_check(tensor->quantization));
    for (tsri_role role = 0; role < TSRI_ROLES; role++)
        if (tsri_tensor_in_role(tensor, role))
            TSRI_TRY(check_tensor(t, tsri_tensor_in_role(tensor, role), memory));
    if (tensor->quantization && (tensor->whole_shape || !tensor->layout->element_count))
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a quantised weight cannot be %s here",
                         tensor->whole_shape ? "a box" : "empty");
    return TSR_OK;
}

tsr_status tsri_transfer_check(tsri_transfer *t)
{
    TSRI_TRY(tsri_check_scratch_limit(t->scratch_limit));
    if (t->count && !t->tensors)
        return tsri_fail(TSR_ERR_INVALID, "the list of tensors is NULL");
    for (size_t i = 0; i < t->count; i++) {
        const tsr_named_tensor *tensor = &t->tensors[i];
        if (!tensor->name)
            return tsri_fail(TSR_ERR_INVALID, "the name of tensor %zu is NULL", i);
        tsr_status status = check_parts(t, tensor, tsri_traits_of(t, i).memory);
        if (status != TSR_OK)
            return tsri_fail(status, "tensor \"%.200s\": %s", tensor->name, tsr_last_error());
        if (tensor->quantization && t->is_save)
            TSRI_TRY(tsri_quantized_check(tensor, t->context->size));
    }
    return TSR_OK;
}

tsr_status tsri_transfer_entries(const tsri_transfer *t, tsri_entry **out)
{
    tsri_entry *entries = *out = tsri_calloc(t->count, sizeof *entries);
    if (!entries)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < t->count; i++) {
        tsr_status status = tsri_entry_of(&t->tensors[i], &entries[i]);
        if (status != TSR_OK)
            return tsri_fail(status, "tensor \"%.200s\": %s", t->tensors[i].name, tsr_last_error());
        entries[i].is_extra = tsri_traits_of(t, i).is_extra != 0;
        entries[i].tied_to = tsri_traits_of(t, i).tied_to;
    }
    return tsri_ties_resolve(t->count, entries);
}

tsr_status tsri_transfer_cut(tsri_transfer *t, const tsr_checkpoint *catalog, const tsr_dtype *wide,
                             size_t shares)
{
    const tsr_context *context = t->context;
    const size_t limit = t->scratch_limit;
    bool is_wide = t->wants_long_chunks || t->uses[TSR_MEMORY_CUDA];
    for (int rank = 0; rank < context->size; rank++)
        is_wide |= context->nodes[rank] != context->nodes[0];
    bool has_slabs = false;
    for (size_t i = 0; i < catalog->weight_count; i++)
        has_slabs |= (wide ? wide[i] : catalog->weights[i]->made_from) != TSR_DTYPE_NONE;
    shares = has_slabs ? shares : 2;
    size_t bytes = (size_t)TSRI_MAX(context->size, 2) * WINDOW_BYTES_PER_RANK;
    bytes =
        TSRI_WINDOW_SLACK + (is_wide ? WIDEST_WINDOW_BYTES : TSRI_MIN(bytes, WIDEST_WINDOW_BYTES));
    bytes = limit ? TSRI_MIN(bytes, limit / shares) : bytes;
    t->cutting = (tsri_cutting){context->rank, bytes - TSRI_WINDOW_SLACK, context->size, wide,
                                limit,         .shares = shares};
    TSRI_TRY(tsri_chunks_cut(catalog, &t->cutting, &t->chunks));
    t->window_bytes =
        TSRI_MAX(bytes, TSRI_MAX(t->chunks.longest, t->chunks.longest_slab) + TSRI_WINDOW_SLACK);
    t->moves_limit = limit && !has_slabs ? limit - t->window_bytes : limit / 2;
    return TSR_OK;
}

/* Of the lowering that was added last. */
static tsr_status add_links(tsri_transfer *t, const tsri_named_chunks *parts,
                            const tsri_named_chunks *named)
{
    const tsri_lowered *lowering = t->lowerings[t->lowering_count - 1];
    size_t count = lowering->count;
    tsri_link *links =
        tsri_grow(t->links, &t->link_capacity, t->link_count + count + 1, sizeof *links);
    if (!links)
        return TSR_ERR_NOMEM;
    t->links = links;
    for (size_t i = 0; i < count; i++) {
        tsri_slices slices = lowering->slices[i];
        size_t part = t->is_save ? slices.source : slices.target;
        size_t chunk = t->is_save ? slices.target : slices.source;
        tsri_link link = {.move = &lowering->moves[i],
                          .strides = &lowering->strides[i],
                          .tensor = TSR_PADDING,
                          .chunk = chunk == TSR_PADDING ? TSRI_NO_CHUNK : named->chunks[chunk],
                          .tensor_offset = t->is_save ? slices.source_offset : slices.target_offset,
                          .chunk_offset = t->is_save ? slices.target_offset : slices.source_offset};
        if (chunk != TSR_PADDING && named->places)
            link.chunk_offset += (int64_t)named->places[chunk];
        if (part != TSR_PADDING) {
            link.tensor = parts->chunks[part] / TSRI_ROLES;
            link.role = (tsri_role)(parts->chunks[part] % TSRI_ROLES);
            link.memory = tsri_traits_of(t, link.tensor).memory;
        }
        tsr_move move = *link.move;
        move.to_dtype = tsri_move_to_dtype(&move);
        tsr_status status = tsri_move_check(&move);
        if (status != TSR_OK)
            return tsri_move_blame(&move, i, count, status);
        links[t->link_count++] = link;
    }
    return TSR_OK;
}

tsr_status tsri_transfer_map(tsri_transfer *t, const tsr_mapping *mapping,
                             const tsri_named_chunks *parts, const tsri_named_chunks *chunks,
                             bool skip_missing)
{
    const tsri_named_chunks *from = t->is_save ? parts : chunks;
    const tsri_named_chunks *to = t->is_save ? chunks : parts;
    TSRI_TRY(tsri_mapping_lower(mapping, t->context->rank, from->count, from->tensors, to->count,
                                to->tensors, skip_missing, &t->lowerings[t->lowering_count++]));
    return add_links(t, parts, chunks);
}

tsr_status tsri_transfer_choose(const tsri_transfer *t, const bool *chosen, tsri_named_chunks *out)
{
    TSRI_TRY(tsri_named_chunks_init(t->count, out));
    for (size_t i = 0; i < t->count; i++) {
        if (chosen[i]) {
            out->tensors[out->count] = t->tensors[i];
            out->chunks[out->count++] = i;
        }
    }
    return TSR_OK;
}

tsr_status tsri_transfer_lower(tsri_transfer *t, const tsr_mapping *mapping, bool is_extra,
                               tsri_listing listing, const bool *is_chosen, bool skip_missing)
{
    tsri_named_chunks chosen;
    tsri_named_chunks named = {0};
    tsr_status status = tsri_transfer_choose(t, is_chosen, &chosen);
    for (size_t i = 0; i < chosen.count; i++) {
        chosen.chunks[i] *= TSRI_ROLES;
        chosen.tensors[i].quantization = NULL;
    }
    if (status == TSR_OK && chosen.count &&
        (status = tsri_chunks_name(&t->chunks, is_extra, listing, &named)) == TSR_OK)
        status = tsri_transfer_map(t, mapping, &chosen, &named, skip_missing);
    tsri_named_chunks_finish(&named);
    tsri_named_chunks_finish(&chosen);
    return status;
}

tsr_status tsri_transfer_carry(tsri_transfer *t, const tsri_survey *survey,
                               const tsri_named_chunks *chosen, const tsri_wholes *stored)
{
    if (!survey->copy_count)
        return TSR_OK;
    tsri_parts own;
    tsri_parts chunks = {0};
    tsr_status status = tsri_parts_of_tensors(chosen->count, chosen->tensors, chosen->chunks, &own);
    if (status == TSR_OK &&
        (status = tsri_parts_of_chunks(&t->chunks, stored, &chunks)) == TSR_OK &&
        (status = tsri_carry_lower(survey, t->context->rank, t->is_save ? &own : &chunks,
                                   t->is_save ? &chunks : &own,
                                   &t->lowerings[t->lowering_count++])) == TSR_OK)
        status = add_links(t, &own.named, &chunks.named);
    tsri_parts_finish(&own);
    tsri_parts_finish(&chunks);
    return status;
}

uint64_t tsri_transfer_hash(const tsri_transfer *t)
{
    uint64_t hash = tsri_hash(tsri_catalog_hash(t->chunks.catalog), t->is_save);
    hash = tsri_hash(tsri_hash(hash, t->scratch_limit), t->window_bytes);
    for (size_t i = 0; i < t->chunks.catalog->weight_count; i++)
        hash = tsri_hash_bytes(hash, &t->chunks.catalog->weights[i]->listed.scheme,
                               sizeof(tsr_scheme));
    for (size_t i = 0; i < t->link_count; i++) {
        const tsri_link *link = &t->links[i];
        hash = tsri_hash(tsri_hash(hash, link->chunk), (uint64_t)link->chunk_offset);
        hash = tsri_hash(tsri_hash(hash, 2 * link->role + link->memory),
                         tsri_move_to_dtype(link->move));
        if (link->tensor != TSR_PADDING)
            hash = tsri_hash(tsri_hash_text(hash, t->tensors[link->tensor].name),
                             tsr_layout_hash(tsri_tensor_side(t, link)) + link->move->dtype);
    }
    return hash;
}

void tsri_transfer_finish(tsri_transfer *t)
{
    if (t->window.block) {
        TSRI_LOCK(t->context);
        tsri_scratch_drop_buffer(t->context, &t->window);
    }
    for (int i = 0; i < t->lowering_count; i++)
        tsri_lowered_destroy(t->lowerings[i]);
    tsri_chunks_finish(&t->chunks);
    free(t->links);
    free(t->duties);
    free(t->own);
    *t = (tsri_transfer){0};
}
