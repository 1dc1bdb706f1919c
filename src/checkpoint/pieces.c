#include "checkpoint/pieces.h"

#include <string.h>
#include <xxhash.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    LEAST_SHARE_BYTES = 256 << 10 /* A shorter piece is not worth a move of its own. */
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

uint64_t tsri_piece_checksum(const tsri_piece *piece, const char *data)
{
    if (!piece->bytes)
        return 0;
    rows r = find_rows(piece->tensor, TSRI_BLOCK_BYTES);
    uint64_t sum = 0;
    for (size_t at = 0, bytes; at < piece->bytes; at += bytes) {
        bytes = run_bytes(r, TSRI_BLOCK_BYTES / r.bytes, piece->offset + at);
        sum += XXH3_64bits_withSeed(data + at, bytes, piece->offset + at);
    }
    return sum;
}

/* The rows in each piece: whole blocks, and about as many in each. */
static int64_t find_step(rows r, size_t longest, int64_t parts)
{
    int64_t block = TSRI_MAX(TSRI_BLOCK_BYTES / r.bytes, 1);
    int64_t most = (int64_t)longest / r.bytes / block * block;
    int64_t count = tsri_ceil_div(tsri_ceil_div(r.count, most), parts) * parts;
    return tsri_ceil_div(tsri_ceil_div(r.count, count), block) * block;
}

bool tsri_piece_advance(tsri_piece *piece, size_t longest)
{
    piece->offset += piece->bytes;
    if (piece->offset == piece->tensor->listed.bytes)
        return false;
    rows r = find_rows(piece->tensor, longest);
    piece->bytes = run_bytes(r, find_step(r, longest, 1), piece->offset);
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

/* Pieces of one shape mostly follow each other, and then share a layout. */
static tsr_status add_piece(tsri_pieces *pieces, tsri_piece piece, const int64_t *shape, int rank)
{
    tsri_piece *items =
        tsri_grow(pieces->items, &pieces->capacity, pieces->count + 1, sizeof *items);
    if (!items)
        return TSR_ERR_NOMEM;
    pieces->items = items;
    int ndim = piece.tensor->listed.info.ndim;
    const tsr_layout *last = pieces->count ? items[pieces->count - 1].layout : NULL;
    if (last && tsr_layout_ndim(last) == ndim &&
        !memcmp(tsr_layout_shape(last), shape, (size_t)ndim * sizeof *shape))
        piece.layout = tsr_layout_retain(last);
    else
        TSRI_TRY(tsri_layout_on(rank, ndim, shape, &piece.layout));
    items[pieces->count++] = piece;
    return TSR_OK;
}

static tsr_status cut_tensor(tsri_pieces *pieces, const tsri_stored *tensor, int rank,
                             size_t longest, int sharers)
{
    const tsr_tensor_info *info = &tensor->listed.info;
    uint64_t bytes = tensor->listed.bytes;
    tsri_piece piece = {.tensor = tensor};
    if (!bytes)
        return add_piece(pieces, piece, info->shape, rank);
    rows r = find_rows(tensor, longest);
    int64_t parts = r.dim ? 1 : TSRI_MAX(TSRI_MIN((int64_t)bytes / LEAST_SHARE_BYTES, sharers), 1);
    int64_t step = find_step(r, longest, parts);
    for (; piece.offset < bytes; piece.offset += piece.bytes) {
        piece.bytes = run_bytes(r, step, piece.offset);
        int64_t shape[TSR_MAX_DIMS];
        memcpy(shape, info->shape, sizeof shape);
        int64_t row = (int64_t)piece.offset / r.bytes;
        for (int d = r.dim; d >= 0 && info->ndim; d--) {
            piece.corner[d] = row % info->shape[d];
            row /= info->shape[d];
            shape[d] = d == r.dim ? (int64_t)piece.bytes / r.bytes : 1;
        }
        TSRI_TRY(add_piece(pieces, piece, shape, rank));
    }
    return TSR_OK;
}

tsr_status tsri_pieces_cut(const tsr_checkpoint *catalog, int rank, size_t longest, int sharers,
                           tsri_pieces *out)
{
    *out = (tsri_pieces){catalog, .first = tsri_calloc(catalog->stored_count + 1, sizeof(size_t))};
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

void tsri_pieces_finish(tsri_pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++)
        tsr_layout_destroy(pieces->items[i].layout);
    free(pieces->items);
    free(pieces->first);
    *pieces = (tsri_pieces){0};
}

tsr_status tsri_pieces_name(const tsri_pieces *pieces, bool is_extra, bool with_ties,
                            tsri_named_pieces *out)
{
    const tsr_checkpoint *catalog = pieces->catalog;
    size_t names = with_ties ? catalog->name_count : catalog->stored_count;
    size_t most = 0;
    for (size_t i = 0; i < names; i++) {
        const size_t *first = &pieces->first[catalog->tensors[i]->index];
        most += first[1] - first[0];
    }
    *out = (tsri_named_pieces){.tensors = tsri_calloc(most, sizeof *out->tensors),
                               .pieces = tsri_calloc(most, sizeof *out->pieces)};
    if (!out->tensors || !out->pieces)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < names; i++) {
        const tsr_stored_tensor *listed = &catalog->tensors[i]->listed;
        const size_t *first = &pieces->first[catalog->tensors[i]->index];
        bool is_cut = first[1] - first[0] > 1;
        for (size_t p = first[0]; p < first[1] && (listed->is_extra != 0) == is_extra; p++) {
            out->pieces[out->count] = p;
            out->tensors[out->count++] =
                (tsr_named_tensor){.name = listed->info.name,
                                   .layout = pieces->items[p].layout,
                                   .dtype = listed->info.dtype,
                                   .whole_shape = is_cut ? listed->info.shape : NULL,
                                   .offset = is_cut ? pieces->items[p].corner : NULL};
        }
    }
    return TSR_OK;
}

void tsri_named_pieces_finish(tsri_named_pieces *named)
{
    free(named->tensors);
    free(named->pieces);
    *named = (tsri_named_pieces){0};
}

tsr_status tsri_check_scratch_limit(size_t limit)
{
    if (limit && limit < TSRI_LEAST_SCRATCH)
        return tsri_fail(TSR_ERR_INVALID,
                         "the scratch limit is %zu bytes, and a checkpoint needs at least %d", limit,
                         TSRI_LEAST_SCRATCH);
    return TSR_OK;
}
