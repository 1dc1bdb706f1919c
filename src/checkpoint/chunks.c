#include "checkpoint/chunks.h"

#include <string.h>
#include <xxhash.h>
#ifdef TSRI_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>
#endif

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    LEAST_SHARE_BYTES = 256 << 10 /* A shorter chunk is not worth a move of its own. */
};

/* A tensor seen as lines of rows. A row is one index of `dim`, and a line is all of them. */
typedef struct rows {
    int dim;
    int64_t count; /* In a line. */
    int64_t bytes;
} rows;

/* Takes the outermost dimension whose rows fit in `longest`. The tensor is not empty. */
static rows find_rows(const tsri_stored *tensor, size_t longest)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    int64_t bytes = (int64_t)tensor->listed.bytes;
    if (!info->dtype)
        return (rows){0, bytes, 1};
    for (int d = 0; d < info->ndim; d++) {
        bytes /= info->shape[d];
        if (bytes <= (int64_t)longest)
            return (rows){d, info->shape[d], bytes};
    }
    return (rows){0, 1, bytes};
}

/* The bytes of `step` rows from `offset`, or of those that the line has left. */
static size_t run_bytes(rows r, int64_t step, uint64_t offset)
{
    int64_t left = r.count - (int64_t)offset / r.bytes % r.count;
    return (size_t)(TSRI_MIN(step, left) * r.bytes);
}

uint64_t tsri_chunk_checksum(const tsri_chunk *chunk, const char *data)
{
    if (!chunk->bytes)
        return 0;
    rows r = find_rows(chunk->tensor, TSRI_BLOCK_BYTES);
    uint64_t sum = 0;
    for (size_t at = 0, bytes; at < chunk->bytes; at += bytes) {
        bytes = run_bytes(r, TSRI_BLOCK_BYTES / r.bytes, chunk->offset + at);
        sum += XXH3_64bits_withSeed(data + at, bytes, chunk->offset + at);
    }
    return sum;
}

/* The rows in each chunk: whole blocks, and about as many in each. */
static int64_t find_step(rows r, size_t longest, int64_t parts)
{
    int64_t block = TSRI_MAX(TSRI_BLOCK_BYTES / r.bytes, 1);
    int64_t most = (int64_t)longest / r.bytes / block * block;
    int64_t count = tsri_ceil_div(tsri_ceil_div(r.count, most), parts) * parts;
    return tsri_ceil_div(tsri_ceil_div(r.count, count), block) * block;
}

bool tsri_chunk_advance(tsri_chunk *chunk, size_t longest)
{
    chunk->offset += chunk->bytes;
    if (chunk->offset == chunk->tensor->listed.bytes)
        return false;
    rows r = find_rows(chunk->tensor, longest);
    chunk->bytes = run_bytes(r, find_step(r, longest, 1), chunk->offset);
    return true;
}

tsr_status tsri_layout_on(int rank, int ndim, const int64_t *shape, tsr_layout **out)
{
    tsr_mesh *mesh;
    *out = NULL;
    TSRI_TRY(tsr_mesh_create(1, &(int){1}, &rank, NULL, &mesh));
    tsr_status status = tsr_layout_create(mesh, ndim, shape, 0, NULL, NULL, out);
    tsr_mesh_destroy(mesh);
    return status;
}

/* Chunks of one shape mostly follow each other, and then share a layout. */
static tsr_status add_chunk(tsri_chunks *chunks, tsri_chunk chunk, const int64_t *shape, int rank)
{
    tsri_chunk *items =
        tsri_grow(chunks->items, &chunks->capacity, chunks->count + 1, sizeof *items);
    if (!items)
        return TSR_ERR_NOMEM;
    chunks->items = items;
    int ndim = chunk.tensor->listed.info.ndim;
    const tsr_layout *last = chunks->count ? items[chunks->count - 1].layout : NULL;
    if (last && tsr_layout_ndim(last) == ndim &&
        !memcmp(tsr_layout_shape(last), shape, (size_t)ndim * sizeof *shape))
        chunk.layout = tsr_layout_retain(last);
    else
        TSRI_TRY(tsri_layout_on(rank, ndim, shape, &chunk.layout));
    items[chunks->count++] = chunk;
    return TSR_OK;
}

