/* The first steps of a transfer: from the caller's tensors to links. */
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "checkpoint/transfer.h"
#include "comm/lock.h"
#include "plan/move.h"

enum {
    /* A few ranks of one node do best with windows that stay in cache. More ranks take longer to
     * plan a round, and other nodes and devices to start one. */
    WINDOW_BYTES_PER_RANK = 1 << 20,
    WIDEST_WINDOW_BYTES = 64 << 20,
    WINDOW_SLACK = 2 * TSRI_ZEROS_BYTES /* For the zeros, and a chunk's alignment. */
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

tsr_status tsri_transfer_check(tsri_transfer *t)
{
    TSRI_TRY(tsri_check_scratch_limit(t->scratch_limit));
    if (t->count && !t->tensors)
        return tsri_fail(TSR_ERR_INVALID, "the list of tensors is NULL");
    for (size_t i = 0; i < t->count; i++) {
        const tsr_named_tensor *tensor = &t->tensors[i];
        if (!tensor->name)
            return tsri_fail(TSR_ERR_INVALID, "the name of tensor %zu is NULL", i);
        tsr_status status = check_tensor(t, tensor, tsri_traits_of(t, i).memory);
        if (status != TSR_OK)
            return tsri_fail(status, "tensor \"%.200s\": %s", tensor->name, tsr_last_error());
    }
    return TSR_OK;
}

tsr_status tsri_transfer_entries(const tsri_transfer *t, tsri_entry **out)
{
    tsri_entry *entries = *out = tsri_calloc(t->count, sizeof *entries);
    if (!entries)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < t->count; i++) {
        const tsr_named_tensor *tensor = &t->tensors[i];
        tsr_tensor_info info = {tensor->name, tensor->dtype,
                                .ndim = tsr_layout_ndim(tensor->layout)};
        memcpy(info.shape,
               tensor->whole_shape ? tensor->whole_shape : tsr_layout_shape(tensor->layout),
               (size_t)info.ndim * sizeof *info.shape);
        tsr_tensor_traits traits = tsri_traits_of(t, i);
        entries[i] = (tsri_entry){info, traits.is_extra != 0, .tied_to = traits.tied_to};
    }
    return tsri_ties_resolve(t->count, entries);
}

tsr_status tsri_transfer_cut(tsri_transfer *t, const tsr_checkpoint *catalog)
{
    const tsr_context *context = t->context;
    bool is_wide = t->uses[TSR_MEMORY_CUDA];
    for (int rank = 0; rank < context->size; rank++)
        is_wide |= context->nodes[rank] != context->nodes[0];
    size_t bytes = (size_t)TSRI_MAX(context->size, 2) * WINDOW_BYTES_PER_RANK;
    t->window_bytes =
        WINDOW_SLACK + (is_wide ? WIDEST_WINDOW_BYTES : TSRI_MIN(bytes, WIDEST_WINDOW_BYTES));
    if (t->scratch_limit) /* The other half is the moves'. */
        t->window_bytes = TSRI_MIN(t->window_bytes, t->scratch_limit / 2);
    return tsri_chunks_cut(catalog, context->rank, t->window_bytes - WINDOW_SLACK, context->size,
                           &t->chunks);
}

/* The chosen tensors, as a lowering takes them. */
typedef struct choice {
    size_t count;
    tsr_named_tensor *tensors;
    size_t *indices;
} choice;

