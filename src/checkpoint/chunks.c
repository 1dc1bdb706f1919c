#include "checkpoint/chunks.h"

#include <string.h>
#include <xxhash.h>
#ifdef TSRI_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>
#endif

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "checkpoint/slabs.h"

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

/* Those of the last two dimensions. */
static rows matrix_rows(const tsri_stored *tensor)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    return (rows){info->ndim - 2, info->shape[info->ndim - 2],
                  info->shape[info->ndim - 1] * (int64_t)tsr_dtype_size(info->dtype)};
}

static int64_t rows_in_block(rows r)
{
    return TSRI_MAX(TSRI_BLOCK_BYTES / r.bytes, 1);
}

int64_t tsri_rows_in_block(const tsri_stored *tensor)
{
    return rows_in_block(matrix_rows(tensor));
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
    bool is_by_row = chunk->tensor->scheme.kind && chunk->tensor->listed.info.ndim >= 2 &&
                     r.dim < chunk->tensor->listed.info.ndim - 1;
    if (is_by_row)
        r = matrix_rows(chunk->tensor);
    uint64_t sum = 0;
    for (size_t at = 0, bytes; at < chunk->bytes; at += bytes) {
        bytes = run_bytes(r, is_by_row ? 1 : TSRI_BLOCK_BYTES / r.bytes, chunk->offset + at);
        sum += XXH3_64bits_withSeed(data + at, bytes, chunk->offset + at);
    }
    return sum;
}

/* The rows in each chunk: whole blocks, and about as many in each. */
static int64_t find_step(rows r, size_t longest, int64_t parts)
{
    int64_t block = rows_in_block(r);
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
    chunks->longest = TSRI_MAX(chunks->longest, chunk.bytes);
    return TSR_OK;
}

static int64_t share_count(const tsri_cutting *how, uint64_t bytes)
{
    return TSRI_MAX(TSRI_MIN((int64_t)(bytes / LEAST_SHARE_BYTES), how->sharers), 1);
}

static size_t most_bytes(const tsri_cutting *how)
{
    return how->limit ? how->limit / how->shares - TSRI_WINDOW_SLACK : INT64_MAX;
}

/* A divisor of the step that was asked for, in whole units; or 0. A short one wastes less where a
 * mapping shifts the rows. */
static int64_t asked_step(const tsri_cutting *how, const tsri_stored *tensor, int64_t unit)
{
    int64_t step = how->steps ? how->steps[tensor->index] : 0;
    for (int i = 0; i < 2 && step % (2 * unit) == 0; i++)
        step /= 2;
    return step % unit ? 0 : step;
}