static tsr_status cut_tensor(tsri_chunks *chunks, const tsri_stored *tensor, int rank,
                             size_t longest, int sharers)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    uint64_t bytes = tensor->listed.bytes;
    tsri_chunk chunk = {.tensor = tensor};
    if (!bytes)
        return add_chunk(chunks, chunk, info->shape, rank);
    rows r = find_rows(tensor, longest);
    int64_t parts = r.dim ? 1 : TSRI_MAX(TSRI_MIN((int64_t)bytes / LEAST_SHARE_BYTES, sharers), 1);
    int64_t step = find_step(r, longest, parts);
    for (; chunk.offset < bytes; chunk.offset += chunk.bytes) {
        chunk.bytes = run_bytes(r, step, chunk.offset);
        int64_t shape[TSR_MAX_DIMS];
        memcpy(shape, info->shape, sizeof shape);
        int64_t row = (int64_t)chunk.offset / r.bytes;
        for (int d = r.dim; d >= 0 && info->ndim; d--) {
            chunk.corner[d] = row % info->shape[d];
            row /= info->shape[d];
            shape[d] = d == r.dim ? (int64_t)chunk.bytes / r.bytes : 1;
        }
        TSRI_TRY(add_chunk(chunks, chunk, shape, rank));
    }
    return TSR_OK;
}

tsr_status tsri_chunks_cut(const tsr_checkpoint *catalog, int rank, size_t longest, int sharers,
                           tsri_chunks *out)
{
    *out = (tsri_chunks){catalog, .first = tsri_calloc(catalog->stored_count + 1, sizeof(size_t))};
    if (!out->first)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < catalog->stored_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        if (tensor->listed.info.dtype)
            TSRI_TRY(tsri_catalog_blame(catalog, tensor,
                                        cut_tensor(out, tensor, rank, longest, sharers)));
        out->first[i + 1] = out->count;
    }
    return TSR_OK;
}

void tsri_chunks_finish(tsri_chunks *chunks)
{
    for (size_t i = 0; i < chunks->count; i++)
        tsr_layout_destroy(chunks->items[i].layout);
    free(chunks->items);
    free(chunks->first);
    *chunks = (tsri_chunks){0};
}

tsr_status tsri_chunks_name(const tsri_chunks *chunks, bool is_extra, bool with_ties,
                            tsri_named_chunks *out)
{
    const tsr_checkpoint *catalog = chunks->catalog;
    size_t names = with_ties ? catalog->name_count : catalog->stored_count;
    size_t most = 0;
    for (size_t i = 0; i < names; i++) {
        const size_t *first = &chunks->first[catalog->tensors[i]->index];
        most += first[1] - first[0];
    }
    *out = (tsri_named_chunks){.tensors = tsri_calloc(most, sizeof *out->tensors),
                               .chunks = tsri_calloc(most, sizeof *out->chunks)};
    if (!out->tensors || !out->chunks)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < names; i++) {
        const tsr_stored_tensor *listed = &catalog->tensors[i]->listed;
        const size_t *first = &chunks->first[catalog->tensors[i]->index];
        bool is_cut = first[1] - first[0] > 1;
        for (size_t p = first[0]; p < first[1] && (listed->is_extra != 0) == is_extra; p++) {
            out->chunks[out->count] = p;
            out->tensors[out->count++] =
                (tsr_named_tensor){.name = listed->info.name,
                                   .layout = chunks->items[p].layout,
                                   .dtype = listed->info.dtype,
                                   .whole_shape = is_cut ? listed->info.shape : NULL,
                                   .offset = is_cut ? chunks->items[p].corner : NULL};
        }
    }
    return TSR_OK;
}

void tsri_named_chunks_finish(tsri_named_chunks *named)
{
    free(named->tensors);
    free(named->chunks);
    *named = (tsri_named_chunks){0};
}

tsr_status tsri_check_scratch_limit(size_t limit)
{
    if (limit && limit < TSRI_LEAST_SCRATCH)
        return tsri_fail(TSR_ERR_INVALID,
                         "the scratch limit is %zu bytes, and a checkpoint needs at least %d",
                         limit, TSRI_LEAST_SCRATCH);
    return TSR_OK;
}