static tsr_status add_links(tsri_transfer *t, const tsr_lowering *lowering, const choice *chosen,
                            const tsri_named_chunks *named)
{
    size_t count = tsr_lowering_count(lowering);
    tsri_link *links =
        tsri_grow(t->links, &t->link_capacity, t->link_count + count + 1, sizeof *links);
    if (!links)
        return TSR_ERR_NOMEM;
    t->links = links;
    for (size_t i = 0; i < count; i++) {
        tsr_slices slices = tsr_lowering_slices(lowering)[i];
        size_t tensor = t->is_save ? slices.source : slices.target;
        size_t chunk = t->is_save ? slices.target : slices.source;
        tsri_link link = {.move = &tsr_lowering_moves(lowering)[i],
                          .strides = &tsr_lowering_strides(lowering)[i],
                          .tensor = tensor == TSR_PADDING ? TSR_PADDING : chosen->indices[tensor],
                          .chunk = chunk == TSR_PADDING ? TSRI_NO_CHUNK : named->chunks[chunk],
                          .tensor_offset = t->is_save ? slices.source_offset : slices.target_offset,
                          .chunk_offset = t->is_save ? slices.target_offset : slices.source_offset};
        if (tensor != TSR_PADDING)
            link.memory = tsri_traits_of(t, link.tensor).memory;
        tsr_move move = *link.move;
        move.to_dtype = tsri_move_to_dtype(&move);
        tsr_status status = tsri_move_check(&move);
        if (status != TSR_OK)
            return tsri_move_blame(&move, i, count, status);
        links[t->link_count++] = link;
    }
    return TSR_OK;
}

static tsr_status lower(tsri_transfer *t, const tsr_mapping *mapping, const choice *chosen,
                        const tsri_named_chunks *named, bool skip_unfilled)
{
    tsr_lowering_opts opts = {sizeof opts, .skip_unfilled = skip_unfilled};
    tsr_lowering **out = &t->lowerings[t->lowering_count++];
    int rank = t->context->rank;
    TSRI_TRY(t->is_save ? tsr_mapping_lower(mapping, rank, chosen->count, chosen->tensors,
                                            named->count, named->tensors, &opts, out)
                        : tsr_mapping_lower(mapping, rank, named->count, named->tensors,
                                            chosen->count, chosen->tensors, &opts, out));
    return add_links(t, *out, chosen, named);
}

tsr_status tsri_transfer_lower(tsri_transfer *t, const tsr_mapping *mapping, bool is_extra,
                               const bool *is_chosen, bool skip_unfilled)
{
    choice chosen = {.tensors = tsri_calloc(t->count, sizeof *chosen.tensors),
                     .indices = tsri_calloc(t->count, sizeof *chosen.indices)};
    tsr_status status = chosen.tensors && chosen.indices ? TSR_OK : TSR_ERR_NOMEM;
    for (size_t i = 0; status == TSR_OK && i < t->count; i++) {
        if (is_chosen[i]) {
            chosen.tensors[chosen.count] = t->tensors[i];
            chosen.indices[chosen.count++] = i;
        }
    }
    tsri_named_chunks named = {0};
    if (status == TSR_OK && chosen.count &&
        (status = tsri_chunks_name(&t->chunks, is_extra, !t->is_save, &named)) == TSR_OK)
        status = lower(t, mapping, &chosen, &named, skip_unfilled);
    tsri_named_chunks_finish(&named);
    free(chosen.tensors);
    free(chosen.indices);
    return status;
}

uint64_t tsri_transfer_hash(const tsri_transfer *t)
{
    uint64_t hash = tsri_hash(tsri_catalog_hash(t->chunks.catalog), t->is_save);
    hash = tsri_hash(tsri_hash(hash, t->scratch_limit), t->window_bytes);
    for (size_t i = 0; i < t->link_count; i++) {
        const tsri_link *link = &t->links[i];
        hash = tsri_hash(tsri_hash(hash, link->chunk), (uint64_t)link->chunk_offset);
        hash = tsri_hash(tsri_hash(hash, link->memory), tsri_move_to_dtype(link->move));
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
        tsri_scratch_drop(t->context, &t->window);
    }
    for (int i = 0; i < t->lowering_count; i++)
        tsr_lowering_destroy(t->lowerings[i]);
    tsri_chunks_finish(&t->chunks);
    free(t->links);
    free(t->duties);
    free(t->own);
}