static tsr_status cut_tensor(tsri_chunks *chunks, const tsri_stored *tensor,
                             const tsri_cutting *how)
{
    const int rank = how->rank;
    const tsr_tensor_info *info = &tensor->listed.info;
    uint64_t bytes = tensor->listed.bytes;
    tsri_chunk chunk = {.tensor = tensor};
    if (!bytes)
        return add_chunk(chunks, chunk, info->shape, rank);
    rows r = find_rows(tensor, how->longest);
    int64_t step = find_step(r, how->longest, r.dim ? 1 : share_count(how, bytes));
    if (how->steps && info->ndim >= 2 &&
        find_rows(tensor, TSRI_BLOCK_BYTES).dim >= info->ndim - 2) {
        rows own = matrix_rows(tensor);
        int64_t asked = asked_step(how, tensor, rows_in_block(own));
        if (asked && TSRI_MIN(asked, own.count) <= (int64_t)most_bytes(how) / own.bytes) {
            r = own;
            step = asked;
        }
    }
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

/* The room that a slab takes, as a view or as parts. */
static size_t slab_room(const tsri_stored *view, int64_t step)
{
    tsri_slab slab = tsri_slab_at(view, 0, 0, step);
    return TSRI_MAX(slab.wide_bytes, slab.bytes);
}

/* Where there is room, a slab is also whole chunks of its sources. */
static int64_t slab_step(const tsri_stored *view, const tsri_cutting *how)
{
    int64_t step = tsri_slab_unit(view->owner);
    int64_t asked = asked_step(how, view, step);
    if (asked && slab_room(view, asked) <= most_bytes(how))
        return asked;
    int64_t both = (int64_t)tsri_lcm((uint64_t)step, TSRI_MAX(view->owner->source_rows, 1));
    if (both > 0 && both < TSRI_WHOLE && slab_room(view, both) <= most_bytes(how))
        step = both;
    int64_t length = view->listed.info.shape[tsri_slab_dim(view->owner)];
    int64_t parts = share_count(how, slab_room(view, length));
    while (step < length && (parts == 1 || 2 * step * parts <= length) &&
           slab_room(view, 2 * step) <= how->longest)
        step *= 2;
    return step;
}

static tsr_status cut_view(tsri_chunks *chunks, const tsri_stored *view, const tsri_cutting *how)
{
    const tsr_tensor_info *info = &view->listed.info;
    const int dim = tsri_slab_dim(view->owner);
    const int64_t step = slab_step(view, how);
    for (int64_t matrix = 0; matrix < tsri_matrix_count(info); matrix++) {
        for (int64_t begin = 0; begin < info->shape[dim]; begin += step) {
            tsri_slab slab = tsri_slab_at(view, matrix, begin, step);
            tsri_chunk chunk = {view, .bytes = slab.wide_bytes};
            int64_t shape[TSR_MAX_DIMS];
            int64_t rest = matrix;
            for (int d = info->ndim - 3; d >= 0; rest /= info->shape[d--]) {
                chunk.corner[d] = rest % info->shape[d];
                shape[d] = 1;
            }
            chunk.corner[dim] = begin;
            memcpy(shape + info->ndim - 2, slab.extent, sizeof slab.extent);
            chunks->longest_slab = TSRI_MAX(chunks->longest_slab, slab.bytes);
            TSRI_TRY(add_chunk(chunks, chunk, shape, how->rank));
        }
    }
    return TSR_OK;
}

/* Describes the views, of which those that will not be read have no bytes. */
static tsr_status make_views(tsri_chunks *chunks, const tsri_cutting *how)
{
    const tsr_checkpoint *catalog = chunks->catalog;
    size_t needed = TSRI_BLOCK_BYTES;
    const char *name = "these tensors";
    for (size_t i = 0; i < catalog->weight_count; i++) {
        const tsri_stored_weight *weight = catalog->weights[i];
        tsr_dtype dtype = how->wide ? how->wide[i] : weight->made_from;
        tsri_stored *view = &chunks->views[i];
        *view = (tsri_stored){.listed.info = weight->listed.info,
                              .index = catalog->stored_count + i,
                              .owner = weight,
                              .role = TSRI_VIEW};
        view->listed.info.dtype = dtype ? dtype : TSR_F32;
        view->listed.bytes = dtype ? tsri_info_bytes(&view->listed.info) : 0;
        if (dtype && slab_room(view, tsri_slab_unit(weight)) > needed) {
            needed = slab_room(view, tsri_slab_unit(weight));
            name = weight->listed.info.name;
        }
    }
    if (needed <= most_bytes(how))
        return TSR_OK;
    return tsri_fail(TSR_ERR_INVALID,
                     "the scratch limit of %zu bytes is too low to quantise or dequantise %.200s; "
                     "%zu would do",
                     how->limit, name, (needed + TSRI_WINDOW_SLACK) * how->shares);
}

tsr_status tsri_chunks_cut(const tsr_checkpoint *catalog, const tsri_cutting *how, tsri_chunks *out)
{
    *out =
        (tsri_chunks){catalog, .first = tsri_calloc(tsri_index_count(catalog) + 1, sizeof(size_t)),
                      .views = tsri_calloc(catalog->weight_count, sizeof(tsri_stored))};
    if (!out->first || !out->views)
        return TSR_ERR_NOMEM;
    TSRI_TRY(make_views(out, how));
    for (size_t i = 0; i < catalog->stored_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        if (tensor->listed.info.dtype)
            TSRI_TRY(tsri_catalog_blame(catalog, tensor, cut_tensor(out, tensor, how)));
        out->first[i + 1] = out->count;
    }
    for (const tsri_stored *view = out->views; view < out->views + catalog->weight_count; view++) {
        TSRI_TRY(view->listed.bytes ? cut_view(out, view, how) : cut_tensor(out, view, how));
        out->first[view->index + 1] = out->count;
    }
    return TSR_OK;
}

void tsri_chunks_finish(tsri_chunks *chunks)
{
    for (size_t i = 0; i < chunks->count; i++)
        tsr_layout_destroy(chunks->items[i].layout);
    free(chunks->items);
    free(chunks->first);
    free(chunks->views);
    *chunks = (tsri_chunks){0};
}

bool tsri_is_listed(const tsri_stored *tensor, tsri_listing listing)
{
    const tsr_stored_tensor *listed = &tensor->listed;
    if (listing == TSRI_WIDE_TARGETS)
        return !tensor->owner && !listed->tied_to;
    return listing == TSRI_STORED_SOURCES || !listed->weight || listed->weight->refusal ||
           strcmp(listed->weight->info.name, listed->info.name) != 0;
}

void tsri_chunks_name_one(const tsri_chunks *chunks, const tsri_stored *tensor, const char *name,
                          tsri_named_chunks *out)
{
    const size_t *first = &chunks->first[tensor->index];
    bool is_cut = first[1] - first[0] > 1;
    for (size_t p = first[0]; p < first[1]; p++, out->count++) {
        if (!out->tensors) /* It is only counted. */
            continue;
        out->chunks[out->count] = p;
        out->tensors[out->count] =
            (tsr_named_tensor){.name = name,
                               .layout = chunks->items[p].layout,
                               .dtype = tensor->listed.info.dtype,
                               .whole_shape = is_cut ? tensor->listed.info.shape : NULL,
                               .offset = is_cut ? chunks->items[p].corner : NULL};
    }
}

static void name_all(const tsri_chunks *chunks, bool is_extra, tsri_listing listing,
                     tsri_named_chunks *out)
{
    const tsr_checkpoint *catalog = chunks->catalog;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsri_stored *tensor = catalog->tensors[i];
        if ((tensor->listed.is_extra != 0) == is_extra && tsri_is_listed(tensor, listing))
            tsri_chunks_name_one(chunks, tensor, tensor->listed.info.name, out);
    }
    for (size_t i = 0; listing != TSRI_STORED_SOURCES && i < catalog->weight_count; i++) {
        const tsri_stored_weight *weight = catalog->weights[i];
        if ((weight->parts[TSRI_ROLE_VALUES]->listed.is_extra != 0) == is_extra &&
            (listing == TSRI_WIDE_SOURCES || weight->made_from))
            tsri_chunks_name_one(chunks, &chunks->views[weight->index], weight->listed.info.name,
                                 out);
    }
}

tsr_status tsri_chunks_name(const tsri_chunks *chunks, bool is_extra, tsri_listing listing,
                            tsri_named_chunks *out)
{
    *out = (tsri_named_chunks){0};
    name_all(chunks, is_extra, listing, out);
    TSRI_TRY(tsri_named_chunks_init(out->count, out));
    name_all(chunks, is_extra, listing, out);
    return TSR_OK;
}

tsr_status tsri_named_chunks_init(size_t room, tsri_named_chunks *out)
{
    *out = (tsri_named_chunks){.tensors = tsri_calloc(room, sizeof *out->tensors),
                               .chunks = tsri_calloc(room, sizeof *out->chunks)};
    return out->tensors && out->chunks ? TSR_OK : TSR_ERR_NOMEM;
}

void tsri_named_chunks_finish(tsri_named_chunks *named)
{
    free(named->tensors);
    free(named->chunks);
    free(named->places);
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
